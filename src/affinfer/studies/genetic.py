"""Coverage and error with constraints from another study, on real genotypes with simulated traits.

The user's cohort stands for a population, and each simulated study draws its people from it with replacement.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints.api import Constraints
from affinfer.errors import InputError
from affinfer.genetics.formats.filters import Filters, filter_variants
from affinfer.genetics.genome.pruning import prune
from affinfer.model.api import fit
from affinfer.studies.runner import Draws, Measures, Outcome, Run, covers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRAITS = 10  # The auxiliary traits.
_UNSELECTED = 200  # The further variants that affect those traits, but are not in the model.


@dataclass(frozen=True)
class Scenario:
    """An outside study of `outside` people and a target of n, with p variants that explain a share of y."""

    route: str
    outside: int
    n: int
    p: int
    explained: float = 0.1
    on_conflict: str = "auto"
    overlap: int = 0
    divergence: float = 0.0
    """About the fixation index between the two studies' populations."""
    effect_correlation: float = 1.0
    bias: float = 1.0
    """The share of the unselected variants' covariance that reaches the scores' c."""


def reference_coverage(run: Run) -> Outcome:
    """Constraints from ten auxiliary traits: learned in a reference cohort, or from genome-wide covariances."""
    sizes = ((2050, 3280, 30), (2050, 3280, 280), (20_000, 1000, 30))
    routes = (("reference", "auto"), ("scores", "auto"), ("scores", "ignore"))
    settings = [Scenario(route, *size, on_conflict=policy) for size in sizes for route, policy in routes]
    settings += [Scenario("scores", *sizes[0], bias=bias) for bias in (0.0, 0.1, 0.2)]
    return _coverage_table(run, settings, ("route", "bias", "on_conflict", "outside", "n", "p"))


def gwas_coverage(run: Run) -> Outcome:
    """Constraints from an outside GWAS of the outcome."""
    usual = Scenario("gwas", 20_000, 1000, 30)
    settings = [
        usual,
        replace(usual, explained=0.3),
        replace(usual, outside=100_000, n=3280, p=280),
        replace(usual, outside=4000, overlap=1000),
        replace(usual, divergence=0.01),
        replace(usual, divergence=0.1),
    ]
    return _coverage_table(run, settings, ("outside", "n", "p", "explained", "overlap", "divergence"))


def effect_correlation(run: Run) -> Outcome:
    """What happens as the outside study's effects drift from the target's."""
    correlations = (0.0, 0.3, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
    settings = [Scenario("gwas", 20_000, 1000, 30, effect_correlation=value) for value in correlations]
    smaller = [Scenario("gwas", 20 * n, n, p, effect_correlation=0.6) for n, p in ((500, 30), (300, 30), (300, 10))]
    table = _coverage_table(run, settings + smaller, ("n", "p", "effect_correlation")).table

    def draw(figure: "Figure") -> None:
        coverage, error = figure.subplots(1, 2, sharex=True)
        panels = (
            (coverage, 0.95, "Coverage of 95% intervals", ("coverage", "worst_coverage")),
            (error, 1.0, "Against the cohort alone", ("length_ratio", "error_ratio")),
        )
        for ax, level, title, keys in panels:
            for key in keys:
                ax.plot(correlations, [row[key] for row in table[: len(settings)]], "o-", label=key.replace("_", " "))
            ax.axhline(level, color="grey", linewidth=0.8)
            ax.set(title=title, xlabel="Correlation of the two studies' effects")
            ax.legend()

    return Outcome(table, draw)


def _coverage_table(run: Run, settings: list[Scenario], shown: tuple[str, ...]) -> Outcome:
    assert run.cohort is not None
    common = filter_variants(run.cohort.genotypes, Filters(maf=0.05))[0]
    candidates, rng = prune(common), run.rng()
    needed = max(setting.p for setting in settings) + _UNSELECTED
    if len(candidates) < needed:
        raise InputError(f"This study needs {needed} common variants after pruning, not {len(candidates)}.")
    people = np.sort(rng.permutation(common.n)[:5000])
    population = common.select(people, rng.choice(candidates, needed, replace=False)).filled()
    # The effects stay fixed, so that the worst coefficient is a particular one.
    worlds = [World.of(setting, population, run.rng()) for setting in settings]
    table = [
        {key: getattr(setting, key) for key in shown} | _summary(draws)
        for setting, draws in zip(settings, run.replicate(trial, worlds), strict=True)
    ]

    def draw(figure: "Figure") -> None:
        names = [", ".join(str(row[key]) for key in shown) for row in table]
        coverage, error = figure.subplots(1, 2, sharey=True)
        coverage.plot([row["coverage"] for row in table], names, "o", label="mean")
        coverage.plot([row["worst_coverage"] for row in table], names, "x", label="worst coefficient")
        coverage.axvline(0.95, color="grey", linewidth=0.8)
        coverage.set(title="Coverage of 95% intervals", ylabel=", ".join(shown))
        coverage.legend()
        error.plot([row["error_ratio"] for row in table], names, "o")
        error.axvline(1, color="grey", linewidth=0.8)
        error.set(title="Pooled squared error, over that of the cohort alone", xscale="log")
        error.invert_yaxis()

    return Outcome(table, draw)


def _summary(draws: Draws) -> dict[str, float]:
    return {
        "coverage": float(draws["covered"].mean()),
        "worst_coverage": float(draws["covered"].mean(axis=0).min()),
        "length_ratio": float(draws["length"].mean()),
        "error_ratio": float(draws["error"].mean() / draws["error_alone"].mean()),
        "share_used": float(draws["used"].mean()),
    }


@dataclass(frozen=True)
class World:
    """A population's first p variants, their true effects, and what else the outside study measures."""

    setting: Scenario
    X: Matrix
    beta: Vector
    outside_beta: Vector
    outside_mix: Vector
    """Each person's chance of being drawn for the outside study."""
    trait_effects: Matrix
    genome_wide: Vector
    """The traits' genetic covariances with the outcome, which count unselected variants too."""

    @classmethod
    def of(cls, setting: Scenario, population: Matrix, rng: np.random.Generator) -> "World":
        p, rho = setting.p, setting.effect_correlation
        X = population[:, :p] - population[:, :p].mean(axis=0)

        def scaled(effects: Matrix, variance: float) -> Matrix:
            rescaled: Matrix = effects * np.sqrt(variance) / (X @ effects).std(axis=0)
            return rescaled

        # Each variant belongs to one trait, and acts on the outcome partly through it.
        traits = scaled(rng.normal(size=(p, 1)) * (np.arange(p)[:, None] % _TRAITS == np.arange(_TRAITS)), 0.3)
        through = rng.normal(size=_TRAITS)
        beta = scaled(scaled(traits @ through, 1) + scaled(rng.normal(size=p), 1), setting.explained)
        other = rng.normal(size=p)
        other = scaled(other - beta * ((X @ beta) @ (X @ other)) / np.sum((X @ beta) ** 2), setting.explained)
        unselected = population[:, -_UNSELECTED:] @ rng.normal(size=(_UNSELECTED, _TRAITS))
        unselected *= np.sqrt(0.2) / unselected.std(axis=0)
        background = np.cov(unselected.T) @ through * np.sqrt(setting.explained / 0.2) / np.linalg.norm(through)
        mix = np.ones(len(X))
        if setting.divergence:  # Drift: the outside population descends unevenly from this one.
            mix = rng.gamma(1 / (2 * setting.divergence * len(X)), size=len(X)) + 0.05 / len(X)
        genome_wide = (X @ traits).T @ (X @ beta) / len(X) + setting.bias * background
        return cls(setting, X, beta, rho * beta + np.sqrt(1 - rho**2) * other, mix / mix.sum(), traits, genome_wide)

    @property
    def sigma(self) -> float:
        return float(np.sqrt(1 - self.setting.explained))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Matrix, Vector]:
        """Return some people's variants and noise."""
        people: Indices = rng.integers(len(self.X), size=size)
        return self.X[people], self.sigma * rng.normal(size=size)


def trial(world: World, rng: np.random.Generator) -> Measures:
    """Draw both studies, and fit the target with the outside one's constraints."""
    setting = world.setting
    X, noise = world.draw(setting.n, rng)
    y = X @ world.beta + noise
    constraints = _from_gwas(world, X, y, rng) if setting.route == "gwas" else _from_traits(world, rng)
    result = fit(X, y, constraints, on_conflict=setting.on_conflict, vcov="classical")  # As `associate` would.
    assert result.unconstrained is not None
    found = result.coefficients(range(setting.p))
    own = result.unconstrained.coefficients(range(setting.p))
    return {
        "length": np.mean((found.conf_high - found.conf_low) / (own.conf_high - own.conf_low)),
        "covered": covers(found, world.beta),
        "error": np.sum((result.coef - world.beta) ** 2),
        "error_alone": np.sum((result.unconstrained.coef - world.beta) ** 2),
        "used": result.constraints_used,
    }


def _from_traits(world: World, rng: np.random.Generator) -> Constraints:
    X, noise = world.draw(world.setting.outside, rng)
    # Half of each trait's noise is the outcome's.
    traits = X @ world.trait_effects + 0.6 * (noise[:, None] + rng.normal(size=(len(X), _TRAITS)))
    if world.setting.route == "reference":
        return Constraints.from_reference(X, traits, X @ world.beta + noise, rng=rng)
    ld = np.cov(X.T)
    return Constraints.from_scores(np.linalg.solve(ld, X.T @ traits / len(X)), ld, world.genome_wide)


def _from_gwas(world: World, X: Matrix, y: Vector, rng: np.random.Generator) -> Constraints:
    """Run the outside study on counts of each person drawn, which costs the same for any size."""
    N, shared = world.setting.outside, world.setting.overlap
    drawn = rng.multinomial(N - shared, world.outside_mix)
    counts: Vector = np.append(drawn[drawn > 0], np.ones(shared))
    rows = np.vstack([world.X[drawn > 0], X[:shared]])
    means = rows @ world.outside_beta + world.sigma * rng.normal(size=len(rows)) / np.sqrt(counts)
    means[len(rows) - shared :] = y[:shared]
    rows -= counts @ rows / N
    means -= counts @ means / N
    sd = np.sqrt(counts @ rows**2 / N)
    sd_outcome = np.sqrt((counts @ means**2 + world.sigma**2 * rng.chisquare(N - len(rows))) / N)
    r = (counts * means) @ rows / (N * sd * sd_outcome)
    return Constraints.from_marginal(r * np.sqrt((N - 2) / (1 - r**2)), N, X, y, sd_reference=sd, overlap=shared)
