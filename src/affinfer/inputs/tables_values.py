"""A table's cells of text, and the one rule by which they become numbers and words."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Indices, Mask, Matrix, Vector, batches
from affinfer.errors import InputError
from affinfer.inputs.labels import as_truths
from affinfer.inputs.names import distinct_names
from affinfer.parallel import local_map

MISSING = (
    "", ".", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null",
)  # fmt: skip
"""The cells that stand for a missing value."""
_DIGIT_SPACERS = " \u00a0\u202f\u2009'’"  # Spaces and apostrophes that may separate thousands.
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_INFINITE = r"^[-+]?(?i:inf|infinity)$"
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|summe|gesamt):?", re.IGNORECASE)
_LAST = 3
"""A row of totals or means is sought among this many last rows."""
_CODE = "[A-Z]{2,5}"  # A short code such as EU or APAC, among which NA may be a value and not a missing one.


@dataclass(frozen=True)
class Grid:
    names: list[str]
    cells: Any
    """An Arrow table with a column of text for each name."""
    places: Indices
    """Each row's number in the file, for errors."""
    file: str
    unit: str
    """What those numbers count: "line" or "row"."""
    separator: str
    text: bytes
    """Some of the text that was cut, which still shows what was quoted."""

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        """Return a column's text, which is empty if there is no such column."""
        if name not in self:
            return pa.chunked_array([pa.repeat("", len(self))])
        return pc.utf8_trim_whitespace(self.cells.column(self.names.index(name)))

    def take(self, rows: Mask) -> "Grid":
        return self if rows.all() else replace(self, cells=self.cells.filter(rows), places=self.places[rows])

    def select(self, columns: Sequence[int]) -> "Grid":
        return replace(self, names=[self.names[j] for j in columns], cells=self.cells.select(columns))

    def assign(self, **columns: Any) -> "Grid":
        every = dict(zip(self.names, self.cells.columns, strict=True)) | columns
        return replace(self, names=list(every), cells=pa.table(every))

    def filled(self) -> "Grid":
        """Return the rows that are not empty."""
        empty = np.ones(len(self), dtype=bool)
        for j in range(len(self.names)):
            if not empty.any():
                break
            empty &= pc.equal(pc.ascii_trim_whitespace(self.cells.column(j)), "").to_numpy()
        return self.take(~empty)

    def called_totals(self) -> list[int]:
        """Return the places of those among the last rows that have a label such as Total."""
        rows = zip(self.places[-_LAST:], *(column[-_LAST:].to_pylist() for column in self.cells.columns), strict=True)
        return [place for place, *cells in rows if any(_SUMMARY.fullmatch(cell.strip()) for cell in cells)]

    def refusal(self, row: int | np.integer, fault: str) -> InputError:
        return InputError(f"{self.file}: {self.unit.capitalize()} {self.places[row]:,}{fault}")

    def numbers(self, *names: str) -> Matrix:
        """Return columns × rows, with NaN for a missing value or column; or refuse the first cell that is a word."""
        given, values = [name for name in names if name in self], np.full((len(names), len(self)), np.nan)
        if given and len(self):
            found, text = _values(self.select(list(map(self.names.index, given))), np.zeros(len(given), dtype=bool))
            for j, words in text.items():
                row = int(np.argmax(words.is_valid().to_numpy() & np.isnan(found[j])))
                fault = f" has {words[row].as_py()[:40]!r} as its {given[j].replace('_', ' ')}, which must be a number."
                raise self.refusal(row, f"{fault} Correct it, or write NA.")
            values[list(map(names.index, given))] = found
        return values

    def frame(self, labels: Collection[str] = (), *, totals: Collection[int] | None = None) -> Any:
        """Return each named column as numbers if it all is, but for `labels`.

        A column with a stray word stays text, so that only a model that uses it is refused. `attrs["written_na"]`
        lists the columns of text in which NA was taken for a missing value. With `totals`, the places of any rows that
        a column not among these called so, a last row of totals is refused.
        """
        numbers, text = _values(self, np.isin(self.names, list(labels)))
        if totals is not None:
            _refuse_totals(self, text, numbers, totals)
        written_na = [j for j in text if _has_na(self.cells.column(j))]
        for j in [j for j in written_na if _na_is_a_code(self, j, text)]:
            text[j] = pc.if_else(_is_na(self.cells.column(j)), "NA", text[j])
            written_na.remove(j)
        columns = {
            j: _words(text[j], name in labels) if j in text else _whole_if_possible(numbers[j], self.cells.column(j))
            for j, name in enumerate(self.names)
            if not re.fullmatch(r"(Unnamed: [\d.]+)?", name)  # Row labels, a trailing separator, or a note.
        }
        frame = pd.DataFrame(columns, index=pd.Index(self.places, name=self.unit), copy=len(columns) > 50)
        frame.columns = distinct_names([self.names[j] for j in columns], f"{self.file}: The columns")
        frame.attrs = {"written_na": [self.names[j] for j in written_na]} if written_na else {}
        return frame


def stand_alone(columns: Sequence[int], rows: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether the first rows show that these columns can be read alone: no others decide a decimal comma or an NA."""
    codes = {row[j] for row in rows for j in columns if j < len(row) and re.fullmatch(_CODE, row[j])} - {*MISSING}
    commas = separator == ";" or any(re.search(r",\d", cell) for row in rows for cell in row)
    return not commas and all(len(code) > 2 for code in codes)


def may_be_grouped(cells: Any) -> bool:
    """Whether the column has 1.672 or 1,672, and no number such as 25,3 to show what that means."""
    first = pc.match_substring_regex(cells[:100], r"^\s*[-+−]?(0[.,]|\d*[.,](\d\d?|\d{4,})\s*$)")
    return not pc.any(first).as_py() and bool(pc.any(pc.match_substring_regex(cells, r"\d[.,]\d{3}\s*$")).as_py())


def _is_na(cells: Any) -> Any:
    return pc.equal(pc.utf8_trim_whitespace(cells), "NA")


def _has_na(cells: Any) -> bool:
    return bool(pc.any(_is_na(cells)).as_py())


def _na_is_a_code(grid: Grid, column: int, text: dict[int, Any]) -> bool:
    """Whether NA stands among codes such as EU and APAC, in a file that does not write a missing value so."""
    words = text[column].drop_null()
    coded = words.filter(pc.match_substring_regex(words, f"^{_CODE}$"))
    codes = pc.unique(coded).to_pylist()
    if 2 * len(coded) <= len(words) or min(map(len, codes)) != 2:
        return False
    if all(re.fullmatch("[ACGT]+", code) for code in codes):  # Genotypes.
        return False
    if f'"{codes[0]}"'.encode() in grid.text:  # R quotes each label, and no missing value.
        return b'"NA"' in grid.text
    return not any(_has_na(cells) for j, cells in enumerate(grid.cells.columns) if j not in text)


def _values(grid: Grid, labels: Mask) -> tuple[Matrix, dict[int, Any]]:
    """Return every cell that is a number (columns × rows, NaN elsewhere), and the columns of words or `labels`.

    Columns are handled end to end as one array, so that a wide table costs no more than a long one.
    """
    columns = grid.cells.columns
    n = len(grid.places)
    numbers = np.empty((len(columns), n))
    numbers[labels] = np.nan
    text = {int(j): _cleaned(columns[j]) for j in np.flatnonzero(labels)}
    first = _joined([column[:5] for column in columns])
    looks_plain = pc.match_substring_regex(_cleaned(first), _PLAIN).fill_null(True).to_numpy()
    plain = looks_plain.reshape(len(columns), -1).all(axis=1) & ~labels

    def convert(group: Indices) -> None:
        cells = _joined([columns[j] for j in group])
        missing = pc.binary_length(cells).to_numpy() <= max(map(len, MISSING))
        missing[missing] = pc.is_in(cells.filter(missing), pa.array(MISSING)).to_numpy()
        try:
            numbers[group] = _floats(pc.if_else(missing, None, cells) if missing.any() else cells, n)
        except pa.ArrowInvalid:
            plain[group] = False

    guessed, step = np.flatnonzero(plain), 2**20 // max(n, 1) + 1
    list(local_map(convert, [guessed[part] for part in batches(len(guessed), step)]))
    # Where 1.234 may mean 1234, the columns that look like plain numbers must be checked too.
    rest = np.flatnonzero(~plain & ~labels)
    if grid.separator == ";" or _has_comma_numbers(_joined([columns[j] for j in rest])):
        rest = np.flatnonzero(~labels)
    if not len(rest):
        return numbers, text

    cells = _with_points(_cleaned(_joined([columns[j] for j in rest])), grid, [grid.names[j] for j in rest])
    is_number = pc.match_substring_regex(cells, f"{_PLAIN}|{_INFINITE}")
    numbers[rest] = _floats(pc.if_else(is_number, cells, None), n)
    has_words = ~is_number.fill_null(True).to_numpy().reshape(-1, n).all(axis=1)
    return numbers, text | {int(rest[k]): cells[k * n : (k + 1) * n] for k in np.flatnonzero(has_words)}


def _cleaned(cells: Any) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _joined(columns: list[Any]) -> Any:
    chunks = [chunk for column in columns for chunk in column.chunks]
    if len(chunks) > 100 and sum(chunk.nbytes for chunk in chunks) < min(2**14 * len(chunks), 2**30):
        chunks = [pa.concat_arrays(chunks)]  # Arrow pays for each chunk in every later step.
    return pa.chunked_array(chunks, pa.string())


def _floats(cells: Any, n: int) -> Matrix:
    return np.asarray(cells.cast(pa.float64()).to_numpy()).reshape(-1, n)


def _matches(cells: Any, pattern: str, n: int) -> Mask:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()).reshape(-1, n)


def _has_comma_numbers(cells: Any) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, rf"^\s*[-+−]?[\d.{_DIGIT_SPACERS}]*,\d")).as_py())


def _spelling(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d?\d?([{thousands}{_DIGIT_SPACERS}]\d\d\d)+"
    return rf"^[-+−]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def _with_points(cells: Any, grid: Grid, names: list[str]) -> Any:
    """Respell numbers with a decimal point and no thousands mark.

    1,234 and 1.234 can each be read in two ways. The other numbers of the column decide, and then those of
    the other columns. Only where nothing hints at decimal commas is 1.234 simply taken as written.
    """
    n = len(grid.places)
    as_point, as_comma = _matches(cells, _spelling(".", ","), n), _matches(cells, _spelling(",", "."), n)
    numeric = 2 * (as_point | as_comma).sum(axis=1) > cells.is_valid().to_numpy().reshape(-1, n).sum(axis=1)
    votes = numeric * np.sign((as_comma & ~as_point).sum(axis=1) - (as_point & ~as_comma).sum(axis=1))
    commas, points = (votes > 0).any(), (votes < 0).any()
    if grid.separator == ";" and not points:  # Semicolons are used where the comma is the decimal mark.
        commas |= (_matches(cells, ",", n) & as_comma & numeric[:, None]).any()
    marks = "" if commas != points else "[.,]" if commas or grid.separator == ";" else ","
    # Between commas and in a workbook, 1,5 may be a list or typed by hand. Only 1.234,5 shows what a point means.
    if not marks and commas and grid.separator == "," and not _matches(cells, r"\.\d{3}[.,]\d", n).any():
        marks = r"\."
    if marks:
        for k, i in np.argwhere(_matches(cells, marks, n) & as_point & ((votes == 0) & numeric)[:, None])[:1]:
            cell = cells[k * n + i].as_py()
            fault = f", column {names[k]!r}: {cell} could mean {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}."
            remedy = "Save the table without thousands separators, or, if this is a decimal mark, write the cell as"
            raise grid.refusal(i, f"{fault} {remedy} {cell}0.")
    uses_comma = (votes > 0) | ((votes == 0) & (commas and not points))
    as_comma &= (numeric & uses_comma)[:, None]
    as_point &= (numeric & ~uses_comma)[:, None]
    for chosen, thousands in ((as_comma, "."), (as_point, ",")):
        if chosen.any():
            respelt = pc.replace_substring_regex(cells, f"[{thousands}{_DIGIT_SPACERS}]", "")
            respelt = pc.replace_substring(pc.replace_substring(respelt, ",", "."), "−", "-")
            cells = pc.if_else(chosen.ravel(), respelt, cells)
    return cells


def _whole_if_possible(values: Vector, cells: Any) -> Any:
    """Keep whole numbers as integers, so that a category is called 1, not 1.0, and long IDs stay distinct."""
    if not values[0].is_integer() or not np.array_equal(values, values.round()):
        return values
    if np.abs(values).max() < 2**53:
        return values.astype(np.int64)
    try:
        return pc.utf8_trim_whitespace(cells.drop_null()).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return values


def _words(column: Any, labels: bool) -> Any:
    """Return a column of text; or, unless it is `labels`, of ones and zeros if it holds only TRUE and FALSE."""
    words = column.to_pandas()
    if not pc.all(pc.string_is_ascii(column)).as_py():
        words = words.str.normalize("NFC")  # The two spellings of é are one category.
    words = words if labels else as_truths(words, pc.unique(column).drop_null()[:7].to_pylist())
    return words.to_numpy() if words.dtype.kind in "if" else words.array


def _refuse_totals(grid: Grid, text: dict[int, Any], numbers: Matrix, called: Collection[int]) -> None:
    """Refuse a row near the end whose numbers are the sums of those above, or their means if its label says so."""
    for i in range(max(len(grid) - _LAST, 2), len(grid)):
        labelled = grid.places[i] in called or any(
            _SUMMARY.fullmatch(words[i].as_py() or "") for words in text.values()
        )
        if not labelled and not 4 <= i == len(grid) - 1:
            continue
        above, own = numbers[:, :i], numbers[:, i]
        telling, known = np.isfinite(own) & (own != 0), np.isfinite(above)
        with np.errstate(all="ignore"):
            sums = above.sum(axis=1, where=known)
            summaries = (sums, sums / known.sum(axis=1)) if labelled else (sums,)
            # A labelled row may be rounded. A rare 0/1 column matches by chance; a sum of several numbers does not.
            same = telling & np.isclose(own, summaries, rtol=0.01 if labelled else 1e-9, atol=0).any(axis=0)
        if 2 * same.sum() > telling.sum() and (labelled or (np.abs(above[same]) > 0).sum(axis=1).max() > 2):
            fault = " holds the totals or means of the rows above."
            raise grid.refusal(i, f"{fault} It would be fitted as one more observation, so remove it.")
