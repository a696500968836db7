"""Two simulated ancestries with known effects, and the files that studies of them would produce.

Each block of the genome has a few dozen haplotypes. The cohort's ancestry has them all. The GWAS's went through a
bottleneck, so its frequencies differ and its LD is longer. The causal effects are alike, but not the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.files import write_file, write_files
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants

PROTEINS = tuple(f"prot{number}" for number in range(1, 11))

COHORT_SIZE, PANEL_SIZE, GWAS_SIZE = 2000, 3000, 200_000
"""The people in the files of `write_genetics`."""

_WIDTH, _HAPLOTYPES, _CHROMOSOMES = 20, 40, 20  # A block's variants and haplotypes; the genome's chromosomes.
_HERITABILITY = 0.35  # Of glucose, in the GWAS's ancestry.


@dataclass(frozen=True)
class Ancestry:
    """People of one ancestry. Blocks are independent, and arrays over variants are blocks × variants."""

    haplotypes: Matrix
    """Blocks × haplotypes × variants."""
    shares: Matrix
    """Blocks × haplotypes."""
    effects: Matrix
    protein_effects: Matrix
    """Variants × proteins."""

    @cached_property
    def frequency(self) -> Matrix:
        return np.asarray(np.einsum("bh,bhv->bv", self.shares, self.haplotypes))

    @cached_property
    def ld_root(self) -> Matrix:
        """For each block, F with FᵀF the covariance of its genotypes."""
        return np.asarray(np.sqrt(2 * self.shares[..., None]) * (self.haplotypes - self.frequency[:, None]))

    def variance(self, effects: Matrix) -> float:
        return float(np.sum(np.einsum("bhv,bv->bh", self.ld_root, effects) ** 2))

    @cached_property
    def variants(self) -> Variants:
        place = np.arange(self.effects.size)
        block, each = place // _WIDTH, -(-len(self.effects) // _CHROMOSOMES)
        return Variants.of(
            id=[f"snp{j + 1}" for j in place],
            chromosome=(block // each + 1).astype(str),
            position=(block % each + 1) * 2_000_000 + place % _WIDTH * 5000,
            effect_allele=np.array(list("ACGT"))[place % 4],
            other_allele=np.array(list("GTAC"))[place % 4],
        )

    def joint_effects(self, names: Sequence[str]) -> Vector:
        """Return what a regression on these variants estimates: they also stand in for causal ones that they tag."""
        block, place = np.divmod([int(name.removeprefix("snp")) - 1 for name in names], _WIDTH)
        truth = np.empty(len(names))
        for b in np.unique(block):
            root = self.ld_root[b]
            truth[block == b] = np.linalg.lstsq(root[:, place[block == b]], root @ self.effects[b])[0]
        return truth

    def marginal_effects(self) -> Vector:
        """Return the trait's true slope on each variant by itself."""
        covariance = np.einsum("bhv,bh->bv", self.ld_root, np.einsum("bhv,bv->bh", self.ld_root, self.effects))
        return np.ravel(covariance / np.sum(self.ld_root**2, axis=1))

    def draw(self, n: int, rng: np.random.Generator) -> Matrix:
        """Return people × variants."""
        pairs = (rng.choice(_HAPLOTYPES, (2, n), p=shares) for shares in self.shares)
        blocks = zip(self.haplotypes.astype(np.int8), pairs, strict=True)
        return np.hstack([own[first] + own[second] for own, (first, second) in blocks])

    def write_cohort(self, prefix: Path, n: int, rng: np.random.Generator, *, proteins: bool = False) -> None:
        """Write a PLINK fileset, with PREFIX.pheno.tsv and PREFIX.covar.tsv."""
        X, ids = self.draw(n, rng), [f"{prefix.name}{person + 1}" for person in range(n)]
        causal = np.flatnonzero(self.effects.ravel() + self.protein_effects.any(axis=1))
        covariates = {"sex": rng.integers(1, 3, n), "age": rng.integers(30, 70, n)}
        noise = np.sqrt(1 - _HERITABILITY) * rng.normal(size=n)
        usual = 5 + 0.2 * covariates["sex"] + 0.01 * covariates["age"]
        traits = {
            "glucose": usual
            + (X[:, causal] - 2 * self.frequency.ravel()[causal]) @ self.effects.ravel()[causal]
            + noise
        }
        if proteins:
            own_noise = 0.3 * noise[:, None] + 0.9 * rng.normal(size=(n, len(PROTEINS)))
            traits |= dict(zip(PROTEINS, (X[:, causal] @ self.protein_effects[causal] + own_noise).T, strict=True))
        write_bed(prefix, X, self.variants, Samples.of(ids, ids))
        tables = {"pheno": traits, "covar": covariates}
        write_files({Path(f"{prefix}.{kind}.tsv"): _tsv({"FID": ids, "IID": ids} | tables[kind]) for kind in tables})

    def write_gwas(self, path: Path, n: int, rng: np.random.Generator) -> None:
        """Write the common variants' summary statistics in GWAS-SSF, drawn from their large-sample distribution."""
        total = self.variance(self.effects) + 1 - _HERITABILITY
        along = np.einsum("bhv,bv->bh", self.ld_root, self.effects) + rng.normal(
            0, np.sqrt(total / n), self.shares.shape
        )
        common = np.abs(self.frequency.ravel() - 0.5) < 0.49
        variants, variance = self.variants.take(common), np.sum(self.ld_root**2, axis=1).ravel()[common]
        slopes = np.einsum("bhv,bh->bv", self.ld_root, along).ravel()[common] / variance
        columns = {
            "chromosome": variants.chromosome,
            "base_pair_location": variants.position,
            "effect_allele": variants.effect_allele,
            "other_allele": variants.other_allele,
            "beta": slopes,
            "standard_error": np.sqrt((total - slopes**2 * variance) / (n * variance)),
            "effect_allele_frequency": self.frequency.ravel()[common],
            "rsid": variants.id,
            "n": [n] * len(variants),
        }
        write_file(path, _tsv(columns))


def two_ancestries(
    rng: np.random.Generator, blocks: int = 300, correlation: float = 0.9, silent: float = 0.1
) -> tuple[Ancestry, Ancestry]:
    """Return the cohort's population and the GWAS's.

    Half of the blocks have a causal variant. Its effects have this `correlation` between the two, except that a
    `silent` share do nothing in the cohort.
    """
    latent = rng.normal(size=(blocks, _HAPLOTYPES, _WIDTH))
    for j in range(1, _WIDTH):
        latent[..., j] = 0.95 * latent[..., j - 1] + np.sqrt(1 - 0.95**2) * latent[..., j]
    carriers = rng.integers(4, _HAPLOTYPES // 2, size=(blocks, 1, _WIDTH))
    haplotypes = (latent.argsort(axis=1).argsort(axis=1) < carriers).astype(float)
    own_shares, their_shares = (rng.dirichlet(np.full(_HAPLOTYPES, each), blocks) for each in (5.0, 0.15))

    causal = rng.choice(blocks, blocks // 2, replace=False) * _WIDTH + rng.integers(_WIDTH, size=blocks // 2)
    theirs, other = np.zeros((2, blocks * _WIDTH))
    theirs[causal], other[causal] = rng.standard_t(5, (2, len(causal)))
    own = (correlation * theirs + np.sqrt(1 - correlation**2) * other) * (rng.random(len(theirs)) >= silent)
    # The largest effects act through the proteins.
    strongest, proteins = np.argsort(-np.abs(theirs))[: 3 * len(PROTEINS)], np.zeros((len(theirs), len(PROTEINS)))
    proteins[strongest, np.arange(len(strongest)) % len(PROTEINS)] = 0.15 * theirs[strongest]

    own, theirs = own.reshape(blocks, -1), theirs.reshape(blocks, -1)
    scale = np.sqrt(_HERITABILITY / Ancestry(haplotypes, their_shares, theirs, proteins).variance(theirs))
    return (
        Ancestry(haplotypes, own_shares, scale * own, proteins),
        Ancestry(haplotypes, their_shares, scale * theirs, proteins),
    )


def write_genetics(folder: Path) -> None:
    """Write the genetics tutorial's cohort, its GWAS, a second cohort of the GWAS's ancestry, and the true effects."""
    rng = np.random.default_rng(0)
    own, theirs = two_ancestries(rng)
    own.write_cohort(folder / "target", COHORT_SIZE, rng)
    theirs.write_cohort(folder / "reference", PANEL_SIZE, rng, proteins=True)
    theirs.write_gwas(folder / "gwas.tsv", GWAS_SIZE, rng)
    truth = {
        "variant": own.variants.id,
        "causal_effect": own.effects.ravel(),
        "marginal_effect": own.marginal_effects(),
    }
    write_file(folder / "truth.tsv", _tsv(truth))


def true_effects(names: Sequence[str]) -> Vector:
    """Return the true coefficients of a regression on these variants, in the cohort of `write_genetics`."""
    return two_ancestries(np.random.default_rng(0))[0].joint_effects(names)


def _tsv(columns: Mapping[str, Any]) -> str:
    cells = (
        [f"{value:.6g}" if isinstance(value, float) else str(value) for value in column] for column in columns.values()
    )
    return "".join("\t".join(row) + "\n" for row in (columns, *zip(*cells, strict=True)))
