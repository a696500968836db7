"""The far tail of a weighted sum of independent terms that are not normal, by the saddlepoint approximation.

With K the sum's cumulant generating function, solve K′(t) = x. The tail is then that of a normal score of
w + log(v/w)/w, for w² = 2(tx − K) and v² = t²K″ (Barndorff-Nielsen's form). Its relative error stays small however far
out x lies, where a normal curve can be wrong by many orders.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri_exp

from affinfer.arrays import Mask, Vector

FARTHEST = 6.0
"""The normal score out to which tails must hold: a little beyond a p-value of 5·10⁻⁸."""
_NEGLIGIBLE = 0.2
"""A change in a p-value's logarithm that is skipped, to save time: about a fifth of the p-value. With log-normal
noise and rare columns, skipping it changes no coverage at 80%, 95% or 99% in the third decimal."""
_CHI_SQUARE_99 = 9.21
"""The upper 1% point of χ² on two degrees of freedom."""


def needs_saddlepoint(third: Vector, fourth: Vector, z: Vector) -> Mask:
    """Whether a standardised sum with these cumulants has another tail at z than the normal, by Cramér's series."""
    size = np.minimum(np.abs(z), FARTHEST)
    return np.asarray(np.abs(third) * size**3 / 6 + fourth * size**4 / 24 > _NEGLIGIBLE)


def looks_normal(residuals: Vector) -> bool:
    """Jarque and Bera's test, at 1%."""
    unit = (residuals - residuals.mean()) / (residuals.std() or 1)
    return bool(len(unit) * (np.mean(unit**3) ** 2 / 6 + (np.mean(unit**4) - 3) ** 2 / 24) < _CHI_SQUARE_99)


def resampled_score(a: Vector, e: Vector, observed: float) -> float:
    """Return the normal score of an observed aᵀe, if each e is drawn from among these. a and e are standardised."""
    n = len(e)
    (a, counts), (e, shares) = _binned(a * np.sign(observed)), _binned(e)
    products, log_shares = np.outer(a, e), np.log(shares / n)
    # The variance within the bins is put back as a normal term.
    rest = max(1 - float((counts @ a**2) * (shares @ e**2)) / n, 1e-9)

    def cumulants(t: float) -> tuple[float, float, float]:
        logs = t * products + log_shares
        top = logs.max(axis=1)
        tilted = np.exp(logs - top[:, None])
        total = tilted.sum(axis=1)
        mean = np.vecdot(tilted, products) / total
        variance = np.vecdot(tilted, (products - mean[:, None]) ** 2) / total
        return counts @ (top + np.log(total)) + rest * t**2 / 2, counts @ mean + rest * t, counts @ variance + rest

    return _normal_score(cumulants, abs(observed))


def bernoulli_score(weights: Vector, y: Vector, chance: Vector, counts: Vector) -> float:
    """Return the normal score of |Σ count·weight·(y − chance)|, where each row is `count` independent trials."""
    chance = np.clip(chance, 1e-15, 1 - 1e-15)
    g = weights / np.sqrt(counts @ (weights**2 * chance * (1 - chance)))
    return bernoulli_tail(g, chance, counts, float((counts * g) @ (y - chance)))


def related_score(x: Vector, t: Vector, chance: Vector, z: float) -> float:
    """Return the normal score of z, which is tᵀe standardised, for Pearson residuals e with correlation V and t = V⁻¹x.

    Relatives' rare events come together. If one in row i brings one in row j with probability Vᵢⱼ, the third cumulant
    is about Σ(tx² + xt² − t³)/√variance. The tail is that of independent trials which are as skewed, each being worth
    only a fraction of one. That overstates how short the shorter tail is, so it is never taken as less than normal.
    """
    chance = np.clip(chance, 1e-15, 1 - 1e-15)
    root = np.sqrt(chance * (1 - chance))
    related = np.abs(t * (x * x + x * t - t * t)) @ (1 / root) / (t @ x) ** 1.5
    share = min(float(np.abs(t * t * t) @ (1 / root) / (t @ t) ** 1.5 / related), 1) ** 2
    return min(bernoulli_tail(t / root / np.sqrt(share * (t @ t)), chance, np.full(len(t), share), z), abs(z))


def bernoulli_tail(g: Vector, chance: Vector, counts: Vector, observed: float) -> float:
    """Return the normal score of an observed Σ count·g·(y − chance), which has variance 1."""
    g, log_misses = g * np.sign(observed), np.log1p(-chance)
    log_odds, first, second = np.log(chance) - log_misses, counts * g, counts * g**2

    def cumulants(t: float) -> tuple[float, float, float]:
        moved = log_odds + t * g
        odds = np.exp(-np.abs(moved))  # NumPy's own exp is several times faster than expit and logaddexp.
        rarer = odds / (1 + odds)
        value = counts @ (np.maximum(moved, 0) + np.log1p(odds) + log_misses) - t * (first @ chance)
        return value, first @ (np.abs((moved > 0) - rarer) - chance), second @ (rarer * (1 - rarer))

    return _normal_score(cumulants, abs(observed))


def _binned(values: Vector) -> tuple[Vector, Vector]:
    """Return the means and the counts of bins, each about a tenth of its value wide."""
    bins = np.rint(10 * np.arcsinh(values / np.sqrt(np.mean(values**2)))).astype(np.intp)
    counts, sums = np.bincount(bins - bins.min()), np.bincount(bins - bins.min(), values)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0].astype(float)


def _normal_score(cumulants: Callable[[float], tuple[float, float, float]], x: float) -> float:
    """`cumulants` gives K, K′ and K″ for a sum of variance 1. Newton's steps are kept within a bracket of the root."""
    if x < 0.5:  # The formula is 0/0 at the mean, and no test rejects so near it.
        return x
    low, high, t = 0.0, np.inf, 1.0
    for _ in range(100):
        value, slope, curvature = cumulants(t)
        if abs(slope - x) < 1e-9 * x:
            break
        low, high = (t, high) if slope < x else (low, t)
        newton = t + (x - slope) / max(curvature, 1e-300)
        t = newton if low < newton < min(high, 4 * t) else min((low + high) / 2, 4 * t)
    w = float(np.sqrt(2 * max(t * x - value, 1e-12)))
    # At the very edge of the sum's range K″ vanishes. Chernoff's bound on the tail, exp(−w²/2), is then exact.
    return float(max(w + (np.log(max(t * np.sqrt(curvature), 1e-300)) - np.log(w)) / w, -ndtri_exp(-(w**2) / 2), 0.1))
