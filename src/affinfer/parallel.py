"""Independent tasks on local threads, local processes or a Dask cluster, with results in order."""

import multiprocessing
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial
from operator import length_hint
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from affinfer.errors import InputError, SolverError, import_extra
from affinfer.progress import track

T = TypeVar("T")
R = TypeVar("R")

_client: ContextVar[Any] = ContextVar("client", default=None)
_limiting = threading.Lock()

_PATIENCE = 30.0
"""The seconds for which a cluster may have no workers or give no answer: time for a worker to be restarted."""
_LOST = "The Dask scheduler stopped answering, or cancelled the work. Start it again, and run this again."


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """Return the threads to use: BLAS's own count, so that `OMP_NUM_THREADS` and threadpoolctl govern all."""
    return min((int(pool.num_threads) for pool in _blas().lib_controllers), default=os.cpu_count() or 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, where our own tasks use the other cores or the matrices are small.

    The limit is global to the process. Only one caller at a time sets it, or a second would later "restore" it to 1.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


def threads_for(flops: float) -> AbstractContextManager[None]:
    """Run a small job on one thread: waking the others, in NumPy's BLAS and in SciPy's, would take longer."""
    return one_blas_thread() if flops < 2e8 else nullcontext()


def _start_worker() -> None:
    _blas().limit(limits=1)


def _in_order(
    submit: Callable[[T], Future[R]], result: Callable[[Future[R]], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    """Keep only `ahead` tasks in flight, so that neither results nor a Ctrl-C wait behind a long queue."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > ahead:
                yield result(pending.popleft())
        while pending:
            yield result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def local_map(function: Callable[[T], R], items: Iterable[T], *, processes: bool = False) -> Iterator[R]:
    """Apply `function` to each item on this machine. Threads suit work that releases the GIL."""
    workers = 1 if (count := length_hint(items, 2**10)) <= 1 else min(thread_count(), count)
    if workers == 1:
        yield from map(function, items)
        return
    with ExitStack() as stack:
        stack.enter_context(one_blas_thread())
        pool = stack.enter_context(
            ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
            if processes
            else ThreadPoolExecutor(workers)
        )
        try:
            yield from _in_order(lambda item: pool.submit(function, item), Future.result, items, 2 * workers)
        except BrokenExecutor as error:
            raise SolverError(
                "A worker process died, perhaps for want of memory. Set OMP_NUM_THREADS=1 to work in this one."
            ) from error


def distribute(function: Callable[[T], R], items: Sequence[T], label: str, *, processes: bool = False) -> list[R]:
    """Apply a picklable `function` to each item, on the cluster if one is connected, and report progress."""
    client = _client.get()
    if client is None:
        return list(track(local_map(function, items, processes=processes), label, len(items)))
    from dask import delayed

    with _losses_explained(client):
        ahead = 4 * max(1, _worker_threads(client))
        with warnings.catch_warnings():
            # The scheduler must hold the function's data, however large, to send them again if a worker dies.
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.compute(delayed(function))
        submit = partial(client.submit, _call, shared, pure=False)
        return list(track(_in_order(submit, partial(_awaited, client), items, ahead), label, len(items)))


def computed(*collections: Any) -> tuple[Any, ...]:
    """Do what `dask.compute` does, but give up on a cluster that can no longer finish."""
    from dask.base import compute, get_scheduler

    client: Any = getattr(get_scheduler(collections=collections), "__self__", None)
    if not collections or not hasattr(client, "nthreads"):
        return tuple(compute(*collections))
    with _losses_explained(client):
        return tuple(_awaited(client, future) for future in client.compute(list(collections)))


def _awaited(client: Any, future: Any) -> Any:
    """Return a task's result. Dask itself would wait for ever for a worker, or for a silent scheduler."""
    from distributed import wait

    last_alive = time.monotonic()
    while not future.done():
        with suppress(TimeoutError):
            wait(future, timeout=_PATIENCE / 30)
            break
        # A cluster that has asked for workers, as from a job queue, will get them in time.
        if _worker_threads(client) or getattr(client.cluster, "plan", None):
            last_alive = time.monotonic()
        elif time.monotonic() - last_alive > _PATIENCE:
            raise InputError(
                f"The Dask scheduler at {client.scheduler.address} has had no workers for {_PATIENCE:g} seconds. "
                "Start some with `dask worker`, or run without it."
            )
    return future.result()


def _worker_threads(client: Any) -> int:
    try:  # A large graph keeps a scheduler busy for a while, so it is given longer than the workers.
        return int(sum(client.nthreads(callback_timeout=4 * _PATIENCE).values()))
    except (OSError, RuntimeError, AttributeError) as error:  # The last, if the client has disconnected.
        raise SolverError(_LOST) from error


@contextmanager
def _losses_explained(client: Any) -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise SolverError("Dask's workers keep dying on one task. Give them more memory, or smaller chunks.") from error
    except (InputError, SolverError):
        raise
    except Exception as error:  # Dask reports a lost scheduler by several kinds of error.
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise SolverError(_LOST) from error


def _call(function: Callable[[T], R], item: T) -> R:
    return function(item)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Run this block's Dask work and every `distribute` on the scheduler at `address`; `None` stays local."""
    if address is None:
        yield
        return
    distributed = import_extra("distributed", "dask", "A scheduler")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or run without it."
        ) from error
    token = _client.set(client)
    try:
        with client:
            yield
    finally:
        _client.reset(token)
