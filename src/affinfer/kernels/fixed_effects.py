"""Weighted regression on sets of dummies, without ever forming them.

The set with the most levels has a diagonal block in the normal equations, and is eliminated exactly. With N its
groups' total weights, C its cross-table with the other sets' levels and B their own, what is left is
(B − CᵀN⁻¹C)γ = b. Conjugate gradients solve that on the sparse cross-table, so the rows are read only twice.
Where levels are poorly connected, as firms are by the few workers who move, they take many steps. The matrix itself
is then far sparser than C, and is formed once those steps have cost as much. It gives a better preconditioner too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector, batches
from affinfer.errors import SolverError
from affinfer.kernels.conjugate_gradients import ConjugateGradients, coarse_groups
from affinfer.kernels.groups import summing
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, row_norms, triangular_inverse
from affinfer.parallel import local_map, thread_count, threads_for
from affinfer.progress import track

_TOLERANCE = 1e-12
"""Of the residual in the normal equations, relative to the column's length."""
_ABSORBED = 1e-7
"""A column with less than this share of its length left is a combination of the effects, as in R's `lm`."""
_FIRST_STEPS, _ROUND = 10, 100
"""The steps that well connected levels need, and those between two reports of progress."""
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

    def within(self, X: Matrix, y: Vector, guess: Matrix | None = None) -> tuple[Matrix, Vector, "FixedEffects"]:
        """Return what the effects leave of X and of y, and them with their coefficients, sought from `guess`."""
        columns = np.empty((X.shape[1] + 1, len(y)))
        origin = np.append(X[0], y[0])  # A large common level would cost digits.
        step, summing = max(2**17 // len(y), 1), self._summing
        parts = batches(X.shape[1], step)
        parts.append(slice(-1, None))

        def read(part: slice) -> tuple[Vector, Matrix]:
            own = np.subtract(X.T[part] if part.stop else y, origin[part, None], out=columns[part])
            return self._lengths(own), np.vstack([each @ own.T for each in summing])

        def subtract(part: slice) -> Vector:
            for codes, start in zip(self.codes, self._starts, strict=True):
                columns[part] -= np.ascontiguousarray(coefficients[start:, part].T).take(codes, axis=1)
            return self._lengths(columns[part])

        each = local_map if self._long else map
        # The cross-table is made while another thread reads the columns.
        jobs: list[Callable[[], Any]] = [
            lambda: len(self.codes) > 1 and self._shares,
            *(partial(read, part) for part in parts),
        ]
        before, sums = map(np.hstack, zip(*list(each(call, jobs))[1:], strict=True))
        coefficients = self._regress(sums, before, guess)
        columns[np.concatenate(list(each(subtract, parts))) <= _ABSORBED * before] = 0.0
        coefficients[: self.sizes[0]] += origin
        self._settle_rank(columns[:-1].T, before[:-1])
        return columns[:-1].T, columns[-1], replace(self, coefficients=coefficients)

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
        schur = self._formed.toarray() / scale / scale[:, None]
        R, order = pivoted_cholesky(schur, 1e-10)
        root = np.zeros((len(scale), len(R)))
        root[order[: len(R)]] = triangular_inverse(R[:, : len(R)]) / scale[order[: len(R)], None]
        for part in batches(len(variances), 2**22 // len(scale)):
            variances[part] += row_norms(self._unexplained(tuple(own[part] for own in codes)) @ root) ** 2
        return variances

    def leverage(self) -> tuple[Vector, bool]:
        """Return each row's leverage, and whether it is exact. The cheap form is exact too in a balanced panel."""
        weights, n, rest = 1.0 if self.weights is None else self.weights, len(self.codes[0]), sum(self.sizes[1:])
        if n * rest**2 <= 2**27:
            return weights * self.variances(self.codes), True
        pairs = zip(self.codes, self._starts, strict=True)
        return 1 - np.prod([1 - weights / nonzero(self._totals)[start + own] for own, start in pairs], axis=0), False

    @property
    def _long(self) -> bool:
        """Whether the rows are enough to be worth sharing among threads."""
        return len(self.codes[0]) >= 2**17

    @cached_property
    def _starts(self) -> list[int]:
        return [sum(self.sizes[:k]) for k in range(len(self.sizes))]

    @cached_property
    def _summing(self) -> list[Any]:
        return [summing(codes, size, self.weights) for codes, size in zip(self.codes, self.sizes, strict=True)]

    @cached_property
    def _totals(self) -> Vector:
        return np.concatenate([np.bincount(codes, self.weights) for codes in self.codes], dtype=float)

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
        table = self._table
        shares = table.data / np.repeat(nonzero(self._totals[: self.sizes[0]]), np.diff(table.indptr))
        return type(table)((shares, table.indices, table.indptr), shape=table.shape)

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

    @cached_property
    def _formed(self) -> Any:
        return self._among_rest - self._table.T.tocsr() @ self._shares

    def _lengths(self, rows: Matrix) -> Vector:
        if self.weights is None:
            return row_norms(rows)
        return np.asarray(np.sqrt(np.einsum("j,ij,ij->i", self.weights, rows, rows)))

    def _regress(self, sums: Matrix, lengths: Vector, guess: Matrix | None) -> Matrix:
        """Return the coefficients of columns that have these weighted sums in each level."""
        first = self.sizes[0]
        means = sums[:first] / nonzero(self._totals[:first, None])
        if len(self.codes) == 1:
            return means
        start = np.zeros_like(sums[first:]) if guess is None else guess[first:]
        # The rounding error of a guess that dwarfs its column could never be solved away.
        start = start * (np.sqrt(self._totals[first:] @ start**2) < 10 * lengths)
        fitted = means if guess is None else means - self._shares @ start
        rest = start + self._solve(sums[first:] - self._among_rest @ start - self._table.T @ fitted, lengths)
        return np.vstack([means - self._shares @ rest, rest])

    def _solve(self, targets: Matrix, lengths: Vector) -> Matrix:
        """Run conjugate gradients until each column's residual is negligible. Each thread takes some of the columns."""
        totals, cells = nonzero(self._totals[self.sizes[0] :]), np.diff(self._shares.indptr).astype(float)
        parts = np.array_split(np.arange(len(lengths)), min(len(lengths), thread_count()) if self._long else 1)
        runs = [ConjugateGradients(targets.T[part], totals, _TOLERANCE * lengths[part]) for part in parts]
        pairs = np.sum(cells**2)
        first = _FIRST_STEPS + int(2 * pairs / cells.sum() / len(lengths))
        advance = partial(ConjugateGradients.advance, steps=first, times=self._schur)
        for count in track(iter(range((most := 1000 + 10 * len(totals)) // _ROUND + 1)), "Fixed effects"):
            list(local_map(advance, runs))
            if not any(len(run.live) for run in runs):
                return np.vstack([run.solution for run in runs]).T
            advance = partial(advance, steps=_ROUND)
            if not count and min(pairs, len(totals) ** 2) < 2**26 and self._formed.nnz < 2 * cells.sum():
                advance = partial(advance, times=self._formed.dot, coarse=coarse_groups(self._formed, totals))
                for run in runs:
                    run.restart()
        raise SolverError(f"The fixed effects did not converge in {most:,} steps. Absorb fewer sets of them.")

    def _settle_rank(self, X: Matrix, before: Vector) -> None:
        """Make a dependence exact, where the solver's error would pass for variation in it."""
        if not 1 < X.shape[1] < len(X) - self.n_parameters:
            return
        scale, weighted = nonzero(before), X if self.weights is None else X * np.sqrt(self.weights)[:, None]
        with threads_for(flops=X.size * X.shape[1]):
            gram = weighted.T @ weighted / scale / scale[:, None]
        R, order = pivoted_cholesky(gram, _ABSORBED**2)
        free, dependent = order[: len(R)], order[len(R) :]
        if len(dependent):
            made_of = triangular_inverse(R[:, : len(R)]) @ R[:, len(R) :]
            made_of[np.abs(made_of) < _ABSORBED] = 0.0
            X[:, dependent] = X[:, free] @ (made_of / scale[free, None] * scale[dependent])
