"""The mixed model y = Cb + u + e, with Cov(u + e) proportional to h²K + (1 − h²)I."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.genetics.genome.kinship import HIGHEST, Kinship, Likelihood
from affinfer.genetics.genome.residuals import covariate_basis, patterns, trait_residuals
from affinfer.parallel import distribute


@dataclass(frozen=True)
class MixedModel:
    heritability: float
    std_error: float
    """Of the heritability. NaN where the likelihood is not curved, as it may not be at 0."""
    genetic_variance: float
    """The multiple of K as it was given."""
    residual_variance: float


def fit_mixed_model(K: Kinship, y: Vector, covariates: Matrix) -> MixedModel:
    """Fit by restricted maximum likelihood, with an intercept, among the people whose y is not NaN."""
    return _fit_pattern(K, y[:, None], covariates, np.zeros(1, np.intp))[0]


def fit_mixed_models(K: Kinship, traits: Matrix, covariates: Matrix) -> list[MixedModel]:
    """Fit each trait. Those that the same people have share one decomposition of K."""
    groups = [group for _, group in patterns(traits)]
    task = partial(_fit_pattern, K, traits, covariates)
    # A lone task would gain nothing from a cluster, to which K would have to travel.
    fitted = distribute(task, groups, "Fitting mixed models") if len(groups) > 1 else [task(groups[0])]
    models = [model for group in fitted for model in group]
    return [models[k] for k in np.argsort(np.concatenate(groups))]


def _fit_pattern(K: Kinship, traits: Matrix, covariates: Matrix, group: Indices) -> list[MixedModel]:
    people = np.flatnonzero(~np.isnan(traits[:, group[0]]))
    basis = covariate_basis(covariates[people])
    n, c = basis.shape
    if n < c + 3:
        raise InputError(
            f"A trait with {counted(n, 'value')} is too short for a mixed model with these covariates. "
            "Leave it out, or use --relatedness none."
        )
    own, residuals = K.take(people), trait_residuals(traits[np.ix_(people, group)], basis)
    scale = own.scale
    return [
        _maximise(likelihood, scale) if trait.any() else MixedModel(0.0, np.nan, 0.0, 0.0)
        for trait, likelihood in zip(residuals.T, own.likelihoods(basis, residuals), strict=True)
    ]


def _maximise(likelihood: Likelihood, scale: float) -> MixedModel:
    """Search ever finer grids, then take the top of a parabola, which rounding errors cannot move."""
    best, step = 0.5, 0.1
    for _ in range(4):
        grid = np.clip(best + step * np.arange(-5, 6), 0, HIGHEST)
        best, step = float(grid[np.argmax([likelihood(h2)[0] for h2 in grid])]), step / 5
    middle = min(max(best, 2 * step), HIGHEST - 2 * step)
    low, centre, high = (likelihood(middle + k * step)[0] for k in (-2, 0, 2))
    curvature = (2 * centre - low - high) / (2 * step) ** 2
    if curvature > 0:
        best = float(np.clip(middle + (high - low) / (4 * step * curvature), 0, HIGHEST))
    variance = float(likelihood(best)[1])
    std_error = float(curvature**-0.5) if curvature > 0 else np.nan
    return MixedModel(best, std_error, best * variance / scale, (1 - best) * variance)
