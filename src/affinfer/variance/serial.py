"""Newey and West's (1987) variance for rows in time; with several rows at each time, Driscoll and Kraay's (1998).

With sₜ the sum of the scores at time t and S = lags + 1, it is Σ (1 − |t − u|/S)₊ sₜsᵤᵀ. That equals the sum of the
squares of all the moving sums of S scores, over S, which takes one pass whatever S is.

It is both noisy and too small, and the degrees of freedom allow for each. On 1 + 0.8·T/S of them, Student's 97.5% point
is within 2% of Kiefer and Vogelsang's (2005), which covers the noise. The weights also lose a share of the variance
that follows from an estimate's autocorrelation (Sun, Phillips and Jin, 2008), for which the degrees are cut further.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.estimators.base import Noise
from affinfer.kernels.linalg import nonzero, whitener
from affinfer.rows import Rows
from affinfer.variance.absorbed import for_clusters
from affinfer.variance.base import Dependence
from affinfer.variance.clustered import Clustered

_WINDOW, _AT_CORRELATION = 1.3, 0.7
"""Lazarus, Lewis, Stock and Watson (2018) advise S = 1.3√T, which best trades a test's size against its power where
the scores have an autocorrelation ρ of 0.7. By their rule S² grows with 2ρ/(1 − ρ²)."""
_STRETCH = 1.21
"""Student's quantile on ν degrees is about 1 + (z² + 1)/4ν times the normal one, z. This is that numerator at 1.96."""


class NeweyWest(Clustered):
    assumes = "dependence fades with the time between rows"

    def __init__(self, noise: Noise, rows: Rows, dependence: Dependence) -> None:
        self.lags = dependence.lags
        noise = for_clusters(noise, rows, "HC1")
        # A finite df makes the small-sample factor count the terms in every family, as R's sandwich does.
        super().__init__(replace(noise, df=min(noise.df, rows.n - noise.n_fitted)), rows, "HC1", cautious=False)
        times = int(self.n_units or 0)
        self.df = min(self.df, 1 + 0.8 * times / self.window) if self.window > 1 else self.df
        kind = "Newey-West" if times == rows.n else "Driscoll-Kraay"
        self.name = f"{kind}, with {counted(self.window - 1, 'lag')} over {counted(times, 'time')}"

    def _link_units(self, noise: Noise, count: int) -> None:
        if count < max(3, (self.lags or 0) + 1):
            raise InputError(
                f"The rows have {counted(count, 'different time')}, which is too few for vcov='HAC'"
                + (f" with lags={self.lags}. Give fewer lags." if count > 2 else ". Use clusters.")
            )
        scores = self.noise_root.sum(axis=0)[None] if self.on_rows else self.noise_root
        self.window = _default_window(scores) if self.lags is None else self.lags + 1
        self.scores = self.noise_root
        if not self.on_rows:
            self.noise_root = _moving_sums(self.noise_root, self.window)

    def own_root(self, weights: Matrix) -> Matrix:
        root = super().own_root(weights)
        return _moving_sums(root, self.window) if self.on_rows else root

    def own_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        return super().own_errors(weights)[0], self._degrees(weights)

    def _degrees(self, weights: Matrix) -> Vector:
        if self.window == 1:
            return np.full(len(weights), float(self.df))
        if self.on_rows:
            scores = weights @ self.scores
            squares, lagged = np.vecdot(scores, scores), np.vecdot(scores[:, 1:], scores[:, :-1])
        else:
            own = weights @ self._products[:, : weights.shape[1], : weights.shape[1]]
            squares, lagged = np.vecdot(own, weights)
        rho = _unbiased(lagged / nonzero(squares), int(self.n_units or 0))
        kept = 1 - 2 * rho * (1 - rho**self.window) / (self.window * (1 - rho**2))
        return np.asarray(np.maximum(1 / (1 / self.df + (kept**-0.5 - 1) / _STRETCH), 1))

    @cached_property
    def _products(self) -> Matrix:
        return np.array([self.scores @ self.scores.T, self.scores[:, 1:] @ self.scores[:, :-1].T])

    def joint_df(self, weights: Matrix) -> float:
        """Unlike a sample covariance, Bartlett's has full rank, so each equation costs only half a degree."""
        degrees = 1 / np.mean(1 / self._degrees(weights))
        return float(min(degrees + (len(weights) - 1) / 2, (self.n_units or 0) - 1))


def _unbiased(rho: Vector, times: int) -> Vector:
    """Add Kendall's (1954) correction to an autocorrelation. A negative one is taken as none."""
    return np.asarray(np.clip(rho + (1 + 4 * rho) / times, 0, 0.99))


def _default_window(scores: Matrix) -> int:
    """Lengthen the usual window where the most persistent combination of the scores asks for it."""
    times, white = scores.shape[1], whitener(scores) @ scores if scores.any() else scores[:0]
    lagged = white[:, 1:] @ white[:, :-1].T
    rho = float(_unbiased(np.linalg.eigvalsh(lagged + lagged.T) / 2, times).max(initial=_AT_CORRELATION))
    persistence = rho / (1 - rho**2) * (1 - _AT_CORRELATION**2) / _AT_CORRELATION
    return int(min(np.ceil(_WINDOW * np.sqrt(times * persistence)), times))


def _moving_sums(scores: Matrix, window: int) -> Matrix:
    totals = np.cumsum(np.pad(scores, ((0, 0), (window, window - 1))), axis=1)
    return np.asarray((totals[:, window:] - totals[:, :-window]) / np.sqrt(window))
