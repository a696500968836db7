"""Intervals for any loading when few coefficients are far from zero.

The bias of wᵀy is Σⱼ βⱼ(xⱼᵀw − ηⱼ). One rule keeps it small for every loading: allow no slack on a column
that matters to the outcome, to the loading, or to the search for w itself.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.estimators.base import Estimator
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.debiased import Debiased, Plan, own_columns, prepare, refitted_noise
from affinfer.estimators.sparse.fit import fit_with
from affinfer.estimators.sparse.loadings import Parts, involved
from affinfer.estimators.sparse.repeats import Distinct
from affinfer.estimators.sparse.selection import (
    borderline,
    detection_threshold,
    search_df,
    select,
    sparsity_warnings,
)
from affinfer.kernels.columns import Columns
from affinfer.kernels.jit import compiled
from affinfer.kernels.lasso_duals import GatheredColumns, Programs
from affinfer.kernels.linalg import nonzero, row_norms

# An entry is large if its share of the loading's square is this many times 1/n, the cost of holding its column.
_LARGE = 1.5
# The small entries' joint direction gets this multiple of a column's slack, unless its |t| is over the next.
_DIRECTION_SLACK, _DIRECTION_SEEN = 1.5, 3.0

_ALONG = (
    "Many small effects add up along a loading, so the coefficients are not sparse there and its interval "
    "may be too short."
)


@compiled
def _large_entries(entries: Matrix, size: Vector, n: int) -> tuple[Mask, Mask]:
    """Mark each loading's large entries, n/4 at most, and say which loadings have small ones too."""
    large, more = np.zeros(entries.shape, np.bool_), np.zeros(len(entries), np.bool_)
    for i, row in enumerate(entries):
        total, n_entries, n_large = size[i] ** 2, 0, 0
        for entry in row:
            total += entry * entry
            n_entries += entry != 0
        bound = np.sqrt(_LARGE / n * total)
        while True:
            n_large = 0
            for j in range(len(row)):
                large[i, j] = abs(row[j]) > bound
                n_large += large[i, j]
            if n_large <= max(n // 4, 1):
                break
            bound *= 1.003
        more[i] = n_entries > n_large
    return large, more


def _cosine(n: int, p: int) -> float:
    """Return the correlation between w and a column above which the column is held too.

    With many rows it is just beyond the reach of chance. With few, that would miss real neighbours, so it comes
    down to 0.27 if only two columns of noise then pass.
    """
    beyond_chance = 1.05 * detection_threshold(p) / np.sqrt(n)
    two_by_chance = -ndtri(1 / max(p, 10)) / np.sqrt(n)
    return float(min(beyond_chance, max(two_by_chance, 0.27)))


@dataclass(eq=False, repr=False)
class Sparse(Debiased):
    """Least squares on the selected columns, debiased."""

    near: Vector = field(kw_only=True)
    """(p,): how narrowly each column was selected."""
    clusters: Indices | None = field(kw_only=True)
    caution: float = field(default=1.0, kw_only=True)
    """A multiple of the usual allowance for undetected effects."""

    @staticmethod
    def pilot(given: Columns, y: Vector, clusters: Indices | None = None) -> tuple[Columns, Vector, Vector]:
        columns = select(given, y, clusters)
        residuals = columns.residual(y)
        if np.linalg.norm(residuals) <= 1e-13 * np.linalg.norm(y):
            residuals[:] = 0.0
        return columns, columns.regress(y), residuals

    def plan(self, parts: Parts, lenient: Mask, table: GatheredColumns | None = None) -> Plan:
        (k, p), n = parts.linear.shape, self.columns.span
        tight, more = _large_entries(parts.entries, parts.size, n)
        own, own_linear = np.zeros((k, len(self.residuals))), np.zeros(k)
        small = np.where(tight[more], 0.0, parts.entries[more])
        own[more], own_linear[more], _ = own_columns(self.columns, small, parts.linear[more], table)
        seen = np.abs(own @ self.residuals) > _DIRECTION_SEEN * self.noise.scale
        share = np.where(seen, 0.0, _DIRECTION_SLACK)
        cosine = _cosine(n, p)
        programs = Programs(
            parts.linear, tight, own, own_linear, share, parts.size, cosine, refit=True, lenient=lenient
        )
        # Effects just under the threshold are about as common as those just over it. Allow for them, and for
        # one more, on the small entries, which may be all slack.
        bias_variance = np.zeros(k)
        undetected = (1 + search_df(self.columns, self.near) / 3) * (detection_threshold(p) * self.noise.scale) ** 2
        bias_variance[more] = self.caution * undetected / max(p, n) * row_norms(small) ** 2
        non_estimable = parts.non_estimable
        if non_estimable.size and lenient.any():
            # A constant column has no effect to bound, so only a small entry on it is trusted to sparsity.
            varies = self.columns.norm[self.columns.collinear] > 0
            bias_variance[lenient] += self._ambiguity(non_estimable[lenient] * varies)
            trusted = varies | (np.abs(non_estimable) <= np.sqrt(_LARGE / n) * row_norms(parts.slopes)[:, None])
            non_estimable = np.where(lenient[:, None] & trusted, 0.0, non_estimable)
        # Among many loadings, a few are seen by chance.
        return Plan(programs, bias_variance, (_ALONG,) if seen.sum() > 0.05 * more.sum() else (), non_estimable)

    def _ambiguity(self, non_estimable: Matrix) -> Vector:
        """Return the sum over held columns of the squared bias, were each one's effect on the worst of its copies."""
        columns, variances = self.columns, np.zeros(len(non_estimable))
        if not len(columns.unpenalised):
            return variances
        norm, others = columns.norm[columns.unpenalised], columns.collinear
        made_of = norm[:, None] * (columns.inverse @ columns.overlap[:, others]) / nonzero(columns.norm[others])
        shares, original = np.abs(made_of).max(axis=0), np.abs(made_of).argmax(axis=0)
        effects = np.hypot(
            self.coef[columns.centred + columns.unpenalised], self.noise.scale * row_norms(columns.inverse)
        )
        bias = non_estimable * (effects * norm)[original] / nonzero(shares)
        for column in np.unique(original):
            variances += np.max(bias[:, original == column] ** 2, axis=1)
        return variances

    def focused(self, loadings: Loadings) -> "Sparse":
        """Refit with the loadings' columns held: a quarter of the room, or up to half for as many loadings."""
        span = self.columns.span
        at = involved(self.columns, loadings, int(np.clip(len(loadings), span // 4, span // 2)))
        columns, near = self.columns.with_unpenalised(at), self.near.copy()
        near[at] = 0.0
        # So many loadings measure the undetected effects precisely, and must allow for more than their average.
        caution = float(np.clip(1.5 * len(loadings) / span, 1, 2))
        coef, residuals = self.imposed(self.coef + columns.regress(self.residuals)), columns.residual(self.residuals)
        noise = self.renewed_noise(columns, residuals, near)
        return replace(self, columns=columns, coef=coef, residuals=residuals, noise=noise, near=near, caution=caution)

    def support(self, free: Debiased) -> Mask:
        return np.isin(np.arange(len(self.coef)), self.columns.unpenalised + self.columns.centred)

    def borderline(self) -> Vector:
        return self.near

    def renewed_noise(self, columns: Columns, residuals: Vector, near: Vector) -> Noise:
        return refitted_noise(columns, residuals, self.clusters, search_df(columns, near))


def _unconstrained(rows: Distinct, problem: Problem) -> Sparse:
    given, y, mean = prepare(rows, problem)
    clusters = rows.data.clusters
    columns, coef, residuals = Sparse.pilot(given, y, clusters)
    coef[0] += mean
    sigma = float(np.linalg.norm(residuals) / np.sqrt(columns.df_resid))
    near = borderline(columns, coef[problem.intercept :], sigma, len(given.unpenalised))
    noise = refitted_noise(columns, residuals, clusters, search_df(columns, near))
    warnings = sparsity_warnings(columns, residuals, len(given.unpenalised), problem.rows.clustered)
    return Sparse(columns, coef, residuals, noise, rows.notes + warnings, near=near, clusters=clusters)


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
