"""A logistic regression for each of many variants, all starting from the fit of the covariates alone."""

import numpy as np

from affinfer.arrays import Indices, Matrix, Singles, Vector
from affinfer.kernels.jit import compiled

_NO_EFFECT, _LIKELIHOOD, _FIRTH = range(3)

_MOST_STEPS = 200
"""The most Newton steps in one variant's fit."""
_SETTLED = 0.01
"""A step of fewer standard errors than this is the last: the error that it leaves is about its square."""
_SLIGHT_SHIFT = 0.02
"""A step of the covariates that moves the log odds by less than this changes the weights too little to matter."""
_COUPLED = 0.005
"""Where the covariates take less of a variant's information than this, their own Hessian cannot matter."""
_LONGEST_STEP = 2.0
"""The longest step, in log odds. Newton's method overshoots where an outcome is rare."""


@compiled
def _exp(x: np.float32) -> np.float32:
    """exp(x/32) by its series, squared five times. Unlike the library's, this vectorises. It saturates beyond ±20."""
    t, one = min(max(x, np.float32(-20)), np.float32(20)) * np.float32(1 / 32), np.float32(1)
    series = one
    for k in range(7, 0, -1):
        series = one + series * t * np.float32(1 / k)
    for _ in range(5):
        series *= series
    return series


@compiled
def _separates(g: Vector, y: Singles, present: Singles) -> bool:
    """Whether no case has more of one allele than any control has, so that maximum likelihood is infinite."""
    low, high = np.full(2, np.inf), np.full(2, -np.inf)
    for i in range(len(g)):
        if present[i]:
            low[int(y[i])], high[int(y[i])] = min(low[int(y[i])], g[i]), max(high[int(y[i])], g[i])
            if low[1] < high[0] and low[0] < high[1]:
                return False
    return True


@compiled
def _solve(C: Singles, weights: Singles, first: Singles, second: Singles) -> tuple[Singles, Singles]:
    """Solve the covariates' Hessian for two vectors. A slight ridge serves a covariate whose rows have no weight."""
    c = len(C)
    H = np.empty((c, c + 2))
    for a in range(c):
        row = np.dot(C, C[a] * weights)
        for b in range(c):
            H[a, b] = row[b] + 1e-5 * (a == b)
        H[a, c], H[a, c + 1] = first[a], second[a]
    for a in range(c):  # Gauss-Jordan elimination, which compiles in a fraction of LAPACK's wrappers' time.
        for b in range(c):
            factor = (b != a) * H[b, a] / H[a, a]
            for k in range(c + 2):
                H[b, k] -= factor * H[a, k]
    solved = np.empty((2, c), np.float32)
    for a in range(c):
        solved[0, a], solved[1, a] = H[a, c] / H[a, a], H[a, c + 1] / H[a, a]
    return solved[0], solved[1]


@compiled
def _maximise(
    x: Singles,
    y: Singles,
    odds: Singles,
    present: Singles,
    C: Singles,
    offset: Singles,
    start: float,
    kind: int,
    work: Singles,
) -> tuple[float, float]:
    """Return the variant's log odds and their information, or NaN. For `_NO_EFFECT`, it is the first step from zero.

    The covariates C are orthonormal at the first weights, and a small effect changes those little. Their block of the
    Hessian is then taken as the identity, so that a step costs only the products with C. The maximum stays as it is.
    """
    residuals, weighted, weights, shift = work[0], work[1], work[2], work[3]
    beta, others, one = float(start), np.zeros(len(C), np.float32), np.float32(1)
    shift[:] = 0
    for count in range(_MOST_STEPS):
        b, score, information, total = np.float32(beta), np.float32(0), np.float32(0), np.float32(0)
        for i in range(len(x)):
            now = odds[i] * _exp(b * x[i] + shift[i])
            miss = one / (one + now)
            w = now * miss * miss * present[i]
            residuals[i], weighted[i], weights[i] = (y[i] - now * miss) * present[i], w * x[i], w
            score += residuals[i] * x[i]
            information += weighted[i] * x[i]
            total += w
        of_others, crossed = np.dot(C, residuals) - offset, np.dot(C, weighted)
        following, alone = crossed, of_others  # How the covariates follow the variant, and their step without it.
        if kind == _FIRTH or count > 2 or np.dot(crossed, crossed) > _COUPLED * information:
            following, alone = _solve(C, weights, crossed, of_others)
        left = information - np.dot(crossed, following)
        if not left > 1e-5 * information:
            break
        adjusted = float(score) - np.dot(following, of_others)
        if kind == _FIRTH:  # Each row's leverage, times ½ − μ, times the variant without the covariates.
            fitted = np.dot(following, C)
            for i in range(len(x)):
                adjusted += weights[i] * (x[i] - fitted[i]) ** 3 * (np.float32(0.5) - y[i] + residuals[i]) / left
        if kind == _NO_EFFECT and np.dot(alone, of_others) < _SLIGHT_SHIFT**2 * total:
            return adjusted / left, left
        step = 0.0 if kind == _NO_EFFECT else adjusted / left
        change = alone - following * np.float32(step)
        if kind != _NO_EFFECT and step**2 * left + np.dot(change, of_others - crossed * np.float32(step)) < _SETTLED**2:
            return beta + step, left
        # For a lone carrier, Firth's term curves the score as much again, so whole steps would swing.
        damping = min(0.7 if kind == _FIRTH else 1.0, _LONGEST_STEP / max(abs(step), 1e-300))
        beta += damping * step
        others += np.float32(damping) * change
        np.dot(others, C, shift)
        if kind == _LIKELIHOOD and abs(beta) > 15:
            break
    return np.nan, np.nan


@compiled
def fit_variants(G: Matrix, ends: Indices, missing: Indices, y: Vector, eta: Vector, C: Matrix) -> Matrix:
    """Return three rows: each variant's log odds, their standard error, and its score test's z, among those called.

    The log odds are by maximum likelihood. Where that is infinite, Firth's penalty is put on the variant alone, as in
    REGENIE (Mbatchou and others, 2021). G is from `centre_calls`, as are `ends` and `missing`, and C is covariates ×
    people. A variant that the covariates explain gets NaN.
    """
    n, found, chance = len(y), np.full((3, len(G)), np.nan), 1 / (1 + np.exp(-eta))
    outcome, odds, covariates = y.astype(np.float32), np.exp(eta).astype(np.float32), C.astype(np.float32)
    variance = chance / (1 + np.exp(eta))
    weights, weighted = variance.astype(np.float32), (C * variance).astype(np.float32)
    # Where the covariates alone needed Firth's penalty, their scores are held at the value that it gave them.
    offset = np.dot(C, y - chance)
    residuals, held = (y - chance - variance * np.dot(offset, C)).astype(np.float32), offset.astype(np.float32)
    present, work, x = np.ones(n, np.float32), np.empty((4, n), np.float32), np.empty(n, np.float32)
    for j in range(len(G)):
        g, score, information = G[j], np.float32(0), np.float32(0)
        for i in range(n):
            x[i] = g[i]
        along = np.dot(weighted, x)
        fitted = np.dot(along, covariates)
        for i in range(n):
            x[i] -= fitted[i]
            score += x[i] * residuals[i]
            information += x[i] * x[i] * weights[i]
        if not information > 1e-7 * np.dot(along, along) + 1e-12:
            continue
        absent, step = missing[ends[j] : ends[j + 1]], float(score) / float(information)
        present[absent], beta, left = 0, np.nan, float(information)
        if len(absent):
            step, left = _maximise(x, outcome, odds, present, covariates, held, 0.0, _NO_EFFECT, work)
        found[2, j], start = step * np.sqrt(left), min(max(step, -_LONGEST_STEP / 2), _LONGEST_STEP / 2)
        if not np.isnan(step) and not _separates(g, outcome, present):
            beta, left = _maximise(x, outcome, odds, present, covariates, held, start, _LIKELIHOOD, work)
        if not np.isnan(step) and np.isnan(beta):
            beta, left = _maximise(x, outcome, odds, present, covariates, held, 0.0, _FIRTH, work)
        found[0, j], found[1, j] = beta, left**-0.5
        present[absent] = 1
    return found
