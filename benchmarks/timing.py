"""What every benchmark shares. Each `bench_*.py` has a `run()` that yields `Result`s."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

ONE_BLAS_THREAD = ("env", "OPENBLAS_NUM_THREADS=1")
"""Goes before a peer that has threads of its own, each of which would otherwise start BLAS's."""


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


def process(*command: object) -> tuple[float, str]:
    """Run a whole process. Return its seconds, and its peak memory in words."""
    start = time.perf_counter()
    # A child's peak starts from its parent's size, so a small process stands between the two.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([sys.executable, "-c", launcher, *map(str, command)], capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return time.perf_counter() - start, f"{int(done.stdout) / 2 ** (30 if sys.platform == 'darwin' else 20):.2f} GiB"


def on_threads(work: str, job: Callable[[], object], repeats: int = 3) -> Result:
    """Time a job on two threads against one."""
    with threadpool_limits(2):
        two = best_time(job, repeats)
    with threadpool_limits(1):
        return Result(f"Two threads: {work}", "one thread", two, best_time(job, repeats, warm_up=False), 1.7)
