"""Intervals that all cover at once, from the distribution of the largest t statistic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from affinfer.arrays import Loadings, Mask
from affinfer.estimators.base import Estimator
from affinfer.inference.intervals import Inference, bounds, tail_area
from affinfer.inference.marginal import Marginals
from affinfer.inference.multiplicity import adjusted, largest_statistics
from affinfer.inference.variance import Variance
from affinfer.kernels.tails import t_quantile
from affinfer.limits import require_memory

_RESOLVED = 20
"""A tail that holds fewer of the bootstrap's draws than this is left to Bonferroni's bound, as is an
estimator whose covariances cannot be trusted."""


def simultaneous_inference(
    estimator: Estimator,
    variance: Variance,
    loadings: Loadings,
    lost: Mask,
    names: Sequence[str],
    level: float,
    alternative: str,
    seed: int,
) -> Inference:
    width = estimator.estimate(loadings[:1]).weights.shape[1]
    require_memory(32 * width * len(loadings), f"The joint error of {len(loadings):,} estimates", "Ask for fewer.")
    estimates = estimator.estimate(loadings)
    known = estimates.identified & ~lost
    value, error = (np.where(known, part, np.nan) for part in (estimates.value, variance.std_errors(estimates)))
    raw = Marginals(value, error, variance.df, estimates.notes).inference(names, level, alternative)
    random = np.flatnonzero(error > 0)
    if len(random) < 2:
        return raw
    two_sided = alternative == "two-sided"
    largest = largest_statistics(variance.root(estimates)[random], error[random], variance.df, two_sided, seed)
    tail = tail_area(level, alternative)
    critical = float(t_quantile(1 - tail / len(random), variance.df))
    if estimator.noise.joint and (1 - level) * len(largest) >= _RESOLVED:
        critical = float(np.clip(np.quantile(largest, level), t_quantile(1 - tail, variance.df), critical))
    observed = np.abs(raw.statistic) if two_sided else raw.statistic * (1 if alternative == "greater" else -1)
    beyond = len(largest) - np.searchsorted(largest, observed)
    bootstrap = np.log10(np.maximum(beyond, _RESOLVED) / len(largest)) if estimator.noise.joint else 0.0
    low, high = bounds(value - critical * error, value + critical * error, alternative)
    return replace(
        raw,
        log10_p=np.clip(bootstrap, raw.log10_p, adjusted(raw.log10_p, "bonferroni")),
        conf_low=low,
        conf_high=high,
        notes=(*raw.notes, f"These {len(random):,} intervals are simultaneous."),
        adjustment="max-t",
        unadjusted=raw,
    )
