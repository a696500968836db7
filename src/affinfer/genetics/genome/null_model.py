"""The trait's regression on fixed columns alone, against which variants are tested.

A disease's is logistic. Near its fit that is a weighted linear regression, so both kinds end as one with independent
rows: each is multiplied by the root of its weight, and then whitened.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError
from affinfer.estimators import firth, likelihood
from affinfer.estimators.correlated import refit
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.newton import SeparationError
from affinfer.estimators.noise import Influence, Noise
from affinfer.estimators.problem import Problem
from affinfer.family import Family
from affinfer.genetics.genome.filling import informative_missingness
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.mixed import MixedModel, fit_mixed_models
from affinfer.genetics.genome.residuals import covariate_basis, residualised, span, trait_residuals
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.row_covariance import INDEPENDENT, RowCovariance
from affinfer.rows import ArrayRows, Block
from affinfer.variance import estimate_variance
from affinfer.variance.base import Classical, Variance


@dataclass(frozen=True, eq=False)
class Trait:
    y: Vector
    family: Family
    vcov: str = "classical"
    clusters: Indices | None = None


@dataclass(frozen=True, eq=False)
class NullModel:
    trait: Trait
    fixed: Matrix
    """An orthonormal basis of the intercept and the covariates."""
    eta: Vector
    """A disease's fitted log odds."""
    root: Vector | None = None
    """Of a disease's weights."""
    covariance: RowCovariance = INDEPENDENT

    @classmethod
    def of(cls, trait: Trait, covariates: Matrix) -> "NullModel":
        fixed = covariate_basis(covariates)
        if trait.family.linear:
            return cls(trait, fixed, np.zeros(len(fixed)))
        problem = Problem(ArrayRows(Block(fixed, trait.y), threads=False), intercept=False, family=trait.family.name)
        try:
            fit = likelihood.fit(problem)
        except (SeparationError, SolverError):
            fit = None
        eta = fixed @ (firth.fit(problem) if fit is None or fit.separated else fit).coef
        return cls(trait, fixed, eta, np.sqrt(trait.family.information(eta)))

    def among_relatives(self, kinship: Kinship | None, mixed: MixedModel) -> "NullModel":
        return replace(self, covariance=mixed.covariance(kinship)) if kinship and mixed.heritability else self

    def whiten(self, columns: Matrix) -> Matrix:
        return self.covariance.whiten(columns if self.root is None else columns * self.root[:, None])

    @cached_property
    def basis(self) -> Matrix:
        """Of the whitened fixed columns."""
        plain = self.root is None and self.covariance is INDEPENDENT
        return self.fixed if plain or not self.fixed.size else span(self.whiten(self.fixed))

    @cached_property
    def residuals(self) -> Vector:
        working = self.eta + self.trait.family.working(self.eta, self.trait.y)[0]
        return trait_residuals(self.whiten(working[:, None]), self.basis)[:, 0]

    def columns(self, X: Matrix) -> Matrix:
        """Return X whitened, and without the fixed columns. One that they explain becomes zero."""
        whitened = self.whiten(X)
        left = residualised(whitened, self.basis)
        return left * (row_norms(left.T) > 1e-8 * row_norms(whitened.T))

    def regress(self, X: Matrix) -> tuple[Estimates, Variance]:
        """Return least squares on columns from `columns`, and its variance. For a disease, that is to first order."""
        length, clusters, vcov = nonzero(row_norms(X.T)), self.trait.clusters, self.trait.vcov
        U, singular, directions = np.linalg.svd(X / length, full_matrices=False)
        seen = singular > 1e-7
        U, weights = U[:, seen], directions[seen].T / singular[seen] / length[:, None]
        n_fitted = self.basis.shape[1] + U.shape[1]
        _require_rows(len(X), X.shape[1], n_fitted)
        along = self.residuals @ U
        residuals, df = self.residuals - U @ along, len(X) - n_fitted
        scale = float(np.linalg.norm(residuals) / np.sqrt(df))
        non_estimable = directions[~seen].T * (np.abs(directions[~seen].T) > 1e-7) / length[:, None]
        value, weights = weights @ along, weights * np.sqrt(self.covariance.inflation)
        if vcov == "classical" and clusters is None:
            return Estimates(value, weights, non_estimable=non_estimable), Classical(scale, df)
        # A robust variance needs the fixed columns' leverage too.
        basis = U if vcov == "saddlepoint" and clusters is None else np.hstack([U, self.basis])
        noise = Noise(scale, df, n_fitted, Influence(residuals, row_norms(basis) ** 2, clusters, basis))
        variance = estimate_variance(noise, ArrayRows(Block(X, self.residuals, None, clusters)), vcov)
        weights_on_basis = np.pad(weights, ((0, 0), (0, basis.shape[1] - U.shape[1])))
        return Estimates(value, weights_on_basis, non_estimable=non_estimable), variance

    def fit_groups(self, X: Matrix, missing: Mask, groups: list[Indices]) -> list[tuple[Estimates, Variance]]:
        """Add each group of X's columns in turn, and return their estimates. `missing` is where X was filled."""
        if self.root is None:
            columns = self.columns(X)
            return [self.regress(columns[:, group]) for group in groups]
        return [
            self._logistic(
                X[:, own], informative_missingness(missing[:, own].T, self.trait.y - self.trait.family.mean(self.eta))
            )
            for own in groups
        ]

    def _logistic(self, X: Matrix, gaps: Matrix) -> tuple[Estimates, Variance]:
        """Firth's penalty keeps a variant's log odds finite and unbiased where few of its carriers are cases."""
        k, trait = X.shape[1], self.trait
        X = np.hstack([X, gaps])
        _require_rows(len(X), k, X.shape[1] + self.fixed.shape[1])
        rows = ArrayRows(Block(np.hstack([X, self.fixed]), trait.y, None, trait.clusters), threads=False)
        fit = firth.fit(
            Problem(rows, intercept=False, family=trait.family.name),
            np.append(np.zeros(X.shape[1]), self.eta @ self.fixed),
        )
        if self.covariance is not INDEPENDENT:
            fit = refit(fit, rows, self.covariance)
        return fit.estimate(np.arange(k)), estimate_variance(fit.noise, rows, trait.vcov)


def mixed_models(kinship: Kinship | None, models: list[NullModel]) -> list[MixedModel]:
    """Fit the kinship to each model's residuals, by REML. They share the first one's fixed columns."""
    if kinship is None:
        return [MixedModel()] * len(models)
    residuals = np.column_stack([model.residuals for model in models])
    return fit_mixed_models(kinship, residuals, models[0].fixed, models[0].trait.vcov)


def _require_rows(n: int, n_variants: int, n_fitted: int) -> None:
    if max(n_fitted, n_variants) >= n:
        raise InputError(
            f"{n_variants:,} variants are correlated with each other, which is too many to fit together in "
            f"{n:,} people. List fewer with --extract, or lower --clump-r2."
        )
