"""A trial's ratios and subgroups, and borrowing for its control arm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import affinfer as af


def trial(rng, n=300):
    data = pd.DataFrame({"x": rng.normal(size=n), "treat": np.arange(n) % 2, "site": rng.choice(list("abc"), n)})
    eta = data.x + (data.site == "a") + 0.5 * data.treat - 1
    return data.assign(y=rng.normal(eta), event=1 * (rng.random(n) < expit(eta)), count=rng.poisson(np.exp(eta)))


def test_unadjusted_ratios_are_katz_s_and_woolf_s():
    data = pd.DataFrame({"treat": np.repeat([1, 0], 100), "y": np.repeat([1, 0, 1, 0], [30, 70, 15, 85])})
    found = af.trial_effects("y ~ 1", data, "treat", family="binomial").ratios
    errors = np.sqrt([1 / 30 + 1 / 15 - 2 / 100, 1 / 30 + 1 / 70 + 1 / 15 + 1 / 85])
    assert found.terms == ("risk ratio", "odds ratio")
    assert_allclose(found.conf_low, [2, 30 * 85 / 70 / 15] * np.exp(-1.959964 * errors), rtol=1e-5)
    assert_allclose(af.trial_effects("y ~ 1", data, "treat").ratios.estimate, found.estimate)
    none = af.trial_effects("y ~ 1", data.assign(y=1 + data.y * data.treat), "treat", family="binomial").ratios
    assert none.estimate[1] == pytest.approx(30 / 70 * 100.5 / 0.5) and 1 < none.conf_low[1] < none.conf_high[1] < 1e4


def test_adjusted_ratios_cover(assert_covers):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        data = trial(rng)
        risks = [expit(data.x + (data.site == "a") + shift).mean() for shift in (-0.5, -1)]
        truth = [risks[0] / risks[1], np.exp(logit(risks[0]) - logit(risks[1]))]
        found = af.trial_effects("event ~ x + site", data, "treat", at=data, family="binomial").ratios
        covered.append((found.conf_low <= truth) & (truth <= found.conf_high))
    assert_covers(covered)


def test_a_rate_ratio_is_the_poisson_coefficient():
    data = trial(np.random.default_rng(1)).assign(years=lambda d: np.exp(d.x))
    found = af.trial_effects("count ~ offset(log(years))", data, "treat", family="poisson", vcov="HC0").ratios
    expected = af.fit("count ~ treat + offset(log(years))", data, family="poisson", vcov="HC0").coefficients("treat")
    assert_allclose(np.log([found.estimate, found.conf_low]), [expected.estimate, expected.conf_low], rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ site"])
def test_subgroups_are_the_interacted_model(formula):
    data = trial(np.random.default_rng(2))
    found, whole = (
        af.trial_effects(formula, data, "treat", by="site", vcov="HC2"),
        af.fit("y ~ site*treat", data, vcov="HC2"),
    )
    expected = whole.linear(["treat", "treat + site[T.b]:treat", "treat + treat:site[T.c]"])
    assert found.subgroups.terms == ("site = a", "site = b", "site = c")
    assert_allclose([found.subgroups.estimate, found.subgroups.std_error], [expected.estimate, expected.std_error])
    assert found.interaction.p_value == pytest.approx(
        whole.test("site[T.b]:treat = site[T.c]:treat = 0").p_value, abs=0.005
    )
    assert_allclose(found.average.estimate, af.trial_effects(formula, data, "treat").average.estimate)


def test_the_test_of_interaction_has_its_size(assert_rate):
    rng = np.random.default_rng(3)
    p = [af.trial_effects("y ~ x", trial(rng, 90), "treat", by="site").interaction.p_value for _ in range(120)]
    assert_rate(np.array(p) < 0.25, 0.25)


def test_a_subgroup_with_one_arm_has_no_effect():
    data = trial(np.random.default_rng(4))
    data.loc[[1, 3], "site"] = None
    found = af.trial_effects("event ~ x", data, "treat", by="site", family="binomial")
    assert found.subgroups.terms[-1] == "site missing" and found.interaction.df == 2
    assert np.isnan(found.subgroups.estimate).tolist() == [False, False, False, True]


def test_a_published_regression_informs_the_control_arm_alone():
    rng = np.random.default_rng(5)
    data, paper = trial(rng), af.fit("y ~ x", trial(rng, 20_000).query("treat == 0")).coefficients()
    numbers = (dict(zip(paper.terms, values, strict=True)) for values in (paper.estimate, paper.std_error))
    earlier = af.Constraints.from_published(*numbers, "y ~ x + site", data)
    found = af.trial_effects("y ~ x + site", data, "treat", constraints=earlier)
    assert not found.treated.verdicts and found.control.verdicts[0].used
    assert_allclose(found.average.estimate, found.average.alone.estimate)
    assert 0.7 < found.average.pooled.std_error[0] / found.average.std_error[0] < 0.9
    assert "Pooled average" in str(found)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | pair", {}, "too small to be fitted in each arm"),
        ("y ~ x", {"vcov": "HAC"}, "Rows in time"),
        ("y ~ x", {"clusters": ["site", "count"]}, "Two-way clusters"),
        ("y ~ x", {"by": "x"}, "Cut a measurement"),
        ("y ~ x", {"by": "sight"}, "Subgroups must come from a column"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(af.InputError, match=message):
        af.trial_effects(formula, trial(np.random.default_rng(6)).assign(pair=np.arange(300) // 2), "treat", **options)


@pytest.mark.parametrize("method", ["auto", "sparse"])
def test_strata_give_the_stratified_difference(method):
    data = trial(np.random.default_rng(7)).rename(columns={"site": "the site"})
    means = data.groupby(["the site", "treat"]).y.mean().unstack()
    expected = (means[1] - means[0]) @ data["the site"].value_counts(normalize=True)
    found = af.trial_effects("y ~ 1 | `the site`", data, "treat", method=method).average
    assert found.estimate[0] == pytest.approx(expected)


def test_a_small_subgroup_s_risk_difference_has_welch_s_degrees():
    data = pd.DataFrame({"treat": np.tile([1, 0], 60), "few": np.arange(120) < 20, "y": np.arange(120) % 5 < 2})
    found = af.trial_effects("y ~ 1", data, "treat", by="few", family="binomial").subgroups
    assert found.conf_high[1] == pytest.approx(2.10092 * np.sqrt(2 * 0.4 * 0.6 / 10), rel=1e-4)  # t on 18 degrees
