"""Constraints from another study's regression on only some of this model's terms.

Its slopes γ on the columns Z are not these terms' coefficients: they also carry what Z predicts of the other columns.
In a linear model γ = Aβ for A = (ZᵀZ)⁻¹ZᵀX. In any family γ(β) solves Zᵀ(μ(Xβ) − μ(Zγ)) = 0, and A is its slope at a
pilot fit (Chatterjee, Chen, Maas and Carroll, 2016). A is found on these rows, and differs from the population's as the
regression of μ(Xβ) on Z would in another sample. That regression's sandwich is added to the published covariance.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.value import AS_PUBLISHED, FROM_PUBLISHED, ConstraintSet, Numbers
from affinfer.errors import InputError, SolverError, check_choice, listing
from affinfer.estimators import METHODS
from affinfer.estimators.events import too_few_events
from affinfer.estimators.linear import Linear
from affinfer.estimators.newton import Likelihood, SeparationError
from affinfer.estimators.problem import Problem
from affinfer.family import BINOMIAL, FAMILIES, GAUSSIAN, Family
from affinfer.inputs.build import build_design
from affinfer.inputs.design import INTERCEPT, Design
from affinfer.inputs.names import entry_names, positions
from affinfer.inputs.numbers import as_covariance, as_named_vector
from affinfer.inputs.request import Request
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.rows import ArrayRows, Block
from affinfer.variance import estimate_variance
from affinfer.variance.base import Dependence

_INTERCEPTS = ("Intercept", "(Intercept)", "const", "_cons")
"""As statsmodels, R and Stata name it."""
_ROUNDED = 0.25
"""How far a variance may be from the square of its standard error. Rounding to two digits moves it by up to 10%."""


def as_published(estimates: Any, std_errors: Any, covariance: Any = None, name: str | None = None) -> ConstraintSet:
    """Return the numbers as the paper gives them. A fit projects these on its own rows."""
    if not (isinstance(estimates, Mapping) or hasattr(estimates, "iloc")) or not len(estimates):
        raise InputError("estimates must name each published slope, as a dict or a series such as {'age': 0.03}.")
    estimates, std_errors = _named(estimates, "estimate"), _named(std_errors, "standard error")
    names = entry_names(estimates) or ()
    values = as_named_vector(estimates, "estimates", len(names), names)
    if covariance is None:
        errors = as_named_vector(std_errors, "std_errors", len(names), names)
        if np.any(errors <= 0):
            raise InputError(f"The standard error of {names[int(errors.argmin())]!r} must be above zero.")
        matrix = np.diag(errors**2)
    else:
        if hasattr(covariance, "iloc") and set(names) <= set(map(str, covariance.columns)) & set(covariance.index):
            covariance = covariance.loc[list(names), list(names)]
        matrix = as_covariance(covariance, "covariance", len(names), names)
        stated = (
            matrix.diagonal()
            if std_errors is None
            else as_named_vector(std_errors, "std_errors", len(names), names) ** 2
        )
        if not np.allclose(stated, matrix.diagonal(), rtol=_ROUNDED, atol=0):
            raise InputError("The diagonal of covariance is not the square of std_errors. Give both in the same order.")
    source = {"method": AS_PUBLISHED, "correlations": covariance is not None, **({"name": name} if name else {})}
    return ConstraintSet(np.eye(len(names)), values, names, covariance=matrix, labels=names, source=source)


def _named(values: Any, what: str) -> Any:
    """Return numbers by name. An array's columns may be named by position."""
    if not hasattr(values, "items"):
        return values
    named: dict[str, float] = {}
    for key, value in values.items():
        name = f"x{key}" if isinstance(key, int | np.integer) else str(key)
        if name in named:
            raise InputError(f"The published term {name!r} is given twice. Give it once.")
        with suppress(TypeError, ValueError):
            named[name] = float(value)
        if not np.isfinite(named.get(name, np.nan)):
            raise InputError(f"The {what} of {name!r} is {value!r}. Give a plain number, such as -0.25.")
    return named


def from_published(
    estimates: Any, std_errors: Any, X: Any, y: Any, covariance: Any, family: str | None
) -> ConstraintSet:
    """See `Constraints.from_published`."""
    published, design = as_published(estimates, std_errors, covariance), build_design(X, y, Request())
    if family is None and BINOMIAL.possible(design.rows.whole().y).all():
        family = BINOMIAL.name
    check_choice("family", name := family or GAUSSIAN.name, FAMILIES)
    FAMILIES[name].check(design.rows, design.outcome)
    return _projected_on(published.replace(family=family), design, FAMILIES[name])


def on_own_rows(given: Any, design: Design, family: str) -> Any:
    """Project each published regression among a fit's constraints, unless that was done for just these rows."""
    if isinstance(given, list | tuple):
        return [on_own_rows(item, design, family) for item in given]
    if not isinstance(given, ConstraintSet) or not given.is_published:
        return given
    if given.family not in (None, family):
        raise InputError(
            f"The published slopes were taken to be for family={given.family!r}, and this fit is {family!r}. "
            "Give from_published the family of the published model, and fit with the same."
        )
    plain = not (design.rows.clustered or design.weighted or design.trials or design.has_offset or design.groupings)
    done = plain and given.source.get("projected_on") == _description(design, FAMILIES[family])
    return given if done else _projected_on(given.masked(), design, FAMILIES[family])


def _description(design: Design, family: Family) -> list[Any]:
    """Return enough to know these rows and this model again."""
    absorbed = [grouping.name for grouping in design.groupings]
    return [family.name, list(design.terms), absorbed, design.has_offset, design.rows.moments.mean.tolist()]


def _projected_on(published: ConstraintSet, design: Design, family: Family) -> ConstraintSet:
    """Return the constraints that a published regression puts on this model, worked out on its rows."""
    assert published.terms is not None and published.covariance is not None
    stated = published.A.argmax(axis=1)
    names = _as_in_model([published.terms[column] for column in stated], design.terms)
    at = positions(names, design.terms, "Each published term must be a term of the model")
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InputError(f"The published terms hold {twice!r} twice, in two spellings. Give it once.")
    data, effects = _rows(design, family)
    problem = Problem(ArrayRows(data), design.intercept, family=family.name, effects=effects)
    columns = at[at >= design.intercept] - design.intercept
    small = _fit_published(replace(problem, rows=ArrayRows(replace(data, X=data.X[:, columns]))), names)
    published_terms = np.append([0] * design.intercept, columns + design.intercept).astype(np.intp)
    order = np.argmax(at[:, None] == published_terms, axis=1)

    X, beta = np.column_stack([np.ones((len(data.y), int(design.intercept))), data.X]), _pilot(problem, family)
    eta, small_eta = (
        fitted + (0 if data.offset is None else data.offset)
        for fitted in (X @ beta, X[:, published_terms] @ small.coef)
    )
    rows, weights = ArrayRows(replace(data, X=data.X[:, columns])), small.coefficients.weights[order]
    influence = small.noise.whole(rows)
    root_weights = np.sqrt((1.0 if data.weights is None else data.weights) / family.information(small_eta))
    on_rows, omitted_part = (
        weights @ influence.fitted_basis.T,
        root_weights * (family.mean(eta) - family.mean(small_eta)),
    )
    scaled = X * (root_weights * family.variance(eta))[:, None]
    A = on_rows @ scaled
    A[np.abs(A) < 1e-10 * np.outer(row_norms(on_rows), row_norms(scaled.T))] = 0.0
    c = published.c if family.linear else published.c - small.coef[order] - on_rows @ omitted_part + A @ beta

    def sandwich(residuals: Vector) -> Matrix:
        scale = float(np.sqrt(residuals @ residuals / max(problem.n_rows - len(published_terms), 1)))
        noise = replace(small.noise, scale=scale, influence=replace(influence, residuals=residuals), effects=effects)
        kind = "HAC" if design.timed else "HC2"
        root = estimate_variance(noise, rows, kind, Dependence(design.two_way)).sampling_root(weights)
        return root @ root.T

    covariance = published.covariance
    if not published.source.get("correlations"):  # The same regression on these rows has much the same ones.
        on_these_rows = sandwich(influence.residuals)
        units = np.sqrt(covariance.diagonal() / nonzero(on_these_rows.diagonal()))
        covariance = on_these_rows * units * units[:, None] + np.diag(
            covariance.diagonal() * (on_these_rows.diagonal() == 0)
        )
    source = published.source | {"method": FROM_PUBLISHED, "projected_on": _description(design, family)}
    as_given = Numbers(1.0 * (at[:, None] == np.arange(len(design.terms))), published.c, published.covariance)
    return ConstraintSet(
        A,
        c,
        design.terms,
        covariance=covariance + sandwich(omitted_part),
        labels=[f"published {name}" for name in names],
        family=published.family,
        notes=published.notes,
        source=source,
        mask=partial(Numbers, *as_given),
    )


def _as_in_model(names: Sequence[str], terms: Sequence[str]) -> list[str]:
    """Find the terms that R or statsmodels would print in another way, as `factor(k)2:x` for `x:C(k)[T.2]`."""
    known, bare = set(terms), list(map(_bare, terms))
    counts = Counter(bare)
    alike = {key: term for key, term in zip(bare, terms, strict=True) if counts[key] == 1}
    return [name if name in known else alike.get(_bare(name), name) for name in names]


def _bare(name: str) -> tuple[str, ...]:
    name = INTERCEPT if name in _INTERCEPTS else name.replace("^", "**")
    name = re.sub(r"\b(?:C|factor)\(([^()]*)\)", r"\1", name)
    return tuple(sorted(re.sub(r"\s|`|\bnp\.|\[(?:T\.)?|\]|(?<=\))TRUE", "", name).split(":")))


def _rows(design: Design, family: Family) -> tuple[Block, FixedEffects | None]:
    """Return the rows with any fixed effects projected out: the published model is taken to have had them too."""
    data = design.rows.whole()
    if family.linear and data.offset is not None:
        data = replace(data, y=data.y - data.offset, offset=None)
    if not design.groupings:
        return data, None
    if not family.linear:
        raise InputError(f"A published regression cannot be combined with fixed effects for family={family.name!r}.")
    X, y, effects = FixedEffects(tuple(each.codes for each in design.largest_first), data.weights).within(
        data.X, data.y
    )
    return replace(data, X=X, y=y), effects


def _fit_published(problem: Problem, names: list[str]) -> Linear:
    with suppress(SeparationError):
        small = METHODS["least-squares", problem.family].fit(problem)
        if isinstance(small, Linear) and small.coefficients.identified.all() and small.df_resid > 0:
            return small
    raise InputError(
        f"The published model ({listing(names)}) cannot be fitted to these rows: a term is constant, repeats the "
        "others or predicts the outcome perfectly, or the rows are too few."
    )


def _pilot(problem: Problem, family: Family) -> Vector:
    """Return a rough fit of the whole model. If a linear one overfits, that only overstates the error of A."""
    edge = family.edge(problem.rows.whole().y)
    events = problem.n_rows if family.linear else min(int(np.sum(edge > -1)), int(np.sum(edge < 1)))
    # A linear model needs only one row for each term.
    if too_few_events(problem.n_terms, events) and not (family.linear and problem.n_terms <= problem.n_rows):
        return METHODS["sparse", family.name].fit(problem).coef
    with suppress(SeparationError, SolverError):
        fitted = METHODS["least-squares", family.name].fit(problem)
        if family is not BINOMIAL or not (isinstance(fitted, Likelihood) and fitted.separated):
            return fitted.coef
    return METHODS["firth" if family is BINOMIAL else "sparse", family.name].fit(problem).coef
