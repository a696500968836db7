"""The command as a whole process, beside a script that does the same with statsmodels."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from timing import Result, best_time

FORMULA, CONSTRAINT = "y ~ x0 + x1 + x2 + x3", "x1 + x2 + x3 = 1"
STATSMODELS = f"""
import sys
import pandas as pd
import statsmodels.formula.api as smf
print(smf.glm({FORMULA!r}, pd.read_csv(sys.argv[1])).fit_constrained({CONSTRAINT!r}).summary())
"""
IMPORTS = "import formulaic, numpy, pandas, pyarrow.csv, scipy.linalg, scipy.special, typer"


def _table(path: Path, n: int, p: int) -> Path:
    names = ",".join(["y", *(f"x{j}" for j in range(p - 1))])
    np.savetxt(path, np.random.default_rng(0).normal(size=(n, p)), "%.15g", ",", header=names, comments="")
    return path


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        # Both sides get cached bytecode, as they have after an ordinary installation.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def seconds(*arguments: object) -> float:
            command = [sys.executable, *map(str, arguments)]
            return best_time(partial(subprocess.run, command, env=environment, check=True, capture_output=True))

        for n, p, goal in ((150, 5, 2), (500_000, 20, 2.5)):
            table = _table(Path(folder, "table.csv"), n, p)
            yield Result(
                f"`affinfer fit` on a CSV of {n:,} × {p}, whole process",
                "statsmodels script",
                seconds("-m", "affinfer", "fit", table, "--formula", FORMULA, "--constraint", CONSTRAINT),
                seconds("-c", STATSMODELS, table),
                goal,
                f"importing the libraries takes {seconds('-c', IMPORTS):.2f} s" if n > 1000 else "",
            )
