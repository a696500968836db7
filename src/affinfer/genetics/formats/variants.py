"""A table of variants, from whichever file."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from affinfer.arrays import Indices, Mask, Vector
from affinfer.inputs.tables_values import MISSING, Grid
from affinfer.kernels.fingerprints import fingerprints, repeated

UNNAMED = 4
"""The code in `Variants.alleles` for an allele that the file does not state."""

_PLINK_CODES = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "M": "26", "MT": "26"}
_WORDS = ("id", "chromosome", "effect_allele", "other_allele")
_HUMAN_X = {155_270_560: (2_699_520, 154_931_044), 156_040_895: (2_781_479, 155_701_383)}
"""For X's length in GRCh37 and in GRCh38: where the first pseudo-autosomal region ends and the second starts."""
_LAST_BAND = 147_000_000
"""The start of Xq28. An X whose last variant lies between here and its end is taken for a human's."""


def chromosome_key(chromosome: str) -> str:
    """Spell chromosomes one way, as PLINK numbers them: `chr1` is `1`, `X` is `23`, and unknown is empty."""
    bare = chromosome.upper().removeprefix("CHR").lstrip("0").removesuffix(".0")
    return _PLINK_CODES.get(bare, bare)


def release_text() -> None:
    """Have Arrow give back the memory of text that has been read. NumPy could not use it otherwise."""
    pa.default_memory_pool().release_unused()


def _column(name: str) -> Any:
    return cached_property(lambda variants: variants.columns[name].to_numpy())


@dataclass(frozen=True, eq=False)
class Variants:
    """Variants in order. What is unknown is empty text, the position 0, or NaN."""

    columns: Any
    """An Arrow table, in which millions of IDs are not millions of Python objects until they are asked for."""

    id = _column("id")
    name = _column("name")
    """The ID; for one that is absent or repeated, the chromosome, position and alleles."""
    id_key = _column("id_key")
    """A hash of the ID, or 0 if there is none."""
    chromosome = _column("chromosome")
    position = _column("position")
    effect_allele = _column("effect_allele")
    other_allele = _column("other_allele")
    frequency = _column("frequency")
    """Of the effect allele."""
    quality = _column("quality")
    """Of the imputation, as the file states it."""

    @classmethod
    def of(cls, **columns: ArrayLike | None) -> "Variants":
        """Build from `id`, `chromosome`, `position`, `effect_allele`, `other_allele`, `frequency` and `quality`."""
        return cls.from_columns({key: np.asarray(own).tolist() for key, own in columns.items() if own is not None})

    @classmethod
    def from_grid(cls, grid: Grid, position: Vector, **numbers: Vector) -> "Variants":
        return cls.from_columns({name: grid[name] for name in _WORDS} | {"position": position, **numbers})

    @classmethod
    def joined(cls, parts: Sequence["Variants"]) -> "Variants":
        table = pa.concat_tables(part.columns.select([*_WORDS, "position", "frequency", "quality"]) for part in parts)
        return cls.from_columns(dict(zip(table.column_names, table.columns, strict=True)))

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> "Variants":
        """Tidy the columns that are given, and give each variant a name of its own."""
        given, tidy = pa.table(dict(columns)), {}
        for name in _WORDS:
            text = given[name].cast(pa.string()) if name in columns else pa.repeat("", len(given))
            text, unknown = (pc.ascii_upper(text), ["0"]) if name.endswith("allele") else (text, [])
            unknown = pc.is_in(text, pa.array([*MISSING, "NR", None, *unknown]))
            tidy[name] = pc.if_else(unknown, "", text) if pc.any(unknown).as_py() else text
        position, frequency, quality = (
            given[name].cast(pa.float64()).to_numpy() if name in columns else np.full(len(given), np.nan)
            for name in ("position", "frequency", "quality")
        )
        tidy["position"] = np.where((position >= 0) & (position <= 2**40), position, 0).astype(np.int64)
        tidy["frequency"] = np.where((frequency >= 0) & (frequency <= 1), frequency, np.nan)
        table = pa.table(tidy | {"quality": quality}).combine_chunks()
        table = table.append_column("id_key", pa.array(fingerprints(table["id"])))
        return cls(table.append_column("name", _distinct_names(table)))

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, which: Indices | Mask | slice) -> "Variants":
        """Return the variants at these positions, or where a mask is true."""
        rows = np.arange(*which.indices(len(self))) if isinstance(which, slice) else np.asarray(which)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        table = self.columns.take(np.where(rows < 0, rows + len(self), rows))
        name = table.column_names.index("name")
        return Variants(table.set_column(name, "name", table["id"]) if table["id"].equals(table[name]) else table)

    def with_frequency(self, frequency: Vector) -> "Variants":
        return self._with("frequency", np.asarray(frequency, dtype=float))

    def _with(self, name: str, values: Any) -> "Variants":
        others = [own for own in self.columns.column_names if own != name]
        return Variants(self.columns.select(others).append_column(name, pa.array(values)))

    def among(self, words: Sequence[str], column: str = "name") -> Mask:
        return np.asarray(pc.is_in(self.columns[column], pa.array(words, pa.string())).to_numpy())

    @cached_property
    def _spellings(self) -> tuple[list[str], Indices]:
        """The chromosomes as the file spells them, and each variant's place among those."""
        spelt = pc.unique(self.columns["chromosome"])
        return spelt.to_pylist(), pc.index_in(self.columns["chromosome"], spelt).to_numpy()

    @cached_property
    def site(self) -> NDArray[np.int64]:
        """One number for the chromosome and position, the same in every file, or 0 if either is unknown."""
        spelt, places = self._spellings
        keys = np.array([zlib.crc32(chromosome_key(name).encode()) << 30 for name in spelt], dtype=np.int64)[places]
        return np.where((keys > 0) & (self.position > 0), keys + self.position, 0)

    @cached_property
    def alleles(self) -> NDArray[np.int32]:
        """2 × variants: the effect allele and the other, as numbers that are the same in every file.

        A, C, G and T are 0 to 3, so that a base and its complement sum to 3. Then come `UNNAMED`, and hashes.
        """
        bases = fingerprints(pa.chunked_array([[*"ACGT", ""]]))

        def numbered(keys: NDArray[np.int64]) -> NDArray[np.int32]:
            numbers = ((keys >> 8) % 2**29 + len(bases)).astype(np.int32)
            for number, key in enumerate(bases):
                numbers += (number - numbers) * (keys == key)
            return numbers

        return np.array([numbered(fingerprints(self.columns[name])) for name in _WORDS[2:]])

    def is_indel(self) -> Mask:
        effect, other = (pc.binary_length(self.columns[name]).to_numpy() for name in _WORDS[2:])
        return np.asarray((effect != other) & (other > 0))

    def by_chromosome(self) -> dict[str, Indices]:
        """Return each chromosome's variants, under its `chromosome_key`."""
        spelt, places = self._spellings
        keys: dict[str, int] = {}
        codes = np.array([keys.setdefault(chromosome_key(name), len(keys)) for name in spelt], dtype=np.intp)[places]
        return dict(zip(keys, np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))), strict=False))

    def autosomal(self) -> Mask:
        """Return where the chromosome is not X, Y or mitochondrial."""
        spelt, places = self._spellings
        keys = list(map(chromosome_key, spelt))
        # The numbers 23 to 26 are autosomes in a species, such as cattle, that has a 27.
        numbered = np.array([name[-2:].isdigit() and "27" in keys for name in spelt], dtype=bool)
        return np.asarray((~np.isin(keys, ["23", "24", "25", "26"]) | numbered)[places])

    def on_x(self) -> Mask:
        """Return where a male has one copy: on X, outside the pseudo-autosomal regions (PAR1, PAR2, XY or 25)."""
        if "on_x" in self.columns.column_names:
            return np.asarray(self.columns["on_x"].to_numpy())
        spelt, places = self._spellings
        named: Mask = np.isin([name.upper().removeprefix("CHR").lstrip("0") for name in spelt], ["X", "23"])[places]
        if not named.any():
            return named
        named = named & ~self.autosomal()
        last = self.position[named].max(initial=0)
        # Many files call those regions X too. Then only the positions tell, and only in humans.
        for length, (first_end, second_start) in _HUMAN_X.items():
            if _LAST_BAND < last <= length:
                between = (self.position > first_end) & (self.position < second_start)
                return np.asarray(named & (between | (self.position == 0)))
        return named

    def with_x_marked(self) -> "Variants":
        """Settle `on_x` from all of a cohort's variants, so that it is the same for any choice of them."""
        return self._with("on_x", self.on_x())


def _distinct_names(table: Any) -> Any:
    ids, keys = table["id"], table["id_key"].to_numpy()
    if keys.all() and not repeated(keys).any():
        return ids
    # The alleles are sorted, so that a name does not depend on which of them is counted.
    one, other = table["effect_allele"], table["other_allele"]
    alleles = (pc.if_else(pc.less(one, other), *pair) for pair in ((one, other), (other, one)))
    sites = pc.binary_join_element_wise(table["chromosome"], table["position"].cast(pa.string()), *alleles, ":")
    first = pc.index_in(ids, ids).to_numpy()
    names = pc.if_else(pc.or_(np.bincount(first)[first] > 1, pc.equal(ids, "")), sites, ids)
    while len(pc.unique(names)) < len(names):
        first = pc.index_in(names, names).to_pandas()
        copy = first.groupby(first).cumcount().to_numpy() + 1
        names = pc.if_else(copy > 1, pc.binary_join_element_wise(names, pa.array(copy).cast(pa.string()), "#"), names)
    return names
