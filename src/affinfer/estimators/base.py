"""The one question that every estimator answers: for these loadings, what are the estimates and their errors?

A loading η stands for the combination ηᵀθ of the coefficients. Every method here is abstract, so that no estimator
inherits an answer that is wrong for it. One that selects no terms gets them all by being a `linear.Linear`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Noise
from affinfer.estimators.update import Gaps


@dataclass(frozen=True)
class OutsideRows:
    """Other studies' statement that Aθ = c + error_root·ζ, for a standard normal ζ."""

    A: Matrix
    c: Vector
    error_root: Matrix
    gaps: Callable[[], Gaps]
    """Compares c with the estimator's own estimate of Aθ."""
    projected: bool
    """Whether A holds the regressions of the fitted rows' own columns on a few of them."""


class Estimator(ABC):
    """A fitted method. It knows no names, prints nothing and pickles."""

    coef: Vector
    """(P,): the point estimate used for prediction. It is finite and satisfies the exact constraints."""
    noise: Noise
    notes: tuple[str, ...]
    """Sentences for the summary."""

    @abstractmethod
    def estimate(self, loadings: Loadings) -> Estimates:
        """Estimate each loading of θ, with the exact constraints imposed."""

    @abstractmethod
    def unconstrained(self) -> "Estimator | None":
        """Return the same method without the exact constraints, or `None` where that does not exist."""

    @abstractmethod
    def pooled(self, outside: OutsideRows) -> "Estimator":
        """Return the estimator that trusts these other studies too."""

    @abstractmethod
    def focused(self, loadings: Loadings) -> "Estimator":
        """Return the estimator for a joint question about these loadings, in which their biases would add up."""

    @property
    @abstractmethod
    def sigma(self) -> float:
        """The standard deviation of the outcome's noise."""

    @property
    @abstractmethod
    def df_resid(self) -> float:
        """The residual degrees of freedom."""


@dataclass(frozen=True)
class BoundedBias:
    """Estimates whose intervals are value ± (bias + t·std_error)."""

    value: Vector
    std_error: Vector
    bias: Vector
    notes: tuple[str, ...] = ()


class SparseEstimator(Estimator):
    """A method that selects terms. Some questions must also know what the selection may have missed."""

    @property
    @abstractmethod
    def support(self) -> Mask:
        """(P,): the terms that were selected."""

    @abstractmethod
    def undetected(self, group: Indices, diagonal: Vector, noise: float, *, unpenalised: bool) -> tuple[float, float]:
        """Return the mean and standard deviation of βᵀMβ over a group's effects that were too weak to select.

        `diagonal` is M's. `noise` is a row's noise variance, times M's typical ratio to a column's variance.
        `unpenalised` says that this estimator was `focused` on the whole group.
        """

    @abstractmethod
    def bounded(
        self, loadings: Matrix, sparsity: int, std_errors: Callable[[Estimates], Vector], t: float
    ) -> BoundedBias:
        """Estimate the loadings for any β with at most `sparsity` penalised entries that are not zero.

        Each gets the form whose interval is shortest at the quantile t.
        """
