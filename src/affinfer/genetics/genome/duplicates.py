"""Find people or lines that were entered more than once: the same genome, with the same value of the trait.

A mixed model reads such a pair as proof that the trait has no noise, and its standard errors become too small.
Identical twins and replicates have values of their own, and are what the model expects.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import betainc

from affinfer.arrays import Indices, Mask, Vector, batches
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background
from affinfer.parallel import local_map

_BAND, _BANDS = 24, 21
"""Two samples are compared if they agree at every variant of some band. Strangers do so about once in a million pairs,
while two copies that differ in 5% of their calls fail to in under one of a thousand."""
_APART = 0.1
"""The squared distance, over that of strangers, up to which two genomes are one. Siblings are at a half."""
_TWINS_TIE = 12
"""The most by which twins' odds of sharing a value exceed strangers'. It is that of a 50:50 trait whose liability has a
correlation of 0.97, for which twins differ with probability arccos(0.97)/π."""


def repeated_samples(genotypes: Genotypes, y: Vector) -> Mask:
    """Return the samples that repeat another. One of each set is not marked, whatever the order of the files."""
    repeats, (values, value) = np.zeros(len(y), dtype=bool), np.unique(y, return_inverse=True)
    if len(values) == len(y):
        return repeats
    order = genotypes.samples.order()
    genome, value = _genomes(genotypes.select(order)), value[order]
    _, first, copies = np.unique(genome * len(values) + value, return_index=True, return_counts=True)
    if len(first) < len(y) and not _chance_explains(genome[first], value[first], copies, values):
        repeats[np.delete(order, first)] = True
    return repeats


def _chance_explains(genome: Indices, value: Indices, copies: Indices, values: Vector) -> bool:
    """Twins can share a coarse value, such as a diagnosis, and to drop just those who do would bias the rest.

    The arguments describe each distinct pair of a genome and a value, in order. A genome with two values shows that
    there are true twins or replicates. Their ties are then tested against how often strangers tie, and against how
    often they themselves differ by the smallest step.
    """
    twins = genome[1:] == genome[:-1]
    if not twins.any():
        return False
    sizes, counts = np.bincount(genome, copies), np.bincount(value)
    several = sizes > 1
    tied = np.sum(np.bincount(genome, copies * (copies - 1))[several] / (sizes * (sizes - 1))[several])
    strangers = counts @ (counts - 1) / len(value) ** 2
    near = np.count_nonzero(np.diff(values[value])[twins] < 1.5 * np.diff(values).min())
    odds = max(_TWINS_TIE * strangers / (1 - strangers), near / np.count_nonzero(twins))
    return bool(betainc(tied, several.sum() - tied + 1, odds / (1 + odds)) > 0.01)  # The binomial's upper tail.


def _genomes(genotypes: Genotypes) -> Indices:
    """Give one label to the samples that share a genome, in time that grows only as their number."""
    variants, n = background(genotypes, _BAND * _BANDS, maf=0.1), genotypes.n
    bands = variants.m // _BAND
    if bands < 2:  # So few variants cannot tell a copy from a stranger.
        return np.arange(n)
    tally, calls = variants.tally(), np.empty((variants.m, n), np.int8)

    def neighbours(band: int) -> Indices:
        """Read one band, and return the pairs that agree on all of it, as first·n + second."""
        own, keys = np.arange(band, variants.m, bands), np.zeros(n, dtype=np.int64)
        for place, (variant, counts) in enumerate(zip(own, variants.read(own).T, strict=True)):
            row = calls[variant]
            row[:] = np.rint(np.fmax(counts, -1))
            if place < _BAND:
                keys *= 3
                keys += np.where(row < 0, np.int8(round(tally.mean[variant])), row)
        keys, order = np.divmod(np.sort(keys * n + np.arange(n)), n)
        return np.asarray((order[:-1] * n + order[1:])[np.diff(keys) == 0])

    first, second = np.divmod(np.unique(np.concatenate(list(local_map(neighbours, range(bands))))), n)
    same = np.zeros(len(first), dtype=bool)
    for part in batches(len(first), 4096):
        same[part] = _alike(calls[:, first[part]].T, calls[:, second[part]].T, tally.variance)
    graph = coo_array((np.ones(same.sum()), (first[same], second[same])), shape=(n, n))
    labels: Indices = connected_components(graph, directed=False)[1].astype(np.intp)
    return labels


def _alike(first: NDArray[np.int8], second: NDArray[np.int8], variance: Vector) -> Mask:
    called = (first >= 0) & (second >= 0)
    distance = np.sum((first - second) ** 2, axis=1, where=called)
    return np.asarray((distance < _APART * 2 * (called @ variance)) & (called.sum(axis=1) >= 2 * _BAND))
