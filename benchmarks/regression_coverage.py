"""Coverage of the default 95% intervals for time series, panels, counts, inequalities and published regressions.

    python benchmarks/regression_coverage.py [STUDY ...] [--runs N] [--seed S]

`published` reads real data from ../shared/data.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import affinfer as af

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def covers(found, truth):
    return (found.conf_low <= truth) & (truth <= found.conf_high)


def length(found):
    return found.conf_high - found.conf_low


def show(label, draw, runs):
    means = np.mean([np.hstack(draw()) for _ in range(runs)], axis=0)
    print(f"{label:<34}", *(f"{value:.3f}" for value in means), flush=True)


def autoregressive(rng, rho, *shape):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(200 + shape[0], *shape[1:])), axis=0)[200:]


def serial(rng, runs):
    print("The regressors and the noise share an autocorrelation. Default: intercept, slope, a test of three slopes;")
    print("then the slope with 0.75·T^⅓ lags and the normal quantile; and the default's length against that.")
    for times, rho in product((100, 500), (0, 0.5, 0.7, 0.9)):

        def draw(times=times, rho=rho):
            X, y = autoregressive(rng, rho, times, 3), autoregressive(rng, rho, times)
            fit = af.fit(X, y, vcov="HAC")
            usual = af.fit(X, y, vcov="HAC", lags=int(0.75 * times ** (1 / 3))).coefficients([0])
            own, joint = fit.coefficients(), fit.test("x0 = x1 = x2 = 0").p_value > 0.05
            return covers(own, 0)[:2], joint, np.abs(usual.statistic) < 1.96, length(own)[1] / 3.92 / usual.std_error

        show(f"T = {times}, rho = {rho}", draw, runs)
    other_noise = {
        "0.9 under white noise": lambda: autoregressive(rng, 0.9, 100) + rng.normal(size=100),
        "second order, 1.3 and -0.5": lambda: lfilter([1], [1, -1.3, 0.5], rng.normal(size=300))[200:],
    }
    for name, noise in other_noise.items():

        def misspecified(noise=noise):
            return [covers(af.fit(autoregressive(rng, 0.9, 100), noise(), vcov="HAC").coefficients(), 0)]

        show(f"T = 100, {name}", misspecified, runs)
    for times in (20, 50):

        def panel(times=times):
            x, y = ((autoregressive(rng, 0.5, times, 1) + rng.normal(size=(times, 30))).ravel() for _ in range(2))
            return [covers(af.fit(x, y, vcov="HAC", time=np.arange(30 * times) // 30).coefficients([0]), 0)]

        show(f"panel of 30, T = {times}, rho = 0.5", panel, runs)


def two_way(rng, runs):
    print("The slope's coverage by default and under HC1, and the ratio of their lengths.")
    for (firms, years), shocks in product(((50, 10), (20, 20)), ((0, 0), (1, 0), (1, 1))):
        firm, year = np.divmod(np.arange(firms * years), years)

        def draw(firm=firm, year=year, shocks=shocks):
            x, y = (
                sum(s * rng.normal(size=50)[g] for s, g in zip(shocks, (firm, year), strict=True))
                + rng.normal(size=len(firm))
                for _ in "xy"
            )
            own, usual = (af.fit(x, y, clusters=[firm, year], vcov=v).coefficients([0]) for v in ("auto", "HC1"))
            return covers(own, 0), covers(usual, 0), length(own) / length(usual)

        show(f"{firms} × {years}, shocks {shocks}", draw, runs)


def counts(rng, runs):
    print("Intercept, a normal slope and a group of a fifth, by default; then the slope under the classical variance.")
    truth = np.array([1.0, 0.5, 0.5])
    for kind, n, shape in product(("poisson", "trials"), (50, 200, 1000), (np.inf, 2, 0.5)):

        def draw(kind=kind, n=n, shape=shape):
            X = np.column_stack([rng.normal(size=n), np.arange(n) < n / 5])
            eta, options = truth[0] + X @ truth[1:], {"family": "poisson"}
            if kind == "poisson":
                y = rng.poisson(np.exp(eta) * (1 if shape == np.inf else rng.gamma(shape, 1 / shape, n)))
            else:
                options, p = {"family": "binomial", "trials": rng.integers(5, 40, n)}, expit(eta)
                y = rng.binomial(
                    options["trials"], p if shape == np.inf else rng.beta(4 * shape * p, 4 * shape * (1 - p))
                )
            own, classical = (af.fit(X, y, vcov=vcov, **options).coefficients() for vcov in ("auto", "classical"))
            return covers(own, truth), covers(classical, truth)[1]

        show(f"{kind}, n = {n}, gamma shape {shape}", draw, runs)
    for n in (100, 1000):

        def steep(n=n):
            x = rng.normal(size=n)
            y = rng.poisson(np.exp(2 + x) * rng.exponential(size=n))
            return [covers(af.fit(x, y, family="poisson", vcov=v).coefficients([0]), 1) for v in ("auto", "HC3")]

        show(f"slope of 1, n = {n}: default, HC3", steep, runs)
    for shape in (np.inf, 2):

        def wide(shape=shape):
            X, beta = rng.normal(size=(200, 400)), np.append([0.5, -0.5, 0.4], np.zeros(397))
            y = rng.poisson(np.exp(1 + X @ beta) * (1 if shape == np.inf else rng.gamma(shape, 1 / shape, 200)))
            covered = covers(af.fit(X, y, family="poisson").coefficients(range(13)), beta[:13])
            return covered[:3].mean(), covered[3:].mean()

        show(f"sparse, shape {shape}: signals, nulls", wide, runs // 5)

    def wide_panel():
        firm, beta = np.arange(300) // 5, np.append([0.5, -0.5, 0.4], np.zeros(397))
        level = 0.7 * rng.normal(size=60)[firm]
        X = rng.normal(size=(300, 400)) + 0.7 * level[:, None]
        y = rng.poisson(np.exp(1 + level + X @ beta) * rng.gamma(2, 1 / 2, 300))
        data = pd.DataFrame(X).add_prefix("x").assign(y=y, firm=firm)
        covered = covers(af.fit("y ~ . | firm", data, family="poisson").coefficients(range(13)), beta[:13])
        return covered[:3].mean(), covered[3:].mean()

    show("the same, with 60 firms' effects", wide_panel, runs // 5)


def inequalities(rng, runs):
    print("x0 >= 0 and x1 <= x2 <= x3, each holding by so many standard errors. Coverage of x0, x2 and x3 - x2;")
    print("their lengths against the unrestricted ones; and how often the constraints are rejected.")
    text, asked = "x0 >= 0; x1 <= x2 <= x3", ["x0", "x2", "x3 - x2"]
    for family, slack in product(("gaussian", "binomial"), (0, 0.5, 1, 2, 4)):

        def draw(family=family, slack=slack):
            n, error = (60, 0.16) if family == "gaussian" else (200, 0.18)
            X = rng.normal(size=(n, 4)) + 0.7 * rng.normal(size=(n, 1))
            beta = slack * error * np.array([1, -1.4, 0, 1.4])
            noise = rng.normal(size=n) * (0.5 + 0.5 * np.abs(X[:, 0]))
            y = X @ beta + noise if family == "gaussian" else rng.random(n) < expit(X @ beta)
            fit = af.fit(X, y, text, family=family)
            own, free = fit.linear(asked), fit.unconstrained.linear(asked)
            truth = np.array([beta[0], beta[2], beta[3] - beta[2]])
            return covers(own, truth), length(own) / length(free), fit.compatibility.p_value < 0.05

        show(f"{family}, slack {slack}", draw, runs)


def published(rng, runs):
    print(
        "Each data set is the population, from which both studies are drawn. Mean and least coverage over the slopes,"
    )
    print("protected and then pooled; the published slopes' pooled squared error and protected length against alone;")
    print("and the coverage of those slopes if they are naively taken as constraints.")
    studies = {
        "CD4 count": ("treatment/actg175.csv", "cd420", "cd40 age wtkg", "cd80 karnof str2 treat", "gaussian", 200),
        "production": ("regression/produc.csv", "gsp", "pc unemp", "pcap emp", "gaussian", 100),
        "earnings": ("treatment/nsw.csv", "re78", "age educ", "black marr nodegree treat", "gaussian", 200),
        "labour force": ("regression/mroz.csv", "inlf", "educ age kidslt6", "exper nwifeinc", "binomial", 250),
        "401(k)": ("regression/pension.csv", "e401", "inc age marr", "educ db pira hown", "binomial", 400),
    }
    for name, (path, outcome, some, others, family, n) in studies.items():
        data, some, columns = pd.read_csv(DATA / path), some.split(), f"{some} {others}".split()
        data = np.log(data[[outcome, *columns]]) if name == "production" else data
        X, y = data[columns].to_numpy(float), data[outcome].to_numpy(float)
        truth, k = af.fit(X, y, family=family).coef, len(some)

        def draw(X=X, y=y, truth=truth, k=k, family=family, n=n):
            own, other = rng.integers(len(y), size=n), rng.integers(len(y), size=20 * n)
            paper = af.fit(X[other, :k], y[other], family=family).coefficients(range(k))
            numbers = (dict(zip(paper.terms, values, strict=True)) for values in (paper.estimate, paper.std_error))
            fit = af.fit(X[own], y[own], af.Constraints.from_published(*numbers, X[own], y[own]), family=family)
            found = fit.coefficients(range(len(truth)))
            naive = af.Constraints(np.eye(k), paper.estimate, paper.terms, covariance=np.diag(paper.std_error**2))
            naive = af.fit(X[own], y[own], naive, family=family, on_conflict="ignore").coefficients(range(k))
            errors = [(each.estimate - truth)[:k] ** 2 for each in (found.pooled, found.alone)]
            shorter = np.mean(length(found)[:k] / length(found.alone)[:k])
            return covers(found, truth), covers(found.pooled, truth), *errors, shorter, covers(naive, truth[:k]).mean()

        own, pooled, error, alone, shorter, naive = (
            np.mean(each, axis=0) for each in zip(*(draw() for _ in range(runs)), strict=True)
        )
        figures = (own.mean(), own.min(), pooled.mean(), pooled.min(), np.mean(error / alone), shorter, naive)
        print(f"{f'{name}, {family}, n = {n}':<34}", *(f"{value:.3f}" for value in figures), flush=True)


def wide_published(rng, runs):
    print("Two published terms among 300, in 150 rows. Coverage, protected and pooled; squared error against alone.")
    sigma = 0.5 ** np.abs(np.arange(300)[:, None] - np.arange(300))
    root, beta = np.linalg.cholesky(sigma), np.append([1, 0.5, 1, -1], np.zeros(296))
    slopes = np.linalg.solve(sigma[:2, :2], sigma[:2] @ beta)
    covariance = (1 + beta @ sigma @ beta - slopes @ sigma[:2] @ beta) * np.linalg.inv(sigma[:2, :2]) / 3000

    def draw():
        X = rng.normal(size=(150, 300)) @ root.T
        y, paper = X @ beta + rng.normal(size=150), dict(enumerate(rng.multivariate_normal(slopes, covariance)))
        found = af.fit(X, y, af.Constraints.from_published(paper, None, X, y, covariance=covariance)).coefficients(
            [0, 1]
        )
        errors = (np.mean((each.estimate - beta[:2]) ** 2) for each in (found.pooled, found.alone))
        return covers(found, beta[:2]).mean(), covers(found.pooled, beta[:2]).mean(), *errors

    protected, pooled, error, alone = np.mean([draw() for _ in range(runs // 2)], axis=0)
    print(f"{protected:.3f} {pooled:.3f} {error / alone:.3f}")


STUDIES = {
    "serial": serial,
    "two-way": two_way,
    "counts": counts,
    "inequalities": inequalities,
    "published": published,
    "wide-published": wide_published,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for study in given.studies:
        STUDIES[study](np.random.default_rng(given.seed), given.runs)
