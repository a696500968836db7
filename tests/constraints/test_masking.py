"""Try to work out one person's values from the files that the Python methods write, and measure the cost."""

import pickle
import re

import numpy as np
import pytest

import affinfer as af
from affinfer.constraints import masking

ROUTES = ["reference", "scores", "marginal"]


@pytest.fixture
def filed(tmp_path):
    def through_a_file(constraints):
        constraints.write(tmp_path / "c.json")
        return af.Constraints.read(tmp_path / "c.json")

    return through_a_file


def cohort(rng, n=500, p=30, noise=1.0):
    X, beta = rng.binomial(2, 0.3, (n, p)).astype(float), np.linspace(-1, 1, p) * np.sqrt(2 / p)
    traits = X @ np.cos(np.outer(np.arange(p), [1, 2, 3])) * np.sqrt(4 / p) + rng.normal(size=(n, 3))
    return X, traits, X @ beta + noise * rng.normal(size=n), beta


def learn(route, X, traits, y):
    p = X.shape[1]
    if route == "reference":
        return af.Constraints.from_reference(X, traits, y)
    if route == "scores":
        return af.Constraints.from_scores(weights(p), np.cov(X.T, bias=True), [0.1, 0.2, 0.3], [0.02] * 3)
    return af.Constraints.from_marginal(np.linspace(-2, 2, p), 20_000, X, y)


def weights(p):
    return np.sin(np.outer(np.arange(p), [1, 2, 3]))


def correlation(guesses, truths):
    return abs(np.corrcoef(np.ravel(guesses), np.ravel(truths))[0, 1])


@pytest.mark.parametrize("kind", ["one carrier", "near twins"])
@pytest.mark.parametrize("route", ["scores", "marginal"])
def test_one_file_does_not_give_the_person_whom_some_columns_pick_out(filed, route, kind):
    rng, exact, masked, truths = np.random.default_rng(0), [], [], []
    for _ in range(60):
        X, traits, y, _ = cohort(rng)
        X[:, 1] = X[:, 0] * (kind == "near twins")
        X[0, 1] += 1
        learned, person = learn(route, X, traits, y), X[0] - X.mean(axis=0)
        truths.append(person @ weights(30) if route == "scores" else person[2:])
        for guesses, each in ((exact, learned), (masked, filed(learned))):
            guesses.append((each.A[:, 1] - each.A[:, 0] * (kind == "near twins"))[-len(truths[0]) :])
    assert correlation(exact, truths) > 0.6
    assert correlation(masked, truths) < 0.3


def test_a_reference_file_does_not_give_the_row_of_someone_who_dominates_a_score(filed):
    rng, exact, masked, truths = np.random.default_rng(1), [], [], []
    for _ in range(20):
        X, traits, y, _ = cohort(rng)
        X[0, 0] = 1e4
        learned = af.Constraints.from_reference(X, X[:, 0] + 0.1 * traits[:, 0], y)
        truths.append((X[0] - X.mean(axis=0))[1:])
        exact.append(learned.A[0, 1:])
        masked.append(filed(learned).A[0, 1:])
    assert correlation(exact, truths) > 0.95
    assert correlation(masked, truths) < 0.4


@pytest.mark.parametrize("route", ROUTES)
def test_two_files_one_person_apart_do_not_give_that_persons_row(filed, route):
    rng, exact, masked = np.random.default_rng(2), [], []
    for _ in range(30):
        X, traits, y, _ = cohort(rng)
        X += rng.binomial(2, 0.3, (500, 1))
        pair = learn(route, X, traits, y), learn(route, X[:-1], traits[:-1], y[:-1])
        for found, (whole, fewer) in ((exact, pair), (masked, map(filed, pair))):
            sums = [each.A * each.A.diagonal()[:, None] if route == "marginal" else each.A for each in (whole, fewer)]
            guess = np.linalg.svd(sums[0] - sums[1])[2][0]
            found.append(correlation(guess, X[-1]))
    assert route == "reference" or np.mean(exact) > 0.6  # New folds already blur a reference's scores.
    assert np.mean(masked) < 0.25  # A guess at random gives 0.15.


def test_two_files_do_not_give_the_outcome_of_someone_whose_row_is_known(filed):
    rng, found = np.random.default_rng(3), {"exact": [], "masked": []}
    for _ in range(150):
        X, traits, y, _ = cohort(rng, p=5)
        order = np.argsort(y)
        X, traits, y = X[order], traits[order], y[order]
        other = np.append(y[:-1], y[-1] + (change := rng.exponential()))
        pair = [af.Constraints.from_reference(X, traits, each) for each in (y, other)]
        direction = np.linalg.solve(pair[0].covariance, pair[1].c - pair[0].c) / change
        for key, (before, after) in (("exact", pair), ("masked", map(filed, pair))):
            found[key].append(
                (direction @ (after.c - before.c) / (direction @ (pair[1].c - pair[0].c)) * change, change)
            )
    errors = {key: np.median(np.abs(np.diff(pairs))) for key, pairs in found.items()}
    assert errors["exact"] < 1e-6
    assert errors["masked"] > 2  # The outcome's noise is 1, so the guess is worse than none.


@pytest.mark.parametrize("signal", [0.15, 1])
def test_two_files_do_not_give_the_traits_of_someone_whose_row_is_known(signal):
    """The person's traits help to fit everyone else's scores, which counts most where the scores are weak."""
    rng, exact, masked, truths = np.random.default_rng(9), [], [], []
    for _ in range(80):
        X, traits, y, _ = cohort(rng, 2000)
        traits = signal * traits + rng.normal(size=traits.shape)
        truths.append(rng.normal(size=3))
        other = np.vstack([traits[:-1], traits[-1] + truths[-1]])
        before, after = (af.Constraints.from_reference(X, each, y) for each in (traits, other))
        exact.append((after.A - before.A) @ (X[-1] - X.mean(axis=0)))
        masked.append((after.masked().A - before.masked().A) @ (X[-1] - X.mean(axis=0)))
    assert correlation(exact, truths) > 0.8
    assert correlation(masked, truths) < 0.45


@pytest.mark.parametrize(
    ("n", "p", "noise", "longest"), [(2000, 30, 1, 1.04), (2000, 10, 0.01, 1.04), (500, 60, 1, 1.15), (60, 80, 1, 3)]
)
def test_masked_reference_constraints_are_honest_and_nearly_as_precise(n, p, noise, longest):
    rng, squares, lengths = np.random.default_rng(4), [], []
    for _ in range(150):
        X, traits, y, beta = cohort(rng, n, p, noise)
        exact = af.Constraints.from_reference(X, traits, y)
        masked = exact.masked()
        gap = masked.c - masked.A @ beta
        squares.append(gap @ np.linalg.solve(masked.covariance, gap) / 3)
        lengths.append(np.sqrt(masked.covariance.diagonal() / exact.covariance.diagonal()))
    assert (0.8 if n > p else 0.5) < np.mean(squares) < 1.2
    assert 1 < np.mean(lengths) < longest


def test_masked_marginal_constraints_cover_and_keep_their_gain(assert_covers):
    rng, covered, lengths = np.random.default_rng(5), [], []
    for _ in range(100):
        X, _, y, beta = cohort(rng, 1000, 20)
        r = beta * np.sqrt(0.42 / (1 + 0.42 * beta @ beta))
        exact = af.Constraints.from_marginal(r / np.sqrt(1 - r**2) * 200 + rng.normal(size=20), 40_000, X, y)
        plain, found = (af.fit(X, y, each).coefficients(range(20)).pooled for each in (exact, exact.masked()))
        covered.append((found.conf_low < beta) & (beta < found.conf_high))
        lengths.append(found.std_error / plain.std_error)
    assert_covers(covered)
    assert np.mean(lengths) < 1.1


@pytest.mark.parametrize("route", ROUTES)
def test_a_file_has_few_digits_and_is_the_same_on_every_run(filed, tmp_path, route):
    X, traits, y, _ = cohort(np.random.default_rng(6))
    X[:, 3] = 7
    read = filed(learn(route, X, traits, y))
    text = (tmp_path / "c.json").read_text()
    assert max(len(number.replace(".", "").strip("0")) for number in re.findall(r"\d+\.\d+", text)) <= 5
    assert read.learned_by
    for again in (read, pickle.loads(pickle.dumps(learn(route, X[::-1], traits[::-1], y[::-1])))):
        filed(again)
        assert (tmp_path / "c.json").read_text() == text


def test_changed_numbers_are_never_written_unmasked(filed):
    learned = learn("reference", *cohort(np.random.default_rng(7))[:3])
    np.testing.assert_array_equal(filed(learned.replace(notes=["mine"])).A, learned.masked().A)
    with pytest.raises(af.InputError, match=r"masked\(\) first"):
        filed(learned.replace(covariance=2 * learned.covariance))
    assert filed(learned.masked().replace(c=[1, 2, 3])).c.tolist() == [1, 2, 3]


@pytest.mark.parametrize("nearness", [1, 1e-2, 1e-4])
def test_rounding_a_covariance_moves_no_combinations_variance(nearness):
    rng = np.random.default_rng(8)
    root = (rng.normal(size=40) + np.sqrt(nearness) * rng.normal(size=(8, 40))) * np.geomspace(1e-8, 1e8, 8)[:, None]
    whiten = np.linalg.inv(np.linalg.cholesky(root @ root.T))
    ratios = np.linalg.eigvalsh(whiten @ masking.rounded_covariance(root @ root.T) @ whiten.T)
    np.testing.assert_allclose(ratios, 1, atol=0.015)
