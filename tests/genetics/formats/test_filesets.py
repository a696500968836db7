import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import affinfer as af
from affinfer.cli.shell_patterns import regrouped
from affinfer.errors import InputError
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.filters import Filters, passing
from affinfer.genetics.formats.genotypes import open_any, open_genotypes
from affinfer.genetics.formats.phenotypes import read_covariates
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.genome.genotype_rows import GenotypeRows

needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is absent")


def plink(flags):
    subprocess.run(["plink2", "--threads", "1", "--memory", "640", *flags.split()], check=True, capture_output=True)


def write(prefix, view):
    write_bed(prefix, view.read(), view.variants, view.samples)
    return prefix


@pytest.fixture
def merged(as_genotypes, draw_counts, tmp_path, monkeypatch):
    """A cohort, with a fileset for each of its 22 chromosomes in the working folder."""
    monkeypatch.chdir(tmp_path)
    whole = as_genotypes(draw_counts(203, 66, missing=0.02), 22)
    for key, own in whole.variants.by_chromosome().items():
        write(f"chr{key}", whole.select(variants=own))
        (tmp_path / f"chr{key}.log").touch()
    return whole


def assert_same(joined, merged):
    assert_array_equal(joined.variants.name, merged.variants.name)
    assert_array_equal(joined.samples.individual, merged.samples.individual)
    people, variants = np.array([5, 1, 90, 33]), np.array([60, 2, 3, 31, 0])
    ours, theirs = pickle.loads(pickle.dumps(joined.select(people, variants))), merged.select(people, variants)
    assert_array_equal(joined.read(), merged.read())
    assert_allclose(ours.filled(), theirs.filled())
    assert_allclose(ours.tally().variance, theirs.tally().variance, atol=1e-15)


def test_every_way_to_name_them(merged, tmp_path):
    from_shell = regrouped(["--bfile", *sorted(path.name for path in tmp_path.glob("chr*")), "--out", "o"])
    assert from_shell[2:] == ["--out", "o"]
    backwards = [f"chr{k}" for k in range(22, 0, -1)]
    for names in (
        "chr*",
        "chr*.bed",
        "chr{1..22}",
        "chr{{2..22},1}.fam",
        ["chr?", "chr[12]*"],
        backwards,
        from_shell[1],
    ):
        assert_same(open_genotypes(bfile=names), merged)
    assert_same(open_any("chr*"), merged)
    assert open_genotypes(bfile=["chr1", "./chr1.bed"]).m == 3


def test_a_pattern_never_skips_a_file(merged, tmp_path):
    (tmp_path / "keep.txt").touch()
    (tmp_path / "chr7.bed").unlink()
    for names, message in [
        ("chr{1..22}", "chr7.bed"),
        ("chr*", "chr7.bed"),
        ("{chr1.bed,keep.txt}", "keep.txt"),
        ("part*", r"No \.bed file matches part"),
        ("chr{1..99999999}", "Check its range"),
    ]:
        with pytest.raises(InputError, match=message):
            open_genotypes(bfile=names)


def test_interleaved_files_are_merged_by_position(merged):
    parts = [write(f"part{k}", merged.select(variants=slice(k, None, 2))) for k in (1, 0)]
    assert_same(open_genotypes(bfile=parts), merged)


def test_the_same_analysis_and_the_same_fast_path(merged, saved):
    y = np.random.default_rng(1).normal(size=merged.n)
    pheno = saved("IID y\n" + "".join(f"p{i} {value}\n" for i, value in enumerate(y)))
    cohorts = [af.genetics.load_cohort(bfile=names, pheno=pheno, trait="y") for names in ("chr*", merged.path)]
    tables = [af.genetics.associate(cohort, relatedness="none").to_pandas() for cohort in cohorts]
    pd.testing.assert_frame_equal(*tables)
    view = cohorts[0].genotypes.select(slice(3, 150), slice(None, None, -2))
    assert view.calls.packed_people == merged.n
    centred = view.filled() - view.filled().mean(axis=0)
    assert_allclose(GenotypeRows(view, np.empty((view.n, 0)), y[3:150]).variant_gram(), centred.T @ centred, atol=1e-9)


@needs_plink
def test_any_mix_of_formats_with_people_in_any_order(merged):
    for k in (2, 3, 4, 5):
        write(f"chr{k}", open_genotypes(bfile=f"chr{k}").select(np.random.default_rng(k).permutation(merged.n)))
    plink("--bfile chr3 --make-pgen --out three")
    plink("--bfile chr4 --export vcf bgz --out four")
    plink("--bfile chr5 --export bgen-1.2 --out five")
    joined = open_genotypes(bfile="chr{{6..22},2,1}", pfile="three", vcf="four*", bgen="five*")
    assert_same(joined, merged)
    assert not joined.calls.packed_people


def test_other_people_are_refused_until_they_are_left_out(merged):
    write("chr9", open_genotypes(bfile="chr9").select(slice(2, None)))
    for names in ("chr*", "chr{9..22}"):
        with pytest.raises(InputError, match=r"chr9\S* lacks 2 samples of chr1\S*: p0, p1.*--keep"):
            open_genotypes(bfile=names)
    assert_same(open_genotypes(bfile="chr*", keep="chr9.fam"), merged.select(slice(2, None)))


def test_a_variant_in_two_files_is_refused(merged):
    with pytest.raises(InputError, match="both have the variant rs3"):
        open_genotypes(bfile=["chr2", merged.path])


def test_where_males_have_one_copy():
    def on_x(chromosomes, positions=None):
        return Variants.of(chromosome=chromosomes, position=positions).on_x().tolist()

    assert on_x(["X", "chrX", "23", "XY", "25", "PAR1", "Y", "1"]) == [True] * 3 + [False] * 5
    assert on_x(["23", "27", "X"]) == [False, False, True]
    assert on_x(["X"] * 4, [2_699_520, 2_699_521, 154_931_043, 155_000_000]) == [False, True, True, False]
    assert on_x(["X"] * 3, [2_750_000, 155_000_000, 155_800_000]) == [False, True, False]
    assert on_x(["X"] * 2, [1000, 166_000_000]) == [True, True]


@needs_plink
def test_x_agrees_with_plink_in_every_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, sex = np.random.default_rng(0), np.tile([1.0, 2, 1], 100)
    first, second = rng.random((2, 300, 6)) < 0.3
    counts = np.where((sex[:, None] == 1) & (np.arange(6) > 1), 2.0 * first, 1.0 * first + second)
    counts[rng.random(counts.shape) < 0.05] = np.nan
    sites = {
        "id": [*"abcdef"],
        "chromosome": ["1", "PAR1", *"XXXX"],
        "position": 1_000_000 + np.arange(-1, 5).clip(0) * 38_000_000,
    }
    variants = Variants.of(**sites, effect_allele=["A"] * 6, other_allele=["G"] * 6)
    write_bed("x", counts, variants, Samples.of(None, [f"p{i}" for i in range(300)]).with_sex(sex))
    plink("--bfile x --make-pgen --freq --export vcf vcf-dosage=DS-force --out y")
    plink("--bfile x --export bgen-1.2 --out y")
    frequency = pd.read_csv("y.afreq", sep="\t")["ALT_FREQS"]
    for keywords in ({"bfile": "x"}, {"pfile": "y"}, {"vcf": "y.vcf"}, {"bgen": "y.bgen"}):
        genotypes = open_genotypes(**keywords)
        assert_array_equal(genotypes.read(), counts)
        assert_array_equal(genotypes.samples.sex, sex)
        assert genotypes.variants.on_x().tolist() == [False] * 2 + [True] * 4
        assert_allclose(genotypes.tally().frequency, frequency, atol=1e-6)


def test_imputation_quality_on_x_is_not_raised_by_males(saved):
    """Each chromosome's dosage is a probability whose variance is a quarter of f(1 − f): a quality of 0.25."""
    chances = np.random.default_rng(0).beta(1.2, 1.8, (2, 4000))
    cells = [f"0:{a:.3f}" if i % 2 else f"0|0:{a + b:.3f}" for i, (a, b) in enumerate(chances.T)]
    lines = [f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {' '.join(map(str, range(4000)))}"]
    lines += [f"X 5000000 a G A . . . GT:DS {' '.join(cells)}"]
    genotypes = open_genotypes(vcf=saved("##fileformat=VCFv4.3\n" + "\n".join(lines).replace(" ", "\t") + "\n"))
    assert [passing(genotypes, genotypes.tally(), Filters(info=least))[0][0] for least in (0.23, 0.27)] == [True, False]


def test_a_table_that_names_only_families(shared):
    folder = shared / "penncath"
    samples = open_genotypes(bfile=folder / "penncath_lite").samples
    assert_array_equal(read_covariates(folder / "penncath_clinical.csv", samples, ["sex"]).values[:, 0], samples.sex)
