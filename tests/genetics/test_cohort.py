"""Who is in a cohort, what their trait means, and which variants have enough calls."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import affinfer as af

N = 96


@pytest.fixture
def counts(draw_counts):
    return draw_counts(N, 4)


@pytest.fixture
def load(as_genotypes, saved, counts):
    def write_and_load(y, counts=counts, covariates=None, **keywords):
        pheno = saved("IID y\n" + "".join(f"p{i} {value}\n" for i, value in enumerate(y)), "pheno.txt")
        covar = covariates and saved(covariates, "covar.txt")
        return af.genetics.load_cohort(bfile=as_genotypes(counts).path, pheno=pheno, trait="y", covar=covar, **keywords)

    return write_and_load


def slopes(y, X):
    return sm.OLS(y, sm.add_constant(X)).fit().params[1:]


@pytest.mark.parametrize("y", [np.arange(N) % 3, np.r_[2, np.arange(N - 1) % 2]], ids=["count", "stray 2"])
def test_many_zeros_are_values(load, counts, y):
    cohort = load(y)
    assert_allclose(af.genetics.associate(cohort, family="gaussian").variant_effects().estimate, slopes(y, counts))
    for family in ("auto", "binomial"):
        with pytest.raises(af.InputError, match=r"holds 0, 1 and 2.*--family gaussian"):
            af.genetics.associate(cohort, family=family)


def test_a_few_zeros_are_missing_as_in_plink(load):
    cohort = load(np.r_[0, 0, 0, 1 + np.arange(N - 3) % 2])
    assert (cohort.family("auto"), cohort.n, str(cohort.dropped)) == ("binomial", N - 3, "3 in y (written 0)")
    with pytest.raises(af.InputError, match="add 1 to every value"):
        cohort.family("gaussian")


def test_dropped_people_are_counted_by_column_and_cause(load):
    rows = "".join(f"p{i} {'NA' if i in (0, 9) else i} {int(i != 20)}\n" for i in range(N - 3))
    y = ["NA"] * 5 + list(np.sin(np.arange(N - 5)))
    summary = str(af.genetics.associate(load(y, covariates="IID age w\n" + rows, weights="w")).summary())
    assert "86 used; 9 dropped for missing values (5 in y, 3 absent from covar.txt, 1 in age)" in " ".join(
        summary.split()
    )
    assert "weight of zero: 1 row" in summary


def test_keep_names_those_whom_it_does_not_find(load, saved):
    keep = saved("".join(f"p{i}\n" for i in [*range(50), 3]) + "P60\nnobody\n")
    cohort = load(np.sin(np.arange(N)), keep=keep)
    assert (cohort.n, cohort.notes) == (50, ("The genotypes lack 2 samples that --keep lists: P60, nobody.",))


@pytest.mark.parametrize("first", ["Sample 1", "f0 ID", "Sample sample"])
def test_an_id_that_looks_like_a_heading_is_a_person(as_genotypes, counts, first):
    prefix = as_genotypes(counts).path
    fam = Path(f"{prefix}.fam")
    fam.write_text(fam.read_text().replace("f0\tp0", first))
    genotypes = af.genetics.open_genotypes(bfile=prefix)
    assert list(genotypes.samples.individual[:2]) == [first.split()[1], "p1"]
    assert_array_equal(genotypes.read(), counts)


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_fam_that_lost_lines_is_refused(as_genotypes, draw_counts, lost):
    prefix = as_genotypes(draw_counts(N, 20)).path
    fam = Path(f"{prefix}.fam")
    fam.write_text("".join(fam.read_text().splitlines(keepends=True)[lost:]))
    with pytest.raises(af.InputError, match=f"more people than the {N - lost}"):
        af.genetics.open_genotypes(bfile=prefix)


def test_a_variant_with_few_calls_is_named_and_has_no_estimate(load, counts, saved):
    y, gappy = counts[:, 1] + np.sin(np.arange(N)), counts.astype(float)
    gappy[10:, 0] = np.nan
    cohort = load(y, gappy)
    result = af.genetics.associate(cohort)
    assert result.variant_effects().terms == ("rs1", "rs2", "rs3")
    assert_allclose(result.variant_effects().estimate, slopes(y, counts[:, 1:]))
    gwas = saved("SNP A1 A2 BETA SE N\n" + "".join(f"rs{j} A G {0.5 + j / 9} 0.05 1000\n" for j in range(4)))
    by_locus = af.genetics.associate(replace(cohort, extracted=cohort.genotypes), gwas=gwas)
    assert np.isnan(by_locus.variant_effects().estimate).tolist() == [True, False, False, False]
    assert np.isnan(by_locus.variant_effects().pooled.estimate[0])
    for each in (result, by_locus):
        assert any("under half" in note and "(rs0)" in note for note in each.summary().notes)


def test_ridge_takes_covariates_and_an_unknown_keyword_is_named(load):
    age = np.random.default_rng(0).normal(size=N)
    cohort = load(np.sin(np.arange(N)), covariates="IID age\n" + "".join(f"p{i} {age[i]}\n" for i in range(N)))
    X = np.column_stack([cohort.genotypes.read(), age])
    options = {"method": "ridge", "design_cov": np.cov(X.T)}
    assert_allclose(af.genetics.associate(cohort, **options).fit.coef, af.fit(X, cohort.y, **options).coef)
    with pytest.raises(af.InputError, match="Did you mean 'vcov'"):
        af.genetics.associate(cohort, vcv="HC1")
