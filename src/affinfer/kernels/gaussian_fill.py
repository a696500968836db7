"""The expectation step for normal variables with missing values."""

import numpy as np

from affinfer.arrays import Mask, Matrix
from affinfer.kernels.jit import compiled


@compiled
def fill_conditional_means(values: Matrix, missing: Mask, precision: Matrix) -> Matrix:
    """Replace each row's missing values by their mean given the rest, and return the sum of their covariances.

    The variables have mean zero and the precision matrix P. Given those observed, o, the missing ones, m, have the
    covariance P_mm⁻¹ and the mean −P_mm⁻¹·P_mo·x_o.
    """
    k = len(precision)
    total, inverse, right_side, lost = np.zeros((k, k)), np.empty((k, k)), np.empty(k), np.empty(k, np.intp)
    for i in range(len(values)):
        count = 0
        for j in range(k):
            if missing[i, j]:
                values[i, j], lost[count] = 0.0, j
                count += 1
        for a in range(count):
            right_side[a] = 0.0
            for j in range(k):
                right_side[a] -= precision[lost[a], j] * values[i, j]
            for b in range(count):
                inverse[a, b] = precision[lost[a], lost[b]]
        _invert(inverse, count)
        for a in range(count):
            for b in range(count):
                values[i, lost[a]] += inverse[a, b] * right_side[b]
                total[lost[a], lost[b]] += inverse[a, b]
    return total


@compiled
def _invert(matrix: Matrix, size: int) -> None:
    """Invert a positive definite corner in place, by Gauss-Jordan elimination. LAPACK's call costs more."""
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for b in range(size):
            matrix[pivot, b] *= scale
        for a in range(size):
            if a != pivot:
                factor, matrix[a, pivot] = matrix[a, pivot], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[pivot, b]
