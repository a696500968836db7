"""Published genetic scores: the scoring files of the PGS Catalog and OmicsPred."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Vector
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.formats.headings import find, heading, is_missing, numbers, read_header
from affinfer.genetics.formats.variants import Variants

_NAMES = ("pgs_id", "omicspred_id", "pgs_name", "trait_reported")  # Header keys that name a score.
_NOT_ADDITIVE = ("IS_DOMINANT", "IS_RECESSIVE", "IS_HAPLOTYPE", "IS_DIPLOTYPE", "IS_INTERACTION")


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
    return re.sub(r"(\.(gz|bgz|bz2|xz|zst|zip|txt|tsv|csv|sumstats|score))+$", "", Path(path).name, flags=re.IGNORECASE)


def read_score(path: PathLike) -> Score:
    """Read a scoring file. Harmonised positions are preferred, and rows that are not additive are left out."""
    header = read_header(path, {}, "Call it {}.")
    header.require("beta" in header.columns, "the additive weight", "Call it effect_weight.")
    headings = list(map(heading, header.table.names))
    extra = {name: at for name in (*_NOT_ADDITIVE, "HM_INFEROTHERALLELE") if (at := find(name, headings)) is not None}
    grid = header.completed(header.table.read(header.columns | extra))
    inferred = pc.replace_substring_regex(grid["HM_INFEROTHERALLELE"], ".*/.*", "")  # Slashes divide several.
    grid = grid.assign(other_allele=pc.if_else(is_missing(grid["other_allele"]), inferred, grid["other_allele"]))
    position, frequency, weights = numbers(grid, "position", "frequency", "beta")

    flags = (pc.is_in(pc.utf8_upper(grid[name]), pa.array(["TRUE", "T", "1"])) for name in _NOT_ADDITIVE)
    additive = ~np.any([flag.to_numpy() for flag in flags], axis=0)
    if not (usable := additive & np.isfinite(weights)).any():
        raise InputError(
            f"{path} has no additive weights: its rows are dominant, recessive, haplotypes or empty. Use another score."
        )
    stated = dict(pair for line in header.table.comments for pair in re.findall(r'^"?#(\w+)=(.*?)["\t,; ]*$', line))
    aliases = tuple(dict.fromkeys([*(stated[key] for key in _NAMES if stated.get(key)), stem(path)]))
    counts = (
        (np.sum(~additive), "with a weight that is not additive"),
        (np.sum(additive & ~usable), "without a weight"),
    )
    notes = [f"Left out {counted(count, 'row')} of {aliases[0]} {reason}." for count, reason in counts if count]
    if re.fullmatch("[0-9]{1,12}", promised := stated.get("variants_number", "")) and int(promised) > len(grid):
        notes.append(f"{aliases[0]} has only {len(grid):,} of the {int(promised):,} variants that its header states.")
    variants = Variants.from_grid(grid.take(usable), position[usable], frequency=frequency[usable])
    return Score(aliases[0], aliases, variants, weights[usable], tuple(notes))


def score_text(variants: Variants, weights: Vector) -> str:
    """Return a scoring file with the PGS Catalog's columns. It has no comments, so that PLINK reads it too."""
    columns = (variants.name, variants.chromosome, variants.position, variants.effect_allele, variants.other_allele)
    rows = (
        f"{name}\t{chromosome or 'NA'}\t{position}\t{effect or 'NA'}\t{other or 'NA'}\t{weight:.6e}\n"
        for name, chromosome, position, effect, other, weight in zip(
            *(own.tolist() for own in (*columns, weights)), strict=True
        )
    )
    return "rsID\tchr_name\tchr_position\teffect_allele\tother_allele\teffect_weight\n" + "".join(rows)
