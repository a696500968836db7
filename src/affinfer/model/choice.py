"""Run the method that was asked for, or for `"auto"` the one that assumes least."""

from dataclasses import replace
from operator import add

import numpy as np

from affinfer.arrays import Vector
from affinfer.constraints.system import System
from affinfer.errors import InputError, counted
from affinfer.estimators.base import Estimator, Linear, Problem
from affinfer.estimators.update import compare
from affinfer.inputs.design import Design
from affinfer.model.options import Options
from affinfer.rows import Block

EVENTS_FOR_EACH_COEFFICIENT = 10
"""With fewer, maximum likelihood is biased and its intervals undercover."""

_SURPLUS_TRIED = 1.25
"""Repeated columns can leave residuals with somewhat more terms than rows. Beyond this, nobody looks."""


def choose_and_fit(
    problem: Problem, estimated: System | None, options: Options, design: Design
) -> tuple[str, Estimator]:
    n_free = problem.n_terms - (0 if problem.exact is None else len(problem.exact.c))
    name = options.method
    if options.family == "binomial":
        events = _rarer_outcomes(problem, design.outcome)
        if name == "auto" and events >= EVENTS_FOR_EACH_COEFFICIENT * (n_free - problem.intercept):
            name = "least-squares"
        elif name == "auto":
            name = "sparse" if problem.design_cov is None else "moments"
    elif name in ("auto", "least-squares", "projected"):
        classical = "least-squares" if name == "auto" else name
        n_unknown = problem.n_terms if name == "projected" else n_free - len(estimated or ())
        if n_unknown < _SURPLUS_TRIED * problem.rows.n:
            estimator = _with_noise_level(options.lookup(classical, design).fit(problem), problem, estimated)
            if estimator is not None and (
                name != "auto" or n_unknown < problem.rows.n or _mostly_identified(estimator)
            ):
                return classical, estimator
        if name != "auto" or problem.rows.n < 5:
            raise InputError(
                f"method={classical!r} leaves no residual degrees of freedom with {design.extent} "
                f"and {counted(max(n_unknown, n_free), 'free coefficient')}. Add rows or exact constraints, "
                f"or {'use fewer terms' if name == 'auto' else 'leave the method at its default'}."
            )
        name = "sparse" if problem.design_cov is None else "ridge"
    return name, options.lookup(name, design).fit(problem)


def _mostly_identified(estimator: Linear) -> bool:
    """Repeated rows also leave residuals, but identify nothing."""
    drift = estimator.coefficients.drift
    return drift is None or bool(drift.any(axis=1).mean() < 0.5)


def _with_noise_level(estimator: Estimator, problem: Problem, estimated: System | None) -> Linear | None:
    """Where the rows leave no residual, estimated constraints are extra rows, and their gaps may reveal σ."""
    assert isinstance(estimator, Linear)
    if estimator.noise.df > 0:
        return estimator
    if estimated is None:
        return None
    moments = problem.rows.moments
    guess = float(np.sqrt(moments.gram[-1, -1] / problem.rows.n))
    gaps = compare(estimator.estimate(estimated.A), estimated.c, guess, estimated.error_root)
    drift = gaps.pin(estimator.coefficients).drift
    if not len(gaps.data_share) or (drift is not None and drift.any(axis=1).mean() >= 0.5):
        return None
    ratios = np.geomspace(1e-12, 1e2, 6000)[:, None]  # σ² / guess², to be chosen by maximum likelihood.
    variances = 1 + gaps.data_share * (ratios - 1)
    best = np.argmin(np.sum(np.log(variances) + gaps.testable.value**2 / variances, axis=1))
    df = float(np.sum((gaps.data_share * ratios[best] / variances[best]) ** 2))  # From Fisher's information.
    if df < 0.99:
        return None
    noise = replace(estimator.noise, scale=guess * float(np.sqrt(ratios[best, 0])), df=df)
    note = "The rows alone leave no residual, so σ comes from the constraints, which therefore go untested."
    return replace(estimator, noise=noise, notes=(note,))


def _rarer_outcomes(problem: Problem, outcome: str) -> int:
    zeros, ones, others = problem.rows.reduce(_count_outcomes, add)
    if others:
        raise InputError(
            f"family='binomial' needs an outcome of 0 and 1, but {outcome!r} has other values in "
            f"{counted(int(others), 'row')}. Recode it, with 1 for the event."
        )
    return int(min(zeros, ones))


def _count_outcomes(block: Block) -> Vector:
    zeros, ones = np.sum(block.y == 0), np.sum(block.y == 1)
    return np.array([zeros, ones, len(block.y) - zeros - ones], dtype=float)
