"""Constraints from published scores: the covariance of the score XW with the outcome is WᵀΣβ."""

from typing import Any

import numpy as np

from affinfer.constraints.value import FROM_SCORES, Constraints
from affinfer.errors import InputError
from affinfer.inputs.names import column_names, entry_names
from affinfer.inputs.numbers import as_covariance, as_floats, as_matrix, as_named_vector

_UNSELECTED = (
    "A genome-wide genetic covariance also counts variants outside the model, so these constraints are "
    "approximate at best."
)


def from_scores(weights: Any, ld: Any, covariances: Any, std_errors: Any = None) -> Constraints:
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
    return Constraints(
        W.T @ sigma,
        c,
        terms,
        covariance=np.diag(errors**2),
        labels=labels,
        family="gaussian",
        notes=[_UNSELECTED],
        source={"method": FROM_SCORES},
    )
