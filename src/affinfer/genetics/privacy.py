"""What `constrain` lets out of a cohort: masked constraints, and what another cohort needs to use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
from affinfer.constraints import masking
from affinfer.constraints.api import Constraints
from affinfer.constraints.value import ConstraintSet, Variant
from affinfer.errors import counted
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.inputs.numbers import is_semidefinite

_FEWEST_COPIES = 5
"""No file lists a variant with fewer copies of its minor allele. Each variant's own threshold is up to twice this."""
_MOST_IN_LD = 2000
"""With more variants, the file holds no LD, whose size grows as their number squared."""


@dataclass(frozen=True)
class SourceVariants:
    """Some variants, as they were in the rows that the constraints come from."""

    genotypes: Genotypes
    """With their frequencies."""
    ld: Matrix
    furthest: Vector
    """The furthest that anyone lies from each variant's mean."""
    secret: Vector
    """Numbers that depend on who has which genotypes, and so cannot be guessed from the file."""


def shareable(
    constraints: ConstraintSet, panel: SourceVariants, traits: Sequence[str], chosen_for: Mask
) -> Constraints:
    """Return masked constraints with their variants, frequencies and LD. `chosen_for` is traits × variants."""
    genotypes = panel.genotypes
    rng = masking.keyed(panel.ld, genotypes.variants.frequency, panel.secret)
    own, keys = genotypes.variants, ("id", "chromosome", "position", "effect_allele", "other_allele", "frequency")
    columns = own.id, own.chromosome, own.position, own.effect_allele, own.other_allele, _frequencies(genotypes, rng)
    variants = [
        Variant(**dict(zip(keys, row, strict=True)), traits=tuple(compress(traits, chosen)))
        for *row, chosen in zip(*(column.tolist() for column in columns), chosen_for.T, strict=True)
    ]
    ld = _ld(panel, rng) if genotypes.m <= min(_MOST_IN_LD, genotypes.n // 2) else None
    return Constraints.of(constraints).masked().replace(terms=genotypes.variants.name, variants=variants, ld=ld)


def without_private(genotypes: Genotypes) -> tuple[Genotypes, list[str]]:
    """Leave out the variants so rare that to list them would tell of their few carriers. Say so.

    Each has its own secret threshold, or one that is in a file and not in the last would be the newcomer's.
    """
    frequency = with_frequencies(genotypes).variants.frequency
    copies = np.round(2 * genotypes.n * np.minimum(frequency, 1 - frequency))
    fewest = masking.keyed(np.nan_to_num(frequency)).integers(_FEWEST_COPIES, 2 * _FEWEST_COPIES + 1, len(copies))
    private = copies < fewest
    note = (
        f"Left out {counted(int(private.sum()), 'variant')} with fewer than {2 * _FEWEST_COPIES} copies of the minor "
        "allele, to keep their carriers private."
    )
    return genotypes.select(variants=~private), [note] * bool(private.any())


def _frequencies(genotypes: Genotypes, rng: np.random.Generator) -> Vector:
    """Through LD, one genotype can show along a whole chromosome. The noise is at most a standard error."""
    frequency, n = genotypes.variants.frequency, genotypes.n
    noise = np.sqrt(frequency * (1 - frequency) / 2) / n
    for own in genotypes.variants.by_chromosome().values():
        noise[own] *= min(masking.noise_size(n, len(own)), max(np.sqrt(n), masking.ORDINARY))
    noise = np.maximum(noise, 1 / n)  # Two copies, which is one person's worth of a rare variant.
    return np.clip(masking.rounded(frequency + noise * rng.standard_normal(len(noise)), noise), 0, 1)


def _ld(panel: SourceVariants, rng: np.random.Generator) -> Matrix:
    """Keep only the LD within chromosomes. The rest is mostly chance, and each entry more would need more noise."""
    n, ld = panel.genotypes.n, np.zeros(panel.ld.shape)
    scales = masking.scales(np.sqrt(panel.ld.diagonal()), panel.furthest)
    for own in panel.genotypes.variants.by_chromosome().values():
        noise, block = masking.noise_size(n, len(own)) / n, np.ix_(own, own)
        masked = masking.masked_gram(panel.ld[block], scales[own], noise, rng)
        error = noise * np.outer(scales[own], scales[own])
        while not is_semidefinite(short := masking.rounded(masked, error)):
            error /= 10
        ld[block] = short
    return ld
