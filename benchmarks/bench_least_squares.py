"""Least squares against statsmodels and against one product XᵀX."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse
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
    repeats = 3 if n > 1000 else 50
    ours = best_time(lambda: af.fit(X, y, af.Constraints(A, c), intercept=False, vcov=vcov).coefficients(), repeats)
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


def robust(n: int, p: int) -> Iterator[Result]:
    X, y = sample(n, p)
    groups, with_ones = np.random.default_rng(0).integers(0, n // 20, n), sm.add_constant(X)
    for name, ours, theirs in (
        ("HC3", {"vcov": "HC3"}, {"cov_type": "HC3"}),
        ("Clustered", {"clusters": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}),
    ):
        yield Result(
            f"{name} errors, n={n:,} p={p}",
            "statsmodels OLS",
            best_time(lambda ours=ours: af.fit(X, y, **ours).coefficients(), 3),
            best_time(lambda theirs=theirs: sm.OLS(y, with_ones).fit(**theirs).bse, 2, warm_up=False),
            2,
        )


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


def sparse_matrix(n: int, p: int) -> Result:
    X = scipy.sparse.random_array((n, p), density=0.02, format="csr", rng=0)
    y = np.random.default_rng(0).standard_normal(n)
    ours = best_time(lambda: af.fit(X, y).coefficients(), 3)
    theirs = best_time(lambda: sm.OLS(y, sm.add_constant(X.toarray())).fit().bse, 1, warm_up=False)
    return Result(f"Sparse matrix, 2% filled, n={n:,} p={p}", "statsmodels OLS, dense", ours, theirs, 2)


def run() -> Iterator[Result]:
    for vcov in ("classical", "auto"):
        for size in ((3280, 1080, 10, 20), (2900, 950, 14, 20), (200, 100, 50, 8), (230, 90, 40, 8)):
            yield constrained(*size, vcov)
        yield tall(1_000_000, 50, vcov)
        yield tall(800_000, 64, vcov)
    for n in (50_000, 500_000):
        yield from robust(n, 50)
        yield formula(n, 20)
    yield formula(4000, 400)
    for n in (10_000, 100_000):
        yield sparse_matrix(n, 300)
