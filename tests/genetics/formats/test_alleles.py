import numpy as np
import pytest
from numpy.testing import assert_array_equal

from affinfer.genetics.formats.alleles import match_variants, unsettled
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.variants import Variants


def variants(*rows):
    """Each row is `id chromosome position effect other [frequency]`."""
    names = ["id", "chromosome", "position", "effect_allele", "other_allele", "frequency"]
    cells = [(*row.split(), None)[:6] for row in rows]
    return Variants.from_columns(dict(zip(names, zip(*cells, strict=True), strict=True)))


@pytest.mark.parametrize(
    ("source", "target", "kind", "sign"),
    [
        ("a 1 5 a g", "a 1 5 A G", "same", 1),
        ("a . 0 G A", "a 1 5 A G", "swapped", -1),
        ("a 1 9 T C", "a 1 5 A G", "complemented", 1),
        (". chr1 5 C T", "a 1 5 A G", "complemented and swapped", -1),
        ("b X 5 A G", "a 23 5 A G", "same", 1),
        ("b chrM 5 A G", "a 26 5 A G", "same", 1),
        ("a 1 5 1 2", "a 1 5 2 1", "swapped", -1),
        ("a 1 5 AT A", "a 1 5 A AT", "swapped", -1),
        ("a 1 5 G .", "a 1 5 A G", "swapped", -1),
        ("a 1 5 A T 0.2", "a 1 5 A T 0.22", "same", 1),
        ("a 1 5 T A 0.8", "a 1 5 A T 0.22", "swapped", -1),
        ("a 1 5 T A 0.2", "a 1 5 A T 0.22", "complemented", 1),
        ("a 1 5 C G 0.8", "a 1 5 C G 0.22", "complemented and swapped", -1),
        ("a 1 5 A T", "a 1 5 A T 0.2", "ambiguous", None),
        ("a 1 5 A .", "a 1 5 A T 0.2", "ambiguous", None),
        ("a 1 5 A T 0.45", "a 1 5 A T 0.44", "ambiguous", None),
        ("a 1 5 A T 0.2", "a 1 5 A T 0.49", "ambiguous", None),
        ("a 1 5 A C", "a 1 5 A G", "other alleles", None),
        ("a 1 5 T .", "a 1 5 A G", "other alleles", None),
        ("a 1 5 A A", "a 1 5 A A", "other alleles", None),
        (". 1 -9 A G", ". 1 -9 A G", "absent", None),
        ("b 2 5 A G", "a 1 5 A G", "absent", None),
    ],
)
def test_one_pair(source, target, kind, sign):
    match = match_variants(variants(source), variants(target))
    assert {name for name, count in match.counts.items() if count} == {kind}
    assert list(match.sign) == ([] if sign is None else [sign])


def test_repeated_ids_are_resolved_by_alleles_then_position_or_dropped():
    source = variants("a 1 5 T G", "b 1 20 A G", "c 1 30 A G", "c 1 30 G A", "a 1 5 A G")
    target = variants("a 1 5 A G", "a 1 5 T G", "b 1 10 A G", "b 1 20 A G", "c 1 30 A G")
    match = match_variants(source, target)
    assert (list(match.source), list(match.target)) == ([4, 0, 1], [0, 1, 3])
    assert match.note == "Matched 3 variants (3 same); dropped 2 repeated."


def test_positions_are_not_trusted_across_genome_builds():
    source = variants(*(f"rs{j} 1 {j + 100} A G" for j in range(12)), "x 1 999 A G")
    target = variants(*(f"rs{j} 1 {j + 200} A G" for j in range(12)), "y 1 999 A G")
    assert match_variants(source, target).counts["absent"] == 1


def test_frequencies_settle_less_between_diverged_populations():
    rng = np.random.default_rng(0)
    for drift, kept in ((0.01, 1), (0.2, 0)):
        others = (f"rs{j} 2 {j} {('A G', 'T C')[j % 2]} {0.5 + rng.normal(0, drift)}" for j in range(50))
        source = variants("a 1 1 A T 0.3", *others)
        target = variants("a 1 1 A T 0.65", *(f"rs{j} 2 {j} A G 0.5" for j in range(50)))
        assert len(match_variants(source, target).source) == 50 + kept


def test_two_cohorts_of_one_fileset_match_alike_however_their_alleles_are_written(stock_mice):
    first, second = (with_frequencies(stock_mice.genotypes.select(slice(k, None, 2))).variants for k in (0, 1))
    plain = match_variants(first, second)
    assert (plain.sign == 1).all()
    assert len(plain.source) == len(first)

    swap, strand = np.random.default_rng(0).random((2, len(second))) < 0.5
    alleles = np.array([second.effect_allele, second.other_allele])
    alleles = np.where(swap, alleles[::-1], alleles)
    alleles = np.where(strand, np.vectorize(dict(zip("ACGT", "TGCA", strict=True)).get)(alleles), alleles)
    frequency = np.where(swap, 1 - second.frequency, second.frequency)
    rewritten = Variants.of(id=second.id, effect_allele=alleles[0], other_allele=alleles[1], frequency=frequency)
    match = match_variants(first, rewritten)
    assert 100 < match.counts["ambiguous"] == len(first) - len(match.source) < 300
    assert set(np.flatnonzero(~unsettled(first))) - set(match.source) <= set(np.flatnonzero(unsettled(second)))
    assert_array_equal(match.sign, np.where(swap, -1, 1)[match.target])


def two_studies(rng, m=2000, drift=0.25):
    """Return columns of the same variants, a fifth of them A/T or C/G, in two populations."""
    alleles = np.array(["AG", "TC", "GA", "CT", "AC", "GT", "CA", "TG", "AT", "CG"])[rng.integers(10, size=m)]
    shared = {
        "id": np.char.add("rs", np.arange(m).astype(str)),
        "chromosome": ["1"] * m,
        "position": np.sort(rng.choice(100 * m, m, replace=False)) + 1,
        "effect_allele": np.array([pair[0] for pair in alleles]),
        "other_allele": np.array([pair[1] for pair in alleles]),
    }
    f, size = rng.uniform(0.05, 0.95, m), 1 / drift**2 - 1
    return (shared | {"frequency": rng.beta(f * size, (1 - f) * size)} for _ in range(2))


COMPLEMENT = np.vectorize(dict(zip("ACGT", "TGCA", strict=True)).get)


@pytest.mark.parametrize("frequencies", [True, False])
@pytest.mark.parametrize("reverse_strand", [False, True])
def test_the_other_variants_settle_the_strand_between_two_ancestries(frequencies, reverse_strand):
    source, target = two_studies(np.random.default_rng(1), drift=0.35)
    if reverse_strand:
        source |= {name: COMPLEMENT(source[name]) for name in ("effect_allele", "other_allele")}
    match = match_variants(Variants.of(**source | ({} if frequencies else {"frequency": None})), Variants.of(**target))
    assert (len(match.source), set(match.sign), match.frequency_of) == (2000, {1}, "effect")


def test_a_file_that_was_put_on_one_strand_by_its_alleles_is_not_trusted():
    rng = np.random.default_rng(2)
    source, target = two_studies(rng, drift=0.03)
    left = (COMPLEMENT(source["effect_allele"]) == source["other_allele"]) & (rng.random(2000) < 0.5)
    source |= {
        name: np.where(left, COMPLEMENT(source[name]), source[name]) for name in ("effect_allele", "other_allele")
    }
    match = match_variants(Variants.of(**source), Variants.of(**target))
    assert set(match.sign) == {1}
    assert match.counts["complemented"] > 100


@pytest.mark.parametrize(("allele", "given"), [("other", lambda f: 1 - f), ("minor", lambda f: np.minimum(f, 1 - f))])
@pytest.mark.parametrize("drift", [0.03, 0.25])
def test_another_alleles_frequency_reverses_nothing(allele, given, drift):
    source, target = two_studies(np.random.default_rng(3), drift=drift)
    match = match_variants(Variants.of(**source | {"frequency": given(source["frequency"])}), Variants.of(**target))
    assert (len(match.source), set(match.sign), match.frequency_of) == (2000, {1}, allele)


@pytest.mark.parametrize(
    ("rows", "matched"),
    [
        (["rs9 1 5 A AT 0.3"], []),
        (["rs1 1 5 A AT 0.3"], []),
        ([". 1 5 A AT"], []),
        ([". 1 5 A AT 0.91"], [0]),
        ([". 1 5 AT A"], [0]),
        ([". 1 5 A AT 0.3", ". 1 5 AT A 0.1"], [1]),
        (["rs1 1 5 A AT 0.3", "rs1 1 5 AT A 0.1"], [1]),
    ],
)
def test_an_insertion_is_not_a_deletion(rows, matched):
    assert list(match_variants(variants(*rows), variants("rs1 1 5 AT A 0.08")).source) == matched


@pytest.mark.parametrize("alike", [False, True], ids=["real alleles", "one pair of alleles"])
def test_chance_matches_across_builds_are_not_used(alike):
    source, target = two_studies(np.random.default_rng(4))
    source["id"] = None
    for own in (source, target) if alike else ():
        own |= {"effect_allele": ["A"] * 2000, "other_allele": ["G"] * 2000}
    assert len(match_variants(Variants.of(**source), Variants.of(**target)).source) == 2000
    moved = source["position"] + 12_345
    assert len(set(moved) & set(target["position"])) > 10
    match = match_variants(Variants.of(**source | {"position": moved}), Variants.of(**target))
    assert (len(match.source), match.other_build) == (0, True)
    assert "genome builds" in match.note


def test_a_few_true_matches_by_position_are_not_taken_for_chance():
    source, target = two_studies(np.random.default_rng(5))
    position = np.where(np.arange(2000) % 50, source["position"] + 10**8, source["position"])
    match = match_variants(Variants.of(**source | {"id": None, "position": position}), Variants.of(**target))
    assert list(match.source) == list(range(0, 2000, 50))


def sites(position, pairs, frequency=None, ids=None):
    effect, other = zip(*((pair[0], pair[1:]) for pair in pairs), strict=True)
    chromosome = ["1"] * len(pairs)
    return Variants.of(
        id=ids, chromosome=chromosome, position=position, effect_allele=effect, other_allele=other, frequency=frequency
    )


@pytest.mark.parametrize("spelling", ["1:{}", "chr1_{}_{}"])
def test_ids_that_spell_a_position_are_no_proof_of_the_build(spelling):
    rng = np.random.default_rng(0)
    position, pairs = np.sort(rng.choice(10**6, 20_000, replace=False)) + 1, rng.choice(["AG", "CT", "AC"], 20_000)

    def build(shift):
        return sites(position + shift, pairs, ids=list(map(spelling.format, position + shift, pairs)))

    assert len(match_variants(build(0), build(0)).source) == 20_000
    match = match_variants(build(777), build(0))
    assert (match.other_build, len(match.source)) == (True, 0)


def test_lone_alleles_settle_the_strand_too():
    target = sites(np.arange(1, 14), ["AG"] * 12 + ["AT"])
    assert list(match_variants(sites(np.arange(1, 14), "AG" * 6 + "T"), target).sign) == [1, -1] * 6 + [-1]
    assert 12 not in match_variants(sites(np.arange(1, 14), "AG" * 5 + "TCT"), target).target


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [([0.1, 0.3, 0.2, 0.2], [0.1, 0.3, 0.2, 0.8]), ([0.6, 0.3, 0.2, 0.35], [0.9, 0.2, 0.45, 0.62])],
    ids=["minor frequencies", "another ancestry"],
)
def test_among_a_few_variants_a_doubtful_frequency_reverses_none(theirs, ours):
    source, target = (sites([1, 2, 3, 4], ["AG", "CT", "AC", "AT"], own) for own in (theirs, ours))
    assert list(match_variants(source, target).sign) == [1, 1, 1]
