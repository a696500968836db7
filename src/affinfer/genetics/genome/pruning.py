"""Thin variants that are in linkage disequilibrium, as PLINK's `--indep-pairwise` does.

It has its own correlations, and not those of `ld.LD`, so that it keeps exactly the variants that PLINK keeps.
"""

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.linalg import nonzero
from affinfer.parallel import local_map
from affinfer.progress import track

_TIE = 1e-10
"""Frequencies or squared correlations that differ by less are equal, so that rounding does not choose a variant."""


def prune(genotypes: Genotypes, *, window: int = 50, step: int = 5, r2: float = 0.5) -> Indices:
    """Return the variants that are left once no two in a window have a squared correlation above `r2`.

    The window holds `window` variants of one chromosome and moves by `step`. The rarer of a pair goes.
    """
    if not 0 < r2 <= 1:
        raise InputError(f"An r² threshold must be above 0 and at most 1, not {r2}.")
    if not 1 <= step <= window or window < 2:
        raise InputError(f"The LD window ({window}) must be 2 or more, and its step ({step}) from 1 up to it.")
    tally = genotypes.tally()
    minor, kept = np.minimum(tally.mean, 2 - tally.mean), np.zeros(genotypes.m, dtype=bool)
    chromosomes = genotypes.variants.by_chromosome()

    def thin(own: Indices) -> None:
        own = own[np.argsort(genotypes.variants.position[own], kind="stable")]
        linked = _linked(genotypes.select(variants=own), window, r2)
        kept[own] = _survivors(linked, minor[own].tolist(), (tally.variance[own] > 1e-12).tolist(), window, step)

    for _ in track(local_map(thin, chromosomes.values()), "Pruning", len(chromosomes)):
        pass
    return np.flatnonzero(kept)


def _linked(genotypes: Genotypes, window: int, r2: float) -> list[list[int]]:
    """Return, for each variant, the later ones within a window's reach that are correlated with it."""
    linked: list[list[int]] = [[] for _ in range(genotypes.m)]
    for start in range(0, genotypes.m, height := max(window, 128)):
        G = genotypes.read(slice(start, start + height + window - 1))
        first, second = np.nonzero(_squared_correlations(G[:, :height], G) > r2 + _TIE)
        near = (second > first) & (second < first + window)
        for i, j in zip((start + first[near]).tolist(), (start + second[near]).tolist(), strict=True):
            linked[i].append(j)
    return linked


def _squared_correlations(A: Matrix, B: Matrix) -> Matrix:
    """Each pair of columns is compared among the people who have both calls."""
    has_a, has_b = ~np.isnan(A), ~np.isnan(B)
    if has_b.all():
        n, sum_a, sum_b = np.array(len(A)), A.sum(axis=0)[:, None], B.sum(axis=0)
        aa, bb = np.vecdot(A.T, A.T)[:, None], np.vecdot(B.T, B.T)
    else:
        A, B, in_a, in_b = np.where(has_a, A, 0), np.where(has_b, B, 0), 1.0 * has_a.T, 1.0 * has_b
        n, sum_a, sum_b, aa, bb = in_a @ in_b, A.T @ in_b, in_a @ B, (A * A).T @ in_b, in_a @ (B * B)
    return np.asarray((n * (A.T @ B) - sum_a * sum_b) ** 2 / nonzero((n * aa - sum_a**2) * (n * bb - sum_b**2)))


def _survivors(linked: list[list[int]], minor: list[float], alive: list[bool], window: int, step: int) -> list[bool]:
    """Sweep each window until nothing changes, with one removal for each variant in a sweep, as PLINK does."""
    for start in range(0, len(alive), step):
        stop, changed = min(start + window, len(alive)), True
        while changed:
            changed = False
            for i in range(start, stop):
                if linked[i] and alive[i] and (j := next((j for j in linked[i] if j < stop and alive[j]), None)):
                    alive[i if minor[i] < minor[j] - _TIE else j] = False
                    changed = True
    return alive
