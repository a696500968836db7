"""A sparse method under exact constraints, whose table of coefficients satisfies them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from affinfer.arrays import Indices, Loadings, Matrix, Vector
from affinfer.estimators.base import Equations, Estimates, Estimator, Problem
from affinfer.estimators.penalised.debiased import Debiased
from affinfer.estimators.penalised.informed import Informed, allowances
from affinfer.estimators.penalised.repeats import Distinct, distinct
from affinfer.estimators.penalised.restriction import Restriction, divided
from affinfer.estimators.update import classical_root
from affinfer.kernels.linalg import nonzero, row_norms, whitener
from affinfer.parallel import threads_for


def fit_with(method: Callable[[Distinct, Problem], Debiased], problem: Problem) -> Estimator:
    """Run a method, whose work is some twenty passes over X, and impose any exact constraints."""
    with threads_for(flops=20 * problem.rows.n * problem.rows.p):
        rows = distinct(problem)
        free = base = method(rows, problem)
        if problem.exact is None:
            return free
        built_in, others = divided(problem.exact, problem.intercept, shifts=problem.family == "gaussian")
        if len(built_in.c):
            restriction = Restriction.of(built_in, rows.data, problem.intercept)
            base = method(replace(rows, data=restriction.rows(rows.data, problem.intercept)), problem)
            base = replace(base, coef=restriction.imposed(base.coef), restriction=restriction)
        inner = base.informed(others.A, others.c, np.empty((len(others.c), 0))) if len(others.c) else base
        return Constrained(inner, problem.exact, free)


class Constrained(Estimator):
    """`inner`, with its estimates of single coefficients moved to the nearest that satisfy the constraints.

    Each is debiased for itself, so together they miss by a little. The gap is shared in proportion to
    variance / (1 + t²), so that it falls on the many terms near zero and hardly on a finding. Each one's move is
    allowed for, like a bias.
    """

    def __init__(self, inner: Debiased | Informed, exact: Equations, free: Debiased) -> None:
        self.inner, self.exact, self.free = inner, exact, free
        self.coef, self.noise, self.notes = inner.coef, inner.noise, inner.notes
        self.involved: Indices = np.flatnonzero(exact.A.any(axis=0))

    @cached_property
    def _table(self) -> Estimates:
        """The involved coefficients."""
        table, A, c = self.inner.estimate(self.involved), self.exact.A[:, self.involved], self.exact.c
        known = table.identified
        if not known.all():  # A coefficient without an estimate can take up any gap.
            combinations = null_space((A[:, ~known] / row_norms(A[:, ~known].T)).T, rcond=1e-9).T
            A, c = combinations @ A * known, combinations @ c
        error = row_norms(classical_root(table, self.noise.scale or 1.0)) * known
        shares = error**2 / nonzero(np.hypot(error, table.value))
        if not (A * shares).any():
            return table
        white = whitener(A * shares)
        move = shares * ((white @ (c - A @ table.value)) @ white @ (A * shares))
        return replace(table, value=table.value + move, allowance=allowances(table) + move**2)

    def estimate(self, loadings: Loadings) -> Estimates:
        terms, sizes = loadings, np.ones(len(loadings))
        if loadings.ndim == 2:
            terms = np.where(np.count_nonzero(loadings, axis=1) == 1, np.abs(loadings).argmax(axis=1), -1)
            sizes = loadings.sum(axis=1)
        listed = np.isin(terms, self.involved)
        if not listed.any():
            return self.inner.estimate(loadings)
        parts = [self._table.combine(np.searchsorted(self.involved, terms[listed]))]
        if loadings.ndim == 2:
            parts = [replace(parts[0].scaled(sizes[listed]), notes=(*self.notes, *parts[0].notes))]
        if not listed.all():
            parts.append(self.inner.estimate(loadings[~listed]))
        notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
        order = np.argsort(np.argsort(~listed, kind="stable"))
        return replace(Estimates.stacked(parts).combine(order), notes=notes)

    def informed(self, A: Matrix, c: Vector, error_root: Matrix, *, projected: bool = False) -> Estimator:
        return Constrained(self.inner.informed(A, c, error_root), self.exact, self.free)

    def focused(self, loadings: Loadings) -> Estimator:
        inner = self.inner.focused(loadings)
        return self if inner is self.inner else Constrained(inner, self.exact, self.free)

    def unconstrained(self) -> Estimator:
        return self.free

    @property
    def df_resid(self) -> float:
        return self.inner.df_resid
