"""A wide design seen through centring, weighting, projection and scaling, without a copy of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.jit import compiled
from affinfer.kernels.linalg import row_norms, triangular_inverse

_DEPENDENT = 1e-6
"""A column with less than this share of its length left after projection is a combination of those projected out."""


@compiled
def _sums(X: Matrix, weights: Vector, origin: Vector) -> tuple[Vector, Vector]:
    """Return Σw(x − origin) and Σw(x − origin)² for each column, reading X row by row."""
    first, second = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            deviation = X[i, j] - origin[j]
            first[j] += weights[i] * deviation
            second[j] += weights[i] * deviation * deviation
    return first, second


@compiled
def _sums_of_transpose(Xt: Matrix, weights: Vector, origin: Vector) -> tuple[Vector, Vector]:
    first, second = np.empty(len(Xt)), np.empty(len(Xt))
    for j in range(len(Xt)):
        total = squares = 0.0
        for i in range(Xt.shape[1]):
            deviation = Xt[j, i] - origin[j]
            total += weights[i] * deviation
            squares += weights[i] * deviation * deviation
        first[j], second[j] = total, squares
    return first, second


@dataclass(frozen=True)
class Columns:
    """The columns zⱼ: √weights·(xⱼ − meanⱼ), less their projection on the `unpenalised` ones, scaled to length 1.

    The unpenalised columns, and those that depend on them, are zero.
    """

    X: Matrix
    """(n, p), which may have been centred already."""
    shift: Vector
    """(p,): what is still to be subtracted from X."""
    mean: Vector
    """(p,): zeros where there is no intercept."""
    root_weights: Vector
    """(n,): the square roots of the weights."""
    centred: bool
    norm: Vector
    """(p,): each column's length before any projection."""
    length: Vector
    """(p,): its length after it."""
    unpenalised: Indices
    """(s,), linearly independent."""
    basis: Matrix
    """(s, n): orthonormal rows that span the unpenalised columns."""
    overlap: Matrix
    """(s, p): the basis times the unscaled columns. Its unpenalised columns are an upper triangle."""
    replicates: int = 0
    """The number of rows of X that repeat an earlier one."""
    absorbed: int = 0
    """The number of fixed effects that were projected out of X beforehand."""

    @classmethod
    def of(cls, X: Matrix, weights: Vector | None, centred: bool, replicates: int = 0, absorbed: int = 0) -> "Columns":
        n, p = X.shape
        weights = np.ones(n) if weights is None else np.array(weights, dtype=float)
        total = weights.sum()
        origin = X[weights.argmax()].copy() if centred else np.zeros(p)
        if X.flags.f_contiguous:
            first, second = _sums_of_transpose(X.T, weights, origin)
        else:
            X = np.ascontiguousarray(X)
            first, second = _sums(X, weights, origin)
        mean = shift = origin + centred * first / total
        norm = np.sqrt(np.maximum(second - centred * first**2 / total, 0))
        if np.any(np.abs(mean) * np.sqrt(total) > 1e3 * norm):  # Centring after a product would lose digits.
            X, shift = X - origin, first / total
        nothing = np.empty(0, dtype=np.intp), np.empty((0, n)), np.empty((0, p))
        return cls(X, shift, mean, np.sqrt(weights), centred, norm, norm, *nothing, replicates, absorbed)

    @property
    def df_resid(self) -> int:
        """The dimension of the space in which the residuals lie."""
        return len(self.root_weights) - self.centred - len(self.unpenalised) - self.absorbed

    @property
    def span(self) -> int:
        """The dimension of the space in which the columns lie, to which replicated rows add nothing."""
        return max(self.df_resid - self.replicates, 1)

    @cached_property
    def scaling(self) -> Vector:
        """1 / length, and 0 for the columns that are zero."""
        return np.divide(1, self.length, out=np.zeros_like(self.length), where=self.length > 0)

    @cached_property
    def collinear(self) -> Indices:
        """The other columns that are combinations of the unpenalised ones."""
        return np.setdiff1d(np.flatnonzero(self.length == 0), self.unpenalised)

    @cached_property
    def inverse(self) -> Matrix:
        """(s, s): turns coordinates in the basis into coefficients of the unpenalised columns."""
        return triangular_inverse(np.triu(self.overlap[:, self.unpenalised]))

    def _unscaled(self, columns: Indices | slice) -> Matrix:
        rows: Matrix = np.subtract(self.X.T[columns], self.shift[columns, None], order="C")
        rows *= self.root_weights
        if len(self.unpenalised):
            rows -= self.overlap[:, columns].T @ self.basis
        return rows

    def take(self, columns: Indices | slice) -> Matrix:
        """Return these columns, one in each row."""
        rows = self._unscaled(columns)
        rows *= self.scaling[columns, None]
        return rows

    def unscaled_products(self, vectors: Matrix) -> Matrix:
        """Return products with the weighted columns of X, for vectors that are orthogonal to the intercept."""
        products: Matrix = (vectors * self.root_weights) @ self.X
        return products

    def products(self, vectors: Matrix) -> Matrix:
        """Return vectors·Z, for vectors that are orthogonal to the unpenalised columns too."""
        return self.unscaled_products(vectors) * self.scaling

    def combine(self, coefficients: Matrix) -> Matrix:
        """Return (Z·coefficients) for each row of coefficients."""
        return self.residual((coefficients * self.scaling) @ self.X.T * self.root_weights)

    def residual(self, vectors: Matrix) -> Matrix:
        """Project the intercept and the unpenalised columns out of each row."""
        vectors = vectors - (vectors @ self.basis.T) @ self.basis
        if self.centred:
            vectors -= (vectors @ self.root_weights)[..., None] * (
                self.root_weights / (self.root_weights @ self.root_weights)
            )
        return vectors

    def theta(self, slopes: Vector, level: float = 0.0) -> Vector:
        """Return the intercept, if any, and the slopes of a fit that has this level at the mean row."""
        return np.append(level - self.mean @ slopes, slopes) if self.centred else slopes

    def regress(self, y: Vector) -> Vector:
        """Return θ from the least-squares fit of a weighted outcome on the unpenalised columns."""
        slopes = np.zeros(len(self.length))
        slopes[self.unpenalised] = self.inverse @ (self.basis @ y)
        return self.theta(slopes, float(self.root_weights @ y / (self.root_weights @ self.root_weights)))

    def all_penalised(self) -> "Columns":
        """Return the columns with none unpenalised."""
        return replace(
            self, length=self.norm, unpenalised=self.unpenalised[:0], basis=self.basis[:0], overlap=self.overlap[:0]
        )

    def with_unpenalised(self, columns: Indices) -> "Columns":
        """Project these columns out too. Of those that depend on one another, only the earlier are added."""
        added: list[int] = []
        basis = np.empty((min(len(columns), self.df_resid), len(self.root_weights)))
        for j, vector in zip(columns, self.residual(self._unscaled(columns)), strict=True):
            earlier = basis[: len(added)]
            for _ in range(2):  # Gram-Schmidt needs a second pass to be orthogonal to rounding error.
                vector = vector - (earlier @ vector) @ earlier
            size = np.linalg.norm(vector)
            if size > _DEPENDENT * self.norm[j] and len(added) < len(basis):
                basis[len(added)] = vector / size
                added.append(j)
        if not added:
            return self
        basis = self.residual(basis[: len(added)])
        overlap = self.unscaled_products(basis)
        length = np.sqrt(np.maximum(self.length**2 - np.einsum("ij,ij->j", overlap, overlap), 0))
        wider = replace(
            self,
            length=length,
            unpenalised=np.append(self.unpenalised, added),
            basis=np.vstack([self.basis, basis]),
            overlap=np.vstack([self.overlap, overlap]),
        )
        # That subtraction loses digits where little is left, so those lengths are computed afresh.
        cancelled = np.flatnonzero((length < 1e-3 * self.norm) & (self.length > 0))
        exact = row_norms(wider._unscaled(cancelled))
        length[cancelled] = np.where(exact > _DEPENDENT * self.norm[cancelled], exact, 0.0)
        return wider
