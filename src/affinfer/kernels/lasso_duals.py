"""For each of many loadings b, the shortest w with |zⱼᵀw − bⱼ| ≤ slack for every column.

Each dual is a lasso, solved on a small working set of columns. One product with X then checks the optimality
condition of a whole batch on all the columns, and the worst violators join the working sets. So the only
entries of XᵀX that must be formed are those within a working set.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Mask, Matrix, Vector, batches
from affinfer.errors import SolverError
from affinfer.kernels.columns import Columns
from affinfer.kernels.jit import compiled
from affinfer.kernels.lasso import SOLVED, STALLED, UNBOUNDED, minimise
from affinfer.kernels.linalg import nonzero
from affinfer.parallel import local_map

RAISED = 3
"""A further status: solved, but only with more slack than was asked for."""

_GROWTH = 12
"""In each round a working set may double, and gain so many columns more. This affects only the time."""
_RAISE = 1.25
"""The step by which a fixed slack is raised, until some w meets it."""
_NO_GRAM = np.empty((0, 0))


@dataclass(frozen=True)
class Programs:
    """k programs on the same columns. Each has one more column, its `direction`, which is first in its working set."""

    linear: Matrix
    """(k, p): b."""
    balanced: Mask
    """(k, p): the columns that are allowed no slack."""
    direction: Matrix
    """(k, n): those columns, of length 1 or 0."""
    direction_linear: Vector
    """(k,): their entries of b."""
    direction_share: Vector
    """(k,): their slack, as a multiple of the others'."""
    size: Vector
    """(k,): the slack is this, or with a `cosine` it is cosine·√(size² + ‖w‖²)."""
    cosine: float = 0.0
    refit: bool = False
    """Whether to solve once more, with no slack on the shared columns whose bounds were reached."""
    lenient: Mask | None = None
    """(k,): the programs whose b may be changed, where collinear columns make it impossible to meet."""


class GatheredColumns:
    """Every column, one in each row, for when many programs would gather each of them many times.

    Where the working sets will hold much of a narrow X, its whole Gram matrix is worth having too.
    """

    def __init__(self, columns: Columns, with_gram: bool = False) -> None:
        self.double = np.empty(columns.X.shape[::-1])
        self.single = np.empty(self.double.shape, dtype=np.float32)

        def fill(part: slice) -> None:
            self.single[part] = self.double[part] = columns.take(part)

        list(local_map(fill, batches(len(self.double), 256)))
        self.gram = self.double @ self.double.T if with_gram else _NO_GRAM


@compiled
def _solve(
    gram: Matrix,
    b: Vector,
    share: Vector,
    u: Vector,
    slack: float,
    size: float,
    cosine: float,
    span: int,
    lenient: bool,
) -> tuple[int, float]:
    """Solve one program on its working set, starting from `u` and `slack`. Return the status and the slack."""
    m = len(b)
    extra, penalty = np.empty(m), np.empty(m)
    low, high, least = 0.0, np.inf, 0.0
    for _ in range(200 + 50 * m):
        for j in range(m):
            penalty[j] = slack * share[j]
        status = minimise(gram, b, penalty, u, extra)
        if status == STALLED:
            # The solver cycles on columns that are collinear to within rounding error. A huge u is then their ray.
            if np.abs(u).max() < 1e4 * np.abs(b).max():
                break
            for j in range(m):
                extra[j], u[j] = u[j], 0.0
        if status != SOLVED:
            # The dual is unbounded along the ray `extra`, so no w meets the bounds unless slack ≥ gain / cost.
            gain, cost, square, support, last = 0.0, 0.0, 0.0, 0, 0
            for j in range(m):
                if extra[j] != 0:
                    gain, cost = gain + b[j] * extra[j], cost + share[j] * abs(extra[j])
                    square, support, last = square + extra[j] ** 2, support + 1, j
            collinear = 2 * support <= span  # So few columns are truly collinear, and not just more than the rows.
            if cost == 0:  # Balanced columns that are collinear cannot all be met: give the last the usual slack.
                share[last] = 1.0
            if collinear and lenient:  # Project b onto what these columns can meet.
                for j in range(m):
                    b[j] -= gain / square * extra[j]
                low, high = least, np.inf
                continue
            u[:] = 0.0
            if cost > 0 and collinear:
                return UNBOUNDED, slack
            if cost > 0:
                low = least = slack = max(gain / cost, slack) * 1.000001 if cosine else slack * _RAISE
            continue
        if not cosine:
            return RAISED if least else SOLVED, slack
        # While the active set stays as it is, ‖w‖² is a quadratic in the slack: find where the two agree.
        squared, linear, quadratic = size * size, 0.0, 0.0
        for j in range(m):
            subgradient = penalty[j] * np.sign(u[j])
            squared += u[j] * (b[j] - subgradient)
            linear += subgradient * u[j]
            quadratic += subgradient * extra[j]
        wanted = cosine * np.sqrt(max(squared, 0.0))
        if abs(wanted - slack) <= 1e-9 * slack or high - low <= 1e-12 * slack:
            return SOLVED, slack
        if wanted < slack and slack == least:
            return RAISED, slack
        low, high = (slack, high) if wanted > slack else (low, slack)
        constant, linear = squared + 2 * linear + quadratic, linear + quadratic
        root = np.sqrt(max(linear**2 + constant * ((slack / cosine) ** 2 - quadratic), 0.0))
        slack *= constant / (linear + root)
        if not low < slack < high:
            slack = (low + high) / 2 if high < np.inf else wanted
    return STALLED, slack


@compiled
def _gram(table: Matrix, known: Matrix, rows: Indices, direction: Vector) -> Matrix:
    """Return the Gram matrix of `direction` and rows[1:] of `table`, reading it from `known` unless that is empty."""
    m, n = len(rows), len(direction)
    if not len(known):
        Z = np.empty((m, n))
        for j in range(m):
            column = table[rows[j]] if j else direction
            for t in range(n):
                Z[j, t] = column[t]
        return Z @ Z.T
    gram = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            gram[j, k] = known[rows[j], rows[k]]
    for j in range(m):
        gram[j, 0] = gram[0, j] = np.dot(table[rows[j]] if j else direction, direction)
    return gram


@compiled
def _combine(table: Matrix, rows: Indices, direction: Vector, u: Vector, w: Vector) -> None:
    """w ← Zu."""
    for t in range(len(w)):
        w[t] = u[0] * direction[t]
    for j in range(1, len(u)):
        if u[j] != 0:
            column, weight = table[rows[j]], u[j]
            for t in range(len(w)):
                w[t] += weight * column[t]


@compiled
def _solve_each(
    table: Matrix,
    known: Matrix,
    rows: Indices,
    pending: Indices,
    programs: tuple[Matrix, Matrix, Vector, Vector, Mask, float, bool],
    sets: tuple[Indices, Indices, Matrix, Matrix],
    results: tuple[Matrix, Matrix, Vector, Indices],
    span: int,
) -> None:
    """Solve the pending programs on their working sets, whose columns are these `rows` of `table`."""
    linear, direction, direction_linear, size, lenient, cosine, refit = programs
    members, counts, shares, coef = sets
    fitted, refitted, slack, status = results
    for i in pending:
        m = counts[i]
        b, u, share = np.empty(m), coef[i, :m], shares[i, :m]
        for j in range(m):
            b[j] = linear[i, members[i, j]] if j else direction_linear[i]
        gram = _gram(table, known, rows[i, :m], direction[i])
        outcome, slack[i] = _solve(gram, b, share, u, slack[i], size[i], cosine, span, lenient[i])
        if lenient[i]:
            direction_linear[i] = b[0]
            for j in range(1, m):
                linear[i, members[i, j]] = b[j]
        if outcome != SOLVED or cosine:
            status[i] = outcome
        _combine(table, rows[i], direction[i], u, fitted[i])
        relaxed, penalty = u.copy(), np.empty(m)
        if refit and status[i] == SOLVED:
            for j in range(m):
                penalty[j] = np.inf if u[j] == 0 else 0.0
            if u[0] != 0:
                penalty[0] = slack[i] * share[0]
            minimise(gram, b, penalty, relaxed, np.empty(m))
        _combine(table, rows[i], direction[i], relaxed, refitted[i])


@compiled
def _grow(
    products: NDArray[np.float32],
    linear: Matrix,
    slack: Vector,
    pending: Indices,
    members: Indices,
    counts: Indices,
) -> Mask:
    """Add the worst violators to each pending program's working set, and say which programs had any.

    `products` holds Zᵀw in units of each program's slack.
    """
    violated = np.zeros(len(pending), np.bool_)
    imbalance, found = np.empty(linear.shape[1]), np.empty(linear.shape[1], np.intp)
    for position, i in enumerate(pending):
        for j in range(len(imbalance)):
            imbalance[j] = abs(linear[i, j] - products[position, j] * slack[i])
        for j in range(1, counts[i]):
            imbalance[members[i, j]] = 0.0
        n_found = 0
        for j in range(len(imbalance)):
            if imbalance[j] > 0.8 * slack[i]:  # A column near its bound would often cost another round.
                found[n_found] = j
                n_found += 1
        for _ in range(min(n_found, _GROWTH + counts[i])):
            worst = 0
            for j in range(n_found):
                if imbalance[found[j]] > imbalance[found[worst]]:
                    worst = j
            if not violated[position] and imbalance[found[worst]] <= 0.999 * slack[i]:
                break
            violated[position] = True
            members[i, counts[i]] = found[worst]
            counts[i] += 1
            imbalance[found[worst]] = 0.0
    return violated


def shortest(
    columns: Columns, programs: Programs, table: GatheredColumns | None = None
) -> tuple[Matrix, Indices, Vector]:
    """Return w (k × n), the status of each program, and the largest change that was made to its b.

    `UNBOUNDED` means that collinear columns defeat a program.
    """
    k, n = programs.direction.shape
    owner, balanced = np.divmod(np.flatnonzero(programs.balanced), programs.balanced.shape[1])
    counts = 1 + np.bincount(owner, minlength=k)
    members = np.zeros((k, counts.max()), dtype=np.intp)
    members[owner, 1 + np.arange(len(owner)) - np.searchsorted(owner, owner)] = balanced
    shares = (np.arange(counts.max()) >= counts[:, None]).astype(float)
    shares[:, 0] = programs.direction_share
    coef = np.zeros(members.shape)
    fitted, refitted, status = np.empty((k, n)), np.empty((k, n)), np.full(k, SOLVED, dtype=np.intp)
    slack = programs.size.copy()
    if programs.cosine:
        squares = programs.direction_linear**2 + np.bincount(owner, programs.linear[owner, balanced] ** 2, k)
        slack = programs.cosine * np.sqrt(programs.size**2 + squares)
    lenient = np.zeros(k, dtype=bool) if programs.lenient is None else programs.lenient
    linear = programs.linear.copy() if lenient.any() else programs.linear
    given = (linear, programs.direction, programs.direction_linear.copy(), programs.size, lenient)
    pending = np.arange(k)
    while len(pending):
        if table is None:
            needed = np.unique(members[pending])
            gathered, known, rows = columns.take(needed), _NO_GRAM, np.searchsorted(needed, members)
        else:
            gathered, known, rows = table.double, table.gram, members
        _solve_each(
            gathered,
            known,
            rows,
            pending,
            (*given, programs.cosine, programs.refit),
            (members, counts, shares, coef),
            (fitted, refitted, slack, status),
            columns.span,
        )
        if np.any(status == STALLED):
            raise SolverError("The search for a debiasing direction stalled on nearly collinear columns.")
        pending = pending[status[pending] != UNBOUNDED]
        more = 2 * counts.max() + _GROWTH - members.shape[1]
        if more > 0:
            members, shares, coef = (
                np.hstack([array, np.full((k, more), fill, array.dtype)])
                for array, fill in ((members, 0), (shares, 1), (coef, 0))
            )
        # Single precision is twice as fast, and enough to find the columns that the exact solver must see.
        relative = fitted[pending] / nonzero(slack[pending])[:, None]
        if table is None:
            products = columns.products(relative).astype(np.float32)
        else:
            products = relative.astype(np.float32) @ table.single.T
        pending = pending[_grow(products, linear, slack, pending, members, counts)]
    conceded = np.zeros(k)
    conceded[lenient] = np.abs(linear[lenient] - programs.linear[lenient]).max(axis=1, initial=0.0)
    return refitted, status, conceded
