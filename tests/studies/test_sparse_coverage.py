from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed

import affinfer as af
from affinfer.studies import run_study, sparse_coverage, sparse_trial
from affinfer.studies.sparse_coverage import (
    constraint_trial,
    coverage_trial,
    explained_variances,
    quadratic_trial,
    score,
)
from affinfer.studies.sparse_designs import CONTROL_ARM, DESIGNS, SparseDesign, autoregressive, dense_loading, effects

# What a scaled lasso with reweighting and two rules for the slack achieves: non-zero coefficients, dense loading.
LENGTHS = {
    "slides": (0.57, 2.49),
    "weak": (0.54, 2.51),
    "strong correlation": (1.01, 3.90),
    "equicorrelated": (0.44, 1.97),
    "25 signals": (0.48, 2.20),
    "decaying": (0.39, 1.80),
}


def simulate(trial, setting, replications):
    found = [trial(setting, np.random.default_rng(seed)) for seed in range(replications)]
    return {name: np.array([measures[name] for measures in found], dtype=float) for name in found[0]}


def assert_all_cover(draws, level=0.945, most=0.97):
    """Allow three Monte Carlo standard errors, taking only the replications as independent.

    The errors are never taken as larger than they are at the nominal level. `most` is 1 for quadratic forms, which
    allow for effects that may not be there. `assert_not_too_long` then bounds them from the other side.
    """
    for name in (name for name in draws if name.endswith("coverage")):
        means = np.nanmean(draws[name].reshape(len(draws[name]), -1), axis=1)
        margin = 3 * min(means.std(), np.sqrt(0.95 * 0.05)) / np.sqrt(len(means))
        assert level - margin <= means.mean() <= most + margin, name


def score_with_error(name, result, truth):
    return score(name, result, truth) | {f"{name} error": result.estimate - truth}


def assert_not_too_long(draws, name, most):
    """Compare with the normal interval of someone who knows the estimate's mean squared error."""
    assert draws[f"{name} length"].mean() < most * 2 * 1.96 * np.sqrt(np.mean(draws[f"{name} error"] ** 2)), name


@pytest.mark.parametrize("name", LENGTHS)
def test_intervals_cover_and_are_short(name):
    draws = simulate(coverage_trial, replace(DESIGNS[name], vcov="classical"), 120)
    assert_all_cover(draws)
    assert draws["signal length"].mean() <= 1.02 * LENGTHS[name][0]
    assert draws["dense length"].mean() <= 1.02 * LENGTHS[name][1]


@pytest.mark.parametrize("name", ["five factors", "heavy tails", "uneven noise", "100 rows", "binary"])
def test_harder_designs(name):
    assert_all_cover(simulate(coverage_trial, DESIGNS[name], 120))


def test_thirty_rows_give_intervals_of_a_useful_length():
    draws = simulate(coverage_trial, SparseDesign(effects([2, -1.5], 10), n=30), 100)
    assert_all_cover(draws, most=0.99)
    # Least squares on the two true columns would give 0.8.
    assert draws["signal length"].mean() < 2.2


def test_single_coefficients_cover_without_sparsity():
    draws = simulate(coverage_trial, DESIGNS["not sparse"], 120)
    assert_all_cover({"coverage": draws["signal coverage"]})


def test_real_gene_expression(shared):
    X = pd.read_csv(shared / "riboflavin" / "riboflavin.csv").select_dtypes("number").drop(columns="y").to_numpy()
    design = SparseDesign.on(X, effects([1, -1, 1, -1], 1000, X.shape[1]), len(X))
    assert_all_cover(simulate(coverage_trial, design, 100))


def test_real_genotypes(shared):
    X = open_bed(shared / "mice" / "mice.bed").read(index=np.s_[:, :9000:18], dtype="float64")
    X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    draws = simulate(coverage_trial, SparseDesign.on(X, effects([0.4, -0.4] * 4, 60), 300), 100)
    assert_all_cover(draws)


def test_dense_loadings_on_neighbouring_genotypes(shared):
    X = open_bed(shared / "mice" / "mice.bed").read(index=np.s_[:, :500], dtype="float64")
    X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    draws = simulate(coverage_trial, SparseDesign.on(X, effects([0.6, -0.6, 0.3, -0.3, 0.5], 100), 200), 100)
    assert np.isnan(draws["dense length"]).mean() < 0.1
    assert_all_cover({"coverage": np.nan_to_num(draws["dense coverage"])}, most=0.99)


def test_clusters_and_weights():
    design = replace(DESIGNS["100 rows"], n=240)

    def trial(_, rng):
        clusters, weights = np.arange(240) // 4, rng.uniform(0.5, 2, 240)
        X = design.rows(rng, 240, 500) + design.rows(rng, 60, 500)[clusters]
        y = X @ design.beta + rng.standard_normal(240) / np.sqrt(weights) + rng.standard_normal(60)[clusters]
        result = af.fit(X, y, clusters=clusters, weights=weights).coefficients(range(8))
        return {"coverage": (result.conf_low <= design.beta[:8]) & (design.beta[:8] <= result.conf_high)}

    assert_all_cover(simulate(trial, None, 120))


@pytest.mark.parametrize("kind", ["10 on the first 20 terms", "50 dense", "50 dense, estimated"])
def test_constraints_shorten_intervals_that_still_cover(kind):
    draws = simulate(constraint_trial, ("weak", kind), 100)
    assert_all_cover(draws)
    assert draws["length / unconstrained"].mean() < (0.95 if "dense" in kind else 0.85)


def test_real_taxa_under_a_zero_sum(shared):
    logs = np.log(pd.read_csv(shared / "regression" / "soil_ph.csv").drop(columns="ph").to_numpy() + 0.5)
    n, p = logs.shape

    def trial(_, rng):
        at, beta = rng.choice(p, 4, replace=False), np.array([0.2, 0.2, 0.2, -0.6])
        y = logs[:, at] @ beta + rng.normal(0, 0.5, n)
        return score("signal", af.fit(logs, y, af.Constraints(np.ones((1, p)), [0])).coefficients(at), beta)

    assert 0.925 < simulate(trial, None, 150)["signal coverage"].mean() < 0.975


def test_quadratic_functionals(monkeypatch):
    monkeypatch.setattr(sparse_coverage, "score", score_with_error)
    design = DESIGNS["slides"]
    setting = design, explained_variances(design, np.random.default_rng(0))
    draws = simulate(quadratic_trial, setting, 150)
    assert_all_cover(draws, most=1)
    for name in ("βᵀΣβ", "group", "‖β‖²", "inner product", "distance"):
        assert_not_too_long(draws, name, 1.5)
    # The square of one effect at the threshold is 0.14, and the interval for a null group allows for two or three.
    assert draws["null group length"].mean() < 0.5


BORDERLINE = {
    "independent": SparseDesign(effects([0.3] * 10), partial(autoregressive, correlation=0)),
    "100 rows": SparseDesign(effects([1, -1, 0.5]) + effects([0, 0.5, 0.7], 50), n=100),
}


@pytest.mark.parametrize("name", BORDERLINE)
def test_joint_questions_about_effects_near_the_threshold(name):
    def trial(design, rng):
        beta, other = design.beta, design.beta / 2 + effects([0, 0.5], 60)
        first, second = af.fit(*design.draw(rng)), af.fit(*replace(design, beta=other).draw(rng))
        true = [af.Constraints(np.eye(500)[:q], beta[:q]) for q in (10, 50)]
        return {
            **score_with_error("whole", first.quadratic(matrix="identity"), beta @ beta),
            **score_with_error("group", first.quadratic(range(5), "identity"), beta[:5] @ beta[:5]),
            **score_with_error("inner", af.inner_product(first, second), beta @ other),
            "10 coverage": first.test(true[0]).p_value > 0.05,
            "50 coverage": first.test(true[1]).p_value > 0.05,
            "compatibility coverage": af.fit(*design.draw(rng), true[0]).compatibility.p_value > 0.05,
        }

    draws = simulate(trial, BORDERLINE[name], 150)
    assert_all_cover(draws, most=1)
    for form in ("whole", "group", "inner"):
        assert_not_too_long(draws, form, 2)
    assert draws["whole length"].mean() < 1.6 * BORDERLINE[name].beta @ BORDERLINE[name].beta


def test_more_true_dense_constraints_than_rows_are_kept():
    design = SparseDesign(effects([0.35] * 6, p=300), n=80)

    def trial(_, rng):
        A = rng.standard_normal((140, 300))
        known = af.Constraints(A, A @ design.beta + rng.normal(0, 0.03, 140), covariance=0.03**2 * np.eye(140))
        fit = af.fit(*design.draw(rng), known)
        return {"coverage": fit.constraints_used and fit.compatibility.p_value > 0.05}

    assert_all_cover(simulate(trial, None, 70), most=1)


def test_a_quadratic_under_dense_constraints():
    design = DESIGNS["slides"]

    def trial(_, rng):
        A = rng.standard_normal((10, 500))
        result = af.fit(*design.draw(rng), af.Constraints(A, A @ design.beta)).quadratic(matrix="identity")
        return score_with_error("‖β‖²", result, design.beta @ design.beta)

    draws = simulate(trial, None, 120)
    assert_all_cover(draws, most=1)
    assert_not_too_long(draws, "‖β‖²", 1.5)


def test_treatment_effects():
    treated, control = DESIGNS["slides"], CONTROL_ARM

    def trial(_, rng):
        people = treated.rows(rng, 10, 500)
        effect = af.treatment_effect(af.fit(*treated.draw(rng)), af.fit(*control.draw(rng)), people)
        truth = treated.intercept - control.intercept + people @ (treated.beta - control.beta)
        return {"coverage": (effect.conf_low <= truth) & (truth <= effect.conf_high)}

    assert_all_cover(simulate(trial, None, 100))


def test_the_interval_score_is_below_every_peers(shared):
    peers = pd.read_csv(shared / "peers" / "intervals.csv")
    names = [f"e{j}" for j in range(1, 11)] + ["dense"]
    loadings = np.vstack([np.eye(500)[:10], dense_loading(np.random.default_rng(999_999))])
    results = [af.fit(*DESIGNS["slides"].draw(np.random.default_rng(seed))).linear(loadings) for seed in range(100)]
    at = peers.seed, peers.target.map(names.index)
    np.testing.assert_allclose(peers.truth, (loadings @ DESIGNS["slides"].beta)[at[1]], atol=1e-6)

    def interval_score(low, high):
        return high - low + 40 * (np.maximum(low - peers.truth, 0) + np.maximum(peers.truth - high, 0))

    ours = interval_score(np.array([r.conf_low for r in results])[at], np.array([r.conf_high for r in results])[at])
    margins = (interval_score(peers.lower, peers.upper) - ours).groupby([peers.tool, peers.target == "dense"]).mean()
    assert len(margins) == 5 and margins.min() > 0


def test_the_plug_in_comparators_sum_the_coefficients():
    rng = np.random.default_rng(0)
    arms, x = [DESIGNS["slides"].draw(rng), CONTROL_ARM.draw(rng)], dense_loading(rng)
    treated, control = (af.fit(X, y, method="hits") for X, y in arms)
    debiased = np.append(1, x) @ (treated.coefficients().estimate - control.coefficients().estimate)
    lasso = treated.intercept - control.intercept + x @ (treated.coef - control.coef)
    assert sparse_trial.METHODS["plug-in debiased"](arms, x).estimate[0] == pytest.approx(debiased)
    assert sparse_trial.METHODS["plug-in lasso"](arms, x).estimate[0] == pytest.approx(lasso)


@pytest.mark.parametrize("study", ["sparse-constraints", "treatment"])
def test_studies_write_a_table_and_a_figure(study, tmp_path):
    table, figure = run_study(study, 2).write(tmp_path, study)
    assert len(pd.read_csv(table)) >= 8 and figure.read_bytes().startswith(b"\x89PNG")
