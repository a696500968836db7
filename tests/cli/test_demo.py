import re
import shlex

import pandas as pd


def test_the_demo_covers_the_truth_and_leaves_commands_that_run(affinfer, tmp_path, monkeypatch):
    printed = affinfer("demo", "--out", tmp_path).out
    covered, total = map(int, re.search(r"(\d+) of (\d+) true effects", printed).groups())
    assert covered > 0.88 * total > 50
    first = pd.read_csv(tmp_path / "with-gwas" / "coefficients.csv")
    assert 0.7 < ((first.conf_high - first.conf_low) / (3.92 * first.std_error_alone)).mean() < 0.85

    monkeypatch.chdir(tmp_path)
    affinfer(*shlex.split((tmp_path / "commands.sh").read_text().splitlines()[-1])[1:-1], "again")
    pd.testing.assert_frame_equal(pd.read_csv("again/coefficients.csv"), first)


def test_the_demo_replaces_nobodys_files(affinfer, tmp_path):
    (tmp_path / "target.bed").write_text("mine")
    assert "already holds target.bed" in affinfer("demo", "--out", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
