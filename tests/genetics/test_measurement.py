"""Missing calls and errors of imputation, against the same people's true genotypes."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import affinfer as af
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.filters import Filters, with_frequencies
from affinfer.genetics.genome.measurement import GenotypeErrors, slopes_among_called
from affinfer.genetics.loci.calibration import expected_genotypes
from affinfer.genetics.loci.forecasts import predictions_of
from affinfer.genetics.other_studies.panel import Panel
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.kernels.gaussian_fill import fill_conditional_means

N, LOCI, WIDTH = 2000, 40, 12
LOCUS = np.repeat(np.arange(LOCI), WIDTH)


@dataclass(frozen=True, eq=False)
class InMemory(Calls):
    counts: np.ndarray

    def read(self, variants, people):
        return self.counts.T[np.ix_(variants, people)].copy()


def independent(G, rng):
    noise = G.std(axis=0) * np.sqrt(1 / rng.uniform(0.3, 0.9, G.shape[1]) - 1)
    reading = G + noise * rng.standard_normal(G.shape)
    chances = [np.mean(g == G, axis=0) * np.exp(-(((reading - g) / noise) ** 2) / 2) for g in range(3)]
    return (chances[1] + 2 * chances[2]) / sum(chances)


def imputed(G, rng):
    """Each variant's mean among the people who share two tags."""
    loci = np.split(G, LOCI, axis=1)
    return np.hstack([pd.DataFrame(X).groupby(X[:, 1] + 3 * X[:, 9]).transform("mean") for X in loci])


def missing(G, rng):
    return np.where(rng.random(G.shape) < rng.uniform(0.05, 0.45, G.shape[1]), np.nan, G)


def batches(G, rng):
    lacks = rng.random((3, G.shape[1])) < [[0], [0.5], [0.5]]
    return np.where(lacks[rng.choice(3, len(G), p=[0.55, 0.3, 0.15])], np.nan, G)


OWN_ERRORS = pytest.mark.parametrize("damage", [independent, missing, batches])


@pytest.fixture(scope="module")
def world(as_genotypes):
    """Loci of six pairs of perfect proxies, in which each pair has a correlation of 0.8 with the last."""
    rng = np.random.default_rng(0)
    ancestry = rng.choice([-1.0, 1.0], N)
    frequency = 0.4 + np.outer(ancestry, rng.normal(0, 0.05, LOCI))
    haplotypes = [rng.random((2, N, LOCI)) < frequency]
    for _ in range(WIDTH // 2 - 1):
        fresh = rng.random((2, N, LOCI)) < frequency
        haplotypes.append(np.where(rng.random(fresh.shape) < 0.8, haplotypes[-1], fresh))
    G = np.repeat(np.stack(haplotypes, axis=-1).sum(axis=0), 2, axis=-1).reshape(N, -1).astype(float)
    genotypes = as_genotypes(G, LOCI // 2)
    table = {key: getattr(genotypes.variants, key) for key in ("id", "chromosome", "effect_allele", "other_allele")}
    variants = type(genotypes.variants).of(**table, position=2_000_000 * LOCUS + np.arange(G.shape[1]) + 1)
    covariates = np.column_stack([np.ones(N), ancestry])

    def cohort(damage=None, y=None):
        counts = G if damage is None else damage(G, np.random.default_rng(1))
        view = with_frequencies(replace(genotypes, variants=variants, calls=InMemory(counts)))
        return Cohort(view, None, "", "y", np.zeros(N) if y is None else y, False, ancestry[:, None], ("ancestry",))

    def adjusted(values):
        return values - covariates @ np.linalg.lstsq(covariates, values)[0]

    return SimpleNamespace(G=G, cohort=cohort, adjusted=adjusted, table=table)


def test_conditional_means_are_the_textbooks():
    rng = np.random.default_rng(0)
    S, x, lost = np.cov(rng.normal(size=(5, 9))), rng.normal(size=(1, 5)), np.array([1, 0, 1, 1, 0], bool)
    slopes = S[lost][:, ~lost] @ np.linalg.inv(S[~lost][:, ~lost])
    covariance = fill_conditional_means(x, lost[None], np.linalg.inv(S))
    assert_allclose(x[0, lost], slopes @ x[0, ~lost])
    assert_allclose(covariance[lost][:, lost], S[lost][:, lost] - slopes @ S[~lost][:, lost])


def test_slopes_are_those_without_the_missing_people():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(3000, 4)))[0]
    values, called = rng.normal(size=(2, 4)) @ basis.T + rng.normal(0, 0.01, (2, 3000)), (basis[:, :2] < 0.005).T
    expected = [np.linalg.lstsq(basis[own], row[own])[0] for row, own in zip(values, called, strict=True)]
    assert_allclose(slopes_among_called(values * called, called, basis), expected, atol=3e-3)


@pytest.mark.parametrize("damage", [None, independent, imputed, missing])
@pytest.mark.parametrize("people", [N, 400])
def test_errors_are_independent_only_where_they_are(world, damage, people):
    genotypes = world.cohort(damage).genotypes.select(slice(people))
    assert GenotypeErrors.of(genotypes).independent == (damage is independent)
    assert not GenotypeErrors.of(genotypes.select(variants=slice(0, None, WIDTH))).independent


@OWN_ERRORS
def test_ld_is_not_attenuated(world, damage):
    cohort, blocks = world.cohort(damage), np.split(np.arange(LOCI * WIDTH), LOCI // 4)
    found = [
        each.matrix() for each in Panel.of_cohort(cohort.genotypes, cohort.covariates).ld.standardised_blocks(blocks)
    ]
    true = np.array([np.corrcoef(world.adjusted(world.G[:, block]).T) for block in blocks])
    linked = (true > 0.5) & ~np.eye(4 * WIDTH, dtype=bool)
    assert np.mean(np.array(found)[linked]) == pytest.approx(true[linked].mean(), rel=0.03)
    assert np.linalg.eigvalsh(found).min() > -1e-5


@OWN_ERRORS
def test_an_effect_does_not_move_to_a_correlated_variant(world, damage):
    """The trait is the first of three variants, without noise. With means, a quarter or more of its effect moves."""
    cohort, rows = world.cohort(damage), np.flatnonzero(np.isin(np.arange(LOCI * WIDTH) % WIDTH, [0, 2, 4]))
    X = expected_genotypes(cohort, cohort.genotypes.select(variants=rows), LOCUS[rows], np.ones(len(rows), bool))
    pairs = zip(np.split(world.adjusted(X), LOCI, axis=1), world.adjusted(world.G[:, ::WIDTH]).T, strict=True)
    assert_allclose(np.mean([np.linalg.lstsq(*pair)[0] for pair in pairs], axis=0), [1, 0, 0], atol=0.07)  # 3 errors.


@OWN_ERRORS
def test_forecasts_and_scores_are_those_of_the_true_genotypes(world, damage):
    cohort, rows = world.cohort(damage), np.flatnonzero(np.isin(np.arange(LOCI * WIDTH) % WIDTH, [2, 8]))
    weights = np.tile([0, 0, 1.0, 1, 1, 1, 0, 0, 0, 0, 0, 0], LOCI)
    predictors = [Predictor.of("study", weights, cohort.genotypes, True)]
    found, true = (predictions_of(each, predictors, rows, LOCUS[rows]) for each in (cohort, world.cohort()))
    assert_allclose(found.mean.reshape(-1, 2).mean(axis=0), true.mean.reshape(-1, 2).mean(axis=0), atol=0.08)
    score = world.adjusted(found.total[:, 0])
    assert score @ world.G @ weights / (score @ score) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("damage", [independent, imputed, missing])
def test_a_gwas_on_the_cohorts_own_ld_has_one_signal_for_each_effect(world, damage, tmp_path):
    rng, size, G = np.random.default_rng(2), 100_000, world.adjusted(world.G)
    beta = np.tile(np.arange(WIDTH) == 4, LOCI) * 0.08
    noise = np.concatenate([rng.standard_normal(N) @ X for X in np.split(G, LOCI, axis=1)]) / np.sqrt(N * size)
    slopes = np.concatenate([X.T @ X[:, 4] * 0.08 / N for X in np.split(G, LOCI, axis=1)]) + noise
    columns = {"beta": slopes / G.var(axis=0), "se": 1 / G.std(axis=0) / np.sqrt(size), "n": size}
    pd.DataFrame(world.table | columns | {"eaf": world.G.mean(axis=0) / 2}).to_csv(tmp_path / "gwas.csv", index=False)
    cohort = world.cohort(damage, G @ beta + 0.94 * rng.standard_normal(N))
    result = af.genetics.associate(cohort, gwas=tmp_path / "gwas.csv", filters=Filters(missing=1), relatedness="none")
    assert LOCI <= len(result.variants) <= 1.1 * LOCI
    score = G @ result.scores.weights
    assert score @ G @ beta / (score @ score) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("damage", [missing, batches])
@pytest.mark.parametrize("width", [1, 2])
def test_missing_calls_do_not_shrink_an_effect_among_relatives(as_genotypes, draw_counts, damage, width):
    """Families of six, and loci of one variant or of two that are correlated. The trait is the first, without noise."""
    first, second = (draw_counts(600, 60, siblings=6, seed=seed) for seed in (0, 1))
    linked = np.where(np.repeat(np.random.default_rng(2).random((100, 60)) < 0.7, 6, axis=0), first, second)
    G = np.stack([first, linked][:width], axis=-1).reshape(600, -1)
    genotypes, loci = as_genotypes(damage(G, np.random.default_rng(3))), np.repeat(np.arange(60), width)
    cohort = Cohort(genotypes, None, "", "y", np.zeros(600), False, np.empty((600, 0)), ())
    W = np.kron(np.eye(100), np.linalg.inv(0.6 * np.eye(6) + 0.4))

    def slopes(solve):
        X = expected_genotypes(cohort, genotypes, loci, np.ones(len(loci), bool), solve=solve)
        designs = (np.column_stack([own, np.ones(600)]) for own in np.split(X, 60, axis=1))
        found = [np.linalg.solve(D.T @ W @ D, D.T @ W @ y) for D, y in zip(designs, first.T, strict=True)]
        return np.mean(found, axis=0)[:width]

    assert slopes(None)[0] < 0.96
    assert_allclose(slopes(W.__matmul__), [1, 0][:width], atol=0.03 if width > 1 else 0.005)
