import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm


def test_three_quarters_of_penncath_serve_as_the_gwas_of_the_rest(affinfer, shared, tmp_path):
    table, people = shared / "penncath" / "penncath_clinical.csv", (shared / "penncath" / "penncath_lite.fam")
    lines = people.read_text().splitlines(keepends=True)
    (tmp_path / "rest").write_text("".join(lines[::4]))
    (tmp_path / "most").write_text("".join(line for line in lines if line not in lines[::4]))
    files = "--bfile", people.with_suffix(""), "--pheno", table, "--covar", table, "--covar-name", "sex,age"
    scanned = affinfer(
        "scan", *files, "--pheno-name", "CAD", "--keep", tmp_path / "most", "--out", tmp_path / "cad.tsv"
    )
    assert "1,050, of whom" in scanned.out
    assert 0.04 < np.mean(pd.read_table(tmp_path / "cad.tsv").p_value.dropna() < 0.05) < 0.06
    borrowing = "--gwas", tmp_path / "cad.tsv", "--clump-p", 0.005, "--format", "csv"
    found = affinfer("associate", *files, "--pheno-name", "CAD", "--keep", tmp_path / "rest", *borrowing)
    rows = pd.read_csv(io.StringIO(found.out)).dropna(subset="estimate")
    assert len(rows) > 5
    assert rows.odds_ratio.to_numpy() == pytest.approx(np.exp(rows.estimate))
    assert (rows.p_holm > 0.05).all()  # These are the chance hits of a small scan.


def test_other_countries_serve_as_sweden_s_gwas_of_asthma(affinfer, shared, tmp_path):
    from bed_reader import open_bed

    path = shared / "asthma" / "asthma.pheno.tsv"
    table = pd.read_table(path)
    for name, people in (("sweden", table.country == "Sweden"), ("others", table.country != "Sweden")):
        table[people].iloc[:, :2].to_csv(tmp_path / name, sep=" ", index=False, header=False)
    files = "--bfile", shared / "asthma" / "asthma", "--pheno", path, "--pheno-name", "casecontrol"
    affinfer("scan", *files, "--keep", tmp_path / "others", "--out", tmp_path / "asthma.tsv.gz")
    first, others = pd.read_table(tmp_path / "asthma.tsv.gz").iloc[0], (table.country != "Sweden").to_numpy()
    g = open_bed(shared / "asthma" / "asthma.bed").read(dtype="float64")[others, 0]
    expected = sm.Logit(table.casecontrol[others].to_numpy(), np.c_[g, np.ones(len(g))], missing="drop").fit(disp=0)
    assert (first.beta, first.standard_error) == pytest.approx((expected.params[0], expected.bse[0]), rel=1e-3)
    borrowing = "--gwas", tmp_path / "asthma.tsv.gz", "--clump-p", 1, "--out", tmp_path / "out"
    assert (
        "the GWAS's log odds were taken as they are"
        in affinfer("associate", *files, "--keep", tmp_path / "sweden", *borrowing).out
    )
    assert "logistic regression" in (tmp_path / "out" / "report.html").read_text()


def test_several_traits_get_the_results_of_their_own_runs(affinfer, plants, shared, tmp_path):
    traits = list(pd.read_table(shared / "arabidopsis" / "arabidopsis.pheno.tsv").columns[2:5])
    several = "--pheno-name", ",".join(traits[:2]), "--pheno-name", traits[2]
    affinfer("scan", *plants, *several, "--out", tmp_path / "scan.tsv")
    affinfer("associate", *plants, *several, "--out", tmp_path / "all")
    for trait in traits[::2]:
        affinfer("scan", *plants, "--pheno-name", trait, "--out", tmp_path / "one_{trait}.tsv")
        assert (tmp_path / f"one_{trait}.tsv").read_text() == (tmp_path / f"{trait}.scan.tsv").read_text()
        alone = affinfer("associate", *plants, "--pheno-name", trait, "--format", "csv").out
        assert alone.splitlines() == (tmp_path / "all" / trait / "coefficients.csv").read_text().splitlines()
    assert "holds one trait" in affinfer("associate", *plants, *several, "--format", "csv", status=2).err
    assert "one outcome" in affinfer("constrain", *plants, *several, "--out", tmp_path / "c.json", status=2).err


def test_a_scan_that_is_the_gwas_is_not_replaced(affinfer, plants, tmp_path):
    command = "scan", *plants, "--pheno-name", "MT4", "--out"
    affinfer(*command, tmp_path / "scan.tsv")
    assert "also a --gwas" in affinfer(*command, tmp_path / "scan.tsv", "--gwas", tmp_path / "scan.tsv", status=2).err
    assert "is a folder" in affinfer(*command, ".", status=2).err


def test_another_file_is_not_replaced(affinfer, plants, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert (
        "not a scan" in affinfer("scan", *plants, "--pheno-name", "MT4", "--out", tmp_path / "notes.txt", status=2).err
    )
    assert (tmp_path / "notes.txt").read_text() == "mine"
