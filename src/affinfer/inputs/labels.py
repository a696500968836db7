"""Labels of categories, clusters and people. They are compared as text, and never pass through floats."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from affinfer.inputs.names import spelled

EXACT = 2**53
"""From this size on, a float cannot tell neighbouring integers apart."""

_TRUTH = {"true": 1, "false": 0}
_CONTROL_AND_CASE = (
    "0 1", "1 2", "false true", "f t", "no yes", "n y", "control case", "controls cases", "ctrl case",
    "unaffected affected", "negative positive", "absent present", "failure success", "healthy diseased",
)  # fmt: skip
"""The usual codings of a binary outcome, each with the control first."""


def case_codes(levels: Iterable[Any]) -> dict[Any, float] | None:
    """Map each level to 1 for a case and 0 for a control, if the levels are both halves of a usual coding."""
    words = {level: spelled(level).strip().lower() for level in levels}
    pair = next((pair for pair in map(str.split, _CONTROL_AND_CASE) if set(pair) == set(words.values())), None)
    return None if pair is None else {level: float(pair.index(word)) for level, word in words.items()}


def as_truths(words: Any, levels: Iterable[str]) -> Any:
    """Return ones and zeros if the levels are only TRUE and FALSE, and otherwise the words."""
    return words.str.lower().map(_TRUTH) if all(level.lower() in _TRUTH for level in levels) else words


def as_labels(words: Any) -> Any:
    """Return a column of text as categories in numerical order, if it is all numbers.

    Where each is its number's only and plainest spelling, nothing is lost by returning the numbers themselves,
    which lets a formula write `Treatment(2)`.
    """
    levels = pd.Index(words.dropna().unique())
    values = pd.to_numeric(levels.str.replace(",", "."), errors="coerce").to_numpy(dtype=float)
    if np.isnan(values).any():
        return as_truths(words, levels)
    plain = (text in (str(value), spelled(value)) for text, value in zip(levels, values.tolist(), strict=True))
    if len(set(values)) == len(values) and np.all(np.abs(values) < EXACT) and all(plain):
        return pd.to_numeric(words)
    order = np.lexsort((levels.to_numpy(dtype=str), values))
    return words.astype(pd.CategoricalDtype(levels[order]))


def split_level(levels: Collection[object], *, declared: bool) -> str | None:
    """Say which two labels differ only in capitals or outer spaces, as one level that was typed in two ways does.

    Codes such as `Aa` and `aa` may really differ, so in a column `declared` to hold labels only words count.
    """
    seen: dict[str, str] = {}
    labels = [level for level in np.asarray(levels, dtype=object).tolist() if isinstance(level, str)]
    bares = [unicodedata.normalize("NFKC", label).strip() for label in labels]
    if len(set(map(str.casefold, bares))) == len(labels):
        return None
    for label, bare in zip(labels, bares, strict=True):
        is_word = re.fullmatch(r"([^\W\d_]| ){3,}", bare) and (bare[1:].islower() or bare.isupper() or bare.istitle())
        first = seen.setdefault(bare.casefold() if is_word or not declared else bare, label)
        if first != label:
            return f"holds both {first!r} and {label!r}. Spell them alike if they are one level, or rename one if not"
    return None
