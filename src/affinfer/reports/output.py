"""Send a report to standard output or to a folder."""

import sys
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from affinfer.files import write_files
from affinfer.reports.content import Report
from affinfer.reports.folder import RECORD, digest, superseded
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


def write_report(report: Report, folder: Path, inputs: Collection[Path] = ()) -> list[Path]:
    """Write a CSV for each table, fit.json, the figures and report.html, in place of the last run's."""
    from affinfer.display.plots import interval_plot, pictures, png
    from affinfer.reports.page import report_html

    files: dict[str, bytes | str] = {
        **{f"{table.name}.csv": csv_text(table_columns(table, as_text=True)) for table in report.tables},
        **{name: text() for name, text in report.files.items()},
    }
    drawn: dict[str, bytes] = {}
    for section in report.lead:
        if section.figure and section.file:
            drawn[section.file], files[f"{section.file}.svg"] = pictures(section.figure, ["png", "svg"])
    if not report.lead:
        drawn["coefficients"] = png(report.figure or partial(interval_plot, report.tables[0].inference))
    files |= {f"{stem}.png": picture for stem, picture in drawn.items()} | {"report.html": report_html(report, drawn)}
    listed = replace(report, record={**report.record, "files": {name: digest(files[name]) for name in files}})
    files = {RECORD: report_json(listed)} | files
    contents = {folder / name: content for name, content in files.items()}
    write_files(contents, partial(superseded, folder, files, inputs))
    return list(contents)
