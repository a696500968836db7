"""The rows to report: the likeliest variant of each signal in a GWAS. The cohort's trait plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.genetics.genome.ld import LD

_LEAST_MARGINAL = 3.0
"""The |z| that a signal must have by itself. One that appears only given others is how an error in the LD or in a sign
shows: where a tenth of the signs are wrong, there are about a tenth more false rows without this."""
_LEAST_NEW = 0.1
"""The share of a variant's variance that the other signals must leave, as in GCTA-COJO (Yang and others, 2012)."""
_AS_LIKELY = 6.0
"""A variant that passes the filters stands in for one that fails, if its χ² is lower by at most this: 2·log 20."""


@dataclass(frozen=True, eq=False)
class SignalRule:
    z_threshold: float
    r2: float
    kb: float
    position: Indices
    """Of each of the cohort's variants."""
    testable: Mask
    """Those that pass the cohort's filters."""

    def choose(self, variants: Indices, z: Vector, test_z: Vector, R: Matrix, ld_noise: float) -> Indices:
        """Add signals to a block one at a time, and after each, move the earlier ones to their best variants."""
        significant = np.abs(test_z) >= self.z_threshold
        if not significant.any():
            return variants[:0]
        shown = np.abs(test_z) >= min(_LEAST_MARGINAL, self.z_threshold)
        penalty, position = _AS_LIKELY * ~self.testable[variants], self.position[variants]
        noise = 1 + ld_noise * np.max(z**2)

        def best(others: list[int]) -> tuple[int, float]:
            """Return the strongest variant given these, and its χ²."""
            slopes = np.linalg.solve(R[np.ix_(others, others)], R[others])
            unexplained = 1 - np.vecdot(slopes.T, R[others].T)
            near = np.abs(position - position[others, None]) <= 1000 * self.kb
            free = (
                shown
                & (unexplained > min(_LEAST_NEW, 1 - self.r2) + 1e-4)
                & ~(near & (R[others] ** 2 >= self.r2)).any(0)
            )
            chi2 = np.where(free, (z - z[others] @ slopes) ** 2 / np.maximum(unexplained, 1e-4) / noise, -np.inf)
            at = _first_best(chi2 - penalty)
            return at, float(chi2[at])

        chosen = [_first_best(np.where(significant, test_z**2 - penalty, -np.inf))]
        while (found := best(chosen))[1] >= self.z_threshold**2:
            chosen.append(found[0])
            for _ in chosen:
                moved, chi2 = best(chosen[1:])
                chosen = [*chosen[1:], moved if np.isfinite(chi2) else chosen[0]]
        return variants[chosen]


def _first_best(values: Vector) -> int:
    """Identical variants tie, whatever the rounding of their statistics, and the first of them wins."""
    return int(np.argmax(values >= values.max() - 1e-4 * abs(values.max())))


def clump(candidates: Indices, strength: Vector, position: Indices, lds: Sequence[LD], r2: float, kb: float) -> Indices:
    """Keep those of one chromosome that have no stronger one within `kb`, at `r2` in any of the LDs."""
    place, free, kept = position[candidates], np.ones(len(candidates), dtype=bool), []
    rows = [ld.standardised(candidates) for ld in lds]
    for at in np.argsort(-strength.astype(np.float32), kind="stable"):
        if free[at]:
            kept.append(at)
            near = np.flatnonzero(free & (np.abs(place - place[at]) <= 1000 * kb))
            for own in rows:
                free[near] &= own.take(near).correlations(own.take(slice(at, at + 1)))[:, 0] ** 2 < r2 - 1e-5
    return candidates[np.sort(np.array(kept, dtype=np.intp))]


def beyond_reach(candidates: Indices, strength: Vector, chosen: Indices, position: Indices, kb: float) -> Indices:
    """Return the best of each group of candidates, on one chromosome, that is over `kb` from every chosen variant.

    They are significant variants with no LD to go by, such as those that the panel lacks.
    """
    taken, added = list(position[chosen]), []
    for at in candidates[np.argsort(-strength, kind="stable")]:
        if not taken or np.abs(position[at] - np.array(taken)).min() > 1000 * kb:
            taken.append(position[at])
            added.append(at)
    return np.array(added, dtype=np.intp)
