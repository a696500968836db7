"""Whether a cohort has relatives or ancestry groups that its covariates and known families do not account for."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background, standardised
from affinfer.genetics.genome.markers import halves
from affinfer.genetics.genome.residuals import covariate_basis, residualised

_FEWEST_VARIANTS = 1000
_SAMPLE = 2000
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Relatedness:
    verdict: Literal["related", "unrelated", "too few"]
    inflation: float
    """Roughly the mean z² of a null variant, for a trait that is wholly heritable. NaN for "too few"."""
    note: str


def assess_relatedness(
    genotypes: Genotypes, covariates: Matrix, family: Indices | None = None, n_components: int = 0
) -> Relatedness:
    """Test for relatives or ancestry beyond the covariates, and beyond any labels of `family`.

    Two halves of the genome are independent in unrelated people of one population, whatever the LD within
    each. So the covariance of their two kinship matrices, off the diagonal, estimates the variance of true
    kinship; n times that is the inflation of a test. At most 2,000 people and 10,000 variants are read.

    `n_components` of the covariates were made from these same variants. Each ties the halves together by (n/M)², for
    M independent variants, which is no sign of relatives.
    """
    people = genotypes.samples.order()
    if len(people) > _SAMPLE:
        people = people[np.sort(np.random.default_rng(0).choice(len(people), _SAMPLE, replace=False))]
    variants = background(genotypes.select(people), 10_000, maf=0.05)
    dealt = halves(variants)
    basis = covariate_basis(covariates[people])
    if variants.m < _FEWEST_VARIANTS or not len(dealt[1]) or len(basis) < basis.shape[1] + 10:
        note = (
            "The genotypes are too few to tell whether there are relatives or ancestry groups: that takes "
            f"{_FEWEST_VARIANTS:,} common variants on two or more autosomes."
        )
        return Relatedness("too few", np.nan, note)
    first, second = (_excess_kinship(variants.select(variants=half), basis) for half in dealt)
    if family is not None:
        first[family[people] == family[people, None]] = 0
    products = first * second
    covariance = products.sum() / (len(people) * (len(people) - 1))
    z = products.sum() / np.sqrt(2 * np.vdot(products, products) + 1e-300)
    # A few pairs of close relatives swell that variance, so the one that holds without them is tried too.
    z = max(z, covariance * len(people) ** 3 / np.sqrt(2 * np.vdot(first, first) * np.vdot(second, second) + 1e-300))
    covariance -= n_components * np.mean(first**2) * np.mean(second**2) / 4
    inflation = 1 + max(float(genotypes.n * covariance), 0)
    if z > 4 and inflation > 1 + _NEGLIGIBLE:
        fold = f"{inflation:,.{2 if inflation < 2 else 1 if inflation < 10 else 0}f}"
        note = f"The genotypes show relatives or ancestry groups, which could inflate tests {fold}-fold."
        return Relatedness("related", inflation, note)
    return Relatedness("unrelated", inflation, "The genotypes show no relatives or ancestry groups that matter.")


def _excess_kinship(variants: Genotypes, basis: Matrix) -> Matrix:
    """Return the kinship of the residuals, less its expectation for unrelated people, with a zero diagonal."""
    Z = residualised(standardised(variants, slice(None)), basis).astype(np.float32)
    K, Q = Z @ Z.T / variants.m, basis.astype(np.float32)
    K += Q @ (Q.T * (K.trace() / (len(Q) - Q.shape[1])))
    np.fill_diagonal(K, 0)
    return np.asarray(K, dtype=float)
