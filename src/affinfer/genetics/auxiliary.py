"""The auxiliary traits: those that were named, or the heritable ones most correlated with the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from affinfer.arrays import Matrix
from affinfer.constraints.masking import NEGLIGIBLE, rounded
from affinfer.errors import InputError, counted, listing
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.phenotypes import read_traits
from affinfer.genetics.genome.heritability import Heritabilities, moment_estimates
from affinfer.genetics.genome.kinship import DenseKinship, Kinship

_FEWEST_VALUES = 20
"""The people, beyond one for each covariate, who must have a trait for it to be scanned."""


@dataclass(frozen=True)
class TraitChoice:
    """Keep the traits with a heritability above `min_heritability`, and of those the `top` most correlated."""

    min_heritability: float = 0.4
    top: int = 10

    def __post_init__(self) -> None:
        if not 0 <= self.min_heritability <= 1 or self.top < 1:
            raise InputError(
                f"--min-heritability must be from 0 to 1 and --top-traits at least 1, not {self.min_heritability} "
                f"and {self.top}."
            )


@dataclass(frozen=True)
class Auxiliary:
    names: tuple[str, ...]
    values: Matrix
    """People × traits, with NaN for a missing value."""
    records: list[dict[str, Any]]
    """Each trait's name and, where they were estimated, its heritability and genetic correlation."""
    notes: tuple[str, ...]


def auxiliary_traits(cohort: Cohort, wanted: Sequence[str] | TraitChoice, kinship: Kinship | None) -> Auxiliary:
    named = None if isinstance(wanted, TraitChoice) else [wanted] if isinstance(wanted, str) else list(wanted)
    taken = {cohort.trait, *cohort.covariate_names}
    if named is not None and (not named or taken.intersection(named)):
        raise InputError(
            f"--auxiliary must name traits other than the outcome and the covariates, not {listing(named) or 'none'}."
        )
    table = read_traits(cohort.pheno, cohort.genotypes.samples, named)
    enough = np.sum(~np.isnan(table.values), axis=0) >= _FEWEST_VALUES + len(cohort.covariate_names)
    if named is not None and not enough.all():
        raise InputError(
            f"{cohort.pheno}: too few of those who have {cohort.trait!r} also have {table.names[enough.argmin()]!r}. "
            "Leave it out of --auxiliary."
        )
    kept = np.flatnonzero(enough & np.array([name not in taken for name in table.names]))
    if not len(kept):
        raise InputError(f"{cohort.pheno} has no other trait that was measured with {cohort.trait!r}. Add some.")
    names, values = [table.names[k] for k in kept], table.values[:, kept]
    dense = kinship if isinstance(kinship, DenseKinship) else None
    if named is not None and dense is None:  # The estimates would cost another pass, only to be reported.
        return Auxiliary(tuple(names), values, [{"name": name} for name in names], ())

    found = moment_estimates(dense or cohort.genotypes, values, cohort.y, cohort.covariates)
    chosen, notes = list(range(len(names))), []
    if isinstance(wanted, TraitChoice):
        chosen = _best(names, found, wanted, cohort.trait)
        notes = [
            f"Chose {len(chosen)} of {counted(len(names), 'trait')}, for a heritability above "
            f"{wanted.min_heritability:g} and the largest genetic correlations with {cohort.trait}."
        ]
    records = [{"name": names[k]} | _estimates(found, k) for k in chosen]
    return Auxiliary(tuple(names[k] for k in chosen), values[:, chosen], records, tuple(notes))


def _best(names: Sequence[str], found: Heritabilities, choice: TraitChoice, outcome: str) -> list[int]:
    heritable = np.flatnonzero(found.heritability > choice.min_heritability)
    if not len(heritable):
        best = (f"{names[k]} {found.heritability[k]:.2f}" for k in np.argsort(-found.heritability)[:5].tolist())
        raise InputError(
            f"No trait has a heritability above {choice.min_heritability:g}. The highest are {listing(best)}. "
            "Lower --min-heritability, or name the traits with --auxiliary."
        )
    if np.isnan(found.correlation[heritable]).all():
        raise InputError(
            f"{outcome!r} shows no heritability in this cohort, so it has no genetic correlations to choose traits by. "
            f"Name them with --auxiliary; the heritable ones are {listing(names[k] for k in heritable.tolist())}."
        )
    return [int(k) for k in heritable[np.argsort(-np.abs(found.correlation[heritable]), kind="stable")[: choice.top]]]


def _estimates(found: Heritabilities, trait: int) -> dict[str, float | None]:
    """Return a trait's estimates and standard errors, with the digits that those warrant."""
    record: dict[str, float | None] = {}
    for key in ("heritability", "correlation"):
        value, error = getattr(found, key)[trait], getattr(found, f"{key}_se")[trait]
        short = rounded([value, error], NEGLIGIBLE * (error if 0 < error < 1 else 1)).tolist()
        record |= {name: x if np.isfinite(x) else None for name, x in zip((key, f"{key}_se"), short, strict=True)}
    return record
