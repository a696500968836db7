"""Find close relatives, and join them into families.

Kinship here is KING's coefficient (Manichaikul and others, 2010), which ancestry does not inflate. For two people with
calls x and y, and H heterozygous calls between them, φ = ½ − ‖x − y‖²/(2H): ¼ for siblings, ⅛ for half-siblings.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from affinfer.arrays import Indices, Vector
from affinfer.genetics.genome.markers import Markers
from affinfer.kernels.bit_calls import Bits
from affinfer.kernels.bit_gram import add_products, empty_planes, pair_planes, planes_of
from affinfer.kernels.relatives import above, hard_calls
from affinfer.parallel import local_map
from affinfer.progress import track

_FIRST, _SECOND, _THIRD = 2**-2.5, 2**-3.5, 2**-4.5
"""KING's lower bounds on φ for each degree of relationship."""
_SCREEN = 1024
"""Every pair is compared on this many variants, which scatter φ by 0.02. The few that pass are compared on all."""
_SCREEN_ERRORS = 3.5
"""The screen's threshold, in standard errors. One unrelated pair in 4,000 passes, and nearly all half-siblings."""
_SAMPLED_PAIRS = 20_000
"""The random pairs from which the median and the standard error of φ are measured."""
_LARGEST = 200
"""The most people in a family, whose cost grows as its size squared. Larger ones are split at their weakest links."""


@dataclass(frozen=True, eq=False)
class _Calls:
    """Each person's calls at some of the markers, as planes of bits."""

    planes: Bits
    homozygous: Vector
    m: int

    @classmethod
    def of(cls, markers: Markers, chosen: Indices | slice) -> "_Calls":
        heterozygous, copy = markers.heterozygous[chosen], markers.copy[chosen]
        planes = empty_planes(markers.n, -(-len(copy) // 64))

        def fill(start: int) -> None:
            values = np.ascontiguousarray(markers.values[start : start + 256, chosen])
            part = planes_of(hard_calls(values, heterozygous, copy))
            planes[start : start + len(part)] = part

        list(local_map(fill, range(0, markers.n, 256)))
        return cls(planes, np.bitwise_count(planes[:, 0]).sum(axis=1).astype(float), len(copy))

    def kinship(self, first: Indices, second: Indices) -> Vector:
        both = self.homozygous[first] + self.homozygous[second]
        return np.asarray(0.5 - (both / 2 - pair_planes(self.planes, first, second)) / np.maximum(2 * self.m - both, 1))

    def pairs_above(self, least: float, start: int) -> Indices:
        """Return the pairs (2 × pairs) of one of 256 people and an earlier one whose kinship exceeds `least`."""
        # φ > least, solved for the product xᵀy, has a term for each of the two people.
        bounds = (self.homozygous / 2 - (0.5 - least) * (self.m - self.homozygous)).astype(np.float32)
        own, found = slice(start, min(start + 256, len(self.planes))), []
        for other in range(0, own.stop, 512):
            others = slice(other, min(other + 512, own.stop))
            products = np.zeros((own.stop - start, others.stop - other), np.int32)
            add_products(self.planes[own], self.planes[others], products)
            i, j = above(products, bounds[own], bounds[others])
            found.append(np.array([i + start, j + other]))
        pairs = np.hstack(found)
        return pairs[:, pairs[1] < pairs[0]]


@dataclass(frozen=True, eq=False)
class Families:
    label: Indices
    one_pedigree: bool
    """Most people were linked, until the weakest links were cut."""


def families(markers: Markers) -> Families | None:
    """Label the groups that relatives of the third degree or closer link. None if the second links most people.

    Every pair is compared, so the time grows as the square of the number of people.
    """
    n, m = markers.n, markers.m
    halves = [_Calls.of(markers, half) for half in markers.halves]
    screen = _screen(markers)

    def kinship(first: Indices, second: Indices) -> Vector:
        return sum((half.kinship(first, second) * half.m / m for half in halves), np.zeros(len(first)))

    # LD adds to the scatter, so that is measured. Dosages can raise everyone's φ, so its zero is measured too.
    first, offset = np.random.default_rng(0).integers([[0], [1]], n, (2, _SAMPLED_PAIRS))
    sample = first, (first + offset) % n
    typical, screened = kinship(*sample), screen.kinship(*sample)
    zero, error = max(float(np.median(typical)), 0), np.std(halves[0].kinship(*sample) - halves[1].kinship(*sample)) / 2
    # The largest of n² unrelated pairs lies 2·√(log n) errors out.
    lowest = zero + max(_THIRD, 2 * np.sqrt(np.log(n)) * error)
    if n * np.mean(typical > max(lowest, _SECOND)) > _LARGEST:
        return None
    least = max(float(np.median(screened)), 0) + _SCREEN_ERRORS * np.sqrt(np.var(screened - typical) + error**2)
    strips = local_map(partial(screen.pairs_above, min(least, _FIRST)), starts := range(0, n, 256))
    pairs = np.hstack(list(track(strips, "Finding relatives", len(starts))))
    pairs = np.ascontiguousarray(pairs[:, pairs[0] < n])
    found = kinship(*pairs)
    pairs, found = pairs[:, found > lowest], found[found > lowest]
    # Filled calls look heterozygous, which raises φ between people who lack many. Their alleles do not go together.
    correlated = markers.kinship(markers.whole, *np.ascontiguousarray(pairs)) > lowest - zero
    return _linked(n, pairs, found * correlated, lowest)


def nearest_kin(markers: Markers, people: Indices, count: int) -> Indices:
    """Return, for each of these people, the places of their closest kin among those before them, or −1."""
    screen = _screen(markers)
    planes = empty_planes(len(people), screen.planes.shape[2])
    planes[: len(people)] = screen.planes[people]
    homozygous = np.bitwise_count(planes[:, 0]).sum(axis=1, dtype=np.int32)

    def closest(start: int) -> Indices:
        """Unlike a product, a distance does not favour those whose ancestry is extreme."""
        stop = min(start + 64, len(planes))
        products = np.zeros((stop - start, max(stop, count + 1)), np.int32)
        add_products(planes[start:stop], planes[:stop], products)
        products[:, :stop] -= homozygous[:stop] // 2
        later = np.arange(start, products.shape[1]) >= np.arange(start, stop)[:, None]
        products[:, start:][later] = -2 * _SCREEN
        return np.argpartition(products, -count)[:, -count:].copy()

    strips = track(local_map(closest, starts := range(0, len(people), 64)), "Finding relatives", len(starts))
    others = np.vstack(list(strips))[: len(people)]
    return np.where(others < np.arange(len(people))[:, None], others, -1)


def _screen(markers: Markers) -> _Calls:
    common = np.flatnonzero(markers.copy <= np.median(markers.copy))
    return _Calls.of(markers, common[np.unique(np.arange(_SCREEN) * len(common) // _SCREEN)])


def _linked(n: int, pairs: Indices, kinship: Vector, lowest: float) -> Families | None:
    def groups(least: Vector | float) -> Indices:
        linked = kinship > least
        graph = coo_array((np.ones(linked.sum()), tuple(pairs[:, linked])), shape=(n, n))
        return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)

    if np.bincount(groups(max(lowest, _SECOND))).max() > n / 2:
        return None
    least = np.full(len(kinship), lowest)
    while (sizes := np.bincount(family := groups(least))).max() > _LARGEST:
        least[sizes[family[pairs[0]]] > _LARGEST] *= 2**0.25
    return Families(family, bool(np.bincount(groups(lowest)).max() > n / 2))
