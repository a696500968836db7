"""Tests of several equations at once."""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Mask
from affinfer.display.text import format_number, format_p
from affinfer.errors import InputError
from affinfer.estimators.update import Gaps
from affinfer.kernels.linalg import row_norms, whitener
from affinfer.kernels.tails import log_f_tail
from affinfer.variance.base import Variance

ROWS_FOR_EACH_EQUATION = 10
"""With fewer rows or clusters for each equation, a robust covariance is too noisy to invert. Wald's test at 5% of 20
true equations in 100 rows, with HC1, rejects 0.30 of the time. Rao and Scott's correction rejects 0.05."""
_CAUTIOUS_ROWS = 20
"""The same, for a test that decides whether constraints are used, or whose noise has heavy tails. With 20 true
equations in 200 rows, Wald's test at 5% still rejects 0.15 of the time, and Rao and Scott's 0.06."""


@dataclass(frozen=True)
class Test:
    """A joint test of `df` equations."""

    __test__ = False  # Not one of pytest's, in users' test suites.

    null: str
    name: str
    """What `statistic` is: F; Q, of which Q/df is referred to F; max |t|; or chi-bar-square."""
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
    """Test that the gaps are zero. Where the default variance has two forms, the larger p-value is given."""
    q = len(gaps.testable.value)
    if q == 1 and (variance.df_varies or variance.tails):
        errors = variance.errors(gaps.testable)
        F, df = float((gaps.testable.value[0] / errors.std_error[0]) ** 2), float(np.ravel(errors.df)[0])
        if not np.isnan(F):
            test = _referred_to_f(null, "F", F, q, df)
            tail = variance.tails(gaps.testable)[0] if variance.tails else -np.inf
            return replace(test, log10_p=max(test.log10_p, float(tail / np.log(10))))
    if variance.clustered:
        statistic, df = _robust_statistic(gaps, variance), variance.joint_df(gaps.testable.weights)
        if statistic is None or df <= q - 1:
            raise InputError(
                f"{variance.n_units:,} clusters cannot support a test of these {q:,} equations, or some rest on a "
                "single cluster. Test fewer at once, or use test_group."
            )
        test = hotelling(null, statistic, q, df)
        if variance.floor and (least := _robust_statistic(gaps, variance.floor)) is not None:
            other = _referred_to_f(null, "F", least, q, variance.floor.df)
            test = other if other.log10_p > test.log10_p else test
        # Stata reports Wald's F itself, and clubSandwich the multiple of it that follows the F distribution.
        return test if variance.df_varies else replace(test, statistic=statistic / q)
    test = _referred_to_f(null, "F", _statistic(gaps, variance, cautious=heavy_tails), q, variance.df)
    if variance.df_varies and (df := variance.joint_df(gaps.testable.weights)) > q:
        robust = _robust_statistic(gaps, variance)
        if robust is not None and (other := hotelling(null, robust, q, df)).log10_p > test.log10_p:
            return other
    return test


def compatibility_test(gaps: Gaps, variance: Variance, *, estimated: bool) -> Test | None:
    """Test constraints against the data, or return `None` if the data can say nothing about them."""
    q = len(gaps.testable.value)
    if not q:
        return None
    return _referred_to_f(
        "the constraints", "Q" if estimated else "F", _statistic(gaps, variance, cautious=True), q, variance.df
    )


def _statistic(gaps: Gaps, variance: Variance, *, cautious: bool) -> float:
    """Return Wald's Q under this variance, or Rao and Scott's stand-in where the rows are too few for it."""
    if variance.n_units is None:
        return gaps.statistic
    enough = variance.n_units >= (_CAUTIOUS_ROWS if cautious else ROWS_FOR_EACH_EQUATION) * len(gaps.testable.value)
    robust = _robust_statistic(gaps, variance) if enough else None
    if robust is None:  # Rao and Scott's correction: divide by the mean design effect.
        effects = row_norms(variance.root(gaps.testable)) ** 2
        robust = gaps.statistic / float(np.mean(np.where(_lacks_variance(gaps, variance), 1.0, effects)) or 1.0)
    if variance.floor and (least := _robust_statistic(gaps, variance.floor)) is not None:
        robust = min(robust, least)
    return min(robust, gaps.statistic) if variance.df_varies and not variance.clustered else robust


def _lacks_variance(gaps: Gaps, variance: Variance) -> Mask | bool:
    """Mark the gaps that rest on single clusters, and so have no variance."""
    return variance.clustered and np.isnan(variance.std_errors(gaps.testable))


def _robust_statistic(gaps: Gaps, variance: Variance) -> float | None:
    """Return Wald's Q, or `None` if the robust covariance is singular."""
    if np.any(_lacks_variance(gaps, variance)):
        return None
    basis = whitener(variance.root(gaps.testable))
    if len(basis) < len(gaps.testable.value) or len(basis) >= (variance.n_units or 0):
        return None
    return float(np.sum((basis @ gaps.testable.value) ** 2))


def hotelling(null: str, Q: float, q: int, df: float) -> Test:
    """A robust covariance is like a sample covariance on df degrees of freedom, so its Q follows Hotelling's T²."""
    return _referred_to_f(null, "F", Q * (1 - (q - 1) / df), q, df - q + 1)


def _referred_to_f(null: str, name: str, Q: float, q: int, df: float) -> Test:
    return Test(null, name, Q if name == "Q" else Q / q, q, df, float(log_f_tail(Q / q, q, df)[0] / np.log(10)))
