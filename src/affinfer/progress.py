"""Long work reports here. The library is silent; the command line installs progress bars."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")
Tracker = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
"""Takes a label and the number of steps, if it is known. Its context gives a function to call after each step."""

_trackers: list[Tracker] = []


def working(label: str, total: int | None = None) -> AbstractContextManager[Callable[[], None]]:
    """Show that the work in this block is under way, from any thread."""
    return _trackers[-1](label, total) if _trackers else nullcontext(lambda: None)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, and report each as a step."""
    with working(label, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def tracking(tracker: Tracker) -> Iterator[None]:
    """Send all of this process's reports to `tracker`, for the length of this block."""
    _trackers.append(tracker)
    try:
        yield
    finally:
        _trackers.remove(tracker)
