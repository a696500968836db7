"""Stream the long text files of genetics, gzipped or not."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from affinfer.errors import InputError, counted
from affinfer.files import PathLike, refuse_pipe

MISSING = ["", ".", "-", "NA", "#NA", "N/A", "#N/A", "NR", "NAN", "-NAN", "NULL", "NONE"]

Sift = Callable[[pl.DataFrame], pl.DataFrame]

_PADDING = ' \t"\u00a0'
_LONGEST_LINE = 2**27
_BINARY = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as tab-separated text",
    b"\x28\xb5\x2f\xfd": "compressed by Zstandard. Unpack it with `plink2 --zst-decompress` or `zstd -d`",
    b"\xfd7zX": "compressed by xz. Unpack it",
    b"BZh9": "compressed by bzip2. Unpack it",
}


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """Yield a stream of the file's unpacked bytes, and explain whatever goes wrong in reading it."""
    refuse_pipe(path)
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(Path(path).open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(stream))
            if kind := _BINARY.get(stream.peek(4)[:4]):
                raise InputError(f"{path} is {kind}.")
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its name and folder.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    with _opened(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
            if line.strip(" \t\n,;"):
                yield number, line.rstrip("\n")


def separator_of(line: str) -> str:
    """Return the line's separator. A space stands for any run of spaces and tabs."""
    return next((mark for mark in "\t;," if mark in line), " ")


def split(line: str, separator: str) -> list[str]:
    if separator == " " and '"' not in line:
        return line.split()
    line = " ".join(line.split()) if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A field of more than 128 KiB.
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def heading(cell: str) -> str:
    """Spell a column's name in capitals, with underscores between its words."""
    return re.sub(r"[-. ]", "_", cell.strip("# ").upper())


def trimmed(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_PADDING)


@dataclass(frozen=True)
class Layout:
    """Where a file's rows are."""

    path: PathLike
    separator: str
    width: int
    skip: int = 0
    """The lines above the first row."""

    def read(self, columns: Mapping[str, int]) -> pl.DataFrame:
        """Return the columns at these positions as text, with each row's number in the column `line`."""
        return self.sifted(columns, lambda rows: rows)[0]

    def sifted(self, columns: Mapping[str, int], sift: Sift) -> tuple[pl.DataFrame, int]:
        """Read what `sift` keeps of each batch, whose cells are not yet `trimmed`; and count all the rows."""
        for mark in "\t " if self.separator == " " else self.separator:
            with suppress(_IrregularError, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
                frame, n_rows = self._read_regular(mark, columns, sift)
                break
        else:
            frame, n_rows = self._read_by_line(columns, sift)
        return frame.with_columns(pl.col(list(columns)).fill_null("").str.strip_chars(_PADDING)), n_rows

    def _read_regular(self, mark: str, columns: Mapping[str, int], sift: Sift) -> tuple[pl.DataFrame, int]:
        """Be quick, but give up unless every line has exactly `width` fields."""
        names, seen = [str(j) for j in range(self.width)], []

        def of_batch(rows: pl.DataFrame) -> pl.DataFrame:
            if rows[names[-1]].has_nulls():
                rows = rows.filter(pl.any_horizontal(pl.col(names).is_not_null()))
            if rows[names[-1]].has_nulls() or self.width == 1 or (self.separator == " " and rows["0"].has_nulls()):
                raise _IrregularError
            seen.append(len(rows))
            return sift(pl.DataFrame({"line": rows["line"]} | {name: rows[str(j)] for name, j in columns.items()}))

        rows = pl.scan_csv(
            Path(self.path).resolve(),
            has_header=False,
            separator=mark,
            quote_char=None,
            skip_lines=self.skip,
            schema=dict.fromkeys(names, pl.String),
            glob=False,
        ).with_row_index("line", self.skip + 1)
        schema = {"line": pl.get_index_type()} | dict.fromkeys(columns, pl.String)
        frame = rows.map_batches(of_batch, schema=schema, streamable=True).collect(engine="streaming")
        if not any(seen):
            raise _IrregularError
        return frame, sum(seen)

    def _read_by_line(self, columns: Mapping[str, int], sift: Sift) -> tuple[pl.DataFrame, int]:
        body = (row for row in lines(self.path) if row[0] > self.skip)
        frames, n_rows, schema = [], 0, {"line": pl.Int64} | dict.fromkeys(columns, pl.String)
        while batch := list(islice(body, 2**18 // self.width + 1)):
            n_rows += len(batch)
            rows = [self._cells(*row) for row in batch]
            cut = {name: [row[j] for row in rows] for name, j in columns.items()}
            frames.append(sift(pl.DataFrame({"line": [number for number, _ in batch]} | cut, schema)))
        if not frames:
            raise InputError(f"{self.path} has no rows of data. Copy or export it again.")
        return pl.concat(frames), n_rows

    def _cells(self, number: int, line: str) -> list[str]:
        cells = split(line, self.separator)
        if len(cells) < self.width and self.separator == "\t":
            cells = max(cells, line.split(), key=len)
        if len(cells) < self.width or any(cells[self.width :]):
            raise InputError(
                f"{self.path}: line {number:,} has {counted(len(cells), 'field')} where {self.width:,} are expected. "
                "Remove notes and write NA for a missing value; if the file was cut short, copy it again."
            )
        return cells


class _IrregularError(Exception):
    """The file must be read line by line."""


def numbers(frame: pl.DataFrame, column: str, path: PathLike, *, whole: bool = False) -> pl.Series:
    """Convert a column of text, with NaN for what is missing, or refuse it with the cell named.

    A comma is a decimal mark, except between the thousands of a `whole` number. There 12.000 is twelve, as LDSC
    writes it, unless the first rows have decimal commas.
    """
    cells = frame[column]
    values = cells.cast(pl.Float64, strict=False)
    points = whole and any(re.match(r"-?0,\d", str(cell)) for row in frame.head(5).rows() for cell in row)
    if values.has_nulls() or points:
        cells = trimmed(cells)
        respelt = cells.str.replace_all("−", "-")
        if whole:
            grouped = respelt.str.contains(rf"^\d{{1,3}}([,{'.' * points}'’\s]\d{{3}})+$")
            respelt = respelt.str.replace_all(r"\D", "").zip_with(grouped, respelt)
        values = respelt.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        stray = frame.filter(values.is_null() & ~cells.str.to_uppercase().is_in(MISSING))
        if len(stray):
            raise InputError(
                f"{path}: line {stray['line'][0]:,} has {stray[column][0][:40]!r} as its "
                f"{column.replace('_', ' ')}, which must be a number. Correct it, or write NA."
            )
    return values.fill_null(np.nan)
