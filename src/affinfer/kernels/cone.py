"""The nearest point of a polyhedron, by Lawson and Hanson's reduction to non-negative least squares."""

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import SolverError
from affinfer.kernels.linalg import compress, nonzero, row_norms


class InfeasibleError(SolverError):
    """No point satisfies these `rows` together."""

    def __init__(self, rows: Indices) -> None:
        super().__init__("The inequalities cannot all hold.")
        self.rows = rows


def nonnegative_fit(columns: Matrix, target: Vector) -> Vector:
    from scipy.optimize import nnls

    try:
        return np.asarray(nnls(columns, target, maxiter=30 * columns.shape[1])[0])
    except RuntimeError as error:
        raise SolverError("The quadratic program for the inequalities did not converge. State fewer.") from error


def shortest_move(G: Matrix, h: Vector) -> tuple[Vector, Indices]:
    """Return the shortest u with Gu ≥ h, and the rows that bind."""
    lengths = row_norms(G)
    if np.any(stuck := (lengths == 0) & (h > 0)):
        raise InfeasibleError(np.flatnonzero(stuck)[:1])
    G, h = G / nonzero(lengths)[:, None], h / nonzero(lengths)
    if h.max(initial=0) <= 0:
        return np.zeros(G.shape[1]), np.empty(0, dtype=np.intp)
    columns = np.vstack([compress(G.T), h / h.max()])
    columns /= nonzero(row_norms(columns.T))
    binding = np.flatnonzero(nonnegative_fit(columns, np.append(np.zeros(len(columns) - 1), 1.0)) > 0)
    # Solving the binding rows again gives back the digits that the reduction loses.
    move = np.linalg.lstsq(G[binding], h[binding], rcond=1e-12)[0]
    if np.any(G @ move < h - 1e-7 * max(h.max(), float(np.linalg.norm(move)))):
        raise InfeasibleError(binding)
    return np.asarray(move), binding
