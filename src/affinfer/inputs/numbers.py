"""Users' arrays and frames become checked float arrays, with their names if they have any."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from affinfer.arrays import Matrix, Seed, Vector, batches
from affinfer.errors import InputError
from affinfer.inputs.names import column_names, entry_names, positions
from affinfer.kernels.linalg import factoring
from affinfer.parallel import local_map

LARGEST = 1e140
"""Larger numbers are refused. This one's square, 1e280, leaves room to sum many before a float overflows."""


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_frame(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(type(value), "columns")


def as_floats(value: Any, what: str) -> Matrix:
    """Convert without copying where possible. Missing values become NaN."""
    if is_sparse(value):
        value = value.toarray()
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
        elif hasattr(value, "iloc"):
            value = value.to_numpy(dtype=float, na_value=np.nan)
        array = np.asarray(value)
        if value is None or array.dtype.kind in "cmM":
            raise TypeError(f"it is {'None' if value is None else array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be a rectangular array of real numbers ({error}).") from error


def check_finite(array: Matrix, what: str, names: Sequence[str] | None = None) -> None:
    """Refuse a NaN, an infinity or a number too large to square, and say where it is."""
    flat = array.ravel(order="K")
    parts = [flat[part] for part in batches(len(flat), 2**23)]
    if sum(local_map(_sum_of_squares, parts)) < LARGEST**2:
        return
    places = np.argwhere(~(np.abs(array) < np.float64(LARGEST)))
    if len(places):
        row, *column = places[0]
        place = f"row {row}" + "".join(f", column {repr(names[j]) if names else j}" for j in column)
        raise InputError(f"{what} holds {array[tuple(places[0])]} at {place} (counting from 0). Remove or correct it.")


def _sum_of_squares(values: Vector) -> float:
    """This avoids BLAS, whose threads would go on spinning and take a core from the fit that follows."""
    return float(np.einsum("i,i->", values, values))


def as_vector(value: Any, what: str, length: int | None = None, *, finite: bool = True) -> Vector:
    vector = as_floats(value, what)
    if sum(size != 1 for size in vector.shape) > 1:
        raise InputError(f"{what} must be one-dimensional, but has shape {vector.shape}.")
    vector = vector.reshape(-1)
    if length is not None and len(vector) != length:
        raise InputError(f"{what} has {len(vector):,} entries, but {length:,} are needed.")
    if finite:
        check_finite(vector, what)
    return vector


def as_named_vector(
    value: Any, what: str, length: int, names: Sequence[str] | None, *, partial: bool = False
) -> Vector:
    """Return the entries in the order of `names`. With `partial`, an entry may be NaN or absent."""
    own = entry_names(value)
    entries = list(value.values()) if isinstance(value, Mapping) else value
    if own is None or names is None:
        vector = as_vector(entries, what, length, finite=False)
    else:
        given = np.append(as_vector(entries, what, finite=False), np.nan)
        if partial:
            place = {name: position for position, name in enumerate(own)}
            vector = given[[place.get(name, -1) for name in names]]
        else:
            vector = given[positions(names, own, f"The names of {what} do not match")]
    check_finite(np.where(np.isnan(vector), 0.0, vector) if partial else vector, what)
    return vector


def as_matrix(value: Any, what: str) -> Matrix:
    """Return a finite matrix. A vector becomes one row."""
    matrix = np.atleast_2d(as_floats(value, what))
    if matrix.ndim > 2:
        raise InputError(f"{what} must be two-dimensional, but has shape {matrix.shape}.")
    check_finite(matrix, what, column_names(value))
    return matrix


def as_square(value: Any, what: str, size: int, names: Sequence[str] | None = None) -> Matrix:
    """Return a square matrix. A frame is put in the order of `names`."""
    matrix = as_matrix(value, what)
    if matrix.shape != (size, size):
        raise InputError(f"{what} must be {size} × {size}, but is {matrix.shape[0]} × {matrix.shape[1]}.")
    own_names = column_names(value)
    if own_names and hasattr(value, "index") and set(map(str, value.index)) == set(own_names):
        matrix = matrix[positions(own_names, list(map(str, value.index)), what)]
    if own_names and names is not None:
        order = positions(names, own_names, f"The names of {what} do not match")
        matrix = matrix[np.ix_(order, order)]
    return matrix


def as_covariance(value: Any, what: str, size: int, names: Sequence[str] | None = None) -> Matrix:
    """Return a symmetric positive semi-definite matrix. A frame is put in the order of `names`."""
    matrix = as_square(value, what, size, names)
    if np.abs(_correlations(matrix - matrix.T, matrix)).max(initial=0) > 1e-5:
        raise InputError(f"{what} is not symmetric. Give the whole covariance matrix, with both triangles.")
    if not is_semidefinite(matrix):
        raise InputError(
            f"{what} is not positive semi-definite, so it is not a covariance matrix. "
            "Compute all its entries from the same rows, and do not round them."
        )
    return (matrix + matrix.T) / 2


def is_semidefinite(matrix: Matrix) -> bool:
    """Test by a Cholesky factorisation, which allows for entries rounded to six digits in any units."""
    unit = _correlations(matrix, matrix)
    unit[np.diag_indices(len(unit))] += 1e-6 * np.sqrt(len(unit))
    with factoring(len(unit)):
        return not len(unit) or not lapack.dpotrf(unit.T, overwrite_a=True)[1]


def _correlations(matrix: Matrix, covariance: Matrix) -> Matrix:
    variances = covariance.diagonal()
    scale = np.sqrt(np.where(variances > 0, variances, 1e-8 * (np.abs(variances).max(initial=0) or 1e-200)))
    scaled: Matrix = matrix / scale / scale[:, None]
    return scaled


def as_seed(rng: Seed | None) -> int:
    """Return a whole-number seed, so that work done later on request does not depend on the order of asking."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a seed from 0 up or a NumPy generator, not {rng!r}.") from error
