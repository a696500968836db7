"""What every benchmark shares. Each `bench_*.py` has a `run()` that yields `Result`s."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One row of the table: our time beside a peer's, from the same run with the same threads."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    goal: float | None = None
    """The least acceptable peer_seconds / seconds. "At most 8 products XᵀX" is 1/8."""
    remark: str = ""


def best_time(work: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """Return the shortest of several timings, which is the one least disturbed by other processes."""
    if warm_up:
        work()
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return min(timings)
