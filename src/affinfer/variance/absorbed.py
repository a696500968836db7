"""Put back the leverage of absorbed fixed effects, for the variances that adjust residuals for leverage."""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.estimators.noise import Influence, Noise
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.groups import compact, is_nested
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, row_norms, triangular_inverse
from affinfer.rows import Rows
from affinfer.variance.robust import LEVERAGE_POWER

_CHEAP, _AFFORDABLE = 2**26, 2**35
"""Rows × levels², the work of an exact hat matrix: a few milliseconds, and several seconds."""
_LONG = 2**16
"""In more rows, effects that are few enough to be cheap have a mean leverage under 1/2000, so that mean is used."""
_DOMINANT = 1 / 3
"""If one cluster holds this share of an estimate's variance, the exact hat matrix is found. It shows whether the
cluster's noise can be estimated at all. For one treated state among 40, over 130 years, no interval is then given;
without this check, the 80% one covers 0.33. Any share well under 1 would catch that."""


def for_rows(noise: Noise, rows: Rows) -> Noise:
    """Add the effects' leverage to each row's."""
    if noise.effects is None:
        return noise
    influence, (of_effects, exact) = noise.whole(rows), noise.effects.leverage()
    # An approximate part could carry a sum past 1, which a product cannot reach.
    leverage = of_effects + influence.leverage * (1 if exact and influence.basis is not None else 1 - of_effects)
    return replace(noise, influence=replace(influence, leverage=np.minimum(leverage, 1)))


def for_clusters(noise: Noise, rows: Rows, kind: str) -> Noise:
    """Allow for the effects that cut across the clusters. Those nested in them take nothing from a cluster's score.

    So only the former are counted as parameters, as in fixest. Where it is cheap, or where one cluster carries
    much of an estimate, they join the hat matrix, which gives CR2 exactly as with dummies. Otherwise each cluster's
    part of it is taken to be their mean leverage, as it is in a balanced panel.
    """
    effects = noise.effects
    if effects is None:
        return noise
    influence, power = noise.whole(rows), LEVERAGE_POWER[kind]
    clusters = influence.clusters
    assert clusters is not None
    nested = [is_nested(codes, clusters) for codes in effects.codes]
    n_nested = sum(size - 1 for size, inside in zip(effects.sizes, nested, strict=True) if inside)
    n_across = effects.n_parameters - n_nested - any(nested)
    work = rows.n * n_across**2
    possible = n_across and influence.basis is not None and work < _AFFORDABLE
    if possible and ((power and work < _CHEAP and rows.n < _LONG) or _has_dominant_cluster(influence)):
        unpenalised = _across(effects, nested)
        influence, power = (
            replace(influence, unpenalised=unpenalised, leverage=influence.leverage + row_norms(unpenalised) ** 2),
            0,
        )
    if power:
        mean_leverage = n_across / (rows.n - n_nested - any(nested))
        influence = replace(influence, residuals=influence.residuals / (1 - mean_leverage) ** power)
    df = max(min(noise.df, rows.n - noise.n_fitted), len(compact(clusters)[0]) - 1 if n_nested else 0)
    return replace(noise, influence=influence, n_fitted=noise.n_fitted - n_nested, df=df)


def _has_dominant_cluster(influence: Influence) -> bool:
    """Whether some estimate has over `_DOMINANT` of its variance in one cluster."""
    assert influence.clusters is not None and influence.basis is not None
    codes = compact(influence.clusters)[1]
    blocks = (
        influence.basis[codes == code] for code in np.flatnonzero(np.bincount(codes, influence.leverage) > _DOMINANT)
    )
    return any(np.linalg.eigvalsh(block.T @ block)[-1] > _DOMINANT for block in blocks)


def _across(effects: FixedEffects, nested: list[bool]) -> Matrix:
    """Return an orthonormal basis of the crossing sets' weighted dummies, with the nested sets projected out."""
    inside: list[Indices] = [codes for codes, is_inside in zip(effects.codes, nested, strict=True) if is_inside]
    sets = [codes for codes, is_inside in zip(effects.codes, nested, strict=True) if not is_inside]
    dummies = np.hstack([codes[:, None] == np.arange(codes.max() + 1) for codes in sets], dtype=float)
    if inside:
        dummies = FixedEffects(tuple(inside), effects.weights).within(dummies, dummies[:, 0])[0]
    if effects.weights is not None:
        dummies = dummies * np.sqrt(effects.weights)[:, None]
    dummies = dummies / nonzero(row_norms(dummies.T))
    R, order = pivoted_cholesky(dummies.T @ dummies, 1e-9)
    return np.asarray(dummies[:, order[: len(R)]] @ triangular_inverse(R[:, : len(R)]))
