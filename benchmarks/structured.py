"""Simulated cohorts of siblings or of villages, for the mixed model's calibration and timings."""

from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

VILLAGES, F_ST = 40, 0.02


def write_cohort(prefix: Path, kind: str, n: int, m: int = 10_000, traits: int = 4, seed: int = 0) -> None:
    """Write a fileset of `"siblings"` or `"villages"`, and `prefix.pheno` with quantities y0… and diseases d0….

    Variants on odd chromosomes explain 40% of each trait, and the family or village 20%. The rest are null.
    """
    rng = np.random.default_rng(seed)
    group = np.arange(n) // 2 if kind == "siblings" else rng.integers(VILLAGES, size=n)
    chromosome, counts, genetic = 1 + 22 * np.arange(m) // m, np.empty((m, n), np.int8), np.zeros((traits, n))
    for start in range(0, m, 200):
        rows = slice(start, min(start + 200, m))
        frequency = rng.uniform(0.1, 0.9, (rows.stop - start, 1))
        if kind == "villages":
            a = (1 - F_ST) / F_ST
            frequency = rng.beta(a * frequency, a * (1 - frequency), (len(frequency), VILLAGES))[:, group]
        alleles = rng.integers(256, size=(2, len(frequency), n), dtype=np.uint8) < (255 * frequency).astype(np.uint8)
        if kind == "siblings":
            second = alleles[:, :, 1::2]
            second ^= (second ^ alleles[:, :, : n - 1 : 2]) & rng.integers(2, size=second.shape, dtype=bool)
        counts[rows] = alleles.sum(axis=0, dtype=np.int8)
        if (causal := chromosome[rows] % 2 == 1).any():
            genetic += rng.standard_normal((traits, causal.sum()), np.float32) @ counts[rows][causal]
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
