"""The values of θ that inequalities and exact constraints allow, and how far a loading can go among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints.system import System
from affinfer.errors import InputError, SolverError, listing
from affinfer.kernels.cone import InfeasibleError, shortest_move
from affinfer.kernels.linalg import nonzero, row_norms

MOST_INEQUALITIES = 2000
"""More are refused, since the time to solve them grows quickly."""


@dataclass(frozen=True)
class Region:
    """Aθ ≥ c for the `inequalities`, and Aθ = c for the `exact` rows."""

    inequalities: System
    exact: System | None

    @cached_property
    def involved(self) -> Indices:
        systems = (system for system in (self.inequalities, self.exact) if system)
        return np.flatnonzero(np.any([system.A.any(axis=0) for system in systems], axis=0))

    @cached_property
    def _rows(self) -> tuple[Matrix, Vector]:
        """The inequalities and then the equalities, on the involved terms and of length 1."""
        systems = [system for system in (self.inequalities, self.exact) if system]
        A, c = np.vstack([each.A[:, self.involved] for each in systems]), np.concatenate([each.c for each in systems])
        return A / nonzero(row_norms(A))[:, None], c / nonzero(row_norms(A))

    def check(self) -> None:
        """Refuse constraints that leave no θ at all."""
        (A, c), q = self._rows, len(self.inequalities)
        if q > MOST_INEQUALITIES:
            raise InputError(f"There are {q:,} inequalities, and {MOST_INEQUALITIES:,} is the most. State fewer.")
        try:
            shortest_move(np.vstack([A, -A[q:]]), np.append(c, -c[q:]))
        except InfeasibleError as error:
            labels = self.inequalities.labels + 2 * (self.exact.labels if self.exact else ())
            names = listing(map(repr, dict.fromkeys(labels[row] for row in error.rows)))
            raise InputError(
                f"The constraints are in conflict: nothing satisfies {names}. Correct or remove one."
            ) from error

    @cached_property
    def _inverse(self) -> Matrix:
        return np.asarray(np.linalg.pinv(self._rows[0], rcond=1e-12))

    def ranges(self, loadings: Matrix) -> tuple[Vector, Vector]:
        """Return each loading's least and greatest value. Only a combination of the rows can have either."""
        (A, c), q = self._rows, len(self.inequalities)
        low, high = np.full(len(loadings), -np.inf), np.full(len(loadings), np.inf)
        involved = loadings[:, self.involved]
        shares = involved @ self._inverse
        spanned = np.count_nonzero(involved, axis=1) == np.count_nonzero(loadings, axis=1)
        spanned &= row_norms(involved - shares @ A) <= 1e-10 * row_norms(involved)
        shares[np.abs(shares) < 1e-10 * row_norms(shares)[:, None]] = 0.0
        # Where the rows that it draws on depend on no others, the combination is unique and its signs decide.
        redundant = np.einsum("ij,ji->i", A, self._inverse) < 1 - 1e-9
        unique = spanned & ~shares[:, redundant].any(axis=1)
        for ends, sign in ((low, 1), (high, -1)):
            at = unique & np.all(sign * shares[:, :q] >= 0, axis=1)
            ends[at] = shares[at] @ c
            for row in np.flatnonzero(spanned & ~unique):
                ends[row] = sign * self._least(sign * involved[row])
        # Rounding must not move a bound off zero, which would rule zero out.
        rounding = 1e-12 * np.abs(shares) @ np.abs(c)
        return np.where(np.abs(low) <= rounding, 0.0, low), np.where(np.abs(high) <= rounding, 0.0, high)

    def _least(self, loading: Vector) -> float:
        from scipy.optimize import linprog

        (A, c), q = self._rows, len(self.inequalities)
        size, unit = float(np.linalg.norm(loading)), float(np.abs(c).max() or 1)
        found = linprog(loading / size, -A[:q], -c[:q] / unit, A[q:], c[q:] / unit, bounds=(None, None))
        if found.status not in (0, 2, 3):  # The region is not empty, so either of the last two means unbounded.
            raise SolverError(f"The range that the inequalities allow could not be found: {found.message}")
        return float(found.fun * size * unit) if found.status == 0 else -np.inf
