"""A report as one web page that needs no other file, no script and no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined

from affinfer.display.plots import png
from affinfer.display.text import printable
from affinfer.reports.content import Report, ReportTable, Section, TableColumns
from affinfer.reports.terminal import as_text, readable_columns, strongest

_MOST_IN_ORDER = 40
"""Longer tables put the smallest p-values first."""
_MOST_ROWS, _MOST_ROWS_IN_ORDER = 1000, 5000  # The rows that a page shows; the CSV has them all.


@dataclass(frozen=True)
class _Sheet:
    headings: list[str]
    is_text: list[bool]
    rows: Sequence[tuple[bool, Sequence[str]]]
    """Whether each row is highlighted, and its cells."""
    caption: str


def report_html(report: Report, drawn: Mapping[str, bytes]) -> str:
    """Return the page. `drawn` holds the PNGs that have files of their own, by their stems."""
    environment = Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text("utf-8"))

    def laid_out(section: Section) -> tuple[Section, str, _Sheet | None]:
        picture = drawn[section.file] if section.file else png(section.figure) if section.figure else b""
        return section, b64encode(picture).decode(), _section_sheet(section.columns) if section.columns else None

    return template.render(
        summary=report.summary,
        headline=report.headline or _headline(report.tables[0]),
        notes=report.notes,
        picture="" if report.lead else b64encode(drawn["coefficients"]).decode(),
        lead=list(map(laid_out, report.lead)),
        tables=[(table.heading, _interval_sheet(table)) for table in report.tables],
        sections=list(map(laid_out, report.sections)),
        command=report.record.get("command"),
        version=report.record.get("version"),
    )


def _headline(table: ReportTable) -> str:
    inference = table.inference
    tested = ~np.isnan(inference.log10_p) & np.array([term != "Intercept" for term in inference.terms], dtype=bool)
    return f"{table.significance(tested, 'term')} for multiple tests." if tested.any() else ""


def _interval_sheet(table: ReportTable) -> _Sheet:
    inference, n = table.inference, len(table.inference)
    at = np.arange(n) if n <= _MOST_IN_ORDER else strongest(table, _MOST_ROWS)
    if table.in_order:
        at = np.sort(strongest(table, _MOST_ROWS_IN_ORDER))
    columns = readable_columns(inference, table.holm if table.tested else None, at)
    extra = {name: [as_text(values[j]) for j in at] for name, values in table.extra.items()}
    significant = table.tested & (table.holm.p_value < 1 - inference.level)
    marked, why = table.highlighted or (significant, "Highlighted rows are significant after Holm’s correction.")
    sentences = [why] if marked[at].any() else []
    if inference.alone is not None:
        alone = list(readable_columns(inference.alone, inference.alone, at).values())
        columns |= {"estimate alone": alone[1], "std error alone": alone[2]}
        columns |= {"p alone": alone[5]} if table.tested else {}
        sentences.append("“Alone” is from these data without anything from outside.")
    if inference.pooled is not None:
        pooled = list(readable_columns(inference.pooled, None, at).values())
        columns |= {"estimate pooled": pooled[1], "std error pooled": pooled[2]}
        sentences.append("“Pooled” trusts the other study. The first columns hold whatever it says.")
    # An estimate's sign means nothing without its allele, which must not scroll out of sight.
    leading = {"term": columns["term"]} | {name: extra[name] for name in ("effect_allele",) if name in extra}
    columns = leading | columns | extra
    columns = {name: columns[name] for name in table.on_page or columns if name in columns}
    if n > _MOST_IN_ORDER and table.tested and not table.in_order:
        sentences.append("The smallest p-values come first.")
    if n > len(at):
        sentences.append(f"These are {len(at):,} of {n:,} rows; {table.name}.csv has them all.")
    words = {"term", *(name for name, values in table.extra.items() if n and isinstance(values[0], str))}
    rows = list(zip(marked[at], zip(*columns.values(), strict=True), strict=True))
    headings = [name.replace("_", " ") for name in columns]
    return _Sheet(headings, [name in words for name in columns], rows, " ".join(sentences))


def _section_sheet(columns: TableColumns) -> _Sheet:
    n = len(next(iter(columns.values())))
    cells = [map(as_text, values[:_MOST_ROWS]) for values in columns.values()]
    is_text = [n > 0 and isinstance(next(iter(values)), str) for values in columns.values()]
    caption = f"The first {_MOST_ROWS:,} of {n:,} rows." if n > _MOST_ROWS else ""
    return _Sheet(list(columns), is_text, [(False, row) for row in zip(*cells, strict=True)], caption)
