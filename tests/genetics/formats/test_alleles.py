import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from affinfer.genetics.formats.alleles import match_variants, unsettled
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.variants import Variants


def variants(*rows):
    """Each row is `id chromosome position effect other [frequency]`."""
    names = ["id", "chromosome", "position", "effect_allele", "other_allele", "frequency"]
    cells = [(*row.split(), None)[:6] for row in rows]
    return Variants.from_frame(pl.DataFrame(cells, dict.fromkeys(names, pl.String), orient="row"))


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
        source = variants("a 1 1 A T 0.3", *(f"rs{j} 2 {j} A G {0.5 + rng.normal(0, drift)}" for j in range(50)))
        target = variants("a 1 1 A T 0.65", *(f"rs{j} 2 {j} A G 0.5" for j in range(50)))
        assert len(match_variants(source, target).source) == 50 + kept


def test_two_cohorts_of_one_fileset_match_alike_however_their_alleles_are_written(stock_mice):
    first, second = (with_frequencies(stock_mice.genotypes.select(slice(k, None, 2))).variants for k in (0, 1))
    plain = match_variants(first, second)
    assert (plain.sign == 1).all()
    assert plain.counts["ambiguous"] + len(plain.source) == len(first)
    assert set(np.flatnonzero(~unsettled(first))) - set(plain.source) <= set(np.flatnonzero(unsettled(second)))
    assert 100 < plain.counts["ambiguous"] < 300

    swap, strand = np.random.default_rng(0).random((2, len(second))) < 0.5
    alleles = np.array([second.effect_allele, second.other_allele])
    alleles = np.where(swap, alleles[::-1], alleles)
    alleles = np.where(strand, np.vectorize(dict(zip("ACGT", "TGCA", strict=True)).get)(alleles), alleles)
    frequency = np.where(swap, 1 - second.frequency, second.frequency)
    rewritten = Variants.of(id=second.id, effect_allele=alleles[0], other_allele=alleles[1], frequency=frequency)
    match = match_variants(first, rewritten)
    assert_array_equal(match.target, plain.target)
    assert_array_equal(match.sign, np.where(swap, -1, 1)[match.target])
