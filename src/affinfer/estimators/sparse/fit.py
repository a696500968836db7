"""A sparse method as the rest of the package sees it, with any constraints and other studies taken in."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.estimators.base import BoundedBias, Estimator, OutsideRows, SparseEstimator
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.problem import Equations, Problem
from affinfer.estimators.sparse.debiased import Debiased
from affinfer.estimators.sparse.estimated_constraints import Informed, Subtracted, bias_variances
from affinfer.estimators.sparse.exact_constraints import Restriction, divided
from affinfer.estimators.sparse.repeated_rows import Distinct, distinct
from affinfer.estimators.sparse.selection import detection_threshold
from affinfer.estimators.sparse.stated_sparsity import bounded
from affinfer.estimators.update import classical_root
from affinfer.family import FAMILIES
from affinfer.kernels.linalg import nonzero, row_norms, whitener
from affinfer.parallel import threads_for

_ROWS_PER_EQUATION = 10
"""`Subtracted` shrinks an undetected coefficient by about q/n for q equations, which this keeps under a tenth."""
_OUTSIDE_GROUP = 1.5
"""A quadratic form in an unpenalised group allows for this many effects at the threshold outside the group.

Without it, a group of five in "20 over the threshold" covers 0.88 and not 1.00."""
_MOST_MISSED = 3
"""Any other quadratic form allows for up to this many undetected effects at the threshold.

In "edge of detection", ‖β‖² covers 0.95. With 1 it covers 0.81, and with no limit it is 38% longer for no gain."""
_MIRRORED = 0.5
"""The share of the narrowly selected effects' squares that is taken to lie, unseen, just under the threshold.

Without it, ‖β‖² in "20 over the threshold" covers 0.69 and not 0.92."""


def fit_with(method: Callable[[Distinct, Problem], Debiased], problem: Problem) -> Estimator:
    """Run a method, whose work is some twenty passes over X, and impose any exact constraints."""
    with threads_for(flops=20 * problem.rows.n * problem.rows.p):
        rows = distinct(problem)
        free = base = method(rows, problem)
        if problem.exact is None:
            return SparseFit(free, free, problem)
        built_in, others = divided(problem.exact, problem.intercept, shifts=FAMILIES[problem.family].linear)
        if len(built_in.c):
            restriction = Restriction.of(built_in, rows.data, problem.intercept)
            base = method(replace(rows, data=restriction.rows(rows.data, problem.intercept)), problem)
            base = replace(base, coef=restriction.imposed(base.coef), restriction=restriction)
        inner = Informed(base, others.A, others.c, np.empty((len(others.c), 0))) if len(others.c) else base
        return SparseFit(inner, free, problem)


class SparseFit(SparseEstimator):
    """`inner`, with its estimates of single coefficients moved to the nearest that satisfy the exact constraints.

    Each coefficient is debiased separately, so together they miss Aθ = c by a little. That discrepancy is shared in
    proportion to variance / (1 + t²), so that it falls on the many terms near zero and hardly on a significant one.
    The square of each estimate's move is added to its bias variance.
    """

    def __init__(self, inner: Debiased | Informed, free: Debiased, problem: Problem) -> None:
        """`free` is the fit without any constraints."""
        self.inner, self.free, self.problem = inner, free, problem
        self.debiased = inner.base if isinstance(inner, Informed) else inner
        self.coef, self.noise, self.notes = inner.coef, inner.noise, inner.notes
        self.exact = problem.exact or Equations(np.empty((0, problem.n_terms)), np.empty(0))
        self.involved: Indices = np.flatnonzero(self.exact.A.any(axis=0))

    @cached_property
    def _table(self) -> Estimates:
        """The estimates of the coefficients that appear in the exact constraints, after their move."""
        table, A, c = self.inner.estimate(self.involved), self.exact.A[:, self.involved], self.exact.c
        known = table.identified
        if not known.all():  # A coefficient without an estimate can absorb any discrepancy.
            combinations = null_space((A[:, ~known] / row_norms(A[:, ~known].T)).T, rcond=1e-9).T
            A, c = combinations @ A * known, combinations @ c
        error = row_norms(classical_root(table, self.noise.scale or 1.0)) * known
        shares = error**2 / nonzero(np.hypot(error, table.value))
        if not (A * shares).any():
            return table
        white = whitener(A * shares)
        move = shares * ((white @ (c - A @ table.value)) @ white @ (A * shares))
        return replace(table, value=table.value + move, bias_variance=bias_variances(table) + move**2)

    def estimate(self, loadings: Loadings) -> Estimates:
        if not len(self.involved):
            return self.inner.estimate(loadings)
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

    def pooled(self, outside: OutsideRows) -> Estimator:
        rows = outside.A, outside.c, outside.error_root
        if isinstance(self.inner, Informed):
            return SparseFit(self.inner.informed(*rows), self.free, self.problem)
        few = _ROWS_PER_EQUATION * len(outside.c) <= self.inner.columns.span
        kind = Subtracted if outside.projected and few and self.problem.exact is None else Informed
        return SparseFit(kind(self.inner, *rows), self.free, self.problem)

    def focused(self, loadings: Loadings) -> Estimator:
        inner = self.inner.focused(loadings)
        return self if inner is self.inner else SparseFit(inner, self.free, self.problem)

    def unconstrained(self) -> Estimator:
        return SparseFit(self.free, self.free, replace(self.problem, exact=None))

    @property
    def sigma(self) -> float:
        return self.noise.scale

    @property
    def df_resid(self) -> float:
        return self.debiased.columns.df_resid

    @property
    def support(self) -> Mask:
        return self.debiased.support(self.free)

    def undetected(self, group: Indices, diagonal: Vector, noise: float, *, unpenalised: bool) -> tuple[float, float]:
        p = self.problem.rows.p
        at_threshold = noise * detection_threshold(p, self.df_resid) ** 2 / self.df_resid
        if unpenalised:  # None is missed within the group, but those outside it still leave some bias.
            return 0.0, _OUTSIDE_GROUP * at_threshold
        # The density of the effects is continuous at the threshold, so those just over it imply others just under it.
        borderline = self.debiased.borderline()[group - self.problem.intercept]
        mirrored = _MIRRORED * float(borderline @ (diagonal * self.coef[group] ** 2))
        # Allow for one effect at the threshold, up to one more for the size of the group, and one for each selected.
        count = min(1 + len(group) / p + int(self.support[group].sum()), _MOST_MISSED)
        return mirrored, float(np.hypot(count * at_threshold, mirrored))

    def bounded(
        self, loadings: Matrix, sparsity: int, std_errors: Callable[[Estimates], Vector], t: float
    ) -> BoundedBias:
        return bounded(self.inner, self.problem, loadings, sparsity, std_errors, t)
