"""The people of a cohort, and how one list of them is matched to another."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError, listing
from affinfer.files import PathLike
from affinfer.genetics.formats import text
from affinfer.genetics.formats.variants import Words

NO_FAMILY = "0"
FAMILY_HEADINGS = ("FID", "FAMILY_ID", "FAMID", "FAM_ID", "ID_1")
INDIVIDUAL_HEADINGS = ("IID", "INDIVIDUAL_ID", "ID_2", "ID", "SAMPLE", "SAMPLE_ID", "EID")
MALE, FEMALE = 1.0, 2.0

_SEXES = dict.fromkeys(["1", "M", "MALE"], MALE) | dict.fromkeys(["2", "F", "FEMALE"], FEMALE)


@dataclass(frozen=True, eq=False)
class Samples:
    """Family and individual IDs, as text. A file without family IDs gives everyone `0`, as in PLINK."""

    table: pl.DataFrame

    @classmethod
    def of(cls, family: ArrayLike | None, individual: ArrayLike) -> "Samples":
        columns = {"individual": individual} | ({} if family is None else {"family": family})
        return cls.from_frame(pl.DataFrame({k: np.asarray(v, str).tolist() for k, v in columns.items()}))

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Samples":
        """Take those of `family`, `individual` and `sex` that the frame has."""
        blanks = {"family": NO_FAMILY, "individual": "", "sex": ""}
        frame = frame.with_columns(pl.lit(blank).alias(name) for name, blank in blanks.items() if name not in frame)
        cells = frame.select(*blanks).cast(pl.String).fill_null("")
        sex = pl.col("sex").str.to_uppercase().replace_strict(_SEXES, default=np.nan, return_dtype=pl.Float64)
        return cls(cells.with_columns(sex))

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Indices) -> "Samples":
        return Samples(self.table[positions])

    @property
    def family(self) -> Words:
        return self.table["family"].to_numpy()

    @property
    def individual(self) -> Words:
        return self.table["individual"].to_numpy()

    @property
    def sex(self) -> Vector:
        """1 for a male, 2 for a female, or NaN."""
        return self.table["sex"].to_numpy()

    def with_sex(self, sex: Vector) -> "Samples":
        return Samples(self.table.with_columns(sex=pl.Series(sex, dtype=pl.Float64)))

    def order(self) -> Indices:
        """Return positions that put the people in one order, whatever the order and format of their file."""
        # Read backwards, an ID sorts alike whether or not a VCF has put the FID and an underscore before it.
        key = _pair("_") if self.has_families() else _INDIVIDUAL
        ranked = self.table.select(key.str.reverse().str.replace_all("_", "\t").arg_sort())
        return ranked.to_series().to_numpy().astype(np.intp)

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
        if (other.table["individual"] == "").all():  # A study of unrelated people may name only their families.
            own_keys = [_FAMILY] if self.has_families() else [_INDIVIDUAL, _INDIVIDUAL.str.replace(r"_[^_]*$", "")]
            spellings, remedy = [(key, _FAMILY) for key in own_keys], "Add a column called IID."
        elif paired:
            spellings = [(_pair("\t"), _pair("\t"))]
        else:  # PLINK joins the two IDs with an underscore when it writes a VCF.
            spellings = [(_INDIVIDUAL, _INDIVIDUAL), (_INDIVIDUAL, _pair("_")), (_pair("_"), _INDIVIDUAL)]
            remedy = "Give both files FIDs, or keep one row."
        for own_key, other_key in spellings:
            own = self.table.select(key=own_key).with_row_index("own")
            found = own.join(other.table.select(key=other_key).with_row_index("row"), on="key")
            if len(found):
                break
        twice = found.filter(found["row"].is_duplicated() | found["own"].is_duplicated())
        if len(twice):
            who = twice["key"].min()
            raise InputError(f"{path}: the ID {' '.join(str(who).split())!r} is repeated. {remedy}")
        rows = np.full(len(self), -1)
        rows[found["own"].to_numpy()] = found["row"].to_numpy()
        return rows

    def distinct(self) -> "Samples":
        return Samples(self.table.unique(["family", "individual"], keep="first", maintain_order=True))

    def check_distinct(self, path: PathLike) -> "Samples":
        if (repeated := self.table.select(key=_pair(" "))["key"]).is_duplicated().any():
            who = repeated.filter(repeated.is_duplicated())[0]
            raise InputError(f"{path} lists {who!r} more than once. Give each person an ID of their own.")
        return self

    def has_families(self) -> bool:
        return not self.table["family"].is_in([NO_FAMILY, ""]).all()

    def _examples(self) -> str:
        return listing(map(repr, self.table.head(2).select(_pair(" ")).to_series()))


_FAMILY, _INDIVIDUAL = pl.col("family"), pl.col("individual")


def _pair(joint: str) -> pl.Expr:
    return pl.concat_str("family", "individual", separator=joint)


def id_columns(cells: list[str]) -> dict[str, int] | None:
    """Return where a header has the `individual` ID, the `family` ID or both, if it is a header."""
    names = [text.heading(cell) for cell in cells]
    found = {
        column: names.index(heading)
        for column, headings in (("family", FAMILY_HEADINGS), ("individual", INDIVIDUAL_HEADINGS))
        for heading in reversed(headings)
        if heading in names
    }
    if list(found) == ["family"] and names[found["family"]] == "ID_1":
        return {"individual": found["family"]}
    return found or None


def read_samples(path: PathLike) -> Samples:
    """Read a `.fam`, a `.psam`, a `.sample` or a list: FID and IID first, a lone IID, or named in a header."""
    head = list(islice((row for row in text.lines(path) if not row[1].startswith("##")), 50))
    if not head:
        raise InputError(f"{path} lists nobody. Copy or export it again.")
    for at, (number, line) in enumerate(head):
        separator = separator_of_row(line)
        cells = text.split(line, separator)
        below = [text.split(row, separator) for _, row in head[at + 1 :]]
        if (columns := id_columns(cells)) and not _is_person(cells, [*columns.values()][-1], below):
            names = [text.heading(cell) for cell in cells]
            columns |= {"sex": names.index("SEX")} if "SEX" in names else {}
            if below and is_row_of_types(cells, below[0]):
                number = head[at + 1][0]
            return Samples.from_frame(text.Layout(path, separator, len(cells), number).read(columns))
    number, line = next((row for row in head if not row[1].startswith("#")), head[0])
    separator = separator_of_row(line)
    cells = text.split(line, separator)
    columns = {"family": 0, "individual": 1} if any(cells[1:]) else {"individual": 0}
    columns |= {"sex": 4} if len(cells) > 4 else {}
    return Samples.from_frame(text.Layout(path, separator, len(cells), number - 1).read(columns))


def is_row_of_types(header: list[str], row: list[str]) -> bool:
    """Tell whether this is the second line of an Oxford `.sample` file, which gives each column's type."""
    return text.heading(header[0]) in ("ID_1", "ID") and row[0] == "0" and set(row) <= set("0DCPB")


def _is_person(cells: list[str], column: int, below: list[list[str]]) -> bool:
    """Tell someone whose ID is a word such as Sample from a header, which has no numbers and is not repeated."""
    if text.heading(cells[column]) == "IID":
        return False
    numbered = any(cell.lstrip("-").isdigit() for cell in cells)
    return numbered or any(row[column : column + 1] == [cells[column]] for row in below)


def separator_of_row(line: str) -> str:
    """PLINK's own files may mix tabs and spaces, and their IDs may hold commas and semicolons."""
    mark = text.separator_of(line)
    return " " if mark == "\t" or (mark != " " and line.count(" ") > line.count(mark)) else mark
