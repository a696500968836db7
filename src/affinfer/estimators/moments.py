"""Logistic regression by moments, for Gaussian rows with a known Σ (Chen, Liu and Mukherjee).

If the log odds are normal with mean a and deviation s, Stein's lemma gives V = Σ⁻¹Cov(x, y) = f·β, where f is
the mean slope of the logistic curve. So E[y] and U = VᵀΣV = f²s² determine a and s, hence f, and β = V/f.

U is estimated from pairs of distinct rows, and standard errors are by the delta method.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri

from affinfer.arrays import Loadings, Matrix, Vector
from affinfer.estimators.dense import DenseFit
from affinfer.estimators.problem import Problem
from affinfer.estimators.whitened import Whitened, centred_terms, mean_terms, whiten
from affinfer.kernels.linalg import row_norms

_BELOW_LIMIT = 0.5
"""U has an upper limit, at which β is infinite, and Û is kept this many standard errors below it.

Without it, the mean error in a coefficient of 10 is 44 and not 3.6."""
_BOUNDED_LEVEL = 0.95
"""Intervals are infinite unless a one-sided bound at this level puts U below its limit.

That coefficient then covers 0.90 at every level. With 0.5 it covers 0.72, 0.77 and 0.83 at 80%, 95% and 99%."""
_GRID = np.linspace(-36, 36, 145)
"""The nodes of the trapezoidal rule. Beyond ±36 the logistic density is below rounding error."""
_LARGEST_DEVIATION = 100.0
"""The end of the search for s, which stands for infinity."""
_UNBOUNDED = (
    "The outcome may follow the predictors without noise, so these data put no upper bound on the size of the "
    "coefficients, and the intervals are infinite. Only the coefficients' ratios are estimated."
)


def fit(problem: Problem) -> DenseFit:
    """Standard errors are by the delta method, from each row's influence on E[y], V and U."""
    white = whiten(problem)
    share = white.level if problem.intercept else 0.5
    y, m = white.y + white.level - share, white.rows
    V = y @ white.Z / m
    U, U_terms = _signal(white, y, V)
    error = float(np.linalg.norm(U_terms))
    limit = _forward(*_log_odds(share, np.inf))[1]
    a, s = _log_odds(share, min(U, limit - error * _BELOW_LIMIT))
    slope = _forward(a, s)[2]

    a_rates, slope_rates = _rates(a, s)
    moment_terms = np.column_stack([y / m * problem.intercept, U_terms])
    terms = centred_terms(white.Z, y / (slope * np.sqrt(m * (m - 1))))
    terms -= np.outer(moment_terms @ slope_rates, V / slope**2)
    # The part of ȳ's error that x̄ explains, U of its variance, cancels in the intercept a − x̄ᵀβ.
    moment_terms[:, 0] = mean_terms(y, np.sqrt(share * (1 - share) - (slope * s) ** 2))
    noise = white.noise(float(np.linalg.norm(y)) / (m * slope), np.inf, terms, moment_terms @ a_rates)

    coefficients = white.estimates(V / slope, a)
    free = DenseFit(coefficients, coefficients.value, noise, 1.0, m, white.notes)
    if U + ndtri(_BOUNDED_LEVEL) * error >= limit:
        free.bias_variance, free.notes = _infinite, (*free.notes, _UNBOUNDED)
    return free.projected(problem, white.centre)


def _infinite(loadings: Loadings, weights: Matrix) -> Vector:
    return np.where(weights.any(axis=1), np.inf, 0.0)


def _signal(white: Whitened, y: Vector, V: Vector) -> tuple[float, Vector]:
    """Return Û, the mean of yᵢyⱼzᵢᵀzⱼ over pairs of distinct rows, and each row's part in its error."""
    m = white.rows
    with_itself = (y * row_norms(white.Z)) ** 2 * (len(y) / m)
    with_others = (m * y * (white.Z @ V) - with_itself) / (m * (m - 1))
    terms = 2 * (with_others - with_others.mean())
    # A U-statistic's variance has a part from single rows and a part from pairs, which dominates if p > n. The sum of
    # the squared terms counts the second twice, so it is subtracted once.
    of_pairs, counted = 2 * len(V) * float(y @ y / m) ** 2 / (m * (m - 1)), float(terms @ terms)
    return float(with_others.sum()), terms * np.sqrt(max(counted - of_pairs, of_pairs) / (counted or 1.0))


def _forward(a: float, s: float) -> tuple[float, float, float]:
    """Return E[y], U and f, by the trapezoidal rule over the smoother of the normal and the logistic variable."""
    if s <= 1:
        mass, chance = np.exp(-(_GRID**2) / 2), expit(a + s * _GRID)
        slopes = chance * (1 - chance)
    else:
        mass, z = expit(_GRID) * expit(-_GRID), (a + _GRID) / s
        chance, slopes = ndtr(z), np.exp(-(z**2) / 2) / (s * np.sqrt(2 * np.pi))
    slope = float(mass @ slopes / mass.sum())
    return float(mass @ chance / mass.sum()), (slope * s) ** 2, slope


def _log_odds(share: float, U: float) -> tuple[float, float]:
    """Return the a and s that give these moments, or come nearest."""

    def mean_for(s: float) -> float:
        limit = (abs(logit(share)) + 1) * (s + 1)
        return 0.0 if share == 0.5 else float(brentq(lambda a: _forward(a, s)[0] - share, -limit, limit))

    def excess(s: float) -> float:
        return _forward(mean_for(s), s)[1] - U

    if U <= 0:
        s = 0.0
    else:
        s = brentq(excess, 0, _LARGEST_DEVIATION) if excess(_LARGEST_DEVIATION) > 0 else _LARGEST_DEVIATION
    return mean_for(s), s


def _rates(a: float, s: float) -> tuple[Vector, Vector]:
    """Return the derivatives of a and of f with respect to (E[y], U)."""
    step = 1e-6 * (1 + s)
    moved = np.array([_forward(a + step, s), _forward(a, np.sqrt(s**2 + step * (1 + s)))]) - _forward(a, s)
    rates = np.linalg.solve(moved[:, :2], np.column_stack([[step, 0.0], moved[:, 2]]))
    return rates[:, 0], rates[:, 1]
