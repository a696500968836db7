"""Each outside study's verdict: whether these data contradict it, and by how much its error must be widened."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.update import Gaps, compare
from affinfer.evidence.knowledge import Evidence
from affinfer.inference.joint import Test, compatibility_test
from affinfer.kernels.linalg import nonzero
from affinfer.kernels.tails import log_f_tail
from affinfer.variance.base import Variance

CONFLICT = 0.001
"""The p-value below which a study is said to be contradicted, and so the chance of dropping a sound one by each
test. Widening alone is not enough: where one of five effects is off by eight standard errors, its pooled 95%
interval covers 0.87, against 0.95."""
REVERSED = float(ndtri(CONFLICT))
"""The z-score of the data along a study's effects below which its signs look reversed."""
UNTESTED = "these data allow no test"
_GROSS = 1e-6
"""Studies that contradict each other at this p-value are dropped. Milder differences are averaged, and the data then
test the average. Where one of two precise studies is off by 1.5 of the data's standard errors, pooled 95% intervals
cover 0.81 with this check, and 0.60 without."""


@dataclass(frozen=True)
class Verdict:
    """What these data make of one outside study."""

    name: str
    test: Test | None
    """Of the study against these data, where they can test it."""
    used: bool = True
    """Whether the pooled estimates draw on it."""
    widening: float = 0.0
    """λ, where λK was added to its covariance for the pooled estimates."""
    too_close: bool = False
    """The gaps are smaller than the data's own noise would make them."""
    at_odds: bool = False
    """Its constraints contradict each other, another study's or the exact ones, and the test is of that."""
    reversed: bool = False
    """These data point the other way."""

    @property
    def finding(self) -> str:
        """The test and its meaning, in words."""
        if self.test is None:
            return UNTESTED
        if self.at_odds:
            finding = "they contradict each other or the exact constraints, whatever the data"
        elif self.too_close:
            finding = "too close for an independent study; they may come from these very rows"
        elif self.reversed:
            finding = "the signs look reversed; check which allele or level the other study counted"
        elif self.test.p_value < CONFLICT:
            finding = "the effects differ from these data's, as they may in another population or other units"
        elif self.test.p_value < 0.05:
            finding = "some tension with the data"
        else:
            finding = "no conflict found, which is not replication"
        return f"{self.test.result}: {finding}"


def judge(study: Evidence, seen: Estimates, gaps: Gaps, variance: Variance) -> Verdict:
    """Test a study against `seen`, the data's estimate of Aθ, and then keep, widen or drop it.

    Too large a Q says that it describes another population or other units. Too small a gap says that it came from
    these very rows. That is judged on the data's noise alone, since a generous Ω or a bias variance rightly makes Q
    small.
    """
    droppable = study.policy in ("drop", "protect")
    if droppable and (internal := contradiction(gaps)):
        return Verdict(study.name, internal, used=False, at_odds=True)
    test = compatibility_test(gaps, variance, estimated=True)
    if test is None:
        return Verdict(study.name, None)
    noise_only, bare = gaps, test
    if seen.bias_variance is not None:
        noise_only = compare(replace(seen, bias_variance=None), study.system.c, gaps.scale, study.system.error_root)
        bare = compatibility_test(noise_only, variance, estimated=True) or test
    too_close = _too_close(noise_only, bare, variance)
    opposed = study.learned_by is not None and _reversed(study, seen, variance)
    verdict = partial(Verdict, study.name, test, too_close=too_close, reversed=opposed)
    if droppable and (too_close or opposed or test.p_value < CONFLICT):
        return verdict(used=False)
    if study.policy == "ignore":
        return verdict()
    # Widening aims at Q = q (Paule and Mandel). A robust test has its own Q, so the aim is scaled to the classical one.
    target = gaps.statistic / max(test.statistic / test.df, 1.0)
    return verdict(widening=max(float(widening(gaps, target)[0]), study.doubt))


def contradiction(gaps: Gaps) -> Test | None:
    """Return the test of constraints against each other, if they fail it grossly."""
    if gaps.internal is None or not len(gaps.internal):
        return None
    Q, q = float(gaps.internal @ gaps.internal), len(gaps.internal)
    log_p = float(log_f_tail(Q / q, q, np.inf)[0])
    return Test("the constraints", "Q", Q, q, np.inf, log_p / np.log(10)) if log_p < np.log(_GROSS) else None


def _too_close(gaps: Gaps, test: Test, variance: Variance) -> bool:
    against_data = np.sum(gaps.testable.value**2 / gaps.data_share) * test.statistic / (gaps.statistic or 1.0)
    return bool(log_f_tail(against_data / test.df, test.df, variance.df)[0] > np.log1p(-CONFLICT))


def _reversed(study: Evidence, seen: Estimates, variance: Variance) -> bool:
    """Whether the data's estimates, summed with the weights c/se², are significantly below zero."""
    errors = variance.std_errors(seen)
    weights = np.where(seen.identified & (errors > 0), study.system.c / nonzero(errors) ** 2, 0.0)
    along = seen.combine(weights[None])
    return bool(along.value[0] < REVERSED * variance.std_errors(along)[0])


def widening(gaps: Gaps, target: float, leaving_out: Matrix | None = None) -> Vector:
    """Return the λ at which Q(λ) = Σ gap² / (1 + λ·data_share) falls to `target`, or zero if it is already below.

    With `leaving_out` there is a λ for each of its rows, from the gaps less their fit by a multiple of that row.
    1/Q is concave, so Newton's steps on it rise steadily to the root.
    """
    g, share = gaps.testable.value, gaps.data_share
    rows = np.zeros((1, len(g))) if leaving_out is None else leaving_out
    found, unsettled = np.zeros(len(rows)), np.arange(len(rows))
    while len(unsettled):
        b, weights = rows[unsettled], 1 / (1 + np.outer(found[unsettled], share))
        residuals = g - b * ((b * weights) @ g / nonzero(np.vecdot(b * weights, b)))[:, None]
        Q, falling = np.vecdot(residuals**2, weights), (residuals * weights) ** 2 @ share
        high = target * (1 + 1e-10) < Q
        unsettled = unsettled[high]
        found[unsettled] += Q[high] * (Q[high] / target - 1) / falling[high]
    return found
