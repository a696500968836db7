"""How an analysis allows for relatives and population structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Matrix
from affinfer.errors import InputError, check_choice, counted
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.ancestry import ancestry_and_kinship
from affinfer.genetics.genome.duplicates import repeated
from affinfer.genetics.genome.families import families
from affinfer.genetics.genome.kinship import DENSE_LIMIT, GenomicKinship, Kinship
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.genetics.genome.structure import assess_relatedness

CHOICES = ("auto", "kinship", "families", "none")

_TOLERATED = 1.1
"""The inflation that distant relatives may leave to a trait that is wholly heritable. A real one has half of it."""
_SMALL = 1000
"""With no more people, any kinship that shows at all is between many of the pairs."""


@dataclass(frozen=True, eq=False)
class Structure:
    """What the genotypes show of some people."""

    reason: str
    components: Matrix
    kinship: Kinship | None = None
    relatives: str = ""
    """The kinship, in words."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    cohort: Cohort
    """With any ancestry components among its covariates."""
    structure: Structure

    @property
    def kinship(self) -> Kinship | None:
        return self.structure.kinship

    @property
    def kind(self) -> str:
        return "kinship" if self.kinship else "components" if self.structure.components.size else "none"

    def describe(self, heritability: float | None = None) -> str:
        how = f"mixed model, with {self.structure.relatives}" if self.kinship else "plain regression"
        if count := self.structure.components.shape[1]:
            how += f" {'and' if self.kinship else 'with'} {counted(count, 'ancestry component')}"
        text = f"{how}. {self.structure.reason}"
        if self.kinship and heritability is not None:
            text += f" The genetic background is {heritability:.0%} of the unexplained variance."
        return text


def choose_adjustments(cohorts: Sequence[Cohort], relatedness: str) -> list[Adjustment]:
    """For `"auto"`, adjust only where the genotypes show relatives or structure that the covariates leave.

    Unless it is `"none"`, whoever was entered more than once is first cut to one row. Several traits' cohorts share
    the structure of all their people.
    """
    check_choice("relatedness", relatedness, CHOICES)
    everyone = cohorts[0] if len(cohorts) == 1 else next((each.everyone for each in cohorts), None)
    if everyone is None or any(everyone not in (each, each.everyone) for each in cohorts):
        raise InputError("Give one cohort, or several from one call of load_cohort with a list of traits.")
    if relatedness == "none":
        return [
            Adjustment(each, Structure("Chosen by --relatedness none.", each.covariates[:, :0])) for each in cohorts
        ]
    once = [each.take(~repeats) if (repeats := repeated(each.genotypes, each.y)).any() else each for each in cohorts]
    used = np.concatenate([each.genotypes.sample_rows for each in once])
    # Random probes and whitened rows depend on the order of the people, so they go by ID.
    order = everyone.genotypes.samples.order()
    everyone = everyone.take(order[np.isin(everyone.genotypes.sample_rows[order], used)])
    found = _structure(everyone.genotypes, everyone.covariates, relatedness)
    return [_adjusted(own, each.n - own.n, found, everyone.genotypes) for each, own in zip(cohorts, once, strict=True)]


def _adjusted(cohort: Cohort, n_repeats: int, found: Structure, everyone: Genotypes) -> Adjustment:
    people, reason = np.flatnonzero(np.isin(everyone.sample_rows, cohort.genotypes.sample_rows)), found.reason
    if n_repeats:
        reason += f" Left out {counted(n_repeats, 'duplicate')}, with another sample's genotypes and trait value."
    found = Structure(reason, found.components[people], found.kinship and found.kinship.take(people), found.relatives)
    if found.kinship is None and not found.components.size:
        return Adjustment(cohort, found)
    cohort = cohort.take(cohort.genotypes.samples.order())
    names = tuple(f"component {number + 1}" for number in range(found.components.shape[1]))
    covariates = np.hstack([cohort.covariates, found.components])
    return Adjustment(replace(cohort, covariates=covariates, covariate_names=cohort.covariate_names + names), found)


def with_sex(cohort: Cohort) -> Cohort:
    """Return the cohort with sex among its covariates, as tests on X have it in PLINK 2, unless it is there already."""
    sex = np.nan_to_num(cohort.genotypes.samples.sex, nan=1.5)
    # A few people's recorded sex may be unknown, or differ between the files.
    if np.var(residualised(sex, covariate_basis(cohort.covariates))) <= 0.1 * np.var(sex) + 1e-12:
        return cohort
    covariates = np.column_stack([cohort.covariates, sex])
    return replace(cohort, covariates=covariates, covariate_names=(*cohort.covariate_names, "genetic sex"))


def _structure(genotypes: Genotypes, covariates: Matrix, relatedness: str) -> Structure:
    """Close relatives and ancestry components are tried first. If they leave too much, everyone is related."""
    seen = assess_relatedness(genotypes, covariates)
    plain = Structure(
        seen.note if relatedness == "auto" else f"Chosen by --relatedness {relatedness}.", covariates[:, :0]
    )
    if relatedness == "auto" and seen.verdict != "related":
        return plain
    if relatedness == "families":
        if seen.verdict == "too few" or (found := _sparse(genotypes, covariates, plain)) is None:
            cause = seen.note if seen.verdict == "too few" else "Close relatives link most of these people."
            raise InputError(f"--relatedness families needs separate families. {cause} Leave it at its default.")
        return found[0]
    # Where it is asked for among unrelated people, a mixed model can only mean the dense one.
    if seen.verdict == "related" or (seen.verdict == "unrelated" and genotypes.n > DENSE_LIMIT):
        found = _sparse(genotypes, covariates, plain)
        if found and found[1] <= (_TOLERATED if genotypes.n > _SMALL else 1):
            return found[0]
    return replace(plain, kinship=GenomicKinship.of(genotypes), relatives="the kinship of every pair")


def _sparse(genotypes: Genotypes, covariates: Matrix, plain: Structure) -> tuple[Structure, float] | None:
    """Return the model of families and components, and the inflation that it could leave."""
    markers = Markers.of(genotypes)
    if (family := families(markers)) is None:
        return None
    components, kinship = ancestry_and_kinship(markers, family, covariate_basis(covariates))
    found, sizes = replace(plain, components=components), np.bincount(family)
    if sizes.max() > 1:
        relatives = f"{sizes[sizes > 1].sum():,} relatives in families of up to {sizes.max():,}"
        found = replace(found, kinship=kinship, relatives=relatives)
    left = assess_relatedness(genotypes, np.hstack([covariates, components]), family, components.shape[1])
    if left.verdict != "related":
        return found, 1.0
    reason = f"{found.reason} Distant relatives could still inflate tests {left.inflation:.2f}-fold."
    return replace(found, reason=reason), left.inflation
