"""What the methods for a known design covariance Σ share: coordinates in which the rows have covariance I.

With β = origin + basis·t, the regression of y − X·origin on Z = X·basis has coefficients t. Each method
estimates t by something like a mean of n terms, and their empirical covariance gives the intervals.

The slopes' intervals do not use σ, about which the data say little if p > n and the signal is strong. Estimated
constraints are weighted as if the estimates' covariance were proportional to Σ⁻¹, which is stable for any number.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError
from affinfer.estimators.dense import with_intercept
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Influence, Noise
from affinfer.estimators.problem import Equations, Problem
from affinfer.kernels.linalg import eliminate, nonzero, pivoted_cholesky, row_norms
from affinfer.kernels.regression import Factor
from affinfer.limits import require_memory

FEWEST_ROWS = 5
"""Fewer rows are refused, since the variances are estimated from the rows' own terms."""


@dataclass(frozen=True)
class Whitened:
    """The rows, centred if there is an intercept."""

    Z: Matrix
    y: Vector
    origin: Vector
    basis: Matrix
    """(p, d), with basisᵀ·Σ·basis = I."""
    non_estimable: Matrix | None
    """The directions of β in which Σ has no variance."""
    centre: Vector | None
    """The mean row of X, if there is an intercept."""
    level: float
    """The mean of y, or 0 without an intercept."""
    notes: tuple[str, ...]

    @property
    def rows(self) -> int:
        """The number of rows, less one if they were centred."""
        return len(self.y) - (self.centre is not None)

    def estimates(self, t: Vector, level: float) -> Estimates:
        """Return estimates of θ from t and the fit at the mean row, whose errors are ε: `level`'s first."""
        slopes = Estimates(self.origin + self.basis @ t, self.basis, non_estimable=self.non_estimable)
        return slopes if self.centre is None else with_intercept(slopes, self.centre, level)

    def noise(self, scale: float, df: float, terms: Matrix, level_terms: Vector) -> Noise:
        """Describe errors of size about `scale` as sums of independent terms, one in each row of these."""
        basis = terms if self.centre is None else np.column_stack([level_terms, terms])
        n = len(basis)
        return Noise(scale, df, 0, Influence(np.ones(n), np.zeros(n), basis=basis), sandwich_only=True)


def whiten(problem: Problem, within: Equations | None = None) -> Whitened:
    """Whiten the rows, on the solutions of some constraints on β alone if they are given."""
    cov, n, p = problem.design_cov, problem.rows.n, problem.rows.p
    assert cov is not None
    if n < FEWEST_ROWS:
        raise InputError(f"A method for a known design_cov needs at least {FEWEST_ROWS} rows, not {n}.")
    require_memory(40 * p * (n + p), f"Whitening {n:,} rows of {p:,} columns", "Use method='sparse'.")
    data = problem.rows.whole()
    centre, level = (data.X.mean(axis=0), float(data.y.mean())) if problem.intercept else (None, 0.0)
    X = data.X if centre is None else data.X - centre
    column_sds = nonzero(np.sqrt(np.maximum(cov.diagonal(), 0)))
    origin, basis, non_estimable = _coordinates(cov, column_sds, within or Equations(np.empty((0, p)), np.empty(0)))
    Z = X @ basis
    # Where Σ is singular, the rows may vary by 2% of their scale at most.
    if non_estimable is not None and np.any(
        row_norms((X @ non_estimable).T) > 0.02 * np.sqrt(n) * (column_sds @ np.abs(non_estimable))
    ):
        raise InputError(
            "design_cov is singular in directions in which these rows vary, so it is not their covariance. "
            "An estimate from fewer rows than columns will not do: use method='sparse'."
        )
    notes = _check_rows(Z, problem.intercept) if Z.size else ()
    return Whitened(Z, data.y - level - X @ origin, origin, basis, non_estimable, centre, level, notes)


def _coordinates(cov: Matrix, column_sds: Vector, within: Equations) -> tuple[Vector, Matrix, Matrix | None]:
    """Return the solution with the least βᵀΣβ, a whitening basis of the others, and the null space of Σ."""
    how = eliminate(within.A, within.c, column_sds)
    reduced = cov
    if len(how.solved):
        half = cov[how.free] + how.slopes.T @ cov[how.solved]
        reduced = half[:, how.free] + half[:, how.solved] @ how.slopes
    scale = np.sqrt(column_sds[how.free] ** 2 + column_sds[how.solved] ** 2 @ how.slopes**2)
    R, order = pivoted_cholesky(reduced / scale / scale[:, None], 1e-10)
    factor = Factor(R, order, scale, np.zeros(len(R)), 0.0)
    basis = how.directions(factor.weights())
    solution = how.point(np.zeros(len(order)))
    non_estimable = how.non_estimable(factor.null_space()) if factor.rank < len(order) else None
    return solution - basis @ (cov @ solution @ basis), basis, non_estimable


def _check_rows(Z: Matrix, intercept: bool) -> tuple[str, ...]:
    """Catch the usual mistakes, which would bias every estimate: other units, and means that are not zero.

    The bounds lie far beyond chance, and change no estimate.
    """
    n, d = Z.shape
    squares, mean = row_norms(Z) ** 2, Z.mean(axis=0)
    offset = float(mean @ mean)
    variance = (squares.mean() - offset) * n / ((n - 1) * d)
    # With mean zero, n·offset is χ² on d degrees of freedom. The bound is over ten standard deviations above that.
    if not intercept and n * offset > max(variance, 1) * (d + 10 * np.sqrt(2 * d) + 40):
        raise InputError(
            "The columns of X do not have mean zero, which design_cov cannot describe without an intercept. "
            "Fit an intercept, or subtract each column's population mean."
        )
    error = max(squares.std() / d, np.sqrt(2 / d)) / np.sqrt(n)
    if abs(variance - 1) < max(0.1, 6 * error):
        return ()
    found = f"These rows have {variance:.3g} times the variance that design_cov states"
    if not 1 / 4 < variance < 4:
        raise InputError(f"{found}. Give it in the units of X: a correlation matrix needs standardised columns.")
    return (f"{found}. If it is not their covariance, the estimates are biased.",)


def noise_level(white: Whitened, residuals: Vector, fitted: float) -> tuple[float, tuple[str, ...]]:
    """Estimate σ from the residuals of a fit with `fitted` degrees of freedom, and say if that is rough.

    The moment estimate (Dicker's, and Bellec's after a fit) can be negative, so this is its mean given σ² ≥ 0.
    """
    m, d = white.rows, white.Z.shape[1]
    score, rss, df_resid = residuals @ white.Z, float(residuals @ residuals), m - fitted
    estimate = (rss * (m + d - 2 * fitted) - score @ score) / df_resid**2
    if rss == 0 or d == 0:
        return float(np.sqrt(rss / m)), ()
    error = rss * m / df_resid**2 * np.sqrt(2 * (m + d - 2 * fitted)) / m
    variance = estimate + error * np.sqrt(2 / np.pi) / erfcx(-estimate / error / np.sqrt(2))
    note = "These data say little about the noise level, sigma. The slopes' intervals do not depend on it."
    return float(np.sqrt(min(variance, rss * m / df_resid**2))), (note,) if estimate < 2 * error else ()


def centred_terms(Z: Matrix, multipliers: Vector) -> Matrix:
    """Return zᵢ·multiplierᵢ, less the mean of these."""
    terms = Z * multipliers[:, None]
    terms -= terms.mean(axis=0)
    return terms


def mean_terms(values: Vector, deviation: float) -> Vector:
    """Return centred values, scaled as the terms of a mean of values with this standard deviation."""
    return values * float(deviation / np.sqrt(len(values)) / (np.linalg.norm(values) or 1.0))
