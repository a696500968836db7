"""Match one study's variants to another's, and say which way round each pair's alleles are."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import counted
from affinfer.genetics.formats.variants import Variants, chromosome_key

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_CLEAR, _NEARLY_CLEAR = 0.4, 0.45
"""The minor frequencies up to which one study, and then the other, can tell a variant's strand."""
_ODDS = 1000
"""By which the frequencies must favour one strand, given how well they agree for the other variants."""

_SIGNS = {"same": 1.0, "swapped": -1.0, "complemented": 1.0, "complemented and swapped": -1.0}
_DROPPED = {
    "ambiguous": "A/T or C/G with no clear strand",
    "other alleles": "with other alleles",
    "repeated": "repeated",
    "absent": "absent",
}


@dataclass(frozen=True)
class Match:
    """Pairs of variants, in the target's order."""

    source: Indices
    target: Indices
    sign: Vector
    """−1 where the two count opposite alleles."""
    counts: dict[str, int]
    """What became of the source's variants."""

    @property
    def note(self) -> str:
        kept = [f"{self.counts[kind]:,} {kind}" for kind in _SIGNS if self.counts[kind]]
        dropped = [f"{self.counts[kind]:,} {words}" for kind, words in _DROPPED.items() if self.counts[kind]]
        note = f"Matched {counted(len(self.source), 'variant')}" + (f" ({', '.join(kept)})" if kept else "")
        return note + (f"; dropped {', '.join(dropped)}." if dropped else ".")


def unsettled(variants: Variants) -> Mask:
    """Return where a variant is A/T or C/G and its frequency could not tell its strand to another study."""
    palindromic = variants.table.select(_palindromic("")).to_series().to_numpy()
    return np.asarray(palindromic & ~(np.abs(variants.frequency - 0.5) >= 0.5 - _CLEAR - 1e-9))


def match_variants(source: Variants, target: Variants) -> Match:
    """Pair variants by ID, or else by position, where their alleles agree.

    The alleles may be swapped, on the other strand, or both. For an A/T or C/G variant those two look
    alike, so it is kept only if both frequencies are known and leave no doubt. No variant is used twice.
    """
    left, right = _keyed(source, ""), _keyed(target, "_t")
    by_id = _candidates(left, right, "id")
    # A repeated ID is resolved by the alleles, and then by the position.
    fitting = by_id.drop_nulls("kind")
    same_place = (pl.col("site") == pl.col("site_t")).fill_null(False)
    pairs = fitting.filter(_single() | same_place).filter(_single())

    by_site = by_id.clear()
    placed = pairs.drop_nulls(["site", "site_t"])
    if len(placed) < 10 or 2 * len(placed.filter(same_place)) > len(placed):  # Or the genome builds differ.
        rest = left.join(pairs, on="row", how="anti"), right.join(pairs, on="row_t", how="anti")
        by_site = _candidates(*rest, "site")
        pairs = pl.concat([pairs, by_site.drop_nulls("kind").filter(_single())])
    pairs = _settle_strands(pairs).sort("row_t")

    seen = pl.concat([by_id, by_site])
    n_seen, n_fitting = seen["row"].n_unique(), seen.drop_nulls("kind")["row"].n_unique()
    counts = {kind: int((pairs["kind"] == kind).sum()) for kind in [*_SIGNS, "ambiguous"]}
    counts["other alleles"] = n_seen - n_fitting
    counts["repeated"] = n_fitting - len(pairs)
    counts["absent"] = len(source) - n_seen
    pairs = pairs.filter(pl.col("kind") != "ambiguous")
    rows = (pairs[column].to_numpy().astype(np.intp) for column in ("row", "row_t"))
    sign = pairs["kind"].replace_strict(_SIGNS, return_dtype=pl.Float64).to_numpy()
    return Match(next(rows), next(rows), sign, counts)


def _keyed(variants: Variants, suffix: str) -> pl.DataFrame:
    chromosome = chromosome_key(pl.col("chromosome"))
    site = pl.format("{}:{}", chromosome, "position")
    keyed = variants.table.select(
        pl.col("id").replace("", None),
        "effect_allele",
        "other_allele",
        "frequency",
        site=pl.when(chromosome != "", pl.col("position") > 0).then(site),
    )
    return keyed.with_row_index("row").rename(lambda name: name + suffix)


def _candidates(left: pl.DataFrame, right: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the pairs that share a key, with the `kind` of agreement between their alleles, or null."""
    # No site has this many alleles: such a key is a placeholder, and would pair everything with everything.
    right = right.filter(pl.len().over(f"{key}_t") <= 100)
    pairs = left.join(right, left_on=key, right_on=f"{key}_t", coalesce=False)
    effect, other = pl.col("effect_allele"), pl.col("other_allele")
    counted_allele, uncounted = pl.col("effect_allele_t"), pl.col("other_allele_t")
    effect_c, other_c = (a.replace_strict(_COMPLEMENT, default=None) for a in (effect, other))
    unnamed = other == ""  # Then the strand must be taken on trust: any base is some allele's complement.
    kind = (
        pl.when((effect == other) | (effect == "") | (counted_allele == uncounted))
        .then(None)
        .when(effect == counted_allele, (other == uncounted) | unnamed | (uncounted == ""))
        .then(pl.lit("same"))
        .when(effect == uncounted, (other == counted_allele) | unnamed | (counted_allele == ""))
        .then(pl.lit("swapped"))
        # PLINK 1 leaves out the name of an allele that nobody has.
        .when(counted_allele == "", other == uncounted)
        .then(pl.lit("same"))
        .when(effect_c == counted_allele, other_c == uncounted)
        .then(pl.lit("complemented"))
        .when(effect_c == uncounted, other_c == counted_allele)
        .then(pl.lit("complemented and swapped"))
    )
    return pairs.with_columns(kind=kind)


def _single() -> pl.Expr:
    return pl.col("row").is_unique() & pl.col("row_t").is_unique()


def _palindromic(suffix: str) -> pl.Expr:
    complement = pl.col(f"effect_allele{suffix}").replace_strict(_COMPLEMENT, default=None)
    return (complement == pl.col(f"other_allele{suffix}")).fill_null(False)


def _settle_strands(pairs: pl.DataFrame) -> pl.DataFrame:
    """Decide each A/T and C/G pair by its frequencies, or mark it ambiguous."""
    palindromic = pairs.select(_palindromic("_t")).to_series().to_numpy()
    sign = pairs["kind"].replace_strict(_SIGNS, return_dtype=pl.Float64).to_numpy()
    # Each frequency's distance from one half, for the allele that the labels say the target counts.
    own, other = sign * (pairs["frequency"].to_numpy() - 0.5), pairs["frequency_t"].to_numpy() - 0.5
    gaps = (own - other)[~palindromic & ~np.isnan(own - other)]
    spread = 1.5 * np.median(np.abs(gaps)) if len(gaps) >= 10 else 0.03
    # With Gaussian gaps, the log odds of one strand against the other are 2·|own·other| / spread².
    clear = (
        (np.maximum(np.abs(own), np.abs(other)) >= 0.5 - _CLEAR - 1e-9)
        & (np.minimum(np.abs(own), np.abs(other)) >= 0.5 - _NEARLY_CLEAR - 1e-9)
        & (2 * np.abs(own * other) >= np.log(_ODDS) * spread**2)
    )
    other_strand = {"same": "complemented and swapped", "swapped": "complemented"}
    return pairs.with_columns(
        kind=pl.when(pl.Series(palindromic & ~clear))
        .then(pl.lit("ambiguous"))
        .when(pl.Series(palindromic & (own * other < 0)))
        .then(pl.col("kind").replace(other_strand))
        .otherwise("kind")
    )
