"""Least squares under exact constraints.

The constraints are solved for q of the coefficients and substituted into the regression, which leaves an
ordinary one on the other d = P − q. So only d need be less than n, and rank is judged on the data and the
constraints together. Columns are centred first, which moves the intercept to the mean of the data.

The result is β₀ + V(VᵀXᵀXV)⁻¹VᵀXᵀ(y − Xβ₀), for any β₀ that satisfies the constraints and any basis V of A's null
space. Its classical t intervals, on n − d degrees of freedom, are exact for Gaussian noise.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Linear
from affinfer.estimators.noise import Influence, Noise
from affinfer.estimators.problem import Problem
from affinfer.kernels.linalg import (
    Elimination,
    compress,
    eliminate,
    exact_product,
    factoring,
    nonzero,
    row_norms,
    staircase_product,
)
from affinfer.kernels.moments import centred_columns
from affinfer.kernels.regression import COLLINEAR, Factor, factor_columns, factor_gram
from affinfer.limits import require_memory
from affinfer.parallel import threads_for
from affinfer.rows import Block


def fit(problem: Problem) -> Linear:
    """Fit by least squares. With no residual degrees of freedom, the noise's scale is NaN."""
    rows, size = problem.rows, problem.n_terms
    require_memory(64 * size**2, f"Least squares on {size:,} terms", "Use fewer terms, or method='sparse'.")
    with threads_for(flops=(rows.n + size) * size**2):
        regression = _Centred(problem)
        factor = regression.factor()
    with factoring(size):
        coefficients = regression.coefficients(factor)
    if problem.inequalities is not None:
        coefficients = replace(coefficients, value=coefficients.nearest(problem.inequalities))
    df = problem.n_rows - factor.rank
    sigma = float(np.sqrt(factor.rss / df)) if df > 0 else np.nan
    influence = partial(_influence, coefficients, problem.intercept)
    perfect = df > 0 and np.sqrt(factor.rss) <= 1e-13 * regression.length[-1]
    return Linear(
        coefficients,
        Noise(sigma, df, factor.rank + problem.n_absorbed, influence),
        None if problem.exact is None else partial(_without_constraints, problem),
        ("The fit is perfect: its standard errors and p-values show only rounding error.",) if perfect else (),
    )


def _without_constraints(problem: Problem) -> Linear | None:
    free = fit(replace(problem, exact=None))
    return free if free.df_resid > 0 else None


class _Centred:
    """The regression on the columns [1, X − centre, y − centre]; without an intercept, on [X, y]."""

    def __init__(self, problem: Problem) -> None:
        self.rows, self.intercept = problem.rows, problem.intercept
        moments = self.rows.moments
        squares = moments.gram.diagonal() + moments.total * moments.mean**2
        if self.intercept:
            self.centre = moments.mean
            self.gram = np.zeros((problem.n_terms + 1,) * 2)
            self.gram[0, 0], self.gram[1:, 1:] = moments.total, moments.gram
            squares = np.append(moments.total, squares)
        else:
            self.centre = np.zeros_like(moments.mean)
            self.gram = moments.gram + np.outer(moments.total * moments.mean, moments.mean)
        self.length = nonzero(np.sqrt(squares))
        # What centring leaves of a constant column is rounding error, which must not be scaled up.
        constant = np.flatnonzero(self.gram.diagonal() <= (1e-14 * self.length) ** 2)
        self.gram[constant] = self.gram[:, constant] = 0.0
        self.centred_length = np.maximum(np.sqrt(self.gram.diagonal()), 1e-8 * self.length)
        self.elimination = self._eliminate(problem)

    def _eliminate(self, problem: Problem) -> Elimination:
        if problem.exact is None:
            return eliminate(np.empty((0, problem.n_terms)), np.empty(0), self.centred_length[:-1])
        A, c = problem.exact.A, problem.exact.c
        if self.intercept and A[:, 0].any():
            A, c = A - np.outer(A[:, 0], np.append(0.0, self.centre[:-1])), c - A[:, 0] * self.centre[-1]
        return eliminate(A, c, self.centred_length[:-1])

    def _substituted(self, sizes: Vector) -> Vector:
        """Return each free column's size before any cancellation, by which what remains of it is judged."""
        how = self.elimination
        return np.sqrt(sizes[how.free] ** 2 + sizes[how.solved] ** 2 @ how.slopes**2)

    def factor(self) -> Factor:
        substitute = self.elimination.substitute
        columns = partial(_columns, self.centre, self.intercept)
        length = self._substituted(self.length)
        with factoring(len(self.gram)):
            factor = factor_gram(substitute(substitute(self.gram).T), self._substituted(self.centred_length))
        if factor is not None and factor.rank < len(length):
            null = factor.null_space(tidy=False)
            squares = self.rows.reduce(partial(_squares, columns, self.elimination.directions(null)), add)
            if np.any(np.sqrt(squares) > 10 * COLLINEAR * (length @ np.abs(null))):
                factor = None
        if factor is None:
            return factor_columns(substitute(self.rows.reduce(partial(_compressed, columns), compress)), length)
        return factor

    def coefficients(self, factor: Factor) -> Estimates:
        value = self.elimination.point(factor.coefficients())
        weights = self.elimination.directions(factor.weights())
        non_estimable = self.elimination.non_estimable(factor.null_space()) if factor.rank < len(factor.order) else None
        if self.intercept:
            at_origin = np.append(1.0, -self.centre[:-1])[None]
            value[0] = exact_product(
                np.append(at_origin, 1.0)[None], np.append(value, self.centre[-1])[:, None], 1e-15
            )[0, 0]
            weights[0] = exact_product(at_origin, weights)
            if non_estimable is not None:
                non_estimable[0] = exact_product(at_origin, non_estimable, 1e-8)
        return Estimates(value, weights, non_estimable=non_estimable)


def _columns(centre: Vector, intercept: bool, block: Block) -> Matrix:
    columns = centred_columns(block.X, block.y, block.weights, centre)
    return np.column_stack([_root_weights(block), columns]) if intercept else columns


def _compressed(columns: "partial[Matrix]", block: Block) -> Matrix:
    return compress(columns(block))


def _squares(columns: "partial[Matrix]", directions: Matrix, block: Block) -> Vector:
    return row_norms((columns(block)[:, :-1] @ directions).T) ** 2


def _root_weights(block: Block) -> Vector:
    return np.ones(len(block.y)) if block.weights is None else np.sqrt(block.weights)


def _influence(coefficients: Estimates, intercept: bool, block: Block, along: Matrix | None) -> Influence:
    weights = coefficients.weights if along is None else coefficients.weights @ along.T
    # Estimates' errors are then read one at a time, so each is laid out in one piece.
    basis = staircase_product(block.X, weights[intercept:]) if along is None else (weights[intercept:].T @ block.X.T).T
    residuals = block.y - block.X @ coefficients.value[intercept:]
    if intercept:
        basis += weights[0]
        residuals -= coefficients.value[0]
    if block.weights is not None:
        basis *= (root := _root_weights(block))[:, None]
        residuals *= root
    leverage = np.vecdot(basis, basis) if along is None else np.full(len(basis), np.nan)
    return Influence(residuals, leverage, block.clusters, basis)
