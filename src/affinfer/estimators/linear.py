"""Estimators that select no terms, and whose point for prediction is their own estimate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Loadings, Vector
from affinfer.estimators.base import Estimator, OutsideRows
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Noise
from affinfer.estimators.update import Gaps, classical_root


class Unbiased(Estimator):
    """An estimator whose errors have a mean of zero, with ε in the outcome's own units.

    It has no biases to add up in a joint question, and the mixed estimator is the best way to pool it.
    """

    def pooled(self, outside: OutsideRows) -> Estimator:
        gaps = outside.gaps()
        table = gaps.pin(self.estimate(np.arange(len(self.coef))))
        shift = classical_root(gaps.testable, gaps.scale).T @ gaps.testable.value
        root = classical_root(table, gaps.scale)
        return Updated(self, gaps, table.value - root @ shift[: root.shape[1]])

    def focused(self, loadings: Loadings) -> Estimator:
        return self

    @property
    def sigma(self) -> float:
        return self.noise.scale

    @property
    def df_resid(self) -> float:
        return self.noise.df


@dataclass
class Linear(Unbiased):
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


class Updated(Unbiased):
    """An estimator that has been pooled with other studies by the mixed estimator of `update`."""

    def __init__(self, base: Estimator, gaps: Gaps, coef: Vector) -> None:
        self.base, self.gaps, self.coef = base, gaps, coef
        self.noise, self.notes = base.noise, base.notes

    def estimate(self, loadings: Loadings) -> Estimates:
        return self.gaps.update(self.base.estimate(loadings))

    def unconstrained(self) -> Estimator | None:
        return self.base.unconstrained()

    @property
    def sigma(self) -> float:
        return self.base.sigma

    @property
    def df_resid(self) -> float:
        return self.base.df_resid
