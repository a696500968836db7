"""Vectors and matrices whose entries carry names are matched by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from affinfer.arrays import Vector
from affinfer.inputs.numbers import as_vector, check_finite, distinct_names, positions


def entry_names(value: Any) -> tuple[str, ...] | None:
    """Return a mapping's keys or a pandas index, or `None` where they are absent or only numbers."""
    index = list(value if isinstance(value, Mapping) else value.index if hasattr(value, "iloc") else ())
    return distinct_names(index, "The rows") if any(isinstance(name, str) for name in index) else None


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
