"""Intervals for an estimate x whose true value is known to lie between two bounds.

The restricted estimate has no normal limit near a bound, but x has. So θ₀ is tested by the likelihood ratio
R = (x − θ₀)² − (x − nearest allowed value)², whose law under θ₀ is known exactly, and the interval holds every θ₀ that
is accepted (Feldman and Cousins, 1998). It is the usual interval far from the bounds, and is never empty.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from affinfer.arrays import Vector
from affinfer.inference.intervals import Inference
from affinfer.kernels.tails import log_t_tail, t_quantile


@dataclass(frozen=True)
class Bounds:
    """What a fit's inequalities say of each of k loadings."""

    estimate: Vector
    """At the restricted point."""
    low: Vector
    high: Vector
    exact: bool = True
    """Whether to invert the likelihood ratio, and not merely to cut the intervals at the bounds."""

    @classmethod
    def open(cls, estimate: Vector) -> "Bounds":
        return cls(estimate, np.full(len(estimate), -np.inf), np.full(len(estimate), np.inf))

    def shifted(self, constants: Vector) -> "Bounds":
        return Bounds(self.estimate + constants, self.low + constants, self.high + constants, self.exact)


def confine(plain: Inference, bounds: Bounds, df: ArrayLike) -> Inference:
    """Return the restricted estimates, with intervals that hold them and lie within the bounds."""
    low, high, log10_p = plain.conf_low.copy(), plain.conf_high.copy(), plain.log10_p.copy()
    bounded = np.isfinite(bounds.low) | np.isfinite(bounds.high)
    at = np.flatnonzero(bounded & (plain.std_error > 0) & np.isfinite(plain.std_error))
    if bounds.exact and plain.alternative == "two-sided" and len(at):
        x, error, df = plain.estimate[at], plain.std_error[at], np.broadcast_to(df, len(plain))[at]
        least, most = (bounds.low[at] - x) / error, (bounds.high[at] - x) / error
        low[at] = x - error * _upper_end(-most, -least, df, 1 - plain.level)
        high[at] = x + error * _upper_end(least, most, df, 1 - plain.level)
        log10_p[at] = _log_p(np.clip(-x / error, least, most), least, most, df) / np.log(10)
    # Zero needs no test where the inequalities rule it out, or leave nothing else.
    log10_p[(bounds.low > 0) | (bounds.high < 0) | (bounds.low == bounds.high)] = np.nan
    estimate = np.where(np.isnan(plain.estimate), np.nan, np.clip(bounds.estimate, bounds.low, bounds.high))
    low, high = np.minimum(low, estimate), np.maximum(high, estimate)
    near = 1e-9 * np.nan_to_num(plain.std_error, posinf=0)  # An end that reaches a bound is exactly on it.
    low, high = (
        np.where(low < bounds.low + near, bounds.low, low),
        np.where(high > bounds.high - near, bounds.high, high),
    )
    return replace(plain, estimate=estimate, conf_low=low, conf_high=high, log10_p=log10_p)


def _log_p(null: Vector, least: Vector, most: Vector, df: Vector) -> Vector:
    """Test `null`. It and the bounds are in standard errors from the estimate."""
    ratio, tails = np.maximum(null**2 - np.clip(0, least, most) ** 2, 0), []
    for to_bound in (null - least, most - null):
        # R reaches its observed value this far from θ₀: quadratically up to the bound, and linearly beyond it.
        within = np.minimum(to_bound, np.sqrt(ratio))
        margin = (ratio + within**2) / (2 * np.where(within > 0, within, 1.0))
        tails.append(np.where((within > 0) | (ratio == 0), log_t_tail(margin, df, "greater"), -np.inf))
    return np.asarray(np.minimum(np.logaddexp(*tails), 0))


def _upper_end(least: Vector, most: Vector, df: Vector, alpha: float) -> Vector:
    """Bisect, between the nearest allowed value and where even a test with no bounds would reject."""
    accepted = np.clip(0, least, most)
    rejected = np.minimum(np.hypot(accepted, t_quantile(1 - alpha / 2, df)), most)
    for _ in range(48):
        middle = (accepted + rejected) / 2
        stands = _log_p(middle, least, most, df) > np.log(alpha)
        accepted, rejected = np.where(stands, middle, accepted), np.where(stands, rejected, middle)
    return np.asarray(rejected)
