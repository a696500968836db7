"""What `--out` does to the files that are already there."""

import numpy as np
import pandas as pd
import pytest

EVERY_RUN = {"fit.json", "coefficients.png", "report.html"}


@pytest.fixture
def run(affinfer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    pd.DataFrame({"y": rng.normal(size=40), "x": rng.normal(size=40), "arm": [0, 1] * 20}).to_csv("a.csv", index=False)

    def run(command, *flags, status=0):
        err = affinfer(command, "a.csv", "--formula", "y ~ x", *flags, "--out", ".", status=status).err
        return err if status else {path.name for path in tmp_path.iterdir()} - EVERY_RUN - {"a.csv"}

    return run


def test_a_folder_holds_the_last_run_and_the_users_files(run, tmp_path):
    (tmp_path / "weights.txt").write_text("mine")
    first = run("fit", "--contrast", "2*x", "--predict", "a.csv")
    assert first == {"weights.txt", "coefficients.csv", "contrasts.csv", "predictions.csv"}
    (tmp_path / "contrasts.csv").write_text("my own now")
    assert run("effect", "--treatment", "arm") == {"weights.txt", "contrasts.csv", "effects.csv"}
    assert "holds contrasts.csv" in run("fit", "--contrast", "2*x", status=2)
    assert run("fit") == {"weights.txt", "contrasts.csv", "coefficients.csv"}
    assert (tmp_path / "contrasts.csv").read_text() == "my own now"


@pytest.mark.parametrize("name", ["fit.json", "report.html", "coefficients.csv"])
def test_a_users_file_with_a_results_name_is_not_replaced(run, tmp_path, name):
    (tmp_path / name).write_text("[1]")
    assert f"holds {name}" in run("fit", status=2)
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", name} and (tmp_path / name).read_text() == "[1]"


def test_an_earlier_result_that_is_an_input_stays(affinfer, run, tmp_path):
    run("fit", "--predict", "a.csv")
    again = ("fit", "predictions.csv", "--formula", "std_error ~ estimate", "--out", ".")
    assert "the input" in affinfer(*again, "--predict", "predictions.csv", status=2).err
    affinfer(*again)
    assert (tmp_path / "predictions.csv").exists()


def test_constrain_refuses_another_kind_of_file_before_any_work(affinfer, tmp_path):
    (tmp_path / "other.bim").write_text("mine")
    err = affinfer("constrain", "--bfile", tmp_path / "cohort", "--out", tmp_path / "other.bim", status=2).err
    assert "not a constraints file" in err
