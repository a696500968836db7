"""Rows that repeat one another, which a search for columns would mistake for independent evidence.

Exact copies are merged into weights. Rows that share only X count towards σ̂, but not towards the rows that can balance
columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.errors import counted
from affinfer.estimators.problem import Problem
from affinfer.family import FAMILIES
from affinfer.kernels.linalg import first_copies
from affinfer.rows import Block

_PROBED_COLUMNS = 16
"""To save time, rows that differ on so many columns are known to be distinct without a look at the rest."""
_FEWEST = 10
"""Rows of fewer kinds than this are taken for the cells of a small table, and are not merged."""


@dataclass(frozen=True)
class Distinct:
    """The rows, with copies merged into weights."""

    data: Block
    replicates: int = 0
    """How many of them still repeat an earlier row of X, with noise of their own."""
    notes: tuple[str, ...] = ()


def distinct(problem: Problem) -> Distinct:
    """Merge the rows that agree in both X and y, unless y is discrete and so they may agree by chance."""
    data = problem.rows.whole()
    n, p = data.X.shape
    probed = data.X[:, :: p // _PROBED_COLUMNS + 1]
    if len(np.unique(np.einsum("ij,j->i", probed, np.cos(np.arange(probed.shape[1]))))) == n:
        return Distinct(data)
    patterns = np.array(first_copies(data.X))
    n_patterns = len(np.unique(patterns))
    firsts, copy_of = np.unique(np.column_stack([patterns, data.y]), axis=0, return_index=True, return_inverse=True)[1:]
    by_chance = len(firsts) > n_patterns and len(np.unique(data.y)) < len(firsts)
    tied = problem.effects is not None or data.offset is not None  # Rows that look alike may differ in these.
    if by_chance or tied or not _FEWEST + len(problem.unpenalised) <= len(firsts) < n:
        return Distinct(data, 0 if problem.effects else n - n_patterns)
    weights = np.bincount(copy_of.ravel(), data.weights).astype(float)
    if FAMILIES[problem.family].linear:  # Keep σ that of one row.
        weights *= len(firsts) / n
    note = f"Exact copies of other rows bring no new evidence, and count as weights: {counted(n - len(firsts), 'row')}."
    return Distinct(replace(data.take(firsts), weights=weights), len(firsts) - n_patterns, (note,))
