"""Predict missing calls from the covariates, the person's other calls at a locus, and relatives' calls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import SolverError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.measurement import slopes_among_called
from affinfer.kernels.association import centre_calls
from affinfer.kernels.gaussian_fill import fill_conditional_means
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.parallel import local_map

Solve = Callable[[Matrix], Matrix]

_MOST_STEPS = 50
"""The most steps of expectation-maximisation for the covariance of a locus's variants."""
_Z_THRESHOLD, _LEAST_SHIFT = 4, 0.01
"""Missing calls go with a disease if they predict it at this z-score, and shift the called people's mean residual by
this many standard deviations. Where nine tenths of the controls lack a call, ignoring that gives a mean z² of 2.7."""
_HARMLESS = 0.2
"""A bias of up to this many standard errors is tolerated. It takes a 95% interval's coverage to 0.945."""


def fill_missing(counts: Matrix, missing: Mask, loci: list[Indices], basis: Matrix, solve: Solve | None) -> None:
    """Overwrite the missing calls of each locus's rows in `counts` (variants × people), which hold their means.

    `solve` multiplies columns by the inverse of a mixed model's covariance, if the regression has one.
    """
    incomplete = [own for own in loci if missing[own].any()]
    fills = [_Fill.of(counts[own], missing[own], basis) for own in incomplete]
    if fills and solve is not None:
        _from_relatives(fills, solve)
    for own, fill in zip(incomplete, fills, strict=True):
        counts[own] = np.where(missing[own], fill.predicted + (fill.deviations * fill.sd).T, counts[own])


def mean_would_bias(variants: Genotypes, basis: Matrix, residuals: Vector) -> bool:
    """Whether filling missing calls with the mean, and not from the covariates, would shift some estimate.

    It does where those who lack the call are unusual both in ancestry and in the trait, as in a batch of cases.
    """

    def shifts(block: slice) -> Vector:
        G = variants.read(block).T
        ends, people = centre_calls(G)[1]
        lacking = scipy.sparse.csr_array((residuals[people], people, ends), G.shape)
        return np.asarray(np.vecdot(G @ basis, lacking @ basis) / nonzero(row_norms(G)))

    return bool(np.abs(np.concatenate(list(local_map(shifts, variants.blocks())))).max() > _HARMLESS * residuals.std())


def informative_missingness(missing: Mask, residuals: Vector) -> Matrix:
    """Return people × indicators, for each pattern of missing calls that clearly goes with a disease.

    Those who are called then have another share of cases, and so other weights. A fit needs the indicator to see that.
    """
    patterns = np.unique(missing[missing.any(axis=1)], axis=0).astype(float)
    share, shift = patterns.mean(axis=1), patterns @ residuals / (len(residuals) * residuals.std())
    clear = np.abs(shift) > _Z_THRESHOLD * np.sqrt(share * (1 - share) / len(residuals))
    return np.asarray(patterns[clear & (np.abs(shift) > _LEAST_SHIFT * (1 - share))].T)


@dataclass(frozen=True)
class _Fill:
    """A locus with each person's missing calls predicted from their others."""

    predicted: Matrix
    """Variants × people: what the covariates predict."""
    sd: Vector
    deviations: Matrix
    """People × variants: the calls less `predicted`, in units of `sd`."""
    missing: Mask
    precision: Matrix

    @classmethod
    def of(cls, counts: Matrix, missing: Mask, basis: Matrix) -> "_Fill":
        """The covariance is learned by expectation-maximisation."""
        predicted = np.dot(slopes_among_called(counts, ~missing, basis), basis.T)
        deviations, lost = np.where(missing, 0.0, counts - predicted).T.copy(), missing.T.copy()
        sd = nonzero(np.sqrt(np.sum(deviations**2, axis=0) / np.sum(~lost, axis=0)))
        deviations /= sd
        n, k = deviations.shape
        # One imagined person with unrelated genotypes keeps the covariance of perfect proxies invertible.
        unknown, covariance = np.diag(lost.sum(axis=0)), np.eye(k)
        precision = covariance
        for _ in range(_MOST_STEPS if k > 1 else 0):
            before, covariance = covariance, (deviations.T @ deviations + unknown + np.eye(k)) / (n + 1)
            precision = np.asarray(np.linalg.inv(covariance), dtype=float)
            unknown = fill_conditional_means(deviations, lost, precision)
            if np.abs(precision @ (covariance - before)).max() < 0.1 / np.sqrt(n):  # A tenth of its sampling error.
                break
        return cls(predicted, sd, deviations, lost, precision)

    def unexplained(self, gradient: Matrix) -> Matrix:
        """Multiply each person's missing entries by their covariance given the person's calls."""
        whole = np.ascontiguousarray(np.linalg.solve(self.precision, gradient.T).T, dtype=float)
        explained = whole.copy()
        fill_conditional_means(explained, self.missing, self.precision)
        return np.asarray(whole - explained)


def _from_relatives(fills: list[_Fill], solve: Solve) -> None:
    """Let relatives' calls predict the missing ones too, in place.

    A mixed model contrasts relatives, so a filled call that ignores them is an error that shrinks the estimate. The
    missing entries of X that minimise tr(P·XᵀV⁻¹X), for the variants' precision P, are the conditional means under the
    model's own V. For a lone variant, that gives exactly the estimate without the people who lack its call.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    ends = np.cumsum([len(fill.sd) for fill in fills])[:-1]
    missing = np.hstack([fill.missing for fill in fills])

    def by_locus(columns: Matrix, function: Callable[[_Fill, Matrix], Matrix]) -> Vector:
        parts = map(function, fills, np.split(columns, ends, axis=1))
        return np.hstack(list(parts))[missing]

    def placed(entries: Vector) -> Matrix:
        columns = np.zeros(missing.shape)
        columns[missing] = entries
        return columns

    def gradient(columns: Matrix) -> Vector:
        return by_locus(solve(columns), lambda fill, own: own @ fill.precision)

    shape = (int(missing.sum()),) * 2
    curvature = LinearOperator(shape, lambda entries: gradient(placed(entries)), dtype=float)
    unrelated = LinearOperator(shape, lambda entries: by_locus(placed(entries), _Fill.unexplained), dtype=float)
    change, failed = cg(
        curvature, -gradient(np.hstack([f.deviations for f in fills])), M=unrelated, rtol=1e-3, atol=1e-8
    )
    if failed:
        raise SolverError("Missing calls could not be filled from relatives. Leave out poor variants with --geno.")
    for fill, own in zip(fills, np.split(placed(change), ends, axis=1), strict=True):
        fill.deviations[:] += own
