"""The list of commands, and how the process ends."""

import atexit
import gc
import io
import logging
import re
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from affinfer.cli import associate, constrain, demo, effect, example, fit, plan, scan, simulate
from affinfer.cli.console import progress_bars, tell
from affinfer.cli.groups import Command, with_flags
from affinfer.errors import InputError, SolverError
from affinfer.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    fit.fit,
    constrain.constrain,
    associate.associate,
    scan.scan,
    effect.effect,
    plan.plan,
    simulate.simulate,
    example.example,
):
    app.command(cls=Command, no_args_is_help=True)(with_flags(command))
app.command(cls=Command)(demo.demo)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"affinfer {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _affinfer(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Honest confidence intervals for regression with constraints or more coefficients than rows.

    New here? Try `affinfer demo`.
    """


def _stop(message: str, status: int) -> NoReturn:
    # The library names its keywords, and a command's user needs the flags.
    message = re.sub(r"\b(method|family|vcov)='([\w-]+)'", r"--\1 \2", message)
    tell("Error: " + re.sub(r"(?<= )design_cov\b", "--design-cov", message))
    sys.exit(status)


def _set_up_process() -> None:
    # SIGTERM unwinds the stack as Ctrl-C does, so that scratch files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Garbage collection while the libraries load, and at exit, would take a quarter of a small run.
    gc.set_threshold(2000, 20)
    atexit.register(gc.freeze)
    # Dask logs tracebacks on losing its scheduler, which is reported in one line.
    for name in ("distributed.client", "distributed.batched"):
        logging.getLogger(name).disabled = True
    # What is piped is UTF-8 whatever the locale, like the files.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 2 for bad input, 1 for work that failed and 130 for Ctrl-C."""
    if arguments is None:
        _set_up_process()
    try:
        with progress_bars():
            app(arguments, prog_name="affinfer")
    except InputError as error:
        _stop(str(error), 2)
    except SolverError as error:
        _stop(str(error), 1)
    except OSError as error:  # Such as standard output on a full disk.
        _stop(f"{error}.", 1)
    except MemoryError:
        _stop("The memory ran out. Use fewer columns or variants, or a larger machine.", 1)
