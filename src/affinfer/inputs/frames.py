"""Any data frame becomes a pandas one whose columns are numbers or categories."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from affinfer.arrays import Mask, Matrix
from affinfer.errors import InputError
from affinfer.inputs.dropped import Dropped
from affinfer.inputs.labels import EXACT, split_level
from affinfer.inputs.names import distinct_names
from affinfer.inputs.numbers import LARGEST

_FEW_LEVELS = 20  # Text that looks like amounts is taken for categories only up to this many distinct values.
_AMOUNT = r"[-+($€£\s]*\d[\d\s.,'’/:-]*(\D{1,3}\.?)?"
"""Text that looks like a quantity or a date, such as $1,200, (0.25), 3 kg or 1/2/2020."""
_PRICE = r"[-+(\s]*([$€£][-\s]*[\d.,]+|[\d.,]+\s*[$€£%])\)?"  # Such as $12 or 5%: never a category.


def as_pandas(data: Any, what: str = "data") -> Any:
    """Return a pandas frame with distinct text names. It may share its values with `data`."""
    if not isinstance(data, pd.DataFrame):
        try:
            data = _converted(data)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{what} must be a data frame, or a dict of columns of one length ({error}).") from error
    names = distinct_names(data.columns, f"The columns of {what}")
    return data if list(names) == list(data.columns) else data.set_axis(list(names), axis=1)


def _converted(data: Any) -> Any:
    if isinstance(data, Mapping):
        return pd.DataFrame(dict(data), index=[0] if all(map(np.isscalar, data.values())) else None)
    if hasattr(data, "npartitions"):
        return data.compute()
    import narwhals

    frame = narwhals.from_native(data).lazy().collect()
    # Polars lists a Categorical's levels as it meets them. The baseline must not depend on the order of the rows.
    unordered = [name for name, dtype in frame.schema.items() if dtype == narwhals.Categorical]
    converted = from_arrow(frame.to_arrow())
    return with_columns(converted, {name: converted[name].astype(object).astype("category") for name in unordered})


def from_arrow(table: Any) -> Any:
    """Return a pandas frame in which integers with missing values stay integers: as floats, long IDs would merge."""
    frame = table.to_pandas()
    incomplete = [name for name, column in zip(table.column_names, table.columns, strict=True) if column.null_count]
    whole = [name for name in incomplete if name in frame and str(table[name].type) in ("int64", "uint64")]
    return with_columns(frame, {name: pd.array(table[name].to_pandas(integer_object_nulls=True)) for name in whole})


def place(frame: Any, row: int) -> str:
    """Name a row for an error, by the frame's index. A table read from a file has its line numbers as its index."""
    return f"{frame.index.name or 'row'} {frame.index[row]}"


def is_number(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf")


def non_numbers(frame: Any) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if not is_number(dtype)]


def typed(frame: Any, categories: Collection[str] = (), n_rows: int | None = None) -> Any:
    """Make each column numbers or categories, and refuse text that was surely not meant as categories.

    `categories` are the columns that the caller has declared to be so.
    """
    changed = {
        name: _typed_column(frame, name, name in categories, n_rows or len(frame)) for name in non_numbers(frame)
    }
    for name in (name for name in categories if name in frame and frame[name].dtype.kind == "f"):
        if EXACT <= frame[name].abs().max() < np.inf:
            raise InputError(
                f"Column {name!r} holds labels as floats, which keep only 15 digits, so some may have merged. "
                "Read it as text or as integers."
            )
    # Arrow's and pandas' nullable floats tell NaN from missing.
    nullable = [name for name, dtype in frame.dtypes.items() if dtype.kind == "f" and not isinstance(dtype, np.dtype)]
    return with_columns(frame, changed | {name: frame[name].to_numpy(float, na_value=np.nan) for name in nullable})


def with_columns(frame: Any, columns: Mapping[str, Any]) -> Any:
    frame = frame.copy(deep=False) if columns else frame
    for name, values in columns.items():
        frame[name] = values
    return frame


def _typed_column(frame: Any, name: str, declared: bool, n_rows: int) -> Any:
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _spelled_alike(column, declared=True)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    long = declared and kind in ("integer", "decimal") and column.dropna().abs().max() >= EXACT
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty") and not long:
        return column.where(column.notna(), np.nan).astype(float)
    text = column.astype(str).where(column.notna()).astype("category")
    if not declared:
        fault = _not_categories(frame, text, n_rows) if kind.startswith(("string", "mixed")) else f"holds {kind} values"
        if fault:
            raise InputError(
                f"Column {name!r} {fault}. Make it plain numbers (an empty cell is a missing value) or leave it out. "
                f"If it is a predictor that really holds categories, write C(`{name}`) in a formula."
            )
    return _spelled_alike(text, declared=declared)


def _spelled_alike(column: Any, *, declared: bool) -> Any:
    if split_level(column.cat.categories, declared=declared) and (
        fault := split_level(column.dropna().unique(), declared=declared)
    ):
        codes = f" For codes such as Aa and aa, write C(`{column.name}`) in a formula." * (not declared)
        raise InputError(f"Column {column.name!r} {fault}.{codes}")
    return column


def _not_categories(frame: Any, text: Any, n_rows: int) -> str | None:
    """Return the reason to think that this text is numbers, names or dates and not categories, or `None`."""
    levels, codes = text.cat.categories, text.cat.codes.to_numpy()
    shares = np.bincount(codes[codes >= 0], minlength=len(levels)) / np.sum(codes >= 0)
    numbers = np.asarray(pd.to_numeric(levels, errors="coerce").notna())
    amounts = shares[np.asarray(levels.str.fullmatch(_AMOUNT))].sum() > 0.5
    if (
        numbers.any()
        and not numbers.all()
        and (amounts or shares[numbers].sum() >= 0.5 or numbers.sum() > 3 * (~numbers).sum())
    ):
        stray = int(np.argmax((codes >= 0) & ~numbers[codes]))
        return f"holds numbers, but {place(frame, stray)} holds {text.iloc[stray]!r}"
    priced = shares[np.asarray(levels.str.fullmatch(_PRICE))].sum() > 0.5
    if priced or (amounts and len(levels) > _FEW_LEVELS) or len(levels) > max(n_rows / 2, _FEW_LEVELS / 2):
        return f"is text with {len(levels):,} different values, such as {levels[0]!r}"
    return None


def complete_rows(frame: Any, optional: Collection[str] = ()) -> tuple[Mask, Dropped]:
    """Return which rows have a value in each column that is not `optional`, and the count of the others."""
    missing = frame.isna().to_numpy()
    gaps = ((frame.columns[j], missing[:, j]) for j in np.flatnonzero(missing.any(axis=0)))
    return Dropped.among(len(frame), ((cause(frame, name), rows) for name, rows in gaps if name not in optional))


def cause(frame: Any, name: str) -> str:
    """Describe a column's missing values for `Dropped`, and say so if NA may have been meant as a category."""
    return f"in {name}" + " (written NA)" * (name in frame.attrs.get("written_na", ()))


def require_rows(frame: Any, complete: Mask) -> None:
    """Refuse a table with no complete row, and name the column that is most to blame."""
    if not len(frame):
        raise InputError("The data have no rows.")
    if not complete.any():
        missing = frame.isna().sum()
        how = "has no values" if missing.max() == len(frame) else f"lacks {missing.max():,} of its values"
        raise InputError(f"No row is complete: column {missing.idxmax()!r} {how}. Leave that column out.")


def require_finite(values: Matrix, names: Sequence[str], frame: Any) -> None:
    if values.max(initial=0) < LARGEST and values.min(initial=0) > -LARGEST:
        return
    row, column = np.argwhere(~(np.abs(values) < LARGEST))[0]
    raise InputError(f"{names[column]!r} is {values[row, column]} at {place(frame, row)}. Correct or remove that row.")
