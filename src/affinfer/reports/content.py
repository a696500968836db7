"""What a report says, apart from how it is shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from affinfer.errors import counted
from affinfer.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from affinfer.arrays import Mask
    from affinfer.display.summary import Summary
    from affinfer.inference.intervals import Inference
    from affinfer.inference.joint import Test
    from affinfer.model.result import Fit

TableColumns = Mapping[str, Any]
"""A table: a list or an array for each heading."""
Drawing = Callable[["Axes"], object]


@dataclass(frozen=True)
class ReportTable:
    """Intervals that are adjusted together, and that get a CSV file of their own."""

    name: str
    """The file's stem and the key in fit.json, such as "coefficients"."""
    inference: "Inference"
    extra: TableColumns = field(default_factory=dict)
    """More about each term, such as a variant's position."""
    essential: tuple[str, ...] = ()
    """Those of the extra columns that the terminal, with its little room, must show too."""
    tested: bool = True
    """Whether people want its p-values. Those of predictions are left to the CSV and the JSON."""
    title: str = ""
    """Its heading, if that is not its name."""
    on_page: tuple[str, ...] | None = None
    """The columns that the page shows, in order, if not all. One that the table lacks is passed over."""
    in_order: bool = False
    """Whether the page keeps the order of the rows, however many they are."""
    highlighted: "tuple[Mask, str] | None" = None
    """The rows that the page highlights, and a sentence that says why, if not those significant after Holm's."""

    @property
    def heading(self) -> str:
        return self.title or self.name.capitalize()

    @cached_property
    def holm(self) -> "Inference":
        return self.inference.adjust("holm")

    def significance(self, among: "Mask", noun: str) -> str:
        """Count the significant terms among these, in a sentence that the caller ends."""
        alpha = 1 - self.inference.level
        before, after = ((source.p_value[among] < alpha).sum() for source in (self.inference, self.holm))
        return (
            f"Significant at the {100 * alpha:.4g}% level: {before:,} of {counted(int(among.sum()), noun)}, "
            f"and {after:,} after Holm’s correction"
        )


@dataclass(frozen=True)
class Section:
    """A part of the page. What it has is shown in this order, and all its text is escaped."""

    title: str
    text: str = ""
    facts: tuple[tuple[str, str], ...] = ()
    figure: Drawing | None = None
    """Draws on the axes it is given. It is called only when a page is written."""
    columns: TableColumns | None = None
    file: str | None = None
    """The stem of the PNG and SVG files that the figure is also written to."""


@dataclass(frozen=True)
class Report:
    summary: "Summary"
    record: Mapping[str, Any]
    """What fit.json holds besides the tables. It may contain NumPy values, paths and NaN."""
    tables: tuple[ReportTable, ...]
    """The first is the main result."""
    sections: tuple[Section, ...] = ()
    figure: Drawing | None = None
    """The main picture, if it is not the first table's ordered intervals."""
    headline: str | None = None
    """The page's first sentence, if it is not the count of significant terms."""
    lead: tuple[Section, ...] = ()
    """Sections that come before all else on the page. They take the place of the main picture."""
    files: Mapping[str, Callable[[], str]] = field(default_factory=dict)
    """The text of any further files, by name."""

    @property
    def notes(self) -> tuple[str, ...]:
        of_tables = (note for table in self.tables for note in table.inference.notes)
        return tuple(dict.fromkeys([*self.summary.notes, *of_tables]))

    def with_origin(self, command: str, options: Mapping[str, Any]) -> Self:
        """Return a copy that says how to get it again."""
        return replace(self, record={**self.record, "version": __version__, "command": command, "options": options})


def test_record(test: "Test | None") -> dict[str, Any] | None:
    names = ("null", "statistic", "df", "df_denominator", "p_value")
    return None if test is None else {name: getattr(test, name) for name in names}


def fit_record(fit: "Fit") -> dict[str, Any]:
    """Return the facts about a fit that programs read from fit.json."""
    names = ("outcome", "method", "family", "vcov", "n_obs", "sigma", "df_resid", "constraints_used")
    return {name: getattr(fit, name) for name in names} | {
        "compatibility": test_record(fit.compatibility),
        "verdicts": [vars(verdict) | {"test": verdict.test and verdict.test.result} for verdict in fit.verdicts],
    }
