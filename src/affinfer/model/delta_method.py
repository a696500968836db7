"""Smooth functions of the coefficients, by the delta method: each is the loading of its gradient, plus a constant."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.text import Reader
from affinfer.errors import InputError, listing
from affinfer.inference.bounded import Bounds
from affinfer.inference.intervals import Inference
from affinfer.inference.marginal import Marginals
from affinfer.model.companions import with_companions
from affinfer.model.fitted import Fitted

Smooth = Callable[[Vector], tuple[Vector, Matrix]]
"""Gives some functions' values and gradients at a θ over all the terms."""


def delta_method(
    fit: Fitted, function: Smooth, theta: Vector, names: Sequence[str], *, linear: bool = False
) -> Marginals:
    """Expand the functions around θ.

    θ may be a shrunken point: the gradient is then estimated as a loading, which removes the first-order bias.
    """
    values, gradients = function(theta)
    if undefined := np.flatnonzero(~np.isfinite(values + gradients.sum(axis=1))).tolist():
        raise InputError(f"At the estimates, {listing(names[row] for row in undefined)} has no finite value or slope.")
    constants = values - gradients @ theta
    constants[np.abs(constants) < 1e-10 * np.abs(gradients) @ np.abs(theta)] = 0.0  # Rounding must not move a bound.
    found = fit.affine(gradients, constants)
    if fit.restricted is not None and not linear:  # A tangent's bounds are not the function's.
        moved = function(theta + fit.restricted.shift)[0] - values
        found = replace(found, bounds=Bounds.open(found.value + np.where(np.isfinite(moved), moved, np.nan)))
    return found


def nonlinear(fit: Fitted, text: Any, level: float, alternative: str) -> Inference:
    texts = list(text) if isinstance(text, list | tuple) else [text]
    if not texts or not all(isinstance(each, str) for each in texts):
        raise InputError("nonlinear takes text in the terms' names, such as '-b / (2*c)', or a list of texts.")
    functions = Reader(fit.terms).functions("\n".join(texts))

    def answer(fit: Fitted) -> Inference:
        theta, (at, lost) = np.ones(len(fit.terms)), fit.restrict(functions.involved)
        if not lost.all():  # A term that was set aside keeps a value that is not zero, so its loading shows.
            theta[functions.involved[~lost]] = fit.estimator.estimate(at[~lost]).value
        return delta_method(fit, functions, theta, functions.labels).inference(functions.labels, level, alternative)

    return with_companions(answer, fit)
