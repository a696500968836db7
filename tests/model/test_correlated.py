"""Rows with a known covariance, inside the fit."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

from affinfer.inputs.build import build_design
from affinfer.inputs.request import Request
from affinfer.model.api import fit_design
from affinfer.model.options import Options
from affinfer.row_covariance import DenseCovariance


def in_groups(n, size, correlation):
    return np.kron(np.eye(n // size), np.full((size, size), correlation)) + (1 - correlation) * np.eye(n)


def fit(X, y, covariance, constraints=None, intercept=True, **keywords):
    design = build_design(X, y, Request(intercept))
    return fit_design(replace(design, covariance=covariance), constraints, Options(**keywords))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_linear_fit_is_generalised_least_squares(intercept):
    rng, V = np.random.default_rng(0), in_groups(60, 4, 0.6) + np.diag(np.linspace(0, 1, 60))
    X, y = 5 + rng.normal(size=(60, 3)), rng.normal(size=60)
    found = fit(X, y, DenseCovariance.of(V.copy()), intercept=intercept, vcov="classical").coefficients()
    expected = sm.GLS(y, sm.add_constant(X) if intercept else X, V).fit()
    assert_allclose([found.estimate, found.std_error], [expected.params, expected.bse])


def grouped_cases(rng, n, p, beta):
    """Columns and outcomes that go together in groups of four. The log odds over everyone are Xβ − 1."""
    X, noise = (np.repeat(rng.normal(size=(n // 4, k)), 4, axis=0) + rng.normal(size=(n, k)) for k in (p, 1))
    X /= np.sqrt(2)
    return X, 1.0 * (ndtr(noise[:, 0] / np.sqrt(2)) < expit(X[:, : len(beta)] @ beta - 1))


@pytest.mark.parametrize("constrained", [False, True])
def test_a_logistic_fit_is_the_marginal_model_of_estimating_equations(constrained):
    X, y = grouped_cases(np.random.default_rng(1), 1200, 2, [0.5, 0.5])
    columns = X.sum(axis=1) if constrained else X
    model = sm.GEE(
        y, sm.add_constant(columns), np.arange(1200) // 4, None, sm.families.Binomial(), sm.cov_struct.Exchangeable()
    )
    expected = model.fit(cov_type="naive")
    covariance = DenseCovariance.of(in_groups(1200, 4, model.cov_struct.dep_params))
    found = fit(X, y, covariance, "x0 = x1" if constrained else None, family="binomial").coefficients()
    terms = len(expected.params)
    assert_allclose(found.estimate[:terms], expected.params, atol=0.05 * expected.bse.min())
    assert_allclose(found.std_error[:terms], expected.bse, rtol=0.02)


@pytest.mark.parametrize(("method", "p"), [("auto", 6), ("firth", 6), ("sparse", 150)])
def test_logistic_intervals_cover_where_independent_ones_do_not(method, p, assert_covers):
    rng, covariance = np.random.default_rng(2), DenseCovariance.of(in_groups(600, 4, 0.3))
    beta, covered = np.array([0.7, -0.5, 0, 0, 0, 0]), []
    for _ in range(100):
        X, y = grouped_cases(rng, 600, p, beta)
        fits = (fit(X, y, V, family="binomial", method=method).coefficients(range(6)) for V in (covariance, None))
        covered.append([(each.conf_low < beta) & (beta < each.conf_high) for each in fits])
    related, independent = np.array(covered).transpose(1, 0, 2).reshape(2, -1)
    assert_covers(related)
    assert independent.mean() < 0.93
