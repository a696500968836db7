"""A likelihood fit that took its rows as independent, moved to the fit for a known correlation between them.

The mean model stays as it is, and the Pearson residuals get the correlation V. This is marginal quasi-likelihood
(Breslow and Clayton, 1993), so a coefficient means what it does for independent rows. The first fit is consistent, and
one scoring step from it, a generalised least-squares regression of its residuals, is as efficient as any number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Linear
from affinfer.estimators.noise import Influence, Noise
from affinfer.kernels.linalg import row_norms
from affinfer.row_covariance import RowCovariance
from affinfer.rows import Rows

L = TypeVar("L", bound=Linear)


@dataclass(frozen=True, kw_only=True)
class CorrelatedNoise(Noise):
    """The noise after the step. It keeps the first fit's, whose independent rows give the saddlepoint tails."""

    first: Noise
    covariance: RowCovariance
    step: Vector
    """What the step added to ε."""
    to_first: Matrix
    """Turns weights on this fit's ε into weights on the first one's."""

    def before_step(self, estimates: Estimates) -> Estimates:
        """The step is taken back on the scale of the weights, so that a tail found from here keeps their inflation."""
        value, weights = estimates.value - estimates.weights @ self.step, estimates.weights @ self.to_first
        return replace(estimates, value=value, weights=weights)


def refit(first: L, rows: Rows, covariance: RowCovariance) -> L:
    influence = first.noise.whole(rows)
    U = influence.fitted_basis
    # After Firth's penalty the columns still explain some of the residuals. Fitting that would put the bias back.
    pearson = influence.residuals - U @ (influence.residuals @ U)
    whitened = covariance.whiten(np.column_stack([U, pearson]))
    basis, triangle = np.linalg.qr(whitened[:, :-1])
    step, weights = whitened[:, -1] @ basis, first.coefficients.weights @ np.linalg.inv(triangle)
    residuals = whitened[:, -1] - basis @ step
    noise = CorrelatedNoise(
        first.noise.scale * float(np.linalg.norm(residuals) / (np.linalg.norm(pearson) or 1)),
        first.noise.df,
        first.noise.n_fitted,
        Influence(residuals, row_norms(basis) ** 2, influence.clusters, basis),
        first=first.noise,
        covariance=covariance,
        step=step,
        to_first=triangle,
    )
    coefficients = replace(
        first.coefficients, value=first.coef + weights @ step, weights=weights * np.sqrt(covariance.inflation)
    )
    return _changed(first, partial(refit, rows=rows, covariance=covariance), coefficients, noise)


def inflated(fitted: L, inflation: float) -> L:
    """Return the fit with the variance of each estimate multiplied by `inflation`."""
    coefficients = replace(fitted.coefficients, weights=fitted.coefficients.weights * np.sqrt(inflation))
    return _changed(fitted, partial(inflated, inflation=inflation), coefficients, fitted.noise)


def _changed(first: L, change: Callable[[Linear], Linear], coefficients: Estimates, noise: Noise) -> L:
    """Return the changed fit, which makes the same `change` to its unconstrained form when that is asked for."""
    free = None if first.without_constraints is None else partial(_without_constraints, first, change)
    return replace(first, coefficients=coefficients, noise=noise, without_constraints=free)


def _without_constraints(first: Linear, change: Callable[[Linear], Linear]) -> Linear | None:
    free = first.unconstrained()
    return change(free) if isinstance(free, Linear) else None
