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
from affinfer.estimators.events import too_few_events
from affinfer.estimators.linear import Linear
from affinfer.estimators.newton import Likelihood, SeparationError
from affinfer.estimators.problem import Problem
from affinfer.estimators.update import compare
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.inputs.design import Design
from affinfer.kernels.linalg import first_copies, nonzero, row_norms
from affinfer.model.options import Options
from affinfer.rows import Block

_EVENTS_WITHOUT_PENALTY = 5
"""With fewer of the rarer outcome for each term, Firth's penalty is used. Vittinghoff and McCulloch (2007) found
that maximum likelihood often fails below five. In 40 rows with 5 terms, it has nine times the squared error."""
_MOST_BIAS = 0.25
"""The bias that maximum likelihood may have, in standard errors. At this much, 80%, 95% and 99% intervals cover
0.786, 0.943 and 0.988. Without the check, 95% intervals for strong effects among 40 terms in 600 rows cover 0.81,
not 0.96."""
_HANDFUL = 10
"""With no more terms, neither `_MOST_BIAS` nor `_PSEUDO_EVENTS` is applied. For 8 terms and a rare outcome in 100
rows, they would lengthen intervals by 13%, and raise their coverage from 0.95 to 0.97."""
_PSEUDO_EVENTS = 0.25
"""Firth's penalty adds half an event for each term, which Wald's standard errors count as information. So with d
terms and E events, the variance is multiplied by 1 + d/(4E), which takes half of that out. With 15 terms and a rare
outcome in 200 rows, 80%, 95% and 99% intervals cover 0.83, 0.97 and 0.998; without it, 0.75, 0.92 and 0.98."""

_SURPLUS_TRIED = 1.25
"""Least squares is tried with up to this many terms for each row, since repeated columns may still leave it
residuals. With more it is skipped, to save a costly fit that would nearly always fail."""
_DUMMY_TRAPS = 10
"""Up to this many unidentified directions are put down to the coding of categories, and not to a lack of rows.
Otherwise an intercept and a dummy for each of three groups would be sent to the sparse method."""
_MOST_REPEATS = 20
"""With more rows for each term, repeated rows are not searched for, to save time."""
_FEWEST_ROWS = 5
"""With fewer rows, a fit that leaves no residual is refused, and is not passed to the sparse method."""


def choose_and_fit(
    problem: Problem, estimated: System | None, options: Options, design: Design
) -> tuple[str, Estimator]:
    """Return the method's name and its fit. `estimated` holds the constraints that may help to identify θ."""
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
        if name != "auto" or problem.n_rows < _FEWEST_ROWS:
            raise InputError(
                f"method={classical!r} leaves no residual degrees of freedom with {design.extent} "
                f"and {counted(max(n_unknown, n_free), 'free coefficient')}. Add rows or exact constraints, "
                f"or {'use fewer terms' if name == 'auto' else 'leave the method at its default'}."
            )
        name = "sparse" if problem.design_cov is None else "ridge"
    return name, options.lookup(name, design).fit(problem)


def method_for_both(first: str, second: str) -> str:
    """Given what `"auto"` chose for two sets of rows, return the one that it tries later, which can fit either."""
    return max(first, second, key=lambda name: {"least-squares": 0, "firth": 1}.get(name, 2))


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
    if df < 0.99:  # Less than one, apart from the grid's coarseness.
        return None
    noise = replace(estimator.noise, scale=guess * float(np.sqrt(ratios[best, 0])), df=df, from_constraints=True)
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
        fitted.noise = replace(
            fitted.noise, scale=fitted.noise.scale * float(np.sqrt(1 + _PSEUDO_EVENTS * n_slopes / max(events, 1)))
        )
    return "firth", fitted


def _many_terms(n_slopes: int, events: float, people: float, rows: float) -> bool:
    """Whether a likelihood needs the sparse method."""
    return n_slopes >= rows or too_few_events(n_slopes, events, most_terms=people / 2)


def _biased(problem: Problem, fitted: Likelihood, n_slopes: int, events: float) -> bool:
    """Whether any estimate's first-order bias is over `_MOST_BIAS`.

    Finding it reads the rows again, so a guess comes first: with d slopes, a slope's bias is about d/n of its value,
    and the intercept's is d/(2·events). The bias itself is found only where the guess is over half of the limit.
    """
    errors = row_norms(fitted.coefficients.weights)
    t = (np.abs(fitted.coef) * (errors > 0) / nonzero(errors))[problem.intercept :]
    guess = n_slopes / (2 * events) * max(t.max(), np.sqrt(events))
    return bool(guess > _MOST_BIAS / 2 and np.abs(firth.first_order_bias(problem, fitted)).max() > _MOST_BIAS)


def _count_outcomes(block: Block) -> Vector:
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    return np.array([weights @ (1 - block.y), weights @ block.y])


def _count_positive(block: Block) -> int:
    return int(np.count_nonzero(block.y))
