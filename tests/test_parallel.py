import os
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import affinfer as af
from affinfer import parallel


def test_overlapping_threads_leave_blas_as_it_was():
    entered, left = threading.Event(), threading.Event()

    def second():
        with parallel.one_blas_thread():
            entered.set()
            left.wait()

    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        with parallel.one_blas_thread():
            inside = pool.submit(second)
            entered.wait()
            during = parallel.thread_count()
        left.set()
        inside.result()
        assert (during, parallel.thread_count()) == (1, 2)


def test_a_dead_worker_process_is_one_message():
    with threadpool_limits(2), pytest.raises(af.SolverError, match="worker process died"):
        list(parallel.local_map(os._exit, [1, 1], processes=True))


@pytest.fixture
def empty(monkeypatch):
    """A scheduler on loopback that has no workers."""
    ports = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **ports) as scheduler:
        yield scheduler


def fit():
    return af.fit(da.arange(10.0, chunks=5), np.arange(10.0) % 3)


def spread():
    return parallel.distribute(abs, [-1, -2], "")


@pytest.mark.parametrize("work", [fit, spread])
def test_a_cluster_without_workers_is_refused(empty, monkeypatch, work):
    monkeypatch.setattr(parallel, "_PATIENCE", 0.5)
    with parallel.cluster(empty.scheduler_address), pytest.raises(af.InputError, match="no workers"):
        work()


def test_a_users_own_client_is_watched_too(empty, monkeypatch):
    monkeypatch.setattr(parallel, "_PATIENCE", 0.5)
    with Client(empty.scheduler_address), pytest.raises(af.InputError, match="no workers"):
        fit()


@pytest.mark.parametrize("work", [fit, spread])
def test_a_lost_scheduler_is_one_message(empty, work):
    with pytest.raises(af.SolverError, match="stopped answering"), parallel.cluster(empty.scheduler_address):
        threading.Timer(0.2, empty.close).start()
        work()


def test_a_frame_with_categories_is_fitted_on_a_cluster(scheduler):
    table = pd.DataFrame({"y": np.arange(30.0) % 7, "g": list("abc") * 10, "h": list("uv") * 15})
    with parallel.cluster(scheduler):
        np.testing.assert_allclose(af.fit("y ~ g + h", dd.from_pandas(table, 3)).coef, af.fit("y ~ g + h", table).coef)
