"""Gibbs sampling for z ~ N(Rb, R), where each b is zero or else drawn from one of several normal distributions.

A sweep draws each effect given the others. That alone would leave a strong effect on whichever of its proxies it
first met. So each is then also removed and redrawn on any variant without one, in proportion to its Bayes factor there.
"""

from typing import NamedTuple

import numpy as np

from affinfer.arrays import Indices, Matrix, Singles, Vector
from affinfer.kernels.jit import compiled

_STEP, _STEPS = 0.02, 500
"""The posterior is tabulated at this many steps of |z|, up to 10. Beyond that an effect is taken as certain."""


class Slabs(NamedTuple):
    """The prior's terms, tabulated for each multiple of its variances (a row), so that a sweep only looks them up."""

    shrinkage: Matrix
    """Scales × classes: V/(1 + V)."""
    log_odds: Matrix
    """Scales × classes: of that class against no effect, at z = 0."""
    inclusion: Matrix
    """Scales × |z|: the chance of an effect."""
    mean_factor: Matrix
    """Scales × |z|: the posterior mean divided by z."""

    @classmethod
    def of(cls, variances: Matrix, rates: Vector) -> "Slabs":
        """`variances` is scales × classes, and `rates` the share of variants in each class."""
        shrinkage = variances / (1 + variances)
        log_odds = np.log(rates / (1 - rates.sum())) - np.log1p(variances) / 2
        z = (np.arange(_STEPS) + 0.5) * _STEP
        odds = np.exp(log_odds[:, None] + shrinkage[:, None] * (z**2 / 2)[:, None])
        total = 1 + odds.sum(axis=2)
        return cls(shrinkage, log_odds, 1 - 1 / total, np.vecdot(odds, shrinkage[:, None]) / total)


@compiled
def _uniform(sweep: int, variant: int, purpose: int) -> float:
    """Return a uniform draw by hashing (SplitMix64), so that chains on nearly equal inputs share their draws."""
    x = np.uint64((sweep << 32) + (variant << 3) + purpose + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64(x >> np.uint64(12)) + 0.5) / 2.0**52


@compiled
def _effect(z: float, shrinkage: float, sweep: int, variant: int, purpose: int) -> float:
    """Draw an effect. The noise takes z's sign, so that counting the other allele only mirrors the chain."""
    radius = np.sqrt(-2 * shrinkage * np.log(_uniform(sweep, variant, purpose)))
    return float(shrinkage * z + np.copysign(radius, z) * np.cos(2 * np.pi * _uniform(sweep, variant, purpose + 1)))


@compiled
def _choose(log_weights: Vector, uniform: float) -> int:
    """Draw an index with probability in proportion to exp(log_weights), which are overwritten."""
    top, total = -np.inf, 0.0
    for k in range(len(log_weights)):
        top = log_weights[k] if log_weights[k] > top else top
    for k in range(len(log_weights)):
        if log_weights[k] > top - 12:
            total += np.exp(log_weights[k] - top)
        log_weights[k] = total
    k = 0
    while log_weights[k] < uniform * total:
        k += 1
    return k


@compiled
def _subtract(residual: Vector, R: Singles, j: int, amount: float) -> None:
    for k in range(len(residual)):
        residual[k] -= R[j, k] * amount


@compiled
def sample_effects(
    z: Vector, R: Singles, scale: Indices, slabs: Slabs, burn_in: int, sweeps: int, draws: Matrix
) -> tuple[Vector, Vector]:
    """Return the posterior mean of b, and the mean number of effects in each class. `draws` gets evenly spaced draws.

    `scale` gives each variant's row of the slabs.
    """
    shrinkage, log_odds, inclusion, mean_factor = slabs
    (m,), classes, rows = z.shape, shrinkage.shape[1], scale.astype(np.uintp)  # Unsigned indices need no wrapping.
    b, mean, counts, residual = np.zeros(m), np.zeros(m), np.zeros(classes), z.copy()
    kind, by_class, by_variant, uniforms = np.full(m, -1), np.empty(classes), np.empty(m), np.empty(m)
    to_lift, top = np.empty(m, np.intp), int(np.argmax(z * z))
    b[top] = z[top]  # Starting from the strongest variant spares the chain a slow escape from its weaker proxies.
    _subtract(residual, R, top, z[top])
    for sweep in range(burn_in + sweeps):
        counted, n_lifted = sweep >= burn_in, 0
        for j in range(m):
            uniforms[j], kind[j] = _uniform(sweep, j, 0), -1
        for j in range(m):
            z_given_others, row, new = residual[j] + b[j], rows[j], 0.0
            step = np.uintp(np.intp(abs(z_given_others) * (1 / _STEP)))
            certain = step >= np.uintp(_STEPS)
            if certain or uniforms[j] < inclusion[row, step]:
                for k in range(classes):
                    by_class[k] = log_odds[row, k] + shrinkage[row, k] * z_given_others * z_given_others / 2
                c = kind[j] = _choose(by_class, _uniform(sweep, j, 1))
                new = _effect(z_given_others, shrinkage[row, c], sweep, j, 2)
                counts[c] += counted
                to_lift[n_lifted], n_lifted = j, n_lifted + (c > 0)  # The smallest class moves freely by itself.
            mean[j] += counted * z_given_others * (shrinkage[row, kind[j]] if certain else mean_factor[row, step])
            if new != b[j]:
                _subtract(residual, R, j, new - b[j])
                b[j] = new
        for lifted in range(n_lifted):
            j = to_lift[lifted]
            c = kind[j]
            _subtract(residual, R, j, -b[j])
            b[j], kind[j] = 0.0, -1
            for k in range(m):
                odds = log_odds[rows[k], c] + shrinkage[rows[k], c] * residual[k] ** 2 / 2
                by_variant[k] = odds if kind[k] < 0 else -np.inf
            k = _choose(by_variant, _uniform(sweep, j, 4))
            b[k], kind[k] = _effect(residual[k], shrinkage[rows[k], c], sweep, j, 5), c
            _subtract(residual, R, k, b[k])
        draw = (sweep - burn_in) * len(draws) // sweeps
        if counted and draw < (sweep + 1 - burn_in) * len(draws) // sweeps:
            for j in range(m):
                draws[draw, j] = b[j]
    for j in range(m):
        mean[j] /= sweeps
    for k in range(classes):
        counts[k] /= sweeps
    return mean, counts
