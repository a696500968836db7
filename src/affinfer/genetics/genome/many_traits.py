"""Test each variant against many traits, by least squares or under a mixed model."""

from dataclasses import replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.mixed import fit_mixed_models
from affinfer.genetics.genome.residuals import covariate_basis, span
from affinfer.genetics.genome.scan_block import BlockScan, SignificantTests
from affinfer.kernels.association import centre_calls
from affinfer.parallel import distribute, threads_for


def scan_traits(
    genotypes: Genotypes,
    traits: Matrix,
    covariates: Matrix,
    *,
    p_threshold: float = 1.0,
    folds: Indices | None = None,
    kinship: Kinship | None = None,
    tails: bool = True,
) -> SignificantTests:
    """Regress each trait on each variant, the covariates and an intercept, in one pass over the genotypes.

    Parameters
    ----------
    traits
        People × traits, with NaN for a missing value. Each test leaves out the people who lack its trait
        or its call, as `plink2 --glm` does.
    covariates
        People × covariates, all present.
    p_threshold
        Keep the tests that reach it, among all people or without one of the folds.
    folds
        Each person's fold, from 0.
    kinship
        Of the same people. Each trait is then whitened by its own heritability and by the kinship without
        the tested chromosome, and missing calls are filled with the mean.
    tails
        Whether a trait that is not normal gets saddlepoint p-values, where they are larger than Student's.
    """
    if not 0 < p_threshold <= 1:
        raise InputError(f"A p-value threshold must be above 0 and at most 1, not {p_threshold}.")
    traits = traits.reshape(genotypes.n, -1)
    folds = np.zeros(genotypes.n, np.intp) if folds is None else folds
    if kinship is not None:
        shares = np.array([m.heritability for m in fit_mixed_models(kinship, traits, covariates)])
        task = partial(_scan_chromosome, genotypes, traits, covariates, folds, p_threshold, tails, kinship, shares)
        return SignificantTests.joined(distribute(task, list(genotypes.variants.by_chromosome().items()), "Scanning"))
    people = np.argsort(folds, kind="stable")
    with threads_for(flops=traits.size * covariates.shape[1]):
        shared = BlockScan(traits[people], covariate_basis(covariates[people]), np.bincount(folds), p_threshold, tails)
    blocks = genotypes.blocks() or [slice(0, 0)]
    return SignificantTests.joined(
        distribute(partial(_scan_block, genotypes.select(people), shared), blocks, "Scanning")
    )


def _scan_block(genotypes: Genotypes, shared: BlockScan, block: slice) -> SignificantTests:
    G = genotypes.read(block).T
    missing = centre_calls(G)[1]
    return shared.test(G, np.arange(block.start, block.stop), missing)


def _scan_chromosome(
    genotypes: Genotypes,
    traits: Matrix,
    covariates: Matrix,
    folds: Indices,
    p_threshold: float,
    tails: bool,
    kinship: Kinship,
    heritabilities: Vector,
    chromosome: tuple[str, Indices],
) -> SignificantTests:
    """A whitened row is what is new in one person, given those before, so it keeps that person's fold."""
    key, variants = chromosome
    K, parts = kinship.without(key), []
    for trait, heritability in enumerate(heritabilities):
        people = np.flatnonzero(~np.isnan(traits[:, trait]))
        whiten = K.take(people).covariance(heritability).whiten
        by_fold = np.argsort(folds[people], kind="stable")
        basis = span(whiten(covariate_basis(covariates[people]))[by_fold])
        sizes = np.bincount(folds[people], minlength=folds.max() + 1)
        shared = BlockScan(whiten(traits[people, trait, None])[by_fold], basis, sizes, p_threshold, tails)
        view = genotypes.select(people, variants)
        for block in view.blocks():
            G = view.read(block)
            centre_calls(G.T)
            hits = shared.test(whiten(G).T.take(by_fold, axis=1), variants[block])
            parts.append(replace(hits, trait=hits.trait + trait))
    return SignificantTests.joined(parts)
