import numpy as np
import pytest

from affinfer import InputError
from affinfer.theory import interval_rates

N, P = 10**8, 10**6
LOG = np.log(P)


def test_one_coefficient():
    rates = interval_rates(N, P, 10, sparsity_bound=100)
    assert (rates.regime, rates.adaptive) == ("sparse loading", True)
    assert rates.minimax_length == pytest.approx(N**-0.5 + 10 * LOG / N)
    assert not interval_rates(N, P, 10, sparsity_bound=1000).adaptive
    known = interval_rates(N, P, 10, sparsity_bound=1000, known_cov=True)
    assert known.adaptive
    assert known.adaptive_detection_boundary == pytest.approx(N**-0.5)


def test_dense_loadings_cannot_adapt():
    dense = interval_rates(N, P, 10, P, sparsity_bound=100)
    assert (dense.regime, dense.adaptive) == ("dense loading", False)
    assert dense.minimax_length == pytest.approx(10 * np.sqrt(LOG / N))
    assert dense.adaptive_length == pytest.approx(100 * np.sqrt(LOG / N))
    between = interval_rates(N, P, 2, 2500, sparsity_bound=100, known_cov=True)
    assert (between.regime, between.adaptive) == ("moderately dense loading", False)
    assert between.adaptive_length == pytest.approx(50 / np.sqrt(N))


def test_a_vector_counts_by_its_norms():
    by_vector = interval_rates(200, 6, 1, [3, -3, 0, 0, 3, 0])
    assert by_vector.minimax_length == pytest.approx(3 * interval_rates(200, 6, 1, 3).minimax_length)
    with pytest.raises(InputError, match="all zero"):
        interval_rates(200, 3, 1, np.zeros(3))
