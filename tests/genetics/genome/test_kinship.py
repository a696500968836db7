import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from affinfer.genetics.genome import heritability
from affinfer.genetics.genome.heritability import moment_estimates
from affinfer.genetics.genome.kinship import GenomicKinship
from affinfer.genetics.genome.mixed import fit_mixed_models
from affinfer.genetics.genome.structure import assess_relatedness


@pytest.fixture(scope="module")
def gemma(stock_mice):
    reference = pd.read_table(stock_mice.reference / "gemma_heritability.tsv", index_col="trait")
    return GenomicKinship.of(stock_mice.genotypes).take(np.flatnonzero(stock_mice.kept)), reference


def test_reml_matches_gemma(stock_mice, gemma):
    (kinship, reference), names = gemma, ["bmi", "hdl", "body_weight", "potassium", "cd8"]
    traits = np.column_stack([stock_mice.traits[name] for name in names])
    found = [list(vars(model).values())[:4] for model in fit_mixed_models(kinship, traits, stock_mice.covariates)]
    expected = reference.loc[names, ["reml_h2", "reml_h2_se", "reml_vg", "reml_ve"]]
    assert_allclose(found, expected, rtol=1e-3)


def test_moment_estimates_match_gemma(stock_mice, gemma):
    (kinship, reference), traits = gemma, np.column_stack(list(stock_mice.traits.values()))
    found = moment_estimates(kinship, traits, stock_mice.traits["hdl"], stock_mice.covariates)
    assert_allclose(found.genetic_variance, reference.he_vg, rtol=1e-5)
    assert_allclose(found.residual_variance, reference.he_ve, rtol=1e-5)


def test_kinship_without_a_chromosome_and_apart_from_some_columns(as_genotypes, draw_counts):
    genotypes = as_genotypes(draw_counts(100, 40, missing=0.01))
    G = genotypes.filled()
    Z = (G - G.mean(axis=0)) / G.std(axis=0)
    kinship = GenomicKinship.of(genotypes)
    assert_allclose(kinship.matrix, Z @ Z.T / 40, atol=1e-12)
    assert_allclose(kinship.without("1").matrix, Z[:, 10:] @ Z[:, 10:].T / 30, atol=1e-12)
    apart = kinship.projecting_out({"1": np.linalg.qr(Z[:, :10])[0]})
    assert_allclose(apart.matrix, Z[:, 10:] @ Z[:, 10:].T / 40, atol=1e-12)
    assert_allclose(kinship.take(np.arange(30)).without("1").matrix, Z[:30, 10:] @ Z[:30, 10:].T / 30, atol=1e-12)
    whiten = kinship.covariance(0.4).whiten
    assert_allclose(whiten(whiten(0.4 * kinship.matrix + 0.6 * np.eye(100)).T), np.eye(100), atol=1e-12)


def test_reml_at_its_limits(as_genotypes, draw_counts):
    K, none = GenomicKinship.of(as_genotypes(draw_counts(40, 200, siblings=4))), np.empty((40, 0))
    vectors = np.linalg.eigh(K.matrix)[1]
    traits = np.column_stack([vectors[:, 1], vectors[:, -1], np.ones(40)])
    assert [model.heritability for model in fit_mixed_models(K, traits, none)] == [0, 0.999, 0]


@pytest.mark.parametrize("streamed", [False, True])
def test_moment_intervals_cover(as_genotypes, draw_counts, assert_covers, monkeypatch, streamed):
    rng, genotypes = np.random.default_rng(0), as_genotypes(G := draw_counts(600, 300, siblings=2))
    Z, C = (G - G.mean(axis=0)) / G.std(axis=0) / np.sqrt(300), rng.normal(size=(600, 2))
    source = genotypes if streamed else GenomicKinship.of(genotypes)
    monkeypatch.setattr(heritability, "DENSE_LIMIT", 0)
    results = []
    for _ in range(100):
        genetic = Z @ rng.multivariate_normal([0, 0], [[0.5, 0.25], [0.25, 0.5]], 300)
        Y = genetic + rng.multivariate_normal([0, 0], [[0.5, -0.3], [-0.3, 0.5]], 600) + C
        Y[:100, 0], Y[-50:, 1] = np.nan, np.nan
        found = moment_estimates(source, Y[:, :1], Y[:, 1], C)
        results.append([found.heritability, found.correlation, found.heritability_se, found.correlation_se])
    estimates, errors = np.split(np.array(results)[:, :, 0], 2, axis=1)
    assert_allclose(estimates.mean(axis=0), 0.5, atol=0.04)
    assert_allclose(errors.mean(axis=0), estimates.std(axis=0), rtol=0.25)
    assert_covers(np.abs(estimates - 0.5) < 1.96 * errors)


@pytest.fixture(scope="module")
def two_populations():
    rng = np.random.default_rng(0)
    frequency = np.clip(rng.uniform(0.2, 0.8, 1500) + rng.normal(0, 0.06, (2, 1500)), 0, 1)
    return rng.binomial(2, frequency[np.arange(300) % 2]).astype(float)


def test_relatives_and_structure_are_found_but_linkage_is_not(as_genotypes, draw_counts, two_populations):
    def verdict(counts, covariates=None, chromosomes=4):
        covariates = np.empty((len(counts), 0)) if covariates is None else covariates
        return assess_relatedness(as_genotypes(counts, chromosomes), covariates).verdict

    for seed in range(10):
        assert verdict(np.repeat(draw_counts(300, 60, seed=seed), 20, axis=1)) == "unrelated"
    assert verdict(draw_counts(300, 1200, siblings=2)) == "related"
    assert verdict(two_populations) == "related"
    assert verdict(two_populations, np.arange(300.0)[:, None] % 2) == "unrelated"
    assert verdict(draw_counts(300, 500, siblings=2)) == "too few"
    assert verdict(two_populations, chromosomes=1) == "too few"
