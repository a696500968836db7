"""Published genetic scores: the scoring files of the PGS Catalog and OmicsPred."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from affinfer.arrays import Vector
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.formats.headings import read_header, with_numbers
from affinfer.genetics.formats.variants import Variants

_NAMES = ("pgs_id", "omicspred_id", "pgs_name", "trait_reported")
_NOT_ADDITIVE = ("IS_DOMINANT", "IS_RECESSIVE", "IS_HAPLOTYPE", "IS_DIPLOTYPE", "IS_INTERACTION")
_HARMONISED = ("HM_RSID", "HM_CHR", "HM_POS", "HM_INFEROTHERALLELE")


@dataclass(frozen=True)
class Score:
    name: str
    aliases: tuple[str, ...]
    """Everything that it may be called: its ID, names and trait, and its file's name."""
    variants: Variants
    weights: Vector
    """For each copy of the effect allele."""
    notes: tuple[str, ...]


def stem(path: PathLike) -> str:
    """Return a file's name without its folder and the usual suffixes."""
    return re.sub(r"(\.(gz|bgz|txt|tsv|csv|sumstats|score))+$", "", Path(path).name, flags=re.IGNORECASE)


def read_score(path: PathLike) -> Score:
    """Read a scoring file. Harmonised positions are preferred, and rows that are not additive are left out."""
    header = read_header(path)
    if "beta" not in header.columns:
        raise header.refuse("the additive weight", "Call it effect_weight.")
    extra = {name: header.headings.index(name) for name in _NOT_ADDITIVE + _HARMONISED if name in header.headings}
    frame = header.with_alleles(header.layout.read(header.columns | extra))
    if {"HM_CHR", "HM_POS"} <= extra.keys():  # The authors' positions may be of another build: never mix the two.
        frame = frame.with_columns(chromosome="HM_CHR", position="HM_POS")
    if "HM_RSID" in extra:
        frame = _filled(frame, "id", "HM_RSID")
    if "HM_INFEROTHERALLELE" in extra:  # Several possibilities are separated by slashes.
        frame = _filled(
            frame.with_columns(pl.col("HM_INFEROTHERALLELE").str.replace(".*/.*", "")),
            "other_allele",
            "HM_INFEROTHERALLELE",
        )
    frame = with_numbers(frame, path, "position", "frequency", "quality", "beta")

    flags = (pl.col(name).str.to_uppercase().is_in(["TRUE", "T", "1"]) for name in _NOT_ADDITIVE if name in extra)
    additive = frame.filter(~pl.any_horizontal(pl.lit(False), *flags))
    usable = additive.filter(pl.col("beta").is_finite())
    if not len(usable):
        raise InputError(
            f"{path} has no additive weights: its rows are dominant, recessive, haplotypes or empty. Use another score."
        )
    stated = dict(pair for line in header.comments for pair in re.findall(r'^"?#(\w+)=(.*?)["\t,; ]*$', line))
    aliases = tuple(dict.fromkeys([*(stated[key] for key in _NAMES if stated.get(key)), stem(path)]))
    counts = (
        (len(frame) - len(additive), "with a weight that is not additive"),
        (len(additive) - len(usable), "without a weight"),
    )
    notes = [f"Left out {counted(count, 'row')} of {aliases[0]} {reason}." for count, reason in counts if count]
    if re.fullmatch("[0-9]{1,12}", promised := stated.get("variants_number", "")) and int(promised) > len(frame):
        notes.append(f"{aliases[0]} has only {len(frame):,} of the {int(promised):,} variants that its header states.")
    return Score(aliases[0], aliases, Variants.from_frame(usable), usable["beta"].to_numpy(), tuple(notes))


def score_text(variants: Variants, weights: Vector) -> str:
    """Return a scoring file with the PGS Catalog's columns. It has no comments, so that PLINK reads it too."""
    table = variants.table.select(
        rsID="name",
        chr_name="chromosome",
        chr_position="position",
        effect_allele="effect_allele",
        other_allele="other_allele",
        effect_weight=pl.Series(weights),
    )
    known = table.with_columns(pl.col(pl.String).replace("", None))
    return known.write_csv(separator="\t", null_value="NA", float_scientific=True, float_precision=6)


def _filled(frame: pl.DataFrame, name: str, spare: str) -> pl.DataFrame:
    """Use the spare column wherever the named one is empty or absent."""
    own = pl.col(name) if name in frame else pl.lit("")
    return frame.with_columns(pl.when(own.is_in(["", ".", "NA", "NR"])).then(spare).otherwise(own).alias(name))
