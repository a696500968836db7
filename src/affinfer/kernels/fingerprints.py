"""Words as numbers, which NumPy sorts and joins several times faster than Arrow looks the words up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Mask
from affinfer.kernels.jit import compiled


def fingerprints(words: Any) -> NDArray[np.int64]:
    """Hash an Arrow column of strings. The empty word alone gives 0. Two others agree by a chance of 2⁻⁶³."""
    found = [np.empty(0, np.int64)]
    for chunk in filter(len, words.chunks):
        _, ends, text = chunk.buffers()
        ends = np.frombuffer(ends, np.int32)[chunk.offset :][: len(chunk) + 1].copy()
        found.append(_hashed(np.frombuffer(memoryview(text or b"").toreadonly(), np.uint8), ends))
    return np.concatenate(found)


def repeated(keys: NDArray[np.int64]) -> Mask:
    """Return where a key is not the only one of its kind."""
    ordered = np.sort(keys)
    return np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])


@compiled
def _hashed(text: NDArray[np.uint8], ends: NDArray[np.int32]) -> NDArray[np.int64]:
    found = np.zeros(len(ends) - 1, np.int64)
    for word in range(len(found)):
        digest = np.uint64(ends[word + 1] - ends[word]) << np.uint64(8)
        for at in range(np.uintp(ends[word]), np.uintp(ends[word + 1])):
            digest = (digest ^ np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(32)
        found[word] = digest | np.uint64(ends[word + 1] > ends[word])
    return found
