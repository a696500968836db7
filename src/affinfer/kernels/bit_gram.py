"""Exact cross-products of hard calls, by counting bits.

A row of values in {−1, 0, 1} is held as two planes of bits: where it is not zero, and where it is negative.
Then xᵀy = #(both not zero) − 2·#(both not zero, with opposite signs): a few instructions for 512 people.
"""

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.kernels.bit_calls import LOW_BITS, ONE, Bits, Bytes, aligned_zeros, load_words, popcount
from affinfer.kernels.jit import compiled
from affinfer.parallel import local_map

Counts = NDArray[np.int32]

_STRIP = 64
"""The rows that stay in cache while the others stream past."""


def empty_planes(n_rows: int, n_words: int) -> Bits:
    """Return zeros (rows × 2 × words), padded to whole tiles and aligned for vector loads."""
    return aligned_zeros((-(-n_rows // 4) * 4, 2, -(-n_words // 8) * 8), np.uint64)


def planes_of(values: NDArray[np.int8]) -> Bits:
    planes = empty_planes(len(values), -(-values.shape[1] // 64))
    bits = np.packbits(np.stack([values != 0, values < 0], axis=1), axis=2)
    planes.view(np.uint8)[: len(values), :, : bits.shape[2]] = bits
    return planes


@compiled
def split_calls(
    packed: Bytes, variants: Indices, start: int, stop: int, selection: Bits, incomplete: Indices, planes: Bits
) -> None:
    """Fill `planes` from these bytes of the variants' rows, with zeros for the people who are not selected.

    First comes each variant's count less one (0 if missing), then an indicator of missing calls for those at
    the positions `incomplete`. Two words of calls fold into one of bits: the people's order does not matter.
    """
    half = planes.shape[2]
    words = np.zeros(2 * half, np.uint64)
    for j in range(len(variants) + len(incomplete)):
        is_count = j < len(variants)
        load_words(packed[variants[j if is_count else incomplete[j - len(variants)]], start:stop], words)
        for w in range(half):
            a, b = words[w], words[half + w]
            low = (a & LOW_BITS) | (b & LOW_BITS) << ONE
            high = (a >> ONE & LOW_BITS) | (b & ~LOW_BITS)
            selected = selection[w] | selection[half + w] << ONE
            planes[j, 0, w] = selected & (~(low ^ high) if is_count else low & ~high)
            planes[j, 1, w] = high if is_count else np.uint64(0)


@compiled
def _product(nonzero: np.uint64, sign: np.uint64, other_nonzero: np.uint64, other_sign: np.uint64) -> int:
    both = nonzero & other_nonzero
    return int(popcount(both) - 2 * popcount(both & (sign ^ other_sign)))


@compiled
def add_products(A: Bits, B: Bits, out: Counts) -> None:
    """Add ABᵀ to `out`, in tiles of 4 × 2 so that each word that is loaded serves several products."""
    for i in range(0, len(A), 4):
        for j in range(0, len(B), 2):
            s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = 0
            a, b = A[i : i + 4], B[j : j + 2]
            for w in range(A.shape[2]):
                u, u_sign, v, v_sign = b[0, 0, w], b[0, 1, w], b[1, 0, w], b[1, 1, w]
                s00 += _product(a[0, 0, w], a[0, 1, w], u, u_sign)
                s01 += _product(a[0, 0, w], a[0, 1, w], v, v_sign)
                s10 += _product(a[1, 0, w], a[1, 1, w], u, u_sign)
                s11 += _product(a[1, 0, w], a[1, 1, w], v, v_sign)
                s20 += _product(a[2, 0, w], a[2, 1, w], u, u_sign)
                s21 += _product(a[2, 0, w], a[2, 1, w], v, v_sign)
                s30 += _product(a[3, 0, w], a[3, 1, w], u, u_sign)
                s31 += _product(a[3, 0, w], a[3, 1, w], v, v_sign)
            for k, (first, second) in enumerate(((s00, s01), (s10, s11), (s20, s21), (s30, s31))):
                out[i + k, j] += first
                out[i + k, j + 1] += second


@compiled
def pair_planes(planes: Bits, first: Indices, second: Indices) -> Vector:
    """Return the product of each pair of rows."""
    products = np.empty(len(first))
    for pair in range(len(first)):
        x, y, total = planes[first[pair]], planes[second[pair]], 0
        for w in range(planes.shape[2]):
            total += _product(x[0, w], x[1, w], y[0, w], y[1, w])
        products[pair] = total
    return products


def add_gram(planes: Bits, out: Counts) -> None:
    """Add the planes' products with themselves to `out`. Only its lower triangle is complete."""

    def add_strip(start: int) -> None:
        add_products(planes[start:], planes[start : start + _STRIP], out[start:, start:])

    list(local_map(add_strip, range(0, len(planes), _STRIP)))


@compiled
def centred_gram(counts: Counts, mean: Vector, incomplete: Indices, n: int) -> Matrix:
    """Turn the products of `split_calls`' rows into those of the mean-filled variants, centred.

    With x a variant's row, μ its mean and d its indicator of missing calls, the filled variant is x + μd.
    """
    m = len(mean)
    gram, indicator = np.empty((m, m)), np.zeros(m, np.intp)
    for place in range(len(incomplete)):
        indicator[incomplete[place]] = m + place
    for start in range(0, m, 16):  # A narrow strip keeps the mirrored writes in cache.
        for k in range(min(start + 16, m)):
            for j in range(max(start, k), min(start + 16, m)):
                d, e = indicator[j], indicator[k]
                product = counts[j, k] - mean[j] * mean[k] * (n - (counts[d, e] if d and e else 0))
                product += (mean[j] * counts[d, k] if d else 0) + (mean[k] * counts[e, j] if e else 0)
                gram[j, k] = gram[k, j] = product
    return gram
