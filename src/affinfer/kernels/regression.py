"""Triangular factors of a regression: from cross-products where that is accurate, and by QR otherwise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.linalg import pivoted_cholesky, row_norms, triangular_inverse

COLLINEAR = 1e-12
"""A column is collinear with others when they leave less than this share of its uncentred length."""

_LARGEST_INFLATION = 1e5
"""The normal equations lose as many digits as the variance inflation factor has."""


@dataclass(frozen=True)
class Factor:
    """X[:, order] / scale[order] = Q·R for an orthonormal Q, and y = Q·effects + residuals."""

    R: Matrix
    order: Indices
    scale: Vector
    effects: Vector
    rss: float

    @property
    def rank(self) -> int:
        return len(self.R)

    @cached_property
    def inverse(self) -> Matrix:
        return triangular_inverse(self.R[:, : self.rank])

    def weights(self) -> Matrix:
        """Return W (d × rank): the coefficients' error is W·Qᵀ·noise."""
        return self._in_own_units(self.inverse)

    def null_space(self, *, tidy: bool = True) -> Matrix:
        """Return a basis (d × (d − rank)) of the directions that X cannot see."""
        null = self._null.copy()
        if tidy:
            null[np.abs(null) < 1e-8] = 0.0
        return self._in_own_units(null)

    def coefficients(self) -> Vector:
        """Return the solution, or the shortest on this scale if there are many."""
        solution = np.zeros(len(self.order))
        if self.rank:
            square = self.R[:, : self.rank]
            solution[: self.rank] = scipy.linalg.lapack.dtrtrs(square.T, self.effects, lower=1, trans=1)[0]
        if self.rank < len(solution):
            solution -= self._null @ np.linalg.solve(self._null.T @ self._null, self._null.T @ solution)
        return self._in_own_units(solution[:, None])[:, 0]

    @cached_property
    def _null(self) -> Matrix:
        return np.vstack([-(self.inverse @ self.R[:, self.rank :]), np.eye(len(self.order) - self.rank)])

    def _in_own_units(self, rows: Matrix) -> Matrix:
        placed = np.zeros((len(self.order), rows.shape[1]))
        placed[self.order[: len(rows)]] = rows
        placed /= self.scale[:, None]
        return placed


def factor_gram(gram: Matrix, scale: Vector) -> Factor | None:
    """Factor the cross-products of [X, y], or return `None` if that would keep fewer than ten digits or so.

    Cross-products cannot tell nearly collinear columns from collinear ones: check the null space on the rows.
    """
    unit = gram[:-1, :-1] / scale
    unit /= scale[:, None]
    R, order = pivoted_cholesky(unit, 1 / _LARGEST_INFLATION)
    inverse = triangular_inverse(R[:, : len(R)])
    effects = (gram[-1, :-1] / scale)[order[: len(R)]] @ inverse
    rss = gram[-1, -1] - effects @ effects
    solution = inverse @ effects
    if row_norms(inverse).max(initial=0) ** 2 > _LARGEST_INFLATION:
        return None
    if rss < 1e-6 * (gram[-1, -1] + solution @ solution):  # The residuals were lost in the subtraction.
        return None
    factor = Factor(R, order, scale, effects, float(rss))
    vars(factor)["inverse"] = inverse
    return factor


def factor_columns(columns: Matrix, length: Vector) -> Factor:
    """Factor [X, y], or any rotation of its rows, by QR. `length` is that of each column before centring."""
    Q, R, order = scipy.linalg.qr(columns[:, :-1] / length, mode="economic", pivoting=True, check_finite=False)
    rank = int(np.sum(np.abs(R.diagonal()) > COLLINEAR))
    effects = columns[:, -1] @ Q[:, :rank]
    residuals = columns[:, -1] - Q[:, :rank] @ effects
    return Factor(R[:rank], order.astype(np.intp), length, effects, float(residuals @ residuals))
