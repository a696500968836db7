"""`affinfer associate`: the effects of variants in a target cohort."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from affinfer.cli.cohort import FamilyOption, FilterFlags, GenotypeFlags, SampleFlags, ScoresOption, refuse_unused
from affinfer.cli.groups import Invocation
from affinfer.cli.gwas import ClumpFlags, GwasFlags
from affinfer.cli.options import ModelFlags, OutputFlags, Scheduler
from affinfer.errors import InputError


@dataclass(frozen=True)
class GeneticModelFlags(ModelFlags):
    family: FamilyOption = "auto"


def associate(
    genotypes: GenotypeFlags,
    samples: SampleFlags,
    *,
    outside: GwasFlags,
    score: ScoresOption = None,
    constraints: Annotated[
        list[Path] | None, Option(metavar="FILE.json", help="From `affinfer constrain`. Repeatable.")
    ] = None,
    clumping: ClumpFlags,
    quality: FilterFlags,
    model: GeneticModelFlags,
    output: OutputFlags,
    scheduler: Scheduler = None,
    invocation: Invocation,
) -> None:
    """Estimate variants' effects on a trait, sharpened by a published GWAS, scores or constraints."""
    from affinfer import genetics
    from affinfer.parallel import cluster
    from affinfer.reports.genetics import association_report

    if not outside.gwas or genotypes.extract is not None:
        refuse_unused(clumping, "unless --gwas is given without --extract")
    if not outside.gwas:
        refuse_unused(outside, "without --gwas")
    studies, keywords = outside.studies(clumping), model.keywords() | {"family": model.family}
    outputs = [output] * len(samples.traits)
    if output.out is not None:
        outputs = [replace(output, out=place) for place in samples.outputs(output.out, output.out / "{trait}")]
    if len(outputs) > 1 and output.format != "table":
        raise InputError(f"--format {output.format} holds one trait. Leave it out: --out gives each trait a folder.")
    with cluster(scheduler):
        cohorts = samples.load(genotypes, keywords.pop("weights", None), keywords.pop("clusters", None))
        results = genetics.associate(
            cohorts,
            constraints,
            gwas=studies,
            ld_panel=outside.ld_panel,
            score=score,
            relatedness=samples.relatedness,
            filters=quality.filters(choosing=bool(studies or score) and genotypes.extract is None),
            **keywords,
        )
        reports = [association_report(result, output.level, validate=output.out is not None) for result in results]
    for own, report in zip(outputs, reports, strict=True):
        own.deliver(report, invocation)
