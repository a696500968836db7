"""A fit under inequalities: its restricted point, the bounds on each loading, and the χ̄² tests.

The estimator itself knows only the equalities, so its errors stay normal, and every interval is built from those.

The point is the nearest allowed one in the metric of the classical covariance, which is restricted least squares. A
likelihood is then maximised under the inequalities, and a sparse fit moves each term in proportion to its variance. An
interval is extended to hold that point. A loading with no bound, such as one mean in an ordering, keeps its usual
interval, and one-sided and simultaneous intervals are only cut at the bounds.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space

from affinfer.arrays import Loadings, Matrix, Vector
from affinfer.constraints.region import Region
from affinfer.constraints.system import System
from affinfer.errors import InputError, listing
from affinfer.estimators import Method
from affinfer.estimators.base import Estimator
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Linear, Updated
from affinfer.estimators.newton import Likelihood
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Equations, Problem
from affinfer.estimators.update import classical_root, compare
from affinfer.inference.bounded import Bounds
from affinfer.inference.chi_bar import Cone
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.model.layout import Layout
from affinfer.variance.base import Variance


@dataclass(frozen=True)
class Restricted:
    region: Region
    theta: Vector
    """The point for prediction, over all the terms."""
    estimates: Vector
    """The restricted estimates of the terms that the inequalities move. They are `theta`, except in a sparse fit."""
    shift: Vector
    """How far they moved."""
    effects: FixedEffects | None = None
    """A likelihood's fixed effects, which are fitted again at that point."""

    @classmethod
    def of(cls, region: Region, layout: Layout, problem: Problem, method: Method, estimator: Estimator) -> "Restricted":
        inequalities = region.inequalities
        rows = Equations(inequalities.A[:, layout.kept], inequalities.c)
        if not isinstance(estimator.base if isinstance(estimator, Updated) else estimator, Linear):
            theta, estimates, shift = map(layout.expand, _term_by_term(region, layout, problem, estimator, rows))
            return cls(region, theta, estimates, shift)
        table = estimator.estimate(np.arange(len(layout.kept)))
        _require_identified(table.combine(rows.A), inequalities)
        theta = table.nearest(rows, classical_root(table, estimator.noise.scale or 1.0))
        effects = None
        if isinstance(estimator, Likelihood) and not np.array_equal(theta, table.value):
            # That was the maximum of a quadratic approximation. The refit is of the likelihood itself.
            refit = method.fit(replace(problem, inequalities=rows))
            theta, effects = replace(table, value=refit.coef).nearest(rows), refit.noise.effects
        return cls(region, layout.expand(theta), layout.expand(theta), layout.expand(theta - table.value), effects)

    def bounds(self, loadings: Loadings, values: Vector) -> Bounds:
        """Return what the inequalities say of these loadings, whose unrestricted estimates are `values`."""
        if loadings.ndim == 2:
            known = np.nan_to_num(loadings)
            return Bounds(values + known @ self.shift, *self.region.ranges(known))
        positions = np.asarray(loadings, dtype=np.intp)
        bounds, at = Bounds.open(values + self.shift[positions]), np.isin(positions, self.region.involved)
        bounds.estimate[at] = self.estimates[positions[at]]
        bounds.low[at], bounds.high[at] = self.region.ranges(1.0 * (positions[at, None] == np.arange(len(self.theta))))
        return bounds

    @property
    def binding(self) -> list[str]:
        rows = self.region.inequalities
        slack = rows.A @ self.estimates - rows.c
        size = np.abs(rows.A) @ (np.abs(self.estimates) + np.abs(self.shift))
        return [rows.labels[row] for row in np.flatnonzero(slack <= 1e-9 * size)]


def _require_identified(seen: Estimates, inequalities: System) -> None:
    if not seen.identified.all():
        unknown = listing(inequalities.take(np.flatnonzero(~seen.identified)).labels)
        raise InputError(
            f"The data cannot identify {unknown}, and an inequality cannot supply that. Leave it out, or remove "
            "a term that repeats the others."
        )


def _term_by_term(
    region: Region, layout: Layout, problem: Problem, estimator: Estimator, rows: Equations
) -> tuple[Vector, Vector, Vector]:
    """A sparse fit's estimates have no joint likelihood, so each term moves in proportion to its own variance."""
    at = np.searchsorted(layout.kept, region.involved)
    table, rows = estimator.estimate(at), replace(rows, A=rows.A[:, at])
    _require_identified(table.combine(rows.A), region.inequalities)
    root: Matrix = np.diag(nonzero(row_norms(classical_root(table, estimator.noise.scale or 1.0))))
    if problem.exact is not None:
        fixed = problem.exact.A[:, at] @ root
        root = root @ null_space(fixed / row_norms(fixed)[:, None])
    theta, estimates, shift = estimator.coef.copy(), *np.zeros((2, len(estimator.coef)))
    theta[at], estimates[at] = replace(table, value=theta[at]).nearest(rows, root), table.nearest(rows, root)
    shift[at] = estimates[at] - table.value
    if problem.intercept and 0 not in at:  # The fit still passes through the mean row.
        data = problem.rows.whole()
        mean = np.average(data.X[:, at - 1], axis=0, weights=data.weights)
        theta[0], shift[0] = theta[0] - mean @ (theta - estimator.coef)[at], -mean @ shift[at]
    return theta, estimates, shift


def cone_of(
    seen: Estimates, noise: Noise, variance: Variance, inequalities: System, equalities: System | None
) -> Cone | None:
    """`seen` estimates the equalities' left sides and then the inequalities', without imposing either."""
    count = len(equalities or ())
    if not (noise.joint and noise.scale > 0 and seen.finite):
        return None
    gaps = seen.combine(np.arange(count, len(seen.value)))
    gaps, testable = replace(gaps, value=gaps.value - inequalities.c), []
    if equalities is not None:  # Some may only identify the terms, and cannot be tested.
        found = compare(replace(seen.combine(np.arange(count)), bias_variance=None), equalities.c, noise.scale)
        gaps, testable = found.pin(gaps), [found.testable]
    _require_identified(gaps, inequalities)
    stacked = Estimates.stacked([*testable, replace(gaps, non_estimable=None)])
    return Cone.of(stacked, len(stacked.value) - len(inequalities), variance, noise.scale)
