"""The default variance covers in designs where the classical one does not, and costs little where that does."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.datasets import spector

import affinfer as af
from affinfer.variance import clustered, robust


def growing(rng):
    x = rng.normal(size=100)
    return {"X": x, "y": x**2 * rng.normal(size=100)}


def skewed_x(rng):
    x = rng.lognormal(size=100)
    return {"X": x, "y": np.sqrt(x) * rng.normal(size=100)}


def small_noisy_group(rng):
    x = 1.0 * (np.arange(200) < 6)
    return {"X": np.c_[x, rng.normal(size=200)], "y": (1 + 9 * x) * rng.normal(size=200)}


def many_rows(rng):
    x = rng.normal(size=(4000, 2))
    return {"X": x, "y": np.abs(x[:, 0]) * rng.normal(size=4000)}


def many_terms(rng):
    X = rng.normal(size=(120, 40))
    return {"X": X, "y": (0.3 + np.abs(X[:, 0])) * rng.normal(size=120)}


def sampling_weights(rng):
    return {"X": rng.normal(size=300), "y": rng.normal(size=300), "weights": rng.lognormal(7, 1, 300)}


def logistic_sampling_weights(rng):
    y, weights = 1.0 * (rng.random(500) < 0.3), rng.integers(500, 5000, 500)
    return {"X": rng.integers(2, size=(500, 2)), "y": y, "weights": weights, "family": "binomial"}


def in_clusters(sizes, treated=None, family="gaussian", p=2):
    clusters = np.repeat(np.arange(len(sizes)), sizes)

    def draw(rng):
        own = rng.normal(size=len(sizes)) if treated is None else 1.0 * (np.arange(len(sizes)) < treated)
        y = rng.normal(size=len(clusters)) + 0.7 * rng.normal(size=len(sizes))[clusters]
        X = np.c_[own[clusters], rng.normal(size=(len(y), p - 1))]
        return {"X": X, "y": y if family == "gaussian" else 1.0 * (y > 0), "clusters": clusters, "family": family}

    return draw


def wide(rng):
    X = rng.normal(size=(120, 200))
    return {"X": X, "y": 2 * X[:, 5] + (0.2 + np.abs(X[:, 0])) * rng.normal(size=120)}


DESIGNS = {
    **{each.__name__: each for each in (growing, skewed_x, small_noisy_group, many_rows, many_terms, wide)},
    **{each.__name__: each for each in (sampling_weights, logistic_sampling_weights)},
    "six clusters": in_clusters([20] * 6),
    "three treated of thirty": in_clusters([10] * 30, treated=3),
    "unequal clusters": in_clusters([150, 60] + [8] * 18),
    "logistic clusters": in_clusters([60, 40] + [15] * 10, family="binomial"),
    "wide clusters": in_clusters([25, 15] + [8] * 10, p=150),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_default_intervals_cover(name):
    rng = np.random.default_rng(0)
    found = [af.fit(**DESIGNS[name](rng)).coefficients([0]) for _ in range(500)]
    assert 0.92 <= np.mean([each.conf_low[0] < 0 < each.conf_high[0] for each in found]) <= 0.985


@pytest.mark.parametrize(("n", "p"), [(200, 3), (200, 100), (700, 400), (3000, 5)])
def test_even_noise_costs_under_a_twentieth(n, p):
    rng, ratios = np.random.default_rng(1), []
    for _ in range(max(200 // p, 3)):
        X, y = rng.normal(size=(n, p)), rng.normal(size=n)
        ours, classical = (af.fit(X, y, vcov=vcov).coefficients() for vcov in ("auto", "classical"))
        ratios.append((ours.conf_high - ours.conf_low) / (classical.conf_high - classical.conf_low))
    assert 1 <= np.mean(ratios) < 1.05


def by_definition(X, y, clusters):
    """Return CR2's standard errors and Bell and McCaffrey's degrees of freedom, from whole n × n matrices."""
    X = np.c_[np.ones(len(y)), X]
    weights, M = np.linalg.pinv(X), np.eye(len(y)) - X @ np.linalg.pinv(X)
    G = np.zeros((len(weights), clusters.max() + 1, len(y)))
    for g, rows in enumerate(clusters == np.arange(clusters.max() + 1)[:, None]):
        values, vectors = np.linalg.eigh(M[np.ix_(rows, rows)])
        G[:, g] = weights[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ M[rows]
    spectra = np.linalg.eigvalsh(G @ G.mT)
    return np.linalg.norm(G @ y, axis=1), spectra.sum(axis=1) ** 2 / np.sum(spectra**2, axis=1)


@pytest.mark.parametrize("sizes", [[1] * 60, [130, 3, 5, 8, 1, 20, 7]], ids=["rows", "clusters"])
def test_degrees_of_freedom_are_bell_and_mccaffreys_or_a_close_bound(sizes, monkeypatch):
    rng, clusters = np.random.default_rng(2), np.repeat(np.arange(len(sizes)), sizes)
    X = rng.lognormal(size=(len(clusters), 3))
    y = X[:, 0] * rng.normal(size=len(X))
    error, df = by_definition(X, y, clusters)
    options = {"clusters": clusters, "vcov": "HC2"} if max(sizes) > 1 else {}
    if not options:
        error = np.maximum(error, af.fit(X, y, vcov="classical").coefficients().std_error)
    found = af.fit(X, y, **options).coefficients()
    assert_allclose(found.conf_high - found.estimate, stats.t.ppf(0.975, df) * error)
    for module in (robust, clustered):
        monkeypatch.setattr(module, "MOST_PAIRED", 0)
    bound = af.fit(X, y, **options).marginals(np.arange(4)).df
    assert np.all(bound <= df + 1e-9) and np.all(bound > 0.3 * df)


@pytest.mark.parametrize("vcov", ["auto", "classical", "HC0", "HC2", "HC3"])
def test_what_one_cluster_carries_gets_no_interval(vcov):
    data = pd.DataFrame({"state": np.repeat(np.arange(20), 12), "year": np.tile(np.arange(12), 20)})
    data[["x", "y"]] = np.random.default_rng(3).normal(size=(240, 2))
    data["policy"] = 1 * ((data.state == 0) & (data.year >= 6))
    fit = af.fit("y ~ policy + x + C(state) + C(year)", data, clusters="state", vcov=vcov)
    found = fit.coefficients().to_pandas().set_index("term")
    assert found.p_value.isna().tolist() == [not term.startswith(("x", "C(year)")) for term in found.index]
    assert "rests on single clusters" in fit.summary().notes[0] and "policy" in fit.summary().notes[0]
    with pytest.raises(af.InputError, match="single cluster"):
        fit.test("policy = 0")


@pytest.mark.parametrize("name", ["many_terms", "unequal clusters", "sampling_weights"])
def test_joint_and_simultaneous_tests_hold_their_size(name):
    rng, rejected = np.random.default_rng(4), []
    for _ in range(400):
        fit = af.fit(**DESIGNS[name](rng))
        tests = fit.test(" = ".join(fit.terms[-2:]) + " = 0"), fit.test_group(fit.terms[:3])
        rejected.append([test.p_value < 0.05 for test in tests])
    assert np.all((np.mean(rejected, axis=0) > 0.015) & (np.mean(rejected, axis=0) < 0.08))


@pytest.fixture(scope="module")
def cases(shared):
    cases = json.loads((shared / "regression" / "cases.json").read_text())["cases"]
    folders = [shared / "regression", shared / "treatment"]
    paths = {case["id"]: [f / case["data"] for f in folders if (f / case["data"]).exists()] for case in cases}
    expected = {case["id"]: case["expected"] for case in cases}
    return lambda name: (pd.read_csv(paths[name][0]) if paths[name] else spector.load_pandas().data, expected[name])


@pytest.mark.parametrize("vcov", ["auto", "HC2"])
@pytest.mark.parametrize(
    ("name", "formula", "clusters"),
    [
        ("cr2_mlda", "mrate ~ legal + beertaxa + C(state) + C(year)", "state"),
        ("cr2_produc_region", "log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp", "region"),
        ("cr2_awards", "Bagrut_status ~ treated + lagscore + school_type", "school_id"),
    ],
)
def test_cr2_matches_clubsandwich(cases, name, formula, clusters, vcov):
    data, expected = cases(name)
    fit, terms = af.fit(formula, data, clusters=clusters, vcov=vcov), np.atleast_1d(expected["terms"]).tolist()
    for column in ("estimate", "std_error", "p_value"):
        assert_allclose(getattr(fit.coefficients(terms), column), expected[column], rtol=1e-6)
    if joint := expected["joint"]:
        tests = [fit.test(f"{one} = {other} = 0") for one in terms for other in terms if one < other]
        found = [(test.statistic, test.df_denominator, test.p_value) for test in tests]
        assert pytest.approx((joint["Fstat"], joint["df_denom"], joint["p_val"]), rel=1e-6) in found


def test_average_effects_match_estimatr(cases):
    data, expected = cases("lin_actg")
    found = af.trial_effects("cd420 ~ age + wtkg + karnof + cd40 + cd80", data, "treat", vcov="HC2").average
    assert (found.estimate[0], found.std_error[0]) == pytest.approx((expected["estimate"], expected["std_error"]))
    data, expected = cases("lin_awards_cluster")
    found = af.trial_effects("Bagrut_status ~ lagscore", data, "treated", clusters="school_id").average
    assert (found.estimate[0], found.std_error[0]) == pytest.approx((expected["estimate"], expected["std_error"]))
    assert found.conf_high[0] - found.estimate[0] == pytest.approx(
        stats.t.ppf(0.975, expected["df"]) * expected["std_error"]
    )


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("logit_counts_ucb", "y ~ Gender + Dept", {"weights": "Freq"}),
        ("logit_birthwt", "low ~ age + lwt + C(race) + smoke + ptl + ht + ui", {}),
        ("logit_counts_doctors", "event ~ smoke + C(age)", {"weights": "count"}),
        ("stata_logit_fixed", "GRADE ~ GPA + TUCE + PSI", {"constraints": "GPA = 2.8"}),
        ("stata_logit_equal", "GRADE ~ GPA + TUCE + PSI", {"constraints": "GPA = PSI"}),
        ("stata_logit_equal_robust", "GRADE ~ GPA + TUCE + PSI", {"constraints": "GPA = PSI", "vcov": "HC1"}),
    ],
)
def test_logits_match_r_and_stata(cases, name, formula, options):
    data, expected = cases(name)
    if "doctors" in name:
        data = pd.concat(
            [data.assign(event=1, count=data.y), data.assign(event=0, count=data.n - data.y)], ignore_index=True
        )
    found = af.fit(formula, data, family="binomial", **options).coefficients()
    order = np.roll(np.arange(len(found)), -name.startswith("stata"))
    expected = expected.get("coefficients", expected)
    assert_allclose(found.estimate[order], expected["estimate"], rtol=1e-6)
    assert_allclose(found.std_error[order], [error or 0 for error in expected["std_error"]], rtol=1e-4)


def test_many_light_clusters_give_cr2_too():
    rng, clusters = np.random.default_rng(5), np.repeat(np.arange(600), [40, 9, *[1, 2, 5] * 199, 3])
    X, y = rng.normal(size=(len(clusters), 2)), rng.normal(size=len(clusters))
    error, df = by_definition(X, y, clusters)
    found = af.fit(X, y, clusters=clusters, vcov="HC2").coefficients()
    assert_allclose(found.std_error, error)
    assert_allclose(found.conf_high - found.estimate, stats.t.ppf(0.975, df) * error, rtol=0.015)
