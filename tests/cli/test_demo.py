import re
import shlex

import pandas as pd


def test_the_demo_covers_the_truth_and_leaves_commands_that_run(affinfer, tmp_path, monkeypatch):
    printed = affinfer("demo", "--out", tmp_path).out
    counts = re.findall(r"(\d+) of (\d+) true effects", printed)
    assert len(counts) == 2
    assert all(int(covered) > 0.8 * int(total) > 20 for covered, total in counts)
    first = pd.read_csv(tmp_path / "with-gwas" / "coefficients.csv")
    shares = first.std_error / first.std_error_alone
    assert shares.median() < 0.5 and shares.max() < 0.65

    monkeypatch.chdir(tmp_path)
    affinfer(*shlex.split((tmp_path / "commands.sh").read_text().splitlines()[-1])[1:-1], "again")
    pd.testing.assert_frame_equal(pd.read_csv("again/coefficients.csv"), first)


def test_the_demo_replaces_nobodys_files(affinfer, tmp_path):
    (tmp_path / "target.bed").write_text("mine")
    assert "already holds target.bed" in affinfer("demo", "--out", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
