"""Run the method that was asked for, or for `"auto"` the one that assumes least."""

from dataclasses import replace
from operator import add

import numpy as np

from affinfer.arrays import Vector
from affinfer.constraints.system import System
from affinfer.errors import InputError, counted
from affinfer.estimators.base import Estimates, Estimator, Linear, Problem
from affinfer.estimators.update import compare
from affinfer.inputs.design import Design
from affinfer.kernels.linalg import first_copies
from affinfer.model.options import Options
from affinfer.rows import Block

EVENTS_FOR_EACH_COEFFICIENT = 10
"""With fewer, maximum likelihood is biased and its intervals undercover."""

_SURPLUS_TRIED = 1.25
"""Repeated columns can leave residuals with somewhat more terms than rows. Beyond this, nobody looks."""
_DUMMY_TRAPS = 10
"""So many unidentified directions are put down to the terms' coding, and not to a want of rows."""
_MOST_REPEATS = 20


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
            if estimator is not None and (name != "auto" or not _too_few_rows(estimator, problem, n_unknown)):
                return classical, estimator
        if name != "auto" or problem.rows.n < 5:
            raise InputError(
                f"method={classical!r} leaves no residual degrees of freedom with {design.extent} "
                f"and {counted(max(n_unknown, n_free), 'free coefficient')}. Add rows or exact constraints, "
                f"or {'use fewer terms' if name == 'auto' else 'leave the method at its default'}."
            )
        name = "sparse" if problem.design_cov is None else "ridge"
    return name, options.lookup(name, design).fit(problem)


def _mostly_identified(coefficients: Estimates) -> bool:
    return bool(coefficients.identified.mean() > 0.5)


def _too_few_rows(estimator: Linear, problem: Problem, n_unknown: int) -> bool:
    """Repeated rows leave residuals too, but most coefficients stay unidentified for want of different rows."""
    drift = estimator.coefficients.drift
    if drift is None or _mostly_identified(estimator.coefficients):
        return False
    if n_unknown >= problem.rows.n:
        return True
    if drift.shape[1] <= _DUMMY_TRAPS or problem.rows.n > _MOST_REPEATS * problem.n_terms:
        return False
    return len(set(first_copies(problem.rows.whole().X))) < n_unknown - _DUMMY_TRAPS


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
    if not len(gaps.data_share) or not _mostly_identified(gaps.pin(estimator.coefficients)):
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
