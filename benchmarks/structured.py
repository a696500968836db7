"""Simulated cohorts of siblings, of villages or of an isolate, for the mixed model's calibration and timings."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

VILLAGES, F_ST = 40, 0.02
FOUNDERS, GENERATIONS, CHILDREN = 100, 8, 4


def unlinked(rng: np.random.Generator, kind: str, group: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the counts (variants × people) of each chromosome of siblings or villagers."""
    for m in sizes:
        frequency = rng.uniform(0.1, 0.9, (m, 1))
        if kind == "villages":
            a = (1 - F_ST) / F_ST
            frequency = rng.beta(a * frequency, a * (1 - frequency), (m, VILLAGES)).astype(np.float32)[:, group]
        alleles = rng.integers(256, size=(2, m, len(group)), dtype=np.uint8) < (255 * frequency).astype(np.uint8)
        if kind == "siblings":
            second = alleles[:, :, 1::2]
            second ^= (second ^ alleles[:, :, : len(group) - 1 : 2]) & rng.integers(2, size=second.shape, dtype=bool)
        yield alleles.sum(axis=0, dtype=np.int8)


def descended(rng: np.random.Generator, n: int, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the same for a population that grew from a few founders, with two crossovers in each meiosis."""
    people = np.geomspace(FOUNDERS, n, GENERATIONS + 1).round().astype(int)
    pedigree = [
        rng.permutation(before)[2 * (np.arange(after) // CHILDREN % (before // 2)) + [[0], [1]]]
        for before, after in pairwise(people)
    ]
    for m in sizes:
        alleles = rng.random((2, FOUNDERS, m)) < rng.uniform(0.1, 0.9, m)
        for parents in pedigree:
            cuts = rng.integers(m, size=(2, *parents.shape, 1))
            strand = (np.arange(m) < cuts[0]) ^ (np.arange(m) < cuts[1]) ^ (rng.random(cuts[0].shape) < 0.5)
            alleles = np.where(strand, alleles[0][parents], alleles[1][parents])
        yield alleles.sum(axis=0, dtype=np.int8).T


def write_cohort(prefix: Path, kind: str, n: int, m: int = 10_000, traits: int = 4, seed: int = 0) -> None:
    """Write `"siblings"`, `"villages"` or an `"isolate"`, and `prefix.pheno` with quantities y0… and diseases d0….

    Variants on odd chromosomes explain 40% of each trait, and the family or village 20%. The rest are null.
    """
    rng = np.random.default_rng(seed)
    group = (
        rng.integers(VILLAGES, size=n) if kind == "villages" else np.arange(n) // (CHILDREN if kind == "isolate" else 2)
    )
    chromosome, counts, genetic = 1 + 22 * np.arange(m) // m, np.empty((m, n), np.int8), np.zeros((traits, n))
    sizes = np.bincount(chromosome)[1:]
    for number, own in enumerate(
        descended(rng, n, sizes) if kind == "isolate" else unlinked(rng, kind, group, sizes), 1
    ):
        counts[chromosome == number] = own
        if number % 2:
            genetic += rng.standard_normal((traits, len(own)), np.float32) @ own
    genetic = (genetic - genetic.mean(axis=1, keepdims=True)) / genetic.std(axis=1, keepdims=True)
    shared = rng.standard_normal((traits, group.max() + 1))[:, group]
    y = np.sqrt(0.4) * genetic + np.sqrt(0.2) * shared + np.sqrt(0.4) * rng.standard_normal((traits, n))
    ids = [f"p{i}" for i in range(n)]
    variants = {"sid": [f"rs{j}" for j in range(m)], "chromosome": chromosome.astype(str)}
    alleles = {"bp_position": 10_000 * np.arange(1, m + 1), "allele_1": ["A"] * m, "allele_2": ["G"] * m}
    to_bed(f"{prefix}.bed", counts.T, properties={"fid": ids, "iid": ids} | variants | alleles)
    diseases = {f"d{k}": 1 + (own > np.quantile(own, 0.9)) for k, own in enumerate(y)}
    table = pd.DataFrame({"FID": ids, "IID": ids} | {f"y{k}": own for k, own in enumerate(y)} | diseases)
    table.to_csv(f"{prefix}.pheno", sep="\t", index=False)
