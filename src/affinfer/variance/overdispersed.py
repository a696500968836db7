"""The default variance for counts that vary more than their family says.

The excess often grows with a row's mean or its number of trials, as in the negative binomial and the beta-binomial. A
slope's error then comes from the few largest rows, and HC2 is too small if their residuals happen to be small: a steep
slope covers 0.91, even in a thousand rows. So the squared residuals are also regressed on the rows' sizes, and the
variance that this trend gives, which draws on all the rows, is a further lower bound.
"""

from operator import add

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.noise import Influence, Noise
from affinfer.rows import Rows
from affinfer.variance.robust import Conservative, weighted_products


class Overdispersed(Conservative):
    name = "auto (the largest of quasi-likelihood, its trend with size, and HC2)"

    def __init__(self, noise: Noise, rows: Rows) -> None:
        super().__init__(noise, rows)
        self.trend: Matrix | None = None
        squares, sizes = np.concatenate(self.sized, axis=1)
        self.sized = []  # The fit need not keep two numbers for every row.
        if not self.adjustment.size:  # No row has much leverage, so HC2 is precise.
            return
        centred = sizes - sizes.mean()
        rise = np.mean(centred * squares)  # A long dot product would leave BLAS's threads spinning in the next pass.
        if rise <= 0 or centred.std() < 1e-8 * sizes.mean():
            return
        slope = rise / centred.var()
        self.level = squares.mean() - slope * sizes.mean()
        self.trend = slope * (sizes if self.heavy.basis is None else noise.reduce(rows, _by_size, add))

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        variances, df = super().sampling_errors(weights)
        if self.trend is None:
            return variances, df
        weighted = weights * self.trend if self.trend.ndim == 1 else weights @ self.trend
        return np.maximum(variances, np.vecdot(self.level * weights + weighted, weights)), df


def _by_size(influence: Influence) -> Matrix:
    assert influence.basis is not None and influence.sizes is not None
    return weighted_products(influence.basis, np.sqrt(influence.sizes))
