"""Which equations the earlier ones imply or contradict, judged the same way in any units."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, row_norms

_Conflict = tuple[int, list[int]]


def independent_rows(A: Matrix, c: Vector, labels: Sequence[str]) -> Indices:
    """Return the rows of Aθ = c that earlier ones do not imply, and refuse any that contradicts them."""
    A = A[:, A.any(axis=0)]
    unit, values = _balanced(A, c)
    if len(pivoted_cholesky(unit @ unit.T, 1e-8)[0]) == len(A):
        return np.arange(len(A))
    verdicts = [_sweep(unit, values)]
    sizes = np.abs(A).max(axis=0, initial=0)
    if A.size and sizes.max() > 1e3 * sizes.min():
        # Poor scaling can only hide independence, so the scaling that finds more of it is right.
        verdicts.insert(0, _sweep(*_balanced(A / _column_units(A), c)))
    kept, conflict = max(verdicts, key=lambda verdict: len(verdict[0]))
    if conflict is not None:
        raise _refusal(labels[conflict[0]], [labels[other] for other in conflict[1]])
    return np.array(kept, dtype=np.intp)


def _balanced(A: Matrix, c: Vector) -> tuple[Matrix, Vector]:
    first = nonzero(row_norms(A))
    unit = A / first[:, None]
    unit /= nonzero(row_norms(unit.T))
    second = nonzero(row_norms(unit))
    return unit / second[:, None], c / first / second


def _column_units(A: Matrix) -> Vector:
    """Fit log |A| by row and column effects over its non-zero entries (Curtis and Reid), which undoes any units."""
    filled = (A != 0).astype(float)
    logs, counts = np.log(np.abs(A) + (A == 0)), filled.sum(axis=0)
    laplacian = np.diag(filled.sum(axis=1) + 1e-9) - filled / counts @ filled.T
    rows = np.linalg.solve(laplacian, logs.sum(axis=1) - filled @ (logs.sum(axis=0) / counts))
    units: Vector = np.exp(np.clip((logs.sum(axis=0) - rows @ filled) / counts, -50, 50))
    return units


def _sweep(A: Matrix, c: Vector) -> tuple[list[int], _Conflict | None]:
    """Orthogonalise rows of length 1 in order. Return the independent ones, and the first conflict."""
    basis = np.empty((min(A.shape), A.shape[1]))
    triangle = np.zeros((len(basis), len(basis)))
    kept: list[int] = []
    conflict = None
    for row, remainder in enumerate(A.copy()):
        rank = len(kept)
        along = np.zeros(rank)
        for _ in range(2):  # Gram-Schmidt is accurate when done twice.
            step = basis[:rank] @ remainder
            remainder -= step @ basis[:rank]
            along += step
        length = float(np.linalg.norm(remainder))
        shares = np.zeros(rank)
        if rank and length < 1e-3:
            shares = scipy.linalg.solve_triangular(triangle[:rank, :rank], along)
        if length > 1e-10 + 1e-14 * np.abs(shares).sum():
            basis[rank], triangle[:rank, rank], triangle[rank, rank] = remainder / length, along, length
            kept.append(row)
            continue
        involved = np.abs(shares) > 1e-9
        parts = shares[involved] * c[kept][involved]
        rounding = 1e-9 * (abs(c[row]) + np.abs(parts).sum()) + 1e-15 * np.abs(c).max()
        if conflict is None and abs(c[row] - parts.sum()) > rounding:
            conflict = row, np.array(kept, dtype=int)[involved].tolist()
    return kept, conflict


def _refusal(label: str, others: Sequence[str]) -> InputError:
    if not others:
        return InputError(f"{label!r} can never hold: it involves no term. Correct or remove it.")
    return InputError(
        f"{counted(len(others) + 1, 'constraint')} are in conflict: {label!r} cannot hold together with "
        f"{listing(map(repr, others))}. Correct or remove one."
    )
