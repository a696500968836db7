"""Regress the trait on each locus: with the covariates alone, and with the other chromosomes' scores too.

Given ancestry, those scores are independent of the locus. So they leave its estimate unbiased whatever their weights,
and take out as much noise as they explain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError
from affinfer.estimators.base import Estimates, Influence, Noise
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.mixed import fit_mixed_models, whitener
from affinfer.genetics.genome.residuals import covariate_basis, residualised, span, trait_residuals
from affinfer.genetics.loci.forecasts import Predictions, members
from affinfer.kernels.linalg import compress, nonzero, row_norms
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block
from affinfer.variance import estimate_variance
from affinfer.variance.base import Classical, Variance

Whiten = Callable[[Matrix], Matrix]


@dataclass(frozen=True)
class Background:
    """The mixed model's polygenic term, which is smaller once the scores have taken their part."""

    kinship: Kinship | None = None
    heritabilities: tuple[float, float] = (0.0, 0.0)
    """Without the scores, and with them."""

    @classmethod
    def of(cls, cohort: Cohort, scores: Matrix) -> "Background":
        kinship = Kinship.of(cohort.genotypes)
        left = residualised(cohort.y, covariate_basis(np.hstack([cohort.covariates, scores])))
        alone, adjusted = fit_mixed_models(kinship.matrix, np.column_stack([cohort.y, left]), cohort.covariates)
        return cls(kinship, (alone.heritability, adjusted.heritability))

    def whiteners(self, without: str | None = None) -> list[Whiten]:
        """Return one for each heritability. The kinship leaves out the tested chromosome, unless it has no other."""
        if self.kinship is None:
            return [np.asarray, np.asarray]
        whole = without is None or len(self.kinship.variants.variants.by_chromosome()) == 1
        K = self.kinship.matrix if whole else self.kinship.without(str(without))
        return [whitener(K, heritability) for heritability in self.heritabilities]


@dataclass(frozen=True)
class Adjusted:
    """The trait without some fixed columns, in rows that are independent."""

    basis: Matrix
    y: Vector
    whiten: Whiten
    clusters: Indices | None
    vcov: str

    @classmethod
    def of(cls, cohort: Cohort, fixed: Matrix, whiten: Whiten, vcov: str) -> "Adjusted":
        basis = span(whiten(fixed)) if fixed.size else fixed
        return cls(basis, trait_residuals(whiten(cohort.y[:, None]), basis)[:, 0], whiten, cohort.clusters, vcov)

    def columns(self, X: Matrix) -> Matrix:
        """Return X in the same way. A column that the fixed ones explain becomes zero."""
        whitened = self.whiten(X)
        left = residualised(whitened, self.basis)
        return left * (row_norms(left.T) > 1e-8 * row_norms(whitened.T))

    def regress(self, X: Matrix) -> tuple[Estimates, Variance]:
        """Return least squares on columns from `columns`, and its variance."""
        length = nonzero(row_norms(X.T))
        U, singular, directions = np.linalg.svd(X / length, full_matrices=False)
        seen = singular > 1e-7
        U, weights = U[:, seen], directions[seen].T / singular[seen] / length[:, None]
        n_fitted = self.basis.shape[1] + U.shape[1]
        if max(n_fitted, X.shape[1]) >= len(X):
            raise InputError(
                f"{X.shape[1]:,} variants are correlated with each other, which is too many to fit together in "
                f"{len(X):,} people. List fewer with --extract, or lower --clump-r2."
            )
        along = self.y @ U
        residuals, df = self.y - U @ along, len(X) - n_fitted
        scale = float(np.linalg.norm(residuals) / np.sqrt(df))
        drift = directions[~seen].T * (np.abs(directions[~seen].T) > 1e-7) / length[:, None]
        if self.vcov == "classical" and self.clusters is None:
            return Estimates(weights @ along, weights, drift=drift), Classical(scale, df)
        # A robust variance needs the fixed columns' leverage too.
        basis = U if self.vcov == "saddlepoint" and self.clusters is None else np.hstack([U, self.basis])
        noise = Noise(scale, df, n_fitted, Influence(residuals, row_norms(basis) ** 2, self.clusters, basis))
        variance = estimate_variance(noise, ArrayRows(Block(X, self.y, None, self.clusters)), self.vcov)
        return Estimates(
            weights @ along, np.pad(weights, ((0, 0), (0, basis.shape[1] - U.shape[1]))), drift=drift
        ), variance


@dataclass(frozen=True)
class LocusEstimates:
    """Estimates of every row, which are independent between loci."""

    value: Vector
    root: Any
    """Sparse: the covariance is root·rootᵀ."""
    drift: Any
    """Sparse: a row that is not zero is not identified."""
    df: Vector
    log_p: Vector
    """From tails that are not normal, or −∞."""
    variance: Variance
    """Of one locus, as an example."""

    @classmethod
    def joined(cls, places: list[Indices], parts: list[tuple[Estimates, Variance]]) -> "LocusEstimates":
        order = np.argsort(np.concatenate(places))
        roots = [compress(variance.reported_root(estimates).T).T for estimates, variance in parts]
        errors = [variance.errors(estimates) for estimates, variance in parts]
        # A row that has no standard error is treated like one that is not identified.
        unknown = (np.diag(np.isnan(each.std_error))[:, np.isnan(each.std_error)] for each in errors)
        pairs = zip((estimates.drift for estimates, _ in parts), unknown, strict=True)
        drifts = [more if drift is None else np.hstack([drift, more]) for drift, more in pairs]
        root, drift = (scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))[order] for blocks in (roots, drifts))
        columns = (
            (
                estimates.value,
                np.broadcast_to(each.df, len(estimates.value)),
                np.full(len(estimates.value), -np.inf) if variance.tails is None else variance.tails(estimates),
            )
            for (estimates, variance), each in zip(parts, errors, strict=True)
        )
        value, df, log_p = np.hstack([np.array(own) for own in columns])[:, order]
        return cls(value, root, drift, df, log_p, parts[0][1])

    @property
    def std_error(self) -> Vector:
        """NaN where a row is not identified."""
        identified = abs(self.drift).sum(axis=1) == 0
        return np.where(identified, np.sqrt(self.root.power(2).sum(axis=1)), np.nan)


def regress_loci(
    cohort: Cohort,
    variants: Genotypes,
    loci: Indices,
    estimable: Mask,
    predictions: Predictions,
    background: Background,
    vcov: str,
) -> list[LocusEstimates]:
    """Return the estimates without the scores, and those with them."""
    chromosomes, total = variants.variants.by_chromosome(), predictions.total
    places: list[Indices] = []
    found: tuple[list[tuple[Estimates, Variance]], ...] = [], []
    for key, own in track(chromosomes.items(), "Fitting loci", len(chromosomes)):
        X, groups = variants.filled(own) * estimable[own], members(loci[own])
        # What subtraction leaves of a score that lies wholly on this chromosome is rounding error.
        others = total - predictions.scores[key]
        others *= np.ptp(others, axis=0) > 1e-10 * np.ptp(total, axis=0)
        places += [own[locus] for locus in groups]
        for parts, scores, whiten in zip(found, (others[:, :0], others), background.whiteners(key), strict=True):
            adjusted = Adjusted.of(cohort, covariate_basis(np.hstack([cohort.covariates, scores])), whiten, vcov)
            columns = adjusted.columns(X)
            parts.extend(adjusted.regress(columns[:, locus]) for locus in groups)
    return [LocusEstimates.joined(places, parts) for parts in found]
