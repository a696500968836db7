"""A step of Newton's method for a generalised linear model, and the fit that the last step gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.estimators import least_squares
from affinfer.estimators.linear import Linear
from affinfer.estimators.noise import Influence, Influencer, Noise
from affinfer.estimators.problem import Problem
from affinfer.family import BINOMIAL, FAMILIES, Family
from affinfer.rows import Block, Mapped

MOST_STEPS = 100
"""A fit that has not converged by then is an error."""

SETTLED = 1e-6
"""A step that moves no row's η by this much is the last: the error that it leaves is its square."""

_CERTAIN = 20.0
"""Beyond these log odds a row has almost no weight: a term that rests on it has a standard error over 10,000."""


class SeparationError(InputError):
    """The outcome is predicted perfectly, so the likelihood has no maximum."""


@dataclass
class Likelihood(Linear):
    """A fit by maximum likelihood, with or without Firth's penalty."""

    rows_left: int = 0
    """The rows that were not set aside, less the free parameters."""
    set_aside: Callable[[], Mask] | None = None
    """Under separation, marks the rows that are predicted perfectly."""

    @property
    def separated(self) -> bool:
        return self.set_aside is not None

    @property
    def df_resid(self) -> float:
        return self.rows_left


@dataclass(frozen=True)
class State:
    """A value of θ, and the directions whose rows have been set aside."""

    family: Family
    theta: Vector
    intercept: bool
    separating: tuple[Vector, ...] = ()
    fresh: bool = False
    """No step has been taken, so the likelihood is expanded around the family's own start and not around θ."""

    @classmethod
    def of(cls, problem: Problem, start: Vector | None = None) -> "State":
        theta = np.zeros(problem.n_terms) if start is None else start
        return cls(FAMILIES[problem.family], theta, problem.intercept, fresh=start is None)

    def moved(self, step: Vector) -> "State":
        return replace(self, theta=self.theta + step, fresh=False)

    def change(self, block: Block, step: Vector) -> Vector:
        change: Vector = block.X @ step[self.intercept :]
        return np.add(change, step[0], out=change) if self.intercept else change

    def eta(self, block: Block) -> Vector:
        eta = self.change(block, self.theta)
        return eta if block.offset is None else eta + block.offset

    def kept(self, block: Block) -> Mask:
        """Mark the rows that no separating direction predicts perfectly."""
        kept = np.ones(len(block.y), dtype=bool)
        for direction in self.separating:
            kept &= np.abs(self.change(block, direction)) < 1e-5
        return kept

    def remaining(self, block: Block) -> Block:
        return block.take(np.flatnonzero(self.kept(block))) if self.separating else block

    def working(self, block: Block, eta: Vector | None = None) -> Block:
        """Return the weighted regression whose solution is Newton's step."""
        eta = self.eta(block) if eta is None else eta
        around = self.family.start(block.y) if self.fresh else eta
        y, variance = self.family.working(around, block.y)
        weights = variance if block.weights is None else variance * block.weights
        weights = weights * self.kept(block) if self.separating else weights
        return Block(block.X, y + (around - eta) if self.fresh else y, weights, block.clusters)

    def working_remainder(self, block: Block) -> Block:
        return self.working(self.remaining(block))


def newton_step(problem: Problem, state: State, n: int | None = None) -> Linear:
    """Return the weighted regression whose coefficients are the step. `n` counts the rows that are not set aside."""
    exact, at_least = (
        None if rows is None else replace(rows, c=rows.c - rows.A @ state.theta)
        for rows in (problem.exact, problem.inequalities)
    )
    rows = Mapped(problem.rows, state.working_remainder, n)
    return least_squares.fit(replace(problem, rows=rows, exact=exact, inequalities=at_least))


@dataclass(frozen=True)
class StepEffect:
    """What a step would do."""

    loss: float
    """The deviance after it."""
    largest: float
    """The greatest change in a row's η, either way."""
    harm: float
    """The greatest change that worsens some row's fit. If it is zero, the step is a direction of separation."""
    rows: int

    @classmethod
    def of(cls, family: Family, block: Block, eta: Vector, change: Vector) -> "StepEffect":
        losses, edge = family.deviance(eta + change, block.y), family.edge(block.y)
        loss = losses.sum() if block.weights is None else np.einsum("i,i->", losses, block.weights)
        harm = np.where(edge == 0, np.abs(change), -edge * change) * (edge * (eta + change) < _CERTAIN)
        return cls(float(loss), np.abs(change).max(initial=0), harm.max(initial=0), len(change))

    def merge(self, other: "StepEffect") -> "StepEffect":
        largest, harm = max(self.largest, other.largest), max(self.harm, other.harm)
        return StepEffect(self.loss + other.loss, largest, harm, self.rows + other.rows)


def unobstructed(problem: Problem, step: Vector) -> bool:
    """Whether θ can move without limit in this direction, and still satisfy the inequalities."""
    rows = problem.inequalities
    return rows is None or bool(np.all(rows.A @ step >= -1e-6 * np.abs(step).max() * np.abs(rows.A).sum(axis=1)))


def separation_note(count: int) -> tuple[str, ...]:
    note = (
        f"The outcome of {counted(count, 'row')} is predicted perfectly (separation). They are set aside, and the "
        "terms that only they inform have no finite estimate."
    )
    return (note,) if count else ()


def last_step(
    problem: Problem, state: State, newton: Linear, n: int, unconstrained: Callable[[], Likelihood | None]
) -> Likelihood:
    """Take the last step. Its regression's errors are the estimates'."""
    regression, df = newton.noise.influence, n - newton.noise.n_fitted
    assert callable(regression)
    scale = problem.noise_scale(df, lambda: problem.rows.reduce(partial(_pearson, state), add))
    return Likelihood(
        replace(newton.coefficients, value=state.theta + newton.coef),
        Noise(
            scale,
            np.inf,
            newton.noise.n_fitted,
            partial(_influence, regression, state),
            dispersed=problem.least_dispersion is not None,
        ),
        None if problem.exact is None else unconstrained,
        (),
        df,
        partial(_set_aside, problem, state) if state.separating else None,
    )


def _set_aside(problem: Problem, state: State) -> Mask:
    return ~state.kept(problem.rows.whole())


def _pearson(state: State, block: Block) -> float:
    working = state.working(block)
    assert working.weights is not None
    return float(working.y**2 @ working.weights)


def _influence(regression: Influencer, state: State, block: Block, along: Matrix | None) -> Influence:
    working = state.working(block, eta := state.eta(block))
    found = regression(working, along)
    if along is None:
        return replace(found, sizes=working.weights)
    return replace(found, trials=trials(state.family, eta, block))


def trials(family: Family, eta: Vector, block: Block) -> Matrix | None:
    """Return `Influence.trials`, which only a binary outcome has."""
    if family is not BINOMIAL:
        return None
    return np.column_stack([eta, block.y, np.ones(len(block.y)) if block.weights is None else block.weights])
