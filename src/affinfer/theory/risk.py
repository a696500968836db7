"""The errors of least squares, its projection and the oracle, for Gaussian rows with covariance Σ.

V is an orthonormal basis of the null space of A, P = VVᵀ and d = p − q. Averaged over X, the covariances are

    least-squares   σ² V(VᵀΣV)⁻¹Vᵀ / (n − d − 1)
    projected       σ² PΣ⁻¹P / (n − p − 1)
    oracle          (PββᵀP + (σ² + βᵀΣβ) PΣ⁻¹P) / n
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.api import Constraints
from affinfer.errors import InputError, check_choice
from affinfer.inference.intervals import tail_area
from affinfer.inputs.numbers import as_covariance, as_matrix, as_vector
from affinfer.limits import require_memory
from affinfer.theory.checks import check_count, check_positive

_METHODS = ("least-squares", "projected", "oracle")


@dataclass(frozen=True)
class _Shape:
    """The parts of a covariance matrix M that the formulas use."""

    diagonal: Vector
    prediction: float
    """tr(ΣM)"""

    def plus(self, other: "_Shape", weight: float, other_weight: float) -> "_Shape":
        return _Shape(
            weight * self.diagonal + other_weight * other.diagonal,
            weight * self.prediction + other_weight * other.prediction,
        )


@dataclass(frozen=True, eq=False)
class Setting:
    """A planned regression. Its results are exact, and infinite where the rows are too few.

    Parameters
    ----------
    n, p
        The numbers of rows and of coefficients other than the intercept.
    constraints
        A matrix A or a `Constraints`, or a number q of constraints that bear evenly on all the coefficients.
    design_cov
        Σ; the identity by default. It needs the matrix A.
    sigma
        The standard deviation of the noise.
    beta
        The true coefficients, on which only the oracle's error depends.
    intercept
        Whether one is fitted, which costs one row.
    reference_size
        The rows of the cohort that the constraints are learned from, if they are not exact. The results
        are then for least squares only, and are a large-sample approximation.
    """

    n: int
    p: int
    constraints: Any = 0
    _: KW_ONLY
    design_cov: Any = None
    sigma: float = 1.0
    beta: Any = None
    intercept: bool = False
    reference_size: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.constraints, Constraints):
            object.__setattr__(self, "constraints", self.constraints.A)
        check_count("n", self.n, 2)
        check_count("p", self.p, 1, 10**8)
        check_positive("sigma", self.sigma)
        if self.reference_size is not None:
            check_count("reference_size", self.reference_size, 1)
        if self._counted:
            check_count("The number of constraints", self.constraints, 0, self.p)
            if self.design_cov is not None and 0 < self.constraints < self.p:
                raise InputError("With design_cov, give the constraint matrix: its directions matter.")

    @property
    def q(self) -> int:
        """The number of independent constraints."""
        return int(self.constraints) if self._counted else self.p - self._null_space.shape[1]

    @property
    def unconstrained(self) -> "Setting":
        return replace(self, constraints=0, reference_size=None)

    def variances(self, method: str = "least-squares") -> Vector:
        """Return the variance of each coefficient's estimate."""
        return self._covariance(method).diagonal

    def risk(self, method: str = "least-squares") -> float:
        """Return the expected squared error, E‖β̂ − β‖²."""
        return float(self.variances(method).sum())

    def prediction_risk(self, method: str = "least-squares") -> float:
        """Return E(xᵀ(β̂ − β))² for a new row x. The error in predicting its outcome is σ² more."""
        return self._covariance(method).prediction

    def gain(self, method: str = "least-squares") -> float:
        """Return the risk that the constraints remove."""
        risk = self.risk(method)
        return self.unconstrained.risk(method) - risk if np.isfinite(risk) else np.nan

    def equivalent_rows(self) -> float:
        """Return the rows at which least squares without the constraints would have the same risk."""
        risk = self.risk()
        if not 0 < risk < np.inf:
            return np.inf if risk == 0 else np.nan
        total = float(self.unconstrained._shapes[0].diagonal.sum())
        return self.p + 1 + self.intercept + self.sigma**2 * total / risk

    def interval_lengths(self, level: float = 0.95) -> Vector:
        """Return the expected length of each coefficient's least-squares interval."""
        tail = tail_area(level, "two-sided")
        df = self._spare_rows() + 1
        if df <= 1:
            return self.variances()
        # A variance σ²v/(df − 1) has the standard error σ√(v·χ²_df / (df·χ²_(df+1))), of mean σ√(v/df).
        lengths: Vector = 2 * special.stdtrit(df, 1 - tail) * np.sqrt(self.variances() * (1 - 1 / df))
        return lengths

    def _spare_rows(self) -> float:
        """Return κ = n − d − 1, less κ/(κ + N) for each constraint that was estimated from N rows."""
        spare, size = self.n - self.intercept - (self.p - self.q) - 1, self.reference_size
        if size is None or spare <= 0:
            return spare
        slope = size + self.q - spare
        root = float(np.sqrt(float(slope) ** 2 + 4.0 * spare * size))
        return 2 * spare * size / (root + slope) if slope > 0 else (root - slope) / 2

    def _covariance(self, method: str) -> _Shape:
        check_choice("method", method, _METHODS)
        if self.reference_size is not None and method != "least-squares":
            raise InputError(f"The formula for {method!r} is for exact constraints: leave out reference_size.")
        constrained, projected = self._shapes
        rows, noise = self.n - self.intercept, self.sigma**2
        if method == "oracle":
            signal, free = self._signal()
            return projected.plus(free, (noise + signal) / rows, 1 / rows)
        spare = self._spare_rows() if method == "least-squares" else rows - self.p - 1
        if self.reference_size is not None and spare > 0:
            pooled = noise / (spare + self.reference_size)
            return constrained.plus(self.unconstrained._shapes[0], noise / spare - pooled, pooled)
        if spare <= 0:
            return _Shape(np.where(constrained.diagonal > 1e-20, np.inf, 0.0), np.inf if self.q < self.p else 0)
        return constrained.plus(projected, *((noise / spare, 0) if method == "least-squares" else (0, noise / spare)))

    def _signal(self) -> tuple[float, _Shape]:
        """Return βᵀΣβ and the shape of PββᵀP."""
        if self.beta is None or (self._counted and 0 < self.q < self.p):
            raise InputError("The oracle's error depends on beta and on the constraint matrix: give both.")
        beta = as_vector(self.beta, "beta", self.p)
        free = self._null_space @ (self._null_space.T @ beta)
        return float(beta @ self._cov @ beta), _Shape(free**2, float(free @ self._cov @ free))

    @cached_property
    def _shapes(self) -> tuple[_Shape, _Shape]:
        """V(VᵀΣV)⁻¹Vᵀ and PΣ⁻¹P."""
        d = self.p - self.q
        if self.design_cov is None:
            share = np.full(self.p, d / self.p) if self._counted else np.sum(self._null_space**2, axis=1)
            return _Shape(share, d), _Shape(share, d)
        V, cov = self._null_space, self._cov
        constrained = _whiten(V.T @ cov @ V, V.T)
        projected = _whiten(cov, V) @ V.T
        return (
            _Shape(np.sum(constrained**2, axis=0), d),
            _Shape(np.sum(projected**2, axis=0), float(np.sum((projected @ cov) * projected))),
        )

    @property
    def _counted(self) -> bool:
        return np.ndim(self.constraints) == 0

    @cached_property
    def _cov(self) -> Matrix:
        return np.eye(self.p) if self.design_cov is None else as_covariance(self.design_cov, "design_cov", self.p)

    @cached_property
    def _null_space(self) -> Matrix:
        require_memory(40 * self.p**2, f"A plan for {self.p:,} coefficients", "Give only counts.")
        if self._counted:
            return np.eye(self.p)[:, self.constraints :]
        rows = _row_space(self.constraints, self.p)
        return np.asarray(linalg.qr(rows)[0][:, rows.shape[1] :]) if rows.size else np.eye(self.p)


def _row_space(constraints: Any, p: int) -> Matrix:
    """Return an orthonormal basis, (p, q)."""
    A = as_matrix(constraints, "The constraint matrix")
    if A.shape[1] != p:
        raise InputError(f"The constraint matrix has {A.shape[1]:,} columns, but p is {p:,}.")
    A = A[A.any(axis=1)]
    return linalg.orth(A.T / np.linalg.norm(A, axis=1), rcond=1e-10) if len(A) else np.empty((p, 0))


def _whiten(cov: Matrix, columns: Matrix) -> Matrix:
    """Return L⁻¹·columns, where LLᵀ = cov."""
    try:
        return np.asarray(linalg.solve_triangular(linalg.cholesky(cov, lower=True), columns, lower=True))
    except linalg.LinAlgError as error:
        raise InputError("The design's covariance is singular. Leave out the columns that others imply.") from error


def limiting_risk(aspect: float, constrained_share: float = 0.0, *, sigma: float = 1.0) -> float:
    """Return least squares' risk for Σ = I as n grows, with p/n = `aspect` and q/p = `constrained_share`.

    It is σ²δ/(1 − δ), where δ = (1 − q/p)·p/n.
    """
    check_positive("aspect", aspect)
    check_positive("sigma", sigma)
    if not 0 <= constrained_share <= 1:
        raise InputError(f"constrained_share is q/p, from 0 to 1, not {constrained_share!r}.")
    free = (1 - constrained_share) * aspect
    return sigma**2 * free / (1 - free) if free < 1 else np.inf


def gain_distribution(n: int, p: int, q: int, *, sigma: float = 1.0) -> Any:
    """Return the exact law of the squared error that projecting removes, for Σ = I and Gaussian noise.

    It is σ²·χ²_q / χ²_(n − p + 1), as a frozen SciPy distribution, with mean qσ²/(n − p − 1).
    """
    from scipy.stats import betaprime

    check_count("p", p, 1)
    check_count("n", n, p)
    check_count("q", q, 1, p)
    check_positive("sigma", sigma)
    return betaprime(q / 2, (n - p + 1) / 2, scale=sigma**2)


def gain_weights(X: Any, A: Any) -> Vector:
    """Return the w for which, given X, projecting removes a squared error of σ²/n·Σ wᵢχ²₁; the largest first.

    They are the non-zero eigenvalues of P_A·S⁻¹, with S = XᵀX/n and P_A the projection on the rows of A.
    """
    design = as_matrix(X, "X")
    whitened = _whiten(design.T @ design / len(design), _row_space(A, design.shape[1]))
    return np.asarray(linalg.svdvals(whitened) ** 2)
