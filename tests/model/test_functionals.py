"""Treatment effects, quadratic forms and accuracy, on least squares."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af
from affinfer.model.trial import trial_effects

BETA, OTHER = np.r_[1, -0.3, np.zeros(18)], np.r_[0.5, 0, 0.4, np.zeros(17)]


def arm(beta, seed, n=100, family="gaussian"):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, len(beta)))
    y = X @ beta + rng.standard_normal(n) if family == "gaussian" else rng.logistic(size=n) < X @ beta
    return af.fit(X, y, family=family)


def covers(result, truth):
    return result.conf_low[0] <= truth <= result.conf_high[0]


def test_coverage_of_every_functional(assert_covers):
    person, covered = np.linspace(-1, 1, 20), []
    for seed in range(400):
        one, two, twin = arm(BETA, [seed, 1]), arm(OTHER, [seed, 2], 60), arm(BETA, [seed, 3])
        covered.append(
            [
                covers(af.treatment_effect(one, two, person), person @ (BETA - OTHER)),
                covers(one.quadratic(), BETA @ BETA),
                covers(one.quadratic(matrix="identity"), BETA @ BETA),
                covers(one.quadratic(["x1"], "identity"), 0.09),
                covers(one.quadratic([0, 1], [[2, 1], [1, 2]]), 2 * 1.09 - 0.6),
                covers(one.quadratic([0, 1], [[0, 1], [0, 0]]), -0.3),
                covers(one.quadratic(range(5, 20)), 0),
                one.quadratic(range(5, 20)).p_value[0] > 0.05,
                covers(af.inner_product(one, two), 0.5),
                covers(af.distance(one, two), 0.5),
                covers(af.distance(one, twin, matrix="design"), 0),
            ]
        )
    for place, column in enumerate(np.transpose(covered)):
        assert_covers(column, most=1 if place in (6, 9, 10) else 0.995)  # These forms are at or near zero.


def test_intervals_for_a_form_of_zero_are_short():
    """They always cover, so their length is compared with the 95% quantile of the plug-in estimate."""
    fits = [arm(BETA, seed) for seed in range(100)]
    highs = [fit.quadratic(range(5, 20), "identity").conf_high[0] for fit in fits]
    assert 0.5 < np.mean(highs) / np.quantile([np.sum(fit.coef[5:] ** 2) for fit in fits], 0.95) < 1.5


def test_one_squared_coefficient_has_the_t_test():
    fit = arm(BETA, 0)
    assert fit.quadratic([1], "identity").p_value == pytest.approx(fit.coefficients([1]).p_value)


def test_intercept_only_arms_give_welchs_test():
    rng = np.random.default_rng(0)
    samples = rng.normal(1, 3, 8), rng.normal(0, 1, 25)
    effect = af.treatment_effect(*(af.fit("y ~ 1", {"y": y}) for y in samples), {"y": [0]}, alternative="greater")
    assert effect.p_value[0] == pytest.approx(
        scipy.stats.ttest_ind(*samples, equal_var=False, alternative="greater").pvalue
    )


def test_binomial_effects_are_differences_of_probabilities(assert_covers):
    person, covered = np.array([1.5, 0.5, -1]), []
    for seed in range(200):
        one, two = arm(BETA[:3], [seed, 1], 200, "binomial"), arm(OTHER[:3], [seed, 2], 200, "binomial")
        chances = expit(person @ BETA[:3]), expit(person @ OTHER[:3])
        covered.append(
            [
                covers(one.predict(person), chances[0]),
                covers(af.treatment_effect(one, two, person), chances[0] - chances[1]),
            ]
        )
    for column in np.transpose(covered):
        assert_covers(column)


@pytest.mark.parametrize(("name", "file"), [("actg175_treat", "actg175.csv"), ("nsw", "nsw.csv")])
def test_average_effects_match_statsmodels(shared, name, file):
    stored = json.loads((shared / "treatment/reference.json").read_text())[name]
    data = pd.read_csv(shared / "treatment" / file)[[stored["outcome"], "treat", *stored["covariates"]]]
    effects = trial_effects(f"{stored['outcome']} ~ .", data, "treat", vcov="HC2")
    assert_allclose(effects.average.estimate, stored["fully_interacted_ate"])
    assert_allclose(effects.average.std_error, stored["fully_interacted_se_hc2"])
    one_sided = af.treatment_effect(effects.treated, effects.control, data, alternative="greater")
    assert_allclose(effects.individual.p_value, one_sided.p_value)
    assert effects.share_benefiting == np.mean(one_sided.p_value < effects.threshold)
    assert 0.05 / len(data) < effects.threshold < 0.05


def test_dependent_or_unlike_fits_are_refused():
    one = arm(BETA, 0)
    with pytest.raises(af.InputError, match="same rows"):
        af.distance(one, one)
    with pytest.raises(af.InputError, match="Only one of the fits"):
        af.inner_product(one, arm(BETA[:5], 1))


def test_accuracy_covers_in_each_norm(assert_covers):
    error, scales, covered = np.r_[0.5, -0.5, np.zeros(18)], np.linspace(0.8, 1.2, 20), []
    for seed in range(400):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((60, 20)) * scales
        given = BETA + error, X, X @ BETA + rng.standard_normal(60)
        covered.append(
            [
                covers(af.accuracy(*given, sigma=1), np.sum((error * scales) ** 2)),
                covers(af.accuracy(*given, sigma=1, design_cov=np.diag(scales**2)), 0.5),
                covers(af.accuracy(*given, sigma=1, design_cov=np.diag(scales**2), norm=1, sparsity=2), 1),
            ]
        )
    for column, most in zip(np.transpose(covered), (None, 1, 1), strict=True):  # The last two are bounds.
        assert_covers(column, most=most)


def test_a_contrast_may_hold_a_constant():
    fit = arm(BETA, 0)
    assert fit.linear("x0 - 1").p_value[0] == pytest.approx(fit.test("x0 = 1").p_value)


def test_the_average_is_over_those_whose_effect_is_identified():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.standard_normal(60), "arm": list("abc") * 20, "rare": np.arange(60) % 30 == 0})
    effects = af.trial_effects("y ~ rare", data, "arm", arms=("a", "c"))
    means = data[~data.rare].groupby("arm").y.mean()
    assert effects.average.estimate[0] == pytest.approx(means["a"] - means["c"])
    assert "leaves out those 2 of 40" in str(effects)
