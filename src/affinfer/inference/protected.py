"""Intervals that are shorter where a prior is right, and keep their level where it is wrong.

A two-sided test of θ₀ spends its α on two tails: it rejects if P(X ≤ x) < αw or P(X ≥ x) < α(1 − w). The test is
exact for any share w(θ₀) that does not depend on the estimate x, and so is the interval of all θ₀ that it accepts.
A prior chooses w, and spends α on the side of θ₀ where it expects x to fall (Pratt, 1963; Yu and Hoff, 2018).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from affinfer.arrays import Vector
from affinfer.inference.intervals import Inference
from affinfer.kernels.linalg import nonzero
from affinfer.kernels.tails import log_t_tail, t_quantile

_LEAST_SHARE = 0.02
"""Each tail keeps this share of α, which bounds what a wrong prior costs. A 95% interval is from 16% shorter than
the plain one to 21% longer (at 80%, 37% longer; at 99%, 14%), and a p-value from about half of the plain one to 25
times it. Without it, a prior that is six standard errors off costs 49% at 95%, and a right one gains only 0.3% more."""

_STEEPNESS = 4.68
"""For a prior N(μ, τ²), the test that makes intervals shortest on average has a log odds of w near 2h·se·(θ₀ −
μ)/τ², where h is the normal hazard at the critical value. This is 2h at 1.96. It is the same at every level, so that
intervals and p-values agree. It never bears on coverage, and at 80% and 99% the level's own value would change the
mean length by 0.1% or less, for τ = se."""


@dataclass(frozen=True)
class Prior:
    """A normal forecast of each of k true values, which is independent of that value's estimate."""

    precision: Vector
    """1/τ², or zero where nothing is known."""
    weighted_mean: Vector
    """μ/τ²."""

    @classmethod
    def flat(cls, k: int) -> "Prior":
        return cls(np.zeros(k), np.zeros(k))

    @classmethod
    def implied(cls, value: Vector, variance: Vector, pooled: Vector, pooled_variance: Vector) -> "Prior":
        """Return the prior that would turn each estimate into its pooled one."""
        gains = pooled_variance < variance
        precision, pooled_precision = 1 / nonzero(variance), 1 / nonzero(pooled_variance)
        return cls(
            np.where(gains, pooled_precision - precision, 0.0),
            np.where(gains, pooled * pooled_precision - value * precision, 0.0),
        )

    def __add__(self, other: "Prior") -> "Prior":
        return Prior(self.precision + other.precision, self.weighted_mean + other.weighted_mean)

    def shifted(self, constants: Vector) -> "Prior":
        return Prior(self.precision, self.weighted_mean + self.precision * constants)

    def posterior(self, value: Vector, variance: Vector) -> tuple[Vector, Vector]:
        """Return the mean and the variance, given estimates with this variance."""
        data_weight = 1 / (1 + variance * self.precision)
        return data_weight * (value + variance * self.weighted_mean), data_weight * variance


def protect(plain: Inference, prior: Prior, df: ArrayLike) -> Inference:
    """Return the two-sided intervals and p-values that this prior shapes. The estimates and errors stay."""
    at = np.flatnonzero((prior.precision > 0) & (plain.std_error > 0) & np.isfinite(plain.std_error))
    if plain.alternative != "two-sided" or not len(at):  # A one-sided test has no α to move.
        return plain
    value, error, t = plain.estimate[at], plain.std_error[at], plain.statistic[at]
    df = np.broadcast_to(df, len(plain))[at]
    # The log odds of w are `at_zero` for θ₀ = 0, and rise by `slope` for each standard error.
    slope = _STEEPNESS * error**2 * prior.precision[at]
    at_zero = -_STEEPNESS * error * prior.weighted_mean[at]
    above, below = _margins(np.outer([1, -1], at_zero + slope * t), slope, df, 1 - plain.level)

    w = _share(at_zero)
    log_p = np.minimum(log_t_tail(t, df, "less") - np.log(w), log_t_tail(t, df, "greater") - np.log1p(-w))
    low, high, log10_p = plain.conf_low.copy(), plain.conf_high.copy(), plain.log10_p.copy()
    low[at], high[at], log10_p[at] = value - below * error, value + above * error, np.minimum(log_p, 0) / np.log(10)
    return replace(plain, conf_low=low, conf_high=high, log10_p=log10_p)


def _share(log_odds: Vector) -> Vector:
    return np.asarray(np.clip(expit(log_odds), _LEAST_SHARE, 1 - _LEAST_SHARE))


def _margins(at_estimate: Vector, slope: Vector, df: Vector, alpha: float) -> Vector:
    """Solve P(T > c) = α·w(c) for c, where w has log odds at_estimate + slope·c. As w rises, the root is unique."""
    from scipy.optimize.elementwise import find_root

    def excess(log_odds: Vector, at_estimate: Vector, slope: Vector, df: Vector) -> Vector:
        margin = t_quantile(1 - alpha * expit(log_odds), df)
        return np.asarray(log_odds - logit(_share(at_estimate + slope * margin)))

    limit = 1 - logit(_LEAST_SHARE)
    found = find_root(excess, (-limit, limit), args=(at_estimate, slope, df), tolerances={"xatol": 1e-11})
    return t_quantile(1 - alpha * _share(found.x), df)
