"""Linkage disequilibrium: the correlations of variants among some people, and the blocks that it cuts a genome into."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.measurement import GenotypeErrors, Standardised, standardise
from affinfer.genetics.genome.residuals import covariate_basis
from affinfer.kernels.partition import add_crossings, run_starts
from affinfer.parallel import distribute

NEAR = 500_000
"""Base pairs within which human variants may be in LD, whether or not a sample is large enough to show it."""

_LARGEST_BLOCK = 1500
"""The most variants in a block, whose time and memory grow as the square of its size."""
_BAND, _PEOPLE_FOR_CUTS = 200, 500
"""Cuts are judged on the pairs that are at most this many variants apart, among this many people."""
_TILE, _TILES = 32, 100
"""Correlations are computed for tiles of this many variants, and this many tiles are read at once. Both set speed
only."""
_Z_THRESHOLD = 4
"""A correlation of this many standard errors is taken for LD. Chance gives that to one pair in 16,000, and omitting a
variant with less LD biases an estimate by under 4/√n of that variant's own z-score. With no threshold, blocks are
cut so badly that a GWAS gives a fifth of its signals."""
_SIZE_COST = 1e-4
"""Blocks minimise Σ(r² across a cut + this·size²). If each cut costs 1, the best size is 1/√this, or 100 variants.
With 0.1, blocks are cut through LD: 145 of 345 signals are then false, not 2 of 136."""


@dataclass(frozen=True, eq=False)
class LD:
    """The LD of a cohort's variants, in the cohort or in a panel."""

    genotypes: Genotypes
    covariates: Matrix
    source: Indices
    """For each of the cohort's variants, its place in `genotypes`, or −1."""
    sign: Vector
    """−1 where the two count opposite alleles, and 0 where the variant is lacking."""
    errors: GenotypeErrors = field(default_factory=GenotypeErrors)

    @classmethod
    def of(cls, genotypes: Genotypes, covariates: Matrix | None = None) -> "LD":
        """Return these people's own LD, given the covariates."""
        covariates = np.empty((genotypes.n, 0)) if covariates is None else covariates
        return cls(genotypes, covariates, np.arange(genotypes.m), np.ones(genotypes.m))

    @property
    def n(self) -> int:
        return self.genotypes.n

    @cached_property
    def basis(self) -> Matrix:
        return covariate_basis(self.covariates)

    def among(self, most: int) -> "LD":
        """Return the LD among at most this many people, chosen by ID so that the file's order has no effect."""
        order = self.genotypes.samples.order()
        people = order[np.arange(min(most, self.n)) * self.n // min(most, self.n)]
        return replace(self, genotypes=self.genotypes.select(people), covariates=self.covariates[people])

    def unit_rows(self, variants: Indices) -> Singles:
        """Return variants × people, so that products of rows are the correlations of the calls as they stand.

        A missing call is filled with the variant's mean, and what does not vary has zeros.
        """
        rows = self.genotypes.centred(self.source[variants])[0]
        standardise(rows, self.basis, self.sign[variants])
        return rows

    def by_block(self, blocks: list[Indices]) -> list[Singles]:
        """Return each block's unit rows, from one reading."""
        return np.split(self.unit_rows(np.concatenate(blocks)), np.cumsum([len(block) for block in blocks[:-1]]))

    def matrix(self, variants: Indices) -> Matrix:
        rows = self.unit_rows(variants)
        return np.asarray(rows @ rows.T, dtype=float)

    def standardised(self, variants: Indices) -> Standardised:
        """Return the standardised calls, whose `correlations` are corrected for missing calls and errors of dosage."""
        return Standardised.of(self.genotypes, self.source[variants], self.basis, self.errors, self.sign[variants])

    def standardised_blocks(self, blocks: list[Indices]) -> list[Standardised]:
        """Return `standardised` for each block, from one reading."""
        whole, ends = self.standardised(np.concatenate(blocks)), np.cumsum([len(block) for block in blocks])
        return [whole.take(slice(end - len(block), end)) for block, end in zip(blocks, ends, strict=True)]

    @property
    def beyond_chance(self) -> float:
        """The r² above which two variants are taken to be in LD."""
        return _Z_THRESHOLD**2 / self.n

    def blocks(self, chromosomes: list[Indices], position: Indices) -> list[Indices]:
        """Cut each chromosome's variants, which are in order, where the least LD crosses."""
        found = distribute(partial(_cut, self.among(_PEOPLE_FOR_CUTS), position), chromosomes, "Finding LD blocks")
        return [block for blocks in found for block in blocks]


def _cut(ld: LD, position: Indices, variants: Indices) -> list[Indices]:
    """Cut one chromosome into blocks. A cut costs the r² that crosses it, and 1 more between `NEAR` variants."""
    changes = np.zeros(len(variants) + _TILE + _BAND)
    for first in range(0, len(variants), step := _TILE * _TILES):
        rows = ld.unit_rows(variants[first : first + step + _BAND])
        if lacking := min(-(-len(rows) // _TILE) * _TILE, step) + _BAND - len(rows):
            rows = np.pad(rows, ((0, lacking), (0, 0)))
        bands = sliding_window_view(rows, _TILE + _BAND, axis=0)[::_TILE].mT
        add_crossings(bands @ bands[:, :_TILE].mT, ld.beyond_chance, changes[first:])
    near: Mask = np.diff(position[variants], prepend=-NEAR) < NEAR
    starts = run_starts(np.append(0, np.cumsum(changes[: len(variants) - 1])) + near, _SIZE_COST, _LARGEST_BLOCK)
    edges = [len(variants)]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return np.split(variants, edges[-2:0:-1])


def in_order(genotypes: Genotypes, among: Mask) -> list[Indices]:
    """Return the chosen variants of each chromosome that has any, by position."""
    position = genotypes.variants.position
    chosen = (own[among[own]] for own in genotypes.variants.by_chromosome().values())
    return [own[np.argsort(position[own], kind="stable")] for own in chosen if len(own)]


def ranks(genotypes: Genotypes) -> Indices:
    """Number the variants along the genome. Those of unknown position keep the file's order."""
    return np.argsort(np.concatenate(in_order(genotypes, np.ones(genotypes.m, dtype=bool))))


def batched(blocks: list[Indices], people: int) -> list[list[Indices]]:
    """Group neighbouring blocks into pieces of work whose genotypes are read at once."""
    pieces = np.cumsum([len(block) for block in blocks]) // max(2**20 // people, 1)
    ends = [*np.flatnonzero(np.diff(pieces)) + 1, len(blocks)]
    return [blocks[start:end] for start, end in zip([0, *ends], ends, strict=False) if end > start]


def evenly(blocks: list[Indices], most: int) -> list[Indices]:
    """Return blocks from all along the genome, with about `most` variants between them."""
    return blocks[:: max(1, round(sum(map(len, blocks)) / most))]
