"""How time grows with the job, what a second thread buys, and what the first call costs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from bench_least_squares import sample
from timing import Result, best_time, on_threads

import affinfer as af

Work = Callable[[], object]

FIRST_SPARSE_FIT = """
import numpy as np, affinfer as af
X = np.random.default_rng(0).normal(size=(100, 200))
af.fit(X[:, 1:], X[:, 0]).coefficients()
"""


def growth(folder: Path) -> Iterator[Result]:
    def clustered(n: int) -> Work:
        X, y = sample(n, 20)
        return lambda: af.fit(X, y, vcov="HC3", clusters=np.arange(n) // 10).coefficients()

    def wide_formula(p: int) -> Work:
        return partial(af.fit, "x0 ~ .", pd.DataFrame(sample(100, p)[0]).add_prefix("x"))

    def parquet(n: int) -> Work:
        path = folder / f"parts-{n}"
        dd.from_pandas(pd.DataFrame(sample(n, 50)[0]).add_prefix("x"), chunksize=100_000).to_parquet(path)
        return lambda: af.fit("x0 ~ .", dd.read_parquet(path)).coefficients()

    for name, size, job in (
        ("CR3 errors, p=20, clusters of 10: rows", 20_000, clustered),
        ("`y ~ .` and a sparse fit, n=100: columns", 4000, wide_formula),
        ("A folder of Parquet files, p=50: rows", 200_000, parquet),
    ):
        usual, tenfold = best_time(job(size), 3), best_time(job(10 * size), 2, warm_up=False)
        yield Result(f"{name} = {10 * size:,}", "a tenth of the size", tenfold, usual)


def threads(_: Path) -> Iterator[Result]:
    yield on_threads("Least squares with HC3, n=1,000,000 p=50", partial(af.fit, *sample(1_000_000, 50), vcov="HC3"), 5)


def first_calls(folder: Path) -> Iterator[Result]:
    for name, arguments in (
        ("A sparse fit", ["-c", FIRST_SPARSE_FIT]),
        ("`affinfer demo`", ["-m", "affinfer", "demo"]),
    ):
        environment, seconds = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}, []
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        yield Result(f"{name}, the first time, which compiles", "the second time", *seconds)


def run() -> Iterator[Result]:
    for benchmark in (growth, threads, first_calls):
        with tempfile.TemporaryDirectory() as folder:
            yield from benchmark(Path(folder))
