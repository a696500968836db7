"""A report as text that fits 80 columns, and its tables rounded for reading."""

from dataclasses import replace

import numpy as np

from affinfer.arrays import Indices
from affinfer.display import summary
from affinfer.display.text import format_number, format_p
from affinfer.errors import counted
from affinfer.inference.intervals import POOLED, Inference
from affinfer.reports.content import Report, ReportTable

_MOST_IN_FULL, _STRONGEST = 60, 20  # A table of more rows than the first shows only as many as the second.
_SHORT_HEADINGS = {"effect_allele": "allele", "odds_ratio": "OR"}
"""Shorter headings, so that a variant's ID fits on the same line as its results."""


def report_text(report: Report) -> str:
    """Return the facts and the tables. The notes are not part of it."""
    tables = tuple(part for table in report.tables for part in _parts(table))
    return f"{replace(report.summary, notes=(), tables=tables)}\n"


def strongest(table: ReportTable, most: int) -> Indices:
    """Return the positions of the terms with the smallest p-values, smallest first, or else of the first."""
    if not table.tested:
        return np.arange(min(most, len(table.inference)))
    return np.argsort(table.inference.log10_p, kind="stable")[:most]


def readable_columns(inference: Inference, holm: Inference | None, at: Indices) -> dict[str, list[str]]:
    """Return the columns that people read, for the terms at these positions; with `holm`, p-values too."""
    (plain,) = replace(inference, alone=None, pooled=None).take(at).tables(most=None)
    columns = {heading: [row[k] for row in plain.rows] for k, heading in enumerate(plain.header)}
    if holm is None:
        del columns[plain.header[-1]]
        return columns
    return columns | {"p Holm": ["" if np.isnan(value) else format_p(value) for value in holm.log10_p[at]]}


def as_text(value: object) -> str:
    return format_number(value) if isinstance(value, float) else "" if value is None else str(value)


def _parts(table: ReportTable) -> list[summary.TextTable]:
    n = len(table.inference)
    at, caption = np.arange(n), table.name.replace("_", " ").capitalize()
    if n > _MOST_IN_FULL:
        at = strongest(table, _STRONGEST)
        which = f"{_STRONGEST} most significant" if table.tested else f"first {_STRONGEST}"
        caption += f": the {which} of {counted(n, 'row')} (--format csv lists all)"
    holm = table.holm if table.tested else None
    main = readable_columns(table.inference, holm, at)
    if table.essential:
        del main["std error"]  # The interval says as much, and the line has no room for both.
    main |= {_SHORT_HEADINGS.get(name, name): [as_text(table.extra[name][j]) for j in at] for name in table.essential}
    parts = [(caption, main)]
    if table.inference.alone is not None:
        parts.append(
            ("From these data alone", readable_columns(table.inference.alone, None if holm is None else holm.alone, at))
        )
    if table.inference.pooled and table.inference.pooling_matters:
        parts.append((POOLED.removesuffix("."), readable_columns(table.inference.pooled, None, at)))
    return [
        summary.TextTable(tuple(columns), list(zip(*columns.values(), strict=True)), title) for title, columns in parts
    ]
