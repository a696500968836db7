"""Measure `associate --gwas` against the truth when the cohort's genotypes are poorly imputed or often missing.

uv run python benchmarks/imputation.py [FIRST_SEED [SEEDS [DAMAGE,... [ANALYSIS,...]]]]

Slopes are on the effects of the true genotypes. The cohorts are European and 80% African in turn.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import affinfer as af
from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.filters import Filters

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "data" / "two-ancestries"))

Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class InMemory(Calls):
    counts: Matrix

    def read(self, variants: Indices, people: Indices) -> Matrix:
        return self.counts[variants].take(people, axis=1)


def blurred(X: Matrix, quality: Vector, noise: Matrix) -> Matrix:
    """Return dosages on which the genotype has a slope of 1, given noise with the genotype's variance."""
    return np.asarray(X.mean(0) + quality * (X - X.mean(0)) + np.sqrt(quality * (1 - quality)) * noise)


def independent(X: Matrix, locus: Indices, rng: Rng) -> Matrix:
    """Each variant's posterior mean from a noisy reading of its own."""
    noise = X.std(0).clip(0.01) * np.sqrt(1 / rng.uniform(0.3, 0.9, X.shape[1]) - 1)
    reading = X + noise * rng.standard_normal(X.shape)
    chances = [np.mean(g == X, axis=0) * np.exp(-(((reading - g) / noise) ** 2) / 2) for g in range(3)]
    return np.asarray((chances[1] + 2 * chances[2]) / sum(chances))


def from_tags(X: Matrix, locus: Indices, rng: Rng, count: int = 6) -> Matrix:
    """Imputation proper: each variant's mean among the people who have the same genotypes at a few tags."""
    dosages = X.copy()
    for own in (np.flatnonzero(locus == b) for b in np.unique(locus)):
        pattern = X[:, rng.choice(own, count, replace=False)] @ 3 ** np.arange(count)
        dosages[:, own] = pd.DataFrame(X[:, own]).groupby(pattern).transform("mean")
    return dosages


def strangers(X: Matrix, locus: Indices, rng: Rng) -> Matrix:
    return np.hstack([rng.permutation(X[:, locus == b]) for b in np.unique(locus)]) - X.mean(0)


def missing(X: Matrix, locus: Indices, rng: Rng) -> Matrix:
    return np.where(rng.random(X.shape) < rng.uniform(0.05, 0.45, X.shape[1]), np.nan, X)


def batches(X: Matrix, locus: Indices, rng: Rng) -> Matrix:
    """Three arrays, for 55%, 30% and 15% of the people. The last two each lack half of the variants."""
    lacks = rng.random((3, X.shape[1])) < [[0], [0.5], [0.5]]
    return np.where(lacks[rng.choice(3, len(X), p=[0.55, 0.3, 0.15])], np.nan, X)


DAMAGE: dict[str, Callable[[Matrix, Indices, Rng], Matrix]] = {
    "none": lambda X, locus, rng: X,
    "tags": from_tags,
    "more-tags": lambda X, locus, rng: from_tags(X, locus, rng, 14),
    "independent": independent,
    "shared": lambda X, locus, rng: blurred(X, rng.uniform(0.3, 0.9, locus[-1] + 1)[locus], strangers(X, locus, rng)),
    "uneven": lambda X, locus, rng: blurred(X, rng.uniform(0.3, 0.9, X.shape[1]), strangers(X, locus, rng)),
    "missing": missing,
    "batches": batches,
}
ANALYSES = ("panel", "no-panel", "listed", "few")
"""The GWAS's signals, with an LD panel and without; the three strongest variants of each locus; twenty lone ones."""


def measure(seed: int, damages: list[str], analyses: list[str]) -> pd.DataFrame:
    from two_ancestries import Study

    study, found = Study(seed=seed, loci=110, heritability=0.2, african=0.8 * (seed % 2)), []
    with TemporaryDirectory() as name:
        study.write(folder := Path(name))
        files = {"bfile": folder / "cohort", "pheno": folder / "pheno.tsv", "covar": folder / "covar.tsv"}
        clean, X = af.genetics.load_cohort(**files, trait="trait"), study.X.astype(float)
        strength = pd.Series(np.nan_to_num(np.abs(study.z)) * (X.var(0) > 0.1)).sort_values(ascending=False)
        places = strength.groupby(study.locus[strength.index]).cumcount()
        lists = {"listed": places.index[places.isin([0, 4, 8])], "few": places.index[places == 0][:60:3]}
        for damage in damages:
            # Half of the loci stay clean. Otherwise one learned slope would hide any bias that all rows share.
            D = np.where(study.locus % 2, DAMAGE[damage](X, study.locus, np.random.default_rng(seed)), X)
            quality = np.nanvar(D, axis=0) * np.mean(~np.isnan(D), axis=0) / X.var(0).clip(1e-9)
            genotypes = replace(clean.genotypes, calls=InMemory(np.ascontiguousarray(D.T)))
            # Each trait is drawn twice, with opposite noise, which takes most of the chance out of the slopes.
            for analysis, y in product(analyses, [study.y, 2 * study.genetic - study.y]):
                listed = genotypes.select(variants=np.sort(lists[analysis])) if analysis in lists else None
                rows = af.genetics.associate(
                    replace(clean, genotypes=genotypes, extracted=listed, y=y),
                    gwas=folder / "gwas.tsv",
                    ld_panel=[folder / "panel"] * (analysis != "no-panel"),
                    filters=Filters(missing=0.5),
                    relatedness="none",
                ).to_pandas()
                rows = rows.dropna(subset="estimate")
                at = [int(term[2:]) - 1 for term in rows.term]
                own = np.where(study.locus[at] % 2, np.where(quality[at] < 0.65, "under 0.65", "over 0.65"), "clean")
                found.append(rows.assign(damage=damage, analysis=analysis, quality=own, truth=study.truth(rows.term)))
    return pd.concat(found)


def summary(rows: pd.DataFrame) -> dict[str, Any]:
    weight = rows.truth / rows.std_error**2
    return {
        "rows": len(rows) / 2,
        "slope": weight @ rows.estimate / (weight @ rows.truth),
        "coverage": np.mean((rows.conf_low <= rows.truth) & (rows.truth <= rows.conf_high)),
        "pooled slope": weight @ rows.estimate_pooled / (weight @ rows.truth),
        "pooled coverage": np.mean((rows.estimate_pooled - rows.truth).abs() <= 1.96 * rows.std_error_pooled),
        "pooled error": np.mean(((rows.estimate_pooled - rows.truth) / rows.std_error) ** 2),
    }


def main(first: str = "0", count: str = "4", damages: str = "", analyses: str = "") -> None:
    chosen = damages.split(",") if damages else [*DAMAGE], analyses.split(",") if analyses else [*ANALYSES]
    found = pd.concat([measure(int(first) + k, *chosen) for k in range(int(count))], ignore_index=True)
    groups = found.groupby(["damage", "analysis", "quality"])
    print(pd.DataFrame({key: summary(rows) for key, rows in groups}).T.round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
