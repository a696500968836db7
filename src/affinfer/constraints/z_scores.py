"""Another study's z-scores, for one covariate at a time, made fit to use."""

import numpy as np

from affinfer.arrays import Mask, Matrix, Vector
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


def contradicted(R: Matrix, z: Vector, noise: float) -> Mask:
    """Return which z-scores are at odds with most of their proxies (r² over a half), as a wrong allele makes them.

    Two proxies differ by a variable of variance 2 − 2|r|, so its share of any effect nearby, and its own noise, can
    part their z-scores. A gap must pass what the strongest effect and four such deviations could make, even if r is
    three of its errors too high. `noise` is the variance of a correlation.
    """
    strongest = np.nanmax(np.abs(z), initial=0)
    if strongest < 2:
        return np.zeros(len(z), dtype=bool)
    own, other = np.nonzero(R**2 > 0.5)
    compared = (own != other) & ~np.isnan(z[own] + z[other])
    own, other = own[compared], other[compared]
    r, mine, theirs = R[own, other], z[own], z[other]
    widest = np.sqrt(2 - 2 * np.abs(r) + 6 * np.sqrt(noise)) * (strongest + 4)
    at_odds = np.abs(mine - np.sign(r) * theirs) > widest
    return 2 * np.bincount(own, at_odds, len(z)) > np.bincount(own, minlength=len(z))
