"""The fixed effects after a formula's bar: each row's levels, and those of new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask
from affinfer.inputs.names import positions, spelled
from affinfer.kernels.groups import compact, paired


@dataclass(frozen=True)
class Grouping:
    """One set of effects: a level for each combination of some columns' labels."""

    columns: tuple[str, ...]
    codes: Indices
    """Each row's level, from 0 with none unused."""

    @classmethod
    def of(cls, columns: Sequence[str], frame: Any) -> "Grouping":
        return cls(tuple(columns), _joint_codes([label_codes(frame[name]) for name in columns]))

    @property
    def name(self) -> str:
        return "^".join(self.columns)

    @property
    def size(self) -> int:
        return int(self.codes.max()) + 1

    def take(self, rows: Indices) -> "Grouping":
        return replace(self, codes=compact(self.codes[rows])[1])

    def find(self, fitted: Any, new: Any) -> Indices:
        """Return the level of each row of `new`, or −1 where no row of the `fitted` frame has it."""
        import pandas as pd

        positions(self.columns, list(new.columns), "The new rows lack a fixed effect's column", "Add it to them.")
        example = np.empty(self.size, dtype=np.intp)
        example[self.codes] = np.arange(len(self.codes))
        known, asked = (
            pd.MultiIndex.from_arrays([_as_text(frame[name]) for name in self.columns])
            for frame in (fitted[list(self.columns)].iloc[example], new)
        )
        return np.asarray(known.get_indexer(asked))


def label_codes(column: Any) -> Indices:
    """Number a complete column's labels from 0."""
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype) and column.max() < 2**62:
        return compact(column.to_numpy(dtype=np.intp))[1]
    return np.asarray(column.factorize()[0])


def _joint_codes(codes: Sequence[Indices]) -> Indices:
    return codes[0] if len(codes) == 1 else compact(paired(codes[0], _joint_codes(codes[1:])))[1]


def _as_text(column: Any) -> Any:
    codes, labels = column.factorize(use_na_sentinel=False)
    return np.array(list(map(spelled, labels.astype(object))), dtype=object)[codes]


def informative(groupings: Sequence[Grouping], interior: Mask | None = None) -> Mask:
    """Mark the rows that their own effects do not fit exactly.

    A level fits its rows exactly if it has only one, or if none of its outcomes is `interior` to the family's range.
    Leaving them out can make more such levels, so it is repeated.
    """
    kept, before = np.ones(len(groupings[0].codes), dtype=bool), -1
    while before != (before := int(kept.sum())):
        for codes in (grouping.codes for grouping in groupings):
            useful = np.bincount(codes, None if kept.all() else kept) > 1
            useful &= True if interior is None else np.bincount(codes, kept & interior) > 0
            if not useful.all():
                kept &= useful[codes]
    return kept
