"""Stream the long text files of genetics, gzipped or not, in frames of a few megabytes."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from affinfer.errors import InputError, counted
from affinfer.files import PathLike

MISSING = ["", ".", "-", "NA", "#NA", "N/A", "#N/A", "NR", "NAN", "-NAN", "NULL", "NONE"]

_CHUNK = 2**23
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
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(Path(path).open("rb"))
            if not stream.seekable():
                raise InputError(f"{path} is a pipe, which can be read only once. Save it as a file.")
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
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A field of more than 128 KiB.
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


@dataclass(frozen=True)
class Layout:
    """Where a file's rows are."""

    path: PathLike
    separator: str
    width: int
    skip: int = 0
    """The lines above the first row."""

    def frames(self, columns: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        """Yield the columns at these positions as text, with each row's number in the column `line`."""
        done = 0
        with _opened(self.path) as stream:
            while chunk := stream.read(_CHUNK) + stream.readline(_LONGEST_LINE):
                chunk = chunk if done else chunk.removeprefix(b"\xef\xbb\xbf")
                if b"\r" in chunk:
                    chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                if done < self.skip:
                    *above, chunk = (chunk + b"\n" * (chunk[-1:] != b"\n")).split(b"\n", self.skip - done)
                    done += len(above)
                if not chunk:
                    continue
                if not chunk.isascii():
                    chunk.decode()
                n_lines = _count(chunk, "\n") + (not chunk.endswith(b"\n"))
                frame = self._regular(chunk, n_lines, columns)
                frame = self._irregular(chunk, done, columns) if frame is None else frame
                yield frame.with_columns(pl.col("line").cast(pl.Int64) + done + 1)
                done += n_lines

    def whole(self, columns: Mapping[str, int]) -> pl.DataFrame:
        frames = [frame for frame in self.frames(columns) if len(frame)]
        if not frames:
            raise InputError(f"{self.path} has no rows of data. Copy or export it again.")
        return pl.concat(frames)

    def _regular(self, chunk: bytes, n_lines: int, columns: Mapping[str, int]) -> pl.DataFrame | None:
        """Cut the lines quickly, or return `None` unless each has exactly `width` fields."""
        separator, expected = self.separator, n_lines * (self.width - 1)
        if separator == " ":
            chunk = chunk.replace(b"\t", b" ")
            chunk = chunk if _count(chunk, " ") == expected else _squeezed(chunk)
        if _count(chunk, separator) != expected:
            return None
        try:
            frame = pl.read_csv(
                chunk,
                has_header=False,
                separator=separator,
                schema={str(j): pl.String for j in range(self.width)},
                columns=sorted({*columns.values(), self.width - 1}),
                quote_char='"' if b'"' in chunk else None,
            )
        except pl.exceptions.PolarsError:
            return None
        # The count of separators cannot tell a short line and a long one from two regular ones.
        if len(frame) != n_lines or frame[str(self.width - 1)].has_nulls():
            shape = np.frombuffer(chunk, np.uint8)
            ends = shape[(shape == ord(separator)) | (shape == 10)][self.width - 1 :: self.width]
            if len(frame) != n_lines or (ends != 10).any() or frame[:, 0].has_nulls():
                return None
        frame = frame.select(**{name: pl.col(str(j)).fill_null("") for name, j in columns.items()})
        if separator != " " and b" " in chunk:
            frame = frame.select(pl.all().str.strip_chars(' "'))
        return frame.with_row_index("line")

    def _irregular(self, chunk: bytes, done: int, columns: Mapping[str, int]) -> pl.DataFrame:
        places, rows = [], []
        for place, line in enumerate(chunk.decode().split("\n")):
            cells = split(line, self.separator)
            if len(cells) < self.width and self.separator == "\t":
                cells = max(cells, line.split(), key=len)
            if not any(cells):
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                raise InputError(
                    f"{self.path}: line {done + place + 1:,} has {counted(len(cells), 'field')} where "
                    f"{self.width:,} are expected. Remove notes and write NA for a missing value; "
                    "if the file was cut short, copy it again."
                )
            places.append(place)
            rows.append(cells)
        cut = [pl.Series(name, [row[j] for row in rows], pl.String) for name, j in columns.items()]
        return pl.DataFrame([pl.Series("line", places, pl.Int64), *cut])


def _count(chunk: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character)))


def _squeezed(chunk: bytes) -> bytes:
    """Leave one space between fields, and none at the ends of a line."""
    text = np.frombuffer(b"\n" + chunk, np.uint8)
    gap = (text == 32) | (text == 10)
    return bytes(text[1:][(text[1:] != 32) | ~gap[:-1]]).replace(b" \n", b"\n").rstrip(b" ")


def numbers(frame: pl.DataFrame, column: str, path: PathLike, *, whole: bool = False) -> pl.Series:
    """Convert a column of text, with NaN for what is missing, or refuse it with the cell named.

    A comma is a decimal mark, except between the thousands of a `whole` number.
    """
    cells = frame[column]
    values = cells.cast(pl.Float64, strict=False)
    if values.has_nulls():
        respelt = cells.str.replace_all("−", "-")
        if whole:
            grouped = respelt.str.contains(r"^\d{1,3}([,.'’\s]\d{3})+$")
            respelt = respelt.str.replace_all(r"\D", "").zip_with(grouped, respelt)
        values = respelt.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        stray = frame.filter(values.is_null() & ~cells.str.to_uppercase().is_in(MISSING))
        if len(stray):
            raise InputError(
                f"{path}: line {stray['line'][0]:,} has {stray[column][0][:40]!r} as its "
                f"{column.replace('_', ' ')}, which must be a number. Correct it, or write NA."
            )
    return values.fill_null(np.nan)
