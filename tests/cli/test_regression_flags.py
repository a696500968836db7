"""The flags for panels, counts, functions, published regressions and subgroups give what Python gives."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import affinfer as af


@pytest.fixture
def panel(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("abo"))
    data["firm"] = [f"{firm // 2}.1{'0' * (firm % 2)}" for firm in np.arange(240) // 12]  # 3.1 is not 3.10.
    data["month"] = [f"2020-{month % 12 + 1:02}-01" for month in range(240)]
    data = data.assign(y=rng.poisson(np.exp(1 + data.a / 3)), n=30, treat=np.arange(240) // 3 % 2, sex=list("fm") * 120)
    data.to_csv(tmp_path / "panel.csv", index=False)
    return tmp_path / "panel.csv", data


def column(record, table, name):
    return [row[name] for row in record[table]]


@pytest.mark.parametrize(
    ("formula", "flags", "options"),
    [
        ("y ~ a + b | firm + month", "--clusters firm --clusters month", {"clusters": ["firm", "month"]}),
        ("y ~ a + b | firm", "--vcov hac --time month --lags 2", {"vcov": "HAC", "time": "month", "lags": 2}),
        (
            "y ~ a + b",
            "--family poisson --offset o --constraint b>=a",
            {"family": "poisson", "offset": "o", "constraints": "b>=a"},
        ),
        ("y ~ a + b", "--family binomial --trials n", {"family": "binomial", "trials": "n"}),
    ],
)
def test_fit(affinfer, panel, formula, flags, options):
    path, data = panel
    asked = ("--test", "a = b = 0", "--test", "a <= 0", "--nonlinear", "b / a", "--marginal-effects", "--predict", path)
    record = json.loads(affinfer("fit", path, "--formula", formula, *flags.split(), *asked, "--format", "json").out)
    fit = af.fit(formula, data, **options)
    answers = {
        "coefficients": fit.coefficients(),
        "functions": fit.nonlinear("b / a"),
        "predictions": fit.predict(data),
    }
    for table, expected in (answers | {"marginal_effects": fit.marginal_effects()}).items():
        assert_allclose(column(record, table, "conf_high"), expected.conf_high)
    assert_allclose(column(record, "tests", "p_value"), [fit.test(text).p_value for text in ("a = b = 0", "a <= 0")])


@pytest.mark.parametrize(
    "text", ["Variable,Estimate,Std. Error\na,0.9,0.05\n", '"","Estimate","Std. Error","t value"\n"a",0.9,0.05,18\n']
)
def test_a_published_table_and_a_table_for_a_paper(affinfer, panel, tmp_path, text):
    path, data = panel
    (tmp_path / "paper.csv").write_text(text)
    flags = ("--published", tmp_path / "paper.csv", "--paper-table", tmp_path / "fits.tex", "--beside", "y ~ a | firm")
    record = json.loads(affinfer("fit", path, "--formula", "y ~ a + b", *flags, "--format", "json").out)
    fit = af.fit("y ~ a + b", data, af.Constraints.from_published({"a": 0.9}, {"a": 0.05}, data[["a", "b"]], data.y))
    assert_allclose(column(record, "coefficients", "estimate_pooled"), fit.params)
    assert f"{af.fit('y ~ a | firm', data).coef[0]:.3f}" in (tmp_path / "fits.tex").read_text()


def test_effect_by_subgroup(affinfer, panel, tmp_path):
    path, data = panel
    flags = ("--formula", "I(y > 2) ~ a", "--treatment", "treat", "--family", "binomial", "--by", "sex")
    shown = affinfer("effect", path, *flags, "--out", tmp_path / "out").out
    record = json.loads((tmp_path / "out/fit.json").read_text())
    expected = af.trial_effects("I(y > 2) ~ a", data, "treat", family="binomial", by="sex")
    assert all(words in shown for words in ("Risk ratio", "Odds ratio", "Interaction", "sex = m"))
    assert_allclose(pd.read_csv(tmp_path / "out/subgroups.csv").estimate, expected.subgroups.estimate)
    assert record["interaction"]["p_value"] == pytest.approx(expected.interaction.p_value)
    assert record["odds_ratio"]["estimate"] == pytest.approx(expected.ratios.estimate[1])


def test_a_folder_of_parquet_files_may_have_fixed_effects(affinfer, panel, tmp_path):
    data = panel[1]
    (tmp_path / "parts").mkdir()
    for start in (0, 120):
        data[start : start + 120].to_parquet(tmp_path / "parts" / f"{start}.parquet")
    record = json.loads(affinfer("fit", tmp_path / "parts", "--formula", "y ~ a | firm", "--format", "json").out)
    assert_allclose(column(record, "coefficients", "conf_low"), af.fit("y ~ a | firm", data).coefficients().conf_low)
