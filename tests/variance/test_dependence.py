"""Two-way clusters, and rows in time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import affinfer as af


def series(rng, rho, *shape):
    return lfilter([1], [1, -rho], rng.normal(size=(50 + shape[0], *shape[1:])), axis=0)[50:]


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_driscoll_kraay_is_the_double_sum(family):
    rng = np.random.default_rng(0)
    time, X, y = rng.integers(12, size=90), rng.normal(size=(90, 2)), rng.poisson(3, 90)
    fit = af.fit(X, y, family=family, vcov="HAC", time=time, lags=3)
    model = sm.GLM(y, sm.add_constant(X), getattr(sm.families, family.title())())
    scores, bread = model.score_obs(fit.params, scale=1), np.linalg.inv(model.hessian(fit.params.to_numpy(), scale=1))
    meat = scores.T @ np.maximum(1 - np.abs(time - time[:, None]) / 4, 0) @ scores
    assert_allclose(fit.covariance(), bread @ meat @ bread * 12 / 11 * 89 / 87, atol=1e-8)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("1999-01-31", periods=40, freq="ME"),
        pd.date_range("1999-01-31", periods=40, freq="ME").astype(str),
        pd.period_range("1999Q1", periods=40, freq="Q"),
        [f"{1999 + month // 12}m{month % 12 + 1}" for month in range(40)],
        [str(number) for number in range(40)],
    ],
)
def test_times_are_put_in_order(times):
    data = pd.DataFrame(series(np.random.default_rng(1), 0.6, 40, 2), columns=["x", "y"])
    fit = af.fit("y ~ .", data.assign(t=times).sample(frac=1, random_state=0), vcov="HAC", time="t")
    assert_allclose(fit.coefficients().conf_low, af.fit("y ~ x", data, vcov="HAC").coefficients().conf_low)


def test_the_default_lags_cover_under_autocorrelation(assert_covers):
    rng, covered, accepted = np.random.default_rng(2), [], []
    for _ in range(500):
        fit = af.fit(series(rng, 0.7, 300, 3), series(rng, 0.7, 300), vcov="HAC")
        covered.append(fit.coefficients().p_value > 0.05)
        accepted.append(fit.test("x0 = x1 = x2 = 0").p_value > 0.05)
    assert_covers(covered)
    assert_covers(accepted)
    assert fit.test("x0 = 0").p_value == pytest.approx(fit.coefficients().p_value[1])


def test_two_way_clusters_cover(assert_covers):
    rng, covered, (firm, year) = np.random.default_rng(3), [], np.divmod(np.arange(400), 16)
    for _ in range(300):
        x, y = rng.normal(size=(2, 25))[:, firm] + rng.normal(size=(2, 16))[:, year] + rng.normal(size=(2, 400))
        covered.append(af.fit(x, y, clusters=np.column_stack([firm, year])).coefficients().p_value > 0.05)
    assert_covers(covered)


@pytest.mark.parametrize("kind", ["time", "clusters"])
def test_sparse_fits_cover_under_dependence(assert_covers, kind):
    rng, covered, beta = np.random.default_rng(4), [], np.append([2.0, -2.0], np.zeros(248))
    firm, year = np.divmod(np.arange(240), 15)
    for _ in range(40):
        if kind == "time":
            rows, options = series(rng, 0.5, 240, 251), {"vcov": "HAC"}
        else:
            rows = rng.normal(size=(240, 251)) + 0.6 * (
                rng.normal(size=(16, 251))[firm] + rng.normal(size=(15, 251))[year]
            )
            options = {"clusters": [firm, year]}
        found = af.fit(rows[:, 1:], rows[:, 1:] @ beta + rows[:, 0], **options).coefficients(range(12))
        covered += list((found.conf_low <= beta[:12]) & (beta[:12] <= found.conf_high))
    assert_covers(covered, most=0.99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": 2}, "lags has no meaning"),
        ({"time": "t"}, "time has no meaning"),
        ({"vcov": "HAC", "clusters": "t"}, "clusters has no meaning"),
        ({"vcov": "HAC", "lags": -1}, "whole number"),
        ({"vcov": "HAC", "lags": 30}, "fewer lags"),
        ({"vcov": "HAC", "time": "day"}, "order is not plain"),
        ({"clusters": ["t", "day", "x"]}, "one set of labels or two"),
    ],
)
def test_refusals(options, message):
    data = pd.DataFrame({"x": np.sin(np.arange(30)), "y": np.cos(np.arange(30)), "t": range(30)})
    with pytest.raises(af.InputError, match=message):
        af.fit("y ~ x", data.assign(day=[f"{day + 1}/1/2020" for day in range(30)]), **options)


def test_a_short_persistent_series_is_covered(assert_covers):
    rng, covered = np.random.default_rng(8), []
    for _ in range(300):
        fit = af.fit(series(rng, 0.9, 100, 2), series(rng, 0.9, 100), vcov="HAC")
        found = fit.coefficients()
        covered.append([*(found.conf_low * found.conf_high < 0)[:2], fit.test("x0 = x1 = 0").p_value > 0.05])
    for each in np.transpose(covered):
        assert_covers(each, most=0.99)


def test_the_autoregression_s_variance_is_the_dense_formula():
    rng = np.random.default_rng(9)
    X, y = sm.add_constant(series(rng, 0.9, 80)), series(rng, 0.9, 80)
    fit = af.fit(X[:, 1], y, vcov="HAC")
    rho = fit.variance.floor.model.rho[1]
    shape = rho ** np.abs(np.arange(80) - np.arange(80)[:, None])
    expected = sm.GLS(y, X, shape).fit().scale * np.linalg.pinv(X) @ shape @ np.linalg.pinv(X).T
    assert fit.coefficients().std_error[1] ** 2 == pytest.approx(expected[1, 1])
    assert fit.test("x0 = 0").p_value == pytest.approx(fit.coefficients().p_value[1])
    assert af.fit(X[:, 1], y, vcov="HAC", lags=4).variance.floor is None


def test_months_after_a_point_are_not_taken_for_decimals():
    months = [f"{year}.{month}" for year in (2019, 2020) for month in range(1, 13)]
    with pytest.raises(af.InputError, match="order is not plain"):
        af.fit(np.arange(24.0), np.cos(np.arange(24)), vcov="HAC", time=months)
