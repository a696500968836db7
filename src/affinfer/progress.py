"""Long loops report here. The library is silent; the command line installs a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Tracker = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Yield `items`, telling the installed tracker (if any) of each."""
    tracker = _tracker.get()
    return items if tracker is None else tracker(items, label, total)


@contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    """Send every `track` in this block to `tracker`."""
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)
