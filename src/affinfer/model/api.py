"""`af.fit`: from a user's arguments to a `Fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.arrays import Seed
from affinfer.constraints.published import on_own_rows
from affinfer.constraints.system import System
from affinfer.errors import InputError
from affinfer.estimators.problem import Equations, Problem
from affinfer.evidence.knowledge import Knowledge, gather
from affinfer.inputs.build import build_design
from affinfer.inputs.design import Design
from affinfer.inputs.numbers import as_covariance, as_seed
from affinfer.inputs.request import Request
from affinfer.model.borrowing import borrow
from affinfer.model.correlated import fit_rows
from affinfer.model.layout import Layout
from affinfer.model.options import Options
from affinfer.model.preparation import least_dispersion, net_of_known, prepare
from affinfer.model.result import Fit
from affinfer.parallel import threads_for


def fit(
    X: Any,
    y: Any = None,
    constraints: Any = None,
    *,
    data: Any = None,
    intercept: bool = True,
    method: str = "auto",
    family: str = "gaussian",
    vcov: str = "auto",
    weights: Any = None,
    clusters: Any = None,
    offset: Any = None,
    trials: Any = None,
    time: Any = None,
    lags: int | None = None,
    design_cov: Any = None,
    degree: int | None = None,
    spectrum: tuple[float, float] | None = None,
    unpenalised: Sequence[str | int] | None = None,
    on_conflict: str = "auto",
    rng: Seed = 0,
) -> Fit:
    """Fit a regression, as `fit(X, y)` or as `fit(formula, data)`.

    Parameters
    ----------
    X : array, sparse matrix, data frame, Dask array or frame; or a formula
        It is never modified, and has no column for the intercept. A frame's incomplete rows are dropped.
        A formula may end in fixed effects to absorb, as in `"y ~ x | firm + year"`.
    y : array or column name; or the formula's data
    constraints : Constraints, str, or a list of either
        What is known about the coefficients, such as `"a + b = 1"` or `"0 <= a <= b"`.
    data : data frame
        The formula's data, by keyword.
    intercept : bool
        A formula states its own.
    method : str
        One of auto, least-squares, firth, projected, sparse, hits, ridge, oracle, polynomial and moments.
        `"auto"` takes the one that assumes least: least squares while it leaves residual degrees of
        freedom; otherwise ridge if `design_cov` is given; otherwise sparse. A logistic fit with few terms is by
        maximum likelihood, with Firth's penalty where that is infinite or biased.
    family : {"gaussian", "binomial", "poisson"}
        `"binomial"` is logistic regression of a yes or no. `"poisson"` is for counts, rates and other amounts.
    vcov : {"auto", "classical", "saddlepoint", "HC0", "HC1", "HC2", "HC3", "jackknife", "HAC"}
        `"auto"` holds under uneven or skewed noise, overdispersion, sampling weights, and few or unequal clusters.
    weights, clusters : array or column name
        Precision or sampling weights, or counts; labels that make the variance cluster-robust, or a list of two such.
    offset, trials : array or column name
        A known part of the linear predictor, such as the log of an exposure; the trials in which y counts events.
    time, lags : array or column name, int
        For `vcov="HAC"`: each row's time, if not its position; and how many lags to allow for, if not the default.
    design_cov : array or frame, (p, p)
        The known covariance of a row of X.
    degree, spectrum : int, (float, float)
        For `"polynomial"`: its degree, and bounds on the eigenvalues of that covariance.
    unpenalised : names or positions
        Columns that the sparse methods must never shrink, such as covariates.
    on_conflict : {"auto", "protect", "drop", "widen", "ignore"}
        How far *estimated* constraints are trusted. Under `"protect"` they only shorten intervals, which hold even
        if the constraints are false, and the pooled result stands beside them. The other three put the pooled result
        first. `"auto"` protects from constraints that affinfer learned, and is `"drop"` for those that you stated.
        Exact constraints are always imposed.
    rng : int or numpy.random.Generator
        The same call gives the same result.

    Raises
    ------
    InputError
        For any input that is refused.
    """
    options = Options(method, family, vcov, design_cov, degree, spectrum, on_conflict, unpenalised, rng, lags)
    if (y is None) == (data is None) or (data is not None and not isinstance(X, str)):
        raise InputError("Call fit(X, y) or fit(formula, data).")
    if time is not None and not options.serial:
        raise InputError(f"time has no meaning for vcov={vcov!r}. Give vcov='HAC', or leave it out.")
    if clusters is not None and options.serial:
        raise InputError(f"clusters has no meaning for vcov={vcov!r}. For a panel, give time in its place.")
    request = Request(bool(intercept), weights, clusters, (), offset, trials, time, options.serial)
    design = build_design(X, y if data is None else data, request)
    return fit_design(design, constraints, options)


def fit_design(design: Design, constraints: Any, options: Options, *, may_be_constant: bool = False) -> Fit:
    """Fit rows that are already checked and named. The outcome may be constant in one arm of a trial."""
    with threads_for(flops=design.rows.n * (design.rows.p + 1) ** 2), design.rows.fitting():
        design, options = prepare(design, options)
        constraints = on_own_rows(constraints, design, options.family)
        knowledge = gather(constraints, design.terms, design.intercept, options.family, options.on_conflict)
        layout = Layout.of(design, knowledge, may_be_constant=may_be_constant)
        problem = _problem(layout, knowledge.exact, options)
        # Only a study that is trusted may help to identify the coefficients.
        trusted = Knowledge(evidence=tuple(s.on(layout.kept) for s in knowledge.evidence if s.policy != "protect"))
        problem, method, estimator = fit_rows(problem, trusted.estimated, options, design)
        alone = Fit(layout, problem, options, method, estimator, replace(knowledge, evidence=()))
        return borrow(alone, knowledge) if knowledge.evidence else alone


def _problem(layout: Layout, exact: System | None, options: Options) -> Problem:
    design, columns = layout.design, layout.kept_columns
    if not len(layout.kept):
        remedy = "a term before the bar" if design.groupings else "an intercept, or a column that is not all zeros"
        raise InputError(f"The model has no term to estimate. Add {remedy}.")
    design_cov = None
    if options.design_cov is not None:
        design_cov = as_covariance(options.design_cov, "design_cov", len(design.columns), design.columns)
        design_cov = design_cov[np.ix_(columns, columns)] if layout.aside.any() else design_cov
    unpenalised = np.empty(0, dtype=np.intp)
    if options.unpenalised is not None and len(options.unpenalised):
        named = layout.group(options.unpenalised, "unpenalised") - design.intercept
        unpenalised = np.flatnonzero(np.isin(columns, named))
    rows, effects = net_of_known(design.rows.select(columns) if layout.aside.any() else design.rows, design, options)
    return Problem(
        rows,
        design.intercept,
        None if exact is None else Equations(exact.A[:, layout.kept], exact.c),
        unpenalised,
        options.family,
        design_cov,
        options.degree,
        options.spectrum,
        as_seed(options.rng),
        effects,
        least_dispersion(design, options),
    )
