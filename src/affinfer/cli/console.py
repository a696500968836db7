"""What goes to standard error: notes, errors and, on a terminal, progress bars."""

import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import Any

from affinfer.display.text import printable
from affinfer.progress import tracking

_PATIENCE = 0.3
"""The seconds that a loop runs before it is given a bar."""


def tell(message: str) -> None:
    """Print a message, with any control characters from users' files made visible."""
    for line in message.split("\n"):
        line = printable(line)
        if sys.stderr.isatty():
            width = min(shutil.get_terminal_size().columns, 110)
            line = textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
        print(line, file=sys.stderr)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show a bar for each slow loop in this block, unless standard error is piped."""
    with ExitStack() as stack:
        if sys.stderr.isatty():
            bars = _Bars()
            stack.callback(bars.close)
            stack.enter_context(tracking(bars.track))
        yield


class _Bars:
    """One display for loops that may be nested. It is gone whenever none is running."""

    def __init__(self) -> None:
        self._display: Any = None

    def track(self, items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
        total = len(items) if total is None and isinstance(items, Sized) else total
        start, task = time.monotonic(), None
        try:
            for done, item in enumerate(items, 1):
                yield item
                if task is None and time.monotonic() - start > _PATIENCE:
                    task = self._open().add_task(label, total=total)
                if task is not None:
                    self._display.update(task, completed=done)
        finally:
            if task is not None:
                self._display.remove_task(task)
                if not self._display.tasks:
                    self.close()

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()

    def _open(self) -> Any:
        from rich import console, progress

        if self._display is None:
            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
        self._display.start()
        return self._display
