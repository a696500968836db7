"""Find a table's separator and header, and cut its text into cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from affinfer.arrays import Indices
from affinfer.errors import InputError, counted
from affinfer.inputs.tables_values import MISSING

Record = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
Piece = tuple[int, int, bytes]
"""Some whole rows: the number of their first line, their count of lines, and their text."""
Sieve = Callable[[bytes, Indices], tuple[bytes, Indices]]
"""Takes lines and their numbers, and returns those that are worth cutting: at least one."""

_HEAD = 50
"""The header is sought among this many first rows."""
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_COMMENT = re.compile(r'"?#([#\s]|\w+=|$)|"?sep=|```')  # How a comment above the header starts.


def read_head(lines: Iterable[tuple[int, str]], separator: str | None) -> tuple[list[str], list[Record], str]:
    """Return the comments above a table, its first rows, and its separator. A space stands for any white space."""
    comments: list[str] = []
    head: list[tuple[int, str]] = []
    for number, line in lines:
        if not head and _COMMENT.match(line):
            comments.append(line)
        else:
            head.append((number, line))
        if len(head) >= min(_HEAD, 3 + 2**19 // len(line)):
            break
    separator = separator or _separator([line for _, line in head])
    texts = (" ".join(line.split()) if separator == " " else line for _, line in head)
    reader, rows, done = csv.reader((f"{text}\n" for text in texts), delimiter=separator, skipinitialspace=True), [], 0
    with suppress(csv.Error):  # An open quote, which `cut` will name.
        for row in reader:
            rows.append((head[done][0], [cell.strip() for cell in row]))
            done = reader.line_num
    return comments, [row for row in rows if any(row[1])], separator


def _separator(lines: list[str]) -> str:
    """Return the separator that gives the most lines the same number of fields."""
    lines = [re.sub(r'"[^"]*"', "_", line) for line in lines]

    def agreement(mark: str) -> int:
        counts = Counter(len(line.split()) - 1 if mark == " " else line.count(mark) for line in lines)
        # A lone comma between digits is a decimal mark.
        if mark == "," and not any(re.search(r"\D,|,\D|,[^ ]*,", line) for line in lines):
            return 0
        return max(counts.values()) if lines and 2 * counts[0] < len(lines) + (mark != " ") else 0

    best = max("\t;|,", key=agreement)
    return " " if best == "\t" and agreement(" ") > agreement(best) else best


def find_header(head: Sequence[Record], separator: str) -> Record | None:
    """Return the first row that names the columns which are filled below it, unless that row holds data."""
    width = Counter(len(row) for _, row in reversed(head)).most_common(1)[0][0]
    filled = sum(map(any, zip(*(row for _, row in head[1:] if len(row) == width), strict=True)))

    def words(row: list[str]) -> int:
        return sum(cell not in MISSING and not _NUMBER.fullmatch(cell) for cell in row)

    # Of the rows down to the first of data, the header has the most words. An unnamed first column counts as one.
    scores = []
    for position, (_, row) in enumerate(head):
        named = words(row) + (words(row) > 0 and (not row[0] or len(row) == width - 1))
        scores.append((abs(len(row) - width) <= 1, named, len(row) == width, sum(map(bool, row))))
        titled = not position and len(head) > 2 and words(head[1][1]) == width > words(head[2][1]) and named
        if len(row) == width and scores[-1][3] >= max(filled, words(row) + 1) and not titled:
            break
    position = scores.index(max(scores))
    # A title may split into as many words as there are columns, but it reads as a phrase.
    if scores[position + 1 : position + 2] == [scores[position]]:
        position += bool(re.fullmatch(r"[A-Z][a-z]+( [a-z]+)+", " ".join(head[position][1])))
    place, names = head[position][0], [re.sub(r"\s*\n\s*", " ", cell) for cell in head[position][1]]
    if not scores[position][1] or 2 * sum(bool(_NUMBER.fullmatch(n)) and not n.isdigit() for n in names) >= len(names):
        return None
    below = [row for _, row in head[position + 1 :]]
    if len(names) < width and not any(cell for row in below for cell in row[len(names) :]):
        return place, names + [""] * (width - len(names))
    # R's write.table gives its row labels no heading. Beside commas, a field too many may be a decimal comma.
    counts = [row[0] for row in below] in ([str(i + start) for i in range(len(below))] for start in (0, 1))
    if len(names) == width - 1 and (separator in (" ", "\t") or counts):
        return place, ["", *names]
    return place, names[:width] + list(dropwhile(lambda name: not name, names[: width - 1 : -1]))[::-1]


def numbered(blocks: Iterable[bytes], first: int, width: int) -> Iterator[Piece]:
    """Yield the text from line `first` on."""
    start, text = 1, b""
    for block in blocks:
        text += block
        if start < first:
            *above, text = text.split(b"\n", first - start)
            start += len(above)
        if len(text) > 2**12 * width:  # Arrow pays for each column of each piece.
            codes, end = np.frombuffer(text, np.uint8), len(text)
            if _unpaired(text):  # A quoted value goes on in the next block, or it is an inch mark.
                ends = np.flatnonzero(codes == 10)[-1000:]
                end = max(ends[np.searchsorted(np.flatnonzero(codes == 34), ends) % 2 == 0], default=end - 1) + 1
            yield start, (count := int(np.count_nonzero(codes[:end] == 10))), text[:end]
            start, text = start + count, text[end:]
    if text:
        yield start, text.count(b"\n"), text


def cut(piece: Piece, separator: str, width: int, columns: Sequence[int], sieve: Sieve | None) -> tuple[Any, Indices]:
    """Return these columns of a piece of text, and each row's line. Every row must have `width` fields."""
    start, n_lines, text = piece
    places = start + np.arange(n_lines)
    if separator == " ":
        text = _single_spaced(text)
    elif (
        b'"' in text and 34 in (codes := np.frombuffer(text, np.uint8))[1:][codes[:-1] == 32]
    ):  # A space before a quote.
        text = re.sub(rf'(?<=[{separator}]) +"'.encode(), b'"', text)
    if sieve:
        text, places = sieve(text, places)
    uneven: list[Any] = []

    def note(row: Any) -> str:
        uneven.append(row)
        return "skip" if not row.text.strip(" \t,;`") else "error"

    names, cells = list(map(str, range(width))), None
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=len(text) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=note),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[j] for j in columns],
            ),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
    if b'"' in text and (cells is None or len(cells) + len(uneven) < len(places) or _unpaired(text)):
        places = np.delete(places, _continued(text, separator, places))
    if cells is None:
        raise InputError(
            f"Line {places[uneven[-1].number - 1]:,} has {counted(uneven[-1].actual_columns, 'field')}, but the table "
            f"has {counted(width, 'column')}. Remove notes, write NA for a missing value, and put quotes around a "
            f"value that holds the separator {separator!r}. If the file was cut short, copy it again."
        )
    return cells, np.delete(places, [row.number - 1 for row in uneven])


def _unpaired(text: bytes) -> bool:
    return b'"' in text and bool(np.count_nonzero(np.frombuffer(text, np.uint8) == 34) % 2)


def _single_spaced(text: bytes) -> bytes:
    """Turn each run of spaces and tabs into one space, or into none at either end of a line."""
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    blank = codes <= 32
    if not (blank[0] or (blank[1:] & blank[:-1]).any()):
        return codes.tobytes()
    return bytes(codes[(codes != 32) | ~np.append(blank[1:], True)]).replace(b"\n ", b"\n").removeprefix(b" ")


def _continued(text: bytes, separator: str, places: Indices) -> list[int]:
    """Return the lines that go on with a quoted value, counting from 0; and refuse a quote that is never closed."""
    continued, line, seen = list[int](), 0, 0
    for value in re.finditer(rf'(?<![^{separator}\n])"(?:[^"]|"")*+("(?= *[{separator}\n]))?'.encode(), text):
        line, seen = line + text.count(b"\n", seen, value.start()), value.start()
        if not value[1]:
            raise InputError(
                f"The quotes on line {places[line]:,} do not pair up. Close the quote, and write a quote inside a "
                "quoted value twice."
            )
        continued += range(line + 1, line + 1 + value[0].count(b"\n"))
    return continued
