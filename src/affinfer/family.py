"""The kinds of outcome: how each one's mean and variance follow from the linear predictor η."""

from abc import ABC, abstractmethod
from operator import add

import numpy as np
from scipy.special import expit

from affinfer.arrays import Vector
from affinfer.errors import InputError, counted
from affinfer.rows import Block, Rows


class Family(ABC):
    """An exponential family with its canonical link, so that the mean's slope in η is the variance."""

    name: str
    title: str
    linear: bool = False
    """Whether the mean is η itself, and the noise has a scale of its own to estimate."""

    @abstractmethod
    def mean(self, eta: Vector) -> Vector: ...

    @abstractmethod
    def variance(self, eta: Vector) -> Vector: ...

    @abstractmethod
    def deviance(self, eta: Vector, y: Vector) -> Vector:
        """Return twice each row's negative log likelihood, up to a constant."""

    @abstractmethod
    def check(self, rows: Rows, outcome: str) -> None:
        """Refuse an outcome that the family cannot have."""

    def residual(self, eta: Vector, y: Vector) -> Vector:
        return y - self.mean(eta)

    def information(self, eta: Vector) -> Vector:
        """Return the variance, kept above zero so that it can be divided by."""
        return np.maximum(self.variance(eta), 1e-13)

    def working(self, eta: Vector, y: Vector) -> tuple[Vector, Vector]:
        """Return the outcome and the weights of the linear regression whose solution is Newton's step from η."""
        variance = self.information(eta)
        return self.residual(eta, y) / variance, variance


class Gaussian(Family):
    name, title, linear = "gaussian", "Regression", True

    def mean(self, eta: Vector) -> Vector:
        return eta

    def variance(self, eta: Vector) -> Vector:
        return np.ones(np.shape(eta))

    def deviance(self, eta: Vector, y: Vector) -> Vector:
        return (y - eta) ** 2

    def check(self, rows: Rows, outcome: str) -> None:
        """Any finite number will do."""


class Binomial(Family):
    """The forms here stay accurate where a probability is too close to 1 for a float."""

    name, title = "binomial", "Logistic regression"

    def mean(self, eta: Vector) -> Vector:
        return np.asarray(expit(eta))

    def variance(self, eta: Vector) -> Vector:
        rarer = expit(-np.abs(eta))
        return np.asarray(rarer * (1 - rarer))

    def residual(self, eta: Vector, y: Vector) -> Vector:
        return np.asarray(y - (eta > 0) + np.copysign(expit(-np.abs(eta)), np.where(eta > 0, 1, -1)))

    def deviance(self, eta: Vector, y: Vector) -> Vector:
        return np.asarray(2 * (np.log1p(np.exp(-np.abs(eta))) + eta * ((eta > 0) - y)))

    def check(self, rows: Rows, outcome: str) -> None:
        if others := rows.reduce(_neither_0_nor_1, add):
            raise InputError(
                f"family='binomial' needs an outcome of 0 and 1, but {outcome!r} has other values in "
                f"{counted(others, 'row')}. Recode it, with 1 for the event."
            )


def _neither_0_nor_1(block: Block) -> int:
    return int(np.count_nonzero((block.y != 0) & (block.y != 1)))


GAUSSIAN, BINOMIAL = Gaussian(), Binomial()
FAMILIES: dict[str, Family] = {family.name: family for family in (GAUSSIAN, BINOMIAL)}
