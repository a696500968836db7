"""What the family makes of a design before it is fitted: its outcome's coding, and the rows that can inform it."""

from dataclasses import replace
from operator import add, or_

import numpy as np

from affinfer.arrays import Indices
from affinfer.errors import InputError, counted
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.inputs.design import Design
from affinfer.inputs.groups import informative
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.model.options import Options
from affinfer.model.weights import settle_weights
from affinfer.rows import ArrayRows, Block, Mapped, Rows


def prepare(design: Design, options: Options) -> tuple[Design, Options]:
    family = FAMILIES[options.family]
    if design.trials and family is not BINOMIAL:
        raise InputError(
            f"trials has no meaning for family={family.name!r}. Use family='binomial'; or for a rate, give the "
            "exposure's logarithm as an offset."
        )
    try:
        if not design.trials:
            family.check(design.rows, design.outcome)
    except InputError:
        design = recoded(design, options)
        family.check(design.rows, design.outcome)
    return settle_weights(_informative_rows(design, options) if design.groupings else design, options)


def recoded(design: Design, options: Options) -> Design:
    """Take a yes or no that is coded 2 and 1, as surveys and PLINK have it, for 1 and 0."""
    if FAMILIES[options.family] is not BINOMIAL or design.trials:
        return design
    ones, twos = design.rows.reduce(_ones_and_twos, add)
    if not (ones and twos and ones + twos == design.rows.n):
        return design
    note = f"{design.outcome} is 1 for 2 and 0 for 1."
    return replace(design, rows=Mapped(design.rows, _less_one), notes=(*design.notes, note))


def _ones_and_twos(block: Block) -> Indices:
    return np.array([np.count_nonzero(block.y == 1), np.count_nonzero(block.y == 2)])


def _less_one(block: Block) -> Block:
    return replace(block, y=block.y - 1)


def _informative_rows(design: Design, options: Options) -> Design:
    family = FAMILIES[options.family]
    if not family.absorbs:
        raise InputError(
            f"Fixed effects cannot be absorbed with family={family.name!r}: small groups would bias the slopes. "
            "Write large groups as C(name) before the bar, or fit a linear model."
        )
    data = design.rows.whole()
    kept = np.flatnonzero(informative(design.groupings, None if family.linear else family.edge(data.y) == 0))
    if len(kept) == len(data.y):
        return design
    cause = "alone in a level of the fixed effects" + ", or in one with no events" * (not family.linear)
    if not len(kept):
        raise InputError(f"Every row is {cause}, so nothing is left to fit. Absorb fewer effects.")
    note = f"Left out as {cause}: {counted(len(data.y) - len(kept), 'row')}."
    return replace(design.take(kept), notes=(*design.notes, note))


def least_dispersion(design: Design, options: Options) -> float | None:
    """Return the least dispersion that may be estimated, or `None` where the family's own variance is used.

    It is 1 for counts, which seldom vary less than the family says. Equal weights, as when 0 and 1 choose the rows,
    only multiply that. It is 0 for amounts and for unequal weights, whose units are arbitrary.
    """
    family = FAMILIES[options.family]
    if family.linear or options.vcov in ("classical", "saddlepoint") or (family is BINOMIAL and not design.trials):
        return None
    if design.trials:
        return 0.0 if design.weighted else 1.0
    floors = design.rows.reduce(_dispersion_floors, or_)
    return floors.pop() if len(floors) == 1 else 0.0


def _dispersion_floors(block: Block) -> set[float]:
    """Return the lowest and highest of the rows' own floors: a count's is its weight, and a fraction's is 0."""
    floors = (1.0 if block.weights is None else block.weights) * (block.y == np.rint(block.y))
    return {float(floors.min()), float(floors.max())} if len(floors) else set()


def net_of_known(rows: Rows, design: Design, options: Options) -> tuple[Rows, FixedEffects | None]:
    """Take a linear model's offset and fixed effects out of its rows. A likelihood must deal with them itself."""
    linear = FAMILIES[options.family].linear
    rows = Mapped(rows, _less_offset) if linear and design.has_offset else rows
    if not design.groupings:
        return rows, None
    data = rows.whole()
    effects = FixedEffects(tuple(grouping.codes for grouping in design.largest_first), data.weights)
    if effects.n_parameters >= rows.n:
        raise InputError(f"{effects.n_parameters:,} fixed effects leave nothing of {design.extent}. Absorb fewer.")
    if not linear:
        return rows, effects
    X, y, effects = effects.within(data.X, data.y)
    if not y.any():
        raise InputError(f"The fixed effects leave nothing of {design.outcome!r} to explain. Absorb fewer.")
    return ArrayRows(replace(data, X=X, y=y)), effects


def _less_offset(block: Block) -> Block:
    assert block.offset is not None
    return replace(block, y=block.y - block.offset, offset=None)
