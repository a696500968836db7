import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import affinfer as af
from affinfer.genetics.formats.gwas import read_gwas


def load_mice(shared, trait):
    files = {kind: shared / "mice" / f"mice.{kind}.tsv" for kind in ("pheno", "covar")}
    return af.genetics.load_cohort(bfile=shared / "mice" / "mice", trait=trait, covar_names=["sex", "age"], **files)


def test_several_traits_match_plink(shared):
    for found in af.genetics.scan(load_mice(shared, ["hdl", "bmi"]), relatedness="none", vcov="classical"):
        plink = pd.read_table(shared / "mice" / "reference" / f"glm.{found.trait}.glm.linear")
        sign = np.where(found.variants.effect_allele == plink.A1, 1, -1)
        expected = plink.BETA * sign, plink.SE, plink.P, plink.OBS_CT
        assert_allclose([found.beta, found.std_error, found.p_value, found.n], expected, rtol=2e-5)


def test_the_mice_s_scan_is_generalised_least_squares_without_the_chromosome(shared):
    mice = load_mice(shared, "hdl").take(np.arange(600))
    mice = replace(mice, extracted=mice.genotypes.select(variants=[5, 4000]))
    found, G = af.genetics.scan(mice, vcov="classical"), mice.genotypes.filled()
    common = np.abs(G.mean(axis=0) - 1) <= 0.98
    for k, j in enumerate([5, 4000]):
        Z = stats.zscore(G[:, common & (mice.genotypes.variants.chromosome != found.variants.chromosome[k])])
        h2 = int(dict(found.facts)["Relatedness"].split("background is ")[1].split("%")[0]) / 100
        V = h2 * Z @ Z.T / Z.shape[1] + (1 - h2) * np.eye(600)
        expected = sm.GLS(mice.y, np.column_stack([G[:, j], mice.covariates, np.ones(600)]), V).fit()
        assert found.beta[k] == pytest.approx(expected.params[0], abs=0.01 * expected.bse[0])
        assert found.std_error[k] == pytest.approx(expected.bse[0], rel=0.005)


@pytest.fixture(scope="module")
def disease(as_genotypes, draw_counts, cohort_of):
    rng, G = np.random.default_rng(0), draw_counts(800, 12, missing=0.05)
    C = rng.normal(size=(800, 2))
    y = 1.0 * (rng.random(800) < expit(C[:, 0] + np.nan_to_num(G[:, :3]) @ [1.5, -0.7, 0.3] - 3))
    G[:, 10], G[:, 11] = 0, 1
    G[np.flatnonzero(y == 0)[:15], 10] = 1  # No carrier is a case.
    return cohort_of(as_genotypes(G), y, C), G


def test_a_disease_gets_logistic_regression_without_those_who_lack_a_call(disease):
    cohort, G = disease
    found = af.genetics.scan(cohort, vcov="classical")
    for j in range(10):
        X = np.column_stack([G[:, j], cohort.covariates, np.ones(800)])
        expected = sm.Logit(cohort.y, X, missing="drop").fit(disp=0)
        assert found.beta[j] == pytest.approx(expected.params[0], abs=0.002 * expected.bse[0])
        assert (found.std_error[j], found.n[j]) == pytest.approx((expected.bse[0], expected.nobs), rel=0.002)
    firth = af.fit(np.column_stack([G[:, 10], cohort.covariates]), cohort.y, family="binomial", method="firth")
    assert found.beta[10] == pytest.approx(
        firth.coef[0], abs=0.1 * found.std_error[10]
    )  # Only the variant is penalised.
    assert np.isnan([found.beta[11], found.std_error[11], found.p_value[11]]).all()
    assert "rs11" in found.notes[-1]


def test_a_covariate_that_separates_the_cases_changes_nothing_else(disease):
    cohort, _ = disease
    clinic = (cohort.y == 1) & (np.arange(800) < 100)
    covariates = np.column_stack([cohort.covariates, clinic])
    found = af.genetics.scan(replace(cohort, covariates=covariates, covariate_names=("a", "b", "clinic")))
    without = af.genetics.scan(cohort.take(~clinic))
    assert_allclose(found.beta[:10], without.beta[:10], atol=0.03)


@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3"])
def test_robust_errors_match_statsmodels(as_genotypes, draw_counts, cohort_of, vcov):
    rng, G = np.random.default_rng(1), draw_counts(400, 4)
    C, y = rng.normal(size=(400, 2)), rng.normal(size=400) * (1 + G[:, 0])
    found = af.genetics.scan(cohort_of(as_genotypes(G), y, C), vcov=vcov)
    fits = [sm.OLS(y, np.column_stack([g, C, np.ones(400)])).fit(cov_type=vcov, use_t=True) for g in G.T]
    assert_allclose(found.std_error, [fit.bse[0] for fit in fits])
    assert_allclose(found.p_value, [fit.pvalues[0] for fit in fits], atol=0.005)  # Ours have fewer degrees of freedom.


@pytest.mark.parametrize("disease", [False, True])
def test_robust_errors_give_rare_variants_no_false_hits(as_genotypes, cohort_of, disease):
    rng = np.random.default_rng(3)
    G, y = rng.random((1000, 2000)) < rng.uniform(0.001, 0.03, 2000), rng.normal(size=1000)
    found = af.genetics.scan(cohort_of(as_genotypes(1.0 * G), 1.0 * (y > 1.7) if disease else y), vcov="HC3")
    assert np.nanmin(found.p_value) > 1e-5
    assert 0.001 < np.mean(found.p_value < 0.05) < 0.06


def test_a_common_variant_that_no_case_has_gets_firth_s_estimate(as_genotypes, cohort_of):
    rng, y = np.random.default_rng(4), 1.0 * (np.arange(2000) < 600)
    G = rng.binomial(2, [0.001, 0.02, 0.3], (2000, 3)) * (1 - y[:, None])
    found = af.genetics.scan(cohort_of(as_genotypes(G), y))
    for j, g in enumerate(G.T):
        expected = af.fit(g[:, None], y, family="binomial", method="firth", vcov="classical").coefficients()
        assert (found.beta[j], found.std_error[j]) == pytest.approx(
            (expected.estimate[1], expected.std_error[1]), abs=0.03
        )


def test_covariates_that_predict_a_disease_perfectly_are_refused(disease):
    with pytest.raises(af.InputError, match="perfectly"):
        af.genetics.scan(
            replace(disease[0], covariates=disease[0].covariates * [0.01, 1] + disease[0].y[:, None] * [1, 0])
        )


@pytest.mark.parametrize("name", ["scan.tsv", "scan.tsv.gz"])
def test_the_file_is_gwas_ssf_and_reads_back(as_genotypes, draw_counts, cohort_of, tmp_path, name):
    G = draw_counts(3000, 8)
    G[:, 7] = 0
    cohort = cohort_of(as_genotypes(G), 3 * G[:, 0] + np.random.default_rng(2).normal(size=3000))
    found = af.genetics.scan(cohort, vcov="classical")
    for _ in range(2):
        written = found.write(tmp_path / name)
    assert [path.name for path in written] == [name, "scan.manhattan.png", "scan.qq.png"]
    with (gzip.open if name.endswith("gz") else open)(written[0], "rt") as file:
        header, first, *_, last = (line.rstrip("\n").split("\t") for line in file)
    assert header[4:] == ["beta", "standard_error", "effect_allele_frequency", "p_value", "rsid", "n"]
    mantissa, exponent = first[7].split("e")
    assert np.log10(float(mantissa)) + int(exponent) == pytest.approx(found.log10_p[0])
    assert found.log10_p[0] < -400
    assert last == ["4", "8000", "A", "G", "#NA", "#NA", "0", "#NA", "rs7", "3000"]
    assert_allclose(read_gwas(written[0], found.variants).z, (found.beta / found.std_error)[:7], rtol=1e-6)
    with pytest.raises(af.InputError, match="not a scan"):
        found.write(f"{cohort.genotypes.path}.bim")


@pytest.mark.parametrize("prevalence", [None, 0.3])
def test_a_gwas_finds_more_loci_at_the_same_false_rate(two_ancestries, prevalence):
    study, cohort, outside = two_ancestries(seed=41, loci=220, silent=0.3, prevalence=prevalence, heritability=0.6)
    scans, silent = [af.genetics.scan(cohort, **given) for given in (outside, {})], study.is_silent[study.locus]
    found_with, found_alone = (len(set(study.locus[(each.p_value < 1e-3) & ~silent])) for each in scans)
    assert found_with > found_alone
    for each in scans:
        assert 0.035 < np.mean(each.p_value[silent & ~np.isnan(each.beta)] < 0.05) < 0.065
    assert np.nanmedian(scans[0].std_error / scans[1].std_error) < 0.95


def test_chromosome_x_allows_for_the_sexes_means_and_spreads(as_genotypes, tmp_path):
    rng, male = np.random.default_rng(5), np.arange(1000) % 2
    alleles = rng.random((2, 1000, 6000)) < 0.3
    prefix = as_genotypes(np.where(male[:, None], 2 * alleles[0], alleles.sum(axis=0))).path
    Path(f"{prefix}.bim").write_text("".join(f"X rs{j} 0 {5_000_000 + j} A G\n" for j in range(6000)))
    Path(f"{prefix}.fam").write_text("".join(f"f{i} p{i} 0 0 {2 - male[i]} -9\n" for i in range(1000)))
    y = 3 * male + (1 + male) * rng.normal(size=1000)
    (tmp_path / "y").write_text("FID IID y\n" + "".join(f"f{i} p{i} {y[i]}\n" for i in range(1000)))
    found = af.genetics.scan(af.genetics.load_cohort(bfile=prefix, pheno=tmp_path / "y", trait="y"))
    assert np.mean((found.beta / found.std_error) ** 2) == pytest.approx(1, abs=0.06)
    assert np.median(found.std_error) < 0.08
    assert_allclose(found.frequency, (alleles[0].sum(axis=0) + (1 - male) @ alleles[1]) / 1500)
