"""What every kind of variance provides.

An estimate's sampling error is weights·ε, where ε is the noise in the fit's rows. So a kind of variance is an
estimate of the covariance of ε. A subclass sets `name`, `df` and `n_units`, and gives `sampling_root`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.kernels.linalg import nonzero, row_norms

Tails = Callable[[Estimates], Vector]
"""Gives each estimate's two-sided log p-value where its noise is far from normal, and otherwise −∞."""

FITTED_EXACTLY = 1e-8
"""A row or a direction whose leverage is this close to 1 has a residual of zero, whatever its noise."""


@dataclass(frozen=True)
class Errors:
    std_error: Vector
    """NaN where the data cannot give one."""
    df: float | Vector
    """Of each one's t distribution."""


@dataclass(frozen=True)
class Dependence:
    """What the rows' cluster labels stand for, where they are not plain clusters."""

    two_way: bool = False
    """Each label is a pair, as `kernels.groups.paired` makes them."""
    lags: int | None = None
    """For a serial variance, whose labels are the times in order. By default it chooses its own."""


class Variance(ABC):
    name: str
    """For the summary."""
    df: float
    """The most degrees of freedom that an estimate can have."""
    n_units: int | None
    """The independent rows or clusters behind a sandwich variance. `None` says that the variance is the classical
    one, which joint tests then use directly. It has no default, since that would be wrong for any other."""
    clustered: bool = False
    """Whether it takes rows with cluster labels or times."""
    assumes: str = "rows are independent"
    """For the summary."""
    df_varies: bool = False
    """Whether each estimate has degrees of freedom of its own."""
    tails: Tails | None = None
    floor: "Variance | None" = None
    """A second variance, from a model of the noise. A joint test must be significant under both."""

    @abstractmethod
    def sampling_root(self, weights: Matrix) -> Matrix:
        """Return F, such that FFᵀ is the covariance of weights·ε."""

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, float | Vector]:
        """Return the variance of each entry of weights·ε, and its degrees of freedom."""
        return row_norms(self.sampling_root(weights)) ** 2, self.df

    def joint_df(self, weights: Matrix) -> float:
        """Return the degrees of freedom of the Wishart law that the covariance of weights·ε roughly follows."""
        return self.df

    def root(self, estimates: Estimates) -> Matrix:
        """Return F, such that FFᵀ is the estimates' covariance, apart from their bias variances."""
        sampling = self.sampling_root(estimates.weights)
        return sampling if estimates.outside is None else np.hstack([sampling, estimates.outside])

    def reported_root(self, estimates: Estimates) -> Matrix:
        """Return `root`, with each row as long as its standard error, which the default variance may have raised."""
        root = self.root(estimates)
        if not self.df_varies:
            return root
        errors = self.std_errors(replace(estimates, bias_variance=None))
        return root * np.nan_to_num(errors / nonzero(row_norms(root)), nan=1.0)[:, None]

    def errors(self, estimates: Estimates) -> Errors:
        sampling, df = self.sampling_errors(estimates.weights)
        total = sampling if estimates.outside is None else sampling + row_norms(estimates.outside) ** 2
        if self.df_varies and estimates.outside is not None:  # Satterthwaite's rule: the outside variance is known.
            df = np.minimum(df * (nonzero(total) / np.maximum(sampling, 1e-6 * nonzero(total))) ** 2, self.df)
        return Errors(np.sqrt(total if estimates.bias_variance is None else total + estimates.bias_variance), df)

    def std_errors(self, estimates: Estimates) -> Vector:
        return self.errors(estimates).std_error


class Classical(Variance):
    """σ²I, on the residual degrees of freedom."""

    def __init__(self, scale: float, df: float, tails: Tails | None = None) -> None:
        self.scale, self.df, self.tails, self.n_units = scale, df, tails, None
        self.name = "classical" + ", with saddlepoint tails" * (tails is not None)

    def sampling_root(self, weights: Matrix) -> Matrix:
        return self.scale * weights

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, float]:
        return (self.scale * row_norms(weights)) ** 2, self.df
