"""Read a user's table: delimited text, gzipped or not, Parquet or a spreadsheet."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from affinfer.errors import InputError, suggestion
from affinfer.files import PathLike
from affinfer.inputs.frames import from_arrow
from affinfer.inputs.names import spelled
from affinfer.inputs.tables_layout import Grid, grid_from_records, grid_from_text
from affinfer.inputs.tables_values import column_names, frame_from_grid
from affinfer.limits import require_memory

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_PROGRAMS = {".dta": "Stata", ".sav": "SPSS", ".sas7bdat": "SAS", ".rds": "R", ".rdata": "R"}
_WAY_OUT = "Save it as a folder of Parquet files, which is read in parts."
_COPIES = 5
"""The bytes of memory that one byte of text takes while it is parsed."""

Labels = Callable[[Sequence[str]], Collection[str]]
"""Says which of a table's columns hold labels."""


def read_table(path: PathLike, sheet: str | None = None, labels: Labels = lambda _: ()) -> pd.DataFrame:
    """Read a table as people save it, or refuse it with the cause.

    Parameters
    ----------
    path
        Delimited UTF-8 text (gzipped or not), Parquet, or an Excel or OpenDocument workbook.
        The content decides which, not the name.
    sheet
        The workbook's sheet. The default is the first visible one with rows of numbers.
    labels
        Those columns stay text, so that 250.1 is not 250.10.

    Returns
    -------
    pandas.DataFrame
        Its index, named "line" or "row", holds each row's number in the file. A column of numbers
        with a stray word stays text, so that only a model that uses it is refused.
    """
    with naming(path):
        content = _content(Path(path), sheet)
        if content.startswith(_PARQUET):
            return _parquet(content)
        grid = _grid(content, sheet)
    wanted = labels(column_names(grid))
    with naming(path):
        return frame_from_grid(grid, wanted)


def read_grid(path: PathLike, sheet: str | None = None) -> Grid:
    """Read the same files as `read_table`, but leave every cell as text, as IDs such as 007 need."""
    with naming(path):
        return _grid(_content(Path(path), sheet), sheet)


@contextmanager
def reading_parquet() -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}). Copy it again.") from error


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _grid(content: bytes, sheet: str | None) -> Grid:
    if content.startswith(_WORKBOOKS):
        return _sheet(content, sheet)
    if content.startswith(_PARQUET):
        frame = _parquet(content)
        cells = pa.Table.from_pandas(frame.astype("string"), preserve_index=False)
        cells = cells.cast(pa.schema(dict.fromkeys(cells.column_names, pa.string())))
        return Grid(cells.column_names, cells, frame.index.to_numpy(), "row")
    return grid_from_text(content)


def _content(path: Path, sheet: str | None = None) -> bytes:
    if program := _OTHER_PROGRAMS.get(path.suffix.lower()):
        raise InputError(f"It is in {program}'s own format. Export it as CSV, Excel or Parquet.")
    try:
        require_memory(_COPIES * path.stat().st_size, "Reading it", _WAY_OUT)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the file's name and folder.") from error
    if sheet is not None and not content.startswith(_WORKBOOKS):
        raise InputError("It is not a workbook, so it has no sheets. Leave the sheet's name out.")
    if not content.startswith(_GZIP):
        return content
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while unpacked.write(stream.read(2**26)):
                require_memory(_COPIES * unpacked.tell(), "Unpacking it", _WAY_OUT)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged or cut short ({error}). Copy it again.") from error
    return unpacked.getvalue()


def _parquet(content: bytes) -> pd.DataFrame:
    from pyarrow import parquet

    with reading_parquet():
        file = parquet.ParquetFile(pa.BufferReader(content))
        require_memory(16 * file.metadata.num_rows * file.metadata.num_columns, "Reading it", _WAY_OUT)
        frame = from_arrow(file.read())
    # An unnamed index that pandas stored is a row label, like a text file's unnamed first column.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _sheet(content: bytes, name: str | None) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if name is not None and name not in book.sheet_names:
            raise InputError(f"There is no sheet {name!r}. {suggestion(name, book.sheet_names)}")
        visible = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
        sheets = (book.get_sheet_by_name(own, load_merged_cells=False) for own in (visible if name is None else [name]))
        rows: list[list[Any]] = []
        for sheet in sheets:
            found = sheet.to_python(skip_empty_area=False)
            if sum(any(type(cell) in (int, float) for cell in row) for row in found[:100]) > 1:
                rows = found
                break
            rows = rows or found  # A cover sheet, unless no other holds numbers either.
    except CalamineError as error:
        raise InputError(
            f"It cannot be read as a workbook ({error}). "
            "If it is a zip archive, unpack it; otherwise save it again, without a password."
        ) from error
    commas = any(type(cell) is str and re.search(r"\d,\d", cell) for row in rows for cell in row)

    def written(cell: object) -> str:
        """Beside text such as 1.234,5, a fourth decimal keeps a cell's own number 1.234 from being read as 1234."""
        text = spelled(cell)  # A float's `str` reads back as the same float.
        return text + "0" if commas and type(cell) is float and re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", text) else text

    return grid_from_records(enumerate((list(map(written, row)) for row in rows), 1), "row")
