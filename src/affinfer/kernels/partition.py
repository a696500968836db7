"""Cut a sequence into runs, where cuts are cheapest."""

import numpy as np

from affinfer.arrays import Indices, Singles, Vector
from affinfer.kernels.jit import compiled


@compiled
def add_crossings(tiles: Singles, least: float, changes: Vector) -> None:
    """For each pair with r² above `least`, add r² to the cuts between them, as a rise and a fall in `changes`.

    With w items to a tile, tiles[t, j, i] is the correlation of items tw + j and tw + i. A pair counts if j is after
    i, by no more than the tile's height exceeds w. The cut after item k is at k.
    """
    height, width = tiles.shape[1:]
    for t in range(len(tiles)):
        rises = changes[t * width :]
        for j in range(1, height):
            row, fall = tiles[t, j], 0.0
            for i in range(np.uintp(max(j + width - height, 0)), np.uintp(min(j, width))):
                r2 = row[i] ** 2 if row[i] ** 2 > least else 0.0
                rises[i] += r2
                fall += r2
            rises[j] -= fall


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
