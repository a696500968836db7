"""Filter lines of text by a Bloom filter of wanted IDs or positions. No wanted line is lost, but others may pass."""

import numpy as np

from affinfer.arrays import Indices, Mask
from affinfer.kernels.jit import compiled

_MIXER, _ONE = np.uint64(0x2545F4914F6CDD1D), np.uint64(1)  # The hash's odd multiplier.
_QUOTE, _PLUS, _COMMA, _POINT, _COLON, _UNDERSCORE, _LINE_END = b'"+,.:_\n'
_IS_PLAIN = np.array([bytes([code]).isalnum() for code in range(256)])


@compiled
def _slot(digest: np.uint64, n_words: int) -> tuple[np.uint64, np.uint64]:
    """Return an entry's word in a Bloom filter of 2ᵏ words, and its three bits there."""
    bits = _ONE << (digest >> 58) | _ONE << (digest >> 52 & 63) | _ONE << (digest >> 46 & 63)
    return digest >> 20 & np.uint64(n_words - 1), bits


def sieve(text: bytes, mark: str, width: int, keys: Indices, bloom: np.ndarray, passes: Mask, marking: bool) -> bytes:
    """Set `passes` for each line with a field at `keys` that is in `bloom`, and return the text of all that pass.

    With `marking`, those fields are added to `bloom` first. `mark` is the separator. A line without `width` fields
    passes, and all do if a quoted value spans lines, so that the parser can deal with them.
    """
    codes = np.frombuffer(text, np.uint8)
    is_end = (codes == ord(mark)) | (line_ends := codes == _LINE_END)
    if b'"' in text:
        is_end &= ~(quoted := np.logical_xor.accumulate(codes == _QUOTE))
        if (quoted & line_ends).any() and not marking:
            passes[:] = True
            return text
    return _sieve(codes, np.flatnonzero(is_end), width, keys, bloom, passes, marking).tobytes()


@compiled
def _sieve(
    text: np.ndarray, ends: Indices, width: int, keys: Indices, bloom: np.ndarray, passes: Mask, marking: bool
) -> np.ndarray:
    """Hashes skip punctuation, and parts of fields are tried: 1:1200:A:G, 1,200, 1200.0 and 1.2e+3 pass for 1200."""
    starts, digests, last = np.zeros(len(passes) + 1, np.intp), np.zeros((len(passes), len(keys)), np.uint64), -1
    for line in range(len(passes)):
        first, last = last, last + 1
        while text[np.uint64(ends[np.uint64(last)])] != _LINE_END:
            last += 1
        starts[line + 1], found = ends[last] + 1, last - first != width
        for k in range(0 if found else len(keys)):
            whole = part = np.uint64(0)
            for at in range(ends[first + keys[k]] + 1 if keys[k] else starts[line], ends[first + keys[k] + 1]):
                code = text[np.uint64(at)]
                if _IS_PLAIN[code]:
                    whole, part = (whole + np.uint64(code)) * _MIXER, (part + np.uint64(code)) * _MIXER
                elif code in (_PLUS, _COMMA, _POINT, _COLON, _UNDERSCORE):
                    word, bits = _slot(part, len(bloom))
                    found |= code == _PLUS or bloom[word] & bits == bits
                    part = np.uint64(0) if code > _POINT else part
            if part != whole:
                word, bits = _slot(part, len(bloom))
                found |= bloom[word] & bits == bits
            digests[line, k] = whole
        passes[line] |= found
    for line in range(len(passes)):  # In a loop of their own, many fetches from the filter are in flight at once.
        for k in range(len(keys)):
            word, bits = _slot(digests[line, k], len(bloom))
            if marking and digests[line, k]:
                bloom[word] |= bits
            passes[line] |= bloom[word] & bits == bits
    kept, n_kept = np.empty(len(text), np.uint8), 0
    for wanted in np.flatnonzero(passes):
        for at in range(starts[wanted], starts[wanted + 1]):
            kept[n_kept], n_kept = text[at], n_kept + 1
    return kept[:n_kept]
