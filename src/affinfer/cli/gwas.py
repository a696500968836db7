"""The flags that name other studies' summary statistics."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from affinfer.errors import InputError

if TYPE_CHECKING:
    from affinfer.genetics.other_studies.alignment import OutsideStudy


@dataclass(frozen=True)
class GwasFlags:
    """Each flag after `--gwas` is given once for all the GWAS files, or once for each."""

    gwas: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Another study's summary statistics. Repeatable.")
    ] = None
    ld_panel: Annotated[
        list[Path] | None,
        Option(metavar="PREFIX", help="Genotypes of people like that study's, in any format. The default is yours."),
    ] = None
    gwas_overlap: Annotated[
        list[int] | None, Option(metavar="M", help="How many of these people are in it. The default is an estimate.")
    ] = None
    gwas_n: Annotated[list[float] | None, Option(metavar="N", help="Its sample size, whatever the file says.")] = None
    gwas_columns: Annotated[
        list[str] | None, Option(metavar="PAIRS", help="Its names for columns, such as effect_allele=ALT,beta=b.")
    ] = None
    chain: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A chain file that lifts it to your genome build, or 'none'.")
    ] = None

    def studies(self, clumping: "ClumpFlags") -> "list[OutsideStudy]":
        from affinfer.genetics import OutsideStudy

        paths, thresholds = self.gwas or [], (clumping.clump_p, clumping.clump_r2, clumping.clump_kb)

        def for_each(flag: str, values: list[Any] | None) -> list[Any]:
            if values and len(values) not in (1, len(paths)):
                raise InputError(f"Give {flag} once for all the --gwas files, or once for each.")
            return ((values or [None]) * len(paths))[: len(paths)]

        chains = [None if str(path) == "none" else path for path in self.chain or ()]
        flags = {
            "gwas-overlap": self.gwas_overlap,
            "gwas-n": self.gwas_n,
            "gwas-columns": self.gwas_columns,
            "chain": chains,
        }
        each = zip(paths, *(for_each(f"--{flag}", values) for flag, values in flags.items()), strict=True)
        return [
            OutsideStudy(path, overlap, n, *thresholds, columns, chain) for path, overlap, n, columns, chain in each
        ]


@dataclass(frozen=True)
class ClumpFlags:
    clump_p: Annotated[float, Option(metavar="P", help="Without --extract: report the signals that reach this.")] = 5e-8
    clump_r2: Annotated[float, Option(metavar="R2", help="No two nearby rows have this squared correlation.")] = 0.5
    clump_kb: Annotated[float, Option(metavar="KB", help="The distance within which rows count as nearby.")] = 1000
