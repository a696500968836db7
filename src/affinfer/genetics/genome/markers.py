"""The background's variants in memory, a byte for each call, for the work that passes over them many times."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Singles, Vector, batches
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background
from affinfer.genetics.genome.pruning import prune
from affinfer.kernels.groups import by_size
from affinfer.kernels.relatives import STEPS, pair_products, standardised_words
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track

_MOST = 20_000
"""Components from m variants leave a null variant an inflation of about v·(n/m)²/λ, where λ is a component's eigenvalue
and v the trait's share along it. For 30,000 people in 40 villages that explain 30% of it, this many make that 0.02."""
_PEOPLE_FOR_LD = 500
"""The people in whom LD is measured for pruning."""
_PRUNED_AT = 0.5
"""The r² at which variants are pruned. Unpruned, one long block of LD drowns the weaker components, and 40 villages
have a mean z² of 1.09, not 1.03."""
_TILE = 256, 2048
"""The people and variants that are made floats at once."""
_CALLS_AT_ONCE, _PAIRS_AT_ONCE = 2**20, 2**14
"""The calls that one task reads, and the pairs of people whose kinship one task computes."""


@dataclass(frozen=True, eq=False)
class Markers:
    """Their two halves lie on different chromosomes. So the halves agree only in what is true of the whole genome."""

    values: NDArray[np.int8]
    """People × variants: standardised, and counted in `STEPS` to a standard deviation. Zeros pad each row to words."""
    heterozygous: NDArray[np.int8]
    """For each variant, the value of a heterozygote."""
    copy: NDArray[np.float32]
    """For each variant, what one copy of the allele adds to the value."""
    halves: tuple[slice, slice]
    chromosomes: Mapping[str, slice]

    @classmethod
    def of(cls, genotypes: Genotypes) -> "Markers":
        variants = background(genotypes, _MOST, maf=0.05)
        few = variants.select(people=slice(None, None, genotypes.n // _PEOPLE_FOR_LD + 1))
        variants = variants.select(variants=prune(few, window=100, step=50, r2=_PRUNED_AT))
        first, second = halves(variants)
        variants, n = variants.select(variants=np.append(first, second)), genotypes.n
        require_memory(n * variants.m, f"The ancestry of {n:,} people", "Use --keep, or --relatedness none.")
        words, (mean, sd) = np.empty((n, -(-variants.m // 8)), np.uint64), np.empty((2, variants.m))
        width = 64 * (_CALLS_AT_ONCE // (64 * n) + 1)

        def read(start: int) -> None:
            block = slice(start, start + width)
            words[:, start // 8 : block.stop // 8] = standardised_words(
                variants.filled(block).T, mean[block], sd[block]
            ).T

        for _ in track(local_map(read, starts := range(0, variants.m, width)), "Reading the background", len(starts)):
            pass
        heterozygous = np.clip(np.rint(STEPS * (1 - mean) / sd), -127, 127).astype(np.int8)
        sides = slice(0, len(first)), slice(len(first), variants.m)
        chromosomes = {key: slice(own[0], own[-1] + 1) for key, own in variants.variants.by_chromosome().items()}
        return cls(words.view(np.int8), heterozygous, (STEPS / sd).astype(np.float32), sides, chromosomes)

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def m(self) -> int:
        return len(self.copy)

    @property
    def whole(self) -> slice:
        return slice(0, self.m)

    def loadings(self, part: slice, columns: Matrix) -> Matrix:
        """Return Zᵀ·columns/√m for a half or the whole."""
        X = columns.astype(np.float32)

        def strip(own: slice) -> Singles:
            return reduce(iadd, (X[rows].T @ self._tile(rows, own) for rows in batches(self.n, _TILE[0]))).T

        return _stacked(strip, batches(part.stop, _TILE[1], part.start), part)

    def scores(self, part: slice, loadings: Matrix) -> Matrix:
        """Return Z·loadings/√m."""
        X = np.zeros((self.m, loadings.shape[1]), np.float32)
        X[part] = loadings

        def strip(rows: slice) -> Singles:
            return reduce(iadd, (self._tile(rows, own) @ X[own] for own in batches(part.stop, _TILE[1], part.start)))

        return _stacked(strip, batches(self.n, _TILE[0]), part)

    def _tile(self, people: slice, variants: slice) -> Singles:
        return self.values[people, variants].astype(np.float32)

    def kinship(self, part: slice, first: Indices, second: Indices) -> Vector:
        """Return these entries of ZZᵀ/m."""
        products = local_map(
            lambda own: pair_products(self.values, part.start, part.stop, first[own], second[own]),
            batches(len(first), _PAIRS_AT_ONCE) or [slice(0)],
        )
        return np.asarray(np.concatenate(list(products)) / (STEPS**2 * (part.stop - part.start)))

    def within(self, half: slice, family: Indices) -> scipy.sparse.csr_array:
        """Return the entries of ZZᵀ/m for one half that are on the diagonal or between members of a family."""
        pairs = [np.broadcast_arrays(people[:, :, None], people[:, None, :]) for _, people in by_size(family)]
        first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        first, second = first[first >= second], second[first >= second]
        lower = scipy.sparse.csr_array((self.kinship(half, first, second), (first, second)), (self.n, self.n))
        return scipy.sparse.csr_array(lower + scipy.sparse.tril(lower, -1).T)


def _stacked(strip: Callable[[slice], Singles], strips: list[slice], part: slice) -> Matrix:
    stacked: Matrix = np.vstack(list(local_map(strip, strips)), dtype=float)
    return stacked / float(STEPS * np.sqrt(part.stop - part.start))


def halves(variants: Genotypes) -> tuple[Indices, Indices]:
    """Deal whole chromosomes into two halves of about one size. The second is empty if there is only one."""
    dealt: tuple[list[int], list[int]] = [], []
    for own in sorted(variants.variants.by_chromosome().values(), key=len, reverse=True):
        min(dealt, key=len).extend(own.tolist())
    return np.array(dealt[0], np.intp), np.array(dealt[1], np.intp)
