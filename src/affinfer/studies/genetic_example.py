"""A made-up population with known effects, and the files that studies of it would produce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from affinfer.arrays import Matrix, Vector
from affinfer.files import write_files
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants

PROTEINS = tuple(f"prot{number}" for number in range(1, 11))

_BLOCKS, _WIDTH, _HAPLOTYPES, _CHROMOSOMES = 120, 10, 24, 10
CAUSAL = 20
_EXPLAINED = 0.12


@dataclass(frozen=True)
class Population:
    """Independent blocks of variants, each with a few haplotypes. Some variants raise a protein and the outcome."""

    haplotypes: Matrix
    """Blocks × haplotypes × variants."""
    protein_effects: Matrix
    effects: Vector

    @classmethod
    def make(cls, rng: np.random.Generator) -> "Population":
        latent = rng.normal(size=(_BLOCKS, _HAPLOTYPES, _WIDTH))
        for j in range(1, _WIDTH):
            latent[..., j] = 0.99 * latent[..., j - 1] + np.sqrt(1 - 0.99**2) * latent[..., j]
        carriers = rng.integers(5, _HAPLOTYPES // 2, size=(_BLOCKS, 1, 1)) + rng.integers(2, size=(_BLOCKS, 1, _WIDTH))
        haplotypes = (latent.argsort(axis=1).argsort(axis=1) < carriers).astype(float)
        causal = rng.choice(_BLOCKS, CAUSAL, replace=False) * _WIDTH + rng.integers(_WIDTH, size=CAUSAL)
        proteins = np.zeros((_BLOCKS * _WIDTH, len(PROTEINS)))
        proteins[causal, np.arange(CAUSAL) % len(PROTEINS)] = rng.choice([-1, 1], CAUSAL) * rng.uniform(
            0.2, 0.3, CAUSAL
        )
        effects = proteins @ (rng.choice([-1, 1], len(PROTEINS)) * rng.uniform(0.3, 1, len(PROTEINS)))
        unscaled = cls(haplotypes, proteins, effects)
        return cls(haplotypes, proteins, effects * np.sqrt(_EXPLAINED / (effects @ unscaled.ld @ effects)))

    @cached_property
    def ld(self) -> Matrix:
        ld: Matrix = scipy.linalg.block_diag(*(2 * np.cov(block.T, bias=True) for block in self.haplotypes))
        return ld

    @cached_property
    def variants(self) -> Variants:
        place, length = np.arange(len(self.effects)), len(self.effects) // _CHROMOSOMES
        return Variants.of(
            id=[f"snp{j + 1}" for j in place],
            chromosome=(place // length + 1).astype(str),
            position=(place % length // _WIDTH + 1) * 2_000_000 + place % _WIDTH * 5000,
            effect_allele=np.array(list("ACGT"))[place % 4],
            other_allele=np.array(list("GTAC"))[place % 4],
            frequency=self.haplotypes.mean(axis=1).ravel(),
        )

    def joint_effects(self, names: Sequence[str]) -> Vector:
        """Return what a regression on these variants estimates: they also stand in for causal ones that they tag."""
        place = {name: j for j, name in enumerate(self.variants.name)}
        chosen = [place[name] for name in names]
        return np.linalg.lstsq(self.ld[np.ix_(chosen, chosen)], self.ld[chosen] @ self.effects)[0].astype(float)

    def write_cohort(self, prefix: Path, n: int, rng: np.random.Generator, *, proteins: bool) -> None:
        """Write a PLINK fileset, with PREFIX.pheno.tsv and PREFIX.covar.tsv."""
        pairs = rng.integers(_HAPLOTYPES, size=(2, n, _BLOCKS))
        X = self.haplotypes.astype(np.int8)[np.arange(_BLOCKS), pairs].sum(axis=0, dtype=float).reshape(n, -1)
        ids = [f"{prefix.name}{person + 1}" for person in range(n)]
        covariates = {"sex": rng.integers(1, 3, n), "age": rng.integers(30, 70, n)}
        noise = np.sqrt(1 - _EXPLAINED) * rng.normal(size=n)
        traits = {"glucose": 5 + X @ self.effects + 0.2 * covariates["sex"] + 0.01 * covariates["age"] + noise}
        if proteins:
            levels = X @ self.protein_effects + 0.3 * noise[:, None] + 0.9 * rng.normal(size=(n, len(PROTEINS)))
            traits |= dict(zip(PROTEINS, levels.T, strict=True))
        write_bed(prefix, X, self.variants, Samples.of(ids, ids))
        people = {"FID": ids, "IID": ids}
        write_files(
            {
                Path(f"{prefix}.{kind}.tsv"): _tsv(people | table)
                for kind, table in (("pheno", traits), ("covar", covariates))
            }
        )

    def write_gwas(self, path: Path, n: int, rng: np.random.Generator) -> None:
        """Write the outcome's summary statistics in GWAS-SSF, drawn from their large-sample distribution."""
        centred = self.haplotypes - self.haplotypes.mean(axis=1, keepdims=True)
        noise = np.einsum("bhv,bh->bv", centred, rng.normal(size=centred.shape[:2])).ravel() * np.sqrt(2 / _HAPLOTYPES)
        variants, variance = self.variants, self.ld.diagonal()
        slopes = (self.ld @ self.effects + noise / np.sqrt(n)) / variance
        columns = {
            "chromosome": variants.chromosome,
            "base_pair_location": variants.position,
            "effect_allele": variants.effect_allele,
            "other_allele": variants.other_allele,
            "beta": slopes,
            "standard_error": np.sqrt((1 - slopes**2 * variance) / (n * variance)),
            "effect_allele_frequency": variants.frequency,
            "rsid": variants.id,
            "n": [n] * len(variants),
        }
        write_files({path: _tsv(columns)})


def _tsv(columns: Mapping[str, Any]) -> str:
    cells = (
        [f"{value:.6g}" if isinstance(value, float) else str(value) for value in column] for column in columns.values()
    )
    return "".join("\t".join(row) + "\n" for row in (columns, *zip(*cells, strict=True)))
