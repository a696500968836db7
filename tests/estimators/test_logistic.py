import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import affinfer as af

BETA = np.array([0.8, -0.5, 0.3, 0.0])


def draw(rng, n=400):
    X = rng.normal(size=(n, 4))
    return X, 1.0 * (rng.random(n) < expit(X @ BETA - 0.7))


def fit(X, y, constraints=None, **keywords):
    return af.fit(X, y, constraints, family="binomial", method="least-squares", **keywords)


def table(result):
    inference = result.coefficients()
    return np.array([inference.estimate, inference.std_error])


def glm(X, y, **keywords):
    return sm.GLM(y, sm.add_constant(X), family=sm.families.Binomial(), **keywords)


@pytest.mark.parametrize("total", [0.3, 12.0])
def test_matches_statsmodels_under_constraints(total):
    X, y = draw(np.random.default_rng(0))
    names = fit(X, y).terms
    result = fit(X, y, [f"{names[1]} + {names[2]} = {total}", f"Intercept - {names[3]} = -1"])
    peer = glm(X, y).fit_constrained(([[0, 1, 1, 0, 0], [1, 0, 0, -1, 0]], [total, -1]), tol=1e-13)
    assert table(result) == pytest.approx(np.array([peer.params, peer.bse]), rel=1e-5)
    assert result.df_resid == peer.df_resid
    assert table(pickle.loads(pickle.dumps(result)).unconstrained) == pytest.approx(table(fit(X, y)))


def test_robust_and_clustered_variances_match_statsmodels():
    X, y = draw(np.random.default_rng(1))
    groups = np.arange(len(y)) // 8
    assert table(fit(X, y, vcov="HC0"))[1] == pytest.approx(glm(X, y).fit(cov_type="HC0").bse, rel=1e-5)
    peer = glm(X, y).fit(cov_type="cluster", cov_kwds={"groups": groups})
    # statsmodels also applies the linear model's (n − 1)/(n − d), which Stata's logit does not.
    expected = peer.bse * np.sqrt(peer.df_resid / (len(y) - 1))
    assert table(fit(X, y, clusters=groups, vcov="HC1"))[1] == pytest.approx(expected, rel=1e-5)


def test_a_weight_of_two_is_a_repeated_row():
    X, y = draw(np.random.default_rng(2))
    counts = np.arange(len(y)) % 3
    repeated = fit(np.repeat(X, counts, axis=0), np.repeat(y, counts), vcov="classical")
    assert table(fit(X, y, weights=counts, vcov="classical")) == pytest.approx(table(repeated), rel=1e-5)


def test_units_means_and_twins_do_not_matter():
    X, y = draw(np.random.default_rng(3))
    plain, units = table(fit(X, y)), np.logspace(-6, 6, 4)
    assert table(fit((X + 1e6) * units, y))[:, 1:] * units == pytest.approx(plain[:, 1:], rel=1e-5)
    twins = table(fit(X[:, [0, 1, 2, 3, 0]], y))
    assert np.isnan(twins[:, [1, 5]]).all()
    assert twins[:, [0, 2, 3, 4]] == pytest.approx(plain[:, [0, 2, 3, 4]], rel=1e-5)
    known = fit(X, y, af.Constraints(np.eye(4), BETA), intercept=False)
    assert table(known) == pytest.approx(np.array([BETA, np.zeros(4)]))


@pytest.mark.parametrize("vcov", ["classical", "HC0"])
@pytest.mark.parametrize("flip", [False, True])
def test_partial_separation_costs_only_the_separating_term(flip, vcov):
    X, y = draw(np.random.default_rng(4))
    carriers = np.isin(np.arange(len(y)), np.flatnonzero(y == 0)[:7])
    result = fit(np.column_stack([X, carriers ^ flip]), y, vcov=vcov)
    assert np.isnan(table(result)[0]).tolist() == [flip, False, False, False, False, True]
    assert table(result)[:, 1:5] == pytest.approx(table(fit(X[~carriers], y[~carriers], vcov=vcov))[:, 1:], rel=1e-5)
    assert "7 rows is predicted perfectly" in " ".join(str(result).split())


@pytest.mark.parametrize("seed", range(10))
def test_complete_separation_is_refused(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(20, 2000), rng.integers(1, 15)))
    with pytest.raises(af.InputError, match="separation"):
        fit(X, 1.0 * (X.sum(axis=1) > 0))


def test_a_constraint_can_end_separation():
    X = np.random.default_rng(5).normal(size=(100, 2))
    result = fit(X, 1.0 * (X[:, 0] > 0), af.Constraints([1, 0], 2))
    assert np.isfinite(table(result)).all()
    assert result.unconstrained is None


def test_a_far_row_is_not_separation():
    X, y = draw(np.random.default_rng(6))
    X[np.argmax(y), 0] = 1e4
    rest = np.arange(len(y)) != np.argmax(y)
    assert table(fit(X, y)) == pytest.approx(table(fit(X[rest], y[rest])), rel=1e-4)


def test_estimated_constraints_cover(assert_covers):
    rng = np.random.default_rng(7)
    covered, ratios = [], []
    for _ in range(300):
        constraints = af.Constraints(np.eye(4)[:2], rng.normal(BETA[:2], 0.1), covariance=0.01 * np.eye(2))
        inference = fit(*draw(rng), constraints).linear(np.eye(4))
        covered.append((inference.conf_low <= BETA) & (inference.conf_high >= BETA))
        ratios.append(inference.std_error[0] / inference.alone.std_error[0])
    assert_covers(np.array(covered)[:, :2])
    assert np.median(ratios) < 0.8


def test_a_term_that_rests_on_certain_rows_leaves_the_others_alone():
    X, y = draw(np.random.default_rng(8))
    pair = np.isin(np.arange(len(y)), [np.argmax(y), np.argmin(y)])
    X[pair, 0] = np.where(y[pair], 50, -60)
    result = table(fit(np.column_stack([X, pair]), y))
    assert np.isnan(result[1, -1]) or result[1, -1] > 1e4
    assert result[:, :-1] == pytest.approx(table(fit(X[~pair], y[~pair])), rel=1e-5)
