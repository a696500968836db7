"""A known covariance between the rows' noise, up to a scale: V = LLᵀ. Regression on L⁻¹X and L⁻¹y has independent rows.

L is lower triangular, so a whitened row is what is new in one row given those before it, and keeps that row's place.
(An approximate covariance that serves only a scan need not keep the rows apart in this way.)
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from affinfer.arrays import Matrix
from affinfer.errors import SolverError


@dataclass(frozen=True, eq=False)
class RowCovariance(ABC):
    inflation: float = field(default=1.0, kw_only=True)
    """The factor by which estimates are known to vary more than V implies, because V is only a model."""

    @abstractmethod
    def whiten(self, columns: Matrix) -> Matrix:
        """Return L⁻¹·columns."""

    @abstractmethod
    def solve(self, columns: Matrix) -> Matrix:
        """Return V⁻¹·columns."""


class Independent(RowCovariance):
    def whiten(self, columns: Matrix) -> Matrix:
        return columns

    solve = whiten


INDEPENDENT = Independent()


@dataclass(frozen=True, eq=False)
class DenseCovariance(RowCovariance):
    factor: Matrix

    @classmethod
    def of(cls, V: Matrix) -> "DenseCovariance":
        """V is overwritten."""
        from scipy.linalg import lapack

        factor, failed = lapack.dpotrf(V.T, lower=True, overwrite_a=True)
        if failed:
            raise SolverError("The rows' covariance is not positive definite.")
        return cls(factor)

    def whiten(self, columns: Matrix) -> Matrix:
        from scipy.linalg import solve_triangular

        return np.asarray(solve_triangular(self.factor, columns, lower=True, check_finite=False))

    def solve(self, columns: Matrix) -> Matrix:
        from scipy.linalg import cho_solve

        return np.asarray(cho_solve((self.factor, True), columns, check_finite=False))


@dataclass(frozen=True, eq=False)
class SparseCovariance(RowCovariance):
    """For rows that depend on each other only within small groups, so that L⁻¹ is as sparse as V."""

    inverse_factor: Any

    def whiten(self, columns: Matrix) -> Matrix:
        from affinfer.kernels.association import sparse_products

        W, rows = self.inverse_factor, np.ascontiguousarray(columns.T, dtype=float)
        return sparse_products(W.indptr, W.indices, W.data, rows).T

    def solve(self, columns: Matrix) -> Matrix:
        return np.asarray(self.inverse_factor.T @ self.whiten(columns))
