import numpy as np

from affinfer.genetics.genome.pruning import prune


def test_pruning_matches_plink(stock_mice):
    kept = stock_mice.genotypes.variants.id[prune(stock_mice.genotypes, window=50, step=5, r2=0.5)]
    assert list(kept) == (stock_mice.reference / "prune_plink2.prune.in").read_text().split()


def test_copies_are_thinned_within_a_chromosome_despite_swaps_and_missing_calls(as_genotypes, draw_counts):
    g, h = draw_counts(200, 2).T
    G = np.column_stack([g, 2 - g, h, g, np.ones(200), h])
    G[:100, 1] = np.nan
    genotypes = as_genotypes(G, chromosomes=2)
    assert list(prune(genotypes, r2=0.99)) in ([0, 2, 3, 5], [1, 2, 3, 5])
    assert not len(prune(genotypes.select(variants=slice(0))))
