"""Loadings, divided between the columns that a sparse fit holds and the rest."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Loadings, Matrix, Vector
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms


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
    drift: Matrix
    """What is left on the collinear columns, where no w can reach it."""


def dense(loadings: Loadings, n_terms: int) -> Matrix:
    """Return loadings as a matrix, even if they are positions."""
    if loadings.ndim == 2:
        return np.asarray(loadings, dtype=float)
    matrix = np.zeros((len(loadings), n_terms))
    matrix[np.arange(len(loadings)), loadings] = 1.0
    return matrix


def split(columns: Columns, eta: Matrix) -> Parts:
    weights = np.zeros((len(eta), len(columns.root)))
    if columns.centred:  # The intercept is the mean outcome, less the slopes times the mean row.
        level, eta = eta[:, :1], eta[:, 1:]
        if level.any():
            eta = eta - level * columns.mean
            eta[np.abs(eta) <= 1e-14 * np.abs(level * columns.mean)] = 0.0
            weights += level * (columns.root / (columns.root @ columns.root))
    linear = entries = eta * columns.scaling
    drift = eta[:, columns.collinear]
    if eta[:, columns.held].any():
        along = eta[:, columns.held] @ columns.inverse
        weights += along @ columns.basis
        explained = along @ columns.overlap
        linear = entries - explained * columns.scaling
        drift -= explained[:, columns.collinear]
    size = row_norms(weights)
    drift /= nonzero(columns.spread[columns.collinear])
    drift[np.abs(drift) <= 1e-5 * size[:, None]] = 0.0
    return Parts(weights, size, eta, entries, linear, drift)
