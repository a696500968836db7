"""The one question that every estimator answers: for these loadings, what are the estimates and their errors?

Throughout, θ is the coefficient vector with the intercept first, if there is one, and has P entries.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.kernels.cone import shortest_move
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.linalg import exact_product, row_norms
from affinfer.rows import Block, Rows

T = TypeVar("T")


@dataclass(frozen=True)
class Equations:
    """Aθ = c, or as inequalities, Aθ ≥ c."""

    A: Matrix
    """(q, P)"""
    c: Vector
    """(q,)"""


@dataclass(frozen=True)
class Problem:
    """Checked input for an estimator. Constant columns beside an intercept have been set aside."""

    rows: Rows
    intercept: bool = True
    exact: Equations | None = None
    """At least one linearly independent constraint, which the estimator must impose."""
    unpenalised: Indices = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """Columns of X that a sparse method must never shrink."""
    family: str = "gaussian"
    design_cov: Matrix | None = None
    """(p, p), symmetric and positive semi-definite."""
    degree: int | None = None
    spectrum: tuple[float, float] | None = None
    seed: int = 0
    effects: FixedEffects | None = None
    """Absorbed fixed effects. A linear model's rows have had them projected out already."""
    least_dispersion: float | None = None
    """Lets the variance be any multiple of the family's, from this one up. By default it is the family's own."""
    inequalities: Equations | None = None
    """Least squares and the likelihood hold their point to these. Its errors then mean nothing."""

    @property
    def n_absorbed(self) -> int:
        return 0 if self.effects is None else self.effects.n_parameters

    @property
    def n_rows(self) -> int:
        """The rows that the fixed effects leave."""
        return self.rows.n - self.n_absorbed

    def noise_scale(self, df: float, pearson: Callable[[], float]) -> float:
        """Return the root of a likelihood's dispersion, given a way to find Pearson's χ²."""
        if self.least_dispersion is None or df <= 0:
            return 1.0
        return float(np.sqrt(max(pearson() / df, self.least_dispersion)))

    @property
    def n_terms(self) -> int:
        return self.rows.p + self.intercept


@dataclass(frozen=True)
class Estimates:
    """Estimates of k loadings, with errors  weights·ε + outside·ζ + drift·t + (an independent allowance).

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
    drift: Matrix | None = None
    """(k, s): t is wholly unknown, so a loading whose row is not zero is not identified."""
    allowance: Vector | None = None
    """(k,): a further variance for each estimate alone, such as one for remaining bias. It may be infinite."""
    notes: tuple[str, ...] = ()
    """Sentences that a reader of these estimates must see."""

    @property
    def identified(self) -> Mask:
        if self.drift is None:
            return np.ones(len(self.value), dtype=bool)
        return ~np.asarray(self.drift.any(axis=1))

    @property
    def bounded(self) -> bool:
        return self.allowance is None or bool(np.isfinite(self.allowance).all())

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
        return cls(value, weights, joined("outside"), joined("drift"), joined("allowance"))

    def nearest(self, at_least: Equations, root: Matrix | None = None) -> Vector:
        """Return the nearest values with A·values ≥ c, in the metric of the covariance root·rootᵀ, or of `weights`."""
        root, A, c = self.weights if root is None else root, at_least.A, at_least.c
        short = c - A @ self.value
        short[np.abs(short) <= 1e-13 * (np.abs(A) @ np.abs(self.value) + np.abs(c))] = 0.0
        move, binding = shortest_move(exact_product(A, root), short)
        values = self.value + root @ move
        for row in binding[np.count_nonzero(A[binding], axis=1) == 1]:  # A term at its bound is exactly there.
            values[A[row] != 0] = c[row] / A[row].sum() + 0.0
        return values

    def scaled(self, factors: Vector) -> "Estimates":
        """Return each estimate times its factor."""
        outside, drift = (None if part is None else part * factors[:, None] for part in (self.outside, self.drift))
        allowance = None if self.allowance is None else self.allowance * factors**2
        return Estimates(self.value * factors, self.weights * factors[:, None], outside, drift, allowance, self.notes)

    def combine(self, loadings: Loadings) -> "Estimates":
        """Return these linear combinations (or positions) of the estimates."""
        if loadings.ndim == 1:
            parts = (self.outside, self.drift, self.allowance)
            outside, drift, allowance = (None if part is None else part[loadings] for part in parts)
            return Estimates(self.value[loadings], self.weights[loadings], outside, drift, allowance, self.notes)
        L = loadings
        return Estimates(
            L @ self.value,
            exact_product(L, self.weights),
            None if self.outside is None else exact_product(L, self.outside),
            None if self.drift is None else exact_product(L, self.drift, tolerance=1e-8),
            None if self.allowance is None else (L**2 * np.where(L != 0, self.allowance, 0.0)).sum(axis=1),
            self.notes,
        )


@dataclass(frozen=True)
class Influence:
    """What a sandwich variance needs to know about some rows."""

    residuals: Vector
    """(rows,): in the units of ε, so already multiplied by the root of any weights."""
    leverage: Vector
    """(rows,)"""
    clusters: Indices | None = None
    basis: Matrix | None = None
    """(rows, m): ε = basisᵀ·(the rows' noise). `None` where ε is the rows' noise itself (m = n)."""
    held: Matrix | None = None
    """(rows, columns): an orthonormal basis of columns that were fitted in full, and are not in `basis`."""
    trials: Matrix | None = None
    """(rows, 3): for a binary outcome, each row's fitted log odds, outcome and count."""
    sizes: Vector | None = None
    """(rows,): for a likelihood, each row's information, with which any excess in its variance may grow."""

    @property
    def fitted_basis(self) -> Matrix:
        found = self.held if self.basis is None else self.basis
        assert found is not None
        return found

    @property
    def inflation(self) -> Vector | float:
        """The factor by which a search for columns has shrunk each squared residual, beyond their own leverage."""
        if self.held is None or self.basis is not None:
            return 1.0
        return np.maximum(1 - row_norms(self.held) ** 2, 1e-8) / np.maximum(1 - self.leverage, 1e-8)

    def take(self, rows: Mask | Indices) -> "Influence":
        parts: list[Any] = [None if part is None else part[rows] for part in vars(self).values()]
        return Influence(*parts)

    @classmethod
    def joined(cls, blocks: Sequence["Influence"]) -> "Influence":
        columns = zip(*(vars(block).values() for block in blocks), strict=True)
        parts: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return blocks[0] if len(blocks) == 1 else cls(*parts)


Influencer = Callable[[Block, Matrix | None], Influence]
"""Gives a block's influence. Given weights on ε, its basis is that of their errors, and it may omit leverages."""


@dataclass(frozen=True)
class Noise:
    """The distribution of ε: classically, uncorrelated with standard deviation `scale`."""

    scale: float
    df: float
    """The degrees of freedom of `scale`; infinite where it is known, which gives normal intervals."""
    n_fitted: int
    """The number of free parameters behind the residuals, for small-sample corrections."""
    influence: Influence | Influencer | None = None
    """For robust variances: that of all rows, or a picklable function that gives it, with a basis, by block."""
    working: bool = False
    """The classical covariance is only good for weighing constraints, and intervals always use the sandwich."""
    joint: bool = True
    """`False` where each estimate's variance can be trusted, but not the covariances between them."""
    effects: FixedEffects | None = None
    """Fixed effects that were fitted too. `n_fitted` counts them, but `influence` leaves their leverage out."""
    dispersed: bool = False
    """Whether `scale` is the root of a likelihood's estimated dispersion. `influence` then has `sizes`."""

    def reduce(
        self, rows: Rows, summarise: Callable[[Influence], T], merge: Callable[[T, T], T], along: Matrix | None = None
    ) -> T:
        """Summarise the rows' influence by block: on ε, or on the estimates whose weights are `along`."""
        influence = self.influence
        assert influence is not None
        if not isinstance(influence, Influence):
            return rows.reduce(partial(_on_influence, summarise, influence, along), merge)
        if along is not None:
            influence = replace(influence, basis=along.T if influence.basis is None else influence.basis @ along.T)
        return summarise(influence)

    def whole(self, rows: Rows) -> Influence:
        """Return the influence of all the rows at once."""
        return Influence.joined(self.reduce(rows, _listed, add))


def _listed(influence: Influence) -> list[Influence]:
    return [influence]


def _on_influence(summarise: Callable[[Influence], T], influence: Influencer, along: Matrix | None, block: Block) -> T:
    return summarise(influence(block, along))


class Estimator(ABC):
    """A fitted method. It knows no names, prints nothing and pickles."""

    coef: Vector
    """(P,): the point estimate used for prediction. It is finite and satisfies the exact constraints."""
    noise: Noise
    notes: tuple[str, ...] = ()
    """Sentences for the summary."""

    @abstractmethod
    def estimate(self, loadings: Loadings) -> Estimates:
        """Estimate each loading of θ, with the exact constraints imposed."""

    def unconstrained(self) -> "Estimator | None":
        """Return the same method without the exact constraints, or `None` where that does not exist."""
        return None

    def informed(self, A: Matrix, c: Vector, error_root: Matrix, *, projected: bool = False) -> "Estimator | None":
        """Return this estimator, told that Aθ = c + error_root·ζ, if it has a better way than the linear update.

        `projected` says that A holds the regressions of these very rows' columns on a few of them.
        """
        return None

    def focused(self, loadings: Loadings) -> "Estimator":
        """Return the estimator for a joint question about these loadings, in which their biases would add up."""
        return self

    def coef_error(self, noise: Vector) -> Vector:
        """Return the error that this value of ε makes in `coef`, so that outside knowledge can correct it."""
        return np.zeros_like(self.coef)

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's noise."""
        return self.noise.scale

    @property
    def df_resid(self) -> float:
        return self.noise.df


@dataclass
class Linear(Estimator):
    """An estimator whose answer for a loading is that combination of its answers for the coefficients."""

    coefficients: Estimates
    noise: Noise
    without_constraints: Callable[[], Estimator | None] | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.coef = self.coefficients.value

    def estimate(self, loadings: Loadings) -> Estimates:
        return self.coefficients.combine(loadings)

    def unconstrained(self) -> Estimator | None:
        return None if self.without_constraints is None else self.without_constraints()
