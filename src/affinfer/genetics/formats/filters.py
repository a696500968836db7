"""Leave out the variants that are too rare, too often missing or too poorly imputed to scan."""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Indices, Mask
from affinfer.errors import InputError, counted, listing
from affinfer.genetics.formats.calls import Tally
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.kernels.linalg import nonzero


@dataclass(frozen=True)
class Filters:
    """The thresholds that a variant must meet. The defaults are the usual ones for a scan."""

    maf: float = 0.01
    """The least frequency of the minor allele."""
    missing: float = 0.1
    """The largest share of missing calls."""
    info: float = 0.3
    """The least imputation quality: the file's own, or else the dosages' variance over that of true genotypes."""

    def __post_init__(self) -> None:
        for name, highest in (("maf", 0.5), ("missing", 1), ("info", 1)):
            if not 0 <= (value := getattr(self, name)) <= highest:
                raise InputError(f"The {name} filter must be between 0 and {highest}, not {value}.")


def with_frequencies(genotypes: Genotypes, tally: Tally | None = None) -> Genotypes:
    """Return the same view, with its variants' frequencies among its people."""
    frequency = (tally or genotypes.tally()).frequency
    return replace(genotypes, variants=genotypes.variants.with_frequency(frequency))


def filter_variants(genotypes: Genotypes, filters: Filters | None = None) -> tuple[Genotypes, tuple[str, ...]]:
    """Return the variants that vary and pass, with their frequencies, and a sentence on those that do not."""
    tally = genotypes.tally()
    kept, reasons = passing(genotypes, tally, filters or Filters())
    if not kept.any():
        raise InputError(
            f"No variant of {genotypes.path} is left: {'; '.join(reasons) or 'none was chosen'}. "
            "Choose other variants or people, or relax the filters."
        )
    note = f"Left out {counted(genotypes.m - int(kept.sum()), 'variant')} of {genotypes.m:,}: "
    notes = (note + "; ".join(reasons) + ".",) if reasons else ()
    return with_frequencies(genotypes, tally).select(variants=kept), notes


def well_called(variants: Genotypes, called: Indices, *, by_mean: bool = True) -> tuple[Mask, tuple[str, ...]]:
    """Return which variants can be fitted with their missing calls filled, and notes on those that miss many.

    A column that is mostly its own mean no longer has the variant's LD, on which joint and borrowed estimates rest.
    `by_mean` is false where the calls will be filled in some better way, which needs no note.
    """
    enough = 2 * called >= variants.n
    findings = {
        "No estimate, as under half of the people have a call (--keep those who do)": ~enough,
        f"Over {Filters.missing:.0%} of calls are filled with the mean, which moves effect to correlated variants": (
            by_mean & enough & (called < (1 - Filters.missing) * variants.n)
        ),
    }
    names = {finding: variants.variants.take(np.flatnonzero(which)).name for finding, which in findings.items()}
    return enough, tuple(
        f"{finding}: {counted(len(own), 'variant')} ({listing(own, 12)})." for finding, own in names.items() if len(own)
    )


def passing(genotypes: Genotypes, tally: Tally, filters: Filters) -> tuple[Mask, list[str]]:
    """Return which variants vary and pass, and a count of the others for each cause."""
    frequency, stated = tally.frequency, genotypes.variants.quality
    observed = np.where(tally.imputed, tally.variance / nonzero(tally.expected_variance), 1)
    slack = 1e-9  # A variant exactly at a threshold passes, whichever allele is counted.
    failures = {
        "without variation": tally.variance < 1e-12,
        f"with over {100 * filters.missing:g}% of calls missing": (
            genotypes.n - tally.called > filters.missing * genotypes.n + slack
        ),
        f"with a minor allele frequency under {filters.maf:g}": (
            np.minimum(frequency, 1 - frequency) < filters.maf - slack
        ),
        f"with an imputation quality under {filters.info:g}": (
            np.where(np.isnan(stated), observed, stated) < filters.info - 1e-6
        ),
    }
    kept, reasons = np.ones(genotypes.m, dtype=bool), []
    for reason, failed in failures.items():
        if count := np.count_nonzero(failed & kept):
            reasons.append(f"{count:,} {reason}")
        kept &= ~failed
    return kept, reasons
