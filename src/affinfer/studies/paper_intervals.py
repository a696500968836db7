"""The paper's studies of single coefficients: their normality, their intervals and their fluctuations."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from affinfer.estimators import least_squares, oracle
from affinfer.model.api import fit
from affinfer.studies.designs import Population, populations
from affinfer.studies.figures import colours, normal_quantiles
from affinfer.studies.runner import Measures, Outcome, Row, Run, covers, summarised
from affinfer.theory import gain_distribution

_LARGE_ROWS, _FEW_CONSTRAINTS = 3000, 10


def _first_error(population: Population, rng: np.random.Generator) -> Measures:
    problem, q = population.problem(rng), population.p // 2
    if population.p < problem.rows.n:
        return {
            "error": least_squares.fit(replace(problem, exact=population.equations(q))).coef[0] - population.beta[0]
        }
    coef = oracle.fit(replace(problem, design_cov=population.cov)).coef
    return {"error": population.projected_errors(coef, range(q, q + 1))[0, 0]}


def normality(run: Run) -> Outcome:
    rng = run.rng()
    settings = [*populations(100, rng), *populations(300, rng)]
    table: list[Row] = []
    standardised = []
    for population, found in zip(settings, run.replicate(_first_error, settings), strict=True):
        q, method = population.p // 2, "least-squares" if population.p == 100 else "oracle"
        variance = population.theory(q).variances(method)[0]
        z = found["error"] / np.sqrt(variance)
        standardised.append(z)
        table.append(
            {
                "design": population.name,
                "p": population.p,
                "q": q,
                "method": method,
                **summarised("variance", found["error"] ** 2),
                "variance_formula": variance,
                "distance_from_normal": np.abs(ndtr(np.sort(z)) - (np.arange(len(z)) + 0.5) / len(z)).max(),
            }
        )

    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 2.7)
        axes = figure.subplots(1, 4, sharey=True)
        for ax, row, z in zip(axes, table, standardised, strict=True):
            normal_quantiles(ax, z, colours()[1])
            ax.set_title(f"{row['method']}, p = {row['p']}, {row['design']}")
        axes[0].set_ylabel("First error / its exact deviation")

    return Outcome(table, draw)


def _both_intervals(population: Population, rng: np.random.Generator) -> Measures:
    constrained = fit(
        *population.sample(rng), population.constraints(population.p // 2), intercept=False, vcov="classical"
    )
    assert constrained.unconstrained is not None
    pair = constrained.unconstrained.coefficients(), constrained.coefficients()
    return {
        "error": [inference.estimate - population.beta for inference in pair],
        "length": [inference.conf_high - inference.conf_low for inference in pair],
        "covered": [covers(inference, population.beta) for inference in pair],
    }


def intervals(run: Run) -> Outcome:
    settings = populations(100, run.rng())
    results = run.replicate(_both_intervals, settings)
    table: list[Row] = []
    for population, found in zip(settings, results, strict=True):
        for place, q in enumerate((0, population.p // 2)):
            table += [
                {
                    "design": population.name,
                    "q": q,
                    "coefficient": j + 1,
                    **summarised("coverage", found["covered"][:, place, j]),
                    **summarised("length", found["length"][:, place, j]),
                    "length_formula": expected,
                }
                for j, expected in enumerate(population.theory(q).interval_lengths())
            ]

    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 4.6)
        for ax, population, found in zip(figure.subplots(2, sharex=True), settings, results, strict=True):
            ax.axhline(0, color="black", linewidth=0.6)
            for place, label in enumerate(("No constraints", "50 constraints")):
                error, margin = found["error"][0, place], found["length"][0, place] / 2
                ax.errorbar(
                    np.arange(100) + 0.8 + 0.4 * place, error, margin, fmt=".", color=colours()[place], label=label
                )
            ax.set_ylabel(f"Estimate − truth, {population.name}")
        ax.set(xlabel="Coefficient, with its 95% interval in one sample", xlim=(0, 101))
        figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    return Outcome(table, draw)


def _large_sample(population: Population, rng: np.random.Generator) -> Measures:
    problem = population.problem(rng, _LARGE_ROWS)
    free, constrained = (
        least_squares.fit(replace(problem, exact=population.equations(q))).coef for q in (0, _FEW_CONSTRAINTS)
    )
    errors = np.array([free, constrained]) - population.beta
    return {
        "first": errors[:, 0],
        "last": errors[:, -1],
        "gain": np.sum((errors[0] @ population.basis[:, :_FEW_CONSTRAINTS]) ** 2),
    }


def fluctuations(run: Run) -> Outcome:
    population = Population.draw("m1", 300, run.rng())
    (found,) = run.replicate(_large_sample, [population])
    law = gain_distribution(_LARGE_ROWS, population.p, _FEW_CONSTRAINTS)
    table: list[Row] = [
        {
            "quantity": f"variance of the {name} coefficient, q = {q}",
            **summarised("simulated", found[name][:, place] ** 2),
            "formula": population.theory(q, _LARGE_ROWS).variances()[j],
        }
        for name, j in (("first", 0), ("last", -1))
        for place, q in enumerate((0, _FEW_CONSTRAINTS))
    ]
    table.append({"quantity": "gain from projecting", **summarised("simulated", found["gain"]), "formula": law.mean()})

    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 3)
        *axes, gain = figure.subplots(1, 3)
        for ax, name, kind in zip(
            axes, ("first", "last"), ("the constraints bear on", "they barely touch"), strict=True
        ):
            bins = np.histogram_bin_edges(found[name], 30)
            for place, label in enumerate(("No constraints", "10 constraints")):
                ax.hist(found[name][:, place], bins, color=colours()[place], alpha=0.7, label=label)
            ax.set(title=f"A coefficient that {kind}", xlabel="Estimate − truth", yticks=[])
            ax.locator_params("x", nbins=5)
        axes[0].legend(loc="upper left", handlelength=1)
        edges = gain.hist(1000 * found["gain"], 30, density=True, color=colours()[0], label="Simulated")[1]
        grid = np.linspace(0, edges[-1], 200)
        gain.plot(grid, law.pdf(grid / 1000) / 1000, color=colours()[2], label="Exact law")
        gain.set(title="The gain from projecting", xlabel="1,000 × squared error removed", yticks=[])
        gain.legend()

    return Outcome(table, draw)
