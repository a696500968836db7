from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from bed_reader import open_bed

import affinfer as af
from affinfer.genetics.joint_model import JointModel


@pytest.fixture(scope="module")
def plants(shared):
    folder = shared / "arabidopsis"
    return af.genetics.load_cohort(bfile=folder / "arabidopsis", pheno=folder / "arabidopsis.pheno.tsv", trait="MT4")


@pytest.fixture(scope="module")
def mice(shared):
    """Five hundred mice, and thirty variants that are far apart on the even chromosomes."""
    files = {kind: shared / "mice" / f"mice.{kind}.tsv" for kind in ("pheno", "covar")}
    cohort = af.genetics.load_cohort(bfile=shared / "mice" / "mice", trait="hdl", covar_names=["sex", "age"], **files)
    cohort = replace(cohort, genotypes=cohort.genotypes.select(variants=slice(None, None, 4))).take(np.arange(500))
    even = (cohort.genotypes.variants.chromosome.astype(int) % 2 == 0) & (cohort.genotypes.filled().std(axis=0) > 0.5)
    return replace(cohort, extracted=cohort.genotypes.select(variants=np.flatnonzero(even)[::28][:30]))


@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_without_adjustment_it_is_least_squares_on_mean_filled_counts(shared, plants, vcov):
    y = pd.read_csv(shared / "arabidopsis" / "arabidopsis.pheno.tsv", sep="\t")["MT4"]
    X = pd.DataFrame(open_bed(shared / "arabidopsis" / "arabidopsis.bed").read(dtype="float64"))[y.notna()]
    expected = sm.OLS(y.dropna(), sm.add_constant(X.fillna(X.mean()))).fit(
        cov_type=vcov.replace("classical", "nonrobust")
    )
    result = af.genetics.associate(plants, vcov=vcov)
    assert "too few to tell" in result.adjustment.describe()
    np.testing.assert_allclose(result.variant_effects().estimate, expected.params[1:], rtol=1e-7)
    np.testing.assert_allclose(result.variant_effects().std_error, expected.bse[1:], rtol=1e-7)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_mixed_model_is_generalised_least_squares(mice, weighted):
    weights = np.random.default_rng(0).uniform(0.5, 2, mice.n) if weighted else None
    result = af.genetics.associate(replace(mice, weights=weights), vcov="classical")
    model, cohort = result.model, result.model.cohort
    root = np.sqrt(cohort.weights) if weighted else np.ones(cohort.n)
    K = model.kinship.matrix / (model.kinship.matrix.trace() / cohort.n - model.kinship.matrix.mean())
    V = (model.heritability * K + (1 - model.heritability) * np.eye(cohort.n)) / root / root[:, None]
    expected = sm.GLS(cohort.y, sm.add_constant(np.hstack([model.variants.filled(), cohort.covariates])), V).fit()
    assert result.adjustment.kind == "kinship"
    assert (result.fit.intercept, result.fit.sigma**2) == pytest.approx((expected.params[0], expected.scale))
    np.testing.assert_allclose(result.variant_effects().estimate, expected.params[1:-2], rtol=1e-7)
    np.testing.assert_allclose(result.fit.coefficients().std_error, expected.bse, rtol=1e-7)


def test_null_chromosomes_are_calibrated_among_relatives(mice):
    rng, squares = np.random.default_rng(1), []
    odd = mice.genotypes.filled(mice.genotypes.variants.chromosome.astype(int) % 2 == 1)
    for _ in range(25):
        genetic = odd @ rng.normal(size=odd.shape[1])
        cohort = replace(mice, y=genetic / genetic.std() + 0.7 * rng.normal(size=mice.n))
        fits = (af.genetics.associate(cohort, relatedness=choice) for choice in ("kinship", "none"))
        squares.append([np.mean(fit.variant_effects().statistic ** 2) for fit in fits])
    adjusted, unadjusted = np.mean(squares, axis=0)
    assert 0.8 < adjusted < 1.2
    assert unadjusted > 1.5


def test_more_variants_than_people_leave_the_covariates_unpenalised(mice):
    wide = replace(mice, extracted=mice.genotypes.select(variants=slice(None, None, 12))).take(np.arange(120))
    result = af.genetics.associate(wide, relatedness="none")
    assert result.fit.method == "sparse"
    assert np.all(result.fit.coef[-2:] != 0)
    assert np.count_nonzero(result.fit.coef) < 20


def test_case_control_traits_get_logistic_regression(mice):
    few = mice.extracted.select(variants=slice(4))
    cases = replace(mice, y=1.0 * (mice.y > np.median(mice.y)), binary=True, extracted=few)
    expected = sm.Logit(cases.y, sm.add_constant(np.hstack([few.filled(), cases.covariates]))).fit(disp=0)
    found = af.genetics.associate(cases, relatedness="none").variant_effects()
    np.testing.assert_allclose(found.estimate, expected.params[1:5], rtol=1e-5)
    linear = af.Constraints(np.ones(4), [0], few.variants.name, covariance=0, family="gaussian")
    with pytest.raises(af.InputError, match="another scale"):
        af.genetics.associate(cases, linear, relatedness="none")
    assert af.genetics.associate(cases, linear, family="gaussian").adjustment.kind == "kinship"


def test_cross_validation_is_that_of_refitting(plants):
    truth = af.genetics.associate(plants).fit.coef
    known = af.Constraints(np.eye(69)[:30], truth[:30], plants.genotypes.variants.name, covariance=0)
    found = af.genetics.associate(plants, known, on_conflict="ignore").cross_validate()
    plain = af.genetics.associate(plants).cross_validate()
    folds, errors = plants.dealt(np.random.default_rng(0).permutation(plants.n) % 5), []
    for fold in range(5):
        train, test = (JointModel(part, part.genotypes) for part in map(plants.take, (folds != fold, folds == fold)))
        fit = sm.OLS(train.cohort.y, sm.add_constant(train.variants.filled())).fit()
        errors += list((test.cohort.y - fit.predict(sm.add_constant(test.variants.filled()))) ** 2)
    assert plain.without_constraints == pytest.approx(np.mean(errors))
    assert found.with_constraints < plain.without_constraints
