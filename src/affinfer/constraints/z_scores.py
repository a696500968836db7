"""Turn another study's z-scores, for one covariate at a time, into correlations that are independent of the target."""

import numpy as np

from affinfer.arrays import Vector
from affinfer.errors import InputError

_MOST_SHARED = 0.5
"""A column may have been measured in fewer people than the overlap. The share of them who are the target's is held
to this, or to the whole study's share, so that 1 − share can be divided by."""


def correlations(z: Vector, size: Vector) -> Vector:
    """Return each covariate's correlation with the outcome."""
    return np.asarray(z / np.sqrt(size + z**2))


def without_overlap(r: Vector, size: Vector, overlap: float, in_target: Vector, n: int) -> tuple[Vector, Vector]:
    """Take out what `overlap` of the target's n rows put in, given the correlations `in_target`.

    Returns the correlations and the effective sizes of a study that is independent of the target.
    """
    if not overlap:
        return r, size
    largest = float(np.nanmax(size))
    if not 0 < overlap <= n or overlap >= largest:
        raise InputError(
            f"The overlap counts those of the target's {n:,} rows that are also in the outside study, and must "
            f"be less than that study's size. It cannot be {overlap:g}."
        )
    share = np.minimum(overlap / size, max(_MOST_SHARED, overlap / largest))
    return (r - share * in_target) / (1 - share), (1 - share) ** 2 / (1 / size - share**2 / n)
