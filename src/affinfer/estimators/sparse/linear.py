"""Intervals for any loading when few coefficients are far from zero.

The pilot θ̂ is least squares on the selected columns. The estimate ηᵀθ̂ + wᵀ(y − Xθ̂) has the bias
Σⱼ (xⱼᵀw − ηⱼ)(βⱼ − β̂ⱼ). To keep that small, w balances three kinds of column exactly: those that were selected,
those on which the loading is large, and those that are more correlated with w than chance would explain.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.estimators.base import Estimator
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.debiased import Debiased, Plan, centred_regression, direction_columns, refitted_noise
from affinfer.estimators.sparse.fit import fit_with
from affinfer.estimators.sparse.loadings import Parts, involved, most_balanced
from affinfer.estimators.sparse.repeated_rows import Distinct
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

_LARGE = 1.5
"""An entry is large if its share of the loading's squared length is over this multiple of 1/n.

Balancing one more column adds about 1/n to the variance, so smaller entries do not repay it. With 20, dense
loadings in "weak" cover 0.91 and not 0.95."""
_DIRECTION_SLACK = 1.5
"""The small entries together form one more column, whose slack is this multiple of the others'.

With 1, dense loadings in "weak" are 6% longer. With no bound, a sum in "50 rows" is four times longer."""
_DIRECTION_SEEN = 3.0
"""That column is balanced exactly if its |t| against the residuals is over this.

Without it, the sum of "100 small effects" covers 0.63 and not 0.97."""
_BEYOND_CHANCE = 1.05
"""The correlation bound as a multiple of τ/√n. With 1, dense loadings in "weak" are 1.4% longer."""
_LEAST_BOUND = 0.27
"""Few rows lower the correlation bound, but not below this. Without it, dense loadings in "weak" are 11% longer."""
_ALWAYS_MISSED, _MISSED_PER_DF = 1, 1 / 3
"""The number of undetected effects allowed for is the first, plus the second for each of `search_df`.

A 5% test of 150 dense equations in "20 at the threshold" has size 0.08: 0.21 without the first, and 0.79 without
the second."""
_JOINT_FACTOR = 1.5
"""A joint question about k loadings multiplies that number by this times k/n, if that is over 1.

Without it, the same test has size 0.12."""
_MOST_FOR_A_TEST = 0.5
"""A test of more than n/4 equations leaves one column unpenalised for each, up to this share of the rows.

With a quarter, a 5% test of 90 coefficients, of which 20 are at the threshold, has size 0.10 and not 0.04."""
_SEEN_BY_CHANCE = 0.05
"""The note `_ALONG` is given if more than this share of the loadings pass `_DIRECTION_SEEN`."""

_ALONG = (
    "Many small effects add up along a loading, so the coefficients are not sparse there and its interval "
    "may be too short."
)


@compiled
def _large_entries(entries: Matrix, size: Vector, share: float, most: int) -> tuple[Mask, Mask]:
    """Mark the entries with over this `share` of a loading's square, `most` at most; and the loadings with others."""
    large, has_small = np.zeros(entries.shape, np.bool_), np.zeros(len(entries), np.bool_)
    for i, row in enumerate(entries):
        total, n_entries, n_large = size[i] ** 2, 0, 0
        for entry in row:
            total += entry * entry
            n_entries += entry != 0
        bound = np.sqrt(share * total)
        while True:
            n_large = 0
            for j in range(len(row)):
                large[i, j] = abs(row[j]) > bound
                n_large += large[i, j]
            if n_large <= most:
                break
            bound *= 1.003  # Raising the bound, unlike sorting, treats equal entries alike.
        has_small[i] = n_entries > n_large
    return large, has_small


def _correlation_bound(n: int, p: int) -> float:
    """Return the bound on the correlation between w and a column. Columns that reach it are balanced exactly.

    With many rows it is just beyond the largest correlation that chance gives among p columns. With few rows that
    would miss real neighbours, so it is lowered to the level that two columns of noise are expected to pass. Without
    that, the non-zero coefficients in "50 rows" cover 0.90 and not 0.95.
    """
    beyond_chance = _BEYOND_CHANCE * detection_threshold(p) / np.sqrt(n)
    two_by_chance = -ndtri(1 / max(p, 10)) / np.sqrt(n)
    return float(min(beyond_chance, max(two_by_chance, _LEAST_BOUND)))


@dataclass(eq=False, repr=False)
class Sparse(Debiased):
    """Least squares on the selected columns, debiased."""

    near_threshold: Vector = field(kw_only=True)
    """(p,): how narrowly each column was selected. See `selection.borderline`."""
    clusters: Indices | None = field(kw_only=True)
    joint_factor: float = field(default=1.0, kw_only=True)
    """A factor on the bias variance of undetected effects. See `_JOINT_FACTOR`."""

    @staticmethod
    def pilot(given: Columns, y: Vector, clusters: Indices | None = None) -> tuple[Columns, Vector, Vector]:
        columns = select(given, y, clusters)
        residuals = columns.residual(y)
        if np.linalg.norm(residuals) <= 1e-13 * np.linalg.norm(y):
            residuals[:] = 0.0
        return columns, columns.regress(y), residuals

    def plan(self, parts: Parts, lenient: Mask, table: GatheredColumns | None = None) -> Plan:
        (k, p), n = parts.linear.shape, self.columns.span
        balanced, has_small = _large_entries(parts.entries, parts.size, _LARGE / n, max(most_balanced(n), 1))
        direction, direction_linear = np.zeros((k, len(self.residuals))), np.zeros(k)
        small = np.where(balanced[has_small], 0.0, parts.entries[has_small])
        direction[has_small], direction_linear[has_small], _ = direction_columns(
            self.columns, small, parts.linear[has_small], table
        )
        seen = np.abs(direction @ self.residuals) > _DIRECTION_SEEN * self.noise.scale
        share = np.where(seen, 0.0, _DIRECTION_SLACK)
        cosine = _correlation_bound(n, p)
        programs = Programs(
            parts.linear, balanced, direction, direction_linear, share, parts.size, cosine, refit=True, lenient=lenient
        )
        # The small entries are not balanced. An undetected effect of τσ, on a unit column chosen at random, would
        # leave a squared bias of up to (τσ)² times their mean square.
        bias_variance = np.zeros(k)
        undetected = (_ALWAYS_MISSED + search_df(self.columns, self.near_threshold) * _MISSED_PER_DF) * (
            detection_threshold(p) * self.noise.scale
        ) ** 2
        bias_variance[has_small] = self.joint_factor * undetected / max(p, n) * row_norms(small) ** 2
        non_estimable = parts.non_estimable
        if non_estimable.size and lenient.any():
            # The data say nothing of a constant column's effect, so a large entry on it stays non-estimable.
            varies = self.columns.norm[self.columns.collinear] > 0
            bias_variance[lenient] += self._ambiguity(non_estimable[lenient] * varies)
            trusted = varies | (np.abs(non_estimable) <= np.sqrt(_LARGE / n) * row_norms(parts.slopes)[:, None])
            non_estimable = np.where(lenient[:, None] & trusted, 0.0, non_estimable)
        notes = (_ALONG,) if seen.sum() > _SEEN_BY_CHANCE * has_small.sum() else ()
        return Plan(programs, bias_variance, notes, non_estimable)

    def _ambiguity(self, non_estimable: Matrix) -> Vector:
        """Return the squared bias if each unpenalised column's effect really belongs to the worst of its copies."""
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
        """Refit with the loadings' columns unpenalised: n/4 of them at most, or up to n/2 for as many loadings."""
        span = self.columns.span
        at = involved(
            self.columns, loadings, int(np.clip(len(loadings), most_balanced(span), int(_MOST_FOR_A_TEST * span)))
        )
        columns, near_threshold = self.columns.with_unpenalised(at), self.near_threshold.copy()
        near_threshold[at] = 0.0
        # Many loadings together detect the missed effects that there are, which may be more than the expected number.
        joint_factor = max(_JOINT_FACTOR * len(loadings) / span, 1.0)
        coef, residuals = self.imposed(self.coef + columns.regress(self.residuals)), columns.residual(self.residuals)
        noise = self.renewed_noise(columns, residuals, near_threshold)
        return replace(
            self,
            columns=columns,
            coef=coef,
            residuals=residuals,
            noise=noise,
            near_threshold=near_threshold,
            joint_factor=joint_factor,
        )

    def support(self, free: Debiased) -> Mask:
        return np.isin(np.arange(len(self.coef)), self.columns.unpenalised + self.columns.centred)

    def borderline(self) -> Vector:
        return self.near_threshold

    def renewed_noise(self, columns: Columns, residuals: Vector, near_threshold: Vector) -> Noise:
        return refitted_noise(columns, residuals, self.clusters, search_df(columns, near_threshold))


def _unconstrained(rows: Distinct, problem: Problem) -> Sparse:
    given, y, mean = centred_regression(rows, problem)
    clusters = rows.data.clusters
    columns, coef, residuals = Sparse.pilot(given, y, clusters)
    coef[0] += mean
    sigma = float(np.linalg.norm(residuals) / np.sqrt(columns.df_resid))
    near_threshold = borderline(columns, coef[problem.intercept :], sigma, len(given.unpenalised))
    noise = refitted_noise(columns, residuals, clusters, search_df(columns, near_threshold))
    warnings = sparsity_warnings(columns, residuals, len(given.unpenalised), problem.rows.clustered)
    return Sparse(
        columns, coef, residuals, noise, rows.notes + warnings, near_threshold=near_threshold, clusters=clusters
    )


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
