"""What knowledge of Aθ does to any estimator's estimates.

The gap â − c between the data's estimate of Aθ and the constraints' value is an estimate of zero. Subtracting
the multiple of it that best predicts another estimate's error gives t̂ + C(K + Ω)⁻¹(c − â), the mixed estimator
of Theil and Goldberger. The multiple comes from classical covariances, whatever variance is reported later.

Its classical covariance is Cov(t̂) − C(K + Ω)⁻¹Cᵀ. A multiple that was built from a noisy robust K would undercover
badly. If X lacks full rank, the constraints first identify what it cannot, and only the rest are tested.
"""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Equations
from affinfer.kernels.linalg import nonzero, row_norms, whitener


@dataclass(frozen=True)
class Gaps:
    """The gaps â − c, split into those that the data can test and those that only identify other estimates."""

    testable: Estimates
    """Combinations that the data identify: uncorrelated, with unit variance."""
    data_share: Vector
    """The share of each one's variance that is the data's own, K / (K + Ω)."""
    scale: float
    """The standard deviation of ε."""
    pinning: Estimates | None = None
    """Combinations that the data do not identify, and which fix that part of θ. Their `non_estimable` is
    orthonormal."""
    internal: Vector | None = None
    """Standardised gaps that owe nothing to the data: those between the constraints themselves."""

    @property
    def statistic(self) -> float:
        """Q = (c − â)ᵀ(K + Ω)⁻¹(c − â)."""
        return float(self.testable.value @ self.testable.value)

    def widened(self, widening: float) -> "Gaps":
        """Return the gaps with λK added to Ω, where λ is `widening`."""
        added = widening * self.data_share
        wider = _with_outside(self.testable, np.diag(np.sqrt(added)))
        testable = wider.scaled(1 / np.sqrt(1 + added))
        return replace(self, testable=testable, data_share=self.data_share / (1 + added))

    def at_scale(self, scale: float) -> "Gaps":
        """Return the gaps for another level of ε, if K is all due to ε. K and Ω are both diagonal here already."""
        from_data = self.data_share * (scale / self.scale) ** 2
        total = from_data + 1 - self.data_share
        return replace(self, testable=self.testable.scaled(total**-0.5), data_share=from_data / total, scale=scale)

    def pin(self, target: Estimates) -> Estimates:
        """Return the estimates, with as much of their non-estimable part as the constraints determine filled in."""
        if self.pinning is None or target.non_estimable is None or self.pinning.non_estimable is None:
            return target
        return subtract(target, target.non_estimable @ self.pinning.non_estimable.T, self.pinning)

    def update(self, target: Estimates) -> Estimates:
        """Return the mixed estimator of these estimates."""
        target = self.pin(target)
        root = classical_root(target, self.scale)
        return subtract(target, root @ classical_root(self.testable, self.scale)[:, : root.shape[1]].T, self.testable)


def has_covariance(noise: Noise, seen: Estimates) -> bool:
    """Whether these estimates have a finite joint covariance, as a comparison with constraints needs."""
    return (noise.joint or len(seen.value) == 1) and noise.scale > 0 and seen.finite


def compare(seen: Estimates, c: Vector, scale: float, error_root: Matrix | None = None) -> Gaps:
    """Compare estimates of Aθ with c, whose error has covariance Ω = error_root·error_rootᵀ."""
    gaps = replace(seen, value=seen.value - c, bias_variance=None)
    if seen.bias_variance is not None:
        gaps = _with_outside(gaps, np.diag(np.sqrt(seen.bias_variance)))
    n_data_columns = classical_root(gaps, scale).shape[1]
    if error_root is not None:
        gaps = _with_outside(gaps, error_root)
    pinning, gaps = _split(gaps)
    root = classical_root(gaps, scale)
    basis = whitener(root)
    if error_root is None:
        return Gaps(gaps.combine(basis), np.ones(len(basis)), scale, pinning)
    from_data = basis @ root[:, :n_data_columns]
    share, rotation = np.linalg.eigh(from_data @ from_data.T)
    # A combination that the data already know exactly, such as a repeated row less its twin, teaches nothing.
    useful = share > 1e-13
    internal = rotation.T[~useful] @ (basis @ gaps.value)
    return Gaps(gaps.combine(rotation.T[useful] @ basis), np.minimum(share[useful], 1.0), scale, pinning, internal)


def _split(gaps: Estimates) -> tuple[Estimates | None, Estimates]:
    """Return the combinations of the gaps that the data do not identify, and those that they do."""
    if gaps.non_estimable is None or not gaps.non_estimable.any():
        return None, replace(gaps, non_estimable=None)
    sizes = nonzero(row_norms(gaps.non_estimable))
    vectors, singular, _ = np.linalg.svd(gaps.non_estimable / sizes[:, None])
    rank = int(np.sum(singular > 1e-8))
    rows = vectors.T / sizes
    return gaps.combine(rows[:rank] / singular[:rank, None]), replace(gaps, non_estimable=None).combine(rows[rank:])


def classical_root(estimates: Estimates, scale: float) -> Matrix:
    """Return F, such that FFᵀ is the estimates' classical covariance."""
    sampling = scale * estimates.weights
    return sampling if estimates.outside is None else np.hstack([sampling, estimates.outside])


def _with_outside(estimates: Estimates, root: Matrix) -> Estimates:
    return replace(estimates, outside=root if estimates.outside is None else np.hstack([estimates.outside, root]))


def subtract(target: Estimates, gain: Matrix, gaps: Estimates) -> Estimates:
    """Return target − gain·gaps."""

    def less(mine: Matrix | None, theirs: Matrix | None, tolerance: float) -> Matrix | None:
        if mine is None or theirs is None:
            return mine if theirs is None else -gain @ theirs
        rest = np.zeros((len(mine), max(mine.shape[1], theirs.shape[1])))
        rest[:, : mine.shape[1]] = mine
        rest[:, : theirs.shape[1]] -= gain @ theirs
        rest[row_norms(rest) <= tolerance * row_norms(mine)] = 0.0
        return rest

    weights = less(target.weights, gaps.weights, 1e-12)
    assert weights is not None
    return replace(
        target,
        value=target.value - gain @ gaps.value,
        weights=weights,
        outside=less(target.outside, gaps.outside, 1e-12),
        non_estimable=less(target.non_estimable, gaps.non_estimable, 1e-8),
    )


def project(coefficients: Estimates, exact: Equations, centre: Vector | None = None) -> Estimates:
    """Move estimates of θ to the nearest point with Aθ = c: subtract Aᵀ(AAᵀ)⁻¹(Aθ̂ − c).

    `centre` is the mean row of X, where there is an intercept. Unless it is constrained itself, the
    intercept then follows the slopes, so that the fit still passes through the mean of the data.
    """
    basis = whitener(exact.A)
    A, c = basis @ exact.A, basis @ exact.c

    def gaps_of(estimates: Estimates) -> Estimates:
        seen = estimates.combine(A)
        return replace(seen, value=seen.value - c)

    if coefficients.non_estimable is not None:
        pinning, testable = _split(gaps_of(coefficients))
        coefficients = Gaps(testable, np.empty(0), 1.0, pinning).pin(coefficients)
    gain = A.T.copy()
    if centre is not None and not exact.A[:, 0].any():
        gain[0] = -centre @ gain[1:]
    return subtract(coefficients, gain, gaps_of(coefficients))
