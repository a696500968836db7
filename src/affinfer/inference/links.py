"""From log odds to probabilities."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from affinfer.inference.intervals import Inference


def as_probabilities(log_odds: Inference) -> Inference:
    """Map the estimates and the intervals' ends. The test is still of even odds."""
    return replace(
        log_odds,
        estimate=expit(log_odds.estimate),
        std_error=expit(log_odds.estimate) * expit(-log_odds.estimate) * log_odds.std_error,
        conf_low=expit(log_odds.conf_low),
        conf_high=expit(log_odds.conf_high),
        notes=(*log_odds.notes, "These are probabilities; each p-value tests a probability of one half."),
        alone=None if log_odds.alone is None else as_probabilities(log_odds.alone),
    )


def probability_difference(log_odds_ratio: Inference, first: Inference, second: Inference) -> Inference:
    """Return the difference of two independent probabilities, given their log odds and those odds' contrast.

    The interval adds the two arms' own margins in quadrature (Newcombe's method), and so keeps their skew.
    The probabilities are equal when their log odds are, so the test stays.
    """
    one, other = as_probabilities(first), as_probabilities(second)
    estimate = one.estimate - other.estimate
    low = estimate - np.hypot(one.estimate - one.conf_low, other.conf_high - other.estimate)
    high = estimate + np.hypot(one.conf_high - one.estimate, other.estimate - other.conf_low)
    return replace(
        log_odds_ratio,
        estimate=estimate,
        std_error=np.hypot(one.std_error, other.std_error),
        conf_low=low,
        conf_high=high,
        notes=(*log_odds_ratio.notes, "The effects are differences of probabilities."),
    )
