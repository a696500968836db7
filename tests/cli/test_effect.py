import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats


@pytest.mark.parametrize(
    ("case", "file", "flags"),
    [
        ("actg175_treat", "actg175.csv", ["--treatment", "treat"]),
        ("actg175_arm1_vs_arm2", "actg175.csv", ["--treatment", "arms", "--arms", 1, 2]),
        ("nsw", "nsw.csv", ["--treatment", "treat"]),
    ],
)
def test_average_effects_match_statsmodels(affinfer, shared, case, file, flags):
    expected = json.loads((shared / "treatment/reference.json").read_text())[case]
    formula = f"{expected['outcome']} ~ {' + '.join(expected['covariates'])}"
    run = affinfer(
        "effect", shared / "treatment" / file, "--formula", formula, *flags, "--vcov", "HC2", "--format", "json"
    )
    record = json.loads(run.out)
    assert (record["n_obs"], record["arms"]["treated"]["n_obs"]) == (expected["n"], expected["n_treated"])
    assert record["average_effect"]["estimate"] == pytest.approx(expected["fully_interacted_ate"], rel=1e-9)
    assert record["average_effect"]["std_error"] == pytest.approx(expected["fully_interacted_se_hc2"], rel=1e-9)


def test_all_pairwise_interactions_keep_the_average_effect(affinfer, shared):
    expected = json.loads((shared / "treatment/reference.json").read_text())["actg175_treat"]
    flags = ("--formula", f"cd420 ~ ({' + '.join(expected['covariates'])})**2", "--treatment", "treat")
    record = json.loads(affinfer("effect", shared / "treatment/actg175.csv", *flags, "--format", "json").out)
    assert (
        record["average_effect"]["conf_low"] < expected["fully_interacted_ate"] < record["average_effect"]["conf_high"]
    )
    assert len(record["effects"]) == expected["n"]


@pytest.fixture
def trial(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "arm": ["drug", "placebo"] * 100})
    frame["y"] = frame.x * (frame.arm == "drug") + rng.normal(size=200)
    frame.to_csv(tmp_path / "trial.csv", index=False)
    return frame, ("effect", tmp_path / "trial.csv", "--formula", "y ~ x", "--treatment", "arm")


@pytest.mark.parametrize(
    ("benefit", "advice"),
    [("higher", ["treatment", "unclear", "control"]), ("lower", ["control", "unclear", "treatment"])],
)
def test_effects_for_new_people(affinfer, trial, tmp_path, benefit, advice):
    frame, command = trial
    people = pd.DataFrame({"name": ["u", "v", "w"], "x": [2.0, 0.0, -2.0]})
    people.to_csv(tmp_path / "people.csv", index=False)
    flags = ("--at", tmp_path / "people.csv", "--id", "name", "--benefit", benefit, "--vcov", "HC2")
    run = affinfer(*command, "--arms", "drug", "placebo", *flags, "--out", tmp_path / "out")
    ours = pd.read_csv(tmp_path / "out/effects.csv")
    drug, placebo = (
        smf.ols("y ~ x", arm).fit(cov_type="HC2").get_prediction(people) for _, arm in frame.groupby("arm")
    )
    np.testing.assert_allclose(ours.estimate, drug.predicted_mean - placebo.predicted_mean)
    np.testing.assert_allclose(ours.std_error, np.hypot(drug.se_mean, placebo.se_mean))
    sign = 1 if benefit == "higher" else -1
    np.testing.assert_allclose(ours.p_value, stats.norm.sf(sign * ours.statistic), atol=0.005)
    assert (ours.term.tolist(), ours.recommendation.tolist()) == (["u", "v", "w"], advice)
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"effects.csv", "fit.json", "coefficients.png", "report.html"}
    assert max(map(len, run.out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--treatment", "x"], "--arms"),
        (["--arms", "drug", "dummy"], "drug, placebo"),
        (["--arms", "drug", "placebo", "--id", "arm"], "line 4 repeats"),
    ],
)
def test_refusals(affinfer, trial, flags, message):
    words = trial[1][: trial[1].index("--treatment")] if "--treatment" in flags else trial[1]
    assert message in affinfer(*words, *flags, status=2).err


def test_the_page_highlights_those_who_are_recommended_the_treatment(affinfer, trial, tmp_path):
    affinfer(*trial[1], "--out", tmp_path)
    table = pd.read_csv(tmp_path / "effects.csv")
    recommended = (table.recommendation == "treatment").sum()
    assert (tmp_path / "report.html").read_text().count('<tr class="marked">') == recommended
    assert recommended > (table.p_holm < 0.05).sum()
