"""Test each variant of a block against a null model.

A test leaves out the people who lack its call, as `plink2 --glm` does. Among relatives the call is predicted from
theirs, which comes to the same.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.genome.filling import fill_missing
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.genome.residuals import residualised
from affinfer.genetics.genome.scan_block import BlockScan
from affinfer.kernels.association import centre_calls
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.kernels.logistic_scan import fit_variants
from affinfer.kernels.saddlepoint import bernoulli_score, matters, related_score
from affinfer.kernels.tails import log_t_tail
from affinfer.row_covariance import INDEPENDENT
from affinfer.variance.robust import LEVERAGE_POWER
from affinfer.variance.tails import NEAREST

Missing = tuple[Indices, Indices]

_FEW_MISSING = 0.02
"""Among relatives, the mean serves for this share of calls. That shrinks an estimate in the mice by 1.4%."""

COLUMNS = ("beta", "std_error", "log10_p", "frequency", "n")


@dataclass(frozen=True, eq=False)
class VariantTests:
    null: NullModel
    unit: float = 1.0
    """What the effects are multiplied by."""

    def __call__(self, G: Matrix) -> Matrix:
        """Return `COLUMNS` × variants, with NaN where there is no test. G is variants × people, and is overwritten."""
        means, missing = centre_calls(G)
        called = G.shape[1] - np.diff(missing[0])
        if self.null.covariance is not INDEPENDENT:
            self._fill_from_relatives(G, missing, np.flatnonzero(called < (1 - _FEW_MISSING) * G.shape[1]))
        beta, error, log_p = (self._linear if self.null.root is None else self._logistic)(G, missing)
        if self.null.trait.vcov in LEVERAGE_POWER:
            error = error * self._robust_over_classical(G)
            df = np.maximum(called - self.null.basis.shape[1] - 1.0, 1) if self.null.root is None else np.inf
            log_p = log_t_tail(beta / nonzero(error), df, "two-sided")
        frequency = np.where(called > 0, means / 2, np.nan)
        return np.array([self.unit * beta, self.unit * error, log_p / math.log(10), frequency, called])

    def _fill_from_relatives(self, G: Matrix, missing: Missing, variants: Indices) -> None:
        (ends, people), variants = missing, variants[G[variants].any(axis=1)]
        counts, lacking = G[variants], np.zeros((len(variants), G.shape[1]), dtype=bool)
        for row, j in zip(lacking, variants, strict=True):
            row[people[ends[j] : ends[j + 1]]] = True
        fill_missing(
            counts, lacking, list(np.arange(len(variants))[:, None]), self.null.fixed, self.null.covariance.solve
        )
        G[variants] = counts

    @cached_property
    def _scan(self) -> BlockScan:
        null = self.null
        sizes, tails = np.array([len(null.residuals)]), null.trait.vcov == "saddlepoint"
        return BlockScan(null.residuals[:, None], null.basis, sizes, 1.0, tails)

    def _linear(self, G: Matrix, missing: Missing) -> Matrix:
        related = self.null.covariance is not INDEPENDENT
        hits = self._scan.test(self.null.whiten(G.T).T, np.arange(len(G)), None if related else missing)
        found = np.full((3, len(G)), np.nan)
        found[:, hits.variant] = hits.beta, hits.std_error, hits.log10_p * math.log(10)
        return found

    @cached_property
    def _unrelated(self) -> NullModel:
        return replace(self.null, covariance=INDEPENDENT)

    @cached_property
    def _covariates(self) -> Matrix:
        """Covariates × people, orthonormal under the null model's weights."""
        assert self.null.root is not None
        return np.ascontiguousarray(self._unrelated.basis.T / self.null.root)

    def _logistic(self, G: Matrix, missing: Missing) -> Matrix:
        """Each variant is fitted as if nobody were related, and then takes the scoring step that allows for that."""
        null = self.null
        beta, error, score, information = fit_variants(G, *missing, null.trait.y, null.eta, self._covariates)
        z = score / np.sqrt(information)
        if null.covariance is not INDEPENDENT:
            whitened = null.whiten(G.T).T
            own = np.where(np.isnan(z), np.nan, row_norms(whitened) ** 2 - row_norms(whitened @ null.basis) ** 2)
            related = whitened @ null.residuals
            scale = np.linalg.norm(null.residuals) / np.linalg.norm(self._unrelated.residuals)
            beta += error * np.sqrt(information) * (related / own - score / information)
            error, z = error * scale * np.sqrt(information / own), related / (scale * np.sqrt(own))
        size = self._saddlepoint(G, z) if null.trait.vcov == "saddlepoint" else np.abs(beta / error)
        return np.array([beta, error, np.where(np.isnan(beta), np.nan, math.log(2) + log_ndtr(-size))])

    def _saddlepoint(self, G: Matrix, z: Vector) -> Vector:
        """Return the normal scores of the score tests, as in SAIGE (Zhou and others, 2018)."""
        trait, size, far = self.null.trait, np.abs(z), np.flatnonzero(np.abs(z) > NEAREST)
        chance, variance = trait.family.mean(self.null.eta), trait.family.information(self.null.eta)
        X = G[far] - ((G[far] * variance) @ self._covariates.T) @ self._covariates
        squares = X * X
        third, fourth = (squares * X) @ (variance * (1 - 2 * chance)), (squares * squares) @ variance
        information = squares @ variance
        skewed = matters(third / information**1.5, fourth / information**2, z[far])
        X, far = X[skewed], far[skewed]
        if self.null.covariance is INDEPENDENT:
            size[far] = [bernoulli_score(x, trait.y, chance, np.ones(len(chance))) for x in X]
        else:
            X *= np.sqrt(variance)
            each = zip(X, np.ascontiguousarray(self.null.covariance.solve(X.T).T), z[far], strict=True)
            size[far] = [related_score(x, t, chance, score) for x, t, score in each]
        return size

    def _robust_over_classical(self, G: Matrix) -> Vector:
        """Return the ratio of the sandwich's standard error to the classical one, in the independent rows."""
        null, kind = self.null, self.null.trait.vcov
        (n, c), X = null.basis.shape, residualised(null.whiten(G.T), null.basis).T
        length = nonzero(row_norms(X))
        squares = (X / length[:, None]) ** 2
        residuals = null.residuals - X * (X @ null.residuals / length**2)[:, None]
        unexplained = np.maximum(1 - row_norms(null.basis) ** 2 - squares, 1e-8)
        robust = np.vecdot(squares, residuals**2 / unexplained ** (2 * LEVERAGE_POWER[kind]))
        factor = {"HC1": n / (n - c - 1), "jackknife": (n - 1) / n}.get(kind, 1.0)
        classical = row_norms(residuals) ** 2 / (n - c - 1) if null.root is None else 1.0
        return np.asarray(np.sqrt(factor * robust / classical))
