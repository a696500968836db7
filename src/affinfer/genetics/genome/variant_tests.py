"""Test each variant of a block against a null model.

A test leaves out the people who lack its call, as `plink2 --glm` does. Among relatives the call is predicted from
theirs and the covariates, which comes to the same.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from affinfer.arrays import Matrix, Vector
from affinfer.genetics.genome.centred import Missing, PackedBlock, missing_matrix
from affinfer.genetics.genome.filling import fill_missing
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.genome.residuals import residualised
from affinfer.genetics.genome.scan_block import BlockScan, SignificantTests
from affinfer.kernels.association import centre_calls
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.kernels.logistic_scan import fit_variants
from affinfer.kernels.saddlepoint import bernoulli_tail, needs_saddlepoint, related_score
from affinfer.kernels.tails import log_t_tail
from affinfer.row_covariance import INDEPENDENT
from affinfer.variance.robust import LEVERAGE_POWER
from affinfer.variance.tails import LEAST_SADDLEPOINT_Z

COLUMNS = ("beta", "std_error", "log10_p", "frequency", "n")

_FEW_MISSING = 0.02
"""Up to this share of missing calls is filled from the covariates alone, which is quicker than using the relatives
too. That shrinks an estimate in the mice by 1.4%. Where siblings lack 30% of their calls, it would be 8%."""
_FEW_CARRIERS = 30
"""A sandwich variance from k carriers has a relative error of about √(2/k). With fewer than this, that is over a
quarter, and the variance may be near zero by chance. With six carriers, its 5% test has a size of 15%."""


@dataclass(frozen=True, eq=False)
class Correction:
    """What turns the tests under a model's covariance into those under another, of which it is an approximation."""

    residuals: Vector
    """In place of the model's own."""
    error_factor: float
    """What the standard errors are then multiplied by."""


@dataclass(frozen=True, eq=False)
class VariantTests:
    null: NullModel
    unit: float = 1.0
    """What the effects are multiplied by."""
    error_factor: float = 1.0
    """What a quantity's standard errors are multiplied by besides."""
    correction: Correction | None = None

    def __call__(self, G: Matrix) -> Matrix:
        """Return `COLUMNS` × variants, with NaN where there is no test. G is variants × people, and is overwritten."""
        means, missing = centre_calls(G)
        if self._related and len(missing[1]):
            self._fill(G, missing)
        found = (self._linear if self.null.root is None else self._logistic)(G, missing)
        return self._columns(self._robust(G, *found) if self._sandwich else found, means, missing)

    @property
    def needs_only_sums(self) -> bool:
        """Whether the test is ordinary least squares, which `of_packed` can do without unpacking the calls."""
        return self.null.root is None and not self._related and not self._sandwich

    def of_packed(self, G: PackedBlock) -> Matrix:
        hits = self._scan.test_packed(G, np.arange(len(G)))
        return self._columns(_by_variant(hits, len(G), self.error_factor), G.means, G.missing)

    def _columns(self, found: Matrix, means: Vector, missing: Missing) -> Matrix:
        (beta, error, log_p), called = found, len(self.null.eta) - np.diff(missing[0])
        frequency = np.where(called > 0, means / 2, np.nan)
        return np.array([self.unit * beta, self.unit * error, log_p / math.log(10), frequency, called])

    @property
    def _sandwich(self) -> bool:
        return self.null.trait.vcov in LEVERAGE_POWER

    @property
    def _related(self) -> bool:
        return self.null.covariance is not INDEPENDENT

    @property
    def _correction(self) -> Correction:
        return self.correction or Correction(self.null.residuals, math.sqrt(self.null.covariance.inflation))

    @cached_property
    def _unrelated(self) -> NullModel:
        return replace(self.null, covariance=INDEPENDENT)

    def _fill(self, G: Matrix, missing: Missing) -> None:
        fixed, lacking = self.null.fixed, missing_matrix(missing, G.shape[1])
        many = np.flatnonzero((np.diff(missing[0]) > _FEW_MISSING * G.shape[1]) & G.any(axis=1))
        counts, (variant, person) = G[many], lacking.nonzero()
        fill_missing(
            counts, lacking[many].toarray() > 0, list(np.arange(len(many))[:, None]), fixed, self.null.covariance.solve
        )
        G[variant, person] = np.vecdot((G @ fixed)[variant], fixed[person])
        G[many] = counts

    def _noise_of_called(self, missing: Missing) -> Vector:
        """Return the trait's standard deviation among those who have each call, over that in everyone."""
        e = self._unrelated.residuals
        powers = np.column_stack([np.ones(len(e)), e, e * e])
        count, total, squares = (powers.sum(axis=0) - missing_matrix(missing, len(e)) @ powers).T
        return np.asarray(
            np.sqrt(np.maximum(squares / nonzero(count) - (total / nonzero(count)) ** 2, 1e-300) / e.var())
        )

    @cached_property
    def _scan(self) -> BlockScan:
        null = self.null
        sizes, tails = np.array([len(null.residuals)]), null.trait.vcov != "classical"
        return BlockScan(self._correction.residuals[:, None], null.basis, sizes, 1.0, tails)

    def _linear(self, G: Matrix, missing: Missing) -> Matrix:
        hits = self._scan.test(self.null.whiten(G.T).T, np.arange(len(G)), None if self._related else missing)
        error_factor = self.error_factor * (
            self._noise_of_called(missing) if self._related and len(missing[1]) else 1.0
        )
        return _by_variant(hits, len(G), error_factor * self._correction.error_factor)

    @cached_property
    def _covariates(self) -> Matrix:
        """Covariates × people, orthonormal under the null model's weights."""
        assert self.null.root is not None
        return np.ascontiguousarray(self._unrelated.basis.T / self.null.root)

    def _logistic(self, G: Matrix, missing: Missing) -> Matrix:
        beta, error, z = fit_variants(G, *missing, self.null.trait.y, self.null.eta, self._covariates)
        if self._related:
            # Relatives move the linearised estimate by `step` standard errors, and scale its error by `ratio`.
            # The same changes are made to the logistic fit and its test.
            slope, plain_error = _linear_fit(self._unrelated, self._unrelated.residuals, G)
            moved, own_error = _linear_fit(self.null, self._correction.residuals, G)
            own_error *= self._correction.error_factor
            step, ratio = (moved - slope) / (plain_error * self._noise_of_called(missing)), own_error / plain_error
            beta, error, z = beta + step * error, error * ratio, (z + step) / ratio
        size = beta / error if self.null.trait.vcov == "classical" else self._saddlepoint(G, missing, z)
        return np.array([beta, error, _log_p(size)])

    @cached_property
    def _trials(self) -> tuple[Vector, Vector]:
        """Each person's chance of being a case, and its variance."""
        return self.null.trait.family.mean(self.null.eta), self.null.trait.family.information(self.null.eta)

    def _saddlepoint(self, G: Matrix, missing: Missing, z: Vector) -> Vector:
        """Return the normal scores of the score tests, as in SAIGE (Zhou and others, 2018)."""
        trait, size, far = self.null.trait, np.abs(z), np.flatnonzero(np.abs(z) > LEAST_SADDLEPOINT_Z)
        chance, variance = self._trials
        called = 1 - missing_matrix(missing, len(chance))[far].toarray()
        X = (G[far] - np.dot(np.dot(G[far] * variance, self._covariates.T), self._covariates)) * called
        # Where it is the controls who lack calls, the others are that much likelier to be cases.
        odds = called.dot(trait.y) / nonzero(called.dot(1 - trait.y)) * np.sum(1 - trait.y) / trait.y.sum()
        squares = X * X
        third, fourth = (squares * X).dot(variance * (1 - 2 * chance)), (squares * squares).dot(variance)
        information = nonzero(squares.dot(variance))
        skewed = np.flatnonzero(needs_saddlepoint(third / information**1.5, fourth / information**2, z[far]))
        pearson = X[skewed] * np.sqrt(variance)
        for k, x, t in zip(skewed, pearson, self.null.covariance.solve(pearson.T).T, strict=True):
            own = np.clip(odds[k] * chance / (1 + (odds[k] - 1) * chance), 1e-15, 1 - 1e-15)
            if self._related:
                size[far[k]] = related_score(x, np.ascontiguousarray(t), own, z[far[k]])
            else:
                size[far[k]] = bernoulli_tail(X[k] / np.sqrt(squares[k] @ (own * (1 - own))), own, called[k], z[far[k]])
        return size

    @property
    def _pearson(self) -> float:
        """The variance that a disease's model gives its residuals, which a correction rescales."""
        return float(
            (self._correction.residuals @ self._correction.residuals) / (self.null.residuals @ self.null.residuals)
        )

    def _robust(self, G: Matrix, beta: Vector, error: Vector, log_p: Vector) -> Matrix:
        """Use the sandwich, with a degree of freedom for each carrier. With few of them, it may only add caution."""
        null, kind = self.null, self.null.trait.vcov
        (n, c), X = null.basis.shape, residualised(null.whiten(G.T), null.basis).T
        length = nonzero(row_norms(X))
        squares = (X / length[:, None]) ** 2
        residuals = self._correction.residuals - X * (X @ self._correction.residuals / length**2)[:, None]
        unexplained = np.maximum(1 - row_norms(null.basis) ** 2 - squares, 1e-8)
        sandwich = np.vecdot(squares, residuals**2 / unexplained ** (2 * LEVERAGE_POWER[kind]))
        factor = {"HC1": n / (n - c - 1), "jackknife": (n - 1) / n}.get(kind, 1.0)
        classical = row_norms(residuals) ** 2 / (n - c - 1) if null.root is None else self._pearson
        robust = error * np.sqrt(factor * sandwich / classical)
        # A disease's sandwich rests on the carriers who have the rarer outcome.
        carriers = np.minimum(1 / nonzero(np.vecdot(squares, squares)), n - c - 1)
        carriers *= 1.0 if null.root is None else 2 * np.mean(null.root**2)
        few = carriers < _FEW_CARRIERS
        robust = np.where(few, np.maximum(robust, error), robust)
        own = log_t_tail(beta / nonzero(robust), np.maximum(carriers, 1), "two-sided")
        return np.array([beta, robust, np.where(few, log_p if null.root is not None else np.maximum(own, log_p), own)])


def _by_variant(hits: SignificantTests, m: int, error_factor: Vector | float) -> Matrix:
    """Return the estimates, their errors times `error_factor`, and their log p-values."""
    found = np.full((3, m), np.nan)
    found[:, hits.variant] = hits.beta, hits.std_error, hits.log10_p * math.log(10)
    if np.any(error_factor != 1):
        found[1:] = found[1] * error_factor, _log_p(ndtri_exp(found[2] - math.log(2)) / error_factor)
    return found


def _linear_fit(null: NullModel, residuals: Vector, G: Matrix) -> tuple[Vector, Vector]:
    """Return each variant's slope and its standard error, in the null model's linear regression."""
    X = null.whiten(G.T).T
    information = np.maximum(row_norms(X) ** 2 - row_norms(np.dot(X, null.basis)) ** 2, 1e-300)
    return np.dot(X, residuals) / information, np.linalg.norm(residuals) / np.sqrt(X.shape[1]) / np.sqrt(information)


def _log_p(z: Vector) -> Vector:
    return np.asarray(math.log(2) + log_ndtr(-np.abs(z)))
