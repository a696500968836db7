"""Carry constraints from one cohort's variants to another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints.api import Constraints
from affinfer.constraints.value import Variant
from affinfer.errors import InputError, counted, listing
from affinfer.family import BINOMIAL
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.alleles import Match, match_variants, possible_matches
from affinfer.genetics.formats.filters import Filters, filter_variants, with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.variants import Variants
from affinfer.kernels.linalg import nonzero, row_norms

_NEGLIGIBLE = 1e-4
"""What is left of a constraint by a lost variant that has a perfect proxy, once the LD has been rounded."""


@dataclass(frozen=True)
class MatchedConstraints:
    variants: Genotypes
    constraints: Constraints
    """On the target's variants, in its order and counting its alleles."""
    match: Match | None = None
    traits: tuple[tuple[str, ...], ...] | None = None
    """The auxiliary traits of each variant."""
    notes: tuple[str, ...] = ()


def match_constraints(constraints: Constraints, cohort: Cohort, filters: Filters | None) -> MatchedConstraints:
    """Find the constraints' variants in the cohort, and rewrite the constraints for those that are there."""
    if constraints.variants is None:
        return _by_name(constraints, cohort, filters)
    source = variant_table(constraints.variants)
    near, notes = cohort.chosen.select(variants=possible_matches(cohort.chosen.variants, source)), tuple[str, ...]()
    near, notes = (with_frequencies(near), notes) if filters is None or not near.m else filter_variants(near, filters)
    match = match_variants(source, near.variants, min(len(source), cohort.chosen.m))
    if not len(match.source):
        raise InputError(
            f"None of the constraints' variants, such as {listing(source.name, 3)}, can be used in "
            f"{cohort.genotypes.path}. {match.note} Check the IDs, the genome build and any --extract list."
        )
    if len(match.source) < len(source):
        constraints, note = _marginalised(constraints, match.source, cohort)
        notes += (note,)
    variants = near.select(variants=match.target)
    assert constraints.variants is not None
    return MatchedConstraints(
        variants,
        constraints.replace(
            A=constraints.A[:, match.source] * match.sign, terms=variants.variants.name, variants=None, ld=None
        ),
        match,
        tuple(constraints.variants[j].traits for j in match.source),
        notes,
    )


def variant_table(variants: Sequence[Variant]) -> Variants:
    keys = ("id", "chromosome", "position", "effect_allele", "other_allele")
    frequency = [np.nan if variant.frequency is None else variant.frequency for variant in variants]
    return Variants.of(**{key: [getattr(variant, key) for variant in variants] for key in keys}, frequency=frequency)


def _by_name(constraints: Constraints, cohort: Cohort, filters: Filters | None) -> MatchedConstraints:
    """Constraints that were not made from genotypes have no alleles to check."""
    if constraints.terms is None:
        raise InputError("These constraints do not name their columns. Give the variants' IDs as their terms.")
    wanted = [term for term in constraints.terms if term not in cohort.covariate_names]
    variants = cohort.chosen.select(variants=cohort.chosen.variants.among(wanted))
    variants, notes = (variants, ()) if filters is None or not variants.m else filter_variants(variants, filters)
    present = set(variants.variants.name)
    if not wanted or len(present) < len(wanted):
        raise InputError(
            f"The constraints are on variants that {cohort.genotypes.path} lacks, or that were left out: "
            f"{listing(term for term in wanted if term not in present) or 'they name none'}. Rebuild them on the "
            "variants that are there."
        )
    note = "The constraints name no alleles, so they are taken to count each variant's effect_allele."
    return MatchedConstraints(variants, constraints, notes=(*notes, note))


def _marginalised(constraints: Constraints, kept: Indices, cohort: Cohort) -> tuple[Constraints, str]:
    """Return constraints that stay true without some variants, and a note.

    The kept variants absorb what they tag of the lost ones: their coefficients become β* = β_kept + Tβ_lost, with
    T from the reference LD. So Aβ = A_kept·β* + (A_lost − A_kept·T)β_lost. The last term becomes an error, as large
    as β_lost could make it. Exact constraints keep instead the combinations in which it cancels, if there are any.
    """
    assert constraints.terms is not None
    A, ld, lost = constraints.A, constraints.ld, np.setdiff1d(np.arange(len(constraints.terms)), kept)
    lacking = (
        f"This analysis lacks, or cannot match the alleles of, {counted(len(lost), 'variant')} of the constraints "
        f"({listing(constraints.terms[j] for j in lost)})."
    )
    rebuild = "To rebuild them on the shared variants, run `affinfer constrain` with --extract and a list of those."
    if ld is None:
        raise InputError(f"{lacking} The constraints hold no LD with which to do without. {rebuild}")
    sd = nonzero(np.sqrt(ld.diagonal()))
    R, unit = ld / sd / sd[:, None], A / sd
    tagging = np.linalg.pinv(R[np.ix_(kept, kept)], rtol=1e-7, hermitian=True) @ R[np.ix_(kept, lost)]
    remainder = unit[:, lost] - unit[:, kept] @ tagging
    combinations, labels = _cancelling(remainder, nonzero(row_norms(unit)), constraints.labels)
    covariance = constraints.covariance
    if covariance is not None or not len(combinations):
        # A variant's effect for one standard deviation is at most the outcome's own.
        largest = 1.0 if constraints.standardised or constraints.family == BINOMIAL.name else np.var(cohort.y)
        wider = largest * remainder @ remainder.T + (0 if covariance is None else covariance)
        note = f"{lacking} Their errors now allow for any effect of those, which may leave little gain. {rebuild}"
        return constraints.replace(covariance=wider), note
    reduced = constraints.replace(A=combinations @ A, c=combinations @ constraints.c, labels=labels)
    return reduced, f"{lacking} Marginalising with the reference LD leaves {len(reduced)} of the {len(A)} constraints."


def _cancelling(remainder: Matrix, size: Vector, labels: Sequence[str] | None) -> tuple[Matrix, list[str]]:
    """Return the combinations of rows that are negligible beside `size`, and their labels: single rows first."""
    relative, q = remainder / size[:, None], len(size)
    untouched = row_norms(relative) <= _NEGLIGIBLE
    directions, singular, _ = np.linalg.svd(relative[~untouched])
    blends = directions[:, np.sum(singular > _NEGLIGIBLE) :].T @ np.diag(1 / size)[~untouched]
    own = compress(labels or (f"constraint {row + 1}" for row in range(q)), untouched)
    return np.vstack([np.eye(q)[untouched], blends]), [*own, *(f"blend {row + 1}" for row in range(len(blends)))]
