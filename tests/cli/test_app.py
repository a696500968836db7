import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr

import pytest

import affinfer as af
from affinfer.cli import console
from affinfer.cli.options import ModelFlags
from affinfer.progress import track

COMMAND = [sys.executable, "-m", "affinfer"]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("y,größe\n1,2\n2,3\n4,4\n3,7\n", encoding="utf-8")
    return path


def test_help_imports_nothing_numerical():
    run = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "effect" in run.stdout
    assert "affinfer.cli.fit" in imported
    assert not imported & {"numpy", "scipy", "pandas", "polars", "pyarrow", "numba", "matplotlib"}


def test_version(affinfer):
    assert affinfer("--version").out == f"affinfer {af.__version__}\n"


def test_a_shell_completes_a_choice():
    asked = {"_AFFINFER_COMPLETE": "complete_bash", "COMP_WORDS": "affinfer fit --method sp", "COMP_CWORD": "3"}
    assert subprocess.run(COMMAND, env=os.environ | asked, capture_output=True, text=True).stdout.split() == ["sparse"]


def test_the_flags_have_the_librarys_defaults():
    assert vars(ModelFlags()).items() <= af.fit.__kwdefaults__.items()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (af.InputError("Bad \x1b[31mname."), 2, "Error: Bad \\x1b[31mname.\n"),
        (af.SolverError("No convergence."), 1, "Error: No convergence.\n"),
        (MemoryError(), 1, "Error: The memory ran out. Use fewer columns or variants, or a larger machine.\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_each_failure_is_one_message(affinfer, table, monkeypatch, error, status, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("affinfer.model.api.fit", fail)
    run = affinfer("fit", table, "--formula", "y ~ .", status=status)
    assert (run.out, run.err) == ("", message)


def test_piped_output_is_plain_utf8_in_any_locale(table):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = subprocess.run([*COMMAND, "fit", table, "--formula", "y ~ ."], env=environment, capture_output=True)
    assert run.returncode == 0
    assert "größe" in run.stdout.decode()
    assert b"\x1b" not in run.stdout + run.stderr


def test_a_closed_pipe_is_silent(table):
    reading, writing = os.pipe()
    os.close(reading)
    run = subprocess.run([*COMMAND, "fit", table, "--formula", "y ~ ."], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert run.stderr == b""


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_appear_only_on_a_terminal_and_obey_no_color(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(console, "_PATIENCE", 0)
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    def slow(items):
        """The first step lasts until its bar is up."""
        deadline = time.monotonic() + 20
        while terminal and "Inner" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        yield from items

    with console.progress_bars(), redirect_stderr(io.StringIO()):
        pairs = [(i, j) for i in track(range(2), "Outer [/loop]") for j in track(slow("ab"), "Inner [/loop]")]
    assert pairs == [(0, "a"), (0, "b"), (1, "a"), (1, "b")]
    assert ("Inner [/loop]" in screen.getvalue()) == terminal
    assert "\x1b[35m" not in screen.getvalue()
