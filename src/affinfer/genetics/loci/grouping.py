"""Group variants into loci, which are fitted apart from each other."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from affinfer.arrays import Indices, Mask
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.ld import LD, NEAR, in_order
from affinfer.limits import require_memory

_CROWDED = 0.1
"""Variants that are near each other, but not correlated, share a locus only while it has fewer than this share of the
cohort's size. Fitting so many more terms lengthens an interval by 5%."""


def group_loci(variants: Genotypes, ld: LD | None = None) -> Indices:
    """Number the loci from 0 along the genome. Variants share one if they are near, or if `ld` shows a correlation."""
    labels, count = np.empty(variants.m, dtype=np.intp), 0
    for own in in_order(variants, np.ones(variants.m, dtype=bool)):
        position = variants.variants.position[own]
        near = (np.diff(position) < NEAR) & (position[:-1] > 0)
        found = np.append(0, np.cumsum(~near)) if ld is None else _linked(ld, own, near, _CROWDED * variants.n)
        labels[own], count = found + count, count + found.max() + 1
    return labels


def _linked(ld: LD, own: Indices, near: Mask, most: float) -> Indices:
    require_memory(16 * len(own) ** 2, f"The LD of {len(own):,} variants", "Choose fewer with --extract.")
    correlated = ld.matrix(own) ** 2 > ld.beyond_chance

    def components(neighbours: Mask) -> Indices:
        found: Indices = connected_components(csr_array(correlated | np.diag(neighbours, 1)), directed=False)[1]
        return found

    labels = components(near)
    crowded = np.bincount(labels)[labels] > most
    return components(near & ~crowded[1:]) if crowded.any() else labels
