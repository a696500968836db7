"""A count, or any amount that cannot be negative, whose mean's logarithm is linear in the terms."""

import numpy as np

from affinfer.arrays import Mask, Vector
from affinfer.family.base import Family

_LARGEST = 250.0
"""A wild trial step may go beyond this. The mean then stops rising, so that its square stays finite."""


class Poisson(Family):
    name, title, scale, means = "poisson", "Poisson regression", "the means' logarithms", "means"
    outcomes, remedy = "zero or more", "Correct or remove those rows."
    absorbs = True

    def mean(self, eta: Vector) -> Vector:
        return np.asarray(np.exp(np.where(np.isfinite(eta), np.minimum(eta, _LARGEST), eta)))

    def link(self, mean: Vector) -> Vector:
        return np.log(mean)

    def variance(self, eta: Vector) -> Vector:
        return self.mean(eta)

    def information(self, eta: Vector) -> Vector:
        """An amount may be in any units, so the variance is kept only from underflow and overflow."""
        return np.asarray(np.exp(np.clip(eta, -_LARGEST, _LARGEST)))

    def skew(self, eta: Vector) -> Vector:
        return np.ones(np.shape(eta))

    def deviance(self, eta: Vector, y: Vector) -> Vector:
        log_ratio = np.minimum(eta, _LARGEST) - np.log(np.where(y > 0, y, 1.0))
        return np.asarray(2 * np.where(y > 0, y * (np.expm1(log_ratio) - log_ratio), np.exp(log_ratio)))

    def possible(self, y: Vector) -> Mask:
        return y >= 0

    def edge(self, y: Vector) -> Vector:
        return np.where(y == 0, -1.0, 0.0)

    def start(self, y: Vector) -> Vector:
        """Start halfway between each outcome and their mean, so that a zero has a finite logarithm."""
        return np.log((y + (y.mean() if y.any() else 0.1)) / 2)
