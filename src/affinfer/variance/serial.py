"""Newey and West's (1987) variance for rows in time; with several rows at each time, Driscoll and Kraay's (1998).

With sₜ the sum of the scores at time t and S = lags + 1, it is Σ (1 − |t − u|/S)₊ sₜsᵤᵀ. That equals the sum of the
squares of all the moving sums of S scores, over S, which takes one pass whatever S is.

This estimate is noisy, so it gets 1 + 0.8·T/S degrees of freedom. It is also too small, since its weights leave out
a share of the variance that grows with the autocorrelation (Sun, Phillips and Jin, 2008). The degrees of freedom are
cut further for that, so that the standard errors themselves stay those of other software.

Neither is enough for a series that is short for its persistence. With the default lags, an estimate then takes its
error from an autoregression instead, if that gives the longer interval.

With T times and d fitted terms, the variance is multiplied by T/(T − 1)·(n − 1)/(n − d).
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.estimators.noise import Noise
from affinfer.kernels.groups import compact, summing
from affinfer.kernels.linalg import compress, nonzero, row_norms, whitener
from affinfer.kernels.tails import t_quantile
from affinfer.rows import Rows
from affinfer.variance.absorbed import for_clusters
from affinfer.variance.autoregressive import Autoregression
from affinfer.variance.base import Dependence, Variance
from affinfer.variance.clustered import Clustered

_WINDOW, _AT_CORRELATION = 1.3, 0.7
"""Lazarus, Lewis, Stock and Watson (2018) advise S = 1.3√T, which best trades a test's size against its power where
the scores have an autocorrelation ρ of 0.7. By their rule S² grows with 2ρ/(1 − ρ²)."""
_FIXED_B = 0.8
"""On 1 + 0.8·T/S degrees of freedom, Student's 97.5% point is within 2% of Kiefer and Vogelsang's (2005). With 60
lags in 200 rows, 80%, 95% and 99% intervals cover 0.75, 0.94 and 0.995; on the residual degrees, 0.66, 0.84 and
0.92."""
_EQUATION_COST = 0.5
"""The degrees of freedom that each further equation costs a joint test. Hotelling's test charges one, for a sample
covariance; Bartlett's has full rank, and loses less. A true hypothesis on 8 slopes, with ρ = 0.8 in 600 rows, passes
tests at 20% and 5% in 0.88 and 0.99 of runs; with no charge, in 0.74 and 0.945."""
_LARGEST_RHO = 0.99
"""It keeps 1 − ρ², which is divided by, away from zero."""
_COMPARED_AT = 0.975
"""An estimate has one standard error for all levels, so the longer of two intervals is judged at 95%. Judging it at
20% moves the coverage of 80%, 95% and 99% intervals by at most 0.002, with ρ = 0.9 in 100 rows."""
_QUANTILE_SLOPE = 1.21
"""Student's quantile on ν degrees is about 1 + (z² + 1)/4ν times the normal one, z. This is (z² + 1)/4 at 1.96, and
turns a variance that is too small into fewer degrees. With 4 lags for ρ = 0.7 in 300 rows, 80%, 95% and 99%
intervals cover 0.74, 0.93 and 0.99; without it, 0.69, 0.87 and 0.96."""
_SHORT = 50
"""The autoregression is used for a series that is worth fewer independent rows than this. With ρ = 0.9 in 100 rows,
80%, 95% and 99% intervals cover 0.81, 0.97 and 0.995 with it, and 0.58, 0.83 and 0.95 without. Just beyond the
limit, with ρ = 0.8 in 600 rows, Newey and West's own cover 0.76, 0.93 and 0.98."""


class NeweyWest(Clustered):
    assumes = "dependence fades with the time between rows"

    def __init__(self, noise: Noise, rows: Rows, dependence: Dependence) -> None:
        self.lags = dependence.lags
        noise = for_clusters(noise, rows, "HC1")
        # A finite df makes the small-sample factor count the terms in every family, as R's sandwich does.
        super().__init__(replace(noise, df=min(noise.df, rows.n - noise.n_fitted)), rows, "HC1", cautious=False)
        times = int(self.n_units or 0)
        self.df = min(self.df, 1 + _FIXED_B * times / self.window) if self.window > 1 else self.df
        kind = "Newey-West" if times == rows.n else "Driscoll-Kraay"
        self.name = f"{kind}, with {counted(self.window - 1, 'lag')} over {counted(times, 'time')}"
        self.floor = None if self.lags is not None else _Autoregressive.of(noise, rows)
        if self.floor is not None:
            self.name += "; or a first-order autoregression's, if larger"
            self.df_varies = True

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

    def sampling_root(self, weights: Matrix) -> Matrix:
        root = super().sampling_root(weights)
        return _moving_sums(root, self.window) if self.on_rows else root

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        variances, df = super().sampling_errors(weights)[0], self._degrees(weights)
        if self.floor is None:
            return variances, df
        floor, floor_df = self.floor.sampling_errors(weights)
        longer = floor * t_quantile(_COMPARED_AT, floor_df) ** 2 > variances * t_quantile(_COMPARED_AT, df) ** 2
        return np.where(longer, floor, variances), np.where(longer, floor_df, df)

    def _degrees(self, weights: Matrix) -> Vector:
        """Return each estimate's degrees of freedom, cut for the variance that the weights miss at its own ρ."""
        if self.window == 1:
            return np.full(len(weights), float(self.df))
        if self.on_rows:
            scores = weights @ self.scores
            squares, lagged = np.vecdot(scores, scores), np.vecdot(scores[:, 1:], scores[:, :-1])
        else:
            products = weights @ self._products[:, : weights.shape[1], : weights.shape[1]]
            squares, lagged = np.vecdot(products, weights)
        rho = _unbiased(lagged / nonzero(squares), int(self.n_units or 0))
        share_captured = 1 - 2 * rho * (1 - rho**self.window) / (self.window * (1 - rho**2))
        return np.asarray(np.maximum(1 / (1 / self.df + (share_captured**-0.5 - 1) / _QUANTILE_SLOPE), 1))

    @cached_property
    def _products(self) -> Matrix:
        return np.array([self.scores @ self.scores.T, self.scores[:, 1:] @ self.scores[:, :-1].T])

    def joint_df(self, weights: Matrix) -> float:
        """Hotelling's test will take one degree for each further equation, so the excess is added here."""
        degrees = 1 / np.mean(1 / self._degrees(weights))
        return float(min(degrees + (len(weights) - 1) * (1 - _EQUATION_COST), (self.n_units or 0) - 1))


class _Autoregressive(Variance):
    """An autoregression of the noise that each time's rows share."""

    def __init__(self, model: Autoregression, sums: Any, basis: Matrix | None) -> None:
        """`sums` makes that series from the rows, and `basis` is its sums of ε's basis, if ε has one."""
        self.model, self.sums, self.df, self.n_units = model, sums, model.df, sums.shape[0]
        self.on_basis = None if basis is None else [compress(root.T).T for root in model.roots(basis.T)]

    @classmethod
    def of(cls, noise: Noise, rows: Rows) -> "_Autoregressive | None":
        influence = noise.whole(rows)
        assert influence.clusters is not None
        labels, times = compact(influence.clusters)
        sums = summing(times, len(labels), np.asarray(1 / np.sqrt(np.bincount(times))[times]))
        residuals = sums @ influence.residuals
        if residuals @ residuals <= 1e-12 * influence.residuals @ influence.residuals:  # Each time has its own effect.
            return None
        # Σ(change)² / 4Σr² is about (1 − ρ)/2. Each fitted column raises it, but adds far less than `_SHORT` rows.
        steps, width = np.diff(residuals), influence.fitted_basis.shape[1]
        if len(steps) * (steps @ steps) / (4 * residuals @ residuals) > _SHORT * (width + 4):
            return None
        columns = sums @ influence.fitted_basis
        level = np.sqrt(np.bincount(times))[None][: noise.effects is not None]
        model = Autoregression.of(np.vstack([level, columns.T[row_norms(columns.T) > 1e-6]]), residuals)
        if model is None or model.effective_rows > _SHORT:
            return None
        return cls(model, sums, None if influence.basis is None else columns)

    def _roots(self, weights: Matrix) -> list[Matrix]:
        if self.on_basis is None:
            return self.model.roots(weights @ self.sums.T)
        return [weights @ root for root in self.on_basis]

    def sampling_root(self, weights: Matrix) -> Matrix:
        return self._roots(weights)[-1]

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        return self.model.errors(self._roots(weights))


def _unbiased(rho: Vector, times: int) -> Vector:
    """Add Kendall's (1954) correction to an autocorrelation. A negative one is taken as none."""
    return np.asarray(np.clip(rho + (1 + 4 * rho) / times, 0, _LARGEST_RHO))


def _default_window(scores: Matrix) -> int:
    """Lengthen the usual window where the most persistent combination of the scores asks for it."""
    times, white = scores.shape[1], whitener(scores) if scores.any() else np.zeros((0, len(scores)))
    lagged = white @ (scores[:, 1:] @ scores[:, :-1].T) @ white.T
    rho = float(_unbiased(np.linalg.eigvalsh(lagged + lagged.T) / 2, times).max(initial=_AT_CORRELATION))
    persistence = rho / (1 - rho**2) * (1 - _AT_CORRELATION**2) / _AT_CORRELATION
    return int(min(np.ceil(_WINDOW * np.sqrt(times * persistence)), times))


def _moving_sums(scores: Matrix, window: int) -> Matrix:
    totals = np.pad(scores / np.sqrt(window), ((0, 0), (window, window - 1)))
    np.cumsum(totals, axis=1, out=totals)
    return np.asarray(totals[:, window:] - totals[:, :-window])
