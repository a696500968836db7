import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from affinfer.errors import InputError
from affinfer.genetics.formats import vcf
from affinfer.genetics.formats.genotypes import open_genotypes

nan = np.nan


@pytest.fixture
def written(saved):
    """Write records of the people a, b and c under the least header, which declares no field and no contig."""

    def write(*records):
        lines = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c", *records]
        return saved("##fileformat=VCFv4.3\n" + "".join("\t".join(line.split()) + "\n" for line in lines), "c.vcf")

    return write


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("G A . . . GP 0.9,0.1,0 0,1,0 0,0.1,0.9", [[0.1, 1, 1.9]]),
        ("G A . . . GP 0,0,0 . 0.333,0.333,0.333", [[nan, nan, 1]]),
        ("G A . . . GT:GP 0/0:0.8,0.2,0 0/1:. ./.:0,0.5,0.5", [[0.2, 1, 1.5]]),
        ("G A . . . GT:GP 0/0:0.4576,10,99 0/1:99,0,99 1/1:99,99,0", [[0.1, 1, 2]]),
        ("G A . . . GP 0.75,0.25 0,0.5,0.5 0,1", [[0.5, 1.5, 2]]),
        ("G A,T . . . GP 0,1,0,0,0,0 0,0,0,0.5,0.5,0 0,0,0.5,0,0,0.5", [[1, 0.5, 1], [0, 1, 1]]),
        ("G A . . . GT:DS:GL 0|0:0.05:-0.1,-0.6,-3.6 0|1:0.9:-2,0,-5 1|1", [[0.05, 0.9, 2]]),
        ("G A,T . . . GT:DS 0|2:0.05 0|1:1 0|0:0", [[0, 1, 0], [1, 0, 0]]),
        ("G A,T . . . GT:DS 0|2:0.1,0.9 0|1:. 0|0:0,0.2", [[0.1, 1, 0], [0.9, 0, 0.2]]),
        ("G A,C . . . GT:PL 0|0:1,2,3,4,5,6 0|1|2:. 1:1,2,3", [[0, 2 / 3, 2], [0, 2 / 3, 0]]),
        ("G . . . . GT 0|0 0|1 .", [[0, nan, nan]]),
        ("G <DEL>,* . . END=9 GT 0/1 2/2 ./1", [[1, 0, nan], [0, 2, nan]]),
        ("G ]1:100]AGT . . DB GT 0/1 1/1 0/0", [[1, 2, 0]]),
        ("G A . . . DP 3 4 5", [[nan] * 3]),
        ("G A . . . GT . . .", [[nan] * 3]),
        ("G A . . . GT:DS . . .", [[nan] * 3]),
        ("G A . . . GP . . .", [[nan] * 3]),
        ("G A . . . . . . .", [[nan] * 3]),
    ],
)
def test_valid_records(written, record, expected):
    genotypes = open_genotypes(vcf=written(f"<1> 0 . {record}", "1ABC 9 x G A . . . GT 0/0 0/1 1/1"))
    assert_allclose(genotypes.read().T, [*expected, [0, 1, 2]], atol=1e-4)


def test_a_file_of_likelihoods_is_not_called_damaged(written):
    with pytest.raises(InputError, match="has GT, DS or GP"):
        open_genotypes(vcf=written("1 5 a G A . . . PL 0,9,99 9,0,9 99,9,0"))


def test_each_alternative_has_its_quality(written):
    records = "1 5 a G A,T . . DR2=0.2,0.9 GT 0/1 1/2 2/2", "1 6 b G A . . R2=. GT 0/1 1/1 0/0"
    assert_allclose(open_genotypes(vcf=written(*records)).variants.quality, [0.2, 0.9, nan])


@pytest.mark.parametrize("scale", [1, 2])
def test_haploid_dosages_have_one_scale_in_a_file(written, scale):
    """The first record alone cannot show its scale. The second has a male whose GT is too unsure to call."""
    records = [
        f"chrX 5 rare G A . . . GT:DS 0:{0.25 * scale} 0:0 0/0:0.5",
        f"chrX 6 common G A . . . GT:DS 1:{0.875 * scale} .:{0.5 * scale} 0/1:0.75",
        f"chrX 7 phased G A . . . DS:HDS {0.25 * scale}:0.25 {scale}:1 0.5:0.25,0.25",
        "chr1 7 autosomal G A . . . GT:DS .:0.5 .:0.25 .:1",
    ]
    genotypes = open_genotypes(vcf=written(*records))
    assert_array_equal(genotypes.read().T, [[0.5, 0, 0.5], [1.75, 1, 0.75], [0.5, 2, 0.5], [0.5, 0.25, 1]])
    assert_array_equal(genotypes.samples.sex, [1, 1, 2])


@pytest.fixture
def parses(monkeypatch):
    seen, parse = [], vcf._parse
    monkeypatch.setattr(vcf, "_parse", lambda *arguments: seen.append(1) or parse(*arguments))
    monkeypatch.delenv("AFFINFER_CACHE", raising=False)
    return seen


def test_a_worker_parses_a_file_once(written, parses, tmp_path):
    sent = pickle.dumps(open_genotypes(vcf=written("1 9 x G A . . . GT 0/0 0/1 1/1")))
    for _ in range(3):
        assert_array_equal(pickle.loads(sent).read().T, [[0, 1, 2]])
    assert len(parses) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["c.vcf"]


def test_a_kept_copy_serves_later_runs_until_the_file_changes(written, parses, tmp_path, monkeypatch):
    monkeypatch.setenv("AFFINFER_CACHE", str(tmp_path / "kept"))
    path = written("X 9 x G A . . R2=0.5 GT:DS 0:0.25 0/1:1 1/1:2")
    for genotypes in (first := open_genotypes(vcf=path), open_genotypes(vcf=path), pickle.loads(pickle.dumps(first))):
        assert_array_equal(genotypes.read().T, [[0.5, 1, 2]])
        assert (genotypes.variants.quality[0], genotypes.samples.sex[0]) == (0.5, 1)
    assert len(parses) == 1

    written("X 9 x G A . . R2=0.5 GT:DS 0:0.25 0/1:1 0/0:0")
    os.utime(path, ns=(0, 1))
    assert_array_equal(open_genotypes(vcf=path).read().T, [[0.5, 1, 0]])
    assert_array_equal(first.read().T, [[0.5, 1, 2]])
    (kept,) = (tmp_path / "kept").iterdir()
    assert kept.stat().st_mode & 0o077 == 0
    kept.write_bytes(kept.read_bytes()[:-3])
    assert_array_equal(open_genotypes(vcf=path).read().T, [[0.5, 1, 0]])
