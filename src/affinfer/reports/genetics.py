"""What `constrain` prints, and the report of `associate`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from affinfer.display import summary
from affinfer.display.text import format_number, format_p, printable
from affinfer.errors import InputError, counted
from affinfer.reports.content import Report, ReportTable, Section, TableColumns, fit_record
from affinfer.reports.loci import with_loci

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from affinfer.constraints.api import Constraints
    from affinfer.genetics.result import Association
    from affinfer.genetics.validation import Validation
    from affinfer.inference.intervals import Inference

_MOST_NAMED = 30  # Up to this many constraints are named along the plot's axis.


def constraints_summary(constraints: "Constraints") -> summary.Summary:
    source = constraints.source
    facts = {
        "Source": f"{source['method']}, {source['genotypes']}, {counted(source['n_obs'], 'sample')}",
        "Outcome": source.get("outcome"),
        "Relatedness": source.get("relatedness"),
    }
    columns = _trait_columns(source)
    return summary.Summary(
        f"{counted(len(constraints), 'estimated constraint')} on {counted(constraints.A.shape[1], 'variant')}",
        tuple((label, text) for label, text in facts.items() if text),
        tables=(summary.TextTable(tuple(columns), list(zip(*columns.values(), strict=True))),),
    )


def association_report(result: "Association", level: float, *, validate: bool) -> Report:
    """`validate` adds a joint fit's cross-validated errors, which take five more fits."""
    fit, origin = result.fit, result.origin
    essential = ("effect_allele", *["odds_ratio"] * result.in_log_odds)
    table = ReportTable(
        "coefficients", result.variant_effects(level=level), result.variant_columns(level=level), essential
    )
    record = fit_record(fit) | {"relatedness": result.adjustment.kind, "n_variants": len(result.variants)}
    if result.adjustment.kind == "kinship":
        record["background_heritability"] = result.model.heritability
    sections = []
    if fit.alone is not None and result.scores is None:
        validation = _validation(result) if validate else None
        record["cross_validation"] = validation and asdict(validation)
        sections += [*_hits(table), _gain(result, table.inference, validation), *_compatibility(result)]
    for columns in filter(None, map(_trait_columns, origin.sources)):
        text = "Each that has variants gave one constraint. Standard errors are in brackets."
        sections.append(Section("Auxiliary traits", text, columns=columns))
    if origin.match is not None:
        record["allele_matching"] = counts = origin.match.counts
        text = "What became of the other study's variants. Swapped ones were turned to count this cohort's allele."
        sections.append(
            Section("Allele matching", text, columns={"alleles": list(counts), "variants": list(counts.values())})
        )
    report = Report(result.summary(level=level), record, (table,), tuple(sections), headline=_headline(table))
    return report if result.scores is None else with_loci(report, result)


def _headline(table: ReportTable) -> str:
    holm, alpha = table.holm, 1 - table.inference.level
    text = table.significance(~np.isnan(holm.log10_p), "variant")
    if holm.alone is None:
        return f"{text}."
    return f"{text} ({np.count_nonzero(holm.alone.p_value < alpha):,} on this cohort’s data alone)."


def _trait_columns(source: Mapping[str, Any]) -> dict[str, list[str]]:
    """The source may have been edited by hand, so whatever is not as expected is passed over."""
    listed = source.get("traits")
    traits = [trait for trait in listed if isinstance(trait, dict)] if isinstance(listed, list) else []

    def estimate(trait: Mapping[str, Any], key: str) -> str:
        value, error = trait.get(key), trait.get(f"{key}_se")
        return (
            ""
            if not isinstance(value, float)
            else f"{value:.2f}" + (f" ({error:.2f})" if isinstance(error, float) else "")
        )

    columns = {
        "trait": [str(trait.get("name", "")) for trait in traits],
        "variants": [str(trait.get("variants", "")) for trait in traits],
        "heritability": [estimate(trait, "heritability") for trait in traits],
        "genetic correlation": [estimate(trait, "correlation") for trait in traits],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _hits(table: ReportTable) -> Iterator[Section]:
    holm, alpha = table.holm, 1 - table.inference.level
    hits = [j for j in np.argsort(holm.log10_p, kind="stable") if holm.p_value[j] < alpha]
    if not hits or holm.alone is None:
        return
    columns: dict[str, Any] = {
        "variant": [holm.terms[j] for j in hits],
        "effect allele": [table.extra["effect_allele"][j] for j in hits],
        "estimate": holm.estimate[hits].tolist(),
        "p Holm": [format_p(holm.log10_p[j]) for j in hits],
        "p Holm, these data alone": [format_p(holm.alone.log10_p[j]) for j in hits],
    }
    if "auxiliary_traits" in table.extra:
        columns["auxiliary trait"] = [table.extra["auxiliary_traits"][j] for j in hits]
    text = "These are significant after Holm’s correction. " + (
        "They hold whatever the other study says."
        if holm.pooled
        else "Those that are not so on these data alone rest on the other study, and are not replications."
    )
    yield Section("Hits", text, columns=columns)


def _validation(result: "Association") -> "Validation | None":
    try:
        return result.cross_validate()
    except InputError:  # Four fifths of the people are too few for this fit.
        return None


def _gain(result: "Association", effects: "Inference", validation: "Validation | None") -> Section:
    assert effects.alone is not None
    lengths = np.array([source.conf_high - source.conf_low for source in (effects, effects.alone)])
    lengths = lengths[:, np.isfinite(lengths).all(axis=0)]
    rows = {"Mean interval length": lengths.mean(axis=1)} if lengths.size else {}
    bare = {"Mean interval length": ""}
    text = "" if result.fit.constraints_used else "The constraints were dropped from the pooled estimates. "
    if validation is None:
        text += "There are too few people to cross-validate."
    else:
        measure = "Five-fold cross-validated squared error"
        rows[measure] = np.array([validation.with_constraints, validation.without_constraints])
        bare[measure] = format_number(validation.covariates_alone)
        text += (
            "The error is that of predicting held-out people from their variants and covariates, by the pooled "
            f"estimates. The change has a standard error of {format_number(validation.std_error)}. The variants help "
            "prediction only if the error is below that of the covariates alone."
        )
    columns: TableColumns = {
        "measure": list(rows),
        "with constraints": [float(mine) for mine, _ in rows.values()],
        "these data alone": [float(alone) for _, alone in rows.values()],
        "change": [f"{mine / alone - 1:+.1%}" if alone else "" for mine, alone in rows.values()],
        "covariates alone": [bare[measure] for measure in rows],
    }
    return Section("What the constraints bought", text, columns=columns)


def _compatibility(result: "Association") -> Iterator[Section]:
    discrepancies = result.fit.discrepancies
    if discrepancies is None or np.isnan(discrepancies.statistic).all():
        return
    text = (
        "Each point is the gap between what a constraint says and what these data say, in standard errors. If the two "
        "studies share their effects, about 95% of the points fall in the band. Agreement is not replication."
    )
    test = result.fit.compatibility
    facts = () if test is None else (("Joint test", test.result),)
    yield Section("Do the constraints agree with these data?", text, facts, partial(_draw_discrepancies, discrepancies))


def _draw_discrepancies(discrepancies: "Inference", ax: "Axes") -> None:
    from affinfer.display.plots import BLUE, ORANGE

    order = np.flatnonzero(np.isfinite(discrepancies.statistic))
    z, places, edge = discrepancies.statistic[order], np.arange(1, len(order) + 1), ndtri(0.975)
    far = np.abs(z) > ndtri(1 - 0.025 / len(z))
    ax.axhspan(-edge, edge, color="#eceff2", zorder=0)
    ax.axhline(0, color="#333333", linewidth=0.8, zorder=1)
    ax.scatter(places, z, s=28 if len(z) <= 100 else 8, c=np.where(far, ORANGE, BLUE), zorder=2)
    limit = max(3.5, 1.15 * np.abs(z).max())
    ax.set(ylim=(-limit, limit), xlim=(0.4, len(z) + 0.6), ylabel="Constraint less these data, in standard errors")
    names = [printable(discrepancies.terms[j])[:24] for j in order]
    if len(z) <= _MOST_NAMED:
        ax.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
        return
    ax.set_xlabel("Constraints, in the order of the variants")
    for j in np.argsort(-np.abs(z))[: min(far.sum(), 5)]:
        ax.annotate(names[j], (places[j], z[j]), (4, 3), textcoords="offset points", fontsize=8, parse_math=False)
