"""A measured outcome, whose mean is linear in the terms."""

import numpy as np

from affinfer.arrays import Mask, Vector
from affinfer.family.base import Family


class Gaussian(Family):
    name, title, scale, means, outcomes = "gaussian", "Regression", "the means", "means", "finite numbers"
    linear = absorbs = True

    def mean(self, eta: Vector) -> Vector:
        return eta

    def link(self, mean: Vector) -> Vector:
        return mean

    def variance(self, eta: Vector) -> Vector:
        return np.ones(np.shape(eta))

    def skew(self, eta: Vector) -> Vector:
        return np.zeros(np.shape(eta))

    def deviance(self, eta: Vector, y: Vector) -> Vector:
        return (y - eta) ** 2

    def possible(self, y: Vector) -> Mask:
        return np.isfinite(y)
