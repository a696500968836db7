"""The names that users' frames, series and dicts carry, by which they are matched."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from affinfer.arrays import Indices
from affinfer.errors import InputError, listing, suggestion


def column_names(value: Any) -> tuple[str, ...] | None:
    """Return a frame's column names, or `None` for an array or for pandas' default 0, 1, 2, ..."""
    columns = getattr(value, "column_names", None) if hasattr(value, "num_rows") else None
    columns = list(getattr(value, "columns", ()) if columns is None else columns)
    if columns == list(range(len(columns))):
        return None
    return distinct_names(columns, "The columns")


def entry_names(value: Any) -> tuple[str, ...] | None:
    """Return a mapping's keys or a pandas index, or `None` where they are absent or only numbers."""
    index = list(value if isinstance(value, Mapping) else value.index if hasattr(value, "iloc") else ())
    return distinct_names(index, "The rows") if any(isinstance(name, str) for name in index) else None


def series_names(value: Any) -> tuple[str, ...] | None:
    return entry_names(value) if getattr(value, "ndim", 0) == 1 else None


def spelled(label: object) -> str:
    """Return a label as text, with 1.0 as 1: one missing value turns a column of integers into floats."""
    return str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)


def row_names(index: Any) -> list[str]:
    """Name rows by a pandas index: `7`, or `line 7` where the index has a name."""
    prefix = f"{index.name} " if index.name else ""
    return [f"{prefix}{label!s}" for label in index]


def require_aligned(rows: Any, values: Any, what: str) -> None:
    """Refuse pandas objects whose indexes show other rows, or another order. A default index may stand for any rows."""
    if not (hasattr(rows, "iloc") and hasattr(values, "iloc")) or len(rows) != len(values):
        return
    one, other = rows.index, values.index
    if one.equals(other):
        return
    plain = any(list(index) == list(range(len(index))) for index in (one, other))
    if not plain or (other.isin(one).all() and one.isin(other).all()):
        raise InputError(f"{what} has other rows than the data, or has them in another order. Reindex it to match.")


def require_all_aligned(given: Mapping[str, Any]) -> None:
    """Hold each argument that has a pandas index to the first that has one."""
    indexed = {what: values for what, values in given.items() if hasattr(values, "iloc")}
    for what, values in list(indexed.items())[1:]:
        require_aligned(next(iter(indexed.values())), values, what)


def distinct_names(names: Sequence[object], what: str) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"{what} must be a list of names, not {names!r}.")
    words = tuple(map(str, names))
    if len(set(words)) < len(words):
        repeated = [word for word, count in Counter(words).items() if count > 1]
        raise InputError(f"{what} repeat a name: {listing(repeated)}. Give each its own.")
    return words


def positions(wanted: Sequence[str], known: Sequence[str], what: str, remedy: str = "") -> Indices:
    """Return where each wanted name stands among the known ones."""
    place = {name: position for position, name in enumerate(known)}
    for name in wanted:
        if name not in place:
            raise InputError(f"{what}: there is no {name!r}. {suggestion(name, known, remedy)}")
    return np.array([place[name] for name in wanted], dtype=np.intp)
