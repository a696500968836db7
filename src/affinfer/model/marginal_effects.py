"""Each variable's average effect on the mean outcome, through every term that it enters.

An effect compares the fitted rows at two settings of the variable: a small step either side of its own value, which
gives the slope; 1 and 0, if it holds only those; or one category and the first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError, listing
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference
from affinfer.inputs.names import positions, spelled
from affinfer.kernels.linalg import nonzero
from affinfer.model.companions import with_companions
from affinfer.model.delta_method import delta_method
from affinfer.model.fitted import Fitted
from affinfer.model.prediction import LEVELS_NOTE, beyond_terms

_STEP = 1e-5
"""Relative to the variable's value. It balances a central difference's error, h², against rounding's, 1e-16/h."""
_JUMP = 0.1
"""A column that moves by this share of its range within such a step has a jump there. A smooth one moves thousands
of times less."""


def marginal_effects(fit: Fitted, variables: Any, level: float, alternative: str) -> Inference:
    design = fit.layout.design
    absorbed = {name for grouping in design.groupings for name in grouping.columns}
    known = [name for name in design.variables if name not in absorbed]
    wanted = known if variables is None else [variables] if isinstance(variables, str) else list(variables)
    positions(wanted, known, "variables must name those of the model, other than its fixed effects")
    if not wanted:
        raise InputError("There is no variable to give a marginal effect for.")
    effects = _Effects(fit, wanted)

    def answer(fit: Fitted) -> Inference:
        theta = fit.layout.expand(fit.estimator.coef)
        found = delta_method(fit, effects, theta, effects.names, linear=effects.family.linear)
        if effects.through_levels:
            of_levels = fit.estimator.noise.scale * effects.level_errors(theta)
            found = replace(found, std_error=np.hypot(found.std_error, of_levels), prior=None)
        return found.inference(effects.names, level, alternative)

    found = with_companions(answer, fit)
    jumps = f"A slope leaves out any jump at a threshold, as there is for {listing(effects.jumping)}."
    notes = (jumps,) * bool(effects.jumping) + (LEVELS_NOTE,) * (effects.through_levels and fit.variance.clustered)
    return replace(found, notes=found.notes + notes)


@dataclass(frozen=True)
class _Comparison:
    """Two settings of a variable, for the `terms` that it enters.

    `to_lower` moves the fitted rows to the lower setting, and `change` from there to the upper. The last column of
    each is the offset, whose coefficient is 1. Each row's weight is divided by the size of its step.
    """

    terms: Indices
    to_lower: Matrix
    change: Matrix
    weights: Vector


@dataclass(frozen=True)
class _Effect:
    value: float
    gradient: Vector
    """In θ, with any fixed effects held as they are."""
    by_row: Vector | float = 0.0
    """Its slope in each row's linear predictor."""


class _Effects:
    """The effects, as a smooth function of θ."""

    def __init__(self, fit: Fitted, variables: Sequence[str]) -> None:
        design = fit.layout.design
        self.fit, self.layout, self.family, self.variables = fit, fit.layout, FAMILIES[fit.family], variables
        self.through_levels = fit.effects is not None and not self.family.linear
        self.encoder: Any = design.encode
        plain = set(design.columns if design.encode is None else design.encode.plain) - design.entangled
        self.plain = {name: at + design.intercept for at, name in enumerate(design.columns) if name in plain}
        self.frame, computed = design.frame, [name for name in variables if name not in self.plain]
        if computed and self.frame is None:
            raise InputError(f"The effect of {listing(computed)} needs the rows in memory. Call compute() on the data.")
        self.levels = {name: self._levels(name) for name in computed}
        self.names = [label for name in variables for label in self._labels(name)]
        self.jumping: dict[str, None] = {}
        """The variables for which a step has met a jump."""

    def _levels(self, name: str) -> list[Any]:
        """Return the settings of a variable that has no slope."""
        values = self.frame[name].dropna()
        if name in self.encoder.levels or name in self.encoder.declared:
            return list(values.drop_duplicates().sort_values())
        return [0, 1] if values.isin([0, 1]).all() else []

    def _labels(self, name: str) -> list[str]:
        if name in self.plain or not (name in self.encoder.levels or name in self.encoder.declared):
            return [name]
        first, *others = map(spelled, self.levels[name])
        return [f"{name}[{level} - {first}]" for level in others]

    def __call__(self, theta: Vector) -> tuple[Vector, Matrix]:
        if self.family.linear and not self.levels:  # Each is its coefficient, and the rows need not be read.
            own = np.array([self.plain[name] for name in self.variables])
            return theta[own], 1.0 * (own[:, None] == np.arange(len(theta)))
        values, gradients = [], []
        fixed = self.fit.effects if self.through_levels else None
        on_levels = None if fixed is None else fixed.at(fixed.codes)[:, :-1]
        for effect in self._each(theta):
            values.append(effect.value)
            gradients.append(effect.gradient)
            if on_levels is not None:  # The fixed effects take back what they can of a change in θ.
                gradients[-1][self.layout.kept] -= effect.by_row @ on_levels
        return np.array(values), np.array(gradients)

    def level_errors(self, theta: Vector) -> Vector:
        """Return the errors that the fixed effects' own estimates bring, for independent rows with unit noise."""
        fixed = self.fit.effects
        assert fixed is not None and fixed.weights is not None
        targets = np.column_stack([effect.by_row / nonzero(fixed.weights) for effect in self._each(theta)])
        fitted = fixed.within(targets[:, :-1], targets[:, -1])[2].at(fixed.codes)
        return np.asarray(np.sqrt(fixed.weights @ fitted**2))

    def _each(self, theta: Vector) -> Iterator[_Effect]:
        data, family = self.layout.design.rows.whole(), self.family
        shares = np.ones(len(data.y)) if data.weights is None else data.weights
        shares, loadings = shares / shares.sum(), self.layout.at_rows(data.X)
        offset = np.zeros(len(shares)) if data.offset is None else data.offset
        levels = 0.0 if family.linear else beyond_terms(self.fit, theta, data.y)
        eta = loadings @ theta + offset + levels
        slopes = shares * family.variance(eta)
        bends = slopes * family.skew(eta)
        curvature = bends @ loadings

        def between(lower: Vector, upper: Vector, weights: Vector) -> tuple[float, Vector, Vector]:
            """Return the mean change in the outcome, and its slopes in each row's η at the upper and at both."""
            before, after = family.variance(lower), family.variance(upper)
            value = float(weights @ (family.mean(upper) - family.mean(lower)))
            return value, weights * after, weights * (after - before)

        for name in self.variables:
            if name not in self.plain:
                for rows in self._comparisons(name, data.X, shares, offset):
                    coefficients = np.append(theta[rows.terms], 1)
                    lower, change = eta + rows.to_lower @ coefficients, rows.change @ coefficients
                    value, upper, both = between(lower, lower + change, rows.weights)
                    value = float(rows.weights @ change) if family.linear else value  # This keeps a step's digits.
                    gradient = both @ loadings
                    gradient[rows.terms] += (upper @ rows.change + both @ rows.to_lower)[:-1]
                    yield _Effect(value, gradient, both)
                continue
            at = self.plain[name]
            column, unit = data.X[:, at - self.layout.design.intercept], 1.0 * (np.arange(len(theta)) == at)
            if family.linear or self.layout.aside[at] or np.any((column != 0) & (column != 1)):
                yield _Effect(slopes.sum() * theta[at], slopes.sum() * unit + theta[at] * curvature, theta[at] * bends)
                continue
            value, upper, both = between(eta - column * theta[at], eta + (1 - column) * theta[at], shares)
            yield _Effect(value, np.where(unit, upper.sum(), both @ loadings), both)

    def _comparisons(self, name: str, X: Matrix, shares: Vector, offset: Vector) -> Iterator[_Comparison]:
        design, (columns, encode) = self.layout.design, self.encoder.through(name)
        terms, fitted = columns + design.intercept, np.column_stack([X[:, columns], offset])

        def at(values: Any, rows: slice = slice(None)) -> Matrix:
            frame = self.frame.iloc[rows].copy(deep=False)
            frame[name] = values
            known = offset[rows] if design.encode_offset is None else design.encode_offset(frame).sum(axis=1)
            return np.column_stack([encode(frame), known])

        if self.levels[name]:
            lower = at(self.levels[name][0])
            rows = slice(None if name in design.entangled else 1)  # Else every row changes alike.
            to_lower = lower - fitted
            for level in self.levels[name][1:]:
                yield _Comparison(terms, to_lower, np.broadcast_to(at(level, rows) - lower[rows], lower.shape), shares)
            return
        x = self.frame[name].to_numpy(dtype=float)
        # A spline is not defined beyond the variable's range, nor a logarithm beyond zero.
        step = _STEP * np.where(x != 0, np.minimum(np.abs(x), 100 * np.nanstd(x)), np.nanstd(x))
        below, above = (np.clip(x + sign * step, np.nanmin(x), np.nanmax(x)) for sign in (-1, 1))
        lower = at(below)
        change = at(above) - lower
        jumps = np.abs(change) > _JUMP * np.maximum(np.ptp(lower, axis=0), np.ptp(lower + change, axis=0))
        if jumps.any() or not change.any():
            change[jumps], self.jumping[name] = 0.0, None
        shares = shares * ~np.isnan(x)
        yield _Comparison(terms, lower - fitted, change, shares / shares.sum() / nonzero(np.nan_to_num(above - below)))
