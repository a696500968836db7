import numpy as np
import pandas as pd

import affinfer as af


def test_the_command_and_the_call_write_the_same_files(affinfer, tmp_path):
    affinfer("example", "trial", "--out", tmp_path / "command")
    written = af.write_example("trial", tmp_path / "call")
    assert [path.name for path in written] == ["earlier_study.csv", "new_patients.csv", "trial.csv"]
    assert all(path.read_bytes() == (tmp_path / "command" / path.name).read_bytes() for path in written)
    affinfer("example", "trial", "--out", tmp_path / "call")  # Identical files are no obstacle.


def test_an_example_replaces_nobodys_files(affinfer, tmp_path):
    (tmp_path / "firms.csv").write_text("mine")
    assert "already holds firms.csv" in affinfer("example", "econometrics", "--out", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "Did you mean 'trial'?" in affinfer("example", "trials", status=2).err


def test_a_scan_of_the_cohort_estimates_the_stated_true_effects(tmp_path, monkeypatch, assert_covers):
    monkeypatch.chdir(tmp_path)
    af.write_example("genetics")
    X = af.genetics.open_genotypes(bfile="target").read(slice(0, 6000, 20))  # One variant of each LD block.
    y = pd.read_csv("target.pheno.tsv", sep="\t").glucose.to_numpy()
    truth = pd.read_csv("truth.tsv", sep="\t").marginal_effect.to_numpy()[::20]
    X = X - X.mean(axis=0)
    squares = np.sum(X**2, axis=0)
    assert_covers(np.abs(y @ X / squares - truth) < 1.96 * y.std() / np.sqrt(squares))
