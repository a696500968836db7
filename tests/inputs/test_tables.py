import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from affinfer import InputError
from affinfer.inputs import parquet_folder
from affinfer.inputs.parquet_folder import read_parquet_folder
from affinfer.inputs.tables import Table, read_table

CLEAN = "y,x,g\n1.5,1200.25,a\n2.25,3,b\n3.125,-4.5,a\n"
EXPECTED = {"y": [1.5, 2.25, 3.125], "x": [1200.25, 3, -4.5], "g": ["a", "b", "a"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_and_read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return write_and_read


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": 'y,x,g\n"1,5","1200,25",a\n"2,25",3,b\n"3,125","-4,5",a\n',
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "typographic minus": CLEAN.replace("-", "−"),
    "runs of spaces": "    y       x g\n  1.5 1200.25 a\n 2.25       3 b  \n3.125    -4.5 a\n",
    "spaces after commas": CLEAN.replace(",", ", ").replace("a", '"a"'),
    "spaces around cells": CLEAN.replace(",", " ,"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "title": "Costs, in dollars\n\n" + CLEAN,
    "padded title": "Costs,,\nExported,2024,\n,,\n" + CLEAN + ",,\n",
    "title above spaces": "A long title of many words\n" + CLEAN.replace(",", " "),
    "comments": '# made by a, b, and "c\n## more\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("g,", "g"),
    "pandas index": pd.DataFrame(EXPECTED).to_csv(),
    "pandas index saved twice": pd.DataFrame(EXPECTED).reset_index(names="Unnamed: 0").to_csv(),
    "R write.csv": '"","y","x","g"\n"u",1.5,1200.25,"a"\n"v",2.25,3,"b"\n"w",3.125,-4.5,"a"\n',
    "R write.table": '"y" "x" "g"\n"u" 1.5 1200.25 "a"\n"v" 2.25 3 "b"\n"w" 3.125 -4.5 "a"\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": pd.DataFrame(EXPECTED, index=[7, 9, 4]).to_parquet(),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_table(read, way):
    assert read(SAVED[way]).to_dict("list") == EXPECTED


REFUSED = {
    "": "empty",
    "y,x\n": "no rows",
    "1.5,2\n2.5,3\n": "no header: line 1",
    "y,x,x\n1,2,3\n": "repeat a name: x",
    CLEAN + "1,2\n": "Line 5 has 2 fields, but the table has 3 columns",
    CLEAN + "1,2,a,b\n": "Line 5 has 4 fields",
    "y,x\n1,2,5\n2,3,5\n4,1,5\n": "Line 2 has 3 fields",
    CLEAN + "Source: our own survey\n": "Line 5 has 1 field",
    CLEAN + "6.875,1198.75,Total\n": "Line 5 holds the totals",
    "y,x\n1,2\n3,4\n5,7\n2,2\n11,15\n": "Line 6 holds the totals",
    CLEAN.replace(",b", ',"b'): "quotes on line 3",
    CLEAN + '1,2,"b\n': "quotes on line 5",
    "y;x\n1;2\n2;1.234\n": "Line 3, column 'x': 1.234 could mean 1234 or 1.234",
    'y,x\n1,2\n2,"1,234"\n': "Line 3, column 'x': 1,234 could mean 1234 or 1.234",
    'y,x\n"1,2",1.234\n"2,3",2\n': "Line 2, column 'x': 1.234 could mean 1234 or 1.234",
    CLEAN + "2.29,399.6,Average\n": "Line 5 holds the totals or means",
    SAVED["gzip"][:-9]: "damaged, cut short",
    SAVED["Parquet"][:-9]: "damaged, cut short",
    b"PK\x03\x04 and no more": "damaged, cut short",
    b"\x6c\x1b\x01\0\x81\xff\x8d": "not text",
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"table.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ("y;x\n0,5;1.234\n1;2\n", 1234),
        ("y;x\n0,5;1,234\n1;2\n", 1.234),
        ("y;x\n0.5;1.234\n1;2\n", 1.234),
        ('y,x\n0.5,"1,234"\n1,2\n', 1234),
        ("y,x\n1,1.234\n1,2\n", 1.234),
        ("y\tx\n1\t1.234\n1\t2\n", 1.234),
        ('y,x\n"4.663,08",7.730\n"2,3",2\n', 7730),
        ('y,x\n"4,5",7.730\n"2,3",2.00\n', 7.73),
    ],
)
def test_other_numbers_settle_an_ambiguous_one(read, content, x):
    assert read(content)["x"].tolist() == [x, 2]


def test_a_stray_word_leaves_text_under_the_files_own_line_numbers(read):
    frame = read('Title\n\ny;x;note\n1,5;2,5;"two\nlines"\n\n2,5;oops;\n3,5;4,5;\n')
    assert frame.index.name == "line"
    assert frame["x"].to_dict() == {4: "2.5", 7: "oops", 8: "4.5"}
    assert frame["y"].tolist() == [1.5, 2.5, 3.5]


def test_line_numbers_count_blank_lines(read):
    assert read("Title\ny,x\n1,2\n\n3,4\n").index.tolist() == [3, 5]


def test_kinds_of_column(read):
    frame = read(
        "id,y,ok,g,empty\n9007199254740993,NA,TRUE,None,\n9007199254740992,,false,NA,\n3,.,True,b,\n4,1,TRUE,b,\n"
    )
    assert frame["id"].tolist() == [9007199254740993, 9007199254740992, 3, 4]
    assert frame["y"].isna().tolist() == [True, True, True, False]
    assert frame["ok"].tolist() == [1, 0, 1, 1]
    assert frame["g"].fillna("?").tolist() == ["None", "?", "b", "b"]
    assert frame["empty"].isna().all()


def test_both_spellings_of_an_accent_are_one_category(read):
    assert read("y,g\n1,e\u0301\n2,\u00e9\n3,\n")["g"].dropna().tolist() == ["\u00e9"] * 2


@pytest.mark.parametrize(
    "content",
    [b"id,y\n007,1\n7,2\n", pd.DataFrame({"id": ["007", "7"], "y": [1, 2]}).to_parquet()],
    ids=["text", "Parquet"],
)
def test_a_grid_keeps_cells_as_text(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    grid = Table(tmp_path / "ids").read()
    assert (grid.names, [column.to_pylist() for column in grid.cells]) == (["id", "y"], [["007", "7"], ["1", "2"]])


def test_one_column_and_years_as_names(read):
    assert read("my outcome\n1,5\n2,5\n").to_dict("list") == {"my outcome": [1.5, 2.5]}
    assert list(read("Title\ncountry,2019,2020\nA,1.5,2.5\nB,oops,3\n")) == ["country", "2019", "2020"]


def test_floats_are_read_exactly(read):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50, 300)) * 10.0 ** rng.integers(-200, 200, 300)).add_prefix("x")
    for options in ({}, {"sep": ";", "decimal": ","}):
        assert np.array_equal(read(frame.to_csv(**options)), frame)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet", 2024])
    costs, other = book.create_sheet("Costs"), book.create_sheet("Other")
    for row in [
        ["Costs"],
        [],
        [None, *EXPECTED],
        *([None, *row] for row in zip(*EXPECTED.values(), strict=True)),
    ]:
        costs.append(row)
    for row in [["z", 2020], [1 / 3, 1], ["oops", 2], [0.5, 3]]:
        other.append(row)
    path = tmp_path / "book.xlsx"
    book.save(path)
    frame = read_table(path)
    assert (frame.to_dict("list"), frame.index.name, list(frame.index)) == (EXPECTED, "row", [4, 5, 6])
    assert read_table(path, "Other").to_dict("list") == {"z": [str(1 / 3), "oops", "0.5"], "2020": [1, 2, 3]}
    with pytest.raises(InputError, match="Did you mean 'Other'"):
        read_table(path, "other")


def test_missing_file_and_folder_without_parquet(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=r"without \.parquet"):
        read_parquet_folder(tmp_path)


@pytest.mark.parametrize(
    ("part", "cause"),
    [(SAVED["Parquet"][:-9], "damaged"), (pd.DataFrame({"y": [1], "x": [2]}).to_parquet(), "do not both have g")],
    ids=["cut short", "other columns"],
)
def test_a_bad_part_of_a_folder_is_named_before_any_work(tmp_path, part, cause):
    (tmp_path / "0.parquet").write_bytes(SAVED["Parquet"])
    (tmp_path / "1.parquet").write_bytes(part)
    with pytest.raises(InputError, match=rf"1\.parquet.*{cause}"):
        read_parquet_folder(tmp_path)


@pytest.mark.parametrize("name", ["constrained/auto.csv", "treatment/actg175.csv", "riboflavin/riboflavin.csv"])
def test_real_tables_agree_with_pandas(shared, name):
    ours = read_table(shared / name).reset_index(drop=True)
    theirs = pd.read_csv(shared / name)
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(ours.select_dtypes("number"), theirs.select_dtypes("number"), rtol=1e-14)


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([*',,;\t "\n\n\r.#-', "x", "y", "1", "234", "NA", "total", "1e999", "inf"]),
        max_size=30,
    )
)
def test_any_text_gives_a_table_or_a_refusal(read, pieces):
    try:
        assert len(read("".join(pieces))) > 0
    except InputError as error:
        assert "table.csv" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "Costs, 1955\ny,a\n1.224,3\n2.517,5\n4.101,4\n",
        "Costs of\ny a\n1.224 3\n2.517 5\n4.101 4\n",
        ",y,a\n0,1.224,3\n1,2.517,5\n0,4.101,4\n",
        "y,a\n0,1.224,3\n1,2.517,5\n2,4.101,4\n",
        "y;a\n1,224;3\n2,517;5\n4,101;4\n",
        "y,a,\n1.224,3,check this\n2.517,5,\n4.101,4,\n",
    ],
)
def test_titles_labels_and_margins_that_look_like_columns(tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert read_table(tmp_path / "table").to_dict("list") == {"y": [1.224, 2.517, 4.101], "a": [3, 5, 4]}


def test_a_workbooks_text_has_thousands_but_its_own_numbers_do_not(tmp_path):
    for x, expected in ((["7.730", "12"], [7730, 12]), ([7.731, 12], [7.731, 12])):
        pd.DataFrame({"y": ["4.663,08", "2,5"], "x": x}).to_excel(tmp_path / "t.xlsx", index=False)
        assert read_table(tmp_path / "t.xlsx").to_dict("list") == {"y": [4663.08, 2.5], "x": expected}


def test_a_folder_gives_its_parts_and_their_keys_and_no_bookkeeping(tmp_path):
    kept = ["year=9/site=01/a.parquet", "year=10/site=001/a.parquet"]
    for name in (*kept, "_temporary/0/a.parquet", "year=9/site=01/.a.parquet", ".trash/year=3/a.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"y": [1.5 if name in kept else 99], "x": [2]}).to_parquet(tmp_path / name)
    frame = read_parquet_folder(tmp_path, lambda _: ["site"])
    assert frame.compute().to_dict("list") == {"y": [1.5, 1.5], "x": [2, 2], "year": [10, 9], "site": ["001", "01"]}
    assert frame[["year"]].compute().to_dict("list") == {"year": [10, 9]}


def test_a_large_file_of_a_folder_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_folder, "_PART_BYTES", 1)
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "a.parquet", row_group_size=1)
    frame = read_parquet_folder(tmp_path)
    assert (frame.npartitions, frame.compute().to_dict("list")) == (3, EXPECTED)
