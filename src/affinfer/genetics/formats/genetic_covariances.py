"""The genetic covariances of scores with an outcome, from a table or from LDSC's logs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from affinfer.arrays import Vector
from affinfer.errors import InputError, listing
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.headings import find, heading
from affinfer.genetics.formats.scores import Score, stem
from affinfer.inputs.tables import Table
from affinfer.inputs.tables_bytes import lines

_HEADINGS = {
    "covariance": "GENETIC_COVARIANCE COVARIANCE GENCOV GCOV COV",
    "standard_error": "STD_ERR(OR)? STANDARD_ERROR SE (GENCOV|GCOV|COV|COVARIANCE)_SE SE_G?COV",
    "name": "SCORE PGS_ID OMICSPRED_ID NAME ID TRAIT PROTEIN",
}
_GENCOV = re.compile(r"Total (Observed|Liability) scale gencov: (\S+) \((\S+)\)")
_SUMMARY = "Summary of Genetic Correlation Results"  # The heading of the table that ends an LDSC log.

_Entry = tuple[str, float, float]
"""A name, its covariance and the standard error."""


@dataclass(frozen=True)
class GeneticCovariances:
    """One entry for each score. The covariance is NaN where it is listed as failed or missing."""

    covariance: Vector
    std_error: Vector | None
    standardised: bool
    """Both traits have variance 1, as in LDSC. Otherwise the units are score × outcome."""


def read_genetic_covariances(given: PathLike | Sequence[PathLike], scores: Sequence[Score]) -> GeneticCovariances:
    """Read a table with the columns score, covariance and perhaps std_error; LDSC logs; or a folder of logs.

    A score is found under any of its aliases. In a log, that is the name of its `.sumstats` file.
    """
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    path = listing(paths)
    files = [file for own in paths for file in (sorted(own.glob("*.log")) if own.is_dir() else [own])]
    logs = list(filter(_is_log, files))
    if (not logs and paths[0].is_dir()) or (len(paths) > 1 and any(p.is_file() and p not in logs for p in paths)):
        raise InputError(f"{path} must be logs of `ldsc.py --rg`, or hold them as .log files. Or give one table.")
    aliases = {alias.casefold() for score in scores for alias in score.aliases}
    entries = defaultdict(list)
    for name, *values in (e for log in logs for e in _from_log(log, aliases)) if logs else _from_table(path):
        entries[stem(name).casefold() if logs else name.casefold()].append(values)
        if not logs and stem(name) != name:
            entries[stem(name).casefold()].append(values)

    rows = []
    for score in scores:
        found = next((entries[alias.casefold()] for alias in score.aliases if alias.casefold() in entries), None)
        if found is None:
            raise InputError(
                f"{path} has no genetic covariance for the score {score.name}. It has {listing(entries) or 'none'}. "
                f"Call that {'.sumstats file' if logs else 'row'} one of: {listing(score.aliases)}."
            )
        if not all(np.array_equal(found[0], other, equal_nan=True) for other in found):
            raise InputError(
                f"{path} has several genetic covariances for {score.name}. Keep the one with your outcome."
            )
        if np.isinf(found[0]).any() or found[0][1] < 0:
            raise InputError(f"{path}: {score.name} has an infinite value or a negative standard error. Correct it.")
        rows.append(found[0])
    covariance, std_error = np.array(rows).reshape(-1, 2).T
    if np.isnan(std_error).all():
        return GeneticCovariances(covariance, None, bool(logs))
    for row in np.flatnonzero(np.isnan(std_error) & ~np.isnan(covariance))[:1]:
        raise InputError(f"{path} has no standard error for {scores[row].name}. Give one for every score, or for none.")
    return GeneticCovariances(covariance, std_error, bool(logs))


def _is_log(path: Path) -> bool:
    try:
        return any(_SUMMARY in line or _GENCOV.search(line) for _, line in lines(path))
    except InputError:
        return False  # It is a workbook, or the reader of tables will say what is wrong with it.


def _from_table(path: PathLike) -> Iterator[_Entry]:
    refuse_pipe(path)
    table = Table(path)
    headings = list(map(heading, table.names))
    columns = {key: at for key, spellings in _HEADINGS.items() if (at := find(spellings, headings)) is not None}
    if "covariance" not in columns or not ("name" in columns or columns["covariance"] == 1):
        raise InputError(
            f"{path} is neither a log of `ldsc.py --rg` nor a table with the columns score, covariance and "
            "perhaps std_error. A genetic correlation (rg) or LDSC's gcov_int is not the covariance."
        )
    errors_named = [
        name for name in table.names if re.search(r"(?i)(^|[\W_])(se|sd|std|stderr|err|error)([\W_]|$)", name)
    ]
    if errors_named and "standard_error" not in columns:
        raise InputError(
            f"{path} has a column {errors_named[0]}. If that is the covariance's standard error, call it "
            "std_error; if not, remove it."
        )
    grid = table.read({"name": 0} | columns)
    return zip(grid["name"].to_pylist(), *grid.numbers("covariance", "standard_error"), strict=True)


def _from_log(path: Path, aliases: set[str]) -> Iterator[_Entry]:
    """The covariances are in the text, one for each pair that did not fail, and the names in the table below."""
    pending: list[tuple[float, float]] = []
    width = 0
    for number, line in lines(path):
        cells = line.split()
        if match := _GENCOV.search(line):
            if match[1] == "Liability":
                raise InputError(f"{path} is on the liability scale. Run LDSC without --samp-prev and --pop-prev.")
            pending.append((_number(match[2], path, number), _number(match[3], path, number)))
        elif cells[:3] == ["p1", "p2", "rg"]:
            width = len(cells)
        elif width and len(cells) == width and not line.startswith("Analysis finished"):
            failed = all(cell.upper() == "NA" for cell in cells[2:])  # A fixed intercept has NA as its error.
            if not failed and not pending:
                raise InputError(f"{path} has LDSC's table, but not the `gencov` lines above it. Give the whole log.")
            values = (np.nan, np.nan) if failed else pending.pop(0)
            known = [name for name in cells[:2] if stem(name).casefold() in aliases]
            if len(known) < 2:  # Otherwise it is a pair of scores.
                yield (known or cells[1:])[0], *values
        elif width:
            width = 0
            if pending:
                break
    if pending:
        raise InputError(f"{path} has a `gencov` line without its row in the closing table. Give the whole log.")


def _number(word: str, path: Path, line: int) -> float:
    try:
        return float("nan" if word == "NA" else word)
    except ValueError as error:
        raise InputError(f"{path}: line {line:,} has {word!r} where LDSC writes a number. Copy it again.") from error
