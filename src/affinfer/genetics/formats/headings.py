"""Recognise the columns of a published file of variants, from `layouts.toml`: summary statistics or a score."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Matrix
from affinfer.errors import InputError, listing, suggestion
from affinfer.files import PathLike, refuse_pipe
from affinfer.inputs.tables import Table
from affinfer.inputs.tables_values import MISSING, Grid

_LAYOUTS = tomllib.loads(Path(__file__).with_name("layouts.toml").read_text("utf-8"))
_USUAL: dict[str, str] = _LAYOUTS["usual"]
_RIVALS = (
    {"beta", "odds_ratio", "z"},
    {"p_value", "minus_log10_p"},
    {"frequency", "minor_frequency", "allele_count"},
)
"""Columns that say the same thing. If the user names one, the others are not sought."""
_MARKER = (
    r"^(?i)(?:chr)?(?P<chromosome>\d\d?|[XY]|MT?)[:_](?P<position>\d+)"
    r"(?:[:_](?P<other_allele>[ACGT]+)[:_/](?P<effect_allele>[ACGT]+))?(?:[:_]|$)"
)
"""An ID that spells the site and perhaps the alleles, such as chr1:1200:A:G."""


def heading(cell: str) -> str:
    """Spell a column's name in capitals, as letters and digits only."""
    return re.sub(r"[\W_]", "", cell.upper())


def find(spellings: str, headings: Sequence[str]) -> int | None:
    """Return where the first of these spellings, which are regular expressions, is among the `heading`s."""
    patterns = map(re.compile, spellings.replace("_", "").split())
    return next((at for pattern in patterns for at, name in enumerate(headings) if pattern.fullmatch(name)), None)


@dataclass(frozen=True)
class Header:
    table: Table
    source: str | None
    columns: dict[str, int]
    """Where each column that was recognised is."""
    named: set[str]
    """The columns that the user named."""
    settled: set[str]
    """The columns whose meaning is certain: those that the user or a known source's layout names."""

    def name(self, column: str) -> str:
        return self.table.names[self.columns[column]]

    def require(self, found: object, what: str, remedy: str) -> None:
        if not found:
            has = listing(self.table.names or self.table.head[0][1], 20)
            raise self.table.source.refusal(f"It has no column for {what}; it has {has}. {remedy}")

    def completed(self, grid: Grid) -> Grid:
        """Fill in the ID, site and alleles from the other columns that hold them."""
        columns, ids = self.columns, grid["id"]
        if "marker" in grid:
            ids = pc.if_else(is_missing(ids), grid["marker"], ids)
        if pc.any(pc.match_substring(ids, ",")).as_py():  # FinnGen lists all of a variant's rsIDs.
            ids = pc.replace_substring_regex(ids, r"^(rs\d+),.*", r"\1")
        grid, in_marker = grid.assign(id=ids), columns["effect_allele"] == columns.get("marker")
        wanted = ["effect_allele", "other_allele"] * in_marker
        if wanted := wanted + ["chromosome", "position"] * (not {"chromosome", "position"} <= columns.keys()):
            parts = pc.extract_regex(grid["marker" if "marker" in grid else "id"], _MARKER)
            grid = grid.assign(**{name: pc.struct_field(parts, name).fill_null("") for name in wanted})
        if "other_allele" not in grid and "reference_allele" in grid:
            reference, alternative = grid["reference_allele"], grid["alternative_allele"]
            grid = grid.assign(
                other_allele=pc.if_else(pc.equal(grid["effect_allele"], reference), alternative, reference)
            )
        return grid


def is_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Mark the missing cells, including published files' own ways to say "not reported"."""
    return pc.is_in(cells, pa.array([*MISSING, "NR", "-", "None"]))


def numbers(grid: Grid, *names: str) -> Matrix:
    missing = {name: is_missing(grid[name]) for name in names if name in grid}
    blanked = {name: pc.if_else(where, "", grid[name]) for name, where in missing.items() if pc.any(where).as_py()}
    return grid.assign(**blanked).numbers(*names)


def read_header(path: PathLike, named: Mapping[str, str], remedy: str) -> Header:
    """Find the columns, and require an effect allele and a way to find the variant. `named` overrides the file."""
    refuse_pipe(path)
    table = Table(path)
    headings = list(map(heading, table.names))
    fitting = (
        (source, layout)
        for source, layout in _LAYOUTS["sources"].items()
        if all(find(word, headings) is not None for word in layout["signature"].split())
    )
    source, layout = next(fitting, (None, dict[str, str]()))
    found = {column: find(layout.get(column, usual), headings) for column, usual in _USUAL.items()}
    chosen = {_column(key): _position(name, table) for key, name in named.items()}
    if found["other_allele"] == chosen.get("effect_allele", -1):
        found["other_allele"] = found["effect_allele"]
    overruled = {column for rivals in _RIVALS if rivals & chosen.keys() for column in rivals}
    columns = {column: at for column, at in (found | dict.fromkeys(overruled) | chosen).items() if at is not None}
    for column in columns.keys() - chosen.keys() - {"reference_allele", "alternative_allele", "marker", "id"}:
        if columns[column] in chosen.values():  # The user says that it holds something else.
            del columns[column]
    header = Header(table, source, columns, set(chosen), {*layout, *chosen})
    header.require("effect_allele" in columns, "the effect allele", remedy.format("effect_allele"))
    placed = {"id", "marker"} & columns.keys() or {"chromosome", "position"} <= columns.keys()
    header.require(placed, "the variant's ID, or its chromosome and position", remedy.format("id"))
    for name in map(header.name, columns):
        if table.names.count(name) > 1:
            raise table.source.refusal(f"It has two columns called {name}. Remove one.")
    return header


def _column(key: str) -> str:
    """A column may be called by its own name or by any of its usual headings, such as `se`."""
    spelt = (column for column, spellings in _USUAL.items() if find(spellings, [heading(key)]) == 0)
    if not (column := key if key in _USUAL else next(spelt, None)):
        raise InputError(f"--gwas-columns cannot name a column {key!r}. {suggestion(key, _USUAL)}")
    return column


def _position(name: str, table: Table) -> int | None:
    """Return the place of a column that the user named. An empty name says that no column is to be used."""
    at = table.names.index(name) if name in table.names else find(heading(name), list(map(heading, table.names)))
    if name and at is None:
        raise table.source.refusal(f"--gwas-columns names {name!r}, which it lacks. {suggestion(name, table.names)}")
    return at if name else None
