"""P-values of estimates that rest on few rows, or on a rare outcome."""

import numpy as np
import pytest
from scipy import stats

import affinfer as af
from affinfer.genetics.cohort import Cohort
from affinfer.kernels.saddlepoint import bernoulli_score, resampled_score

TRAITS = {
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "one outlier": lambda rng, n: np.append(12, rng.normal(size=n - 1)),
    "1% cases": lambda rng, n: 1.0 * (np.arange(n) < n // 100),
}


def test_the_tail_of_skewed_noise_holds_at_genome_wide_significance():
    """The sum of five exponential draws is a gamma variable. The normal curve puts this tail at 10⁻²⁷."""
    total, e = stats.gamma.isf(2.5e-8, 5), stats.expon.ppf((np.arange(2_000_000) + 0.5) / 2_000_000)
    score = resampled_score((np.arange(len(e)) < 5) / np.sqrt(5), (e - e.mean()) / e.std(), (total - 5) / np.sqrt(5))
    assert 0.5 < stats.norm.sf(score) / 2.5e-8 < 2


@pytest.mark.parametrize("events", [3, 5, 7])
def test_the_tail_of_rare_events_is_the_binomial_one(events):
    score = bernoulli_score(np.ones(30), 1.0 * (np.arange(30) < events), np.full(30, 0.01), np.ones(30))
    assert stats.binom.sf(events, 30, 0.01) < stats.norm.sf(score) < stats.binom.sf(events - 1, 30, 0.01)


@pytest.mark.parametrize("frequency", [0.002, 0.01])
@pytest.mark.parametrize("trait", TRAITS)
def test_null_variants_are_seldom_hits(trait, frequency, as_genotypes):
    rng, found = np.random.default_rng(0), []
    for _ in range(80):
        genotypes, y = as_genotypes(rng.binomial(2, frequency, (2000, 40))), TRAITS[trait](rng, 2000)
        cohort = Cohort(genotypes, genotypes, "", "y", y, "cases" in trait, np.empty((2000, 0)), ())
        found.append(af.genetics.associate(cohort, relatedness="none").variant_effects().p_value)
    assert np.mean(np.nanmin(found, axis=1) < 0.05 / 40) <= 0.11
    assert 0.015 < np.mean(np.array(found) < 0.05) < 0.07


def test_an_outlier_between_twin_columns_is_no_effect():
    rng = np.random.default_rng(1)
    X, y = np.tile(rng.binomial(2, 0.3, 1000), (2, 1)).T + 0.0, rng.normal(size=1000)
    X[0, 0], y[0] = X[0, 0] + 1, 9
    assert af.fit(X, y, vcov="classical").coefficients([0]).p_value[0] < 1e-12
    assert 0.0005 < af.fit(X, y).coefficients([0]).p_value[0] < 0.02


def test_a_rare_variants_real_effect_is_still_found():
    rng = np.random.default_rng(2)
    x = 1.0 * (np.arange(4000) < 40)
    assert af.fit(x, 3 * x + rng.lognormal(size=4000), vcov="saddlepoint").coefficients([0]).p_value[0] < 1e-5
    y = 1.0 * (rng.random(4000) < 0.01 + 0.4 * x)
    assert af.fit(x, y, family="binomial").coefficients([0]).p_value[0] < 5e-8


def test_every_form_of_one_question_gets_the_tails():
    x, y = 1.0 * (np.arange(2010) < 10), 1.0 * (np.arange(2010) % 200 < 1) + np.isin(np.arange(2010), [1, 2])
    fit = af.fit(x, y)
    p = fit.coefficients([0]).p_value[0]
    assert p > 1e-6 > 1e6 * af.fit(x, y, vcov="classical").coefficients([0]).p_value[0]
    fit = af.fit(x, y, vcov="saddlepoint")
    p = fit.coefficients([0]).p_value[0]
    assert (fit.test("x0 = 0").p_value, fit.linear("x0 - 1e-9").p_value[0]) == pytest.approx((p, p), rel=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_intercepts_and_means_keep_their_usual_intervals(family):
    rng = np.random.default_rng(3)
    for _ in range(40):
        x = rng.normal(size=200)
        y = 1.0 * (rng.logistic(size=200) < x - 1)
        ours, usual = (af.fit(x, y, family=family, vcov=vcov).coefficients() for vcov in ("saddlepoint", "classical"))
        assert np.all(ours.conf_high - ours.conf_low < 1.3 * (usual.conf_high - usual.conf_low))
        assert ours.log10_p[0] < 0.6 * usual.log10_p[0]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_clusters_do_not_hide_the_noise_of_rare_events(family):
    rng, found = np.random.default_rng(4), []
    for _ in range(60):
        X, y = rng.binomial(2, 0.005, (2000, 20)), 1.0 * (rng.random(2000) < 0.05)
        found.append(af.fit(X, y, clusters=np.arange(2000) // 2, family=family).coefficients(range(20)).p_value)
    assert np.mean(np.min(found, axis=1) < 0.05 / 20) <= 0.1
    assert np.mean(np.array(found) < 0.05) < 0.07
    y[X[:, 0] > 0] = rng.random(np.count_nonzero(X[:, 0])) < 0.7
    assert af.fit(X, y, clusters=np.arange(2000) // 2, family=family).coefficients([0]).p_value[0] < 1e-3
