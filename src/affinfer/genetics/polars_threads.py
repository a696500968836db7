"""Polars, which holds the tables of variants and people, has a pool of threads of its own."""

import os

from affinfer.errors import InputError

_started_in: int | None = None


def follow_thread_limit() -> None:
    """Make Polars obey `OMP_NUM_THREADS`, as everything else does. It reads its own setting once, when imported."""
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if threads.isdecimal() and int(threads):
        os.environ.setdefault("POLARS_MAX_THREADS", threads)


def refuse_after_fork() -> None:
    """Refuse to work in a fork of a process that has used Polars. The fork has none of its threads, and would hang."""
    global _started_in
    _started_in = _started_in or os.getpid()
    if _started_in != os.getpid():
        raise InputError(
            "This process was forked after genotypes were opened, and Polars cannot run in it. "
            'Use threads, or start the processes with multiprocessing.get_context("spawn").'
        )
