"""The report of `associate` with a GWAS or published scores. It leads with which loci transfer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from affinfer.arrays import Indices
from affinfer.display.text import printable
from affinfer.errors import counted, listing
from affinfer.genetics.loci.summary_text import length_ratio, units_text
from affinfer.inference.multiplicity import adjusted
from affinfer.reports.content import Report, ReportTable, Section
from affinfer.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from affinfer.genetics.loci.replication import Replication
    from affinfer.genetics.result import Association

_TOP_LOCI = 15  # The loci in the forest plot.
_PROMISES = (
    "“Cohort alone” uses nothing from outside. “Protected” is the same cohort’s evidence, sharpened by the other "
    "study: it holds for each variant whatever that study says, so it is the result to report and can count as "
    "replication. “Pooled” also trusts the other study. It is the best guess, but is right only on average over the "
    "variants, and is not this cohort’s own finding."
)


def with_loci(report: Report, result: "Association") -> Report:
    """Add to a plain report of the variants' effects."""
    assert result.scores is not None
    percent = f"{100 * report.tables[0].inference.level:g}%"
    on_page = (
        *("term", "chromosome", "position", "effect_allele", "frequency", "frequency_gwas"),
        *("estimate", f"{percent} low", f"{percent} high", "odds_ratio", "p", "p Holm"),
        *("estimate alone", "estimate pooled", "estimate_gwas", "p_difference"),
    )
    table = replace(report.tables[0], title="Every variant, along the genome", on_page=on_page, in_order=True)
    forest = Section("The strongest loci", _PROMISES, figure=partial(_forest, result, table), file="coefficients")
    lead = [*(_transfer(result, table, number) for number in range(len(result.replications))), forest]
    methods = methods_paragraph(result, table.inference.level)
    record = {
        "n_loci": int(result.loci.max()) + 1,
        "score_r_squared": result.scores.r_squared,
        "scores": [vars(score) for score in result.scores.each],
        "gwas": [
            _record(each, verdict.reversed)
            for each, verdict in zip(result.replications, result.fit.verdicts, strict=False)
        ],
        "methods": methods,
    }
    return replace(
        report,
        record={**report.record, **record},
        tables=(table,),
        lead=tuple(lead),
        sections=(_scores(result), Section("Methods, for a paper", methods), *report.sections),
        headline=" ".join([*_headlines(result), str(report.headline)]),
        files={"weights.txt": result.weights_text},
    )


def _headlines(result: "Association") -> Iterator[str]:
    for each, verdict in zip(result.replications, result.fit.verdicts, strict=False):
        if verdict.reversed:
            yield f"The signs of {each.name} look reversed: check which allele its effects count."
        elif each.compared:
            yield (
                f"{each.replicated:,} of {counted(each.compared, 'variant')} of {each.name} replicate here, where "
                f"{each.expected:,.0f} would if the causal effects were the same."
            )


def _transfer(result: "Association", table: ReportTable, number: int) -> Section:
    each, verdict, several = result.replications[number], result.fit.verdicts[number], len(result.replications) > 1
    differs = 10 ** adjusted(each.log10_p_difference, "holm") < 1 - table.inference.level
    same = "expected if the causal effects were the same"
    facts = (
        (
            "Slope on the GWAS",
            f"{each.slope:.2f} (standard error {each.slope_error:.2f}); {each.expected_slope:.2f} {same}",
        ),
        ("Same sign", f"{each.same_sign:,} of {each.compared:,}"),
        ("Replicate at p < 0.05", f"{each.replicated:,} of {each.compared:,}; {each.expected:,.0f} {same}"),
        ("Differ after Holm’s correction", listing(np.array(table.inference.terms)[differs], 12) or "none"),
        ("Any difference", verdict.finding),
        ("Units", units_text(each)),
    )

    def draw(ax: "Axes") -> None:
        from affinfer.display.transfer_plots import scatter_plot

        own = table.inference if result.fit.pooled else table.inference.alone or table.inference
        scatter_plot(own, each.estimate, differs, each.slope, each.name, result.units, ax)

    text = (
        "A variant’s effect can differ because the causal effect does, or because it tags that effect less well here. "
        "The expected figures allow for this cohort’s LD, frequencies and size, and for the winner’s curse. They run "
        "a little high across ancestries if causal variants are missing from the genotypes."
    )
    title = "Which loci transfer" + f" from {each.name}" * several + "?"
    return Section(title, text, facts, draw, file="transfer" + f"_{number + 1}" * bool(number))


def _strongest_loci(result: "Association", table: ReportTable) -> Indices:
    """Return the most significant row of each of the top loci."""
    log10_p = table.inference.log10_p
    order = np.argsort(log10_p, kind="stable")[: np.sum(~np.isnan(log10_p))]
    return order[np.sort(np.unique(result.loci[order], return_index=True)[1])][:_TOP_LOCI]


def _forest(result: "Association", table: ReportTable, ax: "Axes") -> None:
    from affinfer.display.plots import short
    from affinfer.display.transfer_plots import forest_plot

    rows, variants = _strongest_loci(result, table), result.variants
    labels = [f"{short(variants.name[j])} ({short(variants.effect_allele[j])})" for j in rows]
    forest_plot(table.inference, rows, labels, result.units, ax)


def _scores(result: "Association") -> Section:
    assert result.scores is not None
    each = result.scores.each
    text = (
        f"weights.txt holds {counted(int(np.count_nonzero(result.scores.weights)), 'weight')}. That score explains "
        f"{result.scores.r_squared:.1%} of this cohort's variance after adjustment for the covariates. "
    )
    if len(each) > 1:
        text += "This cohort set each study’s share."
    elif any(one.study.overlap.people for one in result.replications):
        text += "This cohort’s own part in the GWAS was taken out first."
    else:
        text += "This cohort’s trait played no part in it."
    columns = {
        "score": [printable(score.name) for score in each],
        "r² in this cohort": [score.r_squared for score in each],
        "slope of the trait": [score.slope for score in each],
        "std error": [score.std_error for score in each],
    }
    return Section("The polygenic score", text, columns=columns)


def _record(each: "Replication", is_reversed: bool) -> dict[str, Any]:
    names = ("name", "compared", "same_sign", "replicated", "expected", "slope", "slope_error", "expected_slope")
    return {name: getattr(each, name) for name in names} | {
        "p_no_difference": each.test and each.test.p_value,
        "reversed": is_reversed,
        "overlap": vars(each.study.overlap),
    }


def methods_paragraph(result: "Association", level: float) -> str:
    assert result.scores is not None
    cohort, effects = result.model.cohort, result.variant_effects(level=level)
    sentences = [
        f"We estimated the effects of {counted(len(effects), 'variant')} on {cohort.trait} in {cohort.n:,} people "
        f"with affinfer {__version__}."
    ]
    for study in (each.study for each in result.replications):
        rule, ld = study.gwas.study, study.panel.name or "the cohort"
        sentences.append(
            f"Summary statistics from {study.gwas.name} ({study.stated_size:,.0f} people) were fitted over the whole "
            f"genome by Bayesian regression with a sparse mixture prior, in {counted(study.n_blocks, 'block')} of LD "
            f"from {ld} ({study.panel.ld.n:,} people)."
        )
        if study.overlap.people:
            sentences.append(f"The contribution of {study.overlap.people:,.0f} people in both studies was removed.")
        if not study.log_odds:
            sentences.append("Its effects were rescaled so that its trait had the cohort’s standard deviation.")
        if cohort.extracted is None:
            sentences.append(
                f"Its signals were chosen by stepwise conditional analysis at p < {rule.p_threshold:g}, with r² "
                f"under {rule.r2:g} within {rule.kb:g} kb."
            )
    sentences += _model_sentences(result)
    if result.fit.pooled:
        sentences.append(
            f"P-values and {100 * level:g}% confidence intervals divide the type I error between the two tails by a "
            "prior from the outside data (Pratt, 1963; Yu and Hoff, 2018), and are valid for each variant whether or "
            f"not its effect is shared. The intervals were {length_ratio(effects):.2f} times as long as those from "
            "the cohort alone."
        )
    if result.fit.options.on_conflict == "ignore" and result.replications:
        sentences.append("Estimates were pooled with the GWAS’s by inverse-variance weighting.")
    else:
        sentences.append("Pooled estimates are posterior means under an empirical Bayes model of how effects transfer.")
    return " ".join([*sentences, "Multiple tests were corrected by Holm’s method."])


def _model_sentences(result: "Association") -> Iterator[str]:
    assert result.scores is not None
    disease, adjusted_for = result.oversampling, list(result.model.cohort.covariate_names)
    model = "logistic regression with Firth’s penalty" if disease else "linear regression"
    if disease is None or disease.score_helps:
        names = listing((score.name for score in result.scores.each), 20)
        adjusted_for.append(f"{'and ' * bool(adjusted_for)}the other chromosomes’ polygenic score from {names}")
    yield f"Each locus was fitted by {model}{', adjusted for ' * bool(adjusted_for)}{', '.join(adjusted_for)}."
    if result.model.kinship:
        how = "by marginal quasi-likelihood" if disease else "by REML"
        yield f"Relatedness entered through a mixed model, fitted {how}, with {result.adjustment.structure.relatives}."
        if raised := round(result.model.mixed.errors_raised_by, 2):
            yield f"Standard errors were raised by {raised:.0%}, for likeness of close relatives beyond that kinship."
    if disease and disease.score_helps:
        yield "Log odds were rescaled to be marginal over the score."
