"""Ordinary least squares, moved to the nearest point that satisfies the constraints."""

from dataclasses import replace
from functools import partial

from affinfer.estimators import least_squares
from affinfer.estimators.linear import Linear
from affinfer.estimators.problem import Problem
from affinfer.estimators.update import project


def fit(problem: Problem) -> Linear:
    """The estimate is linear in the unconstrained one, and so keeps its noise level and its residuals."""
    free = least_squares.fit(replace(problem, exact=None))
    if problem.exact is None:
        return free
    centre = problem.rows.moments.mean[:-1] if problem.intercept else None
    coefficients = project(free.coefficients, problem.exact, centre)
    return replace(free, coefficients=coefficients, without_constraints=partial(replace, free))
