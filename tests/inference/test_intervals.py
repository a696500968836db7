import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import affinfer as af
from affinfer.kernels.tails import log_f_tail


def inference(statistics, df=30, **options):
    statistics = np.array(statistics, dtype=float)
    return af.Inference.of(
        [f"t{j}" for j in range(len(statistics))], statistics, np.ones(len(statistics)), df, **options
    )


@pytest.mark.parametrize("df", [1, 7, 500, np.inf])
def test_tails_match_scipy(df):
    t, law = np.array([-9, -1, 0, 1e-9, 0.5, 3, 20]), scipy.stats.t(df)
    assert_allclose(inference(t, df).p_value, 2 * law.sf(np.abs(t)), rtol=1e-7)
    greater, less = (inference(t, df, alternative=side, level=0.9) for side in ("greater", "less"))
    assert_allclose(greater.p_value, law.sf(t), rtol=1e-7)
    assert_allclose(less.p_value, law.cdf(t), rtol=1e-7)
    assert_allclose(greater.conf_low, t - law.ppf(0.9))
    assert np.isposinf(greater.conf_high).all() and np.isneginf(less.conf_low).all()


@pytest.mark.parametrize(("F", "q", "df"), [(1600, 1, 1e6), (1e6, 1, 300), (9, 400, 5000), (1e80, 3, 10)])
def test_tails_beyond_underflow_match_quadrature(F, q, df):
    law = scipy.stats.f(q, df)
    rate = (law.logpdf(F) - law.logpdf(1.001 * F)) / (0.001 * F)
    area = scipy.integrate.quad(lambda u: np.exp(law.logpdf(F + u / rate) - law.logpdf(F)), 0, np.inf)[0] / rate
    assert log_f_tail(F, q, df)[0] == pytest.approx(law.logpdf(F) + np.log(area), abs=1e-5)


def test_a_z_of_forty_is_not_printed_as_zero():
    result = inference([40], np.inf)
    assert result.log10_p[0] == pytest.approx((scipy.stats.norm.logsf(40) + np.log(2)) / np.log(10))
    assert "7.3e-350" in str(result)
    assert np.isfinite(result.adjust("holm").log10_p[0])


@pytest.mark.parametrize(("ours", "theirs"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("bh", "fdr_bh")])
def test_adjustments_match_statsmodels(ours, theirs):
    raw = inference([0.1, 3, -2.5, np.nan, 2.5, 5, 1])
    expected = multipletests(np.delete(raw.p_value, 3), method=theirs)[1]
    assert_allclose(np.delete(raw.adjust("bh").adjust(ours).p_value, 3), expected)


def test_simultaneous_intervals_cover_together(assert_covers):
    covered, accepted = [], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((40, 3))
        fit = af.fit(X, rng.standard_normal(40))
        band = fit.linear(np.c_[np.ones(30), np.linspace(-1, 1, 30), np.zeros(30)], simultaneous=True)
        covered.append(np.all(band.conf_low <= 0) and np.all(band.conf_high >= 0))
        accepted.append(fit.test_group().p_value > 0.05)
    assert_covers(covered)
    assert_covers(accepted)
    fit = af.fit(X, rng.standard_normal(40), vcov="classical")
    band = fit.linear(np.c_[np.ones(30), np.linspace(-1, 1, 30), np.zeros(30)], simultaneous=True)
    assert np.all((band.conf_high - band.estimate) / band.std_error < np.sqrt(2 * scipy.stats.f.ppf(0.96, 2, 36)))


def test_results_pickle_convert_and_stay_text():
    rng = np.random.default_rng(0)
    names = ["<script>", "a\x1b[2Jb", "long_" * 30]
    data = {name: rng.standard_normal(30) for name in ["y", *names]} | {"g": list("abc") * 10}
    fit = af.fit("y ~ . + center(`<script>`):g", data, "`<script>` = 0", vcov="HC3")
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    assert_allclose(copy.predict(data).estimate, fit.predict(data).estimate)
    assert "<script>" not in fit._repr_html_() and "\x1b" not in str(fit)
    assert all(len(line) <= 80 or line == names[2] for line in str(fit).splitlines())
    assert fit.coefficients().to_polars().columns == list(fit.coefficients().to_pandas())


@pytest.mark.parametrize("options", [{"level": 95}, {"level": "high"}, {"alternative": "larger"}])
def test_bad_options_are_refused(options):
    with pytest.raises(af.InputError, match=next(iter(options))):
        inference([1.0], **options)
