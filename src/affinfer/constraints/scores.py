"""Constraints from published scores: the covariance of the score XW with the outcome is WᵀΣβ."""

from functools import partial
from typing import Any

import numpy as np

from affinfer.arrays import Vector
from affinfer.constraints.masked_scores import Sensitivity, masked_published
from affinfer.constraints.value import FROM_SCORES, ConstraintSet, Numbers
from affinfer.errors import InputError
from affinfer.inputs.names import column_names, entry_names
from affinfer.inputs.numbers import as_covariance, as_floats, as_matrix, as_named_vector

_UNSELECTED = (
    "A genome-wide genetic covariance also counts variants outside the model, so these constraints are "
    "approximate at best."
)


def from_scores(weights: Any, ld: Any, covariances: Any, std_errors: Any, n_ld: int) -> ConstraintSet:
    """See `Constraints.from_scores`."""
    W = as_matrix(weights, "weights")
    if as_floats(weights, "weights").ndim < 2:
        W = W.T
    (p, q), labels = W.shape, column_names(weights)
    terms = entry_names(weights) or column_names(ld)
    sigma = as_covariance(ld, "ld (a row and column for each row of weights)", p, terms)
    c = as_named_vector(covariances, "covariances (one for each column of weights)", q, labels)
    errors = np.zeros(q) if std_errors is None else as_named_vector(std_errors, "std_errors", q, labels)
    if (errors < 0).any():
        raise InputError(f"std_errors holds {errors.min():g}. A standard error cannot be negative.")
    if not isinstance(n_ld, int | np.integer) or n_ld < 2:
        raise InputError(f"n_ld must be the number of people behind ld, not {n_ld!r}.")
    exact = Numbers(W.T @ sigma, c, np.diag(errors**2))
    sensitivity = Sensitivity(int(n_ld), exact.A @ W, _scales(np.sqrt(sigma.diagonal()), n_ld))
    return ConstraintSet(
        **exact._asdict(),
        terms=terms,
        mask=partial(masked_published, exact, sensitivity),
        labels=labels,
        family="gaussian",
        notes=[_UNSELECTED],
        source={"method": FROM_SCORES},
    )


def _scales(sd: Vector, n: int) -> Vector:
    """Return the unit of each column's masking noise, when only the standard deviations are known.

    A column that varies less than the others may be a count that only one or two people have. So it gets the noise
    of a common count, whose standard deviation is a half, up to the limit that nobody lies over sd·√n from the mean.
    """
    return np.asarray(np.clip(min(sd.max(initial=0), 0.5), sd, sd * max(np.sqrt(n) / 2, 1)))
