import numpy as np
import pandas as pd
import pytest

import affinfer as af
from affinfer.genetics.genome.duplicates import repeated_samples


@pytest.fixture
def cohort_of(as_genotypes, tmp_path):
    def load(counts, y, protein):
        genotypes = as_genotypes(counts)
        table = pd.DataFrame({"IID": genotypes.samples.individual, "y": y, "protein": protein})
        table.to_csv(tmp_path / "traits.tsv", sep="\t", index=False)
        (tmp_path / "list").write_text("\n".join(genotypes.variants.id[::100]))
        return af.genetics.load_cohort(
            bfile=genotypes.path, pheno=tmp_path / "traits.tsv", trait="y", extract=tmp_path / "list"
        )

    return load


@pytest.mark.parametrize("relatedness", ["auto", "kinship"])
def test_people_entered_twice_give_the_results_of_one_row_each(cohort_of, draw_counts, tmp_path, relatedness):
    rng, counts = np.random.default_rng(0), draw_counts(200, 1200, siblings=2)
    y, protein = rng.normal(size=200), 2 * counts[:, 0] + rng.normal(size=200)
    gwas = pd.DataFrame({"SNP": [f"rs{j}" for j in range(1200)], "A1": "A", "A2": "G", "SE": 0.01, "N": 20_000})
    gwas.assign(BETA=rng.normal(0, 0.01, 1200)).to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)
    results = []
    for who in (np.arange(200), np.r_[:200, :200, :50]):
        cohort = cohort_of(counts[who], y[who], protein[who])
        joint, by_locus = (
            af.genetics.associate(cohort, gwas=study, relatedness=relatedness)
            for study in (None, tmp_path / "gwas.tsv")
        )
        learned = af.genetics.constrain(cohort, ["protein"], relatedness=relatedness)
        assert learned.source["n_obs"] == 200
        results.append([joint.variant_effects().std_error, by_locus.variant_effects().alone.std_error])
    np.testing.assert_allclose(*results, rtol=1e-4)
    assert "250 duplicates" in joint.adjustment.describe()


def test_copies_are_found_despite_wrong_and_missing_calls(as_genotypes, draw_counts):
    rng, who = np.random.default_rng(1), np.r_[:400, :100]
    counts = draw_counts(400, 1500, siblings=4)[who]
    counts = np.where(rng.random(counts.shape) < 0.005, rng.integers(3, size=counts.shape), counts)
    counts[rng.random(counts.shape) < 0.03] = np.nan
    for y in (rng.normal(size=400), rng.integers(2, size=400).astype(float)):
        assert sorted(who[~repeated_samples(as_genotypes(counts), y[who])]) == list(range(400))


@pytest.mark.parametrize("scale", ["continuous", "rounded", "common disease", "rare disease"])
@pytest.mark.parametrize("copies", [2, 5])
def test_twins_and_replicates_with_values_of_their_own_all_stay(as_genotypes, draw_counts, scale, copies):
    rng, who = np.random.default_rng(2), np.repeat(np.arange(150), copies)
    genotypes = as_genotypes(draw_counts(150, 600)[who])
    for _ in range(10):
        y = 0.9 * rng.normal(size=150)[who] + 0.44 * rng.normal(size=len(who))
        y = {"continuous": y, "rounded": y.round(1), "common disease": y > 0, "rare disease": y > 1.5}[scale]
        assert not repeated_samples(genotypes, y.astype(float)).any()


def test_duplicates_are_told_from_the_twins_beside_them(as_genotypes, draw_counts):
    who = np.r_[:200, :100, 150:160]
    y = np.random.default_rng(3).normal(size=len(who))
    y[300:] = y[150:160]
    assert sorted(who[repeated_samples(as_genotypes(draw_counts(200, 600)[who]), y)]) == list(range(150, 160))
