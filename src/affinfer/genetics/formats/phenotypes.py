"""Phenotype and covariate files, lined up with a cohort's genotypes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats import text
from affinfer.genetics.formats.samples import Samples, id_columns, separator_of_row
from affinfer.inputs.frames import cause, is_number, place, require_finite
from affinfer.inputs.labels import case_codes, split_level
from affinfer.inputs.names import distinct_names, positions
from affinfer.inputs.tables import read_grid
from affinfer.inputs.tables_layout import Grid
from affinfer.inputs.tables_values import frame_from_grid, may_be_grouped
from affinfer.limits import require_memory

_MISSING = -9
_NOT_VALUES = ("", "FID", "SID", "PAT", "MAT")
_FEW_LEVELS = 20
_MOST_ZEROS = 0.1
"""The largest share of a trait of 0, 1 and 2 whose zeros are taken for missing values."""


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]
    values: Matrix
    """People × names, with NaN for a value that is missing and for a person who is not in the file."""
    binary: tuple[bool, ...]
    """Which are case/control traits, now 1 for a case and 0 for a control."""
    notes: tuple[str, ...]
    gaps: tuple[tuple[str, Mask], ...] = ()
    """Each cause of a missing value, as `Dropped` words it, and the people who have it."""
    three_valued: tuple[str, ...] = ()
    """The traits that hold all of 0, 1 and 2 and nothing else, so that 0 may be a value or PLINK's missing one."""


def read_traits(path: PathLike, samples: Samples, names: Sequence[str] | None = None) -> Columns:
    """Read the named traits, or else every one that can be used.

    A trait in any usual coding of cases is case/control. As in PLINK, −9 is missing, and so are a few zeros among
    ones and twos.
    The traits of a file without a header are called PHENO1, PHENO2 and so on.
    """
    frame, rows, notes = _read(path, samples, names, "PHENO")
    traits, binary, unusable, three_valued, gaps = {}, [], [], [], [_absent(path, rows)]
    for name in frame:
        is_text = _is_text(frame, name, path)
        values = _cases_in_words(frame[name]) if is_text else _numbers(frame, name, path)
        present = values[~np.isnan(values)]
        zeros, ones, twos = (int(np.sum(present == code)) for code in (0, 1, 2))
        is_binary = zeros + ones + twos == len(present)
        if is_binary and zeros and twos:
            three_valued.append(name)
            # Many zeros are a count's, or the controls of a 0/1 trait with a stray 2.
            is_binary = bool(ones) and zeros <= min(_MOST_ZEROS * len(present), 5 * twos)
        if is_binary and twos:
            gaps.append((f"in {name} (written 0)", _aligned(values, rows) == 0))
            values = np.where(values > 0, values - 1, np.nan)
        values = _aligned(values, rows)
        if np.fmax.reduce(values) > np.fmin.reduce(values):
            traits[name] = values
            binary.append(is_binary)
            gaps.append((f"in {name}", np.isnan(values)))
        elif names is None:
            unusable.append(name)
        elif is_text and not len(present):
            raise InputError(
                f"{path}: {name!r} is text ({listing(frame[name].dropna().unique())}). Use numbers, or two values "
                "that say who is a case: 0 and 1, no and yes, or control and case."
            )
        else:
            raise InputError(f"{path}: {name!r} is empty or constant in the genotyped people. Leave it out.")
    if not traits:
        raise InputError(f"{path} has no column of numbers that varies among the genotyped people.")
    if unusable:
        notes += (f"Not used as traits, being text, empty or constant: {listing(unusable)}.",)
    table = np.array(list(traits.values())).T
    return Columns(tuple(traits), table, tuple(binary), notes, tuple(gaps), tuple(three_valued))


def read_covariates(
    path: PathLike, samples: Samples, names: Sequence[str] | None = None, but: Collection[str] = ()
) -> Columns:
    """Read the named covariates, or else all `but` some. Text becomes an indicator for each level after the first.

    The covariates of a file without a header are called COVAR1, COVAR2 and so on.
    """
    frame, rows, notes = _read(path, samples, names, "COVAR")
    labels, columns, gaps = [], [], [_absent(path, rows)]
    for name in (name for name in frame if names is not None or name not in but):
        if _is_text(frame, name, path):
            codes, levels = _levels(frame[name], rows)
            if len(levels) > max(int((codes >= 0).sum()), _FEW_LEVELS) / 2:
                raise InputError(
                    f"{path}: {name!r} is text with {len(levels):,} different values, such as {levels[0]!r}. "
                    "Turn it into plain numbers, or leave it out with --covar-name."
                )
            if fault := split_level(levels, declared=False):
                raise InputError(f"{path}: {name!r} {fault}.")
            job = f"The {len(levels):,} levels of {name!r}"
            require_memory(16 * len(levels) * len(rows), job, "Leave it out with --covar-name.")
            missing = codes < 0
            labels += [f"{name}[{level}]" for level in levels[1:]]
            columns += [np.where(missing, np.nan, codes == k) for k in range(1, len(levels))]
        else:
            labels.append(name)
            columns.append(_aligned(_numbers(frame, name, path), rows))
            missing = np.isnan(columns[-1])
        if missing.all():
            raise InputError(f"{path}: no genotyped person has {name!r}. Leave it out with --covar-name.")
        gaps.append((cause(frame, name), missing))
    values = np.array(columns).reshape(len(labels), len(rows)).T
    return Columns(
        distinct_names(labels, f"{path}: the covariates"), values, (False,) * len(labels), notes, tuple(gaps)
    )


def read_labels(path: PathLike, samples: Samples, name: str) -> Indices:
    """Return a number for each person's label in one column, such as a clinic or the FID, and −1 if it is missing."""
    grid, rows = _located(path, samples, "COVAR")
    cells = _frame(grid, positions([name], grid.names, str(path)).tolist(), path, labels=[name])[name]
    codes, levels = _levels(cells, rows)
    if fault := split_level(levels, declared=True):
        raise InputError(f"{path}: {name!r} {fault}.")
    return codes


def column_names(path: PathLike) -> list[str]:
    """Return the names in a file's header, or none if it has no header."""
    return read_grid(path).names if _has_header(path) else []


def _cases_in_words(cells: Any) -> Vector:
    codes = case_codes(set(cells.dropna().unique()) - {str(_MISSING)})
    return np.asarray(cells.map(codes or {}), dtype=float)


def _id_columns(names: list[str]) -> dict[str, int] | None:
    """Return where the IDs are: an Oxford `.sample` has its own headings, and some files have the FID alone."""
    headings = list(map(text.heading, names))
    if headings[:2] == ["ID_1", "ID_2"]:
        return {"family": 0, "individual": 1}
    family = next(({"family": headings.index(h)} for h in ("FID", "FAMID", "FAM_ID", "FAMILY_ID") if h in headings), {})
    return family | (id_columns(names) or {}) or None


def _absent(path: PathLike, rows: Indices) -> tuple[str, Mask]:
    return f"absent from {Path(path).name}", rows < 0


def _levels(cells: Any, rows: Indices) -> tuple[Indices, Any]:
    known = cells.mask(cells == str(_MISSING)).reset_index(drop=True)
    codes, levels = pd.factorize(known.reindex(rows), sort=True)
    return codes, levels


def _located(path: PathLike, samples: Samples, stem: str) -> tuple[Grid, Indices]:
    """Return the file's cells, and each person's row in them or −1."""
    refuse_pipe(path)
    grid = read_grid(path) if _has_header(path) else _headerless(path, stem)
    if not (ids := _id_columns(grid.names)):
        raise InputError(f"{path} has no column called IID. Start its header with FID and IID.")
    if len(grid.places) and grid.cells.column(0)[0].as_py() == "0" and grid.names[0] == "ID_1":  # The row of types.
        grid = replace(grid, cells=grid.cells[1:], places=grid.places[1:])
    if not len(grid.places):
        raise InputError(f"{path} has a header but no rows. Export it again.")
    people = pl.DataFrame({key: pl.Series(grid.cells.column(j), dtype=pl.String) for key, j in ids.items()})
    if "individual" not in ids:
        samples, people = Samples.of(None, samples.family), people.rename({"family": "individual"})
    return grid, samples.rows_in(Samples.from_frame(people.select(pl.all().str.strip_chars())), path)


def _read(
    path: PathLike, samples: Samples, names: Sequence[str] | None, stem: str
) -> tuple[Any, Indices, tuple[str, ...]]:
    """Return the wanted columns, each person's row in them or −1, and a note on who has none."""
    grid, rows = _located(path, samples, stem)
    ids = _id_columns(grid.names) or {}
    offered = [j for j, name in enumerate(grid.names) if j not in ids.values() and name not in _NOT_VALUES]
    wanted = offered
    if names is not None:
        hint = "" if _has_header(path) else " has no header that starts with FID and IID"
        chosen = positions(list(dict.fromkeys(names)), [grid.names[j] for j in offered], f"{path}{hint}")
        wanted = [offered[j] for j in chosen]
    if not wanted:
        raise InputError(f"{path} has no columns beside the IDs. Check its header and separators.")
    # Only the other columns can say whether 1.672 has a decimal point or a thousands mark.
    heard = offered if any(may_be_grouped(grid.cells.column(j)) for j in wanted) else wanted
    frame = _frame(grid, heard, path)
    frame = frame[[name for name in (grid.names[j] for j in wanted) if name in frame]]
    absent = int(np.count_nonzero(rows < 0))
    note = f"{Path(path).name} lacks {absent:,} of the {counted(len(rows), 'genotyped sample')}."
    return frame, rows, (note,) if absent else ()


def _frame(grid: Grid, columns: list[int], path: PathLike, labels: Collection[str] = ()) -> Any:
    # Every line is a named person, so none is to be dropped as empty or refused as a row of totals.
    cells = grid.cells.select(columns).append_column("#", pa.array(grid.places).cast(pa.string()))
    try:
        kept = replace(grid, names=[*(grid.names[j] for j in columns), "#"], cells=cells)
        return frame_from_grid(kept, labels).drop(columns="#")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _has_header(path: PathLike) -> bool:
    try:
        head = [line for _, line in islice(text.lines(path), 50)]
    except InputError:
        return True  # It is a workbook, or the table reader will say what is wrong with it.
    splits = (text.split(line, mark) for line in head for mark in {text.separator_of(line), " "})
    return not head or any(map(_id_columns, splits))


def _headerless(path: PathLike, stem: str) -> Grid:
    number, line = next(text.lines(path))
    separator = text.separator_of(line) if "\t" in line else separator_of_row(line)
    width = len(text.split(line, separator))
    if width < 3:
        raise InputError(f"{path} has no header, so each line needs FID, IID and a value. Add a header.")
    names = ["FID", "IID", *(f"{stem}{j + 1}" for j in range(width - 2))]
    table = text.Layout(path, separator, width, number - 1).read({name: j for j, name in enumerate(names)})
    cells = table.select(names).to_arrow().cast(pa.schema([(name, pa.string()) for name in names]))
    return Grid(names, cells, table["line"].to_numpy(), "line", separator)


def _is_text(frame: Any, name: str, path: PathLike) -> bool:
    """Tell words from numbers, and refuse a column of numbers with stray words."""
    cells = frame[name]
    if is_number(cells.dtype):
        return False
    values = pd.to_numeric(cells, errors="coerce")
    stray, numeric = np.flatnonzero(cells.notna() & values.isna()), values[values != _MISSING].dropna()
    if len(stray) and (len(numeric) >= len(stray) or numeric.nunique() > _FEW_LEVELS):
        raise InputError(
            f"{path}: column {name!r} holds numbers, but {place(frame, stray[0])} holds "
            f"{cells.iloc[stray[0]]!r}. Correct that cell or write NA. If the column holds categories, "
            "start each with a letter."
        )
    return True


def _numbers(frame: Any, name: str, path: PathLike) -> Vector:
    values = frame[name].to_numpy(dtype=float)
    try:
        require_finite(np.where(np.isnan(values), 0, values)[:, None], [name], frame)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return np.where(values == _MISSING, np.nan, values)


def _aligned(values: Vector, rows: Indices) -> Vector:
    return np.where(rows >= 0, values[rows], np.nan)
