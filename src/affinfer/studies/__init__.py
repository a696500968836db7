"""Simulation studies. Each is a function from a `Run` to an `Outcome`, and one line in this table."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from affinfer.errors import InputError, check_choice

if TYPE_CHECKING:
    from affinfer.studies.genotypes import Cohort
    from affinfer.studies.runner import Outcome


@dataclass(frozen=True)
class Study:
    function: str
    """`module:function`, imported only when the study is run."""
    shows: str
    iterations: int = 1000
    needs_cohort: bool = False


STUDIES: dict[str, Study] = {}


def run_study(name: str, iterations: int | None = None, *, seed: int = 0, cohort: "Cohort | None" = None) -> "Outcome":
    """Run a study by name. It starts worker processes, so a script needs `if __name__ == "__main__"`."""
    from affinfer.studies.runner import Run

    check_choice("The study", name, STUDIES)
    study = STUDIES[name]
    if study.needs_cohort and cohort is None:
        raise InputError(f"The study {name!r} runs on your own genotypes. Give --bfile, --pfile or --vcf.")
    module, function = study.function.split(":")
    run = Run(name, study.iterations if iterations is None else iterations, seed, cohort)
    outcome: Outcome = getattr(import_module(f"{__name__}.{module}"), function)(run)
    return outcome
