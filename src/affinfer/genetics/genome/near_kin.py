"""A covariance Ṽ that is near h²K + (1 − h²)I for the kinship of every pair, and whitens in linear time.

K's largest directions are kept whole. For the rest, each person depends on their nearest kin alone (Vecchia, 1988).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from affinfer.arrays import Indices, Matrix, Singles, Vector
from affinfer.genetics.genome.ancestry import leading_directions
from affinfer.genetics.genome.families import nearest_kin
from affinfer.genetics.genome.markers import Markers
from affinfer.row_covariance import RowCovariance, SparseCovariance

_KIN = 10
"""The relatives on whom each person depends. gᵀV⁻¹g/gᵀṼ⁻¹g then varies by 2% between the mice's variants, and by 11%
with none."""
_LARGE = 0.005
"""A direction is kept whole if it holds this share of the genotypes' variance. Few variants have over ten times the
mean share along a direction, so one that is dropped seldom holds 5% of a variant's."""


@dataclass(frozen=True, eq=False)
class NearCovariance(RowCovariance):
    """Its whitening is that of the kin, after which some orthonormal directions are shrunk."""

    kin: SparseCovariance
    directions: Matrix
    shrinkage: Vector

    def whiten(self, columns: Matrix) -> Matrix:
        return self._shrunk(self.kin.whiten(columns), self.shrinkage)

    def whiten_transposed(self, columns: Matrix) -> Matrix:
        return np.asarray(self.kin.inverse_factor.T @ self._shrunk(columns, self.shrinkage))

    def solve(self, columns: Matrix) -> Matrix:
        return self.whiten_transposed(self.whiten(columns))

    def colour(self, columns: Matrix) -> Matrix:
        """Undo `whiten`. SciPy sorts a row's entries in place, and other factors share their order."""
        return np.asarray(spsolve_triangular(self.kin.inverse_factor.copy(), self._shrunk(columns, self._growth)))

    def colour_transposed(self, columns: Matrix) -> Matrix:
        return self._shrunk(spsolve_triangular(self.kin.inverse_factor.T.tocsr(), columns, lower=False), self._growth)

    @property
    def _growth(self) -> Vector:
        return 1 - 1 / (1 - self.shrinkage)

    def _shrunk(self, columns: Matrix, shrinkage: Vector) -> Matrix:
        if not self.directions.size:
            return columns
        return np.asarray(columns.T - np.dot(columns.T @ self.directions * shrinkage, self.directions.T)).T


@dataclass(frozen=True, eq=False)
class NearKin:
    markers: Markers
    people: Indices
    """Their rows of the markers."""
    large: Matrix
    """The markers' loadings on the largest directions."""

    @classmethod
    def of(cls, markers: Markers) -> "NearKin":
        directions = leading_directions(markers, _LARGE * markers.n)
        large = markers.loadings(markers.whole, directions) if directions.size else np.empty((markers.m, 0))
        return cls(markers, np.arange(markers.n), large)

    def covariance(self, heritability: float, without: str | None) -> NearCovariance:
        """Return Ṽ without a chromosome. Each row of the sparse factor is a person's regression on their kin."""
        (places, products, total), groups = self._products, self._groups
        own = self.markers.chromosomes.get(without or "", slice(0, 0))
        share = heritability / (self.markers.m - own.stop + own.start)
        V = np.append(share * (total - products.get(without or "", 0)), 0)[places]
        F = np.sqrt(share) * self._large_part(without or "")
        if F.size:
            among = F[groups] * (groups >= 0)[:, :, None]
            V -= among @ among.mT
        V[:, range(_KIN + 1), range(_KIN + 1)] += 1 - heritability
        last = np.linalg.solve(V, np.eye(_KIN + 1)[-1])
        rows = last / np.sqrt(last[:, -1:])
        W = scipy.sparse.csr_array((rows[groups >= 0], *self._layout), (len(V), len(V)))
        directions, singular, _ = np.linalg.svd(W @ F, full_matrices=False)
        return NearCovariance(SparseCovariance(W), directions, 1 - 1 / np.sqrt(1 + singular**2))

    def _large_part(self, without: str) -> Matrix:
        """Return ZQ, for an orthonormal basis Q of the other chromosomes' loadings. So the rest is a kinship too."""
        if not self.large.size:
            return np.empty((len(self.people), 0))
        rest = np.delete(self.large, self.markers.chromosomes.get(without, slice(0, 0)), axis=0)
        image = sum(own for key, own in self._images.items() if key != without)
        return np.asarray(image @ np.linalg.inv(np.linalg.qr(rest, mode="r")))

    @cached_property
    def _images(self) -> dict[str, Matrix]:
        """Each chromosome's Z times its loadings."""
        return {
            key: self.markers.scores(own, self.large[own])[self.people] * np.sqrt(own.stop - own.start)
            for key, own in self.markers.chromosomes.items()
        }

    @cached_property
    def _groups(self) -> Indices:
        """Each person's nearest kin among those before, and then that person. The first few lack some, and have −1."""
        return np.column_stack([nearest_kin(self.markers, self.people, _KIN), np.arange(len(self.people))])

    @cached_property
    def _layout(self) -> tuple[Indices, Indices]:
        """The groups as a compressed matrix's columns, and the ends of its rows. Every Ṽ shares them."""
        return self._groups[self._groups >= 0], np.append(0, np.cumsum((self._groups >= 0).sum(axis=1)))

    @cached_property
    def _products(self) -> tuple[Indices, dict[str, Singles], Vector]:
        """Where each group's pairs are in a list of them; and that list's products on each chromosome, and in all."""
        n, (later, earlier) = len(self.people), np.tril_indices(_KIN + 1)
        first, second = self._groups[:, later], self._groups[:, earlier]
        keys = np.maximum(first, second) * n + np.minimum(first, second)
        real, places = np.minimum(first, second) >= 0, np.full((n, _KIN + 1, _KIN + 1), -1)
        pairs, own = np.unique(keys[real], return_inverse=True)
        keys[:], keys[real] = -1, own
        places[:, later, earlier] = places[:, earlier, later] = keys
        first, second = (self.people[side] for side in np.divmod(pairs, n))
        products = {
            key: (self.markers.kinship(part, first, second) * (part.stop - part.start)).astype(np.float32)
            for key, part in self.markers.chromosomes.items()
        }
        return places, products, sum(products.values(), np.zeros(len(pairs)))
