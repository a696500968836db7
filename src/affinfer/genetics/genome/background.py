"""The genome's background: common variants, spread evenly, from which kinship and ancestry are measured."""

from functools import partial

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.association import centre_calls
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.parallel import distribute

_MOST_VARIANTS = 50_000
"""The most variants in a dense kinship, whose cost grows with their number."""
_LEAST_CALLED = 0.9
"""The share of the people who must have a variant's call. It is the default of PLINK's `--geno`."""


def background(genotypes: Genotypes, most: int = _MOST_VARIANTS, maf: float = 0.01) -> Genotypes:
    """Return up to `most` common, well-called autosomal variants, spread evenly over the file."""
    autosomal = np.flatnonzero(genotypes.variants.autosomal())
    for looked_at in (2 * most, 10 * most):  # On an array most variants are common, and in sequence few are.
        candidates = _evenly(autosomal, looked_at)
        tally = genotypes.select(variants=candidates).tally()
        common = (np.minimum(tally.mean, 2 - tally.mean) >= 2 * maf - 1e-9) & (tally.variance > 1e-12)
        found = candidates[common & (tally.called >= _LEAST_CALLED * genotypes.n)]
        if len(found) >= most or len(candidates) == len(autosomal):
            break
    return genotypes.select(variants=_evenly(found, most))


def required(variants: Genotypes) -> Genotypes:
    if not variants.m:
        raise InputError(
            f"{variants.path} has no common autosomal variant to estimate kinship from. "
            "Give the whole genome, or use --relatedness none and name the auxiliary traits."
        )
    return variants


def _evenly(positions: Indices, most: int) -> Indices:
    return positions if len(positions) <= most else positions[np.arange(most) * len(positions) // most]


def standardised(genotypes: Genotypes, block: slice) -> Matrix:
    """Return people × variants with mean 0 and mean square 1, after missing calls are filled by the mean."""
    Z = genotypes.read(block)
    centre_calls(Z.T)
    Z *= np.sqrt(genotypes.n) / nonzero(row_norms(Z.T))
    return Z


def kinship_times(variants: Genotypes, columns: Matrix) -> Matrix:
    """Return K·columns in one pass over these variants, without ever forming K."""
    blocks = variants.blocks()
    tasks = min(max(2**25 // columns.size, 2), 16)  # Each returns a sum as large as the columns.
    shares = [blocks[start::tasks] for start in range(min(tasks, len(blocks)))]
    total = np.zeros(columns.shape)
    for part in distribute(partial(_times, variants, columns), shares, "Reading the background"):
        total += part
    return total / variants.m


def _times(variants: Genotypes, columns: Matrix, blocks: list[slice]) -> Matrix:
    total = np.zeros(columns.shape)
    for Z in map(partial(standardised, variants), blocks):
        total += Z @ (Z.T @ columns)
    return total
