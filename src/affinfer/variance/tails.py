"""P-values for estimates that rest on few rows, or on a rare outcome, where no central limit has set in.

Each is a score test. The fit is moved to where the estimate is zero, so that an outlier which it had absorbed is among
the residuals again, and the tail of the rows' weighted sum is found by the saddlepoint approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, log_ndtr

from affinfer.arrays import Matrix, Vector, batches
from affinfer.estimators.correlated import CorrelatedNoise
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Influence, Noise
from affinfer.family import BINOMIAL
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.kernels.saddlepoint import bernoulli_score, needs_saddlepoint, related_score, resampled_score
from affinfer.kernels.tails import log_t_tail
from affinfer.row_covariance import RowCovariance
from affinfer.rows import Rows

LEAST_SADDLEPOINT_Z = 1.6
"""Within this many standard errors of zero, the normal curve is used, to save time. With log-normal noise and rare
columns, that leaves 95% and 99% intervals as they are, and moves the coverage of 80% ones from 0.86 to 0.85."""


@dataclass(frozen=True)
class Saddlepoint:
    """Gives each estimate's two-sided log p-value, or −∞ where Student's is close enough."""

    noise: Noise
    rows: Rows
    covariance: RowCovariance | None = None
    """Of a binary outcome's Pearson residuals. It gives the score, and the independent rows give its tails' shape."""
    along: Callable[[Matrix], Influence] | None = None
    """Gives all the rows' influence on some estimates, where that spares reading them again."""

    def __call__(self, estimates: Estimates) -> Vector:
        if isinstance(noise := self.noise, CorrelatedNoise):
            return Saddlepoint(noise.first, self.rows, noise.covariance)(noise.before_step(estimates))
        log_p, length = np.full(len(estimates.value), -np.inf), row_norms(estimates.weights)
        t = estimates.value / nonzero(self.noise.scale * length)
        # Another study's error makes an estimate more normal, and ties it to more than these rows.
        unpooled = True if estimates.outside is None else ~estimates.outside.any(axis=1)
        at = np.flatnonzero((np.abs(t) > LEAST_SADDLEPOINT_Z) & (length > 0) & estimates.identified & unpooled)
        if not len(at) or not self.noise.scale > 0:
            return log_p
        unit = estimates.weights[at] / length[at, None]
        skewed = needs_saddlepoint(*self.cumulants(unit, t[at]), t[at])
        at, unit = at[skewed], unit[skewed]
        for part in batches(len(at), max(2**24 // self.rows.n, 1)):
            found = self.noise.whole(self.rows, unit[part])
            assert found.basis is not None
            for place, weights in zip(at[part], np.ascontiguousarray(found.basis.T), strict=True):
                log_p[place] = self._log_p(found, weights, t[place])
        return log_p

    def cumulants(self, unit: Matrix, t: Vector) -> tuple[Vector, Vector]:
        """Return the skewness and excess kurtosis of estimates that are t standard errors from the truth."""
        powers = partial(_powers, self.noise.scale)
        found = powers(self.along(unit)) if self.along else self.noise.reduce(self.rows, powers, _add_each, unit)
        cubes, fourths, moments = found
        if moments is None:
            return cubes, fourths
        n, variance, third, fourth = moments
        # The noise is then the residuals plus the estimate's own error, t·weights.
        variance, fourth = (variance + t**2) / n, (fourth + 6 * t**2 + t**4 * fourths) / n
        skewness = (third + t**3 * cubes) / n / variance**1.5
        return cubes * skewness, fourths * np.maximum(fourth / variance**2 - 3, 0)

    def _log_p(self, rows: Influence, weights: Vector, t: float) -> float:
        """Return the score test's log p-value, for an estimate with these weights on the rows, of length 1."""
        # A debiased estimate is partly still in the residuals, so only the fitted part is moved.
        fitted = t * self.noise.scale - weights @ rows.residuals
        if rows.trials is None:
            return resampled_log_p(weights, rows.residuals + fitted * weights, self.noise.df)
        log_odds, y, counts = rows.trials.T
        information = counts * BINOMIAL.information(log_odds)
        column = weights / np.sqrt(information)
        log_odds = log_odds - fitted * column
        # That move was only a linear approximation. Newton's steps restore the rate of events, with the estimate at 0.
        rate = 1 - column * (information @ column)
        if information @ rate**2 > 1e-6 * information.sum():
            for _ in range(3):
                information = counts * BINOMIAL.information(log_odds)
                step = (counts * rate) @ BINOMIAL.residual(log_odds, y) / (information @ rate**2)
                log_odds = log_odds + rate * np.clip(step, -1, 1)
            column = column - rate * (information @ (column * rate)) / (information @ rate**2)
        if self.covariance is None:
            return float(np.log(2) + log_ndtr(-bernoulli_score(column, y, expit(log_odds), counts)))
        root = np.sqrt(counts * BINOMIAL.information(log_odds))
        x, e = root * column, counts * BINOMIAL.residual(log_odds, y) / root
        solved_x, solved_e = self.covariance.solve(np.column_stack([x, e])).T
        z = solved_x @ e / np.sqrt((solved_x @ x) * (solved_e @ e) / (e @ e))
        return float(np.log(2) + log_ndtr(-related_score(x, solved_x, expit(log_odds), z)))


def resampled_log_p(weights: Vector, null_residuals: Vector, df: float) -> float:
    """Return the two-sided log p-value of a least-squares estimate. It is −∞ where Student's will do."""
    a, e = weights / (np.linalg.norm(weights) or 1), null_residuals - null_residuals.mean()
    e /= e.std() or 1
    observed = float(a @ null_residuals / (np.sqrt(np.mean(null_residuals**2)) or 1))
    a2, e2 = a * a, e * e
    if not needs_saddlepoint(
        (a2 @ a) * (e2 @ e) / len(e), (a2 @ a2) * max(e2 @ e2 / len(e) - 3, 0), np.array(observed)
    ):
        return -np.inf
    z = resampled_score(a, e, observed)
    # The score statistic z has the estimate's own part in its denominator, which t leaves out.
    share = z**2 / len(weights)
    return float(log_t_tail(np.sqrt([df * share / (1 - share)]), df, "two-sided")[0]) if share < 1 else -np.inf


def _powers(scale: float, influence: Influence) -> tuple[Vector, Vector, Vector | None]:
    """Return the sums of the weights' third and fourth powers, and of the residuals' powers if they are needed."""
    assert influence.basis is not None
    squares = influence.basis**2
    if influence.trials is not None:
        log_odds, _, counts = influence.trials.T
        information = counts * BINOMIAL.information(log_odds)
        cubes = np.einsum("ij,ij,i->j", squares, influence.basis, np.tanh(log_odds / 2) / np.sqrt(information))
        return cubes, np.dot(1 / information, np.square(squares, out=squares)), None
    e = influence.residuals / scale
    moments = np.array([len(e), e @ e, e**2 @ e, e**2 @ e**2])
    return np.vecdot(squares.T, influence.basis.T), np.vecdot(squares.T, squares.T), moments


def _add_each(
    first: tuple[Vector, Vector, Vector | None], second: tuple[Vector, Vector, Vector | None]
) -> tuple[Vector, Vector, Vector | None]:
    moments = None if first[2] is None or second[2] is None else first[2] + second[2]
    return first[0] + second[0], first[1] + second[1], moments
