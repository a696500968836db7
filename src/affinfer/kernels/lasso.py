"""The lasso on a Gram matrix, by an exact active-set method: minimise ½uᵀGu − bᵀu + Σ penaltyⱼ|uⱼ|.

With b = Zᵀy this is the lasso regression. With b a loading it is the dual of the search for the shortest w with
|zⱼᵀw − bⱼ| ≤ penaltyⱼ, and then w = Zu. Each step solves for the active coefficients with their signs fixed,
stops at the first that would change sign, and otherwise admits the column that most violates optimality.
Unlike coordinate descent it ends after finitely many steps however correlated the columns are. If the problem is
unbounded, it returns a ray along which the objective falls for ever.
"""

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.jit import compiled

SOLVED, UNBOUNDED, STALLED = range(3)

# Columns have unit length. One with less than this of its square left by the active ones depends on them.
_DEPENDENT = 1e-11
# The optimality condition holds to this fraction of the largest |bⱼ|.
_TOLERANCE = 1e-9
# The relative rounding error that is allowed in a sum of products.
_ROUNDING = 1e-13


@compiled
def _forward(L: Matrix, size: int, x: Vector) -> None:
    """x ← L⁻¹x."""
    for i in range(size):
        total = 0.0
        for k in range(i):
            total += L[i, k] * x[k]
        x[i] = (x[i] - total) / L[i, i]


@compiled
def _backward(L: Matrix, size: int, x: Vector) -> None:
    """x ← L⁻ᵀx."""
    for i in range(size - 1, -1, -1):
        x[i] /= L[i, i]
        solved = x[i]
        for k in range(i):
            x[k] -= L[i, k] * solved


@compiled
def _admit(gram: Matrix, L: Matrix, active: Indices, size: int, j: int) -> bool:
    """Write column j into row `size` of the Cholesky factor, and say whether it is independent."""
    row = L[size]
    for i in range(size):
        row[i] = gram[j, active[i]]
    _forward(L, size, row)
    unexplained = gram[j, j]
    for i in range(size):
        unexplained -= row[i] * row[i]
    active[size] = j
    row[size] = np.sqrt(max(unexplained, 0.0))
    if unexplained > 1e-5 or unexplained <= _DEPENDENT:
        return bool(unexplained > _DEPENDENT)
    # The rounding error in what is left grows with the coefficients that explain the rest.
    explaining = row[:size].copy()
    _backward(L, size, explaining)
    for i in range(size):
        unexplained -= _ROUNDING * explaining[i] * explaining[i]
    return bool(unexplained > _DEPENDENT)


@compiled
def _dismiss(L: Matrix, active: Indices, size: int, position: int) -> None:
    """Delete a row of the Cholesky factor, and rotate what is left back into a triangle."""
    for i in range(position, size - 1):
        active[i] = active[i + 1]
        for k in range(i + 2):
            L[i, k] = L[i + 1, k]
    for k in range(position, size - 1):
        length = np.hypot(L[k, k], L[k, k + 1])
        cos, sin = L[k, k] / length, L[k, k + 1] / length
        for i in range(k, size - 1):
            L[i, k], L[i, k + 1] = cos * L[i, k] + sin * L[i, k + 1], cos * L[i, k + 1] - sin * L[i, k]


@compiled
def _first_zero(coef: Vector, sign: Vector, active: Indices, size: int, step: Vector) -> tuple[int, float]:
    """Return the first penalised coefficient that moving along `step` takes to zero, and how far that is."""
    position, distance = -1, np.inf
    for i in range(size):
        j = active[i]
        if sign[j] * step[i] < 0 and -coef[j] / step[i] < distance:
            position, distance = i, -coef[j] / step[i]
    return position, distance


@compiled
def _worst_violation(
    gram: Matrix, linear: Vector, penalty: Vector, coef: Vector, active: Indices, size: int
) -> tuple[int, float]:
    """Return the inactive column that most violates |b − Gu| ≤ penalty, or −1, and the sign of b − Gu."""
    gradient = linear.copy()
    floor = 0.0
    for j in range(len(gradient)):
        floor = max(floor, _TOLERANCE * abs(gradient[j]))
    for i in range(size):
        row, value = gram[active[i]], coef[active[i]]
        floor += _ROUNDING * abs(value)
        for j in range(len(gradient)):
            gradient[j] -= value * row[j]
    for i in range(size):
        gradient[active[i]] = 0.0
    worst = -1
    for j in range(len(gradient)):
        if abs(gradient[j]) - penalty[j] > floor:
            worst, floor = j, abs(gradient[j]) - penalty[j]
    return worst, 1.0 if gradient[worst] > 0 else -1.0


@compiled
def minimise(gram: Matrix, linear: Vector, penalty: Vector, coef: Vector, extra: Vector) -> int:
    """Solve in place from the warm start `coef`, and return the status.

    Where it is `SOLVED`, `extra` receives the derivative of `coef` as all the penalties shrink in proportion.
    Where it is `UNBOUNDED`, `extra` receives a ray: Gv = 0 and bᵀv > Σ penaltyⱼ|vⱼ|.
    """
    m = len(linear)
    L, active, step, sign = np.empty((m, m)), np.empty(m, np.intp), np.empty(m), np.zeros(m)
    size = 0
    for j in range(m):
        extra[j] = 0.0
        if (coef[j] != 0 or penalty[j] == 0) and _admit(gram, L, active, size, j):
            sign[j] = np.sign(coef[j]) if penalty[j] > 0 else 0.0
            size += 1
        else:
            coef[j] = 0.0
    for _ in range(100 + 50 * m):
        for i in range(size):
            step[i] = linear[active[i]] - penalty[active[i]] * sign[active[i]]
        _forward(L, size, step)
        _backward(L, size, step)
        for i in range(size):
            step[i] -= coef[active[i]]
        position, distance = _first_zero(coef, sign, active, size, step)
        for i in range(size):
            coef[active[i]] += min(distance, 1.0) * step[i]
        if distance < 1:
            coef[active[position]] = 0.0
            _dismiss(L, active, size, position)
            size -= 1
            continue

        j, direction = _worst_violation(gram, linear, penalty, coef, active, size)
        if j < 0:
            for i in range(size):
                step[i] = penalty[active[i]] * sign[active[i]]
            _forward(L, size, step)
            _backward(L, size, step)
            for i in range(size):
                extra[active[i]] = step[i]
            return SOLVED
        sign[j] = direction if penalty[j] > 0 else 0.0
        while not _admit(gram, L, active, size, j):
            # Trading the active columns for this one leaves Zu alone and lowers the objective steadily.
            for i in range(size):
                step[i] = -direction * L[size, i]
            _backward(L, size, step)
            for i in range(size):
                if abs(step[i]) < 1e-7:
                    step[i] = 0.0
            position, distance = _first_zero(coef, sign, active, size, step)
            if position < 0:
                for i in range(size):
                    extra[active[i]] = step[i]
                extra[j] = direction
                return UNBOUNDED
            for i in range(size):
                coef[active[i]] += distance * step[i]
            coef[j] += distance * direction
            coef[active[position]] = 0.0
            _dismiss(L, active, size, position)
            size -= 1
        size += 1
    return STALLED
