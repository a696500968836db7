"""A published GWAS, lined up with a cohort's variants, alleles and units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Vector
from affinfer.constraints.z_scores import correlations
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.alleles import Match, match_variants
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.portable import possible_matches

_FEWER = 0.8
"""A row whose standard error implies under this share of its stated size is taken to have had fewer people, as in a
meta-analysis that states one total. Figures rounded to two digits stay above it."""
_BALANCED = 2.0
"""1/√(K(1 − K)) where half are cases, which is what defines a study's effective size."""


@dataclass(frozen=True)
class OutsideStudy:
    """A file of summary statistics, and how to use it."""

    path: PathLike
    overlap: int | None = None
    """The number of the analysed people who are also in the study. By default it is estimated."""
    n: float | None = None
    """Its sample size, for the rows that state none."""
    p_threshold: float = 5e-8
    """Where no variants were listed, a signal gets a row if it reaches this, given the stronger ones nearby."""
    r2: float = 0.5
    """No two rows within `kb` have this squared correlation."""
    kb: float = 1000

    def __post_init__(self) -> None:
        if (self.overlap or 0) < 0 or not (self.n is None or 1 < self.n < np.inf):
            raise InputError("--gwas-overlap and --gwas-n are numbers of people, so neither can be negative or tiny.")
        if not (0 < self.p_threshold <= 1 and 0 < self.r2 <= 1 and self.kb >= 0):
            raise InputError("--clump-p and --clump-r2 must be above 0 and at most 1, and --clump-kb at least 0.")

    @property
    def z_threshold(self) -> float:
        return float(-ndtri(self.p_threshold / 2))


@dataclass(frozen=True)
class Scale:
    """What a cohort tells of the units of a study like it."""

    trait_sd: float
    """Given the covariates. A GWAS's effects are put into the cohort's units by taking its trait to vary as much."""
    inbreeding: float
    """A genotype's variance over 2f(1 − f): 1, or up to 2 for inbred lines."""
    log_odds: bool = False
    """Whether the cohort's effects are log odds. Those have one scale in every study, so a GWAS keeps its own."""

    def of_study(self, trait_sd: float) -> float:
        """Return the factor that takes a study's standardised effects to the cohort's units.

        `trait_sd` is what its standard errors imply. With a share K of cases, that is 1/√(K(1 − K)) ≥ 2 for log odds,
        and its inverse for a linear model of the risk. A study with neither is taken to state its effective size.
        """
        return float(np.nanmax([trait_sd, 1 / trait_sd, _BALANCED])) if self.log_odds else self.trait_sd


@dataclass(frozen=True, eq=False)
class Aligned:
    """The study's result for each of the cohort's variants, for the cohort's allele. NaN where it has none."""

    study: OutsideStudy
    name: str
    correlation: Vector
    """With the trait."""
    size: Vector
    """One over the correlation's variance: the sample size, less any overlap that was taken out."""
    genotype_sd: Vector
    """In the study's people."""
    frequency: Vector
    """NaN where the file gives none."""
    minor_frequency: Vector
    """From the frequencies, or else from the standard errors; or NaN."""
    beta: Vector
    """As published, or NaN."""
    trait_sd: float
    """In the study's own units, or NaN."""
    match: Match
    description: str
    notes: tuple[str, ...]

    @cached_property
    def z(self) -> Vector:
        """With the error under no effect, which is what LD relates linearly."""
        return np.asarray(self.correlation * np.sqrt(self.size))

    @cached_property
    def test_z(self) -> Vector:
        """As the study reported it."""
        return np.asarray(self.z / np.sqrt(1 - np.minimum(self.correlation**2, 1 - 1e-12)))

    @cached_property
    def unit(self) -> Vector:
        """The effect of one copy, in standard deviations of the trait, that gives a z of 1."""
        return np.asarray(1 / (self.genotype_sd * np.sqrt(self.size)))


def align(study: OutsideStudy, name: str, cohort: Cohort, like_theirs: Vector, scale: Scale) -> Aligned:
    """The cohort's genotypes have their frequencies. `like_theirs` holds those to use where the file has none."""
    genome = cohort.genotypes
    gwas = read_gwas(study.path, genome.variants)
    rows = np.flatnonzero(possible_matches(gwas.variants, genome.variants))
    match = match_variants(gwas.variants.take(rows), genome.variants)
    if not len(match.source):
        raise InputError(
            f"No row of {study.path} matches a variant of {genome.path}. {match.note} Check that they share IDs or "
            "a genome build."
        )
    rows, (z, size, std_error, frequency) = rows[match.source], np.full((4, genome.m), np.nan)
    z[match.target] = gwas.z[rows] * match.sign
    size[match.target] = np.nan_to_num(gwas.n[rows], nan=study.n or np.nan)
    std_error[match.target] = np.where(gwas.std_error[rows] > 0, gwas.std_error[rows], np.nan)
    frequency[match.target] = np.where(match.sign > 0, gwas.variants.frequency[rows], 1 - gwas.variants.frequency[rows])
    usable = np.where((frequency > 0) & (frequency < 1), frequency, like_theirs)
    sd = np.sqrt(np.where((usable > 0) & (usable < 1), 2 * scale.inbreeding * usable * (1 - usable), np.nan))

    notes = gwas.notes
    if gwas.odds_ratios and not cohort.binary:
        notes += (
            "The GWAS holds odds ratios, but the trait here is not case/control. Its effects were put into this "
            "trait's units through their z-scores.",
        )
    if not (size > 1).any():
        same_units = _BALANCED if scale.log_odds else np.nan if gwas.odds_ratios else scale.trait_sd
        implied = (same_units / _median(std_error * sd)) ** 2
        if not 100 < implied < 1e8:
            raise InputError(f"{study.path} does not state its sample size. Give it with --gwas-n.")
        size = np.full(genome.m, implied)
        how = "half of them are cases" if scale.log_odds else "it measured the trait in the same units"
        notes += (
            f"The GWAS states no sample size. Its standard errors imply {implied:,.0f} people if {how}. Give the true "
            "size with --gwas-n.",
        )
    size = np.where(np.isnan(z), np.nan, np.where(size > 1, size, _median(size[size > 1])))
    description = f"{name} ({gwas.format}): {counted(gwas.n_rows, 'row')}, {np.nanmax(size):,.0f} people"
    # A slope's error is sd(y)/(sd(x)·√(N + z²)). The most precise rows give sd(y), as the others may have fewer people.
    implied_sd = std_error * np.sqrt(size + z**2) * sd
    trait_sd = _median(implied_sd[implied_sd <= _median(implied_sd)] if (frequency == usable).any() else implied_sd)
    share = np.nan_to_num((trait_sd / implied_sd) ** 2, nan=1.0)
    fewer = (frequency == usable) & (share < _FEWER)
    size, sd = np.where(fewer, size * share, size), np.where(fewer, sd, sd * np.sqrt(share))
    minor = np.minimum(frequency, 1 - frequency)
    if np.isnan(frequency).all() and np.isfinite(trait_sd):
        minor = (1 - np.sqrt(np.maximum(1 - 2 * sd**2 / scale.inbreeding, 0))) / 2 + 0 * std_error
    r = correlations(z, size)
    return Aligned(study, name, r, size, sd, frequency, minor, z * std_error, trait_sd, match, description, notes)


def _median(values: Vector) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan
