"""Absorbed fixed effects, against the same model with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import spsolve

import affinfer as af
from affinfer.variance import absorbed


def panel(seed=0, n=400):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"firm": rng.integers(25, size=n), "year": rng.integers(6, size=n) + 2000})
    data["plant"] = rng.choice(list("pqrs"), n)
    data["a"], data["b"] = rng.normal(size=(2, n)) + np.sin(data.firm.to_numpy())
    data["w"], data["exposure"] = rng.uniform(0.5, 2, size=(2, n))
    mean = 0.3 * data.a + 0.2 * data.b + np.cos(data.firm) + 0.1 * (data.year - 2000)
    return data.assign(y=mean + rng.normal(size=n), count=rng.poisson(3 * data.exposure * np.exp(mean)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "classical"},
        {"vcov": "HC3", "weights": "w"},
        {"clusters": "firm"},
        {"clusters": "plant", "vcov": "HC3", "constraints": "a + b = 0.5"},
        {"clusters": ["firm", "year"], "vcov": "HC2"},
        {"vcov": "classical", "constraints": "a <= b"},
        {"vcov": "classical", "constraints": af.Constraints([[1.0]], [0.25], ["a"], covariance=[[0.001]])},
    ],
    ids=str,
)
def test_absorbing_equals_dummies(family, options):
    data, model = panel(), "y ~ a + b" if family == "gaussian" else "count ~ a + b + offset(log(exposure))"
    fit, dummies = (
        af.fit(model + effects, data, family=family, **options)
        for effects in (" | year + firm + plant", " + C(firm) + C(year) + plant")
    )
    for name in ("estimate", "std_error", "conf_low"):
        assert_allclose(getattr(fit.coefficients(), name), getattr(dummies.coefficients(["a", "b"]), name), rtol=2e-5)
    assert_allclose(fit.predict(data[:5]).estimate, dummies.predict(data[:5]).estimate, rtol=1e-5)
    assert fit.r_squared == pytest.approx(dummies.r_squared, rel=1e-5)
    if options == {"vcov": "classical"}:
        assert_allclose(fit.predict(data[:5]).std_error, dummies.predict(data[:5]).std_error, rtol=1e-5)
        assert_allclose(fit.residuals, dummies.residuals, atol=1e-6)


def test_large_panels_approximate_the_hat_matrix_closely(monkeypatch):
    exact = af.fit("y ~ a + b | firm + year", panel(), clusters="firm").coefficients()
    monkeypatch.setattr(absorbed, "_CHEAP", 0)
    rough = af.fit("y ~ a + b | firm + year", panel(), clusters="firm").coefficients()
    assert_allclose(rough.conf_high - rough.conf_low, exact.conf_high - exact.conf_low, rtol=0.01)


def test_fifty_thousand_firms_and_loosely_linked_workers():
    rng = np.random.default_rng(1)
    worker = np.arange(200_000) // 4
    firm = (worker + rng.integers(3, size=len(worker)) * rng.integers(50, size=len(worker))) % 50_000 // 10
    x = rng.normal(size=len(worker)) + np.sin(firm)
    effects = rng.normal(size=50_000)[worker] + 3 * np.sin(firm)
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": 2 * x + effects + 1e-3 * rng.normal(size=len(x))})
    found = af.fit("y ~ x | worker + firm", data, clusters="firm").coefficients()
    assert abs(found.estimate[0] - 2) < 4 * found.std_error[0] < 2e-5


def test_what_the_effects_absorb_is_not_identified():
    data = panel().assign(size=lambda d: np.log(d.firm + 1), tenure=lambda d: d.a + 0.37 * d.year + np.sqrt(d.firm))
    fit, plain = (af.fit(f"y ~ {terms} | firm + year", data) for terms in ("a + b + size + tenure", "a + b"))
    assert np.isnan(fit.coefficients().estimate).tolist() == [True, False, True, True]
    assert_allclose(fit.linear(["a + tenure", "b"]).conf_low, plain.coefficients().conf_low)


@pytest.mark.parametrize(("effects", "spread"), [("", 0), ("", 3), ("+ year", 1)])
def test_firms_that_few_workers_connect_match_a_direct_solver(effects, spread):
    rng, worker = np.random.default_rng(0), np.arange(16000) // 8
    moves = (rng.random((2000, 8)) < 0.1) * rng.choice([-2, -1, 1, 2], (2000, 8))
    firm = (rng.integers(0, 400, (2000, 1)) + moves.cumsum(axis=1)).ravel()
    data = pd.DataFrame({"worker": worker, "firm": firm - firm.min(), "year": np.arange(16000) % 8})
    data = data.assign(x=rng.normal(size=16000) + firm / 50, w=np.exp(spread * rng.normal(size=16000)))
    data = data.assign(y=data.x + np.sin(firm / 9) + rng.normal(size=16000), inside=np.cos(firm) + np.sqrt(worker))
    fit = af.fit(f"y ~ x + inside | worker + firm {effects}", data, weights="w")
    sets = ["worker", "firm", "year"][: 2 + bool(effects)]
    D = sparse.hstack([*(sparse.csr_array((np.ones(16000), (data.index, data[name]))) for name in sets), data[["x"]]])
    normal = D.T @ sparse.diags_array(data.w.to_numpy()) @ D
    exact = spsolve((normal + sparse.diags_array(1e-13 * normal.diagonal() + 1e-30)).tocsc(), D.T @ (data.w * data.y))
    np.testing.assert_allclose(fit.coefficients().estimate, [exact[-1], np.nan], rtol=1e-8)
    np.testing.assert_allclose(fit.residuals, data.y - D @ exact, atol=1e-5)


def test_rows_that_their_own_effect_fits_are_left_out():
    data = panel()
    data.loc[0, "firm"], data.loc[data.firm == 3, "count"] = 99, 0
    fit = af.fit("count ~ a | firm", data, family="poisson")
    assert fit.n_obs == len(fit.residuals) == 399 - np.sum(data.firm == 3)
    assert np.isnan(fit.predict(data[:2]).estimate).tolist() == [True, False]
    data["none"] = (data["count"] == 0) & (data.index % 2 == 0)
    found = af.fit("count ~ a + none | firm + year", data, family="poisson", vcov="HC0").coefficients()
    expected = af.fit("count ~ a | firm + year", data[~data.none], family="poisson", vcov="HC0").coefficients()
    assert np.isnan(found.estimate[1])
    assert_allclose([found.estimate[0], found.std_error[0]], [expected.estimate[0], expected.std_error[0]], rtol=1e-5)


def test_interactions_and_levels_that_no_rows_connect():
    data = panel().assign(cell=lambda d: d.plant + d.year.astype(str))
    assert_allclose(*(af.fit(f"y ~ a | firm + {effect}", data).coef for effect in ("plant^year", "cell")))
    apart = data[(data.firm < 12) == (data.year < 2003)]
    new = pd.DataFrame({"a": 0, "firm": [1, 1], "year": [2001, 2004]})
    assert np.isnan(af.fit("y ~ a | firm + year", apart).predict(new).estimate).tolist() == [False, True]


def test_one_treated_cluster_gets_no_standard_error(monkeypatch):
    monkeypatch.setattr(absorbed, "_CHEAP", 0)
    data = panel().assign(treated=lambda d: 1.0 * ((d.firm == 0) & (d.year > 2002)))
    errors = af.fit("y ~ treated + a | firm + year", data, clusters="firm").coefficients().std_error
    assert np.isnan(errors).tolist() == [True, False]


@pytest.mark.parametrize("clusters", [None, "firm"])
def test_sparse_fits_cover_beside_fixed_effects(assert_covers, clusters):
    rng, covered, beta = np.random.default_rng(2), [], np.append([1.0, -1.0, 1.0], np.zeros(197))
    for _ in range(40):
        firm = np.arange(200) // 2
        X = rng.normal(size=(200, 200)) + rng.normal(size=(100, 1))[firm]
        data = pd.DataFrame(X).add_prefix("x").assign(firm=firm, y=X @ beta + 5 * np.sin(firm) + rng.normal(size=200))
        fit = af.fit("y ~ . | firm", data, clusters=clusters)
        found = fit.coefficients(range(15))
        covered += list((found.conf_low <= beta[:15]) & (beta[:15] <= found.conf_high))
    assert fit.method == "sparse"
    assert_covers(covered, most=0.985)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(y > 0) ~ a | firm", {"family": "binomial"}, "cannot be absorbed"),
        ("y ~ a | firm", {"method": "ridge", "design_cov": [[1.0]]}, "absorbing fixed effects has no meaning"),
        ("y ~ a | frim", {}, "Did you mean 'firm'"),
        ("y ~ a | firm | b ~ w", {}, "Instruments"),
        ("y ~ a |", {}, "after one bar"),
        ("y ~ 1 | firm", {}, "a term before the bar"),
        ("y ~ a | w", {}, "Every row is alone"),
        ("I(2 * firm) ~ a | firm", {}, "leave nothing"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(af.InputError, match=message):
        af.fit(formula, panel(), **options)


@pytest.mark.parametrize("constraint", [None, "a >= 0.5"])
def test_counts_that_a_term_predicts_to_be_zero_are_fitted_exactly(constraint):
    data = panel().assign(shut=lambda rows: 1.0 * ((rows["count"] == 0) & (rows.b > 0)))
    rest = af.fit("count ~ a + C(firm)", data[data.shut == 0], constraint, family="poisson")
    for effects in ("| firm", "+ C(firm)"):
        fit = af.fit(f"count ~ a + shut {effects}", data, constraint, family="poisson")
        assert_allclose(fit.residuals[data.shut == 0], rest.residuals, atol=1e-4)
        assert np.abs(fit.residuals[data.shut == 1]).max() < 1e-12
    slopes = af.fit("count ~ a + shut + C(firm)", data, family="poisson").marginal_effects(["a", "shut"]).estimate
    free = rest.unconstrained.params["a"]
    assert slopes[0] == pytest.approx(free * data["count"].mean()) and np.isnan(slopes[1])


def test_marginal_effects_of_counts_equal_those_with_dummies():
    model, options = "count ~ a * plant + b + offset(log(exposure))", {"family": "poisson", "vcov": "classical"}
    found = af.fit(f"{model} | firm + year", panel(), **options).marginal_effects()
    dummies = af.fit(f"{model} + C(firm) + C(year)", panel(), **options).marginal_effects(["a", "plant", "b"])
    assert_allclose([found.estimate, found.std_error], [dummies.estimate, dummies.std_error], rtol=1e-5)
    assert af.fit("y ~ a:C(year) | year", panel()).marginal_effects().terms == ("a",)


def test_hc1_of_counts_counts_the_effects_as_fixest_does():
    plain, scaled = (af.fit("count ~ a | firm", panel(), family="poisson", vcov=v).covariance() for v in ("HC0", "HC1"))
    assert_allclose(scaled, plain * 400 / (400 - 26))


def test_sparse_counts_with_few_terms_are_nearly_the_likelihood_s():
    data, model = panel(), "count ~ a + b + w + offset(log(exposure)) | firm + year"
    sparse, full = (af.fit(model, data, "a = b", family="poisson", method=method) for method in ("sparse", "auto"))
    for ask in (lambda fit: fit.coefficients(), lambda fit: fit.predict(data.head())):
        assert np.all(np.abs(ask(sparse).estimate - ask(full).estimate) < 0.5 * ask(full).std_error)
        assert_allclose(ask(sparse).std_error, ask(full).std_error, rtol=0.15)


@pytest.mark.parametrize(("level", "shape"), [(1, 2), (-0.5, 1e6)])
def test_sparse_counts_cover_beside_fixed_effects(assert_covers, level, shape):
    rng, firm, covered = np.random.default_rng(3), np.arange(240) // 4, []
    beta = np.append([0.5, -0.5, 0.4], np.zeros(247))
    for _ in range(60):
        own = 0.7 * rng.normal(size=60)[firm]
        X = rng.normal(size=(240, 250)) + own[:, None]
        y = rng.poisson(np.exp(level + own + X @ beta) * rng.gamma(shape, 1 / shape, 240))
        fit = af.fit("y ~ . | firm", pd.DataFrame(X).add_prefix("x").assign(y=y, firm=firm), family="poisson")
        found = fit.coefficients(range(5))
        covered += list((found.conf_low < beta[:5]) & (beta[:5] < found.conf_high))
    assert_covers(covered)


def test_a_sparse_term_with_no_events_is_not_known_precisely():
    data = panel().assign(shut=lambda rows: 1.0 * ((rows["count"] == 0) & (rows.b > 0)))
    fit = af.fit("count ~ a + shut", data, family="poisson", method="sparse", unpenalised=["shut"], clusters="firm")
    assert fit.coefficients("shut").std_error[0] > 1  # Half of an event gives √2.


def test_small_groups_do_not_make_every_row_one_of_high_leverage():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20_000), "y": rng.normal(size=20_000), "pair": np.arange(20_000) // 2})
    fit = af.fit("y ~ x | pair", data)
    assert not fit.variance.adjustment.size  # Each prediction would cost a pass over them.
    assert_allclose(fit.covariance(), af.fit("y ~ x | pair", data, vcov="HC2").covariance(), rtol=0.05)
