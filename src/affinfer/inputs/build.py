"""Arrays, or a frame with or without a formula, become a `Design`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError, counted
from affinfer.inputs.design import Design
from affinfer.inputs.names import require_aligned
from affinfer.inputs.numbers import as_floats, as_vector, check_finite, is_frame, is_sparse
from affinfer.rows import ArrayRows, Block

_COPIED = 2**23
"""Some answers read the rows after the fit. Up to this many bytes are copied; a larger X is watched for changes."""


@dataclass(frozen=True)
class Request:
    """The arguments of `af.fit` that describe the data. Weights and clusters are an array or a column's name."""

    intercept: bool = True
    weights: Any = None
    clusters: Any = None
    reserved: tuple[str, ...] = ()
    """Further columns that a formula's `.` must leave out."""

    @property
    def named(self) -> list[str]:
        return [value for value in (self.weights, self.clusters, *self.reserved) if isinstance(value, str)]


def build_design(first: Any, second: Any, request: Request) -> Design:
    """`first, second` are X and y, or a formula and its data."""
    if any(type(value).__module__.startswith("dask") for value in (first, second)):
        from affinfer.inputs.distributed import design_from_dask

        return design_from_dask(first, second, request)
    if hasattr(first, "to_frame") and isinstance(first.name, str) and first.name:
        first = first.to_frame()
    if isinstance(first, str) or is_frame(first):
        from affinfer.inputs.tabular import design_from_frame

        return design_from_frame(first, second, request)
    if request.named or isinstance(second, str):
        raise InputError("A column can be named only where X is a data frame. Give the values themselves.")
    require_aligned(first, second, "y")
    block = checked_block(first, second, request.weights, request.clusters)
    used = with_weight(block)
    return finish(
        used, len(block.y) - len(used.y), columns=default_names(block.X.shape[1]), intercept=request.intercept
    )


def default_names(p: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(p))


def checked_block(X: Any, y: Any, weights: Any, clusters: Any) -> Block:
    """Check bare arrays. Sparse and integer matrices stay as they are, since blocks are converted as needed."""
    if is_sparse(X):
        X = X.tocsr()
        if X.dtype.kind not in "biuf" or not np.isfinite(X.data).all():
            entries = X.tocoo()
            first = np.argmin(np.isfinite(entries.data))
            raise InputError(
                f"X holds {entries.data[first]} at row {entries.row[first]}, column {entries.col[first]} "
                "(counting from 0). Remove or correct it."
            )
    elif not (type(X) is np.ndarray and X.dtype.kind in "biu"):
        X = X if type(X) is np.ndarray and X.dtype == np.float32 else as_floats(X, "X")
        check_finite(X, "X")
    if X.ndim not in (1, 2):
        raise InputError(f"X must have a row for each observation and a column for each term, not shape {X.shape}.")
    n = X.shape[0]
    if isinstance(X, np.ndarray) and X.nbytes <= _COPIED:
        X = X.copy(order="K")
    return Block(
        X if X.ndim == 2 else X.reshape(n, 1),
        as_vector(y, "y (one entry for each row of X)", n).copy(),
        None if weights is None else checked_weights(as_vector(weights, "weights", n).copy()),
        None if clusters is None else cluster_codes(clusters, n),
    )


def checked_weights(weights: Vector, places: Sequence[object] | None = None, unit: str = "row") -> Vector:
    wrong = np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))
    if len(wrong):
        where = wrong[0] if places is None else places[wrong[0]]
        raise InputError(f"The weight at {unit} {where} is {weights[wrong[0]]}. Weights must be zero or positive.")
    return weights


def cluster_codes(clusters: Any, n: int) -> Indices:
    labels = np.asarray(clusters)
    if labels.shape not in ((n,), (n, 1)):
        raise InputError(f"clusters must hold one label for each of the {n:,} rows, not shape {labels.shape}.")
    if labels.dtype.kind in "biuUS":
        return np.unique(labels.reshape(n), return_inverse=True)[1]
    import pandas as pd

    codes: Indices = pd.factorize(labels.reshape(n))[0]
    if (codes < 0).any():
        raise InputError(f"clusters has no label at row {np.argmin(codes)} (counting from 0). Remove that row.")
    return codes


def with_weight(block: Block) -> Block:
    return block if block.weights is None or block.weights.all() else block.take(np.flatnonzero(block.weights))


def finish(block: Block, n_weightless: int, notes: tuple[str, ...] = (), **description: Any) -> Design:
    if not len(block.y):
        raise InputError("There are no rows to fit" + (": every weight is zero." if n_weightless else "."))
    notes += weightless_note(n_weightless)
    return Design(ArrayRows(block), weighted=block.weights is not None, notes=notes, **description)


def weightless_note(count: int) -> tuple[str, ...]:
    return (f"Left out for a weight of zero: {counted(count, 'row')}.",) if count else ()
