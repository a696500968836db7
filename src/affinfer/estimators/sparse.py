"""Intervals for any loading when few coefficients are far from zero.

The bias of wᵀy is Σⱼ βⱼ(xⱼᵀw − ηⱼ). One rule keeps it small for every loading: allow no slack on a column
that matters to the outcome, to the loading, or to the search for w itself.
"""

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
from affinfer.estimators.base import Estimator, Problem
from affinfer.estimators.debiased import Debiased, constrained, own_columns, prepare, refitted_noise
from affinfer.estimators.loadings import Parts
from affinfer.estimators.selection import detection_threshold, select
from affinfer.kernels.jit import compiled
from affinfer.kernels.lasso_duals import Programs

# With very few rows, the correlation that chance alone reaches is too large to be left in the estimate.
_LARGEST_COSINE = 0.4
# An entry is large if its share of the loading's square is this many times 1/n, the cost of holding its column.
_LARGE = 1.5
# The small entries' joint direction gets this multiple of a column's slack, unless its |t| is over the next.
_DIRECTION_SLACK, _DIRECTION_SEEN = 1.5, 3.0

_ALONG = (
    "Many small effects add up along a loading, so the coefficients are not sparse there and its interval "
    "may be too short."
)


@compiled
def _large_entries(entries: Matrix, size: Vector, n: int) -> tuple[Mask, Mask]:
    """Mark each loading's large entries, n/4 at most, and say which loadings have small ones too."""
    large, more = np.zeros(entries.shape, np.bool_), np.zeros(len(entries), np.bool_)
    for i, row in enumerate(entries):
        total, n_entries, n_large = size[i] ** 2, 0, 0
        for entry in row:
            total += entry * entry
            n_entries += entry != 0
        bound = np.sqrt(_LARGE / n * total)
        while True:
            n_large = 0
            for j in range(len(row)):
                large[i, j] = abs(row[j]) > bound
                n_large += large[i, j]
            if n_large <= max(n // 4, 1):
                break
            bound *= 1.003
        more[i] = n_entries > n_large
    return large, more


class Sparse(Debiased):
    """Least squares on the selected columns, debiased."""

    def programs(self, parts: Parts) -> tuple[Programs, tuple[str, ...]]:
        (k, p), n = parts.linear.shape, self.columns.room
        tight, more = _large_entries(parts.entries, parts.size, n)
        own, own_linear = np.zeros((k, len(self.residuals))), np.zeros(k)
        small = np.where(tight[more], 0.0, parts.entries[more])
        own[more], own_linear[more], _ = own_columns(self.columns, small, parts.linear[more])
        seen = np.abs(own @ self.residuals) > _DIRECTION_SEEN * self.noise.scale
        share = np.where(seen, 0.0, _DIRECTION_SLACK)
        cosine = min(detection_threshold(p) / np.sqrt(n), _LARGEST_COSINE)
        programs = Programs(parts.linear, tight, own, own_linear, share, parts.size, cosine, refit=True)
        return programs, (_ALONG,) if seen.any() and np.mean(seen[more]) > 0.05 else ()


def fit(problem: Problem) -> Estimator:
    data = problem.rows.whole()
    columns, y, mean = prepare(data, problem)
    columns, warnings = select(columns, y)
    coef, residuals = columns.regress(y), columns.residual(y)
    coef[0] += mean
    noise = refitted_noise(columns, residuals, data)
    return constrained(Sparse(columns, coef, residuals, noise, warnings), problem.exact)
