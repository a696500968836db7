"""The one way in which loops are compiled."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from affinfer.progress import working

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a damaged one is written afresh and a full disk is passed over."""

    def load_overload(self, *key: Any) -> Any:
        try:
            return super().load_overload(*key)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *entry: Any) -> None:
        with suppress(Exception):
            super().save_overload(*entry)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Reports a compilation, with those that it sets off, as one piece of work. Numba runs one at a time."""

    def __init__(self) -> None:
        self._depth, self._shown = 0, ExitStack()

    def on_start(self, _: Any) -> None:
        if not self._depth:
            self._shown.enter_context(working("Compiling, on first use only"))
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._shown.close()


event.register("numba:compile", _Announcer())


def compiled(function: F) -> F:
    """Compile on first call, cached on disk. It releases the GIL: `parallel` supplies the threads."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the installation nor the user's cache folder is writable.
        dispatcher._cache = _ForgivingCache(function)
    return cast(F, dispatcher)
