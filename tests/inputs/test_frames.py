"""Formulas and frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import affinfer as af


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.uniform(1, 5, 90) for name in ("y", "x", "z", "w")}
    return pd.DataFrame(numbers | {"g": rng.choice(list("abc"), 90), "k": rng.integers(1, 4, 90)})


@pytest.mark.parametrize(
    "formula",
    ["y ~ x*g + z", "np.log(y) ~ C(k) + I(x**2) - 1", "y ~ g:C(k) + center(z)", "y ~ C(g, Sum) + x:z", "y ~ 1"],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, lambda data: pl.from_pandas(data).lazy()])
def test_matches_statsmodels(data, formula, frame):
    data.loc[3, "y"] = None
    theirs, fit = smf.ols(formula, data.dropna()).fit(), af.fit(formula, frame(data), vcov="classical")
    expected = theirs.get_prediction(data.head(3))
    assert (fit.n_obs, fit.df_resid) == (89, theirs.df_resid)
    assert_allclose(fit.predict(frame(data.head(3))).estimate, expected.predicted_mean)
    assert_allclose(fit.predict(frame(data.head(3))).std_error, expected.se_mean)
    assert "1 dropped" in str(fit)


def test_dot_leaves_out_weights_and_clusters_and_a_frame_needs_no_formula(data):
    before = data.copy()
    fit = af.fit("y ~ .", data, weights="w", clusters="k")
    assert fit.terms == ("Intercept", "x", "z", "g[T.b]", "g[T.c]")
    for other in (
        af.fit(data, "y", weights="w", clusters="k"),
        af.fit(data[["x", "z", "g"]], data.y, weights=data.w, clusters=data.k),
    ):
        assert_allclose(other.coefficients().conf_low, fit.coefficients().conf_low)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    "name", ["chr1:123:A:G", "C(g)[T.b]:x", "a b", "größe", "1st", "1", "__import__('os').abort()"]
)
def test_names_are_only_names(data, name):
    renamed = data[["y", "x", "z", "g"]].rename(columns={"x": name})
    for formula in (f"y ~ `{name}` + z + g", "y ~ ."):
        fit = af.fit(formula, renamed, f"`{name}` = 2*z")
        assert fit.terms[1] == name
        assert_allclose(fit.coef, af.fit("y ~ x + z + g", data, "x = 2*z").coef)
    assert_allclose(af.fit(f"y ~ `{name}`*g", renamed).coef, af.fit("y ~ x*g", data).coef)


def test_an_unused_first_category_is_set_aside_and_named(data):
    fit = af.fit("y ~ g", data.assign(g=pd.Categorical(data.g, ["none", "a", "b", "c"])))
    assert_allclose(fit.coef, af.fit("y ~ g", data).coef)
    assert "g[none]" in str(fit)


def test_a_term_may_be_typed_as_in_the_formula(data):
    fit = af.fit("y ~ x + I(x**2)*g", data, "I(x**2) = 1; `I(x**2):g[T.b]` = 2; I(x**2):g[T.c] = 3")
    assert_allclose(fit.coef[[1, 4, 5]], [1, 2, 3])


def test_integers_do_not_overflow(data):
    big = data.assign(k=data.k * 10**7)
    assert af.fit("y ~ I(k**3)", big).coef * 1e21 == pytest.approx(af.fit("y ~ I(k**3)", data).coef)


def test_names_match_in_any_order(data):
    fit = af.fit("y ~ x + z + w", data, af.Constraints(pd.DataFrame({"w": [2.0], "x": [1.0]}), [1]))
    assert fit.coef[0] + 2 * fit.coef[2] == pytest.approx(1)
    for loading in ({"z": 1, "x": -1}, pd.Series({"z": 1, "x": -1}), pd.DataFrame({"z": [1], "x": [-1]}), [-1, 1, 0]):
        assert_allclose(fit.linear(loading).conf_low, fit.linear("z - x").conf_low)


def test_a_new_row_with_a_missing_value_is_nan(data):
    new = data.head(2).assign(x=[np.nan, 2.0])
    assert np.isnan(af.fit("y ~ x + g", data).predict(new).estimate).tolist() == [True, False]


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ xx", {}, "Did you mean 'x'"),
        ("y ~ . - ww", {}, "Did you mean 'w'"),
        ("y ~ x +", {}, "Cannot read"),
        ("y ~ x + x^2", {}, r"write I\(x\*\*2\)"),
        ("y ~ log(x)**2", {}, "For a power"),
        ("y ~ x", {"x": ["0.5", "(0.25)", "(1)"] * 30}, "row 1 holds"),
        ("y ~ x", {"x": ["5%", "10%"] * 45}, "2 different values"),
        ("x + z", {}, "one outcome"),
        ("y ~ y + x", {}, "both sides"),
        ("g ~ x", {}, "must hold numbers"),
        ("y ~ x", {"x": np.nan}, "'x' has no values"),
        ("y ~ x", {"x": [1, np.inf, 2] * 30}, "'x' is inf at row 1"),
        ("y ~ log(x - 9)", {}, "is nan at row 0"),
        ("y ~ x", {"x": [*map(str, range(89)), "n/a?"]}, "row 89 holds 'n/a\\?'"),
        ("y ~ x", {"x": [f"${j % 30},000" for j in range(90)]}, "30 different values"),
        ("y ~ .", {"id": [f"p{j}" for j in range(90)]}, "90 different values"),
        ("y ~ x", {"x": pd.date_range("2020-01-01", periods=90)}, "datetime"),
        ("y ~ {__import__('os').getcwd()}", {}, "not allowed"),
        ("y ~ np.load('x')", {}, "not allowed"),
        ("y ~ I(x.__class__)", {}, "not allowed"),
        ("y ~ I([v for v in x])", {}, "not allowed"),
    ],
)
def test_refusals(data, formula, change, message):
    with pytest.raises(af.InputError, match=message):
        af.fit(formula, data.assign(**change))


def test_unseen_categories_and_misaligned_rows_are_refused(data):
    with pytest.raises(af.InputError, match="holds 'd' at row 0"):
        af.fit("y ~ g", data).predict({"g": ["d"]})
    with pytest.raises(af.InputError, match="7"):
        af.fit("y ~ C(k)", data).predict({"k": [7]})
    with pytest.raises(af.InputError, match="another order"):
        af.fit(data[["x"]], data.y.sort_values())


def test_names_of_series_and_of_constraints_count(data):
    assert af.fit("y ~ x + z", data, af.Constraints(pd.Series({"z": 1.0, "x": 0.0}), [3])).coef[1] == pytest.approx(3)
    A = pd.DataFrame(np.eye(2), index=["first", "second"], columns=["x", "z"])
    errors = pd.DataFrame(np.diag([4.0, 1.0]), index=["second", "first"], columns=["second", "first"])
    known = af.Constraints(A, pd.Series({"second": 2, "first": 1}), covariance=errors)
    assert (known.c.tolist(), known.covariance.diagonal().tolist()) == ([1, 2], [1, 4])
    with pytest.raises(af.InputError, match="do not match"):
        af.Constraints(A, [1, 2], covariance=errors.rename(columns={"first": "third"}))
    single = af.fit(data.x, data.y)
    assert single.terms == ("Intercept", "x")
    assert_allclose(single.predict(data.x).estimate[0], single.predict({"x": data.x[0]}).estimate)


def test_the_baseline_does_not_depend_on_the_order_of_polars_rows(data):
    frame = pl.from_pandas(data).sort("g", descending=True).with_columns(pl.col("g").cast(pl.Categorical))
    assert af.fit("y ~ g", frame).terms == af.fit("y ~ g", data).terms


def test_a_weight_of_zero_removes_the_row_from_the_formula_too(data):
    weighted = af.fit("y ~ center(x) + g", data.assign(w=1.0 * (data.g != "a")), weights="w")
    assert_allclose(
        weighted.coefficients().conf_low, af.fit("y ~ center(x) + g", data[data.g != "a"]).coefficients().conf_low
    )


def test_dotted_names_arrow_nans_and_float_levels(data):
    dotted = data.rename(columns={"x": "cost.total"}).astype({"k": "category", "y": "float64[pyarrow]"})
    fit = af.fit("y ~ log(cost.total) + k", dotted)
    assert_allclose(
        fit.predict({"cost.total": 2, "k": 1.0}).estimate,
        af.fit("y ~ log(x) + C(k)", data).predict({"x": 2, "k": 1}).estimate,
    )
    with pytest.raises(af.InputError, match="other rows"):
        af.fit(data[["x"]].iloc[5:55], data.y.iloc[20:70])


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + z - 1"])
def test_params_pairs_each_name_with_its_value(data, formula):
    assert af.fit(formula, data).params.to_dict() == pytest.approx(smf.ols(formula, data).fit().params.to_dict())


def test_dropped_rows_are_counted_by_column(data):
    data.loc[:1, "y"], data.loc[1:4, "g"], data["arm"] = None, None, [0, 1] * 44 + [None] * 2
    assert "5 dropped for missing values (3 in g, 2 in y)" in str(af.fit("y ~ x + g", data))
    assert "7 rows, for missing values (3 in g, 2 in arm, 2 in y)" in str(af.trial_effects("y ~ g", data, "arm"))
    with pytest.raises(af.InputError, match="Did you mean 'vcov'"):
        af.trial_effects("y ~ g", data, "arm", vcv="HC1")


@pytest.mark.parametrize(
    "terms", ["np.where(np.isnan(z), 0, z) + np.isnan(z)", "np.nan_to_num(z):x", "z + np.nan_to_num(z):x"]
)
def test_a_formula_may_fill_in_missing_values(data, terms):
    data.loc[:19, "z"] = np.nan
    ours, theirs = af.fit(f"y ~ {terms}", data), smf.ols(f"y ~ {terms}", data).fit()
    assert ours.n_obs == theirs.nobs
    assert_allclose(ours.predict(data).estimate[theirs.fittedvalues.index], theirs.fittedvalues)


@pytest.mark.parametrize(
    "terms",
    [
        "I(z > 3):x",
        "x + I(z > 3):x",
        "I(z > 3) + I(z > 3):x",
        "I(z > 3) - 1",
        "I((z > 3) & (w < 4)):g",
        "I(z > 3):I(w > 3)",
        "C(k):I(g == 'a'):x",
    ],
)
def test_a_condition_spans_what_it_does_in_statsmodels(data, terms):
    ours, theirs = af.fit(f"y ~ {terms}", data), smf.ols(f"y ~ {terms}", data).fit()
    assert len(ours.terms) == len(theirs.params)
    assert_allclose(ours.predict(data[:1]).estimate, theirs.fittedvalues[:1])


def test_a_condition_keeps_its_name(data):
    assert af.fit("y ~ I(z > 3):x", data).terms[1:] == ("I(z > 3)[False]:x", "I(z > 3)[True]:x")
    assert af.fit("y ~ I(z > 3)*x", data).terms[1:] == ("I(z > 3)", "x", "I(z > 3):x")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(x + z)**40", "100,000 products"),
        ("(.)**9", "100,000 products"),
        ("*".join(f"I(x + {k})" for k in range(30)), "100,000 products"),
        ("I(x + 9**9**9)", "not a number below"),
        ("I(x + I(9)**I(9)**9)", "not a number below"),
        ("I(x + (1 << 10**12))", "not allowed"),
        ("np.isin(x, [0] * 10**12)", "not allowed"),
        ("bs(x, df=1000000)", "df may be 1,000 at most"),
        ("cr(x, 10**6)", "df may be 1,000 at most"),
        ("poly(x, 5000)", "degree may be 100 at most"),
        ("bs(x, df=999):bs(z, df=999):bs(w, df=999)", "GiB"),
    ],
)
def test_a_formula_past_the_limits_is_refused_at_once(data, terms, message):
    with pytest.raises(af.InputError, match=message):
        af.fit(f"y ~ {terms}", data)
