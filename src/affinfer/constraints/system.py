"""Constraints in any form become rows over a model's terms, with the redundant ones removed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints.redundancy import independent_rows
from affinfer.constraints.value import ConstraintSet
from affinfer.errors import InputError, listing
from affinfer.inputs.names import positions
from affinfer.kernels.linalg import covariance_root


@dataclass(frozen=True)
class System:
    """Aθ = c + error_root·ζ, over all of a model's terms, for standard normal ζ."""

    A: Matrix
    c: Vector
    labels: tuple[str, ...]
    error_root: Matrix | None = None

    def __len__(self) -> int:
        return len(self.c)

    @property
    def certain(self) -> Indices:
        """The rows that have no error."""
        return np.arange(len(self)) if self.error_root is None else np.flatnonzero(~self.error_root.any(axis=1))

    def take(self, rows: Indices) -> "System":
        root = None if self.error_root is None else self.error_root[rows]
        return System(self.A[rows], self.c[rows], tuple(self.labels[row] for row in rows), root)


def stack(systems: Sequence[System]) -> System:
    """Join systems. Their errors are taken to be independent."""
    if len(systems) == 1:
        return systems[0]
    roots = [system.error_root for system in systems]
    return System(
        np.vstack([system.A for system in systems]),
        np.concatenate([system.c for system in systems]),
        tuple(label for system in systems for label in system.labels),
        None if roots[0] is None else scipy.linalg.block_diag(*roots),
    )


def _check_scale(constraints: ConstraintSet, family: str) -> None:
    if constraints.standardised:
        raise InputError(
            "These constraints are in standard deviations of the outcome. Pass constraints.in_units(sd of y)."
        )
    if constraints.family not in (None, family):
        raise InputError(
            f"These constraints were learned for family={constraints.family!r}, so they are on another scale than "
            f"a {family!r} fit's coefficients. Fit with that family, or leave them out."
        )


def place_columns(
    matrix: Matrix, names: Sequence[str] | None, terms: Sequence[str], intercept: bool, what: str
) -> Matrix:
    """Return a user's matrix with a column for every term. Without names, it has none for the intercept."""
    placed = np.zeros((len(matrix), len(terms)))
    if names is not None:
        if terms[intercept:][:1] == ("x0",) and set(names).isdisjoint(terms):
            raise InputError(
                f"X has no column names to match those of {what} ({listing(names, 3)}). Give X as a frame."
            )
        placed[:, positions(names, terms, f"The names in {what} must be terms of the model")] = matrix
    elif matrix.shape[1] == len(terms) - intercept:
        placed[:, intercept:] = matrix
    else:
        raise InputError(
            f"There must be a column in {what} for each term other than the intercept: {len(terms) - intercept:,} "
            f"({listing(terms[intercept:])}), not {matrix.shape[1]:,}. Text reaches the intercept as 'Intercept'."
        )
    return placed


def as_system(constraints: ConstraintSet, terms: Sequence[str], intercept: bool, family: str, n_before: int) -> System:
    """Write constraints over a model's terms. Rows without labels are numbered on from `n_before`."""
    _check_scale(constraints, family)
    return System(
        place_columns(constraints.A, constraints.terms, terms, intercept, "the constraints"),
        constraints.c,
        constraints.labels or tuple(f"constraint {n_before + row + 1}" for row in range(len(constraints))),
        None if constraints.covariance is None else covariance_root(constraints.covariance),
    )


def reduced(system: System) -> System | None:
    rows = independent_rows(system.A, system.c, system.labels)
    return system if len(rows) == len(system) else system.take(rows) if len(rows) else None
