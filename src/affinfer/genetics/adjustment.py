"""How an analysis allows for relatives and population structure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Matrix
from affinfer.errors import InputError, check_choice, counted
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.genome.ancestry import ancestry_and_kinship
from affinfer.genetics.genome.duplicates import repeated_samples
from affinfer.genetics.genome.families import families
from affinfer.genetics.genome.implicit import ImplicitKinship
from affinfer.genetics.genome.kinship import (
    DENSE_LIMIT,
    DenseKinship,
    FamilyKinship,
    GenomicKinship,
    Kinship,
)
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.mixed import MixedModel
from affinfer.genetics.genome.pedigree import LARGE
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.genetics.genome.structure import Relatedness, assess_relatedness, influence_of
from affinfer.kernels.linalg import row_norms

CHOICES = ("auto", "kinship", "families", "none")

_EVERY_PAIR = "the kinship of every pair"
_MOST_FOR_DENSE_SCAN = 3000
"""The most people for whom a dense kinship is factored for each chromosome in some ten seconds. A scan of more never
forms it."""
_NEGLIGIBLE = 0.02
"""The excess mean z² that families and components may leave to a wholly heritable trait, which is 1% of a standard
error. With more, the kinship of every pair is used. In a sample from an isolate, keeping them gives a mean z² of 1.03
for 1.00, and errors that are 14% larger."""
_TOLERATED = 0.1
"""The same for `associate` with more than `_MOST_FOR_DENSE_SCAN` people, where the dense kinship is slow. A trait with
h² = ½ gets half of it, so its 95% intervals still cover 0.944. The excess is reported."""
_NEARLY_ALL = 0.8
"""To save time, a trait that over this share of the people have is not checked against everyone's structure. What that
structure misses can inflate its tests by only 1/0.8 of what it would everyone's."""
_PEOPLE_FOR_A_COMPONENT = 20
"""A trait with fewer people for each of everyone's components gets its own, since those would add over 5% to each
variance."""
_SEX_UNEXPLAINED = 0.1
"""The covariates are taken to hold sex if they leave under this share of its variance, as they do if the files disagree
about up to 2.5% of the people. A second column would then only single those people out."""


@dataclass(frozen=True, eq=False)
class Structure:
    """What the genotypes show of some people."""

    reason: str
    components: Matrix
    kinship: Kinship | None = None
    relatives: str = ""
    """The kinship, in words."""

    @property
    def every_pair(self) -> bool:
        return isinstance(self.kinship, DenseKinship | ImplicitKinship)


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

    def describe(self, mixed: MixedModel | None = None) -> str:
        how = f"mixed model, with {self.structure.relatives}" if self.kinship else "plain regression"
        if count := self.structure.components.shape[1]:
            how += f" {'and' if self.kinship else 'with'} {counted(count, 'ancestry component')}"
        text = f"{how}. {self.structure.reason}"
        if self.kinship and mixed:
            text += f" The genetic background is {mixed.heritability:.0%} of the unexplained variance."
            if (wider := mixed.errors_raised_by) >= _NEGLIGIBLE:
                text += f" That model would still inflate tests, so standard errors are raised by {wider:.0%}."
        return text


def choose_adjustments(cohorts: Sequence[Cohort], relatedness: str, *, scanning: bool = False) -> list[Adjustment]:
    """For `"auto"`, adjust only where the genotypes show relatives or structure that the covariates leave.

    Unless it is `"none"`, whoever was entered more than once is first cut to one row. Several traits' cohorts share
    the structure of all their people. Only for `scanning` may the kinship be implicit.
    """
    check_choice("relatedness", relatedness, CHOICES)
    everyone = cohorts[0] if len(cohorts) == 1 else next((each.everyone for each in cohorts), None)
    if everyone is None or any(everyone not in (each, each.everyone) for each in cohorts):
        raise InputError("Give one cohort, or several from one call of load_cohort with a list of traits.")
    if relatedness == "none":
        return [
            Adjustment(each, Structure("Chosen by --relatedness none.", each.covariates[:, :0])) for each in cohorts
        ]
    once = [
        each.take(~repeats) if (repeats := repeated_samples(each.genotypes, each.y)).any() else each for each in cohorts
    ]
    used = np.concatenate([each.genotypes.sample_rows for each in once])
    # Random probes and whitened rows depend on the order of the people, so they go by ID.
    order = everyone.genotypes.samples.order()
    everyone = everyone.take(order[np.isin(everyone.genotypes.sample_rows[order], used)])
    choose = partial(_structure, relatedness=relatedness, scanning=scanning)
    shared = choose(everyone)
    found = [shared] if len(once) == 1 else [_for_trait(own, shared, everyone, choose) for own in once]
    return [
        _adjusted(own, each.n - own.n, structure) for each, own, structure in zip(cohorts, once, found, strict=True)
    ]


def _for_trait(cohort: Cohort, shared: Structure, everyone: Cohort, choose: Callable[[Cohort], Structure]) -> Structure:
    """Use everyone's structure, unless it misses what matters among the few who have this trait, or are its cases."""
    people = np.flatnonzero(np.isin(everyone.genotypes.sample_rows, cohort.genotypes.sample_rows))
    found = replace(
        shared, components=shared.components[people], kinship=shared.kinship and shared.kinship.take(people)
    )
    typical = cohort.n > _NEARLY_ALL * everyone.n and influence_of(cohort.y, cohort.covariates) is None
    affordable = _PEOPLE_FOR_A_COMPONENT * found.components.shape[1] < cohort.n
    if typical or (affordable and isinstance(found.kinship, DenseKinship)):
        return found
    cohort = cohort.take(cohort.genotypes.samples.order())
    if isinstance(found.kinship, ImplicitKinship):
        return found if cohort.n > _NEARLY_ALL * everyone.n else choose(cohort)
    if affordable and _unexplained(cohort, found).verdict != "related":
        return found
    return choose(cohort)


def _adjusted(cohort: Cohort, n_repeats: int, found: Structure) -> Adjustment:
    if n_repeats:
        once = f"Left out {counted(n_repeats, 'duplicate')}, with another sample's genotypes and trait value."
        found = replace(found, reason=f"{found.reason} {once}")
    if found.kinship is None and not found.components.size:
        return Adjustment(cohort, found)
    cohort = cohort.take(cohort.genotypes.samples.order())
    names = tuple(f"component {number + 1}" for number in range(found.components.shape[1]))
    covariates = np.hstack([cohort.covariates, found.components])
    return Adjustment(replace(cohort, covariates=covariates, covariate_names=cohort.covariate_names + names), found)


def with_sex(cohort: Cohort) -> Cohort:
    """Return the cohort with sex among its covariates, as tests on X have it in PLINK 2, unless it is there already."""
    sex = np.nan_to_num(cohort.genotypes.samples.sex, nan=1.5)
    if np.var(residualised(sex, covariate_basis(cohort.covariates))) <= _SEX_UNEXPLAINED * np.var(sex) + 1e-12:
        return cohort
    covariates = np.column_stack([cohort.covariates, sex])
    return replace(cohort, covariates=covariates, covariate_names=(*cohort.covariate_names, "genetic sex"))


def _structure(cohort: Cohort, relatedness: str, scanning: bool) -> Structure:
    """Close relatives and ancestry components are tried first. If they leave too much, everyone is related.

    | The genotypes show | auto | kinship | families |
    |---|---|---|---|
    | Relatives or ancestry | Sparse if that is enough, or dense | The same | Sparse |
    | Neither | Plain | Dense, while that is quick | Sparse |
    | Too little to tell | Plain | Dense | Refused |
    """
    seen = assess_relatedness(cohort.genotypes, cohort.covariates, influence_of(cohort.y, cohort.covariates))
    reason = seen.note if relatedness == "auto" else f"Chosen by --relatedness {relatedness}."
    plain = Structure(reason, cohort.covariates[:, :0])
    if relatedness == "auto" and seen.verdict != "related":
        return plain
    quick = relatedness == "kinship" and seen.verdict == "unrelated" and cohort.n <= DENSE_LIMIT
    markers = None if seen.verdict == "too few" or quick else Markers.of(cohort.genotypes)
    if markers and (found := _sparse(cohort, plain, markers, relatedness)):
        left = _unexplained(cohort, found).inflation
        if left > 1 + _NEGLIGIBLE:
            found = replace(found, reason=f"{reason} Distant relatives could still inflate tests {left:.2f}-fold.")
        if relatedness == "families" or left <= 1 + (
            _NEGLIGIBLE if scanning or cohort.n <= _MOST_FOR_DENSE_SCAN else _TOLERATED
        ):
            return found
        if cohort.n > max(markers.m / 2, _MOST_FOR_DENSE_SCAN):
            plain = replace(plain, components=_faint(found.components, markers))
    if relatedness == "families":
        cause = seen.note if seen.verdict == "too few" else "Close relatives link most of these people."
        raise InputError(f"--relatedness families needs separate families. {cause} Leave it at its default.")
    if markers and scanning and cohort.n > _MOST_FOR_DENSE_SCAN:
        return replace(plain, kinship=ImplicitKinship.of(markers), relatives=_EVERY_PAIR)
    return replace(plain, kinship=GenomicKinship.of(cohort.genotypes), relatives=_EVERY_PAIR)


def _faint(components: Matrix, markers: Markers) -> Matrix:
    """Return the components that a kinship measures too poorly to stand in for, once people rival markers in number.

    It then leaves part of an environment that differs between ancestry groups. Without them, 8,000 villagers with
    10,000 markers have a mean z² of 1.06, and 30,000 with 2,000 have 2.4. The `LARGE` ones are not needed, and would
    add 8% to the mice's standard errors.
    """
    if not components.size:
        return components
    shares = (row_norms(markers.loadings(markers.whole, components).T) / markers.n) ** 2
    return components[:, shares < LARGE]


def _sparse(cohort: Cohort, plain: Structure, markers: Markers, relatedness: str) -> Structure | None:
    """Return the model of families and components, or None if there are no separate families."""
    if (found := families(markers)) is None:
        return None
    # One pedigree, cut in pieces, calls for so many components that standard errors are 6% above the dense kinship's.
    only_few = found.one_pedigree and relatedness != "families"
    ancestry = ancestry_and_kinship(markers, found.label, covariate_basis(cohort.covariates), only_few=only_few)
    if ancestry is None:
        return None
    components, kinship = ancestry
    sizes = np.bincount(found.label)
    relatives = f"{sizes[sizes > 1].sum():,} relatives in families of up to {sizes.max():,}"
    return Structure(plain.reason, components, kinship if sizes.max() > 1 else None, relatives)


def _unexplained(cohort: Cohort, found: Structure) -> Relatedness:
    """Return the relatedness that these components and families do not account for."""
    covariates = np.hstack([cohort.covariates, found.components])
    family = found.kinship.family if isinstance(found.kinship, FamilyKinship) else None
    influence = influence_of(cohort.y, covariates)
    return assess_relatedness(cohort.genotypes, covariates, influence, family, found.components.shape[1])
