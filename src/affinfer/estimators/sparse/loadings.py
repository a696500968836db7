"""Loadings, divided between the columns that a sparse fit holds and the rest."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms, whitener


@dataclass(frozen=True)
class Parts:
    """What least squares on the held columns does for k loadings, and what it leaves undone."""

    weights: Matrix
    """(k, n): the shortest w for which Xᵀw equals the loading on the intercept and the held columns."""
    size: Vector
    """(k,): its length."""
    slopes: Matrix
    """(k, p): the loading on the centred columns of X."""
    entries: Matrix
    """(k, p): the loading on the unit columns zⱼ."""
    linear: Matrix
    """(k, p): those entries less what `weights` has met of them, which the rest of w must approach."""
    non_estimable: Matrix
    """What is left on the collinear columns, where no w can reach it."""


def dense(loadings: Loadings, n_terms: int) -> Matrix:
    """Return loadings as a matrix, even if they are positions."""
    if loadings.ndim == 2:
        return np.asarray(loadings, dtype=float)
    matrix = np.zeros((len(loadings), n_terms))
    matrix[np.arange(len(loadings)), loadings] = 1.0
    return matrix


def widespread(columns: Columns, loadings: Loadings) -> Mask:
    """Mark the loadings with too many entries to hold, which must trust sparsity even on collinear columns."""
    if loadings.ndim == 1:
        return np.zeros(len(loadings), dtype=bool)
    return np.asarray(np.count_nonzero(loadings, axis=1) > max(len(columns.root) / 4, 4))


def involved(columns: Columns, loadings: Loadings, most: int) -> Indices:
    """Return the columns on which these loadings bear: all of them, or the heaviest where there are too many."""
    rows = split(columns, dense(loadings, len(columns.norm) + columns.centred)).slopes / nonzero(columns.norm)
    touched = np.flatnonzero(rows.any(axis=0))
    if not len(touched):
        return touched
    leverage = np.zeros(rows.shape[1])
    leverage[touched] = row_norms((whitener(rows[:, touched]) @ rows[:, touched]).T) ** 2
    least = 1e-12 if np.sum(leverage > 1e-12) <= most else 2 * leverage.mean()
    # Rounding first keeps ties in one order whatever the units.
    return np.argsort(-leverage.astype(np.float32), kind="stable")[: min(most, np.sum(leverage > least))]


def split(columns: Columns, eta: Matrix) -> Parts:
    weights = np.zeros((len(eta), len(columns.root)))
    if columns.centred:  # The intercept is the mean outcome, less the slopes times the mean row.
        level, eta = eta[:, :1], eta[:, 1:]
        if level.any():
            eta = eta - level * columns.mean
            eta[np.abs(eta) <= 1e-14 * np.abs(level * columns.mean)] = 0.0
            weights += level * (columns.root / (columns.root @ columns.root))
    linear = entries = eta * columns.scaling
    non_estimable = eta[:, columns.collinear]
    if eta[:, columns.unpenalised].any():
        along = eta[:, columns.unpenalised] @ columns.inverse
        weights += along @ columns.basis
        explained = along @ columns.overlap
        linear = entries - explained * columns.scaling
        non_estimable -= explained[:, columns.collinear]
    size = row_norms(weights)
    non_estimable /= nonzero(columns.norm[columns.collinear])
    non_estimable[np.abs(non_estimable) <= 1e-5 * size[:, None]] = 0.0
    return Parts(weights, size, eta, entries, linear, non_estimable)


@dataclass(frozen=True)
class ApproximateErrors:
    """A linear stand-in for a method's errors: least squares on the held columns, and independent elsewhere."""

    columns: Columns
    others: float
    """The error of any other coefficient, as a multiple of its standard error in a regression on it alone."""

    def of(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """Return a root of the covariance of these loadings for unit noise, and their drift."""
        columns, parts = self.columns, split(self.columns, eta)
        rest = parts.slopes * (self.others / nonzero(columns.norm))
        rest[:, columns.unpenalised] = 0.0
        return np.hstack([parts.weights, rest]), parts.non_estimable
