"""Summary statistics of a genome-wide association study, streamed past the variants that matter."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions, write_csv

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import counted, listing
from affinfer.files import PathLike
from affinfer.genetics.formats.alleles import OTHER_BUILD, possible_matches
from affinfer.genetics.formats.chain import Chain
from affinfer.genetics.formats.filters import Filters
from affinfer.genetics.formats.headings import Header, numbers, read_header
from affinfer.genetics.formats.statistics import reconcile
from affinfer.genetics.formats.variants import Variants, release_text
from affinfer.inputs.tables_values import Grid
from affinfer.kernels.fingerprints import fingerprints, repeated
from affinfer.kernels.sieve import sieve

_NUMBERS = (
    "position", "frequency", "minor_frequency", "allele_count", "allele_number", "quality", "beta", "odds_ratio",
    "standard_error", "z", "p_value", "minus_log10_p", "n", "cases", "controls", "effective_n", "half_effective_n",
)  # fmt: skip
"""The columns that hold numbers, by their names in `layouts.toml`."""
_VCF_KEYS = {
    "ES": "beta", "SE": "standard_error", "EZ": "z", "LP": "minus_log10_p", "AF": "frequency", "SS": "n", "NC": "cases",
    "SI": "quality",
}  # fmt: skip
"""The column that each FORMAT key of a GWAS-VCF stands for."""
_REMEDY = "Name it with --gwas-columns {}=NAME."
_SAMPLE = 1000
"""This many first rows are always read, so that the checks of the columns have rows even if few are wanted."""
_FEWEST_PEOPLE = 30  # A column of sample sizes that are mostly below this counts something else, such as studies.


@dataclass(frozen=True)
class Gwas:
    """The usable rows that share an ID or a site with a target variant, in the file's order. NaN is not stated."""

    variants: Variants
    z: Vector
    """For the effect allele."""
    effect: Vector
    """The slope, or the log odds ratio."""
    std_error: Vector
    rounding: float
    """The most by which the file's decimals may have moved a standard error."""
    floored: Mask
    """Where |z| is only a lower bound, as the p-value was too small to be written."""
    n: Vector
    effective_n: Vector
    """The size of a study of unrelated people with the same power; for a disease, one in which half are cases."""
    minor_frequency: Vector
    n_rows: int
    """The number of rows in the whole file."""
    format: str
    columns: str
    """The columns that were used, in words."""
    effect_allele_is_sure: bool
    """False for a heading such as A1, which some programs give to the other allele."""
    odds_ratios: bool
    notes: tuple[str, ...]


def read_gwas(path: PathLike, target: Variants, named: Mapping[str, str] = {}, chain: PathLike | None = None) -> Gwas:
    """Read summary statistics in any known layout, or with the columns that are `named`."""
    header = read_header(path, named, _REMEDY + " REF and ALT alone do not say which allele has the effect.")
    has = header.columns.keys()
    tested = has & {"beta", "odds_ratio"} and has & {"standard_error", "p_value", "minus_log10_p"}
    remedy = "It takes z, or an effect with its error or p-value. Name them, as in --gwas-columns beta=NAME,se=NAME."
    header.require(tested or has & {"z", "format"}, "a signed test", remedy)
    grid, n_rows = _sifted(header, target, chain)
    if "p_value" in grid:
        grid = grid.assign(p_value=pc.replace_substring_regex(grid["p_value"], "^<.*", "0"))  # Too small to write.
    given, absent = [name for name in _NUMBERS if name in grid], np.broadcast_to(np.nan, len(grid))
    values = dict.fromkeys(_NUMBERS, absent) | dict(zip(given, numbers(grid, *given), strict=True))
    grid = grid.select([j for j, name in enumerate(grid.names) if name == "p_value" or name not in given])
    release_text()
    tests = reconcile(grid, values, header.named)
    n, effective_n, size_notes = _sizes(header, values)
    alleles = np.where(np.isnan(values["allele_number"]), 2 * n, values["allele_number"])
    with np.errstate(all="ignore"):
        frequency = np.where(np.isnan(values["frequency"]), values["allele_count"] / alleles, values["frequency"])
    frequency = frequency / (100 if np.sum(frequency > 1) > np.sum(frequency <= 1) else 1)  # Percentages.
    variants = Variants.from_grid(grid, values["position"], frequency=frequency)

    shared = possible_matches(variants, target)
    if not shared.any():
        raise header.table.source.refusal(
            f"It shares no variant with the genotypes, by ID or by position. It has {_examples(variants)}; they have "
            f"{_examples(target)}. {OTHER_BUILD}"
        )
    several = listing(traits) if len(traits := pc.unique(grid["trait"].filter(shared))) > 1 else ""
    del grid
    release_text()
    if several and any("#" in name for name in variants.name[shared]):  # A repeated variant's name is numbered.
        raise header.table.source.refusal(f"It tests variants for several traits: {several}. Keep the rows of one.")
    usable, imputed_well = np.isfinite(tests.z), ~(values["quality"] < Filters.info)
    if not (kept := shared & usable & imputed_well).any():
        raise header.table.source.refusal("None of the rows for these variants has a usable result. Check its columns.")
    notes = [
        f"Left out {counted(count, 'row')} of the GWAS {reason}."
        for failed, reason in (
            (~usable, "without a usable result"),
            (usable & ~imputed_well, f"with an imputation quality under {Filters.info:g}"),
        )
        if (count := int(np.sum(shared & failed)))
    ]
    notes += [f"{Path(path).name}: {note} --gwas-columns overrides this." for note in tests.notes + size_notes]
    notes += [f"The GWAS mixes several traits: {several}."] * bool(several)
    minor = np.where(np.isnan(frequency), values["minor_frequency"], variants.frequency)
    columns = (tests.z, tests.effect, tests.std_error, n, effective_n, np.minimum(minor, 1 - minor))
    z, effect, std_error, n, effective_n, minor = (column[kept] for column in columns)
    sure = "effect_allele" in header.settled or not header.name("effect_allele").endswith("1")
    source = header.source or "a table of summary statistics"
    return Gwas(
        variants.take(kept), z, effect, std_error, tests.rounding, tests.floored[kept], n, effective_n, minor, n_rows,
        source, _used(header), sure, tests.odds_ratios, tuple(notes),
    )  # fmt: skip


def _used(header: Header) -> str:
    test = ("beta odds_ratio z format", "standard_error p_value minus_log10_p")
    groups = ("effect_allele", *test, "frequency allele_count minor_frequency", "n cases effective_n half_effective_n")
    found = (next((column for column in group.split() if column in header.columns), None) for group in groups)
    return ", ".join(f"{column}={header.name(column)}" for column in found if column)


def _examples(variants: Variants) -> str:
    first = variants.take(slice(3))
    sites = (f" at {own}:{at}" * bool(at) for own, at in zip(first.chromosome, first.position, strict=True))
    return listing(((name or "one") + site for name, site in zip(first.id, sites, strict=True)))


def _sifted(header: Header, target: Variants, chain: PathLike | None) -> tuple[Grid, int]:
    """Return the distinct additive tests that may be of the target's variants; and the number of rows in the file."""
    table, columns, counts = header.table, header.columns, list[int]()
    if "format" in columns:
        columns = columns | {"fields": columns["format"] + 1}
        header.require(len(table.names) == columns["format"] + 2, "a single study", "Keep one by `bcftools view -s`.")
    bloom, first = np.zeros(2 ** min((2 * len(target)).bit_length(), 26), np.uint64), table.header_at + _SAMPLE
    for batch in target.columns.select(["id", "position"]).to_batches(2**16):
        write_csv(batch, wanted := io.BytesIO(), WriteOptions(include_header=False))
        sieve(wanted.getvalue(), ",", 2, np.arange(2), bloom, np.zeros(len(batch), dtype=bool), True)
    site = "position" if {"chromosome", "position"} <= columns.keys() else "marker"
    keys = np.array([columns[key] for key in ("id", site) if key in columns])

    def lines(text: bytes, places: Indices) -> tuple[bytes, Indices]:
        passes = places <= max(first, places[0])
        kept = sieve(text, table.separator, len(table.names), keys, bloom, passes, False)
        counts.append(int(np.sum(~passes)))
        return kept, places[passes]

    def rows(grid: Grid) -> Grid:
        counts.append(len(grid))
        return lift.onto_target(header.completed(grid), grid.places <= first) if lift else grid

    lift = Chain(chain, target) if chain else None
    grid = table.read(columns, rows) if lift else header.completed(table.read(columns, rows, lines))
    if "test" in grid:
        additive = pc.match_substring_regex(grid["test"], r"^(?i)ADD(-WGR.*)?$").to_numpy()
        if not additive.any():
            raise table.source.refusal(f"It has no additive tests (TEST is {grid['test'][0]}, not ADD). Run those.")
        grid = grid.take(additive)
    grid = _distinct(grid)
    if header.source == "GWAS-SSF" and "27" not in target.by_chromosome():  # It numbers the mitochondria 25.
        grid = grid.assign(chromosome=pc.if_else(pc.equal(grid["chromosome"], "25"), "MT", grid["chromosome"]))
    return _with_bases(_unpacked(grid) if "format" in grid else grid, target), sum(counts)


def _distinct(grid: Grid) -> Grid:
    """Drop each row that repeats an earlier one."""
    kept = ~repeated(fingerprints(grid["id"]) - fingerprints(grid["position"]) // 2)
    whole = pc.binary_join_element_wise(*grid.cells.filter(~kept).columns, "\t")
    kept[~kept] = pc.index_in(whole, whole).to_numpy() == np.arange(len(whole))
    return grid.take(kept)


def _unpacked(grid: Grid) -> Grid:
    """Give each field of a GWAS-VCF a column."""
    fields = pc.split_pattern(pc.binary_join_element_wise(grid["fields"], ":" * 64, ""), ":", max_splits=32)
    for keys in pc.unique(grid["format"]).to_pylist():
        rows = pc.equal(grid["format"], keys)
        for at, key in enumerate(keys.split(":")[:32]):
            if name := _VCF_KEYS.get(key):
                grid = grid.assign(**{name: pc.if_else(rows, pc.list_element(fields, at), grid[name])})
    return grid


def _with_bases(grid: Grid, target: Variants) -> Grid:
    """Early studies wrote A, C, G and T as 1 to 4."""
    names, digits = ("effect_allele", "other_allele"), pa.array(list("1234"))
    codes = [pc.index_in(grid[name], digits) for name in names]
    if any(own.null_count for own in codes) or pc.any(pc.is_in(target.columns["effect_allele"], digits)).as_py():
        return grid
    lettered = max(pc.max(own).as_py() for own in codes) > 1
    return grid.assign(**{n: pa.array(list("ACGT")).take(own) for n, own in zip(names, codes, strict=True) if lettered})


def _sizes(header: Header, values: dict[str, Vector]) -> tuple[Vector, Vector, list[str]]:
    """Return each row's sample size and effective size, and notes. Totals may be in PGC headings or VCF comments."""
    above, notes = " ".join([*header.table.names, *header.table.comments]), []

    def first(*columns: Vector | float) -> Vector:
        known = np.where(np.greater(columns[0], 0) & np.isfinite(columns[0]), columns[0], np.nan)
        return np.where(np.isnan(known), first(*columns[1:]), known) if columns[1:] else known

    def total(label: str) -> float:
        return float(found[2]) if (found := re.search(rf'(?i)\b({label})"?(\d{{1,9}})', above)) else np.nan

    n = first(values["n"])
    if "n" not in header.named and np.sum(n < _FEWEST_PEOPLE) > np.sum(n >= _FEWEST_PEOPLE):
        notes.append(f"Its sample sizes, such as {np.nanmax(n):g}, cannot be numbers of people, and were not used.")
        n = n * np.nan
    cases = first(values["cases"], total("FRQ_A_|TotalCases=|nCase="))
    controls = first(values["controls"], n - values["cases"], total("FRQ_U_|TotalControls=|nControl="))
    effective = first(values["effective_n"], 2 * values["half_effective_n"], 4 / (1 / cases + 1 / controls))
    # A GWAS-VCF of a quantity counts everyone as a control.
    return first(n, cases + controls, values["allele_number"] / 2, effective, total("TotalControls=")), effective, notes
