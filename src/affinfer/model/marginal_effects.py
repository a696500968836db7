"""Each variable's average effect on the mean outcome, through every term that it enters.

An effect compares the fitted rows at two settings of the variable: a small step either side of its own value, which
gives the slope; 1 and 0, if it holds only those; or one category and the first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError, listing
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference
from affinfer.inputs.names import positions, spelled
from affinfer.kernels.linalg import nonzero
from affinfer.model.companions import with_companions
from affinfer.model.smooth import delta_method

if TYPE_CHECKING:
    from affinfer.model.result import Fit

_STEP = 1e-5
"""Relative to the variable's value. It balances a central difference's error, h², against rounding's, 1e-16/h."""
_JUMP = 0.1
"""A column that moves by this share of its range within such a step has a jump there."""


def marginal_effects(fit: "Fit", variables: Any, level: float, alternative: str) -> Inference:
    design = fit.layout.design
    if design.groupings and not FAMILIES[fit.family].linear:
        raise InputError(
            f"Marginal effects for family={fit.family!r} rest on the fixed effects, which were absorbed. Write them as "
            "C(name), or read each coefficient as a proportional change."
        )
    known = list(getattr(design.encode, "variables", design.columns))
    wanted = known if variables is None else [variables] if isinstance(variables, str) else list(variables)
    positions(wanted, known, "variables must name those of the model")
    if not wanted:
        raise InputError("There is no variable to give a marginal effect for.")
    effects = _Effects(fit, wanted)

    def answer(fit: "Fit") -> Inference:
        return delta_method(fit, effects, fit.layout.expand(fit.estimator.coef), effects.names, level, alternative)

    found = with_companions(answer, fit)
    jumps = f"A slope leaves out any jump at a threshold, as there is for {listing(effects.jumping)}."
    return replace(found, notes=found.notes + (jumps,) * bool(effects.jumping))


@dataclass(frozen=True)
class _Comparison:
    """The rows' loadings at the lower setting, their change, and each row's weight over the size of its step."""

    lower: Matrix
    change: Matrix
    weights: Vector


class _Effects:
    """The effects, as a smooth function of θ."""

    def __init__(self, fit: "Fit", variables: Sequence[str]) -> None:
        design = fit.layout.design
        self.layout, self.family, self.variables = fit.layout, FAMILIES[fit.family], variables
        self.encoder: Any = design.encode
        plain = set(getattr(self.encoder, "plain", design.columns))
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
        data = self.layout.design.rows.whole()
        shares = np.ones(len(data.y)) if data.weights is None else data.weights
        shares, offset = shares / shares.sum(), 0.0 if data.offset is None else data.offset
        loadings = self.layout.at_rows(data.X)
        eta = loadings @ theta + offset
        slopes = shares * self.family.variance(eta)
        mean_slope, curvature = slopes.sum(), (slopes * self.family.skew(eta)) @ loadings
        found: list[tuple[float, Vector]] = []
        for name in self.variables:
            if name not in self.plain:
                found += (self._compared(each, theta, offset) for each in self._comparisons(name, shares))
                continue
            at = self.plain[name]
            column, unit = data.X[:, at - self.layout.design.intercept], 1.0 * (np.arange(len(theta)) == at)
            if self.family.linear or self.layout.aside[at] or np.any((column != 0) & (column != 1)):
                found.append((mean_slope * theta[at], mean_slope * unit + theta[at] * curvature))
                continue
            at_zero, at_one = eta - column * theta[at], eta + (1 - column) * theta[at]
            upper = shares * self.family.variance(at_one)
            gradient = (upper - shares * self.family.variance(at_zero)) @ loadings
            gradient[at] = upper.sum()
            found.append((shares @ (self.family.mean(at_one) - self.family.mean(at_zero)), gradient))
        return np.array([value for value, _ in found]), np.array([gradient for _, gradient in found])

    def _compared(self, rows: _Comparison, theta: Vector, offset: Vector | float) -> tuple[float, Vector]:
        if self.family.linear:
            return float(rows.weights @ rows.change @ theta), rows.weights @ rows.change
        lower = rows.lower @ theta + offset
        upper = lower + rows.change @ theta
        slopes, before = (rows.weights * self.family.variance(eta) for eta in (upper, lower))
        value = rows.weights @ (self.family.mean(upper) - self.family.mean(lower))
        return float(value), slopes @ rows.change + (slopes - before) @ rows.lower

    def _comparisons(self, name: str, shares: Vector) -> Iterator[_Comparison]:
        def at(values: Any) -> Matrix:
            frame = self.frame.copy(deep=False)
            frame[name] = values
            return self.layout.at_rows(self.encoder.encode(frame))

        if self.levels[name]:
            lower = at(self.levels[name][0])
            yield from (_Comparison(lower, at(level) - lower, shares) for level in self.levels[name][1:])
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
        yield _Comparison(lower, change, shares / shares.sum() / nonzero(np.nan_to_num(above - below)))
