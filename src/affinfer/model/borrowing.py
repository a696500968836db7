"""From a fit of the data alone to one that borrows from other studies."""

from dataclasses import replace
from functools import partial

from affinfer.constraints.value import FROM_MARGINAL
from affinfer.errors import InputError
from affinfer.estimators.update import has_covariance
from affinfer.evidence.knowledge import Evidence, Knowledge
from affinfer.evidence.pooling import Comparison, joint_gaps, judge_all, pool
from affinfer.evidence.priors import GapPriors
from affinfer.evidence.verdict import Verdict
from affinfer.inference.joint import compatibility_test
from affinfer.model.companions import Borrower, F, borrowed
from affinfer.model.fitted import Agreement, Fitted


def borrow(alone: F, knowledge: Knowledge) -> F:
    """Judge each study, and pool the data with those that are trusted.

    The others only give priors for protected intervals. The fit that pools them too is kept as a companion.
    """
    assert knowledge.estimated is not None
    focused = alone.focused(knowledge.estimated.A[:, alone.layout.kept])
    comparisons = [_compared(focused, study.on(alone.layout.kept)) for study in knowledge.evidence]
    if alone.stands_alone:
        verdicts = judge_all(comparisons, focused.variance)
        test = verdicts[0].test
        if len(verdicts) > 1:
            test = compatibility_test(joint_gaps(comparisons), focused.variance, estimated=True)
    else:  # σ was estimated from the gaps, so they cannot be tested as well.
        verdicts, test = tuple(Verdict(study.name, None) for study in knowledge.evidence), None
    agreement = Agreement(verdicts, test, partial(alone.gaps_from, knowledge.estimated))

    estimator, errors = pool(alone.estimator, comparisons, verdicts)
    pooled = Borrower(estimator, alone.variance, errors)
    trusted = [at for at, study in enumerate(knowledge.evidence) if study.policy != "protect"]
    if len(trusted) == len(comparisons):
        return borrowed(alone, knowledge, agreement, pooled, None)
    estimator, errors = pool(alone.estimator, [comparisons[at] for at in trusted], [verdicts[at] for at in trusted])
    untrusted = [
        replace(each, seen=estimator.estimate(each.study.system.A)) if errors else each
        for each, verdict in zip(comparisons, verdicts, strict=True)
        if each.study.policy == "protect" and _independent(each.study, verdict, alone)
    ]
    priors = GapPriors([each.doubted(focused.variance) for each in untrusted])
    return borrowed(alone, knowledge, agreement, pooled, Borrower(estimator, alone.variance, errors, priors))


def _independent(study: Evidence, verdict: Verdict, alone: Fitted) -> bool:
    """Only a study whose error is independent of the fit's can give it a prior.

    Marginal z-scores are read through the rows' own correlations. Least squares and the sparse methods take those as
    given, but the methods that are told the rows' distribution count them as noise.
    """
    random_design = bool(alone.method_entry.needs)
    return not verdict.too_close and not (study.learned_by == FROM_MARGINAL and random_design)


def _compared(fit: Fitted, study: Evidence) -> Comparison:
    noise, seen = fit.estimator.noise, fit.estimator.estimate(study.system.A)
    if not (noise.joint and has_covariance(noise, seen)):
        raise InputError(
            f"Estimated constraints are weighed against the covariance of the estimates, which this {fit.method} "
            "fit cannot give. Give exact constraints, or use another method."
        )
    return Comparison(study, seen, noise.scale)
