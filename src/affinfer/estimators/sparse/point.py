"""The point estimate under constraints: the pilot, moved to them at little cost in fit or in sparsity."""

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.sparse.loadings import ApproximateErrors, split
from affinfer.estimators.sparse.selection import detection_threshold
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms, whitener

# A column that the held ones nearly contain can fit little noise, so it is admitted for less, down to this share.
_LEAST_PRICE = 0.25


def correction(columns: Columns, residuals: Vector, A: Matrix, gap: Vector, relative_error: Matrix) -> Vector:
    """Return the change in θ that closes the gap c − Aθ̂, as far as the error of c allows.

    The constraints may reveal effects that the rows alone missed, or gave to a similar column. Those are fitted
    first. The rest of the gap goes mostly to the held columns, since the other coefficients are small.
    """
    errors = ApproximateErrors(columns, 0.5 * np.sqrt(min(columns.df_resid / max(len(columns.norm), 1), 1)))
    root = errors.of(A)[0]
    T = whitener(np.hstack([root, relative_error]))
    revealed = _revealed(columns, residuals, T @ A, T @ gap)
    noise, rest = np.split((T @ (gap - A @ revealed)) @ T @ root, [len(columns.root)])
    return revealed + columns.regress(noise) + columns.theta(rest * (errors.others / nonzero(columns.norm)))


def _revealed(columns: Columns, residuals: Vector, A: Matrix, gap: Vector) -> Vector:
    """Select forward in the regression that has these whitened constraints as further rows. Return the change in θ."""
    parts, n, p = split(columns, A), len(residuals), len(columns.length)
    below, units = parts.linear.copy(), columns.scaling.copy()
    below[:, columns.collinear], units[columns.collinear] = (
        parts.non_estimable,
        1 / nonzero(columns.norm[columns.collinear]),
    )
    threshold, wider = detection_threshold(p, columns.df_resid), columns
    whole = (columns.length > 0) + row_norms(below.T) ** 2

    def products(vector: Vector) -> Vector:
        return columns.products(vector[:n]) + vector[n:] @ below

    outcome = np.append(residuals, gap)
    left, rest, floor = whole.copy(), outcome, 1e-14 * float(outcome @ outcome)
    chosen: list[int] = []
    design = basis = np.empty((0, len(outcome)))
    while p and len(chosen) < columns.span // 4 and rest @ rest > floor:
        price = threshold**2 * np.maximum(wider.length / nonzero(columns.norm), _LEAST_PRICE)
        gains = np.divide(products(rest) ** 2, left, out=np.zeros(p), where=left > 1e-9 * whole)
        j = int((gains / price).astype(np.float32).argmax())
        if gains[j] * (columns.df_resid - len(chosen) - 1) <= price[j] * max(rest @ rest - gains[j], floor):
            break
        chosen.append(j)
        wider = wider.with_unpenalised(np.array([j]))
        design = np.vstack([design, np.append(columns.take(np.array([j])), below[:, j])])
        new = design[-1] - (basis @ design[-1]) @ basis
        new /= np.linalg.norm(new)
        basis, rest, left = np.vstack([basis, new]), rest - (new @ rest) * new, left - products(new) ** 2
    slopes = np.zeros(p)
    if chosen:
        slopes[chosen] = np.linalg.lstsq(design.T, outcome)[0] * units[chosen]
    return columns.theta(slopes) - columns.regress((columns.overlap @ slopes) @ columns.basis)
