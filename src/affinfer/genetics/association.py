"""`associate`: estimate the joint effects of variants in a target cohort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from affinfer.constraints.value import Constraints
from affinfer.display.summary import Summary
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.adjustment import Adjustment, choose_adjustment
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.combining import gwas_constraints
from affinfer.genetics.formats.alleles import Match
from affinfer.genetics.formats.filters import Filters, filter_variants
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.joint import JointModel
from affinfer.genetics.outside import OutsideStudy, gather_evidence
from affinfer.genetics.transfer import transfer
from affinfer.genetics.validation import Validation, cross_validate
from affinfer.inference.intervals import Inference
from affinfer.model.api import fit_design
from affinfer.model.options import Options
from affinfer.model.result import Fit

Recipe = Callable[[JointModel], Constraints | None]
"""Gives the constraints for a model of all the people, or of some."""


@dataclass(frozen=True)
class Origin:
    """Where the variants and constraints came from."""

    recipe: Recipe
    description: str = ""
    match: Match | None = None
    traits: tuple[tuple[str, ...], ...] | None = None
    """The auxiliary traits of each variant."""
    source: Mapping[str, Any] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Association:
    """The result of `associate`. Print it for a summary."""

    fit: Fit
    """The whole regression. Its columns are the variants, then the covariates."""
    model: JointModel
    adjustment: Adjustment
    origin: Origin

    @property
    def variants(self) -> Variants:
        return self.model.variants.variants

    def variant_effects(self, *, level: float = 0.95) -> Inference:
        """Return an interval for each variant's effect: of one copy of its effect allele, given the others."""
        return self.fit.coefficients(range(len(self.variants)), level=level)

    def cross_validate(self) -> Validation:
        """Return the five-fold cross-validated error, with and without the estimated constraints."""
        options = self.fit.options
        return cross_validate(self.model, partial(_fit, self.origin.recipe, options), options.rng)

    def summary(self) -> Summary:
        """Return what was assumed, used and set aside, and what the constraints did."""
        base, cohort, origin = self.fit.summary(range(len(self.variants))), self.model.cohort, self.origin
        relatedness = self.adjustment.description
        if self.model.kinship is not None:
            relatedness += f" The genetic background is {self.model.heritability:.0%} of the unexplained variance."
        unit = "log odds" if self.fit.family == "binomial" else "risk" if cohort.binary else f"units of {cohort.trait}"
        own = {
            "Variants": f"{len(self.variants):,}, fitted jointly, in {unit} for each copy of the effect allele",
            "Covariates": listing(cohort.covariate_names, 12) or "none",
            "Relatedness": relatedness,
            "Source": origin.description,
            "Alleles": origin.match.note if origin.match else "",
        }
        facts = [(label, text) for label, text in own.items() if text]
        for label, text in base.facts:
            whitened = label == "Assumes" and self.model.kinship is not None
            facts.append((label, text.replace("rows are", "given the kinship, rows are") if whitened else text))
        notes = tuple(dict.fromkeys(cohort.notes + origin.notes + base.notes))
        return Summary(f"Variant effects on {cohort.trait}", tuple(facts), notes)

    def _with_tables(self) -> Summary:
        return replace(self.summary(), tables=self.variant_effects().tables())

    def __repr__(self) -> str:
        return str(self._with_tables())

    def _repr_html_(self) -> str:
        return self._with_tables()._repr_html_()


def associate(
    cohort: Cohort,
    constraints: Constraints | PathLike | None = None,
    *,
    gwas: OutsideStudy | PathLike | None = None,
    relatedness: str = "auto",
    filters: Filters | None = None,
    family: str = "auto",
    **keywords: Any,
) -> Association:
    """Fit variants jointly with the covariates, which are never penalised.

    The variants are those of the constraints; else the cohort's `extract` list; else those that clumping the
    GWAS chooses; else all. A missing call is filled with the variant's mean.

    Parameters
    ----------
    cohort
        The target cohort, from `load_cohort`.
    constraints
        From `constrain` or `constrain_from_scores`, or their file.
    gwas
        Summary statistics of the outcome from another study.
    relatedness : {"auto", "kinship", "none"}
        `"auto"` fits a linear mixed model where the genotypes show relatives or structure.
    filters
        By default, only the variants that are clumped are filtered.
    family : {"auto", "gaussian", "binomial"}
        `"auto"` is logistic regression for a case/control trait.
    **keywords
        Those of `affinfer.fit`: `method`, `vcov`, `on_conflict`, `rng` and so on.
    """
    options = Options(family=cohort.family(family), **keywords)
    if constraints is not None and gwas is not None:
        raise InputError(
            "Give --constraints or --gwas, not both: the two may share people, and would count them twice."
        )
    if gwas is not None:
        _check_gwas_route(cohort, options.family)
    if constraints is not None and not isinstance(constraints, Constraints):
        constraints = Constraints.read(constraints)
    adjustment = choose_adjustment(cohort, relatedness, options.family)
    if adjustment.kind == "kinship" and not (options.design_cov is None and options.spectrum is None):
        raise InputError(
            "--design-cov and --spectrum describe independent rows, which a mixed model does not have. Leave them "
            "out, or --keep unrelated people and use --relatedness none."
        )
    cohort = adjustment.cohort
    if constraints is not None:
        moved = transfer(constraints, cohort, filters)
        variants, source = moved.variants, constraints.source
        notes = (*moved.notes, *_differences(source, adjustment, constraints.standardised))
        origin = Origin(
            partial(_in_units, moved.constraints), _describe(source), moved.match, moved.traits, source, notes
        )
    elif gwas is not None:
        study = gwas if isinstance(gwas, OutsideStudy) else OutsideStudy(gwas)
        evidence = gather_evidence(study, cohort, filters, options.rng)
        recipe, variants = partial(gwas_constraints, evidence=evidence), evidence.variants
        origin = Origin(recipe, evidence.description, evidence.match, notes=evidence.notes)
    else:
        variants, notes = (cohort.chosen, ()) if filters is None else filter_variants(cohort.chosen, filters)
        origin = Origin(_no_constraints, notes=notes)
    options = replace(options, unpenalised=[*cohort.covariate_names, *(options.unpenalised or ())])
    model = JointModel.of(adjustment, variants)
    return Association(_fit(origin.recipe, options, model), model, adjustment, origin)


def _fit(recipe: Recipe, options: Options, model: JointModel) -> Fit:
    return fit_design(model.design, recipe(model), options)


def _no_constraints(model: JointModel) -> None:
    return None


def _in_units(constraints: Constraints, model: JointModel) -> Constraints:
    if not constraints.standardised:
        return constraints
    return constraints.in_units(float(np.sqrt(model.adjusted_covariance(model.plain_rows)[0][-1, -1])))


def _check_gwas_route(cohort: Cohort, family: str) -> None:
    if family == "binomial":
        raise InputError(
            f"{cohort.trait!r} is a case/control trait, and a GWAS's z-scores do not fix joint log odds. Leave out "
            "--gwas; or, if that study had about the same share of cases, use --family gaussian for effects on risk."
        )
    if cohort.weights is not None:
        raise InputError("A GWAS is combined through this cohort's unweighted LD. Leave out --weights or --gwas.")


def _describe(source: Mapping[str, Any]) -> str:
    people = counted(n, "sample") if isinstance(n := source.get("n_obs"), int) else None
    return ", ".join(str(part) for part in (source.get("method"), source.get("genotypes"), people) if part)


def _differences(source: Mapping[str, Any], adjustment: Adjustment, standardised: bool) -> list[str]:
    """Say where this analysis is not the one that the constraints were learned in."""
    cohort, notes = adjustment.cohort, []
    if source.get("outcome", cohort.trait) != cohort.trait:
        notes.append(f"The constraints were learned for {source['outcome']!r}, and are applied to {cohort.trait!r}.")
    if source.get("relatedness", adjustment.kind) != adjustment.kind:
        notes.append(
            f"Relatedness was handled by {source['relatedness']!r} in the reference, and {adjustment.kind!r} here."
        )
    if standardised:
        notes.append(f"The constraints were in standard deviations, and were put into the units of {cohort.trait}.")
    return notes
