"""Genotype calls packed four to a byte, as in a `.bed` file: 0 is two copies, 1 missing, 2 one, 3 none."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.jit import compiled

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]

LOW_BITS = np.uint64(0x5555_5555_5555_5555)  # The low bit of each of a word's 32 calls.
ONE = np.uint64(1)
COPIES = 2.0, 0.0, 1.0, 0.0
"""The copies of allele A1 for each two-bit code. Code 1 is a missing call."""


def _population_count(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, words: builder.ctpop(words[0])


popcount = intrinsic(_population_count)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = float) -> NDArray[Any]:
    """Return zeros that start on a 64-byte line of the cache, for vector loads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def centred_values(means: Vector) -> Matrix:
    """Return each variant's value for each code: the copies less their mean, and 0 for a missing call."""
    values: Matrix = np.array(COPIES) - means[:, None]
    values[:, 1] = 0
    return values


def selection_bits(people: Indices, n_words: int) -> Bits:
    """Return words with the low bit set in each of these people's calls."""
    chosen = np.zeros(64 * n_words, dtype=bool)
    chosen[2 * people] = True
    return np.packbits(chosen, bitorder="little").view(np.uint64)


@compiled
def load_words(row: Bytes, words: Bits) -> None:
    """Copy a row, which may start at any address, to the start of `words`."""
    target = words.view(np.uint8)
    for i in range(len(row)):
        target[i] = row[i]


@compiled
def count_codes(packed: Bytes, variants: Indices, selection: Bits) -> Indices:
    """Return how many of the selected people have each of the four codes (variants × 4)."""
    counts = np.empty((len(variants), 4), np.intp)
    words = np.zeros_like(selection)
    n = 0
    for w in range(len(words)):
        n += popcount(selection[w])
    for j, variant in enumerate(variants):
        load_words(packed[variant], words)
        lows = highs = both = 0
        for w in range(len(words)):
            low, high = words[w] & selection[w], (words[w] >> ONE) & selection[w]
            lows += popcount(low)
            highs += popcount(high)
            both += popcount(low & high)
        counts[j] = n - lows - highs + both, lows - both, highs - both, both
    return counts


@compiled
def unpack(packed: Bytes, variants: Indices, people: Indices, values: NDArray[Any], calls: NDArray[Any]) -> None:
    """Fill `calls` (variants × people) with `values[j, code]` for each call of variant j."""
    if not len(people):
        return
    first, last = people.min() // 4, people.max() // 4
    places = (people - 4 * first).astype(np.uint32)
    widened = np.empty(last + 1 - first, np.uint32)
    codes = widened.view(np.uint8)
    in_order = (people[1:] - people[:-1] == 1).all()
    for j, variant in enumerate(variants):
        row, out, value = packed[variant, first : last + 1], calls[j], values[j]
        for b in range(len(row)):
            byte = np.uint32(row[b])
            widened[b] = (byte | byte << 6 | byte << 12 | byte << 18) & 0x03030303
        if in_order:  # Choosing between four values vectorises, where looking them up does not.
            run, (two, missing, one, none) = codes[places[0] :], (value[0], value[1], value[2], value[3])
            for i in range(len(out)):
                code = run[i]
                out[i] = (none if code & 1 else one) if code & 2 else (missing if code & 1 else two)
        else:
            for i in range(len(out)):
                out[i] = value[codes[places[i]]]
