"""Maximum likelihood for a binary outcome under exact constraints, by repeated weighted least squares.

If some direction of θ predicts certain rows perfectly and leaves the rest alone, the likelihood has its supremum
at infinity. Those rows are then set aside, which leaves that direction unidentified and the others as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.special import expit

from affinfer.arrays import Mask, Vector
from affinfer.errors import InputError, SolverError, counted
from affinfer.estimators import least_squares
from affinfer.estimators.base import Equations, Estimates, Influence, Linear, Noise, Problem
from affinfer.rows import Block, Rows

T = TypeVar("T")

_MOST_STEPS = 100
_SETTLED = 1e-6
"""A step that moves no row's log odds by this much is the last: the error that it leaves is its square."""
_CERTAIN = 20.0
"""At these log odds a row has no weight left: a term that rests on such rows has a standard error above 10,000."""
_LEAST_VARIANCE = 1e-13
_WAY_OUT = "Use method='sparse', or fewer terms."


class SeparationError(InputError):
    """The outcome is predicted perfectly, so the likelihood has no maximum."""


@dataclass
class Logistic(Linear):
    rows_left: int = 0

    @property
    def df_resid(self) -> float:
        return self.rows_left


@dataclass(frozen=True)
class _State:
    """A value of θ, and the directions whose rows have been set aside."""

    theta: Vector
    intercept: bool
    separating: tuple[Vector, ...] = ()

    def margins(self, block: Block, theta: Vector) -> Vector:
        """Return the log odds of what was observed."""
        return (2 * block.y - 1) * (block.X @ theta[self.intercept :] + (theta[0] if self.intercept else 0.0))

    def kept(self, block: Block) -> Mask:
        kept = np.ones(len(block.y), dtype=bool)
        for direction in self.separating:
            kept &= np.abs(self.margins(block, direction)) < 1e-5
        return kept

    def remaining(self, block: Block) -> Block:
        return block.take(np.flatnonzero(self.kept(block))) if self.separating else block

    def working(self, block: Block) -> Block:
        """Return the weighted regression whose solution is Newton's step."""
        margins = self.margins(block, self.theta)
        missed = expit(-margins)
        variance = np.maximum(missed * expit(margins), _LEAST_VARIANCE)
        weights = variance * self.kept(block) * (1.0 if block.weights is None else block.weights)
        return replace(block, y=(2 * block.y - 1) * missed / variance, weights=weights)


class _WorkingRows(Rows):
    def __init__(self, source: Rows, state: _State, n: int) -> None:
        self.source, self.state = source, state
        self.n, self.p, self.clustered = n, source.p, source.clustered

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(partial(_on_working_rows, summarise, self.state), merge)


def _on_working_rows(summarise: Callable[[Block], T], state: _State, block: Block) -> T:
    return summarise(state.working(state.remaining(block)))


@dataclass(frozen=True)
class _Trial:
    """What a step would do."""

    loss: float
    """The negative log likelihood after it."""
    largest: float
    """The greatest change in a row's margin, either way."""
    harm: float
    """The greatest fall in the margin of a row that it does not leave certain."""
    rows: int

    @classmethod
    def of(cls, state: _State, step: Vector, block: Block) -> "_Trial":
        block = state.remaining(block)
        change = state.margins(block, step)
        margins = state.margins(block, state.theta) + change
        losses = np.logaddexp(0, -margins)
        loss = losses.sum() if block.weights is None else losses @ block.weights
        return cls(float(loss), np.abs(change).max(initial=0), -change[margins < _CERTAIN].min(initial=0), len(change))

    def merge(self, other: "_Trial") -> "_Trial":
        largest, harm = max(self.largest, other.largest), max(self.harm, other.harm)
        return _Trial(self.loss + other.loss, largest, harm, self.rows + other.rows)


def fit(problem: Problem) -> Logistic:
    """Newton's method, with steps halved until the likelihood rises."""
    state = _State(np.zeros(problem.n_terms), problem.intercept)
    loss, n = np.inf, problem.rows.n

    def attempt(step: Vector) -> _Trial:
        return problem.rows.reduce(partial(_Trial.of, state, step), _Trial.merge)

    for _ in range(_MOST_STEPS):
        exact = problem.exact and Equations(problem.exact.A, problem.exact.c - problem.exact.A @ state.theta)
        newton = least_squares.fit(replace(problem, rows=_WorkingRows(problem.rows, state, n), exact=exact))
        step, trial = newton.coef, attempt(newton.coef)
        if trial.largest < _SETTLED:
            return _finish(problem, state, newton, n)
        if np.isfinite(loss) and trial.harm <= 1e-8 * trial.largest:
            state = replace(state, separating=(*state.separating, step / trial.largest))
            trial = attempt(step)
            n = trial.rows
            if not n:
                raise SeparationError(
                    "The terms predict the outcome perfectly (complete separation), so maximum likelihood has "
                    f"no finite estimate. {_WAY_OUT}"
                )
        while trial.loss > loss * (1 + 1e-10):
            step = step / 2
            trial = attempt(step)
        state, loss = replace(state, theta=state.theta + step), trial.loss
    raise SolverError(f"Maximum likelihood did not converge in {_MOST_STEPS} steps. {_WAY_OUT}")


def _finish(problem: Problem, state: _State, newton: Linear, n: int) -> Logistic:
    regression = newton.noise.influence
    assert callable(regression)
    coefficients: Estimates = replace(newton.coefficients, value=state.theta + newton.coef)
    note = (
        f"The outcome of {counted(problem.rows.n - n, 'row')} is predicted perfectly (separation). They are set "
        "aside, and the terms that only they inform have no finite estimate."
    )
    return Logistic(
        coefficients,
        Noise(1.0, np.inf, newton.noise.n_fitted, partial(_influence, regression, state)),
        None if problem.exact is None else partial(_without_constraints, problem),
        (note,) if state.separating else (),
        n - newton.noise.n_fitted,
    )


def _influence(regression: Callable[[Block], Influence], state: _State, block: Block) -> Influence:
    return regression(state.working(block))


def _without_constraints(problem: Problem) -> Logistic | None:
    try:
        return fit(replace(problem, exact=None)) if problem.rows.n > problem.n_terms else None
    except (SeparationError, SolverError):
        return None
