import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from affinfer.genetics import open_genotypes
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.variants import Variants
from affinfer.studies.genetic_example import two_ancestries


def table(result):
    return pd.read_csv(io.StringIO(result.out))


def save(prefix, genotypes, swap=False):
    v = genotypes.variants
    alleles = (v.other_allele, v.effect_allele) if swap else (v.effect_allele, v.other_allele)
    variants = Variants.of(
        id=v.id, chromosome=v.chromosome, position=v.position, effect_allele=alleles[0], other_allele=alleles[1]
    )
    write_bed(prefix, 2 - genotypes.read() if swap else genotypes.read(), variants, genotypes.samples)


@pytest.fixture
def hdl(shared):
    files = ("--pheno", shared / "mice" / "mice.pheno.tsv", "--covar", shared / "mice" / "mice.covar.tsv")
    return (*files, "--pheno-name", "hdl", "--covar-name", "sex,age")


def test_the_mice_from_end_to_end_whatever_the_alleles_and_rows(affinfer, shared, hdl, tmp_path):
    mice = open_genotypes(bfile=shared / "mice" / "mice").select(variants=slice(None, None, 4))
    target = mice.select(people=slice(1, None, 3))
    save(tmp_path / "reference", mice.select(people=slice(0, None, 3)))
    save(tmp_path / "target", target)
    save(tmp_path / "turned", target.select(people=np.random.default_rng(0).permutation(target.n)), swap=True)
    file = tmp_path / "hdl.json"
    scan = ("--auxiliary", "total_cholesterol,alp", "--p-threshold", "1e-4")
    affinfer("constrain", "--bfile", tmp_path / "reference", *hdl, *scan, "--out", file)
    assert json.loads(file.read_bytes())["source"]["relatedness"] == "kinship"
    for private in (str(tmp_path), str(shared), *mice.samples.individual[:30]):
        assert private not in file.read_text("utf-8")

    for source in (("--gwas", shared / "mice" / "reference" / "glm.hdl.glm.linear"), ("--constraints", file)):
        plain, turned = (
            table(affinfer("associate", "--bfile", tmp_path / name, *hdl, *source, "--format", "csv"))
            for name in ("target", "turned")
        )
        assert list(turned.term) == list(plain.term)
        assert list(turned.effect_allele) == list(plain.other_allele)
        np.testing.assert_allclose(turned.estimate, -plain.estimate, rtol=1e-5)
        np.testing.assert_allclose(turned.std_error, plain.std_error, rtol=1e-5)
    assert (plain.std_error == plain.std_error_alone).all()
    assert (plain.std_error_pooled < plain.std_error).all()

    affinfer("associate", "--bfile", tmp_path / "target", *hdl, *source, "--out", tmp_path / "out")
    page, record = (
        (tmp_path / "out" / "report.html").read_text("utf-8"),
        json.loads((tmp_path / "out" / "fit.json").read_bytes()),
    )
    for words in (
        "total_cholesterol",
        "heritability",
        "cross-validated",
        "Allele matching",
        "agree with these data",
        "covariates alone",
    ):
        assert words in page
    assert record["constraints_used"]
    assert record["allele_matching"]["same"] == len(plain)


def test_arabidopsis_from_end_to_end_in_bed_and_vcf(affinfer, plants, tmp_path):
    lines = open_genotypes(bfile=plants[1])
    for name, people in (("first", slice(0, None, 2)), ("second", slice(1, None, 2))):
        (tmp_path / name).write_text("\n".join(lines.samples.individual[people]))
    scan = ("--auxiliary", "MSO4,MT3,Allyl", "--keep", tmp_path / "first")
    affinfer("constrain", *plants, "--pheno-name", "MT4", *scan, "--out", tmp_path / "c.json")
    v, calls = lines.variants, np.array(["0/0", "0/1", "1/1", "./."])[np.nan_to_num(lines.read(), nan=3).astype(int)]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *lines.samples.individual]
    rows = [
        [
            v.chromosome[j],
            str(v.position[j]),
            v.id[j],
            v.other_allele[j],
            v.effect_allele[j],
            *"...",
            "GT",
            *calls[:, j],
        ]
        for j in range(lines.m)
    ]
    (tmp_path / "lines.vcf").write_text(
        "##fileformat=VCFv4.2\n" + "".join("\t".join(row) + "\n" for row in [header, *rows])
    )
    rest = (*plants[2:], "--pheno-name", "MT4", "--keep", tmp_path / "second", "--constraints", tmp_path / "c.json")
    bed, vcf = (
        table(affinfer("associate", *source, *rest, "--format", "csv"))
        for source in (plants[:2], ("--vcf", tmp_path / "lines.vcf"))
    )
    assert bed.p_holm.min() < 1e-6
    pd.testing.assert_frame_equal(bed, vcf, rtol=1e-8)


def test_clusters_and_weights_are_columns(affinfer, shared, hdl, tmp_path):
    (tmp_path / "few").write_text("rs4222821\nrs3143355\n")
    common = (
        "associate",
        "--bfile",
        shared / "mice" / "mice",
        *hdl,
        "--extract",
        tmp_path / "few",
        "--relatedness",
        "none",
    )
    plain, cages, families, weighted = (
        table(affinfer(*common, *more, "--format", "csv"))
        for more in ((), ("--clusters", "cage"), ("--clusters", "FID"), ("--weights", "age"))
    )
    np.testing.assert_allclose(cages.estimate, plain.estimate)
    assert (plain.std_error < cages.std_error).all()
    assert (cages.std_error < families.std_error).all()
    assert 1e-6 < np.abs(weighted.estimate - plain.estimate).max() < 0.01


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("associate", "--pheno-name"),
        ("associate --pheno-name MT44", "Did you mean 'MT4'"),
        ("associate --pheno-name MT4 --gwas-overlap 5", "without --gwas"),
        ("associate --pheno-name MT4 --clump-p 0.1", "--clump-p has no meaning"),
        ("associate --pheno-name MT4 --ld-panel a", "without --gwas"),
        ("associate --pheno-name MT4 --gwas a --ld-panel a --ld-panel b", "one for each"),
        ("associate --pheno-name MT4 --gwas a --gwas-n 5 --gwas-n 6", "once for each"),
        ("associate --pheno-name MT4 --gwas a --ld-panel absent", "absent.bed"),
        ("associate --pheno-name MT4 --gwas a --method sparse", "Leave out --method"),
        ("associate --pheno-name MT4 --constraints absent.json", "absent.json"),
        ("associate --pheno-name MT4 --family binomial", "case/control"),
        ("associate --pheno-name MT4 --covar-name MT3", "--covar"),
        ("constrain --pheno-name MT4 --auxiliary MT4 --out c.json", "other than the outcome"),
        ("constrain --pheno-name MT4 --auxiliary MT3 MT8 --out c.json", "commas"),
        ("constrain --pheno-name MT4 --auxiliary MT3 --p-threshold 1e-300 --out c.json", "Raise --p-threshold"),
        ("constrain --pheno-name MT4 --score a b --out c.json", "no meaning with published scores"),
    ],
)
def test_refusals_name_the_remedy_and_write_nothing(affinfer, plants, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    assert message in affinfer(*words.split(), *plants, status=2).err
    assert not list(tmp_path.iterdir())


def test_constrain_never_replaces_its_genotypes(affinfer, plants, tmp_path):
    save(tmp_path / "own", open_genotypes(bfile=plants[1]))
    flags = ("--bfile", tmp_path / "own", *plants[2:], "--pheno-name", "MT4", "--auxiliary", "MT3")
    assert "would replace" in affinfer("constrain", *flags, "--out", tmp_path / "own.bim", status=2).err


def test_a_cluster_learns_the_same_constraints(affinfer, plants, tmp_path, scheduler):
    flags = ("constrain", *plants, "--pheno-name", "MT4", "--auxiliary", "MSO4,MT3")
    affinfer(*flags, "--out", tmp_path / "here.json")
    affinfer(*flags, "--out", tmp_path / "there.json", "--scheduler", scheduler)
    assert (tmp_path / "there.json").read_bytes() == (tmp_path / "here.json").read_bytes()


def test_the_report_with_a_gwas_keeps_names_as_text(affinfer, tmp_path):
    rng, name = np.random.default_rng(0), "$\\x$ <b>&.tsv"
    own, theirs = two_ancestries(rng, blocks=60)
    own.write_cohort(tmp_path / "own", 600, rng)
    theirs.write_gwas(tmp_path / name, 50_000, rng)
    own.write_gwas(tmp_path / "second.tsv", 50_000, rng)
    flags = ("--bfile", tmp_path / "own", "--pheno", tmp_path / "own.pheno.tsv", "--pheno-name", "glucose")
    studies = ("--gwas", tmp_path / name, "--gwas", tmp_path / "second.tsv", "--gwas-overlap", 0)
    printed = affinfer("associate", *flags, *studies, "--out", tmp_path / "out").out
    assert max(map(len, printed.splitlines())) <= 80
    figures = {f"{stem}.{kind}" for stem in ("coefficients", "transfer", "transfer_2") for kind in ("png", "svg")}
    files = {"coefficients.csv", "fit.json", "report.html", "weights.txt"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == figures | files
    assert name in "".join(ElementTree.parse(tmp_path / "out" / "transfer.svg").getroot().itertext())
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "<b>" not in page
    assert page.index("Which loci transfer") < page.index("strongest loci") < page.index("What was fitted")
    found, record = (
        pd.read_csv(tmp_path / "out" / "coefficients.csv"),
        json.loads((tmp_path / "out" / "fit.json").read_bytes()),
    )
    assert {"locus", "frequency", "n_called", "frequency_gwas", "p_difference_2", "std_error_pooled"} <= set(found)
    agree = found.estimate * found.estimate_gwas > 0
    assert record["gwas"][0]["same_sign"] == agree.sum()
    assert record["gwas"][0]["replicated"] == (agree & (found.statistic.abs() > 1.964)).sum()


def test_a_cluster_fits_the_same_gwas(affinfer, tmp_path, scheduler):
    rng = np.random.default_rng(1)
    own, theirs = two_ancestries(rng, blocks=60)
    own.write_cohort(tmp_path / "own", 400, rng)
    theirs.write_gwas(tmp_path / "gwas.tsv", 50_000, rng)
    flags = ("--bfile", tmp_path / "own", "--pheno", tmp_path / "own.pheno.tsv", "--pheno-name", "glucose")
    here, there = (
        table(affinfer("associate", *flags, "--gwas", tmp_path / "gwas.tsv", "--format", "csv", *more))
        for more in ((), ("--scheduler", scheduler))
    )
    pd.testing.assert_frame_equal(here, there, rtol=1e-6)
