"""Constraints from a reference cohort that measured the covariates, the outcome and some auxiliary traits.

Any score Z that is independent of the outcome's noise gives ZᵀXβ/N = Zᵀy/N + error, whatever the correlations
of X in the cohort that later uses it. The scores here predict the auxiliary traits. Those share noise with the
outcome, so each row's score is fitted without that row's fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from affinfer.arrays import Indices, Mask, Matrix, Seed, Vector
from affinfer.constraints.masked_scores import ReferenceSums
from affinfer.constraints.value import FROM_REFERENCE, ConstraintSet, Numbers
from affinfer.errors import InputError, listing
from affinfer.inputs.names import column_names, require_all_aligned
from affinfer.inputs.numbers import as_floats, as_seed, as_vector, check_finite
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, triangular_inverse
from affinfer.limits import require_memory

FOLDS = 5
"""Chernozhukov and others (2018) found that cross-fitting works well with four or five."""
_FEWEST_ROWS = 4 * FOLDS
"""A smaller reference is refused."""
_FEWEST_DEGREES = 30
"""The residual degrees of freedom that are needed to estimate the noise, since Ω is then taken as known. With 3, the
constraints' 95% errors would cover 0.85, not 0.96."""
_PENALTIES = np.geomspace(1e-4, 1e3, 29)
"""The ridge penalties that are tried, on columns of length 1."""


def from_reference(X: ArrayLike, auxiliary: ArrayLike, y: ArrayLike, *, rng: Seed = 0) -> ConstraintSet:
    """See `Constraints.from_reference`."""
    require_all_aligned({"X": X, "auxiliary": auxiliary, "y": y})
    covariates, traits = _columns(X, "X"), _columns(auxiliary, "auxiliary")
    outcome = as_vector(y, "y (one entry for each row of X)", len(covariates), finite=False)
    if len(traits) != len(covariates):
        raise InputError(f"auxiliary has {len(traits):,} rows, but X has {len(covariates):,}. They must agree.")
    terms = column_names(X)
    labels = column_names(auxiliary) or [f"auxiliary {number}" for number in range(traits.shape[1])]
    # As in a fit, a table loses its incomplete rows, while a bare array must have none.
    complete = np.ones(len(outcome), dtype=bool)
    given = (("X", X, covariates, terms), ("auxiliary", auxiliary, traits, labels), ("y", y, outcome[:, None], None))
    for what, original, values, names in given:
        if hasattr(original, "to_frame") or column_names(original):
            complete &= ~np.isnan(values).any(axis=1)
            values = np.where(np.isnan(values), 0.0, values)
        check_finite(values, what, names)
    if complete.sum() < _FEWEST_ROWS:
        raise InputError(
            f"The reference cohort has {complete.sum()} complete rows, and {_FEWEST_ROWS} are needed at least."
        )
    covariates, traits, outcome = (_centred(part[complete]) for part in (covariates, traits, outcome))
    # Dealing the folds in the order of y makes them independent of the order of the rows.
    folds = np.empty(len(outcome), dtype=np.intp)
    folds[np.argsort(outcome, kind="stable")] = deal_folds(len(outcome), rng)
    scores = cross_fit(covariates, traits, folds)
    learned = score_constraints(covariates, traits, outcome, scores, labels, n_adjusted=1)
    source = {"method": FROM_REFERENCE, "n_obs": len(outcome), "n_dropped": int((~complete).sum())}
    return learned.replace(terms=terms, source=source)


def deal_folds(n: int, rng: Seed) -> Indices:
    """Return a fold for each of n rows, at random and in equal numbers."""
    return np.random.default_rng(as_seed(rng)).permutation(n) % FOLDS


@dataclass(frozen=True)
class CrossFitted:
    """Cross-fitted predictions of q traits from p columns."""

    values: Matrix
    """(N, q)"""
    flexibility: Matrix
    """(q, q): about Σ tr(HₖₗHₗₖ) over pairs of folds, where Hₖₗ maps fold l's trait to fold k's score."""


def cross_fit(X: Matrix, traits: Matrix, folds: Indices, usable: Mask | None = None) -> CrossFitted:
    """Predict each trait by ridge regression on the other folds. X and the traits are centred.

    `usable[k, t]` marks the columns that may predict trait t in fold k. They must be chosen without that fold.
    """
    (n, p), q = X.shape, traits.shape[1]
    require_memory(24 * n * p + 32 * min(n, p) ** 2, f"Learning from {n:,} × {p:,} values", "Use fewer columns.")
    X = X / nonzero(np.linalg.norm(X, axis=0))
    values, flexibility = np.zeros((n, q)), np.zeros((q, q))
    for fold in range(FOLDS):
        held_out = folds == fold
        root_degrees = np.zeros((q, p))
        groups = [(np.arange(q), np.arange(p))]
        if usable is not None:
            groups = [(np.array([trait]), np.flatnonzero(usable[fold, trait])) for trait in range(q)]
        for which, columns in groups:
            if len(columns):
                weights, degrees = _ridge(X[np.ix_(~held_out, columns)], traits[np.ix_(~held_out, which)])
                values[np.ix_(held_out, which)] = X[np.ix_(held_out, columns)] @ weights
                root_degrees[np.ix_(which, columns)] = np.sqrt(degrees / len(columns))[:, None]
        flexibility += root_degrees @ root_degrees.T / (FOLDS - 1)
    return CrossFitted(values, flexibility)


def _ridge(X: Matrix, traits: Matrix) -> tuple[Matrix, Vector]:
    """Return each trait's weights, tuned by generalised cross-validation, and its tr(H²)."""
    n, p = X.shape
    eigenvalues, basis = np.linalg.eigh(X.T @ X if p <= n else X @ X.T)
    kept = eigenvalues > 1e-10 * max(eigenvalues[-1], 1e-10)
    eigenvalues, basis = eigenvalues[kept, None], basis[:, kept]
    effects = basis.T @ (X.T @ traits) / np.sqrt(eigenvalues) if p <= n else basis.T @ traits
    penalties = _PENALTIES * max(1, p / n)
    shrinkage = eigenvalues / (eigenvalues + penalties)
    residual = np.sum(traits**2, axis=0) - (shrinkage * (2 - shrinkage)).T @ effects**2
    best = np.argmin(residual / (n - shrinkage.sum(axis=0)[:, None]) ** 2, axis=0)
    dual = effects / (eigenvalues + penalties[best])
    weights = basis @ (np.sqrt(eigenvalues) * dual) if p <= n else X.T @ (basis @ dual)
    return weights, np.sum(shrinkage[:, best] ** 2, axis=0)


def score_constraints(
    X: Matrix, traits: Matrix, y: Vector, scores: CrossFitted, labels: Sequence[str], n_adjusted: int
) -> ConstraintSet:
    """Return A = ZᵀX/N and c = Zᵀy/N. All columns are residuals on `n_adjusted` others, such as the intercept.

    Ω = (σ²ZᵀZ + ssᵀ∘flexibility)/N², where s is the covariance of the traits' noise with the outcome's. The
    second term arises because each fold's noise helps to fit the scores of the others.
    """
    if not y.any():
        raise InputError("The outcome is constant in the reference cohort, so nothing can be learned from it.")
    Z, n = scores.values, len(y)
    used = np.asarray(Z.any(axis=0))
    if not used.any():
        raise InputError("No auxiliary trait can be predicted from the covariates. Give traits that vary with them.")
    noise = _noise_covariances(X, np.column_stack([traits, y]), n - n_adjusted)
    covariance = noise[-1] * (Z.T @ Z) + np.outer(noise[:-1], noise[:-1]) * scores.flexibility
    idle = list(compress(labels, ~used))
    exact = Numbers(Z.T[used] @ X / n, Z.T[used] @ y / n, covariance[np.ix_(used, used)] / n**2)
    indirect = (scores.flexibility.diagonal() * traits.var(axis=0))[used]
    return ConstraintSet(
        **exact._asdict(),
        mask=ReferenceSums.of(exact, Z[:, used] - Z[:, used].mean(axis=0), X, y, indirect).masked,
        labels=list(compress(labels, used)),
        family="gaussian",
        notes=[f"No constraint comes from {listing(idle)}, which nothing predicts."] if idle else [],
    )


def _noise_covariances(X: Matrix, outcomes: Matrix, df: int) -> Vector:
    """Return the covariance of each column's noise with the last one's.

    Where regression would leave too few degrees of freedom, all the variance is counted as noise.
    """
    products: Vector = outcomes[:, -1] @ outcomes
    if X.shape[1] > df - _FEWEST_DEGREES:
        products /= df
        return products
    unit = X / nonzero(np.linalg.norm(X, axis=0))
    R, order = pivoted_cholesky(unit.T @ unit, 1e-10)
    effects = (outcomes.T @ unit)[:, order[: len(R)]] @ triangular_inverse(R[:, : len(R)])
    products -= effects @ effects[-1]
    products[-1] = max(products[-1], 0.0)
    products /= df - len(R)
    return products


def _columns(value: ArrayLike, what: str) -> Matrix:
    array = as_floats(value, what)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{what} must have a row for each individual, but has shape {array.shape}.")
    return array.reshape(len(array), -1)


def _centred(values: Matrix) -> Matrix:
    """Subtract the first row before the mean, so that a constant column becomes exactly zero."""
    shifted: Matrix = values - values[0]
    shifted -= shifted.mean(axis=0)
    return shifted
