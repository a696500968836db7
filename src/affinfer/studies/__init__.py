"""Simulation studies. Each is a function from a `Run` to an `Outcome`, and one line in this table."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from affinfer.errors import InputError, check_choice

if TYPE_CHECKING:
    from affinfer.studies.runner import Outcome, UserData


@dataclass(frozen=True)
class Study:
    function: str
    """`module:function`, imported only when the study is run."""
    shows: str
    iterations: int = 1000
    needs_cohort: bool = False


STUDIES: dict[str, Study] = {
    "s1": Study("paper_risk:s1", "constrained least squares as p grows, against its formula"),
    "s2": Study("paper_risk:s2", "least squares and its projection as q grows, at n = 200, p = 100"),
    "s3": Study("paper_risk:s3", "oracle, ridge and least squares as q grows, at n = 200, p = 300"),
    "normality": Study("paper_intervals:normality", "normal quantile plots of one coefficient in s2 and s3"),
    "intervals": Study("paper_intervals:intervals", "each coefficient's interval, with and without constraints"),
    "fluctuations": Study("paper_intervals:fluctuations", "what ten constraints do at n = 3,000, p = 300"),
    "polynomial": Study("paper_appendix:polynomial", "polynomial against oracle, at n = 10, p = 20"),
    "estimated": Study("paper_appendix:estimated", "exact against estimated constraints"),
    "logistic": Study("paper_appendix:logistic", "moments for a binary outcome, with and without constraints"),
    "genotypes": Study("genotypes:informed", "the three estimators on your variants", needs_cohort=True),
    "variances": Study("coverage:variances", "coverage of each kind of variance for least squares"),
    "dense": Study("coverage:dense", "coverage of oracle, ridge, polynomial, moments and maximum likelihood"),
    "sparse": Study("sparse_coverage:coverage", "coverage of the sparse method in fifteen designs", 500),
    "sparse-constraints": Study("sparse_coverage:constraints", "the sparse method under constraints", 500),
    "sparse-quadratics": Study("sparse_coverage:quadratics", "quadratic functionals by the sparse method", 500),
    "reference": Study("genetic:reference_coverage", "constraints from a reference cohort or scores", 500, True),
    "gwas": Study("genetic:gwas_coverage", "constraints from an outside GWAS", 500, True),
    "shared-effects": Study("genetic:effect_correlation", "the same, as its effects drift from yours", 500, True),
    "relatives": Study(
        "genetic_polygenic:relatives", "tests of null variants, with a mixed model and without", 40, True
    ),
    "clumping": Study("genetic_polygenic:clumping", "all of `associate --gwas` on a polygenic trait", 30, True),
    "treatment": Study("sparse_trial:treatment", "one person's effect: sparse, hits and two plug-in methods", 500),
}


def run_study(
    name: str, iterations: int | None = None, *, seed: int = 0, cohort: "UserData | None" = None
) -> "Outcome":
    """Run a study by name. It starts worker processes, so a script needs `if __name__ == "__main__"`."""
    from affinfer.studies.runner import Run

    check_choice("The study", name, STUDIES)
    study = STUDIES[name]
    if study.needs_cohort and cohort is None:
        raise InputError(f"The study {name!r} runs on your own genotypes. Give --bfile, --pfile, --vcf or --bgen.")
    if cohort is not None and not study.needs_cohort:
        raise InputError(f"The study {name!r} simulates its own rows. Leave out the genotypes.")
    module, function = study.function.split(":")
    run = Run(name, study.iterations if iterations is None else iterations, seed, cohort)
    outcome: Outcome = getattr(import_module(f"{__name__}.{module}"), function)(run)
    return outcome
