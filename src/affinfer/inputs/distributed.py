"""Dask arrays and frames. Each worker summarises its own rows, and only the summaries travel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np
import pandas as pd

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError, listing
from affinfer.inputs import frames
from affinfer.inputs.checks import checked_block, default_names, each_row, weightless_note, with_weight
from affinfer.inputs.design import Design
from affinfer.inputs.dropped import Dropped
from affinfer.inputs.formula import STATEFUL
from affinfer.inputs.names import distinct_names, spelled
from affinfer.inputs.request import Request
from affinfer.inputs.tabular import Recipe, Roles
from affinfer.kernels.moments import Moments
from affinfer.parallel import computed, one_blas_thread
from affinfer.rows import ArrayRows, Block, Rows, constant_values, extremes, merge_extremes

T = TypeVar("T")

_Piece = tuple[Block, Dropped, int]
"""A chunk's usable rows, the count of its incomplete ones, and the count of those with a weight of zero."""

_WIDEST_FIRST_PASS = 4096
"""With more columns than this, cross-products wait until a method asks for them."""


@dataclass(frozen=True)
class _Survey:
    """What every fit needs to know, gathered in one reading of the data."""

    counts: Indices
    """The number of rows that are used, and the number with a weight of zero."""
    dropped: Dropped
    extremes: tuple[Vector, Vector]
    moments: Moments | None

    @classmethod
    def of(cls, piece: _Piece) -> "_Survey":
        rows = ArrayRows(piece[0], threads=False)
        counts = np.array([rows.n, piece[2]])
        moments = rows.moments if rows.p <= _WIDEST_FIRST_PASS else None
        return cls(counts, piece[1], rows.reduce(extremes, merge_extremes), moments)

    def merge(self, other: "_Survey") -> "_Survey":
        moments = self.moments and other.moments and self.moments.merge(other.moments)
        bounds = merge_extremes(self.extremes, other.extremes)
        return _Survey(self.counts + other.counts, self.dropped + other.dropped, bounds, moments)


class DaskRows(Rows):
    """Rows in chunks, each the result of a delayed call."""

    def __init__(self, pieces: Sequence[Any], p: int, clustered: bool) -> None:
        self.pieces, self.p, self.clustered = pieces, p, clustered
        self.survey = self._tree(_Survey.of, _Survey.merge)
        self.n = int(self.survey.counts[0])
        if self.survey.moments is not None:
            self.moments = self.survey.moments

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self._tree(partial(_reduce_piece, summarise, merge), merge)

    def constants(self) -> Vector:
        return constant_values(*self.survey.extremes)

    def _tree(self, summarise: Callable[[_Piece], T], merge: Callable[[T, T], T]) -> T:
        level = [dask.delayed(summarise)(piece) for piece in self.pieces]
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            level = [dask.delayed(merge)(*pair) for pair in pairs] + level[len(level) // 2 * 2 :]
        with one_blas_thread():
            result: T = computed(level[0])[0]
        return result


def _reduce_piece(summarise: Callable[[Block], T], merge: Callable[[T, T], T], piece: _Piece) -> T:
    return ArrayRows(piece[0], threads=False).reduce(summarise, merge)


def design_from_dask(first: Any, second: Any, request: Request) -> Design:
    """`first, second` are X and y, or a formula and its data; at least one is a Dask collection."""
    if request.timed or len(request.ways) > 1:
        raise _needs_memory("vcov='HAC'" if request.timed else "A second set of clusters")
    request = replace(request, clusters=next(iter(request.ways), None))
    computed(dask.delayed(int)())  # Find an empty cluster here, before Dask's own calls wait on it.
    if isinstance(first, str) or hasattr(first, "columns"):
        pieces, description = _frame_pieces(first, second, request)
    else:
        pieces, description = _array_pieces(first, second, request)
    rows = DaskRows(pieces, len(description["columns"]), request.clusters is not None)
    n_weightless = int(rows.survey.counts[1])
    if not rows.n:
        raise InputError("There are no complete rows with a positive weight to fit.")
    description["notes"] = (*description.get("notes", ()), *weightless_note(n_weightless))
    description.setdefault("has_offset", request.offset is not None)
    weighted, trials = request.weights is not None, request.trials is not None
    return Design(rows, weighted=weighted, trials=trials, dropped=rows.survey.dropped, **description)


def _needs_memory(what: str) -> InputError:
    return InputError(f"{what} needs all the rows in memory, and not in Dask's chunks. Call compute() on the data.")


def _beside(y: Any, request: Request) -> dict[str, Any]:
    return {"y": y} | {role: getattr(request, role) for role in ("weights", "clusters", "offset", "trials")}


def _array_pieces(X: Any, y: Any, request: Request) -> tuple[list[Any], dict[str, Any]]:
    X = _as_dask(X)
    X = (X if X.ndim == 2 else X.reshape(-1, 1)).rechunk({1: -1})
    columns = [X.to_delayed().ravel()]
    for name, values in _beside(y, request).items():
        vector = None if values is None else _as_dask(each_row(values, len(X)))
        if vector is not None and vector.shape not in ((len(X),), (len(X), 1)):
            raise InputError(f"{name} must have one entry for each of X's {len(X):,} rows, not shape {vector.shape}.")
        columns.append([None] * X.numblocks[0] if vector is None else vector.ravel().rechunk(X.chunks[:1]).to_delayed())
    starts = np.cumsum((0, *X.chunks[0][:-1])).tolist()
    pieces = [dask.delayed(_array_piece)(*chunk) for chunk in zip(starts, *columns, strict=True)]
    return pieces, {"columns": default_names(X.shape[1]), "intercept": request.intercept}


def _as_dask(values: Any) -> Any:
    array = values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values
    array = array if isinstance(array, dask.array.Array) else dask.array.from_array(np.asarray(array), chunks=-1)
    return array[...].compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _array_piece(start: int, X: Any, y: Any, weights: Any, clusters: Any, offset: Any, trials: Any) -> _Piece:
    try:
        block = checked_block(X, y, weights, clusters, offset, trials)
    except InputError as error:
        raise InputError(f"In the chunk that starts at row {start:,}: {error}") from error
    used = with_weight(replace(block, clusters=None if clusters is None else _hashed(pd.Series(clusters))))
    return used, Dropped(), len(block.y) - len(used.y)


def _hashed(labels: Any) -> Indices:
    """Give each cluster the same number on every worker, without any one of them seeing all the labels."""
    codes, distinct = pd.factorize(labels)
    names = np.array(list(map(spelled, distinct)), dtype=object)
    hashed: Indices = pd.util.hash_array(names).view(np.int64)[codes]
    return hashed


def _frame_pieces(first: Any, second: Any, request: Request) -> tuple[list[Any], dict[str, Any]]:
    text, frame = (first, second) if isinstance(first, str) else (None, first)
    if not hasattr(frame, "npartitions"):
        raise InputError("With a Dask outcome, X must be a Dask frame or an array.")
    frame = frame.rename(columns=dict(zip(frame.columns, distinct_names(frame.columns, "The columns"), strict=True)))
    names: dict[str, Any] = {}
    for role, values in _beside(None if text else second, request).items():
        names[role] = values if values is None or isinstance(values, str) else f"({role})"
        if names[role] is not values:
            if not hasattr(values, "to_frame"):
                raise InputError(f"Beside a Dask frame, {role} must be a column's name or a Dask series.")
            frame = frame.assign(**{str(names[role]): values})
    roles = Roles.of(text, names.pop("y") or "", list(frame.columns), Request(request.intercept, **names))
    if roles.formula.effects:
        raise _needs_memory("Absorbing fixed effects")
    if learning := {call for term in (roles.formula.outcome, *roles.formula.terms) for call in term.calls & STATEFUL}:
        raise InputError(f"{listing(sorted(learning))} must see a whole column at once. Compute it as a column first.")
    frame = frame[roles.columns]
    recipe = Recipe(roles, _examples(frame, roles))
    pieces = [dask.delayed(partial(_frame_piece, recipe))(part) for part in frame.to_delayed()]
    return pieces, recipe.description() | {"has_offset": bool(roles.formula.offsets)}


def _examples(frame: Any, roles: Roles) -> Any:
    """Return complete rows that show every category, from which the formula learns its columns."""
    complete = frame.dropna(subset=[name for name in frame.columns if name not in roles.filled])
    for name in roles.amounts:
        complete = complete[complete[name] != 0]
    categorical = {*frames.non_numbers(frame), *roles.categories} & {*roles.formula.variables}
    examples = computed(*(complete.drop_duplicates(subset=[name]) for name in sorted(categorical)))
    firsts = (computed(part.map_partitions(pd.DataFrame.head, 1))[0] for part in (complete.partitions[0], complete))
    shown = pd.concat(examples) if examples else next((first for first in firsts if len(first)), ())
    if not len(shown):
        raise InputError("No row is complete. Leave out the columns that have no values.")
    return frames.typed(shown, roles.categories, n_rows=20_000)


def _frame_piece(recipe: Recipe, part: Any) -> _Piece:
    roles = recipe.roles
    weighted = part[~part[roles.amounts].isin([0]).any(axis=1)] if roles.amounts else part
    complete, dropped = frames.complete_rows(weighted, roles.filled)
    used, none = weighted[complete], np.empty(0)
    weights, offset = none if roles.amounts else None, none if roles.formula.offsets else None
    block = (
        recipe.block(used)
        if len(used)
        else Block(np.empty((0, len(recipe.terms.columns))), none, weights, None, offset)
    )
    block = replace(block, clusters=_hashed(used[roles.clusters[0]]) if roles.clusters else None)
    return block, dropped, len(part) - len(weighted)
