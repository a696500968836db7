"""Products of hard calls with a few columns, without unpacking the calls.

A byte holds four people's calls, so their share of a product is one of 256 sums. Those are tabulated once for many
variants, and one look-up then does the work of 32 multiplications.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from affinfer.arrays import Indices, Matrix
from affinfer.kernels.bit_calls import COPIES, ONE, Bits, aligned_zeros, popcount
from affinfer.kernels.jit import compiled

LANES = 8
"""The columns that are summed at once."""


def _add_rows(_: Any, target: Any, at: Any, source: Any, rows: Any) -> Any:
    """`target[at] += source[rows].sum(axis=0)` for rows of `LANES` numbers: Numba vectorises no loop so short."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row_type = ir.VectorType(ir.DoubleType(), LANES).as_pointer()
        first, second = (context.make_array(signature.args[k])(context, builder, values[k]).data for k in (0, 2))
        place = builder.gep(builder.bitcast(first, row_type), [values[1]])
        total = builder.load(place, align=8)
        for k in range(len(rows)):
            row = builder.gep(builder.bitcast(second, row_type), [builder.extract_value(values[3], k)])
            total = builder.fadd(total, builder.load(row, align=8), flags=["reassoc"])
        builder.store(total, place, align=8)
        return context.get_dummy_value()

    return types.void(target, at, source, rows), generate


add_rows = intrinsic(_add_rows)


def packed_products(words: Bits, columns: Matrix) -> Matrix:
    """Return the counts (0 where missing) times `columns`, for words × variants and a row for each of a word's 32."""
    products = []
    for start in range(0, columns.shape[1], LANES):
        own, lanes = columns[:, start : start + LANES], np.zeros((len(columns), LANES))
        lanes[:, : own.shape[1]] = own
        _add_products(words, lanes, aligned_zeros((8 * 256, LANES)), sums := aligned_zeros((words.shape[1], LANES)))
        products.append(sums[:, : own.shape[1]])
    return np.hstack(products)


@compiled
def _add_products(words: Bits, columns: Matrix, table: Matrix, out: Matrix) -> None:
    pairs = np.empty((32, LANES))
    for w in range(len(words)):
        table[:] = 0.0
        for byte in range(8):
            for k in range(32):
                i, first, second = 32 * w + 4 * byte + k // 16 * 2, k & 3, k >> 2 & 3
                for c in range(LANES):
                    pairs[k, c] = COPIES[first] * columns[i, c] + COPIES[second] * columns[i + 1, c]
            for k in range(256):
                add_rows(table, 256 * byte + k, pairs, (k & 15, 16 + (k >> 4)))
        for j in range(words.shape[1]):
            x = np.int64(words[w, j])
            add_rows(out, j, table, (x & 255, 256 | x >> 8 & 255, 512 | x >> 16 & 255, 768 | x >> 24 & 255))
            add_rows(
                out, j, table, (1024 | x >> 32 & 255, 1280 | x >> 40 & 255, 1536 | x >> 48 & 255, 1792 | x >> 56 & 255)
            )


@compiled
def missing_calls(words: Bits, selection: Bits, count: int) -> Indices:
    """Return the places in their rows of the `count` missing calls that are selected, for variants × words."""
    places, end = np.empty(count, np.intp), 0
    for j in range(len(words) if count else 0):
        for w in range(words.shape[1]):
            left = words[j, w] & ~(words[j, w] >> ONE) & selection[w]
            while left:
                places[end] = 32 * w + popcount(~left & (left - ONE)) // 2
                left &= left - ONE
                end += 1
    return places
