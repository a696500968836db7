"""Guo, Cai and Cai's estimator as published: the scaled lasso, debiased along a projection direction.

On standardised columns, w = Xû/n for  û = argmin uᵀSu  with  ‖Su − η‖∞ ≤ λ‖η‖₂  and  |ηᵀSu − ‖η‖₂²| ≤ λ‖η‖₂².
"""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Vector
from affinfer.estimators.base import Estimator
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.debiased import Debiased, Plan, centred_regression, direction_columns, refitted_noise
from affinfer.estimators.sparse.fit import fit_with
from affinfer.estimators.sparse.loadings import Parts
from affinfer.estimators.sparse.repeated_rows import Distinct
from affinfer.estimators.sparse.selection import Lasso, quantile_level
from affinfer.kernels.columns import Columns
from affinfer.kernels.lasso_duals import GatheredColumns, Programs
from affinfer.kernels.linalg import nonzero, row_norms

_MOST_SLACK = 0.5
"""λ = √(log p / n) is kept under this, since w vanishes as λ nears 1. It binds only where n < 4 log p.

Without it, the non-zero coefficient in "12 rows" covers 0.08 and not 0.57."""


class Hits(Debiased):
    """The scaled lasso, debiased."""

    @staticmethod
    def pilot(given: Columns, y: Vector, clusters: Indices | None = None) -> tuple[Columns, Vector, Vector]:
        slopes = np.zeros(len(given.length))
        lasso = Lasso(given, given.residual(y))
        lasso.scaled(quantile_level(len(slopes)))
        slopes[lasso.members] = lasso.coef * given.scaling[lasso.members]
        return given, given.regress(y - (given.overlap @ slopes) @ given.basis) + given.theta(slopes), lasso.residual

    def focused(self, loadings: Loadings) -> "Hits":
        return self

    def support(self, free: Debiased) -> Mask:
        """Built-in constraints move every coefficient a little, so the lasso's zeros show only without them."""
        return np.asarray(free.coef != 0)

    def borderline(self) -> Vector:
        return np.zeros(len(self.columns.length))

    def plan(self, parts: Parts, lenient: Mask, table: GatheredColumns | None = None) -> Plan:
        p, norms = parts.linear.shape[1], row_norms(parts.linear)
        direction, direction_linear, length = direction_columns(self.columns, parts.linear, parts.linear, table)
        n = len(self.residuals) - self.columns.replicates
        slack = min(np.sqrt(np.log(max(p, 2)) / n), _MOST_SLACK) * norms
        balanced = np.zeros(parts.linear.shape, dtype=bool)
        return Plan(Programs(parts.linear, balanced, direction, direction_linear, nonzero(norms) / length, slack))


def _unconstrained(rows: Distinct, problem: Problem) -> Hits:
    given, y, mean = centred_regression(rows, problem)
    columns, coef, residuals = Hits.pilot(given, y)
    coef[0] += mean
    noise = replace(refitted_noise(columns, residuals, rows.data.clusters), df=np.inf)
    return Hits(columns, coef, residuals, noise, rows.notes)


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
