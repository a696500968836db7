"""A table of variants, from whichever file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from affinfer.arrays import Indices, Mask, Vector

Words = NDArray[np.object_]

_UNKNOWN = ["", ".", "NA", "#NA", "NR", "N/A", "#N/A"]
_PLINK_CODES = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "M": "26", "MT": "26"}
_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "chromosome": pl.String,
    "position": pl.Float64,
    "effect_allele": pl.String,
    "other_allele": pl.String,
    "frequency": pl.Float64,
    "quality": pl.Float64,
}
_HUMAN_X = {155_270_560: (2_699_520, 154_931_044), 156_040_895: (2_781_479, 155_701_383)}
"""For its length in GRCh37 and GRCh38: where the first pseudo-autosomal region ends, and where the second starts."""
_LAST_BAND = 147_000_000
"""The start of Xq28. An X whose last variant lies between here and its end is taken for a human's."""


def chromosome_key(chromosome: pl.Expr) -> pl.Expr:
    """Spell chromosomes one way, as PLINK numbers them: `chr1` is `1`, `X` is `23`, and unknown is empty."""
    bare = chromosome.str.to_uppercase().str.strip_prefix("CHR").str.strip_chars_start("0").str.strip_suffix(".0")
    return bare.replace(_PLINK_CODES)


@dataclass(frozen=True, eq=False)
class Variants:
    """Variants in order. What is unknown is empty text, the position 0, or NaN."""

    table: pl.DataFrame

    @classmethod
    def of(cls, **columns: ArrayLike | None) -> "Variants":
        """Build from `id`, `chromosome`, `position`, `effect_allele`, `other_allele` and `frequency`."""
        return cls.from_columns({key: np.asarray(own).tolist() for key, own in columns.items() if own is not None})

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any]]) -> "Variants":
        return cls.from_frame(pl.DataFrame(columns, strict=False))

    @classmethod
    def joined(cls, parts: Sequence["Variants"]) -> "Variants":
        return cls.from_frame(pl.concat([part.table for part in parts]))

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Variants":
        """Tidy those of the columns that the frame has, and give each variant a name of its own."""
        frame = frame.with_columns(
            (pl.col(name) if name in frame else pl.lit(None)).cast(kind).alias(name) for name, kind in _COLUMNS.items()
        )
        position, frequency = pl.col("position"), pl.col("frequency")
        alleles = pl.col("effect_allele", "other_allele").str.to_uppercase()
        table = frame.select(
            _known(pl.col("id"), _UNKNOWN),
            _known(pl.col("chromosome"), _UNKNOWN),
            pl.when(position.is_between(0, 2**40)).then(position).otherwise(0).cast(pl.Int64),
            _known(alleles, [*_UNKNOWN, "0"]),
            pl.when(frequency.is_between(0, 1)).then(frequency).otherwise(np.nan),
            pl.col("quality").fill_null(np.nan),
        )
        return cls(table.with_columns(name=_distinct_names(table)))

    def __len__(self) -> int:
        return len(self.table)

    def take(self, which: Indices | Mask | slice) -> "Variants":
        """Return the variants at these positions, or where a mask is true."""
        if isinstance(which, slice):
            return Variants(self.table[which])
        rows = np.asarray(which)
        return Variants(self.table[np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)])

    def with_frequency(self, frequency: Vector) -> "Variants":
        return Variants(self.table.with_columns(frequency=pl.Series(frequency, dtype=pl.Float64)))

    @cached_property
    def id(self) -> Words:
        return self.table["id"].to_numpy()

    @cached_property
    def name(self) -> Words:
        """The ID; for one that is absent or repeated, the chromosome, position and alleles."""
        return self.table["name"].to_numpy()

    @cached_property
    def chromosome(self) -> Words:
        return self.table["chromosome"].to_numpy()

    @cached_property
    def position(self) -> NDArray[np.int64]:
        return self.table["position"].to_numpy()

    @cached_property
    def effect_allele(self) -> Words:
        return self.table["effect_allele"].to_numpy()

    @cached_property
    def other_allele(self) -> Words:
        return self.table["other_allele"].to_numpy()

    @cached_property
    def frequency(self) -> Vector:
        """Of the effect allele."""
        return self.table["frequency"].to_numpy()

    @cached_property
    def quality(self) -> Vector:
        """Of the imputation, as the file states it."""
        return self.table["quality"].to_numpy()

    def by_chromosome(self) -> dict[str, Indices]:
        """Return each chromosome's variants, under its `chromosome_key`."""
        keyed = self.table.select(key=chromosome_key(pl.col("chromosome"))).with_row_index()
        groups = keyed.group_by("key", maintain_order=True).agg("index")
        return {key: rows.to_numpy().astype(np.intp) for key, rows in zip(*groups, strict=True)}

    def autosomal(self) -> Mask:
        """Return where the chromosome is not X, Y or mitochondrial."""
        spelt, key = pl.col("chromosome"), chromosome_key(pl.col("chromosome"))
        lettered = key.is_in(["23", "24", "26"]) & ~spelt.str.contains(r"\d\d$")
        # The numbers 23 to 26 are autosomes in a species, such as cattle, that has a 27.
        numbered = key.is_in(["23", "24", "25", "26"]) & (key != "27").all()
        return self.table.select(~(lettered | numbered)).to_series().to_numpy()

    def on_x(self) -> Mask:
        """Return where a male has one copy: on X, outside the pseudo-autosomal regions (PAR1, PAR2, XY or 25)."""
        if "on_x" in self.table:
            return self.table["on_x"].to_numpy()
        named: Mask = self.table["chromosome"].str.contains(r"^(?i:chr)?0*([Xx]|23)$").to_numpy()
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
        return Variants(self.table.with_columns(on_x=pl.Series(self.on_x())))


def _known(text: pl.Expr, unknown: list[str]) -> pl.Expr:
    return pl.when(~text.is_in(unknown)).then(text).fill_null("").name.keep()


def _distinct_names(table: pl.DataFrame) -> pl.Series:
    unusable = table["id"].is_duplicated() | (table["id"] == "")
    if not unusable.any():
        return table["id"]
    # The alleles are sorted, so that a name does not depend on which of them is counted.
    alleles = "effect_allele", "other_allele"
    parts = "chromosome", "position", pl.min_horizontal(alleles), pl.max_horizontal(alleles)
    names = table.select(name=pl.when(unusable).then(pl.concat_str(parts, separator=":")).otherwise("id"))
    name, copy = pl.col("name"), pl.int_range(pl.len()).over("name") + 1
    while names["name"].is_duplicated().any():
        names = names.select(name=pl.when(copy > 1).then(pl.format("{}#{}", name, copy)).otherwise(name))
    return names["name"]
