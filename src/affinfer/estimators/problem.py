"""What an estimator is given.

Throughout, θ is the coefficient vector with the intercept first, if there is one, and has P entries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.rows import Rows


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
    """Least squares and the likelihood then give the point that satisfies these. Its errors must not be used."""

    @property
    def n_absorbed(self) -> int:
        return 0 if self.effects is None else self.effects.n_parameters

    @property
    def n_rows(self) -> int:
        """The number of rows, less that of the fixed effects."""
        return self.rows.n - self.n_absorbed

    def noise_scale(self, df: float, pearson: Callable[[], float]) -> float:
        """Return the root of a likelihood's dispersion, given a way to find Pearson's χ²."""
        if self.least_dispersion is None or df <= 0:
            return 1.0
        return float(np.sqrt(max(pearson() / df, self.least_dispersion)))

    @property
    def n_terms(self) -> int:
        return self.rows.p + self.intercept
