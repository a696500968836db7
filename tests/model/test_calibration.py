"""Every method's intervals are as long as they need to be, and no longer."""

import numpy as np
import pytest
from scipy.special import expit

import affinfer as af
from affinfer.estimators import METHODS

SHAPES = {"least-squares": (300, 20), "projected": (60, 20), "firth": (150, 10), "moments": (400, 60)}
SLACK = {"polynomial": (1.55, 1.8)}
"""That method adds its worst possible bias."""


@pytest.mark.parametrize(("method", "family"), METHODS)
def test_intervals_are_neither_short_nor_long(method, family):
    """The slack is the factor by which the intervals could shrink and still cover 95% of the time."""
    (n, p), rng, reach = SHAPES.get(method, (150, 200)), np.random.default_rng(0), []
    beta, known = np.append([0.8, -0.8], np.zeros(p - 2)), {"design_cov": np.eye(p), "spectrum": (0.9, 1.1)}
    options = {name: known[name] for name in METHODS[method, family].needs}
    for _ in range(max(5000 // p, 40)):
        X = rng.normal(size=(n, p))
        y = X @ beta + rng.normal(size=n) if family == "gaussian" else 1.0 * (rng.random(n) < expit(X @ beta))
        y = rng.poisson(np.exp(X @ beta)) if family == "poisson" else y
        found = af.fit(X, y, "x2 = x3", method=method, family=family, **options).coefficients(range(p))
        reach.append(np.abs(found.conf_high + found.conf_low - 2 * beta) / (found.conf_high - found.conf_low))
    slack = 1 / np.quantile(reach, 0.95)
    least, most = SLACK.get(method, (0.955, 1.12))
    assert least <= slack <= most
    assert 0.85 * most < least, "Intervals that are 15% shorter, or twice as long, must fail."


@pytest.mark.parametrize(("in_group", "noted"), [(3, True), (50, False)])
def test_the_summary_says_when_an_estimate_rests_on_very_few_rows(in_group, noted):
    group = 1.0 * (np.arange(100) < in_group)
    y = np.tile([-1.0, 1.0], 50) * (1 + 4 * group)
    notes = " ".join(af.fit(group[:, None], y, vcov="auto").summary().notes)
    assert ("under 4 degrees of freedom" in notes) == noted
