import numpy as np
import pandas as pd
import pytest

import affinfer as af

P = 12
ROOT = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(np.arange(P), np.arange(P))))
BETA = np.array([0.2, 0, 0, 0.1, 0, -0.15, 0, 0, 0.2, 0, 0, 0.05])


def draw(rng, n, spread=1.0, beta=BETA):
    X = rng.normal(size=(n, P)) @ ROOT.T * spread
    return X, X @ beta + rng.normal(size=n)


def z_scores(X, y):
    r = np.corrcoef(X.T, y)[-1, :-1]
    return r * np.sqrt((len(y) - 2) / (1 - r**2))


def usual(rng, X, y):
    return af.Constraints.from_marginal(z_scores(*draw(rng, 3000)), 3000, X, y)


def overlapping(rng, X, y):
    others, outcomes = draw(rng, 400)
    return af.Constraints.from_marginal(
        z_scores(np.vstack([X, others]), np.append(y, outcomes)), 700, X, y, overlap=300
    )


def other_spreads(rng, X, y):
    spread = np.tile([0.6, 1.3], P // 2)
    return af.Constraints.from_marginal(z_scores(*draw(rng, 3000, spread)), 3000, X, y, sd_reference=spread)


def patchy(rng, X, y):
    others, outcomes = draw(rng, 3000)
    size = np.tile([3000, 1000, 3000], P // 3)
    z = np.where(size == 3000, z_scores(others, outcomes), z_scores(others[:1000], outcomes[:1000]))
    z[0] = np.nan
    return af.Constraints.from_marginal(z, size, X, y)


def unadjusted(rng, X, y):
    others, outcomes = draw(rng, 6000)
    return af.Constraints.from_marginal(z_scores(others, outcomes + rng.normal(size=6000)), 6000, X, y)


def other_effects(rng, X, y):
    return af.Constraints.from_marginal(z_scores(*draw(rng, 3000, beta=-BETA)), 3000, X, y)


@pytest.mark.parametrize(
    ("outside", "most_error"),
    [(usual, 0.4), (overlapping, 0.65), (other_spreads, 0.6), (patchy, 0.9), (unadjusted, 0.5), (other_effects, 1.05)],
)
def test_intervals_cover_and_the_error_falls(outside, most_error, assert_covers):
    rng, covered, errors = np.random.default_rng(0), [], []
    for _ in range(200):
        X, y = draw(rng, 300)
        fit = af.fit(X, y, outside(rng, X, y))
        found = fit.coefficients(range(P))
        covered.append((found.conf_low < BETA) & (found.conf_high > BETA))
        errors.append([np.sum((f.coef - BETA) ** 2) for f in (fit, fit.alone)])
    assert_covers(covered)
    assert np.mean(covered, axis=0).min() > 0.88
    assert np.divide(*np.mean(errors, axis=0)) < most_error


def test_many_columns_do_not_inflate_the_effects():
    """Uncorrected, the inverse of the target's correlations would make these two thirds too large."""
    rng, beta, slopes = np.random.default_rng(1), np.full(80, 0.04), []
    for _ in range(40):
        X = rng.normal(size=(200, 80))
        y = X @ beta + rng.normal(size=200)
        built = af.Constraints.from_marginal(1000 * beta / np.sqrt(1 + beta @ beta), 1e6, X, y)
        slopes.append(np.linalg.lstsq(built.A, built.c)[0].mean() / 0.04)
    assert np.mean(slopes) == pytest.approx(1, abs=0.06)


def test_one_wrong_sign_is_named_and_costs_only_its_own_constraint():
    rng = np.random.default_rng(2)
    z, (X, y) = pd.Series(z_scores(*draw(rng, 20_000)), [*"abcdefghijkl"]), draw(rng, 1000)
    X = pd.DataFrame(X, columns=z.index)
    z["i"] *= -1
    built = af.Constraints.from_marginal(z[::-1], 20_000, X, y)
    assert set(built.terms) - set(built.labels) == {"i"}
    assert built.notes[0].endswith(": i.")
    assert af.fit(X, y, built).constraints_used


def test_units_change_nothing_and_twins_stay_unidentified():
    rng = np.random.default_rng(3)
    z, (X, y) = z_scores(*draw(rng, 5000)), draw(rng, 400)
    z, X, sd = np.append(z, z[-1]), np.column_stack([X, X[:, -1]]), np.append(np.ones(P), 1.02)
    units = np.geomspace(1e-6, 1e6, P + 1)
    plain = af.fit(X, y, af.Constraints.from_marginal(z, 5000, X, y, sd_reference=sd)).coefficients(range(P + 1))
    X, y = X * units, 10 * y
    scaled = af.fit(X, y, af.Constraints.from_marginal(z, 5000, X, y, sd_reference=sd * units))
    np.testing.assert_allclose(scaled.coefficients(range(P + 1)).estimate * units / 10, plain.estimate, rtol=1e-6)
    assert np.isnan(plain.estimate).tolist() == [False] * (P - 1) + [True, True]


@pytest.mark.parametrize(
    ("n", "changes", "message"),
    [
        (50, {"z": np.ones(3)}, "12 are needed"),
        (50, {"z": np.full(P, np.inf)}, "inf"),
        (50, {"z": np.full(P, np.nan)}, "usable z-score"),
        (50, {"n_reference": 0}, "positive"),
        (50, {"sd_reference": -np.ones(P)}, "positive"),
        (50, {"overlap": 51}, "overlap"),
        (50, {"overlap": 50, "n_reference": 50}, "overlap"),
    ],
)
def test_refusals(n, changes, message):
    X, y = draw(np.random.default_rng(4), n)
    with pytest.raises(af.InputError, match=message):
        af.Constraints.from_marginal(**{"z": np.ones(P), "n_reference": 1000, "X": X, "y": y} | changes)
