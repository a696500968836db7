"""Match one study's variants to another's, and say which way round each pair's alleles are.

1. Variants are matched by ID, and the rest by position, unless `_builds_differ`.
2. Alleles must be identical, swapped, complemented, or both. A lone effect allele must be one of the target's two,
   and PLINK's allele 0 matches any. A GWAS's alleles 1 to 4 are A, C, G and T, unless the target's are digits too.
3. A/T and C/G variants share the others' strand, if ten or more others match and 99% of those are on one strand.
   Otherwise, or if frequencies contradict a quarter of them, frequencies decide, and the unclear ones are dropped.
4. An insertion and a deletion at one site can have the same alleles. So indels are not matched if their rsIDs or
   frequencies differ, or if they are swapped and neither confirms the match.
5. Repeated IDs are resolved by alleles and then by position, or else dropped.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import counted
from affinfer.genetics.formats.variants import UNNAMED, Variants

OTHER_BUILD = "They seem to be on different genome builds. Lift a GWAS with --chain, or give both the same IDs."

_CLEAR_MAF, _NEARLY_CLEAR_MAF = 0.4, 0.45
"""An A/T or C/G variant reads the same on both strands, so only its frequency can show its strand. The minor allele's
must be at most the first of these in one study, and the second in the other."""
_ODDS = 1000
"""The likelihood ratio that is required to decide a strand or a genome build."""
_MISMATCH_RATE = 0.03
"""The share of variants that are assumed to differ in alleles or position between two files of one build."""
_THIN_OVERLAP = 0.05
"""Files that share a smaller part of their sites than this may do so by chance, across genome builds. Even a GWAS of
100 million variants holds only about 3% of the genome's positions."""

_KINDS = ("same", "swapped", "complemented", "complemented and swapped")
"""How a pair's alleles agree. Its kind is the index here (1 for a swap, plus 2 for the other strand), or −1."""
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
    other_build: bool = False
    """Whether the positions proved to be of different genome builds, and were not used."""
    frequency_of: Literal["effect", "other", "minor"] = "effect"
    """The allele whose frequency the source gives, to judge by the target's."""

    @property
    def note(self) -> str:
        kept = [f"{self.counts[kind]:,} {kind}" for kind in _KINDS if self.counts[kind]]
        dropped = [f"{self.counts[kind]:,} {words}" for kind, words in _DROPPED.items() if self.counts[kind]]
        note = f"Matched {counted(len(self.source), 'variant')}" + (f" ({', '.join(kept)})" if kept else "")
        note += f"; dropped {', '.join(dropped)}." if dropped else "."
        return (
            f"The positions are of different genome builds, so only IDs were used. {note}" if self.other_build else note
        )


def unsettled(variants: Variants) -> Mask:
    """Return where a variant is A/T or C/G and its frequency could not tell its strand to another study."""
    effect, other = variants.alleles
    return np.asarray((effect + other == 3) & ~(np.abs(variants.frequency - 0.5) >= 0.5 - _CLEAR_MAF - 1e-9))


def possible_matches(target: Variants, source: Variants) -> Mask:
    """Return the target's variants that share an ID or a site with the source, which spares reading the rest."""
    found = np.zeros(len(target), dtype=bool)
    for own, other in ((target.id_key, source.id_key), (target.site, source.site)):
        start, stop = _places(own[~found], np.sort(other))
        found[~found] = stop > start
    return found


def match_variants(source: Variants, target: Variants, smaller: int | None = None) -> Match:
    """Pair variants by ID, or else by position, where their alleles agree. No variant is used twice.

    The alleles may be swapped, on the other strand, or both. If either side has been cut down to its
    `possible_matches`, `smaller` is the size that the smaller side had before.
    """
    by_id = _Pairs(source, target, *_join(source.id_key, target.id_key))
    same_site = source.site[by_id.left] == target.site[by_id.right]
    placed = (source.site[by_id.left] > 0) & (target.site[by_id.right] > 0)
    # A repeated ID is resolved by the alleles, and then by the position.
    named = by_id.single(by_id.single(by_id.kind >= 0) | (by_id.kind >= 0) & same_site & placed)
    # An ID such as 1:1200:A:G only repeats the position, so a match on it says nothing about the genome build.
    by_true_id = named & ~(same_site & _id_is_position(source)[by_id.left])
    sites = source.site.copy(), target.site.copy()
    sites[0][by_id.left[by_true_id]] = sites[1][by_id.right[by_true_id]] = 0
    by_site = _Pairs(source, target, *_join(*sites))
    other_build = _builds_differ(same_site[placed & by_true_id], by_site, smaller or min(len(source), len(target)))
    named, free = by_true_id if other_build else named, by_site.beside(by_id, named) & (not other_build)

    left, right = np.hstack([[by_id.left[named], by_id.right[named]], [by_site.left[free], by_site.right[free]]])
    pairs, by_name = _Pairs(source, target, left, right), np.arange(len(left)) < named.sum()
    frequency_of, own, theirs, gaps = _frequencies(pairs, source, target)
    # An insertion and a deletion at one site are mirror images, and may even share an ID.
    gap, renamed = np.abs(own - theirs), _has_rsid(source)[left] & _has_rsid(target)[right]
    renamed &= source.id_key[left] != target.id_key[right]
    mirrored = np.where(np.isnan(gap), ~by_name & (pairs.kind == 1), gap > 0.1 + 4 * _robust_sd(gaps))
    fitting = (pairs.kind >= 0) & ~(pairs.indel & (mirrored | renamed))
    kept = pairs.single(fitting)
    kind = _with_strands(pairs, kept, own, theirs, gaps)

    n_seen = _n_distinct(by_id.left, pairs.left)
    n_fitting = _n_distinct(by_id.left[(by_id.kind >= 0) & ~named], pairs.left[fitting])
    counts = {name: int(np.sum(kind[kept] == k)) for k, name in (*enumerate(_KINDS), (-1, "ambiguous"))}
    counts |= {"other alleles": n_seen - n_fitting, "repeated": n_fitting - int(kept.sum())}
    counts["absent"] = len(source) - n_seen
    rows = np.flatnonzero(kept & (kind >= 0))
    rows = rows[np.argsort(pairs.right[rows])]
    return Match(pairs.left[rows], pairs.right[rows], 1.0 - 2 * (kind[rows] & 1), counts, other_build, frequency_of)


class _Pairs:
    """Rows of the source and the target that may be one variant, and the `kind` of agreement between their alleles."""

    def __init__(self, source: Variants, target: Variants, left: Indices, right: Indices) -> None:
        self.left, self.right = left, right
        self.alleles = np.vstack([source.alleles.take(left, axis=1), target.alleles.take(right, axis=1)])
        _, other, counted_allele, uncounted = self.alleles
        self.kind = _kind(self.alleles)
        self.palindromic = counted_allele + uncounted == 3
        self.indel = source.is_indel()[left]
        bases = (self.alleles < UNNAMED)[[0, 2, 3]].all(axis=0) & (other <= UNNAMED) & ~self.palindromic
        self.shows_strand = bases & (self.kind >= 0)
        """The pairs whose alleles alone show the strand."""
        self.lone_misfit = bases & (self.kind < 0) & (other == UNNAMED)
        """The source names one allele only, and it is neither of the target's, so it is on the other strand."""

    def beside(self, others: "_Pairs", among: Mask) -> Mask:
        """Mark the pairs that share no variant with those of `others` that `among` marks."""
        return ~np.isin(self.left, others.left[among]) & ~np.isin(self.right, others.right[among])

    def single(self, among: Mask) -> Mask:
        """Mark the pairs, of those `among`, whose two variants are in no other of them."""
        uses = (np.bincount(rows, among)[rows] for rows in (self.left, self.right))
        return np.asarray(among & (next(uses) == 1) & (next(uses) == 1))


def _n_distinct(*rows: Indices) -> int:
    return int(np.count_nonzero(np.bincount(np.concatenate(rows))))


def _has_rsid(variants: Variants) -> Mask:
    return np.asarray(pc.starts_with(variants.columns["id"], "rs").to_numpy())


def _id_is_position(variants: Variants) -> Mask:
    found = ~_has_rsid(variants)
    spelt = pc.extract_regex(variants.columns["id"].filter(found), r"^\w{1,5}?[:_-](?P<position>\d{1,12})")
    found[found] = pc.struct_field(spelt, 0).cast(pa.int64()).fill_null(-1).to_numpy() == variants.position[found]
    return found


def _places(keys: Indices, known: Indices) -> tuple[Indices, Indices]:
    """Return where each key's copies start and stop among sorted ones. The key 0 is unknown, and has none."""
    places, order = np.zeros((2, len(keys)), dtype=np.intp), np.flatnonzero(keys)
    order = order[np.argsort(keys[order])]  # A search in order stays in cache.
    ordered = keys[order]
    places[0, order], places[1, order] = known.searchsorted(ordered), known.searchsorted(ordered, "right")
    return places[0], places[1]


def _join(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """Return every pair of rows with one key."""
    rows = np.argsort(right)
    start, stop = _places(left, right[rows])
    # No site has this many alleles: such a key is a placeholder, and would pair everything with everything.
    count = np.where(stop - start <= 100, stop - start, 0)
    within = np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count)
    return np.repeat(np.arange(len(left)), count), rows[np.repeat(start, count) + within]


def _kind(alleles: NDArray[np.int32]) -> Indices:
    effect, other, counted_allele, uncounted = alleles
    unnamed = other == UNNAMED  # Then the strand must be taken on trust: any base is some allele's complement.
    rules = (
        (-1, (effect == other) | (effect == UNNAMED) | (counted_allele == uncounted)),
        (0, (effect == counted_allele) & ((other == uncounted) | unnamed | (uncounted == UNNAMED))),
        (1, (effect == uncounted) & ((other == counted_allele) | unnamed | (counted_allele == UNNAMED))),
        (0, (counted_allele == UNNAMED) & (other == uncounted)),  # PLINK 1 does not name an allele that nobody has.
        (2, (effect + counted_allele == 3) & (other + uncounted == 3)),
        (3, (effect + uncounted == 3) & (other + counted_allele == 3)),
    )
    return np.select([holds for _, holds in rules], [kind for kind, _ in rules], -1)


def _builds_differ(same_site: Mask, by_site: _Pairs, smaller: int) -> bool:
    """Decide by a likelihood ratio whether the two files' positions are of different genome builds.

    `same_site` marks the pairs by ID whose positions agree. If there are under ten pairs by ID, the pairs by position
    count too: their alleles nearly always agree within a build, and only by chance across builds.
    """
    weight = np.log((1 - _MISMATCH_RATE) / _MISMATCH_RATE)
    evidence = weight * (2 * same_site.sum() - len(same_site))
    n_sites = _n_distinct(by_site.right)
    if len(same_site) >= 10 or not n_sites:
        return bool(evidence < -np.log(_ODDS))
    n_fitting = _n_distinct(by_site.right[by_site.kind >= 0])
    # Each variant is set beside a neighbour's alleles, to see how often they fit by chance.
    shifted = np.vstack([by_site.alleles[:2], np.roll(by_site.alleles[2:], 1, axis=1)])
    chance = min((np.sum(_kind(shifted) >= 0) + 1) / (len(by_site.kind) + 2), 1 - _MISMATCH_RATE)
    evidence += n_fitting * np.log((1 - _MISMATCH_RATE) / chance) + (n_sites - n_fitting) * np.log(
        _MISMATCH_RATE / (1 - chance)
    )
    thin = n_sites < _THIN_OVERLAP * smaller and not same_site.any()
    return bool(evidence < (1 if thin else -1) * np.log(_ODDS))


def _robust_sd(gaps: Vector) -> float:
    """Return the standard deviation of differences in frequency, from their median size; or, of a few, the largest."""
    return float(1.5 * np.median(np.abs(gaps)) if len(gaps) >= 10 else np.max(np.abs(gaps), initial=0.03))


def _frequencies(pairs: _Pairs, source: Variants, target: Variants) -> tuple[Any, Vector, Vector, Vector]:
    """Return which allele the source's frequencies count, and each side's frequency of the effect allele, less ½.

    The last result is the differences between the two sides, in the pairs whose alleles show the strand.
    """
    own = source.frequency[pairs.left] - 0.5
    theirs = (target.frequency[pairs.right] - 0.5) * (1 - 2 * (pairs.kind & 1))
    known = pairs.shows_strand & ~np.isnan(own - theirs)
    clear = known & (np.minimum(np.abs(own), np.abs(theirs)) > 0.5 - _CLEAR_MAF)
    opposite = clear & (own * theirs < 0)
    far = opposite & (np.abs(own - theirs) > 0.2 + 3 * _robust_sd((np.abs(own) - np.abs(theirs))[known]))
    allele = "other" if opposite.sum() >= max(4, 0.8 * clear.sum()) else "effect"
    if allele == "effect" and not (own > 0).any() and far.sum() >= max(2, _MISMATCH_RATE * clear.sum()):
        allele = "minor"
    own = own * {"effect": 1, "other": -1, "minor": np.nan}[allele]
    return allele, own, theirs, (own - theirs)[known & ~np.isnan(own)]


def _with_strands(pairs: _Pairs, kept: Mask, own: Vector, theirs: Vector, gaps: Vector) -> Indices:
    """Return the pairs' kinds, with the strand of each A/T and C/G pair decided, or else −1.

    If the pairs whose alleles show the strand are all on one, these are taken to be too. Otherwise frequencies decide.
    """
    # If frequencies differ by normal errors, the log odds of one strand against the other are 2·|own·theirs| / sd².
    clear = (
        (kept & pairs.palindromic)
        & (np.maximum(np.abs(own), np.abs(theirs)) >= 0.5 - _CLEAR_MAF - 1e-9)
        & (np.minimum(np.abs(own), np.abs(theirs)) >= 0.5 - _NEARLY_CLEAR_MAF - 1e-9)
        & (2 * np.abs(own * theirs) >= np.log(_ODDS) * _robust_sd(gaps) ** 2)
    )
    turned, strands = own * theirs < 0, ~np.isin(pairs.kind, (0, 1))[kept & pairs.shows_strand | pairs.lone_misfit]
    usual = bool(2 * strands.sum() > len(strands))
    against = clear & (turned != usual)
    # A file that was put on one strand by its alleles alone still has its A/T and C/G variants on both.
    if (
        2.0 ** min(len(strands), 64) > _ODDS
        and np.mean(strands != usual) <= 0.01
        and against.sum() <= max(2, clear.sum() / 4)
    ):
        gap = np.abs(own - (-theirs if usual else theirs))
        clear = ~(against & (gap > 0.1 + np.quantile(np.abs(gaps) if len(gaps) else 0, 0.999)))
        turned = np.full(len(own), usual)
    elif len(set(strands)) == 1 and len(gaps) < 10 and not (own > 0).any():  # They may be the minor allele's.
        clear &= ~against
    return np.where(pairs.palindromic, np.where(clear, pairs.kind ^ 3 * turned, -1), pairs.kind)
