"""Measure the mixed model's calibration and the scan's power.

uv run python benchmarks/calibration.py [SEED]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import norm
from structured import write_cohort
from transfer import SHARED, written_study

import affinfer as af

TRAITS = 6


def mean_squares(scans: list[af.genetics.Scan]) -> list[str]:
    """Return the mean z² on the even chromosomes, for the quantities and then for the diseases."""
    null = scans[0].variants.chromosome.astype(int) % 2 == 0
    squares = np.array([np.nanmean(norm.isf(each.p_value[null] / 2) ** 2) for each in scans])
    return [f"{half.mean():.3f}" for half in np.split(squares, 2)]


def simulated(folder: Path, seed: int) -> Iterator[list[str]]:
    names = [f"{kind}{k}" for kind in "yd" for k in range(TRAITS)]
    sizes = 4000, 8001, 30_000
    for kind, own_sizes in {"siblings": sizes, "villages": sizes, "isolate": sizes[:1]}.items():
        for n in own_sizes:
            write_cohort(prefix := folder / "cohort", kind, n, traits=TRAITS, seed=seed)
            cohorts = af.genetics.load_cohort(bfile=prefix, pheno=f"{prefix}.pheno", trait=names)
            row = [f"{n:,} {kind}", *mean_squares(af.genetics.scan(cohorts))]
            yield [*row, mean_squares(af.genetics.scan(cohorts[:2], relatedness="none"))[0]]
            if n == 8001:
                own = replace(cohorts[0], everyone=None)
                errors = [af.genetics.scan(own.take(np.arange(size))).std_error.mean() for size in (8000, 8001)]
                print(
                    f"({kind}: the 8,001st person moves the errors by {errors[1] / errors[0] - 1:+.2%})",
                    file=sys.stderr,
                )


def mice(seed: int, traits: int = 100) -> list[str]:
    rng, files = np.random.default_rng(seed), SHARED / "mice"
    everyone = af.genetics.load_cohort(bfile=files / "mice", pheno=files / "mice.pheno.tsv", trait="bmi")
    odd = everyone.genotypes.variants.chromosome.astype(int) % 2 == 1
    everyone = replace(everyone, extracted=everyone.genotypes.select(variants=np.flatnonzero(~odd)[::5]))
    genetic = everyone.genotypes.filled(odd) @ rng.normal(size=(odd.sum(), traits))
    Y = ((genetic - genetic.mean(axis=0)) / genetic.std(axis=0) + rng.normal(size=genetic.shape)).T
    cohorts = [replace(everyone, y=y, everyone=everyone) for y in Y]
    cohorts += [replace(each, y=1.0 * (each.y > np.quantile(each.y, 0.9)), binary=True) for each in cohorts]
    plain = mean_squares(af.genetics.scan(cohorts, relatedness="none"))[0]
    return [f"{everyone.n:,} mice", *mean_squares(af.genetics.scan(cohorts)), plain]


def power(folder: Path, seed: int, seeds: int = 12) -> Iterator[list[str]]:
    designs = {"A quantity": {}, "Siblings": {"siblings": True}, "A disease of 30%": {"prevalence": 0.3}}
    for name, settings in designs.items():
        found = []
        for own in range(seed, seed + seeds):
            study, cohort = written_study(folder, seed=own, silent=0.3, **settings)
            silent = study.is_silent[study.locus]
            for given in ({"gwas": folder / "gwas.tsv", "ld_panel": folder / "panel"}, {}):
                p = af.genetics.scan(cohort, **given).p_value
                null = p[silent & ~np.isnan(p)]
                found.append([len(set(study.locus[(p < 1e-5) & ~silent])), np.mean(null < 0.05), np.mean(null < 1e-3)])
        pairs = np.reshape(found, (seeds, 2, 3)).mean(axis=0).T
        yield [name, *(f"{a:.{digits}f} ({b:.{digits}f})" for (a, b), digits in zip(pairs, (1, 3, 4), strict=True))]


def show(header: list[str], *parts: Iterator[list[str]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in (row for part in parts for row in part):
        print("| " + " | ".join(row) + " |", flush=True)


def main(seed: int = 9104) -> None:
    with TemporaryDirectory() as name:
        show(
            ["Cohort", "Quantity", "Disease of 10%", "Unadjusted quantity"],
            simulated(Path(name), seed),
            map(mice, [seed]),
        )
        show(["Trait", "True loci at p < 10⁻⁵", "Null at 0.05", "Null at 0.001"], power(Path(name), seed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
