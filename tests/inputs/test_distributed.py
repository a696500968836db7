"""Dask collections give the answer of the same rows in memory, on a real cluster too."""

import os
import time
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import affinfer as af
from affinfer.parallel import cluster, distribute


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((600, 3)) + np.array([0, 1e6, 0]), columns=["a", "b", "y"])
    table = table.assign(g=np.repeat(list("uvw"), 200), w=rng.integers(0, 3, 600), site=rng.integers(0, 40, 600))
    table.loc[:70, "a"] = np.nan
    return table


def assert_same(ours, theirs):
    assert (ours.terms, ours.n_obs) == (theirs.terms, theirs.n_obs)
    assert_allclose(ours.coefficients().estimate, theirs.coefficients().estimate, rtol=1e-7)
    assert_allclose(ours.coefficients().std_error, theirs.coefficients().std_error, rtol=1e-7)


@pytest.mark.parametrize("chunks", [(1000, 3), (97, 2), (13, 1)])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_arrays_in_any_chunks(table, chunks, vcov):
    rows = table.dropna()
    X, y, w = np.c_[rows.a, rows.b, rows.a, np.ones(len(rows))], rows.y.to_numpy(), rows.w.to_numpy()
    ours = af.fit(da.from_array(X, chunks), da.from_array(y, 50), "x1 = 0.1", weights=w, vcov=vcov)
    assert_same(ours, af.fit(X, y, "x1 = 0.1", weights=w, vcov=vcov))


@pytest.mark.parametrize("partitions", [1, 11])
def test_frames_in_any_partitions(table, partitions):
    options = {"weights": "w", "clusters": "site"}
    frame = dd.from_pandas(table, npartitions=partitions)
    for formula in ("y ~ a*g + b + C(w)", "y ~ a + I(a**2)"):
        assert_same(af.fit(formula, frame, **options), af.fit(formula, table, **options))
    assert_same(af.fit(frame[["a", "b"]], frame.y), af.fit(table[["a", "b"]], table.y))


def test_bad_chunks_are_refused(table):
    with pytest.raises(af.InputError, match="chunk that starts at row 0"):
        af.fit(da.from_array(table[["a"]].to_numpy(), 300), table.y.to_numpy())
    with pytest.raises(af.InputError, match="center"):
        af.fit("y ~ center(a)", dd.from_pandas(table, npartitions=2))


def test_a_cluster_of_processes_survives_the_death_of_a_worker(table, tmp_path, scheduler):
    def die_once(value, mark):
        time.sleep(0.02)
        try:
            Path(mark).touch(exist_ok=False)
        except FileExistsError:
            return value
        os._exit(1)

    rows = table.dropna()
    X = da.from_array(rows[["a", "b"]].to_numpy(), (60, 2)).map_blocks(
        die_once, tmp_path / "fit", meta=np.empty((0, 0))
    )
    with cluster(scheduler):
        ours = af.fit(X, rows.y.to_numpy(), vcov="HC1")
        squares = distribute(lambda j: die_once(j * j, tmp_path / "spread"), range(12), "Squares")
    assert (tmp_path / "fit").exists() and (tmp_path / "spread").exists()
    assert_same(ours, af.fit(rows[["a", "b"]].to_numpy(), rows.y.to_numpy(), vcov="HC1"))
    assert squares == [j * j for j in range(12)]


def test_text_labels_that_differ_by_a_point_and_a_zero_are_different_clusters(table):
    labelled = table.assign(site=[f"v{site // 2}" + ".0" * (site % 2) for site in table.site])
    assert_same(
        *(af.fit("y ~ a", rows, clusters="site") for rows in (dd.from_pandas(labelled, npartitions=3), labelled))
    )
