"""The paper's appendix: an unknown covariance, estimated constraints and a binary outcome."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from affinfer.constraints.api import Constraints
from affinfer.estimators import oracle
from affinfer.estimators import polynomial as chebyshev
from affinfer.model.api import fit
from affinfer.studies.designs import REFERENCE_ROWS, Population
from affinfer.studies.figures import curves, where
from affinfer.studies.runner import Measures, Outcome, Row, Run, covers, summarised

_TINY_COUNTS, _LOGISTIC_COUNTS, _ESTIMATED_COUNTS = range(0, 20, 2), range(0, 100, 5), (5, 25, 50)
_ANALYSES = ("no constraints", "exact", "estimated, taken as exact", "estimated, with their error")


def _tiny_trial(population: Population, rng: np.random.Generator) -> Measures:
    spectrum = 0.5, 0.5 + population.p / 2
    problem = replace(population.problem(rng, 10), design_cov=population.cov, degree=3, spectrum=spectrum)
    return {
        name: population.projected_errors(method.fit(problem).coef, _TINY_COUNTS)
        for name, method in (("oracle", oracle), ("polynomial", chebyshev))
    }


def polynomial(run: Run) -> Outcome:
    population = Population.draw("m2", 20, run.rng(), reference_rows=100)
    (found,) = run.replicate(_tiny_trial, [population])
    table: list[Row] = [
        {
            "method": method,
            "q": q,
            **summarised("last_bias", errors[:, place, -1]),
            **summarised("last_absolute_error", np.abs(errors[:, place, -1])),
            **summarised("error", np.sum(errors[:, place] ** 2, axis=1)),
        }
        for method, errors in found.items()
        for place, q in enumerate(_TINY_COUNTS)
    ]

    def draw(figure: Any) -> None:
        labels = {"last_absolute_error": "Absolute error in the last coefficient", "error": "Squared error"}
        for ax, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            curves(ax, table, "q", name)
            ax.set(xlabel="Constraints q", ylabel=label, xticks=_TINY_COUNTS)
        ax.set_yscale("log")
        ax.legend(title="n = 10, p = 20, degree 3, m2")

    return Outcome(table, draw)


def _estimated_trial(setting: tuple[Population, int], rng: np.random.Generator) -> Measures:
    population, q = setting
    X, y = population.sample(rng)
    A = population.A[:q]
    covariance = A[:, :q] / REFERENCE_ROWS  # That of the reference cohort's X̃ᵀỹ/N, in its first q entries.
    c = A @ population.beta + np.linalg.cholesky(covariance) @ rng.normal(size=q)
    given = population.constraints(q), Constraints(A, c), Constraints(A, c, covariance=covariance)
    exact, trusting, weighed = (
        fit(X, y, constraints, intercept=False, vcov="classical").coefficients() for constraints in given
    )
    assert weighed.alone is not None
    inferences = weighed.alone, exact, trusting, weighed
    return {
        "error": [np.sum((inference.estimate - population.beta) ** 2) for inference in inferences],
        "covered": [covers(inference, population.beta)[:q].mean() for inference in inferences],
    }


def estimated(run: Run) -> Outcome:
    population = Population.draw("m2", 100, run.rng())
    results = run.replicate(_estimated_trial, [(population, q) for q in _ESTIMATED_COUNTS])
    table: list[Row] = [
        {
            "method": analysis,
            "q": q,
            **summarised("error", found["error"][:, place]),
            **summarised("coverage", found["covered"][:, place]),
        }
        for q, found in zip(_ESTIMATED_COUNTS, results, strict=True)
        for place, analysis in enumerate(_ANALYSES)
    ]

    def draw(figure: Any) -> None:
        labels = {"coverage": "Coverage of the first q coefficients", "error": "Squared error"}
        for ax, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            curves(ax, table, "q", name)
            ax.set(xlabel="Constraints q", ylabel=label, xticks=_ESTIMATED_COUNTS)
        ax.legend()

    return Outcome(table, draw)


def _logistic_trial(population: Population, rng: np.random.Generator) -> Measures:
    X = population.sample(rng)[0]
    y = 1.0 * (rng.random(len(X)) < expit(X @ population.beta))
    result = fit(X, y, method="moments", family="binomial", design_cov=population.cov, intercept=False)
    errors = population.projected_errors(result.coef, _LOGISTIC_COUNTS)
    return {"error": np.sum(errors**2, axis=1), "unbounded": np.isinf(result.coefficients().std_error[0])}


def logistic(run: Run) -> Outcome:
    large = Population.draw("m1", 100, run.rng())
    settings = {"the paper's β": large, "βᵀΣβ = 1": replace(large, beta=large.beta / np.linalg.norm(large.beta))}
    table: list[Row] = [
        {
            "signal": signal,
            "method": method,
            "q": q,
            **summarised("error", found["error"][:, place if method == "projected" else 0]),
            "error_of_zero": float(population.beta @ population.beta),
            "share_unbounded": found["unbounded"].mean(),
        }
        for (signal, population), found in zip(
            settings.items(), run.replicate(_logistic_trial, list(settings.values())), strict=True
        )
        for method in ("unconstrained", "projected")
        for place, q in enumerate(_LOGISTIC_COUNTS)
    ]

    def draw(figure: Any) -> None:
        for ax, signal in zip(figure.subplots(1, 2), settings, strict=True):
            rows = where(table, signal=signal)
            curves(ax, rows, "q", "error")
            ax.axhline(rows[0]["error_of_zero"], color="black", linestyle=":", label="answering β = 0")
            ax.set(title=f"Moments, with {signal}", xlabel="Constraints q", ylabel="Squared error", ylim=(0, None))
        ax.legend(loc="lower left")

    return Outcome(table, draw)
