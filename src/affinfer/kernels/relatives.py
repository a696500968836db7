"""The loops that compare people, on standardised genotypes that are held as a byte for each call."""

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.bit_calls import Bits
from affinfer.kernels.bit_gram import Counts
from affinfer.kernels.jit import compiled

Codes = NDArray[np.int8]

STEPS = 20
"""Standardised calls are stored as integers, with this many steps to a standard deviation. The rarer homozygote at a
frequency of 5% lies 6.2 standard deviations out, which just fits a byte."""


@compiled
def standardised_words(G: Matrix, mean: Vector, sd: Vector) -> Bits:
    """Return the rows of G as `Codes`, with eight rows in each row of words. Fill in their means and deviations.

    Words are then transposed eight times as fast as bytes.
    """
    words = np.zeros((-(-len(G) // 8), G.shape[1]), np.uint64)
    for j in range(len(G)):
        g, own, total, squares = G[j], words[j // 8], 0.0, 0.0
        for i in range(len(g)):
            total += g[i]
            squares += g[i] * g[i]
        centre = mean[j] = total / len(g)
        sd[j] = np.sqrt(max(squares / len(g) - centre**2, 1e-12))
        factor, shift = STEPS / sd[j], np.uint64(8 * (j % 8))
        for i in range(len(g)):
            code = np.int32(min(max(np.rint((g[i] - centre) * factor), -127.0), 127.0))
            own[i] |= np.uint64(code & 255) << shift
    return words


@compiled
def pair_products(Z: Codes, start: int, stop: int, first: Indices, second: Indices) -> Vector:
    """Return the product of each pair of rows, over these columns."""
    products = np.empty(len(first))
    for pair in range(len(first)):
        x, y, total = Z[first[pair], start:stop], Z[second[pair], start:stop], np.int32(0)
        for j in range(len(x)):
            total = np.int32(total + np.int32(x[j]) * np.int32(y[j]))
        products[pair] = total
    return products


@compiled
def hard_calls(Z: Codes, heterozygous: Codes, copy: NDArray[np.float32]) -> Codes:
    """Return the nearest whole counts, less one."""
    calls = np.empty(Z.shape, np.int8)
    for i in range(len(Z)):
        for j in range(Z.shape[1]):
            gap = np.float32(2 * (Z[i, j] - heterozygous[j]))
            calls[i, j] = (gap > copy[j]) - (gap < -copy[j])
    return calls


@compiled
def above(products: Counts, own: NDArray[np.float32], others: NDArray[np.float32]) -> tuple[Indices, Indices]:
    """Return the places where a product exceeds the sum of its row's and its column's bounds."""
    rows, columns = [], []
    for i in range(len(own)):
        row, count = products[i], 0
        for j in range(len(others)):
            count += np.float32(row[j]) > own[i] + others[j]
        for j in range(len(others) if count else 0):
            if np.float32(row[j]) > own[i] + others[j]:
                rows.append(i)
                columns.append(j)
    return np.array(rows, np.intp), np.array(columns, np.intp)
