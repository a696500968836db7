import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.multitest import multipletests

import affinfer as af
from affinfer.inputs import tables

COLUMNS = ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_holm"]
MODEL = ("--formula", "y ~ a + b")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=90), "b": rng.normal(size=90), "w": rng.uniform(1, 3, 90)})
    return frame.assign(g=np.arange(90) % 30, y=1 + 0.3 * frame.a - 0.7 * frame.b + rng.normal(size=90))


@pytest.fixture
def table(data, tmp_path):
    data.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def rows(run):
    return pd.read_csv(io.StringIO(run.out))


def test_csv_agrees_with_statsmodels(affinfer, data, table):
    flags = ("--weights", "w", "--vcov", "hc3", "--level", 0.9, "--format", "csv")
    ours = rows(affinfer("fit", table, *MODEL, *flags))
    theirs = smf.wls("y ~ a + b", data, weights=data.w).fit(cov_type="HC3", use_t=True)
    assert list(ours) == COLUMNS
    np.testing.assert_allclose(ours[["estimate", "std_error"]].T, [theirs.params, theirs.bse], rtol=1e-12)
    np.testing.assert_allclose(ours.p_holm, multipletests(ours.p_value, method="holm")[1])
    expected = af.fit("y ~ a + b", data, weights="w", vcov="HC3").coefficients(level=0.9)
    np.testing.assert_allclose(ours.conf_low, expected.conf_low, rtol=1e-13)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ . - id - g - spare", "y ~ a + b + spare - spare"])
def test_a_long_file_is_read_in_part_with_the_same_result(affinfer, data, tmp_path, monkeypatch, formula):
    data = data.assign(id=[f"p{k}" for k in range(90)], spare=1.5, a=data.a.mask(data.index == 3))
    data.loc[7, ["y", "a", "b", "w", "g"]] = np.nan
    data.to_csv(path := tmp_path / "t.csv", index=False)
    arguments = ("fit", path, "--formula", formula, "--weights", "w", "--clusters", "g")
    whole = affinfer(*arguments).out
    monkeypatch.setattr(tables, "_LONG", 0)
    assert affinfer(*arguments).out == whole
    assert "Did you mean 'spare'" in affinfer("fit", path, *MODEL, "--weights", "spore", status=2).err
    pd.concat([data, data.mean(numeric_only=True).to_frame().T.assign(id="Mean")]).to_csv(path, index=False)
    assert "totals or means" in affinfer(*arguments, status=2).err


def test_columns_that_a_long_file_does_not_use_still_settle_its_spelling(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_LONG", 0)

    def first(text):
        (tmp_path / "t").write_text(text)
        return tables.Table(tmp_path / "t").frame(needed=lambda names: names[:1])

    assert list(first("y,x\n1,2\n3,4\n")) == ["y"]
    assert first("y\tx\n1.234\t2,5\n3.456\t4,25\n").y.tolist() == [1234, 3456]
    assert first("g,x\nEU,1\nNA,NA\nEU,2\n").g.isna().tolist() == [False, True, False]


def test_nerlove_in_a_spreadsheet_matches_the_substituted_regression(affinfer, shared, tmp_path):
    costs = pd.read_csv(shared / "constrained/nerlove.csv")
    costs.to_excel(tmp_path / "costs.xlsx", startrow=2)
    formula = "ln_cost ~ ln_output + ln_labor + ln_capital + ln_fuel"
    flags = ("--constraint", "ln_labor + ln_capital + ln_fuel = 1", "--vcov", "classical", "--format", "csv")
    ours = rows(affinfer("fit", tmp_path / "costs.xlsx", "--formula", formula, *flags))[:4]
    theirs = smf.ols("I(ln_cost-ln_fuel) ~ ln_output + I(ln_labor-ln_fuel) + I(ln_capital-ln_fuel)", costs).fit()
    np.testing.assert_allclose(
        ours[["estimate", "std_error", "p_value"]].T, [theirs.params, theirs.bse, theirs.pvalues]
    )


def test_contrasts_and_predictions(affinfer, data, table, tmp_path):
    (tmp_path / "new.csv").write_text("b;a\n0,5;1\n2;-1\n")
    flags = ("--contrast", "a - b", "--predict", tmp_path / "new.csv", "--format", "csv", "--out", tmp_path / "out")
    ours = rows(affinfer("fit", table, *MODEL, "--vcov", "classical", *flags))[3:]
    theirs = smf.ols("y ~ a + b", data).fit().t_test([[0, 1, -1], [1, 1, 0.5], [1, -1, 2]])
    assert ours.term.tolist() == ["a - b", "line 2", "line 3"]
    np.testing.assert_allclose(ours[["conf_low", "conf_high"]], theirs.conf_int())
    text = affinfer("fit", table, *MODEL, "--predict", tmp_path / "new.csv").out
    assert text.splitlines()[-3].endswith("95% high")  # Nobody asks whether a prediction is zero.
    sizes = [len(pd.read_csv(tmp_path / f"out/{name}.csv")) for name in ("coefficients", "contrasts", "predictions")]
    assert sizes == [3, 1, 2]


def test_every_output_shows_the_data_alone(affinfer, data, table, tmp_path):
    af.Constraints([[1.0, 1.0]], [-0.3], ["b", "a"], covariance=[[0.01]]).write(tmp_path / "outside.json")
    run = affinfer(
        "fit", table, *MODEL, "--vcov", "classical", "--constraints", tmp_path / "outside.json", "--out", tmp_path
    )
    ours, alone = pd.read_csv(tmp_path / "coefficients.csv"), smf.ols("y ~ a + b", data).fit()
    assert list(ours) == [*COLUMNS, "estimate_alone", "std_error_alone", "p_value_alone"]
    np.testing.assert_allclose(ours.iloc[:, -3:].T, [alone.params, alone.bse, alone.pvalues])
    assert "From these data alone" in run.out
    assert "estimate alone" in (tmp_path / "report.html").read_text("utf-8")
    record = json.loads((tmp_path / "fit.json").read_text())
    assert record["constraints_used"] is True
    assert record["compatibility"]["df"] == 1
    assert record["coefficients"][1]["estimate_alone"] == pytest.approx(alone.params["a"])


def test_csv_does_not_hide_dropped_rows_or_a_conflict(affinfer, data, tmp_path):
    data.assign(a=data.a.mask(data.g == 0)).to_csv(tmp_path / "gaps.csv")
    run = affinfer("fit", tmp_path / "gaps.csv", *MODEL, "--constraint", "a = 5", "--format", "csv")
    assert "3 dropped" in run.err
    assert "disagree" in run.err


def test_the_recorded_command_reproduces_the_run(affinfer, table):
    flags = ("--constraint", "a = -b/2", "--clusters", "g", "--contrast", "a", "--contrast", "-b", "--format", "json")
    first = affinfer("fit", table, *MODEL, *flags).out
    record = json.loads(first)
    assert (record["version"], record["options"]["clusters"], record["n_obs"]) == (af.__version__, ["g"], 90)
    assert affinfer(*shlex.split(record["command"])[1:]).out == first


def test_a_known_covariance_is_read_with_its_labels(affinfer, data, table, tmp_path):
    covariance = pd.DataFrame([[2.0, 0.3], [0.3, 1.0]], ["b", "a"], ["b", "a"])
    expected = af.fit("y ~ a + b", data, method="oracle", design_cov=[[1.0, 0.3], [0.3, 2.0]]).coefficients()
    for label in (None, "term"):
        covariance.to_csv(tmp_path / "covariance.csv", index_label=label)
        flags = ("--method", "oracle", "--design-cov", tmp_path / "covariance.csv", "--format", "csv")
        np.testing.assert_allclose(rows(affinfer("fit", table, *MODEL, *flags)).estimate, expected.estimate)


def test_a_folder_of_parquet_files_gives_the_same_answer(affinfer, data, table, tmp_path, scheduler):
    (tmp_path / "parts").mkdir()
    for k in range(3):
        data[30 * k : 30 * k + 30].to_parquet(tmp_path / f"parts/{k}.parquet")
    flags = ("--formula", "y ~ a + log(w)", "--clusters", "g", "--format", "csv")
    pd.testing.assert_frame_equal(*(rows(affinfer("fit", path, *flags)) for path in (tmp_path / "parts", table)))
    remote = affinfer("fit", tmp_path / "parts", *flags, "--scheduler", scheduler)
    pd.testing.assert_frame_equal(rows(remote), rows(affinfer("fit", table, *flags)))


def test_a_stray_word_matters_only_in_a_column_that_is_used(affinfer, data, tmp_path):
    data.assign(w=data.w.astype(object).mask(data.index == 4, "oops")).to_csv(tmp_path / "stray.csv")
    affinfer("fit", tmp_path / "stray.csv", *MODEL)
    assert "line 6 holds 'oops'" in affinfer("fit", tmp_path / "stray.csv", "--formula", "y ~ .", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--level", 95], "such as 0.95"),
        (["--method", "sprase"], "Did you mean 'sparse'"),
        (["--constraint", "1 <= a <= 0"], "nothing satisfies"),
        (["--lags", 3], "without --vcov HAC"),
        (["--vcov", "hac", "--clusters", "g"], "give --time"),
        (["--clusters", "a", "--clusters", "b", "--clusters", "g"], "once or twice"),
        (["--paper-table", "table.pdf"], ".tex"),
        (["--beside", "y ~ a"], "--paper-table"),
        (["--weights", "ww"], "Did you mean 'w'"),
        (["--sheet", "x"], "not a workbook"),
        (["--predict", "absent.csv"], "absent.csv"),
        (["--constraints", "absent.json"], "absent.json"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_flags(affinfer, table, flags, message):
    run = affinfer("fit", table, *MODEL, *flags, status=2)
    assert message in run.err
    assert (run.out, run.err.count("\n")) == ("", 1)


def test_an_input_is_never_overwritten(affinfer, table):
    table = table.rename(table.with_name("coefficients.csv"))
    before = table.read_bytes()
    assert "would replace the input" in affinfer("fit", table, *MODEL, "--out", table.parent, status=2).err
    assert (list(table.parent.iterdir()), table.read_bytes()) == ([table], before)


@pytest.mark.parametrize(
    "words",
    [
        "fit t.csv --formula y~x --weights a --weights=b",
        "fit t.csv --formula y~x --rng 1 --seed 2",
        "effect t.csv --formula y~x --treatment t --arms a b --arms c d",
        "associate --out a --out b",
        "constrain --pfile a --out b.json --out c.json",
        "demo --out a --out b",
    ],
)
def test_a_flag_that_takes_one_value_refuses_a_second(affinfer, words):
    assert "is given 2 times, but takes one value" in affinfer(*words.split(), status=2).err


def test_an_error_names_flags_and_not_keywords(affinfer, table):
    refused = affinfer("fit", table, "--formula", "y ~ a", "--method", "ridge", status=2)
    assert "--method ridge needs --design-cov" in refused.err
