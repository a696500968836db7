"""Variances that hold when the noise differs from row to row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from affinfer.arrays import Matrix, Vector, batches
from affinfer.estimators.noise import Influence, Noise
from affinfer.kernels.linalg import covariance_root, leading_zeros, nonzero, row_norms
from affinfer.rows import Rows
from affinfer.variance.base import FITTED_EXACTLY, Variance

LEVERAGE_POWER = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0, "jackknife": 1.0}
"""Residuals are divided by this power of 1 − leverage. The first power gives the leave-one-out residual."""

LIGHT = 1 / 300
"""A row of less leverage is *light*, and the others are *heavy*. Light rows are only summed: together they cannot
bring the degrees of freedom much under 1/LIGHT, and that bound is used for them."""
MOST_PAIRED = 500
"""With more rows or clusters, the sum over their pairs in the degrees of freedom is replaced by its upper bound."""


def small_sample_factor(kind: str, n: int, units: int, noise: Noise) -> float:
    if kind == "HC1":  # Stata counts the fitted terms only where σ is estimated; fixest, beside its effects, always.
        counts_terms = np.isfinite(noise.df) or noise.effects is not None
        return units / (units - 1) * ((n - 1) / (n - noise.n_fitted) if counts_terms else 1)
    # El Karoui and Purdom's factor removes the jackknife's bias when d/n is not small.
    return (units - 1) / units * (1 - noise.n_fitted / n) if kind == "jackknife" else 1.0


class Sandwich(Variance):
    """Σ wᵢ²rᵢ², with the residuals r rescaled as `kind` says."""

    def __init__(self, noise: Noise, rows: Rows, kind: str) -> None:
        self.name, self.df, self.n_units = "empirical" if noise.sandwich_only else kind, noise.df, rows.n
        power, factor = LEVERAGE_POWER[kind], np.sqrt(small_sample_factor(kind, rows.n, rows.n, noise))
        if isinstance(noise.influence, Influence) and noise.influence.basis is None:
            self.noise_root = factor * scaled_residuals(noise.influence, noise.scale, power)
        else:
            self.noise_root = factor * covariance_root(noise.reduce(rows, partial(_meat, noise.scale, power), np.add))

    def sampling_root(self, weights: Matrix) -> Matrix:
        return np.asarray(weights * self.noise_root if self.noise_root.ndim == 1 else weights @ self.noise_root)


def scaled_residuals(influence: Influence, scale: float, power: float) -> Vector:
    """Return r/(1 − h)^power. A row that is fitted exactly has no residual, and takes σ in its place."""
    residual_share = 1 - influence.leverage
    return np.where(
        residual_share > FITTED_EXACTLY,
        influence.residuals / np.maximum(residual_share, FITTED_EXACTLY) ** power,
        scale,
    )


def _meat(scale: float, power: float, influence: Influence) -> Matrix:
    assert influence.basis is not None
    return weighted_products(influence.basis, scaled_residuals(influence, scale, power))


def weighted_products(basis: Matrix, factors: Vector) -> Matrix:
    scores = basis * factors[:, None]
    return scores.T @ scores


@dataclass(frozen=True)
class _Summary:
    """The heavy rows one by one, and the sums of the light ones."""

    heavy: list[Influence]
    meat: Matrix | float
    """Of the light rows."""
    leverage: float
    """The greatest among the light rows."""
    sized: list[Matrix]
    """For a likelihood, every row's squared residual and its size. Rows that were set aside have no size."""

    @classmethod
    def of(cls, scale: float, absorbs: bool, influence: Influence) -> "_Summary":
        leverage = influence.leverage
        if absorbs and influence.basis is not None:  # Leverage is then judged within the fixed effects.
            of_slopes = row_norms(influence.basis) ** 2
            leverage = of_slopes / nonzero(of_slopes + 1 - leverage)
        light, residuals, sizes = leverage < LIGHT, scaled_residuals(influence, scale, 0.5), influence.sizes
        sized = [] if sizes is None else [np.array([residuals**2, sizes]).compress(sizes > 0, axis=1)]
        if influence.basis is None or not light.any():
            return cls([influence], 0.0, 0.0, sized)
        meat, heavy = weighted_products(influence.basis, residuals * light), influence.take(np.flatnonzero(~light))
        return cls([heavy], meat, float(leverage.max(initial=0, where=light)), sized)

    def merge(self, other: "_Summary") -> "_Summary":
        leverage = max(self.leverage, other.leverage)
        return _Summary(self.heavy + other.heavy, self.meat + other.meat, leverage, self.sized + other.sized)


class Conservative(Variance):
    """The default for independent rows: the larger of the classical variance and HC2.

    HC2 holds whatever the noise's variances. Its degrees of freedom are Bell and McCaffrey's (2002), (Σwᵢ²)² / Σᵢⱼ
    wᵢ²wⱼ²Mᵢⱼ²/(MᵢᵢMⱼⱼ) for M = I − H, which fall when an estimate rests on few rows. But a few skewed or discrete
    residuals can all be small by chance, and the classical variance guards against that.
    """

    name, df_varies = "auto (the larger of classical and HC2)", True

    def __init__(self, noise: Noise, rows: Rows) -> None:
        self.df, self.n_units, self.scale = noise.df, rows.n, noise.scale
        self.absorbs = noise.effects is not None
        summary = noise.reduce(rows, partial(_Summary.of, noise.scale, self.absorbs), _Summary.merge)
        self.heavy, self.light_leverage = Influence.joined(summary.heavy), summary.leverage
        self.light_meat = summary.meat if isinstance(summary.meat, np.ndarray) else None
        self.sized = summary.sized
        self.residuals, residual_share = scaled_residuals(self.heavy, noise.scale, 0.5), 1 - self.heavy.leverage
        # A row that is fitted exactly has the common variance, which is well known.
        self.adjustment = (residual_share > FITTED_EXACTLY) / np.maximum(residual_share, FITTED_EXACTLY)

    @cached_property
    def _noise_root(self) -> Matrix:
        meat = _meat(self.scale, 0.5, self.heavy)
        return covariance_root(meat if self.light_meat is None else meat + self.light_meat)

    @cached_property
    def _pairs(self) -> Matrix | None:
        if (
            self.heavy.basis is None
            or self.light_meat is not None
            or self.absorbs
            or len(self.adjustment) > MOST_PAIRED
        ):
            return None
        M = np.eye(len(self.adjustment)) - self.heavy.basis @ self.heavy.basis.T
        return np.asarray(M**2 * self.adjustment * self.adjustment[:, None])

    def sampling_root(self, weights: Matrix) -> Matrix:
        return weights * self.residuals if self.heavy.basis is None else weights @ self._noise_root

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        total, (robust, heavy, inverse_df) = row_norms(weights) ** 2, np.empty((3, len(weights)))
        order, step = (
            np.argsort(leading_zeros(weights)),
            max(2**17 // (len(self.adjustment) + 1), min(weights.shape[1], 192), 1),
        )
        both = np.array([self.residuals**2, np.ones(len(self.residuals))])
        for part in (order[own] for own in batches(len(weights), step)):
            shares = self._on_heavy_rows(weights[part] / nonzero(np.sqrt(total[part, None])))
            robust[part], heavy[part] = both @ np.square(shares, out=shares).T
            if self._pairs is None:
                inverse_df[part] = np.square(shares, out=shares) @ self.adjustment
            else:
                inverse_df[part] = np.vecdot(shares @ self._pairs, shares)
        robust *= total
        if self.light_meat is not None:
            robust += np.vecdot(weights @ self.light_meat, weights)
            inverse_df += np.maximum(1 - heavy, 0) * self.light_leverage / (1 - self.light_leverage)
        return np.maximum(robust, self.scale**2 * total), np.clip(1 / np.maximum(inverse_df, 1e-100), 1, self.df)

    def joint_df(self, weights: Matrix) -> float:
        q, unit = len(weights), np.linalg.qr(weights.T)[0].T
        shares = np.sum(self._on_heavy_rows(unit) ** 2, axis=0)
        inverse_df = shares**2 @ self.adjustment + (q - shares.sum()) * self.light_leverage / (1 - self.light_leverage)
        return float(min(q * (q + 1) / 2 / max(inverse_df, 1e-300), self.df))

    def _on_heavy_rows(self, weights: Matrix) -> Matrix:
        return weights if self.heavy.basis is None else self.along(weights).fitted_basis.T

    @cached_property
    def along(self) -> Callable[[Matrix], Influence]:
        """Gives the heavy rows' influence on estimates whose weights have length 1.

        Both factors have entries under 1, so a large product loses nothing that matters in single precision.
        """
        basis = self.heavy.basis
        single = basis is not None and basis.size > 2**18
        return partial(_along, replace(self.heavy, basis=np.asarray(basis, np.float32)) if single else self.heavy)


def _along(rows: Influence, unit: Matrix) -> Influence:
    if (basis := rows.basis) is not None:
        used = slice(np.argmax(unit.any(axis=0)) if unit.size else 0, None)  # The weights may be a triangle.
        unit = np.asarray(unit[:, used].astype(basis.dtype, copy=False) @ basis[:, used].T, dtype=float)
    return replace(rows, basis=unit.T)
