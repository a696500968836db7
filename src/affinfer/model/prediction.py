"""The mean outcome of rows, new or fitted, with their offsets and fixed effects."""

from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.estimators import METHODS
from affinfer.estimators.newton import Likelihood
from affinfer.estimators.problem import Problem
from affinfer.family import FAMILIES, Family
from affinfer.inference.bounded import Bounds
from affinfer.inference.intervals import Inference, tail_area
from affinfer.inference.links import as_means
from affinfer.inference.marginal import Marginals
from affinfer.inputs.numbers import as_vector, is_frame
from affinfer.kernels.fixed_effects import MOST_INVERTED
from affinfer.model.companions import with_companions
from affinfer.model.fitted import Fitted
from affinfer.model.inequalities import Restricted
from affinfer.rows import ArrayRows, Block

_FAR = 1000.0
"""This far from zero, η gives a mean that is exactly at the edge of its range."""
LEVELS_NOTE = "The fixed effects' own errors are those of independent rows with even noise."


def predict(fit: Fitted, X_new: Any, offset: Any, level: float, alternative: str) -> Inference:
    X, names = fit.layout.new_rows(X_new)
    tail_area(level, alternative)
    known, notes = _offsets(fit, X_new, offset, len(X))
    levels = _levels(fit, X_new) if fit.effects else None

    def answer(fit: Fitted) -> Inference:
        eta = fit.marginals(fit.layout.at_rows(X)) if levels is None else _with_effects(fit, X, *levels)
        return replace(eta.shifted(known), notes=eta.notes + notes).inference(names, level, alternative)

    return as_means(FAMILIES[fit.family], with_companions(answer, fit))


def _offsets(fit: Fitted, X_new: Any, given: Any, n: int) -> tuple[Vector, tuple[str, ...]]:
    design = fit.layout.design
    if given is not None:
        if not design.has_offset:
            raise InputError("offset has no meaning for a fit that had none. Leave it out.")
        return as_vector(np.full(n, given) if np.isscalar(given) else given, "offset", n), ()
    if design.encode_offset is not None:
        if not is_frame(X_new):
            raise InputError("The fit has an offset. Give the new rows as a frame that holds it, or give offset.")
        return design.encode_offset(X_new).sum(axis=1), ()
    return np.zeros(n), ("These are at an offset of zero.",) * design.has_offset


def _levels(fit: Fitted, X_new: Any) -> tuple[tuple[Indices, ...], Mask]:
    """Return each new row's level in each set of effects, and whether the fit knows their sum."""
    from affinfer.inputs.frames import as_pandas

    design = fit.layout.design
    assert fit.effects is not None
    if not is_frame(X_new):
        raise InputError("The fit has fixed effects. Give the new rows as a frame that holds their columns.")
    found = np.array([grouping.find(design.frame, as_pandas(X_new, "X_new")) for grouping in design.largest_first])
    codes = tuple(np.maximum(found, 0))
    return codes, (found >= 0).all(axis=0) & fit.effects.identified(codes)


def _with_effects(fit: Fitted, X: Matrix, codes: tuple[Indices, ...], known: Mask) -> Marginals:
    """Return η for new rows: the effects' fit to y, plus θ times x's residual on the effects.

    The errors of those two parts are uncorrelated.
    """
    effects = fit.effects
    assert effects is not None
    fitted, loadings = effects.at(codes), fit.layout.at_rows(X)
    within = loadings[:, fit.layout.kept] - fitted[:, :-1]
    size = np.abs(fitted[:, :-1]).max(axis=0)
    loadings[:, fit.layout.kept] = np.where(np.abs(within) <= 1e-9 * size, 0.0, within)
    loadings[~known] = np.nan
    slopes = fit.marginals(loadings).shifted(fitted[:, -1])
    # A prior and bounds are for the slopes' part alone.
    slopes = replace(slopes, prior=None, bounds=None)
    if fit.restricted is not None:
        theta = fit.restricted.theta
        slopes = replace(slopes, bounds=Bounds.open(X @ theta + _effects_at(fit, fit.restricted, theta, codes)))
    notes = (f"The fit has no effect for the levels of {counted(int((~known).sum()), 'row')}.",) * (not known.all())
    if sum(effects.sizes[1:]) > MOST_INVERTED:
        note = f"There are no intervals, as the fixed effects have over {MOST_INVERTED:,} levels beyond one set."
        return replace(slopes, std_error=np.full(len(X), np.inf), notes=(*slopes.notes, *notes, note))
    error = np.sqrt(slopes.std_error**2 + fit.estimator.noise.scale**2 * effects.variances(codes))
    return replace(slopes, std_error=error, notes=(*slopes.notes, *notes, LEVELS_NOTE))


def linear_predictor(theta: Vector, intercept: bool, block: Block) -> Vector:
    eta = block.X @ theta[intercept:] + (theta[0] if intercept else 0.0)
    return np.asarray(eta if block.offset is None else eta + block.offset)


def fitted_rows(fit: Fitted) -> Block:
    """Return the rows that were fitted, with their linear predictor as the one column of X."""
    design = fit.layout.design
    rows = Block.joined(design.rows.reduce(partial(_with_eta, fit.theta, design.intercept), add))
    rows.X[:, 0] += beyond_terms(fit, fit.theta, rows.y, (fit.pooled or fit).restricted)
    return rows


def beyond_terms(fit: Fitted, theta: Vector, y: Vector, restricted: Restricted | None = None) -> Vector:
    """Return the part of each fitted row's η that θ does not show: its fixed effects, and its limit if separated."""
    found = np.zeros(len(y)) if fit.effects is None else _effects_at(fit, restricted, theta, fit.effects.codes)
    estimator = (fit.alone or fit).estimator
    if isinstance(estimator, Likelihood) and estimator.set_aside is not None:
        return np.asarray(found + _FAR * FAMILIES[fit.family].edge(y) * estimator.set_aside())
    return found


def _effects_at(fit: Fitted, restricted: Restricted | None, theta: Vector, codes: tuple[Indices, ...]) -> Vector:
    """Return the sum of the fixed effects that go with θ, for rows with these levels."""
    effects = (restricted.effects if restricted else None) or fit.effects
    assert effects is not None and effects.coefficients is not None
    at_theta = effects.coefficients @ np.append(-theta[fit.layout.kept], 1.0)
    return replace(effects, coefficients=at_theta).at(codes)


def _with_eta(theta: Vector, intercept: bool, block: Block) -> list[Block]:
    return [replace(block, X=linear_predictor(theta, intercept, block)[:, None])]


def r_squared(fit: Fitted) -> float:
    """Return the share that the fit explains of the deviance around a common mean, or around zero without one."""
    family, rows = FAMILIES[fit.family], fitted_rows(fit)
    null = np.zeros(len(rows.y)) if rows.offset is None else rows.offset
    if family.linear and _spans_constant(fit):
        null = null + np.average(rows.y - null, weights=rows.weights)
    elif _spans_constant(fit):
        level = Problem(ArrayRows(replace(rows, X=rows.X[:, :0])), family=family.name)
        null = null + METHODS["least-squares", family.name].fit(level).coef[0]
    return 1 - deviance(family, rows, rows.X[:, 0]) / (deviance(family, rows, null) or np.nan)


def _spans_constant(fit: Fitted) -> bool:
    """A full set of dummies is an intercept too."""
    design = fit.layout.design
    if design.intercept or design.groupings:
        return True
    moments = design.rows.moments
    mean, gram = moments.mean[:-1], moments.gram[:-1, :-1]
    if len(mean) >= design.rows.n:
        return False
    products = gram / moments.total + np.outer(mean, mean)
    scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    unit = mean / scale
    return bool(unit @ np.linalg.lstsq(products / scale / scale[:, None], unit)[0] > 1 - 1e-10)


def deviance(family: Family, rows: Block, eta: Vector) -> float:
    """Return twice the log likelihood's shortfall from that of a perfect fit."""
    inside = family.edge(rows.y) == 0
    losses = family.deviance(eta, rows.y)
    losses[inside] -= family.deviance(family.link(rows.y[inside]), rows.y[inside])
    return float(losses.sum() if rows.weights is None else losses @ rows.weights)
