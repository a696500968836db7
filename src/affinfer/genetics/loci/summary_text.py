"""What the other studies did for a cohort, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from affinfer.errors import counted
from affinfer.genetics.loci.null_models import Oversampling
from affinfer.genetics.loci.replication import Replication
from affinfer.genetics.loci.scores import Scores
from affinfer.genetics.other_studies.gwas_fit import FittedGwas
from affinfer.inference.intervals import Inference
from affinfer.model.result import Fit


def borrowing_facts(
    fit: Fit, effects: Inference, replications: Sequence[Replication], scores: Scores, oversampling: Oversampling | None
) -> Iterator[tuple[str, str]]:
    for each, verdict in zip(replications, fit.verdicts, strict=False):
        yield from study_facts(each.study)
        yield "Units", units_text(each)
        yield "Agreement", verdict.finding
        if each.compared:
            yield "Transfer", transfer_text(each)
    for verdict in fit.verdicts[len(replications) :]:
        yield "Agreement", f"{verdict.name}: {verdict.finding}"
    yield from score_facts(scores, oversampling)
    if fit.pooled:
        yield (
            "Constraints",
            "the other studies' effects: protected, so the intervals hold whatever an independent study says",
        )
    else:
        yield (
            "Constraints",
            "the other studies' effects: pooled, so the intervals hold only on average over the variants",
        )
    if np.isfinite(ratio := length_ratio(effects)):
        yield (
            "Gain",
            f"intervals {abs(1 - ratio):.0%} {'shorter' if ratio <= 1 else 'longer'} than from this cohort alone",
        )


def study_facts(study: FittedGwas) -> Iterator[tuple[str, str]]:
    ld = f"the LD of {study.panel.name or 'this cohort'} ({study.panel.ld.n:,} people)"
    yield "GWAS", f"{study.gwas.description}; fitted in {counted(study.n_blocks, 'block')} on {ld}"
    yield "Alleles", study.gwas.match.note
    yield "Overlap", str(study.overlap)


def score_facts(scores: Scores, oversampling: Oversampling | None) -> Iterator[tuple[str, str]]:
    for score in scores.each:
        slope = f"; the trait's slope on it is {score.slope:.3g} (standard error {score.std_error:.2g})"
        yield "Score", f"{score.name} explains {score.r_squared:.1%} of the covariate-adjusted variance{slope}"
    if len(scores.each) > 1:
        yield "Score", f"together they explain {scores.r_squared:.1%}"
    if oversampling is not None:
        used = "was adjusted for, and its effect on their scale taken out again"
        unused = "was not adjusted for, since that costs power where cases were oversampled, as they may have been here"
        unknown = "was not adjusted for, as it is too weak, or on too few chromosomes, to show that this would help"
        how = used if oversampling.score_helps else unused if oversampling.std_error < 0.5 else unknown
        yield "Log odds", f"are given the covariates and not the score, as a GWAS's are. The score {how}"


def units_text(each: Replication) -> str:
    if each.study.log_odds:
        if np.isclose(each.study.trait_sd, each.study.gwas.trait_sd, rtol=0.03):
            return "the GWAS's log odds were taken as they are"
        return "the GWAS's effects were turned into log odds through its z-scores and its effective size"
    factor = each.study.trait_sd / each.study.gwas.trait_sd
    how = f"multiplied by {factor:.3g}" if np.isfinite(factor) else "made from its z-scores"
    return f"the GWAS's effects were {how}, as if its trait varied as much as this cohort's"


def transfer_text(each: Replication) -> str:
    return (
        f"the sign is the GWAS's for {each.same_sign:,} of {counted(each.compared, 'variant')}, with p < 0.05 for "
        f"{each.replicated:,}; this cohort's slope on the GWAS is {each.slope:.2f} (standard error "
        f"{each.slope_error:.2f}). With the same causal effects, {each.expected:,.0f} and "
        f"{each.expected_slope:.2f} would be expected"
    )


def length_ratio(effects: Inference) -> float:
    """Return the mean of the intervals' lengths, each over that from the cohort alone."""
    assert effects.alone is not None
    own = effects.alone.conf_high - effects.alone.conf_low
    known = np.isfinite(own + effects.std_error) & (own > 0)
    return float(np.mean((effects.conf_high - effects.conf_low)[known] / own[known])) if known.any() else np.nan
