"""Tail probabilities as logarithms, which stay accurate where the probabilities themselves underflow."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from affinfer.arrays import Vector

_INFINITE_DF = 1e14
"""Where t and F cannot be told from the normal and χ²."""


def t_quantile(probability: float, df: ArrayLike) -> Vector:
    quantile: Vector = special.stdtrit(np.minimum(df, _INFINITE_DF), probability)
    return quantile


def log_f_tail(statistic: ArrayLike, df: float, df_denominator: ArrayLike) -> Vector:
    """Return log P(F > statistic) = log I_x(a, b), the regularised incomplete beta function."""
    F, denominator = np.broadcast_arrays(np.atleast_1d(statistic), np.minimum(df_denominator, _INFINITE_DF))
    a, b = denominator / 2, df / 2
    with np.errstate(all="ignore"):
        odds = denominator / (df * F)  # x / (1 − x)
        tail = special.betainc(a, b, 1 / (1 + 1 / odds))
        near_one = odds > 1
        tail[near_one] = special.betaincc(b, a[near_one], 1 / (1 + odds[near_one]))
        log_tail: Vector = np.log(tail)
        far = tail < 1e-290
        if far.any():
            a, odds = a[far], odds[far]
            # I_x(a, b) = xᵃ(1 − x)ᵇ⁻¹ / (a·B(a, b)) · ₂F₁(1 − b, 1; a + 1; −odds), whose terms fall quickly here.
            k = np.arange(1, 100)[:, None]
            series = 1 + np.cumprod((b - k) / (a + k) * odds, axis=0).sum(axis=0)
            log_powers = -a * np.log1p(1 / odds) - (b - 1) * np.log1p(odds)
            log_tail[far] = log_powers + np.log(series / a) - special.betaln(a, b)
    return np.minimum(log_tail, 0.0)


def log_t_tail(statistic: Vector, df: ArrayLike, alternative: str) -> Vector:
    """Return the logarithm of the p-value of a t statistic."""
    with np.errstate(over="ignore"):
        both = log_f_tail(statistic**2, 1, df)
    if alternative == "two-sided":
        return both
    as_claimed = statistic > 0 if alternative == "greater" else statistic < 0
    return np.where(as_claimed, both - np.log(2), np.log1p(-np.exp(both) / 2))
