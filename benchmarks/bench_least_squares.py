"""Least squares against statsmodels, pyfixest and one product XᵀX."""

import tracemalloc
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from timing import Result, best_time

import affinfer as af


def sample(n: int, p: int):
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    return X, X @ rng.standard_normal(p) / np.sqrt(p) + rng.standard_normal(n)


def constrained(n: int, p: int, q: int, goal: float, vcov: str) -> Result:
    X, y = sample(n, p)
    A, c = np.random.default_rng(q).standard_normal((q, p)), np.zeros(q)
    repeats = 2 if n > 1000 else 100
    ours = best_time(lambda: af.fit(X, y, af.Constraints(A, c), intercept=False, vcov=vcov).coefficients(), 3 * repeats)
    theirs = best_time(lambda: sm.GLM(y, X).fit_constrained((A, c)).bse, repeats, warm_up=False)
    return Result(f"Constrained fit, {vcov} errors, n={n:,} p={p:,} q={q}", "GLM.fit_constrained", ours, theirs, goal)


def tall(n: int, p: int, vcov: str) -> Result:
    X, y = sample(n, p)
    tracemalloc.start()
    af.fit(X, y, vcov=vcov).coefficients()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ours, product = best_time(lambda: af.fit(X, y, vcov=vcov).coefficients()), best_time(lambda: X.T @ X)
    remark = f"extra memory {peak / X.nbytes:.2f} of X"
    return Result(f"Least squares, {vcov} errors, n={n:,} p={p}", "one XᵀX", ours, product, 1 / 3, remark)


def clustered(n: int, p: int, n_clusters: int) -> Result:
    X, y = sample(n, p)
    groups, with_ones = np.random.default_rng(0).integers(0, n_clusters, n), sm.add_constant(X)
    ours = best_time(lambda: af.fit(X, y, clusters=groups).coefficients())
    theirs = best_time(lambda: sm.OLS(y, with_ones).fit(cov_type="cluster", cov_kwds={"groups": groups}).bse, 3)
    return Result(f"CR2 over {n_clusters:,} clusters, n={n:,} p={p}", "statsmodels, plain clusters", ours, theirs, 2)


def workers_and_firms(n: int, hard: bool) -> pd.DataFrame:
    """Each worker has ten years, at random firms; or if `hard`, at one that changes one year in ten to a neighbour."""
    rng, workers, firms = np.random.default_rng(n), n // 10, n // 200
    worker, firm = np.arange(n) // 10, rng.integers(0, firms, n)
    if hard:
        moves = (rng.random((workers, 10)) < 0.1) * np.rint(3 * rng.standard_t(2, (workers, 10))).astype(int)
        firm = (firm[::10, None] + moves.cumsum(axis=1)).ravel() % firms
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm]
    X = rng.normal(size=(n, 5)) + effects[:, None]
    outcomes = {"y": X.sum(axis=1) + effects + rng.normal(size=n), "count": rng.poisson(np.exp(X[:, 0] / 4))}
    return pd.DataFrame(X).add_prefix("x").assign(worker=worker, firm=firm, **outcomes)


def fixed_effects(n: int, hard: bool, family: str = "gaussian", goal: float = 3) -> Result:
    data, linear = workers_and_firms(n, hard), family == "gaussian"
    text = f"{'y' if linear else 'count'} ~ x0 + x1 + x2 + x3 + x4 | worker + firm"
    # On the hard design pyfixest's default takes minutes, so it is given the solver that it offers for those.
    options = {"vcov": {"CRV1": "worker"}} | ({"demeaner": pyfixest.LsmrDemeaner()} if hard else {})
    ours = best_time(lambda: af.fit(text, data, clusters="worker", family=family).coefficients(), 3)
    with warnings.catch_warnings(action="ignore"):
        theirs = best_time(lambda: (pyfixest.feols if linear else pyfixest.fepois)(text, data, **options).se(), 2)
    work = f"{'Least squares' if linear else 'Poisson'} with workers' and firms' effects, clustered, n={n:,}"
    return Result(work, "pyfixest" + ", LSMR" * hard, ours, theirs, goal, "few workers move" * hard)


def formula(n: int, p: int) -> Result:
    X, y = sample(n, p)
    data = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(y=y, g=np.arange(n) % 12)
        .astype({"g": str})
        .assign(g=lambda d: "g" + d.g)
    )
    text = "y ~ g*x0 + " + " + ".join(data.columns[1:p])
    ours = best_time(lambda: af.fit(text, data).coefficients(), 3)
    theirs = best_time(lambda: smf.ols(text, data).fit().bse, 2, warm_up=False)
    return Result(f"Formula with categories, n={n:,} p={p}", "statsmodels ols", ours, theirs, 2)


def run() -> Iterator[Result]:
    for vcov, goal in (("auto", 5), ("classical", 8)):
        yield constrained(3280, 1080, 10, 20, vcov)
        yield constrained(200, 100, 50, goal, vcov)
    yield tall(1_000_000, 50, "classical")
    yield clustered(50_000, 50, 2500)
    yield formula(50_000, 20)
    yield fixed_effects(1_000_000, hard=False)
    yield fixed_effects(1_000_000, hard=True)
    yield fixed_effects(300_000, hard=False, family="poisson", goal=2)
