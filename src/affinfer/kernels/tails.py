"""Tail probabilities as logarithms, which stay accurate where the probabilities themselves underflow."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from affinfer.arrays import Vector

_INFINITE_DF = 1e14
"""Where t and F cannot be told from the normal and χ²."""
_SMALLEST = 1e-290
"""A smaller tail is near underflow, and so is found from a series for its logarithm."""


def t_quantile(probability: ArrayLike, df: ArrayLike) -> Vector:
    quantile: Vector = special.stdtrit(np.minimum(df, _INFINITE_DF), probability)
    return quantile


def log_f_tail(statistic: ArrayLike, df: float, df_denominator: ArrayLike) -> Vector:
    """Return log P(F > statistic)."""
    F, denominator = np.atleast_1d(statistic), np.minimum(df_denominator, _INFINITE_DF)
    tail = special.chdtrc(df, df * F) if np.all(denominator == _INFINITE_DF) else special.fdtrc(df, denominator, F)
    return _logarithm(tail, np.sqrt(F), df, denominator)


def log_t_tail(statistic: Vector, df: ArrayLike, alternative: str) -> Vector:
    """Return the logarithm of the p-value of a t statistic."""
    size = np.abs(statistic)
    both = _logarithm(2 * special.stdtr(df, -size), size, 1, np.minimum(df, _INFINITE_DF))
    if alternative == "two-sided":
        return both
    as_claimed = statistic > 0 if alternative == "greater" else statistic < 0
    return np.where(as_claimed, both - np.log(2), np.log1p(-np.exp(both) / 2))


def _logarithm(tail: Vector, root_F: Vector, df: float, df_denominator: ArrayLike) -> Vector:
    """Take the logarithm of F's tail, I_x(a, b), from a series where the tail itself is too small to hold."""
    log_tail: Vector = np.log(np.clip(tail, _SMALLEST, 1.0))
    far = tail < _SMALLEST
    if far.any():
        a, b = np.broadcast_to(df_denominator, far.shape)[far] / 2, df / 2
        with np.errstate(over="ignore", divide="ignore"):
            odds = a / b / root_F[far] ** 2  # x / (1 − x)
            # I_x(a, b) = xᵃ(1 − x)ᵇ⁻¹ / (a·B(a, b)) · ₂F₁(1 − b, 1; a + 1; −odds), whose terms fall quickly here.
            k = np.arange(1, 100)[:, None]
            series = 1 + np.cumprod((b - k) / (a + k) * odds, axis=0).sum(axis=0)
            log_powers = -a * np.log1p(1 / odds) - (b - 1) * np.log1p(odds)
        log_tail[far] = log_powers + np.log(series / a) - special.betaln(a, b)
    return log_tail
