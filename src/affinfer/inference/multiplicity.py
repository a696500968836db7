"""Adjustments for many tests, made on logarithms so that the smallest p-values keep their order."""

import numpy as np

from affinfer.arrays import Matrix, Vector, batches
from affinfer.kernels.linalg import compress, row_norms
from affinfer.progress import track

ADJUSTMENTS = ("holm", "bonferroni", "bh")

_DRAWS = 4000
"""The level of simultaneous intervals then has a Monte Carlo error of √(α(1 − α)/4000): 0.003 at 95%."""


def adjusted(log10_p: Vector, method: str) -> Vector:
    """Adjust base-10 log p-values. A NaN is no test, and is not counted."""
    m = int(np.sum(~np.isnan(log10_p)))
    order = np.argsort(log10_p, kind="stable")[:m]
    ordered, rank = log10_p[order], np.arange(1, m + 1)
    if method == "holm":
        ordered = np.maximum.accumulate(ordered + np.log10(m + 1 - rank))
    elif method == "bh":
        ordered = np.minimum.accumulate((ordered + np.log10(m / rank))[::-1])[::-1]
    else:
        ordered = ordered + np.log10(max(m, 1))
    result = np.full(len(log10_p), np.nan)
    result[order] = np.minimum(ordered, 0.0)
    return result


def largest_statistics(root: Matrix, std_errors: Vector, df: float, two_sided: bool, seed: int) -> Vector:
    """Return sorted draws of the largest t statistic, by the Gaussian multiplier bootstrap.

    The estimates' covariance is root·rootᵀ, plus independent errors that make up `std_errors`.
    """
    rng = np.random.default_rng(seed)
    unit = root / std_errors[:, None]
    independent = np.sqrt(np.maximum(1 - row_norms(unit) ** 2, 0))
    unit = compress(unit.T).T.astype(np.float32)  # The draws' own scatter is far coarser than single precision.
    multipliers = rng.standard_normal((unit.shape[1], _DRAWS)).astype(np.float32)
    largest, step = np.full(_DRAWS, -np.inf), int(np.clip(unit.shape[1], 48, 1024))  # Few columns stay in cache.
    for part in track(batches(len(unit), step), "Simultaneous intervals"):
        draws, extra = unit[part] @ multipliers, independent[part, None]
        if extra.max() > 1e-6:
            draws += extra * rng.standard_normal(draws.shape)
        largest = np.maximum(largest, (np.abs(draws) if two_sided else draws).max(axis=0))
    if np.isfinite(df):
        largest /= np.sqrt(rng.chisquare(df, _DRAWS) / df)
    return np.sort(largest)
