"""Encodings, compressions, other programs' files and standard input, through each reader that users meet."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import affinfer as af
from affinfer.cli import main
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.formats.phenotypes import read_covariates, read_traits
from affinfer.genetics.formats.samples import Samples, read_samples
from affinfer.genetics.formats.scores import read_score
from affinfer.genetics.formats.variants import Variants
from affinfer.inputs import tables_bytes
from affinfer.inputs.tables import read_table

# One table that is at once data, phenotypes, a list of people, a GWAS and a score.
FRAME = pd.DataFrame(
    {
        "IID": ["Müller", "Åsa", "c"],
        "SNP": ["rs1", "rs2", "rs3"],
        "A1": ["A", "C", "T"],
        "A2": ["G", "A", "C"],
        "beta": [0.25, -1200.5, 3.0],
        "se": [0.5, 600.25, np.nan],
        "Größe": [1.5, 2.5, 4.0],
    }
)


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/table.csv", content)
        archive.writestr("__MACOSX/export/._table.csv", b"\0")
    return stream.getvalue()


COMPRESSIONS = {
    "none": bytes,
    "gzip": gzip.compress,
    "bgzip": lambda content: gzip.compress(content[:21]) + gzip.compress(content[21:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}
HABITS = {
    "tabs": FRAME.to_csv(sep="\t", index=False),
    "Excel": FRAME.to_csv(index=False, lineterminator="\r\n"),
    "German Excel": "Titel;;\r\n" + FRAME.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n") + ";;\r\n",
    "R": FRAME.to_csv(sep=" ", quoting=2, na_rep="NA", index_label=False).replace('"NA"', "NA"),
}


def check_every_reader(path):
    assert read_table(path).reset_index(drop=True).astype(FRAME.dtypes).equals(FRAME)
    assert list(read_samples(path).individual) == list(FRAME.IID)
    assert list(read_traits(path, Samples.of(None, ["c", "Åsa"]), ["Größe"]).values[:, 0]) == [4, 2.5]
    assert list(read_gwas(path, Variants.of(id=FRAME.SNP)).z) == [0.5, -2]
    assert list(read_score(path).weights) == list(FRAME.beta)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_encoding_compression_and_habit(tmp_path, encoding, compression):
    for text in HABITS.values():
        (tmp_path / "misnamed.gz").write_bytes(COMPRESSIONS[compression](text.encode(encoding)))
        check_every_reader(tmp_path / "misnamed.gz")


WRITERS = {
    "Excel": lambda path: FRAME.to_excel(path, index=False, engine="openpyxl"),
    "Parquet": FRAME.to_parquet,
    "Stata": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "SPSS": lambda path: pyreadstat.write_sav(FRAME, path),
    "SPSS, compressed": lambda path: pyreadstat.write_sav(FRAME, path, compress=True),
}


@pytest.mark.parametrize("program", WRITERS)
def test_other_programs_files_whole_zipped_and_cut_short(tmp_path, program):
    WRITERS[program](path := tmp_path / "table.xlsx")
    check_every_reader(path)
    content = path.read_bytes()
    path.write_bytes(zipped(content))
    check_every_reader(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(af.InputError, match="cut short"):
        read_table(path)


def test_sas_transport_and_old_stata(tmp_path):
    frame = FRAME[["SNP", "beta", "se"]]
    pyreadstat.write_xport(frame, tmp_path / "sas")
    frame.to_stata(tmp_path / "stata", write_index=False, version=114)
    for name in ("sas", "stata"):
        assert read_table(tmp_path / name).reset_index(drop=True).astype(frame.dtypes).equals(frame)


@pytest.fixture
def fit(capsys):
    def table(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", *map(str, words), "--format", "csv"])
        return pd.read_csv(io.StringIO(capsys.readouterr().out)).set_index("term").estimate

    return table


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_labels_name_categories_and_codes_serve_as_numbers(tmp_path, fit, write):
    rng, path = np.random.default_rng(0), tmp_path / "t"
    data = pd.DataFrame({"IID": np.arange(90), "dose": rng.integers(1, 4, 90), "ill": rng.integers(2, size=90)})
    data["age"] = rng.integers(20, 99, 90)
    labels = {"dose": {1: "low", 2: "middle", 3: "high"}, "ill": {0: "Well", 1: "CAD"}, "age": {98: "98 or more"}}
    write(data, path, variable_value_labels=labels)
    found = fit(path, "--formula", "ill ~ dose + age", "--family", "binomial")
    assert list(found.index[1:]) == ["dose[T.middle]", "dose[T.high]", "age"]
    assert_allclose(found[1:], af.fit("ill ~ C(dose) + age", data, family="binomial").coef)
    for theirs, ours in (("I(2 * dose)", "I(2 * dose)"), ("I(dose == 'high')", "I(dose == 3)")):
        assert_allclose(fit(path, "--formula", f"age ~ {theirs}")[1:], af.fit(f"age ~ {ours}", data).coef)
    people = Samples.of(None, data.IID)
    assert list(read_traits(path, people, ["ill"]).values[:, 0]) == list(data.ill)
    assert read_covariates(path, people, ["dose"]).names == ("dose[middle]", "dose[high]")


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_labels_say_who_is_a_case_and_missing_codes_are_missing(tmp_path, fit, write):
    rng, path = np.random.default_rng(0), tmp_path / "t"
    data = pd.DataFrame({"IID": np.arange(90), "x": rng.normal(size=90)})
    data["ill"] = (data.x + rng.normal(size=90) > 0).astype(float).mask(data.IID < 5)
    code, keyword = ("a", "missing_user_values") if write is pyreadstat.write_dta else (9, "missing_ranges")
    coded = data.assign(ill=[code if np.isnan(ill) else 2 - ill for ill in data.ill])
    labels = {"ill": {1: "Yes", 2: "No", code: "Refused"}}
    write(coded, path, variable_value_labels=labels, **{keyword: {"ill": [code]}})
    found = fit(path, "--formula", "ill ~ x", "--family", "binomial")
    assert_allclose(found[1:], af.fit("ill ~ x", data, family="binomial").coef)
    assert_allclose(read_traits(path, Samples.of(None, data.IID), ["ill"]).values[:, 0], data.ill)


def test_standard_input_serves_every_reader(monkeypatch, fit):
    content = gzip.compress(HABITS["Excel"].encode("cp1252"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    check_every_reader("-")
    assert fit("-", "--formula", "Größe ~ 1").iloc[0] == pytest.approx(8 / 3)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_nothing_depends_on_where_the_blocks_end(tmp_path, monkeypatch, encoding, ending):
    words = ["plain"] * 3000 + ["Zürich", "two\nlines", 'a "b", c'] * 1000
    text = pd.DataFrame({"y": np.arange(6000) + 0.5, "g": words}).to_csv(index=False).replace("\n", ending)
    (tmp_path / "t").write_bytes(text.encode(encoding))
    for size in (1024, 1028, 9000):
        monkeypatch.setattr(tables_bytes, "_BLOCK", size)
        frame = read_table(tmp_path / "t")
        assert (frame.g.tolist(), frame.y.sum(), frame.index[-1]) == (words, 18e6, 7001)


def test_a_category_that_is_called_average_is_data(tmp_path):
    (tmp_path / "t").write_text("y,x,g\n1,4,Poor\n2,9,Good\n4,1,Good\n3,3,Poor\n5,7,Average\n")
    assert len(read_table(tmp_path / "t")) == 5


@pytest.mark.parametrize("row", ["y,x", "kg,m"])
def test_a_second_header_is_named_by_the_model(tmp_path, row):
    (tmp_path / "t").write_text(f"y,x\n{row}\n" + "".join(f"{k},{k * k}\n" for k in range(9)))
    with pytest.raises(af.InputError, match="holds numbers, but line 2 holds"):
        af.fit("y ~ x", read_table(tmp_path / "t"))


def test_an_archive_of_several_files_is_refused_with_their_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, "y\n1\n")
    with pytest.raises(af.InputError, match=r"holds a\.csv, b\.csv"):
        read_table(tmp_path / "t.zip")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "t"


@settings(max_examples=200)
@given(st.text(st.characters(categories=["L"]), min_size=1, max_size=12).filter(lambda word: not word.isascii()))
def test_utf8_is_never_taken_for_another_encoding(scratch, word):
    scratch.write_bytes(f"y,{word}\n1,2\n".encode())
    assert list(read_table(scratch)) == ["y", word]


@settings(max_examples=200)
@given(
    st.sampled_from(list(HABITS.values())),
    st.sampled_from(["utf-8", "cp1252", "utf-16"]),
    st.sampled_from(list(COMPRESSIONS.values())),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9), st.binary(max_size=3), st.booleans()), max_size=3),
)
def test_damaged_bytes_give_a_table_or_a_refusal(scratch, text, encoding, compress, edits):
    content = bytearray(text.encode(encoding))
    for packed in (False, True):
        content = bytearray(compress(bytes(content))) if packed else content
        for start, length, piece, _ in (edit for edit in edits if edit[3] == packed):
            content[start : start + length] = piece
    scratch.write_bytes(content)
    people, variants = Samples.of(None, FRAME.IID), Variants.of(id=FRAME.SNP)
    for read, *more in ([read_table], [read_samples], [read_score], [read_gwas, variants], [read_traits, people]):
        with suppress(af.InputError):
            read(scratch, *more)
