"""Smooth functions, marginal effects, and tables of several fits."""

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from maketables import ETable
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=300), "s": rng.lognormal(size=300), "d": rng.integers(2, size=300)})
    data["g"], eta = rng.choice(list("pqr"), 300), data.a - 0.3 * data.a**2 + 0.5 * data.d
    return data.assign(y=rng.normal(eta), event=1 * (rng.random(300) < expit(eta)), count=rng.poisson(np.exp(eta)))


def test_a_function_s_error_is_its_gradient_s(data):
    fit = af.fit("y ~ a + I(a**2) + d", data, "d = 0.5", vcov="HC3")
    b, c = fit.coef[:2]
    found = fit.nonlinear(["-a / (2*I(a**2))", "exp(a)^2 * sqrt(d)", "log(d)"])
    gradients = np.array([[0, -1 / (2 * c), b / (2 * c**2), 0], [0, 2 * np.exp(2 * b) * 0.5**0.5, 0, 0], np.zeros(4)])
    assert_allclose(found.estimate, [-b / (2 * c), np.exp(2 * b) * 0.5**0.5, np.log(0.5)])
    assert_allclose(found.std_error**2, np.diag(gradients @ fit.covariance().to_numpy() @ gradients.T))
    bounded = af.fit("y ~ a + d", data, "a >= 1.1")
    assert bounded.nonlinear("a ** 2").estimate[0] == pytest.approx(1.21)


@pytest.mark.parametrize("p", [3, 150])
def test_a_ratio_covers(assert_covers, p):
    rng, covered = np.random.default_rng(1), []
    for _ in range(150):
        X = rng.normal(size=(100, p))
        found = af.fit(X, X[:, 0] + 2 * X[:, 1] + rng.normal(size=100)).nonlinear("x0 / x1")
        covered.append(found.conf_low[0] <= 0.5 <= found.conf_high[0])
    assert_covers(covered)


@pytest.mark.parametrize(
    "text", ["a(d)", "open(a)", "a.real", "a; exp", "9**9**9**9", "log(-a)", "a = 1", "", "(a, d)"]
)
def test_only_finite_arithmetic_is_accepted(data, text):
    with pytest.raises(af.InputError):
        af.fit("y ~ a + d", data).nonlinear(text)


@pytest.mark.parametrize(
    ("outcome", "family", "model"), [("event", "binomial", smf.logit), ("count", "poisson", smf.poisson)]
)
def test_plain_marginal_effects_match_statsmodels(data, outcome, family, model):
    expected = model(f"{outcome} ~ a + s + d", data).fit(disp=0).get_margeff(dummy=True)
    found = af.fit(data[["a", "s", "d"]].to_numpy(), data[outcome], family=family, vcov="classical").marginal_effects()
    assert_allclose([found.estimate, found.std_error], [expected.margeff, expected.margeff_se], rtol=1e-5)


@pytest.mark.parametrize(("outcome", "family"), [("y", "Gaussian"), ("event", "Binomial")])
def test_marginal_effects_go_through_every_term(data, outcome, family):
    formula = f"{outcome} ~ a*g + np.log(s) + d:a"
    theirs = smf.glm(formula, data, family=getattr(sm.families, family)()).fit()

    def effects(params):
        def mean(**values):
            return theirs.model.predict(params, theirs._transform_predict_exog(data.assign(**values))[0])

        slopes = [(mean(**{v: data[v] + 1e-5}) - mean(**{v: data[v] - 1e-5})) / 2e-5 for v in "as"]
        return np.mean([slopes[0], *(mean(g=g) - mean(g="p") for g in "qr"), slopes[1], mean(d=1) - mean(d=0)], axis=1)

    gradient = sm.tools.numdiff.approx_fprime(theirs.params.to_numpy(), effects, epsilon=1e-4, centered=True)
    found = af.fit(formula, data, family=family.lower(), vcov="classical").marginal_effects(list("agsd"))
    assert found.terms == ("a", "g[q - p]", "g[r - p]", "s", "d")
    assert_allclose(found.estimate, effects(theirs.params.to_numpy()), rtol=1e-4)
    assert_allclose(found.std_error**2, np.diag(gradient @ theirs.cov_params().to_numpy() @ gradient.T), rtol=1e-3)


def test_a_slope_leaves_out_jumps_and_stays_within_a_spline(data):
    fit = af.fit("y ~ count + I(count > 1) + bs(a, df=4) | g", data)
    found = fit.marginal_effects()
    assert found.estimate[0] == pytest.approx(fit.params["count"])
    assert 0.5 < found.estimate[1] < 1.5
    assert "jump at a threshold, as there is for count." in found.notes[-1]


def test_a_table_for_a_paper(data, tmp_path):
    data = data.rename(columns={"a": "gdp_%&"})
    fits = {"Pooled_1": af.fit("y ~ `gdp_%&`", data), "Within": af.fit("y ~ `gdp_%&` + d | g", data, vcov="HC1")}
    slope = fits["Within"].coefficients()
    for name in ("table.tex", "table.docx"):
        af.table(fits, tmp_path / name, caption="50% of $")
    latex = (tmp_path / "table.tex").read_text()
    assert all(part in latex for part in (r"gdp\_\%\&", r"Pooled\_1", r"50\% of \$", f"({slope.std_error[0]:.3f})"))
    cells = [cell.text for row in docx.Document(tmp_path / "table.docx").tables[0].rows for cell in row.cells]
    assert {"gdp_%&", "g", "300", f"{fits['Within'].r_squared:.3f}".rstrip("0")} <= set(cells)
    assert any(cell.startswith(f"{slope.estimate[0]:.3f}***") for cell in cells)
    assert ETable([fits["Within"], smf.ols("y ~ d", data).fit()]).df.shape[1] == 2


def test_a_marginal_effect_goes_through_the_offset_too(data):
    fit = af.fit("count ~ a + log(s) + offset(log(s))", data, family="poisson")
    slope = np.mean((data["count"] - fit.residuals) * (1 + fit.params["log(s)"]) / data.s)
    assert fit.marginal_effects("s").estimate[0] == pytest.approx(slope, rel=1e-5)


def test_a_linear_marginal_effect_keeps_its_coefficient_s_bounds(data):
    fit = af.fit("y ~ a + s", data, "s >= 0")
    found, own = fit.marginal_effects("s"), fit.coefficients("s")
    assert_allclose([found.conf_low, found.conf_high, found.p_value], [0 * own.conf_low, own.conf_high, own.p_value])
    assert fit.nonlinear("np.exp(a)").estimate[0] == pytest.approx(np.exp(fit.params["a"]))


def test_odd_names_reach_a_paper_s_table(data, tmp_path):
    data = data.rename(columns={"a": "a|b\x01", "g": "g+1"})
    fits = [af.fit(data[["a|b\x01"]], data.y), af.fit("y ~ s | `g+1`", data)]
    af.table(fits, tmp_path / "table.tex")
    assert r"a\textbar{}b " in (tmp_path / "table.tex").read_text()
    af.table(fits, tmp_path / "table.docx")
    names = {row.cells[0].text for row in docx.Document(tmp_path / "table.docx").tables[0].rows}
    assert {"a|b ", "g plus 1"} <= names
