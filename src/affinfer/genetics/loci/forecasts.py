"""What each outside study's weights predict in a cohort: each person's score, and each reported variant's effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, batches
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.ld import ranks
from affinfer.genetics.genome.measurement import GenotypeErrors, fill_with_means, often_missing, slopes_among_called
from affinfer.genetics.genome.residuals import covariate_basis, residualised, span
from affinfer.genetics.loci.calibration import expected_genotypes, members, score_weights
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.kernels.dosages import add_weighted
from affinfer.parallel import distribute


@dataclass(frozen=True)
class Predictions:
    scores: dict[str, Matrix]
    """For each chromosome, people × studies."""
    through_rows: Matrix
    """People × studies: the part of the whole score that the reported variants carry."""
    mean: Matrix
    """Rows × studies: the effect that a variant would show, given the rest of its locus, if the weights were true."""
    variance: Matrix

    @property
    def total(self) -> Matrix:
        return sum(self.scores.values(), np.zeros(self.through_rows.shape))


def predictions_of(
    cohort: Cohort, predictors: Sequence[Predictor], rows: Indices, loci: Indices, estimable: Mask | None = None
) -> Predictions:
    """Return the scores and forecasts. `rows` index the reported variants, and `loci` and `estimable` describe them."""
    chromosomes, errors = cohort.genotypes.variants.by_chromosome(), GenotypeErrors.of(cohort.genotypes)
    scoring = score_weights(cohort, np.column_stack([each.weights for each in predictors]))
    fitted = np.ones(len(rows), dtype=bool) if estimable is None else estimable
    scores = distribute(partial(_score, cohort.genotypes, scoring), list(chromosomes.values()), "Scoring")
    task = partial(_on_chromosome, cohort, errors, predictors, ranks(cohort.genotypes), rows, loci, fitted)
    through_rows, here, means, variances = zip(
        *distribute(task, list(chromosomes.values()), "Forecasting"), strict=True
    )
    order = np.argsort(np.concatenate(here))
    by_chromosome = dict(zip(chromosomes, scores, strict=True))
    return Predictions(
        by_chromosome, np.sum(through_rows, axis=0), np.vstack(means)[order], np.vstack(variances)[order]
    )


def _score(genome: Genotypes, weights: Matrix, variants: Indices) -> Matrix:
    """Return people × studies, with a mean of zero."""
    variants, scores = variants[weights[variants].any(axis=1)], np.zeros((weights.shape[1], genome.n))
    for part in _parts(variants, genome.n):
        add_weighted(genome.centred(part)[0], weights[part], scores)
    return scores.T


def _parts(variants: Indices, people: int) -> list[Indices]:
    return [variants[part] for part in batches(len(variants), max(2**21 // people, 16))]


def _on_chromosome(
    cohort: Cohort,
    errors: GenotypeErrors,
    predictors: Sequence[Predictor],
    rank: Indices,
    rows: Indices,
    loci: Indices,
    fitted: Mask,
    own: Indices,
) -> tuple[Matrix, Indices, Matrix, Matrix]:
    """Return the part of the scores that its rows carry, those rows, and their forecasts' means and variances."""
    genome, here, basis = cohort.genotypes, np.flatnonzero(np.isin(rows, own)), covariate_basis(cohort.covariates)
    leads = expected_genotypes(cohort, genome.select(variants=rows[here]), loci[here], fitted[here], errors)
    leads = residualised(leads, basis)
    own = own[np.argsort(rank[own])]
    weights, rank = np.array([each.weights[own] for each in predictors]), rank[own]
    draws = {k: each.draws[:, own].toarray() for k, each in enumerate(predictors) if each.draws is not None}
    mean, variance = np.zeros((2, len(here), len(predictors)))
    for locus in members(loci[here]):
        at = here[locus]
        # Distant weights are left out. Their correlations with a locus are chance, and part of its estimate's noise.
        reached = [_reached(rank, *each.reach[:, rows[at]]) for each in predictors]
        near = np.unique(np.concatenate([places[weights[k, places] != 0] for k, places in enumerate(reached)]))
        slopes = _slopes(genome, own[near], leads[:, locus], basis)
        if errors.independent:
            # A variant that is itself fitted has a slope of 1 on itself, and none on the rest of its locus.
            itself = (rows[at, None] == own[near]) & fitted[at, None]
            slopes = np.where(itself.any(axis=0), itself, slopes / errors.quality(genome, own[near]))
        for k in range(len(predictors)):
            tagging = slopes * np.isin(near, reached[k])
            mean[locus, k] = tagging @ weights[k, near]
            if k in draws:
                variance[locus, k] = np.var(draws[k][:, near] @ tagging.T, axis=0)
    covered = np.column_stack([each.covers[rows[here]] for each in predictors])
    return leads @ mean, here, np.where(covered, mean, np.nan), variance


def _reached(rank: Indices, first: Indices, last: Indices) -> Indices:
    """Return the places of the ranks, which are in order, that lie in any of these ranges."""
    ranges = set(zip(*np.searchsorted(rank, [first, last + 1]), strict=True))
    return np.concatenate([np.arange(start, stop) for start, stop in ranges])


def _slopes(genome: Genotypes, variants: Indices, leads: Matrix, basis: Matrix) -> Matrix:
    """Regress each variant on a locus's leads, which are orthogonal to the covariates' basis: leads × variants."""
    X = leads * (np.abs(leads).max(axis=0) > 1e-8)
    projection, found = np.linalg.pinv(X.T @ X, rtol=1e-10, hermitian=True) @ X.T, [np.empty((X.shape[1], 0))]
    for part in _parts(variants, genome.n):
        G, tally = genome.centred(part)
        found.append((projection.astype(np.float32) @ G.T).astype(float))
        if (incomplete := often_missing(genome.n - tally.called, genome.n)).any():
            # Those slopes are taken among the people who have the variant's call.
            missing = fill_with_means(counts := genome.read(part[incomplete]).T)
            columns = np.hstack([basis, span(leads)])
            found[-1][:, incomplete] = projection @ columns @ slopes_among_called(counts, ~missing, columns).T
    return np.hstack(found)
