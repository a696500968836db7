"""Variances for rows that depend on each other if they share either of two clusters, such as a firm or a year.

With V₁ and V₂ clustered each way, and V₁₂ by their intersections, it is V₁ + V₂ − V₁₂ (Cameron, Gelbach and Miller,
2011). That difference can be too small or even negative, so the cautious form is V₁₂ + (V₁ − V₁₂)₊ + (V₂ − V₁₂)₊,
which is never below either one-way variance.

The plain form has one degree of freedom less than the smaller number of clusters, and where it is negative the larger
of V₁ and V₂ is used. A sparse fit's joint tests use V₁ + V₂.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import counted
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Influence, Noise
from affinfer.kernels.groups import is_nested, side
from affinfer.kernels.linalg import covariance_root, nonzero, row_norms
from affinfer.rows import Block, Mapped, Rows
from affinfer.variance.absorbed import for_clusters
from affinfer.variance.base import Variance
from affinfer.variance.clustered import Clustered


class TwoWay(Variance):
    clustered, assumes = True, "rows that share neither cluster are independent"
    _root: Matrix | None = None

    def __init__(self, noise: Noise, rows: Rows, kind: str, *, cautious: bool) -> None:
        # Each term of HC1 has its own small-sample factor, as in Stata; but beside fixed effects, one as in fixest.
        as_fixest = kind == "HC1" and noise.effects is not None
        each_kind = "HC0" if as_fixest else kind
        self.ways = [_one_way(noise, rows, which, each_kind, cautious) for which in (0, 1)]
        each_kind = "HC0" if cautious else each_kind
        self.both = Clustered(for_clusters(noise, rows, each_kind), rows, each_kind, cautious=False)
        first, second = (int(way.n_units or 0) for way in self.ways)
        self.n_units, self.df = min(first, second), min(way.df for way in self.ways)
        self.factor = _fixest_factor(noise, rows, self.n_units) if as_fixest else 1.0
        self.cautious, self.df_varies = cautious, self.ways[0].df_varies
        self.name = f"two-way {'CR2' if self.df_varies else kind}, over {first:,} and {counted(second, 'cluster')}"
        self.tails = self._tails if any(way.tails for way in self.ways) else None

    def _tails(self, estimates: Estimates) -> Vector:
        return next(way.tails for way in self.ways if way.tails)(estimates)

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, float | Vector]:
        (first, df), (second, other_df) = (way.sampling_errors(weights) for way in self.ways)
        both = row_norms(self.both.sampling_root(weights)) ** 2
        variance = first + second - both
        at_least_each = np.maximum(first, both) + np.maximum(second, both) - both
        variance = at_least_each if self.cautious else np.where(variance > 0, variance, np.maximum(first, second))
        if not self.df_varies:
            return self.factor * variance, self.df
        # Satterthwaite's rule, so that a clustering which adds little to the variance costs few degrees of freedom.
        inverse_df = (first / nonzero(variance)) ** 2 / df + (second / nonzero(variance)) ** 2 / other_df
        return variance, np.clip(1 / nonzero(inverse_df), np.minimum(np.minimum(df, other_df), self.df), self.df)

    def sampling_root(self, weights: Matrix) -> Matrix:
        if self.both.on_rows:  # A difference of n × n matrices has no cheap root. The sum errs on the safe side.
            return float(np.sqrt(self.factor)) * np.hstack([way.sampling_root(weights) for way in self.ways])
        if self._root is None:
            self._root = self._noise_root(np.eye(weights.shape[1]))
        return weights @ self._root

    def _noise_root(self, identity: Matrix) -> Matrix:
        roots = (part.sampling_root(identity) for part in (*self.ways, self.both))
        first, second, both = (root @ root.T for root in roots)
        if self.cautious:
            return covariance_root(both + _positive_part(first - both) + _positive_part(second - both))
        return covariance_root(self.factor * _positive_part(first + second - both))

    def joint_df(self, weights: Matrix) -> float:
        return min(way.joint_df(weights) for way in self.ways)


def _one_way(noise: Noise, rows: Rows, which: int, kind: str, cautious: bool) -> Clustered:
    rows = Mapped(rows, partial(_relabelled, which))
    if isinstance(influence := noise.influence, Influence) and influence.clusters is not None:
        noise = replace(noise, influence=replace(influence, clusters=side(influence.clusters, which)))
    return Clustered(for_clusters(noise, rows, kind), rows, kind, cautious=cautious)


def _relabelled(which: int, block: Block) -> Block:
    assert block.clusters is not None
    return replace(block, clusters=side(block.clusters, which))


def _fixest_factor(noise: Noise, rows: Rows, fewest: int) -> float:
    effects, pairs = noise.effects, rows.whole().clusters
    assert effects is not None and pairs is not None
    nested = (any(is_nested(codes, side(pairs, which)) for which in (0, 1)) for codes in effects.codes)
    n_counted = noise.n_fitted - sum(size - 1 for size, inside in zip(effects.sizes, nested, strict=True) if inside)
    return fewest / (fewest - 1) * (rows.n - 1) / (rows.n - n_counted)


def _positive_part(matrix: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, 0) @ vectors.T)
