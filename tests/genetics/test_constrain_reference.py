from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import affinfer as af
from affinfer.constraints.value import Variant
from affinfer.genetics import constrain_reference
from affinfer.genetics.auxiliary import Auxiliary
from affinfer.genetics.constraint_matching import match_constraints
from affinfer.studies.genetic_example import PROTEINS, two_ancestries


@pytest.fixture(scope="module")
def population():
    return two_ancestries(np.random.default_rng(0), blocks=60)[1]


@pytest.fixture(scope="module")
def cohort(population, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("learning") / "reference"
    population.write_cohort(prefix, 1500, np.random.default_rng(1), proteins=True)
    return af.genetics.load_cohort(
        bfile=prefix, pheno=f"{prefix}.pheno.tsv", covar=f"{prefix}.covar.tsv", trait="glucose"
    )


def test_choosing_variants_near_the_threshold_leaks_no_noise(cohort, monkeypatch):
    """The outcome is pure noise, and nearly all of the trait's noise. A leak would push c above zero."""
    small = replace(cohort, genotypes=cohort.genotypes.select(variants=slice(0, 400, 2))).take(np.arange(600))
    rng, signal, errors = np.random.default_rng(2), small.genotypes.filled()[:, ::5].sum(axis=1), []
    for replication in range(60):
        y = rng.normal(size=small.n)
        trait = Auxiliary(("t",), (0.15 * signal + y + 0.3 * rng.normal(size=small.n))[:, None], [{}], ())
        monkeypatch.setattr(constrain_reference, "auxiliary_traits", lambda *_, trait=trait: trait)
        pruning = af.genetics.Pruning(p_threshold=0.01)
        learned = af.genetics.constrain(
            replace(small, y=y), ["t"], relatedness="none", pruning=pruning, rng=replication
        )
        errors.append(learned.c[0] / np.sqrt(learned.covariance[0, 0]))
    assert abs(np.mean(errors)) < 3.5 / np.sqrt(60)
    assert np.std(errors) < 1.35


def test_traits_are_chosen_by_heritability_then_correlation(cohort, population, tmp_path):
    rng, X = np.random.default_rng(3), cohort.genotypes.filled()
    own, other = (g / g.std() for g in (X @ population.effects.ravel(), X @ rng.normal(size=X.shape[1])))
    genetic = {"opposed": -2 * own, "unrelated": 2 * other, "half": 1.5 * (own + other), "faint": 0.3 * own}
    table = {"IID": cohort.genotypes.samples.individual} | {
        k: g + rng.normal(size=cohort.n) for k, g in genetic.items()
    }
    pd.DataFrame(table).to_csv(tmp_path / "traits.tsv", sep="\t", index=False)
    cohort = replace(cohort, pheno=tmp_path / "traits.tsv")
    learned = af.genetics.constrain(cohort, af.genetics.TraitChoice(top=2), relatedness="none")
    assert learned.labels == ("opposed", "half")
    assert learned.source["traits"][0]["heritability"] == pytest.approx(0.8, abs=0.15)
    with pytest.raises(af.InputError, match=r"highest are .*--min-heritability"):
        af.genetics.constrain(cohort, af.genetics.TraitChoice(min_heritability=1), relatedness="none")


def test_a_case_control_outcome_gives_constraints_on_log_odds(cohort, population):
    rng, X, squares = np.random.default_rng(4), cohort.genotypes.filled(), []
    few = replace(cohort, extracted=cohort.genotypes.select(variants=population.effects.ravel() != 0), binary=True)
    for _ in range(10):
        cases = 1.0 * (rng.random(cohort.n) < expit((X - X.mean(axis=0)) @ (2 * population.effects.ravel())))
        learned = af.genetics.constrain(
            replace(few, y=cases), PROTEINS, relatedness="none", pruning=af.genetics.Pruning(0.01)
        )
        gaps = learned.c - learned.A @ (2 * population.joint_effects(learned.terms))
        squares += list(gaps**2 / learned.covariance.diagonal())
    assert learned.family == "binomial"
    assert 0.6 < np.mean(squares) < 1.45


def exact_constraints(cohort, columns, q):
    variants = cohort.genotypes.variants.take(columns)
    rows = zip(
        variants.id, variants.chromosome, variants.position, variants.effect_allele, variants.other_allele, strict=True
    )
    A, beta = np.split(np.random.default_rng(5).normal(size=(q + 1, len(columns))), [q])
    ld = 0.7 ** np.abs(np.subtract.outer(columns, columns) / 5)
    return af.Constraints(A, A @ beta[0], variants.name, variants=[Variant(*row) for row in rows], ld=ld), beta[0]


def test_constraints_stay_true_without_variants_that_the_target_lacks(cohort):
    columns = np.arange(0, 60, 5)
    constraints, beta = exact_constraints(cohort, columns, 5)
    kept, ld = np.delete(np.arange(12), [2, 7]), constraints.ld
    moved = match_constraints(
        constraints, replace(cohort, extracted=cohort.genotypes.select(variants=columns[kept])), None
    )
    tagged = np.linalg.solve(ld[np.ix_(kept, kept)], ld[kept] @ beta)
    assert len(moved.constraints) == 3
    np.testing.assert_allclose(moved.constraints.A @ tagged, moved.constraints.c, atol=1e-9)

    # Six lost variants leave no exact combination of five constraints.
    kept = np.arange(0, 12, 2)
    half = replace(cohort, extracted=cohort.genotypes.select(variants=columns[kept]))
    moved = match_constraints(constraints, half, None).constraints
    gaps = moved.c - moved.A @ np.linalg.solve(ld[np.ix_(kept, kept)], ld[kept] @ beta)
    assert 0 < gaps @ np.linalg.solve(moved.covariance, gaps) <= np.sum(beta[1::2] ** 2) / np.var(cohort.y)
    with pytest.raises(af.InputError, match=r"snp6.*--extract"):
        match_constraints(constraints.replace(ld=None), half, None)


def test_published_scores_give_the_papers_constraints(cohort, tmp_path):
    variants, X = cohort.genotypes.variants, cohort.genotypes.filled([0, 30, 61])
    for name, columns, weights in (("first", [0, 30], [0.5, -0.2]), ("second", [30, 61], [0.1, 0.3])):
        # The files count the other allele.
        own = variants.take(np.array(columns))
        table = {"rsID": own.id, "effect_allele": own.other_allele, "other_allele": own.effect_allele}
        pd.DataFrame(table | {"effect_weight": -np.array(weights)}).to_csv(
            tmp_path / f"{name}.txt", sep="\t", index=False
        )
    (tmp_path / "table.tsv").write_text("score\tcovariance\tse\nsecond\t0.02\t0.004\nfirst\t0.01\t0.003\n")
    built = af.genetics.constrain_from_scores(
        cohort.genotypes, [tmp_path / "first.txt", tmp_path / "second.txt"], tmp_path / "table.tsv"
    )
    np.testing.assert_allclose(built.A, [[0.5, -0.2, 0], [0, 0.1, 0.3]] @ np.cov(X.T, bias=True), atol=0.003)
    np.testing.assert_allclose(built.c, [0.01, 0.02])
    np.testing.assert_allclose(built.covariance, np.diag([0.003, 0.004]) ** 2, atol=3e-7)

    # Covariances of standardised traits follow the outcome's units.
    fits = [
        af.genetics.associate(replace(cohort, y=unit * cohort.y), built.replace(standardised=True), relatedness="none")
        for unit in (1, 10)
    ]
    np.testing.assert_allclose(fits[1].fit.coef, 10 * fits[0].fit.coef)


def test_a_variant_that_does_not_vary_in_the_target_costs_only_itself(as_genotypes, draw_counts, cohort):
    counts = draw_counts(cohort.n, 8)
    counts[:, 5] = 0
    known = af.Constraints(np.ones((1, 8)), [0], [f"rs{j}" for j in range(8)], covariance=[[1]])
    result = af.genetics.associate(replace(cohort, genotypes=as_genotypes(counts)), known, relatedness="none")
    assert np.flatnonzero(np.isnan(result.variant_effects().alone.estimate)).tolist() == [5]
