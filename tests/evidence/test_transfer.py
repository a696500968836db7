import numpy as np
import pytest
from scipy import stats

from affinfer.evidence.transfer import Forecasts, Mixture, Transfer


def transfer(x, *forecasts):
    mean = np.column_stack(forecasts)
    k, studies = mean.shape
    expected = Forecasts(mean, np.full(mean.shape, 0.02), np.full(studies, 0.8 / studies), np.eye(studies) / 0.16)
    return Transfer(x, np.ones(k), np.arange(k) % 10, expected)


def test_a_prior_owes_nothing_to_its_own_folds():
    rng = np.random.default_rng(0)
    m = 3 * rng.normal(size=100)
    x, moved = m + rng.normal(size=100), np.arange(100) % 10 < 2
    before, after = transfer(x, m), transfer(x + 50 * (np.arange(100) % 10 == 0), m)
    np.testing.assert_array_equal(before.priors.weighted_mean[::10], after.priors.weighted_mean[::10])
    assert np.all(before.priors.weighted_mean[1::10] != after.priors.weighted_mean[1::10])
    contrast = np.array([0, 11]), np.array([1.0, -1.0])
    assert transfer(x + 50 * moved, m).prior(*contrast).weighted_mean == before.prior(*contrast).weighted_mean


def test_the_posterior_is_that_of_quadrature():
    mixture = Mixture(np.array([0.7, 0.3]), np.array([[2.0, 0.0]]), np.array([[0.3, 4.0]]), np.array([[0.5]]))
    grid = np.linspace(-15, 15, 30_001)
    prior = 0.7 * stats.norm.pdf(grid, 2, 0.3**0.5) + 0.3 * stats.norm.pdf(grid, 0, 2)
    density = prior * stats.norm.pdf(0.4, grid, 0.5**0.5)
    mean = np.average(grid, weights=density)
    expected = mean, np.average((grid - mean) ** 2, weights=density)
    assert np.ravel(mixture.posterior(np.array([0.4]))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ratio", "scatter", "silent", "most_error"),
    [(1, 0, 0, 0.08), (-1, 0, 0, 0.08), (3, 0, 0, 0.25), (1, 0.5, 0, 0.65), (1, 0, 0.3, 0.45), (0, 2, 0, 1.0)],
)
def test_pooling_learns_how_effects_transfer(ratio, scatter, silent, most_error):
    rng = np.random.default_rng(1)
    m, useless = 3 * rng.normal(size=(2, 1000))
    truth = (ratio * (m + 0.14 * rng.normal(size=1000)) + scatter * m * rng.normal(size=1000)) * (
        rng.random(1000) > silent
    )
    x = truth + rng.normal(size=1000)
    mean, variance = transfer(x, m, useless).pooled()
    assert np.mean((mean - truth) ** 2) < most_error * np.mean((x - truth) ** 2)
    # Where the forecasts are nearly perfect, noisy estimates cannot show how nearly, so the errors are cautious.
    assert (0.6 if scatter or silent else 0.25) < np.mean((mean - truth) ** 2) / variance.mean() < 1.2
