"""Read a user's table: delimited text, gzipped or not, Parquet or a spreadsheet."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from affinfer.errors import InputError, import_extra, listing, suggestion
from affinfer.files import PathLike
from affinfer.inputs.names import spelled
from affinfer.inputs.tables_layout import Grid, grid_from_records, grid_from_text
from affinfer.inputs.tables_values import frame_from_grid
from affinfer.limits import require_memory

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARTS = (".parquet", ".parq", ".pq")
_OTHER_PROGRAMS = {".dta": "Stata", ".sav": "SPSS", ".sas7bdat": "SAS", ".rds": "R", ".rdata": "R"}
_WAY_OUT = "Save it as a folder of Parquet files, which is read in parts."
_COPIES = 5
"""The bytes of memory that one byte of text takes while it is parsed."""


def read_table(path: PathLike, sheet: str | None = None) -> pd.DataFrame:
    """Read a table as people save it, or refuse it with the cause.

    Parameters
    ----------
    path
        Delimited UTF-8 text (gzipped or not), Parquet, or an Excel or OpenDocument workbook.
        The content decides which, not the name.
    sheet
        The workbook's sheet. The default is the first visible one with rows of numbers.

    Returns
    -------
    pandas.DataFrame
        Its index, named "line" or "row", holds each row's number in the file. A column of numbers
        with a stray word stays text, so that only a model that uses it is refused.
    """
    with _naming(path):
        content = _content(Path(path), sheet)
        return _parquet(content) if content.startswith(_PARQUET) else frame_from_grid(_grid(content, sheet))


def read_grid(path: PathLike, sheet: str | None = None) -> Grid:
    """Read the same files as `read_table`, but leave every cell as text, as IDs such as 007 need."""
    with _naming(path):
        return _grid(_content(Path(path), sheet), sheet)


def read_parquet_folder(path: PathLike) -> Any:
    """Return a folder of Parquet files as a Dask frame, which is read one part at a time."""
    from pyarrow import parquet

    # Names that start with . or _ are other programs' bookkeeping.
    parts = sorted(file for file in Path(path).rglob("[!._]*") if file.suffix in _PARTS and file.is_file())
    if not parts:
        raise InputError(f"{path} is a folder without .parquet files. Name the table's own file.")
    columns: set[str] = set()
    for part in parts:  # Dask would meet a bad part only in the middle of the work.
        with _naming(part), _reading_parquet():
            names = {name for name in parquet.read_schema(part).names if not name.startswith("__")}
        if columns and names != columns:
            raise InputError(
                f"{part} and {parts[0]} do not both have {listing(sorted(names ^ columns))}. "
                "Give every part the same columns."
            )
        columns = names
    frames = import_extra("dask.dataframe", "dask", "A folder of Parquet files")
    with _naming(path), _reading_parquet():
        return frames.read_parquet(str(Path(path).resolve()))


@contextmanager
def _reading_parquet() -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}). Copy it again.") from error


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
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

    with _reading_parquet():
        file = parquet.ParquetFile(pa.BufferReader(content))
        require_memory(16 * file.metadata.num_rows * file.metadata.num_columns, "Reading it", _WAY_OUT)
        frame = file.read().to_pandas()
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
    # A float's `str` reads back as the same float.
    cells = (list(map(spelled, row)) for row in rows)
    return grid_from_records(enumerate(cells, 1), "row")
