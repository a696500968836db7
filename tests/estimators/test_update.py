"""Estimated constraints: the mixed estimator, conflicts, and coverage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import affinfer as af


def study(n=80, p=6, q=3, seed=0, error=0.1, shift=0.0):
    rng = np.random.default_rng(seed)
    X, A, beta = rng.standard_normal((n, p)), rng.standard_normal((q, p)), rng.standard_normal(p)
    c = A @ beta + error * rng.standard_normal(q) + shift
    return X, X @ beta + rng.standard_normal(n), af.Constraints(A, c, covariance=error**2 * np.eye(q)), beta


def mixed_estimator(X, y, known, sigma):
    precision = X.T @ X / sigma**2 + known.A.T @ np.linalg.solve(known.covariance, known.A)
    covariance = np.linalg.inv(precision)
    return covariance @ (X.T @ y / sigma**2 + known.A.T @ np.linalg.solve(known.covariance, known.c)), covariance


@pytest.mark.parametrize("design", ["full rank", "duplicate column", "wide"])
def test_is_the_mixed_estimator(design):
    X, y, known, _ = study(30, 40, 25) if design == "wide" else study()
    if design == "duplicate column":
        X[:, 1] = X[:, 0]
    fit = af.fit(X, y, known, intercept=False, on_conflict="ignore", vcov="classical")
    estimate, covariance = mixed_estimator(X, y, known, fit.sigma)
    assert fit.method == "least-squares"
    assert_allclose(fit.coef, estimate, rtol=1e-8)
    assert_allclose(fit.coefficients().estimate, estimate, rtol=1e-8)
    assert_allclose(fit.coefficients().std_error, np.sqrt(np.diag(covariance)), rtol=1e-8)


def test_no_error_and_no_doubt_is_exact():
    X, y, known, _ = study()
    certain = af.Constraints(known.A, known.c, covariance=np.zeros((3, 3)))
    ours, exact = af.fit(X, y, certain, on_conflict="ignore"), af.fit(X, y, af.Constraints(known.A, known.c))
    assert_allclose(ours.coefficients().conf_low, exact.coefficients().conf_low)


def test_exact_and_estimated_together():
    X, y, known, _ = study()
    fit = af.fit(X, y, ["x0 = x1", known], on_conflict="ignore")
    assert fit.coef[0] == pytest.approx(fit.coef[1])
    assert fit.linear("x0 - x1").std_error[0] == 0
    assert_allclose(fit.coefficients().alone.estimate, af.fit(X, y, "x0 = x1").coefficients().estimate)
    assert_allclose(fit.unconstrained.coef, af.fit(X, y).coef)
    assert {"estimate_alone", "std_error_alone", "p_value_alone"} <= set(fit.coefficients().to_pandas())


def test_widening_brings_q_down_to_its_degrees_of_freedom():
    X, y, known, _ = study(shift=0.6)
    fit = af.fit(X, y, known, intercept=False, on_conflict="widen", vcov="classical")
    K = fit.sigma**2 * known.A @ np.linalg.solve(X.T @ X, known.A.T)
    wider = af.Constraints(known.A, known.c, covariance=known.covariance + fit.verdicts[0].widening * K)
    again = af.fit(X, y, wider, intercept=False, on_conflict="ignore", vcov="classical")
    assert fit.verdicts[0].widening > 0
    assert again.compatibility.statistic == pytest.approx(3)
    assert_allclose(fit.coefficients().conf_high, again.coefficients().conf_high)


def test_contradicted_constraints_are_dropped():
    X, y, known, _ = study(shift=5)
    fit = af.fit(X, y, known)
    assert not fit.constraints_used
    assert_allclose(fit.coef, af.fit(X, y).coef)
    assert "dropped for conflict" in str(fit)


def test_constraints_from_the_same_rows_are_dropped_but_cautious_ones_are_not():
    X, y, known, _ = study()
    circular = af.Constraints(known.A, known.A @ af.fit(X, y).coef, covariance=known.covariance)
    assert not af.fit(X, y, circular).constraints_used
    assert af.fit(X, y, af.Constraints(known.A, known.c, covariance=1e4 * np.eye(3))).constraints_used


def test_one_study_counts_once():
    X, y, known, _ = study()
    twice = np.tile(np.arange(3), 2)
    repeated = af.Constraints(known.A[twice], known.c[twice], covariance=known.covariance[np.ix_(twice, twice)])
    once = af.fit(X, y, known)
    for fit in af.fit(X, y, repeated), af.fit(X, y, [known, known]):
        assert fit.compatibility.df == 3
        assert_allclose(fit.coefficients().conf_low, once.coefficients().conf_low)


@pytest.mark.parametrize(
    "case",
    [{}, {"shift": 3}, {"n": 30, "p": 40, "q": 30, "error": 0.3}],
    ids=["agreeing", "contradicted", "more terms than rows"],
)
def test_coverage(assert_covers, case):
    covered = []
    for seed in range(400):
        X, y, known, beta = study(seed=seed, **case)
        result = af.fit(X, y, known).coefficients([0])
        covered.append(result.conf_low[0] <= beta[0] <= result.conf_high[0])
    assert_covers(covered)


def test_coverage_with_clusters_and_many_constraints(assert_covers):
    covered, clusters = [], np.arange(400) // 10
    for seed in range(300):
        X, y, known, beta = study(400, 25, 20, seed, error=0.2)
        rng = np.random.default_rng([seed, 1])
        X = X + rng.standard_normal((40, 25))[clusters] / 2
        y = X @ beta + rng.standard_normal(400) + rng.standard_normal(40)[clusters]
        result = af.fit(X, y, known, clusters=clusters, vcov="HC3").coefficients([0])
        covered.append(result.conf_low[0] <= beta[0] <= result.conf_high[0])
    assert_covers(covered)


def test_constraints_that_contradict_each_other_are_not_averaged():
    X, y, _, beta = study()
    # The data cannot tell which of these two is wrong.
    own = af.fit(X, y).coef[0]
    low, high = (af.Constraints([[1]], [own + gap], ["x0"], covariance=[[1e-5]]) for gap in (-0.05, 0.05))
    for given in ([low, high], [low, f"x0 = {beta[0] + 1}"]):
        fit = af.fit(X, y, given)
        assert not fit.constraints_used and "contradict each other" in " ".join(str(fit).split())
    with pytest.raises(af.InputError, match="in conflict"):
        af.fit(X, y, [af.Constraints([[1]], [0.5], ["x0"], covariance=0), "x0 = 3"])
