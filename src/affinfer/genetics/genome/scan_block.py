"""Regress many traits on each variant of a block in turn, with covariates, from one matrix product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np
from scipy import special

from affinfer.arrays import Indices, Mask, Matrix, Vector, batches
from affinfer.genetics.genome.centred import Missing, PackedBlock
from affinfer.genetics.genome.residuals import patterns, residualised, span, trait_residuals
from affinfer.kernels.association import drop_missing_calls
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.kernels.saddlepoint import looks_normal, needs_saddlepoint
from affinfer.kernels.tails import log_f_tail
from affinfer.limits import require_memory
from affinfer.variance.tails import resampled_log_p

_TAILS_AT_ONCE = 16
"""The variants that are unpacked together to check whether they need saddlepoint tails."""


@dataclass(frozen=True)
class SignificantTests:
    """One entry for each variant and trait that passed, sorted by variant and then by trait."""

    variant: Indices
    trait: Indices
    beta: Vector
    """For each copy of the effect allele."""
    std_error: Vector
    n_obs: Indices
    log10_p: Vector
    log10_p_without: Matrix
    """Entries × folds: the test without that fold's people, though with all for the covariates' effects."""

    @property
    def z(self) -> Vector:
        return self.beta / self.std_error

    @classmethod
    def joined(cls, parts: Sequence["SignificantTests"]) -> "SignificantTests":
        columns = [np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)]
        order = np.lexsort((columns[1], columns[0]))
        return cls(*(column[order] for column in columns))


@dataclass(frozen=True)
class _Pattern:
    """Traits that the same people have."""

    traits: Indices
    rows: Indices
    """Each person's position among those people, or −1."""
    basis: Matrix
    """Of the covariates, among those people."""
    residuals: Matrix
    rotation: Matrix
    """Turns the covariates' basis among everyone into `basis`."""
    fold_sizes: Indices
    fold_squares: Matrix
    """Folds × traits: rᵀr."""
    fold_products: Matrix
    """Folds × covariates × traits: Qᵀr."""
    skewed: Mask
    """The traits whose tests need saddlepoint tails."""
    cumulants: Matrix
    """2 × traits: the residuals' skewness, and any excess kurtosis."""


class BlockScan:
    """The traits' residuals, which all blocks share. People must be sorted by fold, and `basis` is orthonormal."""

    def __init__(self, traits: Matrix, basis: Matrix, fold_sizes: Indices, p_threshold: float, tails: bool) -> None:
        self.basis, self.p_threshold, self.fold_sizes = basis, p_threshold, fold_sizes
        self.folds = [slice(*ends) for ends in pairwise([0, *np.cumsum(fold_sizes)])]
        self.columns = np.hstack([np.zeros(traits.shape), basis])
        self.patterns = []
        groups = patterns(traits)
        size = 8 * len(basis) * (len(groups) * (basis.shape[1] + 1) + traits.shape[1])
        require_memory(size, f"A scan of {traits.shape[1]:,} traits", "Scan fewer traits at once.")
        for people, group in groups:
            own = span(basis[people] * (np.abs(basis[people]).max(axis=0, initial=0) > 1e-12))
            cells = np.ix_(np.flatnonzero(people), group)
            residuals = np.ascontiguousarray(trait_residuals(traits[cells], own))
            self.columns[cells] = residuals
            sizes = np.array([np.count_nonzero(people[fold]) for fold in self.folds])
            parts = [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes)])]
            pattern = _Pattern(
                group,
                np.where(people, np.cumsum(people) - 1, -1),
                own,
                residuals,
                np.asarray(np.linalg.pinv(own.T @ basis[people]), dtype=float),
                sizes,
                np.array([(residuals[part] ** 2).sum(axis=0) for part in parts]),
                np.array([own[part].T @ residuals[part] for part in parts]),
                np.array([tails and trait.any() and not looks_normal(trait) for trait in residuals.T]),
                np.array([_cumulants(trait) for trait in residuals.T]).T,
            )
            self.patterns.append(pattern)

    def test_packed(self, G: PackedBlock, variants: Indices) -> SignificantTests:
        """Do as `test` does, for traits that everyone has and without folds."""
        (pattern,), (products, on_basis) = self.patterns, np.hsplit(G @ self.columns, [-self.basis.shape[1]])
        Qg, squares = on_basis @ pattern.rotation, G.squares
        return self._test_pattern(pattern, G, variants, G.missing, squares, Qg, products[None], squares[None])

    def test(self, G: Matrix, variants: Indices, missing: Missing | None = None) -> SignificantTests:
        """Test centred genotypes (variants × people); `missing` is what `centre_calls` returned."""
        # NumPy's @ and vecdot keep other threads waiting if their result is small. dot would copy a fold.
        times = np.dot if len(self.folds) == 1 else np.matmul
        products = np.array([times(G[:, fold], self.columns[fold]) for fold in self.folds])
        squares = np.array([np.einsum("ij,ij->i", G[:, fold], G[:, fold]) for fold in self.folds])
        missing = missing or (np.zeros(len(G) + 1, np.intp), np.zeros(0, np.intp))
        by_person = np.ascontiguousarray(G.T) if len(self.patterns) > 2 else G.T
        on_basis = products[:, :, -self.basis.shape[1] :].sum(axis=0)
        parts = []
        for pattern in self.patterns:
            # Take away the sums of those who lack the traits, who are usually the few.
            absent = np.flatnonzero(pattern.rows < 0)
            lacking = by_person[absent]
            gg = squares.sum(axis=0) - np.einsum("ij,ij->j", lacking, lacking)
            Qg = (on_basis - lacking.T @ self.basis[absent]) @ pattern.rotation
            gr = products[:, :, pattern.traits]
            parts.append(self._test_pattern(pattern, G, variants, missing, gg, Qg, gr, squares))
        return SignificantTests.joined(parts)

    def _test_pattern(
        self,
        pattern: _Pattern,
        G: Matrix | PackedBlock,
        variants: Indices,
        missing: Missing,
        gg: Vector,
        Qg: Matrix,
        fold_gr: Matrix,
        fold_gg: Matrix,
    ) -> SignificantTests:
        less_gg, less_gr, less_rr, lost, rank = drop_missing_calls(
            *missing, pattern.rows, pattern.basis, pattern.residuals, Qg
        )
        n_obs = len(pattern.basis) - lost
        df = n_obs - rank - 1.0
        gg, gr = gg - less_gg, fold_gr.sum(axis=0) - less_gr
        rr = pattern.fold_squares.sum(axis=0) - less_rr
        # A variant that is constant here, or a function of the covariates, has no test.
        testable = ((gg > 1e-9 * fold_gg.sum(axis=0) + 1e-12) & (df > 0))[:, None] & (rr > 0)
        r2 = (gr**2 / nonzero(gg[:, None] * rr))[None]
        dfs = df[None]
        if len(self.folds) > 1:
            fold_gr = fold_gr - Qg @ pattern.fold_products
            fold_gg = fold_gg * (pattern.fold_sizes / np.maximum(self.fold_sizes, 1))[:, None]
            gg_left = gg * (1 - fold_gg / nonzero(fold_gg.sum(axis=0)))
            rr_left = rr * (1 - pattern.fold_squares / nonzero(pattern.fold_squares.sum(axis=0)))[:, None]
            scale = gg_left[:, :, None] * rr_left
            r2 = np.concatenate([r2, (scale > 0) * (gr - fold_gr) ** 2 / nonzero(scale)])
            dfs = np.concatenate([dfs, np.maximum(df - pattern.fold_sizes[:, None], 1)])
        r2 = np.minimum(r2, 1 - 1e-15)
        # The normal tail is thinner than Student's, so this cheap test loses nothing.
        z2 = special.ndtri(self.p_threshold / 2) ** 2
        j, t = np.nonzero(testable & (r2 >= (z2 / (z2 + np.maximum(dfs, 1)))[:, :, None]).any(axis=0))
        log10_p = _log10_p(r2[:, j, t], dfs[:, j])
        far = np.flatnonzero(pattern.skewed[t] & (log10_p <= np.log10(min(self.p_threshold, 0.1))).any(axis=0))
        for own in (far[part] for part in batches(len(far), _TAILS_AT_ONCE)):
            log10_p[:, own] = np.maximum(log10_p[:, own], _far_tails(pattern, G[j[own]], t[own], dfs[:, j[own]]))
        passed = (log10_p <= np.log10(self.p_threshold)).any(axis=0)
        j, t, log10_p = j[passed], t[passed], log10_p[:, passed]
        std_error = np.sqrt(rr[j, t] * (1 - r2[0, j, t]) / (df[j] * gg[j]))
        return SignificantTests(
            variants[j], pattern.traits[t], gr[j, t] / gg[j], std_error, n_obs[j], log10_p[0], log10_p[1:].T
        )


def _cumulants(residuals: Vector) -> tuple[float, float]:
    e = (residuals - residuals.mean()) / (residuals.std() or 1) if len(residuals) else np.zeros(1)
    return float(np.mean(e * e * e)), max(float(np.mean((e * e) ** 2)) - 3, 0)


def _far_tails(pattern: _Pattern, G: Matrix, traits: Indices, dfs: Matrix) -> Matrix:
    """Return some tests' saddlepoint log p-values, among everyone and then without each fold."""
    G = G if G.shape[1] == len(pattern.basis) else G[:, pattern.rows >= 0]
    weights, found = residualised(G.T, pattern.basis).T, np.full(dfs.shape, -np.inf)
    fold = np.repeat(np.arange(len(pattern.fold_sizes)), pattern.fold_sizes)
    # Most variants are too common for the trait's shape to matter, and that is quicker to tell for many at once.
    squares, length = weights * weights, nonzero(row_norms(weights))
    third = np.vecdot(squares, weights) / length**3 * pattern.cumulants[0, traits]
    fourth = np.vecdot(squares, squares) / length**4 * pattern.cumulants[1, traits]
    trait_sd = np.sqrt(pattern.fold_squares.sum(axis=0)[traits] / len(fold))
    z = np.vecdot(weights, pattern.residuals.T[traits]) / length / trait_sd
    for k in np.flatnonzero(needs_saddlepoint(third, fourth, z) | (len(dfs) > 1)):
        for place, df in enumerate(dfs[:, k]):
            own = fold != place - 1
            found[place, k] = resampled_log_p(weights[k, own], pattern.residuals[own, traits[k]], df)
    return np.asarray(found / math.log(10))


def _log10_p(r2: Matrix, df: Matrix) -> Matrix:
    """Return the two-sided p-value of a squared partial correlation, however small."""
    return log_f_tail(df * r2 / (1 - r2), 1, df) / math.log(10)
