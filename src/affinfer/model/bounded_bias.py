"""Intervals that hold for any β with at most so many non-zero entries, from a bound on each estimate's bias."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from affinfer.arrays import Matrix
from affinfer.estimators.base import SparseEstimator
from affinfer.inference.intervals import Inference, open_ended, tail_area
from affinfer.inference.marginal import unidentified_note
from affinfer.kernels.tails import t_quantile
from affinfer.model.fitted import Fitted


def bounded_intervals(
    fit: Fitted, loadings: Matrix, names: Sequence[str], sparsity: int, level: float, alternative: str
) -> Inference:
    """Return estimate ± (bias + t·standard error) for each loading, and the tests that agree with those intervals."""
    assert isinstance(fit.estimator, SparseEstimator)
    t = float(t_quantile(1 - tail_area(level, alternative), fit.variance.df))
    loadings, lost = fit.layout.restrict(loadings)
    found = fit.estimator.bounded(loadings, sparsity, fit.variance.std_errors, t)
    value, bias, margin = found.value, found.bias, found.bias + t * found.std_error
    # The test first moves the estimate toward the null by as much as the bias could explain.
    shift = {"greater": bias, "less": -bias}.get(alternative, np.clip(value, -bias, bias))
    test = Inference.of(names, value - shift, found.std_error, fit.variance.df, level, alternative)
    low, high = open_ended(value - margin, value + margin, alternative)
    notes = (*found.notes, *unidentified_note(names, value))
    return replace(test, estimate=value, conf_low=low, conf_high=high, notes=notes).without(lost)
