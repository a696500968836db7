"""Guo, Cai and Cai's estimator as published: the scaled lasso, debiased along a projection direction.

On standardised columns, w = Xû/n for  û = argmin uᵀSu  with  ‖Su − η‖∞ ≤ λ‖η‖₂  and  |ηᵀSu − ‖η‖₂²| ≤ λ‖η‖₂².
"""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.estimators.base import Estimator, Problem
from affinfer.estimators.penalised.constrained import fit_with
from affinfer.estimators.penalised.debiased import Debiased, Plan, own_columns, prepare, refitted_noise
from affinfer.estimators.penalised.loadings import Parts
from affinfer.estimators.penalised.repeats import Distinct
from affinfer.estimators.penalised.selection import Lasso, quantile_level
from affinfer.kernels.columns import Columns
from affinfer.kernels.lasso_duals import Programs, Table
from affinfer.kernels.linalg import nonzero, row_norms


class Hits(Debiased):
    """The scaled lasso, debiased."""

    @staticmethod
    def pilot(given: Columns, y: Vector, clusters: Indices | None = None) -> tuple[Columns, Vector, Vector]:
        slopes = np.zeros(len(given.length))
        lasso = Lasso(given, given.residual(y))
        lasso.scaled(quantile_level(len(slopes)))
        slopes[lasso.members] = lasso.coef * given.scaling[lasso.members]
        return given, given.regress(y - (given.overlap @ slopes) @ given.basis) + given.theta(slopes), lasso.residual

    def plan(self, parts: Parts, lenient: Mask, table: Table | None = None) -> Plan:
        p, norms = parts.linear.shape[1], row_norms(parts.linear)
        own, own_linear, length = own_columns(self.columns, parts.linear, parts.linear, table)
        n = len(self.residuals) - self.columns.replicates
        slack = min(np.sqrt(np.log(max(p, 2)) / n), 0.5) * norms
        tight = np.zeros(parts.linear.shape, dtype=bool)
        return Plan(Programs(parts.linear, tight, own, own_linear, nonzero(norms) / length, slack))


def _unconstrained(rows: Distinct, problem: Problem) -> Hits:
    given, y, mean = prepare(rows, problem)
    columns, coef, residuals = Hits.pilot(given, y)
    coef[0] += mean
    noise = replace(refitted_noise(columns, residuals, rows.data.clusters), df=np.inf)
    return Hits(columns, coef, residuals, noise, rows.notes)


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
