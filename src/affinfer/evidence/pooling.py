"""Weigh each outside study against the data, and pool those that survive with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from affinfer.arrays import Matrix
from affinfer.constraints.system import stack
from affinfer.constraints.value import FROM_PUBLISHED
from affinfer.estimators.base import Estimator, OutsideRows
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.update import Gaps, classical_root, compare
from affinfer.evidence.knowledge import Evidence
from affinfer.evidence.verdict import Verdict, contradiction, judge
from affinfer.kernels.linalg import compress, nonzero, row_norms, whitener
from affinfer.variance.base import Variance


@dataclass(frozen=True)
class Comparison:
    """One study, beside the data's own estimate of what it states."""

    study: Evidence
    seen: Estimates
    """The data's estimate of Aθ."""
    scale: float
    """The standard deviation of ε."""

    @property
    def error_root(self) -> Matrix:
        assert self.study.system.error_root is not None
        return self.study.system.error_root

    @cached_property
    def gaps(self) -> Gaps:
        return compare(self.seen, self.study.system.c, self.scale, self.error_root)

    def widened(self, widening: float) -> "Comparison":
        """Return the comparison with λK added to the study's error, in columns before the error's own."""
        if not widening:
            return self
        difference = np.sqrt(widening) * compress(classical_root(self.seen, self.scale).T).T
        system = replace(self.study.system, error_root=np.hstack([difference, self.error_root]))
        return replace(self, study=replace(self.study, system=system))

    def doubted(self, variance: Variance) -> Gaps:
        """Return the gaps with the study's least doubt, and with the data's noise at its reported level."""
        gaps = self.gaps
        if variance.n_units is not None:
            ratios = row_norms(variance.root(self.seen)) / nonzero(row_norms(classical_root(self.seen, self.scale)))
            design_effect = float(np.mean(ratios[ratios > 0] ** 2)) if ratios.any() else 1.0
            scale, only_noise = (
                self.scale * np.sqrt(design_effect),
                self.seen.outside is self.seen.bias_variance is None,
            )
            gaps = gaps.at_scale(scale) if only_noise else replace(self, scale=scale).gaps
        return gaps.widened(self.study.doubt) if self.study.doubt else gaps


@dataclass(frozen=True)
class StudyErrors:
    """How the errors of the studies' rows enter a pooled fit, so that two fits which share a study can be compared."""

    identity: tuple[bytes, ...]
    root: Matrix
    """Each row's error, over the last columns of `Estimates.outside`."""

    def shared_with(self, other: "StudyErrors") -> tuple[Matrix, Matrix] | None:
        """Return the rows that turn those columns, in each fit, into the same independent errors."""
        theirs = {digest: row for row, digest in enumerate(other.identity)}
        rows = [row for row, digest in enumerate(self.identity) if digest in theirs]
        mine, others = self.root[rows], other.root[[theirs[self.identity[row]] for row in rows]]
        if not mine.any():
            return None
        basis = whitener(mine)
        return basis @ mine, basis @ others


def judge_all(comparisons: Sequence[Comparison], variance: Variance) -> tuple[Verdict, ...]:
    """Give each study its own verdict.

    If those that survive contradict each other, the data cannot choose between them. Those under the policy
    "protect" are dropped first, and then, if the conflict remains, those under "drop".
    """
    verdicts = [judge(each.study, each.seen, each.gaps, variance) for each in comparisons]
    for policy in ("protect", "drop"):
        survivors = [at for at, verdict in enumerate(verdicts) if verdict.used]
        droppable = [at for at in survivors if comparisons[at].study.policy == policy]
        if len(survivors) > 1 and droppable:
            test = contradiction(joint_gaps([comparisons[at].widened(verdicts[at].widening) for at in survivors]))
            for at in droppable if test else ():
                verdicts[at] = Verdict(comparisons[at].study.name, test, used=False, at_odds=True)
    return tuple(verdicts)


def pool(
    estimator: Estimator, comparisons: Sequence[Comparison], verdicts: Sequence[Verdict]
) -> tuple[Estimator, StudyErrors | None]:
    """Return the estimator that trusts the studies as far as their verdicts allow."""
    used = [(each, verdict) for each, verdict in zip(comparisons, verdicts, strict=True) if verdict.used]
    if not used:
        return estimator, None
    widened = [each.widened(verdict.widening) for each, verdict in used]
    padded = (
        np.pad(each.error_root, ((0, 0), (wide.error_root.shape[1] - each.error_root.shape[1], 0)))
        for (each, _), wide in zip(used, widened, strict=True)
    )
    errors = StudyErrors(tuple(digest for each in widened for digest in each.study.identity), block_diag(*padded))
    system = stack([each.study.system for each in widened])
    assert system.error_root is not None
    published = all(each.study.learned_by == FROM_PUBLISHED for each in widened)
    return estimator.pooled(
        OutsideRows(system.A, system.c, system.error_root, partial(joint_gaps, widened), published)
    ), errors


def joint_gaps(comparisons: Sequence[Comparison]) -> Gaps:
    if len(comparisons) == 1:
        return comparisons[0].gaps
    system, seen = stack([each.study.system for each in comparisons]), [each.seen for each in comparisons]
    return compare(Estimates.stacked(seen), system.c, comparisons[0].scale, system.error_root)
