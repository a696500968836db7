"""CSV and JSON at full precision, for programs and spreadsheets."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from affinfer.arrays import Vector
from affinfer.display.text import printable
from affinfer.reports.content import Report, ReportTable, TableColumns

_FIRST = ("term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_holm")
_FORMULA = re.compile(r"\s*[=@]|\s*[-+](?!$|\d+\.?\d*$)")
"""The start of a cell that a spreadsheet would run as a formula. A number or a lone sign is harmless."""


def table_columns(table: ReportTable, *, as_text: bool = False) -> dict[str, Any]:
    """Return the tidy columns. `as_text` spells out the p-values that are too small for a float."""
    inference = table.inference
    columns = {**inference.columns(), "p_holm": table.holm.p_value}
    if as_text:
        for name, source in (
            ("p_value", inference),
            ("p_holm", table.holm),
            ("p_value_alone", inference.alone),
        ):
            if source is not None:
                columns[name] = _spelt_out(source.p_value, source.log10_p)
    beside = {name: values for name, values in columns.items() if name.endswith(("_alone", "_pooled"))}
    return {**{name: columns[name] for name in _FIRST}, **table.extra, **beside}


def _spelt_out(p_value: Vector, log10_p: Vector) -> list[float | str]:
    values: list[float | str] = p_value.tolist()
    for j in np.flatnonzero((log10_p < -307) & np.isfinite(log10_p)):
        exponent = math.floor(log10_p[j])
        values[j] = f"{10 ** (log10_p[j] - exponent):.12g}e{exponent}"
    return values


def csv_text(*tables: TableColumns) -> str:
    """Return the tables one below another, under all their headings."""
    headings = list(dict.fromkeys(name for table in tables for name in table))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, headings))
    for table in tables:
        blank = [None] * len(next(iter(table.values())))
        writer.writerows(zip(*(map(_cell, _listed(table.get(name, blank))) for name in headings), strict=True))
    return text.getvalue()


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if _FORMULA.match(text) else text
    return "NaN" if value != value else value


def report_json(report: Report) -> str:
    """Return the record, the notes and a list of rows for each table."""
    tables = {}
    for table in report.tables:
        columns = {**table_columns(table), "log10_p": table.inference.log10_p}
        rows = zip(*map(_listed, columns.values()), strict=True)
        tables[table.name] = [dict(zip(columns, row, strict=True)) for row in rows]
    words = {"summary": [f"{label}: {text}" for label, text in report.summary.facts], "notes": report.notes}
    return json_text({**report.record, "level": report.tables[0].inference.level, **words, **tables})


def json_text(value: Any) -> str:
    """Return strict JSON, in which NaN and the infinities are null."""
    return json.dumps(_strict(value), indent=2, allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    return str(value) if isinstance(value, PurePath) else value
