"""Send a report to standard output or to a folder."""

import sys
from collections.abc import Iterable
from functools import partial
from itertools import product
from pathlib import Path

from affinfer.errors import InputError
from affinfer.files import write_files
from affinfer.reports.content import Report
from affinfer.reports.formats import csv_text, report_json, table_columns
from affinfer.reports.terminal import report_text


def show(report: Report, format: str) -> None:
    """Print the report as a "table", as "csv" or as "json"."""
    if format == "csv":
        text = csv_text(*(table_columns(table, as_text=True) for table in report.tables))
    else:
        text = report_json(report) if format == "json" else report_text(report)
    sys.stdout.write(text)
    sys.stdout.flush()


def write_report(report: Report, folder: Path, inputs: Iterable[Path] = ()) -> list[Path]:
    """Write a CSV for each table, fit.json, the figures and report.html: all of them or none."""
    from affinfer.display.plots import interval_plot, pictures, png
    from affinfer.reports.page import report_html

    files: dict[str, bytes | str] = {
        **{f"{table.name}.csv": csv_text(table_columns(table, as_text=True)) for table in report.tables},
        **{name: text() for name, text in report.files.items()},
        "fit.json": report_json(report),
    }
    drawn: dict[str, bytes] = {}
    for section in report.lead:
        if section.figure and section.file:
            drawn[section.file], files[f"{section.file}.svg"] = pictures(section.figure, ["png", "svg"])
    if not report.lead:
        drawn["coefficients"] = png(report.figure or partial(interval_plot, report.tables[0].inference))
    files |= {f"{stem}.png": picture for stem, picture in drawn.items()} | {"report.html": report_html(report, drawn)}
    contents = {folder / name: content for name, content in files.items()}
    refuse_overwriting(contents, inputs)
    write_files(contents)
    return list(contents)


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, under whatever name or link."""
    for output, source in product(outputs, inputs):
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"Writing {output} would replace the input {source}. Choose another --out.")
