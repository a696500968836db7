"""How well each outside study's score predicts the trait in a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.evidence.transfer import Forecasts
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.genome.residuals import covariate_basis
from affinfer.genetics.loci.forecasts import Predictions
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.kernels.linalg import nonzero, row_norms

_SLOPE, _SLOPE_SD = 0.8, 0.4
"""The prior for the trait's slope on another population's score for it: a little under 1, and seldom negative. With a
weak score and 300 people, a flat prior raises the pooled squared error from 0.24 to 0.33."""


@dataclass(frozen=True)
class ScoreFit:
    """The trait's regression on one score and the covariates."""

    name: str
    slope: float
    std_error: float
    r_squared: float
    """The share that the score explains of the variance that the covariates leave."""


@dataclass(frozen=True)
class Scores:
    each: tuple[ScoreFit, ...]
    r_squared: float
    """Of the combined score, adjusted for the slopes that combine it."""
    weights: Vector
    """The combined score's, for each of the cohort's variants."""
    notes: tuple[str, ...] = ()


def assess_scores(predictors: Sequence[Predictor], total: Matrix, plain: NullModel, adjusted: NullModel) -> Scores:
    """Regress the trait on each score, and combine them. `adjusted` is `plain` with the relatives' covariance."""
    S, each = plain.columns(total), []
    for predictor, column, whitened in zip(predictors, S.T, adjusted.columns(total).T, strict=True):
        estimates, variance = adjusted.regress(whitened[:, None])
        error = float(variance.std_errors(estimates)[0]) if column.any() else np.nan
        each.append(ScoreFit(predictor.name, float(estimates.value[0]), error, _r_squared(column, plain.residuals)))
    # No score of a trait can vary more than the trait does.
    excess = np.where([one.in_trait_units for one in predictors], row_norms(S.T) / np.linalg.norm(plain.residuals), 0.0)
    notes = tuple(
        f"The score from {one.name} varies more than the trait, so its weights were scaled down. The study may be "
        "inflated by relatives or ancestry, hold a corrupt row, or have other LD than the panel's."
        for one in compress(predictors, excess > 1)
    )
    if len(predictors) == 1:
        return Scores(tuple(each), each[0].r_squared, predictors[0].weights / max(excess[0], 1), notes)
    slopes = _slopes(predictors, plain, S, S)[0]
    df = len(S) - plain.basis.shape[1]
    r_squared = 1 - (1 - _r_squared(S @ slopes, plain.residuals)) * df / max(df - len(slopes), 1)
    weights = slopes @ np.array([predictor.weights for predictor in predictors])
    return Scores(tuple(each), max(r_squared, 0.0), weights, notes)


def forecasts(predictors: Sequence[Predictor], predictions: Predictions, null: NullModel) -> Forecasts:
    """Learn the slopes from the part of the scores that the reported variants do not carry.

    That part is independent of those variants' estimates, and holds most of the information when they are few.
    """
    carried, total = predictions.through_rows, predictions.total
    adjusted = replace(null, fixed=covariate_basis(np.hstack([null.fixed, carried])))
    slopes, precision = _slopes(predictors, adjusted, adjusted.columns(total), null.columns(total))
    return Forecasts(predictions.mean, predictions.variance, slopes, precision)


def _slopes(predictors: Sequence[Predictor], null: NullModel, columns: Matrix, whole: Matrix) -> tuple[Vector, Matrix]:
    """Return the posterior mean and precision of the trait's slopes on these columns, which are parts of `whole`."""
    own_trait, noise = np.array([predictor.in_trait_units for predictor in predictors]), np.mean(null.residuals**2)
    expected = _SLOPE * own_trait / max(own_trait.sum(), 1)
    # For another trait's score, all that is known is that its correlation with this trait is at most 1 in size.
    precision = np.where(own_trait, 1 / _SLOPE_SD**2, nonzero(whole.var(axis=0)) / noise)
    total = np.diag(precision) + columns.T @ columns / noise
    return np.linalg.solve(total, precision * expected + null.residuals @ columns / noise), total


def _r_squared(score: Vector, y: Vector) -> float:
    return float((score @ y) ** 2 / ((score @ score) * (y @ y) or 1.0))
