"""Genotypes as numbers, with NaN for a missing call."""

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector
from affinfer.kernels.jit import compiled


@compiled
def centre(counts: Matrix) -> tuple[Indices, Vector, Vector, Mask]:
    """Centre each row in place, and set its NaNs to 0.

    Returns each row's number of calls, their mean and variance, and whether any is not a whole number.
    """
    m, n = counts.shape
    called, mean, variance, fractional = np.empty(m, np.intp), np.empty(m), np.empty(m), np.empty(m, np.bool_)
    for j in range(m):
        row, missing, fractions, total, squares = counts[j], 0, 0, 0.0, 0.0
        for i in range(n):
            value = 0.0 if np.isnan(row[i]) else row[i]
            missing += np.isnan(row[i])
            fractions += value != np.rint(value)
            total += value
        middle = total / max(n - missing, 1)
        for i in range(n):
            value = row[i] = 0.0 if np.isnan(row[i]) else row[i] - middle
            squares += value * value
        called[j], mean[j], fractional[j] = n - missing, middle, fractions > 0
        variance[j] = squares / max(n - missing, 1)
    return called, mean, variance, fractional


@compiled
def add_weighted(rows: Singles, weights: Matrix, totals: Matrix) -> None:
    """Add weightsᵀ·rows to `totals`. BLAS would sum in single precision, or need a copy in double."""
    for j in range(len(rows)):
        for k in range(len(totals)):
            row, weight, total = rows[j], weights[j, k], totals[k]
            for i in range(len(row)):
                total[i] += weight * row[i]
