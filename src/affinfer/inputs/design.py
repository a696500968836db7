"""The checked, named form that every input takes before it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from affinfer.arrays import Matrix
from affinfer.rows import Rows

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    rows: Rows
    columns: tuple[str, ...]
    """The name of each column of X."""
    intercept: bool = True
    outcome: str = "y"
    weighted: bool = False
    n_dropped: int = 0
    """Rows that were left out for a missing value."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary."""
    encode: Callable[[Any], Matrix] | None = None
    """Turns new rows into columns of X, where that takes more than matching their names."""

    @property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT, *self.columns) if self.intercept else self.columns
