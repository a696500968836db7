"""`affinfer scan`: every variant's test."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from affinfer.choices import BASIC_VARIANCES
from affinfer.cli.cohort import FamilyOption, FilterFlags, GenotypeFlags, SampleFlags, ScoresOption, refuse_unused
from affinfer.cli.console import tell
from affinfer.cli.gwas import ClumpFlags, GwasFlags
from affinfer.cli.options import Scheduler, choice
from affinfer.errors import InputError


def scan(
    genotypes: GenotypeFlags,
    samples: SampleFlags,
    *,
    outside: GwasFlags,
    score: ScoresOption = None,
    quality: FilterFlags,
    family: FamilyOption = "auto",
    vcov: Annotated[str, choice("--vcov", BASIC_VARIANCES, "The variance")] = "auto",
    out: Annotated[Path, Option(metavar="FILE", help="Write GWAS-SSF here, and the plots beside it.")],
    scheduler: Scheduler = None,
) -> None:
    """Test every variant, with a mixed model where needed, and with more power given a GWAS."""
    from affinfer import genetics
    from affinfer.genetics.scan_result import replaceable
    from affinfer.genetics.sources import named_for
    from affinfer.parallel import cluster

    if not outside.gwas:
        refuse_unused(outside, "without --gwas")
    places = samples.outputs(out, out.parent / ("{trait}." + out.name))
    inputs = {named_for(trait, path).resolve() for trait in samples.traits for path in outside.gwas or ()}
    for place in places:
        if replaceable(place)[0].resolve() in inputs:
            raise InputError(f"--out would replace {place}, which is also a --gwas. Choose another name.")
    with cluster(scheduler):
        results = genetics.scan(
            samples.load(genotypes),
            gwas=outside.studies(ClumpFlags()),
            ld_panel=outside.ld_panel,
            score=score,
            relatedness=samples.relatedness,
            filters=quality.filters(choosing=False),
            family=family,
            vcov=vcov,
        )
    for result, place in zip(results, places, strict=True):
        written = result.write(place)
        print(replace(result.summary(), notes=()), flush=True)
        for note in result.notes:
            tell(f"Note: {note}")
        tell(f"Wrote {', '.join(map(str, written))}")
