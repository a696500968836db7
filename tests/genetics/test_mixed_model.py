"""Families, ancestry components and the choice of a kinship."""

import os
import pickle
import re
import signal
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import affinfer as af
from affinfer.family import GAUSSIAN
from affinfer.genetics import adjustment, scanning
from affinfer.genetics.adjustment import choose_adjustments
from affinfer.genetics.genome import implicit, markers
from affinfer.genetics.genome.families import families
from affinfer.genetics.genome.implicit import ImplicitKinship
from affinfer.genetics.genome.kinship import DenseKinship, FamilyKinship, GenomicKinship
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.mixed import MixedModel, fit_mixed_models
from affinfer.genetics.genome.null_model import NullModel, Trait
from affinfer.kernels.relatives import STEPS
from affinfer.parallel import cluster
from affinfer.reports.loci import methods_paragraph


def villages(rng, n, m, count, f_st=0.03):
    a, frequency, village = (1 - f_st) / f_st, rng.uniform(0.1, 0.9, m), np.arange(n) % count
    own = rng.beta(a * frequency, a * (1 - frequency), (count, m))[village]
    return (rng.random((2, n, m)) < own).sum(axis=0).astype(float), village


def test_families_are_found_and_neither_villages_nor_missing_calls_make_any(as_genotypes, draw_counts):
    found = families(Markers.of(as_genotypes(draw_counts(1290, 2000, 0.01, siblings=3)))).label
    assert_array_equal(found, np.arange(1290) // 3)
    counts = villages(np.random.default_rng(0), 400, 2000, 4)[0]
    counts[:20, ::3] = np.nan
    assert len(set(families(Markers.of(as_genotypes(counts))).label)) == 400


@pytest.mark.parametrize("count", [2, 25])
def test_there_are_as_many_components_as_the_villages_need(as_genotypes, cohort_of, count):
    rng = np.random.default_rng(count)
    counts, village = villages(rng, 2000, 4000, count, 0.05)
    # An inversion: a twentieth of the variants are one.
    counts[:, :200] = rng.binomial(2, 0.4, (2000, 1))
    (found,) = choose_adjustments([cohort_of(as_genotypes(counts, 8), rng.normal(size=2000))], "auto")
    components, people = found.structure.components, found.cohort.genotypes.sample_rows
    assert (found.kind, components.shape[1]) == ("components", count - 1)
    assert sm.OLS(1.0 * (village[people] == 0), sm.add_constant(components)).fit().rsquared > 0.9
    assert sm.OLS(counts[people, 0], sm.add_constant(components)).fit().rsquared < 0.05


@pytest.fixture(scope="module")
def siblings(as_genotypes, draw_counts):
    """Trios of siblings from two populations. The last of four chromosomes has no effect on the traits."""
    counts = np.vstack([draw_counts(750, 4000, siblings=3, seed=seed) for seed in (1, 2)])
    rng = np.random.default_rng(0)
    genetic, shared = counts[:, :3000] @ rng.normal(0, 0.018, (3000, 8)), rng.normal(0, 0.5, (500, 8))
    genetic[:750] -= genetic[:750].mean(axis=0) - 0.5
    genetic[750:] -= genetic[750:].mean(axis=0)
    return as_genotypes(counts), genetic + np.repeat(shared, 3, axis=0) + rng.normal(0, 0.6, (1500, 8))


def test_the_model_of_families_is_generalised_least_squares(siblings, cohort_of):
    genotypes, traits = siblings
    result = af.genetics.associate(
        cohort_of(genotypes, traits[:, 0], listed=genotypes.select(variants=slice(5))), vcov="classical"
    )
    model, cohort = result.model, result.model.cohort
    assert isinstance(model.kinship, FamilyKinship)
    assert cohort.covariate_names == ("component 1",)
    K, family = model.kinship.matrix.toarray(), cohort.genotypes.sample_rows // 3
    assert_array_equal(K != 0, family == family[:, None])
    assert np.mean(K[np.triu(K, 1) != 0]) == pytest.approx(0.5, abs=0.01)
    X = sm.add_constant(np.hstack([model.variants.filled(), cohort.covariates]))
    expected = sm.GLS(cohort.y, X, model.heritability * K + (1 - model.heritability) * np.eye(1500)).fit()
    found = result.fit.coefficients()
    assert_allclose([found.estimate, found.std_error], [expected.params, expected.bse], rtol=1e-7)


@pytest.mark.parametrize("prevalence", [None, 0.2])
def test_null_variants_are_calibrated_among_siblings(siblings, cohort_of, prevalence):
    genotypes, traits = siblings
    traits = traits if prevalence is None else 1.0 * (traits > np.quantile(traits, 1 - prevalence, axis=0))
    everyone = cohort_of(genotypes, traits[:, 0], listed=genotypes.select(variants=slice(3000, None)))
    cohorts = [replace(everyone, y=y, everyone=everyone) for y in traits.T]
    mixed, plain = (
        np.mean([(each.beta / each.std_error) ** 2 for each in af.genetics.scan(cohorts, relatedness=how)])
        for how in ("auto", "none")
    )
    assert 0.95 < mixed < 1.05
    assert plain > 1.3


def test_rare_variants_of_siblings_with_a_rare_disease_keep_their_tails(siblings, as_genotypes, cohort_of, assert_rate):
    (genotypes, traits), rng = siblings, np.random.default_rng(4)
    parents = np.repeat(rng.random((2, 500, 8000)) < 0.012, 3, axis=1)
    rare = (parents & (rng.random(parents.shape) < 0.5)).sum(axis=0)
    genome = as_genotypes(np.hstack([genotypes.filled(), rare]), 12)
    y = 1.0 * (traits[:, :4] > np.quantile(traits, 0.97, axis=0)[:4])
    everyone = cohort_of(genome, y[:, 0], listed=genome.select(variants=slice(4000, None)))
    scans = af.genetics.scan([replace(everyone, y=own, everyone=everyone) for own in y.T])
    p = np.concatenate([each.p_value for each in scans])
    # So few carriers are never significantly protected, so only the upper tail's half of the level is spent.
    assert 0.4e-2 < np.mean(p < 1e-2) < 1.1e-2
    assert 0.2e-3 < np.mean(p < 1e-3) < 1.3e-3


@pytest.mark.parametrize("disease", [False, True])
def test_missing_calls_do_not_shrink_the_scan_s_estimates_among_siblings(siblings, as_genotypes, cohort_of, disease):
    rng, G = np.random.default_rng(5), siblings[0].filled()
    y = siblings[1][:, 0] + G[:, 3000:3005].sum(axis=1) * 0.4
    y = 1.0 * (y > np.median(y)) if disease else y
    copies = np.where(rng.random((1500, 200)) < 0.4, np.nan, np.tile(G[:, 3000:3005], 40))
    genome = as_genotypes(np.hstack([G, copies]))
    found = af.genetics.scan(cohort_of(genome, y, listed=genome.select(variants=np.r_[3000:3005, 4000:4200])))
    assert found.beta[5:].mean() / found.beta[:5].mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("cases", ["siblings", "village"])
def test_kinship_among_a_few_cases_is_found(as_genotypes, cohort_of, cases):
    rng = np.random.default_rng(6)
    frequency = rng.uniform(0.1, 0.9, 5000)
    G = (rng.random((2, 2600, 5000), np.float32) < frequency).astype(np.int8)
    if cases == "siblings":
        G[:, 1:80:2] = np.where(rng.random((2, 40, 5000)) < 0.5, G[:, :80:2], G[:, 1:80:2])
    else:
        G[:, :25] = rng.random((2, 25, 5000)) < rng.beta(9 * frequency, 9 * (1 - frequency))
    cohort = cohort_of(as_genotypes(G.sum(axis=0)), 1.0 * (np.arange(2600) < 80))
    adjusted, plain = (af.genetics.scan(cohort, relatedness=how).inflation for how in ("auto", "none"))
    assert 0.9 < adjusted < 1.1
    assert plain > 1.3


def test_a_trait_of_a_few_people_gets_their_own_structure(as_genotypes, cohort_of):
    rng = np.random.default_rng(7)
    counts, village = villages(rng, 100, 3000, 2, 0.02)
    G = np.vstack([counts, rng.binomial(2, counts.mean(axis=0) / 2, (2400, 3000))])
    everyone = cohort_of(as_genotypes(G), rng.normal(size=2500))
    few = replace(everyone.take(np.arange(100)), y=2 * village + rng.normal(size=100), everyone=everyone)
    together = af.genetics.scan([replace(everyone, everyone=everyone), few])[1]
    assert 0.9 < together.inflation < 1.12
    assert af.genetics.scan(few, relatedness="none").inflation > 1.5


def test_the_kinship_of_every_pair_keeps_the_ancestry_components(as_genotypes, cohort_of, monkeypatch):
    """Each village has its own environment. Without the components, the mean z² is 1.95."""
    monkeypatch.setattr(adjustment, "_NEGLIGIBLE", -1)  # So that components alone are never enough.
    rng = np.random.default_rng(8)
    counts, village = villages(rng, 6000, 1600, 12, 0.02)
    genetic = counts[:, :800] @ rng.normal(0, 0.04, 800)
    found = af.genetics.scan(
        cohort_of(as_genotypes(counts, 8), genetic + rng.normal(size=12)[village] + rng.normal(size=6000))
    )
    assert "every pair and 11 ancestry components" in dict(found.facts)["Relatedness"]
    assert np.mean((found.beta / found.std_error)[800:] ** 2) == pytest.approx(1, abs=0.15)


def test_the_cohort_s_size_does_not_choose_the_model(siblings, cohort_of, monkeypatch):
    cohort = cohort_of(siblings[0], siblings[1][:, 0], listed=siblings[0].select(variants=slice(50)))
    usual = af.genetics.scan(cohort)
    monkeypatch.setattr(adjustment, "DENSE_LIMIT", 100)
    for relatedness in ("auto", "kinship", "families"):
        assert_allclose(af.genetics.scan(cohort, relatedness=relatedness).std_error, usual.std_error)


def test_the_order_of_the_people_does_not_matter(siblings, cohort_of):
    cohort = cohort_of(siblings[0], siblings[1][:, 0], listed=siblings[0].select(variants=slice(50)))
    shuffled = cohort.take(np.random.default_rng(0).permutation(cohort.n))
    assert_allclose(af.genetics.scan(shuffled).log10_p, af.genetics.scan(cohort).log10_p)


def test_mice_are_all_related_however_many_they_are(stock_mice, cohort_of, monkeypatch):
    monkeypatch.setattr(adjustment, "DENSE_LIMIT", 100)
    mice = stock_mice.genotypes.select(slice(None, None, 3), slice(None, None, 3))
    cohort = cohort_of(mice, np.random.default_rng(0).normal(size=mice.n))
    (found,), (sparse,) = (choose_adjustments([cohort], how) for how in ("auto", "families"))
    assert isinstance(found.kinship, DenseKinship)
    assert not found.structure.components.size
    assert "Distant relatives could still inflate tests" in sparse.describe()


@pytest.fixture(scope="module")
def inbred(stock_mice, as_genotypes):
    """900 mice. The last 300 variants are rare and do not run in families, and the 100 before lack many calls."""
    rng, mice = np.random.default_rng(0), stock_mice.genotypes
    counts = mice.select(slice(900), np.flatnonzero(mice.variants.autosomal())[::3]).filled().round()
    counts[:, -300:] = rng.random((900, 300)) < 0.02
    counts[:, -400:-300][rng.random((900, 100)) < 0.1] = np.nan
    genetic = counts[:, :2000] @ rng.normal(size=2000)
    return as_genotypes(counts, 12), genetic / genetic.std() + rng.normal(size=900)


@pytest.mark.parametrize(("disease", "vcov"), [(False, "auto"), (True, "auto"), (True, "HC3")])
def test_a_scan_that_never_forms_the_kinship_agrees_with_one_that_does(inbred, cohort_of, monkeypatch, disease, vcov):
    genotypes, y = inbred
    age, last = np.random.default_rng(1).normal(size=(900, 1)), genotypes.select(variants=slice(-550, None))
    cohort = cohort_of(genotypes, 1.0 * (y > 0.5) if disease else y, age, listed=last)
    exact = af.genetics.scan(cohort, vcov=vcov)
    monkeypatch.setattr(adjustment, "_MOST_FOR_DENSE_SCAN", 100)
    monkeypatch.setattr(markers, "prune", lambda few, **_: slice(None))  # The dense kinship is not pruned.
    assert isinstance(choose_adjustments([cohort], "auto", scanning=True)[0].kinship, ImplicitKinship)
    found = af.genetics.scan(cohort, vcov=vcov)
    # The dense kinship has rarer variants too. One multiple of the identity would be 20% out in the last kind.
    for kind in (slice(None, -400), slice(-400, -300), slice(-300, None)):
        assert np.nanmedian(found.std_error[kind] / exact.std_error[kind]) == pytest.approx(1, abs=0.03)
        assert np.nanstd(((found.beta - exact.beta) / exact.std_error)[kind]) < 0.25


def test_a_score_s_slope_does_not_depend_on_whether_the_kinship_is_formed(inbred, cohort_of, saved, monkeypatch):
    genotypes, y = inbred
    rows = "".join(f"rs{j}\tA\tG\t{weight}\n" for j, weight in enumerate(np.random.default_rng(2).normal(size=2000)))
    score = saved("rsid\teffect_allele\tother_allele\teffect_weight\n" + rows)
    # In these units the standard error begins with a large digit, so that its two printed digits can be compared.
    cohort = cohort_of(genotypes, 3 * y, listed=genotypes.select(variants=slice(5)))
    monkeypatch.setattr(markers, "prune", lambda few, **_: slice(None))
    found = []
    for limit in (3000, 100):
        monkeypatch.setattr(adjustment, "_MOST_FOR_DENSE_SCAN", limit)
        fact = dict(af.genetics.scan(cohort, score=score).facts)["Score"]
        found.append([float(number) for number in re.findall(r"is (\S+) \(standard error (\S+)\)", fact)[0]])
    (slope, error), (implicit_slope, implicit_error) = found
    assert implicit_slope == pytest.approx(slope, abs=0.25 * error)
    assert implicit_error == pytest.approx(error, rel=0.05)


def test_an_implicit_kinship_that_is_not_solved_says_so(inbred, cohort_of, monkeypatch):
    monkeypatch.setattr(adjustment, "_MOST_FOR_DENSE_SCAN", 100)
    monkeypatch.setattr(implicit, "_TOLERANCE", 0.0)
    for steps in (2, 25):  # The first stops the search for h², and the second the conjugate gradients.
        monkeypatch.setattr(implicit, "_MOST_STEPS", steps)
        with pytest.raises(af.SolverError, match="did not converge"):
            af.genetics.scan(cohort_of(*inbred, listed=inbred[0].select(variants=slice(5))))


@pytest.fixture
def sharing_homes(as_genotypes, draw_counts, cohort_of, monkeypatch):
    """Siblings with a trait that only their home affects, who are given the kinship of every pair."""
    monkeypatch.setattr(adjustment, "families", lambda _: None)
    genotypes, rng = as_genotypes(draw_counts(1200, 3000, siblings=4), 6), np.random.default_rng(0)
    return cohort_of(genotypes, np.repeat(rng.normal(size=300), 4) + rng.normal(size=1200))


@pytest.mark.parametrize("most_for_dense", [3000, 100])
def test_a_shared_home_inflates_only_the_classical_scan(sharing_homes, monkeypatch, most_for_dense):
    monkeypatch.setattr(adjustment, "_MOST_FOR_DENSE_SCAN", most_for_dense)
    found, classical = (af.genetics.scan(sharing_homes, vcov=vcov) for vcov in ("auto", "classical"))
    assert np.mean((found.beta / found.std_error) ** 2) == pytest.approx(1, abs=0.06)
    assert np.mean((classical.beta / classical.std_error) ** 2) > 1.15


@pytest.mark.parametrize("disease", [False, True])
@pytest.mark.parametrize("by_locus", [False, True])
def test_associate_allows_for_a_shared_home_as_the_scan_does(sharing_homes, saved, disease, by_locus):
    y, listed = sharing_homes.y, sharing_homes.genotypes.select(variants=slice(0, 3000, 500))
    cohort = replace(sharing_homes, y=1.0 * (y > 0.5) if disease else y, binary=disease, extracted=listed)
    score = {"score": saved("rsid\teffect_allele\tother_allele\teffect_weight\nrs7\tA\tG\t1\n")} if by_locus else {}
    result, classical = (af.genetics.associate(cohort, **score, vcov=vcov) for vcov in ("auto", "classical"))
    scan = af.genetics.scan(cohort)
    assert "standard errors are raised by" in " ".join(str(result.summary()).split())
    effects = result.variant_effects()
    raised = effects.std_error / classical.variant_effects().std_error
    assert_allclose(effects.std_error, scan.std_error, rtol=0.025)
    assert raised.min() > 1.03
    if by_locus:
        stated = re.search(r"raised by (\d+)%", methods_paragraph(result, 0.95))
        assert 1 + int(stated[1]) / 100 == pytest.approx(np.mean(raised), abs=0.015)


def test_inbred_lines_that_share_nothing_keep_their_standard_errors(shared):
    lines, rng = af.genetics.open_genotypes(bfile=shared / "arabidopsis" / "arabidopsis"), np.random.default_rng(0)
    genetic = lines.filled() @ rng.normal(size=(lines.m, 100))
    traits = genetic / genetic.std(axis=0) + rng.normal(size=genetic.shape)
    models = fit_mixed_models(GenomicKinship.of(lines), traits, np.empty((lines.n, 0)), "auto")
    raised = np.sqrt([model.inflation for model in models])
    assert raised.mean() < 1.02
    assert raised.max() < 1.1


def test_a_scan_refuses_a_variance_that_it_cannot_give(siblings, cohort_of):
    with pytest.raises(af.InputError, match="vcov"):
        af.genetics.scan(cohort_of(siblings[0], siblings[1][:, 0]), vcov="HAC")


def test_a_scan_is_the_same_when_a_worker_dies_in_it(inbred, siblings, cohort_of, scheduler, tmp_path, monkeypatch):
    mark, healthy = tmp_path / "died", pickle.dumps(scanning._test_piece)

    def dying(*arguments):
        if arguments[-1][0] == ("3", False) and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pickle.loads(healthy)(*arguments)

    monkeypatch.setattr(adjustment, "_MOST_FOR_DENSE_SCAN", 100)
    cohorts = cohort_of(*inbred), cohort_of(siblings[0], siblings[1][:, 0])
    here = [af.genetics.scan(cohort).log10_p for cohort in cohorts]
    monkeypatch.setattr(scanning, "_test_piece", dying)
    with cluster(scheduler):
        for cohort, expected in zip(cohorts, here, strict=True):
            assert_allclose(af.genetics.scan(cohort).log10_p, expected, rtol=1e-4, atol=1e-6)
    assert mark.exists()


def test_the_implicit_kinship_s_heritability_and_scores_are_those_of_its_matrix(inbred):
    genotypes, y = inbred
    own, people = Markers.of(genotypes), np.arange(50, 900)
    kinship, y, ones = ImplicitKinship.of(own).take(people), y[people], np.ones((850, 1))
    Z = own.values[people, : own.m] / STEPS

    def projection(Z, h2):
        inverse = np.linalg.inv(V := h2 * Z @ Z.T / Z.shape[1] + (1 - h2) * np.eye(850))
        total = inverse.sum(axis=0)
        return inverse - np.outer(total, total) / total.sum(), np.linalg.slogdet(V)[1] + np.log(total.sum())

    def deviance(h2):
        P, log_determinant = projection(Z, h2)
        return log_determinant + 849 * np.log(y @ P @ y)

    fitted, best = (
        fit_mixed_models(kinship, y[:, None], ones)[0],
        minimize_scalar(deviance, bounds=(0, 0.99), options={"xatol": 0.005}),
    )
    assert fitted.heritability == pytest.approx(best.x, abs=0.75 * fitted.std_error)
    null = NullModel.of(Trait(y, GAUSSIAN), ones).among_relatives(kinship.without("2"), MixedModel(0.5))
    (correction,), tested = kinship.corrections([("2", null)], 0.5), own.chromosomes["2"]
    P, X, G = projection(np.delete(Z, tested, axis=1), 0.5)[0], null.columns(Z[:, tested]), Z[:, tested]
    assert np.corrcoef(X.T @ correction.residuals, G.T @ P @ y)[0, 1] > 0.9999


def test_constrain_uses_every_member_of_a_family(siblings, saved, assert_covers):
    genotypes, traits = siblings
    G = genotypes.filled(slice(3000, 3004))
    rows = "".join(f"f{i} p{i} {traits[i, 0] + 0.3 * G[i, 0]} {G[i, 0] + traits[i, 1]}\n" for i in range(1500))
    cohort = af.genetics.load_cohort(bfile=genotypes.path, pheno=saved("FID IID y protein\n" + rows), trait="y")
    learned = af.genetics.constrain(cohort, ["protein"])
    assert (learned.source["n_obs"], learned.source["relatedness"], learned.terms) == (1500, "kinship", ("rs3000",))
    assert abs(learned.c[0] - 0.3 * learned.A[0, 0]) < 3 * np.sqrt(learned.covariance[0, 0])
