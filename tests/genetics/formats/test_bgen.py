import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bgen import BgenWriter
from numpy.testing import assert_allclose, assert_array_equal

from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import open_any, open_genotypes

nan = np.nan


def write_bgen(path, counts, ids=None, **options):
    with BgenWriter(path, len(counts), ids, **options) as writer:
        for j, column in enumerate(counts.T):
            writer.add_variant(f"v{j}", f"rs{j}", "01", j + 1, ["A", "G"], np.eye(3)[2 - column.astype(int)])
    return path


def sample_text(ids):
    return "ID_1 ID_2 missing sex\n0 0 0 D\n" + "".join(f"f {each} 0 {1 + (each == 'b')}\n" for each in ids)


def test_a_real_file_is_its_bed(shared):
    bed, bgen = open_genotypes(bfile=shared / "bgen/AFR"), open_any(shared / "bgen/AFR.bgen")
    assert_array_equal(bgen.read(), bed.read())
    for column in ("name", "chromosome", "position", "effect_allele", "other_allele"):
        assert_array_equal(getattr(bgen.variants, column), getattr(bed.variants, column))
    assert_array_equal(bgen.samples.individual, bed.samples.individual)
    assert_array_equal(bgen.samples.sex, bed.samples.sex)
    assert set(bgen.samples.sex) == {1, 2}


@pytest.mark.parametrize(("indexed", "layout"), [(True, 2), (False, 2), (False, 1)])
def test_threads_and_copies_read_alike_and_leave_nothing(tmp_path, draw_counts, saved, indexed, layout):
    path = write_bgen(tmp_path / "c.bgen", counts := draw_counts(30, 40), compression="zlib", layout=layout)
    if not indexed:
        (tmp_path / "c.bgen.bgi").unlink()
    sample = saved(sample_text(map(str, range(30))), "people.sample")
    before = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    opened = open_genotypes(bgen=path, sample=sample).select(people := np.array([7, 2, 29]))
    for view in (opened, pickle.loads(pickle.dumps(opened))):
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(np.hstack(list(pool.map(view.read, np.arange(40)[:, None]))), counts[people])
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == before


def test_ploidy_phase_missing_calls_and_three_alleles(tmp_path):
    ploidy = np.array([1, 2, 2])
    with BgenWriter(tmp_path / "c.bgen", 3, [*"abc"]) as writer:
        for label, alleles, probabilities, options in [
            ("mixed", "AG", [[0.2, 0.8, nan], [0.2, 0.2, 0.6], [nan] * 3], {"ploidy": ploidy}),
            ("phased", "AG", [[1, 0, nan, nan], [0.2, 0.8, 1, 0], [0, 1, 0, 1]], {"ploidy": ploidy, "phased": True}),
            ("three", "AGT", [np.eye(6)[1], np.eye(6)[4], [nan] * 6], {}),
            ("both", "CGT", [[1, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0.2, 0.8], [nan] * 6], {"phased": True}),
        ]:
            writer.add_variant(label, ".", "X", 5, [*alleles], np.array(probabilities, float), **options)
    genotypes = open_genotypes(bgen=tmp_path / "c.bgen")
    expected = [[0.4, 0.6, nan], [2, 1.2, 0], [1, 1, nan], [0, 1, nan], [1, 0.2, nan], [0, 1.8, nan]]
    assert_allclose(genotypes.read().T, expected, atol=0.005)
    assert list(genotypes.variants.effect_allele) == [*"AAGTGT"]
    assert genotypes.variants.id[0] == "mixed"


@pytest.mark.parametrize(
    ("inside", "listed", "expected"),
    [("abc", "cab", "abc"), ("xyz", "cab", "cab"), ("abc", "axc", "axc"), (None, "cab", "cab")],
)
def test_who_the_people_are(tmp_path, draw_counts, saved, inside, listed, expected):
    path = write_bgen(tmp_path / "c.bgen", draw_counts(3, 2), inside and [*inside])
    samples = open_genotypes(bgen=path, sample=saved(sample_text(listed))).samples
    assert "".join(samples.individual) == expected
    assert list(samples.sex) == [1 + (each == "b") for each in expected]


def test_refusals(tmp_path, draw_counts, saved):
    named = write_bgen(tmp_path / "named.bgen", draw_counts(3, 5), [*"abc"])
    stale = write_bgen(tmp_path / "stale.bgen", draw_counts(3, 9), ["longer", "b", "c"])
    shutil.copy(named, stale)
    for keywords, message in [
        ({"bgen": write_bgen(tmp_path / "bare.bgen", draw_counts(3, 5))}, "does not name its samples"),
        ({"bgen": named, "sample": saved(sample_text("ab"), "two")}, "lists 2 samples, but"),
        ({"bgen": named, "sample": saved(sample_text("bax"), "other")}, "only some of the IDs"),
        ({"bgen": saved(named.read_bytes()[:-3], "cut.bgen")}, "Copy it again"),
        ({"bgen": saved("rs1 A G\n" * 20, "text.bgen")}, "as a whole BGEN file"),
        ({"bgen": stale}, r"remove stale\.bgen\.bgi"),
        ({"bgen": tmp_path / "absent.bgen"}, "There is no file"),
        ({"bfile": "c", "sample": "c.sample"}, "names the people of a --bgen"),
    ]:
        with pytest.raises(InputError, match=message):
            open_genotypes(**keywords)
