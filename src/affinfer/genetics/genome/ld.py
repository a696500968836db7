"""Thin variants that are in linkage disequilibrium, as PLINK's `--indep-pairwise` and `--clump` do."""

import numpy as np
from scipy.special import xlogy

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.linalg import nonzero
from affinfer.progress import track

_TIE = 1e-10


def prune(genotypes: Genotypes, *, window: int = 50, step: int = 5, r2: float = 0.5) -> Indices:
    """Return the variants that are left once no two in a window have a squared correlation above `r2`.

    The window holds `window` variants of one chromosome and moves by `step`. The rarer of a pair goes.
    """
    _check_r2(r2)
    if not 1 <= step <= window or window < 2:
        raise InputError(f"The LD window ({window}) must be 2 or more, and its step ({step}) from 1 up to it.")
    tally = genotypes.tally()
    minor, kept = np.minimum(tally.mean, 2 - tally.mean), np.zeros(genotypes.m, dtype=bool)
    chromosomes = genotypes.variants.by_chromosome()
    for own in track(chromosomes.values(), "Pruning", len(chromosomes)):
        own = own[np.argsort(genotypes.variants.position[own], kind="stable")]
        linked = _linked(genotypes.select(variants=own), window, r2)
        kept[own] = _survivors(linked, minor[own].tolist(), (tally.variance[own] > 1e-12).tolist(), window, step)
    return np.flatnonzero(kept)


def _linked(genotypes: Genotypes, window: int, r2: float) -> list[list[int]]:
    """Return, for each variant, the later ones within a window's reach that are correlated with it."""
    linked = []
    for start in range(0, genotypes.m, height := max(window, 64)):
        G = genotypes.read(slice(start, start + height + window - 1))
        for i, row in enumerate(_squared_correlations(G[:, :height], G) > r2 + _TIE):
            linked.append((start + i + 1 + np.flatnonzero(row[i + 1 : i + window])).tolist())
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
                if alive[i] and (j := next((j for j in linked[i] if j < stop and alive[j]), None)):
                    alive[i if minor[i] < minor[j] - _TIE else j] = False
                    changed = True
    return alive


def clump(
    genotypes: Genotypes, log10_p: Vector, *, p_threshold: float = 5e-8, r2: float = 0.5, kb: float = 1000
) -> Indices:
    """Return the index variants, best first: each claims those within `kb` that have `r2` or more with it.

    As in PLINK 1.9, r² is that of the likeliest haplotypes, not of the allele counts. A NaN is passed over.
    """
    _check_r2(r2)
    if not (0 < p_threshold <= 1 and kb >= 0):
        raise InputError(f"Clumping needs p in (0, 1] and a distance from 0 up, not {p_threshold} and {kb}.")
    candidates = np.flatnonzero(log10_p <= np.log10(p_threshold))
    view = genotypes.select(variants=candidates)
    # Identical variants tie, whatever the rounding errors in their p-values, and the first of them wins.
    ranking = np.argsort(log10_p[candidates].astype(np.float32), kind="stable")
    place = view.variants.position.astype(float)
    for number, own in enumerate(view.variants.by_chromosome().values()):
        place[own] += number * 2.0**41
    by_place, reach = np.argsort(place), min(1000 * kb, 2.0**40)
    starts = np.searchsorted(place[by_place], place - reach, "left")
    stops = np.searchsorted(place[by_place], place + reach, "right")
    free, chosen = np.ones(view.m, dtype=bool), []
    for index in track(ranking, "Clumping", view.m):
        if not free[index]:
            continue
        free[index] = False
        chosen.append(index)
        near = by_place[starts[index] : stops[index]]
        neighbours = view.select(variants=near[free[near]])
        g = view.read(slice(index, index + 1))[:, 0]
        claimed = [_haplotype_r2(g, neighbours.read(block)) >= r2 - _TIE for block in neighbours.blocks()]
        free[near[free[near]]] = ~np.concatenate([np.zeros(0, dtype=bool), *claimed])
    return candidates[np.array(chosen, dtype=np.intp)]


def _haplotype_r2(g: Vector, G: Matrix) -> Vector:
    """Return r² between g and each column. Only the double heterozygotes' haplotypes are unknown."""
    copies = np.arange(3)[:, None]
    own, G = (np.rint(g) == copies).astype(np.float32), np.rint(G)
    table = np.stack([own @ np.equal(G, k).astype(np.float32) for k in range(3)], axis=1).astype(float)
    halves = np.array([[1, 0.5, 0], [0, 0.5, 1]])
    unphased = table[1, 1].copy()
    table[1, 1] = 0
    known = 2 * np.einsum("ai,bj,ijk->abk", halves, halves, table)

    def haplotypes(coupled: Matrix) -> Matrix:
        shares = np.array([[coupled, 1 - coupled], [1 - coupled, coupled]])
        return np.asarray(known[:, :, None] + shares * unphased)

    # Search ever finer grids for the share of them that carry both counted alleles on one haplotype.
    coupled, spacing = np.full(G.shape[1], 0.5), 1 / 20
    for _ in range(7):
        grid = np.clip(coupled + spacing * np.arange(-10, 11)[:, None], 0, 1)
        h = haplotypes(grid)
        likelihood = xlogy(known[:, :, None], h).sum(axis=(0, 1))
        likelihood += xlogy(unphased, h[0, 0] * h[1, 1] + h[0, 1] * h[1, 0])
        coupled, spacing = grid[likelihood.argmax(axis=0), np.arange(len(coupled))], spacing / 10
    h = haplotypes(coupled[None])[:, :, 0]
    margins = h.sum(axis=0).prod(axis=0) * h.sum(axis=1).prod(axis=0)
    return np.asarray((h[0, 0] * h[1, 1] - h[0, 1] * h[1, 0]) ** 2 / nonzero(margins))


def _check_r2(r2: float) -> None:
    if not 0 < r2 <= 1:
        raise InputError(f"An r² threshold must be above 0 and at most 1, not {r2}.")
