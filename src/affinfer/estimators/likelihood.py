"""Maximum likelihood for any family under exact constraints, by repeated weighted least squares.

If some direction of θ predicts certain rows perfectly and leaves the rest alone, the likelihood has its supremum
at infinity. Those rows are then set aside, which leaves that direction unidentified and the others as they are.

A regression costs np², and the score only np. So once the information matrix is nearly right, from a sample of the
rows or from the last step, it is kept while the score is followed. A full step comes last, to judge the result.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError, SolverError
from affinfer.estimators import absorbed
from affinfer.estimators.newton import (
    MOST_STEPS,
    SETTLED,
    Likelihood,
    SeparationError,
    State,
    StepEffect,
    finish,
    newton_step,
    separation_note,
    unobstructed,
)
from affinfer.estimators.problem import Problem
from affinfer.family import BINOMIAL
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block, Mapped

_THINNING, _ROWS_TO_THIN, _SAMPLED = 8, 1000, 2**22
"""With so many rows for each term, the fit starts from that of an eighth of them, or of so many entries of X."""
_NEAR = 0.7
"""A step that moves no row's η by this much leaves each one's information within a factor of two."""


def _outlook(state: State, step: Vector, block: Block) -> StepEffect:
    block = state.remaining(block)
    return StepEffect.of(state.family, block, state.eta(block), state.change(block, step))


def fit(problem: Problem) -> Likelihood:
    if problem.effects is not None:
        return absorbed.fit(problem, None if problem.exact is None else partial(without_constraints, problem))
    n, size = problem.rows.n, max(problem.n_terms, 20)
    if n > _ROWS_TO_THIN * size:
        share = min(1 / _THINNING, max(_SAMPLED / size, _ROWS_TO_THIN * size / _THINNING) / n)
        with suppress(InputError, SolverError):
            sample = ArrayRows(Mapped(problem.rows, partial(_thinned, share), int(share * n)).whole())
            rough = fit(replace(problem, rows=sample))
            if not rough.separated:
                root = rough.coefficients.weights * np.sqrt(sample.n / n)
                return _newton(problem, _coasted(problem, State.of(problem, rough.coef), root, SETTLED / 2))
    return _newton(problem, State.of(problem))


def _thinned(share: float, block: Block) -> Block:
    """Multiples of the golden ratio spread evenly, and keep out of step with any period in the rows."""
    places = np.arange(len(block.y)) * ((np.sqrt(5) - 1) / 2)
    return block.take(np.flatnonzero(places - np.floor(places) < share))


def _coasted(problem: Problem, state: State, root: Matrix, enough: float) -> State:
    """Follow the score while each step halves it, until η is near `enough`. root·rootᵀ is the inverse information."""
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
        if np.isfinite(before) and max(largest for _, largest in found) * (size / before) ** 2 < enough:
            return state.moved(step)
        before = float(size)


def _score(state: State, step: Vector, block: Block) -> list[tuple[Vector, float]]:
    """Return the score, and the largest change that the step to this state made in a row's η."""
    block = state.remaining(block)
    residuals = state.family.residual(state.eta(block), block.y) * (1.0 if block.weights is None else block.weights)
    score = np.append([residuals.sum()] * state.intercept, np.dot(residuals, block.X))
    return [(score, np.abs(state.change(block, step)).max(initial=0))]


def _newton(problem: Problem, state: State) -> Likelihood:
    """Newton's method, with steps halved until the likelihood rises."""

    def attempt(step: Vector) -> StepEffect:
        return problem.rows.reduce(partial(_outlook, state, step), StepEffect.merge)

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
            state, loss = _coasted(problem, state, newton.coefficients.weights, SETTLED / 1000), None
    raise SolverError(f"Maximum likelihood did not converge in {MOST_STEPS} steps. {way_out}")


def without_constraints(problem: Problem) -> Likelihood | None:
    try:
        return fit(replace(problem, exact=None)) if problem.n_rows > problem.n_terms else None
    except (SeparationError, SolverError):
        return None
