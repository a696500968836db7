"""An estimate and a standard error for each of any number of loadings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Loadings, Mask, Vector
from affinfer.errors import listing
from affinfer.estimators.base import Estimates, Estimator
from affinfer.inference.intervals import Inference
from affinfer.inference.protected import Prior, protect
from affinfer.inference.variance import Variance
from affinfer.kernels.linalg import nonzero
from affinfer.progress import track

BATCH = 4096
"""Loadings whose weights are held in memory at once."""

Priors = Callable[[Loadings, Estimates, Variance], Prior]
"""Gives a prior for each loading that is independent of the loading's estimate."""


@dataclass(frozen=True)
class Marginals:
    value: Vector
    """NaN where a loading is not identified, or holds a NaN itself."""
    std_error: Vector
    df: float | Vector
    notes: tuple[str, ...]
    prior: Prior | None = None
    """From other studies. It shapes the intervals, and leaves the estimates as they are."""

    def shifted(self, constants: Vector) -> "Marginals":
        return replace(self, value=self.value + constants, prior=self.prior and self.prior.shifted(constants))

    def minus(self, other: "Marginals", covariance: Vector) -> "Marginals":
        """Subtract estimates from other rows, with Welch and Satterthwaite's degrees of freedom."""
        value, total = self.value - other.value, self.std_error**2 + other.std_error**2
        share = self.std_error**2 / nonzero(total)
        with np.errstate(divide="ignore"):
            df = 1 / (share**2 / self.df + (1 - share) ** 2 / other.df)
        variance, prior = np.maximum(total - 2 * covariance, 0), None
        if self.prior or other.prior:
            (mine, my_variance), (theirs, their_variance) = (
                (side.prior or Prior.flat(len(value))).posterior(side.value, side.std_error**2)
                for side in (self, other)
            )
            prior = Prior.implied(value, total, mine - theirs, my_variance + their_variance)
        return Marginals(value, np.sqrt(variance), df, tuple(dict.fromkeys(self.notes + other.notes)), prior)

    def inference(self, names: Sequence[str], level: float, alternative: str) -> Inference:
        notes = self.notes + unidentified_note(names, self.value)
        if blind := np.flatnonzero(np.isnan(self.std_error) & ~np.isnan(self.value)).tolist():
            terms = listing(names[position] for position in blind)
            notes += (f"No clustered standard error exists for what compares single whole clusters: {terms}.",)
        plain = Inference.of(names, self.value.copy(), self.std_error.copy(), self.df, level, alternative, notes)
        return plain if self.prior is None else protect(plain, self.prior, self.df)


def unidentified_note(names: Sequence[str], value: Vector) -> tuple[str, ...]:
    lost = [names[position] for position in np.flatnonzero(np.isnan(value)).tolist()]
    return (f"Not identified, and so NaN: {listing(lost, 12)}.",) if lost else ()


def marginals(
    estimator: Estimator, variance: Variance, loadings: Loadings, lost: Mask, priors: Priors | None = None
) -> Marginals:
    """Estimate each loading of θ that is not `lost`."""
    value, std_error = np.full((2, len(loadings)), np.nan)
    wanted = np.flatnonzero(~lost if loadings.ndim == 1 else ~lost & ~np.isnan(loadings).any(axis=1))
    notes: dict[str, None] = {}
    prior = Prior.flat(len(loadings))
    starts = range(0, len(wanted), BATCH)
    for start in track(starts, "Intervals", len(starts)) if len(starts) > 2 else starts:
        batch = wanted[start : start + BATCH]
        estimates = estimator.estimate(loadings[batch])
        known = estimates.identified
        value[batch[known]] = estimates.value[known]
        std_error[batch[known]] = variance.std_errors(estimates)[known]
        notes |= dict.fromkeys(estimates.notes)
        if priors is not None:
            found = priors(loadings[batch], estimates, variance)
            prior.precision[batch], prior.weighted_mean[batch] = found.precision, found.weighted_mean
    return Marginals(value, std_error, variance.df, tuple(notes), None if priors is None else prior)
