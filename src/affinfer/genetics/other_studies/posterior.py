"""Fit a GWAS over the whole genome: the posterior of every variant's effect, one LD block at a time.

In a block, z = Rb + noise. The study's own sampling gives that noise the covariance R. An error of variance ε in the
panel's correlations adds about ε·z²·(R − rrᵀ), for the strongest z and its column r: nothing at that variant, and
more at the others the less they are linked to it. Few effects are not zero, and the share that falls in each of
several sizes is learned from the whole study.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector
from affinfer.genetics.genome.ld import LD, batched, evenly
from affinfer.genetics.other_studies.signals import SignalRule
from affinfer.kernels.spike_slab import Slabs, sample_effects
from affinfer.kernels.z_blocks import contradicted, with_ld_noise
from affinfer.parallel import distribute, local_map

_VARIANCES = 2 * 4.0 ** np.arange(10)
"""The variance of an effect in each class, as a z-score: from 2, which is barely seen, up to about 700²."""
_SCALES = 2 ** (np.arange(-32, 5) / 2)
"""A variant's prior variances are a multiple of those, which is rounded to one of these so that it can be looked up."""
_EDGES = np.sqrt(_SCALES[:-1] * _SCALES[1:])
_FIRST_RATES, _PRIOR_COUNT = 0.02 / 2 ** np.arange(1, 11), 50
"""The share of variants in each class before any learning, 2% in all; and the number of variants that this counts for,
which adds one effect to those that are found."""
_ROUNDS, _LEARNED_ON = 6, 20_000
"""The rounds of learning, and the variants that they use. Without them, a polygenic trait's score has an r² of 0.14,
not 0.16."""
_MOST_SHRINKAGE = 0.25
"""The most by which correlations are shrunk for their error. On an African cohort's LD, a European GWAS's score has an
r² of 0.24 with no shrinkage and 0.26 with it. Beside very strong signals, it has 0.19 with no cap, not 0.30."""
_MOST_CANCELLED = 2
"""A block is fitted again if bᵀb is over this multiple of bᵀRb, so that over half of the effects' size cancels. Where a
tenth of a GWAS's signs are wrong, leaving this out gives 256 false rows for 12, and a score's r² of 0.02 for 0.15."""
_BURN_IN, _SWEEPS, _DRAWS = 40, 200, 40
"""Five times as many sweeps add less than 0.002 to a score's r²."""


@dataclass(frozen=True, eq=False)
class Statistics:
    """What the fit needs of a study, for each of the cohort's variants."""

    z: Vector
    test_z: Vector
    size: Vector
    prior_scale: Vector
    """How the variance of an effect, as a z-score, compares with a typical variant's."""
    ld: LD
    ld_noise: float
    """The variance ε of an error in the panel's correlations."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Effects as z-scores, for each of the cohort's variants."""

    mean: Vector
    draws: Any
    """Sparse: draws × variants."""
    signals: Indices
    contradicted: Indices
    """Left out, for a z-score at odds with its proxies'."""


@dataclass(frozen=True)
class _Block:
    """A block's likelihood in the form z ~ N(Rb, R), with z and R adjusted for the error in the LD."""

    variants: Indices
    z: Vector
    R: Singles
    precision: Vector
    """The square root of each effect's precision. The sampler's b is the effects times these."""
    scale: Indices
    """Each variant's place in `_SCALES`."""


def fit_genome(study: Statistics, blocks: list[Indices], rule: SignalRule | None) -> Posterior:
    """Return the posterior of all the effects, the same on every run. `rule` picks the signals, if any are wanted."""
    pieces = batched(blocks, study.ld.n)
    found = distribute(partial(_fit_piece, study, _learn_prior(study, blocks), rule), pieces, "Fitting the GWAS")
    variants, means, draws, signals, wrong = zip(*found, strict=True)
    mean, fitted, sparse = np.zeros(len(study.z)), np.concatenate(variants), scipy.sparse.hstack(draws, format="coo")
    mean[fitted] = np.concatenate(means)
    placed = scipy.sparse.csc_array((sparse.data, (sparse.row, fitted[sparse.col])), shape=(_DRAWS, len(mean)))
    return Posterior(mean, placed, np.concatenate(signals), np.concatenate(wrong))


def _learn_prior(study: Statistics, blocks: list[Indices]) -> Slabs:
    """Learn the classes' shares by expectation-maximisation, on a part of a large genome."""
    pieces = batched(evenly(blocks, _LEARNED_ON), study.ld.n)
    models = list(local_map(lambda piece: [_model(study, *block) for block in _read(study, piece)[0]], pieces))
    rates, m = _FIRST_RATES, sum(len(block.z) for piece in models for block in piece)
    for _ in range(_ROUNDS):
        counts = local_map(partial(_count, Slabs.of(np.outer(_SCALES, _VARIANCES), rates)), models)
        rates = (sum(counts) + _PRIOR_COUNT * _FIRST_RATES) / (m + _PRIOR_COUNT)
    return Slabs.of(np.outer(_SCALES, _VARIANCES), rates)


def _count(slabs: Slabs, blocks: list[_Block]) -> Vector:
    """Return the posterior mean number of effects in each class, from a short chain: the expectation step."""
    counts = (sample_effects(b.z, b.R, b.scale, slabs, 15, 25, np.empty((0, 0)))[1] for b in blocks)
    return sum(counts, np.zeros(len(_VARIANCES)))


def _fit_piece(
    study: Statistics, slabs: Slabs, rule: SignalRule | None, piece: list[Indices]
) -> tuple[Indices, Vector, Any, Indices, Indices]:
    blocks, wrong = _read(study, piece)
    fitted, signals = np.concatenate([wrong[:0], *(variants for variants, _ in blocks)]), [wrong[:0]]
    mean, draws, start = np.zeros(len(fitted)), np.zeros((_DRAWS, len(fitted))), 0
    for variants, R in blocks:
        here = slice(start, start := start + len(variants))
        mean[here], draws[:, here], ld_noise = _stable_fit(study, slabs, variants, R)
        if rule is not None:
            signals.append(rule.choose(variants, study.z[variants], study.test_z[variants], R, ld_noise))
    return fitted, mean, scipy.sparse.coo_array(draws), np.concatenate(signals), wrong


def _stable_fit(study: Statistics, slabs: Slabs, variants: Indices, R: Matrix) -> tuple[Vector, Matrix, float]:
    """Return the posterior mean, the draws, and the variance of a correlation that was allowed for.

    Z-scores that the LD cannot explain are fitted by large effects that cancel each other. Where most of the effects'
    size cancels, and it exceeds the strongest z-score, the block is fitted again with more doubt about its LD.
    """
    while True:
        block, draws = _model(study, variants, R), np.empty((_DRAWS, len(variants)))
        b = sample_effects(block.z, block.R, block.scale, slabs, _BURN_IN, _SWEEPS, draws)[0] / block.precision
        if b @ b <= _MOST_CANCELLED * b @ R @ b + np.max(study.z[variants] ** 2) or study.ld_noise > 1:
            return b, draws / block.precision, study.ld_noise
        study = replace(study, ld_noise=5 * study.ld_noise)


def _read(study: Statistics, piece: list[Indices]) -> tuple[list[tuple[Indices, Matrix]], Indices]:
    """Return each block's usable variants with the correlations of their z-scores, and those that are contradicted."""
    blocks, wrong = [], []
    for variants, own in zip(piece, study.ld.standardised_blocks(piece), strict=True):
        R, size = own.matrix(), study.size[variants]
        if size.min() < size.max():  # A smaller sample is taken to lie within a larger one.
            R *= np.sqrt(np.minimum.outer(size, size) / np.maximum.outer(size, size))
        odd = contradicted(R, study.z[variants], study.ld_noise)
        wrong.append(variants[odd])
        kept: Mask = ~odd & (R.diagonal() > 0.5)
        if kept.any():
            blocks.append((variants, R) if kept.all() else (variants[kept], R[np.ix_(kept, kept)]))
    return blocks, np.concatenate(wrong)


def _model(study: Statistics, variants: Indices, R: Matrix) -> _Block:
    z, information, precision = with_ld_noise(study.z[variants], R, study.ld_noise, _MOST_SHRINKAGE)
    return _Block(variants, z, information, precision, _EDGES.searchsorted(study.prior_scale[variants] * precision**2))
