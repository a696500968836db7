"""The people of a cohort, and how one list of them is matched to another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import InputError, listing
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.headings import find, heading
from affinfer.inputs.tables import Table
from affinfer.inputs.tables_values import Grid

NO_FAMILY = "0"
_HEADINGS = {"family": "FID FAMILY_ID FAM_ID ID_1", "individual": "IID INDIVIDUAL_ID ID_2 ID SAMPLE SAMPLE_ID EID"}
MALE, FEMALE = 1.0, 2.0

_SEXES = dict.fromkeys(["1", "M", "MALE"], MALE) | dict.fromkeys(["2", "F", "FEMALE"], FEMALE)


@dataclass(frozen=True, eq=False)
class Samples:
    """Family and individual IDs, as text. A file without family IDs gives everyone `0`, as in PLINK."""

    fid: Any
    iid: Any
    """Arrow arrays, which become Python's strings only as `family` and `individual`."""
    sex: Vector
    """1 for a male, 2 for a female, or NaN."""

    family = cached_property(lambda samples: np.asarray(samples.fid))
    individual = cached_property(lambda samples: np.asarray(samples.iid))

    @classmethod
    def of(cls, family: ArrayLike | None, individual: ArrayLike) -> "Samples":
        n = np.size(individual)
        given = ([NO_FAMILY] * n if family is None else family, individual)
        fid, iid = (pa.array(np.asarray(own, str).tolist(), pa.string()) for own in given)
        return cls(fid, iid, np.full(n, np.nan))

    @classmethod
    def from_grid(cls, grid: Grid) -> "Samples":
        """Take those of `family`, `individual` and `sex` that the grid has."""
        family = grid["family"].combine_chunks() if "family" in grid else pa.repeat(NO_FAMILY, len(grid))
        sex = pa.array(_SEXES.values()).take(pc.index_in(pc.ascii_upper(grid["sex"]), pa.array(_SEXES)))
        return cls(family, grid["individual"].combine_chunks(), sex.to_numpy())

    def __len__(self) -> int:
        return len(self.iid)

    def take(self, positions: Indices) -> "Samples":
        return Samples(self.fid.take(positions), self.iid.take(positions), self.sex[positions])

    def with_sex(self, sex: Vector) -> "Samples":
        return replace(self, sex=np.asarray(sex, dtype=float))

    def order(self) -> Indices:
        """Return positions that put the people in one order, whatever the order and format of their file."""
        # Read backwards, an ID sorts alike whether or not a VCF has put the FID and an underscore before it.
        key = pc.utf8_reverse(self._pairs("_") if self.has_families() else self.iid)
        return np.asarray(pc.sort_indices(pc.replace_substring(key, "_", "\t")), dtype=np.intp)

    def rows_in(self, other: "Samples", path: PathLike) -> Indices:
        """Return each person's row in `other`, which was read from `path`, or −1. Someone must be there."""
        rows = self.find_in(other, path)
        if (rows < 0).all():
            raise InputError(
                f"{path}: none of its people is in the genotypes. It has {other._examples()}; the genotypes "
                f"have {self._examples()}. Its first two columns must be FID and IID, or else be named in a "
                "header. IDs are compared as text, so 007 is not 7."
            )
        return rows

    def find_in(self, other: "Samples", path: PathLike) -> Indices:
        """Return each person's row in `other`, which was read from `path`, or −1."""
        paired, remedy = self.has_families() and other.has_families(), "Keep one row for each person."
        if pc.all(pc.equal(other.iid, "")).as_py():  # A study of unrelated people may name only their families.
            stems = pc.replace_substring_regex(self.iid, "_[^_]*$", "")
            own_keys = [self.fid] if self.has_families() else [self.iid, stems]
            spellings, remedy = [(key, other.fid) for key in own_keys], "Add a column called IID."
        elif paired:
            spellings = [(self._pairs("\t"), other._pairs("\t"))]
        else:  # PLINK joins the two IDs with an underscore when it writes a VCF.
            spellings = [(self.iid, other.iid), (self.iid, other._pairs("_")), (self._pairs("_"), other.iid)]
            remedy = "Give both files FIDs, or keep one row."
        for own, theirs in spellings:
            keys = pa.concat_arrays([theirs, own])
            first = pc.index_in(keys, theirs).fill_null(-1).to_numpy()
            if (found := (rows := first[len(theirs) :]) >= 0).any():
                break
        uses = (np.bincount(at, minlength=len(theirs)) for at in (rows[found], first[: len(theirs)]))
        if (twice := next(uses) * next(uses) > 1).any():
            repeated = " ".join(min(theirs.filter(twice).to_pylist()).split())
            raise InputError(f"{path}: the ID {repeated!r} is repeated. {remedy}")
        return np.asarray(rows, dtype=np.intp)

    def distinct(self) -> "Samples":
        return self.take(np.flatnonzero(~self._repeated()))

    def check_distinct(self, path: PathLike) -> "Samples":
        for who in self.take(np.flatnonzero(self._repeated())[:1])._pairs(" ").to_pylist():
            raise InputError(f"{path} lists {who!r} more than once. Give each person an ID of their own.")
        return self

    def has_families(self) -> bool:
        return bool(pc.any(pc.invert(pc.is_in(self.fid, pa.array([NO_FAMILY, ""])))).as_py())

    def _repeated(self) -> Mask:
        codes = self._pairs("\t").dictionary_encode().indices.to_numpy()  # Numbered in order of first appearance.
        return np.asarray(np.diff(np.maximum.accumulate(codes), prepend=-1) == 0)

    def _pairs(self, joint: str) -> Any:
        return pc.binary_join_element_wise(self.fid, self.iid, joint)

    def _examples(self) -> str:
        return listing(map(repr, self._pairs(" ")[:2].to_pylist()))


class PeopleTable:
    """A table with a row for each person: FID and IID first, a lone IID, or IDs that are named in a header."""

    def __init__(self, path: PathLike, separator: str | None = None) -> None:
        refuse_pipe(path)
        self.table = table = Table(path, separator=separator)
        self.types: dict[str, str] = {}
        """The second line of an Oxford `.sample` file, which gives each column's type."""
        self.ids, self.has_header = _id_columns(table.names), True
        below = [row for place, row in table.head if place > table.header_at]
        if not self.ids or _is_person(table.names, [*self.ids.values()][-1], below):
            self.has_header = False
            self.ids = {"family": 0, "individual": 1} if any(table.without_header()[1:]) else {"individual": 0}
        elif (
            below and heading(table.names[0]) in ("ID1", "ID") and below[0][0] == "0" and set(below[0]) <= set("0DCPB")
        ):
            self.types = dict(zip(table.names, below[0], strict=False))

    def read(self, columns: dict[str, int] | None = None) -> Grid:
        grid = self.table.read(columns)
        return grid.take(np.arange(len(grid)) >= bool(self.types))


def read_samples(path: PathLike) -> Samples:
    """Read a `.fam`, a `.psam`, a `.sample` or a list of people."""
    people = PeopleTable(path, " " if str(path).endswith(".fam") else None)  # Its IDs may hold commas.
    names = people.table.names
    sex = find("SEX", list(map(heading, names))) if people.has_header else 4 if len(names) > 4 else None
    return Samples.from_grid(people.read(people.ids | ({} if sex is None else {"sex": sex})))


def _id_columns(cells: list[str]) -> dict[str, int]:
    """Return where a header has the `individual` ID, the `family` ID or both."""
    names = list(map(heading, cells))
    found = {column: at for column, spellings in _HEADINGS.items() if (at := find(spellings, names)) is not None}
    return {"individual": found["family"]} if list(found) == ["family"] and names[found["family"]] == "ID1" else found


def _is_person(cells: list[str], column: int, below: list[list[str]]) -> bool:
    """Tell someone whose ID is a word such as Sample from a header, which has no numbers and is not repeated."""
    if heading(cells[column]) == "IID":
        return False
    numbered = any(cell.lstrip("-").isdigit() for cell in cells)
    return numbered or any(row[column : column + 1] == [cells[column]] for row in below)
