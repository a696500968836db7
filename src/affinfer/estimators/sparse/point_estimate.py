"""The point estimate under constraints: the pilot, moved to them at little cost in fit or in sparsity."""

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.sparse.loadings import ApproximateErrors, most_balanced, split
from affinfer.estimators.sparse.selection import detection_threshold
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms, whitener

_LEAST_PRICE = 0.25
"""A column nearly collinear with the selected ones can fit little noise, so its τ² is lowered, down to this share.

Without the lowering, the squared error of `coef` in "weak" under fifty estimated constraints is 0.46 and not 0.40."""
_UNSELECTED_ERROR = 0.5
"""An unselected coefficient's typical size, in standard errors and before the factor √(n/p).

With 1, that squared error is 0.64."""


def constrained_change(columns: Columns, residuals: Vector, A: Matrix, gap: Vector, relative_error: Matrix) -> Vector:
    """Return the change in θ that closes the gap c − Aθ̂, as far as the error of c allows.

    The constraints may reveal effects that the rows alone missed, or gave to a similar column. Those are fitted
    first. The rest of the gap goes mostly to the unpenalised columns, since the other coefficients are small.
    """
    errors = ApproximateErrors(
        columns, _UNSELECTED_ERROR * np.sqrt(min(columns.df_resid / max(len(columns.norm), 1), 1))
    )
    root = errors.of(A)[0]
    T = whitener(np.hstack([root, relative_error]))
    revealed = _revealed(columns, residuals, T @ A, T @ gap)
    noise, rest = np.split((T @ (gap - A @ revealed)) @ T @ root, [len(columns.root_weights)])
    return revealed + columns.regress(noise) + columns.theta(rest * (errors.others / nonzero(columns.norm)))


def _revealed(columns: Columns, residuals: Vector, A: Matrix, gap: Vector) -> Vector:
    """Select forward in the regression that has these whitened constraints as further rows. Return the change in θ."""
    parts, n, p = split(columns, A), len(residuals), len(columns.length)
    constraint_rows, units = parts.linear.copy(), columns.scaling.copy()
    constraint_rows[:, columns.collinear], units[columns.collinear] = (
        parts.non_estimable,
        1 / nonzero(columns.norm[columns.collinear]),
    )
    threshold, wider = detection_threshold(p, columns.df_resid), columns
    whole = (columns.length > 0) + row_norms(constraint_rows.T) ** 2

    def products(vector: Vector) -> Vector:
        return columns.products(vector[:n]) + vector[n:] @ constraint_rows

    outcome = np.append(residuals, gap)
    unexplained, rest, floor = whole.copy(), outcome, 1e-14 * float(outcome @ outcome)
    chosen: list[int] = []
    design = basis = np.empty((0, len(outcome)))
    while p and len(chosen) < most_balanced(columns.span) and rest @ rest > floor:
        price = threshold**2 * np.maximum(wider.length / nonzero(columns.norm), _LEAST_PRICE)
        gains = np.divide(products(rest) ** 2, unexplained, out=np.zeros(p), where=unexplained > 1e-9 * whole)
        j = int((gains / price).astype(np.float32).argmax())
        if gains[j] * (columns.df_resid - len(chosen) - 1) <= price[j] * max(rest @ rest - gains[j], floor):
            break
        chosen.append(j)
        wider = wider.with_unpenalised(np.array([j]))
        design = np.vstack([design, np.append(columns.take(np.array([j])), constraint_rows[:, j])])
        new = design[-1] - (basis @ design[-1]) @ basis
        new /= np.linalg.norm(new)
        basis, rest, unexplained = np.vstack([basis, new]), rest - (new @ rest) * new, unexplained - products(new) ** 2
    slopes = np.zeros(p)
    if chosen:
        slopes[chosen] = np.linalg.lstsq(design.T, outcome)[0] * units[chosen]
    return columns.theta(slopes) - columns.regress((columns.overlap @ slopes) @ columns.basis)
