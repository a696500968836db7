import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from affinfer.errors import InputError
from affinfer.genetics.cohort import load_cohort
from affinfer.genetics.formats.phenotypes import column_headings, read_covariates, read_labels, read_traits
from affinfer.genetics.formats.samples import Samples

PEOPLE = Samples.of(["f", "f", "g", "g", "h"], ["007", "7", "a", "b", "c"])
nan = np.nan


@pytest.mark.parametrize(
    "content",
    [
        "FID IID y\ng b -9\nf 7 2.5\nf 007 1.25\ng a NA\nz z 4\n",
        "#FID\tIID\ty\ng\tb\t-9.0\nf\t7\t2.5\nf\t007\t1.25\ng\ta\tnan\n",
        "#IID y\n7 2.5\n007 1.25\n",
        "g  b   -9\n f 7\t2.5\nf 007 1.25\n\n",
        "f,7,2.5\nf,007,1.25\ng,a,\n",
        '\ufeffLipids 2024\r\n\r\n"FID";"IID";"y"\r\n"f";"7";2,5\r\n"f";"007";1,25\r\n;;\r\n',
        '"","FID","IID","y"\n"1","f","7",2.5\n"2","f","007",1.25\n',
        "IID y\n7 2.5\n007 1.25\n".encode("utf-16"),
        "ID_1 ID_2 missing y\n0 0 0 P\nf 7 0 2.5\nf 007 0 1.25\n",
        "y,id\n2.5,7\n1.25,007\n",
        "FID IID y\n0 7 2.5\n0 007 1.25\n",
        gzip.compress(b"FID IID y\nf 7 2.5\nf 007 1.25\n", mtime=0),
    ],
)
def test_files_as_people_save_them(saved, content):
    traits = read_traits(saved(content), PEOPLE)
    assert traits.names in (("y",), ("PHENO1",))
    assert_array_equal(traits.values[:, 0], [1.25, 2.5, nan, nan, nan])


def test_a_workbook(tmp_path):
    pd.DataFrame({"FID": "f", "IID": [7, "007"], "y": [2.5, 1.25]}).to_excel(tmp_path / "p.xlsx", index=False)
    traits = read_traits(tmp_path / "p.xlsx", PEOPLE, ["y"])
    assert_array_equal(traits.values[:2, 0], [1.25, 2.5])
    assert traits.notes == ("p.xlsx lacks 3 of the 5 genotyped samples.",)


def test_only_the_pair_of_ids_need_be_unique(saved):
    people = Samples.of(["f", "g"], ["1", "1"])
    assert_array_equal(read_traits(saved("g 1 5\nf 1 4\n"), people).values[:, 0], [4, 5])
    with pytest.raises(InputError, match="'1' is repeated"):
        read_traits(saved("IID y\n1 5\n"), people)


def test_case_control_coding(saved):
    path = saved("IID ill dose site\n007 1 0 x\n7 2 1 y\na NA 2 x\nb -9 3 x\nc 2 3 y\n")
    traits = read_traits(path, PEOPLE)
    assert (traits.names, traits.binary) == (("ill", "dose"), (True, False))
    assert_array_equal(traits.values.T, [[0, 1, nan, nan, 1], [0, 1, 2, 3, 3]])
    assert "site" in traits.notes[0]
    assert_array_equal(read_covariates(path, PEOPLE, ["ill"]).values[:, 0], [1, 2, nan, nan, 2])


def test_text_covariates_become_indicators(saved):
    path = saved("IID site age\nz alpha 1\n007 north 30\n7 south 40\na NA 50\nb west -9\nc north 60\n")
    covariates = read_covariates(path, PEOPLE)
    assert covariates.names == ("site[south]", "site[west]", "age")
    assert_array_equal(covariates.values.T, [[0, 1, nan, 0, 0], [0, 0, nan, 1, 0], [30, 40, 50, nan, 60]])
    assert read_covariates(path, PEOPLE, but=["site"]).names == ("age",)
    assert_array_equal(read_labels(path, PEOPLE, "site"), [0, 1, -1, 2, 0])
    assert column_headings(path) == ["IID", "site", "age"]


def test_a_last_value_that_equals_the_sum_of_the_others_is_data(saved):
    path = saved("IID y\n007 1\n7 3\na 4\nb 2\nc 10\n")
    assert read_traits(path, PEOPLE).values[4, 0] == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("IID y\n007 1.5\n7 high\na 3\n", "line 3 holds 'high'"),
        ("IID y\n007 1.5\n7 inf\n", "inf at line 3"),
        ("IID y\n007 1.5\n7 2\n007 3\n", "'007' is repeated"),
        ("IID y\n0007 1.5\n07 2\n", "none of its people"),
        ("FID IID y\nx 007 1.5\nx 7 2\n", "none of its people"),
        ("IID yy\n007 1.5\n7 2\n", "Did you mean 'yy'"),
        ("f 007 1.5\nf 7 2\n", "has no header"),
        ("IID y\n007 -9\n7 NA\n", "'y'"),
        ("IID y\n007 1.5\n7\n", "Line 3 has 1 field"),
    ],
)
@pytest.mark.parametrize("read", [read_traits, read_covariates])
def test_refusals_name_the_cause(saved, read, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content), PEOPLE, ["y"])


@pytest.mark.parametrize("pair", ["0 1", "1 2", "0.0 1.0", "FALSE TRUE", "Control Case", "no YES", "N Y"])
def test_any_usual_coding_of_cases(saved, pair):
    control, case = pair.split()
    traits = read_traits(saved(f"IID y\n007 {case}\n7 {control}\na {case}\nb -9\nc NA\n"), PEOPLE, ["y"])
    assert traits.binary == (True,)
    assert_array_equal(traits.values[:, 0], [1, 0, 1, nan, nan])


def test_words_that_do_not_say_who_is_a_case_are_refused(saved):
    with pytest.raises(InputError, match=r"text \(a, b\).*control and case"):
        read_traits(saved("IID y\n007 a\n7 b\n"), PEOPLE, ["y"])


@pytest.mark.parametrize(
    ("prefix", "file", "trait", "cases"),
    [
        ("penncath/penncath_lite", "penncath/penncath_clinical.csv", "CAD", 933),
        ("asthma/asthma", "asthma/asthma.pheno.tsv", "casecontrol", 340),
        ("asthma/asthma", "asthma/asthma.pheno.tsv", "asthma", 340),
    ],
)
def test_public_cohorts_as_shipped(shared, prefix, file, trait, cases):
    cohort = load_cohort(bfile=shared / prefix, pheno=shared / file, trait=trait)
    assert (cohort.binary, cohort.y.sum(), cohort.n) == (True, cases, cohort.genotypes.n)


def test_an_oxford_sample_file_says_which_columns_are_categories(saved):
    path = saved("ID_1 ID_2 missing site age ill\n0 0 0 D C B\nf 007 0 1 30 1\nf 7 0 10 40 0\ng a 0.1 2 NA NA\n")
    assert read_covariates(path, PEOPLE, but=["ill"]).names == ("site[10]", "site[2]", "age")
    assert_array_equal(read_traits(path, PEOPLE, ["ill"]).values[:3, 0], [1, 0, nan])


def test_other_columns_say_what_a_point_means(saved):
    for bmi, height in (("25,3", 1672), ("25.3", 1.672)):
        path = saved(f"IID\ty\tbmi\n007\t1.672\t{bmi}\n7\t1.801\t{bmi}\n")
        assert read_traits(path, PEOPLE, ["y"]).values[0, 0] == height


def test_labels_stay_as_they_were_written(saved):
    path = saved("IID smoke area plot sex\n007 NONE EU 1.1 M\n7 SOME NA 1.10 m\na NONE EU 1.1 F\n")
    covariates = read_covariates(path, PEOPLE, ["smoke", "area"])
    assert covariates.names == ("smoke[SOME]", "area[NA]")
    assert_array_equal(covariates.values[:3].T, [[0, 1, 0], [0, 1, 0]])
    assert_array_equal(read_labels(path, PEOPLE, "plot"), [0, 1, 0, -1, -1])
    with pytest.raises(InputError, match="holds both 'M' and 'm'"):
        read_covariates(path, PEOPLE, ["sex"])
