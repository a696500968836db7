"""Cut a sequence into runs, where cuts are cheapest."""

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Vector
from affinfer.kernels.jit import compiled


@compiled
def add_crossings(R: NDArray[np.float32], least: float, start: int, changes: Vector) -> None:
    """For each pair with r² above `least`, add r² to the cuts between them, as a rise and a fall in `changes`.

    R[i, j] is the correlation of items start + i and start + j.
    """
    for i in range(len(R)):
        for j in range(i + 1, min(R.shape[1], i + len(R) + 1)):
            r2 = R[i, j] ** 2
            if r2 > least:
                changes[start + i + 1] += r2
                changes[start + j + 1] -= r2


@compiled
def run_starts(cut_costs: Vector, size_cost: float, longest: int) -> Indices:
    """Return, for each end, where its run starts if Σ (cost of the cut before a run + size_cost·size²) is least."""
    m = len(cut_costs)
    best, starts = np.zeros(m + 1), np.zeros(m + 1, np.intp)
    for end in range(1, m + 1):
        best[end] = np.inf
        # The cost is convex in the size, so a later end never has an earlier start.
        for start in range(max(end - longest, starts[end - 1]), end):
            total = best[start] + cut_costs[start] + size_cost * (end - start) ** 2
            if total < best[end]:
                best[end], starts[end] = total, start
    return starts
