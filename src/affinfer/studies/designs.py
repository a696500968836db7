"""The synthetic populations of Sankaranarayanan and others (2025), section 5.1."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.api import Constraints
from affinfer.estimators.problem import Equations, Problem
from affinfer.parallel import one_blas_thread
from affinfer.rows import ArrayRows, Block
from affinfer.theory import Setting

ROWS, REFERENCE_ROWS = 200, 1000  # In a sample, and in the reference cohort that gives the constraints.
CORRELATIONS = {"m1": 0.0, "m2": 0.5}  # Between any two columns, in the paper's two models.


@dataclass(frozen=True)
class Population:
    """Gaussian rows with equal correlations, noise of variance 1, and constraints of which the first q are used."""

    name: str
    beta: Vector
    A: Matrix
    """(p, p): a reference cohort's sample covariance."""
    basis: Matrix
    """(p, p): orthonormal, and its first q columns span the first q rows of A."""

    @classmethod
    def draw(cls, name: str, p: int, rng: np.random.Generator, reference_rows: int = REFERENCE_ROWS) -> "Population":
        reference = _rows(name, reference_rows, p, rng)
        with one_blas_thread():  # The last digits would otherwise depend on the number of threads.
            A = reference.T @ reference / reference_rows
            return cls(name, rng.normal(5, np.sqrt(5), p), A, np.linalg.qr(A)[0])

    @property
    def p(self) -> int:
        return len(self.beta)

    @property
    def cov(self) -> Matrix:
        return CORRELATIONS[self.name] + (1 - CORRELATIONS[self.name]) * np.eye(self.p)

    def sample(self, rng: np.random.Generator, n: int = ROWS) -> tuple[Matrix, Vector]:
        X = _rows(self.name, n, self.p, rng)
        return X, X @ self.beta + rng.normal(size=n)

    def problem(self, rng: np.random.Generator, n: int = ROWS) -> Problem:
        """Return a sample in the form that estimators take, which spares a sweep the checks of `af.fit`."""
        return Problem(ArrayRows(Block(*self.sample(rng, n))), intercept=False)

    def equations(self, q: int) -> Equations | None:
        return Equations(self.A[:q], self.A[:q] @ self.beta) if q else None

    def constraints(self, q: int) -> Constraints:
        return Constraints(self.A[:q], self.A[:q] @ self.beta)

    def theory(self, q: int, n: int = ROWS) -> Setting:
        return Setting(n, self.p, self.A[:q], design_cov=self.cov, beta=self.beta)

    def projected_errors(self, coef: Vector, counts: range) -> Matrix:
        """Return the error in `coef` after projecting it onto each number of constraints, one in each row."""
        kept = np.arange(self.p) >= np.array(counts)[:, None]
        errors: Matrix = (kept * ((coef - self.beta) @ self.basis)) @ self.basis.T
        return errors

    def losses(self, errors: Matrix) -> Matrix:
        """Return ‖e‖² and eᵀΣe for each row e, as two columns."""
        squares, share = np.sum(errors**2, axis=-1), CORRELATIONS[self.name]
        return np.stack([squares, (1 - share) * squares + share * errors.sum(axis=-1) ** 2], axis=-1)


def populations(p: int, rng: np.random.Generator) -> list[Population]:
    return [Population.draw(name, p, rng) for name in CORRELATIONS]


def _rows(name: str, n: int, p: int, rng: np.random.Generator) -> Matrix:
    X, share = rng.standard_normal((n, p)), CORRELATIONS[name]
    return np.sqrt(1 - share) * X + np.sqrt(share) * rng.standard_normal((n, 1)) if share else X
