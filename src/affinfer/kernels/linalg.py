"""Dense factorisations that do not care about the units of their rows and columns."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.parallel import one_blas_thread

_STAIR = 192
"""BLAS is near its full speed on so many columns."""


def factoring(size: int) -> AbstractContextManager[None]:
    """SciPy's threads would fight NumPy's, which still spin after a product. Only a large matrix is worth that."""
    return one_blas_thread() if 200 < size < 2500 else nullcontext()


def row_norms(matrix: Matrix) -> Vector:
    norms: Vector = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return norms


def nonzero(scale: Vector) -> Vector:
    """Return `scale` with ones for its zeros, to divide by."""
    return np.where(scale > 0, scale, 1.0)


def first_copies(rows: Matrix) -> list[int]:
    """Return, for each row, the position of the first that is identical to it."""
    probes = np.einsum("ij,j->i", rows, np.cos(np.arange(rows.shape[1])))
    _, earliest, kind = np.unique(probes, return_index=True, return_inverse=True, equal_nan=False)
    firsts: list[int] = earliest[kind].tolist()
    return [first if first == i or np.array_equal(rows[first], rows[i]) else i for i, first in enumerate(firsts)]


def exact_product(left: Matrix, right: Matrix, tolerance: float = 1e-12) -> Matrix:
    """Return left·right, with exact zeros in the rows that cancel down to rounding error."""
    product = left @ right
    product[row_norms(product) <= tolerance * (np.abs(left) @ row_norms(right))] = 0.0
    return product


def leading_zeros(matrix: Matrix) -> Indices:
    return np.argmax(matrix != 0, axis=1) if matrix.size else np.zeros(len(matrix), dtype=np.intp)


def staircase_product(left: Matrix, right: Matrix) -> Matrix:
    """Return left·right, for little over half of the work if `right` is a large triangle with its rows in any order."""
    if right.shape[1] < 2 * _STAIR:
        return left @ right
    order = np.argsort(starts := leading_zeros(right))
    left, right, product = left.take(order, axis=1), right[order], np.empty((len(left), right.shape[1]))
    for start in range(0, right.shape[1], _STAIR):
        part, used = slice(start, start + _STAIR), np.count_nonzero(starts < start + _STAIR)
        np.matmul(left[:, :used], right[:used, part], out=product[:, part])
    return product


def pivoted_cholesky(gram: Matrix, tolerance: float) -> tuple[Matrix, Indices]:
    """Return R (rank × p, upper triangular) and an order, with RᵀR = gram[order][:, order].

    It stops when no column has more than `tolerance` of variance left.
    """
    if not len(gram) or gram.diagonal().max() <= tolerance:
        return np.zeros((0, len(gram))), np.arange(len(gram))
    with factoring(len(gram)):
        factor, order, rank, _ = lapack.dpstrf(gram.T, tol=tolerance, lower=1)
    return np.triu(factor.T[:rank]), order.astype(np.intp) - 1


def triangular_inverse(R: Matrix) -> Matrix:
    """Invert an upper triangular matrix."""
    with factoring(len(R)):
        inverse: Matrix = lapack.dtrtri(R.T, lower=1)[0].T if len(R) else R
    return inverse


def compress(*blocks: Matrix) -> Matrix:
    """Return no more rows than there are columns, with the same cross-products as these blocks of rows."""
    stacked = np.vstack(blocks)
    return np.asarray(np.linalg.qr(stacked, mode="r")) if len(stacked) > stacked.shape[1] else stacked


def covariance_root(covariance: Matrix) -> Matrix:
    """Return F (k × rank) with FFᵀ = covariance, for a positive semi-definite matrix."""
    scale = nonzero(np.sqrt(np.maximum(covariance.diagonal(), 0)))
    R, order = pivoted_cholesky(covariance / scale / scale[:, None], 1e-13)
    root = np.empty((len(scale), len(R)))
    root[order] = R.T
    return root * scale[:, None]


def whitener(root: Matrix) -> Matrix:
    """Return T (rank × k) such that T·root has orthonormal rows."""
    norms = nonzero(row_norms(root))
    unit = root / norms[:, None]
    R, order = pivoted_cholesky(unit @ unit.T, 1e-6)
    if len(R) == len(root):
        T = np.empty_like(R)
        T[:, order] = triangular_inverse(R).T
    else:  # The product of the rows has squared away what is small: decompose the rows themselves.
        _, singular, directions = np.linalg.svd(compress(unit.T), full_matrices=False)
        kept = singular > 1e-9
        T = directions[kept] / singular[kept, None]
    return T / norms


@dataclass(frozen=True)
class Elimination:
    """Aθ = c, solved for q of the coefficients: θ[solved] = offset + slopes·θ[free]."""

    solved: Indices
    free: Indices
    offset: Vector
    slopes: Matrix

    def substitute(self, columns: Matrix) -> Matrix:
        """Turn the columns [X, y] of a regression on θ into those of a regression on θ[free]."""
        if not len(self.solved):
            return columns
        reduced = columns.take(np.append(self.free, -1), axis=1)
        reduced += columns.take(self.solved, axis=1) @ np.column_stack([self.slopes, -self.offset])
        return reduced

    def directions(self, free_rows: Matrix) -> Matrix:
        """Extend changes in θ[free], one in each column, to the changes in θ that keep the constraints."""
        if not len(self.solved):
            return free_rows
        rows = np.empty((len(self.solved) + len(self.free), *free_rows.shape[1:]))
        rows[self.free] = free_rows
        rows[self.solved] = self.slopes @ free_rows
        return rows

    def non_estimable(self, null_space: Matrix) -> Matrix:
        """Extend directions that the data cannot see, with exact zeros for the coefficients that they leave."""
        rows = self.directions(null_space)
        rows[self.solved] = exact_product(self.slopes, null_space, 1e-8)
        return rows

    def point(self, free_values: Vector) -> Vector:
        """Return the θ that has these free values."""
        theta = self.directions(free_values).copy()
        theta[self.solved] += self.offset
        return theta


def eliminate(A: Matrix, c: Vector, scale: Vector) -> Elimination:
    """Solve independent constraints by Gaussian elimination; `scale` is the size of each column of X.

    Pivots are chosen on that scale, so that no column is later swamped by a larger one substituted into it.
    """
    q, size = A.shape
    order = np.arange(size)
    if not q:
        return Elimination(order[:0], order, c, A)
    factors, swaps, _ = lapack.dgetrf((A / scale).T)
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    solved, free = order[:q], np.sort(order[q:])
    given = np.column_stack([c, -A[:, free]])
    inverse = lapack.dgetri(factors[:q], np.arange(q))[0].T / scale[solved, None]
    terms = inverse @ given
    terms += inverse @ (given - A[:, solved] @ terms)
    # A coefficient that the constraints fix must come out fixed, not merely to within Skeel's bound on rounding.
    rounding = 2e-14 * np.abs(inverse) @ (np.abs(A[:, solved]) @ np.abs(terms) + np.abs(given))
    terms[np.abs(terms) <= rounding] = 0.0
    return Elimination(solved, free, terms[:, 0], terms[:, 1:])
