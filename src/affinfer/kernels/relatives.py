"""The loops that compare people, on standardised genotypes that are held as a byte for each call."""

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.bit_gram import Counts
from affinfer.kernels.jit import compiled

Codes = NDArray[np.int8]

STEPS = 20
"""To a standard deviation. The rarer homozygote at a frequency of 5% lies 6.2 of them out, which just fits a byte."""


@compiled
def store_standardised(G: Matrix, out: Codes, mean: Vector, sd: Vector) -> None:
    """Write the rows of G to the columns of `out`, and their means and standard deviations."""
    codes = np.empty(G.shape, np.int8)
    for j in range(len(G)):
        g, code, total, squares = G[j], codes[j], 0.0, 0.0
        for i in range(len(g)):
            total += g[i]
            squares += g[i] * g[i]
        centre = mean[j] = total / len(g)
        sd[j] = np.sqrt(max(squares / len(g) - centre**2, 1e-12))
        factor = STEPS / sd[j]
        for i in range(len(g)):
            code[i] = np.int8(min(max(np.rint((g[i] - centre) * factor), -127.0), 127.0))
    for i in range(G.shape[1]):
        for j in range(len(G)):
            out[i, j] = codes[j, i]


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
