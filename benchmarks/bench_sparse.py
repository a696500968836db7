"""Intervals with more coefficients than rows, beside hidimstat, EconML, SIHR's stored time, celer and XᵀX."""

import tracemalloc
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits
from timing import Result, best_time

import affinfer as af
from affinfer.estimators.penalised.selection import quantile_level
from affinfer.studies.sparse_designs import CONTROL_ARM, DESIGNS, dense_loading, effects

SIHR_SECONDS = 1.5
"""One loading at n = 200, p = 500, by SIHR 2.1.0 in R on one thread of another machine."""


def _data(n, p):
    rng = np.random.default_rng(0)
    X, y = replace(DESIGNS["slides"], n=n, beta=effects(0.4 * np.arange(1, 11), p=p)).draw(rng)
    return X, y, dense_loading(rng, p)


def _every_coefficient(n, p) -> Iterator[Result]:
    from econml.sklearn_extensions.linear_model import DebiasedLasso
    from hidimstat import DesparsifiedLasso

    X, y, _ = _data(n, p)  # hidimstat's memory grows as p³: never give it many more columns.
    ours, work = best_time(lambda: af.fit(X, y).coefficients()), f"Every interval, n = {n}, p = {p}"
    with warnings.catch_warnings(action="ignore"):
        yield Result(work, "hidimstat", ours, best_time(lambda: DesparsifiedLasso().fit_importance(X, y), 2, False), 30)
        yield Result(work, "EconML", ours, best_time(lambda: DebiasedLasso().fit(X, y), 1, False), 500)


def _against_gram() -> Iterator[Result]:
    def work():
        return af.fit(X, y).coefficients()

    for n, p in ((500, 2000), (440, 2300)):
        X, y, _ = _data(n, p)
        product = best_time(lambda X=X: X.T @ X)
        yield Result(f"Every interval, n = {n}, p = {p:,}", "XᵀX", best_time(work), product, 1 / 8)
    X, y, _ = _data(500, 5000)
    seconds = []
    for threads in (2, 1):
        with threadpool_limits(threads):
            seconds.append(best_time(work, 3))
    yield Result("Every interval on two threads, n = 500, p = 5,000", "one thread", *seconds, 1.7)


def _one_loading() -> Iterator[Result]:
    from celer import Lasso

    X, y, eta = _data(200, 500)

    def work():
        return af.fit(X, y).linear(eta)

    yield Result("One dense loading, n = 200, p = 500", "SIHR (stored time)", best_time(work, 20), SIHR_SECONDS, 200)
    X, y, eta = _data(1000, 50_000)
    X = np.asfortranarray(X)  # The layout that celer needs, so that it is not timed making a copy.
    tracemalloc.start()
    work()
    memory = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    penalty = quantile_level(50_000) * X[:, :100].std() / np.sqrt(1000)
    peer = best_time(lambda: Lasso(alpha=penalty).fit(X, y), 3)
    name, remark = "One dense loading, n = 1,000, p = 50,000", f"peak memory {memory:.2f} × X in all"
    yield Result(name, "one celer lasso", best_time(work, 3), peer, 1 / 2, remark)


def _treatment_effects() -> Iterator[Result]:
    rng = np.random.default_rng(0)
    arms = [af.fit(*arm.draw(rng)) for arm in (DESIGNS["slides"], CONTROL_ARM)]
    people = CONTROL_ARM.rows(rng, 1000, 500)
    seconds = best_time(lambda: af.treatment_effect(*arms, people))
    yield Result("1,000 people's treatment effects, n = 200, p = 500", "1 ms a person", seconds, 1.0, 1)


def run() -> Iterator[Result]:
    for part in (_against_gram, _one_loading, _treatment_effects):
        yield from part()
    for n, p in ((200, 500), (230, 430)):
        yield from _every_coefficient(n, p)
