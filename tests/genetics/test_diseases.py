"""`associate` for a case/control trait with a GWAS."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import affinfer as af


@pytest.mark.parametrize(("prevalence", "siblings"), [(0.05, False), (0.3, True)])
def test_log_odds_are_protected_and_pooled(two_ancestries, assert_rate, prevalence, siblings):
    study, cohort, outside = two_ancestries(seed=51, prevalence=prevalence, siblings=siblings)
    result = af.genetics.associate(cohort, **outside)
    found = result.to_pandas().dropna()
    truth = study.truth(found.term)
    assert result.adjustment.kind == ("kinship" if siblings else "none")
    assert_rate((found.conf_low < truth) & (truth < found.conf_high), 0.95)
    assert 0.7 < np.mean((found.conf_high - found.conf_low) / (3.92 * found.std_error_alone)) < 0.9
    pooled, alone = (
        np.sum(((found[name] - truth) / found.std_error) ** 2) for name in ("estimate_pooled", "estimate_alone")
    )
    assert pooled < 0.3 * alone
    assert_allclose(
        found[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]], np.exp(found[["estimate", "conf_low", "conf_high"]])
    )
    single = ~found.locus.duplicated(keep=False)
    assert_allclose(found.estimate_gwas[single], found.beta_gwas[single], rtol=0.02)


@pytest.fixture(scope="module")
def population():
    """Sixty-six unlinked variants explain 35% of a liability."""
    rng = np.random.default_rng(0)
    frequency = rng.uniform(0.2, 0.8, 66)
    effect = rng.choice([-1, 1], 66) * np.sqrt(0.35 / 66 / (2 * frequency * (1 - frequency)))
    G = (rng.random((2, 150_000, 66), np.float32) < frequency).sum(axis=0, dtype=np.int8)
    liability = (G - 2 * frequency) @ effect + np.sqrt(0.65) * rng.normal(size=len(G))
    return SimpleNamespace(G=G, frequency=frequency, effect=effect, liability=liability)


def write_gwas(path, genotypes, frequency, beta, share, n=400_000, scale="log odds"):
    variance, variants = share * (1 - share), genotypes.variants
    error = 1 / np.sqrt(2 * frequency * (1 - frequency) * n * variance)
    columns = {
        "log odds": {"BETA": beta, "SE": error, "N": n},
        "odds ratios": {"OR": np.exp(beta), "SE": error, "N": 4 * n * variance},
        "no size": {"BETA": beta, "SE": error},
        "risk": {"BETA": beta * variance, "SE": error * variance, "N": n},
        "z": {"Z": beta / error, "N": 4 * n * variance},
    }
    names = {"SNP": variants.id, "A1": variants.effect_allele, "A2": variants.other_allele, "EAF": frequency}
    pd.DataFrame(names | columns[scale]).to_csv(path, sep="\t", index=False)
    return path


def sample(population, rng, prevalence, share, n):
    """Return genotypes and outcomes with this share of cases, and each variant's log odds over everyone."""
    case = population.liability > norm.isf(prevalence)
    groups = (np.flatnonzero(case), round(n * share)), (np.flatnonzero(~case), n - round(n * share))
    people = np.concatenate([rng.choice(group, size, replace=False) for group, size in groups])
    cases, controls = (population.G[group].mean(axis=0) for group, _ in groups)
    return population.G[people], 1.0 * case[people], np.log(cases / (2 - cases) * (2 - controls) / controls)


@pytest.mark.parametrize(("prevalence", "share", "helps"), [(0.3, 0.3, True), (0.3, 0.5, True), (0.02, 0.5, False)])
def test_the_score_is_used_where_it_helps_and_never_changes_the_scale(
    population, as_genotypes, cohort_of, tmp_path, prevalence, share, helps
):
    G, y, truth = sample(population, np.random.default_rng(1), prevalence, share, 6000)
    genotypes = as_genotypes(G, 22)
    gwas = write_gwas(tmp_path / "gwas.tsv", genotypes, population.frequency, truth, 0.2)
    with_score, alone = (af.genetics.scan(cohort_of(genotypes, y), gwas=given) for given in (gwas, None))
    assert with_score.beta @ truth / (alone.beta @ truth) == pytest.approx(1, abs=0.04)
    ratio = np.mean(with_score.std_error / alone.std_error)
    assert 0.85 < ratio < 0.95 if helps else ratio == 1


def test_shared_effects_of_unlinked_variants_are_no_overlap(as_genotypes, draw_counts, cohort_of, tmp_path):
    rng, G = np.random.default_rng(3), draw_counts(1500, 4000)
    beta = rng.normal(0, 0.15, 4000) * (rng.random(4000) < 0.05)
    y = 1.0 * (rng.logistic(size=1500) < (G - G.mean(axis=0)) @ beta)
    genotypes = as_genotypes(G, 22)
    gwas = write_gwas(
        tmp_path / "gwas.tsv", genotypes, G.mean(axis=0) / 2, beta + rng.normal(0, 0.03, 4000), 0.5, 10_000
    )
    learned = af.Constraints(
        np.eye(3), beta[:3], genotypes.variants.name[:3], covariance=0.01 * np.eye(3), family="binomial"
    )
    result = af.genetics.associate(cohort_of(genotypes, y), learned, gwas=gwas)
    assert np.isnan(result.replications[0].study.overlap.estimate)
    assert len(result.scores.each) == 2


@pytest.mark.parametrize("scale", ["log odds", "odds ratios", "no size", "risk", "z"])
@pytest.mark.parametrize("share", [0.03, 0.5])
def test_a_gwas_keeps_its_own_log_odds_whatever_its_share_of_cases(
    population, as_genotypes, cohort_of, tmp_path, share, scale
):
    G, y, truth = sample(population, np.random.default_rng(2), 0.1, 0.25, 600)
    genotypes = as_genotypes(G[:, :22], 22)
    gwas = write_gwas(tmp_path / "gwas.tsv", genotypes, population.frequency[:22], truth[:22], share, scale=scale)
    assert_allclose(
        af.genetics.associate(cohort_of(genotypes, y), gwas=gwas).to_pandas().estimate_gwas, truth[:22], rtol=0.02
    )
