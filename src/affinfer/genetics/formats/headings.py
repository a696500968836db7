"""Recognise the columns of a published file of variants: summary statistics or a score's weights."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import polars as pl

from affinfer.errors import InputError, listing
from affinfer.files import PathLike
from affinfer.genetics.formats import text

_HEADINGS = {
    # The first that a file has is used. BOLT-LMM's GENPOS is in centimorgans, but it has BP too.
    "id": "RSID RS_ID SNP ID MARKERNAME SNPID RSIDS RS MARKERID MARKER VARIANT_ID",
    "chromosome": "CHROMOSOME CHROM CHR CHR_NAME",
    "position": "BASE_PAIR_LOCATION CHR_POSITION POS BP POSITION PS GENPOS",
    "effect_allele": "EFFECT_ALLELE A1 EA ALLELE1",
    "other_allele": "OTHER_ALLELE NON_EFFECT_ALLELE A2 NEA ALLELE0 ALLELE2 OMITTED AX",
    "reference_allele": "REF",
    "alternative_allele": "ALT ALT1",
    "frequency": r"EFFECT_ALLELE_FREQUENCY ALLELEFREQUENCY_EFFECT A1_FREQ A1FREQ EAF FREQ FREQ1 FRQ AF1 FRQ_U_\d+",
    "beta": "EFFECT_WEIGHT BETA B EFFECT WEIGHT",
    "odds_ratio": "ODDS_RATIO OR HAZARD_RATIO",
    "standard_error": r"STANDARD_ERROR SE LOG\(OR\)_SE STDERR SEBETA",
    "z": "Z ZSCORE Z_SCORE Z_STAT T_STAT",
    "p_value": "P_VALUE P PVAL PVALUE",
    "minus_log10_p": "NEG_LOG_10_P_VALUE NEG_LOG10_P LOG10P LOG10_P",
    "sample_size": "N OBS_CT NMISS N_TOTAL TOTALSAMPLESIZE SAMPLESIZE SAMPLE_SIZE",
    "cases": "NCA N_CAS N_CASE N_CASES NCASE",
    "controls": "NCO N_CON N_CONTROL N_CONTROLS N_CTRL NCONTROL",
    "quality": "INFO MACH_R2 IMPUTATIONINFO",
    "test": "TEST",
}
_ALLELES = ("effect_allele", "other_allele")


@dataclass(frozen=True)
class Header:
    layout: text.Layout
    headings: list[str]
    """In capitals, with underscores between words."""
    columns: dict[str, int]
    """Where each column that was recognised is."""
    comments: list[str]
    """The lines above."""

    def with_alleles(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add the other allele to a file that has only REF and ALT beside the effect allele, as PLINK 2's."""
        if "other_allele" in frame or not {"reference_allele", "alternative_allele"} <= set(frame.columns):
            return frame
        is_reference = pl.col("effect_allele") == pl.col("reference_allele")
        return frame.with_columns(
            other_allele=pl.when(is_reference).then("alternative_allele").otherwise("reference_allele")
        )

    def refuse(self, lacking: str, remedy: str) -> InputError:
        return InputError(
            f"{self.layout.path} has no column for {lacking}; it has {listing(self.headings, 20)}. {remedy}"
        )


def read_header(path: PathLike) -> Header:
    """Find the header, below any comments or title, and require an effect allele and a way to find the variant."""
    comments: list[str] = []
    header = max(_candidates(path, comments), key=lambda header: len(header.columns), default=None)
    if header is None:
        raise InputError(f"{path} is empty. Download it again.")
    if "effect_allele" not in header.columns:
        raise header.refuse("the effect allele", "Call it effect_allele or A1, and the other one other_allele or A2.")
    if not ("id" in header.columns or {"chromosome", "position"} <= header.columns.keys()):
        raise header.refuse("the variant", "Give rsid or SNP, or else chromosome and base_pair_location.")
    for position in header.columns.values():
        if header.headings.count(header.headings[position]) > 1:
            raise InputError(f"{path} has two columns called {header.headings[position]}. Remove one.")
    return header


def _candidates(path: PathLike, comments: list[str]) -> Iterator[Header]:
    for number, line in islice(text.lines(path), 1000):
        separator = text.separator_of(line)
        headings = [text.heading(cell) for cell in text.split(line, separator)]
        while len(headings) > 1 and not headings[-1]:
            headings.pop()
        columns = _recognised(headings)
        yield Header(text.Layout(path, separator, len(headings), number), headings, columns, list(comments))
        if "effect_allele" in columns and len(columns) > 2 and not line.startswith(("##", "# ")):
            return
        comments.append(line)


def _recognised(headings: list[str]) -> dict[str, int]:
    joined, columns = "".join(f"\n{heading}\n" for heading in headings), {}
    for name, spellings in _HEADINGS.items():
        if found := next(filter(None, (re.search(f"\n({s})\n", joined) for s in spellings.split())), None):
            columns[name] = headings.index(found[1])
    if {"AF_ALLELE2", "ALLELE1", "ALLELE2"} <= set(headings):  # SAIGE, unlike METAL, counts its second allele.
        columns |= dict(
            zip((*_ALLELES, "frequency"), map(headings.index, ("ALLELE2", "ALLELE1", "AF_ALLELE2")), strict=True)
        )
    return columns


def with_numbers(frame: pl.DataFrame, path: PathLike, *names: str) -> pl.DataFrame:
    """Convert these columns of text. One that the file lacks is all NaN."""
    whole = ("position", "sample_size", "cases", "controls")
    return frame.with_columns(
        text.numbers(frame, name, path, whole=name in whole) if name in frame else pl.lit(float("nan")).alias(name)
        for name in names
    )
