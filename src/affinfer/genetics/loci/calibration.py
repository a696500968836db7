"""Replace what was measured by its best prediction of the true genotypes, so that a trait's slopes on it are unbiased.

This is regression calibration (Carroll, Ruppert, Stefanski and Crainiceanu, 2006). A locus's variants are predicted
from each other and the covariates, and from nothing else: a neighbour that is not fitted would bring its own effect in.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.filling import Solve, fill_missing
from affinfer.genetics.genome.ld import LD, batched, in_order
from affinfer.genetics.genome.measurement import GenotypeErrors, fill_with_means, noticeable
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.kernels.linalg import nonzero
from affinfer.parallel import distribute

_PEOPLE = 2000
"""A score's calibration is learned on at most this many people, to bound its time."""


def members(labels: Indices) -> list[Indices]:
    """Return the positions that have each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def expected_genotypes(
    cohort: Cohort,
    variants: Genotypes,
    loci: Indices,
    fitted: Mask,
    errors: GenotypeErrors | None = None,
    solve: Solve | None = None,
) -> Matrix:
    """Return people × variants, with zeros for those that are not `fitted`. Complete calls stay as they are."""
    counts = variants.read().T
    quality = (errors or GenotypeErrors.of(cohort.genotypes)).quality(variants, np.arange(variants.m))
    missing = fill_with_means(counts)
    counts[~fitted] = 0
    usable, basis = np.ptp(counts, axis=1) > 0, covariate_basis(cohort.covariates)
    groups = [locus[usable[locus]] for locus in members(loci)]
    fill_missing(counts, missing, groups, basis, solve)
    for own in groups:
        if quality[own].min(initial=1) < 1:
            counts[own] = _without_errors(counts[own], quality[own], basis)
    return counts.T


def _without_errors(dosages: Matrix, quality: Vector, basis: Matrix) -> Matrix:
    """Return D·Var(D)⁻¹·Cov(D, G), given the covariates. The share 1 − q of a dosage's variance is its own error."""
    residuals = residualised(dosages.T, basis)
    gram = residuals.T @ residuals
    with_truth = (gram - np.diag((1 - quality) * dosages.var(axis=1) * len(basis))) / quality
    return np.asarray(dosages + (residuals @ np.linalg.lstsq(gram, with_truth, rcond=1e-10)[0] - residuals).T)


def score_weights(cohort: Cohort, weights: Matrix) -> Matrix:
    """Return the weights (variants × studies) with which the calls best predict the scores of the true genotypes.

    Summing over proxies averages their errors away, so a trait's slope on the plain score would be above 1.
    """
    genome, errors = cohort.genotypes, GenotypeErrors.of(cohort.genotypes)
    if errors.lost < noticeable(min(cohort.n, _PEOPLE)):
        return weights
    ld = replace(LD.of(genome, cohort.covariates), errors=errors).among(_PEOPLE)
    blocks = ld.blocks(in_order(genome, np.asarray(weights.any(axis=1))), genome.variants.position)
    found, calibrated = (
        distribute(partial(_calibrated, ld, weights), batched(blocks, ld.n), "Calibrating"),
        weights.copy(),
    )
    for block, own in zip(blocks, (own for piece in found for own in piece), strict=True):
        calibrated[block] = own
    return calibrated


def _calibrated(ld: LD, weights: Matrix, blocks: list[Indices]) -> list[Matrix]:
    """In standard units, solve Var(D)·w* = Cov(D, G)·w for the change in w, with a ridge of the LD's own error."""
    found = []
    for block, calls in zip(blocks, ld.standardised_blocks(blocks), strict=True):
        accuracy, length = np.sqrt(calls.kept)[:, None], nonzero(calls.length)[:, None]
        plain, observed = weights[block] * length, calls.rows @ calls.rows.T
        shortfall = accuracy * calls.correlations() @ (plain / accuracy) - observed @ plain
        found.append(
            weights[block] + np.linalg.solve(observed + np.eye(len(block)) / np.sqrt(ld.n), shortfall) / length
        )
    return found
