"""What goes to standard error: notes, errors and, on a terminal, progress bars."""

import shutil
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from affinfer.display.text import printable
from affinfer.progress import tracking

_PATIENCE = 0.3
"""The seconds that work runs before it is given a bar."""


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
    """Show a bar for each slow piece of work in this block, unless standard error is piped."""
    with ExitStack() as stack:
        if sys.stderr.isatty():
            bars = _Bars()
            stack.callback(bars.close)
            stack.enter_context(tracking(bars.working))
        yield


@dataclass(eq=False)
class _Work:
    label: str
    total: int | None
    done: int = 0
    task: Any = None
    """Its bar, once it has one."""


class _Bars:
    """One display for work that may be nested, or on several threads. It is gone whenever none is running."""

    def __init__(self) -> None:
        self._terminal = sys.stderr  # `demo` hides a command's notes by redirecting them, but not its progress.
        self._display: Any = None
        self._running: set[_Work] = set()
        self._lock = threading.RLock()

    @contextmanager
    def working(self, label: str, total: int | None) -> Iterator[Callable[[], None]]:
        def advance() -> None:
            work.done += 1
            if work.task is not None:
                self._display.update(work.task, completed=work.done)

        self._running.add(work := _Work(label, total))
        timer = threading.Timer(_PATIENCE, self._show, [work])  # The first step may itself be long.
        timer.daemon = True
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            with self._lock:
                self._running.discard(work)
                if work.task is not None:
                    self._display.remove_task(work.task)
                    if not self._display.tasks:
                        self._display.stop()

    def close(self) -> None:
        with self._lock:
            self._running.clear()
            if self._display is not None:
                self._display.stop()

    def _show(self, work: _Work) -> None:
        with self._lock:
            if work in self._running:
                work.task = self._open().add_task(printable(work.label), total=work.total, completed=work.done)

    def _open(self) -> Any:
        from rich import console, progress

        if self._display is None:
            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(file=self._terminal),
                transient=True,
                redirect_stdout=False,
            )
        self._display.start()
        return self._display
