"""The command as a whole process, the table reader and the plot."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Result, best_time

from affinfer.display.plots import interval_plot, png
from affinfer.inference.intervals import Inference
from affinfer.inputs.tables import read_table

FORMULA, CONSTRAINT = "y ~ x0 + x1 + x2 + x3", "x1 + x2 + x3 = 1"
STATSMODELS = f"""
import sys
import pandas as pd
import statsmodels.formula.api as smf
print(smf.glm({FORMULA!r}, pd.read_csv(sys.argv[1])).fit_constrained({CONSTRAINT!r}).summary())
"""


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        yield from _processes(Path(name))
        yield from _reading(Path(name))
    yield _plot()


def _table(path: Path, n: int, p: int) -> Path:
    names = ",".join(["y", *(f"x{j}" for j in range(p - 1))])
    np.savetxt(path, np.random.default_rng(0).normal(size=(n, p)), "%.15g", ",", header=names, comments="")
    return path


def _processes(folder: Path) -> Iterator[Result]:
    table = str(_table(folder / "small.csv", 150, 5))
    # Both sides get cached bytecode, as they have after an ordinary installation.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def seconds(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        return best_time(partial(subprocess.run, command, env=environment, check=True, capture_output=True))

    yield Result(
        "`affinfer fit` on a CSV of 150 rows, whole process",
        "statsmodels script",
        seconds("-m", "affinfer", "fit", table, "--formula", FORMULA, "--constraint", CONSTRAINT),
        seconds("-c", STATSMODELS, table),
        goal=1,
    )
    table = str(_table(folder / "long.csv", 500_000, 20))
    yield Result(
        "The same on 500,000 rows of 20 columns",
        "statsmodels script",
        seconds("-m", "affinfer", "fit", table, "--formula", FORMULA, "--constraint", CONSTRAINT),
        seconds("-c", STATSMODELS, table),
        goal=2,
    )
    yield Result(
        "`affinfer --help`",
        "importing pandas",
        seconds("-m", "affinfer", "--help"),
        seconds("-c", "import pandas"),
        goal=1,
    )


def _reading(folder: Path) -> Iterator[Result]:
    for n, p in ((200_000, 20), (100, 10_000)):
        path = _table(folder / "large.csv", n, p)
        yield Result(
            f"Reading and checking a CSV of {n:,} × {p:,}",
            "pandas.read_csv",
            best_time(partial(read_table, path), 3),
            best_time(partial(pd.read_csv, path), 3),
            remark="pandas does not look for the layout, short rows or totals",
        )


def _plot(n: int = 50_000) -> Result:
    estimate = np.sort(np.random.default_rng(0).normal(size=n))
    inference = Inference.of([f"x{j}" for j in range(n)], estimate, np.full(n, 0.5), np.inf)
    return Result(
        f"The plot of {n:,} intervals, as PNG",
        "Matplotlib's errorbar",
        best_time(lambda: png(partial(interval_plot, inference)), 3),
        best_time(lambda: png(lambda ax: ax.errorbar(np.arange(n), estimate, 1.0, fmt=".")), 2),
    )
