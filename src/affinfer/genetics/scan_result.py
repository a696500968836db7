"""The result of `scan`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtri

from affinfer.arrays import Indices, Vector
from affinfer.display.summary import Summary, TextTable
from affinfer.display.text import format_number, format_p
from affinfer.errors import InputError, counted
from affinfer.files import PathLike, refuse_other_kind, replacing
from affinfer.genetics.formats import gwas_ssf
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.genome.ld import NEAR

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GENOME_WIDE = 5e-8
"""The customary threshold of significance: 0.05 over a million independent tests."""

_SHOWN = 10
"""The lead variants that a summary lists."""


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """Every variant's test for one trait. Print it for a summary. A variant that has no test has NaN."""

    trait: str
    variants: Variants
    beta: Vector
    """For each copy of the effect allele. A disease's are log odds."""
    std_error: Vector
    log10_p: Vector
    frequency: Vector
    n: Indices
    log_odds: bool
    facts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]
    gain: float = 1.0
    """For a quantity, the factor by which a score raised the effective sample size."""

    @property
    def p_value(self) -> Vector:
        return np.asarray(10.0**self.log10_p)

    @cached_property
    def inflation(self) -> float:
        """Genomic control's λ: the median χ² over its value under no effect. Real effects raise it too."""
        known = self.p_value[~np.isnan(self.log10_p)]
        return float(chdtri(1, np.median(known)) / chdtri(1, 0.5)) if len(known) else np.nan

    def columns(self) -> dict[str, Any]:
        """Return the columns of GWAS-SSF."""
        numbers = {"beta": self.beta, "standard_error": self.std_error, "effect_allele_frequency": self.frequency}
        rest = {"p_value": self.p_value, "rsid": self.variants.id, "n": self.n}
        odds = {"odds_ratio": np.exp(np.minimum(self.beta, 80))} if self.log_odds else {}
        effective = {"n_eff": np.rint(self.gain * self.n).astype(np.intp)} if self.gain > 1 else {}
        return gwas_ssf.variant_columns(self.variants) | numbers | rest | odds | effective

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.columns())

    def write(self, path: PathLike) -> list[Path]:
        """Write GWAS-SSF, gzipped if the name ends in `.gz`, and the two plots beside it. Return their paths."""
        from affinfer.display.plots import png

        paths = replaceable(path)
        with replacing(paths) as (table, manhattan, qq):
            gwas_ssf.write_gwas_ssf(
                table, self.columns(), self.log10_p, compressed=paths[0].suffix.lower() in (".gz", ".bgz")
            )
            manhattan.write_bytes(png(self.manhattan_plot))
            qq.write_bytes(png(self.qq_plot))
        return paths

    def manhattan_plot(self, ax: "Axes | None" = None) -> "Axes":
        from affinfer.display.scan_plots import manhattan_plot

        named = {self.variants.chromosome[own[0]]: own for own in self.variants.by_chromosome().values()}
        return manhattan_plot(named, self.variants.position, self.log10_p, GENOME_WIDE, ax)

    def qq_plot(self, ax: "Axes | None" = None) -> "Axes":
        from affinfer.display.scan_plots import qq_plot

        return qq_plot(self.log10_p, self.inflation, ax)

    def leads(self, p_threshold: float = GENOME_WIDE) -> Indices:
        """Return the variants that pass, and have no stronger one within 500 kb. The strongest comes first."""
        leads = []
        for own in self.variants.by_chromosome().values():
            left = own[self.log10_p[own] < np.log10(p_threshold)]
            while len(left):
                leads.append(lead := left[self.log10_p[left].argmin()])
                left = left[np.abs(self.variants.position[left] - self.variants.position[lead]) > NEAR]
        return np.array(sorted(leads, key=self.log10_p.__getitem__), dtype=np.intp)

    def summary(self) -> Summary:
        """Return what was done, and the strongest loci."""
        leads, tested, variants = self.leads(), int(np.sum(~np.isnan(self.log10_p))), self.variants
        hits = counted(int(np.sum(self.p_value < GENOME_WIDE)), "variant")
        facts = (
            ("Variants", f"{tested:,} tested of {len(variants):,}"),
            *self.facts,
            ("Inflation", f"λ = {self.inflation:.2f}"),
            (
                "Significant",
                f"{hits} at p < {GENOME_WIDE:g}" + f", with {counted(len(leads), 'lead variant')}" * bool(len(leads)),
            ),
        )
        header = ("variant", "chromosome", "position", "effect allele", "log odds" if self.log_odds else "beta")
        rows = [
            (
                *(variants.name[j], variants.chromosome[j], str(variants.position[j]), variants.effect_allele[j]),
                *(format_number(self.beta[j]), format_number(self.std_error[j]), format_p(self.log10_p[j])),
            )
            for j in leads[:_SHOWN]
        ]
        summary = Summary(f"Scan of {self.trait}", facts, self.notes)
        return replace(summary, tables=(TextTable((*header, "std error", "p"), rows),)) if rows else summary

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def replaceable(path: PathLike) -> list[Path]:
    """Return the paths of a scan's table and plots, having refused to write over any other kind of file."""
    table = Path(path)
    if table.is_dir():
        raise InputError(f"A scan is written to a file, but {table} is a folder. Give a name such as scan.tsv.")
    stem = re.sub(r"(?i)(\.tsv|\.txt)?(\.b?gz)?$", "", table.name)
    refuse_other_kind(
        table, f"{gwas_ssf.START}\tbeta\tstandard_error\teffect_allele_frequency\tp_value\trsid\tn", "a scan"
    )
    return [table, *(table.with_name(f"{stem}.{plot}.png") for plot in ("manhattan", "qq"))]
