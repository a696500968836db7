"""From a linear predictor, such as the log odds, to the mean outcome."""

from dataclasses import replace
from functools import partial

import numpy as np

from affinfer.arrays import Vector
from affinfer.family import Family
from affinfer.inference.intervals import Inference
from affinfer.kernels.linalg import nonzero


def as_means(family: Family, eta: Inference) -> Inference:
    """Map the estimates and the intervals' ends. The test is still that η is zero."""
    if family.linear:
        return eta
    null_value = float(family.mean(np.zeros(1))[0])
    note = f"These are {family.means}; each p-value tests a value of {null_value:g}."
    return replace(
        eta.with_each_companion(partial(as_means, family)),
        estimate=family.mean(eta.estimate),
        std_error=family.variance(eta.estimate) * eta.std_error,
        conf_low=family.mean(eta.conf_low),
        conf_high=family.mean(eta.conf_high),
        notes=(*eta.notes, note),
        null_value=null_value,
    )


def mean_difference(family: Family, contrast: Inference, first: Inference, second: Inference) -> Inference:
    """Return the difference of two means, given their linear predictors and the contrast of those.

    The interval adds the two arms' own margins in quadrature (Newcombe, 1998), and so keeps their skew. The means
    are equal when their linear predictors are, so the test stays.
    """
    one, other = as_means(family, first), as_means(family, second)
    estimate = one.estimate - other.estimate
    # The arms are correlated only where both are pooled with one study.
    excess = first.std_error**2 + second.std_error**2 - contrast.std_error**2
    correlation = np.round(excess / nonzero(2 * first.std_error * second.std_error), 12)

    def joined(margin: Vector, others: Vector) -> Vector:
        return np.sqrt(np.maximum(margin**2 + others**2 - 2 * correlation * margin * others, 0))

    low = estimate - joined(one.estimate - one.conf_low, other.conf_high - other.estimate)
    high = estimate + joined(one.conf_high - one.estimate, other.estimate - other.conf_low)
    return replace(
        contrast,
        estimate=estimate,
        std_error=joined(one.std_error, other.std_error),
        conf_low=low,
        conf_high=high,
        notes=(*contrast.notes, f"The effects are differences of {family.means}."),
    )
