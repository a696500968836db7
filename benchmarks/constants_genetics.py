"""The constants of `associate --gwas`, on the shared two-ancestry simulator. See `ablation.py`.

Protected intervals cover whatever these are, so they are judged by the rows, the score and the pooled estimate.
"""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from ablation import Switch
from transfer import written_study

import affinfer as af
from affinfer.evidence import transfer

FOLDER = TemporaryDirectory()
DESIGNS = {
    "African": {"loci": 220},
    "strong": {"loci": 44, "gwas_n": 1_000_000},
    "polygenic": {"loci": 220, "causal": 0.5, "gwas_n": 20_000},
    "overlap": {"loci": 220, "african": 0, "overlap": True, "gwas_n": 6000},
    "few rows": {"loci": 22, "gwas_n": 20_000, "n": 300, "heritability": 0.03, "correlation": 0.9},
}


@cache
def cohort(design: str, seed: int):
    return (folder := Path(FOLDER.name, f"{design}{seed}")), *written_study(folder, seed=seed, **DESIGNS[design])


def measure(
    design: str, seeds: int, panel: bool = True, without: tuple[str, ...] = (), factors: tuple[float, ...] = (1,)
) -> dict[str, float]:
    """Lengths and squared errors are in units of the cohort's own.

    `without` names columns to drop from the GWAS, and each of its effects is multiplied by one of the `factors`.
    """
    found = []
    for folder, study, people in (cohort(design, seed) for seed in range(500, 500 + seeds)):
        table = pd.read_csv(folder / "gwas.tsv", sep="\t")
        table = table.assign(z=table.beta / table.standard_error) if without else table
        table["beta"] *= np.random.default_rng(0).choice(factors, len(table))
        table.drop(columns=list(without)).to_csv(folder / "given.tsv", sep="\t", index=False)
        outside = {"gwas": folder / "given.tsv", "ld_panel": [folder / "panel"] * panel}
        result = af.genetics.associate(people, **outside, relatedness="none")
        rows = result.to_pandas().dropna(subset="estimate")
        truth, (alone, error) = study.truth(rows.term), study.alone(rows.term)
        causal = np.count_nonzero(study.outside_beta, axis=1)
        signals = np.bincount(study.locus[[int(term[2:]) - 1 for term in rows.term]], minlength=len(causal))
        found.append(
            {
                "rows": len(rows),
                "rows beyond the causal variants": np.maximum(signals - causal, 0).sum(),
                "coverage": np.mean((rows.conf_low <= truth) & (truth <= rows.conf_high)),
                "coverage alone": np.mean(np.abs(alone - truth) <= 1.96 * error),
                "length": np.mean((rows.conf_high - rows.conf_low) / 3.92 / error),
                "pooled error": np.mean(((rows.estimate_pooled - truth) / error) ** 2),
                "score r²": result.scores.r_squared,
            }
        )
    return pd.DataFrame(found).mean().to_dict()


NO_PANEL, FEW_ROWS = partial(measure, "African", 4, False), partial(measure, "few rows", 60)
ONLY_Z = partial(NO_PANEL, ("beta", "standard_error", "effect_allele_frequency"))
WRONG_SIGNS = partial(measure, "African", 2, factors=(1,) * 9 + (-1,))

SWITCHES = [
    Switch("genetics.other_studies.panel._DRIFT", 0, NO_PANEL),
    Switch("genetics.other_studies.panel._CONTINENTAL", 0, ONLY_Z),
    Switch("genetics.other_studies.posterior._ROUNDS", 0, partial(measure, "polygenic", 3)),
    Switch("genetics.other_studies.posterior._MOST_SHRINKAGE", 0.0, NO_PANEL),
    Switch("genetics.other_studies.posterior._MOST_SHRINKAGE", 1.0, partial(measure, "strong", 6, False)),
    Switch("genetics.other_studies.posterior._MOST_CANCELLED", 1e9, WRONG_SIGNS),
    Switch("genetics.other_studies.signals._LEAST_MARGINAL", 0, WRONG_SIGNS),
    Switch("genetics.loci.scores._SLOPE_SD", 100, FEW_ROWS),
    Switch("genetics.other_studies.overlap._Z_THRESHOLD", np.inf, partial(measure, "overlap", 12)),
    Switch("genetics.genome.ld._SIZE_COST", 0.1, partial(measure, "African", 3)),
    Switch("genetics.genome.ld._Z_THRESHOLD", 0, NO_PANEL),
    Switch("evidence.transfer._PRIOR_COUNT", 1e-6, FEW_ROWS),
    Switch("evidence.transfer._DEFAULT", np.full(len(transfer._DEFAULT), 1 / len(transfer._DEFAULT)), FEW_ROWS),
]
