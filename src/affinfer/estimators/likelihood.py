"""Maximum likelihood for any family under exact constraints, by repeated weighted least squares.

If some direction of θ predicts certain rows perfectly and leaves the rest alone, the likelihood has its supremum
at infinity. Those rows are then set aside, which leaves that direction unidentified and the others as they are.

A regression costs np², and the score only np. So once the information matrix is nearly right, from a sample of the
rows or from the last step, it is kept while the score is followed. A full step comes last, to judge the result.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError, counted
from affinfer.estimators import least_squares
from affinfer.estimators.base import Influence, Influencer, Linear, Noise, Problem
from affinfer.family import BINOMIAL, FAMILIES, Family
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block, Mapped

MOST_STEPS = 100
SETTLED = 1e-6
"""A step that moves no row's η by this much is the last: the error that it leaves is its square."""
_CERTAIN = 20.0
"""At these log odds a row has no weight left: a term that rests on such rows has a standard error above 10,000."""
_THINNING, _ROWS_TO_THIN, _SAMPLED = 8, 1000, 2**22
"""With so many rows for each term, the fit starts from that of an eighth of them, or of so many entries of X."""
_NEAR = 0.7
"""A step that moves no row's η by this much leaves each one's information within a factor of two."""


class SeparationError(InputError):
    """The outcome is predicted perfectly, so the likelihood has no maximum."""


@dataclass
class Likelihood(Linear):
    rows_left: int = 0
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
class Outlook:
    """What a step would do."""

    loss: float
    """The deviance after it."""
    largest: float
    """The greatest change in a row's η, either way."""
    harm: float
    """The greatest change that does not take a row towards the edge where its outcome lies, or leave it there."""
    rows: int

    @classmethod
    def of(cls, family: Family, block: Block, eta: Vector, change: Vector) -> "Outlook":
        losses, edge = family.deviance(eta + change, block.y), family.edge(block.y)
        loss = losses.sum() if block.weights is None else losses @ block.weights
        harm = np.where(edge == 0, np.abs(change), -edge * change) * (edge * (eta + change) < _CERTAIN)
        return cls(float(loss), np.abs(change).max(initial=0), harm.max(initial=0), len(change))

    def merge(self, other: "Outlook") -> "Outlook":
        largest, harm = max(self.largest, other.largest), max(self.harm, other.harm)
        return Outlook(self.loss + other.loss, largest, harm, self.rows + other.rows)


def _outlook(state: State, step: Vector, block: Block) -> Outlook:
    block = state.remaining(block)
    return Outlook.of(state.family, block, state.eta(block), state.change(block, step))


def fit(problem: Problem) -> Likelihood:
    if problem.effects is not None:
        from affinfer.estimators import absorbed

        return absorbed.fit(problem)
    n, size = problem.rows.n, max(problem.n_terms, 20)
    if n > _ROWS_TO_THIN * size:
        share = min(1 / _THINNING, max(_SAMPLED / size, _ROWS_TO_THIN * size / _THINNING) / n)
        with suppress(InputError, SolverError):
            sample = ArrayRows(Mapped(problem.rows, partial(_thinned, share), int(share * n)).whole())
            rough = fit(replace(problem, rows=sample))
            if not rough.separated:
                root = rough.coefficients.weights * np.sqrt(sample.n / n)
                return _newton(problem, _coasted(problem, State.of(problem, rough.coef), root))
    return _newton(problem, State.of(problem))


def _thinned(share: float, block: Block) -> Block:
    """Multiples of the golden ratio spread evenly, and keep out of step with any period in the rows."""
    places = np.arange(len(block.y)) * ((np.sqrt(5) - 1) / 2)
    return block.take(np.flatnonzero(places - np.floor(places) < share))


def _coasted(problem: Problem, state: State, root: Matrix) -> State:
    """Follow the score with root·rootᵀ for the inverse information, for as long as each step halves it."""
    if problem.inequalities is not None:
        return state
    step, before = np.zeros(problem.n_terms), np.inf
    while True:
        found = problem.rows.reduce(partial(_score, state.moved(step), step), add)
        score = np.sum([score for score, _ in found], axis=0) @ root
        if not (size := np.linalg.norm(score)) < before / 2:
            return state
        state, step = state.moved(step), root @ score
        # The last step's largest change, shrunk twice at its rate, is what the next step will leave.
        if np.isfinite(before) and max(largest for _, largest in found) * (size / before) ** 2 < SETTLED / 2:
            return state.moved(step)
        before = float(size)


def _score(state: State, step: Vector, block: Block) -> list[tuple[Vector, float]]:
    """Return the score, and the largest change that the step to this state made in some rows' η."""
    block = state.remaining(block)
    residuals = state.family.residual(state.eta(block), block.y) * (1.0 if block.weights is None else block.weights)
    score = np.append([residuals.sum()] * state.intercept, np.dot(residuals, block.X))
    return [(score, np.abs(state.change(block.take(slice(256)), step)).max(initial=0))]


def _newton(problem: Problem, state: State) -> Likelihood:
    """Newton's method, with steps halved until the likelihood rises."""

    def attempt(step: Vector) -> Outlook:
        return problem.rows.reduce(partial(_outlook, state, step), Outlook.merge)

    loss, n = np.inf if state.fresh else None, problem.rows.n
    way_out = "Leave the method at its default, which then adds Firth's penalty."
    way_out = way_out if state.family is BINOMIAL else "Use fewer terms."
    for _ in track(iter(range(MOST_STEPS)), "Newton's steps"):
        newton = newton_step(problem, state, n)
        step, outlook = newton.coef, attempt(newton.coef)
        if outlook.largest < SETTLED and not state.fresh:
            found = finish(problem, state, newton, n, partial(without_constraints, problem))
            return replace(found, notes=separation_note(problem.rows.n - n))
        if not state.fresh and outlook.harm <= 1e-8 * outlook.largest and unobstructed(problem, step):
            state = replace(state, separating=(*state.separating, step / outlook.largest))
            outlook = attempt(step)
            n = outlook.rows
            if not n:
                raise SeparationError(
                    "The terms predict the outcome perfectly (complete separation), so maximum likelihood has "
                    f"no finite estimate. {way_out}"
                )
        loss = attempt(0 * step).loss if loss is None else loss
        # A gain too small to show in the deviance's last digits is no reason to halve a step.
        while outlook.loss > loss * (1 + 1e-10) and outlook.largest > SETTLED:
            step = step / 2
            outlook = attempt(step)
        state, loss = state.moved(step), outlook.loss
        if SETTLED < outlook.largest**2 < _NEAR**2:
            state, loss = _coasted(problem, state, newton.coefficients.weights), None
    raise SolverError(f"Maximum likelihood did not converge in {MOST_STEPS} steps. {way_out}")


def unobstructed(problem: Problem, step: Vector) -> bool:
    """Whether the inequalities let θ go on in this direction for ever."""
    rows = problem.inequalities
    return rows is None or bool(np.all(rows.A @ step >= -1e-6 * np.abs(step).max() * np.abs(rows.A).sum(axis=1)))


def separation_note(count: int) -> tuple[str, ...]:
    note = (
        f"The outcome of {counted(count, 'row')} is predicted perfectly (separation). They are set aside, and the "
        "terms that only they inform have no finite estimate."
    )
    return (note,) if count else ()


def finish(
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
    if family is not BINOMIAL:
        return None
    return np.column_stack([eta, block.y, np.ones(len(block.y)) if block.weights is None else block.weights])


def without_constraints(problem: Problem) -> Likelihood | None:
    try:
        return fit(replace(problem, exact=None)) if problem.n_rows > problem.n_terms else None
    except (SeparationError, SolverError):
        return None
