"""Whether a cohort has relatives or ancestry groups that its covariates and known families do not account for."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector, batches
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background
from affinfer.genetics.genome.markers import halves
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.kernels.linalg import nonzero
from affinfer.parallel import local_map

_FEWEST_VARIANTS = 1000
"""With fewer common variants than this, no verdict is given. Among n unrelated people, chance alone gives the
inflation an error of about 2.8/m for m independent variants, and LD can make m a small part of the variants."""
_SAMPLE = 2000
"""The most people who are compared, since the cost grows as their number squared."""
_AT_ONCE = 128
"""The variants that one task reads."""
_UNEVEN = 5
"""A few people carry a trait if its residuals' kurtosis is over this: 3 is a normal trait's, and 5 a 15% disease's.
Without its further test, 25 cases from one village, among 10,000 people, give a mean z² of 2.5."""
_Z_THRESHOLD = 4.0
"""The z-score from which the two halves are taken to agree. Unrelated people pass it in one cohort of 30,000, and
adjusting them would cost only time."""


@dataclass(frozen=True)
class Relatedness:
    verdict: Literal["related", "unrelated", "too few"]
    inflation: float
    """Roughly the mean z² of a null variant, for a trait that is wholly heritable. NaN for "too few"."""
    note: str


def influence_of(y: Vector, covariates: Matrix) -> Vector | None:
    """Return each person's share of the trait's squared residuals, if a few carry most of them, as rare cases do."""
    squares = residualised(y, covariate_basis(covariates)) ** 2
    return squares / squares.sum() if _UNEVEN * squares.sum() ** 2 < len(y) * (squares @ squares) else None


def assess_relatedness(
    genotypes: Genotypes,
    covariates: Matrix,
    influence: Vector | None = None,
    family: Indices | None = None,
    n_components: int = 0,
) -> Relatedness:
    """Test for relatives or ancestry beyond the covariates, and beyond any labels of `family`.

    Two halves of the genome are independent in unrelated people of one population, whatever the LD within
    each. So the covariance of their two kinship matrices, off the diagonal, estimates the variance of true
    kinship; n times that is the inflation of a test. At most 2,000 people and 10,000 variants are read.

    Kinship among a few cases can inflate tests though it is nothing in the whole cohort. So the same is done with
    people weighted by their `influence`.

    `n_components` of the covariates were made from these same variants. Each ties the halves together by (n/M)², for
    M independent variants, which is no sign of relatives.
    """
    people, chosen = _sample(genotypes, influence)
    variants = background(genotypes.select(people), 10_000, maf=0.05)
    dealt = halves(variants)
    basis = covariate_basis(covariates[people])
    if variants.m < _FEWEST_VARIANTS or not len(dealt[1]) or len(basis) < basis.shape[1] + 10:
        note = (
            "The genotypes are too few to tell whether there are relatives or ancestry groups: that takes "
            f"{_FEWEST_VARIANTS:,} common variants on two or more autosomes, and ten more people than covariates."
        )
        return Relatedness("too few", np.nan, note)
    first, second = (_excess_kinship(variants.select(variants=half), basis) for half in dealt)
    if family is not None:
        first[family[people] == family[people, None]] = 0
    chance = _squares(first) * _squares(second) / first.size**2
    products = np.multiply(first, second, out=first)
    z, covariance = _agreement(products, chance, np.where(chosen, 0.0, 1.0))
    inflation = genotypes.n * (covariance - n_components * chance / 4) * (z > _Z_THRESHOLD)
    if influence is not None:
        own_z, covariance = _agreement(products, chance, influence[people])
        own = (covariance - n_components * chance / 4) / (influence @ influence) * (own_z > _Z_THRESHOLD)
        z, inflation = max(z, own_z), max(float(inflation), float(own))
    inflation = 1 + max(float(inflation), 0)
    if z <= _Z_THRESHOLD:
        return Relatedness("unrelated", 1.0, "The genotypes show no relatives or ancestry groups that matter.")
    fold = f"{inflation:,.{2 if inflation < 2 else 1 if inflation < 10 else 0}f}"
    could = f", which could inflate tests {fold}-fold" * (fold != "1.00")
    return Relatedness("related", inflation, f"The genotypes show relatives or ancestry groups{could}.")


def _sample(genotypes: Genotypes, influence: Vector | None) -> tuple[Indices, Mask]:
    """Return the people to compare, and which of them were chosen for their influence and not at random."""
    order = genotypes.samples.order()
    if len(order) <= _SAMPLE:
        return order, np.zeros(len(order), dtype=bool)
    priority = np.random.default_rng(0).random(len(order))
    if influence is not None:
        own = influence[order]
        most = np.argsort(-own * (1 + 1e-6 * priority))[: _SAMPLE // 2]
        priority[most[own[most] > own.mean()]] = -1
    kept = np.sort(np.argsort(priority)[:_SAMPLE])
    return order[kept], priority[kept] < 0


def _agreement(products: Singles, chance: float, weights: Vector) -> tuple[float, float]:
    """Return the z-score of the products' weighted sum, and their weighted mean. `chance` is one's null variance."""
    weights = weights / weights.max()
    single, squares = weights.astype(np.float32), weights**2
    total, own = weights @ (products @ single), squares @ (np.square(products) @ single**2)
    # A few pairs of close relatives swell the products' own variance, so the null one is tried too.
    variance = min(own, chance * squares.sum() ** 2)
    return float(total / np.sqrt(2 * variance + 1e-300)), float(total / (weights.sum() ** 2 - squares.sum()))


def _squares(K: Singles) -> float:
    return float(np.vecdot(K, K).sum(dtype=float))


def _excess_kinship(variants: Genotypes, basis: Matrix) -> Singles:
    """Return the kinship of the residuals, less its expectation for unrelated people, with a zero diagonal."""
    Z, Q = np.empty((variants.m, variants.n), np.float32), basis.astype(np.float32)

    def read(part: slice) -> None:
        rows, tally = variants.centred(part)
        Z[part] = rows / nonzero(np.sqrt(tally.variance * tally.called / variants.n)).astype(np.float32)[:, None]

    list(local_map(read, batches(variants.m, _AT_ONCE)))
    K = Z.T @ Z
    K /= variants.m
    KQ = K @ Q
    between = Q.T @ KQ
    typical = (K.trace() - between.trace()) / (len(Q) - Q.shape[1])
    # (I − QQᵀ)K(I − QQᵀ) + typical·QQᵀ is K − QHᵀ − HQᵀ.
    H = KQ - (Q @ between + typical * Q) / 2
    K -= np.hstack([Q, H]) @ np.hstack([H, Q]).T
    np.fill_diagonal(K, 0)
    return K
