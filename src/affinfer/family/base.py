"""What a kind of outcome provides: how its mean and variance follow from the linear predictor η."""

from abc import ABC, abstractmethod
from operator import add

import numpy as np

from affinfer.arrays import Mask, Vector
from affinfer.errors import InputError, counted
from affinfer.rows import Block, Rows


class Family(ABC):
    """An exponential family with its canonical link, so that the mean's slope in η is the variance."""

    name: str
    title: str
    """Heads the summary."""
    scale: str
    """What η is, as in "the log odds"."""
    means: str
    """What the means are, as in "probabilities"."""
    outcomes: str
    """What `possible` allows, in words."""
    remedy: str = ""
    """What to do about any other outcome."""
    linear: bool = False
    """Whether the mean is η itself, and the noise has a scale of its own to estimate."""
    absorbs: bool = False
    """Whether the slopes stay consistent beside fixed effects that each rest on a few rows."""
    attenuation: float = 0.0
    """Omitted terms that give η a variance v shrink the other slopes by about this multiple of v."""

    @abstractmethod
    def mean(self, eta: Vector) -> Vector:
        """Return the mean outcome at each η. Any real η must be allowed."""

    @abstractmethod
    def link(self, mean: Vector) -> Vector:
        """Return the η that has this mean."""

    @abstractmethod
    def variance(self, eta: Vector) -> Vector:
        """Return the outcome's variance, which is also the slope of `mean`."""

    @abstractmethod
    def skew(self, eta: Vector) -> Vector:
        """Return the slope of the variance's logarithm in η."""

    @abstractmethod
    def deviance(self, eta: Vector, y: Vector) -> Vector:
        """Return twice each row's negative log likelihood, up to a term in y alone."""

    @abstractmethod
    def possible(self, y: Vector) -> Mask:
        """Mark the outcomes that the family can have."""

    def edge(self, y: Vector) -> Vector:
        """Return 1 for an outcome that only η = ∞ fits exactly, −1 for η = −∞, and otherwise 0."""
        return np.zeros(len(y))

    def start(self, y: Vector) -> Vector:
        """Return a finite η for each row, from which Newton's method can begin."""
        return np.zeros(len(y))

    def check(self, rows: Rows, outcome: str) -> None:
        """Refuse an outcome that the family cannot have."""
        if not self.linear and (others := rows.reduce(self._impossible, add)):
            raise InputError(
                f"family={self.name!r} needs an outcome of {self.outcomes}, but {outcome!r} has other values in "
                f"{counted(others, 'row')}. {self.remedy}"
            )

    def _impossible(self, block: Block) -> int:
        return int(np.count_nonzero(~self.possible(block.y)))

    def residual(self, eta: Vector, y: Vector) -> Vector:
        return y - self.mean(eta)

    def information(self, eta: Vector) -> Vector:
        """Return the variance, kept above zero so that it can be divided by."""
        return np.maximum(self.variance(eta), 1e-13)

    def working(self, eta: Vector, y: Vector) -> tuple[Vector, Vector]:
        """Return the outcome and the weights of the linear regression whose solution is Newton's step from η."""
        variance = self.information(eta)
        return self.residual(eta, y) / variance, variance
