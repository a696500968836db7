"""Weighted regression on sets of dummies, without ever forming them.

The set with the most levels has a diagonal block in the normal equations, and is eliminated exactly. With N its
groups' total weights, C its cross-table with the other sets' levels and B their own, what is left is
(B − CᵀN⁻¹C)γ = b. Conjugate gradients solve that on the sparse cross-table, so the rows are read only twice.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import SolverError
from affinfer.kernels.groups import summing
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, row_norms, triangular_inverse

_TOLERANCE = 1e-12
"""Of the residual in the normal equations, relative to the column's length."""
_ABSORBED = 1e-7
"""A column with less than this share of its length left is a combination of the effects, as in R's `lm`."""
MOST_INVERTED = 3000
"""The most levels, beyond those of the largest set, whose normal equations are ever inverted."""


@dataclass(frozen=True, eq=False)
class FixedEffects:
    codes: tuple[Indices, ...]
    """For each set, each row's level, from 0 with none unused. The set with the most levels is first."""
    weights: Vector | None = None
    coefficients: Matrix | None = None
    """(all the levels, p + 1): of the columns [X, y] on the effects, once `within` has found them."""

    def weighted(self, weights: Vector) -> "FixedEffects":
        return FixedEffects(self.codes, weights)

    @cached_property
    def sizes(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.codes]

    @property
    def n_parameters(self) -> int:
        """As fixest counts them: each further set has one redundant level. More may be, which errs on the safe side."""
        return sum(self.sizes) - len(self.sizes) + 1

    def within(self, X: Matrix, y: Vector) -> tuple[Matrix, Vector, "FixedEffects"]:
        """Return what the effects leave of X and of y, and the effects with their coefficients."""
        columns = np.empty((len(y), X.shape[1] + 1))
        origin = np.append(X[0], y[0])  # A large common level would cost digits.
        np.subtract(X, origin[:-1], out=columns[:, :-1])
        np.subtract(y, origin[-1], out=columns[:, -1])
        before, coefficients = self._lengths(columns), self._regress(columns)
        for codes, start in zip(self.codes, self._starts, strict=True):
            columns -= coefficients[start:].take(codes, axis=0)
        coefficients[: self.sizes[0]] += origin
        self._settle_rank(columns, before)
        return columns[:, :-1], columns[:, -1].copy(), replace(self, coefficients=coefficients)

    def at(self, codes: tuple[Indices, ...]) -> Matrix:
        """Return the effects' fit to [X, y], for rows with these levels."""
        assert self.coefficients is not None
        return np.asarray(sum(self.coefficients[start + own] for own, start in zip(codes, self._starts, strict=True)))

    def identified(self, codes: tuple[Indices, ...]) -> Mask:
        """Levels have a known sum only if the rows connect them: it must not move along a null direction."""
        if len(codes) == 1:
            return np.ones(len(codes[0]), dtype=bool)
        probe = np.random.default_rng(0).normal(size=(sum(self.sizes[1:]), 1))
        null = probe - self._solve(self._schur(probe), np.sqrt(self._totals[self.sizes[0] :] @ probe**2))
        return np.asarray(np.abs(self._unexplained(codes) @ null[:, 0]) < 1e-5)

    def variances(self, codes: tuple[Indices, ...]) -> Vector:
        """Return dᵀ(DᵀWD)⁻d, the variance of the sum of these levels' effects for unit noise."""
        variances = 1 / nonzero(self._totals[codes[0]])
        if len(codes) == 1:
            return variances
        scale = nonzero(np.sqrt(self._totals[self.sizes[0] :]))
        schur = (self._among_rest - self._table.T @ self._shares).toarray() / scale / scale[:, None]
        R, order = pivoted_cholesky(schur, 1e-10)
        root = np.zeros((len(scale), len(R)))
        root[order[: len(R)]] = triangular_inverse(R[:, : len(R)]) / scale[order[: len(R)], None]
        for start in range(0, len(variances), step := 2**22 // len(scale)):
            part = slice(start, start + step)
            variances[part] += row_norms(self._unexplained(tuple(own[part] for own in codes)) @ root) ** 2
        return variances

    def leverage(self) -> tuple[Vector, bool]:
        """Return each row's leverage, and whether it is exact. The cheap form is exact too in a balanced panel."""
        weights, n, rest = 1.0 if self.weights is None else self.weights, len(self.codes[0]), sum(self.sizes[1:])
        if n * rest**2 <= 2**27:
            return weights * self.variances(self.codes), True
        pairs = zip(self.codes, self._starts, strict=True)
        return 1 - np.prod([1 - weights / nonzero(self._totals)[start + own] for own, start in pairs], axis=0), False

    @cached_property
    def _starts(self) -> list[int]:
        return [sum(self.sizes[:k]) for k in range(len(self.sizes))]

    @cached_property
    def _summing(self) -> list[Any]:
        return [summing(codes, size, self.weights) for codes, size in zip(self.codes, self.sizes, strict=True)]

    @cached_property
    def _totals(self) -> Vector:
        return np.concatenate([np.bincount(codes, self.weights) for codes in self.codes]).astype(float)

    def _dummies(self, codes: tuple[Indices, ...]) -> Any:
        """Return rows × the levels of all the sets but the first."""
        starts = (start - self.sizes[0] for start in self._starts[1:])
        first, *others = (summing(own + at, sum(self.sizes[1:])).T for own, at in zip(codes[1:], starts, strict=True))
        return sum(others, first)

    @cached_property
    def _table(self) -> Any:
        """C. Where it is nearly full, as in a panel, counting its cells is faster than sorting the rows."""
        if len(self.codes) > 2 or self.sizes[0] * self.sizes[1] > 2 * len(self.codes[0]):
            return self._summing[0].tocsr() @ self._dummies(self.codes)
        cells = np.bincount(self.codes[0] * self.sizes[1] + self.codes[1], self.weights, self.sizes[0] * self.sizes[1])
        from scipy.sparse import csr_array

        places, ends = np.tile(np.arange(self.sizes[1]), self.sizes[0]), np.arange(0, len(cells) + 1, self.sizes[1])
        return csr_array((cells.astype(float), places, ends), shape=self.sizes)

    @cached_property
    def _shares(self) -> Any:
        shares = self._table.copy()
        shares.data /= np.repeat(nonzero(self._totals[: self.sizes[0]]), np.diff(shares.indptr))
        return shares

    @cached_property
    def _among_rest(self) -> Any:
        from scipy.sparse import diags_array, vstack

        if len(self.codes) == 2:
            return diags_array(self._totals[self.sizes[0] :]).tocsr()
        return vstack([each.tocsr() for each in self._summing[1:]]) @ self._dummies(self.codes)

    def _unexplained(self, codes: tuple[Indices, ...]) -> Any:
        """Return the further sets' dummies, less their means in each row's group of the first."""
        return self._dummies(codes) - self._shares[codes[0]]

    def _schur(self, vectors: Matrix) -> Matrix:
        return np.asarray(self._among_rest @ vectors - self._table.T @ (self._shares @ vectors))

    def _lengths(self, columns: Matrix) -> Vector:
        if self.weights is None:
            return row_norms(columns.T)
        return np.asarray(np.sqrt(np.einsum("i,ij,ij->j", self.weights, columns, columns)))

    def _regress(self, columns: Matrix) -> Matrix:
        first, *others = (each @ columns for each in self._summing)
        means = first / nonzero(self._totals[: self.sizes[0], None])
        if not others:
            return np.asarray(means)
        rest = self._solve(np.vstack(others) - self._table.T @ means, self._lengths(columns))
        return np.vstack([means - self._shares @ rest, rest])

    def _solve(self, targets: Matrix, lengths: Vector) -> Matrix:
        """Run conjugate gradients on all the columns together, each until its own residual is negligible."""
        totals = nonzero(self._totals[self.sizes[0] :, None])
        solution, live = np.zeros_like(targets), np.arange(targets.shape[1])
        residual, direction, before = targets.copy(), np.zeros_like(targets), np.ones(len(live))
        for _ in range(most := 1000 + 10 * len(totals)):
            size = np.einsum("ij,ij->j", residual, residual / totals)
            going = size > (_TOLERANCE * lengths[live]) ** 2
            if not going.any():
                return solution
            if not going.all():
                live, size, before = live[going], size[going], before[going]
                residual, direction = residual[:, going], direction[:, going]
            direction, before = residual / totals + direction * (size / before), size
            image = self._schur(direction)
            step = size / nonzero(np.einsum("ij,ij->j", direction, image))
            solution[:, live] += direction * step
            residual -= image * step
        raise SolverError(f"The fixed effects did not converge in {most:,} steps. Absorb fewer sets of them.")

    def _settle_rank(self, columns: Matrix, before: Vector) -> None:
        """Make a dependence exact, where the solver's error would pass for variation in it."""
        X = columns[:, :-1]
        columns[:, self._lengths(columns) <= _ABSORBED * before] = 0.0
        if not 1 < X.shape[1] < len(X) - self.n_parameters:
            return
        scale = nonzero(before[:-1])
        gram = X.T @ (X if self.weights is None else X * self.weights[:, None]) / scale / scale[:, None]
        R, order = pivoted_cholesky(gram, _ABSORBED**2)
        free, dependent = order[: len(R)], order[len(R) :]
        if len(dependent):
            made_of = triangular_inverse(R[:, : len(R)]) @ R[:, len(R) :]
            made_of[np.abs(made_of) < _ABSORBED] = 0.0
            X[:, dependent] = X[:, free] @ (made_of / scale[free, None] * scale[dependent])
