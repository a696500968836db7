"""β = Σ⁻¹E[xy] for an unknown Σ, by Chebyshev's polynomial and U-statistics (Sankaranarayanan and others, 2025).

Σ⁻¹ is replaced by the polynomial q(Σ) with the least δ = max |1 − x·q(x)| over the spectrum. Each power of Σ is
estimated without bias by a product whose factors come from different blocks of rows. The estimate is unbiased for
q(Σ)Σβ, which is within δ‖β‖ of β. Its variance is the jackknife over blocks, which overstates a U-statistic's, plus the
square of the worst bias. The default degree is the one that should give the shortest intervals.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from scipy.special import factorial

from affinfer.arrays import Indices, Loadings, Matrix, Vector
from affinfer.errors import InputError
from affinfer.estimators.dense import DenseFit, with_intercept
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.kernels.inverse_series import inverse_series, sweep
from affinfer.kernels.linalg import first_copies, row_norms, whitener
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.rows import Block

_BLOCKS = 20
"""Fewer blocks leave the jackknife few degrees of freedom, and each further block loses a row to centring.

With 100 rows of 60 columns, intervals are 10% longer with 8 blocks, and 48% longer with 50."""
_ORDERS = 12
"""The random orders of the blocks that are averaged. With 2, those intervals are 23% longer."""
_HIGHEST_DEGREE = 12
"""The highest degree that is offered."""
_FAR_OUTSIDE = 8
"""A spectrum is refused if the mean eigenvalue lies this many standard errors outside it."""

_Blocks = list[tuple[Matrix, Vector]]


@dataclass(frozen=True)
class _Bias:
    """The polynomial moves β by at most `largest`, in a direction that is not known."""

    largest: float
    centre: Vector | None
    known: Matrix
    """An orthonormal basis, in its rows, of what the constraints fix."""

    def squared(self, loadings: Loadings, weights: Matrix) -> Vector:
        """Return the square of the worst bias in each loading."""
        if loadings.ndim == 1:
            shares = 1 - row_norms(self.known.T) ** 2
            squares = (shares if self.centre is None else np.append(self._free(self.centre[None]), shares))[loadings]
        else:
            rows = np.asarray(loadings, dtype=float)
            squares = self._free(rows if self.centre is None else rows[:, 1:] - np.outer(rows[:, 0], self.centre))
        return np.where(weights.any(axis=1), self.largest**2 * np.maximum(squares, 0), 0.0)

    def _free(self, rows: Matrix) -> Vector:
        return row_norms(rows - rows @ self.known.T @ self.known) ** 2


def fit(problem: Problem) -> DenseFit:
    """Intervals are conservative: they add the worst case of the bias to a jackknife over blocks of rows."""
    (low, high), n, p = _bounds(problem.spectrum), problem.rows.n, problem.rows.p
    if problem.intercept and problem.exact is not None and problem.exact.A[:, 0].any():
        raise InputError("method='polynomial' cannot constrain the intercept. Constrain only the other terms.")
    require_memory(16 * n * p, f"Sorting {n:,} rows of {p:,} columns into blocks", "Use fewer columns.")
    data, rng = problem.rows.whole(), np.random.default_rng(problem.seed)
    blocks = _deal(data, problem.intercept, rng)
    degree = _degree(problem, low, high, len(blocks))
    _check_spectrum(blocks, low, high)
    series, bound = inverse_series(low, high, degree)
    orders = _orders(len(blocks), rng)
    found = sum(local_map(partial(sweep, blocks, series, (low + high) / 2), orders), np.zeros(1)) / len(orders)
    jackknife = (found[1:] - found[1:].mean(axis=0)).T * np.sqrt(1 - 1 / len(blocks))

    outcome_sd = float(np.sqrt(np.mean([y @ y for _, y in blocks])))
    coefficients = Estimates(found[0], jackknife, non_estimable=_twins(data.X))
    centre = data.X.mean(axis=0) if problem.intercept else None
    if centre is not None:
        coefficients = with_intercept(coefficients, centre, float(data.y.mean()), outcome_sd / np.sqrt(n))
    note = (
        f"The estimates are unbiased for a polynomial of degree {degree}, and this approximation is within the "
        f"bound {bound:.2g}·‖β‖ of β. The intervals allow for that, and are conservative. Sigma is an upper bound."
    )
    noise = Noise(1.0, len(blocks) - 1, 0, joint=False)
    bias = _Bias(bound * outcome_sd / np.sqrt(low), centre, np.empty((0, p)))  # low·‖β‖² ≤ βᵀΣβ ≤ Var(y)
    df_resid = n - problem.intercept
    free = DenseFit(coefficients, coefficients.value, noise, outcome_sd, df_resid, (note,), bias_variance=bias.squared)
    if problem.exact is None:
        return free
    A = problem.exact.A[:, problem.intercept :]
    return replace(free.projected(problem, centre), bias_variance=replace(bias, known=whitener(A) @ A).squared)


def _bounds(spectrum: Any) -> tuple[float, float]:
    try:
        low, high = map(float, spectrum)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 < low <= high < np.inf:
        raise InputError(f"spectrum must be (low, high) with 0 < low ≤ high, such as (0.5, 2), not {spectrum!r}.")
    return low, high


def _deal(data: Block, intercept: bool, rng: np.random.Generator) -> _Blocks:
    """Return random blocks, scaled so that XᵀX and Xᵀy in each are unbiased for Σ and Cov(x, y)."""
    # Sorting by the later digits of each row's values makes the order in which the rows came irrelevant.
    digits = sum((v - v.mean()) / (v.std() or 1.0) for v in (data.y, data.X.sum(axis=1))) * 997 % 1
    order = rng.permutation(np.argsort(digits, kind="stable"))
    blocks = []
    for rows in np.array_split(order, max(1, min(_BLOCKS, len(order) // (1 + intercept)))):
        X, y = data.X[rows], data.y[rows]
        for part in (X, y):
            if intercept:
                part -= part.mean(axis=0)
            part /= np.sqrt(max(1, len(rows) - intercept))
        blocks.append((X, y))
    return blocks


def _degree(problem: Problem, low: float, high: float, n_blocks: int) -> int:
    """Return the degree that was asked for, or else the one whose intervals should be the shortest."""
    n, p = problem.rows.n, problem.rows.p
    highest, asked = min(_HIGHEST_DEGREE, n_blocks - 2), problem.degree or 0
    if not isinstance(asked, int | np.integer) or asked < 0:
        raise InputError(f"degree must be a whole number from 0 up, not {asked!r}.")
    if asked > highest:
        way_out = f"Use degree {highest} or less." if highest >= 0 else "It needs more rows."
        raise InputError(f"With {n:,} rows, method='polynomial' cannot have degree {asked}. {way_out}")

    def squared_length(degree: int) -> float:
        series, bound = inverse_series(low, high, degree)
        factors = np.arange(1, degree + 2)
        # A product of k factors has a variance of order (p/n)^(k − 1). The jackknife overstates that k-fold, and only
        # some of its k! orders are averaged.
        growth = (p / n) ** (factors - 1) * factors * (1 + (factorial(factors) - 1) / _ORDERS)
        return bound**2 / low + float(series**2 @ growth) / (n * (low + high) / 2)

    return min(range(highest + 1), key=squared_length) if problem.degree is None else asked


def _check_spectrum(blocks: _Blocks, low: float, high: float) -> None:
    """The mean variance of a column is the mean eigenvalue, which the data can check even when p > n."""
    rows, p = blocks[-1][0].shape
    if not p:
        return
    variances = np.array([np.vdot(X, X) / p for X, _ in blocks])
    mean = variances.mean()
    error = max(variances.std(ddof=1), np.sqrt(2 / (p * rows)) * np.clip(mean, low, high)) / np.sqrt(len(blocks))
    if not low - _FAR_OUTSIDE * error <= mean <= high + _FAR_OUTSIDE * error:
        raise InputError(
            f"The eigenvalues of these rows' covariance average {mean:.3g}, outside the spectrum ({low:g}, "
            f"{high:g}). Give bounds in the units of X squared; without an intercept, X must have mean zero."
        )


def _orders(n_blocks: int, rng: np.random.Generator) -> list[Indices]:
    """Return every order if they are few. Otherwise each comes with its reverse, so every pair occurs both ways."""
    if n_blocks <= 6:
        return [np.array(order) for order in permutations(range(n_blocks))]
    forward = [rng.permutation(n_blocks) for _ in range(_ORDERS // 2)]
    return forward + [order[::-1] for order in forward]


def _twins(X: Matrix) -> Matrix | None:
    """Return the differences of identical columns, which the rows cannot identify."""
    pairs = [(first, j) for j, first in enumerate(first_copies(X.T)) if first != j]
    non_estimable = np.zeros((X.shape[1], len(pairs)))
    for place, pair in enumerate(pairs):
        non_estimable[pair, place] = 1, -1
    return non_estimable if pairs else None
