"""Gibbs sampling for z ~ N(Rb, R), where each b is zero or else drawn from one of several normal distributions.

A sweep draws each effect given the others. That alone would leave a strong effect on whichever of its proxies it
first met, so each one is then also lifted and put back on any free variant, in proportion to its Bayes factor there.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.jit import compiled

_STEP, _STEPS = 0.02, 500
"""The table of |z| runs to 10, beyond which an effect is certain."""


class Slabs(NamedTuple):
    """A prior, worked out for each of some scales of its variances (the rows), so that a sweep need only look it up."""

    shrinkage: Matrix
    """Scales × classes: V/(1 + V)."""
    log_odds: Matrix
    """Scales × classes: of that class against no effect, at z = 0."""
    inclusion: Matrix
    """Scales × |z|: the chance of an effect."""
    mean_factor: Matrix
    """Scales × |z|: the posterior mean over z."""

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
    """Hash the arguments (SplitMix64). Inputs that differ by rounding then meet the same draws, and stay together."""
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
    """Draw a position. The weights are spent."""
    top, total = log_weights.max(), 0.0
    for k in range(len(log_weights)):
        if log_weights[k] > top - 12:
            total += np.exp(log_weights[k] - top)
        log_weights[k] = total
    k = 0
    while log_weights[k] < uniform * total:
        k += 1
    return k


@compiled
def _subtract(residual: Vector, row: NDArray[np.float32], amount: float) -> None:
    for k in range(len(residual)):
        residual[k] -= row[k] * amount


@compiled
def sample_effects(
    z: Vector, R: NDArray[np.float32], scale: Indices, slabs: Slabs, burn_in: int, sweeps: int, draws: Matrix
) -> tuple[Vector, Vector]:
    """Return the posterior mean of b, and the mean number of effects in each class. `draws` gets evenly spaced draws.

    `scale` gives each variant's row of the slabs.
    """
    (m,), classes = z.shape, slabs.shrinkage.shape[1]
    b, mean, counts, residual = np.zeros(m), np.zeros(m), np.zeros(classes), z.copy()
    kind, by_class, by_variant = np.full(m, -1), np.empty(classes), np.empty(m)
    top = np.argmax(z * z)
    b[top] = z[top]  # Starting from the strongest variant spares the chain a slow escape from its weaker proxies.
    _subtract(residual, R[top], z[top])
    for sweep in range(burn_in + sweeps):
        counted = sweep >= burn_in
        for j in range(m):
            own, row = residual[j] + b[j], scale[j]
            step, new = int(abs(own) / _STEP), 0.0
            kind[j] = -1
            if step >= _STEPS or _uniform(sweep, j, 0) < slabs.inclusion[row, step]:
                for k in range(classes):
                    by_class[k] = slabs.log_odds[row, k] + slabs.shrinkage[row, k] * own * own / 2
                kind[j] = _choose(by_class, _uniform(sweep, j, 1))
                new = _effect(own, slabs.shrinkage[row, kind[j]], sweep, j, 2)
                counts[kind[j]] += counted
            if counted:
                mean[j] += own * (slabs.shrinkage[row, kind[j]] if step >= _STEPS else slabs.mean_factor[row, step])
            if new != b[j]:
                _subtract(residual, R[j], new - b[j])
                b[j] = new
        for lifted in np.flatnonzero(kind > 0):  # The smallest class moves freely enough by itself.
            j, c = int(lifted), kind[lifted]
            _subtract(residual, R[j], -b[j])
            b[j], kind[j] = 0.0, -1
            for k in range(m):
                log_odds = slabs.log_odds[scale[k], c] + slabs.shrinkage[scale[k], c] * residual[k] ** 2 / 2
                by_variant[k] = log_odds if kind[k] < 0 else -np.inf
            k = _choose(by_variant, _uniform(sweep, j, 4))
            b[k], kind[k] = _effect(residual[k], slabs.shrinkage[scale[k], c], sweep, j, 5), c
            _subtract(residual, R[k], b[k])
        if counted and len(draws):
            draw = draws[(sweep - burn_in) * len(draws) // sweeps]
            for j in range(m):
                draw[j] = b[j]
    for j in range(m):
        mean[j] /= sweeps
    for k in range(classes):
        counts[k] /= sweeps
    return mean, counts
