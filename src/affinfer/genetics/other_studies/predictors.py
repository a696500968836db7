"""A GWAS, a published score or a constraints file, each as a weight for every variant of the cohort."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.constraints.api import Constraints
from affinfer.errors import InputError
from affinfer.family import BINOMIAL
from affinfer.files import PathLike
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.constraint_matching import match_constraints
from affinfer.genetics.formats.alleles import match_variants
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.scores import read_score
from affinfer.genetics.genome.ld import NEAR, in_order, ranks
from affinfer.genetics.other_studies.alignment import Scale


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    weights: Vector
    """For each copy of the cohort's effect allele."""
    in_trait_units: bool
    """Whether it predicts this trait, so that the cohort's slope on it should be near 1."""
    covers: Mask
    """The variants whose effects it forecasts."""
    reach: Indices
    """2 × variants: the `ranks` of the first and last variants whose weights bear on a variant through LD."""
    draws: Any = None
    """Sparse, draws × variants: from the weights' posterior, where they have one."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, weights: Vector, genome: Genotypes, in_trait_units: bool, *notes: str) -> "Predictor":
        """Build one from weights without LD blocks, each of which is taken to bear on the variants within `NEAR`."""
        rank = ranks(genome)
        reach = np.array([rank, rank])
        for own in in_order(genome, genome.variants.position > 0):
            position = genome.variants.position[own]
            first, after = np.searchsorted(position, [position - NEAR, position + NEAR])
            reach[:, own] = rank[own[first]], rank[own[after - 1]]
        return cls(name, weights, in_trait_units, np.ones(genome.m, dtype=bool), reach, None, notes)


def from_score(path: PathLike, genome: Genotypes) -> Predictor:
    """Read a published score, of this trait or another."""
    score, weights = read_score(path), np.zeros(genome.m)
    match = match_variants(score.variants, genome.variants)
    weights[match.target] = score.weights[match.source] * match.sign
    if not weights.any():
        raise InputError(f"The score {score.name} has no usable variant in {genome.path}. {match.note} Leave it out.")
    return Predictor.of(score.name, weights, genome, False, *score.notes, f"{score.name}: {match.note}")


def from_constraints(name: str, constraints: Constraints, cohort: Cohort, scale: Scale) -> Predictor:
    """Return the effects' posterior mean given c ~ N(Aβ, V), under the prior βⱼ ~ N(0, τ²/(fⱼ(1 − fⱼ))).

    Every variant then explains the same variance on average. τ² is set by the size of c.
    """
    if constraints.covariance is None:
        raise InputError(
            f"{name} holds exact constraints, which need a joint fit of their own variants. Use it "
            "without --gwas and --score."
        )
    genome = cohort.genotypes
    matched = match_constraints(constraints, replace(cohort, extracted=None), None)
    known = matched.constraints.in_units(scale.trait_sd) if constraints.standardised else matched.constraints
    assert known.terms is not None and known.covariance is not None
    at = np.searchsorted(genome.variant_rows, matched.variants.variant_rows)
    column = {term: j for j, term in enumerate(known.terms)}
    A, frequency = known.A[:, [column[name] for name in matched.variants.variants.name]], genome.variants.frequency[at]
    prior_times_A = A / np.maximum(np.nan_to_num(frequency * (1 - frequency)), 0.01)
    products = prior_times_A @ A.T
    tau_squared = np.mean(known.c**2 / np.where(products.diagonal() > 0, products.diagonal(), np.inf))
    weights = np.zeros(genome.m)
    weights[at] = tau_squared * np.linalg.lstsq(tau_squared * products + known.covariance, known.c)[0] @ prior_times_A
    notes = (*matched.notes, *known.notes, *([f"{name}: {matched.match.note}"] if matched.match else []))
    return Predictor.of(name, weights, genome, scale.log_odds == (constraints.family == BINOMIAL.name), *notes)
