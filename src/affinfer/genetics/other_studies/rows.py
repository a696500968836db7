"""Choose the variants to report, each a row of the results, when a cohort borrows from a GWAS or a score."""

from collections.abc import Sequence

import numpy as np

from affinfer.arrays import Indices, Mask
from affinfer.errors import InputError, listing
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.ld import LD, in_order
from affinfer.genetics.other_studies.alignment import OutsideStudy
from affinfer.genetics.other_studies.gwas_fit import FittedGwas
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.genetics.other_studies.signals import beyond_reach, clump

_MOST_OF_SCORES = 50_000
"""Scores with more variants are genome-wide, and have no signals to list."""


def signal_rows(studies: Sequence[FittedGwas], genome: Genotypes, own: LD) -> Indices:
    """Return one variant for each signal of any study, in the genome's order."""
    strength = np.nan_to_num(np.fmax.reduce([np.abs(each.gwas.test_z) for each in studies]))
    signals, without_ld = np.zeros((2, genome.m), dtype=bool)
    for each in studies:
        signals[each.signals] = True
        without_ld |= each.unfitted & (np.abs(each.gwas.test_z) >= each.gwas.study.z_threshold)
    if not (signals | without_ld).any():
        first = studies[0].gwas.study
        raise InputError(
            f"No variant of {listing(each.gwas.study.path for each in studies)} in this cohort reaches "
            f"p < {first.p_threshold:g}. Raise --clump-p, or list variants with --extract."
        )
    rule, position, rows = studies[0].gwas.study, genome.variants.position, []
    lds = list(dict.fromkeys([own, *(each.panel.ld for each in studies)]))
    for candidates in in_order(genome, signals | without_ld):
        leads, others = candidates[signals[candidates]], candidates[~signals[candidates]]
        chosen = clump(leads, strength[leads], position, lds, rule.r2, rule.kb)
        chosen = np.append(chosen, beyond_reach(others, strength[others], chosen, position, rule.kb))
        rows.append(candidates[np.isin(candidates, chosen)])
    return np.concatenate(rows)


def score_rows(predictors: Sequence[Predictor], genome: Genotypes, own: LD, testable: Mask) -> Indices:
    """Return the scores' own variants, clumped by the share of its score's variance that each one carries."""
    frequency = np.nan_to_num(genome.variants.frequency)
    sizes = np.array([each.weights**2 * frequency * (1 - frequency) for each in predictors])
    strength = (sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)).max(axis=0) * testable
    if not 0 < (count := np.count_nonzero(strength)) <= _MOST_OF_SCORES:
        raise InputError(
            f"The scores have {count:,} variants that pass the filters, and from 1 to {_MOST_OF_SCORES:,} can be "
            "clumped into rows. List the variants to estimate with --extract, or give --gwas too."
        )
    rule, position = OutsideStudy(""), genome.variants.position
    return np.concatenate(
        [clump(each, strength[each], position, [own], rule.r2, rule.kb) for each in in_order(genome, strength > 0)]
    )
