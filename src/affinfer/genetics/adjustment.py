"""How an analysis allows for relatives and population structure."""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.errors import InputError, check_choice, counted
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.genome.duplicates import repeated
from affinfer.genetics.genome.kinship import DENSE_LIMIT
from affinfer.genetics.genome.structure import assess_relatedness, families, principal_components

CHOICES = ("auto", "kinship", "none")

_COMPONENTS = 10
_FEWEST_FAMILIES = 50


@dataclass(frozen=True)
class Adjustment:
    kind: str
    """`"none"`, `"kinship"` (a linear mixed model) or `"components"` (principal components and families)."""
    reason: str
    cohort: Cohort
    """With any components among its covariates, and any families as its clusters."""

    @property
    def description(self) -> str:
        how = {
            "none": "plain regression",
            "kinship": "linear mixed model",
            "components": f"{_COMPONENTS} principal components, and families",
        }
        return f"{how[self.kind]}. {self.reason}"


def choose_adjustment(cohort: Cohort, relatedness: str, family: str) -> Adjustment:
    """For `"auto"`, adjust only where the genotypes show relatives or structure that the covariates leave.

    Unless it is `"none"`, whoever was entered more than once is first cut to one row.
    """
    check_choice("relatedness", relatedness, CHOICES)
    reason, once = f"Chosen by --relatedness {relatedness}.", ""
    if relatedness != "none" and (repeats := repeated(cohort.genotypes, cohort.y)).any():
        cohort = cohort.take(~repeats)
        once = f" Left out {counted(int(repeats.sum()), 'duplicate')}, with another sample's genotypes and trait value."
    if relatedness == "auto":
        found = assess_relatedness(cohort.genotypes, cohort.covariates)
        relatedness, reason = "kinship" if found.verdict == "related" else "none", found.note
    reason += once
    if relatedness == "none":
        return Adjustment("none", reason, cohort)
    if cohort.n > DENSE_LIMIT:
        return Adjustment("components", reason, _with_components(cohort))
    if family == "binomial":
        raise InputError(
            f"{cohort.trait!r} is a case/control trait, and logistic regression here has no mixed model. {reason} "
            "Use --family gaussian for a linear mixed model of the risk; or --keep unrelated people, with ancestry "
            "components as covariates and --relatedness none."
        )
    # Whitened rows depend on the order of the people.
    return Adjustment("kinship", reason, cohort.take(cohort.genotypes.samples.order()))


def _with_components(cohort: Cohort) -> Cohort:
    clusters = families(cohort.genotypes) if cohort.clusters is None else cohort.clusters
    sizes = np.bincount(clusters)
    if cohort.n**2 < _FEWEST_FAMILIES * (sizes @ sizes):
        raise InputError(
            f"These {cohort.n:,} people are too many for a kinship matrix, and too closely linked to be treated as "
            f"separate families (the largest has {sizes.max():,}). Use --keep to analyse at most {DENSE_LIMIT:,}, "
            "or an unrelated subset."
        )
    components = principal_components(cohort.genotypes, _COMPONENTS)
    names = tuple(f"component {number + 1}" for number in range(components.shape[1]))
    return replace(
        cohort,
        covariates=np.hstack([cohort.covariates, components]),
        covariate_names=cohort.covariate_names + names,
        clusters=clusters if sizes.max() > 1 else None,
    )
