"""Pass the lines of text that may hold one of some wanted words, at a cost that does not grow with their number."""

import numpy as np

from affinfer.arrays import Indices, Mask
from affinfer.kernels.jit import compiled

_MIXER, _ONE = np.uint64(0x2545F4914F6CDD1D), np.uint64(1)
_QUOTE, _PLUS, _COMMA, _POINT, _COLON, _UNDERSCORE = b'"+,.:_'


@compiled
def _slot(digest: np.uint64, n_words: int) -> tuple[np.uint64, np.uint64]:
    """Return an entry's word in a Bloom filter of 2ᵏ words, and its three bits there."""
    bits = _ONE << (digest >> 58) | _ONE << (digest >> 52 & 63) | _ONE << (digest >> 46 & 63)
    return digest >> 20 & np.uint64(n_words - 1), bits


@compiled
def sieve(
    text: np.ndarray, mark: int, width: int, keys: Indices, bloom: np.ndarray, passes: Mask, marking: bool
) -> np.ndarray:
    """Mark the fields at `keys`; or add to `passes` the lines in which one is marked, and return their text.

    `mark` divides the fields. A line without `width` fields passes, and all do if a quote is left open.
    Punctuation is passed over, and parts are tried too: 1:1200:A:G, 1,200, 1200.0 and 1.2e+3 all pass for 1200.
    """
    ends, n_ends, quoted, unclosed = np.empty(len(text) + 2, np.int32), _ONE, False, False
    separator, line_end, ends[0] = np.uint8(mark), np.uint8(10), -1
    for at in range(len(text)):
        if text[at] == _QUOTE:
            quoted = not quoted
        elif quoted:
            unclosed |= text[at] == line_end
        else:  # With no branch to mispredict.
            ends[n_ends] = at
            n_ends += np.uint64((text[at] == line_end) | (text[at] == separator))
    if unclosed and not marking:
        passes[:] = True
        return text.copy()
    kept, n_kept, last = np.empty(len(text), np.uint8), 0, 0
    for line in range(len(passes)):
        first, last = last, last + 1
        while text[np.uint64(ends[np.uint64(last)])] != line_end:
            last += 1
        found = passes[line] or last - first != width
        for k in range(0 if found else len(keys)):
            whole = part = np.uint64(0)
            for at in range(ends[first + keys[k]] + 1, ends[first + keys[k] + 1]):
                code = text[np.uint64(at)]
                if 47 < code < 128 and code != _COLON and code != _UNDERSCORE:
                    whole, part = (whole + np.uint64(code)) * _MIXER, (part + np.uint64(code)) * _MIXER
                elif code in (_PLUS, _COMMA, _POINT, _COLON, _UNDERSCORE):
                    word, bits = _slot(part, len(bloom))
                    found |= code == _PLUS or bloom[word] & bits == bits
                    part = np.uint64(0) if code > _POINT else part
            word, bits = _slot(whole, len(bloom))
            if marking and whole:
                bloom[word] |= bits
            found |= bloom[word] & bits == bits
            word, bits = _slot(part, len(bloom))
            found |= bloom[word] & bits == bits
        if found:
            passes[line], size = True, ends[last] - ends[first]
            kept[n_kept : n_kept + size] = text[ends[first] + 1 : ends[last] + 1]
            n_kept += size
    return kept[:n_kept]
