"""Poisson regression, offsets, and events out of trials."""

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=120), "t": rng.uniform(1, 9, 120), "n": rng.integers(1, 9, 120)})
    return data.assign(y=rng.poisson(data.t * np.exp(0.4 * data.a)), k=rng.binomial(data.n, expit(data.a)))


def test_every_form_of_offset_gives_the_same_fit(data):
    options, logs = {"family": "poisson", "vcov": "classical"}, np.log(data.t)
    expected = sm.GLM(data.y, sm.add_constant(data.a), sm.families.Poisson(), offset=logs).fit(tol=1e-12)
    fits = [
        af.fit("y ~ . + offset(np.log(t))", data[["y", "a", "t"]], **options),
        af.fit("y ~ a", data.assign(o=logs), offset="o", **options),
        af.fit("y ~ a + offset(log(t))", dask.dataframe.from_pandas(data, npartitions=3), **options),
        af.fit(data[["a"]], data.y, offset=logs, **options),
        af.fit(data.a.to_numpy(), data.y.to_numpy(), offset=logs.to_numpy(), **options),
    ]
    for fit in fits:
        assert_allclose(fit.covariance(), expected.cov_params(), rtol=1e-5)
        assert_allclose(fit.residuals, expected.resid_response, atol=1e-7)
        assert fit.r_squared == pytest.approx(1 - expected.deviance / expected.null_deviance)
        assert_allclose(
            fit.predict(data[["a"]] if fit is not fits[-1] else data.a.to_numpy(), offset=logs).estimate, expected.mu
        )
    found, theirs = fits[0].predict(data), expected.get_prediction(sm.add_constant(data.a), offset=logs).summary_frame()
    assert_allclose([found.conf_low, found.std_error], theirs[["mean_ci_lower", "mean_se"]].T, rtol=1e-5)
    assert "offset of zero" in str(fits[3].predict(data))


def test_linear_and_logistic_offsets(data):
    linear, moved = af.fit("y ~ a + offset(t)", data), af.fit("I(y - t) ~ a", data)
    assert_allclose(linear.predict(data).conf_low, moved.predict(data).conf_low + data.t)
    expected = sm.GLM(data.k > 1, sm.add_constant(data.a), sm.families.Binomial(), offset=data.t / 9).fit()
    assert_allclose(af.fit("I(k > 1) ~ a + offset(t/9)", data, family="binomial").params, expected.params)


@pytest.mark.parametrize("method", ["least-squares", "firth"])
def test_trials_are_their_people(data, method):
    people = data.loc[data.index.repeat(data.n)].assign(event=lambda d: d.groupby(level=0).cumcount() < d.k)
    options = {"family": "binomial", "vcov": "classical", "method": method}
    expected = af.fit("event ~ a", people, **options).coefficients()
    with_empty = pd.concat([data, data[:1].assign(n=0, k=0)])
    for rows in (with_empty, dask.dataframe.from_pandas(data, npartitions=2)):
        assert_allclose(
            af.fit("k ~ a", rows, trials="n", **options).coefficients().conf_low, expected.conf_low, rtol=1e-5
        )


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_an_amount_may_be_in_any_unit(data, unit):
    found, expected = (af.fit(data.a, (data.y + 0.5) * each, family="poisson", vcov="HC3") for each in (unit, 1))
    assert_allclose(found.coefficients("a").conf_low, expected.coefficients("a").conf_low, rtol=1e-5)


def test_a_group_with_no_events_is_set_aside(data):
    data = data.assign(g=data.index < 10, y=data.y * (data.index >= 10))
    found = af.fit("y ~ a + g", data, family="poisson").coefficients()
    assert_allclose(
        found.std_error, [*af.fit("y ~ a", data[10:], family="poisson").coefficients().std_error, np.nan], rtol=1e-5
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_tall_fit_that_starts_from_some_rows_ends_at_the_maximum(family):
    rng = np.random.default_rng(1)
    unsampled = (np.arange(30_000) * (np.sqrt(5) - 1) / 2 % 1 > 0.5) & (np.arange(30_000) % 400 == 1)
    X = np.column_stack([rng.normal(size=30_000), unsampled])
    y = rng.random(30_000) < expit(X @ [1, 1] - 1)
    expected = sm.GLM(y, sm.add_constant(X), getattr(sm.families, family.title())()).fit(tol=1e-12)
    found = af.fit(X, y, family=family, vcov="classical").coefficients()
    assert_allclose([found.estimate, found.std_error], [expected.params, expected.bse], rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize(("p", "runs"), [(2, 300), (300, 30)])
def test_the_default_covers_under_overdispersion(assert_covers, family, p, runs):
    rng, covered, beta = np.random.default_rng(2), [], np.append([0.5, -0.5], np.zeros(p - 2))
    for _ in range(runs):
        X, size = rng.normal(size=(200, p)), rng.integers(5, 30, 200)
        if family == "poisson":
            y, options = rng.poisson(size * np.exp(X @ beta) * rng.gamma(3, 1 / 3, 200)), {"offset": np.log(size)}
        else:
            y, options = rng.binomial(size, rng.beta(8 * expit(X @ beta), 8 * expit(-X @ beta))), {"trials": size}
        fit = af.fit(X, y, family=family, **options)
        found = fit.coefficients(range(min(p, 12)))
        covered += list((found.conf_low <= beta[:12]) & (beta[:12] <= found.conf_high))
    assert fit.method == ("sparse" if p > 2 else "least-squares")
    assert_covers(covered, most=0.99)


@pytest.mark.parametrize("codes", [(1, 2), ("no", "yes"), ("Control", "Case")])
def test_usual_codings_of_a_yes_or_no(data, codes):
    fit = af.fit("c ~ a", data.assign(c=np.where(data.k > 1, codes[1], codes[0])), family="binomial")
    assert_allclose(fit.params, af.fit("I(k > 1) ~ a", data, family="binomial").params)
    assert f"1 for {codes[1]!r}" in str(fit)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a ~ t", {"family": "poisson"}, "zero or more"),
        ("y ~ a", {"family": "poisson", "trials": 100}, "trials has no meaning"),
        ("y ~ a", {"family": "poisson", "method": "firth"}, "no form for family='poisson'"),
        ("y ~ a", {"family": "binomial", "trials": "n"}, "At row 0 there are"),
        ("I(k / n) ~ a", {"family": "binomial", "trials": "n"}, "must count the events"),
        ("k ~ a", {"family": "binomial"}, "number of trials"),
        ("y ~ a - offset(t)", {}, "a term of its own"),
        ("y ~ a:offset(t)", {}, "a term of its own"),
        ("y ~ a + offset(log(k))", {}, "is -inf at row"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(af.InputError, match=message):
        af.fit(formula, data, **options)


def test_a_steep_slope_covers_where_the_excess_grows_with_the_mean(assert_covers):
    rng, covered = np.random.default_rng(3), []
    for _ in range(600):
        x = rng.normal(size=100)
        found = af.fit(x, rng.poisson(np.exp(2 + x) * rng.exponential(size=100)), family="poisson").coefficients("x0")
        covered.append(found.conf_low[0] <= 1 <= found.conf_high[0])
    assert_covers(covered)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("carriers", [12, 5000])
def test_a_tall_fit_is_exact_even_if_its_starting_sample_misleads(family, carriers):
    rng, n = np.random.default_rng(carriers), 30_000
    X = np.column_stack([rng.normal(2000, 1, n), rng.standard_t(3, n).clip(-20, 20), np.arange(n) < carriers])
    eta = (X - [2000, 0, 0]) @ [0.5, 0.2, 0.3]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (rng.logistic(size=n) < eta)
    found = af.fit(X, y, family=family, method="least-squares", vcov="classical").coefficients(range(3))
    law = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    expected = sm.GLM(y, sm.add_constant(X - [2000, 0, 0]), law).fit(tol=1e-12)
    np.testing.assert_allclose(found.estimate, expected.params[1:], rtol=1e-9)
    np.testing.assert_allclose(found.std_error, expected.bse[1:], rtol=1e-6)


@pytest.mark.parametrize("weight", [1, 3])
def test_weights_that_only_choose_rows_keep_the_least_dispersion_of_counts(weight):
    rng = np.random.default_rng(0)
    X, y, kept = rng.normal(size=(120, 2)), rng.binomial(4, 0.5, 120), np.arange(120) % 3 > 0
    weighted, chosen = af.fit(X, y, family="poisson", weights=weight * kept), af.fit(X[kept], y[kept], family="poisson")
    assert_allclose(weighted.coefficients().std_error, chosen.coefficients().std_error)
