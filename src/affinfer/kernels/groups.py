"""Rows in groups, such as clusters and the levels of a fixed effect."""

from typing import Any

import numpy as np

from affinfer.arrays import Indices, Vector, batches

_SHIFT = 31
"""A pair of codes is one integer, with the second in this many low bits."""


def compact(labels: Indices) -> tuple[Indices, Indices]:
    """Return the distinct labels in order, and each row's position among them. Close labels need no sorting."""
    least = int(labels.min()) if len(labels) else 0
    if not len(labels) or int(labels.max()) - least > 4 * len(labels):
        distinct, codes = np.unique(labels, return_inverse=True)
        return distinct, codes
    labels = labels - least if least else labels
    present = np.bincount(labels) > 0
    return np.flatnonzero(present) + least, labels if present.all() else (np.cumsum(present) - 1)[labels]


def summing(codes: Indices, size: int, factors: Vector | None = None) -> Any:
    """Return the sparse matrix that adds up each group's rows, times their factors."""
    from scipy.sparse import csc_array

    n, kind = len(codes), np.int32 if max(len(codes), size) < 2**31 else np.int64  # Short indices are read faster.
    places = codes.astype(kind), np.arange(n + 1, dtype=kind)
    return csc_array((np.ones(n) if factors is None else factors, *places), shape=(size, n))


def by_size(labels: Indices) -> list[tuple[Indices, Indices]]:
    """Return the labels, and the rows as groups × size, of batches of equal groups. Each can take one call."""
    labels, codes = compact(labels)
    members = summing(codes, len(labels)).tocsr()  # A counting sort.
    order, starts, sizes = members.indices, members.indptr, np.diff(members.indptr)
    groups = []
    for size in np.unique(sizes):
        same = np.flatnonzero(sizes == size)
        for part in (same[own] for own in batches(len(same), max(2**14 // size, 1))):
            groups.append((labels[part], order[starts[part, None] + np.arange(size)]))
    return groups


def paired(first: Indices, second: Indices) -> Indices:
    """Return one label for each pair of codes, from which `side` recovers either."""
    return np.asarray(first.astype(np.intp) << _SHIFT | second)


def side(pairs: Indices, which: int) -> Indices:
    return np.asarray(pairs & (2**_SHIFT - 1) if which else pairs >> _SHIFT)


def is_nested(codes: Indices, labels: Indices) -> bool:
    """Whether all the rows of each group have the same label."""
    own = np.empty(codes.max() + 1, dtype=labels.dtype)
    own[codes] = labels
    return bool(np.array_equal(own[codes], labels))
