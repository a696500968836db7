"""The covariance of a variant that only follows the pedigree, and the inflation of its test by a shared home.

REML fits h² so that the kinship's own variants have a mean z² of 1. Those variants also fit the chance differences
in kinship between relatives of one degree. A variant outside the kinship does not: it follows only the pedigree A.
Its score gᵀu, for u = V⁻¹(y − ŷ), has the variance uᵀAu. Where close relatives are more alike than the kinship allows,
as siblings who share a home are, that is more than the model expects, and every test is inflated by the ratio.

A is approximated by K's largest directions, and for the rest by letting each person depend only on their nearest kin
(Vecchia, 1988). If the model is right, the ratio's expectation is 1 for any such approximation.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from affinfer.arrays import Indices, Matrix, Vector, batches
from affinfer.row_covariance import RowCovariance, SparseCovariance

N_NEAREST_KIN = 10
"""The relatives on whom each person depends. gᵀV⁻¹g/gᵀṼ⁻¹g then varies by 2% between the mice's variants, and by 11%
with none."""
LARGE = 0.005
"""A direction is kept whole if it holds this share of the genotypes' variance. Few variants have over ten times the
mean share along a direction, so one that is dropped seldom holds 5% of a variant's. In two isolates, an iterative
scan's standard errors are then within 1% of the exact ones, and 2% with no such direction. In inbred lines, nearest kin
alone would raise errors by up to a half where nothing is shared."""
_MOST_LARGE = 32
"""The directions of a dense kinship that are examined. With 16, inbred lines' errors are raised by up to 18% where
nothing is shared, not 5%. More hide a shared home: where cages give mice 30% of their variance, a mean z² of 1.13
falls to 1.05, and with 64 to 1.06."""
PEDIGREE_WEIGHT = 0.9
"""A stands in the mixture with this weight, and the identity with the rest, since a kinship may be singular. The excess
variance is divided by the weight to make up."""


@dataclass(frozen=True, eq=False)
class VecchiaCovariance(RowCovariance):
    """Its whitening is that of the nearest kin, after which some orthonormal directions are shrunk."""

    kin: SparseCovariance
    directions: Matrix
    shrinkage: Vector

    @classmethod
    def of(cls, among: Matrix, groups: Indices, factors: Matrix) -> "VecchiaCovariance":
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


def pedigree_of(K: Matrix, scale: float) -> VecchiaCovariance:
    """Return the pedigree that the dense kinship K/scale implies, with the weight `PEDIGREE_WEIGHT`."""
    n, factors = len(K), _large_part(K, LARGE * len(K) * scale)
    groups = np.column_stack([np.full((n, N_NEAREST_KIN), -1), np.arange(n)])
    for rows in batches(n, 256):
        for person, row in enumerate(K[rows] - factors[rows] @ factors.T, rows.start):
            count = min(person, N_NEAREST_KIN)
            groups[person, :count] = np.argpartition(row[:person], -count)[person - count :]
    real, weight = groups >= 0, PEDIGREE_WEIGHT / scale
    among = K[groups[:, :, None], groups[:, None, :]] - factors[groups] @ factors[groups].mT
    among = weight * among * (real[:, :, None] & real[:, None, :]) + (1 - PEDIGREE_WEIGHT) * np.eye(N_NEAREST_KIN + 1)
    return VecchiaCovariance.of(among, groups, np.sqrt(weight) * factors)


def _large_part(K: Matrix, least: float) -> Matrix:
    """Return F, for which FFᵀ is about K's part with eigenvalues over `least`, and K − FFᵀ is still a kinship.

    A few products with K turn random columns towards its leading eigenvectors (Halko, Martinsson and Tropp, 2011).
    """
    image = np.random.default_rng(0).standard_normal((len(K), min(_MOST_LARGE, len(K))))
    for _ in range(4):
        image = K @ (basis := np.linalg.qr(image)[0])
    values, vectors = np.linalg.eigh(basis.T @ image)
    return np.asarray(image @ vectors[:, values > least] / np.sqrt(values[values > least]))


def inflation_of(pedigree: VecchiaCovariance, u: Vector, expected: float) -> float:
    """Return the mean z² of null variants, but at least 1. `expected` is a draw's gᵀu², by the model."""
    return 1 + max((pedigree.quadratic(u) / expected - 1) / PEDIGREE_WEIGHT, 0)
