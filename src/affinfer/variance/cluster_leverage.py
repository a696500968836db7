"""Each cluster's block of the hat matrix, H_gg, and the powers A of I − H_gg that adjust its residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.variance.base import FITTED_EXACTLY

LIGHT = 0.01
"""A cluster of less leverage is *light*. Where clusters are many, the light ones get no eigenvectors: together they
cannot bring the degrees of freedom much under 1/LIGHT, and that bound is used for them."""


@dataclass(frozen=True)
class Directions:
    """The eigenvectors of H_gg, for some clusters."""

    cluster: Indices
    leverage: Vector
    rows: Any
    """Sparse, directions × rows: unit vectors."""
    fitted: Matrix
    """Each direction's products with the fitted columns' basis."""

    @classmethod
    def of(cls, basis: Matrix, groups: list[tuple[Indices, Indices]]) -> "Directions":
        owners, leverages, lengths, places, entries = ([np.zeros(0, kind)] for kind in (int, float, int, int, float))
        fitted = [basis[:0]]
        for labels, members in groups:
            size = members.shape[1]
            blocks = basis[members]
            leverage, vectors = (
                np.linalg.eigh(blocks @ blocks.mT) if size <= basis.shape[1] + 1 else _eigh_of_tall(blocks)
            )
            cluster, which = np.nonzero(leverage > 1e-14)
            owners.append(labels[cluster])
            leverages.append(leverage[cluster, which])
            lengths.append(np.full(len(cluster), size))
            places.append(members[cluster].ravel())
            entries.append(vectors[cluster, :, which].ravel())
            fitted.append((vectors.mT @ blocks)[cluster, which])
        ends = np.cumsum(np.concatenate([[0], *lengths]))
        rows = csr_array((np.concatenate(entries), np.concatenate(places), ends), shape=(len(ends) - 1, len(basis)))
        return cls(np.concatenate(owners), np.concatenate(leverages), rows, np.concatenate(fitted))

    @property
    def has_residual(self) -> Mask:
        return 1 - self.leverage > FITTED_EXACTLY

    def adjustment(self, power: float) -> Vector:
        """Return the eigenvalues of A."""
        return np.where(self.has_residual, np.maximum(1 - self.leverage, FITTED_EXACTLY) ** -power, 0.0)

    def take(self, kept: Mask) -> "Directions":
        return Directions(self.cluster[kept], self.leverage[kept], self.rows[kept], self.fitted[kept])


def adjust_light(basis: Matrix, residuals: Vector, power: float, members: Indices) -> Vector:
    """Apply A in place, by its binomial series, to the light clusters. Return a bound on each one's leverage."""
    blocks, before = basis.take(members, axis=0), residuals[members][..., None]
    few_rows = members.shape[1] <= basis.shape[1]
    gram = blocks @ blocks.mT if few_rows else blocks.mT @ blocks
    # The powers of H = BBᵀ are those of the smaller of BBᵀ and BᵀB, as Hᵏr = B(BᵀB)ᵏ⁻¹Bᵀr.
    bound, term = np.sqrt(np.einsum("gij,gij->g", gram, gram)), power * ((gram if few_rows else blocks.mT) @ before)
    total = term
    for k in range(1, 2 if bound.max() < LIGHT**2 else 4):  # The terms left out are under LIGHT⁵.
        term = np.einsum("gij,gjk->gik", gram, term) * ((power + k) / (k + 1))
        total = total + term
    after = before + (total if few_rows else blocks @ total)
    residuals[members[bound < LIGHT]] = after[bound < LIGHT, :, 0]
    return np.asarray(bound)


def _eigh_of_tall(blocks: Matrix) -> tuple[Matrix, Matrix]:
    """BBᵀ has the eigenvalues of the smaller BᵀB. A vector loses digits only where its own is too small to count."""
    values, vectors = np.linalg.eigh(blocks.mT @ blocks)
    return values, blocks @ (vectors / np.sqrt(np.maximum(values, 1e-14))[:, None])
