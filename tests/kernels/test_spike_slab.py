from itertools import product

import numpy as np
import pytest
from scipy import stats

from affinfer.kernels.partition import run_starts
from affinfer.kernels.spike_slab import Slabs, sample_effects

VARIANCES, RATES = np.array([[2.0, 100.0], [1.0, 50.0]]), np.array([0.1, 0.03])
SCALE = np.array([0, 1, 0, 0, 1])
R = 0.97 ** np.abs(np.subtract.outer([0, 1, 2, 20, 60], [0, 1, 2, 20, 60]))


def sample(z, R, sweeps):
    return sample_effects(z, R.astype(np.float32), SCALE, Slabs.of(VARIANCES, RATES), 50, sweeps, np.empty((0, 0)))


@pytest.mark.parametrize("z", [[12, 12.1, 11.6, 7, 1], [2.5, 3, 2.8, -1, -4]], ids=["strong", "weak"])
def test_the_sampler_agrees_with_enumeration(z):
    z, weights, means, counts = np.array(z, dtype=float), [], [], []
    for kinds in map(np.array, product([-1, 0, 1], repeat=5)):
        V = np.diag(np.where(kinds < 0, 0, VARIANCES[SCALE, kinds]))
        prior = np.prod(np.where(kinds < 0, 1 - RATES.sum(), RATES[kinds]))
        weights.append(prior * stats.multivariate_normal(cov=R + R @ V @ R).pdf(z))
        means.append(V @ R @ np.linalg.solve(R + R @ V @ R, z))
        counts.append([np.sum(kinds == 0), np.sum(kinds == 1)])
    mean, count = sample(z, R, 200_000)
    np.testing.assert_allclose(mean, np.average(means, axis=0, weights=weights), atol=0.06)
    np.testing.assert_allclose(count, np.average(counts, axis=0, weights=weights), atol=0.02)


def test_counting_the_other_allele_only_mirrors_the_answer():
    z, sign = np.array([12, 12.1, 11.6, 7, 1.0]), np.array([1, -1, -1, 1, -1])
    np.testing.assert_allclose(sample(z * sign, R * np.outer(sign, sign), 100)[0], sign * sample(z, R, 100)[0])


@pytest.mark.parametrize("seed", range(5))
def test_the_runs_are_the_cheapest(seed):
    costs = np.random.default_rng(seed).exponential(size=11)

    def total(edges):
        sizes = np.diff(edges)
        return costs[edges[:-1]].sum() + 0.1 * sizes @ sizes if sizes.max() <= 4 else np.inf

    starts, edges = run_starts(costs, 0.1, 4), [11]
    while edges[0]:
        edges.insert(0, starts[edges[0]])
    best = min(total(np.flatnonzero([1, *cuts, 1])) for cuts in product([0, 1], repeat=10))
    assert total(edges) == pytest.approx(best)
