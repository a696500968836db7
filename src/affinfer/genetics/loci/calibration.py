"""Replace what was measured by its best prediction of the true genotypes, so that a trait's slopes on it are unbiased.

This is regression calibration (Carroll, Ruppert, Stefanski and Crainiceanu, 2006). A locus's variants are predicted
from each other and the covariates, and from nothing else: a neighbour that is not fitted would bring its own effect in.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import SolverError
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.ld import LD, batched, in_order
from affinfer.genetics.genome.measurement import Errors, fill_with_means, noticeable, slopes_among_called
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.kernels.gaussian_fill import fill_conditional_means
from affinfer.kernels.linalg import nonzero
from affinfer.parallel import spread

Solve = Callable[[Matrix], Matrix]

_MOST_STEPS = 50
_PEOPLE = 2000
"""A score's calibration is learned on at most so many."""


def members(labels: Indices) -> list[Indices]:
    """Return the positions that have each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


def expected_genotypes(
    cohort: Cohort,
    variants: Genotypes,
    loci: Indices,
    fitted: Mask,
    errors: Errors | None = None,
    solve: Solve | None = None,
) -> Matrix:
    """Return people × variants, with zeros for those that are not `fitted`. Complete calls stay as they are.

    `solve` multiplies columns by the inverse of a mixed model's covariance, if the regression has one.
    """
    counts = variants.read().T
    quality = (errors or Errors.of(cohort.genotypes)).quality(variants, np.arange(variants.m), counts)
    missing = fill_with_means(counts)
    counts[~fitted] = 0
    usable, basis = np.ptp(counts, axis=1) > 0, covariate_basis(cohort.covariates)
    groups = [locus[usable[locus]] for locus in members(loci)]
    incomplete = [own for own in groups if missing[own].any()]
    fills = [_Fill.of(counts[own], missing[own], basis) for own in incomplete]
    if fills and solve is not None:
        _from_relatives(fills, solve)
    for own, fill in zip(incomplete, fills, strict=True):
        counts[own] = np.where(missing[own], fill.typical + (fill.left * fill.sd).T, counts[own])
    for own in groups:
        if quality[own].min(initial=1) < 1:
            counts[own] = _without_errors(counts[own], quality[own], basis)
    return counts.T


@dataclass(frozen=True)
class _Fill:
    """A locus with each person's missing calls predicted from their others."""

    typical: Matrix
    """Variants × people: what the covariates predict."""
    sd: Vector
    left: Matrix
    """People × variants: the rest, in units of `sd`."""
    missing: Mask
    precision: Matrix

    @classmethod
    def of(cls, counts: Matrix, missing: Mask, basis: Matrix) -> "_Fill":
        """The covariance is learned by expectation-maximisation."""
        typical = np.dot(slopes_among_called(counts, ~missing, basis), basis.T)
        left, lost = np.where(missing, 0.0, counts - typical).T.copy(), missing.T.copy()
        sd = nonzero(np.sqrt(np.sum(left**2, axis=0) / np.sum(~lost, axis=0)))
        left /= sd
        n, k = left.shape
        # One imagined person with unrelated genotypes keeps the covariance of perfect proxies invertible.
        unknown, covariance = np.diag(lost.sum(axis=0)), np.eye(k)
        precision = covariance
        for _ in range(_MOST_STEPS if k > 1 else 0):
            before, covariance = covariance, (left.T @ left + unknown + np.eye(k)) / (n + 1)
            precision = np.asarray(np.linalg.inv(covariance), dtype=float)
            unknown = fill_conditional_means(left, lost, precision)
            if np.abs(precision @ (covariance - before)).max() < 0.1 / np.sqrt(n):  # A tenth of its sampling error.
                break
        return cls(typical, sd, left, lost, precision)

    def unexplained(self, gradient: Matrix) -> Matrix:
        """Multiply each person's missing entries by their covariance given the person's calls."""
        whole = np.ascontiguousarray(np.linalg.solve(self.precision, gradient.T).T, dtype=float)
        explained = whole.copy()
        fill_conditional_means(explained, self.missing, self.precision)
        return np.asarray(whole - explained)


def _from_relatives(fills: list[_Fill], solve: Solve) -> None:
    """Let relatives' calls predict the missing ones too, in place.

    A mixed model contrasts relatives, so a filled call that ignores them is an error that shrinks the estimate. The
    missing entries of X that minimise tr(P·XᵀV⁻¹X), for the variants' precision P, are the conditional means under the
    model's own V. For a lone variant, that gives exactly the estimate without the people who lack its call.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    ends = np.cumsum([len(fill.sd) for fill in fills])[:-1]
    missing = np.hstack([fill.missing for fill in fills])

    def by_locus(columns: Matrix, function: Callable[[_Fill, Matrix], Matrix]) -> Vector:
        parts = map(function, fills, np.split(columns, ends, axis=1))
        return np.hstack(list(parts))[missing]

    def placed(entries: Vector) -> Matrix:
        columns = np.zeros(missing.shape)
        columns[missing] = entries
        return columns

    def gradient(columns: Matrix) -> Vector:
        return by_locus(solve(columns), lambda fill, own: own @ fill.precision)

    shape = (int(missing.sum()),) * 2
    curvature = LinearOperator(shape, lambda entries: gradient(placed(entries)), dtype=float)
    unrelated = LinearOperator(shape, lambda entries: by_locus(placed(entries), _Fill.unexplained), dtype=float)
    change, failed = cg(curvature, -gradient(np.hstack([f.left for f in fills])), M=unrelated, rtol=1e-3, atol=1e-8)
    if failed:
        raise SolverError("Missing calls could not be filled from relatives. Leave out poor variants with --geno.")
    for fill, own in zip(fills, np.split(placed(change), ends, axis=1), strict=True):
        fill.left[:] += own


def _without_errors(dosages: Matrix, quality: Vector, basis: Matrix) -> Matrix:
    """Return D·Var(D)⁻¹·Cov(D, G), given the covariates. The share 1 − q of a dosage's variance is its own error."""
    left = residualised(dosages.T, basis)
    gram = left.T @ left
    with_truth = (gram - np.diag((1 - quality) * dosages.var(axis=1) * len(basis))) / quality
    return np.asarray(dosages + (left @ np.linalg.lstsq(gram, with_truth, rcond=1e-10)[0] - left).T)


def score_weights(cohort: Cohort, weights: Matrix) -> Matrix:
    """Return the weights (variants × studies) with which the calls best predict the scores of the true genotypes.

    Summing over proxies averages their errors away, so a trait's slope on the plain score would be above 1.
    """
    genome, errors = cohort.genotypes, Errors.of(cohort.genotypes)
    if errors.lost < noticeable(min(cohort.n, _PEOPLE)):
        return weights
    ld = replace(LD.of(genome, cohort.covariates), errors=errors).among(_PEOPLE)
    blocks = ld.blocks(in_order(genome, np.asarray(weights.any(axis=1))), genome.variants.position)
    found, calibrated = spread(partial(_calibrated, ld, weights), batched(blocks, ld.n), "Calibrating"), weights.copy()
    for block, own in zip(blocks, (own for piece in found for own in piece), strict=True):
        calibrated[block] = own
    return calibrated


def _calibrated(ld: LD, weights: Matrix, blocks: list[Indices]) -> list[Matrix]:
    """In standard units, solve Var(D)·w* = Cov(D, G)·w for the change in w, with a ridge of the LD's own error."""
    found = []
    for block, calls in zip(blocks, ld.standardised_blocks(blocks), strict=True):
        root, length = np.sqrt(calls.kept)[:, None], nonzero(calls.length)[:, None]
        plain, observed = weights[block] * length, calls.rows @ calls.rows.T
        gap = root * calls.correlations() @ (plain / root) - observed @ plain
        found.append(weights[block] + np.linalg.solve(observed + np.eye(len(block)) / np.sqrt(ld.n), gap) / length)
    return found
