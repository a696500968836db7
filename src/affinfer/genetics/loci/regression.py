"""Regress the trait on each locus: with the covariates alone, and with the other chromosomes' scores too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Mask, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.measurement import GenotypeErrors
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.loci.calibration import expected_genotypes, members
from affinfer.genetics.loci.null_models import NullModels
from affinfer.kernels.linalg import compress
from affinfer.progress import track
from affinfer.row_covariance import INDEPENDENT
from affinfer.variance.base import Variance


@dataclass(frozen=True)
class LocusEstimates:
    """Estimates of every row, which are independent between loci."""

    value: Vector
    root: Any
    """Sparse: the covariance is root·rootᵀ."""
    non_estimable: Any
    """Sparse: each estimate's loadings on the directions that the data do not identify. Zero if it is estimable."""
    df: Vector
    log_p: Vector
    """The log p-value where the variance has its own tails, such as the saddlepoint's; or else −∞."""
    variance: Variance
    """The first locus's, which gives the kind of variance that all of them use."""

    @classmethod
    def joined(cls, places: list[Indices], parts: list[tuple[Estimates, Variance]]) -> "LocusEstimates":
        order = np.argsort(np.concatenate(places))
        roots = [compress(variance.reported_root(estimates).T).T for estimates, variance in parts]
        errors = [variance.errors(estimates) for estimates, variance in parts]
        # A row that has no standard error is treated like one that is not identified.
        unknown = (np.diag(np.isnan(each.std_error))[:, np.isnan(each.std_error)] for each in errors)
        pairs = zip((estimates.non_estimable for estimates, _ in parts), unknown, strict=True)
        unidentified = [
            more if non_estimable is None else np.hstack([non_estimable, more]) for non_estimable, more in pairs
        ]
        root, non_estimable = (
            scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))[order] for blocks in (roots, unidentified)
        )
        columns = (
            (
                estimates.value,
                np.broadcast_to(each.df, len(estimates.value)),
                np.full(len(estimates.value), -np.inf) if variance.tails is None else variance.tails(estimates),
            )
            for (estimates, variance), each in zip(parts, errors, strict=True)
        )
        value, df, log_p = np.hstack([np.array(own) for own in columns])[:, order]
        return cls(value, root, non_estimable, df, log_p, parts[0][1])

    @property
    def std_error(self) -> Vector:
        """NaN where a row is not identified."""
        identified = abs(self.non_estimable).sum(axis=1) == 0
        return np.where(identified, np.sqrt(self.root.power(2).sum(axis=1)), np.nan)


def regress_loci(
    variants: Genotypes, loci: Indices, estimable: Mask, models: NullModels
) -> tuple[LocusEstimates, LocusEstimates]:
    """Return the estimates without the scores, and those with them."""
    chromosomes, on_x = variants.variants.by_chromosome(), variants.variants.on_x()
    errors = GenotypeErrors.of(models.cohort.genotypes)
    places: list[Indices] = []
    alone: list[tuple[Estimates, Variance]] = []
    adjusted: list[tuple[Estimates, Variance]] = []

    def fitted(own: Indices, null: NullModel, unit: float, error_factor: float) -> Iterator[tuple[Estimates, Variance]]:
        solve = None if null.covariance is INDEPENDENT else null.covariance.solve
        X = expected_genotypes(models.cohort, variants.select(variants=own), loci[own], estimable[own], errors, solve)
        for estimates, variance in null.fit_groups(X, np.isnan(variants.read(own)), members(loci[own])):
            yield (
                replace(estimates, value=unit * estimates.value, weights=unit * error_factor * estimates.weights),
                variance,
            )

    for key, own in track(chromosomes.items(), "Fitting loci", len(chromosomes)):
        here = models.on(key, on_x[own])
        places += [own[locus] for locus in members(loci[own])]
        alone += fitted(own, here.alone(), 1.0, here.error_factor)
        adjusted += fitted(own, here.given_scores(), here.to_marginal, here.error_factor) if models.scores else ()
    plain = LocusEstimates.joined(places, alone)
    return plain, LocusEstimates.joined(places, adjusted) if adjusted else plain
