from importlib import import_module

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from affinfer import InputError
from affinfer.parallel import cluster
from affinfer.studies import STUDIES, run_study
from affinfer.studies.runner import Outcome, Run


def test_each_replication_has_its_own_stream():
    def draws(iterations, seed=0):
        found = Run("test", iterations, seed).replicate(lambda shift, rng: {"x": shift + rng.random()}, [0, 10])
        return np.array([setting["x"] for setting in found])

    many = draws(100)
    assert np.array_equal(draws(7), many[:, :7])
    assert np.array_equal(np.floor(many), np.repeat([[0], [10]], 100, axis=1))
    assert len(np.unique([many % 1, draws(100, seed=1) % 1])) == 400


def test_workers_and_clusters_give_the_same_table(scheduler):

    alone = run_study("estimated", 3).csv()
    with threadpool_limits(2):
        assert run_study("estimated", 3).csv() == alone
    with cluster(scheduler):
        assert run_study("estimated", 3).csv() == alone


def test_a_failed_figure_leaves_earlier_results(tmp_path):
    Outcome([{"a": 1.5}], lambda figure: figure.subplots()).write(tmp_path, "study")
    with pytest.raises(ZeroDivisionError):
        Outcome([{"a": 2.5}], lambda figure: 1 / 0).write(tmp_path, "study")
    assert (tmp_path / "study.csv").read_text() == "a\n1.5\n"


@pytest.mark.parametrize("name", STUDIES)
def test_every_listed_study_exists(name):
    module, function = STUDIES[name].function.split(":")
    assert callable(getattr(import_module(f"affinfer.studies.{module}"), function))


def test_refusals():
    with pytest.raises(InputError, match="Did you mean 'normality'"):
        run_study("normalty")
    with pytest.raises(InputError, match="at least 2"):
        run_study("s1", 0)
