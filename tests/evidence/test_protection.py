"""Under `on_conflict="protect"`, every answer keeps its level whatever the other study says."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import affinfer as af


def covers(found, truth):
    return (found.conf_low <= truth) & (truth <= found.conf_high)


def lengths(found):
    return (found.conf_high - found.conf_low) / (found.alone.conf_high - found.alone.conf_low)


def stated(c, error=0.01, terms=None):
    return af.Constraints(np.eye(len(c)), c, terms, covariance=error**2 * np.eye(len(c)))


def from_marginal(rng, beta, X, y):
    return af.Constraints.from_marginal(beta * np.sqrt(6000 / (1 + beta @ beta)) + rng.normal(size=12), 6000, X, y)


def from_reference(rng, beta, X, y):
    other = rng.normal(size=(1500, 12))
    return af.Constraints.from_reference(
        other, other + rng.normal(size=other.shape), other @ beta + rng.normal(size=1500)
    )


def from_scores(rng, beta, X, y):
    return af.Constraints.from_scores(np.eye(12), np.eye(12), beta + rng.normal(0, 0.01, 12), np.full(12, 0.01))


@pytest.mark.parametrize("learn", [from_marginal, from_reference, from_scores])
def test_an_effect_that_only_the_other_study_has_is_not_declared(learn, assert_rate):
    rng, declared, fooled, covered, ratios = np.random.default_rng(0), [], [], [], []
    theirs = np.resize([2.5, -1, 2, 0], 12) / np.sqrt(300)
    own = theirs * (np.arange(12) > 0)
    for _ in range(500):
        X = rng.normal(size=(300, 12))
        y = X @ own + rng.normal(size=300)
        found = af.fit(X, y, learn(rng, theirs, X, y)).coefficients(range(12))
        declared.append(found.p_value[0] < 0.05)
        fooled.append(found.pooled.p_value[0] < 0.05)
        covered.append(covers(found, own))
        ratios.append(lengths(found)[1:])
    assert_rate(declared, 0.05)
    assert_rate(covered, 0.95)
    assert np.mean(fooled) > 0.2
    assert 0.84 < np.mean(ratios) < 0.9


def few_rows(rng, beta):
    X = rng.normal(size=(12, 6))
    return {"X": X, "y": X @ beta + 0.2 * rng.normal(size=12), "vcov": "classical"}


def uneven_noise(rng, beta):
    X = rng.normal(size=(400, 6)) + rng.normal(size=(400, 1))
    return {"X": X, "y": X @ beta + X[:, 0] * rng.normal(size=400), "vcov": "HC3"}


def clustered(rng, beta):
    clusters = np.arange(400) // 8
    X = rng.normal(size=(400, 6)) + rng.normal(size=(50, 6))[clusters]
    y = X @ beta + rng.normal(size=400) + rng.normal(size=50)[clusters]
    return {"X": X, "y": y, "clusters": clusters, "vcov": "HC2"}


def logistic(rng, beta):
    X = rng.normal(size=(800, 6))
    return {"X": X, "y": 1.0 * (rng.random(800) < expit(X @ beta)), "family": "binomial"}


def wide(rng, beta):
    X = rng.normal(size=(100, 150))
    return {"X": X, "y": X[:, :6] @ beta + 0.5 * rng.normal(size=100)}


@pytest.mark.parametrize("design", [few_rows, uneven_noise, clustered, logistic, wide])
def test_every_kind_of_fit_covers_under_a_study_that_is_a_little_wrong(design, assert_rate):
    rng, beta, covered = np.random.default_rng(1), np.array([0.4, 0, -0.4, 0, 0.4, 0]), []
    wrong = stated(beta + np.array([0.15, 0.1, 0, 0, 0, -0.05]), terms=[f"x{j}" for j in range(6)])
    for _ in range(400):
        found = af.fit(constraints=wrong, on_conflict="protect", **design(rng, beta)).coefficients([0, 1, 2])
        covered.append(covers(found, beta[:3]))
    assert_rate(covered, 0.95)


def test_joint_tests_predictions_and_treatment_effects_are_protected(assert_rate):
    rng, beta, new = np.random.default_rng(2), np.array([0.0, 0.0, 0.3]), np.array([[3.0, 3.0, 0.0]])
    wrong, rejected, covered, shorter = stated(beta + np.array([0.15, 0.15, 0])), [], [], []
    for _ in range(500):
        X = rng.normal(size=(2, 100, 3))
        y = X @ beta + rng.normal(size=(2, 100))
        treated, control = af.fit(X[0], y[0], wrong, on_conflict="protect"), af.fit(X[1], y[1])
        rejected.append([test.p_value < 0.05 for test in (treated.test("x0 = x1 = 0"), treated.test_group([0, 1]))])
        answers = treated.predict(new), treated.linear("x0 + x1 - 1"), af.treatment_effect(treated, control, new)
        covered.append([covers(answer, truth)[0] for answer, truth in zip(answers, (0, -1, 0), strict=True)])
        right = (af.fit(X[arm], y[arm], stated(beta + 1e-9 * arm), on_conflict="protect") for arm in (0, 1))
        shorter.append(lengths(af.treatment_effect(*right, new)))
    for events in np.transpose(rejected):
        assert_rate(events, 0.05)
    for events in np.transpose(covered):
        assert_rate(events, 0.95)
    assert 0.84 < np.mean(shorter) < 0.9


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(150, 4))
    return X, X @ [0.5, -0.5, 0.3, 0.8] + rng.normal(size=150)


def test_the_usual_columns_are_the_datas_own_and_the_pooled_are_those_of_drop(data):
    learned = af.Constraints.from_scores(np.eye(4), np.eye(4), [0.4, -0.4, 0.5, 0.7], np.full(4, 0.05))
    fit, trusting = pickle.loads(pickle.dumps(af.fit(*data, learned))), af.fit(*data, learned, on_conflict="drop")
    table, plain = fit.coefficients().to_pandas(), af.fit(*data).coefficients().to_pandas()
    assert_allclose(table[["estimate", "std_error"]], plain[["estimate", "std_error"]])
    assert_allclose(
        table[["estimate_pooled", "std_error_pooled"]], trusting.coefficients().to_pandas()[["estimate", "std_error"]]
    )
    assert_allclose(fit.coef, trusting.coef)
    assert_allclose(fit.quadratic().pooled.estimate, trusting.quadratic().estimate)
    assert_allclose(fit.quadratic().conf_low, af.fit(*data).quadratic().conf_low)
    assert trusting.coefficients().pooled is None
    assert af.fit(*data, stated([0.4, -0.4, 0.5, 0.7], 0.05)).pooled is None


def test_each_study_gets_its_own_verdict(data):
    good, bad = stated([0.5, -0.5, 0.3, 0.8], 0.05), stated([-0.5, 0.5, -0.3, -0.8], 0.05)
    learned = bad.replace(source={"method": "reference cohort", "name": "turned"})
    for other in (bad, learned):
        fit = af.fit(*data, [other, good])
        assert [verdict.used for verdict in fit.verdicts] == [False, True]
        assert_allclose(fit.coef, af.fit(*data, good).coef)
        assert_allclose(fit.coefficients().estimate, af.fit(*data, good).coefficients().estimate)
    assert fit.verdicts[0].reversed
    assert "turned: Q(4, 145)" in str(fit) and "look reversed" in " ".join(str(fit).split())


def test_a_learned_study_never_displaces_a_stated_one(data):
    own = af.fit(*data).coef[0]
    known, other = (stated([own + gap], 0.002, ["x0"]) for gap in (0.03, -0.03))
    expected = af.fit(*data, known).coefficients().std_error
    for learned in (other, known):
        fit = af.fit(*data, [learned.replace(source={"method": "reference cohort"}), known])
        assert_allclose(fit.coefficients().std_error, expected)


def test_reversed_signs_are_not_pooled_even_among_many_null_terms():
    rng, beta = np.random.default_rng(8), np.pad([0.12] * 3, (0, 97))
    X = rng.normal(size=(900, 100))
    y = X @ beta + rng.normal(size=900)
    fit = af.fit(X, y, af.Constraints.from_marginal(-beta * 200 + rng.normal(size=100), 40_000, X, y))
    assert fit.verdicts[0].reversed and fit.compatibility.p_value > 0.001
    assert_allclose(fit.coef, fit.alone.coef)
    assert "Pooled with" not in str(fit)


def test_z_scores_give_no_prior_where_the_rows_correlations_are_noise(data):
    learned = af.Constraints.from_marginal([40, -40, 24, 64], 15_000, *data)
    found = af.fit(*data, learned, method="ridge", design_cov=np.eye(4)).coefficients()
    assert_allclose(found.conf_low, found.alone.conf_low)


def test_a_study_counts_once_in_any_order(data):
    names, A = np.array([f"x{j}" for j in range(4)]), np.random.default_rng(4).normal(size=(3, 4))
    c, covariance, rows, columns = A @ [0.5, -0.5, 0.3, 0.8], 0.01 * (1 + np.eye(3)), [2, 0, 1], [3, 1, 0, 2]
    study = af.Constraints(A, c, covariance=covariance)
    again = af.Constraints(A[rows][:, columns], c[rows], names[columns], covariance=covariance[np.ix_(rows, rows)])
    part = af.Constraints(A[:2], c[:2], covariance=covariance[:2, :2])
    assert_allclose(
        af.fit(*data, [part, study, again]).coefficients().std_error, af.fit(*data, study).coefficients().std_error
    )


def test_a_study_that_two_fits_share_is_a_covariance():
    """The second fit has one more row of the study, and has them in another order."""
    rng, beta, new = np.random.default_rng(5), np.array([0.5, -0.5, 0.3]), np.array([[1.0, 2.0, -1.0]])
    X, covariance = rng.normal(size=(2, 60, 3)), 0.01 * (1 + np.eye(3))
    y, rows = X @ beta + rng.normal(size=(2, 60)), ([0, 1], [2, 1, 0])
    fits, gains, own = [], [], 0.0
    for arm, kept in enumerate(rows):
        known = af.Constraints(np.eye(3)[kept], beta[kept], covariance=covariance[np.ix_(kept, kept)])
        fits.append(af.fit(X[arm], y[arm], known, intercept=False, on_conflict="ignore"))
        data, weighted = X[arm].T @ X[arm] / fits[arm].sigma ** 2, known.A.T @ np.linalg.inv(known.covariance)
        along = new[0] @ np.linalg.inv(data + weighted @ known.A)
        gains.append(along @ weighted @ known.A)
        own += along @ data @ along
    expected = own + (gains[0] - gains[1]) @ covariance @ (gains[0] - gains[1])
    assert af.treatment_effect(*fits, new).std_error[0] ** 2 == pytest.approx(expected)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_trial_is_protected_in_both_arms(family, assert_rate):
    rng, covered = np.random.default_rng(6), []
    wrong, at = stated([0.7, 0.2], terms=["a", "b"]), pd.DataFrame({"a": [1.0], "b": [1.0]})
    for _ in range(250):
        trial = pd.DataFrame({"a": rng.normal(size=300), "b": rng.normal(size=300), "arm": np.arange(300) % 2})
        mean = 0.5 * trial.a + 0.3 * trial.arm * trial.b
        trial["y"] = mean + rng.normal(size=300) if family == "gaussian" else 1.0 * (rng.random(300) < expit(mean))
        found = af.trial_effects("y ~ a + b", trial, "arm", at, constraints=wrong, on_conflict="protect", family=family)
        truth = 0.3 if family == "gaussian" else expit(0.8) - expit(0.5)
        covered.append([covers(answer, truth)[0] for answer in (found.individual, found.average)])
    for events in np.transpose(covered):
        assert_rate(events, 0.95)
    assert found.average.pooled.std_error < found.average.std_error


@pytest.mark.parametrize("doubt", ["1.0", "null"])
def test_files_of_version_1_are_protected(doubt, tmp_path, data):
    text = (Path(__file__).parents[1] / "constraints" / "version_1.json").read_text("utf-8")
    (tmp_path / "old.json").write_text(text.replace('"doubt": 1.0', f'"doubt": {doubt}'), "utf-8")
    old = af.Constraints.read(tmp_path / "old.json")
    fit = af.fit(pd.DataFrame(data[0][:, :2], columns=old.terms), data[1] + 0.5 * data[0][:, 1], old)
    assert fit.pooled is not None
    assert (fit.verdicts[0].widening >= 1) == (doubt == "1.0")


def test_correlated_z_scores_may_outnumber_the_rows(assert_rate):
    rng, beta, covered, errors = np.random.default_rng(7), np.pad([1.5], (0, 199)), [], []
    R = 0.5 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    root = np.linalg.cholesky(R)
    for _ in range(60):
        X = rng.normal(size=(100, 200)) @ root.T
        y, r = X @ beta + rng.normal(size=100), R @ beta / np.sqrt(3.25) + root @ rng.normal(size=200) / 200
        found = af.fit(
            X, y, af.Constraints.from_marginal(200 * r / np.sqrt(1 - r**2), 40_000, X, y), vcov="classical"
        ).coefficients(range(20))
        covered.append(covers(found, beta[:20]))
        errors.append([np.sum((each.estimate - beta[:20]) ** 2) for each in (found.pooled, found.alone)])
    assert_rate(covered, 0.95)
    assert np.divide(*np.mean(errors, axis=0)) < 0.8


def test_a_study_and_its_own_file_count_once(tmp_path):
    rng = np.random.default_rng(8)
    X, reference = rng.normal(size=(100, 4)), rng.normal(size=(1000, 4))
    noisy = reference + rng.normal(size=reference.shape)
    study = af.Constraints.from_reference(reference, noisy, reference[:, 0] + rng.normal(size=1000))
    study.write(tmp_path / "study.json")
    y = X[:, 0] + rng.normal(size=100)
    both = af.fit(X, y, [af.Constraints.read(tmp_path / "study.json"), study])
    assert len(both.verdicts) == 1
    assert np.array_equal(both.coef, af.fit(X, y, study).coef)
