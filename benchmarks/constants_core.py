"""The studies behind the constants of the variances, tests, logistic fits and outside studies. See `ablation.py`."""

from functools import wraps

import numpy as np
import pandas as pd
from ablation import Switch
from regression_coverage import autoregressive, covers, length
from scipy.special import expit

import affinfer as af
from affinfer.inference.intervals import Inference
from affinfer.inference.protected import Prior, protect

LEVELS = (0.8, 0.95, 0.99)


def study(runs):
    """Turn a function that draws one data set, and returns its figures by name, into a study of their means."""

    def decorate(draw):
        @wraps(draw)
        def means():
            rng = np.random.default_rng(16)
            draws = [draw(rng) for _ in range(runs)]
            return {name: np.mean([each[name] for each in draws]) for name in draws[0]}

        return means

    return decorate


def accepts_zero(p_value):
    """An interval that is refused, and so NaN, has not missed."""
    return {f"{level:.0%}": np.mean(~(np.asarray(p_value) < 1 - level)) for level in LEVELS}


# Variances


def series(times, rho, runs, **options):
    @study(runs)
    def draw(rng):
        fit = af.fit(autoregressive(rng, rho, times, 3), autoregressive(rng, rho, times), vcov="HAC", **options)
        found = fit.coefficients()
        return accepts_zero(found.p_value) | {"length": length(found)}

    return draw


@study(800)
def eight_slopes_in_time(rng):
    fit = af.fit(autoregressive(rng, 0.8, 600, 8), autoregressive(rng, 0.8, 600), vcov="HAC")
    return accepts_zero(fit.test(af.Constraints(np.eye(8), np.zeros(8))).p_value)


@study(100)
def one_treated_cluster(rng):
    cluster = np.arange(200) // 10
    y = rng.normal(size=20)[cluster] + rng.normal(size=200)
    return accepts_zero(af.fit(1.0 * (cluster == 0), y, clusters=cluster).coefficients([0]).p_value)


@study(40)
def one_treated_state(rng):
    state, year = np.divmod(np.arange(40 * 130), 130)
    y = autoregressive(rng, 0.5, 130, 40).T.ravel()
    data = pd.DataFrame({"y": y, "law": 1.0 * (state == 0) * (year > 65), "state": state, "year": year})
    return accepts_zero(af.fit("y ~ law | state + year", data, clusters="state").coefficients().p_value)


@study(400)
def rare_events_in_clusters(rng):
    x, y = 1.0 * (np.arange(1000) % 20 == 0), 1.0 * (rng.random(1000) < 0.03)
    return accepts_zero(af.fit(x, y, clusters=np.arange(1000) // 5).coefficients([0]).p_value)


@study(300)
def skewed_noise(rng):
    X = 1.0 * (rng.random((400, 10)) < 0.03)
    found = af.fit(X, rng.lognormal(size=400), vcov="saddlepoint").coefficients(range(10))
    return accepts_zero(found.p_value) | {"length": length(found)}


def many_equations(n, q, imposed):
    @study(500)
    def draw(rng):
        X, zero = rng.normal(size=(n, q)), af.Constraints(np.eye(q), np.zeros(q))
        y = rng.normal(size=n) * (0.5 + 0.5 * np.abs(X[:, 0]))
        test = af.fit(X, y, zero, vcov="HC1").compatibility if imposed else af.fit(X, y, vcov="HC1").test(zero)
        return accepts_zero(test.p_value)

    return draw


# The choice of a method


def logistic(n, p, intercept, signals, size, runs):
    beta = size * (np.arange(p) < signals) * (-1.0) ** np.arange(p)

    @study(runs)
    def draw(rng):
        X = rng.normal(size=(n, p))
        y = 1.0 * (rng.random(n) < expit(intercept + X @ beta))
        fit = af.fit(X, y, family="binomial")
        found = [fit.coefficients(range(signals), level=level) for level in LEVELS]
        errors = {"squared error": (found[1].estimate - beta[:signals]) ** 2, "length": length(found[1])}
        return {f"{each.level:.0%}": covers(each, beta[:signals]) for each in found} | errors

    return draw


@study(30)
def a_dummy_for_every_group(rng):
    group = np.arange(60) % 3
    fit = af.fit(1.0 * (group[:, None] == np.arange(3)), group + rng.normal(size=60))
    return {"by least squares": fit.method == "least-squares", "95%": covers(fit.linear("x2 - x0"), 2)}


# Other studies


def protected_lengths(error):
    """The prior N(0, 1) is right if `error` is zero, and otherwise off by so many standard errors."""

    @study(1)
    def draw(rng):
        ones = np.ones(4000)
        x, prior = error + np.sqrt(2) * rng.normal(size=4000), Prior(ones, 0 * ones)
        plain = [Inference.of(["x"] * 4000, x, ones, np.inf, level) for level in LEVELS]
        return {f"length at {each.level:.0%}": length(protect(each, prior, np.inf)) / length(each) for each in plain}

    return draw


def stated(values, std_error):
    return af.Constraints(np.eye(len(values)), values, covariance=std_error**2 * np.eye(len(values)))


@study(300)
def a_study_of_other_effects(rng):
    X, beta = rng.normal(size=(100, 5)), np.full(5, 0.3)
    other = stated(beta + 0.8 * (np.arange(5) == 0), 0.01)
    return {"95%": covers(af.fit(X, X @ beta + rng.normal(size=100), other).coefficients([0]), beta[0])}


@study(200)
def two_studies_at_odds(rng):
    X = rng.normal(size=(100, 1))
    studies = [stated([shift + 0.01 * rng.normal()], 0.01) for shift in (0, 0.15)]
    return {"95%": covers(af.fit(X, rng.normal(size=100), studies).coefficients([0]), 0)}


def marginal(rows, beta, n_outside, *, noise=1.0, digits=12):
    """`rows(rng, n)` draws the columns. The outside study's own noise has this standard deviation."""

    @study(300)
    def draw(rng):
        X, outside = rows(rng, 300), rows(rng, 5000)
        if n_outside > 5000:  # Its z-scores are drawn from their normal law, since the rows would be too many.
            r = rows.covariance @ beta / np.sqrt(rows.covariance.diagonal() * (beta @ rows.covariance @ beta + 1))
            r = rng.multivariate_normal(r, np.corrcoef(outside.T) / n_outside)
        else:
            r = np.corrcoef(outside.T, outside @ beta + noise * rng.normal(size=5000))[-1, :-1]
        z = np.array([float(f"{each:.{digits}g}") for each in r * np.sqrt(n_outside / (1 - r**2))])
        y = X @ beta + rng.normal(size=300)
        fit = af.fit(X, y, af.Constraints.from_marginal(z, n_outside, X, y))
        # Columns that are identical in these rows have no coefficients of their own, so Cov(X, y) is asked for.
        found, truth = fit.pooled.linear(np.cov(X.T)), np.cov(X.T) @ beta
        return {
            "pooled 95%": covers(found, truth),
            "length": length(found) / length(found.alone),
            "used": fit.constraints_used,
        }

    return draw


class Markov:
    """Columns of 0 and 1, each a copy of the last but for a share of the rows, as linked variants are."""

    def __init__(self, p, changed):
        self.p, self.changed = p, changed
        self.covariance = (1 - 2 * changed) ** np.abs(np.subtract.outer(np.arange(p), np.arange(p))) / 4

    def __call__(self, rng, n):
        return np.cumsum(rng.random((n, self.p)) < np.append(0.5, np.full(self.p - 1, self.changed)), axis=1) % 2.0


EFFECTS = np.array([0.5, 0, 0, 0, 0, 0.3])


@study(200)
def a_reference_of_few_more_rows(rng):
    X, beta = rng.normal(size=(64, 60)), np.full(60, 0.05)
    traits = X @ (beta[:, None] + 0.05 * rng.normal(size=(60, 3))) + 0.3 * rng.normal(size=(64, 3))
    found = af.Constraints.from_reference(X, traits, X @ beta + rng.normal(size=64))
    return {"95%": np.abs(found.A @ beta - found.c) < 1.96 * np.sqrt(found.covariance.diagonal())}


@study(200)
def masked_scores(rng):
    beta = rng.normal(size=30)
    weights = beta + rng.normal(size=30)  # The score explains half of what the columns do.
    found = af.Constraints.from_scores(weights, np.eye(30), [weights @ beta]).masked()
    return {"95%": np.abs(found.A @ beta - found.c) < 1.96 * np.sqrt(found.covariance.diagonal())}


SHORT, TINY = series(100, 0.9, 500), logistic(40, 5, -0.5, 3, 1.0, 400)
TWINS, HUGE = marginal(Markov(6, 0.002), EFFECTS, 5000), marginal(Markov(6, 0.002), EFFECTS, 10**7, digits=3)

SWITCHES = [
    Switch("variance.serial._FIXED_B", np.inf, series(200, 0.3, 500, lags=60)),
    Switch("variance.serial._QUANTILE_SLOPE", np.inf, series(300, 0.7, 500, lags=4)),
    Switch("variance.serial._SHORT", np.inf, series(600, 0.8, 500)),
    Switch("variance.serial._SHORT", 0, SHORT),
    Switch("variance.autoregressive._QUANTILES", (0.499, 0.5), series(100, 0.9, 400)),
    Switch("variance.serial._COMPARED_AT", 0.6, SHORT),
    Switch("variance.serial._EQUATION_COST", 0, eight_slopes_in_time),
    Switch("variance.clustered._MOST_FITTED_EXACTLY", 1.0, one_treated_cluster),
    Switch("variance.absorbed._DOMINANT", np.inf, one_treated_state),
    Switch("variance.clustered._MOST_KURTOSIS", np.inf, rare_events_in_clusters),
    Switch("variance.tails.LEAST_SADDLEPOINT_Z", 0.0, skewed_noise),
    Switch("kernels.saddlepoint._NEGLIGIBLE", 0.0, skewed_noise),
    Switch("inference.joint.ROWS_FOR_EACH_EQUATION", 0, many_equations(100, 20, imposed=False)),
    Switch("inference.joint._CAUTIOUS_ROWS", 10, many_equations(200, 20, imposed=True)),
    Switch("estimators.events._EVENTS_FOR_EACH_TERM", 0, logistic(200, 70, 0, 4, 1.0, 60)),
    Switch("estimators.events._FEW_TERMS", 0, logistic(150, 25, -2, 25, 0.6, 60)),
    Switch("model.choice._EVENTS_WITHOUT_PENALTY", 0, TINY),
    Switch("model.choice._MOST_BIAS", np.inf, logistic(600, 40, 0, 4, 1.5, 100)),
    Switch("model.choice._HANDFUL", 0, logistic(100, 8, -2.7, 2, 0.7, 300)),
    Switch("model.choice._PSEUDO_EVENTS", 0.0, logistic(200, 15, -3.7, 1, 1.5, 400)),
    Switch("model.choice._DUMMY_TRAPS", 0, a_dummy_for_every_group),
    Switch("inference.protected._STEEPNESS", 3.51, protected_lengths(0)),
    Switch("inference.protected._STEEPNESS", 5.78, protected_lengths(0)),
    Switch("inference.protected._LEAST_SHARE", 1e-12, protected_lengths(0)),
    Switch("inference.protected._LEAST_SHARE", 1e-12, protected_lengths(6)),
    Switch("evidence.verdict.CONFLICT", 0.0, a_study_of_other_effects),
    Switch("evidence.verdict._GROSS", 1e-300, two_studies_at_odds),
    Switch("constraints.marginal._SCALE_ERROR", 0.0, marginal(Markov(6, 0.1), EFFECTS, 5000, noise=1.3)),
    Switch("constraints.marginal._RARE_DIFFERENCES", 0, TWINS),
    Switch("constraints.marginal._ROUNDING", 0.0, HUGE),
    Switch("constraints.marginal._RIDGE", 1e-9, TWINS),
    Switch("constraints.reference._FEWEST_DEGREES", 1, a_reference_of_few_more_rows),
    Switch("constraints.masked_scores._ALL_EFFECTS", 1, masked_scores),
]
