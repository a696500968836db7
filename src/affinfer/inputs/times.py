"""The order of rows in time."""

from typing import Any

import numpy as np
import pandas as pd

from affinfer.arrays import Vector
from affinfer.errors import InputError


def time_ranks(column: Any) -> Vector:
    """Return each row's place among the distinct times, or NaN where it has none."""
    times = pd.Series(column).reset_index(drop=True)
    if isinstance(times.dtype, pd.CategoricalDtype) and not times.dtype.ordered:
        times = times.astype(object)
    if pd.api.types.infer_dtype(times, skipna=True).startswith(("string", "mixed")):
        words = times.dropna().astype(str)
        numbers = pd.to_numeric(times, errors="coerce")
        if numbers.count() == len(words) and numbers.nunique() == words.nunique():  # 2020.10 is not 2020.1.
            times = numbers
        elif words.str.fullmatch(r"\d{4}[-/ ]?[QqMmWw-]?\d{1,2}").all():
            parts = times.str.extract(r"(\d{4})\D*(\d+)").astype(float)
            times = 100 * parts[0] + parts[1]
        elif not words.str.match(r"\d{4}[-/]\d\d[-/]\d\d").all():  # Such dates are in order as text.
            raise InputError(
                f"The times are text such as {words.iloc[0]!r}, whose order is not plain. Give numbers, or dates "
                "that start with the year, such as 2020-03-31 or 2020Q1."
            )
    codes = times.factorize(sort=True)[0]
    return np.where(codes < 0, np.nan, codes)
