"""Forks, pipes and thread limits, none of which may hang."""

import os
import subprocess
import sys

import numpy as np
import pytest

import affinfer as af
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It has neither forks nor named pipes")

FORKING = """
import multiprocessing
import affinfer as af

def work():
    return af.genetics.associate(af.genetics.load_cohort(bfile="c", pheno="c.tsv", trait="y")).fit.coef.tolist()

before = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(60) == before)
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), [f"p{i}" for i in range(30)]
    write_bed("c", rng.integers(0, 3, (30, 2)).astype(float), Variants.of(id=["a", "b"]), Samples.of(ids, ids))
    (tmp_path / "c.tsv").write_text("FID IID y\n" + "".join(f"{i} {i} {rng.normal()}\n" for i in ids))


def test_a_fork_gives_its_parents_answer():
    run = subprocess.run(
        [sys.executable, "-c", FORKING], env=os.environ | {"OMP_NUM_THREADS": "2"}, capture_output=True, text=True
    )
    assert run.stdout == "True\n", run.stderr


@pytest.mark.parametrize("name", ["c.bed", "c.bim", "c.fam", "c.tsv", "c.vcf"])
def test_a_named_pipe_is_refused_without_waiting_for_a_writer(tmp_path, name):
    (tmp_path / name).unlink(missing_ok=True)
    os.mkfifo(name)
    with pytest.raises(af.InputError, match="is a pipe"):
        af.genetics.load_cohort(**{"vcf": name} if name == "c.vcf" else {"bfile": "c"}, pheno="c.tsv", trait="y")
