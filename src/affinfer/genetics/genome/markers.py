"""The background's variants in memory, a byte for each call, for the work that passes over them many times."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background
from affinfer.genetics.genome.kinship import by_size
from affinfer.genetics.genome.pruning import prune
from affinfer.kernels.relatives import STEPS, pair_products, store_standardised
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track

_MOST = 20_000
"""Components from m variants leave a null variant an inflation of about v·(n/m)²/λ, where λ is a component's eigenvalue
and v the trait's share along it. For 30,000 people in 40 villages that explain 30% of it, this many make that 0.02."""
_PEOPLE_FOR_LD = 500
"""Near copies of a variant are dropped, or a long block of LD would be among the leading components."""
_TILE = 2**21


@dataclass(frozen=True, eq=False)
class Markers:
    """Their two halves lie on different chromosomes. So the halves agree only in what is true of the whole genome."""

    values: NDArray[np.int8]
    """People × variants: standardised, and counted in `STEPS` to a standard deviation."""
    heterozygous: NDArray[np.int8]
    """For each variant, the value of a heterozygote."""
    copy: NDArray[np.float32]
    """For each variant, what one copy of the allele adds to the value."""
    halves: tuple[slice, slice]

    @classmethod
    def of(cls, genotypes: Genotypes) -> "Markers":
        variants = background(genotypes, _MOST, maf=0.05)
        few = variants.select(people=slice(None, None, genotypes.n // _PEOPLE_FOR_LD + 1))
        variants = variants.select(variants=prune(few, window=100, step=50, r2=0.5))
        first, second = halves(variants)
        variants, n = variants.select(variants=np.append(first, second)), genotypes.n
        require_memory(n * variants.m, f"The ancestry of {n:,} people", "Use --keep, or --relatedness none.")
        values, (mean, sd) = np.empty((n, variants.m), np.int8), np.empty((2, variants.m))

        def read(block: slice) -> None:
            store_standardised(variants.filled(block).T, values[:, block], mean[block], sd[block])

        for _ in track(local_map(read, blocks := variants.blocks()), "Reading the background", len(blocks)):
            pass
        heterozygous = np.clip(np.rint(STEPS * (1 - mean) / sd), -127, 127).astype(np.int8)
        return cls(
            values, heterozygous, (STEPS / sd).astype(np.float32), (slice(0, len(first)), slice(len(first), variants.m))
        )

    @property
    def n(self) -> int:
        return len(self.values)

    def loadings(self, half: slice, columns: Matrix) -> Matrix:
        """Return Zᵀ·columns/√m for one half."""
        Z, X = self.values[:, half], columns.astype(np.float32)
        parts = local_map(lambda rows: Z[rows].astype(np.float32).T @ X[rows], self._tiles(half))
        return sum(parts, np.zeros((Z.shape[1], X.shape[1]))) / float(STEPS * np.sqrt(Z.shape[1]))

    def times(self, half: slice, columns: Matrix) -> Matrix:
        """Return ZZᵀ·columns/m for one half."""
        Z = self.values[:, half]
        loadings = (self.loadings(half, columns) / (STEPS * np.sqrt(Z.shape[1]))).astype(np.float32)
        parts = local_map(lambda rows: Z[rows].astype(np.float32) @ loadings, self._tiles(half))
        return np.vstack(list(parts), dtype=float)

    def within(self, half: slice, family: Indices) -> scipy.sparse.csr_array:
        """Return the entries of ZZᵀ/m for one half that are on the diagonal or between members of a family."""
        pairs = [np.broadcast_arrays(people[:, :, None], people[:, None, :]) for people in by_size(family)]
        first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        products = pair_products(self.values, half.start, half.stop, first, second)
        products /= STEPS**2 * (half.stop - half.start)
        return scipy.sparse.csr_array((products, (first, second)), (self.n, self.n))

    def _tiles(self, half: slice) -> list[slice]:
        height = max(_TILE // (half.stop - half.start), 256)
        return [slice(start, start + height) for start in range(0, self.n, height)]


def halves(variants: Genotypes) -> tuple[Indices, Indices]:
    """Deal whole chromosomes into two halves of about one size. The second is empty if there is only one."""
    dealt: tuple[list[int], list[int]] = [], []
    for own in sorted(variants.variants.by_chromosome().values(), key=len, reverse=True):
        min(dealt, key=len).extend(own.tolist())
    return np.array(dealt[0], np.intp), np.array(dealt[1], np.intp)
