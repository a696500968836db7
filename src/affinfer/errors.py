"""The two errors that affinfer raises, and the phrases that their messages share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """The input was refused. The message names the place and the remedy."""


class SolverError(RuntimeError):
    """A numerical method did not reach its stopping criterion."""


def listing(names: Iterable[object], most: int = 6) -> str:
    """Return `a, b, c and 12 more`."""
    words = [str(name) for name in names]
    shown = ", ".join(words[:most])
    return shown if len(words) <= most else f"{shown} and {len(words) - most:,} more"


def counted(number: int, noun: str) -> str:
    """Return `1 row` or `1,200 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, known: Collection[str], otherwise: str = "") -> str:
    """Return a sentence that offers the nearest known name; or else `otherwise`, or a list of the names."""
    by_lower_case = {word.lower(): word for word in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return otherwise or (f"Choose from: {listing(known, 10)}." if known else "There is none to choose from.")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} cannot be {value!r}. {suggestion(str(value), choices)}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {extra!r} extra. In affinfer's source folder, run: pip install '.[{extra}]'"
        ) from error
