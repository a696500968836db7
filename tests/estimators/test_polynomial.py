from itertools import permutations

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial

import affinfer as af
from affinfer.kernels.inverse_series import inverse_series, sweep


def powers_of_sigma(low, high, degree):
    """The same polynomial by another route: it interpolates 1/x at Chebyshev's nodes."""
    return Chebyshev.interpolate(lambda x: 1 / x, degree, domain=[low, high]).convert(kind=Polynomial).coef


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_equals_the_complete_u_statistic(degree):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 8)), rng.normal(size=6)

    def chain(rows):
        vector = y[rows[0]] * X[rows[0]]
        for row in rows[1:]:
            vector = X[row] * (X[row] @ vector)
        return vector

    statistics = [np.mean([chain(r) for r in permutations(range(6), k + 1)], axis=0) for k in range(degree + 1)]
    result = af.fit(X, y, method="polynomial", spectrum=(0.5, 2), degree=degree, intercept=False)
    assert result.coef == pytest.approx(powers_of_sigma(0.5, 2, degree) @ statistics)


@pytest.mark.parametrize(("low", "high", "degree"), [(0.5, 2, 3), (0.01, 50, 12), (1, 1, 2), (0.999, 1.001, 12)])
def test_the_bound_is_the_largest_error(low, high, degree):
    series, bound = inverse_series(low, high, degree)
    x = np.linspace(low, high, 2001) / ((low + high) / 2)
    assert np.abs(1 - x * Polynomial(series)(x - 1)).max() == pytest.approx(bound, abs=1e-10)


def test_the_jackknife_equals_refitting():
    rng = np.random.default_rng(1)
    blocks = [(rng.normal(size=(3, 5)), rng.normal(size=3)) for _ in range(7)]
    series, order = inverse_series(1, 3, 3)[0], rng.permutation(7)
    found = sweep(blocks, series, 2.0, order)
    for absent in range(7):
        rest = [blocks[position] for position in order if position != absent]
        assert found[1 + absent] == pytest.approx(sweep(rest, series, 2.0, np.arange(6))[0])


def test_is_unbiased_for_the_polynomial_with_an_intercept():
    rng = np.random.default_rng(2)
    variances, beta = np.array([0.5, 1.0, 2.0]), np.array([1.0, -1.0, 2.0])
    found = []
    for _ in range(300):
        X = rng.normal(3, np.sqrt(variances), size=(60, 3))
        found.append(af.fit(X, X @ beta, method="polynomial", spectrum=(0.5, 2), degree=1).coef)
    target = Polynomial(powers_of_sigma(0.5, 2, 1))(variances) * variances * beta
    assert (np.abs(np.mean(found, axis=0) - target) < 3.5 * np.std(found, axis=0) / np.sqrt(300)).all()


def test_says_what_it_cannot_do():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(10, 20)), rng.normal(size=10)
    keywords = {"method": "polynomial", "spectrum": (0.5, 2)}
    assert "0.22·‖β‖" in str(af.fit(X, y, degree=1, **keywords))
    with pytest.raises(af.InputError, match="degree 3 or less"):
        af.fit(X, y, degree=4, **keywords)
    with pytest.raises(af.InputError, match="intercept"):
        af.fit(X, y, "Intercept = 0", **keywords)
    with pytest.raises(af.InputError, match="Estimated constraints"):
        af.fit(X, y, af.Constraints(X[:2], y[:2], covariance=np.eye(2)), **keywords)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("degree", -1), ("degree", 1.5), ("spectrum", 3), ("spectrum", (0, 2)), ("spectrum", (2, 1)), ("spectrum", "ab")],
)
def test_bad_settings_are_refused(keyword, value):
    X = np.random.default_rng(4).normal(size=(20, 3))
    with pytest.raises(af.InputError, match=f"{keyword} must"):
        af.fit(X, X[:, 0], method="polynomial", **({"spectrum": (0.5, 2)} | {keyword: value}))
