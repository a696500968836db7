"""Calls that are missing more often in cases or controls must not make null variants significant, by any route."""

import numpy as np
import pytest
from scipy.stats import chi2

import affinfer as af


@pytest.mark.parametrize("lacking", ["one ancestry's cases", "half of the controls"])
@pytest.mark.parametrize("route", ["scan", "joint", "loci"])
def test_null_variants_stay_null(as_genotypes, cohort_of, saved, route, lacking):
    rng, n, m, ancestry = np.random.default_rng(0), 1600, 400, np.arange(1600) % 2
    frequency = rng.beta(*(9 * np.array([p := rng.uniform(0.2, 0.8, m), 1 - p])), (2, m))
    G, y = rng.binomial(2, frequency[ancestry]).astype(float), 1.0 * (rng.random(n) < 0.2)
    chance = 0.6 * y * ancestry if lacking == "one ancestry's cases" else 0.5 * (1 - y)
    G[rng.random((n, m)) < chance[:, None]] = np.nan
    genotypes = as_genotypes(G, m if route == "loci" else 4)
    cohort = cohort_of(genotypes, y, 1.0 * ancestry[:, None], genotypes)
    if route == "scan":
        p = af.genetics.scan(cohort).p_value
    elif route == "loci":
        score = saved("rsID effect_allele other_allele effect_weight\nrs0 A G 1\n")
        p = af.genetics.associate(cohort, score=score).variant_effects().alone.p_value
    else:
        parts = (
            cohort_of(genotypes, y, cohort.covariates, genotypes.select(variants=[j, j + 1])) for j in range(0, m, 2)
        )
        p = np.concatenate([af.genetics.associate(part).variant_effects().p_value for part in parts])
    assert 0.8 < np.mean(chi2.isf(p, 1)) < 1.2
