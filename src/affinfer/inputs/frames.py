"""Any data frame becomes a pandas one whose columns are numbers or categories."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from affinfer.arrays import Mask, Matrix
from affinfer.errors import InputError
from affinfer.inputs.numbers import LARGEST, distinct_names

_FEW_LEVELS = 20


def as_pandas(data: Any, what: str = "data") -> Any:
    """Return a pandas frame with distinct text names. It may share its values with `data`."""
    if not isinstance(data, pd.DataFrame):
        import narwhals

        try:
            if isinstance(data, Mapping):
                data = pd.DataFrame(dict(data))
            else:
                data = narwhals.from_native(data).lazy().collect().to_pandas()
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{what} must be a data frame, or a dict of columns of one length, not this {type(data).__name__}."
            ) from error
    names = distinct_names(data.columns, f"The columns of {what}")
    return data if list(names) == list(data.columns) else data.set_axis(list(names), axis=1)


def place(frame: Any, row: int) -> str:
    """Name a row as its owner knows it. A table read from a file has its line numbers as its index."""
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
    return with_columns(frame, changed)


def with_columns(frame: Any, columns: Mapping[str, Any]) -> Any:
    frame = frame.copy(deep=False) if columns else frame
    for name, values in columns.items():
        frame[name] = values
    return frame


def _typed_column(frame: Any, name: str, declared: bool, n_rows: int) -> Any:
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        return column.where(column.notna(), np.nan).astype(float)
    text = column.astype(str).where(column.notna())
    remedy = f"or write C(`{name}`) in a formula if it really holds categories."
    if not declared:
        if not kind.startswith(("string", "mixed")):
            raise InputError(f"Column {name!r} holds {kind} values. Turn them into numbers, {remedy}")
        numeric, present = pd.to_numeric(text, errors="coerce").notna().to_numpy(), text.notna().to_numpy()
        stray, levels = np.flatnonzero(present & ~numeric), text.nunique()
        if len(stray) and (numeric.sum() >= len(stray) or text[numeric].nunique() > _FEW_LEVELS):
            raise InputError(
                f"Column {name!r} holds numbers, but {place(frame, stray[0])} holds {text.iloc[stray[0]]!r}. "
                f"Correct or empty that cell, {remedy}"
            )
        # Names, dates and amounts such as $1,200, 12% or 3 kg would each take a coefficient of their own.
        amounts = text.dropna().str.fullmatch(r"[-+($€£\s]*\d[\d\s.,'’/:-]*(\D{1,3}\.?)?").mean() > 0.5
        if (amounts and levels > _FEW_LEVELS) or levels > max(n_rows / 2, _FEW_LEVELS / 2):
            raise InputError(
                f"Column {name!r} is text with {levels:,} different values, such as {text.dropna().iloc[0]!r}. "
                f"Leave it out, or turn it into plain numbers, {remedy}"
            )
    return text.astype("category")


def complete_rows(frame: Any) -> Mask:
    complete: Mask = frame.notna().to_numpy().all(axis=1)
    return complete


def require_rows(frame: Any, complete: Mask) -> None:
    """Refuse a table with no complete row, and name the column that is most to blame."""
    if not len(frame):
        raise InputError("The data have no rows.")
    if not complete.any():
        missing = frame.isna().sum()
        how = "has no values" if missing.max() == len(frame) else f"lacks {missing.max():,} of its values"
        raise InputError(f"No row is complete: column {missing.idxmax()!r} {how}. Leave that column out.")


def require_finite(values: Matrix, names: Sequence[str], frame: Any) -> None:
    if np.abs(values).max(initial=0) < LARGEST:
        return
    row, column = np.argwhere(~(np.abs(values) < LARGEST))[0]
    raise InputError(f"{names[column]!r} is {values[row, column]} at {place(frame, row)}. Correct or remove that row.")
