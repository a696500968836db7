"""What becomes of estimated constraints that the data contradict."""

from dataclasses import dataclass

import numpy as np

from affinfer.estimators.update import Gaps
from affinfer.inference.joint import Test, compatibility_test
from affinfer.inference.variance import Variance
from affinfer.kernels.tails import log_f_tail

POLICIES = ("drop", "widen", "ignore")

_TAIL = 0.001
_GROSS = 1e-6
"""Constraints that disagree among themselves are averaged, which the data can then test, up to this p-value."""


@dataclass(frozen=True)
class Verdict:
    test: Test | None
    gaps: Gaps | None
    """The gaps to update with, or `None` where the constraints are dropped."""
    widening: float = 0.0
    """τ, where τK was added to Ω."""
    too_close: bool = False
    """The gaps are smaller than the data's own noise would make them."""
    at_odds: bool = False
    """The constraints contradict each other, and the test is of that."""


def judge(gaps: Gaps, noise_only: Gaps, variance: Variance, policy: str, doubt: float | None) -> Verdict:
    """Test the constraints, and then keep, widen or drop them.

    Too large a Q says that they describe another population or other units. Too small a gap says that they came
    from these very rows; that is judged on the data's noise alone, since a cautious Ω rightly makes Q small, as does
    an allowance for bias. `noise_only` is the gaps without such an allowance.
    """
    if gaps.internal is not None and len(gaps.internal) and policy == "drop":
        Q, q = float(gaps.internal @ gaps.internal), len(gaps.internal)
        log_p = float(log_f_tail(Q / q, q, np.inf)[0])
        if log_p < np.log(_GROSS):
            return Verdict(Test("the constraints", "Q", Q, q, np.inf, log_p / np.log(10)), None, at_odds=True)
    test = compatibility_test(gaps, variance, estimated=True)
    if test is None:
        return Verdict(test, gaps)
    bare = test if noise_only is gaps else compatibility_test(noise_only, variance, estimated=True)
    too_close = bare is not None and _too_close(noise_only, bare, variance)
    if policy == "drop" and (too_close or test.p_value < _TAIL):
        return Verdict(test, None, too_close=too_close)
    if policy == "ignore":
        return Verdict(test, gaps, too_close=too_close)
    # False constraints that pass the test do so by a Q that understates their error. Where that is a real
    # prospect, the excess of Q over q counts twice.
    excess = max(test.statistic / test.df, 1.0) ** (1 if doubt is None else 2)
    tau = _widening(gaps, target=gaps.statistic / excess) + (doubt or 0.0)
    return Verdict(test, gaps.widened(tau) if tau else gaps, tau, too_close)


def _too_close(gaps: Gaps, test: Test, variance: Variance) -> bool:
    against_data = np.sum(gaps.testable.value**2 / gaps.data_share) * test.statistic / (gaps.statistic or 1.0)
    return bool(log_f_tail(against_data / test.df, test.df, variance.df)[0] > np.log1p(-_TAIL))


def _widening(gaps: Gaps, target: float) -> float:
    """Solve Q(τ) = Σ z² / (1 + τh) = target. 1/Q is concave, so Newton's steps on it rise steadily to the root."""
    squares, share = gaps.testable.value**2, gaps.data_share
    tau = 0.0
    while (Q := float(np.sum(squares / (1 + tau * share)))) > target * (1 + 1e-12):
        tau += Q * (Q / target - 1) / float(np.sum(squares * share / (1 + tau * share) ** 2))
    return tau
