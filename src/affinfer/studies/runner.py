"""Seeded replications, whose results do not depend on where or in how many pieces they are run."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector, batches
from affinfer.errors import InputError
from affinfer.files import PathLike, refuse_other_kind, write_files
from affinfer.parallel import distribute, one_blas_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from affinfer.constraints.api import Constraints
    from affinfer.genetics.formats.genotypes import Genotypes
    from affinfer.inference.intervals import Inference

S = TypeVar("S")
Measures = Mapping[str, Any]
"""What one replication found: numbers or arrays, by name."""

Draws = dict[str, Matrix]
"""The same, stacked: the first axis is replications."""

Row = Mapping[str, str | float]

_PIECES = 40  # The tasks into which a study is cut, for workers and for the progress bar.
_MARK = "affinfer simulate"  # Written in each figure's metadata, to show that it may be replaced.


@dataclass(frozen=True)
class UserData:
    """What the user supplies."""

    genotypes: "Genotypes"
    constraints: "Constraints | None" = None


@dataclass(frozen=True)
class Run:
    """One run of a study."""

    name: str
    iterations: int
    seed: int = 0
    cohort: UserData | None = None
    """The user's genotypes and constraints, for the studies that need them."""

    def __post_init__(self) -> None:
        if self.iterations < 2:
            raise InputError(f"A study needs at least 2 iterations, not {self.iterations}.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")

    def rng(self) -> np.random.Generator:
        """Return the generator for whatever stays fixed across replications."""
        return np.random.default_rng(self.seed)

    def replicate(self, trial: Callable[[S, np.random.Generator], Measures], settings: Sequence[S]) -> list[Draws]:
        """Run a picklable `trial(setting, rng)` `iterations` times for each setting."""
        size = -(-self.iterations * len(settings) // _PIECES)
        jobs = [(place, i) for i in range(self.iterations) for place in range(len(settings))]
        pieces = [jobs[part] for part in batches(len(jobs), size)]
        done = distribute(partial(_run_piece, trial, settings, self.seed), pieces, self.name, processes=True)
        found = [measures for piece in done for measures in piece]
        return [_stack(found[place :: len(settings)]) for place in range(len(settings))]


def _run_piece(
    trial: Callable[[S, np.random.Generator], Measures],
    settings: Sequence[S],
    seed: int,
    jobs: Sequence[tuple[int, int]],
) -> list[Measures]:
    with one_blas_thread():
        return [
            trial(settings[job[0]], np.random.default_rng(np.random.SeedSequence(seed, spawn_key=job))) for job in jobs
        ]


def _stack(found: Sequence[Measures]) -> Draws:
    return {name: np.array([measures[name] for measures in found], dtype=float) for name in found[0]}


def monte_carlo_error(values: Matrix) -> float:
    """Return the standard error of `values.mean()`, where only the first axis is independent."""
    means = values.reshape(len(values), -1).mean(axis=1)
    return float(means.std(ddof=1) / np.sqrt(len(means)))


def summarised(name: str, values: Matrix) -> Row:
    """Return two columns for a table: the mean of the replications, and its Monte Carlo error."""
    return {name: float(values.mean()), f"{name}_mc_error": monte_carlo_error(values)}


def covers(inference: "Inference", truth: Vector | float) -> Mask:
    return (inference.conf_low <= truth) & (truth <= inference.conf_high)


@dataclass(frozen=True)
class Outcome:
    """What a study found."""

    table: Sequence[Row]
    """Rows with the same keys."""
    draw: Callable[["Figure"], None]
    """Fills an empty figure, which it may resize."""

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.table)
        return text.getvalue()

    def png(self) -> bytes:
        from matplotlib import style
        from matplotlib.figure import Figure

        image = io.BytesIO()
        with style.context(["default", _STYLE]):
            figure = Figure(figsize=(9, 3.6), layout="constrained")
            self.draw(figure)
            figure.savefig(image, format="png", dpi=110, metadata={"Software": _MARK})
        return image.getvalue()

    def write(self, folder: PathLike, name: str) -> list[Path]:
        """Write `name.csv` and `name.png`, both or neither, and return their paths."""
        table, figure = study_paths(folder, name)
        write_files({figure: self.png(), table: self.csv()})
        return [table, figure]


def study_paths(folder: PathLike, name: str) -> tuple[Path, Path]:
    """Return where a study's table and figure go, unless other files are there. The figure vouches for both."""
    table, figure = Path(folder, f"{name}.csv"), Path(folder, f"{name}.png")
    refuse_other_kind(figure if figure.exists() else table, _MARK, "marked as a study's result")
    return table, figure


_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4,
}
