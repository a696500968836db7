"""From a file of summary statistics to its score, its signals and its own estimate for any variants."""

from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.genome.ld import LD, in_order, ranks
from affinfer.genetics.other_studies.alignment import Aligned, OutsideStudy, Scale, align
from affinfer.genetics.other_studies.overlap import Overlap, made_independent
from affinfer.genetics.other_studies.panel import Panel
from affinfer.genetics.other_studies.posterior import Statistics, fit_genome
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.genetics.other_studies.signals import SignalRule

_FREQUENCY_POWER = 0.75
"""The variance that a variant explains goes as this power of 2f(1 − f), in the LDAK model (Speed and others, 2017)."""
_TYPICAL_VARIANCE = 0.3
"""2f(1 − f) for a common variant. It only centres the prior's scale, since the sizes of effects are learned."""
_FAR_APART = 0.02
"""An F_ST beyond that between the populations of one continent. It decides only whether a note is written."""


@dataclass(frozen=True, eq=False)
class FittedGwas:
    gwas: Aligned
    """The study's results, with the part of any shared people taken out."""
    panel: Panel
    overlap: Overlap
    predictor: Predictor
    signals: Indices
    unfitted: Mask
    """The variants with a result, but no usable LD."""
    stated_size: float
    n_blocks: int
    ld_noise: float
    trait_sd: float
    log_odds: bool
    """Whether the cohort's units are log odds."""

    def effects(self, locus: Indices) -> tuple[Vector, Vector]:
        """Return the GWAS's estimates and errors in the cohort's units, for each of these variants given the others."""
        z, unit = self.gwas.z[locus], self.gwas.unit[locus] * self.trait_sd
        error = np.sqrt(np.maximum(1 - self.gwas.correlation[locus] ** 2, 0))
        joint = np.flatnonzero(~np.isnan(z) & ~self.unfitted[locus])
        if len(joint) > 1:
            inverse = np.linalg.inv(
                self.panel.ld.standardised(locus[joint]).matrix() + np.eye(len(joint)) / self.panel.ld.n
            )
            z[joint] = inverse @ z[joint]
            error[joint] *= np.sqrt(inverse.diagonal() * (1 + self.ld_noise * (z[joint] @ z[joint] - z[joint] ** 2)))
        return z * unit, error * unit


def fit_gwas(
    study: OutsideStudy, name: str, panel: Panel, cohort: Cohort, scale: Scale, testable: Mask | None
) -> FittedGwas:
    """Align a GWAS, remove any overlap, and fit its effects. Signals are sought only if `testable` is given."""
    genome, position = cohort.genotypes, cohort.genotypes.variants.position
    default_frequency = np.where(np.isnan(panel.frequency), genome.variants.frequency, panel.frequency)
    gwas = align(study, name, cohort, default_frequency, scale)
    trait_sd = scale.of_study(gwas.trait_sd)
    panel = panel.unconditioned(np.flatnonzero(np.abs(gwas.z) > study.z_threshold))
    given = ~np.isnan(gwas.correlation)
    usable = given & (panel.frequency > 0) & (panel.frequency < 1) & ~np.isnan(gwas.genotype_sd)
    if not usable.any():
        raise InputError(
            f"None of the variants that {study.path} shares with the cohort varies in {panel.name or 'the cohort'}. "
            "Give --ld-panel genotypes that hold them."
        )
    blocks = panel.ld.blocks(in_order(genome, usable), position)
    stated_size = float(np.nanmax(gwas.size))
    gwas, overlap = made_independent(gwas, LD.of(genome, cohort.covariates), cohort.y, blocks)

    prior_scale = (gwas.genotype_sd**2 / _TYPICAL_VARIANCE) ** _FREQUENCY_POWER * gwas.size / np.nanmedian(gwas.size)
    statistics = Statistics(gwas.z, gwas.test_z, gwas.size, prior_scale, panel.ld, panel.noise(gwas.minor_frequency))
    rule = None if testable is None else SignalRule(study.z_threshold, study.r2, study.kb, position, testable)
    posterior = fit_genome(statistics, blocks, rule)

    usable[posterior.contradicted] = False
    unit, rank = np.where(usable, gwas.unit * trait_sd, 0.0), ranks(genome)
    reach = np.array([rank, rank])
    for block in blocks:
        reach[:, block] = rank[block[[0, -1]], None]
    contradicted = genome.variants.take(posterior.contradicted).name.tolist()
    notes = (*gwas.notes, *_notes(gwas, panel, contradicted, given & ~usable))
    if overlap.confounded:
        notes += (
            f"{name} may include some of these people, or their relatives. That would make the intervals too sure of "
            "its findings. Give the number in both studies with --gwas-overlap, which may be 0.",
        )
    predictor = Predictor(
        gwas.name, posterior.mean * unit, True, usable, reach, (posterior.draws * unit).tocsc(), notes
    )
    return FittedGwas(
        gwas,
        panel,
        overlap,
        predictor,
        posterior.signals,
        given & ~usable,
        stated_size,
        len(blocks),
        statistics.ld_noise,
        trait_sd,
        scale.log_odds,
    )


def _notes(gwas: Aligned, panel: Panel, contradicted: list[str], unfitted: Mask) -> list[str]:
    notes = []
    if contradicted:
        notes.append(
            f"Left out of the fit of {gwas.name}, because the z-score contradicts those of its proxies (often a "
            f"wrong allele or sign): {listing(contradicted, 12)}."
        )
    if lacking := int(unfitted.sum()) - len(contradicted):
        where = f"{panel.name} lacks them, or they do not vary there" if panel.name else "they do not vary here"
        notes.append(f"Left out of the fit of {gwas.name}: {counted(lacking, 'variant')} with no LD, as {where}.")
        if panel.name and lacking > np.sum(~np.isnan(gwas.size)) / 2:
            notes.append(f"{panel.name} has under half of the variants. Use a fuller --ld-panel, or none.")
    remedy = "An --ld-panel of people like the GWAS's would sharpen the result."
    if np.isnan(gwas.minor_frequency).all() and panel.name is None:
        notes.append(
            f"{gwas.name} has no allele frequencies, so this cohort's LD was doubted as if it were of another "
            f"ancestry. {remedy}"
        )
    elif (divergence := panel.divergence(gwas.minor_frequency)) > _FAR_APART:
        notes.append(
            f"The allele frequencies of {gwas.name} are unlike those of {panel.name or 'this cohort'} "
            f"(F_ST {divergence:.2f}), so the LD was doubted accordingly. {remedy}"
        )
    return notes
