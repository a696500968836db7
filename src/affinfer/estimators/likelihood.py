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
    last_step,
    newton_step,
    separation_note,
    unobstructed,
)
from affinfer.estimators.problem import Problem
from affinfer.family import BINOMIAL
from affinfer.parallel import threads_for
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block, Mapped

_THINNING, _ROWS_TO_THIN, _SAMPLED = 8, 1000, 2**22
"""With over 1,000 rows for each term, the fit starts from that of a sample: an eighth of the rows, or fewer if those
hold over 2²² entries of X. This changes only the time that it takes."""
_NEAR = 0.7
"""A step that moves no row's η by this much, which is about log 2, leaves its information within a factor of two."""


def _effect_of(state: State, step: Vector, block: Block) -> StepEffect:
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
            with threads_for(flops=sample.n * size**2):
                rough = fit(replace(problem, rows=sample))
            if not rough.separated:
                root = rough.coefficients.weights * np.sqrt(sample.n / n)
                return _newton(problem, _chord_steps(problem, State.of(problem, rough.coef), root, SETTLED / 2))
    return _newton(problem, State.of(problem))


def _thinned(share: float, block: Block) -> Block:
    """Return a share of the rows. Multiples of the golden ratio pick them evenly, whatever period the rows have."""
    places = np.arange(len(block.y)) * ((np.sqrt(5) - 1) / 2)
    return block.take(np.flatnonzero(places - np.floor(places) < share))


def _chord_steps(problem: Problem, state: State, root: Matrix, enough: float) -> State:
    """Take Newton's steps with a fixed inverse information, root·rootᵀ: the chord method.

    It stops when a step fails to halve the score, or when η is within about `enough` of its limit.
    """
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
        return problem.rows.reduce(partial(_effect_of, state, step), StepEffect.merge)

    loss, n = np.inf if state.fresh else None, problem.rows.n
    remedy = "Leave the method at its default, which then adds Firth's penalty."
    remedy = remedy if state.family is BINOMIAL else "Use fewer terms."
    for _ in track(iter(range(MOST_STEPS)), "Newton's steps"):
        newton = newton_step(problem, state, n)
        step, effect = newton.coef, attempt(newton.coef)
        if effect.largest < SETTLED and not state.fresh:
            found = last_step(problem, state, newton, n, partial(without_constraints, problem))
            return replace(found, notes=separation_note(problem.rows.n - n))
        if not state.fresh and effect.harm <= 1e-8 * effect.largest and unobstructed(problem, step):
            state = replace(state, separating=(*state.separating, step / effect.largest))
            effect = attempt(step)
            n = effect.rows
            if not n:
                raise SeparationError(
                    "The terms predict the outcome perfectly (complete separation), so maximum likelihood has "
                    f"no finite estimate. {remedy}"
                )
        loss = attempt(0 * step).loss if loss is None else loss
        # A gain too small to show in the deviance's last digits is no reason to halve a step.
        while effect.loss > loss * (1 + 1e-10) and effect.largest > SETTLED:
            step = step / 2
            effect = attempt(step)
        state, loss = state.moved(step), effect.loss
        if SETTLED < effect.largest**2 < _NEAR**2:
            state, loss = _chord_steps(problem, state, newton.coefficients.weights, SETTLED / 1000), None
    raise SolverError(f"Maximum likelihood did not converge in {MOST_STEPS} steps. {remedy}")


def without_constraints(problem: Problem) -> Likelihood | None:
    try:
        return fit(replace(problem, exact=None)) if problem.n_rows > problem.n_terms else None
    except (SeparationError, SolverError):
        return None
