"""The regression of a cohort's outcome on some variants and its covariates, under any mixed model."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.family import FAMILIES
from affinfer.genetics.adjustment import Adjustment, with_sex
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.filling import fill_missing, informative_missingness, mean_would_bias
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.measurement import fill_with_means
from affinfer.genetics.genome.mixed import MixedModel, fit_mixed_models
from affinfer.genetics.genome.null_model import NullModel, Trait
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.inputs.design import Design
from affinfer.inputs.names import distinct_names
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, triangular_inverse
from affinfer.model.options import Options
from affinfer.row_covariance import RowCovariance
from affinfer.rows import ArrayRows, Rows

_FEWEST_DEGREES = 10
"""With fewer residual degrees of freedom, the variants would leave nothing to estimate a heritability from."""


@dataclass(frozen=True, eq=False)
class JointModel:
    """Its columns are the variants, then the covariates."""

    cohort: Cohort
    variants: Genotypes
    kinship: Kinship | None = None
    mixed: MixedModel = field(default_factory=MixedModel)

    @classmethod
    def of(cls, adjustment: Adjustment, variants: Genotypes, options: Options) -> "JointModel":
        """Under a mixed model, keep the variants' own signal out of the kinship."""
        cohort, kinship = adjustment.cohort, adjustment.kinship
        cohort = with_sex(cohort) if variants.variants.on_x().any() else cohort
        cohort = cohort if FAMILIES[options.family].linear else _with_missingness_indicators(cohort, variants)
        if kinship is None:
            return cls(cohort, variants)
        fixed, y = cohort.covariates, cohort.y
        if not FAMILIES[options.family].linear:
            y = NullModel.of(trait_of(cohort, options), fixed).residuals
        # With more variants than people there would be no background left, so then the whole of it is kept.
        if apart := variants.m + fixed.shape[1] < cohort.n - _FEWEST_DEGREES:
            X, chromosomes = variants.filled(), variants.variants.by_chromosome()
            kinship = kinship.projecting_out({key: covariate_basis(X[:, own]) for key, own in chromosomes.items()})
            fixed = np.hstack([X, fixed])
        if kinship.scale < 1e-8:
            return cls(cohort, variants)
        weighted, columns = kinship, fixed
        if cohort.weights is not None:
            root = np.sqrt(cohort.weights)
            weighted, y, columns = kinship.weighted(root), y * root, np.column_stack([root, fixed * root[:, None]])
        (mixed,) = fit_mixed_models(weighted, y[:, None], columns, options.vcov)
        if apart and mixed.heritability and options.vcov != "classical":
            understated = kinship.understatement(mixed.heritability, variants, fixed)
            mixed = replace(mixed, inflation=mixed.inflation * understated)
        return cls(cohort, variants, weighted, mixed)

    @property
    def heritability(self) -> float:
        """The background's share of the variance that the columns leave."""
        return self.mixed.heritability

    def take(self, people: Indices) -> "JointModel":
        kinship = self.kinship and self.kinship.take(people)
        return replace(self, cohort=self.cohort.take(people), variants=self.variants.select(people), kinship=kinship)

    @cached_property
    def rows(self) -> GenotypeRows:
        cohort = self.cohort
        return GenotypeRows(self.variants, cohort.covariates, cohort.y, cohort.weights, cohort.clusters)

    @cached_property
    def covariance(self) -> RowCovariance | None:
        return None if self.kinship is None else self.mixed.covariance(self.kinship)

    @cached_property
    def design(self) -> Design:
        cohort = self.cohort
        return Design(
            self._filled_rows(),
            distinct_names([*self.variants.variants.name, *cohort.covariate_names], "The variants and covariates"),
            outcome=cohort.trait,
            weighted=cohort.weights is not None,
            dropped=cohort.dropped,
            covariance=self.covariance,
        )

    def _filled_rows(self) -> Rows:
        """The mean serves for a missing call, and keeps the rows in their file, unless it would bias an estimate."""
        cohort, incomplete = self.cohort, np.flatnonzero(self.rows.tally.called < self.cohort.n)
        basis = covariate_basis(cohort.covariates)
        if not len(incomplete) or (
            self.covariance is None
            and not mean_would_bias(self.variants.select(variants=incomplete), basis, residualised(cohort.y, basis))
        ):
            return self.rows
        counts = self.variants.read().T
        missing, solve = fill_with_means(counts), None if self.covariance is None else self.covariance.solve
        fill_missing(counts, missing, list(incomplete[np.ptp(counts[incomplete], axis=1) > 0, None]), basis, solve)
        return ArrayRows(replace(self.rows.rest, X=np.hstack([counts.T, cohort.covariates])))

    def adjusted_covariance(self, rows: Rows) -> tuple[Matrix, int]:
        """Return the covariance of [variants, y] given the covariates, and its degrees of freedom."""
        gram, p = rows.moments.gram, self.variants.m
        varies = np.isnan(rows.constants())
        gram = gram * varies * varies[:, None]
        kept, scale = np.append(np.arange(p), -1), nonzero(np.sqrt(gram.diagonal()[p:-1]))
        R, order = pivoted_cholesky(gram[p:-1, p:-1] / scale / scale[:, None], 1e-10)
        along = (gram[kept, p:-1] / scale)[:, order[: len(R)]] @ triangular_inverse(R[:, : len(R)])
        left = gram[np.ix_(kept, kept)] - along @ along.T
        varies = left.diagonal() > 1e-10 * gram.diagonal()[kept]
        df = rows.n - 1 - len(R)
        return left * varies * varies[:, None] / df, df


def _with_missingness_indicators(cohort: Cohort, variants: Genotypes) -> Cohort:
    incomplete = variants.select(variants=variants.tally().called < cohort.n)
    if not incomplete.m:
        return cohort
    missing = np.vstack([np.isnan(incomplete.read(block).T) for block in incomplete.blocks()])
    gaps = informative_missingness(missing, residualised(cohort.y, covariate_basis(cohort.covariates)))
    names = (*cohort.covariate_names, *(f"missing calls {k + 1}" for k in range(gaps.shape[1])))
    return replace(cohort, covariates=np.hstack([cohort.covariates, gaps]), covariate_names=names)


def trait_of(cohort: Cohort, options: Options) -> Trait:
    return Trait(cohort.y, FAMILIES[options.family], options.vcov, cohort.clusters)
