"""Match a published GWAS of the outcome to a cohort, and choose variants on it without the winner's curse."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import log_ndtr, ndtri

from affinfer.arrays import Indices, Mask, Matrix, Seed, Vector
from affinfer.constraints.marginal import Marginals, require_room
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.alleles import Match, match_variants
from affinfer.genetics.formats.filters import Filters, filter_variants, with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.gwas import Gwas, read_gwas
from affinfer.genetics.genome.kinship import standardised
from affinfer.genetics.genome.ld import clump
from affinfer.genetics.genome.neighbours import contradicted, neighbourhood
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.genetics.transfer import possible_matches
from affinfer.inputs.numbers import as_seed
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.parallel import spread

_SPENT = 5
"""Choosing on z + W/2 leaves z − 2W to estimate from, which has this many times the variance."""


@dataclass(frozen=True)
class OutsideStudy:
    """A file of summary statistics, and how to use it."""

    path: PathLike
    overlap: int = 0
    """The number of the analysed people who are also in the study."""
    n: float | None = None
    """Its sample size, for the rows that state none."""
    p_threshold: float = 5e-8
    """This, `r2` and `kb` govern the clumping, which is done where no variants were listed."""
    r2: float = 0.5
    kb: float = 1000

    def __post_init__(self) -> None:
        if self.overlap < 0 or not (self.n is None or 1 < self.n < np.inf):
            raise InputError("--gwas-overlap and --gwas-n are numbers of people, so neither can be negative or tiny.")
        if not (0 < self.p_threshold <= 1 and 0 < self.r2 <= 1 and self.kb >= 0):
            raise InputError("--clump-p and --clump-r2 must be above 0 and at most 1, and --clump-kb at least 0.")


@dataclass(frozen=True)
class Evidence:
    """What the study says about the variants to be fitted, independently of the cohort and of their choice."""

    variants: Genotypes
    marginals: Marginals
    contradicted: Mask
    """Where a z-score is at odds with those of its neighbours in the study."""
    match: Match
    description: str
    notes: tuple[str, ...]


def gather_evidence(study: OutsideStudy, cohort: Cohort, filters: Filters | None, rng: Seed) -> Evidence:
    listed = cohort.extracted is not None
    if listed and filters is None:
        target, notes = with_frequencies(cohort.chosen), tuple[str, ...]()
    else:
        target, notes = filter_variants(cohort.chosen, filters)
    if listed:
        require_room(target.m, cohort.n - 1 - cohort.covariates.shape[1])
    context = neighbourhood(target, cohort.genotypes) if listed else target
    gwas = read_gwas(study.path, context.variants)
    if gwas.odds_ratios and not cohort.binary:
        notes += (
            f"The GWAS holds odds ratios, but {cohort.trait!r} is not case/control. Only its z-scores were used, "
            "which assumes that the two traits' effects are in proportion.",
        )
    if study.n is None and not (gwas.n > 1).any():
        study = replace(study, n=_implied_size(gwas, study, cohort, context))
        notes += (
            f"The GWAS states no sample size. Its standard errors imply {study.n:,.0f} people if it measured "
            f"{cohort.trait} in the same units. Give the true size with --gwas-n.",
        )
    published, match = _aligned(gwas, study, target)
    generator = np.random.default_rng(as_seed(rng))
    if listed:
        chosen = np.arange(target.m)
        marginals, note = _allow_for_choice(_independent(published, study.overlap, cohort, target, generator)[0])
        nearby = _aligned(gwas, study, context)[0]
    else:
        (chosen, marginals, note), nearby = _choose(study, published, cohort, target, generator), published
    variants = target.select(variants=chosen)
    notes += (*gwas.notes, note) if note else gwas.notes
    if np.isnan(gwas.variants.frequency).all():
        notes += ("The GWAS has no allele frequencies, so its population's are taken to be this cohort's.",)
    people = f"{np.nanmax(published.size):,.0f} people" + f", {study.overlap:,} of them here" * bool(study.overlap)
    return Evidence(
        variants,
        marginals,
        contradicted(context, nearby.z, np.searchsorted(context.variant_rows, variants.variant_rows)),
        match,
        f"{Path(study.path).name} ({gwas.format}): {counted(gwas.n_rows, 'row')}, {people}",
        notes,
    )


def _implied_size(gwas: Gwas, study: OutsideStudy, cohort: Cohort, variants: Genotypes) -> float:
    """A slope's standard error is sd(y) / (sd(x)·√N). Log odds ratios are on another scale."""
    own = with_frequencies(variants).variants
    match = match_variants(gwas.variants, own)
    frequency = gwas.variants.frequency[match.source]
    frequency = np.where(np.isnan(frequency), own.frequency[match.target], frequency)
    variances = 2 * frequency * (1 - frequency) * gwas.std_error[match.source] ** 2
    if gwas.odds_ratios or not (variances > 0).any():
        raise _no_size(study)
    size = np.var(residualised(cohort.y, covariate_basis(cohort.covariates))) / np.median(variances[variances > 0])
    if not 100 < size < 1e8:
        raise _no_size(study)
    return float(size)


def _no_size(study: OutsideStudy) -> InputError:
    return InputError(f"{study.path} does not state its sample size. Give it with --gwas-n.")


def _aligned(gwas: Gwas, study: OutsideStudy, target: Genotypes) -> tuple[Marginals, Match]:
    """Return the study's result for each of the target's variants and alleles."""
    rows = np.flatnonzero(possible_matches(gwas.variants, target.variants))
    match = match_variants(gwas.variants.take(rows), target.variants)
    if not len(match.source):
        raise InputError(
            f"No row of {study.path} matches a variant of {target.path}. {match.note} Check that they share IDs or "
            "a genome build."
        )
    rows, (z, size, frequency) = rows[match.source], np.full((3, target.m), np.nan)
    z[match.target] = gwas.z[rows] * match.sign
    size[match.target] = np.nan_to_num(gwas.n[rows], nan=study.n or np.nan)
    frequency[match.target] = gwas.variants.frequency[rows]
    if not (size > 1).any():
        raise _no_size(study)
    theirs, own = (f * (1 - f) for f in (frequency, target.variants.frequency))
    ratio = np.sqrt(np.divide(theirs, own, out=np.ones(target.m), where=(theirs > 0) & (own > 0)))
    return Marginals.from_z(z, np.where(size > 1, size, np.nan), ratio), match


def _independent(
    published: Marginals, overlap: int, cohort: Cohort, variants: Genotypes, generator: np.random.Generator
) -> tuple[Marginals, Vector]:
    """Return the study without the cohort's own people, and W: standard normal noise with the variants' LD."""
    basis = covariate_basis(cohort.covariates)
    outcome = residualised(cohort.y, basis)
    columns = np.column_stack([outcome / (np.linalg.norm(outcome) or 1), cohort.dealt(generator.normal(size=cohort.n))])
    products = np.vstack(spread(partial(_products, variants, basis, columns), variants.blocks(), "Reading variants"))
    return published.without(overlap, products[:, 0], cohort.n), products[:, 1]


def _products(variants: Genotypes, basis: Matrix, columns: Matrix, block: slice) -> Matrix:
    Z = residualised(standardised(variants, block), basis)
    return Z.T @ columns / nonzero(row_norms(Z.T))[:, None]


def _choose(
    study: OutsideStudy, published: Marginals, cohort: Cohort, target: Genotypes, generator: np.random.Generator
) -> tuple[Indices, Marginals, str]:
    """Split each z-score into independent parts: clump on (z + W/2)/√1.25, and estimate from z − 2W."""
    needed = -ndtri(study.p_threshold / 2) * np.sqrt(1.25)
    # Whatever the noise and the overlap do, nothing weaker than this has a real chance of being chosen.
    shared = study.overlap / np.sqrt(cohort.n * np.nanmax(published.size))
    candidates = np.flatnonzero(np.abs(published.z) >= (needed - 2.5) * (1 - shared))
    chosen = np.empty(0, dtype=np.intp)
    if len(candidates):
        view = target.select(variants=candidates)
        marginals, noise = _independent(published.take(candidates), study.overlap, cohort, view, generator)
        log10_p = (np.log(2) + log_ndtr(-np.abs(marginals.z + noise / 2) / np.sqrt(1.25))) / np.log(10)
        threshold = study.p_threshold
        if log10_p.min() > np.log10(threshold) and np.abs(published.z[candidates]).max() > needed / np.sqrt(1.25):
            # The split cost every hit its significance. The strongest on the choosing part are as good a choice.
            threshold = min(10 ** (log10_p.min() + 1), 1.0)
        study = replace(study, p_threshold=threshold)
        chosen = clump(view, log10_p, p_threshold=threshold, r2=study.r2, kb=study.kb)
    if not len(chosen):
        raise InputError(
            f"No variant of {study.path} in this cohort reaches p < {study.p_threshold:g}. Raise --clump-p, or list "
            "variants with --extract."
        )
    most = max((cohort.n - 1 - cohort.covariates.shape[1]) // 2, 1)
    note = (
        f"Clumping the GWAS at p < {study.p_threshold:.2g}, r² {study.r2:g} and {study.kb:g} kb gave "
        f"{counted(len(chosen), 'variant')}"
        + (f", of which this cohort's size allows the strongest {most:,}" if len(chosen) > most else "")
        + ". Against the winner's curse, the evidence was split at random into a part that chose them and an "
        "independent part that estimates."
    )
    chosen = np.sort(chosen[:most])
    kept = marginals.take(chosen)
    honest = Marginals.from_z(kept.z - 2 * noise[chosen], kept.size, kept.spread)
    return candidates[chosen], replace(honest, size=kept.size / _SPENT), note


def _allow_for_choice(marginals: Marginals) -> tuple[Marginals, str]:
    """Variants that are nearly all significant were probably listed for that reason. The weaker are then too high."""
    strength = np.abs(marginals.z)
    cursed = strength < 8
    if np.sum(strength > 4.4) < 0.9 * np.sum(~np.isnan(strength)) or not cursed.any():
        return marginals, ""
    note = (
        "Nearly all the listed variants are significant in the GWAS, so they may have been chosen on it. Against the "
        f"winner's curse, those with a z-score under 8 ({cursed.sum():,}) were given a fifth of the weight."
    )
    return replace(marginals, size=np.where(cursed, marginals.size / _SPENT, marginals.size)), note
