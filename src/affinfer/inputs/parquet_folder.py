"""A folder of Parquet files as a Dask frame, which is read one part at a time."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from affinfer.errors import InputError, import_extra, listing
from affinfer.files import PathLike
from affinfer.inputs.frames import from_arrow
from affinfer.inputs.labels import as_labels
from affinfer.inputs.tables import Labels
from affinfer.inputs.tables_bytes import explained

_SUFFIXES = (".parquet", ".parq", ".pq")
_BOOKKEEPING = re.compile(r"\.|_[^=]*$")
"""How other programs' own files and folders start, such as Spark's _temporary."""
_PART_BYTES = 2**28
"""A file whose contents exceed this many bytes is read a few of its row groups at a time."""


def read_parquet_folder(path: PathLike, labels: Labels = lambda _: ()) -> Any:
    """Return the files' rows. A subfolder such as `year=2020` adds a column: of numbers, unless it is in `labels`."""
    from pyarrow import parquet

    found = {file: file.relative_to(path).parts for file in sorted(Path(path).rglob("*")) if file.suffix in _SUFFIXES}
    files = [file for file, steps in found.items() if file.is_file() and not any(map(_BOOKKEEPING.match, steps))]
    if not files:
        raise InputError(f"{path} is a folder without .parquet files. Name the table's own file.")
    columns: set[str] = set()
    parts = []
    for number, file in enumerate(files):  # Dask would meet a bad part only in the middle of the work.
        with explained(file), parquet.ParquetFile(file) as opened:
            names = {name for name in opened.schema_arrow.names if not name.startswith("__")}
            sizes = [opened.metadata.row_group(k).total_byte_size for k in range(opened.num_row_groups)]
        if columns and names != columns:
            raise InputError(
                f"{file} and {files[0]} do not both have {listing(sorted(names ^ columns))}. "
                "Give every part the same columns."
            )
        columns = names
        runs = np.array_split(np.arange(len(sizes)), max(min(sum(sizes) // _PART_BYTES + 1, len(sizes)), 1))
        parts += [(str(file.resolve()), run.tolist(), number) for run in runs]
    frames = import_extra("dask.dataframe", "dask", "A folder of Parquet files")
    keys = pd.DataFrame([dict(step.split("=", 1) for step in found[file][:-1] if "=" in step) for file in files])
    keys = keys.drop(columns=list(columns), errors="ignore")
    wanted = labels([*columns, *keys])
    for name in keys:
        words = keys[name].map(unquote, na_action="ignore").mask(keys[name] == "__HIVE_DEFAULT_PARTITION__")
        numbers = pd.to_numeric(words, errors="coerce")
        keys[name] = as_labels(words) if name in wanted else numbers if numbers.count() == words.count() else words
    tasks = [(file, groups, keys.iloc[[number]]) for file, groups, number in parts]
    return frames.from_map(_read_part, tasks, meta=_read_part((parts[0][0], [], keys)), enforce_metadata=False)


def _read_part(task: tuple[str, list[int], pd.DataFrame], columns: list[str] | None = None) -> pd.DataFrame:
    """Read some row groups of a file, and add its one row of keys. Dask passes the `columns` that it needs."""
    from pyarrow import parquet

    path, groups, keys = task
    stored = None if columns is None else [name for name in columns if name not in keys]
    with explained(path), parquet.ParquetFile(path) as file:
        frame = from_arrow(file.read_row_groups(groups, stored))
    frame = frame.assign(**{name: keys[name].array.repeat(len(frame)) for name in keys})
    return frame if columns is None else frame[columns]
