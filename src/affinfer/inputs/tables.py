"""The one reader of tables: delimited text in any compression, workbooks, Parquet, Stata, SAS and SPSS."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

from affinfer.errors import InputError, suggestion
from affinfer.files import PathLike
from affinfer.inputs.frames import from_arrow, non_numbers, with_columns
from affinfer.inputs.names import spelled
from affinfer.inputs.tables_bytes import ZIP, Source, explained, numbered_lines
from affinfer.inputs.tables_layout import Piece, Sieve, cut, find_header, numbered, read_head
from affinfer.inputs.tables_values import Grid, stand_alone
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track

_WORKBOOKS = (ZIP, b"\xd0\xcf\x11\xe0")  # How .xlsx or .ods files start, and how .xls files do.
_PROGRAMS = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "read_dta",
    rb"\$FL[23]": "read_sav",
    rb"\0{12}\xc2\xea\x81\x60": "read_sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "read_xport",
}
"""How each statistical program's files start, and pyreadstat's function for them."""
_WAY_OUT = "Save it as a folder of Parquet files, which is read in parts."
_COPIES = 5
"""Reading is taken to need this many bytes of memory for each byte of text."""
_LONG = 2**21
"""Only the needed columns of a file with more bytes than this are converted. A smaller one is quick to read whole."""

Labels = Callable[[Sequence[str]], Collection[str]]
"""Picks some of a table's columns, such as those that hold labels."""


class Table:
    """A file whose kind and header are known, and whose rows are not yet read. Its content decides, not its name."""

    def __init__(self, path: PathLike, sheet: str | None = None, separator: str | None = None) -> None:
        self.source, self.unit = Source(path), "line"
        self.typed: Any = None
        """The frame, if the file itself says which columns are numbers."""
        self.value_labels: dict[str, dict[Any, str]] = {}
        """What the codes of a Stata or SPSS file stand for, in each column that has a label for every value."""
        self._blocks = self.source.blocks
        with self.source.opened() as stream:
            start = stream.read(32)
            program = next((read for mark, read in _PROGRAMS.items() if re.match(mark, start)), None)
            if start.startswith(_WORKBOOKS):
                text = _sheet(io.BytesIO(start + stream.read()), sheet)
                self._blocks, self.unit, separator = lambda: iter([text]), "row", ","
            elif sheet is not None:
                raise InputError("It is not a workbook, so it has no sheets. Leave the sheet's name out.")
            elif start.startswith((b"RDX", b"X\n\0")):
                raise InputError("It is in R's own format. Export it as CSV, Excel or Parquet.")
            elif program or start.startswith(b"PAR1"):
                content = io.BytesIO(start + stream.read())
                self.typed, self.value_labels = _statistical(content, program) if program else (_parquet(content), {})
                self.typed.index = pd.RangeIndex(1, len(self.typed) + 1, name="row")
                self._blocks, self.unit = lambda: _as_text(self.typed), "row"
        if self.typed is None:
            self.comments, self.head, self.separator = read_head(numbered_lines(self._blocks()), separator)
        else:
            self.comments, self.head, self.separator = [], [(0, list(map(str, self.typed)))], ","
        if not self.head:
            raise self.source.refusal("It is empty. Copy or export it again.")
        header = find_header(self.head, self.separator) if self.typed is None else self.head[0]
        self.header_at, self.names = header or (self.head[0][0], [])
        self._first = next((place for place, _ in self.head if place > self.header_at), self.header_at + 1)

    def without_header(self) -> list[str]:
        """Take every row as data, and return the first."""
        self.head = [row for row in self.head if not row[1][0].startswith("#")] or self.head
        self._first, self.names = self.head[0][0], [""] * len(self.head[0][1])
        return self.head[0][1]

    def read(
        self,
        columns: Mapping[str, int] | None = None,
        sift: Callable[[Grid], Grid] = lambda grid: grid,
        sieve: Sieve | None = None,
    ) -> Grid:
        """Return the columns at these positions under these names, or else all, as text.

        A file need not fit in memory: `sieve` chooses among the lines of each block, and `sift` among its rows.
        """
        if not self.names:
            cause = f"It has no header: {self.unit} {self.header_at} holds data. Put the columns' names above it."
            raise self.source.refusal(cause)
        names = list(columns or self.names)
        positions = list(columns.values() if columns else range(len(names)))

        def grid(piece: Piece) -> Grid:
            with explained(self.source.name):
                cells, places = cut(piece, self.separator, len(self.names), positions, sieve)
            return sift(Grid(names, cells, places, self.source.name, self.unit, self.separator, piece[2]).filled())

        pieces, parts, size = numbered(self._blocks(), self._first, len(self.names)), list[Grid](), 0
        for part in track(local_map(grid, pieces), f"Reading {Path(self.source.name).name}"):
            parts.append(replace(part, text=b"" if parts else part.text))
            require_memory((_COPIES - 1) * (size := size + part.cells.nbytes), f"Reading {self.source.name}", _WAY_OUT)
        if not any(map(len, parts)):
            raise self.source.refusal("It has a header but no rows of data. Copy or export it again.")
        cells, places = pa.concat_tables(part.cells for part in parts), np.concatenate([part.places for part in parts])
        return replace(parts[0], cells=cells, places=places)

    def frame(self, labels: Labels = lambda _: (), needed: Labels = lambda names: names) -> Any:
        """Return the observations, with codes and not their labels, and with each row's number as the index.

        A long text file gives only the `needed` columns, unless the others bear on how those are read.
        """
        if self.typed is not None:
            return self.typed
        size, names = self.source.path.stat().st_size, list(filter(None, self.names))
        kept = list(range(len(self.names)))
        if size > _LONG and len(set(names)) == len(names) > 0:
            wanted = set(needed(names))
            own = [j for j in kept if self.names[j] in wanted]
            rows = [row for place, row in self.head if place >= self._first]
            kept = own if own and stand_alone(own, rows, self.separator) else kept
        require_memory(_COPIES * size * len(kept) / (len(self.names) or 1), f"Reading {self.source.name}", _WAY_OUT)
        summaries: list[int] = []

        def narrowed(grid: Grid) -> Grid:
            summaries.extend(grid.called_totals())
            return grid.select(kept)

        grid = self.read() if len(kept) == len(self.names) else self.read(sift=narrowed)
        return grid.frame(labels(names), totals=summaries)

    def labelled(self, frame: Any, but: Collection[str] = ()) -> Any:
        """Put labels in place of codes, as categories in the codes' order."""
        columns = {
            name: pd.Categorical(frame[name].map(labels), list(labels.values()))
            for name, labels in self.value_labels.items()
            if name in frame and name not in but
        }
        return with_columns(frame, columns)


def read_table(path: PathLike, sheet: str | None = None, labels: Labels = lambda _: ()) -> pd.DataFrame:
    """Read a table as people save it, or refuse it with the cause. Its `labels` stay text, so 250.1 is not 250.10."""
    table = Table(path, sheet)
    return table.labelled(table.frame(labels))


def _as_text(frame: Any) -> Iterator[bytes]:
    """Yield a typed frame's rows as CSV, for the readers that compare IDs as text."""
    words = frame.astype(dict.fromkeys(non_numbers(frame), "string"))
    for batch in pa.Table.from_pandas(words, preserve_index=False).to_batches(2**16):
        write_csv(batch, text := io.BytesIO(), WriteOptions(include_header=False))
        yield text.getvalue()


def _parquet(content: io.BytesIO) -> Any:
    from pyarrow import parquet

    file = parquet.ParquetFile(content)
    require_memory(16 * file.metadata.num_rows * file.metadata.num_columns, "Reading the Parquet file", _WAY_OUT)
    frame = from_arrow(file.read())
    # An unnamed index that pandas stored is a row label, like a text file's unnamed first column.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def _statistical(content: io.BytesIO, program: str) -> tuple[Any, dict[str, dict[Any, str]]]:
    """Return a file's codes and their labels. These programs write missing text as empty, and have kinds of missing."""
    import pyreadstat

    frame, about = getattr(pyreadstat, program)(content)
    frame, labels = frame.replace("", np.nan).infer_objects(), {}
    for name, given in about.variable_value_labels.items():
        codes = sorted(frame[name].dropna().unique())
        if len({given.get(code) for code in codes} - {None, ""}) == len(codes):
            labels[name] = {code: given[code] for code in codes}
    return frame, labels


def _sheet(content: io.BytesIO, name: str | None) -> bytes:
    """Return a sheet as CSV, a line for each row. The default is the first visible one with rows of numbers."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(content)
    if name is not None and name not in book.sheet_names:
        raise InputError(f"There is no sheet {name!r}. {suggestion(name, book.sheet_names)}")
    visible = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
    rows: list[list[Any]] = []
    for own in visible if name is None else [name]:
        found = book.get_sheet_by_name(own, load_merged_cells=False).to_python(skip_empty_area=False)
        if sum(any(type(cell) in (int, float) for cell in row) for row in found[:100]) > 1:
            rows = found
            break
        rows = rows or found  # A cover sheet, unless no other holds numbers either.
    commas = any(type(cell) is str and re.search(r"\d,\d", cell) for row in rows for cell in row)

    def written(cell: object) -> str:
        """Beside text such as 1.234,5, a fourth decimal keeps a cell's own number 1.234 from being read as 1234."""
        text = " ".join(spelled(cell).splitlines())  # A float's `str` reads back as the same float.
        return text + "0" if commas and type(cell) is float and re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", text) else text

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(written, row) for row in rows)
    return text.getvalue().encode()
