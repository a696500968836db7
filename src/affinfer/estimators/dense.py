"""The fitted form of the methods that assume no sparsity."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Loadings, Matrix, Vector
from affinfer.estimators.base import Estimator, OutsideRows
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Updated
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.estimators.update import project
from affinfer.kernels.linalg import exact_product


@dataclass
class DenseFit(Estimator):
    """Estimates of all the coefficients, of which any loading is a linear combination.

    Their errors ε are those of the whitened coefficients, not the outcome's noise. `coef` may be shrunken.
    """

    coefficients: Estimates
    coef: Vector
    noise: Noise
    noise_level: float
    residual_df: float
    notes: tuple[str, ...] = ()
    without_constraints: Callable[[], Estimator] | None = None
    shrinkage: Vector | float = 1.0
    """The share of each entry of ε that reaches `coef`."""
    bias_variance: Callable[[Loadings, Matrix], Vector] | None = None
    """Gives each loading's bias variance, from the loadings and their weights on ε."""

    def estimate(self, loadings: Loadings) -> Estimates:
        estimates = self.coefficients.combine(loadings)
        if self.bias_variance is None:
            return estimates
        return replace(estimates, bias_variance=self.bias_variance(loadings, estimates.weights))

    def unconstrained(self) -> Estimator | None:
        return None if self.without_constraints is None else self.without_constraints()

    def pooled(self, outside: OutsideRows) -> Estimator:
        gaps = outside.gaps()
        likeliest_noise = gaps.scale**2 * (gaps.testable.value @ gaps.testable.weights)
        return Updated(self, gaps, self.coef - self.coefficients.weights @ (self.shrinkage * likeliest_noise))

    def focused(self, loadings: Loadings) -> Estimator:
        return self

    @property
    def sigma(self) -> float:
        return self.noise_level

    @property
    def df_resid(self) -> float:
        return self.residual_df

    def projected(self, problem: Problem, centre: Vector | None) -> "DenseFit":
        """Return this fit, moved to the nearest point that satisfies the problem's exact constraints."""
        if problem.exact is None:
            return self
        moved = project(self.coefficients, problem.exact, centre)
        return replace(self, coefficients=moved, coef=moved.value, without_constraints=self._itself)

    def _itself(self) -> Estimator:
        return self


def with_intercept(slopes: Estimates, centre: Vector, level: float, level_weight: float = 1.0) -> Estimates:
    """Put the intercept, level − centreᵀβ, before the slopes. The error in `level` becomes ε's first entry."""
    weights = np.zeros(np.add(slopes.weights.shape, 1))
    weights[0, 0], weights[0, 1:], weights[1:, 1:] = level_weight, -centre @ slopes.weights, slopes.weights
    non_estimable = slopes.non_estimable
    if non_estimable is not None:
        non_estimable = np.vstack([exact_product(-centre[None], non_estimable, 1e-8), non_estimable])
    return Estimates(np.append(level - centre @ slopes.value, slopes.value), weights, non_estimable=non_estimable)
