"""The kinship matrix K of the mixed model, whose rows have the covariance h²K + (1 − h²)I.

It is dense where everyone is related. Otherwise it is zero between families, and its cost is linear in the people.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse
from scipy.linalg import blas, lapack

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background, required, standardised
from affinfer.genetics.genome.pedigree import VecchiaCovariance, inflation_of, pedigree_of
from affinfer.genetics.genome.residuals import residualised
from affinfer.kernels.groups import by_size
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.progress import track
from affinfer.row_covariance import DenseCovariance, RowCovariance, SparseCovariance

DENSE_LIMIT = 8000
"""The most people for whom a dense kinship matrix is quick: its cost grows as their number cubed."""
MOST_HERITABLE = 0.999
"""The largest h² that is fitted. K is singular, so some share must be left to the noise."""
_NULL_VARIANTS = 32
"""The draws from the pedigree that measure the inflation among n people. Their relative error is under 1/(4√n)."""
_MEASURED = 8
"""The fitted variants of each chromosome on which `understatement` is measured."""

RestrictedLikelihood = Callable[[float], tuple[float, float]]
"""From h² to the restricted log-likelihood, and the total variance that attains it."""


class Kinship(ABC):
    @property
    @abstractmethod
    def scale(self) -> float:
        """The variance among these people of an effect whose covariance is K."""

    @abstractmethod
    def covariance(self, heritability: float) -> RowCovariance:
        """Return h²K/scale + (1 − h²)I."""

    @abstractmethod
    def likelihoods(self, basis: Matrix, residuals: Matrix) -> list[RestrictedLikelihood]:
        """Return each trait's likelihood, given its residuals on the covariates' orthonormal basis."""

    @abstractmethod
    def inflation(self, heritability: float, basis: Matrix, residuals: Vector) -> float:
        """Return the mean z² that this model leaves to null variants, for one such trait. See `pedigree`."""

    @abstractmethod
    def take(self, people: Indices) -> "Kinship":
        """Return the kinship of these people, who are in rising order."""

    @abstractmethod
    def weighted(self, root: Vector) -> "Kinship":
        """Return the kinship of rows that were multiplied by `root`."""

    def without(self, chromosome: str) -> "Kinship":
        """Return the kinship for testing this key of `by_chromosome`, which must not soak up that one's own effects."""
        return self

    def projecting_out(self, columns: Mapping[str, Matrix]) -> "Kinship":
        """Return the kinship for fitting some variants jointly, given orthonormal columns for each chromosome's."""
        return self

    def understatement(self, heritability: float, variants: Genotypes, fixed: Matrix) -> float:
        """Return a null variant's mean variance in a fit `projecting_out` it, over that which this model gives it.

        The variants are the first of the `fixed` columns. With five chromosomes it can be 1.15, and with twenty 1.03.
        """
        return 1.0


class DenseKinship(Kinship):
    """Every pair has an entry."""

    @property
    @abstractmethod
    def matrix(self) -> Matrix: ...

    @property
    def scale(self) -> float:
        return max(float(self.matrix.trace() / len(self.matrix) - self.matrix.mean()), 1e-12)

    def covariance(self, heritability: float) -> RowCovariance:
        V = self.matrix * (heritability / self.scale)
        V[np.diag_indices(len(V))] += 1 - heritability
        return DenseCovariance.of(V)

    def likelihoods(self, basis: Matrix, residuals: Matrix) -> list[RestrictedLikelihood]:
        """Making K tridiagonal is a fraction of an eigendecomposition's work."""
        columns, scale = np.hstack([basis, residuals]), self.scale
        work = int(lapack.dsytrd_lwork(len(columns), lower=True)[0])
        reflectors, diagonal, beside, tau, _ = lapack.dsytrd(self.matrix.T, lower=True, lwork=work)
        rest = lapack.dormqr("L", "T", reflectors[1:, :-1], tau, columns[1:], 64 * columns.shape[1] + 4160)[0]
        return _likelihoods(diagonal / scale, beside / scale, np.vstack([columns[:1], rest]), basis.shape[1])

    def inflation(self, heritability: float, basis: Matrix, residuals: Vector) -> float:
        columns = np.column_stack([residuals, self._pedigree.draws(_NULL_VARIANTS)])
        solved, solved_basis = np.hsplit(
            self.covariance(heritability).solve(np.hstack([columns, basis])), [columns.shape[1]]
        )
        solved -= solved_basis @ np.linalg.solve(basis.T @ solved_basis, basis.T @ solved)
        squares = np.vecdot(columns.T, solved.T)
        expected = squares[0] / (len(basis) - basis.shape[1]) * squares[1:].mean()
        return inflation_of(self._pedigree, solved[:, 0], expected)

    @cached_property
    def _pedigree(self) -> VecchiaCovariance:
        return pedigree_of(self.matrix, self.scale)

    def take(self, people: Indices) -> Kinship:
        return self if len(people) == len(self.matrix) else _Stored(self.matrix[np.ix_(people, people)])

    def weighted(self, root: Vector) -> Kinship:
        return _Stored(self.matrix * root * root[:, None])


@dataclass(frozen=True, eq=False)
class _Stored(DenseKinship):
    values: Matrix

    @property
    def matrix(self) -> Matrix:
        return self.values


@dataclass(frozen=True, eq=False)
class GenomicKinship(DenseKinship):
    """ZZᵀ/m as GEMMA's `-gk 2`, from at most 50,000 autosomal variants with a minor frequency of 1% or more.

    It is formed when it is first needed.
    """

    variants: Genotypes
    removed: Mapping[str, Matrix] = field(default_factory=dict)
    """For some chromosomes, orthonormal columns to take out of their variants."""

    @classmethod
    def of(cls, genotypes: Genotypes) -> "GenomicKinship":
        require_dense(genotypes.n)
        return cls(required(background(genotypes)))

    @cached_property
    def matrix(self) -> Matrix:
        return self._summed(self.variants.variants.by_chromosome())

    def take(self, people: Indices) -> Kinship:
        return self if len(people) == self.variants.n else _Among(self, people)

    def without(self, chromosome: str) -> Kinship:
        """It costs only that chromosome. A genome of one chromosome has to keep it."""
        own, m = self.variants.variants.by_chromosome().get(chromosome), self.variants.m
        if own is None or len(own) == m:
            return self
        rest = self._summed({chromosome: own})
        np.subtract(self.matrix, rest, out=rest)
        rest *= m / (m - len(own))
        return _Stored(rest)

    def projecting_out(self, columns: Mapping[str, Matrix]) -> Kinship:
        """An effect then means what it does with its chromosome left out, yet one matrix serves for all of them."""
        return replace(self, removed=columns)

    def understatement(self, heritability: float, variants: Genotypes, fixed: Matrix) -> float:
        """`projecting_out` took a variant's own chromosome out along it, and unlike `without` put nothing in its place.

        For its weights w, that chromosome's part of wᵀKw is replaced here by as much as the others have for their size.
        """
        # Each column of V⁻¹F(FᵀV⁻¹F)⁻¹ holds the weights of one coefficient.
        columns, m = np.column_stack([fixed - fixed.mean(axis=0), np.ones(len(fixed))]), self.variants.m
        solved = self.covariance(heritability).solve(columns)
        length = nonzero(row_norms(columns.T))
        weights = solved / length @ np.linalg.pinv((columns / length).T @ (solved / length), 1e-12, hermitian=True)
        chromosomes, ratios = self.variants.variants.by_chromosome(), []
        for key, own in variants.variants.by_chromosome().items():
            w = weights[:, own[:: -(-len(own) // _MEASURED)]]
            view = self.variants.select(variants=chromosomes.get(key, own[:0]))
            if not 0 < view.m < m:
                ratios += [1.0] * len(own)
                continue
            apart, genetic = residualised(w, self.removed[key]), np.vecdot(w.T, (self.matrix @ w).T)
            its_own = sum(row_norms(apart.T @ standardised(view, block)) ** 2 for block in view.blocks()) / m
            noise = (1 - heritability) / heritability * self.scale * row_norms(w.T) ** 2
            ratio = ((genetic - its_own) * m / (m - view.m) + noise + 1e-300) / (genetic + noise + 1e-300)
            ratios += [float(ratio.mean())] * len(own)
        return max(float(np.mean(ratios)), 1.0)

    def _summed(self, groups: Mapping[str, Indices]) -> Matrix:
        """Return these chromosomes' share of ZZᵀ/m."""
        variants = self.variants
        upper = np.zeros((variants.n, variants.n), order="F")
        for key, own in track(groups.items(), "Kinship", len(groups)) if len(groups) > 1 else groups.items():
            view = variants.select(variants=own)
            for block in view.blocks():
                Z = standardised(view, block)
                Z = residualised(Z, self.removed[key]) if key in self.removed else Z
                upper = blas.dsyrk(1 / variants.m, Z, 1.0, upper, overwrite_c=True)
        full: Matrix = upper.T + upper
        full[np.diag_indices(variants.n)] /= 2
        return full


@dataclass(frozen=True, eq=False)
class _Among(DenseKinship):
    """Some of a genomic kinship's people. Traits that different people have share the whole matrix this way."""

    whole: GenomicKinship
    people: Indices

    @cached_property
    def matrix(self) -> Matrix:
        return self.whole.matrix[np.ix_(self.people, self.people)]

    def take(self, people: Indices) -> Kinship:
        return self.whole.take(self.people[people])

    def without(self, chromosome: str) -> Kinship:
        return self.whole.without(chromosome).take(self.people)

    def projecting_out(self, columns: Mapping[str, Matrix]) -> Kinship:
        return GenomicKinship(self.whole.variants.select(self.people), columns)


@dataclass(frozen=True, eq=False)
class FamilyKinship(Kinship):
    """No one variant is a noticeable part of it, so it needs no chromosome left out."""

    matrix: scipy.sparse.csr_array
    family: Indices
    """A label for each person."""

    @property
    def scale(self) -> float:
        return float(self.matrix.diagonal().mean())

    def covariance(self, heritability: float) -> RowCovariance:
        rows, columns, values = [], [], []
        for people, blocks in self._blocks:
            V = blocks * (heritability / self.scale) + (1 - heritability) * np.eye(people.shape[1])
            later, earlier = np.tril_indices(people.shape[1])
            rows.append(people[:, later].ravel())
            columns.append(people[:, earlier].ravel())
            values.append(np.linalg.inv(np.linalg.cholesky(V))[:, later, earlier].ravel())
        places = np.concatenate(rows), np.concatenate(columns)
        return SparseCovariance(scipy.sparse.csr_array((np.concatenate(values), places), self.matrix.shape))

    def likelihoods(self, basis: Matrix, residuals: Matrix) -> list[RestrictedLikelihood]:
        columns = np.hstack([basis, residuals])
        diagonal, rotated = np.empty(len(columns)), np.empty(columns.shape)
        for people, blocks in self._blocks:
            diagonal[people], vectors = np.linalg.eigh(blocks)
            rotated[people] = vectors.mT @ columns[people]
        return _likelihoods(diagonal / self.scale, np.zeros(len(columns) - 1), rotated, basis.shape[1])

    def inflation(self, heritability: float, basis: Matrix, residuals: Vector) -> float:
        """This K is the pedigree itself, so the fitted h² already counts a shared home."""
        return 1.0

    def take(self, people: Indices) -> Kinship:
        return FamilyKinship(self.matrix[people][:, people], self.family[people])

    def weighted(self, root: Vector) -> Kinship:
        return replace(self, matrix=scipy.sparse.csr_array(self.matrix * root * root[:, None]))

    @cached_property
    def _blocks(self) -> list[tuple[Indices, Matrix]]:
        """For families of one size, their members (families × size) and their matrices (families × size × size)."""
        found = []
        for _, people in by_size(self.family):
            first, second = np.broadcast_arrays(people[:, :, None], people[:, None, :])
            found.append((people, self.matrix[first.ravel(), second.ravel()].reshape(first.shape)))
        return found


def require_dense(n: int) -> None:
    way_out = "Use --keep; or --relatedness families, to leave distant kin out; or `scan`, which never forms it."
    require_memory(32 * n**2, f"The kinship of {n:,} people who are all related", way_out)


def _likelihoods(diagonal: Vector, beside: Vector, columns: Matrix, c: int) -> list[RestrictedLikelihood]:
    """The rows were rotated so that K is tridiagonal. The first c columns are the covariates, and the rest traits."""
    return [partial(_likelihood, diagonal, beside, columns, [*range(c), j]) for j in range(c, columns.shape[1])]


def _likelihood(diagonal: Vector, beside: Vector, columns: Matrix, used: list[int], h2: float) -> tuple[float, float]:
    pivots, multipliers, failed = lapack.dpttrf(h2 * diagonal + 1 - h2, h2 * beside)
    if failed:
        return -np.inf, np.nan
    own = columns[:, used]
    squares = np.linalg.cholesky(own.T @ lapack.dpttrs(pivots, multipliers, own)[0]).diagonal() ** 2
    df = len(own) - len(used) + 1
    return -(np.log(pivots).sum() + np.log(squares[:-1]).sum() + df * np.log(squares[-1])) / 2, squares[-1] / df
