"""Constraints from an outside study that tested one covariate at a time.

On standardised columns the outside study's correlations with the outcome are r = Rβ + error, where R is the columns'
correlation matrix as the target's rows estimate it. The error has three parts: the outside study's sampling noise,
R/N; the noise in R, about g·R/n, where g = βᵀRβ; and doubt about the outcome's scale, along r itself.

The target's outcome gives only its units, so the constraints are independent of the target's own estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints import masking
from affinfer.constraints.value import FROM_MARGINAL, ConstraintSet, Numbers
from affinfer.constraints.z_scores import correlations, without_overlap
from affinfer.errors import InputError, counted, listing
from affinfer.inputs.build import build_design
from affinfer.inputs.names import column_names
from affinfer.inputs.numbers import as_named_vector
from affinfer.inputs.request import Request
from affinfer.kernels.linalg import factoring, nonzero
from affinfer.kernels.z_blocks import contradicted
from affinfer.limits import require_memory
from affinfer.rows import constant_values, extremes, merge_extremes

_SCALE_ERROR = 0.25
"""The relative error of all effects at once. Z-scores have no units, so they are scaled by the standard deviation of
the target's outcome, which may differ. Adjusting one study for a covariate that explains 40% of the variance moves
it by about this much. Where the outside noise is 30% larger, pooled 95% intervals cover 0.94 with it, and 0.63
without."""
_RARE_DIFFERENCES = 3
"""Two columns that agree in all of the target's n rows may still differ in a share 3/n of others (the rule of
three). Without this, for columns that differ in 0.2% of people, a sound study is dropped 13% of the time, and pooled
95% intervals cover 0.86, not 0.96."""
_ROUNDING = 0.001
"""The relative error of a z-score that was published to three digits. Without it, a sound study of ten million
people, with such columns, is dropped 31% of the time, not 5%."""
_RIDGE = 0.01
"""It is added to R's diagonal to find g = rᵀR⁻¹r, since R may be singular. With 10⁻⁹ instead, such columns' pooled
intervals are 3% longer, and cover no better."""


def from_marginal(
    z: Any, n_reference: Any, X: Any, y: Any, *, sd_reference: Any = None, overlap: float = 0
) -> ConstraintSet:
    """See `Constraints.from_marginal`."""
    design = build_design(X, y, Request())
    rows, names = design.rows, column_names(X) and design.columns
    require_memory(96 * rows.p**2, f"Combining {rows.p:,} z-scores", "Use fewer columns.")
    scores = as_named_vector(z, "z (one for each column of X)", rows.p, names, partial=True)
    stated = _positive(n_reference, "n_reference", scores, names)
    if np.ndim(overlap) or not isinstance(overlap, int | float | np.number):
        raise InputError(f"overlap must be one number, a count of rows, not {overlap!r}.")
    lowest, highest = rows.reduce(extremes, merge_extremes)
    varies = np.isnan(constant_values(lowest, highest))
    if not varies[-1]:
        raise InputError("The outcome is constant in the target, so z-scores cannot be put into its units.")
    covariance = rows.moments.gram * varies * varies[:, None] / (rows.n - 1)
    sd = nonzero(np.sqrt(covariance.diagonal()))
    R = covariance / sd / sd[:, None]
    outside_sd = np.full(rows.p, np.nan)
    if sd_reference is not None:
        outside_sd = _positive(sd_reference, "sd_reference", scores, names)

    wrong = contradicted(R[:-1, :-1], scores, 1 / rows.n)
    given = np.flatnonzero(~np.isnan(scores) & varies[:-1] & ~wrong)
    if not len(given):
        raise InputError("No column that varies in the target has a usable z-score. Check their names and signs.")
    study = _Study(given, correlations(scores, stated)[given], stated[given], outside_sd, overlap, rows.n)
    furthest = np.maximum(highest - rows.moments.mean, rows.moments.mean - lowest) * varies
    terms = np.array(design.columns, dtype=object)
    return ConstraintSet(
        **study.numbers(covariance)._asdict(),
        terms=names,
        mask=partial(study.masked, covariance, furthest),
        labels=terms[given].tolist(),
        family="gaussian",
        notes=_notes(terms[np.isnan(scores)].tolist(), terms[wrong].tolist()),
        source={"method": FROM_MARGINAL, "n_reference": float(np.nanmax(stated)), "overlap": overlap},
    )


@dataclass(frozen=True)
class _Study:
    """The outside study's correlations with the outcome, for the columns `given`, and a target of n rows."""

    given: Indices
    r: Vector
    size: Vector
    sd: Vector
    """Of every column, and NaN where the target's stands in."""
    overlap: float
    n: int

    def numbers(self, covariance: Matrix, noise: Vector | float = 0.0) -> Numbers:
        """`covariance` is the target's, of [X, y]. `noise` is the standard deviation that masking added to R."""
        given, sd = self.given, nonzero(np.sqrt(covariance.diagonal()))
        R = covariance / sd / sd[:, None]
        r, size = without_overlap(self.r, self.size, self.overlap, R[-1, given], self.n)
        R = _denoised(R[:-1, :-1], self.n - 1)
        error = _error_covariance(R[np.ix_(given, given)], r, size, self.n - 1, noise)
        return Numbers(R[given] * np.where(np.isnan(self.sd), sd[:-1], self.sd), r * sd[-1], error * sd[-1] ** 2)

    def masked(self, covariance: Matrix, furthest: Vector) -> Numbers:
        """The target's rows enter only through their covariance, so it is that which is masked."""
        scale = masking.scales(np.sqrt(covariance.diagonal()), furthest)
        noise, unit = masking.noise_size(self.n, len(scale)) / self.n, nonzero(scale)
        rng = masking.keyed(covariance / unit / unit[:, None], np.log(unit))
        covariance = masking.masked_gram(covariance, scale, noise, rng)
        in_rows = noise * np.maximum(scale / nonzero(np.sqrt(covariance.diagonal())), 1)[self.given]
        A, c, error = self.numbers(covariance, in_rows)
        return Numbers(
            masking.rounded(A, noise * np.abs(A).max(axis=0)),
            masking.rounded(c, masking.NEGLIGIBLE * np.sqrt(np.linalg.eigvalsh(error)[0].clip(0))),
            masking.rounded_covariance(error),
        )


def _positive(value: Any, what: str, scores: Vector, names: Sequence[str] | None) -> Vector:
    """Return one number for each z-score, and NaN where there is none."""
    repeated = np.full(len(scores), value) if np.ndim(value) == 0 and not isinstance(value, dict) else value
    values = as_named_vector(repeated, what, len(scores), names, partial=True)
    wrong = np.flatnonzero(~(values > 0) & ~np.isnan(scores))
    if len(wrong):
        column = repr(names[wrong[0]]) if names else wrong[0]
        raise InputError(f"{what} is {values[wrong[0]]:g} for column {column}. It must be positive.")
    return np.where(np.isnan(scores), np.nan, values)


def _denoised(R: Matrix, df: int) -> Matrix:
    """Shrink the correlations that are mostly sampling noise.

    A sample correlation has variance (1 − r²)²/df, so it is moved by a share of r(1 − r²): chance correlations fall
    towards zero, while strong ones stay. The share is that with the least expected squared error, as in Ledoit and
    Wolf (2004). The result is a mean of R and its elementwise cube, and so is a correlation matrix for any df.
    """
    complement = (1 - R**2) * np.outer(R.diagonal(), R.diagonal())
    shrinkage = R * complement
    share = min(float(np.sum(complement**3) / df / (np.vdot(shrinkage, shrinkage) or 1.0)), 1.0)
    return np.asarray(R - share * shrinkage)


def _error_covariance(R: Matrix, r: Vector, size: Vector, df: int, noise: Vector | float) -> Matrix:
    """Return the covariance of r − Rβ. R is given a sample's whole error, since shrinking it adds some bias."""
    variance = 1 / size
    # Smaller samples may be nested in the larger ones, or may each lack rows of their own: allow for both.
    outside = R * np.minimum.outer(variance, variance) + np.diag(variance - variance.min())
    outside += np.diag(_RARE_DIFFERENCES * variance / df + (_ROUNDING * r) ** 2)
    with factoring(len(R)):
        explained = r @ scipy.linalg.solve(R + _RIDGE * np.eye(len(R)), r, assume_a="pos") - variance.sum()
    g = float(np.clip(explained, np.max(r**2), 1))
    products = np.outer(r, r)
    # The last of the target's terms is the noise in its standard deviations, which matters for collinear columns.
    total: Matrix = outside + (g * R + products * R**2 / 2) / df + _SCALE_ERROR**2 * products
    total[np.diag_indices(len(r))] += g * noise**2
    return total


def _notes(lacking: Sequence[str], wrong: Sequence[str]) -> list[str]:
    notes = []
    if lacking:
        notes.append(
            f"The outside study has no usable z-score for {counted(len(lacking), 'term')}: {listing(lacking)}."
        )
    if wrong:
        notes.append(
            "Left out of the constraints, because the outside z-score contradicts those of correlated columns "
            f"(often a wrong allele or sign): {listing(wrong, 50)}."
        )
    return notes
