"""The rows of a regression, wherever they live: in memory, in a genotype file or on a cluster."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector, batches
from affinfer.errors import InputError
from affinfer.kernels.moments import Moments
from affinfer.limits import require_memory
from affinfer.parallel import local_map
from affinfer.progress import track

T = TypeVar("T")

TALL = 8
"""A block in memory has at least this many rows for each column, or else all the rows."""


@dataclass(frozen=True)
class Block:
    """Some rows: finite, with positive weights and no intercept column. Never write to these arrays."""

    X: Matrix
    y: Vector
    weights: Vector | None = None
    clusters: Indices | None = None
    """An integer for each row's cluster, which means the same in every block."""
    offset: Vector | None = None
    """A part of the linear predictor that is known."""

    def take(self, rows: Indices | slice) -> "Block":
        parts: list[Any] = [None if part is None else part[rows] for part in vars(self).values()]
        return Block(*parts)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        return cls(*joined_fields(blocks))


def joined_fields(records: Sequence[object]) -> list[Any]:
    """Return each field of these dataclasses with their rows end to end, or None for a field that they lack."""
    fields = zip(*(vars(record).values() for record in records), strict=True)
    return [None if each[0] is None else np.concatenate(each) for each in fields]


class Rows(ABC):
    """A source of n rows and p columns. A new source needs only `reduce`."""

    n: int
    p: int
    clustered: bool = False

    @abstractmethod
    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each block, and merge the summaries in row order. Both functions must pickle."""

    @functools.cached_property
    def moments(self) -> Moments:
        return self.reduce(_moments, Moments.merge)

    def whole(self) -> Block:
        """Return all the rows at once, for the methods that cannot work from summaries."""
        self._require_memory()
        blocks = self.reduce(_listed, list.__add__)
        return Block.joined(blocks)

    def require_unchanged(self) -> None:
        """Refuse to go on if an estimator may hold rows from `whole` that their owner has changed since."""
        return

    def fitting(self) -> AbstractContextManager[None]:
        """Return a context within which the rows are being fitted, and so need no watching for changes."""
        return nullcontext()

    def constants(self) -> Vector:
        """Return the value of each column of [X, y] that never varies, and NaN for the others."""
        return constant_values(*self.reduce(extremes, merge_extremes))

    def select(self, columns: Indices) -> "Rows":
        """Return a view of these columns."""
        return _Selection(self, columns)

    def _require_memory(self) -> None:
        require_memory(
            16 * self.n * self.p,
            f"Holding {self.n:,} rows of {self.p:,} columns",
            "Use fewer columns, or least squares, which reads the rows in blocks.",
        )


class ArrayRows(Rows):
    """Rows in memory. X may be of any real type, or a SciPy CSR matrix: blocks are made dense as needed.

    A `borrowed` X is the user's own array, and not a copy. So each reading checks that it has not been changed.
    """

    def __init__(self, data: Block, *, threads: bool = True, borrowed: bool = False) -> None:
        self.data, self.threads, self.borrowed = data, threads, borrowed
        self.n, self.p = data.X.shape
        self.clustered = data.clusters is not None
        self._checksums: dict[int, int] = {}
        self._lent = self._fitting = False

    def _parts(self) -> list[slice]:
        # Narrow blocks stay in cache; wide ones are tall enough to dwarf the merging of p × p summaries.
        height = max(2**18 // (self.p + 1), TALL * self.p)
        return batches(max(self.n, 1), height)

    @contextmanager
    def fitting(self) -> Iterator[None]:
        self._fitting = True
        try:
            yield
        finally:
            self._fitting = False

    def _read(self, part: slice) -> Block:
        block = self.data.take(part)
        if self._fitting and part.start in self._checksums:
            return block
        if self.borrowed and self._checksums.setdefault(part.start, now := _checksum(block.X)) != now:
            raise InputError("X was overwritten after the fit, and this answer must read it again. Fit a copy of X.")
        return block

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        parts = self._parts()
        # Each thread merges a run of blocks itself. The runs are the same for any number of threads.
        runs = [parts[run] for run in batches(len(parts), 8)]

        def summarise_run(run: list[slice]) -> T:
            return functools.reduce(merge, (summarise(_dense(self._read(part))) for part in run))

        summaries = (local_map if self.threads else map)(summarise_run, runs)
        return functools.reduce(merge, track(summaries, "Reading the rows", len(runs)) if len(runs) > 1 else summaries)

    def whole(self) -> Block:
        if not isinstance(self.data.X, np.ndarray):
            self._require_memory()
        self._lent = self.borrowed
        self.require_unchanged()
        return _dense(self.data)

    def require_unchanged(self) -> None:
        for part in self._parts() if self._lent else ():
            self._read(part)

    def constants(self) -> Vector:
        # Nearly every column shows that it varies within a few rows, which spares a pass over the rest.
        sample = _dense(self.data.take(slice(None, None, max(1, self.n // 64))))
        values = np.full(self.p + 1, np.nan)
        suspects = np.flatnonzero(~np.isnan(constant_values(*extremes(sample))))
        if len(suspects):
            columns = suspects[suspects < self.p]
            values[np.append(columns, -1)] = self.select(columns).constants()
        return values


class Mapped(Rows):
    """Another source's rows, each block changed by a picklable function. `n` is given if it leaves some out."""

    def __init__(self, source: Rows, change: Callable[[Block], Block], n: int | None = None) -> None:
        self.source, self.change = source, change
        self.n, self.p, self.clustered = source.n if n is None else n, source.p, source.clustered

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(functools.partial(_on_changed, summarise, self.change), merge)


def _on_changed(summarise: Callable[[Block], T], change: Callable[[Block], Block], block: Block) -> T:
    return summarise(change(block))


class _Selection(Rows):
    def __init__(self, source: Rows, columns: Indices) -> None:
        self.source, self.columns = source, columns
        self.n, self.p, self.clustered = source.n, len(columns), source.clustered

    def reduce(self, summarise: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.source.reduce(functools.partial(_on_columns, summarise, self.columns), merge)

    @functools.cached_property
    def moments(self) -> Moments:
        return self.source.moments.select(self.columns)  # The source may have a faster way than blocks.

    def whole(self) -> Block:
        return _on_columns(lambda block: block, self.columns, self.source.whole())


def _checksum(X: Matrix) -> int:
    """Sum the entries' bits, with a multiplier for each row and column so that a shuffle shows too."""
    bits = X.view(f"u{X.itemsize}")
    return int(np.einsum("ij,i->j", bits, _multipliers(len(X))) @ _multipliers(X.shape[1]))


@functools.lru_cache(maxsize=4)
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _dense(block: Block) -> Block:
    X: Any = block.X
    if isinstance(X, np.ndarray) and X.dtype == float:
        return block
    return replace(block, X=np.asarray(X if isinstance(X, np.ndarray) else X.toarray(), dtype=float))


def _on_columns(summarise: Callable[[Block], T], columns: Indices, block: Block) -> T:
    return summarise(replace(block, X=block.X[:, columns]))


def _moments(block: Block) -> Moments:
    return Moments.of(block.X, block.y, block.weights)


def _listed(block: Block) -> list[Block]:
    return [block]


def extremes(block: Block) -> tuple[Vector, Vector]:
    return (
        np.append(block.X.min(axis=0, initial=np.inf), block.y.min(initial=np.inf)),
        np.append(block.X.max(axis=0, initial=-np.inf), block.y.max(initial=-np.inf)),
    )


def merge_extremes(a: tuple[Vector, Vector], b: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def constant_values(low: Vector, high: Vector) -> Vector:
    """A column such as 0.1 + 0.2 beside 0.3 differs only by rounding, and is constant too."""
    return np.where(high - low <= 1e-14 * np.abs(high), low, np.nan)
