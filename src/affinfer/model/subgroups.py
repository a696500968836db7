"""A trial's average effect within each subgroup, and the test that they are all the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix
from affinfer.constraints.api import Constraints
from affinfer.errors import InputError
from affinfer.inference.intervals import Inference
from affinfer.inference.joint import Test, hotelling
from affinfer.inference.marginal import marginals
from affinfer.inputs.design import Design
from affinfer.inputs.names import spelled
from affinfer.kernels.linalg import whitener
from affinfer.model.averages import Means
from affinfer.model.fitted import Fitted
from affinfer.rows import ArrayRows
from affinfer.variance.base import Classical

MOST_SUBGROUPS = 30
"""A column with more values is taken for a measurement, and refused."""


@dataclass(frozen=True)
class Subgroups:
    names: tuple[str, ...]
    members: Matrix
    """Subgroups × rows, of 0 and 1."""

    @classmethod
    def of(cls, column: Any) -> "Subgroups":
        codes, labels = column.factorize(sort=True)
        if not 2 <= len(labels) <= MOST_SUBGROUPS:
            raise InputError(
                f"Subgroups need a column with from 2 to {MOST_SUBGROUPS} values, and {column.name!r} has "
                f"{len(labels):,}. Cut a measurement into bands first."
            )
        names = [*(f"{column.name} = {spelled(label)}" for label in labels), f"{column.name} missing"]
        present = np.unique(codes % len(names))
        return cls(tuple(names[code] for code in present), 1.0 * (present[:, None] == codes % len(names)))

    def added_to(self, design: Design) -> Design:
        """Give each subgroup a level of its own, so that its mean is right even where the formula is not."""
        data, first = design.rows.whole(), int(design.intercept)
        rows = ArrayRows(replace(data, X=np.hstack([data.X, self.members[first:].T])))
        return replace(design, rows=rows, columns=(*design.columns, *(f"[{name}]" for name in self.names[first:])))

    def effects(
        self, design: Design, in_treated: Mask, fits: Sequence[Fitted], level: float
    ) -> tuple[Inference, Test | None]:
        """Return each subgroup's effect, from the arms' fits of the design that has their levels."""
        data = design.rows.whole()
        both = self.members[:, in_treated].any(axis=1) & self.members[:, ~in_treated].any(axis=1)
        known = np.all([_predictable(fit, data.X) for fit in fits], axis=0)
        shares = self.members * known * (1.0 if data.weights is None else data.weights)
        shares[~(both & shares.any(axis=1))] = np.nan
        shares /= shares.sum(axis=1, keepdims=True)
        arms = zip(fits, (in_treated, ~in_treated), strict=True)
        means = [Means.of(fit, data.X, shares, self.members[:, arm]) for fit, arm in arms]
        found = means[0].estimates.minus(means[1].estimates, np.zeros(len(shares)))
        table = found.inference(self.names, level, "two-sided")
        at = np.flatnonzero(np.isfinite(found.std_error) & (found.std_error > 0))
        if len(at) < 2 or not fits[0].estimator.noise.joint:
            return table, None
        root = np.hstack([_root(fit, mean.loadings, at) for fit, mean in zip(fits, means, strict=True)])
        white = whitener(root[1:] - root[0])
        q, each = len(white), np.broadcast_to(found.df, len(shares))[at]
        # As in Welch's analysis of variance, the subgroups whose variance is least well known count most.
        df = (q + 1) / np.sum(1 / each) + q - 1 if np.isfinite(each).any() else np.inf
        statistic = float(np.sum((white @ (found.value[at[1:]] - found.value[at[0]])) ** 2))
        return table, hotelling("equal effects in all the subgroups", statistic, q, float(df))


def _predictable(fit: Fitted, X: Matrix) -> Mask:
    """Mark the rows whose mean the fit identifies. Any variance will do for that, so the cheapest is taken."""
    found = marginals(fit.estimator, Classical(1.0, np.inf), *fit.restrict(fit.layout.at_rows(X)), None, None)
    return ~np.isnan(found.value)


def _root(fit: Fitted, loadings: Matrix, at: Indices) -> Matrix:
    estimates = fit.estimator.estimate(fit.restrict(loadings[at])[0])
    root = fit.variance.reported_root(estimates)
    return root if estimates.bias_variance is None else np.hstack([root, np.diag(np.sqrt(estimates.bias_variance))])


def exact_constraints(fit: Fitted) -> Constraints | None:
    """Return a fit's exact constraints by name, so that they hold in a model with more terms."""
    exact = fit.knowledge.exact
    return None if exact is None else Constraints(exact.A, exact.c, fit.terms, labels=exact.labels)
