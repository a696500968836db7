"""Numbers and tables as plain text."""

import math
import unicodedata
from collections.abc import Sequence

WIDTH = 80  # The columns of a terminal.


def printable(text: str) -> str:
    """Spell out control characters, so that a user's names cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text)


def format_number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"


def format_p(log10_p: float) -> str:
    """Format a p-value from its logarithm, so that the smallest is never printed as 0."""
    if not math.isfinite(log10_p):
        return "NaN" if math.isnan(log10_p) else "<1e-300"
    if log10_p >= -3:
        return f"{10**log10_p:.3f}" if log10_p >= -2 else f"{10**log10_p:.4f}"
    exponent = math.floor(log10_p - math.log10(0.995))
    return f"{max(10 ** (log10_p - exponent), 1):.1f}e{exponent:03d}"


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int = WIDTH) -> str:
    """Align a table: names on the left and the rest on the right.

    Names are never cut. One that would push its row past `width` takes a line of its own.
    """
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    first, *others = (max(map(_width, column)) for column in zip(*cells, strict=True))
    available = max(width - sum(others) - 2 * len(others), len(header[0]))
    if first > available:
        first = max(_width(row[0]) for row in cells if _width(row[0]) <= available)
    lines = []
    for name, *values in cells:
        if _width(name) > first:
            lines.append(name)
            name = ""
        padded = (" " * (size + 2 - _width(value)) + value for value, size in zip(values, others, strict=True))
        lines.append(name + " " * (first - _width(name)) + "".join(padded))
    return "\n".join(lines)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
