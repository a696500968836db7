"""Find and take out the part of a GWAS that the cohort's own people put in.

With m shared people, the two studies' z-scores have noise of covariance ρR, where ρ = m/√(nN). Shared genetic
effects give a covariance in R². So along an eigenvector of R, scaled to unit noise, the z-scores' product has the
mean ρ + slope·eigenvalue. This is the cross-trait intercept of LD score regression (Bulik-Sullivan and others, 2015),
but the small eigenvalues, which hold almost no genetic signal, make it far more precise.

Relatives or ancestry that both studies leave uncorrected add to that intercept too. They also raise each study's own
intercept above 1, which bounds their part by the Cauchy-Schwarz inequality.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.constraints.z_scores import without_overlap
from affinfer.errors import InputError
from affinfer.genetics.genome.ld import LD, batched, evenly
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.genetics.other_studies.alignment import Aligned
from affinfer.parallel import distribute

_VARIANTS, _WIDEST = 30_000, 150
"""The variants that are used, which measure ρ to about 0.01; and the most in one eigendecomposition."""
_SMALLEST_EIGENVALUE = 0.01
"""Along an eigenvector, a z-score's noise has the eigenvalue for its variance. Below this, rounding to one decimal
would add over 8% to that."""
_GROUPS = 20
"""The parts of the genome in the jackknife for ρ's standard error."""
_Z_THRESHOLD, _HARMLESS = 4.0, 0.05
"""An overlap is taken out if it stands this many standard errors clear, and ρ exceeds this, which would shift an
estimate by a twentieth of its error. Otherwise the GWAS stays untouched by the cohort's trait. Where the cohort is
half of the GWAS, intervals cover 0.94 with the overlap taken out, and 0.90 without."""
_NEARLY_ALL = 0.8
"""A GWAS with a larger share of its people in the cohort is refused, as the rest cannot be told from an error in ρ."""
_MOST_CHANCE = 0.5
"""No overlap is estimated if over this share of the eigenvalues' variance is due to chance, and not to LD. The
regression on them would be attenuated by that share, and shared effects would then pass for an overlap."""


@dataclass(frozen=True)
class Overlap:
    people: float
    """The number of shared people whose part was taken out."""
    estimate: float = np.nan
    """NaN where the overlap was declared, or the variants were too few to tell."""
    std_error: float = np.nan
    declared: bool = False
    confounded: bool = False
    """Whether the estimate is clearly positive, but no larger than shared relatives or ancestry could make it."""

    def __str__(self) -> str:
        if self.declared:
            return f"{self.people:,.0f} people in both studies, as declared" + ", were taken out" * bool(self.people)
        if np.isnan(self.estimate):
            return "assumed to be none, as the variants are too few or unlinked; declare any with --gwas-overlap"
        if self.confounded:
            return "assumed to be none, as it cannot be told from shared structure; declare any with --gwas-overlap"
        found = f"the estimate is {self.estimate:,.0f}, with a standard error of {self.std_error:,.0f}"
        return (
            f"{self.people:,.0f} people seem to be in both studies, and were taken out ({found})"
            if self.people
            else f"none found ({found})"
        )


def made_independent(gwas: Aligned, own: LD, y: Vector, blocks: list[Indices]) -> tuple[Aligned, Overlap]:
    """Return the GWAS without the cohort's people. `own` is the LD of all of them, and y their trait."""
    residual = residualised(y, covariate_basis(own.covariates))
    trait = residual / np.linalg.norm(residual)
    declared = gwas.study.overlap
    overlap = _estimated(gwas, own, trait, blocks) if declared is None else Overlap(declared, declared=True)
    if not overlap.people:
        return gwas, overlap
    given = np.flatnonzero(~np.isnan(gwas.correlation))
    pieces = np.array_split(given, 1 + len(given) * own.n // 2**20)
    correlations = np.zeros(len(gwas.size))
    correlations[given] = np.concatenate(
        distribute(partial(_correlations, own, trait), pieces, "Taking out the overlap")
    )
    r, size = without_overlap(gwas.correlation, gwas.size, overlap.people, correlations, own.n)
    return replace(gwas, correlation=r, size=size), overlap


def _correlations(own: LD, trait: Vector, variants: Indices) -> Vector:
    return np.asarray(own.unit_rows(variants) @ trait.astype(np.float32))


def _estimated(gwas: Aligned, own: LD, trait: Vector, blocks: list[Indices]) -> Overlap:
    """Estimate the shared people from the intercept ρ of the module's regression, with a block jackknife's error."""
    parts = [part for block in blocks for part in np.array_split(block, -(-len(block) // _WIDEST)) if len(part) > 1]
    if len(parts) < _GROUPS:
        return Overlap(0)
    pieces = batched(evenly(parts, _VARIANTS), own.n)
    sums = np.concatenate(distribute(partial(_sums, own, trait, gwas.z), pieces, "Looking for an overlap"))
    groups = np.array([group.sum(axis=0) for group in np.array_split(sums, _GROUPS)])
    total = groups.sum(axis=0)
    chance, variance_of_values = total[:, -1][:2]
    groups, total = groups[..., :-1], total[:, :-1]
    if total[0, 0] < 100 or chance > _MOST_CHANCE * variance_of_values:
        return Overlap(0)
    whole, *left_out = (np.linalg.lstsq(each[:, :3], each[:, 3:])[0][0] for each in (total, *(total - groups)))
    (rho, *own_intercepts), size = whole, float(np.nanmedian(gwas.size))
    error, structure = (
        np.sqrt((_GROUPS - 1) * np.var(left_out, axis=0)[0]),
        np.sqrt(np.prod(np.maximum(own_intercepts, 1) - 1)),
    )
    least, unit = max(_Z_THRESHOLD * error, _HARMLESS), np.sqrt(own.n * size)
    people = min(rho * unit, own.n) if rho > least + structure else 0.0
    if people > _NEARLY_ALL * size:
        raise InputError(
            f"{gwas.study.path} seems to be a study of these very people: about {people:,.0f} of its {size:,.0f} are "
            "in the cohort, which leaves nothing to borrow. Give another GWAS, or the true count with --gwas-overlap."
        )
    return Overlap(people, rho * unit, error * unit, confounded=bool(rho > least and not people))


def _sums(own: LD, trait: Vector, z: Vector, piece: list[Indices]) -> Matrix:
    """Return each block's normal equations, and a last column: its eigenvalues' scatter by chance, and in all."""
    sums = []
    for variants, block in zip(piece, own.by_block(piece), strict=True):
        values, vectors = np.linalg.eigh(np.asarray(block @ block.T, dtype=float))
        scatter = [len(values) ** 2 / own.n, np.sum((values[values > 0] - 1) ** 2), 0]
        values, vectors = values[values > _SMALLEST_EIGENVALUE], vectors[:, values > _SMALLEST_EIGENVALUE]
        theirs, ours = z[variants] @ vectors, np.sqrt(own.n) * (block @ trait.astype(np.float32)) @ vectors
        products = np.column_stack([theirs * ours, theirs**2, ours**2]) / values[:, None]
        # The block's signal in the GWAS, for each unit of eigenvalue. It sets the products' variance and their slope.
        signal = max(np.sum(z[variants] ** 2 - 1), 0) / max(values @ values, 1)
        X = np.column_stack([np.ones(len(values)), values, signal * values])
        equations = (X.T / ((1 + values) * (1 + signal * values))) @ np.column_stack([X, products])
        sums.append(np.column_stack([equations, scatter]))
    return np.array(sums)
