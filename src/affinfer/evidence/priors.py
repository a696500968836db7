"""The prior that outside studies give for a loading, made independent of that loading's own estimate.

Let x be the estimate, s its standard error, g a study's whitened gaps and b = Cov(g, x)/s. The gaps forecast x's
error, so μ = x − s·bᵀg/bᵀb forecasts the truth, and Cov(μ, x) = 0. The part of g that is orthogonal to b is
independent of x too, and it alone says how far the study is to be doubted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Loadings
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.update import Gaps, classical_root
from affinfer.evidence.verdict import widening
from affinfer.inference.protected import Prior
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.variance.base import Variance

_SHARPEST = 1e-6
"""The least share of an estimate's variance that a prior may leave, which keeps its precision finite."""


@dataclass(frozen=True)
class GapPriors:
    """The priors from each study's gaps. Their precisions are added: a poor prior costs length, but never coverage."""

    studies: Sequence[Gaps]

    def __call__(self, loadings: Loadings, estimates: Estimates, variance: Variance) -> Prior:
        return sum((_prior(gaps, estimates, variance) for gaps in self.studies), Prior.flat(len(loadings)))


def _prior(gaps: Gaps, estimates: Estimates, variance: Variance) -> Prior:
    classical = classical_root(estimates, gaps.scale)
    bias_variance = 0.0 if estimates.bias_variance is None else estimates.bias_variance
    classical_error = nonzero(np.sqrt(row_norms(classical) ** 2 + bias_variance))
    b = classical @ classical_root(gaps.testable, gaps.scale)[:, : classical.shape[1]].T / classical_error[:, None]
    q = len(gaps.data_share)
    gain = b / (1 + np.outer(widening(gaps, q - 1, b), gaps.data_share)) if q > 1 else b
    explained = np.vecdot(gain, b)

    # The gain is classical, but independence of x is a matter of the covariance that is reported.
    error, covariance = nonzero(variance.std_errors(estimates)), explained
    if variance.n_units is not None:
        root = variance.root(estimates)
        products = np.vecdot(gain @ variance.root(gaps.testable)[:, : root.shape[1]], root)
        covariance = products / nonzero(row_norms(root) ** 2 + bias_variance) * error
    usable = (covariance > 0) & np.isfinite(error) & estimates.identified
    weight = 1 / (np.maximum(1 - explained, _SHARPEST) * error)
    precision = weight * covariance / error
    weighted_mean = precision * estimates.value - weight * (gain @ gaps.testable.value)
    return Prior(np.where(usable, precision, 0.0), np.where(usable, weighted_mean, 0.0))
