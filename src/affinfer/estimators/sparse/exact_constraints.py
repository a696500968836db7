"""Exact constraints, built into the rows before any column is selected.

Where Aβ = c, the rows (X, y) and (X + UA, y + Uc) are one model for any U: under a zero sum, log counts, log
proportions and log ratios are. So the part of each row that lies along A is removed, by regressing the row on A's
rows, and every form of the model becomes the same X̃ = X(I − GA), with G = D⁻¹Aᵀ(AD⁻¹Aᵀ)⁻¹. On X̃ a loading η is
η(I − GA), and the rest of it is known. The diagonal D frees this from the columns' units.
"""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.estimators.problem import Equations
from affinfer.kernels.linalg import row_norms
from affinfer.limits import require_memory
from affinfer.rows import Block

_ROUNDING = 1e-11
"""The relative size below which a projected entry is rounding error."""
_MOST_STEPS, _SETTLED = 100, 1e-7
"""When the iteration for D stops. Any D gives a valid fit, and the same one for every U. Further steps only free it
from how A is written."""


@dataclass(frozen=True)
class Restriction:
    """The projection I − GA, on the terms that the constraints involve."""

    at: Indices
    """(m,): their positions in θ."""
    scale: Vector
    """(m,): the root of D."""
    basis: Matrix
    """(m, q): orthonormal columns that span (A / scale)ᵀ."""
    feasible: Vector
    """(m,): values of those terms that satisfy the constraints."""

    @classmethod
    def of(cls, equations: Equations, data: Block, intercept: bool) -> "Restriction":
        """Find D by iteration: weight each column by how well the others predict it, which U cannot change."""
        at = np.flatnonzero(equations.A.any(axis=0))
        A = equations.A[:, at]
        require_memory(
            8 * len(data.y) * (data.X.shape[1] + 3 * len(at)), "Imposing the constraints", "Use fewer terms."
        )
        columns = _centred(data, at - intercept, intercept)[0]
        if data.weights is not None:
            columns *= np.sqrt(data.weights)[:, None]
        scale, whole = row_norms(A.T), row_norms(columns.T)
        errors = _prediction_errors(columns, whole, A, scale)
        frozen = errors <= 1e-9 * whole
        first = np.where(frozen, np.where(whole > 0, whole, scale), errors)
        for _ in range(_MOST_STEPS):
            # Copies, such as taxa that are never seen, predict one another ever better and would take all the weight.
            frozen |= errors < 1e-4 * first
            scale, before = np.where(frozen, first, errors), scale
            if np.abs(scale / before - 1).max() < _SETTLED:
                break
            errors = _prediction_errors(columns, whole, A, scale)
        basis, triangle = np.linalg.qr((A / scale).T)
        return cls(at, scale, basis, basis @ np.linalg.solve(triangle.T, equations.c) / scale)

    def rows(self, data: Block, intercept: bool) -> Block:
        """Return X̃, and the outcome less what the removed part is known to add to it."""
        at = self.at - intercept
        centred, mean = _centred(data, at, intercept)
        projected, projected_mean = self._projected(centred), self._projected(mean[None])[0]
        X = np.array(data.X, dtype=float)
        centred -= projected
        projected += projected_mean
        X[:, _as_run(at)] = projected
        return replace(data, X=X, y=data.y - centred @ self.feasible - (mean - projected_mean) @ self.feasible)

    def loadings(self, eta: Matrix) -> Matrix:
        """Return the part of each loading that the constraints leave unknown."""
        eta, at = eta.copy(), _as_run(self.at)
        eta[:, at] = self._projected(eta[:, at])
        return eta

    def imposed(self, coef: Vector) -> Vector:
        """Return the θ that satisfies the constraints and has the same fitted values on X̃."""
        coef = coef.copy()
        coef[self.at] -= self.basis @ (((coef[self.at] - self.feasible) * self.scale) @ self.basis) / self.scale
        return coef

    def _projected(self, rows: Matrix) -> Matrix:
        """Return rows·(I − GA), with exact zeros where only rounding error is left."""
        rows = rows * (~_fixed(self.basis) / self.scale)
        floor = _ROUNDING * row_norms(rows)[:, None]
        rows -= (rows @ self.basis) @ self.basis.T
        np.copyto(rows, 0.0, where=(rows <= floor) & (rows >= -floor))
        rows *= self.scale
        return rows


def _as_run(at: Indices) -> Indices | slice:
    """Neighbouring columns are read several times faster as a slice."""
    return slice(at[0], at[-1] + 1) if at[-1] - at[0] + 1 == len(at) else at


def _centred(data: Block, at: Indices, intercept: bool) -> tuple[Matrix, Vector]:
    """Return a copy of these columns less their means, which is exactly zero where they are constant; and the means."""
    columns = np.asarray(data.X[:, _as_run(at)], dtype=float)
    if not intercept:
        return columns.copy(), np.zeros(len(at))
    centred, weights = columns - columns[0], np.ones(len(columns)) if data.weights is None else data.weights
    centred -= (shift := weights @ centred / weights.sum())
    return centred, columns[0] + shift


def _prediction_errors(columns: Matrix, lengths: Vector, A: Matrix, scale: Vector) -> Vector:
    """Return the length of each column's leave-one-out residuals, when every row is regressed on A's rows."""
    basis = np.linalg.qr((A / scale).T)[0]
    free = ~_fixed(basis)
    factors, loadings = columns @ (basis * (free / scale)[:, None]), basis * scale[:, None]
    squares = lengths**2 + np.vecdot(loadings @ (factors.T @ factors) - 2 * (factors.T @ columns).T, loadings)
    close = np.flatnonzero(squares <= 1e-3 * lengths**2)  # These have lost digits in that subtraction.
    squares[close] = row_norms(loadings[close] @ factors.T - columns.T[close]) ** 2
    return np.asarray(np.divide(np.sqrt(squares), 1 - row_norms(basis) ** 2, out=np.zeros(len(scale)), where=free))


def _fixed(basis: Matrix) -> Mask:
    """Mark the terms whose values the constraints give, whatever the others are."""
    return row_norms(basis) > 1 - 1e-14


def divided(exact: Equations, intercept: bool, shifts: bool) -> tuple[Equations, Equations]:
    """Return the constraints that can be built into the rows, and the one or two that cannot.

    The intercept's column must stay as it is, and so must an outcome that allows no `shifts`, such as a binary one.
    """
    rows, others = np.column_stack([exact.A, exact.c]), []
    for column in [0] * intercept + [-1] * (not shifts):
        if rows[:, column].any():
            pivot = np.argmax(np.abs(rows[:, column]) / row_norms(rows))
            others.append(rows[pivot])
            rows = np.delete(rows, pivot, axis=0)
            rest = rows - np.outer(rows[:, column] / others[-1][column], others[-1])
            rows = np.where(np.abs(rest) <= _ROUNDING * np.abs(rows), 0.0, rest)
    remaining = np.reshape(others, (-1, rows.shape[1]))
    return Equations(rows[:, :-1], rows[:, -1]), Equations(remaining[:, :-1], remaining[:, -1])
