"""Loadings, divided between the columns that a sparse fit leaves unpenalised and the rest."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms, whitener

MOST_BALANCED = 0.25
"""The most columns that are balanced for one loading or question, as a share of the rows.

Balancing a share s multiplies the variance by about 1/(1 − s). With no limit, a sum of 100 coefficients in "weak"
is 28% longer and covers no better."""
_HIGH_LEVERAGE = 2
"""Of too many columns, only those with this multiple of the mean leverage are taken (Hoaglin and Welsch's rule).

Without it, a test of 150 dense equations in "20 at the threshold" has power 0.23 and not 0.70."""


def most_balanced(n: int) -> int:
    """Return the most columns that may be balanced with n rows."""
    return int(MOST_BALANCED * n)


@dataclass(frozen=True)
class Parts:
    """The part of k loadings that least squares on the unpenalised columns estimates, and the part that remains."""

    weights: Matrix
    """(k, n): the shortest w for which Xᵀw equals the loading on the intercept and the unpenalised columns."""
    size: Vector
    """(k,): its length."""
    slopes: Matrix
    """(k, p): the loading on the centred columns of X."""
    entries: Matrix
    """(k, p): the loading on the unit columns zⱼ."""
    linear: Matrix
    """(k, p): those entries less Zᵀ·weights. This is the target b for the rest of w."""
    non_estimable: Matrix
    """What remains on columns that are collinear with the unpenalised ones, which no w can balance."""


def dense(loadings: Loadings, n_terms: int) -> Matrix:
    """Return loadings as a matrix, even if they are positions."""
    if loadings.ndim == 2:
        return np.asarray(loadings, dtype=float)
    matrix = np.zeros((len(loadings), n_terms))
    matrix[np.arange(len(loadings)), loadings] = 1.0
    return matrix


def widespread(columns: Columns, loadings: Loadings) -> Mask:
    """Mark the loadings with too many entries to balance, which must rely on sparsity even on collinear columns."""
    if loadings.ndim == 1:
        return np.zeros(len(loadings), dtype=bool)
    return np.asarray(np.count_nonzero(loadings, axis=1) > max(most_balanced(len(columns.root_weights)), 4))


def involved(columns: Columns, loadings: Loadings, most: int) -> Indices:
    """Return the columns that these loadings involve, or those of high leverage if there are over `most`."""
    rows = split(columns, dense(loadings, len(columns.norm) + columns.centred)).slopes / nonzero(columns.norm)
    touched = np.flatnonzero(rows.any(axis=0))
    if not len(touched):
        return touched
    leverage = np.zeros(rows.shape[1])
    leverage[touched] = row_norms((whitener(rows[:, touched]) @ rows[:, touched]).T) ** 2
    least = 1e-12 if np.sum(leverage > 1e-12) <= most else _HIGH_LEVERAGE * leverage.mean()
    # Rounding first keeps ties in one order whatever the units.
    return np.argsort(-leverage.astype(np.float32), kind="stable")[: min(most, np.sum(leverage > least))]


def split(columns: Columns, eta: Matrix) -> Parts:
    """Divide each loading between the unpenalised columns and the rest."""
    weights = np.zeros((len(eta), len(columns.root_weights)))
    if columns.centred:  # The intercept is the mean outcome, less the slopes times the mean row.
        level, eta = eta[:, :1], eta[:, 1:]
        if level.any():
            eta = eta - level * columns.mean
            eta[np.abs(eta) <= 1e-14 * np.abs(level * columns.mean)] = 0.0
            weights += level * (columns.root_weights / (columns.root_weights @ columns.root_weights))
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
    """A working model of a method's errors: least squares on the unpenalised columns, and independent elsewhere."""

    columns: Columns
    others: float
    """The error of any other coefficient, as a multiple of its standard error in a regression on it alone."""

    def of(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """Return a root of the covariance of these loadings for unit noise, and their non-estimable part."""
        columns, parts = self.columns, split(self.columns, eta)
        rest = parts.slopes * (self.others / nonzero(columns.norm))
        rest[:, columns.unpenalised] = 0.0
        return np.hstack([parts.weights, rest]), parts.non_estimable
