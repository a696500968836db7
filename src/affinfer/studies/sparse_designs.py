"""Designs with more coefficients than rows, shared by the studies, the tests and the benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import expit

from affinfer.arrays import Indices, Matrix, Vector

P = 500  # The coefficients in most designs.


def autoregressive(rng: Generator, n: int, p: int, correlation: float = 0.5, variance: float = 1.0) -> Matrix:
    """Draw Gaussian rows with covariance variance·correlation^|j − l|."""
    columns = rng.standard_normal((n, p)).T.copy()
    for j in range(1, p):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    return np.multiply(columns.T, np.sqrt(variance), order="C")


def autoregressive_covariance(p: int, correlation: float = 0.5, variance: float = 1.0) -> Matrix:
    return variance * correlation ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)), dtype=float)


def _equicorrelated(rng: Generator, n: int, p: int) -> Matrix:
    return np.multiply(rng.standard_normal((n, p)) + rng.standard_normal((n, 1)), np.sqrt(0.5))


def _five_factors(rng: Generator, n: int, p: int) -> Matrix:
    loadings = 0.5 * np.random.default_rng(0).standard_normal((5, p))
    return (rng.standard_normal((n, 5)) @ loadings + rng.standard_normal((n, p))) / 1.5


def _heavy_rows(rng: Generator, n: int, p: int) -> Matrix:
    return autoregressive(rng, n, p) * np.sqrt(3 / rng.chisquare(5, (n, 1)))


def _normal_noise(rng: Generator, X: Matrix) -> Vector:
    return rng.standard_normal(len(X))


def _heavy_noise(rng: Generator, X: Matrix) -> Vector:
    return rng.standard_t(3, len(X)) / float(np.sqrt(3))


def _uneven_noise(rng: Generator, X: Matrix) -> Vector:
    return np.multiply(rng.standard_normal(len(X)), np.sqrt((1 + X[:, 0] ** 2) / 2))


def _rows_of(X: Matrix, rng: Generator, n: int, p: int) -> Matrix:
    return X[rng.choice(len(X), n, replace=False)]


def effects(values: ArrayLike, step: int = 1, p: int = P) -> Vector:
    """Return β with these values at positions 0, step, 2·step and so on."""
    beta = np.zeros(p)
    beta[: step * np.size(values) : step] = values
    return beta


def dense_loading(rng: Generator, p: int = P) -> Vector:
    """Draw the slides' loading: N(0, 1) on the first ten coordinates and 0.2·N(0, 1) on the rest."""
    return rng.standard_normal(p) * np.where(np.arange(p) < 10, 1.0, 0.2)


@dataclass(frozen=True)
class SparseDesign:
    """y = intercept + Xβ + noise, or a binary y with those log odds."""

    beta: Vector
    rows: Callable[[Generator, int, int], Matrix] = autoregressive
    n: int = 200
    noise: Callable[[Generator, Matrix], Vector] = _normal_noise
    intercept: float = -0.1
    family: str = "gaussian"
    vcov: str = "auto"

    @classmethod
    def on(cls, X: Matrix, beta: Vector, n: int) -> "SparseDesign":
        """Simulate outcomes on n of these real rows, with standardised columns."""
        return cls(beta, partial(_rows_of, (X - X.mean(axis=0)) / X.std(axis=0)), n)

    def draw(self, rng: Generator) -> tuple[Matrix, Vector]:
        X = self.rows(rng, self.n, len(self.beta))
        mean = self.intercept + X @ self.beta
        if self.family == "binomial":
            return X, (rng.random(self.n) < expit(mean)).astype(float)
        return X, mean + self.noise(rng, X)

    @property
    def signals(self) -> Indices:
        """The non-zero coefficients; the ten largest, if none is zero."""
        return np.argsort(-np.abs(self.beta))[:10] if self.beta.all() else np.flatnonzero(self.beta)

    @property
    def neighbours(self) -> Indices:
        """The coefficients on either side of those."""
        return np.setdiff1d(np.append(self.signals - 1, self.signals + 1), [-1, *self.signals, len(self.beta)])


_SLIDES_ROWS = partial(autoregressive, variance=0.5)
_GRADED = effects([1, 0.8, 0.6, 0.4, 0.3])

DESIGNS = {
    "slides": SparseDesign(effects(0.4 * np.arange(1, 11)), _SLIDES_ROWS),
    "weak": SparseDesign(effects([0.25] * 10), _SLIDES_ROWS),
    "strong correlation": SparseDesign(effects([1, -1, 0.5, -0.5, 1], 10), partial(autoregressive, correlation=0.9)),
    "equicorrelated": SparseDesign(effects([1] * 10), _equicorrelated),
    "25 signals": SparseDesign(effects(0.6 * (-1) ** np.arange(25), 10)),
    "decaying": SparseDesign(2 * np.arange(1, P + 1) ** -1.5),
    "edge of detection": SparseDesign(effects([0.25] * 10, 10)),
    "five factors": SparseDesign(effects(np.linspace(0.2, 1, 10)), _five_factors),
    "heavy tails": SparseDesign(_GRADED, _heavy_rows, noise=_heavy_noise),
    "uneven noise": SparseDesign(_GRADED, noise=_uneven_noise),
    "100 rows": SparseDesign(_GRADED, n=100),
    "1,000 rows": SparseDesign(effects(np.linspace(0.05, 0.5, 20), 5, p=1500), n=1000),
    "not sparse": SparseDesign(0.1 * np.random.default_rng(0).standard_normal(P)),
    "binary": SparseDesign(effects(np.arange(1, 11) / 10), n=400, family="binomial"),
    "binary, 10% cases": SparseDesign(effects([0.3] * 10, 10, p=270), n=1500, intercept=-2.6, family="binomial"),
}

CONTROL_ARM = SparseDesign(effects(0.2 * np.arange(1, 6)), _SLIDES_ROWS, intercept=-0.5)
"""In the slides' trial, the treated arm is `DESIGNS["slides"]`."""
