import numpy as np
import pytest
from scipy import stats

import affinfer as af
from affinfer.studies.sparse_designs import SparseDesign, autoregressive_covariance, effects

N, P = 100, 150
STRONG = SparseDesign(effects([2, -2, 2], 10, P), n=N)


def covers(result, truth):
    return (result.conf_low <= truth) & (truth <= result.conf_high)


@pytest.mark.parametrize(("method", "runs"), [("sparse", 40), ("hits", 20)])
def test_a_bound_rescues_a_loading_along_undetectable_effects(method, runs):
    design = SparseDesign(effects([0.2] * 6, 10, P), n=N)
    loadings = np.vstack([np.ones(P), np.eye(P)[10]])
    fits = [af.fit(*design.draw(np.random.default_rng(seed)), method=method) for seed in range(runs)]
    bounded, plain = ([fit.linear(loadings, sparsity=k) for fit in fits] for k in (6, None))
    # This is a bound for the hardest case, so it should cover more often than its level.
    assert np.mean([covers(result, loadings @ design.beta) for result in bounded]) >= 0.97
    lengths = [np.mean([result.conf_high - result.conf_low for result in each], axis=0) for each in (bounded, plain)]
    assert np.all(lengths[0] < 7 * lengths[1])


@pytest.mark.parametrize("method", ["sparse", "hits"])
def test_coefficients_are_widened_more_for_a_larger_bound(method):
    fit, eta = af.fit(*STRONG.draw(np.random.default_rng(0)), method=method), np.eye(P)[10]
    results = [fit.linear(eta), fit.linear(eta, sparsity=3), fit.linear(eta, sparsity=8)]
    lengths = [result.conf_high[0] - result.conf_low[0] for result in results]
    assert lengths[0] < lengths[1] < lengths[2] and lengths[1] < 8 * lengths[0]
    assert results[1].estimate == pytest.approx(results[0].estimate)


def test_a_dense_loading_takes_the_plug_in_form():
    X, y = SparseDesign(effects([2], p=3000), n=N).draw(np.random.default_rng(1))
    fit, eta = af.fit(X, y), np.random.default_rng(2).choice([-1.0, 1.0], 3000)
    bounded, plain = fit.linear(eta, sparsity=1), fit.linear(eta)
    assert bounded.estimate[0] == pytest.approx(eta @ fit.coef) and "plug-in" in bounded.notes[0]
    assert bounded.conf_high - bounded.conf_low < plain.conf_high - plain.conf_low


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_the_test_agrees_with_the_interval(alternative):
    fit, eta = af.fit(*STRONG.draw(np.random.default_rng(3))), np.eye(P)[0]
    p_value = fit.linear(eta, sparsity=8, alternative=alternative).p_value[0]
    edge = fit.linear(eta, sparsity=8, alternative=alternative, level=1 - p_value)
    assert edge.conf_low[0] == pytest.approx(0, abs=1e-4)


def test_a_known_covariance_covers_whatever_the_sparsity(assert_covers):
    design = SparseDesign(np.full(P, 0.15), n=N)
    loadings, found = np.vstack([np.ones(P), np.eye(P)[3::5]]), []
    for seed in range(15):
        fit = af.fit(
            *design.draw(np.random.default_rng(seed)), method="sparse", design_cov=autoregressive_covariance(P)
        )
        result = fit.linear(loadings, sparsity=30)
        assert "design_cov" in result.notes[0]
        found.append(covers(result, loadings @ design.beta))
    assert_covers(np.ravel(found))


def test_a_held_out_interval_allows_for_skewness_by_its_level():
    X, y = SparseDesign(np.full(P, 0.15), n=N).draw(np.random.default_rng(0))
    fit, shifts = af.fit(X, y, method="sparse", design_cov=autoregressive_covariance(P)), []
    for level in (0.8, 0.99):
        result, t = fit.linear(np.ones(P), sparsity=30, level=level), stats.t.isf((1 - level) / 2, fit.variance.df)
        shifts.append((result.conf_high - result.estimate - t * result.std_error)[0] / (2 * t**2 + 1))
    assert shifts[0] > 0 and shifts[0] == pytest.approx(shifts[1])


def test_constraints_units_and_a_contradicted_bound():
    X, y = STRONG.draw(np.random.default_rng(4))
    loadings = np.eye(P)[[0, 10]]
    one, ten = (af.fit(X, k * y, af.Constraints(loadings[:1], [2 * k])).linear(loadings, sparsity=1) for k in (1, 10))
    assert one.conf_low[0] == one.conf_high[0] == pytest.approx(2)
    np.testing.assert_allclose(ten.conf_high, 10 * one.conf_high)
    assert "more than sparsity allows" in one.notes[1]
