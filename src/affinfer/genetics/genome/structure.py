"""Whether a cohort has relatives or ancestry groups, and what to do about them in a very large one."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.kinship import background, kinship_times, required, standardised
from affinfer.genetics.genome.residuals import covariate_basis, residualised
from affinfer.kernels.bit_calls import Bits
from affinfer.kernels.bit_gram import add_products, empty_planes, planes_of
from affinfer.parallel import spread

_FEWEST_VARIANTS = 1000
_SAMPLE = 2000
_NEGLIGIBLE = 0.02
_SECOND_DEGREE = 2**-3.5
"""KING's lower bound on the kinship coefficient of half-siblings."""


@dataclass(frozen=True)
class Relatedness:
    verdict: Literal["related", "unrelated", "too few"]
    inflation: float
    """Roughly the mean z² of a null variant, for a trait that is wholly heritable. NaN for "too few"."""
    note: str


def assess_relatedness(genotypes: Genotypes, covariates: Matrix) -> Relatedness:
    """Test for relatives or ancestry that the covariates do not already account for.

    Two halves of the genome are independent in unrelated people of one population, whatever the LD within
    each. So the covariance of their two kinship matrices, off the diagonal, estimates the variance of true
    kinship; n times that is the inflation of a test. At most 2,000 people and 10,000 variants are read.
    """
    people = genotypes.samples.order()
    if len(people) > _SAMPLE:
        people = people[np.sort(np.random.default_rng(0).choice(len(people), _SAMPLE, replace=False))]
    variants = background(genotypes.select(people), 10_000, maf=0.05)
    halves: tuple[list[Indices], list[Indices]] = [], []
    for own in sorted(variants.variants.by_chromosome().values(), key=len, reverse=True):
        min(halves, key=lambda half: sum(map(len, half))).append(own)
    basis = covariate_basis(covariates[people])
    if variants.m < _FEWEST_VARIANTS or not halves[1] or len(basis) < basis.shape[1] + 10:
        note = (
            "The genotypes are too few to tell whether there are relatives or ancestry groups: that takes "
            f"{_FEWEST_VARIANTS:,} common variants on two or more autosomes."
        )
        return Relatedness("too few", np.nan, note)
    first, second = (_excess_kinship(variants.select(variants=np.concatenate(half)), basis) for half in halves)
    products = first * second
    covariance = products.sum() / (len(people) * (len(people) - 1))
    z = products.sum() / np.sqrt(2 * np.vdot(products, products) + 1e-300)
    # A few pairs of close relatives swell that variance, so the one that holds without them is tried too.
    z = max(z, covariance * len(people) ** 3 / np.sqrt(2 * np.vdot(first, first) * np.vdot(second, second) + 1e-300))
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


def principal_components(genotypes: Genotypes, count: int = 10) -> Matrix:
    """Return the kinship's leading eigenvectors (people × count) with variance 1, without forming it.

    They come from a block Krylov space, in five passes over at most 20,000 variants.
    """
    people = genotypes.samples.order()
    variants = required(background(genotypes, 20_000, maf=0.05))
    block = np.empty((genotypes.n, count + 6))
    block[people] = np.random.default_rng(0).standard_normal(block.shape)
    space, images = np.zeros((genotypes.n, 0)), []
    for _ in range(min(5, genotypes.n // block.shape[1])):
        block = np.linalg.qr(residualised(block, space))[0]
        block = np.linalg.qr(residualised(block, space))[0]  # Once is not enough where K has low rank.
        space = np.hstack([space, block])
        images.append(block := kinship_times(variants, block))
    rotation = np.linalg.eigh(space.T @ np.hstack(images))[1]
    components: Matrix = space @ rotation[:, : -count - 1 : -1] * np.sqrt(genotypes.n)
    return components


def families(genotypes: Genotypes) -> Indices:
    """Label the groups that are linked by second-degree or closer relatives.

    Kinship is KING's (Manichaikul and others, 2010), which ancestry does not inflate, from at most 4,096
    variants. Every pair is compared, so the time grows as the square of the number of people.
    """
    variants, n = background(genotypes, 4096, maf=0.1), genotypes.n
    fill = np.rint(variants.tally().mean)
    planes = empty_planes(n, -(-variants.m // 64))
    for start in range(0, n, 2048):
        counts = variants.calls.filled(variants.variant_rows, variants.sample_rows[start : start + 2048], fill)
        part = planes_of((np.rint(counts) - 1).astype(np.int8).T.copy())
        planes[start : start + len(part)] = part
    homozygous = np.bitwise_count(planes[:, 0]).sum(axis=1).astype(np.float32)
    # Unrelated pairs scatter by about 1/√m, and the largest of n² of them lies 2·√(log n) such steps out.
    lowest = max(_SECOND_DEGREE, 2 * np.sqrt(np.log(n) / max(variants.m, 1)))
    task = partial(_relatives, planes, homozygous, variants.m, lowest)
    first, second, kinship = map(np.concatenate, zip(*spread(task, range(0, n, 256), "Finding relatives"), strict=True))
    # In an inbred cohort such links would chain everyone together. Only closer relatives then count.
    for least in lowest * 2 ** np.arange(0, 2.5, 0.25):
        linked = (kinship > least) & (first < n)
        graph = coo_array((np.ones(linked.sum()), (first[linked], second[linked])), shape=(n, n))
        labels: Indices = connected_components(graph, directed=False)[1].astype(np.intp)
        if np.bincount(labels).max() <= max(n / 20, 10):
            break
    return labels


def _relatives(
    planes: Bits, homozygous: NDArray[np.float32], m: int, lowest: float, start: int
) -> tuple[Indices, Indices, Vector]:
    """Return the pairs of one of 256 people and an earlier relative, with φ = ½ − ‖x − y‖²/(2·heterozygotes)."""
    own, found = planes[start : start + 256], []
    for other in range(0, start + len(own), 1024):
        others = planes[other : min(other + 1024, start + len(own))]
        products = np.zeros((len(own), len(others)), np.int32)
        add_products(own, others, products)
        both = homozygous[start : start + len(own), None] + homozygous[other : other + len(others)]
        kinship = 0.5 - (both / 2 - products.astype(np.float32)) / np.maximum(2 * m - both, 1)
        i, j = np.nonzero(kinship > lowest)
        earlier = j + other < i + start
        found.append((i[earlier] + start, j[earlier] + other, kinship[i, j][earlier]))
    first, second, kinship = map(np.concatenate, zip(*found, strict=True))
    return first, second, kinship
