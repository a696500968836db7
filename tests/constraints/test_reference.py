import numpy as np
import pandas as pd
import pytest

import affinfer as af


def cohort(rng, n, p, strength=0.3, shared=0.9):
    """Three traits whose noise is mostly the outcome's, which is where a leak would show."""
    X, noise, beta = rng.normal(size=(n, p)), rng.normal(size=n), np.linspace(-1, 1, p) / np.sqrt(p)
    traits = strength * X[:, :3] + shared * noise[:, None] + np.sqrt(1 - shared**2) * rng.normal(size=(n, 3))
    return X, traits, X @ beta + noise, beta


@pytest.mark.parametrize(("n", "p", "strength"), [(200, 10, 0.5), (150, 30, 0.1), (50, 70, 0.5)])
def test_the_stated_error_is_not_too_small(n, p, strength):
    rng, squares = np.random.default_rng(0), []
    for _ in range(250):
        X, traits, y, beta = cohort(rng, n, p, strength)
        learned = af.Constraints.from_reference(X, traits, y)
        squares.append((learned.c - learned.A @ beta) ** 2 / learned.covariance.diagonal())
    assert 0.5 < np.mean(squares) < 1 + 3 * np.sqrt(2 / 250)


def test_intervals_cover_in_a_target_with_other_correlations(assert_covers):
    rng, covered, lengths = np.random.default_rng(1), [], []
    for _ in range(200):
        X, traits, y, beta = cohort(rng, 1000, 6, 0.5)
        target = rng.normal(size=(100, 6)) + rng.normal(size=(100, 1))
        fit = af.fit(target, target @ beta + rng.normal(size=100), af.Constraints.from_reference(X, traits, y))
        found = fit.coefficients([0, 1, 2])
        covered.append((found.conf_low < beta[:3]) & (beta[:3] < found.conf_high))
        lengths.append(found.pooled.std_error / found.alone.std_error)
    assert_covers(covered)
    assert np.mean(lengths) < 0.7


def test_units_and_the_order_of_rows_change_nothing():
    rng = np.random.default_rng(2)
    X, traits, y, _ = cohort(rng, 200, 5)
    units, order = np.geomspace(1e-6, 1e6, 5), rng.permutation(200)
    plain = af.Constraints.from_reference(X, traits, y)
    other = af.Constraints.from_reference((X * units)[order], traits[order] + 50, 10 * y[order])
    np.testing.assert_allclose(other.A, plain.A * units, rtol=1e-8)
    np.testing.assert_allclose(other.c, 10 * plain.c)
    np.testing.assert_allclose(other.covariance, 100 * plain.covariance)


def test_frames_keep_their_names_and_lose_incomplete_rows():
    X, traits, y, _ = cohort(np.random.default_rng(3), 100, 4)
    X[7, 2], traits[:, 1] = np.nan, 0.3
    frames = pd.DataFrame(X, columns=[*"abcd"]), pd.DataFrame(traits, columns=["u", "flat", "w"])
    learned = af.Constraints.from_reference(*frames, y)
    assert (learned.terms, learned.labels, learned.source["n_obs"]) == (tuple("abcd"), ("u", "w"), 99)
    assert "flat" in learned.notes[0]
    with pytest.raises(af.InputError, match="row 7, column 2"):
        af.Constraints.from_reference(X, traits, y)


def test_constraints_from_the_very_same_rows_are_dropped():
    X, traits, y, _ = cohort(np.random.default_rng(4), 5000, 4, strength=1)
    assert not af.fit(X, y, af.Constraints.from_reference(X, traits, y)).constraints_used


def test_scores_are_matched_by_name():
    weights = pd.DataFrame({"s": [1.0, 0.0], "t": [2.0, 1.0]}, index=["a", "b"])
    ld = pd.DataFrame([[0.5, 0.1], [0.1, 0.3]], index=["b", "a"], columns=["b", "a"])
    built = af.Constraints.from_scores(weights, ld, {"t": 0.2, "s": 0.1}, pd.Series({"t": 3.0, "s": 2.0}))
    np.testing.assert_allclose(built.A, [[0.3, 0.1], [0.7, 0.7]])
    assert (built.terms, built.c.tolist(), built.covariance.diagonal().tolist()) == (("a", "b"), [0.1, 0.2], [4, 9])


def test_scores_without_errors_are_still_estimated_and_can_be_taken_at_their_word():
    X, _, y, _ = cohort(np.random.default_rng(5), 300, 4)
    W, ld = np.eye(4)[:, :2], np.cov(X.T)
    wrong = af.Constraints.from_scores(W, ld, [2.0, 2.0])
    assert not af.fit(X, y, wrong).constraints_used
    exact = af.fit(X, y, af.Constraints(W.T @ ld, [2.0, 2.0]))
    np.testing.assert_allclose(af.fit(X, y, wrong, on_conflict="ignore").coef, exact.coef)


@pytest.mark.parametrize("bias", [0.5, 1, 1.5])
def test_scores_with_biases_too_small_to_detect_still_cover(bias, assert_covers):
    """Each of the ten is off by `bias` standard errors."""
    rng, covered = np.random.default_rng(0), []
    biased = af.Constraints.from_scores(np.eye(30)[:, :10], np.eye(30), np.full(10, bias / np.sqrt(400)))
    for _ in range(400):
        found = af.fit(rng.normal(size=(400, 30)), rng.normal(size=400), biased).coefficients(range(30))
        covered.append((found.conf_low < 0) & (found.conf_high > 0))
    assert_covers(covered)
    assert np.mean(covered, axis=0).min() > 0.88


def test_rows_in_another_order_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=list("abty"))
    shuffled = frame.sample(frac=1, random_state=0)
    for auxiliary, y in ((frame.t, shuffled.y), (shuffled.t, frame.y)):
        with pytest.raises(af.InputError, match="another order"):
            af.Constraints.from_reference(frame[["a", "b"]], auxiliary, y)
