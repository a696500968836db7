"""Summary statistics of a genome-wide association study, streamed past the variants that matter."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.formats import text
from affinfer.genetics.formats.filters import Filters
from affinfer.genetics.formats.headings import Header, read_header, with_numbers
from affinfer.genetics.formats.variants import Variants, chromosome_key

_FORMATS = {
    "GWAS-SSF": {"BASE_PAIR_LOCATION", "EFFECT_ALLELE"},
    "PLINK 2": {"OBS_CT", "A1"},
    "REGENIE": {"GENPOS", "ALLELE0", "LOG10P"},
    "GCTA": {"SNP", "A1", "A2", "FREQ", "B", "SE"},
    "LDSC": {"SNP", "A1", "A2", "Z", "N"},
}
_NUMBERS = (
    "position", "frequency", "quality", "beta", "odds_ratio", "standard_error", "z", "minus_log10_p",
    "sample_size", "cases", "controls",
)  # fmt: skip


@dataclass(frozen=True)
class Gwas:
    """The usable rows that share an ID or a site with a target variant, in the file's order."""

    variants: Variants
    z: Vector
    """For the effect allele."""
    n: Vector
    """The sample size, or NaN."""
    std_error: Vector
    """Of the effect or the log odds ratio, or NaN."""
    n_rows: int
    """In the whole file."""
    format: str
    odds_ratios: bool
    notes: tuple[str, ...]


def read_gwas(path: PathLike, target: Variants, least_quality: float = Filters.info) -> Gwas:
    """Read summary statistics in any common format, gzipped or not, which is recognised from the header."""
    header = read_header(path)
    columns = header.columns.keys()
    if not (
        "z" in columns
        or (columns & {"beta", "odds_ratio"} and columns & {"standard_error", "p_value", "minus_log10_p"})
    ):
        raise header.refuse("a signed test", "Give Z, or else beta or odds_ratio with standard_error or p_value.")
    frame, n_rows = _wanted_rows(header, target)
    frame = with_numbers(header.with_alleles(frame), path, *_NUMBERS)
    frame = frame.unique([name for name in frame.columns if name != "line"], keep="first", maintain_order=True)

    z = _z_scores(frame, path)
    usable, imputed_well = np.isfinite(z), ~(frame["quality"].to_numpy() < least_quality)
    if not (kept := usable & imputed_well).any():
        raise InputError(f"{path}: none of the rows for these variants has a usable result. Check its columns.")
    notes = [
        f"Left out {counted(count, 'row')} of the GWAS {reason}."
        for failed, reason in (
            (~usable, "without a usable result"),
            (usable & ~imputed_well, f"with an imputation quality under {least_quality:g}"),
        )
        if (count := int(failed.sum()))
    ]
    frame = frame.filter(kept)
    n = frame.select(pl.col("sample_size").fill_nan(pl.col("cases") + pl.col("controls"))).to_series().to_numpy()
    # A daner file has its numbers of cases and controls in the headings of their frequencies.
    stated = [int(match[1]) for h in header.headings if (match := re.fullmatch(r"FRQ_[AU]_(\d{1,9})", h))]
    n = np.where((n > 0) & np.isfinite(n), n, sum(stated) or np.nan)
    known = (name for name, headings in _FORMATS.items() if headings <= set(header.headings))
    return Gwas(
        Variants.from_frame(frame),
        z[kept],
        n,
        frame["standard_error"].to_numpy(),
        n_rows,
        "daner" if stated else next(known, "a table of summary statistics"),
        bool(frame["odds_ratio"].is_finite().any()),
        tuple(notes),
    )


class _Sieve:
    """Passes each wanted value and few others, at a cost that does not grow with the number wanted."""

    def __init__(self, wanted: pl.Series) -> None:
        self.marked = np.zeros(min(2 ** (128 * len(wanted)).bit_length(), 2**27), dtype=bool)
        self.marked[self._slots(wanted)] = True

    def passes(self, values: pl.Series) -> Mask:
        return np.asarray(self.marked[self._slots(values)])

    def _slots(self, values: pl.Series) -> Indices:
        return values.hash().to_numpy().view(np.int64) & (len(self.marked) - 1)


def _wanted_rows(header: Header, target: Variants) -> tuple[pl.DataFrame, int]:
    """Return, as text, the additive tests of the target's variants; and the number of rows in the file."""
    path, table = header.layout.path, target.table
    ids, placed = table["id"].filter(table["id"] != ""), table.filter(pl.col("position") > 0)
    by_id, by_position = _Sieve(ids), _Sieve(placed["position"].cast(pl.Float64))
    has_sites = {"chromosome", "position"} <= header.columns.keys()

    def sift(rows: pl.DataFrame) -> pl.DataFrame:
        wanted = rows["line"].to_numpy() <= header.layout.skip + 3  # These serve as examples in a refusal.
        if "id" in rows:
            wanted |= by_id.passes(text.trimmed(rows["id"]))
        if has_sites:
            wanted |= by_position.passes(text.numbers(rows, "position", path, whole=True))
        return rows[np.flatnonzero(wanted)]

    frame, n_rows = header.layout.sifted(header.columns, sift)
    if "BASE_PAIR_LOCATION" in header.headings and has_sites:  # GWAS-SSF numbers the mitochondria 25.
        frame = frame.with_columns(
            pl.col("chromosome").replace("25", "MT") if (table["chromosome"] != "27").all() else "chromosome"
        )
    exact = frame["id"].is_in(ids.implode()) if "id" in frame else pl.repeat(False, len(frame), eager=True)
    if has_sites:
        site = pl.format("{}:{}", chromosome_key(pl.col("chromosome")), pl.col("position").cast(pl.Int64, strict=False))
        own = with_numbers(frame, path, "position").select(site).to_series()
        exact |= own.is_in(placed.select(site).to_series().implode()).fill_null(False)
    if not exact.any():
        shown = frame.head(3).select(
            pl.concat_str(["id"] if "id" in frame else ["chromosome", "position"], separator=":")
        )
        raise InputError(
            f"{path} shares no variant with the genotypes, by ID or by position. It has {listing(shown.to_series())}; "
            f"they have {listing(target.take(slice(3)).name)}. Give both the same IDs or the same genome build."
        )
    frame = frame.filter(exact)
    if "test" in frame:
        additive = frame.filter(pl.col("test").str.contains(r"^(?i)ADD(-WGR.*)?$"))
        if not len(additive):
            raise InputError(f"{path} has no additive tests (TEST is {frame['test'][0]!r}, not ADD). Run those.")
        frame = additive
    return frame, n_rows


def _z_scores(frame: pl.DataFrame, path: PathLike) -> Vector:
    """Use, for each row, the first that it has: z, the effect over its standard error, or the p-value."""
    beta, odds, std_error, z, minus_log10_p = (
        frame[name].to_numpy() for name in ("beta", "odds_ratio", "standard_error", "z", "minus_log10_p")
    )
    for name, values in (("odds_ratio", odds), ("standard_error", std_error)):
        for row in np.flatnonzero(values < 0)[:1]:
            raise InputError(
                f"{path}: line {frame['line'][int(row)]:,} has {values[row]:g} as its {name.replace('_', ' ')}, "
                "which cannot be negative. Check the columns' names; a log odds ratio is called beta."
            )
    with np.errstate(all="ignore"):
        effect = np.where(np.isnan(beta), np.log(odds), beta)
        z = np.where(np.isnan(z), effect / std_error, z)
        lacking = ~np.isfinite(z)
        log10_p = -np.abs(minus_log10_p[lacking])
        if "p_value" in frame:
            log10_p = np.where(np.isnan(log10_p), _log10(frame.filter(lacking), path), log10_p)
        z[lacking] = -np.sign(effect[lacking]) * special.ndtri_exp(np.log(10) * log10_p - np.log(2))
    return np.asarray(z)


def _log10(frame: pl.DataFrame, path: PathLike) -> Vector:
    """Take the p-values' logarithms from their text, because 1e-400 is too small for a float."""
    p = text.numbers(frame, "p_value", path).to_numpy()
    for row in np.flatnonzero((p < 0) | (p > 1))[:1]:
        raise InputError(
            f"{path}: line {frame['line'][int(row)]:,} has the p-value {p[row]:g}. If the column holds −log10 p, "
            "call it neg_log_10_p_value."
        )
    parts = frame["p_value"].str.extract_groups(r"^(.+)[eE](-\d+)$").struct.unnest()
    mantissa, exponent = (part.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy() for part in parts)
    return np.asarray(np.where(p < 1e-300, np.log10(mantissa) + exponent, np.log10(p)))
