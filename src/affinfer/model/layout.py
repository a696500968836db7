"""Which of a model's terms reach the estimator, and how users name terms, loadings and new rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.constraints.system import place_columns
from affinfer.errors import InputError
from affinfer.evidence.knowledge import Knowledge
from affinfer.inputs.design import Design
from affinfer.inputs.names import column_names, positions, row_names, series_names
from affinfer.inputs.numbers import as_matrix, is_frame
from affinfer.kernels.linalg import row_norms

_DENSE, _SMALL = 0.25, 2
"""A loading η is dense if it has more entries than this share of the rows, and an entry is small if its square is
under 2‖η‖²/n. The standard error is about σ‖η‖/√n, so ignoring such an entry's term biases the estimate by at most
√2·β/σ standard errors. The sparse estimator treats the terms that it cannot identify in the same way."""


@dataclass(frozen=True)
class Layout:
    design: Design
    constants: Vector
    """For each term, its value if it was set aside as constant, and otherwise NaN."""

    @classmethod
    def of(cls, design: Design, knowledge: Knowledge, *, may_be_constant: bool = False) -> "Layout":
        """Set aside each constant column that adds nothing, unless a constraint may identify it."""
        values = design.rows.constants()
        if not np.isnan(values[-1]) and (design.intercept or not values[-1]) and not may_be_constant:
            raise InputError(
                f"The outcome {design.outcome!r} is {values[-1]:g} in each of the {design.extent}, so there is "
                "nothing to explain. Choose an outcome that varies."
            )
        constants = np.append([np.nan] * design.intercept, values[:-1])
        if not design.intercept:
            constants[constants != 0] = np.nan
        for system in (knowledge.exact, knowledge.estimated, knowledge.inequalities):
            if system is not None:
                constants[system.A.any(axis=0)] = np.nan
        return cls(design, constants)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return self.design.terms

    @cached_property
    def aside(self) -> Mask:
        return ~np.isnan(self.constants)

    @cached_property
    def kept(self) -> Indices:
        """The positions among `terms` of the estimator's θ."""
        return np.flatnonzero(~self.aside)

    @property
    def kept_columns(self) -> Indices:
        return self.kept[self.design.intercept :] - self.design.intercept

    def expand(self, theta: Vector) -> Vector:
        """Return a value for every term, with zeros for those set aside."""
        values = np.zeros(len(self.terms))
        values[self.kept] = theta
        return values

    def restrict(self, loadings: Loadings, *, sparse: bool = False) -> tuple[Loadings, Mask]:
        """Return the loadings over θ, and which of them ask about a term that was set aside.

        A `sparse` method takes such a term's coefficient as zero, where it is a small entry of a dense loading.
        """
        self.design.rows.require_unchanged()  # Every question about loadings passes through here.
        if not self.aside.any():
            return loadings, np.zeros(len(loadings), dtype=bool)
        if loadings.ndim == 1:
            at = np.minimum(np.searchsorted(self.kept, loadings), len(self.kept) - 1)
            return at, self.aside[np.asarray(loadings, dtype=np.intp)]
        largest = np.abs(loadings[:, self.aside]).max(axis=1)
        n = self.design.rows.n
        trusted = sparse & (np.count_nonzero(loadings, axis=1) > _DENSE * n)
        return loadings[:, self.kept], ~(largest <= trusted * np.sqrt(_SMALL / n) * row_norms(loadings))

    def group(self, group: Any, what: str = "The group") -> Indices:
        """Return the positions among `terms` of names, or of positions among the columns. `None` is every column."""
        p, intercept = len(self.design.columns), self.design.intercept
        if group is None:
            return np.arange(p) + intercept
        members: list[Any] = list(group) if isinstance(group, Iterable) and not isinstance(group, str) else [group]
        if all(isinstance(member, str) for member in members):
            found = positions(members, self.terms, f"{what} must name terms of the model")
        else:
            if not all(type(at) is not bool and isinstance(at, int | np.integer) and 0 <= at < p for at in members):
                raise InputError(f"{what} must list names, or positions from 0 to {p - 1}.")
            found = np.array(members, dtype=np.intp) + intercept
        if not len(found) or len(np.unique(found)) < len(found):
            raise InputError(f"{what} must list at least one term, and none twice.")
        return found

    def loadings(self, given: Any) -> tuple[Matrix, Vector, Sequence[str]]:
        """Return rows, constants and labels, from text, texts, a mapping or series by name, a frame or an array."""
        if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
            given = "\n".join(given)
        if isinstance(given, str):
            from affinfer.constraints.text import Reader

            return Reader(self.terms).loadings(given)
        by_name = isinstance(given, Mapping)
        matrix = as_matrix(np.array(list(given.values()), dtype=object).T if by_name else given, "The loadings")
        names = tuple(map(str, given)) if by_name else column_names(given) or series_names(given)
        placed = place_columns(matrix, names, self.terms, self.design.intercept, "the loadings")
        return placed, np.zeros(len(placed)), _labels(given, len(placed))

    def new_rows(self, X_new: Any) -> tuple[Matrix, Sequence[str]]:
        """Return the columns of X for new rows, with NaN where a frame lacks a value, and a label for each row."""
        design = self.design
        if hasattr(X_new, "to_frame"):  # A series is the model's one variable, or else one row.
            if design.encode is not None and design.variables == (X_new.name,):
                X_new = X_new.to_frame()
            elif series_names(X_new):
                X_new = X_new.to_frame().T.infer_objects()
            else:
                X_new = X_new.to_numpy()
        if is_frame(X_new) and design.encode is not None:
            X = design.encode(X_new)
        else:
            X, names = as_matrix(X_new, "X_new"), column_names(X_new)
            if names is not None:
                X = X[:, positions(design.columns, names, "The new rows lack a column", "Add it to them.")]
            elif len(design.columns) == 1 and np.ndim(X_new) == 1:
                X = X.T
            X = place_columns(X, None, design.columns, False, "X_new")
        return X, _labels(X_new, len(X))

    def at_rows(self, X: Matrix) -> Matrix:
        """Return the loading of each row's mean. A column that was set aside counts only where it departs."""
        loadings = np.column_stack([np.ones(len(X)), X]) if self.design.intercept else X.copy()
        usual, given = self.constants[self.aside], loadings[:, self.aside]
        loadings[:, self.aside] = np.where(np.isclose(given, usual, rtol=1e-12, atol=0), 0.0, given - usual)
        return loadings


def _labels(rows: Any, count: int) -> Sequence[str]:
    return row_names(rows.index) if hasattr(rows, "iloc") and rows.ndim == 2 else list(map(str, range(count)))
