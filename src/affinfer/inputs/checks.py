"""Check the outcome, weights, trials and clusters of some rows, however they were given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError, counted
from affinfer.inputs.design import Design
from affinfer.inputs.numbers import as_floats, as_vector, check_finite, is_sparse
from affinfer.inputs.request import Request
from affinfer.kernels.groups import compact, paired
from affinfer.kernels.linalg import nonzero
from affinfer.limits import require_memory
from affinfer.rows import TALL, ArrayRows, Block

_COPIED = 2**23
"""An X of up to this many bytes is copied, as some answers reread it later. A larger one is watched for changes."""


def joint_labels(codes: Sequence[Indices], n: int, request: Request) -> Indices | None:
    """Return one label for each row: its cluster, its pair of clusters, or its place in time."""
    if not codes:
        return np.arange(n) if request.timed else None
    return codes[0] if len(codes) == 1 else paired(*codes)


def default_names(p: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(p))


def checked_block(X: Any, y: Any, weights: Any, clusters: Any, offset: Any = None, trials: Any = None) -> Block:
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
    block = Block(
        X if X.ndim == 2 else X.reshape(n, 1),
        as_vector(y, "y (one entry for each row of X)", n),
        None if weights is None else checked_weights(as_vector(weights, "weights", n)),
        None if clusters is None else cluster_codes(clusters, n),
        None if offset is None else as_vector(offset, "offset", n).copy(),
    )
    return block if trials is None else as_shares(block, as_vector(each_row(trials, n), "trials", n))


def each_row(values: Any, n: int) -> Any:
    return np.full(n, values) if isinstance(values, int | float | np.number) else values


def as_shares(block: Block, trials: Vector, places: Sequence[object] | None = None, unit: str = "row") -> Block:
    """Turn counts of events into shares of their trials, which multiply the weights."""
    events = block.y
    wrong = np.flatnonzero((events < 0) | ~(events <= trials) | (events != np.rint(events)) | np.isinf(trials))
    if len(wrong):
        raise InputError(
            f"At {unit} {wrong[0] if places is None else places[wrong[0]]} there are {events[wrong[0]]:g} events in "
            f"{trials[wrong[0]]:g} trials. With trials, the outcome must count the events, from 0 up to the trials."
        )
    return replace(block, y=events / nonzero(trials), weights=trials * (1 if block.weights is None else block.weights))


def checked_weights(weights: Vector, places: Sequence[object] | None = None, unit: str = "row") -> Vector:
    wrong = np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))
    if len(wrong):
        where = wrong[0] if places is None else places[wrong[0]]
        raise InputError(f"The weight at {unit} {where} is {weights[wrong[0]]}. Weights must be zero or positive.")
    return weights


def cluster_labels(clusters: Any) -> np.ndarray:
    """Return the labels as an array. NumPy would turn integers with missing values into floats, and merge long IDs."""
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
        labels = labels.reshape(n)
        return compact(labels)[1] if labels.dtype == np.intp else np.unique(labels, return_inverse=True)[1]
    import pandas as pd

    codes: Indices = pd.factorize(labels.reshape(n))[0]
    if (codes < 0).any():
        raise InputError(f"clusters has no label at row {np.argmin(codes)} (counting from 0). Remove that row.")
    return codes


def with_weight(block: Block) -> Block:
    return block if block.weights is None or block.weights.all() else block.take(np.flatnonzero(block.weights))


def checked_design(
    block: Block, n_weightless: int, request: Request, notes: tuple[str, ...] = (), **description: Any
) -> Design:
    """Return the design of checked rows, copied so that the caller's later changes cannot reach the fit."""
    if not len(block.y):
        raise InputError("There are no rows to fit" + (": every weight is zero." if n_weightless else "."))
    notes += weightless_note(n_weightless)
    borrowed = isinstance(block.X, np.ndarray) and block.X.nbytes > _COPIED
    X = block.X.copy(order="K") if isinstance(block.X, np.ndarray) and not borrowed else block.X
    block = replace(block, X=X, y=block.y.copy(), weights=None if block.weights is None else block.weights.copy())
    single = request.trials is not None and request.weights is None and bool(np.all(block.weights == 1))
    return Design(
        ArrayRows(replace(block, weights=None) if single else block, borrowed=borrowed),
        weighted=request.weights is not None,
        notes=notes,
        has_offset=block.offset is not None,
        trials=request.trials is not None and not single,
        two_way=len(request.ways) == 2,
        timed=request.timed,
        **description,
    )


def weightless_note(count: int) -> tuple[str, ...]:
    return (f"Left out for a weight of zero: {counted(count, 'row')}.",) if count else ()
