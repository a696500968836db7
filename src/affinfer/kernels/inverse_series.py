"""Unbiased estimates of a polynomial approximation to Σ⁻¹E[xy], in time linear in n, p and the degree.

With c the middle of Σ's spectrum, Σ⁻¹ ≈ Σ_l a_l(Σ − cI)ˡ. A product in which every factor comes from a different
block of rows is unbiased for its term, and one sweep over the blocks keeps a running sum of the products of each
length. The mean over all orders of the blocks is the complete U-statistic.
"""

from collections.abc import Sequence
from math import comb

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from affinfer.arrays import Indices, Matrix, Vector


def inverse_series(low: float, high: float, degree: int) -> tuple[Vector, float]:
    """Return the a_l for which q(x) = Σ a_l(x/c − 1)ˡ/c has the least max |1 − x·q(x)| on [low, high], and that."""
    radius = (high - low) / (high + low)
    if radius <= 1e-12:
        return np.append(1.0, np.zeros(degree)), 0.0
    chebyshev = np.asarray(cheb2poly(np.eye(degree + 2)[-1]), dtype=float) / radius ** np.arange(degree + 2)
    signs = (-1.0) ** np.arange(degree + 2)
    at_zero = signs @ chebyshev
    # With u = x/c − 1, divide 1 − T(u/radius)/T(−1/radius) by 1 + u.
    return signs[:-1] * (1 - np.cumsum(signs * chebyshev)[:-1] / at_zero), float(1 / abs(at_zero))


def sweep(blocks: Sequence[tuple[Matrix, Vector]], series: Vector, middle: float, order: Indices) -> Matrix:
    """Return the estimate for one order of the blocks, followed by the same without each block in turn.

    Each block's XᵀX and Xᵀy must be unbiased for Σ and E[xy].
    """
    count, degree, p = len(blocks), len(series) - 1, blocks[0][0].shape[1]
    sums = np.zeros((degree + 1, count + 1, p))
    for step, (X, y) in enumerate(blocks[position] for position in order):
        sums[:, step + 1] = sums[:, 0]  # These leave this block out, and so far equal the whole sums.
        running = sums[:, : step + 1]
        for power in range(min(degree, step), 0, -1):
            running[power] += (running[power - 1] @ X.T / middle) @ X
            running[power] -= running[power - 1]
        running[0] += y @ X / middle
    products = np.array([[comb(size, power + 1) for power in range(degree + 1)] for size in (count, count - 1)])
    found = np.empty((count + 1, p))
    found[0] = (series / products[0]) @ sums[:, 0]
    found[order + 1] = np.tensordot(series / products[1], sums[:, 1:], 1)
    return found
