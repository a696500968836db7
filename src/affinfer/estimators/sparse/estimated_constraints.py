"""Constraints that cannot be built into a sparse method's rows: estimated ones, above all.

For any γ, ηᵀθ = γᵀc + (η − Aᵀγ)ᵀθ up to the error of c. So a loading is first reduced by the combination of
constraints that should leave the least variance, and what remains is debiased afresh like any other loading.

Subtracting debiased estimates of Aθ instead, as one would under least squares, exploits chance correlations
between their weights. That shrinks an undetected coefficient by about q/n, while claiming a smaller variance.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from affinfer.arrays import Indices, Loadings, Matrix, Vector, batches
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.sparse.debiased import Debiased
from affinfer.estimators.sparse.loadings import ApproximateErrors, dense, involved, most_balanced, split, widespread
from affinfer.estimators.sparse.point_estimate import constrained_change
from affinfer.estimators.update import Gaps, compare
from affinfer.kernels.linalg import nonzero, row_norms, whitener


def bias_variances(estimates: Estimates) -> Vector:
    return np.zeros(len(estimates.value)) if estimates.bias_variance is None else estimates.bias_variance


class _Gain:
    """The γ that removes a loading's non-estimable part, and then minimises its variance under `ApproximateErrors`."""

    def __init__(self, errors: ApproximateErrors, A: Matrix, relative_error: Matrix) -> None:
        self.errors = errors
        root, non_estimable = errors.of(A)
        self.root = np.hstack([root, relative_error])
        sizes = nonzero(row_norms(root))
        left, singular, right = np.linalg.svd(
            non_estimable / sizes[:, None], full_matrices=non_estimable.shape[1] < len(A)
        )
        rank = int(np.sum(singular > 1e-6))
        self.pinning = (right[:rank].T / singular[:rank]) @ (left.T[:rank] / sizes)
        spare = left.T[rank:] / sizes
        self.whitener = whitener(spare @ self.root) @ spare if len(spare) else spare
        self.white = self.whitener @ self.root

    def __call__(self, eta: Matrix) -> Matrix:
        root, non_estimable = self.errors.of(eta)
        pinned = non_estimable @ self.pinning
        seen = root @ self.white[:, : root.shape[1]].T - pinned @ (self.root @ self.white.T)
        gain: Matrix = pinned + seen @ self.whitener
        return gain


class Informed:
    """`base`, combined with the statement that Aθ = c + error_root·ζ for a standard normal ζ.

    An exact equation has a row of zeros in `error_root`.
    """

    def __init__(self, base: Debiased, A: Matrix, c: Vector, error_root: Matrix) -> None:
        columns, unknown = base.columns, base.unknown(A)
        A, c = unknown, c - (A - unknown) @ base.coef
        self.base, self.columns, self.A, self.c, self.error_root = base, columns, A, c, error_root
        self.noise, self.notes = base.noise, base.notes
        # After a perfect fit σ is zero. A floor keeps the constraints' error, in units of σ, finite.
        tiny = 1e-8 * np.max(row_norms(error_root) / nonzero(row_norms(ApproximateErrors(columns, 1.0).of(A)[0])))
        relative_error = error_root / (max(base.noise.scale, tiny) or 1.0)
        self.gain = _Gain(ApproximateErrors(columns.with_unpenalised(self._involved()), 1.0), A, relative_error)
        self.change = constrained_change(columns, base.residuals, A, c - A @ base.coef, relative_error)
        self.coef = base.imposed(base.coef + self.change)

    def _involved(self) -> Indices:
        """Return the columns that the constraints involve most, then those that debiasing these would balance."""
        columns, most = self.columns, most_balanced(self.columns.span)
        heavy = involved(columns, self.A, most)
        if not len(heavy):
            return heavy
        weights = self.base.estimate(heavy + columns.centred).weights
        products = np.abs(columns.unscaled_products(weights))
        met = (products <= 1e-9 * row_norms(weights)[:, None] * columns.norm).any(axis=0)
        return np.append(heavy, np.setdiff1d(np.flatnonzero(met & (columns.length > 0)), heavy)[:most])

    def estimate(self, loadings: Loadings) -> Estimates:
        """Return, for each loading, the reduced estimate if it is the more precise, and else the plain one."""
        alone = self.base.estimate(loadings)
        value, weights, non_estimable, notes = alone.value, alone.weights, alone.non_estimable, alone.notes
        bias_variance = bias_variances(alone)
        outside, plain = np.zeros((len(value), self.error_root.shape[1])), self._variances(alone)
        others = self.columns.collinear
        hidden = self.change[self.columns.centred + others] * nonzero(self.columns.norm[others])
        for part in batches(len(value), max(2**22 // len(self.coef), 64)):
            eta = dense(loadings[part], len(self.coef))
            if loadings.ndim == 2 and hidden.any():  # The rows cannot see what constraints put on collinear columns.
                value[part] += split(self.columns, self.base.unknown(eta)).non_estimable @ hidden
            gain, reduced = self.reduce(eta)
            moved = np.flatnonzero(gain.any(axis=1))
            if not len(moved):
                continue
            other = self.base.debias(reduced[moved], widespread(self.columns, loadings[part])[moved])
            error = gain[moved] @ self.error_root
            better = self._variances(other) + row_norms(error) ** 2 < plain[part][moved]
            better |= ~reduced[moved].any(axis=1) & ~error.any(axis=1)
            rows = part.start + moved[better]
            value[rows] = (other.value + gain[moved] @ self.c)[better]
            weights[rows], outside[rows] = other.weights[better], error[better]
            bias_variance[rows] = bias_variances(other)[better]
            if non_estimable is not None:
                non_estimable[rows] = 0.0
            notes += other.notes
        return Estimates(
            value,
            weights,
            outside if outside.size else None,
            non_estimable,
            bias_variance if bias_variance.any() else None,
            tuple(dict.fromkeys(notes)),
        )

    def _variances(self, estimates: Estimates) -> Vector:
        """Return classical variances, which are infinite for what is not identified."""
        variances = (self.noise.scale * row_norms(estimates.weights)) ** 2
        variances[~estimates.identified] = np.inf
        return variances + bias_variances(estimates)

    def reduce(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """Return γ and η − Aᵀγ, with exact zeros where they are only rounding error."""
        columns = self.columns
        units = 1 / nonzero(np.append([np.linalg.norm(columns.root_weights)] * columns.centred, columns.norm))
        size = row_norms(eta * units)[:, None]
        gain = self.gain(self.base.unknown(eta))
        gain[np.abs(gain) * row_norms(self.A * units) <= 1e-13 * size] = 0.0
        reduced = eta - gain @ self.A
        reduced[row_norms(reduced * units) <= 1e-9 * size[:, 0]] = 0.0
        return gain, reduced

    def informed(self, A: Matrix, c: Vector, error_root: Matrix) -> "Informed":
        errors = block_diag(self.error_root, error_root)
        return Informed(self.base, np.vstack([self.A, A]), np.append(self.c, c), errors)

    def focused(self, loadings: Loadings) -> "Informed":
        base = self.base.focused(loadings)
        return self if base is self.base else type(self)(base, self.A, self.c, self.error_root)


class Subtracted(Informed):
    """For a published regression on a few columns, whose slopes are Aθ with a small entry of A on every other column.

    A reduced loading would be dense, and gain nothing. But the same regression on these rows estimates Aθ with no bias
    at all, so its gap from c is safe to subtract.
    """

    @cached_property
    def _gaps(self) -> Gaps:
        return compare(self.base.estimate(self.A), self.c, self.noise.scale, self.error_root)

    def estimate(self, loadings: Loadings) -> Estimates:
        return self._gaps.update(self.base.estimate(loadings))
