"""A titled list of facts, tables and notes, for a terminal or a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from affinfer.display.text import WIDTH, printable, text_table


@dataclass(frozen=True)
class TextTable:
    header: tuple[str, ...]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def __str__(self) -> str:
        return "\n".join([*([_wrap(self.caption)] if self.caption else []), text_table(self.header, self.rows)])

    def html(self) -> str:
        caption = f"<caption>{escape(self.caption)}</caption>" if self.caption else ""
        body = "".join(_html_row(row, "td") for row in self.rows)
        return f"<table>{caption}<thead>{_html_row(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True)
class Summary:
    title: str
    facts: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    tables: tuple[TextTable, ...] = ()

    def __str__(self) -> str:
        indent = max((len(label) for label, _ in self.facts), default=0) + 2
        parts = [
            _wrap(self.title),
            "\n".join(_wrap(text, printable(label).ljust(indent)) for label, text in self.facts),
            *map(str, self.tables),
            "\n".join(_wrap(note, "* ") for note in self.notes),
        ]
        return "\n\n".join(filter(None, parts))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        left = ' style="text-align:left"'
        facts = "".join(f"<tr><th{left}>{escape(k)}</th><td{left}>{escape(v)}</td></tr>" for k, v in self.facts)
        parts = [
            f"<p><strong>{escape(self.title)}</strong></p>" if self.title else "",
            f"<table>{facts}</table>" if facts else "",
            *(table.html() for table in self.tables),
            *(f"<p>{escape(note)}</p>" for note in self.notes),
        ]
        # The classes keep a notebook from typesetting a name such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _wrap(text: str, label: str = "") -> str:
    # NUL, which printable text cannot hold, keeps "p = 0.01" on one line.
    return textwrap.fill(
        printable(text).replace(" p = ", " p\0=\0"),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def _html_row(cells: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
