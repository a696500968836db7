import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.kernels.moments import Moments


@pytest.mark.parametrize(("n", "m"), [(3, 1), (1501, 70), (33_003, 7)])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("people", ["all", "shuffled", "few", "weighted"])
def test_moments_equal_those_of_the_filled_matrix(as_genotypes, draw_counts, n, m, missing, people):
    rng, counts = np.random.default_rng(0), draw_counts(n, m)
    counts[1:, ::2][rng.random(counts[1:, ::2].shape) < missing] = np.nan
    rows = {"shuffled": rng.permutation(n)[: n // 2 + 1], "few": np.arange(0, n, 10)}.get(people, np.arange(n))
    variants = rng.permutation(m)
    G = counts[np.ix_(rows, variants)]
    C, y = rng.normal(1e4, 1, (len(rows), 2)), rng.normal(size=len(rows))
    X = np.hstack([np.where(np.isnan(G), np.nanmean(G, axis=0), G), C])
    weights = rng.uniform(1, 2, len(rows)) if people == "weighted" else None

    source = GenotypeRows(as_genotypes(counts).select(rows, variants), C, y, weights)
    expected = Moments.of(X, y, weights)
    assert_allclose(source.moments.mean, expected.mean)
    assert_allclose(source.moments.gram, expected.gram, rtol=1e-9, atol=1e-7)
    assert_allclose(source.whole().X, X)
    assert_allclose(source.reduce(lambda block: block.X.T @ block.y, np.add), X.T @ y, atol=1e-6)


def test_constants(as_genotypes):
    genotypes = as_genotypes(np.array([[1, 0], [1, 2], [np.nan, 1]]))
    rows = GenotypeRows(genotypes, np.full((3, 1), 5.0), np.arange(3.0))
    assert_array_equal(rows.constants(), [1, np.nan, 5, np.nan])
