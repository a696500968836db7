"""From log odds to probabilities."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from affinfer.arrays import Vector
from affinfer.inference.intervals import Inference
from affinfer.kernels.linalg import nonzero


def as_probabilities(log_odds: Inference) -> Inference:
    """Map the estimates and the intervals' ends. The test is still of even odds."""
    return replace(
        log_odds.with_each_companion(as_probabilities),
        estimate=expit(log_odds.estimate),
        std_error=expit(log_odds.estimate) * expit(-log_odds.estimate) * log_odds.std_error,
        conf_low=expit(log_odds.conf_low),
        conf_high=expit(log_odds.conf_high),
        notes=(*log_odds.notes, "These are probabilities; each p-value tests a probability of one half."),
    )


def probability_difference(log_odds_ratio: Inference, first: Inference, second: Inference) -> Inference:
    """Return the difference of two probabilities, given their log odds and those odds' contrast.

    The interval adds the two arms' own margins in quadrature (Newcombe's method), and so keeps their skew.
    The probabilities are equal when their log odds are, so the test stays.
    """
    one, other = as_probabilities(first), as_probabilities(second)
    estimate = one.estimate - other.estimate
    # The arms are correlated only where both are pooled with one study.
    excess = first.std_error**2 + second.std_error**2 - log_odds_ratio.std_error**2
    correlation = np.round(excess / nonzero(2 * first.std_error * second.std_error), 12)

    def joined(margin: Vector, others: Vector) -> Vector:
        return np.sqrt(np.maximum(margin**2 + others**2 - 2 * correlation * margin * others, 0))

    low = estimate - joined(one.estimate - one.conf_low, other.conf_high - other.estimate)
    high = estimate + joined(one.conf_high - one.estimate, other.estimate - other.conf_low)
    return replace(
        log_odds_ratio,
        estimate=estimate,
        std_error=joined(one.std_error, other.std_error),
        conf_low=low,
        conf_high=high,
        notes=(*log_odds_ratio.notes, "The effects are differences of probabilities."),
    )
