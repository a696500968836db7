"""Find a table's separator and header, and cut it into cells of text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from affinfer.arrays import Indices
from affinfer.errors import InputError, counted

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "#N/A", "#NA", "<NA>", "NULL", "null", ".")

Record = tuple[int, list[str]]
"""A row's number in the file, and its cells."""

_HEAD = 50
"""The rows among which the header is sought."""
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_COMMENT = re.compile(r"#[#\s]|#$|sep=.$|```")


@dataclass(frozen=True)
class Grid:
    names: list[str]
    cells: pa.Table
    """A column of text for each name."""
    places: Indices
    """Each row's number in the file."""
    unit: str
    """What those numbers count: "line" or "row"."""
    separator: str | None = None
    source: bytes = b""
    """The text that was cut, which still shows what was quoted."""


def grid_from_text(content: bytes) -> Grid:
    """Cut delimited text into cells."""
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f'Line {line:,} is not UTF-8 text. Save the file as "CSV UTF-8".') from error
    if b"\0" in content:
        raise InputError('It holds zero bytes, so it is not UTF-8 text. Save the file as "CSV UTF-8".')
    separator = _separator([line for _, line in islice(_lines(content), _HEAD) if line])
    head = list(islice(_records(content, separator), _HEAD))
    header, names = _header(head, "line", separator)
    cells = _regular_cells(content, separator, head[header][0], len(names))
    if cells is None:
        return replace(grid_from_records(_records(content, separator), "line", separator), source=content)
    return Grid(names, cells, head[header][0] + 1 + np.arange(len(cells)), "line", separator, content)


def grid_from_records(records: Iterable[Record], unit: str, separator: str | None = None) -> Grid:
    """Gather the rows below the header, and refuse one that has too few or too many cells."""
    filled = (record for record in records if any(map(str.strip, record[1])))
    head = list(islice(filled, _HEAD))
    header, names = _header(head, unit, separator)
    width = len(names)
    body = chain(head[header + 1 :], filled)
    places: list[int] = []
    blocks = []
    while block := list(islice(body, 2**20 // width + 1)):
        for place, row in block:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(
                    f"Line {place:,} has {counted(len(row), 'field')}, but the header on line "
                    f"{head[header][0]} has {width:,}. Remove notes, write NA for a missing value, and put "
                    f"quotes around a value that holds the separator {separator!r}."
                )
            places.append(place)
        blocks.append(list(map(pa.array, islice(zip(*(row for _, row in block), strict=False), width))))
    columns = [pa.chunked_array([block[j] for block in blocks], pa.string()) for j in range(width)]
    return Grid(names, pa.table(columns, names), np.array(places, dtype=np.intp), unit, separator)


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines, with the comments above the table made blank."""
    above = True
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"), 1):
        line = line.strip(" \n")
        above = above and (not line or bool(_COMMENT.match(line)))
        yield number, "" if above or line == "```" else line


def _records(content: bytes, separator: str) -> Iterator[Record]:
    lines = (line + "\n" for _, line in _lines(content))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"The quotes on line {start:,} do not pair up ({error}). Close the quote, "
            "and write a quote inside a quoted value twice."
        ) from error


def _separator(lines: list[str]) -> str:
    """Return the separator that gives the most lines the same number of fields."""
    lines = [re.sub(r'"[^"]*"', "_", line[:2000] if len(line) > 2**20 else line) for line in lines]

    def agreement(separator: str) -> int:
        # A header has the separator next to a name, which a decimal comma never is.
        if not any(separator in line and re.search(rf"\D[{separator}]|[{separator}]\D", line) for line in lines):
            return 0
        counts = Counter(line.count(separator) for line in lines)
        return max(counts.values()) if 2 * counts[0] <= len(lines) else 0

    best = max("\t;|,", key=agreement)
    if agreement(best):
        return best
    return " " if 2 * sum(len(line.split(None, 1)) > 1 for line in lines) > len(lines) else "\t"


def _header(head: list[Record], unit: str, separator: str | None) -> tuple[int, list[str]]:
    """Return the header's position and names: it has the most words of the rows down to the first of data."""
    if not head:
        raise InputError("It is empty. Export the table again.")
    width = Counter(len(row) for _, row in reversed(head)).most_common(1)[0][0]
    filled = sum(any(map(str.strip, column)) for column in zip(*(r for _, r in head if len(r) == width), strict=True))
    scores = []
    for position, (_, row) in enumerate(head):
        cells = [cell for cell in map(str.strip, row) if cell]
        words = sum(cell not in MISSING and not _NUMBER.fullmatch(cell) for cell in cells)
        unnamed_index = words > 0 and (not row[0].strip() or len(row) == width - 1)
        scores.append((abs(len(row) - width) <= 1, words + unnamed_index, len(row) == width, len(cells)))
        titled = position == 0 and words and len(head) > 2 and _all_words(head[1][1]) and not _all_words(head[2][1])
        if len(row) == width and len(cells) >= filled and words < len(cells) and not titled:
            break
    position = scores.index(max(scores))
    # A title may split into as many words as there are columns. Names seldom read as a phrase.
    if scores[position + 1 : position + 2] == [scores[position]] and _is_phrase(head[position][1], separator):
        position += 1
    place, row = head[position]
    names = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in row]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    if not scores[position][1] or 2 * sum(not number.isdigit() for number in numbers) >= len(names):
        raise InputError(f"It has no header: {unit} {place} holds data. Put the columns' names above it.")
    below = [row for _, row in head[position + 1 :]]
    if len(names) == width - 1 and all(row[-1].strip() for row in below[:1]) and _labelled(below, separator):
        return position, ["", *names]  # R's write.table gives its row names no heading.
    while len(names) > width and not names[-1]:
        names.pop()
    return position, names


def _labelled(rows: list[list[str]], separator: str | None) -> bool:
    """Beside commas, a field too many may be a decimal comma, unless the first field counts the rows."""
    firsts = [row[0].strip() for row in rows]
    return separator in (" ", "\t") or firsts in ([str(i + start) for i in range(len(rows))] for start in (0, 1))


def _all_words(row: list[str]) -> bool:
    return not any(cell.strip() in MISSING or _NUMBER.fullmatch(cell.strip()) for cell in row)


def _is_phrase(row: list[str], separator: str | None) -> bool:
    return separator == " " and not {"of", "the", "in", "and", "for", "from", "by"}.isdisjoint(row)


def _regular_cells(content: bytes, separator: str, skip: int, width: int) -> pa.Table | None:
    """Cut text quickly, or return `None` unless each line is one row of `width` fields."""
    padded = b" " in content and f"{separator} ".encode() in content
    open_quote = b'"' in content and content.count(b'"') % 2
    if padded or open_quote or (separator == " " and re.search(rb"\n |\t", content)):
        return None
    names = list(map(str, range(width)))
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(skip_rows=skip, column_names=names, block_size=max(2**22, 2**12 * width)),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[word for word in MISSING if word != "NA"],  # It may be a label.
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    n_lines = content.count(b"\n") + (not content.endswith(b"\n"))
    return cells if skip + len(cells) == n_lines else None
