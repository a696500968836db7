"""Debiased ridge regression for a known Σ (Bellec and Zhang), within the exact constraints.

On whitened rows Z, a ridge fit t̂ with residuals r and df degrees of freedom gives t̃ = t̂ + Zᵀr/(n − df). Its
error along a unit vector a has variance (‖r‖² + ‖I − H‖²·(aᵀ(t̂ − t))²)/(n − df)², with H the hat matrix.

The penalty maximises the marginal likelihood. Cross-validation would minimise the very variance that is then reported,
and so bias it downwards.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from affinfer.arrays import Matrix, Vector
from affinfer.errors import counted
from affinfer.estimators.dense import DenseFit
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Equations, Problem
from affinfer.estimators.update import compare
from affinfer.estimators.whitened import FEWEST_ROWS, Whitened, noise_level, whiten
from affinfer.kernels.linalg import first_copies, nonzero, row_norms
from affinfer.rows import ArrayRows, Block

_LEAST_DF, _LEAST_SHARE = 20, 0.25
"""The penalty must leave the variance so many effective degrees of freedom, or this share of n if that is fewer.

Without it, slopes with n = 100, p = 95 and little noise cover 0.93 and not 0.95, though at under half the length.
Without the share, those with n = 20 are 9% longer."""
_MERGED_UP_TO = 2
"""Rows with identical predictors are averaged if there are at most this many distinct ones for each column.

Without it, two copies of 30 rows of 40 columns give intervals of length zero."""
_PENALTIES = np.logspace(-12, 4, 161)
"""The penalties that are tried, as multiples of the largest eigenvalue of ZᵀZ."""


@dataclass(frozen=True)
class _Ridge:
    penalty: float
    t: Vector
    residuals: Vector
    df_resid: float
    """tr(I − H) = n − df"""
    trace_of_square: float
    """tr((I − H)²)"""


def fit(problem: Problem) -> DenseFit:
    """Intervals are centred on the debiased estimate. `coef` is the ridge fit itself, which predicts better."""
    on_slopes, on_intercept = _split(problem)
    distinct, merged = _distinct_rows(problem)
    white = whiten(distinct, on_slopes)
    ridge = _tuned_ridge(white)
    residuals, df_resid = ridge.residuals, ridge.df_resid
    correction = residuals @ white.Z / df_resid
    sigma, notes = noise_level(white, residuals, white.rows - df_resid)

    noise = _noise(white, ridge, correction, sigma)

    coefficients = white.estimates(ridge.t + correction, white.level)
    coef = white.estimates(ridge.t, white.level).value
    if on_intercept is not None:
        coef = _impose(replace(coefficients, value=coef), on_intercept).value
        coefficients = _impose(coefficients, on_intercept)
    shrinkage = np.full(coefficients.weights.shape[1], df_resid / (df_resid + ridge.penalty))
    shrinkage[: problem.intercept] = 1.0
    without = None if problem.exact is None else partial(fit, replace(problem, exact=None))
    return DenseFit(coefficients, coef, noise, sigma, df_resid, merged + white.notes + notes, without, shrinkage)


def _distinct_rows(problem: Problem) -> tuple[Problem, tuple[str, ...]]:
    """Average rows with identical predictors. Where the fit can interpolate, copies would suggest there is no noise."""
    data = problem.rows.whole()
    kept, labels, copies = np.unique(first_copies(data.X), return_inverse=True, return_counts=True)
    if len(kept) == problem.rows.n or not FEWEST_ROWS <= len(kept) <= _MERGED_UP_TO * problem.rows.p:
        return replace(problem, rows=ArrayRows(data)), ()
    rows = ArrayRows(Block(data.X[kept], np.bincount(labels, data.y) / copies))
    note = f"Rows with identical predictors were averaged, which leaves {counted(len(kept), 'row')}."
    return replace(problem, rows=rows), (note,)


def _noise(white: Whitened, ridge: _Ridge, correction: Vector, sigma: float) -> Noise:
    """The error is a sum of independent parts: one in each direction, one along t̂ − t, and one in ȳ."""
    df = ridge.df_resid**2 / ridge.trace_of_square
    scale = float(np.linalg.norm(ridge.residuals)) / ridge.df_resid
    parts = np.vstack([scale * np.eye(len(correction)), correction / np.sqrt(df), np.zeros_like(correction)])
    in_level = np.append(np.zeros(len(parts) - 1), sigma / np.sqrt(len(white.y)))
    return white.noise(scale, df, parts, in_level)


def _split(problem: Problem) -> tuple[Equations | None, Equations | None]:
    """Rewrite the constraints so that at most one involves the intercept. Return those on β alone, and that one."""
    if problem.exact is None or not problem.intercept:
        return problem.exact, None
    A, c = problem.exact.A, problem.exact.c
    if not A[:, 0].any():
        return Equations(A[:, 1:], c), None
    pivot = int(np.argmax(np.abs(A[:, 0]) / nonzero(row_norms(A))))
    others = np.arange(len(A)) != pivot
    ratios = A[others, 0] / A[pivot, 0]
    on_slopes = Equations(A[others, 1:] - np.outer(ratios, A[pivot, 1:]), c[others] - ratios * c[pivot])
    return on_slopes, Equations(A[[pivot]], c[[pivot]])


def _impose(coefficients: Estimates, exact: Equations) -> Estimates:
    return compare(coefficients.combine(exact.A), exact.c, 1.0).update(coefficients)


def _tuned_ridge(white: Whitened) -> _Ridge:
    """Choose the penalty by marginal likelihood: it aims where cross-validation does, and varies less."""
    values, vectors = _spectrum(white.Z)
    effects = white.y @ vectors
    n_null = white.rows - len(values)
    beyond = white.y - vectors @ effects if n_null else np.zeros_like(white.y)
    penalties = _PENALTIES * values.max(initial=1.0)
    unfitted = penalties[:, None] / (values + penalties[:, None])  # The eigenvalues of I − H.
    df_resid, trace_of_square = unfitted.sum(axis=1) + n_null, (unfitted**2).sum(axis=1) + n_null
    total = unfitted @ effects**2 + beyond @ beyond
    # With σ² profiled out, the marginal likelihood falls as yᵀ(I − H)y / det(I − H)^(1/n) rises.
    criterion = total * np.exp(-np.log(unfitted).sum(axis=1) / white.rows)
    # Near interpolation, the variance would rest on a few residuals.
    criterion[df_resid**2 / trace_of_square < min(_LEAST_SHARE * white.rows, _LEAST_DF)] = np.inf
    best = int(np.argmin(criterion))
    t = vectors @ (effects / (values + penalties[best])) @ white.Z
    residuals = beyond + vectors @ (unfitted[best] * effects)
    return _Ridge(penalties[best], t, residuals, df_resid[best], trace_of_square[best])


def _spectrum(Z: Matrix) -> tuple[Vector, Matrix]:
    """Return the non-zero eigenvalues of ZZᵀ and their vectors, from the smaller of ZZᵀ and ZᵀZ."""
    wide = Z.shape[1] >= len(Z)
    values, vectors = scipy.linalg.eigh(Z @ Z.T if wide else Z.T @ Z, driver="evd", check_finite=False)
    kept = values > 1e-11 * values.max(initial=0)
    values, vectors = values[kept], vectors[:, kept]
    return values, vectors if wide else Z @ vectors / np.sqrt(values)
