"""Intervals with more coefficients than rows, beside hidimstat, celer and XᵀX."""

import tracemalloc
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from timing import Result, best_time, on_threads

import affinfer as af
from affinfer.estimators.sparse.selection import quantile_level
from affinfer.studies.sparse_designs import DESIGNS, dense_loading, effects


def _data(n, p):
    rng = np.random.default_rng(0)
    X, y = replace(DESIGNS["slides"], n=n, beta=effects(0.4 * np.arange(1, 11), p=p)).draw(rng)
    return X, y, dense_loading(rng, p)


def _intervals(*data):
    return af.fit(*data).coefficients()


def _every_coefficient() -> Iterator[Result]:
    from hidimstat import DesparsifiedLasso

    X, y, _ = _data(200, 500)  # hidimstat's memory grows as p³: never give it many more columns.
    with warnings.catch_warnings(action="ignore"):
        peer = best_time(lambda: DesparsifiedLasso().fit_importance(X, y), 2, False)
    yield Result("Every interval, n = 200, p = 500", "hidimstat", best_time(partial(_intervals, X, y)), peer, 30)
    X, y, _ = _data(500, 2000)
    ours, product = best_time(partial(_intervals, X, y)), best_time(partial(np.matmul, X.T, X))
    yield Result("Every interval, n = 500, p = 2,000", "XᵀX", ours, product, 1 / 8)
    yield on_threads("Every interval, n = 1,000, p = 6,000", partial(_intervals, *_data(1000, 6000)[:2]))


def _constrained(n: int, p: int, q: int) -> Result:
    X, y, _ = _data(n, p)
    A = np.random.default_rng(q).normal(size=(q, p))
    constraints = af.Constraints(A, A @ effects(0.4 * np.arange(1, 11), p=p))
    ours, free = best_time(partial(_intervals, X, y, constraints)), best_time(partial(_intervals, X, y))
    return Result(
        f"Every interval under {q} dense constraints, n = {n:,}, p = {p:,}", "without them", ours, free, 1 / 2
    )


def _one_loading() -> Result:
    from celer import Lasso

    def work():
        return af.fit(X, y).linear(eta)

    X, y, eta = _data(1000, 50_000)
    X = np.asfortranarray(X)  # The layout that celer needs, so that it is not timed making a copy.
    tracemalloc.start()
    work()
    memory = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    penalty = quantile_level(50_000) * X[:, :100].std() / np.sqrt(1000)
    peer = best_time(lambda: Lasso(alpha=penalty).fit(X, y), 3)
    name, remark = "One dense loading, n = 1,000, p = 50,000", f"peak memory {memory:.2f} × X in all"
    return Result(name, "one celer lasso", best_time(work, 3), peer, 1 / 2, remark)


def run() -> Iterator[Result]:
    yield from _every_coefficient()
    yield _constrained(1000, 3000, 10)
    yield _one_loading()
