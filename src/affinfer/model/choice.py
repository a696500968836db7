"""Run the method that was asked for, or for `"auto"` the one that assumes least."""

from contextlib import suppress
from dataclasses import replace
from operator import add

import numpy as np

from affinfer.arrays import Vector
from affinfer.constraints.system import System
from affinfer.errors import InputError, SolverError, counted
from affinfer.estimators import firth
from affinfer.estimators.base import Estimator
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Linear
from affinfer.estimators.newton import Likelihood, SeparationError
from affinfer.estimators.problem import Problem
from affinfer.estimators.update import compare
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.inputs.design import Design
from affinfer.kernels.linalg import first_copies, nonzero, row_norms
from affinfer.model.options import Options
from affinfer.rows import Block

_FEW_TERMS, _EVENTS_FOR_EACH_TERM = 30, 2
"""A logistic fit needs no sparsity if it has no more terms than this, or so many of the rarer outcome for each."""
_EVENTS_WITHOUT_PENALTY = 5
"""With fewer for each term, maximum likelihood is biased or infinite too often."""
_MOST_BIAS = 0.25
"""In standard errors: it takes a 95% interval's coverage to 0.943."""
_HANDFUL = 10
"""With no more terms, the bias and the penalty are both too small to harm coverage."""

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
    if FAMILIES[options.family] is BINOMIAL:
        if name in ("auto", "firth"):
            return _logistic(problem, n_free - problem.intercept, options, design)
    elif not FAMILIES[options.family].linear:
        if name == "auto":
            events, n_slopes = problem.rows.reduce(_count_positive, add), n_free - problem.intercept
            many = _many_terms(n_slopes, events - problem.n_absorbed, problem.rows.n, problem.n_rows)
            name = "sparse" if many else "least-squares"
    elif name in ("auto", "least-squares", "projected"):
        classical = "least-squares" if name == "auto" else name
        n_unknown = problem.n_terms if name == "projected" else n_free - len(estimated or ())
        if n_unknown < _SURPLUS_TRIED * problem.n_rows:
            estimator = _with_noise_level(options.lookup(classical, design).fit(problem), problem, estimated)
            if estimator is not None and (name != "auto" or not _too_few_rows(estimator, problem, n_unknown)):
                return classical, estimator
        if name != "auto" or problem.n_rows < 5:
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
    non_estimable = estimator.coefficients.non_estimable
    if non_estimable is None or _mostly_identified(estimator.coefficients):
        return False
    if n_unknown >= problem.n_rows:
        return True
    if non_estimable.shape[1] <= _DUMMY_TRAPS or problem.rows.n > _MOST_REPEATS * problem.n_terms:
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


def _logistic(problem: Problem, n_slopes: int, options: Options, design: Design) -> tuple[str, Estimator]:
    """Use the likelihood where the terms are few, with Firth's penalty if its maximum is infinite or biased."""
    people = problem.rows.reduce(_count_outcomes, add)
    events, start = people.min(), None
    if options.method == "auto":
        if _many_terms(n_slopes, events, people.sum(), problem.rows.n if design.trials else np.inf):
            name = "sparse" if problem.design_cov is None else "moments"
            return name, options.lookup(name, design).fit(problem)
        if events >= _EVENTS_WITHOUT_PENALTY * max(n_slopes, 1):
            with suppress(SeparationError, SolverError):
                fitted = options.lookup("least-squares", design).fit(problem)
                assert isinstance(fitted, Likelihood)
                if not (fitted.separated or (n_slopes > _HANDFUL and _biased(problem, fitted, n_slopes, events))):
                    return "least-squares", fitted
                start = None if fitted.separated else fitted.coef
    options.lookup("firth", design)
    fitted = firth.fit(problem, start)
    if n_slopes > _HANDFUL and options.vcov != "classical":
        # The penalty adds half an event for each term, and Wald's errors would count those as information.
        # With one event for each term they cover 0.86 to 0.92; with all of that taken out, 0.99. So half is.
        fitted.noise = replace(
            fitted.noise, scale=fitted.noise.scale * float(np.sqrt(1 + n_slopes / 4 / max(events, 1)))
        )
    return "firth", fitted


def _many_terms(n_slopes: int, events: float, people: float, rows: float) -> bool:
    return n_slopes >= rows or (events < _EVENTS_FOR_EACH_TERM * n_slopes and n_slopes > min(_FEW_TERMS, people / 2))


def _biased(problem: Problem, fitted: Likelihood, n_slopes: int, events: float) -> bool:
    """A slope's bias is about d/n of it, and a rare outcome's intercept's d/(2·events). Most fits end at that guess."""
    errors = row_norms(fitted.coefficients.weights)
    t = (np.abs(fitted.coef) * (errors > 0) / nonzero(errors))[problem.intercept :]
    guess = n_slopes / (2 * events) * max(t.max(), np.sqrt(events))
    return bool(guess > _MOST_BIAS / 2 and np.abs(firth.first_order_bias(problem, fitted)).max() > _MOST_BIAS)


def _count_outcomes(block: Block) -> Vector:
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    return np.array([weights @ (1 - block.y), weights @ block.y])


def _count_positive(block: Block) -> int:
    return int(np.count_nonzero(block.y))
