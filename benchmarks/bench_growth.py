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
from bench_genetics import write_cohort
from bench_least_squares import sample
from threadpoolctl import threadpool_limits
from timing import Result, best_time

import affinfer as af
from affinfer.genetics.genome.families import families
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.genetics.genome.heritability import moment_estimates
from affinfer.genetics.genome.kinship import GenomicKinship
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.pruning import prune
from affinfer.genetics.genome.scan import scan
from affinfer.reports.content import Report, ReportTable, fit_record
from affinfer.reports.output import write_report
from affinfer.studies import run_study

Work = Callable[[], object]

FIRST_SPARSE_FIT = """
import numpy as np, affinfer as af
X = np.random.default_rng(0).normal(size=(100, 200))
af.fit(X[:, 1:], X[:, 0]).coefficients()
"""


def genotypes(folder: Path, n: int, m: int):
    write_cohort(prefix := folder / f"cohort-{n}-{m}", n, m)
    return af.genetics.open_genotypes(bfile=prefix)


def jobs(folder: Path) -> dict[str, tuple[int, Callable[[int], Work]]]:
    """Return each job's usual size, and a function from a size to the work."""

    def fitted(n: int, p: int, **options):
        X, y = sample(n, p)
        return lambda: af.fit(X, y, **options).coefficients()

    def wide_formula(p: int) -> Work:
        data = pd.DataFrame(sample(100, p)[0]).add_prefix("x")
        return partial(af.fit, "x0 ~ .", data)

    def report(p: int) -> Work:
        fit = af.fit(*sample(100, p))
        content = Report(fit.summary(), fit_record(fit), (ReportTable("coefficients", fit.coefficients()),))
        return partial(write_report, content, folder / "report")

    def traits(count: int) -> Work:
        values = np.random.default_rng(0).standard_normal((2000, count))
        return partial(moment_estimates, genotypes(folder, 2000, 5000), values, values[:, 0], np.empty((2000, 0)))

    def parquet(n: int) -> Work:
        path = folder / f"parts-{n}"
        dd.from_pandas(pd.DataFrame(sample(n, 50)[0]).add_prefix("x"), chunksize=100_000).to_parquet(path)
        return lambda: af.fit("x0 ~ .", dd.read_parquet(path)).coefficients()

    return {
        "Jackknife errors, p=50: rows": (50_000, lambda n: fitted(n, 50, vcov="jackknife")),
        "CR3 errors, p=20, clusters of 10: rows": (
            20_000,
            lambda n: fitted(n, 20, vcov="HC3", clusters=np.arange(n) // 10),
        ),
        "Predictions, p=50: new rows": (50_000, lambda n: partial(af.fit(*sample(500, 50)).predict, sample(n, 50)[0])),
        "`y ~ .` and a sparse fit, n=100: columns": (4000, wide_formula),
        "Every `hits` interval, p=2,000: rows": (100, lambda n: fitted(n, 2000, method="hits")),
        "Tables, plot and page: terms": (1000, report),
        "A folder of Parquet files, p=50: rows": (200_000, parquet),
        "Kinship of 2,000 people: variants": (
            5000,
            lambda m: lambda: GenomicKinship(genotypes(folder, 2000, m)).matrix,
        ),
        "Pruning, 2,000 people: variants": (5000, lambda m: partial(prune, genotypes(folder, 2000, m))),
        "Heritabilities, 2,000 people: traits": (100, traits),
        "Finding families, which compares all pairs: people": (
            5000,
            lambda n: partial(families, Markers.of(genotypes(folder, n, 4000))),
        ),
    }


def growth(folder: Path) -> Iterator[Result]:
    for name, (size, job) in jobs(folder).items():
        usual, tenfold = best_time(job(size), 3), best_time(job(10 * size), 2, warm_up=False)
        yield Result(f"{name} = {10 * size:,}", "a tenth of the size", tenfold, usual)


def threads(folder: Path) -> Iterator[Result]:
    X, y = sample(1_000_000, 50)
    cohort, rng = genotypes(folder, 20_000, 20_000), np.random.default_rng(0)
    rows = GenotypeRows(genotypes(folder, 65_536, 4096), np.zeros((65_536, 0)), np.zeros(65_536))
    works = {
        "Least squares with HC3, n=1,000,000 p=50": lambda: af.fit(X, y, vcov="HC3"),
        "XᵀX of hard calls, n=65,536 p=4,096": rows.variant_gram,
        "Scan of 20,000 people, 20,000 variants, 100 traits": partial(
            scan, cohort, rng.normal(size=(20_000, 100)), rng.normal(size=(20_000, 10)), p_threshold=5e-8
        ),
        "The study `s2`, 1,000 iterations": partial(run_study, "s2"),
    }
    for name, work in works.items():
        seconds = []
        for count in (2, 1):
            with threadpool_limits(count):
                seconds.append(best_time(work, 1 if "study" in name else 5, warm_up=False))
        yield Result(f"Two threads: {name}", "one thread", *seconds, 1.7)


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
