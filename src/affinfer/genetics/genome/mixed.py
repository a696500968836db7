"""The mixed model y = Cb + u + e, with Cov(u + e) proportional to h²K + (1 − h²)I."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, counted
from affinfer.genetics.genome.kinship import MOST_HERITABLE, Kinship, RestrictedLikelihood
from affinfer.genetics.genome.residuals import covariate_basis, patterns, trait_residuals
from affinfer.parallel import distribute
from affinfer.row_covariance import RowCovariance


@dataclass(frozen=True)
class MixedModel:
    heritability: float = 0.0
    std_error: float = np.nan
    """Of the heritability. NaN where the likelihood is not curved, as it may not be at 0."""
    genetic_variance: float = 0.0
    """The multiple of K as it was given."""
    residual_variance: float = 0.0
    inflation: float = 1.0
    """The mean z² that it leaves to null variants, by which their estimates' variances must be multiplied."""

    @property
    def errors_raised_by(self) -> float:
        """The share that `inflation` adds to each standard error."""
        return float(np.sqrt(self.inflation)) - 1

    def covariance(self, K: Kinship) -> RowCovariance:
        return replace(K.covariance(self.heritability), inflation=self.inflation)


def fit_mixed_models(K: Kinship, traits: Matrix, covariates: Matrix, vcov: str = "classical") -> list[MixedModel]:
    """Fit each trait by restricted maximum likelihood, with an intercept, among the people for whom it is not NaN.

    Traits that the same people have share one decomposition of K. The classical variance takes the model at its word,
    as GEMMA does. For any other, the inflation that the model leaves is measured.
    """
    groups = [group for _, group in patterns(traits)]
    task = partial(_fit_pattern, K, traits, covariates, vcov)
    # A lone task would gain nothing from a cluster, to which K would have to travel.
    fitted = distribute(task, groups, "Fitting mixed models") if len(groups) > 1 else [task(groups[0])]
    models = [model for group in fitted for model in group]
    return [models[k] for k in np.argsort(np.concatenate(groups))]


def _fit_pattern(K: Kinship, traits: Matrix, covariates: Matrix, vcov: str, group: Indices) -> list[MixedModel]:
    people = np.flatnonzero(~np.isnan(traits[:, group[0]]))
    basis = covariate_basis(covariates[people])
    n, c = basis.shape
    if n < c + 3:
        raise InputError(
            f"A trait with {counted(n, 'value')} is too short for a mixed model with these covariates. "
            "Leave it out, or use --relatedness none."
        )
    own, residuals = K.take(people), trait_residuals(traits[np.ix_(people, group)], basis)
    scale, models = own.scale, []
    for trait, likelihood in zip(residuals.T, own.likelihoods(basis, residuals), strict=True):
        model = _maximise(likelihood, scale) if trait.any() else MixedModel()
        if model.heritability and vcov != "classical":
            model = replace(model, inflation=own.inflation(model.heritability, basis, trait))
        models.append(model)
    return models


def _maximise(likelihood: RestrictedLikelihood, scale: float) -> MixedModel:
    """Search ever finer grids, then take the top of a parabola, which rounding errors cannot move."""
    best, step = 0.5, 0.1
    for _ in range(4):
        grid = np.clip(best + step * np.arange(-5, 6), 0, MOST_HERITABLE)
        best, step = float(grid[np.argmax([likelihood(h2)[0] for h2 in grid])]), step / 5
    middle = min(max(best, 2 * step), MOST_HERITABLE - 2 * step)
    low, centre, high = (likelihood(middle + k * step)[0] for k in (-2, 0, 2))
    curvature = (2 * centre - low - high) / (2 * step) ** 2
    if curvature > 0:
        best = float(np.clip(middle + (high - low) / (4 * step * curvature), 0, MOST_HERITABLE))
    variance = float(likelihood(best)[1])
    std_error = float(curvature**-0.5) if curvature > 0 else np.nan
    return MixedModel(best, std_error, best * variance / scale, (1 - best) * variance)
