"""Textbook analyses, against results from R and Stata: estimates to six digits and errors to four."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import affinfer as af

LAGS = [f"fdd{lag}" for lag in range(19)]
JUICE = "dp ~ " + " + ".join(LAGS)
PRODUCTION = "log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp | state + year"
DEATHS = "y ~ smoke + C(age) + offset(log(n))"
WORK = "inlf ~ nwifeinc + educ + exper + I(exper**2) + age + kidslt6 + kidsge6"


@pytest.fixture(scope="module")
def cases(shared):
    return {
        case["id"]: case["expected"] for case in json.loads((shared / "regression/cases.json").read_text())["cases"]
    }


@pytest.fixture(scope="module")
def read(shared):
    return lambda name: pd.read_csv(shared / "regression" / f"{name}.csv")


def assert_matches(found, expected, at=slice(None)):
    assert_allclose(found.estimate[at], expected["estimate"], rtol=1e-6)
    assert_allclose(found.std_error[at], np.nan_to_num(np.array(expected["std_error"], dtype=float)), rtol=1e-4)


def in_order_of(found, terms):
    """Find R's terms, such as factor(age)50, among C(age)[T.50]."""

    def bare(name):
        return re.sub(r"factor|^C(?=\()|T\.|Group|[\W_]", "", name)

    return [list(map(bare, found)).index(bare(term)) for term in terms]


@pytest.mark.parametrize(
    ("case", "data", "formula", "constraint", "clusters"),
    [
        ("fe_fatalities", "fatalities", "frate ~ beertax | state + year", None, "state"),
        ("fd_fatalities_T2", "fatalities", "frate ~ beertax | state + year", None, "state"),
        ("twoway_fatalities", "fatalities", "frate ~ beertax | state + year", None, ["state", "year"]),
        ("fe_produc", "produc", PRODUCTION, None, "state"),
        ("fe_produc_crs", "produc", PRODUCTION, "log(pcap) + log(pc) + log(emp) = 1", "state"),
    ],
)
def test_fixed_effects_match_fixest(cases, read, case, data, formula, constraint, clusters):
    rows, expected = read(data), cases[case]
    rows = rows[rows.year.isin([1982, 1988])] if case.endswith("T2") else rows
    at = [0, 1, 3] if constraint else slice(None)
    fit = af.fit(formula, rows, constraint, clusters=clusters, vcov="HC1")
    assert_matches(fit.coefficients(), expected["coefficients"], at)
    assert_allclose(fit.coefficients().p_value[at], expected["p_value"], rtol=1e-4)
    assert (fit.variance.df, fit.n_obs) == (expected["df_t"], expected["n"])
    assert_matches(af.fit(formula, rows, constraint, vcov="classical").coefficients(), expected["iid"], at)


def test_the_default_variance_beside_fixed_effects_is_clubsandwich(cases, read):
    fit, expected = af.fit("mrate ~ legal + beertaxa | state + year", read("mlda"), clusters="state"), cases["cr2_mlda"]
    assert_matches(fit.coefficients(), expected)
    assert_allclose(fit.coefficients().p_value, expected["p_value"], rtol=1e-4)
    assert fit.test("legal = beertaxa = 0").p_value == pytest.approx(expected["joint"]["p_val"], rel=1e-4)


@pytest.mark.parametrize(("name", "clusters"), [("firm", "firm"), ("year", ["year"]), ("both", ["firm", "year"])])
def test_clusters_match_sandwich(cases, read, name, clusters):
    fit = af.fit("y ~ x", read("petersen"), clusters=clusters, vcov="HC1")
    assert_matches(fit.coefficients(), cases["twoway_petersen"][name])


def test_newey_west_matches_sandwich(cases, read):
    fit = af.fit(JUICE, read("juice").sample(frac=1, random_state=0), vcov="HAC", lags=7, time="t")
    assert_matches(fit.coefficients(), cases["hac_juice"]["coefficients"])
    assert_matches(fit.linear(" + ".join(LAGS)), cases["hac_juice"]["sum_of_lags"])
    cubic = af.Constraints(np.diff(np.eye(19), 4, axis=0), np.zeros(15))
    for vcov, lags in (("HAC", 7), ("classical", None)):
        fit = af.fit(JUICE, read("juice"), cubic, vcov=vcov, lags=lags)
        assert_matches(fit.coefficients(LAGS), cases["hac_juice_almon"][vcov])


@pytest.mark.parametrize("vcov", ["classical", "HC0"])
def test_poisson_matches_glm(cases, read, vcov):
    fit = af.fit(DEATHS, read("doctors"), family="poisson", vcov=vcov)
    assert_matches(fit.coefficients(), cases["poisson_doctors"][vcov])
    fit = af.fit(DEATHS, read("doctors"), "C(age)[T.70] = C(age)[T.80]", family="poisson", vcov=vcov)
    assert_matches(fit.coefficients(), cases["poisson_doctors_constrained"][vcov], slice(5))
    seizures = "y ~ log(base/4) + trt + log(age) + V4"
    assert_matches(
        af.fit(seizures, read("epil"), family="poisson", vcov=vcov).coefficients(), cases["poisson_epil"][vcov]
    )
    fit = af.fit(seizures, read("epil"), family="poisson", vcov="HC1", clusters="subject")
    assert_matches(fit.coefficients(), cases["poisson_epil"]["clustered"])


@pytest.mark.parametrize(
    ("case", "gap", "vcov"),
    [
        ("stata_poisson_equal", 0, "classical"),
        ("stata_poisson_gap", 0.5, "classical"),
        ("stata_poisson_gap_robust", 0.5, "HC1"),
    ],
)
def test_constrained_poisson_matches_stata(cases, read, case, gap, vcov):
    fit = af.fit(DEATHS, read("doctors"), f"C(age)[T.80] - C(age)[T.70] = {gap}", family="poisson", vcov=vcov)
    expected = {name: np.delete(cases[case][name], 1) for name in ("estimate", "std_error")}
    assert_matches(fit.coefficients(), expected, [1, 2, 3, 4, 5, 0])


@pytest.mark.parametrize(
    ("case", "constraint", "vcov"),
    [
        ("stata_logit_fixed", "GPA = 2.8", "classical"),
        ("stata_logit_equal", "GPA = PSI", "classical"),
        ("stata_logit_equal_robust", "GPA = PSI", "HC1"),
    ],
)
def test_constrained_logit_matches_stata(cases, case, constraint, vcov):
    data = sm.datasets.spector.load_pandas().data
    fit = af.fit("GRADE ~ GPA + TUCE + PSI", data, constraint, family="binomial", method="least-squares", vcov=vcov)
    assert_matches(fit.coefficients(), cases[case], [1, 2, 3, 0])


def test_logits_of_counts_match_glm(cases, read):
    fit = af.fit("y ~ smoke + C(age)", read("doctors"), family="binomial", trials="n", vcov="classical")
    assert_matches(fit.coefficients(), cases["logit_counts_doctors"]["coefficients"])
    fit = af.fit("y ~ Gender + Dept", read("ucb"), family="binomial", weights="Freq")
    assert_matches(fit.coefficients(), cases["logit_counts_ucb"]["coefficients"])
    formula = "low ~ age + lwt + C(race) + smoke + ptl + ht + ui"
    fit, expected = af.fit(formula, read("birthwt"), family="binomial"), cases["logit_birthwt"]["coefficients"]
    assert_matches(fit.coefficients(), expected, in_order_of(fit.terms, expected["terms"]))


def test_the_delta_method_matches_car(cases, read):
    data = read("usmacro").assign(before=lambda rows: rows.consumption.shift())
    fit = af.fit("log(consumption) ~ log(dpi) + log(before)", data, vcov="classical")
    assert_matches(fit.nonlinear("log(dpi) / (1 - log(before))"), cases["delta_long_run"]["long_run"])


def test_marginal_effects_match_marginaleffects(cases, read):
    expected = cases["ame_mroz"]
    fit = af.fit(WORK, read("mroz"), family="binomial")
    assert_matches(fit.coefficients(), expected["coefficients"])
    assert_matches(fit.marginal_effects(expected["average_slopes"]["terms"]), expected["average_slopes"])
    for vcov in ("HC0", "HC3"):
        assert_matches(af.fit(WORK, read("mroz"), family="binomial", vcov=vcov).coefficients(), expected[vcov])


@pytest.mark.parametrize(
    ("case", "data", "formula", "order"),
    [
        ("order_zelazo", "zelazo", "Age ~ Group - 1", "Group[Active] < Group[Passive] < Group[No]"),
        (
            "order_anger",
            "anger",
            "Anger ~ Group - 1",
            "Group[No] <= Group[Physical] = Group[Behavioral] <= Group[Both]",
        ),
        ("sign_juice", "juice", "dp ~ " + " + ".join(LAGS[:7]), "; ".join(f"{lag} >= 0" for lag in LAGS[:7])),
    ],
)
def test_inequalities_match_restriktor(cases, read, case, data, formula, order):
    rows, expected = read(data).dropna(), cases[case]
    rows = rows[rows.Group != "Control"] if data == "zelazo" else rows
    fit = af.fit(formula, rows, order, vcov="classical")
    at = in_order_of(fit.terms, expected["terms"])
    assert_allclose(fit.params.iloc[at], expected["restricted"], rtol=1e-6)
    assert_allclose(fit.coefficients().estimate[at], expected["restricted"], rtol=1e-6)
    assert_allclose(fit.unconstrained.params.iloc[at], expected["unrestricted"], rtol=1e-6)
    type_a, type_b = fit.test(re.sub("[<>]=?", "=", order)), fit.unconstrained.test(order)
    for test, name in (
        (type_a, "A_equal_vs_order"),
        (type_b, "B_order_vs_free"),
        (fit.compatibility, "B_order_vs_free"),
    ):
        assert test.statistic == pytest.approx(expected[f"test_{name}"]["statistic"], rel=1e-6)
        assert test.p_value == pytest.approx(expected[f"test_{name}"]["p_value"], abs=0.002)


def test_many_inequalities_match_quadprog(cases, read):
    for case, text in (("sign_juice_19", [f"{lag} >= 0" for lag in LAGS]), ("monotone_juice_19", " >= ".join(LAGS))):
        fit = af.fit(JUICE, read("juice"), text)
        assert_allclose(fit.params, cases[case]["restricted"], rtol=1e-6, atol=1e-12)
        assert fit.residuals @ fit.residuals == pytest.approx(cases[case]["rss"])
        assert len(fit.restricted.binding) == len(cases[case]["active"])


def test_a_log_contrast_matches_lm(cases, read):
    data, expected = read("combo"), cases["logcontrast_combo"]["coefficients"]
    logs = np.log(data[expected["terms"]].replace(0, 0.5))
    fit = af.fit(logs, data.bmi, af.Constraints(np.ones(logs.shape[1]), [0]), vcov="classical")
    assert_matches(fit.coefficients(expected["terms"]), expected)


def test_lin_s_estimator_matches_estimatr(cases, read, shared):
    trial = pd.read_csv(shared / "treatment/actg175.csv")
    found = af.trial_effects("cd420 ~ age + wtkg + karnof + cd40 + cd80", trial, "treat", vcov="HC2")
    assert_matches(found.average, cases["lin_actg"])
    found = af.trial_effects("Bagrut_status ~ lagscore", read("awards"), "treated", clusters="school_id")
    assert_matches(found.average, cases["lin_awards_cluster"])


def test_many_controls_agree_with_hdm(cases, read):
    expected = cases["hdm_growth"]
    assert_matches(af.fit("Outcome ~ .", read("growth"), vcov="classical").coefficients("gdpsh465"), expected["ols"])
    found = af.fit("Outcome ~ .", read("growth"), method="sparse").coefficients("gdpsh465")
    assert found.conf_low[0] < expected["double_selection"]["estimate"] < found.conf_high[0]
    controls = "poly(age, 4) + poly(inc, 6) + poly(educ, 3) + poly(fsize, 2) + marr + twoearn + db + pira + hown"
    fit = af.fit(f"net_tfa ~ e401 + ({controls})**2", read("pension"), vcov="HC1")
    assert_matches(fit.coefficients("e401"), cases["hdm_pension"]["ols_HC1"])
