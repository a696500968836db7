"""Fit rows whose noise has a known covariance, such as relatives', with any method and family."""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Vector
from affinfer.constraints.system import System
from affinfer.estimators.base import Estimator
from affinfer.estimators.correlated import inflated, refit
from affinfer.estimators.linear import Linear
from affinfer.estimators.problem import Problem
from affinfer.family import FAMILIES, GAUSSIAN
from affinfer.inputs.design import Design
from affinfer.model.choice import choose_and_fit
from affinfer.model.options import Options
from affinfer.row_covariance import RowCovariance
from affinfer.rows import ArrayRows, Block


def fit_rows(
    problem: Problem, estimated: System | None, options: Options, design: Design
) -> tuple[Problem, str, Estimator]:
    """Return the problem that was solved, the method's name, and its fit."""
    family, covariance = FAMILIES[options.family], design.covariance
    if covariance is None:
        return problem, *choose_and_fit(problem, estimated, options, design)
    block = problem.rows.whole()
    if not family.linear:
        method, first = choose_and_fit(problem, estimated, options, design)
        if isinstance(first, Linear):
            return problem, method, refit(first, problem.rows, covariance)
        # A sparse fit is the pilot of a sparse linear one, on the working outcome.
        eta = block.X @ first.coef[problem.intercept :] + first.coef[0] * problem.intercept
        step, weights = family.working(eta, block.y)
        block = replace(block, y=eta + step, weights=weights * (1.0 if block.weights is None else block.weights))
        problem, options = replace(problem, family=GAUSSIAN.name), replace(options, family=GAUSSIAN.name, method=method)
    problem = replace(problem, rows=ArrayRows(whitened(block, covariance, problem.intercept)))
    method, fitted = choose_and_fit(problem, estimated, options, design)
    # Where variants outnumber the people, as in a sparse fit, they stay in the kinship, which deflates their tests.
    return problem, method, inflated(fitted, covariance.inflation) if isinstance(fitted, Linear) else fitted


def whitened(block: Block, covariance: RowCovariance, intercept: bool = True) -> Block:
    """Return independent rows with the same regression. `covariance` is that of the rows times their root weights.

    A reflection turns the whitened intercept back into a constant, so that every method can treat it as one.
    """
    n, columns = len(block.y), np.column_stack([block.X, block.y])
    root: Vector = np.ones(n) if block.weights is None else np.sqrt(block.weights)
    origin = columns[0] * intercept  # A constant column then stays exactly constant.
    columns = covariance.whiten((columns - origin) * root[:, None])
    if not intercept:
        return Block(columns[:, :-1], columns[:, -1], None, block.clusters)
    ones = covariance.whiten(root[:, None])[:, 0]
    constant = np.linalg.norm(ones) / np.sqrt(n)
    mirror = ones + constant
    columns = (np.outer(mirror, 2 * (mirror @ columns) / (mirror @ mirror)) - columns) / constant + origin
    return Block(columns[:, :-1], columns[:, -1], np.full(n, constant**2), block.clusters)
