"""Tests that involve inequalities, whose statistics are mixtures of χ² laws (Silvapulle and Sen, 2005).

Let g estimate Aθ − c. Type B tests g ≥ 0, by its squared distance from that cone. Type A tests g = 0 against g ≥ 0, by
the squared length of its projection on the cone. At g = 0, which is the hardest case, and given that i inequalities
bind, they are χ² on i and on rank − i degrees of freedom. With an estimated variance each χ² becomes an F.
"""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.update import classical_root
from affinfer.inference.joint import ROWS_FOR_EACH_EQUATION, Test
from affinfer.kernels.cone import nonnegative_fit, shortest_move
from affinfer.kernels.linalg import compress, exact_product, nonzero, row_norms, whitener
from affinfer.kernels.tails import log_f_tail
from affinfer.variance.base import Variance

NAME = "chi-bar-square"
_PRECISION, _BATCH = 0.0015, 100
"""The standard error of a p-value whose mixing weights are simulated, and the draws between looks at it."""
_BUDGET = 10**7
"""Draws × inequalities², which takes about a second. It cuts the simulation short beyond some thirty inequalities."""
_MOST_SIMULATED = 500
"""With more inequalities, Kodde and Palm's (1986) upper bound on the p-value is given."""


@dataclass(frozen=True)
class Cone:
    """Gaps that should be at least zero, given some others that should be zero."""

    gaps: Vector
    root: Matrix
    """Of their covariance. Its rows have length 1."""
    equalities: Vector
    """Whitened."""
    df: float

    @classmethod
    def of(cls, gaps: Estimates, n_equalities: int, variance: Variance, scale: float) -> "Cone | None":
        """The equalities come first. Return `None` if the data give no variance for some gap, or for any."""
        errors = variance.errors(replace(gaps, bias_variance=None))
        if not (gaps.finite and np.isfinite(errors.std_error).all() and errors.std_error[n_equalities:].any()):
            return None
        # A robust covariance of many gaps is too noisy to invert, so then only its variances are used.
        enough = min(variance.joint_df(gaps.weights), variance.n_units or 0) >= ROWS_FOR_EACH_EQUATION * len(gaps.value)
        root = variance.root(gaps) if enough else classical_root(gaps, scale)
        root = root * (errors.std_error / nonzero(row_norms(root)))[:, None]
        root = root if gaps.bias_variance is None else np.hstack([root, np.diag(np.sqrt(gaps.bias_variance))])
        white = whitener(root[:n_equalities])
        equalities, shared = white @ gaps.value[:n_equalities], root[n_equalities:] @ (white @ root[:n_equalities]).T
        conditional = exact_product(np.hstack([-shared @ white, np.eye(len(shared))]), root, 1e-8)
        value, lengths = gaps.value[n_equalities:] - shared @ equalities, row_norms(conditional)
        free = lengths > 0
        unit = compress((conditional[free] / lengths[free, None]).T).T
        return cls(value[free] / lengths[free], unit, equalities, float(np.min(errors.df))) if free.any() else None

    def type_b(self, null: str) -> Test:
        statistic = self._distance() + float(self.equalities @ self.equalities)
        degrees = len(self.equalities) + np.arange(len(whitener(self.root)) + 1)
        return self._referred(null, statistic, degrees, len(self.gaps) + len(self.equalities))

    def type_a(self, null: str) -> Test | None:
        """Return `None` where the inequalities cannot all be equalities at once, as with 0 ≤ a ≤ 1."""
        white = whitener(self.root)
        point = white @ self.gaps
        if not np.allclose(
            self.root @ (point @ white @ self.root), self.gaps, atol=1e-6 * (1 + np.abs(self.gaps).max())
        ):
            return None
        statistic = float(point @ point) - self._distance()
        statistic = statistic if statistic > 1e-10 * (point @ point) else 0.0
        return self._referred(null, statistic, np.arange(len(white) + 1)[::-1], len(white))

    def _distance(self) -> float:
        return float(np.sum(shortest_move(self.root, -self.gaps)[0] ** 2))

    def _referred(self, null: str, statistic: float, degrees: np.ndarray, count: int) -> Test:
        """`degrees` are those of the statistic when 0, 1, 2, ... inequalities bind."""
        log_p = 0.0
        if statistic > 0:
            tails = np.array([log_f_tail(statistic / k, k, self.df)[0] if k else -np.inf for k in degrees.tolist()])
            weights = self.weights(np.exp(tails))
            log_p = float(np.logaddexp.reduce(tails[weights > 0] + np.log(weights[weights > 0])))
        return Test(null, NAME, statistic, count, self.df, min(log_p, 0) / np.log(10))

    def weights(self, tails: Vector) -> Vector:
        """Return the chance that 0, 1, 2, ... inequalities bind, well enough to average these tails."""
        q, weights = len(self.root), np.zeros(len(tails))
        if q > _MOST_SIMULATED:
            weights[np.argsort(tails, kind="stable")[-2:]] = 0.5
        elif q <= 3 and len(tails) == q + 1:
            correlation = self.root @ self.root.T
            weights[0], weights[q] = _orthant(correlation), _orthant(np.asarray(np.linalg.inv(correlation)))
            for inner in range(1, q):  # The odd counts have half of the chance, and the even ones the other half.
                weights[inner] = 0.5 - weights[inner % 2 :: 2].sum()
        else:
            rng = np.random.default_rng(0)
            for drawn in range(_BATCH, _BUDGET // q**2 + 2 * _BATCH, _BATCH):
                for draw in rng.normal(size=(_BATCH, self.root.shape[1])):
                    weights[min(int(np.count_nonzero(nonnegative_fit(self.root.T, draw))), len(tails) - 1)] += 1
                if drawn > _BATCH and weights @ (tails - weights @ tails / drawn) ** 2 < (drawn * _PRECISION) ** 2:
                    break
            weights /= weights.sum()
        return weights


def _orthant(covariance: Matrix) -> float:
    """Return the chance that up to three normal variables are all positive (Sheppard's formula)."""
    q, scale = len(covariance), np.sqrt(covariance.diagonal())
    correlations = (covariance / scale / scale[:, None])[np.triu_indices(q, 1)]
    return float(2.0**-q * (1 + 2 / np.pi * np.arcsin(np.clip(correlations, -1, 1)).sum()))
