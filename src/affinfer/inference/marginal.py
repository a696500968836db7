"""An estimate and a standard error for each of any number of loadings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Loadings, Mask, Vector, batches
from affinfer.errors import listing
from affinfer.estimators.base import Estimator
from affinfer.estimators.estimates import Estimates
from affinfer.inference.bounded import Bounds, confine
from affinfer.inference.intervals import Inference
from affinfer.inference.protected import Prior, protect
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.kernels.tails import t_quantile
from affinfer.progress import track
from affinfer.variance.base import Variance
from affinfer.variance.tails import LEAST_SADDLEPOINT_Z

BATCH = 4096
"""Loadings whose weights are held in memory at once."""

_LEAST_LOG_P = -200.0
"""Smaller log p-values are left as Student's. They are beyond any threshold, and soon beyond its quantile function."""

Priors = Callable[[Loadings, Estimates, Variance], Prior]
"""Gives a prior for each loading that is independent of the loading's estimate."""


@dataclass(frozen=True)
class Marginals:
    """Each loading's estimate and standard error, without their covariances."""

    value: Vector
    """NaN where a loading is not identified, or holds a NaN itself."""
    std_error: Vector
    df: float | Vector
    notes: tuple[str, ...]
    prior: Prior | None = None
    """From other studies. It shapes the intervals, and leaves the estimates as they are."""
    log_p: Vector | None = None
    """The saddlepoint's two-sided log p-value, or −∞. It is reported where it is larger than Student's."""
    expected_variance: Vector | None = None
    """Under a clustered variance, what it would be for independent noise of variance 1."""
    bounds: Bounds | None = None
    """From inequalities. They move the estimates that are reported, while `value` stays normally distributed."""

    def shifted(self, constants: Vector) -> "Marginals":
        prior, bounds = self.prior and self.prior.shifted(constants), self.bounds and self.bounds.shifted(constants)
        return replace(self, value=self.value + constants, prior=prior, bounds=bounds)

    def minus(self, other: "Marginals", covariance: Vector) -> "Marginals":
        """Subtract estimates from other rows, with Welch and Satterthwaite's degrees of freedom."""
        value, total = self.value - other.value, self.std_error**2 + other.std_error**2
        share = self.std_error**2 / nonzero(total)
        if self.expected_variance is not None and other.expected_variance is not None:
            # Variances from few clusters are too noisy to weigh by, so their expectations are used, as in CR2.
            share = self.expected_variance / nonzero(self.expected_variance + other.expected_variance)
        with np.errstate(divide="ignore"):
            df = 1 / (share**2 / self.df + (1 - share) ** 2 / other.df)
        variance, prior = np.maximum(total - 2 * covariance, 0), None
        if self.prior or other.prior:
            (mine, my_variance), (theirs, their_variance) = (
                (side.prior or Prior.flat(len(value))).posterior(side.value, side.std_error**2)
                for side in (self, other)
            )
            prior = Prior.implied(value, total, mine - theirs, my_variance + their_variance)
        bounds = None
        if self.bounds or other.bounds:
            first, second = (side.bounds.estimate if side.bounds else side.value for side in (self, other))
            bounds = Bounds.open(first - second)
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Marginals(value, np.sqrt(variance), df, notes, prior, bounds=bounds)

    def inference(self, names: Sequence[str], level: float, alternative: str) -> Inference:
        notes = self.notes + unidentified_note(names, self.value)
        if no_variance := np.flatnonzero(np.isnan(self.std_error) & ~np.isnan(self.value)).tolist():
            terms = listing(names[position] for position in no_variance)
            notes += (
                f"No clustered standard error exists for what rests on single clusters, whose own noise leaves no "
                f"trace in the residuals: {terms}.",
            )

        def with_errors(std_error: Vector) -> Inference:
            plain = Inference.of(names, self.value.copy(), std_error, self.df, level, alternative, notes)
            shaped = plain if self.prior is None else protect(plain, self.prior, self.df)
            return shaped if self.bounds is None else confine(shaped, self.bounds, self.df)

        result = with_errors(self.std_error.copy())
        if self.log_p is None or not np.any(self.log_p > _LEAST_LOG_P):
            return result
        # The saddlepoint's p-value becomes the standard error at which Student's test would give it. Where that test
        # does not reject, the interval takes that error too, so that it holds zero.
        # `LEAST_SADDLEPOINT_Z` bounds the widening.
        t = -t_quantile(np.exp(np.clip(self.log_p, _LEAST_LOG_P, -1e-3)) / 2, self.df)
        tested, wider = (
            with_errors(
                np.maximum(self.std_error, np.where(self.log_p > _LEAST_LOG_P, np.abs(self.value) / quantile, 0))
            )
            for quantile in (t, np.maximum(t, LEAST_SADDLEPOINT_Z))
        )
        accepted = tested.p_value > 1 - level
        low, high = np.where(accepted, [wider.conf_low, wider.conf_high], [result.conf_low, result.conf_high])
        return replace(result, log10_p=tested.log10_p, conf_low=low, conf_high=high)


def unidentified_note(names: Sequence[str], value: Vector) -> tuple[str, ...]:
    lost = [names[position] for position in np.flatnonzero(np.isnan(value)).tolist()]
    return (f"Not identified, and so NaN: {listing(lost, 12)}.",) if lost else ()


def marginals(
    estimator: Estimator,
    variance: Variance,
    loadings: Loadings,
    lost: Mask,
    priors: Priors | None,
    tested: Vector | None,
) -> Marginals:
    """Estimate each loading of θ that is not `lost`. Given `tested`, find saddlepoint p-values for those values."""
    value, std_error, expected = np.full((3, len(loadings)), np.nan)
    df, log_p = np.full(len(loadings), variance.df, dtype=float), np.full(len(loadings), -np.inf)
    wanted = np.flatnonzero(~lost if loadings.ndim == 1 else ~lost & ~np.isnan(loadings).any(axis=1))
    notes: dict[str, None] = {}
    prior = Prior.flat(len(loadings))
    parts = [wanted[part] for part in batches(len(wanted), BATCH)]
    for batch in track(parts, "Intervals", len(parts)) if len(parts) > 2 else parts:
        estimates = estimator.estimate(loadings[batch])
        known = estimates.identified
        value[batch[known]] = estimates.value[known]
        errors = variance.errors(estimates)
        std_error[batch[known]], df[batch] = errors.std_error[known], errors.df
        if variance.clustered:
            expected[batch] = row_norms(estimates.weights) ** 2
        if tested is not None and variance.tails is not None:
            log_p[batch] = variance.tails(replace(estimates, value=estimates.value - tested[batch]))
        notes |= dict.fromkeys(estimates.notes)
        if priors is not None:
            found = priors(loadings[batch], estimates, variance)
            prior.precision[batch], prior.weighted_mean[batch] = found.precision, found.weighted_mean
    return Marginals(
        value,
        std_error,
        df if np.any(df != variance.df) else variance.df,
        tuple(notes),
        None if priors is None else prior,
        None if tested is None else log_p,
        expected if variance.clustered and variance.df_varies else None,
    )
