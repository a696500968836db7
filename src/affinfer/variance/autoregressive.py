"""The variance of estimates if the noise is a first-order autoregression, with ρ by restricted maximum likelihood.

A persistent series has few independent stretches, and the fit takes the slowest of its swings out of the residuals.
So no sum of the residuals' products can find the variance, while a likelihood that knows the fit's columns still can.
"""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.kernels.linalg import nonzero, row_norms, whitener

_GRID = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 402)[1:-1])
"""Values of ρ that are evenly spaced in their standard error, √((1 − ρ²)/T)."""
_QUANTILES = (0.16, 0.5)
"""Of the likelihood over ρ: a standard error below the estimate, and the estimate."""
_MOST_COLUMNS = 100
"""The search takes a determinant of this size at each ρ."""


@dataclass(frozen=True)
class Autoregression:
    rho: Vector
    """At those two quantiles."""
    innovations: Vector
    """Their variance at each."""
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
    def worth(self) -> float:
        """The number of independent rows that the series is worth."""
        return float(self.df * (1 - self.rho[1]) / (1 + self.rho[1]))

    def roots(self, weights: Matrix) -> list[Matrix]:
        """Return, at each ρ, a root of the covariance of these weighted sums of the series."""
        pairs = zip(self.rho, self.innovations, strict=True)
        return [np.sqrt(variance) * _on_innovations(weights, rho) for rho, variance in pairs]

    def errors(self, roots: list[Matrix]) -> tuple[Vector, Vector]:
        """Return the variances that such roots give, and Satterthwaite's degrees of freedom."""
        low, variances = (row_norms(root) ** 2 for root in roots)
        scatter = np.log(nonzero(variances) / nonzero(low)) ** 2  # A χ²'s logarithm has a variance of about 2/df.
        return variances, np.maximum(1 / (scatter / 2 + 1 / self.df), 1)


def _on_innovations(weights: Matrix, rho: float) -> Matrix:
    """Each innovation lasts into all the later times, and the first stands for all that came before."""
    from scipy.linalg import solve_banded

    lasting = solve_banded((0, 1), np.tile([[-rho], [1.0]], weights.shape[1]), weights.T).T
    lasting[:, 0] /= np.sqrt(1 - rho**2)
    return np.asarray(lasting)
