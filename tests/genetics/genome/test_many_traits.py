import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.phenotypes import read_traits
from affinfer.genetics.genome.centred import PackedBlock, missing_matrix
from affinfer.genetics.genome.kinship import GenomicKinship
from affinfer.genetics.genome.many_traits import scan_traits
from affinfer.genetics.genome.mixed import fit_mixed_models


def assert_matches_plink(hits, trait, genotypes, reference):
    own, reference = hits.trait == trait, reference.dropna(subset="BETA")
    assert list(genotypes.variants.id[hits.variant[own]]) == list(reference.ID)
    assert_array_equal(hits.n_obs[own], reference.OBS_CT)
    assert_allclose(hits.beta[own], reference.BETA, rtol=1e-5)
    assert_allclose(hits.std_error[own], reference.SE, rtol=1e-5)
    assert_allclose(10 ** hits.log10_p[own], reference.P, rtol=1e-5)


def test_the_mice_match_plink(stock_mice):
    names, genotypes = ["hdl", "total_cholesterol", "bmi"], stock_mice.genotypes.select(stock_mice.kept)
    hits = scan_traits(
        genotypes, np.column_stack([stock_mice.traits[name] for name in names]), stock_mice.covariates, tails=False
    )
    for trait, name in enumerate(names):
        assert_matches_plink(hits, trait, genotypes, pd.read_table(stock_mice.reference / f"glm.{name}.glm.linear"))


def test_missing_calls_match_plink(shared):
    genotypes = open_genotypes(bfile=shared / "arabidopsis/arabidopsis")
    traits = read_traits(shared / "arabidopsis/arabidopsis.pheno.tsv", genotypes.samples)
    reference = pd.read_table(shared / "arabidopsis/reference/plink2_glm.tsv")
    hits = scan_traits(genotypes, traits.values, np.empty((genotypes.n, 0)), tails=False)
    for trait, name in enumerate(traits.names):
        assert_matches_plink(hits, trait, genotypes, reference[name == reference.TRAIT])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.SingularMatrixWarning")
def test_awkward_covariates_and_missing_values_match_separate_regressions(as_genotypes, draw_counts):
    rng, G = np.random.default_rng(1), draw_counts(60, 8, missing=0.1)
    age, rare, lone = rng.normal(size=60), 1.0 * (np.arange(60) < 3), 1.0 * (np.arange(60) == 7)
    G[:, 0], G[:, 1], G[7, 2], G[:, 3] = 1, rare, np.nan, np.nan
    Y = rng.normal(size=(60, 6))
    Y[:3, 0], Y[rng.random(60) < 0.5, 1], Y[:, 4], Y[:, 5] = np.nan, np.nan, np.nan, 3 + age
    covariates = np.column_stack([1e6 + age, 2 * rare, rare, lone, np.full(60, 0.1)])
    hits = scan_traits(as_genotypes(G), Y, covariates, folds=np.arange(60) % 3)
    assert set(hits.variant) == {2, 4, 5, 6, 7}
    assert set(hits.trait) >= {0, 1, 2, 3} and 4 not in hits.trait
    for k in np.flatnonzero(hits.trait < 4):
        X = np.column_stack([G[:, hits.variant[k]], np.ones(60), age, rare, lone])
        fit = sm.OLS(Y[:, hits.trait[k]], X, missing="drop").fit()
        found = hits.beta[k], hits.std_error[k], 10 ** hits.log10_p[k]
        assert_allclose(found, (fit.params[0], fit.bse[0], fit.pvalues[0]), rtol=1e-6)


def test_the_threshold_keeps_what_passes_with_or_without_a_fold(as_genotypes, draw_counts):
    rng, genotypes = np.random.default_rng(2), as_genotypes(G := draw_counts(1000, 300))
    Y, C, folds = rng.normal(size=(1000, 2)) + 0.3 * G[:, :2], rng.normal(size=(1000, 2)), rng.permutation(1000) % 5
    Y[:150, 1] = np.nan
    every, some = (scan_traits(genotypes, Y, C, folds=folds, p_threshold=p) for p in (1, 0.01))
    passed = np.minimum(every.log10_p, every.log10_p_without.min(axis=1)) < -2
    assert_array_equal(some.beta, every.beta[passed])
    for fold in range(5):
        without = scan_traits(genotypes, np.where(folds[:, None] == fold, np.nan, Y), C)
        assert_allclose(every.log10_p_without[:, fold], without.log10_p, rtol=0.04, atol=0.04)


def test_a_p_value_too_small_for_a_float(as_genotypes, draw_counts):
    G = draw_counts(1000, 1)
    y = G + np.random.default_rng(0).normal(0, 0.1, G.shape)
    assert -1000 < scan_traits(as_genotypes(G), y, np.empty((1000, 0)), p_threshold=5e-8).log10_p[0] < -400


@pytest.mark.parametrize("p_threshold", [1, 1e-3])
def test_the_mixed_scan_is_generalised_least_squares_without_the_chromosome(as_genotypes, draw_counts, p_threshold):
    rng, genotypes = np.random.default_rng(3), as_genotypes(G := draw_counts(120, 600, siblings=6), 3)
    Z, C = (G - G.mean(axis=0)) / G.std(axis=0), rng.normal(size=(120, 1))
    Y = Z @ rng.normal(0, 0.04, (600, 2)) + rng.normal(size=(120, 2)) + 1.5 * G[:, [5, 590]]
    Y[::7, 1] = np.nan
    kinship = GenomicKinship.of(genotypes)
    hits = scan_traits(genotypes, Y, C, kinship=kinship, folds=np.arange(120) % 5, p_threshold=p_threshold)
    for trait, variant in enumerate((5, 590)):
        has, others = ~np.isnan(Y[:, trait]), np.arange(600) // 200 != variant // 200
        h2, K = fit_mixed_models(kinship, Y[:, [trait]], C)[0].heritability, Z[has][:, others] @ Z[has][:, others].T
        V = h2 * K / (K.trace() / len(K) - K.mean()) + (1 - h2) * np.eye(len(K))
        fit = sm.GLS(Y[has, trait], np.column_stack([G[:, variant], np.ones(120), C])[has], V).fit()
        (k,) = np.flatnonzero((hits.variant == variant) & (hits.trait == trait))
        assert_allclose((hits.beta[k], hits.std_error[k]), (fit.params[0], fit.bse[0]))
    every = scan_traits(genotypes, Y, C, kinship=kinship, folds=np.arange(120) % 5)
    passed = np.minimum(every.log10_p, every.log10_p_without.min(axis=1)) <= np.log10(p_threshold)
    assert_allclose(hits.beta, every.beta[passed])


@pytest.mark.parametrize("n_columns", [1, 11])
def test_packed_calls_have_the_sums_of_unpacked_ones(as_genotypes, draw_counts, n_columns):
    rng, counts = np.random.default_rng(0), draw_counts(203, 40, 0.1)
    counts[:, 0], counts[:, 1] = np.nan, 2
    people, variants, columns = rng.permutation(203)[:150], rng.permutation(40), rng.normal(size=(150, n_columns))
    block, own = PackedBlock(as_genotypes(counts).calls, variants, people), counts[np.ix_(people, variants)].T
    centred = np.nan_to_num(own - np.ma.masked_invalid(own).mean(axis=1).filled(0)[:, None])
    np.testing.assert_allclose(block @ columns, centred @ columns, atol=1e-11)
    np.testing.assert_allclose(block.squares, (centred**2).sum(axis=1), atol=1e-11)
    np.testing.assert_allclose(block[np.arange(40)], centred, atol=1e-14)
    np.testing.assert_array_equal(missing_matrix(block.missing, 150).toarray(), np.isnan(own))
