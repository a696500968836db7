"""How many rows were left out for a missing value, by column and cause."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from affinfer.arrays import Mask
from affinfer.errors import listing


@dataclass(frozen=True)
class Dropped:
    causes: Counter[str] = field(default_factory=Counter)
    """The rows for each phrase, such as "in age". A row counts under its first cause, so the counts add up."""

    @classmethod
    def among(cls, n: int, causes: Iterable[tuple[str, Mask]]) -> "tuple[Mask, Dropped]":
        """Return which of n rows have none of these causes, and the count of the others."""
        kept, counts = np.ones(n, dtype=bool), Counter[str]()
        for cause, rows in causes:
            counts[cause] += int(np.count_nonzero(rows & kept))
            kept &= ~rows
        return kept, cls(+counts)

    def __len__(self) -> int:
        return self.causes.total()

    def __add__(self, other: "Dropped") -> "Dropped":
        return Dropped(self.causes + other.causes)

    def __str__(self) -> str:
        return listing((f"{count:,} {cause}" for cause, count in self.causes.most_common()), 8)
