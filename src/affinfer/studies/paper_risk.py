"""The paper's sweeps over p and q, with each simulated error beside its exact formula."""

from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.arrays import Matrix
from affinfer.estimators import least_squares, oracle, ridge
from affinfer.studies.designs import CORRELATIONS, ROWS, Population, populations
from affinfer.studies.figures import column, curves, where
from affinfer.studies.runner import Measures, Outcome, Row, Run, summarised

_S2_COUNTS, _S3_COUNTS = range(0, 101, 5), range(0, 301, 10)
_RIDGE_COUNTS, _LEAST_SQUARES_COUNTS = range(0, 121, 30), (120, 150, 200, 250)
_TITLES = {"m1": "m1: Σ = I", "m2": "m2: correlations of 0.5"}


def _row(population: Population, q: int, method: str, losses: Matrix, formula: tuple[str, int] | None) -> Row:
    """`formula` is the method and the number of constraints whose exact risk applies."""
    risk = prediction_risk = np.nan
    if formula is not None:
        setting = population.theory(formula[1])
        risk, prediction_risk = setting.risk(formula[0]), setting.prediction_risk(formula[0])
    return {
        "design": population.name,
        "p": population.p,
        "q": q,
        "method": method,
        **summarised("error", losses[:, 0]),
        "error_formula": risk,
        **summarised("prediction", losses[:, 1]),
        "prediction_formula": prediction_risk,
    }


def _s1_trial(population: Population, rng: np.random.Generator) -> Measures:
    problem = replace(population.problem(rng), exact=population.equations(population.p // 2 + 1))
    return {"losses": population.losses(least_squares.fit(problem).coef - population.beta)}


def s1(run: Run) -> Outcome:
    rng = run.rng()
    settings = [Population.draw(name, p, rng) for name in CORRELATIONS for p in range(10, ROWS, 10)]
    table = []
    for population, found in zip(settings, run.replicate(_s1_trial, settings), strict=True):
        q = population.p // 2 + 1
        row = _row(population, q, "least-squares", found["losses"], ("least-squares", q))
        spare = ROWS - population.p + q
        table.append({**row, "error_limit": float(row["error_formula"]) * (spare - 1) / spare})

    def draw(figure: Any) -> None:
        for ax, (name, title) in zip(figure.subplots(1, 2), _TITLES.items(), strict=True):
            rows = where(table, design=name)
            ax.plot(column(rows, "p"), column(rows, "error_formula"), label="Exact formula")
            margin = 2 * column(rows, "error_mc_error")
            ax.errorbar(column(rows, "p"), column(rows, "error"), margin, fmt="ko", label="Simulated")
            ax.set(title=title, xlabel="Coefficients p, with q = p/2 + 1", ylabel="Squared error")
        ax.legend()

    return Outcome(table, draw)


def _s2_trial(population: Population, rng: np.random.Generator) -> Measures:
    problem = population.problem(rng)
    fits = np.array([least_squares.fit(replace(problem, exact=population.equations(q))).coef for q in _S2_COUNTS])
    return {
        "projected": population.losses(population.projected_errors(fits[0], _S2_COUNTS)),
        "least-squares": population.losses(fits - population.beta),
    }


def s2(run: Run) -> Outcome:
    settings = populations(100, run.rng())
    table = []
    for population, found in zip(settings, run.replicate(_s2_trial, settings), strict=True):
        for place, q in enumerate(_S2_COUNTS):
            table.append(_row(population, q, "unconstrained", found["projected"][:, 0], ("least-squares", 0)))
            table += [_row(population, q, method, found[method][:, place], (method, q)) for method in found]
    return _over_constraints(table, "linear")


def _s3_trial(population: Population, rng: np.random.Generator) -> Measures:
    problem = replace(population.problem(rng), design_cov=population.cov)
    errors = {"oracle": population.projected_errors(oracle.fit(problem).coef, _S3_COUNTS)}
    for name, method, counts in (
        ("ridge", ridge, _RIDGE_COUNTS),
        ("least-squares", least_squares, _LEAST_SQUARES_COUNTS),
    ):
        fits = [method.fit(replace(problem, exact=population.equations(q))) for q in counts]
        errors[name] = np.array([fit.coefficients.value for fit in fits]) - population.beta
    return {name: population.losses(error) for name, error in errors.items()}


def s3(run: Run) -> Outcome:
    settings = populations(300, run.rng())
    table: list[Row] = []
    for population, found in zip(settings, run.replicate(_s3_trial, settings), strict=True):
        free = _row(population, 0, "unconstrained oracle", found["oracle"][:, 0], ("oracle", 0))
        table += [{**free, "q": q} for q in _S3_COUNTS]
        for method, counts in zip(found, (_S3_COUNTS, _RIDGE_COUNTS, _LEAST_SQUARES_COUNTS), strict=True):
            for place, q in enumerate(counts):
                formula = None if method == "ridge" else (method, q)
                table.append(_row(population, q, method, found[method][:, place], formula))
    return _over_constraints(table, "log")


def _over_constraints(table: list[Row], scale: str) -> Outcome:
    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 5.6)
        axes = figure.subplots(2, 2, sharex=True)
        drawn = [row for row in table if scale != "log" or row["q"] != row["p"]]
        for (top, bottom), (name, title) in zip(axes.T, _TITLES.items(), strict=True):
            curves(top, where(drawn, design=name), "q", "error", "error_formula")
            curves(bottom, where(drawn, design=name), "q", "prediction", "prediction_formula")
            top.set(title=title, ylabel="Squared error", yscale=scale)
            bottom.set(xlabel="Constraints q", ylabel="Prediction error beyond σ²", yscale=scale)
        handles = axes[0, 0].get_legend_handles_labels()
        figure.legend(*handles, title="Points are simulated, and lines are exact", loc="outside upper center", ncols=4)

    return Outcome(table, draw)
