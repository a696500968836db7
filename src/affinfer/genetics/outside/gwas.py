"""A published GWAS, lined up with a cohort's variants, alleles and units."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Vector
from affinfer.constraints.z_scores import correlations
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.formats.alleles import Match, match_variants
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.portable import possible_matches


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


@dataclass(frozen=True, eq=False)
class Aligned:
    """The study's result for each of the cohort's variants, for the cohort's allele. NaN where it has none."""

    study: OutsideStudy
    correlation: Vector
    """With the trait."""
    size: Vector
    """One over the correlation's variance: the sample size, less any overlap that was taken out."""
    genotype_sd: Vector
    """In the study's people."""
    frequency: Vector
    """NaN where the file gives none."""
    match: Match
    description: str
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return Path(self.study.path).name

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


def align(study: OutsideStudy, genome: Genotypes, like_theirs: Vector, trait_sd: float, binary: bool) -> Aligned:
    """`genome` has its frequencies. `like_theirs` holds those to use where the file has none."""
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
    sd = np.sqrt(np.where((usable > 0) & (usable < 1), 2 * usable * (1 - usable), np.nan))

    notes = gwas.notes
    if gwas.odds_ratios and not binary:
        notes += (
            "The GWAS holds odds ratios, but the trait here is not case/control. Its effects were put into this "
            "trait's units through their z-scores.",
        )
    if not (size > 1).any():
        implied = np.nan if gwas.odds_ratios else (trait_sd / _median(std_error * sd)) ** 2
        if not 100 < implied < 1e8:
            raise InputError(f"{study.path} does not state its sample size. Give it with --gwas-n.")
        size = np.full(genome.m, implied)
        notes += (
            f"The GWAS states no sample size. Its standard errors imply {implied:,.0f} people if it measured the "
            "trait in the same units. Give the true size with --gwas-n.",
        )
    size = np.where(np.isnan(z), np.nan, np.where(size > 1, size, _median(size[size > 1])))
    # A slope's error is sd(y)/(sd(x)·√(N + z²)). That gives sd(y) from all the rows, and then each row's own sd(x).
    ratio = std_error * np.sqrt(size + z**2)
    from_errors = _median(ratio * sd) / ratio
    people = f"{np.nanmax(size):,.0f} people"
    description = f"{Path(study.path).name} ({gwas.format}): {counted(gwas.n_rows, 'row')}, {people}"
    sd = np.where(np.isnan(from_errors), sd, from_errors)
    return Aligned(study, correlations(z, size), size, sd, frequency, match, description, notes)


def _median(values: Vector) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan
