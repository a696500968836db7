"""The loops of a scan that BLAS cannot do, because each variant has missing calls of its own."""

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.jit import compiled

_AT_ONCE = 264
"""The people without a call whose rows are gathered at once."""
_DEPENDENT = 1e-10
"""The covariates have unit length, so one with less than this left over lies in the span of the others."""


@compiled
def centre_calls(G: Matrix) -> tuple[Vector, tuple[Indices, Indices]]:
    """Centre each row in place and set its NaNs to 0. Return the means, and where the NaNs were.

    Row j had them in `columns[ends[j] : ends[j + 1]]`.
    """
    means, ends, columns = np.empty(len(G)), np.zeros(len(G) + 1, np.intp), np.empty(G.size + 1, np.intp)
    for j in range(len(G)):
        g, total, missing = G[j], 0.0, 0
        for i in range(len(g)):
            missing += np.isnan(g[i])
            total += 0.0 if np.isnan(g[i]) else g[i]
        ends[j + 1] = end = ends[j]
        if missing:
            for i in range(len(g)):
                columns[end] = i
                end += np.isnan(g[i])
            ends[j + 1] = end
        mean = means[j] = total / max(len(g) - missing, 1)
        for i in range(len(g)):
            g[i] = 0.0 if np.isnan(g[i]) else g[i] - mean
    return means, (ends, columns[: ends[-1]].copy())


@compiled
def _eliminate(H: Matrix, B: Matrix) -> int:
    """Replace B by L⁻¹B, where LLᵀ = H, skipping dependent covariates. Return H's rank; H is spent."""
    rank = 0
    for a in range(len(H)):
        if H[a, a] < _DEPENDENT:
            B[a] = 0.0
            continue
        rank += 1
        for b in range(a + 1, len(H)):
            factor = H[a, b] / H[a, a]
            for k in range(b, len(H)):
                H[b, k] -= factor * H[a, k]
            for k in range(B.shape[1]):
                B[b, k] -= factor * B[a, k]
        B[a] /= np.sqrt(H[a, a])
    return rank


@compiled
def _gather(absent: Indices, rows: Indices, Q: Matrix, R: Matrix, out: Matrix) -> int:
    """Copy these people's rows of Q and R to the first columns of `out`, and return their number."""
    count = 0
    for person in absent:
        i = rows[person]
        if i >= 0:
            for a in range(Q.shape[1]):
                out[a, count] = Q[i, a]
            for t in range(R.shape[1]):
                out[Q.shape[1] + t, count] = R[i, t]
            count += 1
    return count


@compiled
def _dot(rows: Matrix, first: int, second: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += rows[first, i] * rows[second, i]
    return total


@compiled
def drop_missing_calls(
    ends: Indices, columns: Indices, rows: Indices, Q: Matrix, R: Matrix, Qg: Matrix
) -> tuple[Vector, Matrix, Matrix, Indices, Indices]:
    """Find what the covariates explain once each variant's missing calls are left out.

    Q (people × c) is orthonormal, the residuals R (people × traits) are orthogonal to it, Qg is GQ, and
    `rows` gives each column of G its row in Q and R, or −1. Returns the amounts to take from gᵀg, gᵀr and
    rᵀr, the people lost, and the covariates' rank.
    """
    (k, c), T = Qg.shape, R.shape[1]
    gg, gr, rr = np.zeros(k), np.zeros((k, T)), np.zeros((k, T))
    lost, rank = np.zeros(k, np.intp), np.full(k, c)
    H, B, own = np.empty((c, c)), np.empty((c, T + 1)), np.empty((c + T, _AT_ONCE))
    for j in range(k):
        H[:], B[:] = 0.0, 0.0
        for a in range(c):
            H[a, a], B[a, T] = 1.0, Qg[j, a]
        # The absent people's rows are gathered side by side, so that the sums over them vectorise.
        for start in range(ends[j], ends[j + 1], _AT_ONCE):
            count = _gather(columns[start : min(start + _AT_ONCE, ends[j + 1])], rows, Q, R, own)
            lost[j] += count
            for t in range(T):
                rr[j, t] += _dot(own, c + t, c + t, count)
            for a in range(c):
                for b in range(a, c):
                    H[a, b] -= _dot(own, a, b, count)
                for t in range(T):
                    B[a, t] -= _dot(own, a, c + t, count)
        if lost[j]:
            rank[j] = _eliminate(H, B)
        for a in range(c):
            gg[j] += B[a, T] ** 2
            for t in range(T):
                gr[j, t] += B[a, T] * B[a, t]
                rr[j, t] += B[a, t] ** 2
    return gg, gr, rr, lost, rank


@compiled
def sparse_products(ends: Indices, columns: Indices, values: Vector, G: Matrix) -> Matrix:
    """Return G·Wᵀ for a square W in compressed rows. SciPy would first transpose G, which takes longer than this."""
    products, last = np.empty(G.shape), len(G) - 1
    # Four rows share each entry's loads. The last row stands in for any that are lacking.
    for j in range(0, len(G), 4):
        b, c, d = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        for i in range(G.shape[1]):
            first = second = third = fourth = 0.0
            for entry in range(np.uintp(ends[i]), np.uintp(ends[i + 1])):  # Unsigned indices need no wrapping around.
                value, at = values[entry], np.uintp(columns[entry])
                first += value * G[np.uintp(j), at]
                second += value * G[np.uintp(b), at]
                third += value * G[np.uintp(c), at]
                fourth += value * G[np.uintp(d), at]
            products[j, i], products[b, i], products[c, i], products[d, i] = first, second, third, fourth
    return products
