"""Measure `associate --gwas` against the truth, on the shared two-ancestry simulator.

uv run python benchmarks/transfer.py [FIRST_SEED [SEEDS [PATTERN]]]
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import norm
from threadpoolctl import threadpool_limits

import affinfer as af

sys.dont_write_bytecode = True
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
sys.path.append(str(SHARED / "two-ancestries"))

WEAKER = {"heritability": 0.25, "gwas_n": 50_000}
DESIGNS = {
    "80% African": {},
    "The same, with no panel": {"panel": False},
    "Effects correlate 0.8": {"correlation": 0.8},
    "Every sign reversed": {"correlation": -1},
    "No effects in the cohort": {"silent": 1},
    "N = 50,000, heritability 0.25": WEAKER,
    "The same, n = 600, effects correlate 0.9": WEAKER | {"n": 600, "correlation": 0.9},
    "European": {"african": 0},
    "European, with no panel": {"african": 0, "panel": False},
    "European, effects correlate 0.9": {"african": 0, "correlation": 0.9},
    "European, a fifth of the loci silent": {"african": 0, "silent": 0.2},
    "European, all in a GWAS of 9,000, undeclared": {"african": 0, "overlap": True, "gwas_n": 9000},
    "Siblings": {"siblings": True},
    "Siblings, a fifth of the loci silent": {"siblings": True, "silent": 0.2},
    **{f"Disease of {share:.0%}": {"prevalence": share} for share in (0.02, 0.05, 0.2, 0.5)},
    **{f"Disease of {share:.0%}, siblings": {"prevalence": share, "siblings": True} for share in (0.02, 0.2, 0.5)},
    **{f"Disease of {share:.0%}, no effects": {"prevalence": share, "silent": 1} for share in (0.02, 0.2)},
    "Disease of 20%, siblings, a fifth silent": {"prevalence": 0.2, "siblings": True, "silent": 0.2},
}


def written_study(folder: Path, **settings):
    """Return a study whose files are in this folder, and its cohort."""
    from two_ancestries import Study

    (study := Study(**settings)).write(folder)
    files = {"bfile": folder / "cohort", "pheno": folder / "pheno.tsv", "covar": folder / "covar.tsv"}
    return study, af.genetics.load_cohort(**files, trait="trait")


def measure(job: tuple[str, int]) -> pd.DataFrame:
    design, seed = job
    settings = dict(DESIGNS[design])
    with_panel = settings.pop("panel", True)
    with threadpool_limits(1), TemporaryDirectory() as name:
        study, cohort = written_study(folder := Path(name), seed=seed, **settings)
        result = af.genetics.associate(cohort, gwas=folder / "gwas.tsv", ld_panel=[folder / "panel"] * with_panel)
        rows = result.to_pandas()
    alone, error = study.alone(rows.term)
    loci = study.locus[[int(term[2:]) - 1 for term in rows.term]]
    significant = np.unique(study.locus[np.abs(study.z) > norm.isf(2.5e-8)])
    return rows.assign(
        design=design,
        seed=seed,
        truth=study.truth(rows.term),
        outside=study.truth(rows.term, outside=True),
        plain=alone,
        plain_error=error,
        plain_holm=af.Inference.of(rows.term, alone, np.maximum(error, 1e-300), np.inf).adjust("holm").p_value,
        silent=study.is_silent[loci],
        loci_found=np.isin(significant, loci).mean(),
        rows_each=len(loci) / len(set(loci)),
    ).dropna(subset="estimate")


def summary(rows: pd.DataFrame) -> list[str]:
    covered, seeds = (rows.conf_low <= rows.truth) & (rows.truth <= rows.conf_high), rows.seed.nunique()
    apart = (rows.truth - rows.outside).abs() / rows.plain_error
    pooled_error, plain_error = ((rows[name] - rows.truth) / rows.plain_error for name in ("estimate_pooled", "plain"))
    return [
        f"{len(rows) / seeds:.0f}",
        f"{covered.mean():.3f}",
        f"{covered[apart >= apart.quantile(5 / 6)].mean():.3f}" if apart.max() > 1e-6 else "",
        f"{(rows.p_value[rows.silent] < 0.05).mean():.3f}" if rows.silent.any() else "",
        f"{((rows.conf_high - rows.conf_low) / (3.92 * rows.plain_error)).mean():.2f}",
        f"{(rows.p_holm < 0.05).sum() / seeds:.1f} ({(rows.plain_holm < 0.05).sum() / seeds:.1f})",
        f"{(pooled_error**2).sum() / (plain_error**2).sum():.2f}",
        f"{((rows.estimate_pooled - rows.truth).abs() <= 1.96 * rows.std_error_pooled).mean():.3f}",
    ]


def main(first: int = 300, count: int = 12, pattern: str = "") -> None:
    designs = [name for name in DESIGNS if re.search(pattern, name)]
    with ProcessPoolExecutor() as pool:
        found = pd.concat(pool.map(measure, product(designs, range(first, first + count))), ignore_index=True)
    print(
        "| Cohort | Rows | Coverage | Most different | Silent | Length | Hits (alone) | Pooled error | Its coverage |"
    )
    print("|---" * 9 + "|")
    for design, rows in found.groupby("design", sort=False):
        print("| " + " | ".join([design, *summary(rows)]) + " |")
    print(found.groupby("design", sort=False)[["loci_found", "rows_each"]].mean().round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:])
