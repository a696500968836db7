"""The LD on which a GWAS is fitted, and how far it is to be trusted."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError
from affinfer.files import PathLike
from affinfer.genetics.formats.alleles import match_variants, possible_matches
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes, open_any
from affinfer.genetics.genome.ld import LD
from affinfer.genetics.genome.measurement import GenotypeErrors
from affinfer.kernels.linalg import nonzero, row_norms

_MOST_OF_PANEL, _MOST_OF_COHORT = 10_000, 2000
"""The most people who are read. More would take longer, and a cohort's LD errs by its ancestry more than its size."""
_FEWEST_PEOPLE = 20
"""A smaller panel is refused: its correlations would have a standard error of over 0.2."""

_DRIFT = 0.5
"""What each unit of F_ST between the GWAS and the LD's people adds to the variance of a correlation. Without it, a
European GWAS on an African cohort's LD gives 498 rows for 108, and its score's r² is 0.14, not 0.26."""
_CONTINENTAL = 0.1
"""The F_ST that is assumed of a cohort where the GWAS has no frequencies or standard errors to measure it by. It is
about that between continents, and leaving it out fails in the same way."""


@dataclass(frozen=True, eq=False)
class Panel:
    ld: LD
    frequency: Vector
    """Of each of the cohort's variants, or NaN."""
    name: str | None = None
    """The panel's file name, or None if the LD is the cohort's own."""

    @classmethod
    def of_cohort(cls, genome: Genotypes, covariates: Matrix) -> "Panel":
        ld = replace(LD.of(genome, covariates), errors=GenotypeErrors.of(genome))
        return cls(ld.among(_MOST_OF_COHORT), genome.variants.frequency)

    @classmethod
    def open(cls, panel: Genotypes | PathLike, genome: Genotypes) -> "Panel":
        """Open genotypes in any format, and match them to the cohort's variants."""
        people = panel if isinstance(panel, Genotypes) else open_any(panel)
        if people.n < _FEWEST_PEOPLE:
            raise InputError(
                f"The LD panel {people.path} has {people.n} people. Give one with {_FEWEST_PEOPLE} or more."
            )
        people = with_frequencies(people.select(variants=possible_matches(people.variants, genome.variants)))
        match = match_variants(people.variants, genome.variants)
        if not len(match.source):
            raise InputError(
                f"No variant of the LD panel {people.path} matches one of {genome.path}. Check that they share IDs "
                "or a genome build."
            )
        source, sign, frequency = np.full(genome.m, -1), np.zeros(genome.m), np.full(genome.m, np.nan)
        source[match.target], sign[match.target] = match.source, match.sign
        theirs = people.variants.frequency[match.source]
        frequency[match.target] = np.where(match.sign > 0, theirs, 1 - theirs)
        ld = LD(people, np.empty((people.n, 0)), source, sign, GenotypeErrors.of(people))
        return cls(ld.among(_MOST_OF_PANEL), frequency, Path(people.path).name)

    def unconditioned(self, signals: Indices) -> "Panel":
        """Return the panel without any covariate that is mostly one of these variants: a GWAS did not adjust for it."""
        covariates = self.ld.covariates - self.ld.covariates.mean(axis=0)
        if not covariates.size:
            return self
        plain, unit = replace(self.ld, covariates=covariates[:, :0]), covariates / nonzero(row_norms(covariates.T))
        parts = np.array_split(signals, 1 + len(signals) // 1000)
        genetic = np.any([((plain.unit_rows(part) @ unit) ** 2 > 0.5).any(axis=0) for part in parts], axis=0)
        return replace(self, ld=replace(self.ld, covariates=covariates[:, ~genetic])) if genetic.any() else self

    def divergence(self, frequency: Vector) -> float:
        """Return Hudson's F_ST from a study with these frequencies, by the minor allele's in each."""
        both = ~np.isnan(frequency + self.frequency)
        p, q = (np.minimum(f[both], 1 - f[both]) for f in (frequency, self.frequency))
        if not p.any():
            return _CONTINENTAL if self.name is None else 0.0
        return float(np.sum((p - q) ** 2) / np.sum(p * (1 - q) + q * (1 - p)))

    def noise(self, frequency: Vector) -> float:
        """Return the variance of the difference between a correlation here and in the study, for unlinked variants."""
        return self.ld.errors.ld_noise(self.ld.n) + _DRIFT * self.divergence(frequency)
