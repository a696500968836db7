"""Constraints from published scores and their genetic covariances with the outcome."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.api import Constraints
from affinfer.constraints.masked_scores import Sensitivity, masked_published
from affinfer.constraints.scores import from_scores
from affinfer.constraints.value import FROM_SCORES, Numbers
from affinfer.errors import InputError, listing
from affinfer.files import PathLike
from affinfer.genetics.formats.alleles import match_variants, possible_matches, unsettled
from affinfer.genetics.formats.filters import Filters, filter_variants
from affinfer.genetics.formats.genetic_covariances import read_genetic_covariances
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.scores import read_score
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.genetics.keywords import naming_keywords
from affinfer.genetics.privacy import SourceVariants, shareable, without_private
from affinfer.inputs.names import distinct_names
from affinfer.limits import require_memory


@naming_keywords
def constrain_from_scores(
    genotypes: Genotypes,
    scores: Sequence[PathLike],
    genetic_covariance: PathLike | Sequence[PathLike],
    *,
    filters: Filters | None = None,
) -> Constraints:
    """Build one estimated constraint for each published score. They are masked, to hide each individual.

    Parameters
    ----------
    genotypes
        From `open_genotypes`: the target cohort, or any other with its LD.
    scores
        PGS Catalog or OmicsPred files.
    genetic_covariance
        Each score's covariance with the outcome: a table, or LDSC logs, or a folder of them.
    filters
        Which of the scores' variants are kept. The default keeps all but the very rarest.
    """
    read = [read_score(path) for path in ([scores] if isinstance(scores, str | Path) else scores)]
    if not read:
        raise InputError("Give at least one score file with --score.")
    covariances = read_genetic_covariances(genetic_covariance, read)
    known = ~np.isnan(covariances.covariance)
    failed, read = [*compress(read, ~known)], [*compress(read, known)]
    if not read:
        raise InputError("The genetic covariances are missing for all the scores. Check that the estimates succeeded.")
    names = distinct_names([score.name for score in read], "The scores")
    near = np.logical_or.reduce([possible_matches(genotypes.variants, score.variants) for score in read])
    if not near.any():
        raise InputError(f"{genotypes.path} has none of the scores' variants. Check their IDs and genome build.")
    genotypes, notes = filter_variants(genotypes.select(variants=near), filters or Filters(0, 1, 0))
    genotypes, private = without_private(genotypes.select(variants=~unsettled(genotypes.variants)))
    steps = [*notes, *private]
    if failed:
        steps.append(f"Left out, for want of a genetic covariance: {listing(score.name for score in failed)}.")
    weights = np.zeros((len(read), genotypes.m))
    for row, score in zip(weights, read, strict=True):
        match = match_variants(score.variants, genotypes.variants, min(len(score.variants), len(near)))
        row[match.target] = score.weights[match.source] * match.sign
        if not row.any():
            raise InputError(
                f"The score {score.name} has no usable variant in {genotypes.path}. {match.note} Leave it out."
            )
        steps += [*score.notes, f"{score.name}: {match.note}"]
    used = np.flatnonzero(weights.any(axis=0))
    variants, weights = genotypes.select(variants=used), weights[:, used]
    require_memory(64 * variants.m**2, f"The LD of {variants.m:,} variants", "Choose fewer with --extract.")
    ld = GenotypeRows(variants, np.empty((variants.n, 0)), np.zeros(variants.n)).moments.gram[:-1, :-1] / variants.n
    source = {
        "method": FROM_SCORES,
        "genotypes": Path(genotypes.path).name,
        "n_obs": variants.n,
        "traits": [
            {"name": name, "variants": int(np.count_nonzero(row))} for name, row in zip(names, weights, strict=True)
        ],
        "steps": steps,
    }
    errors = None if covariances.std_error is None else covariances.std_error[known]
    learned = from_scores(weights.T, ld, covariances.covariance[known], errors, variants.n)
    assert learned.covariance is not None
    Z, furthest, secret = _individuals(variants, weights)
    exact = Numbers(learned.A, learned.c, learned.covariance)
    sensitivity = Sensitivity.of(Z, np.sqrt(ld.diagonal()), furthest)
    mask = partial(masked_published, exact, sensitivity, secret)
    learned = learned.replace(labels=names, source=source, standardised=covariances.standardised, mask=mask)
    return shareable(learned, SourceVariants(variants, ld, furthest, secret), names, weights != 0)


def _individuals(variants: Genotypes, weights: Matrix) -> tuple[Matrix, Vector, Vector]:
    """Return everyone's centred scores, and the `furthest` and `secret` of a `SourceVariants`."""
    Z, (furthest, secret) = np.zeros((variants.n, len(weights))), np.zeros((2, variants.m))
    ranks = np.argsort(variants.samples.order())
    for block in variants.blocks():
        X = variants.filled(block)
        X -= X.mean(axis=0)
        Z += X @ weights[:, block].T
        furthest[block], secret[block] = np.abs(X).max(axis=0), ranks @ X
    return Z, furthest, secret
