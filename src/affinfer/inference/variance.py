"""Classical, heteroskedasticity-robust, clustered and jackknife variances, for every estimator.

An estimate's error is weights·ε, so each kind of variance is only another covariance for ε.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError
from affinfer.estimators.base import Estimates, Influence, Noise
from affinfer.kernels.linalg import covariance_root, row_norms
from affinfer.rows import Block, Rows

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "jackknife")

_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0, "jackknife": 1.0}
"""Residuals are divided by this power of 1 − leverage. The first power gives the leave-one-out residual."""
_FITTED_EXACTLY = 1e-8

_Sums = tuple[Indices, Matrix]


@dataclass(frozen=True)
class Variance:
    noise_root: Any
    """B, with Cov(ε) = BBᵀ: a number or a vector where that is diagonal, and otherwise a matrix."""
    df: float
    """The degrees of freedom of t intervals."""
    n_units: int | None = None
    """The independent rows or clusters behind a robust variance."""
    clustered: bool = False
    scale: float = 0.0
    """The classical level, beside which a clustered variance that is zero by construction stands out."""

    def root(self, estimates: Estimates) -> Matrix:
        """Return F, such that FFᵀ is the estimates' covariance, apart from their allowances."""
        own = self._own_root(estimates)
        return own if estimates.outside is None else np.hstack([own, estimates.outside])

    def std_errors(self, estimates: Estimates) -> Vector:
        if isinstance(self.noise_root, float):
            variances = (self.noise_root * row_norms(estimates.weights)) ** 2
        else:
            variances = row_norms(self._own_root(estimates)) ** 2
        if self.clustered:  # Residuals sum to zero within a cluster that has a coefficient of its own.
            variances[variances < (1e-7 * self.scale * row_norms(estimates.weights)) ** 2] = np.nan
        if estimates.outside is not None:
            variances += row_norms(estimates.outside) ** 2
        return np.sqrt(variances if estimates.allowance is None else variances + estimates.allowance)

    def _own_root(self, estimates: Estimates) -> Matrix:
        diagonal = np.ndim(self.noise_root) < 2
        own: Matrix = estimates.weights * self.noise_root if diagonal else estimates.weights @ self.noise_root
        return own


def estimate_variance(noise: Noise, rows: Rows, kind: str) -> Variance:
    """With clusters, `"classical"` means HC1's clustered form, as in Stata."""
    if kind == "classical" and not rows.clustered:
        if not noise.working:
            return Variance(float(noise.scale), noise.df)
        kind = "HC0"
    if noise.influence is None or (rows.n <= noise.n_fitted and not noise.working):
        raise InputError("This fit has no residuals for a robust or clustered variance. Use the classical one.")
    power = _LEVERAGE_POWER.get(kind, 0.0)
    root = _clustered_root(noise, rows, power) if rows.clustered else _robust_root(noise, rows, power)
    n = rows.n
    units = root.shape[1] if rows.clustered else n
    if units < 2:
        raise InputError("All the rows are in one cluster. A clustered variance needs several, and ideally thirty.")
    correction = 1.0
    if kind in ("classical", "HC1"):
        correction = units / (units - 1) * (n - 1) / (n - noise.n_fitted)
    elif kind == "jackknife":  # El Karoui and Purdom's factor removes the jackknife's bias when d/n is not small.
        correction = (units - 1) / units * (1 - noise.n_fitted / n)
    if isinstance(root, np.ndarray) and root.ndim == 2 and root.shape[1] > len(root):
        root = covariance_root(root @ root.T)
    df = min(noise.df, units - 1) if rows.clustered else noise.df
    return Variance(root * np.sqrt(correction), df, units, rows.clustered, noise.scale)


def _robust_root(noise: Noise, rows: Rows, power: float) -> Any:
    influence = noise.influence
    if isinstance(influence, Influence):
        if influence.basis is None:
            return _scaled_residuals(influence, noise.scale, power)
        return covariance_root(_meat(influence, noise.scale, power))
    assert influence is not None
    return covariance_root(rows.reduce(partial(_on_block, _meat, influence, noise.scale, power), np.add))


def _on_block(summarise: Callable[..., Any], influence: Callable[[Block], Influence], *arguments: Any) -> Any:
    *settings, block = arguments
    return summarise(influence(block), *settings)


def _scaled_residuals(influence: Influence, scale: float, power: float) -> Vector:
    """A row that is fitted exactly has a residual of zero whatever its noise, so it takes the common level."""
    room = 1 - influence.leverage
    return np.where(room > _FITTED_EXACTLY, influence.residuals / np.maximum(room, _FITTED_EXACTLY) ** power, scale)


def _meat(influence: Influence, scale: float, power: float) -> Matrix:
    assert influence.basis is not None
    scores = influence.basis * _scaled_residuals(influence, scale, power)[:, None]
    return scores.T @ scores


def _clustered_root(noise: Noise, rows: Rows, power: float) -> Any:
    """Return a column for each cluster: the sum of its rows' scores."""
    influence = noise.influence
    assert influence is not None
    if not isinstance(influence, Influence):
        if not power:
            parts = rows.reduce(partial(_on_block, _score_sums, influence), _merge_sums)
            return _pooled(parts)[1].T
        influence = influence(rows.whole())  # A cluster's leverage needs all its rows together.
    assert influence.clusters is not None
    if influence.basis is None:
        return _by_cluster(influence.clusters, _scaled_residuals(influence, 0.0, power))[1].T
    residuals = _cluster_residuals(influence, power) if power else influence.residuals
    return (_by_cluster(influence.clusters, residuals)[1] @ influence.basis).T


def _by_cluster(clusters: Indices, factors: Vector) -> tuple[Indices, Any]:
    """Return the distinct clusters, and the sparse matrix that sums each one's rows times `factors`."""
    from scipy.sparse import csr_array

    labels, codes = np.unique(clusters, return_inverse=True)
    return labels, csr_array((factors, (codes, np.arange(len(codes)))), shape=(len(labels), len(codes)))


def _score_sums(influence: Influence) -> list[_Sums]:
    assert influence.clusters is not None
    labels, summing = _by_cluster(influence.clusters, influence.residuals)
    return [(labels, summing @ influence.basis)]


def _merge_sums(earlier: list[_Sums], later: list[_Sums]) -> list[_Sums]:
    """Pool only when the backlog has outgrown what is pooled, which keeps the work linear in the rows."""
    parts = earlier + later
    return [_pooled(parts)] if sum(len(labels) for labels, _ in parts) > 2 * len(parts[0][0]) else parts


def _pooled(parts: list[_Sums]) -> _Sums:
    clusters = np.concatenate([labels for labels, _ in parts])
    labels, summing = _by_cluster(clusters, np.ones(len(clusters)))
    return labels, summing @ np.vstack([sums for _, sums in parts])


def _cluster_residuals(influence: Influence, power: float) -> Vector:
    """Return (I − H_gg)^−power·r_g for each cluster g: Bell and McCaffrey's CR2 and CR3."""
    assert influence.clusters is not None and influence.basis is not None
    order = np.argsort(influence.clusters, kind="stable")
    _, starts, sizes = np.unique(influence.clusters[order], return_index=True, return_counts=True)
    residuals = influence.residuals.copy()
    for size in np.unique(sizes):  # Clusters of one size are decomposed in one call.
        members = order[starts[sizes == size, None] + np.arange(size)]
        directions, singular, _ = np.linalg.svd(influence.basis[members], full_matrices=False)
        room = 1 - singular**2
        stretch = np.where(room > _FITTED_EXACTLY, np.maximum(room, _FITTED_EXACTLY) ** -power, 0.0) - 1
        along = np.einsum("gik,gi->gk", directions, residuals[members])
        residuals[members] += np.einsum("gik,gk->gi", directions, stretch * along)
    return residuals
