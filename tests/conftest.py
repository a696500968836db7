import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """The tests' matrices are small, and pytest-xdist already fills the cores."""
    import scipy.linalg  # noqa: F401

    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets with other tools' results, which is kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def assert_covers():
    """Check coverage from both sides, allowing three binomial standard errors. The first axis is replications.

    `most` is for intervals that are cautious by design, whose length is then checked in another way.
    """

    def check(covered, level=0.95, most=None):
        covered = np.asarray(covered)
        margin = 3 * np.sqrt(level * (1 - level) / len(covered))
        assert level - margin <= covered.mean() <= (most or min(level + margin, 0.995))

    return check


@pytest.fixture(scope="session")
def assert_rate():
    """Check that events happen at a rate, from both sides, to within 3.3 binomial standard errors."""

    def check(events, rate):
        events = np.asarray(events)
        assert abs(events.mean() - rate) <= 3.3 * np.sqrt(rate * (1 - rate) / events.size), events.mean()

    return check


@pytest.fixture
def scheduler():
    """The address of a cluster of two worker processes on loopback. Every port is its own."""
    from distributed import LocalCluster

    ports = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **ports) as workers:
        yield workers.scheduler_address
