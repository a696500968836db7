"""Least squares against published numbers, other tools and the primal problem."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

import affinfer as af

CASES = ["auto_1", "auto_3", "greene_seaks", "macrodata", "nerlove_published", "nerlove_gretl", "theil_mixed"]
NIST_DIGITS = dict.fromkeys(["Longley", "NoInt1", "NoInt2", "Norris", "Pontius", "Wampler1", "Wampler2", "Wampler3"], 9)
NIST_DIGITS |= {"Filip": 6.5, "Wampler4": 7, "Wampler5": 5}


def digits(ours, theirs):
    ours, theirs = np.array(ours, dtype=float), np.array(theirs, dtype=float)
    return -np.log10(np.nanmax(np.abs(ours / theirs - 1)) + 1e-17)


@pytest.mark.parametrize("name", CASES)
def test_published_cases(shared, name):
    cases = json.loads((shared / "constrained/cases.json").read_text())["cases"]
    case = next(case for case in cases if case["name"] == name)
    data = pd.read_csv(shared / "constrained" / case["file"])
    formula = f"{case['response']} ~ {' + '.join(case['terms'][:-1])}"
    given = case["constraints"]
    if "c_cov" in case:
        given = af.Constraints(np.array(case["A"])[:, :-1], case["c"], covariance=case["c_cov"])
    fit = af.fit(formula, data, given, vcov="classical")
    ssr, n = fit.sigma**2 * fit.df_resid, fit.n_obs
    ours = {
        "coef": np.roll(fit.coefficients().estimate, -1),
        "se": np.roll(fit.coefficients().std_error, -1),
        "se_robust": np.roll(af.fit(formula, data, given, vcov="HC1").coefficients().std_error, -1),
        "ssr": ssr,
        "rmse": fit.sigma,
        "df_resid": fit.df_resid,
        "loglik": -n / 2 * (np.log(2 * np.pi * ssr / n) + 1),
        "compatibility_chi2": fit.compatibility and fit.compatibility.statistic,
    }
    for quantity, reached in case["numpy_digits_agreeing"].items():
        assert digits(ours[quantity], case["expected"][quantity]) >= min(7, reached - 0.05), quantity
    if "cov" in case["expected"]:
        total = fit.linear("lincome + lprice + Intercept").std_error[0] ** 2
        assert total == pytest.approx(np.sum(case["expected"]["cov"]), rel=1e-5)


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist(shared, name):
    case = json.loads((shared / "nist/certified.json").read_text())[name]
    data = pd.read_csv(shared / "nist" / case["file"], dtype=str).map(float)
    powers = [(term + "^1").split("^")[:2] for term in case["terms"] if term != "1"]
    X = np.column_stack([data[column] ** int(power) for column, power in powers])
    fit = af.fit(X, data[case["response"]], intercept="1" in case["terms"])
    assert digits(fit.coefficients().estimate, case["coef"]) >= NIST_DIGITS[name]


def problem(n, p, q, seed=0):
    rng = np.random.default_rng(seed)
    X, A, beta = rng.standard_normal((n, p)) + 1, rng.standard_normal((q, p)), rng.standard_normal(p)
    return X, X @ beta + rng.standard_normal(n), A, A @ beta, beta


@pytest.mark.parametrize(("n", "p", "q"), [(60, 8, 3), (40, 60, 30), (30, 30, 1), (5000, 70, 10)])
def test_matches_the_null_space_formula(n, p, q):
    X, y, A, c, _ = problem(n, p, q)
    V, start = scipy.linalg.null_space(A), np.linalg.lstsq(A, c)[0]
    reduced = sm.OLS(y - X @ start, X @ V).fit()
    fit = af.fit(X, y, af.Constraints(A, c), intercept=False, vcov="classical")
    assert (fit.method, fit.df_resid) == ("least-squares", n - p + q)
    assert_allclose(fit.coef, start + V @ reduced.params, rtol=1e-8)
    assert_allclose(fit.coefficients().std_error, np.sqrt(np.diag(V @ reduced.cov_params() @ V.T)), rtol=1e-8)
    assert (fit.unconstrained is None) == (p >= n)


def test_compatibility_is_the_usual_f_test():
    X, y, A, c, _ = problem(80, 6, 2)
    theirs = sm.OLS(y, sm.add_constant(X)).fit().f_test((np.c_[np.zeros(2), A], c + 0.3))
    ours = af.fit(X, y, af.Constraints(A, c + 0.3), vcov="classical").compatibility
    assert (ours.statistic, ours.df, ours.p_value) == pytest.approx((theirs.fvalue, 2, theirs.pvalue))


def test_text_can_constrain_the_intercept():
    X, y, *_ = problem(50, 3, 1)
    fit, through_origin = af.fit(X, y, "Intercept = 0"), af.fit(X, y, intercept=False)
    assert (fit.intercept, fit.coefficients().std_error[0]) == (0, 0)
    assert_allclose(fit.coefficients().std_error[1:], through_origin.coefficients().std_error)
    assert_allclose(fit.coef, through_origin.coef)


def test_projected_is_the_nearest_point_to_least_squares():
    X, y, A, c, _ = problem(70, 9, 4)
    free = sm.OLS(y, sm.add_constant(X)).fit()
    P = np.eye(9) - np.linalg.pinv(A) @ A
    fit = af.fit(X, y, af.Constraints(A, c), method="projected", vcov="classical")
    assert_allclose(fit.coef, P @ free.params[1:] + np.linalg.pinv(A) @ c)
    assert_allclose(fit.coefficients().std_error[1:], np.sqrt(np.diag(P @ free.cov_params()[1:, 1:] @ P)))
    assert fit.predict(X.mean(axis=0)).estimate[0] == pytest.approx(y.mean())


@pytest.mark.parametrize("convert", [scipy.sparse.csc_array, scipy.sparse.csr_matrix, np.int8, np.float32, list])
def test_any_kind_of_matrix(convert):
    rng = np.random.default_rng(1)
    X, y = rng.binomial(2, 0.2, (90, 5)).astype(float), rng.standard_normal(90)
    assert_allclose(af.fit(convert(X), y).coef, sm.OLS(y, sm.add_constant(X)).fit().params[1:])


def test_nearly_collinear_columns_are_not_called_collinear():
    X, y, *_ = problem(100, 3, 1)
    X[:, 2] = X[:, 1] + 1e-8 * X[:, 2]
    assert_allclose(af.fit(X, y).coef, scipy.linalg.lstsq(sm.add_constant(X), y)[0][1:], rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "p", "q"), [("least-squares", 20, 10), ("least-squares", 60, 40), ("projected", 20, 10)]
)
def test_coverage(assert_covers, method, p, q):
    covered = []
    for seed in range(400):
        X, y, A, c, beta = problem(40, p, q, seed)
        result = af.fit(X, y, af.Constraints(A, c), method=method).coefficients([0])
        covered.append(result.conf_low[0] <= beta[0] <= result.conf_high[0])
    assert_covers(covered)


@pytest.mark.parametrize("seed", range(4))
def test_small_degenerate_problems_match_brute_force(seed):
    """Repeated columns, redundant constraints and wild units, against a singular value decomposition."""
    for trial in range(150):
        rng = np.random.default_rng([seed, trial])
        n, p = rng.integers(12, 25), rng.integers(1, 8)
        X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
        X[:, rng.integers(p)] = X[:, rng.integers(p)]
        A = rng.integers(-1, 2, (rng.integers(1, p + 1), p)).astype(float)
        c, units = A @ rng.integers(-2, 3, p), 10.0 ** rng.integers(-6, 7, p)
        V, start = scipy.linalg.null_space(A), np.linalg.lstsq(A, c)[0]
        _, singular, directions = np.linalg.svd(X @ V)
        seen, unseen = np.split(directions @ V.T, [np.sum(singular > 1e-9)])
        weights = seen.T @ np.linalg.pinv(X @ seen.T)
        known = np.linalg.norm(unseen, axis=0) < 1e-8

        fit = af.fit(X * units, y, af.Constraints(A * units, c), intercept=False)
        result = fit.coefficients()
        assert fit.df_resid == n - len(seen)
        assert_allclose(result.estimate * units, np.where(known, start + weights @ (y - X @ start), np.nan), atol=1e-7)
        assert np.array_equal(result.std_error == 0, known & (np.linalg.norm(weights, axis=1) < 1e-9))
