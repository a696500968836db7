import numpy as np
import pandas as pd
import pytest
from scipy import stats

import affinfer as af
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.genome.kinship import GenomicKinship


def cohort_of(genotypes, y, listed=None):
    return Cohort(genotypes, listed, "", "y", y, False, np.empty((len(y), 0)), ())


def write_gwas(path, variants, X, y):
    r, n = np.corrcoef(X.T, y)[-1, :-1], len(y)
    table = {"SNP": variants.id, "A1": variants.effect_allele, "A2": variants.other_allele, "EAF": X.mean(axis=0) / 2}
    pd.DataFrame(table | {"Z": r * np.sqrt((n - 2) / (1 - r**2)), "N": n}).to_csv(path, sep="\t", index=False)
    return path


def test_an_admixed_cohort_gains_from_a_european_gwas(two_ancestries, assert_rate):
    study, cohort, outside = two_ancestries(seed=31, n=2000, silent=0.1)
    found = af.genetics.associate(cohort, **outside).to_pandas().dropna()
    truth, (alone, error) = study.truth(found.term), study.alone(found.term)
    assert_rate((found.conf_low < truth) & (truth < found.conf_high), 0.95)
    assert np.median(np.abs(found.estimate_alone - alone)) < 1e-9
    assert 0.7 < np.mean((found.conf_high - found.conf_low) / (3.92 * error)) < 0.8
    assert np.sum((found.estimate_pooled - truth) ** 2) < 0.2 * np.sum((alone - truth) ** 2)
    loci = study.locus[[int(name[2:]) - 1 for name in found.term]]
    assert np.isin(np.unique(study.locus[np.abs(study.z) > 5.46]), loci).mean() > 0.97
    assert len(loci) < 1.3 * len(set(loci))


def test_wrong_signs_make_few_false_signals(two_ancestries, tmp_path):
    _, cohort, outside = two_ancestries(seed=32, n=500, loci=110)
    table = pd.read_table(outside["gwas"])
    table["beta"] *= np.where(np.random.default_rng(0).random(len(table)) < 0.1, -1, 1)
    table.to_csv(tmp_path / "wrong.tsv", sep="\t", index=False)
    right, wrong = (af.genetics.associate(cohort, **outside | gwas) for gwas in ({}, {"gwas": tmp_path / "wrong.tsv"}))
    assert 0.8 < len(wrong.variants) / len(right.variants) < 1.25


def test_the_signals_for_height_are_sensible(shared):
    genotypes = af.genetics.open_genotypes(bfile=shared / "height" / "1000G_eur_chr22")
    path, y = shared / "height" / "ukb_height_chr22.fastGWA.gz", np.random.default_rng(1).normal(size=genotypes.n)
    result, published = af.genetics.associate(cohort_of(genotypes, y), gwas=path), pd.read_table(path)
    found = result.to_pandas()
    assert 12 <= len(found) <= 30 and found.z_gwas.abs().min() > 3
    assert (
        np.abs(published.POS[published.P < 5e-8].to_numpy()[:, None] - found.position.to_numpy()).min(axis=1).max()
        < 5e5
    )
    assert np.abs(result.scores.weights).max() < published.BETA.abs().max()
    # The chromosome is 1.2% of the genome, and common variants explain about half of height.
    assert 0.003 < np.var(genotypes.filled() @ result.scores.weights) < 0.009


def test_europeans_help_to_find_the_yorubas_eqtls(shared, tmp_path):
    folder, rng, found = shared / "geuvadis", np.random.default_rng(0), []
    europeans, yoruba = (af.genetics.open_genotypes(bfile=folder / name) for name in ("eur", "yri"))
    theirs, own = (pd.read_table(folder / f"{name}.pheno.tsv") for name in ("eur", "yri"))
    for gene, pairs in pd.read_table(folder / "pairs.tsv").groupby("gene"):
        path = write_gwas(tmp_path / "gwas.tsv", europeans.variants, europeans.filled(), theirs[gene])
        listed = yoruba.select(variants=np.isin(yoruba.variants.id, pairs.snp))
        for permuted, y in enumerate((own[gene].to_numpy(), rng.permutation(own[gene]))):
            effects = af.genetics.associate(cohort_of(yoruba, y, listed), gwas=path).variant_effects()
            found += [(permuted, *both) for both in zip(effects.p_value, effects.alone.p_value, strict=True)]
    significant = (pd.DataFrame(found).set_index(0).dropna() < 0.05).groupby(level=0).sum().to_numpy()
    assert significant[0, 1] == 58 and significant[0, 0] >= 66
    assert significant[1, 0] <= stats.binom.ppf(0.999, 126, 0.05)


def test_shared_structure_is_not_taken_for_an_overlap(shared, tmp_path):
    mice, rng = af.genetics.open_genotypes(bfile=shared / "mice" / "mice"), np.random.default_rng(3)
    mice = mice.select(variants=mice.filled().std(axis=0) > 0.3)
    G, in_target = mice.filled(), np.arange(mice.n) % 4 == 0
    genetic = G @ (rng.normal(size=mice.m) * (rng.random(mice.m) < 0.02))
    y = genetic / genetic.std() + rng.normal(size=mice.n)
    path = write_gwas(tmp_path / "gwas.tsv", mice.variants, G[~in_target], y[~in_target])
    result = af.genetics.associate(cohort_of(mice.select(in_target), y[in_target]), gwas=path)
    assert result.replications[0].study.overlap.people == 0
    assert any("--gwas-overlap" in note for note in result.summary().notes)
    assert not result.fit.verdicts[0].reversed
    assert np.var(G[in_target] @ result.scores.weights) < 1.001 * np.var(y[in_target])


def test_inbred_lines_keep_the_gwas_in_its_units(shared, tmp_path):
    lines, rng = af.genetics.open_genotypes(bfile=shared / "arabidopsis" / "arabidopsis"), np.random.default_rng(4)
    X = lines.filled()
    y = 0.3 * X[:, 10] + rng.normal(size=lines.n)
    write_gwas(tmp_path / "gwas.tsv", lines.variants, X[::2], y[::2])
    cohort = cohort_of(lines.select(slice(1, None, 2)), y[1::2], lines.select(slice(1, None, 2), slice(10, 11)))
    found = af.genetics.associate(cohort, gwas=tmp_path / "gwas.tsv").replications[0].estimate[0]
    assert found / y[1::2].std() == pytest.approx(np.polyfit(X[::2, 10], y[::2], 1)[0] / y[::2].std(), rel=0.05)


def test_null_variants_are_calibrated_among_mice_split_by_family(shared, tmp_path):
    mice, rng = af.genetics.open_genotypes(bfile=shared / "mice" / "mice"), np.random.default_rng(2)
    mice = mice.select(variants=np.flatnonzero(mice.filled().std(axis=0) > 0.5)[::6])
    G, odd, squares = mice.filled(), mice.variants.chromosome.astype(int) % 2 == 1, []
    in_target = np.unique(mice.samples.family.astype(str), return_inverse=True)[1] % 4 == 0
    target = mice.select(in_target)
    for _ in range(12):
        genetic = G[:, odd] @ (rng.normal(size=odd.sum()) * (rng.random(odd.sum()) < 0.2))
        y = genetic / genetic.std() + rng.normal(size=mice.n)
        path = write_gwas(tmp_path / "gwas.tsv", mice.variants, G[~in_target], y[~in_target])
        cohort = cohort_of(target, y[in_target], target.select(variants=np.flatnonzero(~odd)[::12]))
        results = [af.genetics.associate(cohort, gwas=path, relatedness=how) for how in ("auto", "none")]
        squares.append([np.nanmean(each.variant_effects().statistic ** 2) for each in results])
    mixed, plain = np.mean(squares, axis=0)
    assert 0.8 < mixed < 1.2 < plain

    # The estimates are those of generalised least squares, without the variant's own chromosome in the kinship.
    result, cohort = results[0], results[0].model.cohort
    whiten = GenomicKinship.of(cohort.genotypes).without("2").covariance(result.model.heritability).whiten
    X = whiten(np.column_stack([result.model.variants.filled(result.loci == 0), np.ones(cohort.n)]))
    expected = np.linalg.lstsq(X, whiten(cohort.y))[0][:-1]
    assert result.variant_effects().alone.estimate[result.loci == 0] == pytest.approx(expected)
