"""The noise behind a fit's errors, as a classical or a robust variance needs to know it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.linalg import row_norms
from affinfer.rows import Block, Rows, joined_fields

T = TypeVar("T")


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
    unpenalised: Matrix | None = None
    """(rows, columns): an orthonormal basis of columns that were fitted in full, and are not in `basis`."""
    trials: Matrix | None = None
    """(rows, 3): for a binary outcome, each row's fitted log odds, its share of events and its number of trials."""
    sizes: Vector | None = None
    """(rows,): for a likelihood, each row's information, with which any excess in its variance may grow."""

    @property
    def fitted_basis(self) -> Matrix:
        found = self.unpenalised if self.basis is None else self.basis
        assert found is not None
        return found

    @property
    def search_correction(self) -> Vector | float:
        """The factor that restores each squared residual, where a search for columns has shrunk it beyond leverage."""
        if self.unpenalised is None or self.basis is not None:
            return 1.0
        return np.maximum(1 - row_norms(self.unpenalised) ** 2, 1e-8) / np.maximum(1 - self.leverage, 1e-8)

    def take(self, rows: Mask | Indices) -> "Influence":
        parts: list[Any] = [None if part is None else part[rows] for part in vars(self).values()]
        return Influence(*parts)

    @classmethod
    def joined(cls, blocks: Sequence["Influence"]) -> "Influence":
        return blocks[0] if len(blocks) == 1 else cls(*joined_fields(blocks))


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
    from_constraints: bool = field(default=False, kw_only=True)
    """Whether the rows left no residual, so that `scale` came from their gaps with estimated constraints."""
    sandwich_only: bool = False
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

    def whole(self, rows: Rows, along: Matrix | None = None) -> Influence:
        """Return the influence of all the rows at once, with `along` as in `reduce`."""
        return Influence.joined(self.reduce(rows, _listed, add, along))


def _listed(influence: Influence) -> list[Influence]:
    return [influence]


def _on_influence(summarise: Callable[[Influence], T], influence: Influencer, along: Matrix | None, block: Block) -> T:
    return summarise(influence(block, along))
