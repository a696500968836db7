import numpy as np
import pytest
from scipy import special, stats

from affinfer import Inference
from affinfer.inference.protected import Prior, protect


def protected(x, mean, sd, df=np.inf, error=1.0, **options):
    x = np.atleast_1d(np.asarray(x, dtype=float))
    ones = np.ones(len(x))
    plain = Inference.of([""] * len(x), x, error * ones, df, **options)
    return protect(plain, Prior(ones / sd**2, ones * mean / sd**2), df)


@pytest.mark.parametrize("df", [4, np.inf])
@pytest.mark.parametrize(("x", "mean", "sd"), [(0.3, 0, 0.5), (4, 0, 1), (-2, 3, 5), (1, 1.2, 0.01)])
def test_the_interval_is_what_the_test_accepts(x, mean, sd, df):
    grid = np.linspace(-15, 15, 60_001)
    w = np.clip(special.expit(4.68 * (grid - mean) / sd**2), 0.02, 0.98)
    p = np.minimum(stats.t.cdf(x - grid, df) / w, stats.t.sf(x - grid, df) / (1 - w))
    found = protected(x, mean, sd, df, level=0.9)
    assert (found.conf_low[0], found.conf_high[0]) == pytest.approx(grid[p > 0.1][[0, -1]], abs=1e-3)
    assert found.p_value[0] == pytest.approx(min(p[30_000], 1))


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("truth", [0, 0.2, 2.5, -40])
def test_coverage_is_exact_wherever_the_truth_lies(truth, level):
    x = truth + special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    found = protected(x, 0, 0.7, level=level)
    assert np.mean((found.conf_low < truth) & (truth < found.conf_high)) == pytest.approx(level, abs=2e-4)
    np.testing.assert_array_equal(found.p_value < 1 - level, (found.conf_low > 0) | (found.conf_high < 0))


def test_the_gain_and_the_loss_are_bounded():
    found = protected(np.linspace(-20, 20, 401), 0, 0.05)
    lengths = (found.conf_high - found.conf_low) / (2 * 1.959964)
    assert (lengths.min(), lengths.max()) == pytest.approx((0.844, 1.21), abs=0.002)


def test_tiny_p_values_and_units_survive():
    right, wrong = (protected(50e-30, sign * 50e-30, 1e-30, error=1e-30).log10_p[0] for sign in (1, -1))
    one_sided = stats.norm.logsf(50) / np.log(10)
    assert (right, wrong) == pytest.approx((one_sided - np.log10(0.98), one_sided - np.log10(0.02)))


def test_a_one_sided_interval_is_the_plain_one():
    assert protected(1, 0, 0.1, alternative="greater").conf_low[0] == pytest.approx(1 - 1.644854)
