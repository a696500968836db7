import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.genome import ld
from affinfer.kernels.dosages import centre
from affinfer.kernels.fingerprints import fingerprints, repeated
from affinfer.kernels.z_blocks import with_ld_noise


def test_ld_noise_gives_the_likelihood_of_the_dense_formula():
    rng, noise = np.random.default_rng(0), 0.002
    R, z = np.corrcoef(rng.normal(size=(40, 6)).cumsum(axis=1).T), np.array([1, -3, 9, 5, 0, 2.0])
    s = 1 + noise * 81
    shrunk = R + np.sqrt(noise * s) * (np.eye(6) - R)
    C = s * shrunk - (s - 1) * np.outer(shrunk[2], shrunk[2])
    score, information, scale = with_ld_noise(z, R, noise, 1.0)
    assert_allclose(score * scale, shrunk @ np.linalg.solve(C, z))
    assert_allclose(information * np.outer(scale, scale), shrunk @ np.linalg.solve(C, shrunk), rtol=1e-6)


@pytest.mark.parametrize("m", [1, 31, 32, 233, 3200, 3201, 3450])
def test_a_cut_costs_the_ld_that_crosses_it(tmp_path, monkeypatch, m):
    rng, n, costs = np.random.default_rng(m), 200, []
    G = rng.binomial(2, 0.4, (n, m)).astype(float)
    for j in range(1, m):
        G[:, j] = np.where(rng.random(n) < 0.6, G[:, max(j - rng.choice([1, 200, 201]), 0)], G[:, j])
    variants = Variants.of(id=np.arange(m), chromosome=[1] * m, position=10**6 * np.arange(1, m + 1))
    write_bed(tmp_path / "g", G, variants, Samples.of(None, np.arange(n)))
    original = ld.run_starts
    monkeypatch.setattr(ld, "run_starts", lambda own, *rest: costs.append(own) or original(own, *rest))
    blocks = ld.LD.of(open_genotypes(bfile=tmp_path / "g")).blocks([np.arange(m)], variants.position)
    assert np.concatenate(blocks).tolist() == list(range(m))
    r2 = np.atleast_2d(np.corrcoef(G.T)) ** 2
    r2 = np.tril(np.triu(r2 * (r2 > 16 / n), 1), 200)
    assert_allclose(costs[0], [r2[max(cut - 200, 0) : cut, cut : cut + 200].sum() for cut in range(m)], atol=1e-3)


def test_dosages_are_centred_among_those_who_have_them():
    counts = np.array([[0, 1, np.nan, 2], [0.25, np.nan, np.nan, 1], [np.nan] * 4])
    called, mean, variance, fractional = centre(counts)
    assert (called.tolist(), fractional.tolist()) == ([3, 2, 0], [False, True, False])
    assert_allclose([mean, variance], [[1, 0.625, 0], [2 / 3, 0.375**2, 0]])
    assert_allclose(counts, [[-1, 0, 0, 1], [-0.375, 0, 0, 0.375], [0] * 4])


def test_words_have_the_same_fingerprint_only_if_they_are_the_same():
    words = [f"{prefix}{j}" for prefix in ("rs", "1:", "", "0", "é") for j in range(40_000)]
    keys = fingerprints(pa.chunked_array([pa.array(["x", *words])[1:], [], ["", "rs7", "\0"]], pa.string()))
    assert np.flatnonzero(repeated(keys)).tolist() == [7, len(words) + 1]
    assert np.flatnonzero(keys == 0).tolist() == [len(words)]
