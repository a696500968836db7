"""Genotypes and covariates as the rows of a regression, left in their file."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector, batches
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.bit_calls import selection_bits
from affinfer.kernels.bit_gram import add_gram, centred_gram, empty_planes, split_calls
from affinfer.kernels.moments import Moments
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track
from affinfer.rows import ArrayRows, Block, Rows

T = TypeVar("T")

_CHUNK = 2**14
"""The people whose bit planes are held at once: a tile of them then fits the fastest cache."""


class GenotypeRows(Rows):
    """The variants, with missing calls filled by the mean, and then the covariates."""

    def __init__(
        self,
        genotypes: Genotypes,
        covariates: Matrix,
        y: Vector,
        weights: Vector | None = None,
        clusters: Indices | None = None,
    ) -> None:
        self.genotypes, self.rest = genotypes, Block(covariates, y, weights, clusters)
        self.n, self.p = genotypes.n, genotypes.m + covariates.shape[1]
        self.clustered = clusters is not None
        self.tally = genotypes.tally()

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        height = max(2**21 // (self.p + 1), 2 * self.p)
        parts = batches(self.n, height)
        summaries = local_map(lambda part: summarise(self._block(part)), parts)
        return functools.reduce(merge, track(summaries, "Reading genotypes", len(parts)))

    def whole(self) -> Block:
        self._require_memory()
        return self._block(slice(None))

    def constants(self) -> Vector:
        own = np.where(self.tally.variance < 1e-20, self.tally.mean, np.nan)
        return np.append(own, ArrayRows(self.rest).constants())

    @functools.cached_property
    def moments(self) -> Moments:
        job = f"The cross-products of {self.p:,} columns"
        require_memory(48 * self.p**2, job, "Choose fewer variants with --extract.")
        calls, m = self.genotypes.calls, self.genotypes.m
        # Bits are counted for all the file's people, so a small share of them is quicker the plain way.
        if not (m and self.rest.weights is None and 0 < calls.packed_people < 8 * self.n):
            return super().moments
        others = np.column_stack([self.rest.X, self.rest.y])
        mean = np.append(self.tally.mean, others.mean(axis=0))
        others -= mean[m:]
        gram = np.empty((self.p + 1, self.p + 1))
        gram[:m, :m] = self.variant_gram()
        # Centring leaves rounding error in the sums, which matters for a covariate with a large mean.
        gram[:m, m:] = self._products(others) - np.outer(self.tally.mean, others.sum(axis=0))
        gram[m:, :m], gram[m:, m:] = gram[:m, m:].T, others.T @ others
        return Moments(float(self.n), mean, gram)

    def _block(self, part: slice) -> Block:
        view, rest = self.genotypes, self.rest.take(part)
        G = view.calls.filled(view.variant_rows, view.sample_rows[part], self.tally.mean)
        return Block(np.vstack([G, rest.X.T]).T, rest.y, rest.weights, rest.clusters)

    def variant_gram(self) -> Matrix:
        """Return the centred cross-products of variants in `.bed` files, from whole numbers."""
        view, calls = self.genotypes, self.genotypes.calls
        incomplete = np.flatnonzero(self.tally.called < self.n)
        planes = empty_planes(view.m + len(incomplete), -(-min(_CHUNK, calls.packed_people) // 64))
        counts = np.zeros((len(planes), len(planes)), np.int32)
        starts = range(0, calls.packed_people, _CHUNK)
        for start in track(starts, "Reading genotypes", len(starts)):
            people = view.sample_rows[(view.sample_rows >= start) & (view.sample_rows < start + _CHUNK)]
            selection = selection_bits(people - start, 2 * planes.shape[2])
            codes = calls.codes(view.variant_rows, slice(start // 4, (start + _CHUNK) // 4))
            split_calls(codes, np.arange(view.m), 0, _CHUNK // 4, selection, incomplete, planes)
            add_gram(planes, counts)
        return centred_gram(counts, self.tally.mean - 1, incomplete, self.n)

    def _products(self, centred: Matrix) -> Matrix:
        """Return the variants' products with centred columns, in tiles that stay in cache."""
        view = self.genotypes
        in_file = np.argsort(view.sample_rows)
        people, centred = view.sample_rows[in_file], centred[in_file]

        def of_block(block: slice) -> Matrix:
            rows, fill = view.variant_rows[block], self.tally.mean[block]
            parts = batches(self.n, _CHUNK)
            products = (view.calls.filled(rows, people[part], fill) @ centred[part] for part in parts)
            return sum(products, np.zeros((len(rows), centred.shape[1])))

        return np.vstack(list(local_map(of_block, batches(view.m, 32))))
