"""Two fits of different people are correlated if they are pooled with the same study."""

import numpy as np

from affinfer.arrays import Matrix, Vector, batches
from affinfer.inference.marginal import BATCH
from affinfer.model.fitted import Fitted


def shared_covariance(first: Fitted, second: Fitted, at_first: Matrix, at_second: Matrix) -> Vector:
    """Return the covariance of each row's estimate in one fit with the same row's in the other."""
    covariance = np.zeros(len(at_first))
    mine, theirs = (fit.borrowing and fit.borrowing.errors for fit in (first, second))
    shared = mine and theirs and mine.shared_with(theirs)
    if not shared:
        return covariance
    for batch in batches(len(covariance), BATCH):
        covariance[batch] = np.vecdot(
            _along(first, at_first[batch], shared[0]), _along(second, at_second[batch], shared[1])
        )
    return covariance


def _along(fit: Fitted, loadings: Matrix, errors: Matrix) -> Matrix:
    outside = fit.estimator.estimate(fit.restrict(np.nan_to_num(loadings))[0]).outside
    assert outside is not None
    return outside[:, -errors.shape[1] :] @ errors.T
