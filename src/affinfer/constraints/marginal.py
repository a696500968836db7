"""Constraints from an outside study that tested one covariate at a time.

On standardised columns the outside study's correlations with the outcome are r = Rβ + error, with R the target's
own correlation matrix. The error has three parts: the outside study's sampling noise, R/N; the target's
sampling noise in R, g·R/n, where g = βᵀRβ; and doubt about the outcome's scale, along r itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.constraints.value import Constraints
from affinfer.errors import InputError, counted, listing
from affinfer.inputs.build import Request, build_design
from affinfer.inputs.names import column_names
from affinfer.inputs.numbers import as_named_vector
from affinfer.kernels.linalg import nonzero
from affinfer.limits import require_memory

_SCALE_DOUBT = 0.05
"""The relative error allowed in all effects at once: two studies seldom adjust an outcome in just the same way."""

_FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Marginals:
    """An outside study's results for each of the target's columns."""

    correlation: Vector
    """With the outcome; NaN where the study lacks the column."""
    size: Vector
    """One over the variance of each correlation: the sample size, unless something has been spent."""
    spread: Vector
    """Each column's standard deviation there, as a multiple of the target's."""

    @classmethod
    def from_z(cls, z: Vector, size: Vector, spread: Vector) -> "Marginals":
        return cls(z / np.sqrt(size + z**2), size, spread)

    @property
    def z(self) -> Vector:
        r = np.clip(self.correlation, -0.999999, 0.999999)
        return np.asarray(r * np.sqrt(self.size / (1 - r**2)))

    def take(self, columns: Indices) -> "Marginals":
        return Marginals(self.correlation[columns], self.size[columns], self.spread[columns])

    def without(self, overlap: float, own_correlation: Vector, n: int) -> "Marginals":
        """Take out what `overlap` of the target's n rows put in, which leaves an independent study."""
        if not overlap:
            return self
        largest = self.size[~np.isnan(self.correlation)].max(initial=0)
        if not 0 < overlap <= n or overlap >= largest > 0:
            raise InputError(
                f"The overlap counts those of the target's {n:,} rows that are also in the outside study, and must "
                f"be less than that study's size. It cannot be {overlap:g}."
            )
        # A column that few measured cannot have had them all: its share is held to a half, or the whole study's.
        share = np.minimum(overlap / self.size, max(0.5, overlap / max(largest, overlap + 1)))
        return replace(
            self,
            correlation=(self.correlation - share * own_correlation) / (1 - share),
            size=(1 - share) ** 2 / (1 / self.size - share**2 / n),
        )


def from_marginal(
    z: Any, n_reference: Any, X: Any, y: Any, *, sd_reference: Any = None, overlap: float = 0
) -> Constraints:
    """See `Constraints.from_marginal`."""
    design = build_design(X, y, Request())
    rows, names = design.rows, column_names(X) and design.columns
    require_room(rows.p, rows.n - 1)
    scores = as_named_vector(z, "z (one for each column of X)", rows.p, names, partial=True)
    size = _positive(n_reference, "n_reference", scores, names)
    if np.ndim(overlap) or not isinstance(overlap, int | float | np.number):
        raise InputError(f"overlap must be one number, a count of rows, not {overlap!r}.")
    covariance = rows.moments.gram / (rows.n - 1)
    constant = ~np.isnan(rows.constants())
    covariance[constant] = covariance[:, constant] = 0.0
    sd = nonzero(np.sqrt(covariance.diagonal()))
    spread = np.ones(rows.p)
    if sd_reference is not None:
        spread = _positive(sd_reference, "sd_reference", scores, names) / sd[:-1]
    outside = Marginals.from_z(scores, size, spread)
    outside = outside.without(overlap, covariance[-1, :-1] / sd[:-1] / sd[-1], rows.n)
    learned = marginal_constraints(covariance, rows.n - 1, outside, design.columns, np.zeros(rows.p, dtype=bool))
    source = {"method": "marginal z-scores", "n_reference": float(np.nanmax(size)), "overlap": overlap}
    return learned.replace(terms=names, source=source)


def _positive(value: Any, what: str, scores: Vector, names: Sequence[str] | None) -> Vector:
    """Return one number for each z-score, and NaN where there is none."""
    repeated = np.full(len(scores), value) if np.ndim(value) == 0 and not isinstance(value, dict) else value
    values = as_named_vector(repeated, what, len(scores), names, partial=True)
    wrong = np.flatnonzero(~(values > 0) & ~np.isnan(scores))
    if len(wrong):
        column = repr(names[wrong[0]]) if names else wrong[0]
        raise InputError(f"{what} is {values[wrong[0]]:g} for column {column}. It must be positive.")
    return np.where(np.isnan(scores), np.nan, values)


def require_room(p: int, df: int) -> None:
    """Refuse more columns than the target's own correlations can bear."""
    if 2 * p > df + 1:
        raise InputError(
            f"Marginal z-scores are combined through the target's own correlations, which needs at least two rows "
            f"for each column. Here there are {p:,} columns, so keep {(df + 1) // 2:,} at most."
        )
    require_memory(96 * p**2, f"Combining {p:,} z-scores", "Use fewer columns.")


def marginal_constraints(
    covariance: Matrix,
    df: int,
    outside: Marginals,
    terms: Sequence[str],
    contradicted: Mask,
    scale_doubt: float = _SCALE_DOUBT,
) -> Constraints:
    """`covariance` is the target's, of [X, y] after any adjustment, on `df` degrees of freedom.

    `contradicted` marks z-scores that are already known to be wrong. Others may be found here.
    """
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not sd[-1]:
        raise InputError("The outcome is constant in the target, so z-scores cannot be put into its units.")
    R = covariance / nonzero(sd) / nonzero(sd)[:, None]
    given = np.flatnonzero(~np.isnan(outside.correlation) & (sd[:-1] > 0) & ~contradicted)
    if not len(given):
        raise InputError("No column that varies in the target has a usable z-score. Check their names and signs.")
    A, expected = _outside_design(R, outside.spread)
    r, error, explained = _weigh(R, df, outside, given, scale_doubt)
    gaps = outside.correlation[given] - expected[given]
    odd, distance = _contradicting(gaps, error + R[np.ix_(given, given)] * ((1 - explained) / df), df)
    rows = np.delete(given, odd)
    if len(odd):
        r, error, explained = _weigh(R, df, outside, rows, scale_doubt)
    error += R[np.ix_(rows, rows)] * _drift(outside.spread[rows], explained, distance, df)
    error = _allow_for_scale(error, r, expected[rows], R[np.ix_(rows, rows)] * ((1 - explained) / df))
    notes = []
    if lacking := [terms[j] for j in np.flatnonzero(np.isnan(outside.correlation)).tolist()]:
        notes.append(
            f"The outside study has no usable z-score for {counted(len(lacking), 'term')}: {listing(lacking)}."
        )
    if wrong := [terms[j] for j in np.union1d(given[odd], np.flatnonzero(contradicted)).tolist()]:
        notes.append(
            "Left out of the constraints, because the outside z-score contradicts those of its neighbours or these "
            f"data (often a wrong allele or sign): {listing(wrong, 50)}."
        )
    return Constraints(
        A[rows] * sd[:-1],
        r * sd[-1],
        terms,
        covariance=error * sd[-1] ** 2,
        labels=[terms[j] for j in rows.tolist()],
        family="gaussian",
        doubt=0.0,
        notes=notes,
    )


def _outside_design(R: Matrix, spread: Vector) -> tuple[Matrix, Vector]:
    """Return the matrix that turns standardised β into the outside correlations, and the target's forecast of them.

    The two studies are taken to share their correlations, but not their standard deviations.
    """
    A, spread = R[:-1, :-1], np.nan_to_num(spread, nan=1.0)
    if np.all(spread == 1):
        return A, R[-1, :-1]
    eigenvalues, basis = _spectrum(A, 1e-10)
    # Projecting keeps columns that are alike in the target from seeming to be told apart by their spreads.
    projected = (A * spread) @ basis
    return projected @ basis.T, projected @ (R[-1, :-1] @ basis / eigenvalues)


def _weigh(R: Matrix, df: int, outside: Marginals, rows: Indices, scale_doubt: float) -> tuple[Vector, Matrix, float]:
    """Return these columns' corrected correlations, the covariance of their errors, and g."""
    outside = outside.take(rows)
    rank, length = _explained(R, rows, outside.correlation)
    # The inverse of a sample correlation matrix is too large by this factor, on average.
    shrinkage = 1 - (rank + 1) / df
    explained = max(shrinkage * length - rank * float(np.mean(1 / outside.size)), 0.0)
    explained = min(explained + _explained_by_others(R, rows, df), 1.0)
    error = _error_covariance(R[np.ix_(rows, rows)], df, outside, explained, scale_doubt)
    return shrinkage * outside.correlation, error, explained


def _error_covariance(R: Matrix, df: int, outside: Marginals, explained: float, scale_doubt: float) -> Matrix:
    """Return the covariance of r − Rβ, where βᵀRβ is `explained`."""
    r, variance = outside.correlation, 1 / outside.size
    # Smaller samples may be nested in the larger ones, or may each lack rows of their own: allow for both.
    outside_noise = R * np.minimum.outer(variance, variance) + np.diag(variance - variance.min())
    # The second term is the noise in the standard deviations, which matters for nearly collinear columns.
    target_noise = (explained * R + np.outer(r, r) * (1 + R**2) / 2) / df
    # Columns that are alike in the target may differ a little outside, and published figures are rounded.
    nugget = np.diag(3 * variance / df + (0.001 * r) ** 2)
    total: Matrix = outside_noise + target_noise + scale_doubt**2 * np.outer(r, r) + nugget
    return total


def _allow_for_scale(error: Matrix, r: Vector, own: Vector, own_error: Matrix) -> Matrix:
    """Widen the error along r by as much as the target's own correlations differ from r in overall size.

    They differ so when only one study adjusted for a strong covariate, or measured the outcome more noisily.
    A ratio beyond what that can do is left for the compatibility test.
    """
    pull = np.linalg.solve(error + own_error, r)
    ratio = float(pull @ own / (pull @ r)) if r.any() else 1.0
    if not 0.5 < ratio < 3:
        return error
    return max(ratio, 1) ** 2 * error + (ratio - 1) ** 2 * np.outer(r, r)


def _drift(spread: Vector, explained: float, distance: float, df: int) -> float:
    """Return the multiple of R to add for populations that have drifted apart.

    Spreads that differ by more than chance suggest that correlations do too, as if they had been measured in a
    small sample. That much is allowed for, up to the most that the gaps' χ² `distance` leaves plausible.
    """
    suggested = 4 * explained * (np.var(np.log(spread)) - 1 / df)
    plausible = (distance / chdtri(len(spread), 0.9) - 1) / df
    return max(float(min(suggested, plausible)), 0.0)


def _explained(R: Matrix, columns: Indices, r: Vector) -> tuple[int, float]:
    """Return the rank of these columns, and rᵀR⁻¹r. Directions in which they barely vary are passed over."""
    eigenvalues, basis = _spectrum(R[np.ix_(columns, columns)], 1e-3)
    return len(eigenvalues), float(np.sum((r @ basis) ** 2 / eigenvalues))


def _spectrum(R: Matrix, least: float) -> tuple[Vector, Matrix]:
    eigenvalues, basis = np.linalg.eigh(R)
    return eigenvalues[eigenvalues > least], basis[:, eigenvalues > least]


def _explained_by_others(R: Matrix, columns: Indices, df: int) -> float:
    """Return the further share of the outcome's variance that the columns without a z-score explain."""
    if len(columns) == len(R) - 1:
        return 0.0
    fits = (_explained(R, chosen, R[-1, chosen]) for chosen in (columns, np.arange(len(R) - 1)))
    without, with_all = ((1 - share) * df / (df - rank) for rank, share in fits)
    return max(without - with_all, 0.0)


def _contradicting(gaps: Vector, covariance: Matrix, df: int) -> tuple[Indices, float]:
    """Return the few gaps that the others cannot predict, by Rosner's test, and the χ² of the rest.

    Each is judged against the scatter of the rest, so a study that differs throughout has no outliers: it is
    left whole for the compatibility test.
    """
    q = len(gaps)
    precision = np.linalg.inv(covariance + np.eye(q) * (0.01 / df))
    pulls, remaining = precision @ gaps, precision.diagonal().copy()
    total, limit = float(gaps @ pulls), ndtri(_FALSE_ALARM / 2 / q) ** 2
    removed = np.zeros((0, q))
    suspects: list[int] = []
    confirmed, distance = 0, total
    while len(suspects) < (q + 1) // 4:
        surprise = pulls**2 / remaining
        worst = int(np.argmax(surprise))
        if surprise[worst] <= limit:
            break
        column = (precision[worst] - removed[:, worst] @ removed) / np.sqrt(remaining[worst])
        pulls -= column * pulls[worst] / np.sqrt(remaining[worst])
        remaining -= column**2
        remaining[worst] = np.inf
        removed, total = np.vstack([removed, column]), total - surprise[worst]
        suspects.append(worst)
        if surprise[worst] > limit * total / (q - len(suspects)):
            confirmed, distance = len(suspects), total
    return np.sort(np.array(suspects[:confirmed], dtype=np.intp)), distance
