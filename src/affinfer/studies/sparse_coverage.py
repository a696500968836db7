"""How often the sparse method's intervals cover: single coefficients, loadings, constraints and quadratics."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from affinfer.arrays import Vector
from affinfer.constraints.api import Constraints
from affinfer.inference.intervals import Inference
from affinfer.model.api import fit
from affinfer.model.two_fits import distance, inner_product
from affinfer.studies.runner import Measures, Outcome, Row, Run, covers
from affinfer.studies.sparse_designs import CONTROL_ARM, DESIGNS, SparseDesign, dense_loading

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def score(name: str, result: Inference, truth: Vector | float) -> dict[str, Vector]:
    """Return whether each interval covers, and its length. Both are NaN for what is not identified."""
    length = result.conf_high - result.conf_low
    return {f"{name} coverage": np.where(np.isnan(length), np.nan, covers(result, truth)), f"{name} length": length}


def coverage_trial(design: SparseDesign, rng: Generator, method: str = "sparse") -> Measures:
    """Score the non-zero coefficients, their neighbours and four dense loadings."""
    result = fit(*design.draw(rng), method=method, family=design.family, vcov=design.vcov)
    loadings = np.array([dense_loading(rng, len(design.beta)) for _ in range(4)])
    return {
        **score("signal", result.coefficients(design.signals), design.beta[design.signals]),
        **score("neighbour", result.coefficients(design.neighbours), design.beta[design.neighbours]),
        **score("dense", result.linear(loadings), loadings @ design.beta),
        "warned": any("sparse" in note for note in result.estimator.notes),
    }


def coverage(run: Run) -> Outcome:
    table: list[Row] = []
    for name, draws in zip(DESIGNS, run.replicate(coverage_trial, list(DESIGNS.values())), strict=True):
        each = np.hstack([draws["signal coverage"], draws["neighbour coverage"]]).mean(axis=0)
        means = {measure: float(values.mean()) for measure, values in draws.items()}
        table.append({"design": name, **means, "worst coefficient's coverage": float(each.min())})
    return Outcome(table, partial(_draw, table))


def constraint_trial(setting: tuple[str, str], rng: Generator) -> Measures:
    """Score the non-zero coefficients under random true constraints, and compare their lengths with none."""
    design, kind = DESIGNS[setting[0]], setting[1]
    A = rng.standard_normal((50 if "dense" in kind else 10, len(design.beta)))
    if "dense" not in kind:
        A[:, 20:] = 0.0
    c, variances = A @ design.beta, 0.02**2 * np.sum(A**2, axis=1)
    if "estimated" in kind:
        constraints = Constraints(A, c + rng.normal(0, np.sqrt(variances)), covariance=np.diag(variances))
    else:
        constraints = Constraints(A, c)
    result = fit(*design.draw(rng), constraints)
    assert result.unconstrained is not None
    loading, signals = dense_loading(rng), design.signals
    measures = score("signal", result.coefficients(signals), design.beta[signals])
    alone = score("signal", result.unconstrained.coefficients(signals), design.beta[signals])
    return {
        **measures,
        "length / unconstrained": measures["signal length"] / alone["signal length"],
        "dense coverage": score("dense", result.linear(loading), loading @ design.beta)["dense coverage"],
        "used": result.constraints_used,
    }


def constraints(run: Run) -> Outcome:
    kinds = ("10 on the first 20 terms", "10 on the first 20, estimated", "50 dense", "50 dense, estimated")
    settings = [(name, kind) for name in ("slides", "weak") for kind in kinds]
    table: list[Row] = [
        {"design": f"{name}: {kind}", **{measure: float(values.mean()) for measure, values in draws.items()}}
        for (name, kind), draws in zip(settings, run.replicate(constraint_trial, settings), strict=True)
    ]
    return Outcome(table, partial(_draw, table))


def quadratic_trial(setting: tuple[SparseDesign, Vector], rng: Generator) -> Measures:
    """Score each quadratic functional. `setting` holds a design and the variances that its groups explain."""
    design, (explained, group_explained) = setting
    other = replace(design, beta=CONTROL_ARM.beta)
    first, second = fit(*design.draw(rng)), fit(*other.draw(rng))
    beta, null = design.beta, np.arange(300, 400)
    return {
        **score("βᵀΣβ", first.quadratic(), explained),
        **score("group", first.quadratic(range(5)), group_explained),
        **score("null group", first.quadratic(null, "identity"), beta[null] @ beta[null]),
        **score("‖β‖²", first.quadratic(matrix="identity"), beta @ beta),
        **score("inner product", inner_product(first, second), beta @ other.beta),
        **score("distance", distance(first, second), np.sum((beta - other.beta) ** 2)),
    }


def explained_variances(design: SparseDesign, rng: Generator) -> Vector:
    """Return the variance of xᵀβ over all the terms and over the first five, from 100,000 rows."""
    parts = np.column_stack([design.beta, design.beta * (np.arange(len(design.beta)) < 5)])
    return np.asarray(np.vstack([design.rows(rng, 2000, len(parts)) @ parts for _ in range(50)]).var(axis=0))


def quadratics(run: Run) -> Outcome:
    names = [*list(DESIGNS)[:7], "100 rows"]
    settings = [(DESIGNS[name], explained_variances(DESIGNS[name], run.rng())) for name in names]
    table: list[Row] = [
        {"design": name, **{measure: float(values.mean()) for measure, values in draws.items()}}
        for name, draws in zip(names, run.replicate(quadratic_trial, settings), strict=True)
    ]
    return Outcome(table, partial(_draw, table))


def _draw(table: list[Row], figure: "Figure") -> None:
    figure.set_figheight(1.6 + 0.25 * len(table))
    axes = figure.subplots()
    measures = [measure for measure in table[0] if measure.endswith(" coverage")]
    for measure, marker in zip(measures, "osD^vP", strict=False):
        axes.plot([row[measure] for row in table], [row["design"] for row in table], marker, label=measure[:-9])
    axes.axvline(0.95, color="grey", linewidth=0.8)
    axes.set_xlabel("Coverage of 95% intervals")
    axes.invert_yaxis()
    figure.legend(loc="outside right upper")
