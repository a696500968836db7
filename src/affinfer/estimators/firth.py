"""Logistic regression with Firth's (1993) penalty, under exact constraints.

Jeffreys' prior removes the leading bias of maximum likelihood, and keeps the estimates finite under separation. Its
score is that of the data with h/2 of an event and h/2 of a non-event added to each row, where h is the row's leverage.
So each step finds the leverages, and then takes Newton's step on those rows.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Vector
from affinfer.errors import SolverError
from affinfer.estimators.linear import Linear
from affinfer.estimators.newton import Likelihood, State, last_step, newton_step
from affinfer.estimators.noise import Influencer
from affinfer.estimators.problem import Problem
from affinfer.family import BINOMIAL
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.progress import track
from affinfer.rows import Block, Mapped

_MOST_STEPS = 500
_SETTLED = 1e-6
"""The fit has converged when no estimate moves by this many standard errors."""


def fit(problem: Problem, start: Vector | None = None) -> Likelihood:
    state = State.of(problem, start)
    for count in track(iter(range(_MOST_STEPS)), "Firth's steps"):
        plain = newton_step(problem, state)
        rows = Mapped(problem.rows, partial(_augmented, plain, state))
        step = newton_step(replace(problem, rows=rows), state).coef
        if count and np.all(np.abs(step) <= _SETTLED * nonzero(row_norms(plain.coefficients.weights))):
            last = replace(plain, coefficients=replace(plain.coefficients, value=step))
            return last_step(problem, state, last, rows.n, partial(_without_constraints, problem))
        # The first step is taken whole, since it is the one that reaches the constraints.
        before = rows.reduce(partial(_deviance, state), add) if count else np.inf
        while rows.reduce(partial(_deviance, state.moved(step)), add) > before * (1 + 1e-12):
            step = step / 2
        state = state.moved(step)
    raise SolverError(f"Firth's logistic regression did not converge in {_MOST_STEPS} steps. Use fewer terms.")


def first_order_bias(problem: Problem, likelihood: Linear) -> Vector:
    """Return the bias of each maximum likelihood estimate in its standard errors: the first step towards Firth's."""
    influence, weights = likelihood.noise.influence, likelihood.coefficients.weights
    assert callable(influence)
    score = problem.rows.reduce(partial(_penalty_score, influence, State.of(problem, likelihood.coef)), add)
    return np.asarray(-weights @ score / nonzero(row_norms(weights)))


def _penalty_score(influence: Influencer, state: State, block: Block) -> Vector:
    found = influence(block, None)
    assert found.sizes is not None and found.basis is not None
    return np.asarray(found.leverage * BINOMIAL.skew(state.eta(block)) / 2 / np.sqrt(found.sizes) @ found.basis)


def _augmented(plain: Linear, state: State, block: Block) -> Block:
    assert callable(plain.noise.influence)
    h, counts = (
        plain.noise.influence(state.working(block), None).leverage,
        1.0 if block.weights is None else block.weights,
    )
    return replace(block, y=(counts * block.y + h / 2) / (counts + h), weights=counts + h)


def _deviance(state: State, block: Block) -> float:
    assert block.weights is not None
    return float(BINOMIAL.deviance(state.eta(block), block.y) @ block.weights)


def _without_constraints(problem: Problem) -> Likelihood:
    return fit(replace(problem, exact=None))
