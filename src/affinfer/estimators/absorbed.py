"""Maximum likelihood beside absorbed fixed effects (Correia, Guimarães and Zylkin, 2020).

Each of Newton's steps is a weighted regression, from which the effects are projected out at that step's weights.
Its residuals give the new linear predictor, so the effects themselves are never carried along.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from affinfer.errors import SolverError
from affinfer.estimators import least_squares
from affinfer.estimators.newton import MOST_STEPS, SETTLED, Likelihood, StepEffect, separation_note, unobstructed
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.family import FAMILIES
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block


def fit(problem: Problem, unconstrained: Callable[[], Likelihood | None] | None) -> Likelihood:
    assert problem.effects is not None
    family, data = FAMILIES[problem.family], problem.rows.whole()
    given = np.ones(len(data.y)) if data.weights is None else data.weights.copy()
    eta, theta, loss = family.start(data.y), np.zeros(problem.n_terms), np.inf
    effects = problem.effects
    for _ in track(iter(range(MOST_STEPS)), "Newton's steps"):
        step, variance = family.working(eta, data.y)
        outcome = eta + step - (0.0 if data.offset is None else data.offset)
        X, y, effects = effects.weighted(given * variance).within(data.X, outcome, effects.coefficients)
        within, kept = Block(X, y, given * variance, data.clusters), given > 0
        linear = least_squares.fit(replace(problem, rows=ArrayRows(within), effects=effects))
        change = (step - y + np.einsum("ij,j->i", X, linear.coef)) * kept
        trial_step = StepEffect.of(family, replace(data, weights=given), eta, change)
        if trial_step.largest < SETTLED:
            assert callable(linear.noise.influence)
            influence = replace(linear.noise.influence(within, None), sizes=within.weights)
            df = int(kept.sum()) - linear.noise.n_fitted
            scale = problem.noise_scale(df, partial(np.dot, influence.residuals, influence.residuals))
            noise = Noise(
                scale,
                np.inf,
                linear.noise.n_fitted,
                influence,
                effects=effects,
                dispersed=problem.least_dispersion is not None,
            )
            set_aside = None if kept.all() else partial(np.logical_not, kept)
            notes = separation_note(int((~kept).sum()))
            return Likelihood(linear.coefficients, noise, unconstrained, notes, df, set_aside)
        harmless = np.isfinite(loss) and trial_step.harm <= SETTLED * trial_step.largest
        if harmless and unobstructed(problem, linear.coef - theta):
            given[np.abs(change) > 1e-4 * trial_step.largest] = 0.0
        while trial_step.loss > loss * (1 + 1e-10) and trial_step.largest > SETTLED:
            change = change / 2
            trial_step = StepEffect.of(family, replace(data, weights=given), eta, change)
        eta, theta, loss = eta + change, linear.coef, trial_step.loss
    raise SolverError(f"Maximum likelihood did not converge in {MOST_STEPS} steps. Use fewer terms or fixed effects.")
