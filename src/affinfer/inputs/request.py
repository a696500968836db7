"""The arguments of `af.fit` that say where its rows are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from affinfer.errors import InputError


@dataclass(frozen=True)
class Request:
    """The arguments of `af.fit` that describe the data. Each is an array or a column's name."""

    intercept: bool = True
    weights: Any = None
    clusters: Any = None
    """One set of labels, or a list of two."""
    reserved: tuple[str, ...] = ()
    """Further columns that a formula's `.` must leave out."""
    offset: Any = None
    trials: Any = None
    time: Any = None
    timed: bool = False
    """Whether the rows form a time series, ordered by `time` or else as they are given."""

    @property
    def ways(self) -> list[Any]:
        """The sets of cluster labels."""
        given = self.clusters
        if getattr(given, "shape", ())[1:] == (2,):
            return [given[name] for name in given.columns] if hasattr(given, "columns") else [given[:, 0], given[:, 1]]
        listed = isinstance(given, list | tuple) and 0 < len(given) <= 3
        if not (listed and all(isinstance(way, str) or np.ndim(way) for way in given)):
            return [] if given is None else [given]
        if len(given) > 2:
            raise InputError("clusters takes one set of labels or two. Leave out one that is nested in another.")
        return list(dict.fromkeys(given) if all(isinstance(way, str) for way in given) else given)

    @property
    def named(self) -> list[str]:
        given = (self.weights, *self.ways, self.offset, self.trials, *self.reserved)
        return [value for value in given if isinstance(value, str)]
