"""Tests of several equations at once."""

from dataclasses import dataclass

import numpy as np

from affinfer.display.text import format_number, format_p
from affinfer.errors import InputError
from affinfer.estimators.update import Gaps
from affinfer.inference.variance import Variance
from affinfer.kernels.linalg import whitener
from affinfer.kernels.tails import log_f_tail

_ROWS_FOR_EACH_EQUATION = 10
"""With fewer, inverting a robust covariance rejects far too often. A test that decides what is used, or whose
noise has heavy tails, wants twice as many rows or clusters."""


@dataclass(frozen=True)
class Test:
    """A joint test of `df` equations."""

    __test__ = False  # Not one of pytest's, in users' test suites.

    null: str
    name: str
    """What `statistic` is: F; Q, of which Q/df is referred to F; or max |t|."""
    statistic: float
    df: int
    df_denominator: float
    log10_p: float

    @property
    def p_value(self) -> float:
        return float(10**self.log10_p)

    @property
    def result(self) -> str:
        finite = np.isfinite(self.df_denominator) and self.name in ("F", "Q")
        df = f"{self.df}, {format_number(self.df_denominator)}" if finite else f"{self.df}"
        return f"{self.name}({df}) = {format_number(self.statistic)}, p = {format_p(self.log10_p)}"

    def __str__(self) -> str:
        return f"Test of {self.null}: {self.result}"


def wald_test(gaps: Gaps, variance: Variance, null: str, *, heavy_tails: bool) -> Test:
    """Test that the gaps are zero, by the usual F."""
    q = len(gaps.testable.value)
    if not variance.clustered:
        return _referred_to_f(null, "F", _statistic(gaps, variance, cautious=heavy_tails), q, variance)
    statistic = _robust_statistic(gaps, variance)
    if statistic is None:
        raise InputError(
            f"{variance.n_units:,} clusters cannot support a test of these {q:,} equations. "
            "Test fewer at once, or use test_group."
        )
    return _referred_to_f(null, "F", statistic, q, variance, hotelling=True)


def compatibility_test(gaps: Gaps, variance: Variance, *, estimated: bool) -> Test | None:
    """Test constraints against the data, or return `None` if the data can say nothing about them."""
    q = len(gaps.testable.value)
    if not q:
        return None
    return _referred_to_f(
        "the constraints", "Q" if estimated else "F", _statistic(gaps, variance, cautious=True), q, variance
    )


def _statistic(gaps: Gaps, variance: Variance, *, cautious: bool) -> float:
    if variance.n_units is None:
        return gaps.statistic
    enough = variance.n_units >= (1 + cautious) * _ROWS_FOR_EACH_EQUATION * len(gaps.testable.value)
    robust = _robust_statistic(gaps, variance) if enough else None
    if robust is None:  # Rao and Scott's correction: divide by the mean design effect.
        return gaps.statistic / float(np.mean(np.nan_to_num(variance.std_errors(gaps.testable), nan=1.0) ** 2))
    return robust


def _robust_statistic(gaps: Gaps, variance: Variance) -> float | None:
    if np.isnan(variance.std_errors(gaps.testable)).any():
        return None
    basis = whitener(variance.root(gaps.testable))
    if len(basis) < len(gaps.testable.value) or len(basis) >= (variance.n_units or 0):
        return None
    return float(np.sum((basis @ gaps.testable.value) ** 2))


def _referred_to_f(null: str, name: str, Q: float, q: int, variance: Variance, *, hotelling: bool = False) -> Test:
    """A clustered covariance is a sample covariance of few clusters, so its Q follows Hotelling's T²."""
    df = max(variance.df - q + 1, 1) if hotelling else variance.df
    F = Q / q * (df / variance.df if hotelling else 1)
    return Test(null, name, Q if name == "Q" else Q / q, q, df, float(log_f_tail(F, q, df)[0] / np.log(10)))
