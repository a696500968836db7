"""Read and fit every outside study, and choose the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.constraints.api import Constraints
from affinfer.errors import InputError, counted, listing
from affinfer.family import FAMILIES
from affinfer.genetics.adjustment import Adjustment
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.calls import Tally
from affinfer.genetics.formats.filters import Filters, passing, well_called, with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.residuals import residual_sd
from affinfer.genetics.joint_model import JointModel
from affinfer.genetics.loci.analysis import LocusPlan
from affinfer.genetics.loci.grouping import group_loci
from affinfer.genetics.other_studies.alignment import Scale
from affinfer.genetics.other_studies.gwas_fit import FittedGwas, fit_gwas
from affinfer.genetics.other_studies.panel import Panel
from affinfer.genetics.other_studies.predictors import Predictor, from_constraints, from_score
from affinfer.genetics.other_studies.rows import score_rows, signal_rows
from affinfer.genetics.sources import Sources
from affinfer.model.options import Options

_INBRED = 1.25
"""Genotypes have 1 + F times the variance of Hardy and Weinberg's. Human ancestry groups give an F of 0.15 at most,
which says nothing of the other study. Beyond this, both it and the cohort are taken for inbred lines."""
_FEWEST_COPIES = 5
"""A signal that fails the default filter on frequency is still estimated if it has this many copies of its minor
allele. With fewer, its estimate would come near to showing single people's traits."""


def plan_loci(
    adjustment: Adjustment,
    sources: Sources,
    constraints: Mapping[str, Constraints],
    filters: Filters | None,
    options: Options,
) -> tuple[LocusPlan, JointModel, tuple[str, ...]]:
    """Return the plan, the model of its rows, and notes."""
    tally = adjustment.cohort.genotypes.tally()
    genome = with_frequencies(adjustment.cohort.genotypes, tally)
    cohort, listed = replace(adjustment.cohort, genotypes=genome), adjustment.cohort.extracted
    testable, own = passing(genome, tally, filters or Filters())[0], Panel.of_cohort(genome, cohort.covariates)
    scale = scale_of(cohort, tally, options)
    fitted = fit_studies(sources, cohort, scale, None if listed else testable)
    others = [from_score(path, genome) for path in sources.scores]
    others += [from_constraints(name, each, cohort, scale) for name, each in constraints.items()]
    fitted, others, notes = each_once(fitted, others)

    estimable = tally.variance > 1e-12
    if listed is not None:
        rows = np.flatnonzero(np.isin(genome.variant_rows, listed.variant_rows))
    else:
        rows = signal_rows(fitted, genome, own.ld) if fitted else score_rows(others, genome, own.ld, testable)
        copies = tally.chromosomes * np.fmin(tally.frequency, 1 - tally.frequency)
        estimable &= testable | (passing(genome, tally, Filters(maf=0))[0] & (copies >= _FEWEST_COPIES))
    if filters is not None:
        notes += _naming("Left out by the filters", genome, rows[~testable[rows]])
        rows = rows[testable[rows]]
    if not len(rows):
        raise InputError(f"No chosen variant of {genome.path} passes the filters. Relax them, or choose others.")
    varies = tally.variance[rows] > 1e-12
    notes += _naming("No estimate, as there is no variation in this cohort", genome, rows[~varies])
    notes += _naming(
        "No estimate, as too few here have the allele or a good call", genome, rows[varies & ~estimable[rows]]
    )

    variants = genome.select(variants=rows)
    called, remarks = well_called(variants, tally.called[rows], by_mean=False)
    estimable[rows] &= called
    notes += remarks
    loci = group_loci(variants, replace(own.ld, source=rows, sign=np.ones(len(rows))))
    predictors = [*(each.predictor for each in fitted), *others]
    plan = LocusPlan(fitted, predictors, rows, loci, estimable[rows], listed is None, options)
    return plan, JointModel(cohort, variants, adjustment.kinship), notes


def fit_studies(
    sources: Sources,
    cohort: Cohort,
    scale: Scale,
    testable: Mask | None = None,
) -> list[FittedGwas]:
    """Fit each GWAS on its LD panel. The cohort's variants must carry their frequencies."""
    studies, opened = sources.studies, [Panel.open(panel, cohort.genotypes) for panel in sources.panels]
    opened = (opened or [Panel.of_cohort(cohort.genotypes, cohort.covariates)]) * len(studies)
    names = [Path(study.path).name for study in studies]
    names = [name + f" ({number})" * (names.count(name) > 1) for number, name in enumerate(names, 1)]
    return [fit_gwas(*each, cohort, scale, testable) for each in zip(studies, names, opened, strict=False)]


def scale_of(cohort: Cohort, tally: Tally, options: Options) -> Scale:
    trait_sd = residual_sd(cohort.y, cohort.covariates)
    if not trait_sd > 0:
        raise InputError(f"{cohort.trait!r} does not vary, given the covariates. Choose another trait or covariates.")
    inbreeding = float(tally.variance.sum() / (tally.expected_variance.sum() or 1))
    return Scale(trait_sd, inbreeding if inbreeding > _INBRED else 1.0, not FAMILIES[options.family].linear)


def each_once(
    fitted: Sequence[FittedGwas], others: Sequence[Predictor]
) -> tuple[list[FittedGwas], list[Predictor], tuple[str, ...]]:
    """Drop any study or score that repeats an earlier one. Return the rest, and all their notes."""
    seen: list[tuple[str, Vector]] = []
    notes = []

    def is_new(name: str, values: Vector) -> bool:
        unit = values / (np.linalg.norm(values) or 1)
        for earlier, theirs in seen:
            if unit @ theirs > 0.9999:  # Rounding leaves this much.
                notes.append(f"{name} repeats {earlier}, and is counted once.")
                return False
        seen.append((name, unit))
        return True

    fitted = [each for each in fitted if is_new(each.gwas.name, np.nan_to_num(each.gwas.z))]
    others = [each for each in others if is_new(each.name, each.weights)]
    notes += [note for each in (*(each.predictor for each in fitted), *others) for note in each.notes]
    return fitted, others, tuple(notes)


def _naming(finding: str, genome: Genotypes, variants: Indices) -> tuple[str, ...]:
    names = genome.variants.take(variants).name
    return (f"{finding}: {counted(len(names), 'variant')} ({listing(names, 12)}).",) if len(names) else ()
