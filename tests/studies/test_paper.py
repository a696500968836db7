import numpy as np
import pytest

import affinfer as af
from affinfer.studies import run_study
from affinfer.studies.designs import Population
from affinfer.studies.figures import column, where


def table_of(name, iterations):
    outcome = run_study(name, iterations)
    assert outcome.png().startswith(b"\x89PNG")
    return outcome.table


def assert_matches(table, simulated, formula):
    gap, error = column(table, simulated) - column(table, formula), column(table, f"{simulated}_mc_error")
    assert not (np.abs(gap) > 5 * error + 1e-12).any()


def test_the_sweeps_projection_is_the_projected_method():
    rng = np.random.default_rng(0)
    population = Population.draw("m2", 12, rng)
    result = af.fit(*population.sample(rng), population.constraints(5), method="projected", intercept=False)
    error = population.projected_errors(result.unconstrained.coef, range(5, 6))[0]
    assert error == pytest.approx(result.coef - population.beta)
    assert population.losses(error) == pytest.approx([error @ error, error @ population.cov @ error])


@pytest.mark.parametrize("name", ["s1", "s2", "s3"])
def test_errors_match_their_formulas(name):
    table = table_of(name, 40)
    assert_matches(table, "error", "error_formula")
    assert_matches(table, "prediction", "prediction_formula")
    for ridge in where(table, method="ridge"):
        assert ridge["error"] < where(table, method="oracle", design=ridge["design"], q=ridge["q"])[0]["error"] / 2


def test_single_coefficients_match_their_formulas():
    assert_matches(table_of("normality", 80), "variance", "variance_formula")
    assert_matches(table_of("intervals", 60), "length", "length_formula")
    assert_matches(table_of("fluctuations", 25)[-1:], "simulated", "formula")


def test_estimated_constraints_cover_only_with_their_error():
    table = where(table_of("estimated", 30), q=50)
    coverage = {row["method"]: row["coverage"] for row in table}
    assert coverage["estimated, taken as exact"] < 0.85
    assert coverage["estimated, with their error"] > 0.92


@pytest.mark.parametrize(
    ("name", "rows"),
    [("polynomial", {"method": "polynomial"}), ("logistic", {"method": "projected", "signal": "βᵀΣβ = 1"})],
)
def test_more_constraints_give_less_error(name, rows):
    assert (np.diff(column(where(table_of(name, 10), **rows), "error")) < 0).all()


def test_coverage_tables():
    clustered = {row["variance"]: row for row in where(table_of("variances", 60), noise="clustered")}
    assert clustered["classical"]["coverage"] < clustered["clusters, HC3"]["coverage"]
    assert column(table_of("dense", 10), "coverage").mean() > 0.93
