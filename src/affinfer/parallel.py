"""Independent tasks on local threads, local processes or a Dask cluster, with results in order."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from affinfer.errors import InputError, import_extra
from affinfer.progress import track

T = TypeVar("T")
R = TypeVar("R")

_client: ContextVar[Any] = ContextVar("client", default=None)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """Return the threads to use: BLAS's own count, so that `OMP_NUM_THREADS` and threadpoolctl govern all."""
    return min((int(pool.num_threads) for pool in _blas().lib_controllers), default=os.cpu_count() or 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS off the other cores: they are busy with our tasks, or the matrices are too small to share."""
    with _blas().limit(limits=1):
        yield


def threads_for(flops: float) -> AbstractContextManager[None]:
    """Run a small job on one thread: waking the others, in NumPy's BLAS and in SciPy's, would take longer."""
    return one_blas_thread() if flops < 2e8 else nullcontext()


def _start_worker() -> None:
    _blas().limit(limits=1)


def _in_order(submit: Callable[[T], Future[R]], items: Sequence[T], ahead: int) -> Iterator[R]:
    """Keep only `ahead` tasks in flight, so that neither results nor a Ctrl-C wait behind a long queue."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def local_map(function: Callable[[T], R], items: Sequence[T], *, processes: bool = False) -> Iterator[R]:
    """Apply `function` to each item on this machine. Threads suit work that releases the GIL."""
    workers = min(thread_count(), len(items)) if len(items) > 1 else 1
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
        yield from _in_order(lambda item: pool.submit(function, item), items, 2 * workers)


def spread(function: Callable[[T], R], items: Sequence[T], label: str, *, processes: bool = False) -> list[R]:
    """Apply a picklable `function` to each item, on the cluster if one is connected, and report progress."""
    client = _client.get()
    if client is None:
        results = local_map(function, items, processes=processes)
    else:
        from dask import delayed

        shared = client.compute(delayed(function))  # Sent once, and sent again if its worker dies.
        ahead = 4 * max(1, sum(client.nthreads().values()))
        results = _in_order(lambda item: client.submit(_call, shared, item, pure=False), items, ahead)
    return list(track(results, label, len(items)))


def _call(function: Callable[[T], R], item: T) -> R:
    return function(item)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Run this block's Dask work and every `spread` on the scheduler at `address`; `None` stays local."""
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
