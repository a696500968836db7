"""Newey and West's (1987) variance for rows in time; with several rows at each time, Driscoll and Kraay's (1998).

With sₜ the sum of the scores at time t and S = lags + 1, it is Σ (1 − |t − u|/S)₊ sₜsᵤᵀ. That equals the sum of the
squares of all the moving sums of S scores, over S, which takes one pass whatever S is.
"""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Matrix
from affinfer.errors import InputError, counted
from affinfer.estimators.base import Noise
from affinfer.kernels.linalg import whitener
from affinfer.rows import Rows
from affinfer.variance.absorbed import for_clusters
from affinfer.variance.base import Dependence
from affinfer.variance.clustered import Clustered

_WINDOW, _AT_CORRELATION = 1.3, 0.7
"""Lazarus, Lewis, Stock and Watson (2018) advise S = 1.3√T, which best trades a test's size against its power where
the scores have an autocorrelation ρ of 0.7. By their rule S² grows with 2ρ/(1 − ρ²)."""


class NeweyWest(Clustered):
    assumes = "dependence fades with the time between rows"

    def __init__(self, noise: Noise, rows: Rows, dependence: Dependence) -> None:
        self.lags = dependence.lags
        noise = for_clusters(noise, rows, "HC1")
        # A finite df makes the small-sample factor count the terms in every family, as R's sandwich does.
        super().__init__(replace(noise, df=min(noise.df, rows.n - noise.n_fitted)), rows, "HC1", cautious=False)
        times = int(self.n_units or 0)
        # Student's 97.5% point on these degrees is within 2% of Kiefer and Vogelsang's (2005) for any S/T.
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
        if not self.on_rows:
            self.noise_root = _moving_sums(self.noise_root, self.window)

    def own_root(self, weights: Matrix) -> Matrix:
        root = super().own_root(weights)
        return _moving_sums(root, self.window) if self.on_rows else root

    def joint_df(self, weights: Matrix) -> float:
        """Unlike a sample covariance, Bartlett's has full rank, so each equation costs less than a degree."""
        return min(self.df + (len(weights) - 1) / 2, (self.n_units or 0) - 1)


def _default_window(scores: Matrix) -> int:
    """Lengthen the usual window where the most persistent combination of the scores asks for it."""
    times, white = scores.shape[1], whitener(scores) @ scores if scores.any() else scores[:0]
    lagged = white[:, 1:] @ white[:, :-1].T
    rho = float(np.clip(np.linalg.eigvalsh(lagged + lagged.T).max(initial=0) / 2, _AT_CORRELATION, 0.999))
    persistence = rho / (1 - rho**2) * (1 - _AT_CORRELATION**2) / _AT_CORRELATION
    return int(min(np.ceil(_WINDOW * np.sqrt(times * persistence)), times))


def _moving_sums(scores: Matrix, window: int) -> Matrix:
    totals = np.cumsum(np.pad(scores, ((0, 0), (window, window - 1))), axis=1)
    return np.asarray((totals[:, window:] - totals[:, :-window]) / np.sqrt(window))
