"""What the weights of a binary outcome mean: counts of people, or sampling weights whose scale says nothing."""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from affinfer.arrays import Vector
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.inputs.design import Design
from affinfer.kernels.linalg import first_copies
from affinfer.model.options import Options
from affinfer.rows import Block, Mapped, Rows

_LARGEST_TABLE, _MOST_IN_A_CELL = 100_000, 16
"""Weights are not taken for counts in more rows than the first, or where more rows than the second share one X.
Eight cells for each outcome allow for three yes-or-no factors that the model leaves out."""
_ENOUGH_PAIRS = 10
"""Two people with one X differ in outcome half of the time at most, so all of ten pairs seldom do."""
_COUNTS = "The rows are the cells of a table, so the weights count people."
_SAMPLING = "The weights were taken as sampling weights. If they count identical people, use the classical variance."


def settle_weights(design: Design, options: Options) -> tuple[Design, Options]:
    """Choose the default variance of a logistic fit.

    A binary outcome's variance follows from its mean, so the likelihood's own holds, unless the rows have sampling
    weights. Those are scaled to a mean of 1, and get the robust variance, which is merely cautious if they were counts.
    """
    if FAMILIES[options.family] is not BINOMIAL or design.trials or options.vcov in ("classical", "saddlepoint"):
        return design, options
    if design.weighted and _is_table(design.rows):
        design = replace(design, notes=(*design.notes, _COUNTS))
    elif design.weighted:
        total, squares = design.rows.reduce(_weight_sums, add)
        design = replace(design, rows=Mapped(design.rows, partial(_rescaled, design.rows.n / total)))
        if design.rows.n * squares > (1 + 1e-12) * total**2:
            return replace(design, notes=(*design.notes, _SAMPLING)), options
    return design, replace(options, vcov="saddlepoint") if options.vcov == "auto" else options


def _is_table(rows: Rows) -> bool:
    """A table of counts has whole weights, and a regular layout that a sample of people has only by rare chance.

    Either no two rows have the same X and outcome, and many X have both outcomes; or, if the model leaves out some of
    the table's factors, every X has the same few rows of each outcome.
    """
    if rows.n > _LARGEST_TABLE:
        return False
    block = rows.whole()
    assert block.weights is not None
    if np.any(block.weights != np.rint(block.weights)):
        return False
    pattern = np.unique(first_copies(block.X), return_inverse=True)[1]
    cells = np.array([np.bincount(pattern, outcome) for outcome in (block.y, 1 - block.y)])
    if cells.max() == 1:
        return bool(np.sum(cells.all(axis=0)) >= min(rows.n / 4, _ENOUGH_PAIRS))
    return bool(not np.ptp(cells, axis=1).any() and cells[:, 0].sum() <= _MOST_IN_A_CELL)


def _weight_sums(block: Block) -> Vector:
    assert block.weights is not None
    return np.array([block.weights.sum(), block.weights @ block.weights])


def _rescaled(factor: float, block: Block) -> Block:
    assert block.weights is not None
    return replace(block, weights=factor * block.weights)
