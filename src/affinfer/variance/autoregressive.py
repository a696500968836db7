"""The variance of estimates if the noise is a first-order autoregression, with ρ by restricted maximum likelihood.

A persistent series holds few independent stretches, and the fit removes its slowest swings from the residuals. Any
sum of the residuals' products is then too small, while a likelihood that allows for the fitted columns is not.
"""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.kernels.linalg import nonzero, row_norms, whitener

_GRID = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 402)[1:-1])
"""Values of ρ that are evenly spaced in their standard error, √((1 − ρ²)/T)."""
_QUANTILES = (0.16, 0.5)
"""Of the likelihood over ρ. They are Φ(−1) and Φ(0): one standard error below the estimate, and the estimate.
Their variances' difference sets the degrees of freedom. With ρ = 0.9 in 100 rows, 80% and 99% intervals cover 0.81 and
0.994 with it, and 0.77 and 0.983 without."""
_MOST_COLUMNS = 100
"""The search takes a determinant of this size at each ρ."""


@dataclass(frozen=True)
class Autoregression:
    rho: Vector
    """At each of `_QUANTILES`."""
    innovations: Vector
    """The innovations' variance at each ρ."""
    df: int

    @classmethod
    def of(cls, columns: Matrix, residuals: Vector) -> "Autoregression | None":
        """`columns` is fitted columns × times. Return `None` if they are too many, or leave no residual."""
        if len(columns) > min(len(residuals) / 2, _MOST_COLUMNS):
            return None
        columns = whitener(columns) @ columns
        residuals = residuals - (columns @ residuals) @ columns
        if not residuals.any():
            return None
        both, rho, df = np.vstack([columns, residuals]), _GRID[:, None, None], len(residuals) - len(columns)
        # The products after Prais and Winsten's transform, in a form that loses no digits near ρ = 1.
        steps, ends = np.diff(both), both[:, [0, -1]]
        products = (1 - rho) ** 2 * (both @ both.T) + rho * (steps @ steps.T) + rho * (1 - rho) * (ends @ ends.T)
        pivots = np.linalg.cholesky(products).diagonal(axis1=1, axis2=2)
        log_likelihood = np.log1p(-(_GRID**2)) / 2 - np.log(pivots[:, :-1]).sum(axis=1) - df * np.log(pivots[:, -1])
        area = np.cumsum(np.exp(log_likelihood - log_likelihood.max()) * np.gradient(_GRID))
        at = np.searchsorted(area / area[-1], _QUANTILES)
        return cls(_GRID[at], pivots[at, -1] ** 2 / df, df)

    @property
    def effective_rows(self) -> float:
        """The number of independent rows that the series is worth."""
        return float(self.df * (1 - self.rho[1]) / (1 + self.rho[1]))

    def roots(self, weights: Matrix) -> list[Matrix]:
        """Return, at each ρ, a root of the covariance of these weighted sums of the series."""
        pairs = zip(self.rho, self.innovations, strict=True)
        return [np.sqrt(variance) * _on_innovations(weights, rho) for rho, variance in pairs]

    def errors(self, roots: list[Matrix]) -> tuple[Vector, Vector]:
        """Return the variances that such roots give, and Satterthwaite's degrees of freedom.

        The change in a variance's logarithm between the two values of ρ is its standard error.
        """
        low, variances = (row_norms(root) ** 2 for root in roots)
        log_variance = np.log(nonzero(variances) / nonzero(low)) ** 2  # A χ²'s logarithm has a variance of about 2/df.
        return variances, np.maximum(1 / (log_variance / 2 + 1 / self.df), 1)


def _on_innovations(weights: Matrix, rho: float) -> Matrix:
    """Turn weights on the series into weights on its innovations. The first stands for all that came before it."""
    from scipy.linalg import solve_banded

    lasting = solve_banded((0, 1), np.tile([[-rho], [1.0]], weights.shape[1]), weights.T).T
    lasting[:, 0] /= np.sqrt(1 - rho**2)
    return np.asarray(lasting)
