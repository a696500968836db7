"""Names for the kinds of array that cross function boundaries, and the cutting of one into batches."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

Loadings: TypeAlias = NDArray[Any]
"""A matrix with one loading in each row, or the positions of single coefficients (one-dimensional)."""

Seed: TypeAlias = int | np.random.Generator
Singles = NDArray[np.float32]
"""A matrix in single precision, whose products take half the time."""


def batches(stop: int, size: int, start: int = 0) -> list[slice]:
    """Cut the places from `start` to `stop` into runs of `size`. The last may be shorter."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
