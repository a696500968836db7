"""The kinship matrix ZZᵀ/m of standardised genotypes, overall and without each chromosome."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.residuals import residualised
from affinfer.kernels.association import centre_calls
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.parallel import spread
from affinfer.progress import track

DENSE_LIMIT = 8000
"""The most people for whom a dense kinship matrix is practical: its cost grows as their number cubed."""

_MOST_VARIANTS = 50_000


def background(genotypes: Genotypes, most: int = _MOST_VARIANTS, maf: float = 0.01) -> Genotypes:
    """Return up to `most` common, well-called autosomal variants, spread evenly over the file."""
    view = genotypes.select(variants=_evenly(np.flatnonzero(genotypes.variants.autosomal()), 10 * most))
    tally = view.tally()
    common = (np.minimum(tally.mean, 2 - tally.mean) >= 2 * maf - 1e-9) & (tally.variance > 1e-12)
    return view.select(variants=_evenly(np.flatnonzero(common & (tally.called >= 0.9 * view.n)), most))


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
    for part in spread(partial(_times, variants, columns), shares, "Reading the background"):
        total += part
    return total / variants.m


def _times(variants: Genotypes, columns: Matrix, blocks: list[slice]) -> Matrix:
    total = np.zeros(columns.shape)
    for Z in map(partial(standardised, variants), blocks):
        total += Z @ (Z.T @ columns)
    return total


@dataclass(frozen=True, eq=False)
class Kinship:
    """As GEMMA's `-gk 2`, from at most 50,000 autosomal variants with a minor frequency of 1% or more."""

    matrix: Matrix
    variants: Genotypes
    """What it was made from."""
    apart_from: Mapping[str, Matrix]

    @classmethod
    def of(cls, genotypes: Genotypes, apart_from: Mapping[str, Matrix] | None = None) -> "Kinship":
        """`apart_from` gives, for some chromosomes, orthonormal columns to take out of their variants."""
        job = f"The kinship of {genotypes.n:,} people"
        require_memory(32 * genotypes.n**2, job, "Use --keep, or --relatedness none with ancestry covariates.")
        variants, apart_from = required(background(genotypes)), apart_from or {}
        return cls(_summed(variants, variants.variants.by_chromosome(), apart_from), variants, apart_from)

    def without(self, chromosome: str) -> Matrix:
        """Return the kinship without this key of `by_chromosome`, at the cost of that chromosome alone."""
        own = self.variants.variants.by_chromosome().get(chromosome)
        if own is None:
            return self.matrix
        if len(own) == self.variants.m:
            raise InputError(
                f"All the variants of {self.variants.path} are on one chromosome, which leaves none for the "
                "kinship while it is tested. Give the whole genome with --extract, or use --relatedness none."
            )
        rest = _summed(self.variants, {chromosome: own}, self.apart_from)
        np.subtract(self.matrix, rest, out=rest)
        rest *= self.variants.m / (self.variants.m - len(own))
        return rest


def _summed(variants: Genotypes, groups: Mapping[str, Indices], apart_from: Mapping[str, Matrix]) -> Matrix:
    """Return these chromosomes' share of ZZᵀ/m."""
    upper = np.zeros((variants.n, variants.n), order="F")
    for key, own in track(groups.items(), "Kinship", len(groups)) if len(groups) > 1 else groups.items():
        view = variants.select(variants=own)
        for block in view.blocks():
            Z = standardised(view, block)
            Z = residualised(Z, apart_from[key]) if key in apart_from else Z
            upper = blas.dsyrk(1 / variants.m, Z, 1.0, upper, overwrite_c=True)
    full: Matrix = upper.T + upper
    full[np.diag_indices(variants.n)] /= 2
    return full
