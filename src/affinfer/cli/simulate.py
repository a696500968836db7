"""`affinfer simulate`: run a study, and write its table and its figure."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from affinfer.cli.cohort import GenotypeFlags
from affinfer.cli.console import tell
from affinfer.cli.options import Scheduler
from affinfer.errors import InputError, check_choice
from affinfer.studies import STUDIES, run_study


def simulate(
    study: Annotated[str, Argument(metavar="STUDY", help="One of those above.", autocompletion=lambda: [*STUDIES])],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Write STUDY.csv and STUDY.png here.")],
    iterations: Annotated[
        int | None, Option(metavar="N", help="The replications of each setting; 1,000 for the paper's studies.")
    ] = None,
    rng: Annotated[int, Option("--rng", "--seed", metavar="SEED", help="The same seed gives the same table.")] = 0,
    source: GenotypeFlags,
    constraints: Annotated[
        Path | None, Option(metavar="FILE", help="A file from `affinfer constrain`, for the study `genotypes`.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    from affinfer.parallel import cluster
    from affinfer.studies.runner import study_paths

    check_choice("STUDY", study, STUDIES)
    if out.exists() and not out.is_dir():
        raise InputError(f"--out names a folder, but {out} is a file. Choose another name.")
    if constraints is not None and study != "genotypes":
        raise InputError(f"The study {study!r} makes its own constraints. Leave out --constraints.")
    study_paths(out, study)  # Refuses a taken name before the long work.
    cohort = None
    if source != GenotypeFlags():
        from affinfer.constraints.api import Constraints
        from affinfer.studies.runner import UserData

        cohort = UserData(
            source.open(),
            None if constraints is None else Constraints.read(constraints),
        )
    with cluster(scheduler):
        outcome = run_study(study, iterations, seed=rng, cohort=cohort)
    tell(f"Wrote {', '.join(path.name for path in outcome.write(out, study))} in {out}")


# Click leaves a paragraph that starts with \b as it is laid out.
simulate.__doc__ = "Run a seeded simulation study. Those marked * need your genotypes.\n\n\b\n" + "\n".join(
    f"{name + '*' * study.needs_cohort:<20}{study.shows}" for name, study in STUDIES.items()
)
