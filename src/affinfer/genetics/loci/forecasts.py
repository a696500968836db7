"""What each outside study's weights predict in a cohort: each person's score, and each reported variant's effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.genome.ld import ranks
from affinfer.genetics.genome.measurement import Errors, fill_with_means, often, slopes_among_called
from affinfer.genetics.genome.residuals import covariate_basis, residualised, span
from affinfer.genetics.loci.calibration import expected_genotypes, members, score_weights
from affinfer.genetics.outside.predictors import Predictor
from affinfer.parallel import spread

__all__ = ["Predictions", "members", "predict"]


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


def predict(
    cohort: Cohort, predictors: Sequence[Predictor], rows: Indices, loci: Indices, estimable: Mask | None = None
) -> Predictions:
    """`rows` are the reported variants' places in the genotypes, `loci` their labels, and `estimable` those fitted."""
    chromosomes, errors = cohort.genotypes.variants.by_chromosome(), Errors.of(cohort.genotypes)
    scoring = score_weights(cohort, np.column_stack([each.weights for each in predictors]))
    fitted = np.ones(len(rows), dtype=bool) if estimable is None else estimable
    task = partial(_on_chromosome, cohort, errors, predictors, scoring, ranks(cohort.genotypes), rows, loci, fitted)
    found = spread(task, list(chromosomes.values()), "Scoring")
    scores, through_rows, here, means, variances = zip(*found, strict=True)
    order = np.argsort(np.concatenate(here))
    by_chromosome = dict(zip(chromosomes, scores, strict=True))
    return Predictions(
        by_chromosome, np.sum(through_rows, axis=0), np.vstack(means)[order], np.vstack(variances)[order]
    )


def _on_chromosome(
    cohort: Cohort,
    errors: Errors,
    predictors: Sequence[Predictor],
    scoring: Matrix,
    rank: Indices,
    rows: Indices,
    loci: Indices,
    fitted: Mask,
    own: Indices,
) -> tuple[Matrix, Matrix, Indices, Matrix, Matrix]:
    genome, here = cohort.genotypes, np.flatnonzero(np.isin(rows, own))
    own = own[scoring[own].any(axis=1)]
    weights, basis = np.column_stack([each.weights[own] for each in predictors]), covariate_basis(cohort.covariates)
    leads = expected_genotypes(cohort, genome.select(variants=rows[here]), loci[here], fitted[here], errors)
    leads = residualised(leads, basis)
    # Each row of `projection` turns a genetic value into one variant's effect, given the others at its locus.
    projection = np.empty(leads.T.shape)
    first, last = np.stack([each.reach[:, rows[here]] for each in predictors], axis=-1)
    for locus in members(loci[here]):
        X = leads[:, locus] * (np.abs(leads[:, locus]).max(axis=0) > 1e-8)
        projection[locus] = np.linalg.pinv(X.T @ X, rtol=1e-10, hermitian=True) @ X.T

    scores, mean = np.zeros((cohort.n, len(predictors))), np.zeros(first.shape)
    draws = {k: each.draws[:, own] for k, each in enumerate(predictors) if each.draws is not None}
    drawn = {k: np.zeros((sparse.shape[0], len(here))) for k, sparse in draws.items()}
    for start in range(0, len(own), step := max(2**19 // cohort.n, 16)):
        part = slice(start, start + step)
        G, place = genome.read(own[part]).T, rank[own[part]]
        quality, missing = errors.quality(genome, own[part], G), fill_with_means(G)
        scores += G.T @ scoring[own[part]]
        # Distant weights are left out. Their correlations with a locus are chance, and part of its estimate's noise.
        within = (first[..., None] <= place) & (place <= last[..., None])
        reached = within.any(axis=(1, 2))
        near = np.flatnonzero(np.isin(loci[here], loci[here][reached]))
        of_locus = np.tensordot(1.0 * (loci[here][near, None] == loci[here][reached]), within[reached], 1) > 0
        slopes, incomplete = projection[near] @ G.T, often(missing)
        for locus in members(loci[here][near]) if incomplete.any() else ():
            # A variant's slopes on a locus are those among the people who have its call.
            gaps = np.flatnonzero(incomplete & of_locus[locus[0]].any(axis=0))
            columns = np.hstack([basis, span(leads[:, near[locus]])])
            among = slopes_among_called(G[gaps], ~missing[gaps], columns)
            slopes[np.ix_(locus, gaps)] = projection[near[locus]] @ columns @ among.T
        if errors.independent:
            # A variant that is itself fitted has a slope of 1 on itself, and none on the rest of its locus.
            itself = (rows[here][near, None] == own[part]) & fitted[here][near, None]
            in_locus = (loci[here][near, None] == loci[here][near]) @ itself
            slopes = np.where(in_locus, itself, slopes / quality)
        tagging = slopes[:, None] * of_locus
        mean[near] += np.vecdot(tagging, weights[part].T)
        for k, sparse in draws.items():
            drawn[k][:, near] += sparse[:, part] @ tagging[:, k].T
    variance = np.zeros(mean.shape)
    for k, values in drawn.items():
        variance[:, k] = values.var(axis=0)
    covered = np.column_stack([each.covers[rows[here]] for each in predictors])
    return scores, leads @ mean, here, np.where(covered, mean, np.nan), variance
