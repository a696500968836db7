"""Find the genotype files that a name stands for: one fileset, or several by `chr{1..22}` or `chr*`."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from affinfer.errors import InputError
from affinfer.files import PathLike

Names = PathLike | Sequence[PathLike] | None

SUFFIXES = {
    "bfile": (".bed", ".bim", ".fam"),
    "pfile": (".pgen", ".pvar", ".psam", ".pvar.zst"),
    "bgen": (".bgen",),
    "vcf": (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf", ".bcf.gz"),
    "sample": (".sample",),
}
"""The files of each keyword, with the main one first."""

_PREFIXED = ("bfile", "pfile")  # These are named by a prefix, and the others by a whole file name.
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_NAMES = 100_000  # A pattern that expands to more names is taken for a mistake.


def natural(text: str) -> list[str | int]:
    """Return a key that sorts chr2 before chr10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", text))]


def named(names: Names, *kinds: str) -> list[tuple[str, PathLike]]:
    """Return the kind and name of each fileset, once. A name that is of none of the `kinds` is taken for the last."""
    given = [] if names is None else [names] if isinstance(names, str | os.PathLike) else names
    found: dict[tuple[str, str], PathLike] = {}
    for name in (each for pattern in given for each in _matches(pattern, kinds)):
        kind = _kind(name, kinds) or kinds[-1]
        found.setdefault((kind, os.path.realpath(_main_file(name, kind))), name)
    return [(kind, name) for (kind, _), name in found.items()]


def _is_file(name: PathLike) -> bool:
    return os.path.isfile(name)  # noqa: PTH113  `Path` raises an error if a pattern is too long for a name.


def _main_file(name: PathLike, kind: str) -> str:
    text, main = os.fspath(name), SUFFIXES[kind][0]
    if kind not in _PREFIXED:
        return text
    if _is_file(text + main):
        return text + main
    return next((text.removesuffix(suffix) for suffix in SUFFIXES[kind] if text.endswith(suffix)), text) + main


def _kind(name: PathLike, kinds: Sequence[str]) -> str | None:
    by_prefix = (kind for kind in kinds if kind in _PREFIXED and _is_file(_main_file(name, kind)))
    by_suffix = (kind for kind in kinds if os.fspath(name).endswith(SUFFIXES[kind]))
    return next(by_prefix, None) or next(by_suffix, None)


def _matches(pattern: PathLike, kinds: Sequence[str]) -> list[PathLike]:
    if _is_file(pattern) or any(_is_file(_main_file(pattern, kind)) for kind in kinds):
        return [pattern]
    names = [name for word in _unbraced(os.fspath(pattern)) for name in _globbed(word, kinds)]
    # What a shell makes of `chr*` includes the logs and indexes that lie beside the genotypes.
    stems = {_stem(name) for name in names if _kind(name, kinds) and _is_file(name)}
    return [name for name in names if _kind(name, kinds) or not (_is_file(name) and _stem(name) in stems)]


def _stem(name: str) -> Path:
    return Path(name).parent / Path(name).name.partition(".")[0]


def _unbraced(pattern: str) -> list[str]:
    """Expand `{1..22}`, `{01..22}` and `{1,X}`, as a shell does."""
    names, waiting = dict[str, None](), [pattern]
    while waiting:
        word = waiting.pop()
        if not (braces := _BRACES.search(word)):
            names[word] = None
            continue
        first, last, listed = braces.groups()
        if len(names) + len(waiting) + abs(int(last or 0) - int(first or 0)) > _MOST_NAMES:
            raise InputError(f"{pattern} stands for more than {_MOST_NAMES:,} names. Check its range.")
        if listed:
            choices = listed.split(",")
        else:
            low, high = sorted([int(first), int(last)])
            choices = [str(number).zfill(len(first) * first.startswith("0")) for number in range(low, high + 1)]
        waiting += [word[: braces.start()] + choice + word[braces.end() :] for choice in reversed(choices)]
    return list(names)


def _globbed(word: str, kinds: Sequence[str]) -> list[str]:
    if not re.search(r"[*?[]", word) or _is_file(word):
        return [word]
    for kind in kinds:
        endings = ("", *SUFFIXES[kind]) if kind in _PREFIXED else ("",)
        matched = {name for ending in endings for name in glob.glob(word + ending)}  # noqa: PTH207
        if own := [name for name in matched if name.endswith(SUFFIXES[kind])]:
            return sorted(own, key=natural)
    wanted = " or ".join(SUFFIXES[kind][0] for kind in kinds)
    raise InputError(f"No {wanted} file matches {word}. Check the pattern and its folder.")
