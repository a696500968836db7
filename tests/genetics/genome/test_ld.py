import numpy as np
import pandas as pd
import pytest

from affinfer.genetics.genome.ld import clump, prune


def test_pruning_matches_plink(stock_mice):
    kept = stock_mice.genotypes.variants.id[prune(stock_mice.genotypes, window=50, step=5, r2=0.5)]
    assert list(kept) == (stock_mice.reference / "prune_plink2.prune.in").read_text().split()


@pytest.mark.parametrize("trait", ["hdl", "total_cholesterol"])
def test_clumping_matches_plink(stock_mice, trait):
    p = pd.read_table(stock_mice.reference / f"glm.{trait}.glm.linear").P.to_numpy()
    chosen = clump(stock_mice.genotypes, np.log10(p), p_threshold=5e-8, r2=0.5, kb=1000)
    reference = pd.read_table(stock_mice.reference / f"clump_{trait}.clumped", sep=r"\s+")
    assert list(stock_mice.genotypes.variants.id[chosen]) == list(reference.SNP)


def test_copies_are_thinned_within_a_chromosome_despite_swaps_and_missing_calls(as_genotypes, draw_counts):
    g, h = draw_counts(200, 2).T
    G = np.column_stack([g, 2 - g, h, g, np.ones(200), h])
    G[:100, 1] = np.nan
    genotypes = as_genotypes(G, chromosomes=2)
    assert list(prune(genotypes, r2=0.99)) in ([0, 2, 3, 5], [1, 2, 3, 5])
    log10_p = np.array([-9, -10, -8, -20, np.nan, -1])
    assert list(clump(genotypes, log10_p, r2=0.99)) == [3, 1, 2]
    assert list(clump(genotypes, log10_p, kb=0.5)) == [3, 1, 0, 2]
    assert not len(clump(genotypes, log10_p, p_threshold=1e-30))
    assert not len(prune(genotypes.select(variants=slice(0))))
