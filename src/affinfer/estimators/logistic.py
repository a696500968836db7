"""Maximum likelihood for a binary outcome under exact constraints, by repeated weighted least squares.

If some direction of θ predicts certain rows perfectly and leaves the rest alone, the likelihood has its supremum
at infinity. Those rows are then set aside, which leaves that direction unidentified and the others as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError, counted
from affinfer.estimators import least_squares
from affinfer.estimators.base import Equations, Estimates, Influence, Influencer, Linear, Noise, Problem
from affinfer.family import BINOMIAL
from affinfer.rows import Block, Mapped

_MOST_STEPS = 100
_SETTLED = 1e-6
"""A step that moves no row's log odds by this much is the last: the error that it leaves is its square."""
_CERTAIN = 20.0
"""At these log odds a row has no weight left: a term that rests on such rows has a standard error above 10,000."""
_WAY_OUT = "Leave the method at its default, which then adds Firth's penalty."


class SeparationError(InputError):
    """The outcome is predicted perfectly, so the likelihood has no maximum."""


@dataclass
class Logistic(Linear):
    rows_left: int = 0
    separated: bool = False

    @property
    def df_resid(self) -> float:
        return self.rows_left


@dataclass(frozen=True)
class State:
    """A value of θ, and the directions whose rows have been set aside."""

    theta: Vector
    intercept: bool
    separating: tuple[Vector, ...] = ()

    def moved(self, step: Vector) -> "State":
        return replace(self, theta=self.theta + step)

    def log_odds(self, block: Block, theta: Vector) -> Vector:
        return np.asarray(block.X @ theta[self.intercept :] + (theta[0] if self.intercept else 0.0))

    def margins(self, block: Block, theta: Vector) -> Vector:
        """Return the log odds of what was observed."""
        return (2 * block.y - 1) * self.log_odds(block, theta)

    def kept(self, block: Block) -> Mask:
        kept = np.ones(len(block.y), dtype=bool)
        for direction in self.separating:
            kept &= np.abs(self.margins(block, direction)) < 1e-5
        return kept

    def remaining(self, block: Block) -> Block:
        return block.take(np.flatnonzero(self.kept(block))) if self.separating else block

    def working(self, block: Block) -> Block:
        """Return the weighted regression whose solution is Newton's step."""
        y, variance = BINOMIAL.working(self.log_odds(block, self.theta), block.y)
        weights = variance * self.kept(block) * (1.0 if block.weights is None else block.weights)
        return replace(block, y=y, weights=weights)

    def working_remainder(self, block: Block) -> Block:
        return self.working(self.remaining(block))


def newton_step(problem: Problem, state: State, n: int | None = None) -> Linear:
    """Return the weighted regression whose coefficients are the step. `n` counts the rows that are not set aside."""
    exact = problem.exact and Equations(problem.exact.A, problem.exact.c - problem.exact.A @ state.theta)
    return least_squares.fit(replace(problem, rows=Mapped(problem.rows, state.working_remainder, n), exact=exact))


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
    def of(cls, state: State, step: Vector, block: Block) -> "_Trial":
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
    state = State(np.zeros(problem.n_terms), problem.intercept)
    loss, n = np.inf, problem.rows.n

    def attempt(step: Vector) -> _Trial:
        return problem.rows.reduce(partial(_Trial.of, state, step), _Trial.merge)

    for _ in range(_MOST_STEPS):
        newton = newton_step(problem, state, n)
        step, trial = newton.coef, attempt(newton.coef)
        if trial.largest < _SETTLED:
            free = None if problem.exact is None else partial(_without_constraints, problem)
            note = (
                f"The outcome of {counted(problem.rows.n - n, 'row')} is predicted perfectly (separation). They are "
                "set aside, and the terms that only they inform have no finite estimate."
            )
            return replace(finish(state, newton, n, free), notes=(note,) if state.separating else ())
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
        state, loss = state.moved(step), trial.loss
    raise SolverError(f"Maximum likelihood did not converge in {_MOST_STEPS} steps. {_WAY_OUT}")


def finish(state: State, newton: Linear, n: int, without_constraints: Callable[[], Logistic | None] | None) -> Logistic:
    """Take the last step. Its regression's errors are the estimates'."""
    regression = newton.noise.influence
    assert callable(regression)
    coefficients: Estimates = replace(newton.coefficients, value=state.theta + newton.coef)
    noise = Noise(1.0, np.inf, newton.noise.n_fitted, partial(_influence, regression, state))
    return Logistic(coefficients, noise, without_constraints, (), n - noise.n_fitted, bool(state.separating))


def _influence(regression: Influencer, state: State, block: Block, along: Matrix | None) -> Influence:
    found = regression(state.working(block), along)
    return found if along is None else replace(found, trials=trials(state.log_odds(block, state.theta), block))


def trials(log_odds: Vector, block: Block) -> Matrix:
    return np.column_stack([log_odds, block.y, np.ones(len(block.y)) if block.weights is None else block.weights])


def _without_constraints(problem: Problem) -> Logistic | None:
    try:
        return fit(replace(problem, exact=None)) if problem.rows.n > problem.n_terms else None
    except (SeparationError, SolverError):
        return None
