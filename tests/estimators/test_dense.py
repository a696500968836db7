"""What oracle, ridge, polynomial and moments have in common: coverage, invariances and awkward data."""

import pickle

import numpy as np
import pytest
from scipy.linalg import cholesky, toeplitz
from scipy.special import expit

import affinfer as af

KNOWN = ["oracle", "ridge", "moments"]
EVERY = [*KNOWN, "polynomial"]


def draw(method, rng, n=200, p=12, beta=None):
    cov = toeplitz(0.2 ** np.arange(p))
    beta = np.cos(np.arange(p)) / np.sqrt(p) if beta is None else beta
    X = rng.normal(size=(n, p)) @ cholesky(cov) + 1
    mean = (X - 1) @ beta - 0.5
    y = 1.0 * (rng.random(n) < expit(mean)) if method == "moments" else mean + rng.normal(size=n)
    return X, y, cov, np.append(-0.5 - beta.sum(), beta)


def fit(method, X, y, cov, constraints=None, **keywords):
    known = {"spectrum": (0.6, 1.6)} if method == "polynomial" else {"design_cov": cov}
    family = "binomial" if method == "moments" else "gaussian"
    return af.fit(X, y, constraints, method=method, family=family, **(known | keywords))


def table(result):
    inference = result.coefficients()
    return np.array([inference.estimate, inference.std_error])


@pytest.mark.parametrize(
    ("method", "kind"),
    [*((m, k) for m in KNOWN for k in ("none", "exact", "estimated")), ("polynomial", "exact")],
)
def test_intervals_cover(method, kind, assert_covers):
    rng = np.random.default_rng(0)
    n, p = (250, 40) if method == "moments" else (50, 60)
    beta = np.append(1.2, rng.normal(size=p - 1) * 0.7 / np.sqrt(p))  # One coefficient has most of the signal.
    A = rng.normal(size=(p // 2, p))
    covered, lengths, errors, stated = [], [], [], []
    for _ in range(250):
        X, y, cov, truth = draw(method, rng, n, p, beta)
        constraints = {
            "none": None,
            "exact": af.Constraints(A, A @ beta),
            "estimated": af.Constraints(A, A @ beta + rng.normal(size=len(A)), covariance=np.eye(len(A))),
        }[kind]
        inference = fit(method, X, y, cov, constraints).coefficients()
        covered.append((inference.conf_low <= truth) & (truth <= inference.conf_high))
        errors.append(inference.estimate - truth)
        stated.append(inference.std_error)
        lengths.append(inference.std_error / inference.alone.std_error if kind == "estimated" else 0)
    covered = np.array(covered)
    for column in covered.T[:2]:
        assert_covers(column, most=1 if method == "polynomial" else None)
    assert covered.mean() > 0.935
    assert method == "polynomial" or covered.mean() < 0.975
    assert np.median(lengths) < 0.95
    # The polynomial's intervals add a worst case to a jackknife, and so are cautious.
    assert np.median(np.median(stated, axis=0) / np.std(errors, axis=0)) < (3 if method == "polynomial" else 1.15)


@pytest.mark.parametrize("method", ["oracle", "ridge", "polynomial"])
def test_the_outcome_may_have_any_units(method):
    X, y, cov, _ = draw(method, np.random.default_rng(1), 40, 50)
    one, ten = (fit(method, X, k * y, cov, af.Constraints(np.ones(50), k)) for k in (1, 10))
    assert table(ten) == pytest.approx(10 * table(one), rel=1e-7)
    assert ten.sigma == pytest.approx(10 * one.sigma)
    assert one.coef.sum() == pytest.approx(1)


@pytest.mark.parametrize("method", EVERY)
def test_columns_may_have_any_units_means_and_order(method):
    rng = np.random.default_rng(2)
    X, y, cov, _ = draw(method, rng)
    units = np.ones(12) if method == "polynomial" else np.logspace(-6, 6, 12)
    rows = rng.permutation(len(y))
    moved = fit(method, ((X + 1e6) * units)[rows, ::-1], y[rows], (cov * np.outer(units, units))[::-1, ::-1])
    assert table(moved)[:, :0:-1] * units == pytest.approx(table(fit(method, X, y, cov))[:, 1:], rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("method", EVERY)
def test_no_freedom_and_one_predictor(method, intercept):
    X, y, cov, truth = draw(method, np.random.default_rng(3), p=4)
    known = fit(method, X - 1, y, cov, af.Constraints(cov, cov @ truth[1:]), intercept=intercept)
    assert known.coef == pytest.approx(truth[1:])
    assert not table(known)[1, intercept:].any()
    assert table(known.unconstrained) == pytest.approx(table(fit(method, X - 1, y, cov, intercept=intercept)))
    assert (table(fit(method, X[:, :1] - 1, y, cov[:1, :1], intercept=intercept))[1] > 0).all()


@pytest.mark.parametrize("method", EVERY)
def test_identical_columns_identify_only_their_sum(method):
    X, y, cov, _ = draw(method, np.random.default_rng(4), p=4)
    twice = [0, 1, 2, 3, 0]
    result = fit(
        method,
        X[:, twice],
        y,
        cov[np.ix_(twice, twice)],
        **({"spectrum": (0.6, 2.4)} if method == "polynomial" else {}),
    )
    assert np.isnan(table(result)[0]).tolist() == [False, True, False, False, False, True]
    total, single = result.linear([1, 0, 0, 0, 1]), table(fit(method, X, y, cov))[:, 1]
    assert total.estimate[0] == pytest.approx(single[0], abs=0.05 if method == "polynomial" else 1e-9)
    pinned = fit(method, X[:, twice], y, cov[np.ix_(twice, twice)], af.Constraints([1, 0, 0, 0, -1], 0))
    assert method == "polynomial" or table(pinned)[:, 1] == pytest.approx(single / 2)


@pytest.mark.parametrize("method", KNOWN)
def test_constraints_reach_the_intercept(method):
    X, y, cov, _ = draw(method, np.random.default_rng(5), p=4)
    names = fit(method, X, y, cov).terms
    result = fit(method, X, y, cov, [f"Intercept + {names[1]} = 0.25", f"Intercept - {names[2]} = -1"])
    assert result.intercept + result.coef[0] == pytest.approx(0.25)
    assert result.intercept - result.coef[1] == pytest.approx(-1)
    assert result.linear(f"{names[1]} + {names[2]}").std_error[0] == 0


@pytest.mark.parametrize("method", EVERY)
def test_an_intercept_alone_pickling_and_printing(method):
    X, y, cov, _ = draw(method, np.random.default_rng(6), p=3)
    level = fit(method, np.ones_like(X), y, cov).intercept
    assert (expit(level) if method == "moments" else level) == pytest.approx(y.mean())
    result = fit(method, X, y, cov, af.Constraints([1, 1, 0], 0.5))
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.parametrize("method", EVERY)
def test_rows_that_contradict_what_was_stated_are_refused(method):
    X, y, cov, _ = draw(method, np.random.default_rng(7))
    with pytest.raises(af.InputError, match="units of X"):
        fit(method, 10 * X, y, cov)
    with pytest.raises(af.InputError, match="mean zero"):
        fit(method, X + 1, y, cov, intercept=False)
    if method != "polynomial":
        with pytest.raises(af.InputError, match="singular"):
            fit(method, X, y, np.cov(X[:8].T))


def test_oracle_is_the_published_formula():
    rng = np.random.default_rng(8)
    X, y, cov, _ = draw("oracle", rng, 30, 40)
    X, A, c = X - 1, rng.normal(size=(5, 40)), rng.normal(size=5)
    terms = (X * y[:, None]) @ np.linalg.inv(cov) @ (np.eye(40) - np.linalg.pinv(A) @ A)
    mean = terms.mean(axis=0)
    expected = [mean + np.linalg.pinv(A) @ c, np.sqrt(terms.var(axis=0, ddof=1) / 30 + 31 * (mean / 30) ** 2)]
    assert table(fit("oracle", X, y, cov, af.Constraints(A, c), intercept=False)) == pytest.approx(np.array(expected))


def test_ridge_becomes_least_squares_when_the_noise_is_small():
    rng = np.random.default_rng(9)
    X, y, cov, _ = draw("ridge", rng, 400, 6, 1000 * np.arange(6.0))
    constraints = af.Constraints([1, 1, 0, 0, 0, 0], 1000)
    ridge, classical = fit("ridge", X, y, cov, constraints), af.fit(X, y, constraints)
    assert ridge.coef == pytest.approx(classical.coef, abs=1e-3)
    assert ridge.sigma == pytest.approx(classical.sigma, rel=0.01)
    assert table(ridge)[1] == pytest.approx(table(classical)[1], rel=0.15)


def test_ridge_is_the_default_and_halves_the_oracles_error():
    rng = np.random.default_rng(10)
    beta = rng.normal(5, np.sqrt(5), 300)
    X = rng.normal(size=(200, 300))
    data = X, X @ beta + rng.normal(size=200), af.Constraints(np.eye(300)[:30], beta[:30])
    ridge, oracle = (af.fit(*data, design_cov=np.eye(300), method=method) for method in ("auto", "oracle"))
    assert ridge.method == "ridge"
    assert np.sum((table(ridge)[0, 1:] - beta) ** 2) < np.sum((oracle.coef - beta) ** 2) / 2


def test_moments_is_consistent_for_a_rare_outcome():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(200_000, 2))
    y = 1.0 * (rng.random(len(X)) < expit(-3 + X @ [1.5, -0.5]))
    estimate, error = table(fit("moments", X, y, np.eye(2)))
    assert (np.abs(estimate - [-3, 1.5, -0.5]) < 3.5 * error).all()
    assert error.max() < 0.04


def test_moments_says_when_the_size_is_unbounded():
    X = np.random.default_rng(12).normal(size=(300, 5))
    result = fit("moments", X, 1.0 * (X[:, 0] > 0), np.eye(5))
    assert np.isfinite(result.coef).all()
    assert np.isinf(result.coefficients().conf_high).all()
    assert "no upper bound" in " ".join(str(result).split())


def test_ridge_learns_nothing_from_copies_of_its_rows():
    X, y, cov, _ = draw("ridge", np.random.default_rng(13), 30, 40)
    assert table(fit("ridge", np.vstack([X, X]), np.tile(y, 2), cov)) == pytest.approx(table(fit("ridge", X, y, cov)))


@pytest.mark.parametrize("method", ["oracle", "ridge"])
def test_explained_variance_covers(method, assert_covers):
    """With so weak a signal the interval is cautious, as it must cover a form of zero. Its length is bounded."""
    rng, found = np.random.default_rng(14), []
    for _ in range(300):
        X, y, cov, truth = draw(method, rng, 50, 60)
        form = fit(method, X, y, cov).quadratic()
        found.append((form.conf_low[0], form.conf_high[0], form.estimate[0], form.std_error[0]))
    (low, high, estimate, error), truth = np.transpose(found), truth[1:] @ cov @ truth[1:]
    assert_covers((low <= truth) & (truth <= high), most=1)
    assert error.mean() / estimate.std() == pytest.approx({"oracle": 3.5, "ridge": 2.05}[method], rel=0.08)


@pytest.mark.parametrize("method", ["oracle", "ridge"])
def test_a_large_joint_test_keeps_its_size(method, assert_covers):
    rng, kept = np.random.default_rng(15), []
    for _ in range(500):
        X, y, cov, truth = draw(method, rng, 50, 60)
        kept.append(fit(method, X, y, cov).test(af.Constraints(np.eye(60)[:30], truth[1:31])).p_value > 0.05)
    assert_covers(kept, most=0.995)
