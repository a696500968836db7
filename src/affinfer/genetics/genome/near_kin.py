"""A covariance Ṽ that is near h²K + (1 − h²)I for the kinship of every pair, and whitens in linear time.

K's largest directions are kept whole. For the rest, each person depends on their nearest kin alone (Vecchia, 1988).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Matrix, Singles, Vector
from affinfer.genetics.genome.ancestry import leading_directions
from affinfer.genetics.genome.families import nearest_kin
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.pedigree import LARGE, N_NEAREST_KIN, VecchiaCovariance


@dataclass(frozen=True, eq=False)
class NearKin:
    markers: Markers
    people: Indices
    """Their rows of the markers."""
    large: Matrix
    """The markers' loadings on the largest directions."""

    @classmethod
    def of(cls, markers: Markers) -> "NearKin":
        directions = leading_directions(markers, LARGE * markers.n)
        large = markers.loadings(markers.whole, directions) if directions.size else np.empty((markers.m, 0))
        return cls(markers, np.arange(markers.n), large)

    def covariance(self, heritability: float, without: str | None) -> VecchiaCovariance:
        """Return Ṽ without a chromosome."""
        (places, products, total), groups = self._products, self._groups
        own = self.markers.chromosomes.get(without or "", slice(0, 0))
        share = heritability / (self.markers.m - own.stop + own.start)
        V = np.append(share * (total - products.get(without or "", 0)), 0)[places]
        F = np.sqrt(share) * self._large_part(without or "")
        if F.size:
            among = F[groups] * (groups >= 0)[:, :, None]
            V -= among @ among.mT
        V[:, range(N_NEAREST_KIN + 1), range(N_NEAREST_KIN + 1)] += 1 - heritability
        return VecchiaCovariance.of(V, groups, F)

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
        return np.column_stack([nearest_kin(self.markers, self.people, N_NEAREST_KIN), np.arange(len(self.people))])

    @cached_property
    def _products(self) -> tuple[Indices, dict[str, Singles], Vector]:
        """Where each group's pairs are in a list of them; and that list's products on each chromosome, and in all."""
        n, (later, earlier) = len(self.people), np.tril_indices(N_NEAREST_KIN + 1)
        first, second = self._groups[:, later], self._groups[:, earlier]
        keys = np.maximum(first, second) * n + np.minimum(first, second)
        real, places = np.minimum(first, second) >= 0, np.full((n, N_NEAREST_KIN + 1, N_NEAREST_KIN + 1), -1)
        pairs, own = np.unique(keys[real], return_inverse=True)
        keys[:], keys[real] = -1, own
        places[:, later, earlier] = places[:, earlier, later] = keys
        first, second = (self.people[side] for side in np.divmod(pairs, n))
        products = {
            key: (self.markers.kinship(part, first, second) * (part.stop - part.start)).astype(np.float32)
            for key, part in self.markers.chromosomes.items()
        }
        return places, products, sum(products.values(), np.zeros(len(pairs)))
