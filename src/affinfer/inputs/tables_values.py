"""Turn a table's cells of text into numbers and words, and refuse rows that are not data."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError
from affinfer.inputs.labels import as_truths
from affinfer.inputs.names import distinct_names
from affinfer.inputs.tables_layout import MISSING, Grid
from affinfer.parallel import local_map

_GAPS = " \u00a0\u202f\u2009'’"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_INFINITE = r"^[-+]?(?i:inf|infinity)$"
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|summe|gesamt):?", re.IGNORECASE)


def frame_from_grid(grid: Grid, labels: Collection[str] = ()) -> pd.DataFrame:
    """Return the grid's rows and columns that are not empty, each column as numbers if it all is, but for `labels`.

    Its `attrs["written_na"]` lists the columns of text in which NA was taken for a missing value.
    """
    if not len(grid.places):
        raise InputError("It has a header but no rows of data. Export the table again.")
    numbers, text = _values(grid, np.array([name in labels for name in column_names(grid)]))
    written_na = [j for j in text if _has_na(grid.cells.column(j))]
    for j in [j for j in written_na if _na_is_a_code(grid, j, text)]:
        text[j] = pc.if_else(_is_na(grid.cells.column(j)), "NA", text[j])
        written_na.remove(j)
    is_number = ~np.isnan(numbers)
    present = is_number.copy()
    for j, column in text.items():
        present[j] = column.is_valid().to_numpy()
    rows = present.any(axis=0)
    if not rows.any():
        raise InputError("It has a header but no rows of data. Export the table again.")
    _refuse_headings(grid, text, is_number, present)
    _refuse_totals(grid, text, numbers, np.flatnonzero(rows))

    columns: dict[int, Any] = {}
    kept = slice(None) if rows.all() else rows
    for j, name in enumerate(grid.names):
        values = _words(text[j], name in labels)[kept] if j in text else numbers[j, kept]
        unnamed = not name or re.fullmatch(r"Unnamed: \d+(\.\d+)?", name)
        if unnamed and (name or not columns or 2 * present[j].sum() < rows.sum()):
            continue  # The row labels that R and pandas write, a trailing separator, or a note in the margin.
        columns[j] = values if j in text else _whole_if_possible(values, grid.cells.column(j))
    frame = pd.DataFrame(columns, index=pd.Index(grid.places[rows], name=grid.unit), copy=len(columns) > 50)
    names = column_names(grid)
    frame.columns = distinct_names([names[j] for j in columns], "The columns")
    frame.attrs = {"written_na": [names[j] for j in written_na]} if written_na else {}
    return frame


def column_names(grid: Grid) -> list[str]:
    return [name or f"column_{j + 1}" for j, name in enumerate(grid.names)]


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
    coded = words.filter(pc.match_substring_regex(words, "^[A-Z]{2,5}$"))
    codes = pc.unique(coded).to_pylist()
    if 2 * len(coded) <= len(words) or min(map(len, codes)) != 2:
        return False
    if all(re.fullmatch("[ACGT]+", code) for code in codes):  # Genotypes.
        return False
    if f'"{codes[0]}"'.encode() in grid.source:  # R quotes each label, and no missing value.
        return b'"NA"' in grid.source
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
    looks_plain = pc.match_substring_regex(first, f"{_PLAIN}|^NA$").fill_null(True).to_numpy()
    plain = looks_plain.reshape(len(columns), -1).all(axis=1) & ~labels

    def convert(group: Indices) -> None:
        cells = _joined([columns[j] for j in group])
        missing = pc.equal(cells, "NA")
        try:
            numbers[group] = _floats(pc.if_else(missing, None, cells) if pc.any(missing).as_py() else cells, n)
        except pa.ArrowInvalid:
            plain[group] = False

    guessed, step = np.flatnonzero(plain), 2**20 // max(n, 1) + 1
    list(local_map(convert, [guessed[start : start + step] for start in range(0, len(guessed), step)]))
    # Where 1.234 may mean 1234, the columns that look plain must be heard too.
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
    return bool(pc.any(pc.match_substring_regex(cells, rf"^\s*[-+−]?[\d.{_GAPS}]*,\d")).as_py())


def _spelling(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d?\d?([{thousands}{_GAPS}]\d\d\d)+"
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
    if not marks and commas and grid.separator in (",", None) and not _matches(cells, r"\.\d{3}[.,]\d", n).any():
        marks = r"\."
    if marks:
        for k, i in np.argwhere(_matches(cells, marks, n) & as_point & ((votes == 0) & numeric)[:, None])[:1]:
            cell = cells[k * n + i].as_py()
            raise InputError(
                f"{grid.unit.capitalize()} {grid.places[i]:,}, column {names[k]!r}: {cell} could mean "
                f"{re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}. Save the table without thousands "
                f"separators, or, if this is a decimal mark, write the cell as {cell}0."
            )
    uses_comma = (votes > 0) | ((votes == 0) & (commas and not points))
    as_comma &= (numeric & uses_comma)[:, None]
    as_point &= (numeric & ~uses_comma)[:, None]
    for chosen, thousands in ((as_comma, "."), (as_point, ",")):
        if chosen.any():
            respelt = pc.replace_substring_regex(cells, f"[{thousands}{_GAPS}]", "")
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


def _refuse_headings(grid: Grid, text: dict[int, Any], is_number: Mask, present: Mask) -> None:
    """Refuse a row without numbers that has words in several columns of numbers."""
    counts = is_number.sum(axis=1)
    numeric = (counts > 0) & (2 * counts >= present.sum(axis=1))
    strays = (present & ~is_number)[numeric].sum(axis=0)
    for i in np.flatnonzero((strays > 0) & ~is_number.any(axis=0)):
        cells = {j: column[i].as_py() for j, column in text.items() if numeric[j] and present[j, i]}
        place = f"{grid.unit.capitalize()} {grid.places[i]:,}"
        if all(cell == grid.names[j] for j, cell in cells.items()):
            raise InputError(f"{place} repeats the header, as when files are joined. Remove it.")
        if len(cells) > 1 and not present[:, :i].any():
            raise InputError(
                f"{place} holds words such as {next(iter(cells.values()))!r} above columns of numbers, like "
                "a second header or a row of units. Keep one row of names."
            )


def _refuse_totals(grid: Grid, text: dict[int, Any], numbers: Matrix, rows: Indices) -> None:
    """Refuse a row near the end that is labelled as a summary, or a last row that sums the others."""
    remedy = "It would be fitted as one more observation, so remove it."
    for i in rows[-3:]:
        for column in text.values():
            label = column[i].as_py()
            if label and _SUMMARY.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
                raise InputError(f"{grid.unit.capitalize()} {grid.places[i]:,} is labelled {label!r}. {remedy}")
    above, last = numbers[:, : rows[-1]], numbers[:, rows[-1]]
    telling = np.isfinite(last) & (last != 0)
    with np.errstate(all="ignore"):
        sums = telling & np.isclose(above.sum(axis=1, where=np.isfinite(above)), last, rtol=1e-9, atol=0)
    # A rare 0/1 column matches by chance; a sum of several numbers does not.
    if len(rows) > 4 and 2 * sums.sum() > telling.sum() and (np.abs(above[sums]) > 0).sum(axis=1).max() > 2:
        raise InputError(
            f"{grid.unit.capitalize()} {grid.places[rows[-1]]:,} holds the totals of the rows above. {remedy}"
        )
