"""The regression of a cohort's outcome on some variants and its covariates, whitened under a mixed model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.genetics.adjustment import Adjustment
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.mixed import fit_mixed_model, whitener
from affinfer.genetics.genome.residuals import covariate_basis
from affinfer.inputs.design import Design
from affinfer.inputs.names import distinct_names
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, triangular_inverse
from affinfer.rows import ArrayRows, Block, Rows

_FEWEST_DEGREES = 10


@dataclass(frozen=True, eq=False)
class JointModel:
    """Its columns are the variants, then the covariates."""

    cohort: Cohort
    variants: Genotypes
    kinship: Matrix | None = None
    heritability: float = 0.0
    """The background's share of the variance that the columns leave."""

    @classmethod
    def of(cls, adjustment: Adjustment, variants: Genotypes) -> "JointModel":
        """Under a mixed model, keep the variants' own signal out of the kinship.

        Each chromosome's background variants are residualised on its fitted ones. An effect then means what it
        does with that chromosome left out, yet one covariance matrix serves for all of them.
        """
        cohort = adjustment.cohort
        if adjustment.kind != "kinship":
            return cls(cohort, variants)
        fixed, apart_from = cohort.covariates, {}
        # With more variants than people there would be no background left, so then the whole of it is kept.
        if variants.m + fixed.shape[1] < cohort.n - _FEWEST_DEGREES:
            X = variants.filled()
            apart_from = {key: covariate_basis(X[:, own]) for key, own in variants.variants.by_chromosome().items()}
            fixed = np.hstack([X, fixed])
        K, y = Kinship.of(cohort.genotypes, apart_from).matrix, cohort.y
        if K.trace() < 1e-8 * cohort.n:
            return cls(cohort, variants)
        if cohort.weights is not None:
            root = np.sqrt(cohort.weights)
            K, y, fixed = K * root * root[:, None], y * root, np.column_stack([root, fixed * root[:, None]])
        return cls(cohort, variants, K, fit_mixed_model(K, y, fixed).heritability)

    def take(self, people: Indices) -> "JointModel":
        kinship = None if self.kinship is None else self.kinship[np.ix_(people, people)]
        return replace(self, cohort=self.cohort.take(people), variants=self.variants.select(people), kinship=kinship)

    @cached_property
    def plain_rows(self) -> GenotypeRows:
        cohort = self.cohort
        return GenotypeRows(self.variants, cohort.covariates, cohort.y, cohort.weights, cohort.clusters)

    @cached_property
    def design(self) -> Design:
        cohort = self.cohort
        rows: Rows = self.plain_rows
        if self.kinship is not None:
            block = rows.whole()
            rows = ArrayRows(Block(self.whiten(block.X), self.whiten(block.y[:, None])[:, 0], None, cohort.clusters))
        columns = distinct_names([*self.variants.variants.name, *cohort.covariate_names], "The variants and covariates")
        return Design(rows, columns, outcome=cohort.trait, weighted=cohort.weights is not None, dropped=cohort.dropped)

    @cached_property
    def whiten(self) -> Callable[[Matrix], Matrix]:
        """Make the rows uncorrelated. Each column keeps its generalised least-squares mean."""
        if self.kinship is None:
            return np.asarray
        solve, n = whitener(self.kinship, self.heritability), self.cohort.n
        root = np.ones((n, 1)) if self.cohort.weights is None else np.sqrt(self.cohort.weights)[:, None]
        # A reflection turns the whitened intercept back into a constant, so that every method can treat it as one.
        intercept = solve(root)[:, 0]
        mirror = intercept / np.linalg.norm(intercept) + 1 / np.sqrt(n)
        mirror *= np.sqrt(2) / np.linalg.norm(mirror)

        def whiten(columns: Matrix) -> Matrix:
            whitened = solve((columns - columns[0]) * root)  # A constant column becomes exactly zero.
            mean = columns[0] + intercept @ whitened / (intercept @ intercept)
            whitened -= np.outer(mirror, mirror @ whitened)
            whitened += mean - whitened.mean(axis=0)
            return whitened

        return whiten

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
