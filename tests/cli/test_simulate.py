import numpy as np
import pandas as pd
import pytest

from affinfer.constraints.api import Constraints
from affinfer.constraints.value import Variant
from affinfer.genetics.formats.genotypes import open_genotypes


def test_writes_a_seeded_table_and_a_figure(affinfer, tmp_path):
    def table(seed):
        affinfer("simulate", "logistic", "--iterations", 2, "--seed", seed, "--out", tmp_path)
        return (tmp_path / "logistic.csv").read_text()

    assert table(1) == table(1) != table(2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logistic.csv", "logistic.png"]


@pytest.mark.parametrize("given", [False, True])
def test_on_the_mice(affinfer, shared, tmp_path, given):
    mice, flags = shared / "mice" / "mice", []
    if given:
        rows = open_genotypes(bfile=mice).variants.columns.to_pylist()[::300]
        variants = [
            Variant(*(r[k] for k in ("id", "chromosome", "position", "other_allele", "effect_allele"))) for r in rows
        ]
        A = np.random.default_rng(0).normal(size=(4, len(variants)))
        Constraints(A, np.zeros(4), [v.id for v in variants], variants=variants).write(tmp_path / "c.json")
        flags = ["--constraints", tmp_path / "c.json"]
    affinfer("simulate", "genotypes", "--bfile", mice, *flags, "--iterations", 40, "--out", tmp_path)
    table = pd.read_csv(tmp_path / "genotypes.csv")
    assert table.q[0] == (4 if given else 10)
    assert ((table.error - table.error_formula).abs() < 5 * table.error_mc_error).all()
    assert (np.diff(table.error_formula.to_numpy().reshape(-1, 3)) < 0).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("s4", "STUDY cannot be"),
        ("genotypes", "--bfile"),
        ("s1 --constraints c.json", "its own"),
        ("s1 --seed -1", "seed"),
    ],
)
def test_refusals(affinfer, tmp_path, words, message):
    assert message in affinfer("simulate", *words.split(), "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_a_study_replaces_nobodys_table(affinfer, tmp_path):
    (tmp_path / "treatment.csv").write_text("mine")
    assert "treatment.csv" in affinfer("simulate", "treatment", "--out", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
