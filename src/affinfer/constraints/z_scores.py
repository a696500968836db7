"""Another study's z-scores, for one covariate at a time, made fit to use."""

import numpy as np

from affinfer.arrays import Vector
from affinfer.errors import InputError


def correlations(z: Vector, size: Vector) -> Vector:
    """Return each covariate's correlation with the outcome."""
    return np.asarray(z / np.sqrt(size + z**2))


def without_overlap(r: Vector, size: Vector, overlap: float, own: Vector, n: int) -> tuple[Vector, Vector]:
    """Take out what `overlap` of the target's n rows put in, given the target's `own` correlations.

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
    # A column that few measured cannot have had them all: its share is held to a half, or the whole study's.
    share = np.minimum(overlap / size, max(0.5, overlap / largest))
    return (r - share * own) / (1 - share), (1 - share) ** 2 / (1 / size - share**2 / n)
