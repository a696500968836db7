"""Check a GWAS's z-scores against those of nearby variants in strong LD, which must be nearly the same."""

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.linalg import nonzero, row_norms

_EACH_SIDE = 10
_PEOPLE = 2000


def neighbourhood(listed: Genotypes, fileset: Genotypes) -> Genotypes:
    """Return the listed variants and those beside them in the fileset, with frequencies."""
    places = np.searchsorted(fileset.variant_rows, listed.variant_rows)
    near = np.unique(np.clip(places[:, None] + np.arange(-_EACH_SIDE, _EACH_SIDE + 1), 0, fileset.m - 1))
    return with_frequencies(_few(fileset).select(variants=near))


def contradicted(genotypes: Genotypes, z: Vector, checked: Indices) -> Mask:
    """Return which checked variants have z-scores that most of their close proxies cannot explain, nor they theirs."""
    few, known = _few(genotypes), np.flatnonzero(~np.isnan(z))
    wrong = np.zeros(len(checked), dtype=bool)
    for place in np.flatnonzero(~np.isnan(z[checked])):
        own = checked[place]
        at = np.searchsorted(known, own)
        others = np.setdiff1d(known[max(at - _EACH_SIDE, 0) : at + _EACH_SIDE + 1], own)
        Z = few.filled(np.append(others, own))
        Z -= Z.mean(axis=0)
        Z /= nonzero(row_norms(Z.T))
        r = Z[:, -1] @ Z[:, :-1]
        r, theirs = r[r**2 > 0.5], z[others[r**2 > 0.5]]
        gap = np.minimum(np.abs(z[own] - r * theirs), np.abs(theirs - r * z[own]))
        # The second term allows for several causal variants, and for LD that differs between the studies.
        at_odds = gap > 4 * np.sqrt(1.05 - r**2) + np.maximum(np.abs(theirs), abs(z[own])) / 2
        wrong[place] = 2 * at_odds.sum() > len(r)
    return wrong


def _few(genotypes: Genotypes) -> Genotypes:
    return genotypes.select(people=genotypes.samples.order()[:_PEOPLE])
