"""An estimate and a standard error for each of any number of loadings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Loadings, Mask, Vector
from affinfer.errors import listing
from affinfer.estimators.base import Estimator
from affinfer.inference.intervals import Inference
from affinfer.inference.variance import Variance
from affinfer.kernels.linalg import nonzero
from affinfer.progress import track

_BATCH = 4096
"""Loadings whose weights are held in memory at once."""


@dataclass(frozen=True)
class Marginals:
    value: Vector
    """NaN where a loading is not identified, or holds a NaN itself."""
    std_error: Vector
    df: float | Vector
    notes: tuple[str, ...]

    def __sub__(self, other: "Marginals") -> "Marginals":
        """Subtract independent estimates, with Welch and Satterthwaite's degrees of freedom."""
        error = np.hypot(self.std_error, other.std_error)
        share = (self.std_error / nonzero(error)) ** 2
        with np.errstate(divide="ignore"):
            df = 1 / (share**2 / self.df + (1 - share) ** 2 / other.df)
        return Marginals(self.value - other.value, error, df, tuple(dict.fromkeys(self.notes + other.notes)))

    def inference(self, names: Sequence[str], level: float, alternative: str) -> Inference:
        notes = self.notes + unidentified_note(names, self.value)
        if blind := np.flatnonzero(np.isnan(self.std_error) & ~np.isnan(self.value)).tolist():
            terms = listing(names[position] for position in blind)
            notes += (f"No clustered standard error exists for what compares single whole clusters: {terms}.",)
        return Inference.of(names, self.value.copy(), self.std_error.copy(), self.df, level, alternative, notes)


def unidentified_note(names: Sequence[str], value: Vector) -> tuple[str, ...]:
    lost = [names[position] for position in np.flatnonzero(np.isnan(value)).tolist()]
    return (f"Not identified, and so NaN: {listing(lost, 12)}.",) if lost else ()


def marginals(estimator: Estimator, variance: Variance, loadings: Loadings, lost: Mask) -> Marginals:
    """Estimate each loading of θ that is not `lost`."""
    value, std_error = np.full((2, len(loadings)), np.nan)
    wanted = np.flatnonzero(~lost if loadings.ndim == 1 else ~lost & ~np.isnan(loadings).any(axis=1))
    notes: dict[str, None] = {}
    starts = range(0, len(wanted), _BATCH)
    for start in track(starts, "Intervals", len(starts)) if len(starts) > 2 else starts:
        batch = wanted[start : start + _BATCH]
        estimates = estimator.estimate(loadings[batch])
        known = estimates.identified
        value[batch[known]] = estimates.value[known]
        std_error[batch[known]] = variance.std_errors(estimates)[known]
        notes |= dict.fromkeys(estimates.notes)
    return Marginals(value, std_error, variance.df, tuple(notes))
