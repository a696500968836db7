import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import affinfer as af
from affinfer.genetics.outside import OutsideStudy, gather_evidence
from affinfer.studies.genetic_example import Population


@pytest.fixture(scope="module")
def population():
    return Population.make(np.random.default_rng(0))


@pytest.fixture(scope="module")
def cohort(population, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("outside") / "target"
    population.write_cohort(prefix, 1000, np.random.default_rng(1), proteins=False)
    return af.genetics.load_cohort(
        bfile=prefix, pheno=f"{prefix}.pheno.tsv", covar=f"{prefix}.covar.tsv", trait="glucose"
    )


@pytest.fixture
def gwas(population, tmp_path):
    population.write_gwas(tmp_path / "gwas.tsv", 50_000, np.random.default_rng(2))
    return pd.read_csv(tmp_path / "gwas.tsv", sep="\t")


def associate(cohort, table, folder, **study):
    table.to_csv(folder / "other.gz", sep="\t", index=False)
    return af.genetics.associate(cohort, gwas=OutsideStudy(folder / "other.gz", **study), relatedness="none")


def test_every_format_gives_one_answer(cohort, gwas, tmp_path):
    expected = associate(cohort, gwas, tmp_path).variant_effects()
    g = gwas.sample(frac=1, random_state=0)
    # All count the other allele.
    a1, a2, beta, se, frequency = (
        g.other_allele,
        g.effect_allele,
        -g.beta,
        g.standard_error,
        1 - g.effect_allele_frequency,
    )
    place = {"POS": g.base_pair_location, "ID": g.rsid}
    tables = [
        {"SNP": g.rsid, "A1": a1, "A2": a2, "freq": frequency, "b": beta, "se": se, "p": 0.5, "N": g.n},
        {"CHROM": g.chromosome, "GENPOS": g.base_pair_location, "ID": g.rsid, "ALLELE0": a2, "ALLELE1": a1}
        | {"A1FREQ": frequency, "N": g.n, "TEST": "ADD", "BETA": beta, "SE": se},
        {"#CHROM": g.chromosome, **place, "REF": a1, "ALT": a2, "A1": a1, "A1_FREQ": frequency, "TEST": "ADD"}
        | {"OBS_CT": g.n, "BETA": beta, "SE": se},
    ]
    for table in tables:
        found = associate(cohort, pd.DataFrame(table), tmp_path).variant_effects()
        np.testing.assert_allclose(found.estimate, expected.estimate, rtol=1e-7)
    ldsc = pd.DataFrame({"SNP": g.rsid, "A1": a1, "A2": a2, "Z": beta / se, "N": g.n})
    found = associate(cohort, ldsc, tmp_path).variant_effects()
    assert np.all(np.abs(found.estimate - expected.estimate) < 0.5 * expected.std_error)


def test_a_missing_sample_size_is_implied_or_asked_for(cohort, gwas, tmp_path):
    implied = associate(cohort, gwas.drop(columns="n"), tmp_path)
    size = re.search(r"imply ([\d,]+) people", " ".join(implied.summary().notes))[1]
    assert int(size.replace(",", "")) == pytest.approx(50_000, rel=0.15)
    with pytest.raises(af.InputError, match="--gwas-n"):
        associate(
            cohort, gwas.assign(z=gwas.beta / gwas.standard_error).drop(columns=["n", "standard_error"]), tmp_path
        )
    given = associate(cohort, gwas.drop(columns="n"), tmp_path, n=50_000).fit.coef
    np.testing.assert_allclose(given, associate(cohort, gwas, tmp_path).fit.coef)


def test_odds_ratios_give_their_z_scores_with_a_note(cohort, gwas, tmp_path):
    result = associate(cohort, gwas.assign(odds_ratio=np.exp(gwas.beta)).drop(columns="beta"), tmp_path)
    np.testing.assert_allclose(result.fit.coef, associate(cohort, gwas, tmp_path).fit.coef, atol=1e-9)
    assert "odds ratios" in " ".join(result.summary().notes)


def test_a_barely_significant_gwas_is_used_whatever_the_seed(cohort, gwas, tmp_path):
    z = gwas.beta / gwas.standard_error
    gwas.assign(beta=gwas.beta * 5.5 / z.abs().max()).to_csv(tmp_path / "weak", index=False)
    for seed in range(5):
        assert len(af.genetics.associate(cohort, gwas=tmp_path / "weak", relatedness="none", rng=seed).variants)


def test_a_wrong_allele_is_named_by_its_neighbours(cohort, gwas, tmp_path):
    effects = associate(cohort, gwas, tmp_path).variant_effects()
    weakest = min(effects.terms, key=lambda term: gwas.beta[gwas.rsid == term].abs().item())
    gwas.loc[gwas.rsid == weakest, "beta"] *= -1
    listed = replace(cohort, extracted=cohort.genotypes.select(variants=gwas.rsid.isin(effects.terms).to_numpy()))
    result = associate(listed, gwas[gwas.rsid != effects.terms[0]], tmp_path)
    notes = " ".join(result.summary().notes)
    assert f"sign): {weakest}." in notes
    assert f"no usable z-score for 1 term: {effects.terms[0]}." in notes
    assert result.fit.constraints_used


@pytest.mark.parametrize("overlap", [0, 1000])
def test_chosen_variants_are_free_of_the_winners_curse(cohort, population, gwas, tmp_path, overlap):
    """Every block has an effect just too small to be found, so those that are found owe it to their noise."""
    rng, N, errors, own_errors = np.random.default_rng(3), 3000, [], []
    sd, X = np.sqrt(population.ld.diagonal()), cohort.genotypes.filled()
    effects = np.where(np.arange(len(sd)) % 10 == 0, 0.065 / sd, 0)
    truth, X = population.ld @ effects / sd, (X - X.mean(axis=0)) / X.std(axis=0)
    for replication in range(8):
        y = X @ (effects * sd) + np.sqrt(1 - 120 * 0.065**2) * rng.normal(size=cohort.n)
        replace(population, effects=effects).write_gwas(tmp_path / "gwas.tsv", N - overlap, rng)
        table, own = pd.read_csv(tmp_path / "gwas.tsv", sep="\t"), X.T @ y / cohort.n
        r = (table.beta * sd * (N - overlap) + own * overlap) / N
        table.assign(beta=r, standard_error=np.sqrt((1 - r**2) / N), n=N).to_csv(
            tmp_path / "gwas.tsv", sep="\t", index=False
        )
        study = OutsideStudy(tmp_path / "gwas.tsv", overlap, p_threshold=1e-5)
        found = gather_evidence(study, replace(cohort, y=y), None, replication)
        chosen = found.variants.variant_rows
        errors += list((found.marginals.correlation - truth[chosen]) * np.sqrt(found.marginals.size))
        own_errors += list((own - truth)[chosen] * np.sqrt(cohort.n))
    assert abs(np.mean(errors)) < 3.5 / np.sqrt(len(errors))
    assert abs(np.mean(own_errors)) < 0.35
    assert 0.8 < np.std(errors) < 1.2


@pytest.mark.parametrize("shares_structure", [False, True])
def test_intervals_cover_among_relatives(shared, tmp_path, assert_covers, shares_structure):
    files = {"bfile": shared / "mice" / "mice", "pheno": shared / "mice" / "mice.pheno.tsv"}
    mice, rng = af.genetics.load_cohort(**files, trait="bmi"), np.random.default_rng(4)
    genotypes = mice.genotypes.select(variants=slice(None, None, 8))
    G, variants = genotypes.filled(), genotypes.variants
    chromosome, plain = (
        variants.chromosome.astype(int),
        np.isin(variants.effect_allele + variants.other_allele, ["AG", "GA"]),
    )
    fitted = np.flatnonzero((chromosome % 2 == 0) & plain & (G.std(axis=0) > 0.5))[::12][:20]
    mice = replace(mice, genotypes=genotypes, extracted=genotypes.select(variants=fitted))
    G -= G.mean(axis=0)
    X, odd, variants = G[:, fitted], G[:, chromosome % 2 == 1], variants.take(fitted)
    # Among unrelated people, chromosomes are independent.
    S = X.T @ X / mice.n * (shares_structure | (chromosome[fitted] == chromosome[fitted, None]))
    covered, ratios = [], []
    for _ in range(20):
        beta, background = 0.11 * rng.normal(size=20), odd @ rng.normal(size=odd.shape[1])
        background *= np.sqrt(0.4) / background.std()
        covariance = S @ beta + shares_structure * X.T @ background / mice.n
        z = (np.sqrt(50_000) * covariance + np.linalg.cholesky(S) @ rng.normal(size=20)) / np.sqrt(S.diagonal())
        table = {"SNP": variants.id, "A1": variants.effect_allele, "A2": variants.other_allele, "Z": z, "N": 50_000}
        pd.DataFrame(table).to_csv(tmp_path / "gwas.txt", sep="\t", index=False)
        target = replace(mice, y=X @ beta + background + np.sqrt(0.5) * rng.normal(size=mice.n))
        result = af.genetics.associate(
            target.take(np.arange(0, mice.n, 4)), gwas=tmp_path / "gwas.txt", relatedness="kinship"
        )
        found = result.variant_effects()
        covered += list((found.conf_low < beta) & (beta < found.conf_high))
        ratios.append(found.std_error / found.alone.std_error)
    assert_covers(covered)
    assert np.mean(ratios) < (0.95 if shares_structure else 0.7)
