import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import affinfer as af


def sample(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    return X, X[:, 0] + (0.3 + np.abs(X[:, 0])) * rng.standard_normal(n), rng.uniform(0.5, 2, n), rng.integers(0, 15, n)


@pytest.mark.parametrize("vcov", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_matches_statsmodels_with_weights(vcov):
    X, y, weights, _ = sample()
    root = np.sqrt(weights)
    model = sm.OLS(y * root, sm.add_constant(X) * root[:, None])
    theirs = model.fit(cov_type="nonrobust" if vcov == "classical" else vcov, use_t=True)
    fit = af.fit(X, y, weights=weights, vcov=vcov)
    assert_allclose(fit.coefficients().std_error, theirs.bse)
    assert_allclose(fit.coefficients().p_value, theirs.pvalues)
    joint = theirs.f_test((np.eye(5)[2:4], [0, 0.1]))
    ours = fit.test("x1 = 0, x2 = 0.1")
    assert (ours.statistic, ours.p_value) == pytest.approx((joint.fvalue, joint.pvalue))


@pytest.mark.parametrize("n", [120, 150_000])
def test_clusters_match_statsmodels(n):
    X, y, _, clusters = sample(n)
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    ours = af.fit(X, y, clusters=clusters.astype(str), vcov="HC1").coefficients()
    assert_allclose(np.c_[ours.conf_low, ours.conf_high], theirs.conf_int())


@pytest.mark.parametrize("method", ["least-squares", "projected"])
@pytest.mark.parametrize("clustered", [False, True])
def test_jackknife_equals_refitting(method, clustered):
    X, y, _, clusters = sample(50)
    units = clusters if clustered else np.arange(50)
    fit = af.fit(X, y, "x0 + x1 = 1", method=method, vcov="jackknife", clusters=clusters if clustered else None)
    moves = [af.fit(X[units != u], y[units != u], "x0 + x1 = 1", method=method).coef - fit.coef for u in set(units)]
    variance = (1 - 1 / len(moves)) * np.sum(np.square(moves), axis=0) * fit.df_resid / 50
    assert_allclose(fit.coefficients().std_error[1:], np.sqrt(variance))


def test_clusters_of_one_row_give_the_row_variances():
    X, y, *_ = sample()
    for vcov in ("HC0", "HC1", "HC2", "HC3"):
        alone = af.fit(X, y, vcov=vcov, clusters=np.arange(120)).coefficients()
        assert_allclose(alone.std_error, af.fit(X, y, vcov=vcov).coefficients().std_error)


def test_a_row_fitted_exactly_takes_the_common_noise_level():
    X, y, *_ = sample()
    fit = af.fit(np.c_[X, np.arange(120) == 0], y, vcov="HC3")
    assert fit.sigma < fit.coefficients().std_error[-1] < 1.5 * fit.sigma


@pytest.mark.parametrize(
    "options", [{"vcov": "HC1"}, {"vcov": "HC3"}, {"vcov": "jackknife"}, {"clusters": np.arange(400) // 8}]
)
def test_coverage_under_unequal_noise(assert_covers, options):
    results = [af.fit(*sample(400, seed)[:2], "x1 = x2", **options).coefficients([0]) for seed in range(300)]
    assert_covers([result.conf_low[0] <= 1 <= result.conf_high[0] for result in results])


def test_clustered_joint_tests_hold_their_size(assert_covers):
    accepted = []
    for seed in range(300):
        X = np.random.default_rng(seed).standard_normal((200, 9))
        accepted.append(
            af.fit(X[:, 1:], X[:, 0], clusters=np.arange(200) // 10)
            .test(af.Constraints(np.eye(8), np.zeros(8)))
            .p_value
            > 0.05
        )
    assert_covers(accepted)


def test_a_robust_test_of_many_equations_holds_its_size(assert_covers):
    accepted, nothing = [], af.Constraints(np.eye(40), np.zeros(40))
    for seed in range(300):
        X = np.random.default_rng(seed).standard_normal((100, 41))
        accepted.append(af.fit(X[:, 1:], X[:, 0], vcov="HC1").test(nothing).p_value > 0.05)
    assert_covers(accepted)


def test_too_few_clusters_are_refused():
    X, y, *_ = sample()
    with pytest.raises(af.InputError, match="one cluster"):
        af.fit(X, y, clusters=np.zeros(120))
    with pytest.raises(af.InputError, match="3 clusters"):
        af.fit(X, y, clusters=np.arange(120) % 3).test("x0 = x1 = x2 = x3 = 0")


def test_a_contrast_of_two_whole_clusters_has_no_clustered_error():
    _, y, _, clusters = sample()
    result = af.fit(clusters > 6, y, clusters=clusters > 6).coefficients()
    assert np.isnan(result.p_value).all() and "No clustered standard error" in str(result)


@pytest.mark.parametrize("n", [120, 300_000])
def test_reusing_the_arrays_never_changes_an_answer(n):
    X, y, *_ = sample(n)
    expected = af.fit(X, y, "x0 + x1 = 1", vcov="HC1").compatibility
    first, second = (af.fit(X, y, "x0 + x1 = 1", vcov="HC1") for _ in range(2))
    y *= 10
    assert first.compatibility == expected
    X *= 10
    if n == 120:
        assert second.compatibility == expected
    else:
        with pytest.raises(af.InputError, match="overwritten"):
            print(second)
