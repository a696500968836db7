"""Signs, bounds and orderings."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af
from affinfer.inference.bounded import Bounds, confine

TEXT = "0 <= x0 <= 0.2; x1 >= x2 >= x3; x0 + x1 + x4 = 0.5; x3 + x4 ≥ 0"


def sample(seed, family="gaussian", n=150):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5)) + rng.normal(size=(n, 1))
    eta = X @ rng.normal(size=5) / 3
    draws = {"gaussian": rng.normal(eta), "binomial": rng.random(n) < expit(eta), "poisson": rng.poisson(np.exp(eta))}
    return X, 1.0 * draws[family]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_the_restricted_point_is_a_general_solver_s(family, seed):
    X, y = sample(seed, family)
    a, b = cp.Variable(), cp.Variable(5)
    cumulant = {"gaussian": lambda eta: eta**2 / 2, "binomial": cp.logistic, "poisson": cp.exp}[family]
    rules = [b[0] >= 0, b[0] <= 0.2, b[1] >= b[2], b[2] >= b[3], b[0] + b[1] + b[4] == 0.5, b[3] + b[4] >= 0]
    cp.Problem(cp.Minimize(cp.sum(cumulant(a + X @ b)) - y @ (a + X @ b)), rules).solve(cp.CLARABEL)
    fit = af.fit(X, y, TEXT, family=family, method="least-squares")
    assert_allclose(fit.coef, b.value, atol=2e-4)
    found = fit.coefficients()
    assert_allclose(found.estimate, fit.params)
    assert 0 <= found.conf_low[1] <= fit.coef[0] <= found.conf_high[1] <= 0.2
    assert_allclose(fit.predict(X).estimate, y - fit.residuals)
    assert fit.linear("x1 - x3").conf_low[0] >= 0


def test_intervals_are_feldman_and_cousins_table():
    x = np.array([-3.0, -1.0, 0.0, 1.0, 2.0, 3.0])
    found = confine(
        af.Inference.of("abcdef", x, np.ones(6), np.inf), Bounds(x, np.zeros(6), np.full(6, np.inf)), np.inf
    )
    assert_allclose(found.conf_low, [0, 0, 0, 0, 0.35, 1.14], atol=0.011)
    assert_allclose(found.conf_high, [0.42, 1.10, 1.96, 2.96, 3.96, 4.96], atol=0.011)


@pytest.mark.parametrize("truth", [0, 0.3, 1.5, 2.9])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_an_interval_between_two_bounds_is_exact(assert_covers, truth, level):
    rng, k = np.random.default_rng(0), 3000
    x, error = rng.normal(truth, 1, k), np.sqrt(rng.chisquare(15, k) / 15)
    found = confine(af.Inference.of([""] * k, x, error, 15, level), Bounds(x, np.zeros(k), np.full(k, 3.0)), 15)
    assert_covers((found.conf_low <= truth) & (truth <= found.conf_high), level)
    assert np.array_equal(found.p_value < 1 - level, found.conf_low > 0)


def test_intervals_and_both_tests_hold_on_the_boundary(assert_covers, assert_rate):
    rng, covered, type_a, type_b = np.random.default_rng(1), [], [], []
    for _ in range(300):
        X = rng.normal(size=(80, 4)) + rng.normal(size=(80, 1))
        fit = af.fit(X, rng.normal(size=80), "x0 >= 0; x1 <= x2 <= x3")
        found = fit.linear(["x0", "x2", "x3 - x1"])
        covered.append((found.conf_low <= 0) & (found.conf_high >= 0))
        type_a.append(fit.order_test.p_value < 0.2)
        type_b.append(fit.compatibility.p_value < 0.2)
    assert_covers(covered)
    assert_rate(type_a, 0.2)
    assert_rate(type_b, 0.2)


def test_simulated_weights_are_binomial_for_independent_signs():
    from scipy.stats import binom, f

    X = np.linalg.qr(np.random.default_rng(2).normal(size=(60, 8)))[0]
    y = np.random.default_rng(3).normal(size=60) - X[:, 0]
    test = af.fit(X, y, [f"x{j} >= 0" for j in range(8)], intercept=False, vcov="classical").compatibility
    k = np.arange(1, 9)
    assert test.p_value == pytest.approx(binom.pmf(k, 8, 0.5) @ f.sf(test.statistic / k, k, 52), abs=0.004)


@pytest.mark.parametrize("policy", ["protect", "drop"])
def test_with_another_study(policy):
    X, y = sample(0)
    study = af.Constraints([[1.0]], [af.fit(X, y).coef[1] + 0.05], ["x1"], covariance=[[0.01]])
    fit = af.fit(X, y, ["x0 >= 0.5", study], on_conflict=policy)
    pooled = af.fit(X, y, study, vcov="classical")
    with_x0 = pooled.covariance().x0
    assert_allclose(fit.params, pooled.params + with_x0 / with_x0.x0 * (0.5 - pooled.coef[0]))
    assert fit.coef[0] == fit.alone.coef[0] == fit.coefficients("x0").conf_low[0] == 0.5
    assert "chi-bar-square" in str(fit)


def test_a_sparse_fit_satisfies_them():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(100, 200))
    fit = af.fit(X, X[:, :3] @ [1, 1.2, -1] + rng.normal(size=100), "x0 >= x1; x2 >= -0.5; x5 >= 0; x1 + x6 = 1.2")
    for b in (fit.coef, fit.coefficients(range(7)).estimate):
        assert_allclose([b[0] - b[1], b[2], b[1] + b[6]], [0, -0.5, 1.2], atol=1e-9)
        assert b[5] >= 0
    assert fit.compatibility.p_value < 0.01


def test_equalities_may_identify_what_the_order_needs():
    rng = np.random.default_rng(5)
    X, y = np.eye(3)[np.arange(60) % 3], rng.normal(size=60) + (np.arange(60) % 3 == 1)
    fit, cells = af.fit(X, y, "x0 + x1 + x2 = 0; x0 <= x1 <= x2"), af.fit(X, y, "x0 <= x1 <= x2", intercept=False)
    assert_allclose(fit.coef + fit.intercept, cells.coef)
    assert fit.compatibility.p_value == pytest.approx(cells.compatibility.p_value)
    assert fit.r_squared == pytest.approx(cells.r_squared)


def test_an_interaction_may_be_typed_in_any_order():
    data = pd.DataFrame(sample(0)[0], columns=list("abcyz")).assign(g=lambda d: np.where(d.z > 0, "u:v", "t"))
    fit = af.fit("y ~ a*b*c + log(a**2):g", data, "b:a = 1; c:a:b >= 2; g[u:v]:log(a ** 2) = 3")
    assert_allclose(fit.params[["a:b", "a:b:c", "log(a ** 2):g[u:v]"]], [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x0 >= 1; x1 >= 0; x0 + x1 <= 0.5; x2 >= 0", "nothing satisfies 'x0 >= 1', 'x1 >= 0', 'x0 \\+ x1 <= 0.5'\\."),
        ("x0 = -1; x0 >= 0", "nothing satisfies"),
        ("1 <= 0", "nothing satisfies"),
        ("x0 >=", "nothing on one side"),
        ("x4 >= 0", "cannot identify x4 >= 0"),
    ],
)
def test_refusals(text, message):
    X, y = sample(0)
    with pytest.raises(af.InputError, match=message):
        af.fit(X[:, [0, 1, 2, 3, 3]], y, text)
