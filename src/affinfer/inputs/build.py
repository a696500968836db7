"""Arrays, or a frame with or without a formula, become a `Design`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError, counted
from affinfer.inputs.design import Design
from affinfer.inputs.names import require_all_aligned
from affinfer.inputs.numbers import as_floats, as_vector, check_finite, is_frame, is_sparse
from affinfer.limits import require_memory
from affinfer.rows import TALL, ArrayRows, Block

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
    require_all_aligned({"X": first, "y": second, "weights": request.weights, "clusters": request.clusters})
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
        n, p = X.shape[0], X.shape[-1] if X.ndim == 2 else 1
        job = f"A sparse X of {n:,} × {p:,}, which every method makes dense in blocks,"
        require_memory(16 * min(n, TALL * p) * p, job, "Use fewer columns.")
        X = X.tocsr(copy=True)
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
    return Block(
        X if X.ndim == 2 else X.reshape(n, 1),
        as_vector(y, "y (one entry for each row of X)", n),
        None if weights is None else checked_weights(as_vector(weights, "weights", n)),
        None if clusters is None else cluster_codes(clusters, n),
    )


def checked_weights(weights: Vector, places: Sequence[object] | None = None, unit: str = "row") -> Vector:
    wrong = np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))
    if len(wrong):
        where = wrong[0] if places is None else places[wrong[0]]
        raise InputError(f"The weight at {unit} {where} is {weights[wrong[0]]}. Weights must be zero or positive.")
    return weights


def cluster_labels(clusters: Any) -> np.ndarray:
    """NumPy turns whole numbers with gaps into floats, in which long IDs would merge."""
    labels = np.asarray(clusters)
    if labels.dtype.kind == "f" and np.any(np.abs(labels) >= 2**53):
        labels = np.array(clusters.to_list() if hasattr(clusters, "to_list") else clusters, dtype=object)
        if any(isinstance(label, float) and abs(label) >= 2**53 for label in labels.flat):
            raise InputError(
                "clusters holds floats, which keep only 15 digits, so some labels may have merged. "
                "Read them as text or as integers."
            )
    return labels


def cluster_codes(clusters: Any, n: int) -> Indices:
    labels = cluster_labels(clusters)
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
    borrowed = isinstance(block.X, np.ndarray) and block.X.nbytes > _COPIED
    X = block.X.copy(order="K") if isinstance(block.X, np.ndarray) and not borrowed else block.X
    block = replace(block, X=X, y=block.y.copy(), weights=None if block.weights is None else block.weights.copy())
    return Design(ArrayRows(block, borrowed=borrowed), weighted=block.weights is not None, notes=notes, **description)


def weightless_note(count: int) -> tuple[str, ...]:
    return (f"Left out for a weight of zero: {counted(count, 'row')}.",) if count else ()
