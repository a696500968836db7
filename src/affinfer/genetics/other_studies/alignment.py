"""A published GWAS, lined up with a cohort's variants, alleles and units.

Z-scores have no units, so effects are scaled to the cohort's trait as if both had the same variance. Log odds keep
their own scale. A linear model's effects on risk, and plain z-scores, become log odds through the study's cases and
controls, or else its size is taken as the effective one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Indices, Vector
from affinfer.constraints.z_scores import correlations
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.alleles import OTHER_BUILD, Match, match_variants
from affinfer.genetics.formats.gwas import Gwas, read_gwas

_FEWER = 0.8
"""A row whose standard error implies under this share of its stated size is taken to have had fewer people, as in a
meta-analysis that states one total. Figures rounded to two digits stay above it."""
_BALANCED = 2.0
"""The standard deviation on the log-odds scale, 1/√(K(1 − K)), where the share K of cases is ½."""
_LEAST_LOG_ODDS = 1.4
"""Effects are taken for log odds if the trait's standard deviation that they imply exceeds this. It is 2 or more for
log odds, 1 for a standardised trait, and ½ or less for a linear model of a 0/1 trait."""
_FAR_TOO_FEW = 5
"""A stated size is disbelieved where the standard errors are this many times too small for it."""
_DOUBTFUL, _OVERRULED = 3.0, 8.0
"""The z-scores at which the cohort's trait stops a guess at a file's effect allele, and at which it reverses one.
Protected intervals need a sign that does not depend on their own noise. With a refusal between the two, no cohort has
a fair chance of both signs: if one has 5%, the other has under Φ(1.645 − 5), or 0.04%."""
_PUBLISHED = 3e4, 3e6
"""The range of sizes of the large public studies that state none, such as Pan-UKB. Most standardise their traits."""


@dataclass(frozen=True)
class OutsideStudy:
    """A file of summary statistics, and how to use it."""

    path: PathLike
    overlap: int | None = None
    """The number of the analysed people who are also in the study. By default it is estimated."""
    n: float | None = None
    """Its sample size, in place of any that the file states."""
    p_threshold: float = 5e-8
    """Where no variants were listed, a signal gets a row if it reaches this, given the stronger ones nearby."""
    r2: float = 0.5
    """No two rows within `kb` have this squared correlation."""
    kb: float = 1000
    columns: Mapping[str, str] | str | None = None
    """The file's names for its columns: `{"effect_allele": "ALT", "beta": "b"}`, or `"effect_allele=ALT,beta=b"`."""
    chain: PathLike | None = None
    """A UCSC chain file from the study's genome build to the cohort's."""

    def __post_init__(self) -> None:
        if isinstance(self.columns, str) and not all("=" in pair for pair in self.columns.split(",") if pair.strip()):
            raise InputError(f"--gwas-columns takes pairs such as effect_allele=ALT,beta=b, not {self.columns!r}.")
        if (self.overlap or 0) < 0 or not (self.n is None or 1 < self.n < np.inf):
            raise InputError("--gwas-overlap and --gwas-n are numbers of people, so neither can be negative or tiny.")
        if not (0 < self.p_threshold <= 1 and 0 < self.r2 <= 1 and self.kb >= 0):
            raise InputError("--clump-p and --clump-r2 must be above 0 and at most 1, and --clump-kb at least 0.")

    @property
    def named_columns(self) -> Mapping[str, str]:
        if not isinstance(self.columns, str):
            return self.columns or {}
        pairs = (pair.partition("=") for pair in self.columns.split(",") if pair.strip())
        return {column.strip(): name.strip() for column, _, name in pairs}

    @property
    def z_threshold(self) -> float:
        return float(-ndtri(self.p_threshold / 2))


@dataclass(frozen=True)
class Scale:
    """What is assumed of another study's units, from the cohort's own trait and genotypes."""

    trait_sd: float
    """Given the covariates. A GWAS's effects are put into the cohort's units by taking its trait to vary as much."""
    inbreeding: float
    """A genotype's variance over 2f(1 − f): 1, or up to 2 for inbred lines."""
    log_odds: bool = False
    """Whether the cohort's effects are log odds. Those have one scale in every study, so a GWAS keeps its own."""

    def of_study(self, trait_sd: float) -> float:
        """Return the factor that takes a study's standardised effects to the cohort's units."""
        return trait_sd if self.log_odds else self.trait_sd


@dataclass(frozen=True, eq=False)
class Aligned:
    """The study's result for each of the cohort's variants, for the cohort's allele. NaN where it has none."""

    study: OutsideStudy
    name: str
    correlation: Vector
    """Each variant's correlation with the trait."""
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
    """In the study's own units, or NaN. For a disease, that of log odds: 1/√(K(1 − K)) for a share K of cases."""
    match: Match
    description: str
    notes: tuple[str, ...]

    @cached_property
    def z(self) -> Vector:
        """r·√N: the z-score with its error under no effect, whose mean is linear in the effects through the LD."""
        return np.asarray(self.correlation * np.sqrt(self.size))

    @cached_property
    def test_z(self) -> Vector:
        """The z-score as the study reported it, with the error estimated from its residuals."""
        return np.asarray(self.z / np.sqrt(1 - np.minimum(self.correlation**2, 1 - 1e-12)))

    @cached_property
    def unit(self) -> Vector:
        """The effect of one copy, in standard deviations of the trait, that gives a z of 1."""
        return np.asarray(1 / (self.genotype_sd * np.sqrt(self.size)))


def align(study: OutsideStudy, name: str, cohort: Cohort, default_frequency: Vector, scale: Scale) -> Aligned:
    """Read a GWAS, match it to the cohort's variants, and turn its results into correlations and sample sizes.

    The cohort's variants must carry their frequencies. `default_frequency` is used where the file gives none.
    """
    genome = cohort.genotypes
    gwas = read_gwas(study.path, genome.variants, study.named_columns, study.chain)
    match = match_variants(gwas.variants, genome.variants, min(gwas.n_rows, genome.m))
    if study.chain and match.other_build:
        raise InputError(
            f"{study.chain} does not lift {study.path} to the genome build of {genome.path}. Check the chain's "
            "direction, or give --chain none if the two share a build already."
        )
    if not len(match.source):
        cause = OTHER_BUILD if match.other_build else f"{match.note} Check that they share IDs or a genome build."
        raise InputError(f"No row of {study.path} matches a variant of {genome.path}. {cause}")

    def placed(values: Vector) -> Vector:
        own = np.full(genome.m, np.nan)
        own[match.target] = values[match.source]
        return own

    sign, frequency, notes = _oriented(gwas, match, cohort, name)
    z, beta, frequency = placed(gwas.z * sign), placed(gwas.effect * sign), placed(frequency)
    std_error, minor = placed(gwas.std_error), placed(gwas.minor_frequency)
    usable = np.where(stated := minor > 0, minor, default_frequency)
    sd = np.sqrt(np.where((usable > 0) & (usable < 1), 2 * scale.inbreeding * usable * (1 - usable), np.nan))
    if gwas.odds_ratios and not cohort.binary:
        notes += (
            "The GWAS holds odds ratios, but the trait here is not case/control. Its effects were put into this "
            "trait's units through their z-scores.",
        )
    size, size_notes = _sizes(study, placed(gwas.n), _median(std_error * sd), gwas.odds_ratios, scale)
    size = np.where(np.isnan(z), np.nan, size)
    description = (
        f"{name} ({gwas.format}; {gwas.columns}): {counted(gwas.n_rows, 'row')}, {np.nanmax(size):,.0f} people"
    )
    if not (gwas.odds_ratios or study.n):  # A mixed model or a score makes a study as precise as a larger one.
        size = np.where(placed(gwas.effective_n) > size, placed(gwas.effective_n), size)

    # A slope's error is sd(y)/(sd(x)·√(N + z²)). The most precise rows give sd(y), as the others may have fewer people.
    factor = np.sqrt(size + z**2) * sd
    low, high = ((std_error + side * gwas.rounding) * factor for side in (-1, 1))
    implied_sd = np.clip(_median(std_error * factor), low, high)
    trait_sd = _median(implied_sd[implied_sd <= _median(implied_sd)] if stated.any() else implied_sd)
    share = np.nan_to_num((trait_sd / implied_sd) ** 2, nan=1.0)
    fewer = stated & (share < _FEWER)
    size, sd = np.where(fewer, size * share, size), np.where(fewer, sd, sd * np.sqrt(share))
    if not stated.any() and np.isfinite(trait_sd):
        minor = (1 - np.sqrt(np.maximum(1 - 2 * sd**2 / scale.inbreeding, 0))) / 2 + 0 * std_error
    if scale.log_odds and not (trait_sd > _LEAST_LOG_ODDS or (gwas.odds_ratios and trait_sd > 0)):
        # The file has no log odds. Its share of cases is stated, or shown by a linear model, or else taken as half.
        by_cases = _BALANCED * np.sqrt(_median(size / placed(gwas.effective_n)))
        study_sd = float(np.fmax(by_cases if by_cases > 0 else 1 / trait_sd, _BALANCED))
    else:
        study_sd = trait_sd
    r = correlations(z, size)
    if (floored := placed(gwas.floored.astype(float)) > 0).any():  # The effect shows what the p-value could not.
        own_sd = trait_sd if trait_sd > 0 else max(1, study_sd if scale.log_odds else scale.trait_sd)
        from_effect = np.sign(z) * np.fmax(np.abs(r), np.minimum(np.abs(beta) * sd / own_sd, 0.9))
        r = np.where(floored, from_effect, r)
        notes += (f"{name} has {counted(int(floored.sum()), 'p-value')} too small to write. The effects were used.",)
    return Aligned(study, name, r, size, sd, frequency, minor, beta, study_sd, match, description, notes + size_notes)


def _oriented(gwas: Gwas, match: Match, cohort: Cohort, name: str) -> tuple[Vector, Vector, tuple[str, ...]]:
    """Return each row's sign for the cohort's allele and that allele's frequency, with the reader's notes and more."""
    sign, frequency, notes = np.zeros(len(gwas.z)), gwas.variants.frequency, gwas.notes
    sign[match.source] = match.sign
    turned = (sign < 0) != (match.frequency_of == "other")
    frequency = np.where(turned, 1 - frequency, frequency) * (np.nan if match.frequency_of == "minor" else 1)
    if match.other_build:
        notes += (f"{name} is on another genome build. With --chain, variants without a shared ID can be used too.",)
    if match.frequency_of == "effect":
        return sign, frequency, notes
    note = f"By this cohort's, the frequencies of {name} are those of the {match.frequency_of} allele."
    if match.frequency_of == "other" and not gwas.effect_allele_is_sure:
        # Programs give the effect allele's frequency, unless it is the minor allele's.
        expected = -1 if np.nanmax(gwas.variants.frequency) > 0.5 else 1
        against = -expected * _agreement(cohort, match.target, gwas.z[match.source] * match.sign)
        if _DOUBTFUL < against < _OVERRULED:
            raise InputError(
                f"{note} Its heading and this cohort's trait leave doubt about which allele has the effect. Name "
                "that column with --gwas-columns effect_allele=NAME."
            )
        reverse = (expected if against < _OVERRULED else -expected) < 0
        sign = -sign if reverse else sign
        taken = "to be that allele's too, and their signs were reversed" if reverse else "as they stand"
        note += f" Its effects were taken {taken}. To settle it, give --gwas-columns effect_allele=NAME."
    return sign, frequency, (*notes, note)


def _agreement(cohort: Cohort, variants: Indices, z: Vector) -> float:
    """Return the z-score of the cohort's trait on a score of the study's strongest variants."""
    strongest = np.sort(np.argsort(-np.abs(z))[:200])
    score = cohort.genotypes.filled(variants[strongest]) @ z[strongest]
    covariates = np.column_stack([np.ones(cohort.n), cohort.covariates])
    own = np.column_stack([score, cohort.y])
    x, y = (own - covariates @ np.linalg.lstsq(covariates, own)[0]).T
    return float(x @ y / (np.linalg.norm(x * y) or np.inf))


def _sizes(
    study: OutsideStudy, n: Vector, error: float, odds_ratios: bool, scale: Scale
) -> tuple[Vector, tuple[str, ...]]:
    """Return each variant's sample size, and a note. `error` is the typical one per genotype SD, about sd(y)/√N."""
    if study.n:
        return np.full(len(n), study.n), ()
    stated = _median(n[n > 1])
    trait_sd = error * np.sqrt(stated)
    if stated < 1000 and not odds_ratios and trait_sd < min(1, scale.trait_sd) / _FAR_TOO_FEW:
        raise InputError(
            f"{study.path} states a sample size of {stated:,.0f}, but has the standard errors of a far larger study. "
            "Perhaps it counts studies. Give the number of people with --gwas-n."
        )
    if stated > 1 and not (odds_ratios and trait_sd < _BALANCED / _FAR_TOO_FEW):
        return np.where(n > 1, n, stated), ()
    log_odds = scale.log_odds or odds_ratios
    unlikely = not log_odds and not 100 < (scale.trait_sd / error) ** 2 < _PUBLISHED[1]
    standardised = unlikely and _PUBLISHED[0] < error**-2 < _PUBLISHED[1]
    implied = ((_BALANCED if log_odds else 1 if standardised else scale.trait_sd) / error) ** 2
    if not 100 < implied < 1e7:
        raise InputError(f"{study.path} does not state its sample size. Give it with --gwas-n.")
    fault = "a sample size too small for its odds ratios" if stated > 1 else "no sample size"
    units = "it standardised the trait" if standardised else "it measured the trait in the same units"
    how = "half of them are cases" if log_odds else units
    note = f"The GWAS states {fault}. Its standard errors imply {implied:,.0f} people if {how}."
    return np.full(len(n), implied), (f"{note} Give the true size with --gwas-n.",)


def _median(values: Vector) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan
