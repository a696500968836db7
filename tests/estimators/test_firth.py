"""Firth's logistic regression, and the default's choice among logistic fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from statsmodels.datasets import spector

import affinfer as af


def test_a_two_by_two_table_gains_a_half_in_each_cell():
    fit = af.fit([0, 0, 1], [0, 1, 0], weights=[20, 7, 15], family="binomial", vcov="classical")
    assert fit.method == "firth"
    assert fit.coef[0] == pytest.approx(np.log(0.5 / 15.5 * 20.5 / 7.5))


@pytest.mark.parametrize("basis", [np.eye(4), np.array([[1.0, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]])])
def test_it_maximises_the_penalised_likelihood(basis):
    X = np.random.default_rng(0).normal(size=(30, 3))
    y, design = 1.0 * (X[:, 0] + X[:, 1] > 0), np.c_[np.ones(30), X] @ basis

    def loss(theta):
        eta = design @ theta
        information = (design.T * expit(eta) * expit(-eta)) @ design
        return np.sum(np.logaddexp(0, eta) - y * eta) - np.linalg.slogdet(information)[1] / 2

    best = minimize(loss, np.zeros(basis.shape[1]), jac="3-point", tol=1e-9).x
    fit = af.fit(X, y, "x0 = x1" if basis.shape[1] == 3 else None, family="binomial")
    assert_allclose(fit.coefficients().estimate, basis @ best, atol=1e-4)


@pytest.mark.parametrize("name", ["Berkeley", "Spector"])
def test_small_samples_of_real_designs_are_covered(name, shared):
    if name == "Berkeley":
        table = pd.read_csv(shared / "regression" / "ucb.csv")
        people = table.loc[table.index.repeat(table.Freq)]
        X, y, n = pd.get_dummies(people[["Gender", "Dept"]], drop_first=True).to_numpy(float), people.y.to_numpy(), 120
    else:
        X, y, n = spector.load_pandas().exog.to_numpy(), spector.load_pandas().endog.to_numpy(), 32
    truth = af.fit(X, y, family="binomial", method="least-squares").coefficients().estimate
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        rows = X[rng.permutation(len(X))[:n]]
        fit = af.fit(rows, 1.0 * (rng.random(n) < expit(truth[0] + rows @ truth[1:])), family="binomial")
        assert fit.method in ("least-squares", "firth")
        covered.append((fit.coefficients().conf_low <= truth) & (truth <= fit.coefficients().conf_high))
    assert np.min(np.mean(covered, axis=0)) >= 0.92 and np.mean(covered) < 0.985


def test_less_than_an_event_for_each_term_still_covers():
    rng, covered = np.random.default_rng(4), []
    for _ in range(300):
        X = rng.normal(size=(200, 15))
        found = af.fit(X, 1.0 * (rng.logistic(size=200) < 1.5 * X[:, 0] - 3.7), family="binomial").coefficients([0, 1])
        covered.append((found.conf_low < [1.5, 0]) & (found.conf_high > [1.5, 0]))
    effect, null = np.mean(covered, axis=0)
    assert 0.92 <= effect <= 0.985 and 0.92 <= null <= 0.997


def test_an_arm_without_events_gives_the_risk_difference():
    trial = pd.DataFrame({"arm": np.repeat([1, 0], 100), "event": 1 * (np.arange(200) >= 188)})
    found = af.trial_effects("event ~ 1", trial, "arm", family="binomial").average
    # Newcombe's interval for 0/100 against 12/100 is −0.198 to −0.058.
    assert found.estimate[0] == pytest.approx(-0.12, abs=0.005)
    assert (found.conf_low[0], found.conf_high[0]) == pytest.approx((-0.198, -0.058), abs=0.015)


def test_both_arms_get_one_method():
    rng = np.random.default_rng(1)
    trial = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc")).assign(arm=np.repeat([1, 0], 200))
    trial["event"] = 1 * (rng.random(400) < np.where(trial.arm, 0.03, 0.4))
    found = af.trial_effects("event ~ a + b + c", trial, "arm", family="binomial")
    assert found.treated.method == found.control.method == "firth"


def test_a_trial_with_no_effect_seldom_recommends_anyone():
    rng, claimed = np.random.default_rng(2), []
    for _ in range(250):
        trial = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcdy")).assign(arm=np.repeat([1, 0], 100))
        claimed.append("treatment" in af.trial_effects("y ~ a + b + c + d", trial, "arm").recommendation)
    assert 0.005 < np.mean(claimed) < 0.08


@pytest.mark.parametrize(
    ("x", "y", "counts"),
    [
        ([1, 0, 0], [0, 1, 0], [600, 40, 460]),
        ([1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0], [300, 400, 300, 200, 400, 400]),
    ],
    ids=["an empty cell", "merged levels"],
)
def test_a_table_of_counts_is_its_people(x, y, counts):
    table = af.fit(x, y, weights=counts, family="binomial").coefficients()
    people = af.fit(np.repeat(x, counts), np.repeat(y, counts), family="binomial").coefficients()
    assert_allclose([table.estimate, table.std_error], [people.estimate, people.std_error], rtol=1e-5)


def test_whole_sampling_weights_are_not_counts():
    x, y = np.repeat([1, 0], 200), np.append(np.arange(200) < 100, np.arange(200) < 95)
    weights = np.random.default_rng(0).integers(500, 3000, 400)
    whole, scaled = (af.fit(x, y, weights=w, family="binomial").coefficients() for w in (weights, weights / 7))
    assert_allclose(whole.p_value, scaled.p_value)


def test_a_weighted_trials_average_is_that_of_its_repeated_rows():
    rng = np.random.default_rng(3)
    trial = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"]).assign(arm=np.arange(200) % 2)
    trial = trial.assign(y=trial.y + trial.arm * trial.x, count=1 + 9 * (trial.x > 0))
    repeated = af.trial_effects("y ~ x", trial.loc[trial.index.repeat(trial["count"])], "arm")
    assert_allclose(
        af.trial_effects("y ~ x", trial, "arm", weights="count").average.estimate, repeated.average.estimate
    )
