"""The covariance of a variant that only follows the pedigree, and the inflation of its test by a shared home.

REML fits h² so that the kinship's own variants have a mean z² of 1. Those variants also fit the chance differences
in kinship between relatives of one degree. A variant outside the kinship does not: it follows only the pedigree A.
Its score gᵀu, for u = V⁻¹(y − ŷ), has the variance uᵀAu. Where close relatives are more alike than the kinship allows,
as siblings who share a home are, that is more than the model expects, and every test is inflated by the ratio.

A is approximated by letting each person depend only on their nearest kin (Vecchia, 1988). If the model is right, the
ratio is near 1 for any A, so a poor approximation cannot lengthen the intervals.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.row_covariance import RowCovariance, SparseCovariance

KIN = 10
"""The relatives on whom each person depends. gᵀV⁻¹g/gᵀṼ⁻¹g then varies by 2% between the mice's variants, and by 11%
with none."""
INHERITED = 0.9
"""A stands in the mixture with this weight, and the identity with the rest, since a kinship may be singular. The excess
variance is divided by the weight to make up."""


@dataclass(frozen=True, eq=False)
class NearCovariance(RowCovariance):
    """Its whitening is that of the nearest kin, after which some orthonormal directions are shrunk."""

    kin: SparseCovariance
    directions: Matrix
    shrinkage: Vector

    @classmethod
    def of(cls, among: Matrix, groups: Indices, factors: Matrix) -> "NearCovariance":
        """Return the approximation to V = S + factors·factorsᵀ.

        Each row of `groups` lists some earlier people, or −1, and last the person. `among` holds S for each row's
        people. A row of the sparse factor is then the residual of that person's regression on the others.
        """
        last = np.linalg.solve(among, np.eye(groups.shape[1])[-1])
        rows, real = last / np.sqrt(last[:, -1:]), groups >= 0
        W = scipy.sparse.csr_array(
            (rows[real], groups[real], np.append(0, np.cumsum(real.sum(axis=1)))), (len(rows),) * 2
        )
        directions, singular, _ = np.linalg.svd(W @ factors, full_matrices=False)
        return cls(SparseCovariance(W), directions, 1 - 1 / np.sqrt(1 + singular**2))

    def whiten(self, columns: Matrix) -> Matrix:
        return self._shrunk(self.kin.whiten(columns), self.shrinkage)

    def whiten_transposed(self, columns: Matrix) -> Matrix:
        return np.asarray(self.kin.inverse_factor.T @ self._shrunk(columns, self.shrinkage))

    def solve(self, columns: Matrix) -> Matrix:
        return self.whiten_transposed(self.whiten(columns))

    def draws(self, count: int) -> Matrix:
        """Return columns with this covariance, from a fixed seed."""
        W = self.kin.inverse_factor.copy()  # SciPy sorts each row's entries in place.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (W.shape[0], count))
        return np.asarray(spsolve_triangular(W, self._shrunk(signs, self._growth)))

    def quadratic(self, column: Vector) -> float:
        """Return columnᵀ·Ṽ·column."""
        solved = spsolve_triangular(self.kin.inverse_factor.T.tocsr(), column[:, None], lower=False)
        return float(np.sum(self._shrunk(solved, self._growth) ** 2))

    @property
    def _growth(self) -> Vector:
        """The shrinkage that undoes this one."""
        return 1 - 1 / (1 - self.shrinkage)

    def _shrunk(self, columns: Matrix, shrinkage: Vector) -> Matrix:
        if not self.directions.size:
            return columns
        return np.asarray(columns.T - np.dot(columns.T @ self.directions * shrinkage, self.directions.T)).T


def pedigree_of(K: Matrix, scale: float) -> NearCovariance:
    """Return the pedigree that the dense kinship K/scale implies, with the weight `INHERITED`."""
    n = len(K)
    groups = np.column_stack([np.full((n, KIN), -1), np.arange(n)])
    for person, row in enumerate(K):
        count = min(person, KIN)
        groups[person, :count] = np.argpartition(row[:person], -count)[person - count :]
    real = groups >= 0
    among = K[groups[:, :, None], groups[:, None, :]] * (real[:, :, None] & real[:, None, :])
    return NearCovariance.of(INHERITED / scale * among + (1 - INHERITED) * np.eye(KIN + 1), groups, np.empty((n, 0)))


def inflation_of(pedigree: NearCovariance, u: Vector, expected: float) -> float:
    """Return the mean z² of null variants, or 1 if that is more. `expected` is a draw's gᵀu², by the model."""
    return 1 + max((pedigree.quadratic(u) / expected - 1) / INHERITED, 0)
