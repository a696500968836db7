"""Phenotype and covariate files, lined up with a cohort's genotypes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.formats.samples import PeopleTable, Samples
from affinfer.inputs.frames import cause, is_number, place, require_finite, with_columns
from affinfer.inputs.labels import case_codes, split_level
from affinfer.inputs.names import distinct_names, positions, spelled
from affinfer.inputs.tables_values import Grid, may_be_grouped
from affinfer.limits import require_memory

_MISSING = -9  # PLINK's code for a missing value.
_NOT_VALUES = ("", "FID", "SID", "PAT", "MAT")  # Columns that identify people.
_FEW_LEVELS = 20  # Sets how many distinct values text may have and still be taken for categories.
_MOST_ZEROS = 0.1
"""In a trait of 0, 1 and 2, zeros are taken for PLINK's missing value if they are at most this share of it."""


@dataclass(frozen=True)
class Measurements:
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


def read_traits(path: PathLike, samples: Samples, names: Sequence[str] | None = None) -> Measurements:
    """Read the named traits, or else every one that can be used.

    A trait in any usual coding of cases is case/control. As in PLINK, −9 is missing, and so are a few zeros among
    ones and twos.
    The traits of a file without a header are called PHENO1, PHENO2 and so on.
    """
    frame, rows, notes = _read(path, samples, names, traits=True)
    traits, binary, unusable, three_valued, gaps = {}, [], [], [], [_absent(path, rows)]
    for name in frame:
        is_text = _is_text(frame, name, path)
        values = _cases_in_words(frame[name]) if is_text else _numbers(frame, name, path)
        present = values[~np.isnan(values)]
        zeros, ones, twos = (int(np.sum(present == code)) for code in (0, 1, 2))
        is_binary = zeros + ones + twos == len(present)
        if is_binary and zeros and twos:
            three_valued.append(name)
            # Many zeros mean that the trait is a count, or a 0/1 trait with a stray 2.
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
    return Measurements(tuple(traits), table, tuple(binary), notes, tuple(gaps), tuple(three_valued))


def read_covariates(
    path: PathLike, samples: Samples, names: Sequence[str] | None = None, but: Collection[str] = ()
) -> Measurements:
    """Read the named covariates, or else all `but` some. Text becomes an indicator for each level after the first.

    The covariates of a file without a header are called COVAR1, COVAR2 and so on.
    """
    frame, rows, notes = _read(path, samples, names, traits=False)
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
    return Measurements(
        distinct_names(labels, f"{path}: the covariates"), values, (False,) * len(labels), notes, tuple(gaps)
    )


def read_labels(path: PathLike, samples: Samples, name: str) -> Indices:
    """Return a number for each person's label in one column, such as a clinic or the FID, and −1 if it is missing."""
    _, grid, rows = _located(path, samples, "COVAR")
    cells = grid.select(positions([name], grid.names, str(path)).tolist()).frame([name])[name]
    codes, levels = _levels(cells, rows)
    if fault := split_level(levels, declared=True):
        raise InputError(f"{path}: {name!r} {fault}.")
    return codes


def column_headings(path: PathLike) -> list[str]:
    """Return the names in a file's header, which are empty if it has none."""
    return PeopleTable(path).table.names


def _cases_in_words(cells: Any) -> Vector:
    codes = case_codes(set(cells.dropna().unique()) - {str(_MISSING)})
    return np.asarray(cells.map(codes or {}), dtype=float)


def _absent(path: PathLike, rows: Indices) -> tuple[str, Mask]:
    return f"absent from {Path(path).name}", rows < 0


def _levels(cells: Any, rows: Indices) -> tuple[Indices, Any]:
    known = cells.mask(cells == str(_MISSING)).reset_index(drop=True)
    codes, levels = pd.factorize(known.reindex(rows), sort=True)
    return codes, list(levels)


def _located(path: PathLike, samples: Samples, stem: str) -> tuple[PeopleTable, Grid, Indices]:
    """Return the file, its cells, and each person's row in them or −1."""
    people = PeopleTable(path)
    if not people.has_header:
        if (width := len(people.table.names)) < 3:
            raise InputError(f"{path} has no header with IID, so each line needs FID, IID and a value. Add a header.")
        people.table.names = ["FID", "IID", *(f"{stem}{j + 1}" for j in range(width - 2))]
    grid = people.read()
    ids = grid.select([]).assign(**{key: grid.cells.column(j) for key, j in people.ids.items()})
    return people, grid, samples.rows_in(Samples.from_grid(ids), path)


def _read(
    path: PathLike, samples: Samples, names: Sequence[str] | None, *, traits: bool
) -> tuple[Any, Indices, tuple[str, ...]]:
    """Return the wanted columns, each person's row in them or −1, and a note on who has none."""
    people, grid, rows = _located(path, samples, "PHENO" if traits else "COVAR")
    others = {*_NOT_VALUES, *(name for name, kind in people.types.items() if kind == "0")}
    wanted = offered = [j for j, name in enumerate(grid.names) if j not in people.ids.values() and name not in others]
    if names is not None:
        hint = "" if people.has_header else " has no header that starts with FID and IID"
        chosen = positions(list(dict.fromkeys(names)), [grid.names[j] for j in offered], f"{path}{hint}")
        wanted = [offered[j] for j in chosen]
    if not wanted:
        raise InputError(f"{path} has no columns beside the IDs. Check its header and separators.")
    # Only the other columns can say whether 1.672 has a decimal point or a thousands mark.
    parsed = offered if any(may_be_grouped(grid.cells.column(j)) for j in wanted) else wanted
    frame = grid.select(parsed).frame()[[grid.names[j] for j in wanted]]
    if traits:  # Labels say who is a case, whatever the codes.
        for name, labels in people.table.value_labels.items():
            if name in frame and (cases := case_codes(labels[code] for code in labels.keys() - {_MISSING})):
                frame = with_columns(frame, {name: frame[name].map(labels).map(cases)})
    else:  # The file may say which numbers are codes of categories.
        frame = people.table.labelled(frame)
        discrete = (name for name in frame if people.types.get(name) == "D" and frame[name].dtype.kind in "if")
        frame = with_columns(
            frame, {name: frame[name].map(spelled, na_action="ignore").astype("category") for name in discrete}
        )
    absent = int(np.count_nonzero(rows < 0))
    note = f"{Path(path).name} lacks {absent:,} of the {counted(len(rows), 'genotyped sample')}."
    return frame, rows, (note,) if absent else ()


def _is_text(frame: Any, name: str, path: PathLike) -> bool:
    """Tell words from numbers, and refuse a column of numbers with stray words."""
    cells = frame[name]
    if is_number(cells.dtype) or cells.dtype == "category":
        return not is_number(cells.dtype)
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
