"""Undo a shell's expansion of `--bfile chr*` or `--bfile chr{1..22}`, which leaves many words after one flag."""

from itertools import takewhile

_FLAGS = ("--bfile", "--pfile", "--vcf", "--bgen", "--sample", "--ld-panel")


def regrouped(words: list[str]) -> list[str]:
    """Make one pattern, `{a,b,c}`, of the files and prefixes that follow a flag for genotypes."""
    grouped, at = [], 0
    while at < len(words):
        grouped.append(words[at])
        at += 1
        if grouped[-1] in _FLAGS:
            names = list(takewhile(_is_name, words[at:]))
            grouped += ["{" + ",".join(names) + "}"] if len(names) > 1 else names
            at += len(names)
    return grouped


def _is_name(word: str) -> bool:
    from affinfer.studies import STUDIES

    return not word.startswith("-") and word not in STUDIES  # `simulate` may name its study after the flags.
