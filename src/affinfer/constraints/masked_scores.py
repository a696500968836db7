"""What a file holds in place of A = ZᵀX/n, the covariances of some scores with the columns.

A gets noise E, whose rows are correlated as the scores are. That puts an error of Eβ into the constraints, which is
added to their covariance.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from affinfer.arrays import Matrix, Vector
from affinfer.constraints import masking
from affinfer.constraints.value import Numbers
from affinfer.kernels.linalg import covariance_root, nonzero, row_norms, whitener

_ALL_EFFECTS = 2
"""The error Eβ grows with Σβⱼ²·Var(xⱼ), which published scores do not give. It is taken as this multiple of the
variance that they explain. For a score that explains half, the stated 95% error covers 0.92; with 1, it covers 0.83."""
_PENALTIES = np.geomspace(1e-12, 1e4, 65)
"""The ridge penalties that are tried, for each row, on standardised columns."""


@dataclass(frozen=True)
class Sensitivity:
    """How far one of n people can move A, which sets the size of the noise that hides them."""

    n: int
    scores: Matrix
    """The scores' covariance, enlarged if someone's scores stand out."""
    columns: Vector
    """From `masking.scales`."""

    @classmethod
    def of(cls, Z: Matrix, sd: Vector, furthest: Vector) -> "Sensitivity":
        """Z is centred. `furthest` is how far anyone lies from each column's mean."""
        covariance = Z.T @ Z / len(Z)
        standard = Z @ whitener(covariance_root(covariance)).T
        ordinary = np.sqrt(standard.shape[1]) + masking.ORDINARY - 1
        excess = max(row_norms(standard).max() / ordinary, 1)
        return cls(len(Z), covariance * excess**2, masking.scales(sd, furthest))

    def masked(self, values: Matrix, noise: Vector, rng: np.random.Generator) -> Matrix:
        """Mask a row for each score, with this noise in each column for a score of variance one."""
        root = masking.stable_root(self.scores)
        drawn = root @ rng.standard_normal((root.shape[1], len(noise))) * noise
        return masking.rounded(values + drawn, np.outer(row_norms(root), noise))

    def error(self, variance: float) -> Matrix:
        """Return the covariance of the noise and rounding that `masked` adds, for noise of this variance."""
        return variance * (self.scores + np.diag(self.scores.diagonal()) / 12)

    def masked_error(self, covariance: Matrix, rng: np.random.Generator) -> Matrix:
        """The covariance of the constraints' error is itself a sum over people, of their scores' products."""
        return masking.masked_error(covariance, masking.noise_size(self.n, len(covariance)) / self.n, rng)


def masked_published(exact: Numbers, sensitivity: Sensitivity, secret: ArrayLike = 0) -> Numbers:
    """Mask constraints whose c was published. `secret` helps to seed the noise.

    Whoever has a person's columns can work out their scores, so only the two together need hiding. A product of q
    scores and p columns is lost in noise of more than (pq)^¼ (Benaych-Georges and Nadakuditi, 2012).
    """
    (q, p), n = exact.A.shape, sensitivity.n
    noise = masking.noise_size(n, max(q, np.sqrt(p * q))) / n
    rng = masking.keyed(
        exact.A / nonzero(sensitivity.columns), np.log(nonzero(sensitivity.columns)), exact.c, secret, n
    )
    A = sensitivity.masked(exact.A, noise * sensitivity.columns, rng)
    explained = float(masking.power_of_two(np.sum((whitener(covariance_root(sensitivity.error(1))) @ exact.c) ** 2)))
    covariance = exact.covariance + sensitivity.masked_error(
        sensitivity.error(_ALL_EFFECTS * noise**2 * explained * exact.c.any()), rng
    )
    c = masking.rounded(exact.c, masking.NEGLIGIBLE * np.sqrt(covariance.diagonal()))
    return Numbers(A, c, masking.rounded_covariance(covariance))


@dataclass(frozen=True)
class ReferenceSums:
    """Constraints with c = Zᵀy/n, and what masking them needs. It holds no rows.

    c moves with A, by Eβ̂ for the reference's own estimate β̂. That leaves an error of only E(β̂ − β).
    """

    exact: Numbers
    sensitivity: Sensitivity
    noise: Vector
    """In each row of A, for scores and columns of variance one."""
    effects: Vector
    effects_variance: float
    """The expected Σ(β̂ⱼ − βⱼ)², in the units of `sensitivity.columns`."""
    outcome_noise: float
    """What hides one person's outcome in c."""

    @classmethod
    def of(cls, exact: Numbers, Z: Matrix, X: Matrix, y: Vector, indirect: Vector) -> "ReferenceSums":
        """All the columns are centred.

        A person's trait also moves A, through the others' scores. `indirect` is the mean square of that move in each
        row of ZᵀX, for standardised X: the trait's variance times its fit's degrees of freedom.
        """
        n, furthest = len(y), np.maximum(X.max(axis=0), -X.min(axis=0))
        sensitivity = Sensitivity.of(Z, row_norms(X.T) / np.sqrt(n), furthest)
        effects, variance, sd = _posterior(X / nonzero(sensitivity.columns), y)
        effects /= nonzero(sensitivity.columns)
        outlier = float(masking.power_of_two(np.abs(y - X @ effects).max()))
        entries = np.maximum(indirect / nonzero(sensitivity.scores.diagonal()), max(exact.A.shape))
        noise = np.array([masking.noise_size(n, k) for k in entries]) / n
        outcome_noise = max(masking.noise_size(n, Z.shape[1]) * sd, outlier) / n
        return cls(exact, sensitivity, noise, effects, variance, outcome_noise)

    def masked(self) -> Numbers:
        exact, sensitivity = self.exact, self.sensitivity
        in_rows = replace(sensitivity, scores=sensitivity.scores * np.outer(self.noise, self.noise))
        rng = masking.keyed(exact.A / nonzero(sensitivity.columns), np.log(nonzero(sensitivity.columns)), exact.c)
        A = in_rows.masked(exact.A, sensitivity.columns, rng)
        moved = exact.c + (A - exact.A) @ self.effects
        c = sensitivity.masked(moved[:, None], np.array([self.outcome_noise]), rng)[:, 0]
        covariance = exact.covariance + in_rows.error(self.effects_variance) + sensitivity.error(self.outcome_noise**2)
        return Numbers(A, c, masking.rounded_covariance(sensitivity.masked_error(covariance, rng)))


def _posterior(X: Matrix, y: Vector) -> tuple[Vector, float, float]:
    """Return ridge regression's coefficients, the sum of their posterior variances, and the noise's size.

    The penalty is that with the highest marginal likelihood.
    """
    n, p = X.shape
    eigenvalues, basis = np.linalg.eigh(X.T @ X if p <= n else X @ X.T)
    kept = eigenvalues > 1e-12 * eigenvalues[-1]
    eigenvalues, basis = eigenvalues[kept], basis[:, kept]
    along = basis.T @ (X.T @ y) / np.sqrt(eigenvalues) if p <= n else basis.T @ y
    penalties = n * _PENALTIES[:, None]
    unfitted = penalties / (eigenvalues + penalties)
    variances = (max(y @ y - along @ along, 0) + unfitted @ along**2) / (n - 1)
    best = np.argmin((n - 1) * np.log(variances) - np.log(unfitted).sum(axis=1))
    penalty = n * _PENALTIES[best]
    dual = along / (eigenvalues + penalty)
    effects = basis @ (np.sqrt(eigenvalues) * dual) if p <= n else X.T @ (basis @ dual)
    nullity = np.count_nonzero(X.any(axis=0)) - len(eigenvalues)
    total = variances[best] * (unfitted[best].sum() + nullity) / penalty
    return effects, float(total), float(np.sqrt(variances[best]))
