"""The checked, named form that every input takes before it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from affinfer.arrays import Indices, Matrix
from affinfer.errors import counted
from affinfer.inputs.dropped import Dropped
from affinfer.inputs.groups import Grouping
from affinfer.inputs.names import distinct_names
from affinfer.row_covariance import RowCovariance
from affinfer.rows import ArrayRows, Rows

if TYPE_CHECKING:
    from affinfer.inputs.encoding import Encoder

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    rows: Rows
    columns: tuple[str, ...]
    """The name of each column of X."""
    intercept: bool = True
    outcome: str = "y"
    weighted: bool = False
    dropped: Dropped = field(default_factory=Dropped)
    notes: tuple[str, ...] = ()
    """Sentences for the summary."""
    row_labels: Any = None
    """The frame's own index of the rows that are used."""
    encode: "Encoder | None" = None
    """Turns new rows of a frame into columns of X. Without it, they are matched by name."""
    covariance: RowCovariance | None = None
    """Of the rows' noise, after scaling by the square roots of their weights. By default they are independent."""
    frame: Any = None
    """The used rows of the frame's own columns, where it is in memory."""
    entangled: frozenset[str] = frozenset()
    """The formula's variables that share a term with another, or are in its offset."""
    groupings: tuple[Grouping, ...] = ()
    """Fixed effects to absorb. They take the intercept's place."""
    has_offset: bool = False
    encode_offset: Callable[[Any], Matrix] | None = None
    """Turns new rows of a frame into the parts of their offset, if the fit read its own from columns."""
    trials: bool = False
    """Whether y is the share of events in several trials, by whose number the rows' weights are multiplied."""
    two_way: bool = False
    """Whether the rows' clusters are pairs of labels."""
    timed: bool = False
    """Whether the rows' clusters are times, in order."""

    def __post_init__(self) -> None:
        distinct_names(self.terms, "The model's terms")

    @property
    def extent(self) -> str:
        """The number of rows and of those dropped, in words, for an error that too few rows may explain."""
        dropped = (
            f" left after dropping {len(self.dropped):,} with missing values ({self.dropped})" if self.dropped else ""
        )
        return counted(self.rows.n, "row") + dropped

    def take(self, rows: Indices) -> "Design":
        """Return the design of these rows, in memory."""
        return replace(
            self,
            rows=ArrayRows(self.rows.whole().take(rows)),
            groupings=tuple(grouping.take(rows) for grouping in self.groupings),
            frame=None if self.frame is None else self.frame.iloc[rows],
            row_labels=None if self.row_labels is None else self.row_labels[rows],
        )

    @property
    def largest_first(self) -> list[Grouping]:
        """The fixed effects in the order in which they are solved for."""
        return sorted(self.groupings, key=lambda grouping: -grouping.size)

    @property
    def variables(self) -> tuple[str, ...]:
        """The frame's columns that the terms are made from; or without a frame, the columns of X."""
        return self.columns if self.encode is None else tuple(self.encode.variables)

    @property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT, *self.columns) if self.intercept else self.columns
