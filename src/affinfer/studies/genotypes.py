"""The paper's data-informed study: the user's genotypes and constraints, with a simulated trait."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError
from affinfer.estimators import least_squares
from affinfer.estimators.problem import Equations, Problem
from affinfer.kernels.linalg import nonzero, pivoted_cholesky, whitener
from affinfer.rows import ArrayRows, Block
from affinfer.studies.figures import colours, curves, normal_quantiles, where
from affinfer.studies.runner import Measures, Outcome, Row, Run, UserData, summarised

_METHODS = ("unconstrained", "projected", "least-squares")
_VARIANTS, _CONSTRAINTS = 100, 10
"""The most variants and constraints that are used, where the user gives no constraints."""
_STEPS = 6  # The sample sizes, and the numbers of constraints, that are tried.


@dataclass(frozen=True)
class _Setting:
    varied: str
    X: Matrix
    A: Matrix
    """With orthonormal rows."""
    beta: Vector


def _design(cohort: UserData, rng: np.random.Generator) -> tuple[Matrix, Matrix | None]:
    """Return the counts, with the people in random order, and the user's A on their columns."""
    from affinfer.genetics.constraint_matching import variant_table
    from affinfer.genetics.formats.alleles import match_variants
    from affinfer.genetics.formats.filters import Filters, filter_variants

    genotypes, given = filter_variants(cohort.genotypes, Filters())[0], cohort.constraints
    people = rng.permutation(genotypes.samples.order())
    if given is None:
        chosen = np.unique(np.linspace(0, genotypes.m - 1, min(_VARIANTS, genotypes.n // 8 + 1)).astype(np.intp))
        return genotypes.filled(chosen)[people], None
    if given.variants is None:
        raise InputError("The constraints name no variants. Use a file that `affinfer constrain` wrote.")
    match = match_variants(variant_table(given.variants), genotypes.variants)
    if not len(match.source):
        raise InputError(f"{genotypes.path} has none of the constraints' variants. Use the matching genotypes.")
    # The trait is simulated from the variants that are kept, and c with it, so the rest can simply go.
    return genotypes.filled(match.target)[people], given.A[:, match.source] * match.sign


def _settings(run: Run) -> list[_Setting]:
    assert run.cohort is not None
    rng = run.rng()
    X, given = _design(run.cohort, rng)
    fewest = max(2 * X.shape[1] + 2, len(X) // _STEPS)
    if fewest > len(X):
        raise InputError(
            f"{X.shape[1]:,} variants need at least {fewest:,} people, not {len(X):,}. Choose fewer with --extract."
        )
    # Keep the variants that even the smallest sample tells apart.
    head = (X[:fewest] - X[:fewest].mean(axis=0)) / nonzero(X[:fewest].std(axis=0))
    R, order = pivoted_cholesky(head.T @ head / fewest, 0.05)
    kept = np.sort(order[: len(R)])
    if len(kept) < 2:
        raise InputError("This study needs at least two variants that vary and differ. Give more.")
    X, p = X[:, kept] - X[:, kept].mean(axis=0), len(kept)
    ld = (X.T @ X)[rng.permutation(p)]
    A = ld[: min(_CONSTRAINTS, p // 2)] if given is None else given[:, kept]
    beta = rng.normal(size=p)
    beta /= 3 * np.std(X @ beta)
    sizes, counts = (np.unique(np.linspace(*ends, _STEPS).astype(int)) for ends in ((fewest, len(X)), (1, p - 1)))
    return [
        *(_Setting("n", X[:n], whitener(A) @ A, beta) for n in sizes),
        *(_Setting("q", X, np.linalg.qr(ld[:q].T)[0].T, beta) for q in counts),
    ]


def _trial(setting: _Setting, rng: np.random.Generator) -> Measures:
    X, A, beta = setting.X, setting.A, setting.beta
    problem = Problem(ArrayRows(Block(X, X @ beta + rng.normal(size=len(X)))))
    free = least_squares.fit(problem).coefficients
    exact = Equations(np.column_stack([np.zeros(len(A)), A]), A @ beta)
    fitted = least_squares.fit(replace(problem, exact=exact))
    error, best = free.value[1:] - beta, fitted.coefficients
    deviations = np.linalg.norm(best.weights[1:], axis=1)
    loosest = int(np.argmax(deviations))
    return {
        "errors": [e @ e for e in (error, error - A.T @ (A @ error), best.value[1:] - beta)],
        "formulas": [
            np.sum(w**2) for w in (free.weights[1:], free.weights[1:] - A.T @ (A @ free.weights[1:]), deviations)
        ],
        "statistic": (best.value[1 + loosest] - beta[loosest]) / (fitted.sigma * deviations[loosest] or 1.0),
    }


def informed(run: Run) -> Outcome:
    """The formulas are those given X, which hold for any genotypes."""
    settings = _settings(run)
    results = run.replicate(_trial, settings)
    table: list[Row] = [
        {
            "varied": setting.varied,
            "n": len(setting.X),
            "p": len(setting.beta),
            "q": len(setting.A),
            "method": method,
            **summarised("error", found["errors"][:, place]),
            "error_formula": found["formulas"][0, place],
        }
        for setting, found in zip(settings, results, strict=True)
        for place, method in enumerate(_METHODS)
    ]

    def draw(figure: Any) -> None:
        figure.set_size_inches(9, 3)
        by_size, by_count, normal = figure.subplots(1, 3)
        curves(by_size, where(table, varied="n"), "n", "error", "error_formula")
        curves(by_count, where(table, varied="q"), "q", "error", "error_formula")
        title = f"{table[0]['p']} variants, {table[0]['q']} constraints"
        by_size.set(title=title, xlabel="People n", ylabel="Squared error", ylim=(0, None))
        by_count.set(title="Everyone, with constraints from the LD", xlabel="Constraints q", ylim=(0, None))
        by_size.legend()
        normal_quantiles(normal, results[0]["statistic"], colours()[2])
        normal.set(title=f"One coefficient at n = {table[0]['n']}", ylabel="Error / standard error")

    return Outcome(table, draw)
