"""Intervals that all cover at once, from the distribution of the largest t statistic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from affinfer.arrays import Loadings, Matrix
from affinfer.estimators.base import Estimator
from affinfer.inference.intervals import Inference
from affinfer.inference.marginal import Marginals
from affinfer.inference.multiplicity import adjusted, largest_statistics
from affinfer.kernels.tails import log_t_tail
from affinfer.limits import require_memory
from affinfer.variance.base import Variance

_RESOLVED = 20
"""A tail that holds this many of the bootstrap's draws is known to 1/√20, or 22%. Smaller tails are left to
Bonferroni's bound."""


def joint_root(estimator: Estimator, variance: Variance, loadings: Loadings) -> Matrix:
    width = estimator.estimate(loadings[:1]).weights.shape[1]
    require_memory(32 * width * len(loadings), f"The joint error of {len(loadings):,} estimates", "Ask for fewer.")
    return variance.root(estimator.estimate(loadings))


def simultaneous_inference(
    each: Marginals, root: Matrix, joint: bool, names: Sequence[str], level: float, alternative: str, seed: int
) -> Inference:
    """`root` gives the estimates' covariance. Unless `joint` says that it is right, Bonferroni's bound is used."""
    each = replace(each, prior=None, bounds=each.bounds and replace(each.bounds, exact=False))
    raw, random = each.inference(names, level, alternative), np.flatnonzero(each.std_error > 0)
    if len(random) < 2:
        return raw
    # The estimates' degrees of freedom differ, so the draws are compared with them as p-values.
    df, two_sided = float(np.max(np.broadcast_to(each.df, len(root))[random])), alternative == "two-sided"
    largest = largest_statistics(root[random], each.std_error[random], df, two_sided, seed)
    least = np.sort(log_t_tail(largest, df, "two-sided" if two_sided else "greater") / np.log(10))
    alpha, bootstrap = (1 - level) / len(random), np.zeros(len(root))
    if joint:
        bootstrap = np.log10(np.maximum(np.searchsorted(least, raw.log10_p, "right"), _RESOLVED) / len(least))
        if (1 - level) * len(least) >= _RESOLVED:
            alpha = float(np.clip(10 ** np.quantile(least, 1 - level), alpha, 1 - level))
    return replace(
        each.inference(names, 1 - alpha, alternative),
        level=level,
        log10_p=np.clip(bootstrap, raw.log10_p, adjusted(raw.log10_p, "bonferroni")),
        notes=(*raw.notes, f"These {len(random):,} intervals are simultaneous."),
        adjustment="max-t",
        unadjusted=raw,
    )
