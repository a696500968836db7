"""An estimator's answer: estimates, and their errors as weights on sources of noise that they all share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Loadings, Mask, Matrix, Vector
from affinfer.estimators.problem import Equations
from affinfer.kernels.cone import shortest_move
from affinfer.kernels.linalg import exact_product


@dataclass(frozen=True)
class Estimates:
    """Estimates of k loadings, with errors  weights·ε + outside·ζ + non_estimable·t + (an independent bias).

    All the estimates of one fit share the coordinates of ε, ζ and t. So their joint covariance is a product
    of these matrices, and any linear combination of estimates is the same combination of their rows.
    """

    value: Vector
    """(k,)"""
    weights: Matrix
    """(k, m): ε is the noise in the fit's own rows, as its `Noise` describes it."""
    outside: Matrix | None = None
    """(k, r): ζ is standard normal and independent of ε, such as the error of another study.

    Each update appends its columns, so the studies' errors are the last."""
    non_estimable: Matrix | None = None
    """(k, s): t is wholly unknown, so a loading whose row is not zero is not identified."""
    bias_variance: Vector | None = None
    """(k,): a further variance for each estimate alone, such as one for remaining bias. It may be infinite."""
    notes: tuple[str, ...] = ()
    """Sentences that a reader of these estimates must see."""

    @property
    def identified(self) -> Mask:
        if self.non_estimable is None:
            return np.ones(len(self.value), dtype=bool)
        return ~np.asarray(self.non_estimable.any(axis=1))

    @property
    def finite(self) -> bool:
        """Whether every bias variance is finite."""
        return self.bias_variance is None or bool(np.isfinite(self.bias_variance).all())

    @classmethod
    def stacked(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Join estimates of one fit."""

        def joined(name: str) -> Matrix | None:
            arrays = [getattr(part, name) for part in parts]
            shape = next((array.shape[1:] for array in arrays if array is not None), None)
            if shape is None:
                return None
            sizes = (len(part.value) for part in parts)
            return np.concatenate(
                [np.zeros((k, *shape)) if array is None else array for array, k in zip(arrays, sizes, strict=True)]
            )

        value, weights = (np.concatenate([getattr(part, name) for part in parts]) for name in ("value", "weights"))
        return cls(value, weights, joined("outside"), joined("non_estimable"), joined("bias_variance"))

    def nearest(self, at_least: Equations, root: Matrix | None = None) -> Vector:
        """Return the nearest values with A·values ≥ c, in the metric of the covariance root·rootᵀ, or of `weights`."""
        root, A, c = self.weights if root is None else root, at_least.A, at_least.c
        shortfall = c - A @ self.value
        shortfall[np.abs(shortfall) <= 1e-13 * (np.abs(A) @ np.abs(self.value) + np.abs(c))] = 0.0
        move, binding = shortest_move(exact_product(A, root), shortfall)
        values = self.value + root @ move
        for row in binding[np.count_nonzero(A[binding], axis=1) == 1]:  # A term at its bound is exactly there.
            values[A[row] != 0] = c[row] / A[row].sum() + 0.0
        return values

    def scaled(self, factors: Vector) -> "Estimates":
        """Return each estimate times its factor."""
        outside, non_estimable = (
            None if part is None else part * factors[:, None] for part in (self.outside, self.non_estimable)
        )
        bias_variance = None if self.bias_variance is None else self.bias_variance * factors**2
        return Estimates(
            self.value * factors, self.weights * factors[:, None], outside, non_estimable, bias_variance, self.notes
        )

    def combine(self, loadings: Loadings) -> "Estimates":
        """Return these linear combinations (or positions) of the estimates."""
        if loadings.ndim == 1:
            parts = (self.outside, self.non_estimable, self.bias_variance)
            outside, non_estimable, bias_variance = (None if part is None else part[loadings] for part in parts)
            return Estimates(
                self.value[loadings], self.weights[loadings], outside, non_estimable, bias_variance, self.notes
            )
        L = loadings
        return Estimates(
            L @ self.value,
            exact_product(L, self.weights),
            None if self.outside is None else exact_product(L, self.outside),
            None if self.non_estimable is None else exact_product(L, self.non_estimable, tolerance=1e-8),
            None if self.bias_variance is None else (L**2 * np.where(L != 0, self.bias_variance, 0.0)).sum(axis=1),
            self.notes,
        )
