"""`associate`: estimate the effects of variants in a target cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from affinfer.constraints.api import Constraints
from affinfer.errors import InputError
from affinfer.files import PathLike
from affinfer.genetics.adjustment import Adjustment, choose_adjustments
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.filters import Filters
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.genetics.joint_analysis import analyse_jointly
from affinfer.genetics.keywords import naming_keywords
from affinfer.genetics.loci.planning import plan_loci
from affinfer.genetics.other_studies.alignment import OutsideStudy
from affinfer.genetics.result import Association, Origin
from affinfer.genetics.sources import Sources, listed, named_for
from affinfer.kernels.saddlepoint import looks_normal
from affinfer.model.options import Options


@overload
def associate(cohort: Cohort, constraints: Any = None, **keywords: Any) -> Association: ...
@overload
def associate(cohort: Sequence[Cohort], constraints: Any = None, **keywords: Any) -> list[Association]: ...
@naming_keywords
def associate(
    cohort: Cohort | Sequence[Cohort],
    constraints: Constraints | PathLike | Sequence[Constraints | PathLike] | None = None,
    *,
    gwas: OutsideStudy | PathLike | Sequence[OutsideStudy | PathLike] | None = None,
    ld_panel: Genotypes | PathLike | Sequence[Genotypes | PathLike] | None = None,
    score: PathLike | Sequence[PathLike] | None = None,
    relatedness: str = "auto",
    filters: Filters | None = None,
    family: str = "auto",
    **keywords: Any,
) -> Association | list[Association]:
    """Estimate variants' effects, given the covariates.

    With a GWAS or a score, each locus is fitted by itself. The rows are the cohort's `extract` list; else one for each
    of the GWAS's signals; else the scores' variants. Without them, variants are fitted jointly: those of the
    constraints; else the `extract` list; else all.

    Parameters
    ----------
    cohort
        The target cohort, from `load_cohort`. Several traits' cohorts share the kinship, and get a result each. In
        the name of a GWAS, a score or a constraints file, `{trait}` stands for each one's trait.
    constraints
        From `constrain` or `constrain_from_scores`, or their file. One or several.
    gwas
        Summary statistics of the outcome from another study. One or several.
    ld_panel
        Genotypes of people like the GWAS's, or their prefix or file: one for all the studies, or one for each. The
        default is the cohort itself.
    score
        Scoring files of the PGS Catalog or OmicsPred, for this trait or related ones.
    relatedness : {"auto", "kinship", "families", "none"}
        `"auto"` fits a mixed model, or ancestry components, where the genotypes show relatives or structure.
        `"families"` leaves distant relatives out of it, for a cohort that is too large for them.
    filters
        Rows that fail these are left out. By default none is.
    family : {"auto", "gaussian", "binomial"}
        `"auto"` is logistic regression for a case/control trait.
    **keywords
        Those of `affinfer.fit`: `method`, `vcov`, `on_conflict`, `rng` and so on.
    """
    cohorts, sources = [cohort] if isinstance(cohort, Cohort) else list(cohort), Sources.of(gwas, ld_panel, score)
    options = [Options.of(family=each.family(family), **keywords) for each in cohorts]
    for each, own in zip(cohorts, options, strict=True) if sources else ():
        _check_by_locus(each, own)
    known = [_named([named_for(each.trait, one) for one in listed(constraints)]) for each in cohorts]
    traits = zip(choose_adjustments(cohorts, relatedness), known, options, strict=True)
    results = [
        _associate(each, sources.for_trait(each.cohort.trait), files, filters, own) for each, files, own in traits
    ]
    return results[0] if isinstance(cohort, Cohort) else results


def _associate(
    adjustment: Adjustment, sources: Sources, known: dict[str, Constraints], filters: Filters | None, options: Options
) -> Association:
    options = replace(options, vcov=chosen_variance(adjustment, options.vcov))
    if not sources:
        return analyse_jointly(adjustment, list(known.values()), filters, options)
    plan, model, notes = plan_loci(adjustment, sources, known, filters, options)
    # A file's claims are about its own variants, fitted jointly, so that is how it is tested.
    whole = replace(adjustment, cohort=replace(adjustment.cohort, extracted=None))
    verdicts = (
        verdict for each in known.values() for verdict in analyse_jointly(whole, [each], None, options).fit.verdicts
    )
    found = replace(plan, verdicts=tuple(verdicts)).run(model)
    origin = Origin(plan.refit, match=plan.studies[0].gwas.match if plan.studies else None, notes=notes)
    return Association(
        found.fit, found.model, adjustment, origin, plan.loci, found.replications, found.scores, found.oversampling
    )


def chosen_variance(adjustment: Adjustment, asked: str) -> str:
    """Return what `vcov="auto"` means for variants: the classical variance, with any corrections that it needs.

    A variant's carriers are like a random sample of the people, so their noise is everyone's. A robust variance would
    rest on those few carriers alone, and lose most of a rare variant's power.
    """
    cohort = adjustment.cohort
    if asked != "auto" or cohort.weights is not None or cohort.clusters is not None:
        return asked
    normal = not cohort.binary and looks_normal(residualised(cohort.y, covariate_basis(cohort.covariates)))
    return "classical" if normal and not adjustment.structure.every_pair else "saddlepoint"


def _named(given: Sequence[Constraints | PathLike]) -> dict[str, Constraints]:
    known: dict[str, Constraints] = {}
    for number, each in enumerate(given, 1):
        constraints = each if isinstance(each, Constraints) else Constraints.read(each)
        name = str(
            constraints.source.get("name") or (f"constraints {number}" if each is constraints else Path(str(each)).name)
        )
        name += f" ({number})" * (name in known)
        known[name] = constraints.replace(source=constraints.source | {"name": name})
    return known


def _check_by_locus(cohort: Cohort, options: Options) -> None:
    given = {
        "--weights": cohort.weights is not None,
        "--method": options.method not in ("auto", "least-squares"),
        "--design-cov": options.design_cov is not None,
        "--degree": options.degree is not None,
        "--spectrum": options.spectrum is not None,
    }
    for flag in (flag for flag, present in given.items() if present):
        raise InputError(
            f"With --gwas or --score, each locus is fitted by itself, without weights. Leave out {flag}, or them."
        )
