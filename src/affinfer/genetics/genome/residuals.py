"""Take the covariates out of traits that each have missing values of their own."""

from collections import defaultdict

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.kernels.linalg import nonzero, row_norms


def span(columns: Matrix) -> Matrix:
    """Return an orthonormal basis of the columns, whatever their units and rank."""
    if not columns.size:
        return np.zeros((len(columns), 0))
    vectors, singular, _ = np.linalg.svd(columns / nonzero(row_norms(columns.T)), full_matrices=False)
    return np.ascontiguousarray(vectors[:, singular > 1e-8])


def covariate_basis(covariates: Matrix) -> Matrix:
    """Return an orthonormal basis of the intercept and the covariates."""
    varying = covariates[:, (covariates != covariates[:1]).any(axis=0)]
    centred = varying - varying.sum(axis=0) / max(len(varying), 1)
    return span(np.column_stack([np.ones(len(covariates)), centred]))


def residualised(values: Matrix, basis: Matrix) -> Matrix:
    along = basis.T @ values
    # Unlike @, dot uses BLAS for a basis of one column too. The result keeps the values' order in memory.
    fitted = np.dot(along.T, basis.T).T if values.flags.f_contiguous else np.dot(basis, along)
    residuals: Matrix = np.subtract(values, fitted, out=fitted)
    return residuals


def patterns(traits: Matrix) -> list[tuple[Mask, Indices]]:
    """Group the traits that the same people have. Return those people, and the traits, for each group."""
    present = ~np.isnan(traits.T)
    groups = defaultdict(list)
    for trait, people in enumerate(present):
        groups[np.packbits(people).tobytes()].append(trait)
    return [(present[group[0]], np.array(group)) for group in groups.values()]


def trait_residuals(traits: Matrix, basis: Matrix) -> Matrix:
    """Residualise complete traits. One that the covariates explain entirely becomes exactly zero."""
    residuals = residualised(residualised(traits, basis), basis)
    return residuals * (row_norms(residuals.T) > 1e-12 * row_norms(traits.T))


def residual_sd(y: Vector, covariates: Matrix) -> float:
    """Return the standard deviation of what the covariates leave of a trait."""
    basis = covariate_basis(covariates)
    return float(np.linalg.norm(trait_residuals(y[:, None], basis)) / np.sqrt(max(len(y) - basis.shape[1], 1)))
