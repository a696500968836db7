"""`affinfer associate`: the joint effects of variants in a target cohort."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from affinfer.cli.cohort import Family, FilterFlags, GenotypeFlags, SampleFlags, refuse_unused
from affinfer.cli.groups import Invocation
from affinfer.cli.options import ModelFlags, OutputFlags, Scheduler


@dataclass(frozen=True)
class GwasFlags:
    gwas: Annotated[Path | None, Option(metavar="FILE", help="Another study's summary statistics.")] = None
    gwas_overlap: Annotated[int, Option(metavar="M", help="How many of these people are in that study.")] = 0
    gwas_n: Annotated[float | None, Option(metavar="N", help="Its sample size, where the file has none.")] = None


@dataclass(frozen=True)
class ClumpFlags:
    clump_p: Annotated[float, Option(metavar="P", help="Without --extract: choose variants that reach this.")] = 5e-8
    clump_r2: Annotated[float, Option(metavar="R2", help="Each stands for those this correlated with it,")] = 0.5
    clump_kb: Annotated[float, Option(metavar="KB", help="within this distance.")] = 1000


@dataclass(frozen=True)
class GeneticModelFlags(ModelFlags):
    family: Family = "auto"


def associate(
    genotypes: GenotypeFlags,
    samples: SampleFlags,
    *,
    constraints: Annotated[Path | None, Option(metavar="FILE.json", help="From `affinfer constrain`.")] = None,
    outside: GwasFlags,
    clumping: ClumpFlags,
    quality: FilterFlags,
    model: GeneticModelFlags,
    output: OutputFlags,
    scheduler: Scheduler = None,
    invocation: Invocation,
) -> None:
    """Estimate variants' joint effects on a trait, helped by constraints or a published GWAS."""
    from affinfer import genetics
    from affinfer.parallel import cluster
    from affinfer.reports.genetics import association_report

    study, clumps = None, outside.gwas is not None and genotypes.extract is None
    if not clumps:
        refuse_unused(clumping, "unless --gwas is given without --extract")
    if outside.gwas is None:
        refuse_unused(outside, "without --gwas")
    else:
        thresholds = clumping.clump_p, clumping.clump_r2, clumping.clump_kb
        study = genetics.OutsideStudy(outside.gwas, outside.gwas_overlap, outside.gwas_n, *thresholds)
    keywords = model.keywords() | {"family": model.family}
    with cluster(scheduler):
        cohort = samples.load(genotypes, keywords.pop("weights", None), keywords.pop("clusters", None))
        filters = quality.filters(scanning=clumps)
        result = genetics.associate(
            cohort, constraints, gwas=study, relatedness=samples.relatedness, filters=filters, **keywords
        )
        report = association_report(result, output.level, validate=output.out is not None)
    output.deliver(report, invocation)
