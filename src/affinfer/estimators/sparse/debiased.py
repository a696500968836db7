"""What the sparse methods share: a pilot fit, corrected for each loading by a weighted sum of its residuals."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector, batches
from affinfer.errors import InputError, counted
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Influence, Noise
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.exact_constraints import Restriction
from affinfer.estimators.sparse.loadings import Parts, dense, split, widespread
from affinfer.estimators.sparse.repeated_rows import Distinct
from affinfer.kernels.columns import Columns
from affinfer.kernels.lasso import UNBOUNDED
from affinfer.kernels.lasso_duals import RAISED, GatheredColumns, Programs, shortest
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track

_HIDDEN = 1.0
"""Where w cannot balance collinear columns, none of them selected, an effect of this many standard errors is
allowed for on the one that it misses most. Without it, a loading that separates two copies covers 0.86 and not 0.91."""


def centred_regression(rows: Distinct, problem: Problem) -> tuple[Columns, Vector, float]:
    """Return the columns with the user's unpenalised ones projected out, the weighted and centred y, and its mean."""
    data = rows.data
    columns = Columns.of(data.X, data.weights, problem.intercept, rows.replicates, problem.n_absorbed)
    columns = columns.with_unpenalised(problem.unpenalised)
    if columns.df_resid < 2:
        raise InputError(
            f"{counted(len(data.y), 'row')} leave nothing to estimate the noise from, after the intercept and "
            f"{counted(len(problem.unpenalised), 'unpenalised term')}. Use more rows or fewer such terms."
        )
    mean = data.y[0] + np.average(data.y - data.y[0], weights=data.weights) if problem.intercept else 0.0
    return columns, columns.root_weights * (data.y - mean), float(mean)


@dataclass(frozen=True)
class Plan:
    """How a method would debias some loadings."""

    programs: Programs
    bias_variance: Vector | float = 0.0
    """A variance for the bias that will remain."""
    notes: tuple[str, ...] = ()
    non_estimable: Matrix | None = None
    """Replaces the loadings' non-estimable part, if `bias_variance` accounts for some of it."""


@dataclass(eq=False, repr=False)
class Debiased(ABC):
    """Estimates ηᵀθ by ηᵀθ̂ + wᵀ(y − Xθ̂), for weights w that make Xᵀw close to η.

    They balance the unpenalised columns exactly. Each method sets the slack on the others through `plan`.
    """

    columns: Columns
    coef: Vector
    residuals: Vector
    noise: Noise
    notes: tuple[str, ...] = ()
    restriction: Restriction | None = field(default=None, kw_only=True)
    """The exact constraints that are built into the columns."""

    @staticmethod
    @abstractmethod
    def pilot(given: Columns, y: Vector, clusters: Indices | None = None) -> tuple[Columns, Vector, Vector]:
        """Fit a weighted outcome. Return the columns with any selected ones unpenalised, θ̂ and the residuals."""

    @abstractmethod
    def plan(self, parts: Parts, lenient: Mask, table: GatheredColumns | None = None) -> Plan:
        """Pose the programs for the part of w that is orthogonal to the unpenalised columns.

        `lenient` is as in `debias`, and `table` as in `direction_columns`.
        """

    def unknown(self, eta: Matrix) -> Matrix:
        """Return the part of each loading that the built-in constraints leave for the rows to estimate."""
        return eta if self.restriction is None else self.restriction.loadings(eta)

    def imposed(self, coef: Vector) -> Vector:
        """Return the θ with the same fitted values that satisfies the built-in constraints."""
        return coef if self.restriction is None else self.restriction.imposed(coef)

    def estimate(self, loadings: Loadings) -> Estimates:
        return self.debias(loadings, widespread(self.columns, loadings))

    def debias(self, loadings: Loadings, lenient: Mask) -> Estimates:
        """Estimate the loadings. For `lenient` ones, a method may assume that collinear effects do not cancel."""
        k, (n, p) = len(loadings), self.columns.X.shape
        require_memory(8 * k * n, f"Debiasing {counted(k, 'term')} on {n:,} rows", "Ask for fewer at a time.")
        value, bias_variance = np.empty((2, k))
        weights, non_estimable = np.empty((k, n)), np.empty((k, len(self.columns.collinear) + 1))
        many = 50 * k > p and n * p <= 2**24  # Then a copy of X saves time, and takes 200 MB at most.
        table = GatheredColumns(self.columns, with_gram=loadings.ndim == 2 and p <= 2 * n) if many else None

        def solve(batch: slice) -> tuple[str, ...]:
            eta = dense(loadings[batch], len(self.coef))
            parts = split(self.columns, self.unknown(eta))
            plan = self.plan(parts, lenient[batch], table if self.restriction and loadings.ndim == 1 else None)
            rest, status, conceded = shortest(self.columns, plan.programs, table)
            weights[batch] = parts.weights + rest
            bias_variance[batch] = plan.bias_variance + (_HIDDEN * self.noise.scale * conceded) ** 2
            value[batch] = eta @ self.coef + weights[batch] @ self.residuals
            # The last coordinate stands for any collinearity among penalised columns, which only the solver finds.
            non_estimable[batch, :-1] = parts.non_estimable if plan.non_estimable is None else plan.non_estimable
            non_estimable[batch, -1] = status == UNBOUNDED
            return (*plan.notes, _RAISED) if np.any(status == RAISED) else plan.notes

        work = batches(k, int(np.clip(2**22 // max(p, 1), 16, 128)))
        results: Iterable[tuple[str, ...]] = local_map(solve, work)
        if k * n * p > 2**33:
            results = track(results, "Debiasing", len(work))
        notes = tuple(dict.fromkeys(chain(self.notes if loadings.ndim == 2 else (), *results)))
        return Estimates(
            value,
            weights,
            None,
            non_estimable if non_estimable.any() else None,
            bias_variance if bias_variance.any() else None,
            notes,
        )

    @abstractmethod
    def focused(self, loadings: Loadings) -> "Debiased":
        """See `Estimator.focused`."""

    @abstractmethod
    def support(self, free: "Debiased") -> Mask:
        """Mark the selected terms. `free` is the same method's fit without any built-in constraints."""

    @abstractmethod
    def borderline(self) -> Vector:
        """Weigh each column by how narrowly it was selected, from 0 to 1."""


def direction_columns(
    columns: Columns, directions: Matrix, linear: Matrix, table: GatheredColumns | None = None
) -> tuple[Matrix, Vector, Vector]:
    """Return the column Z·d of each direction d scaled to length 1, its target dᵀb, and the length it had.

    Under a built-in constraint, every coefficient's loading has a small dense part. A `table` multiplies those out
    in single precision, which is enough for them.
    """
    if table is None:
        combined = columns.combine(directions)
    else:
        size = nonzero(row_norms(directions))[:, None]
        combined = columns.residual(size * ((directions / size).astype(np.float32) @ table.single))
    length = row_norms(combined)
    cancelled = length <= 1e-6 * row_norms(directions)
    combined[cancelled], length[cancelled] = 0.0, nonzero(row_norms(directions[cancelled]))
    return combined / length[:, None], np.einsum("ij,ij->i", directions, linear) / length, length


def refitted_noise(columns: Columns, residuals: Vector, clusters: Indices | None, search_df: float = 0.0) -> Noise:
    """Describe the noise from the residuals of least squares, where selection cost `search_df` degrees of freedom."""
    weights, df_resid = columns.root_weights**2, columns.df_resid
    leverage = row_norms(columns.basis.T) ** 2 + columns.centred * weights / weights.sum()
    leverage += (1 - leverage) * search_df / df_resid
    constant = [columns.root_weights / np.linalg.norm(columns.root_weights)] * columns.centred
    unpenalised = None if clusters is None else np.vstack([*constant, columns.basis]).T
    scale = float(np.linalg.norm(residuals) / np.sqrt(df_resid - search_df))
    return Noise(
        scale, df_resid, len(weights) - df_resid, Influence(residuals, leverage, clusters, unpenalised=unpenalised)
    )


_RAISED = "There are too few rows to debias every estimate as closely as usual, so more bias may remain in some."
