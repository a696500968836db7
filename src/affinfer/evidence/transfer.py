"""Learn how other studies' forecasts carry over to many estimates, and make each estimate a prior from the rest.

The studies' forecasts are joined by regression into one, m, with variance v. The truth is then drawn from a mixture
over r, t and a of N(r·m, r²v + t²(m² + v) + a²·se²): r scales the forecast, t scatters it in proportion, and a scatters
it regardless. With all three at zero, there is no effect. The slopes and the mixing weights are learned on the other
folds, so each prior is independent of its own estimate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.inference.protected import Prior

_r, _t, _a = (
    grid.ravel()
    for grid in np.meshgrid([-1, 0, 0.5, 0.75, 1, 1.25, 1.5, 2], [0, 0.15, 0.3, 0.6, 1.2], [0, 0.5, 1, 2, 4, 30])
)
_DEFAULT = 1 / ((1 + 9 * (_r - 1) ** 2) * (1 + 9 * _t**2) * (1 + np.minimum(_a, 4) ** 2))
_DEFAULT /= _DEFAULT.sum()
"""The mixing weights before any are learned. A weight halves where r is a third away from 1, where t is a third, or
where a is one standard error. With five rows, equal weights raise the pooled squared error from 0.24 to 0.38."""
_PRIOR_COUNT = 3
"""The number of estimates that the default weights count for. With none, that error is 0.37."""
_STEPS = 100
"""Of expectation-maximisation. The weights shape a prior, so intervals are valid however far they have converged."""


@dataclass(frozen=True)
class Forecasts:
    """What each of several studies expects of k true values, independently of their estimates."""

    mean: Matrix
    """k × studies: NaN where a study says nothing."""
    variance: Matrix
    slopes: Vector
    """What is expected of the truth's slopes on the forecasts, before the estimates are seen."""
    slope_precision: Matrix

    @cached_property
    def given(self) -> Mask:
        return np.asarray(~np.isnan(self.mean).all(axis=1))

    def joined(self, slopes: Vector, slope_precision: Matrix) -> tuple[Vector, Vector]:
        mean, variance = np.nan_to_num(self.mean), np.nan_to_num(self.variance)
        return mean @ slopes, variance @ slopes**2 + np.vecdot(mean @ np.linalg.inv(slope_precision), mean)


@dataclass(frozen=True)
class Mixture:
    """A prior for each of some estimates, whose own variances are `noise`."""

    weights: Vector
    means: Matrix
    variances: Matrix
    noise: Matrix

    @classmethod
    def of(cls, weights: Vector, m: Vector, v: Vector, std_error: Vector) -> "Mixture":
        noise = std_error[:, None] ** 2
        variances = np.outer(v, _r**2) + np.outer(m**2 + v, _t**2) + _a**2 * noise
        return cls(weights, np.outer(m, _r), variances, noise)

    def likelihoods(self, value: Vector) -> Matrix:
        """Return each component's, relative to the largest in its row."""
        total = self.variances + self.noise
        logs = -((value[:, None] - self.means) ** 2 / total + np.log(total)) / 2
        return np.asarray(np.exp(logs - logs.max(axis=1, keepdims=True)))

    def posterior(self, value: Vector) -> tuple[Vector, Vector]:
        """Return the mean and the variance."""
        shares = self.likelihoods(value) * self.weights
        shares /= shares.sum(axis=1, keepdims=True)
        kept = self.variances / (self.variances + self.noise)
        means = self.means + kept * (value[:, None] - self.means)
        mean = np.vecdot(shares, means)
        return mean, np.vecdot(shares, kept * self.noise + (means - mean[:, None]) ** 2)

    def normal(self) -> tuple[Vector, Vector]:
        """Return the mean and variance of one normal prior to stand for the mixture.

        An interval gains in proportion to the precision of the forecast of its estimate, so precisions are averaged.
        Averaged variances would let a rare, wide component throw the gain away.
        """
        total = self.variances + self.noise
        mean = (self.means / total) @ self.weights / ((1 / total) @ self.weights)
        precision = (1 / (total + (self.means - mean[:, None]) ** 2)) @ self.weights
        return mean, np.maximum(1 / precision - self.noise[:, 0], 1e-6 * self.noise[:, 0])


class Transfer:
    """Estimates that are independent between folds. One that is NaN, or has no forecast, gets no prior."""

    def __init__(self, value: Vector, std_error: Vector, folds: Indices, forecasts: Forecasts) -> None:
        self.value, self.std_error, self.folds, self.forecasts = value, std_error, folds, forecasts
        self.usable: Mask = (std_error > 0) & ~np.isnan(value) & forecasts.given
        self._learned: dict[tuple[int, ...], tuple[Vector, Vector, Vector]] = {}

    def prior(self, rows: Indices, loading: Vector) -> Prior:
        """Return the prior of one combination of these rows, learned without any of their folds."""
        if not len(rows) or not self.usable[rows].all():
            return Prior.flat(1)
        mean, variance = self._mixture(rows).normal()
        precision = 1 / (loading**2 @ variance)
        return Prior(np.array([precision]), np.array([precision * (loading @ mean)]))

    @cached_property
    def priors(self) -> Prior:
        """Of each row."""
        found = Prior.flat(len(self.value))
        for rows in self._by_fold():
            mean, variance = self._mixture(rows).normal()
            found.precision[rows], found.weighted_mean[rows] = 1 / variance, mean / variance
        return found

    def pooled(self) -> tuple[Vector, Vector]:
        """Return each row's posterior mean and variance. They are calibrated over the rows, not for each one."""
        mean, variance = self.value.copy(), self.std_error**2
        for rows in self._by_fold():
            mean[rows], variance[rows] = self._mixture(rows).posterior(self.value[rows])
        return mean, variance

    def _by_fold(self) -> list[Indices]:
        return [np.flatnonzero(self.usable & (self.folds == fold)) for fold in np.unique(self.folds[self.usable])]

    def _mixture(self, rows: Indices) -> Mixture:
        left_out = tuple(np.unique(self.folds[rows]).tolist())
        if left_out not in self._learned:
            self._learned[left_out] = self._learn(np.flatnonzero(self.usable & ~np.isin(self.folds, left_out)))
        weights, m, v = self._learned[left_out]
        return Mixture.of(weights, m[rows], v[rows], self.std_error[rows])

    def _learn(self, rows: Indices) -> tuple[Vector, Vector, Vector]:
        """Return the mixing weights from these rows, by expectation-maximisation, and every row's m and v."""
        forecasts, value, std_error = self.forecasts, self.value[rows], self.std_error[rows]
        X = np.nan_to_num(forecasts.mean[rows])
        weighted = X.T / std_error**2
        precision = forecasts.slope_precision + weighted @ X
        slopes = np.linalg.solve(precision, forecasts.slope_precision @ forecasts.slopes + weighted @ value)
        m, v = forecasts.joined(slopes.astype(float), precision)

        weights, likelihoods = _DEFAULT, Mixture.of(_DEFAULT, m[rows], v[rows], std_error).likelihoods(value)
        for _ in range(_STEPS):
            counts = weights * (1 / (likelihoods @ weights) @ likelihoods)
            weights = (counts + _PRIOR_COUNT * _DEFAULT) / (len(rows) + _PRIOR_COUNT)
        return weights, m, v
