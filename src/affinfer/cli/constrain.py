"""`affinfer constrain`: learn constraints in a reference cohort, or build them from published scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from affinfer.cli.cohort import FamilyOption, FilterFlags, GenotypeFlags, SampleFlags, refuse_unused
from affinfer.cli.console import tell
from affinfer.cli.options import Scheduler, split_names
from affinfer.errors import InputError

if TYPE_CHECKING:
    from affinfer.constraints.api import Constraints


@dataclass(frozen=True)
class ChoiceFlags:
    min_heritability: Annotated[
        float, Option(metavar="H", help="Without --auxiliary: consider the traits more heritable than this.")
    ] = 0.4
    top_traits: Annotated[
        int, Option(metavar="Q", help="Of those, keep this many, by genetic correlation with the outcome.")
    ] = 10


@dataclass(frozen=True)
class ScanFlags:
    auxiliary: Annotated[str | None, Option(metavar="A,B,...", help="The auxiliary traits in --pheno.")] = None
    p_threshold: Annotated[float, Option(metavar="P", help="Keep the variants that reach this p-value.")] = 5e-8
    prune_r2: Annotated[float, Option(metavar="R2", help="Thin them to this squared correlation.")] = 0.5
    prune_window: Annotated[int, Option(metavar="M", help="Compare this many of them at a time.")] = 500
    family: FamilyOption = "auto"
    rng: Annotated[
        int, Option("--rng", "--seed", metavar="SEED", help="The seed that assigns people to the folds.")
    ] = 0


@dataclass(frozen=True)
class ScoreFlags:
    score: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Published scores, in place of a reference cohort.")
    ] = None
    # An option takes a fixed number of values, so those after the first arrive as arguments.
    more_scores: Annotated[list[Path] | None, Argument(hidden=True, metavar="FILE")] = None
    genetic_covariance: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Their covariances with the outcome: a table, or LDSC logs.")
    ] = None


def constrain(
    genotypes: GenotypeFlags,
    samples: SampleFlags,
    scan: ScanFlags,
    choice: ChoiceFlags,
    scores: ScoreFlags,
    quality: FilterFlags,
    *,
    out: Annotated[Path, Option(metavar="FILE.json", help="Write the constraints here.")],
    scheduler: Scheduler = None,
) -> None:
    """Learn constraints on variants' effects from a reference cohort, or from published scores."""
    from affinfer.constraints.file import check_replaceable
    from affinfer.parallel import cluster
    from affinfer.reports.genetics import constraints_summary

    if out.is_dir():
        raise InputError(f"--out names a file, but {out} is a folder. Give a name such as constraints.json.")
    check_replaceable(out)
    with cluster(scheduler):
        if scores.score or scores.genetic_covariance:
            for flags in (samples, scan, choice):
                refuse_unused(flags, "with published scores")
            learned = _from_scores(genotypes, scores, quality)
        elif scores.more_scores:
            raise InputError(f"{scores.more_scores[0]} follows no flag. Separate names with commas, as in A,B.")
        else:
            learned = _from_reference(genotypes, samples, scan, choice, quality)
    learned.write(out)
    print(constraints_summary(learned))
    for note in (*learned.source["steps"], *learned.notes):
        tell(f"Note: {note}")
    tell(f"Wrote {out}")


def _from_reference(
    genotypes: GenotypeFlags, samples: SampleFlags, scan: ScanFlags, choice: ChoiceFlags, quality: FilterFlags
) -> "Constraints":
    from affinfer.genetics import Pruning, TraitChoice, constrain

    if scan.auxiliary is not None:
        refuse_unused(choice, "with --auxiliary")
    pruning = Pruning(scan.p_threshold, scan.prune_r2, scan.prune_window)
    automatic = TraitChoice(choice.min_heritability, choice.top_traits)
    if len(samples.traits) > 1:
        raise InputError("A constraints file is for one outcome. Give --pheno-name one trait.")
    (cohort,) = samples.load(genotypes)
    for note in cohort.notes:  # They may quote the cohort's files, so they stay out of the constraints.
        tell(f"Note: {note}")
    return constrain(
        cohort,
        automatic if scan.auxiliary is None else split_names(scan.auxiliary),
        relatedness=samples.relatedness,
        family=scan.family,
        filters=quality.filters(choosing=True),
        pruning=pruning,
        rng=scan.rng,
    )


def _from_scores(flags: GenotypeFlags, scores: ScoreFlags, quality: FilterFlags) -> "Constraints":
    from affinfer.genetics import constrain_from_scores

    if not scores.score or not scores.genetic_covariance:
        raise InputError("Published scores need both --score FILE... and --genetic-covariance FILE.")
    more = scores.more_scores or []
    return constrain_from_scores(
        flags.open(),
        [*scores.score, *(path for path in more if path.suffix != ".log")],
        [*scores.genetic_covariance, *(path for path in more if path.suffix == ".log")],
        filters=quality.filters(choosing=False),
    )
