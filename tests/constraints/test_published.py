"""Borrowing from a published regression on fewer terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af

BETA = np.array([0.5, -0.3, 0.6])


def study(rng, n, family="gaussian"):
    X = rng.normal(size=(n, 3)) + 0.8 * rng.normal(size=(n, 1))
    eta = X @ BETA
    y = (
        rng.normal(eta)
        if family == "gaussian"
        else rng.random(n) < expit(eta)
        if family == "binomial"
        else rng.poisson(np.exp(eta / 2))
    )
    return pd.DataFrame(X, columns=list("abc")).assign(y=1.0 * y)


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    paper = smf.ols("y ~ a + b", study(rng, 3000)).fit()
    return study(rng, 150), paper.params[["b", "a"]], paper.bse, paper


def test_the_constraint_is_the_omitted_variable_formula(case):
    data, slopes, errors, paper = case
    found = af.Constraints.from_published(slopes, errors, data[list("abc")], data.y, covariance=paper.cov_params())
    through = smf.ols("c ~ b + a", data).fit().params
    assert_allclose(found.A, [[0, 0, 1, through.b], [0, 1, 0, through.a]], atol=1e-12)
    assert_allclose(found.c, slopes)
    projection = smf.ols("fitted ~ b + a", data.assign(fitted=smf.ols("y ~ a + b + c", data).fit().predict()))
    expected = (projection.fit(cov_type="HC2").cov_params() + paper.cov_params()).loc[["b", "a"], ["b", "a"]]
    assert_allclose(found.covariance, expected)


def test_a_file_holds_only_what_was_published(case, tmp_path):
    data, slopes, errors, _ = case
    learned = af.Constraints.from_published(slopes, errors, "y ~ a + b + c", data)
    learned.write(tmp_path / "paper.json")
    read = af.Constraints.read(tmp_path / "paper.json")
    assert set(read.A.flat) == {0, 1} and "projected_on" not in read.source
    assert_allclose(read.covariance, np.diag(errors[["b", "a"]] ** 2))
    fits = [af.fit("y ~ a + b + c", data, given) for given in (learned, read, [learned, read])]
    assert_allclose([fit.coef for fit in fits], [fits[0].coef] * 3)
    assert_allclose(fits[0].coefficients().estimate, fits[0].alone.params)


def test_another_model_projects_it_again(case):
    data, slopes, errors, _ = case
    data = data.assign(g=np.arange(150) // 10)
    learned = af.Constraints.from_published(slopes, errors, data[list("abc")], data.y)
    absorbed, dummies = (af.fit(f"y ~ a + b + c + I(c**2) {g}", data, learned, vcov="classical") for g in ("| g", ""))
    for fit, model in ((absorbed, "y ~ b + a + C(g)"), (dummies, "y ~ b + a")):
        assert_allclose(fit.knowledge.estimated.A @ fit.alone.params, smf.ols(model, data).fit().params[["b", "a"]])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_both_intervals_cover_and_the_pooled_error_falls(assert_covers, family):
    rng, covered, pooled, errors = np.random.default_rng(1), [], [], []
    truth = BETA / (2 if family == "poisson" else 1)
    for _ in range(120):
        own, other = (study(rng, n, family).to_numpy() for n in (200, 4000))
        paper = af.fit(other[:, :2], other[:, 3], family=family).coefficients([0, 1])
        numbers = (dict(enumerate(values)) for values in (paper.estimate, paper.std_error))
        X, y = own[:, :3], own[:, 3]
        found = af.fit(X, y, af.Constraints.from_published(*numbers, X, y), family=family).coefficients(range(3))
        for kept, each in ((covered, found), (pooled, found.pooled)):
            kept += list((each.conf_low <= truth) & (truth <= each.conf_high))
        errors.append([(each.estimate - truth)[:2] ** 2 for each in (found.pooled, found.alone)])
    assert_covers(covered)
    assert_covers(pooled)
    assert 0.2 < np.divide(*np.mean(errors, axis=(0, 2))) < 0.75


def test_a_false_study_cannot_make_the_intervals_miss(assert_covers):
    rng, covered = np.random.default_rng(2), []
    for _ in range(200):
        data = study(rng, 150)
        false = af.Constraints.from_published({"a": 0.85, "b": -0.1}, {"a": 0.01, "b": 0.01}, data[list("abc")], data.y)
        found = af.fit(data[list("abc")], data.y, false).coefficients(["a", "b"])
        covered += list((found.conf_low <= BETA[:2]) & (BETA[:2] <= found.conf_high))
    assert_covers(covered)


@pytest.mark.parametrize(
    ("slopes", "errors", "message"),
    [
        ({"d": 1}, {"d": 1}, "there is no 'd'"),
        ({"a": 1, "b": 1}, {"a": 1}, "there is no 'b'"),
        ({"a": 1}, {"a": 0}, "above zero"),
        ({"a": "0.3*"}, {"a": 1}, "estimate of 'a' is '0.3\\*'"),
        ([1.0], [1.0], "must name each"),
        ({"a": 1, "twin": 1}, {"a": 1, "twin": 1}, "cannot be fitted"),
    ],
)
def test_refusals(case, slopes, errors, message):
    with pytest.raises(af.InputError, match=message):
        af.Constraints.from_published(slopes, errors, case[0].assign(twin=case[0].a), "y")


def test_log_odds_are_not_taken_for_a_linear_model():
    data = study(np.random.default_rng(3), 200, "binomial")
    with pytest.raises(af.InputError, match="taken to be for family='binomial'"):
        af.fit(data, "y", af.Constraints.from_published({"a": 1}, {"a": 0.1}, data, "y"))


@pytest.mark.parametrize(
    "names",
    [("b:a", "I(a**2)", "np.exp(b)", "C(k)[T.1]"), ("a:b", "I(a^2)", "exp(b)", "factor(k)1")],
    ids=["statsmodels", "R"],
)
def test_terms_are_found_as_other_programs_print_them(names):
    data = study(np.random.default_rng(0), 150).assign(k=np.arange(150) % 2)
    model, own = "y ~ a:b + I(a**2) + exp(b) + C(k) + c", ("a:b", "I(a ** 2)", "exp(b)", "C(k)[T.1]")
    first, second = (
        af.Constraints.from_published(pd.Series([1, 2, 3, 4], each), pd.Series(0.1, each), model, data)
        for each in (names, own)
    )
    assert_allclose(first.A, second.A)


def test_a_sparse_fit_gains_too(assert_covers):
    rng, covered, errors = np.random.default_rng(5), [], []
    for _ in range(150):
        X = rng.normal(size=(100, 150))
        y = X[:, 0] + 0.7 * X[:, 1] + rng.normal(size=100)
        paper = af.Constraints.from_published({0: rng.normal(1, 0.02)}, {0: 0.02}, X, y)
        found = af.fit(X, y, paper).coefficients([0])
        covered.append(found.pooled.conf_low < 1 < found.pooled.conf_high)
        errors.append([found.pooled.estimate - 1, found.alone.estimate - 1])
    assert_covers(covered)
    pooled, alone = np.mean(np.square(errors), axis=0)
    assert pooled < 0.7 * alone
