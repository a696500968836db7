import gzip
import pickle
from pathlib import Path

import numpy as np
import pgenlib
import pytest
from bed_reader import open_bed
from cyvcf2 import VCF, Writer
from numpy.testing import assert_allclose, assert_array_equal

from affinfer.errors import InputError
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.filters import Filters, filter_variants, with_frequencies
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants

HEADER = """##fileformat=VCFv4.2
##contig=<ID=chr1>
##contig=<ID=chrX>
##INFO=<ID=R2,Number=1,Type=Float,Description="Quality">
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
"""
nan = np.nan


def vcf_text(people, *records):
    names = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + people
    return HEADER + "".join("\t".join(line.split()) + "\n" for line in (names, *records))


def write_pgen(prefix, dosages, pvar=None, psam=None):
    n, m = dosages.shape
    with pgenlib.PgenWriter(f"{prefix}.pgen".encode(), n, m, False, dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(dosages.T, nan=-9).copy())
    sites = "".join(f"1\t{j + 1}\trs{j}\tG\tA\n" for j in range(m))
    Path(f"{prefix}.pvar").write_text(pvar or "##source=test\n#CHROM\tPOS\tID\tREF\tALT\n" + sites)
    Path(f"{prefix}.psam").write_text(psam or "#IID\tSEX\n" + "".join(f"p{i}\tNA\n" for i in range(n)))
    return prefix


@pytest.mark.parametrize("n", [1, 4, 37])
def test_bed_agrees_with_bed_reader(as_genotypes, draw_counts, n):
    genotypes = as_genotypes(counts := draw_counts(n, 9, missing=0.2))
    assert_array_equal(open_bed(f"{genotypes.path}.bed").read(), counts)
    assert_array_equal(genotypes.read(), counts)


def test_real_missing_calls(shared):
    genotypes = open_genotypes(bfile=shared / "arabidopsis/arabidopsis.bed")
    assert np.isnan(genotypes.read()).sum() == 1054
    assert set(genotypes.variants.effect_allele) == {"2"}


@pytest.mark.parametrize("form", ["bed", "pgen", "vcf", "vcf.gz", "bcf"])
def test_every_format_gives_the_same_views(form, as_genotypes, draw_counts, saved, tmp_path):
    counts = draw_counts(23, 7, missing=0.15)
    calls = np.array(["0/0", "1|0", "1/1", "./."])[np.nan_to_num(counts, nan=3).astype(int)]
    records = [f"chr1 {j + 1} rs{j} G A . . . GT {' '.join(calls[:, j])}" for j in range(7)]
    text = vcf_text(" ".join(f"p{i}" for i in range(23)), *records)
    if form == "bed":
        genotypes = as_genotypes(counts)
    elif form == "pgen":
        genotypes = open_genotypes(pfile=write_pgen(tmp_path / "c", counts))
    elif form == "bcf":
        writer = Writer(str(tmp_path / "c.bcf"), source := VCF(str(saved(text, "c.vcf"))), mode="wb")
        for record in source:
            writer.write_record(record)
        writer.close()
        genotypes = open_genotypes(vcf=tmp_path / "c.bcf")
        with pytest.raises(InputError, match="cut short"):
            open_genotypes(vcf=saved((tmp_path / "c.bcf").read_bytes()[:-28], "cut.bcf"))
    else:
        genotypes = open_genotypes(vcf=saved(gzip.compress(text.encode()) if "gz" in form else text, f"c.{form}"))

    people, variants = np.array([20, 3, 4, 11, 9, 0]), np.array([5, 0, 2])
    view = pickle.loads(pickle.dumps(genotypes.select(people, variants)))
    expected = counts[np.ix_(people, variants)]
    assert_array_equal(view.read(), expected)
    assert_allclose(view.filled(), np.where(np.isnan(expected), np.nanmean(expected, axis=0), expected))
    assert_allclose(view.tally().variance, np.nanvar(expected, axis=0))
    assert_allclose(with_frequencies(view).variants.frequency, np.nanmean(expected, axis=0) / 2)
    assert list(view.variants.name) == ["rs5", "rs0", "rs2"]
    assert (view.variants.effect_allele[0], view.samples.individual[0]) == ("A", "p20")


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("bed", lambda b: b[:-1], "truncated"),
        ("bed", lambda b: b"\x6c\x1b\x00" + b[3:], "variant-major"),
        ("bim", lambda b: b.split(b"\n", 1)[1], "truncated"),
        ("bim", lambda b: b[:-3], "Line 5 has 5 fields"),
        ("bim", lambda b: b.replace(b"2000", b"x"), "Line 2 has 'x' as its position"),
        ("fam", lambda b: b.replace(b"f1\tp1", b"f0\tp0"), "'f0 p0' more than once"),
    ],
)
def test_a_damaged_fileset_is_refused_on_opening(as_genotypes, draw_counts, suffix, damage, message):
    prefix = as_genotypes(draw_counts(9, 5)).path
    file = Path(f"{prefix}.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        open_genotypes(bfile=prefix)


def test_an_untidy_bim(as_genotypes, draw_counts):
    prefix = as_genotypes(draw_counts(9, 5)).path
    rows = ["1 . 0 -9 a g", "chr1  rs1\t0 5 A A", "X rs2 0 7 T C", "X rs2 0 7 G C", " X rs2 0 7 C G ", ""]
    Path(f"{prefix}.bim").write_text("\r\n".join(rows) + "\r\n")
    variants = open_genotypes(bfile=prefix).variants
    assert list(variants.name) == ["1:0:A:G", "rs1", "X:7:C:T", "X:7:C:G", "X:7:C:G#2"]
    assert {key: list(rows) for key, rows in variants.by_chromosome().items()} == {"1": [0, 1], "23": [2, 3, 4]}


def test_autosomes():
    assert list(Variants.of(chromosome=["1", "chrX", "23", "MT", "26"]).autosomal()) == [True] + [False] * 4
    assert list(Variants.of(chromosome=["23", "27", "X"]).autosomal()) == [True, True, False]


def test_dosages_cannot_be_written_as_calls(tmp_path):
    with pytest.raises(InputError, match="Round the dosages"):
        write_bed(tmp_path / "c", np.array([[0.5]]), Variants.of(id=["a"]), Samples.of(None, ["p"]))
    assert not list(tmp_path.iterdir())


def test_pgen_dosages_and_headerless_files(tmp_path):
    dosages = np.array([[1.3, 0], [nan, 2], [0.25, 1]])
    pvar, psam = "1 a 0 5 A G\n1 b 0 6 C T\n", "f 007 0 0 1 -9\nf 7 0 0 2 -9\ng 7 0 0 2 -9\n"
    genotypes = open_genotypes(pfile=write_pgen(tmp_path / "c", dosages, pvar, psam))
    assert_allclose(genotypes.read(), dosages, atol=1e-4)
    assert list(genotypes.variants.effect_allele) == ["A", "C"]
    assert list(genotypes.samples.individual) == ["007", "7", "7"]
    (tmp_path / "c.pgen").write_bytes((tmp_path / "c.pgen").read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        open_genotypes(pfile=tmp_path / "c")


def test_pgen_with_several_alternative_alleles(tmp_path):
    write_pgen(tmp_path / "c", np.zeros((3, 2)), "#CHROM POS ID REF ALT\n1 5 a G A,T\n1 9 b C T\n")
    with pgenlib.PgenWriter(bytes(tmp_path / "c.pgen"), 3, 2, False, allele_ct_limit=3) as writer:
        writer.append_alleles(np.array([0, 1, 1, 2, 2, 2], np.int32), allele_ct=3)
        writer.append_alleles(np.array([0, 0, 1, 1, -9, -9], np.int32), allele_ct=2)
    genotypes = open_genotypes(pfile=tmp_path / "c")
    assert_array_equal(genotypes.read().T, [[1, 1, 0], [0, 1, 2], [0, 2, nan]])
    assert list(genotypes.variants.name) == ["1:5:A:G", "1:5:G:T", "b"]


def test_vcf_dosages_alternatives_and_haploid_calls(saved):
    text = vcf_text(
        "a b c",
        "chr1 5 . G A,T . . . GT 0/1 1|2 2/2",
        "chr1 5 d G C . . R2=0.2 GT:DS 0/1:1.25 1/1:. ./.:0.5",
        "chr1 9 e G C . . . DS 0.75 . 2",
        "chrX 9 f G C . . . GT 1 0/1 .",
        "chrX 10 g G C . . . GT:DS 1:0.75 0/1:1 0/.:.",
        "chrX 11 h G . . . . GT 0/0 0/0 ./.",
        "",
    )
    genotypes = open_genotypes(vcf=saved(text, "c.vcf"))
    expected = [[1, 1, 0], [0, 1, 2], [1.25, 2, 0.5], [0.75, nan, 2], [2, 1, nan], [1.5, 1, nan], [0, 0, nan]]
    assert_array_equal(genotypes.read().T, expected)
    assert "d" not in filter_variants(genotypes, Filters(missing=1))[0].variants.id


@pytest.mark.parametrize("record", ["", "GT 0/1", "GT 0/1 0/x", "GT 0/1 0/2", "DS 1 3.5"])
def test_a_damaged_vcf_record_is_named(saved, record):
    text = vcf_text("a b", "chr1 1 a G A . . . GT 0/1 1/1", f"chr1 2 b G A . . . {record}")
    with pytest.raises(InputError, match="record 2"):
        open_genotypes(vcf=saved(text, "c.vcf"))


@pytest.mark.parametrize(
    "listed",
    [
        "f5 p5\nf2 p2\nf2 p2\nx y\n",
        "p2\np5",
        "#IID\np5\np2\n",
        "\ufeffFID,IID,age\r\nf2,p2,1\r\nf5,p5,2\r\n",
        "f2_p2\nf5_p5\n",
    ],
)
def test_keep(as_genotypes, draw_counts, saved, listed):
    kept = open_genotypes(bfile=as_genotypes(draw_counts(9, 5)).path, keep=saved(listed))
    assert list(kept.samples.individual) == ["p2", "p5"]


def test_extract(as_genotypes, draw_counts, saved):
    genotypes = as_genotypes(draw_counts(9, 5))
    assert list(genotypes.extract(saved('SNP\r\n"rs3"\n\nrs0, rs4 rs99'))[0].variants.id) == ["rs0", "rs3", "rs4"]
    with pytest.raises(InputError, match="look like rs0"):
        genotypes.extract(saved("1:1000"))


def test_people_have_one_order_in_every_format():
    ids = ["1", "11", "2", "21", "a"]
    orders = [Samples.of(*both).order() for both in ((["f"] * 5, ids), (None, ids), (None, [f"f_{i}" for i in ids]))]
    assert_array_equal(orders, [orders[0]] * 3)
    assert_array_equal(4 - Samples.of(None, ids[::-1]).order(), orders[0])


def test_filters(tmp_path, draw_counts):
    dosages = draw_counts(100, 6)
    dosages[:, 0], dosages[:11, 1], dosages[:, 2] = 1, nan, np.arange(100) < 1
    dosages[:, 3], dosages[:, 4] = 0.8 + dosages[:, 3] / 5, 2 - (np.arange(100) < 2)
    genotypes = open_genotypes(pfile=write_pgen(tmp_path / "c", dosages))
    kept, (note,) = filter_variants(genotypes)
    assert list(kept.variants.id) == ["rs4", "rs5"]
    assert kept.variants.frequency[0] == 0.99
    assert note.count(" 1 with") == 4
    assert filter_variants(genotypes, Filters(0, 1, 0))[0].m == 5
    with pytest.raises(InputError, match="relax the filters"):
        filter_variants(genotypes, Filters(maf=0.5, missing=0))
