"""Ancestry components: the kinship's leading directions, as many as two halves of the genome agree on.

Chance, LD and close relatives give the kinship large eigenvalues too, and to adjust for those would bias a variant's
effect. So directions are sought in one half and must show in the other, with the entries within families left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.genome.kinship import FamilyKinship
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.residuals import residualised, span
from affinfer.progress import track

_WIDTHS = (16, 64, 256)
"""The directions that are sought at once. The next is tried where half of them are real. With only sixteen,
40 villages have a mean z² of 1.49, not 1.01."""
_DEPTH, _MOST_PASSES = 3, 10
"""The products with the kinship that a search for directions takes, and the most that refining them may take. With
one product in either step, those villages have a mean z² of 1.10 or 1.07."""
_SETTLED = 0.05
"""Refining stops once a pass changes the components' mean eigenvalue by less than this. Going on changes nothing."""
_BEYOND_EDGE = 3
"""An eigenvalue must pass Marchenko and Pastur's edge by this many of its standard deviations, so that chance adds a
component to about one cohort in a thousand at most."""
_NARROWLY = 2
"""For each eigenvalue under this multiple of the edge, one more direction is kept, since another is likely to lie just
under the edge. Without it, 1,500 people of 40 villages have a mean z² of 1.06, not 1.00."""
_LOPSIDED = 0.6
"""A direction with four times the variance in one half as in the other belongs to a locus, such as an inversion. This
is the difference of those variances over their sum, (4 − 1)/(4 + 1). Without it, an inversion whose frequency differs
between villages becomes a component, and its own standard error is up to five times larger."""


@dataclass(frozen=True, eq=False)
class _Half:
    """One half's kinship between people of different families."""

    markers: Markers
    variants: slice
    within: scipy.sparse.csr_array

    @property
    def share(self) -> float:
        return float((self.variants.stop - self.variants.start) / self.markers.m)

    def times(self, columns: Matrix) -> Matrix:
        loadings = self.markers.loadings(self.variants, columns)
        return np.asarray(self.markers.scores(self.variants, loadings) - self.within @ columns)

    def between(self, columns: Matrix) -> Matrix:
        """Return columnsᵀ·K·columns, at half the cost of `times`."""
        loadings = self.markers.loadings(self.variants, columns)
        return np.asarray(loadings.T @ loadings - columns.T @ (self.within @ columns))


def ancestry_and_kinship(
    markers: Markers, family: Indices, basis: Matrix, *, only_few: bool = False
) -> tuple[Matrix, FamilyKinship] | None:
    """Return the components that the covariates' `basis` lacks, with variance 1; and the kinship that is left.

    With `only_few`, return None as soon as the first sixteen directions all prove real.
    """
    first, second = halves = [_Half(markers, half, markers.within(half, family)) for half in markers.halves]

    def times(columns: Matrix) -> Matrix:
        return first.share * first.times(columns) + second.share * second.times(columns)

    components = np.empty((markers.n, 0))
    for components in _shared_directions(first, second, basis):
        if only_few and components.shape[1] >= _WIDTHS[0]:
            return None
    if components.size:
        components = _refined(times, components, basis)
        components = _genome_wide(components, *(half.between(components) for half in halves))
    within = first.share * first.within + second.share * second.within
    if len(family) > family.max() + 1:
        Q = np.hstack([basis, components])
        within = _projected(within, Q, times(Q) + within @ Q)
    scale = 1 / np.sqrt(np.maximum(within.diagonal(), 1e-12))
    kinship = FamilyKinship(scipy.sparse.csr_array(within * scale * scale[:, None]), family)
    return components * np.sqrt(markers.n), kinship


def leading_directions(markers: Markers, least: float) -> Matrix:
    """Return roughly the kinship's eigenvectors whose eigenvalues exceed `least`, whatever their cause."""
    half, n = markers.halves[0], markers.n
    start, ones = np.random.default_rng(0).standard_normal((n, _WIDTHS[0])), np.full((n, 1), n**-0.5)
    passes = _krylov(lambda columns: markers.scores(half, markers.loadings(half, columns)), start, ones)
    *_, (space, values, vectors) = islice(passes, _DEPTH)
    return space @ vectors[:, values > least]


def _shared_directions(first: _Half, second: _Half, basis: Matrix) -> Iterator[Matrix]:
    """Yield the first half's leading directions that the second confirms, from ever wider searches."""
    rng, n = np.random.default_rng(0), len(basis)
    probes = span(residualised(rng.standard_normal((n, 4)), basis))
    # A random direction's image has the squared length n/M, for the M independent variants that the half is worth.
    images = residualised(second.times(probes), basis)
    found = np.empty((n, 0))
    for width in (width for width in _WIDTHS if _DEPTH * width < n - basis.shape[1]):
        start = np.hstack([found, rng.standard_normal((n, width - found.shape[1]))])
        *_, (space, _, vectors) = track(islice(_krylov(first.times, start, basis), _DEPTH), "Seeking ancestry", _DEPTH)
        leading = space @ vectors[:, -width:]
        values, vectors = np.linalg.eigh(second.between(leading))
        chance = np.sum(residualised(images, leading) ** 2) / probes.shape[1] / n
        edge = 2 * np.sqrt(width * chance) + width * chance + _BEYOND_EDGE * np.sqrt(2 * chance)
        count = np.sum(values > edge) + np.sum((values > edge) & (values < _NARROWLY * edge))
        yield (found := leading @ vectors[:, ::-1][:, :count])
        if 2 * count <= width:
            break


def _krylov(times: Callable[[Matrix], Matrix], start: Matrix, basis: Matrix) -> Iterator[tuple[Matrix, Vector, Matrix]]:
    """Yield a growing block Krylov space, and the eigenvalues and eigenvectors of the matrix within it."""
    space, images, block = basis, [], start
    while space.shape[1] + block.shape[1] <= len(space):
        block = span(residualised(residualised(block, space), space))
        space = np.hstack([space, block])
        images.append(block := times(block))
        own = space[:, basis.shape[1] :]
        yield own, *np.linalg.eigh(own.T @ np.hstack(images))


def _refined(times: Callable[[Matrix], Matrix], start: Matrix, basis: Matrix) -> Matrix:
    """Return the whole genome's eigenvectors that are most like `start`, even where a locus has larger ones."""
    before, k = np.inf, start.shape[1]
    for space, values, vectors in track(islice(_krylov(times, start, basis), _MOST_PASSES), "Refining ancestry"):
        nearest = np.argsort(-np.sum(vectors[:k] ** 2, axis=0))[:k]
        found = space @ vectors[:, nearest]
        # What an eigenvalue still gains is about the inflation that its eigenvector still leaves.
        if abs((now := values[nearest].mean()) - before) < _SETTLED:
            break
        before = now
    return np.asarray(found)


def _genome_wide(components: Matrix, first: Matrix, second: Matrix) -> Matrix:
    """Drop what one half carries alone, and order the rest by size. The matrices are each half's, between them."""
    total = first + second + 2 * np.eye(len(first))  # The diagonal that was left out is about 1.
    values, vectors = np.linalg.eigh(total)
    root = vectors / np.sqrt(np.maximum(values, 1e-6))
    imbalance, rotation = np.linalg.eigh(root.T @ (first - second) @ root)
    kept = span(root @ rotation[:, np.abs(imbalance) < _LOPSIDED])
    return np.asarray(components @ kept @ np.linalg.eigh(kept.T @ total @ kept)[1][:, ::-1])


def _projected(within: scipy.sparse.csr_array, Q: Matrix, KQ: Matrix) -> scipy.sparse.csr_array:
    """Return the same entries of (I − QQᵀ)K(I − QQᵀ)."""
    entries, other = within.tocoo(), KQ - Q @ (Q.T @ KQ) / 2
    for column, image in zip(Q.T, other.T, strict=True):
        entries.data -= column[entries.row] * image[entries.col] + image[entries.row] * column[entries.col]
    return entries.tocsr()
