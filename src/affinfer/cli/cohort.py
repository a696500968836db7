"""The flags that name a cohort's files."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from affinfer.cli.options import choice, split_names
from affinfer.errors import InputError, listing

if TYPE_CHECKING:
    from affinfer.genetics.cohort import Cohort
    from affinfer.genetics.formats.filters import Filters
    from affinfer.genetics.formats.genotypes import Genotypes

FamilyOption = Annotated[
    str, choice("--family", ("auto", "gaussian", "binomial"), "For case/control, auto is binomial")
]
ScoresOption = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A published score for this trait or a related one. Repeatable.")
]


@dataclass(frozen=True)
class GenotypeFlags:
    bfile: Annotated[
        list[Path] | None,
        Option(metavar="PREFIX", help="Genotypes in .bed, .bim and .fam files. For several, repeat it or use 'chr*'."),
    ] = None
    pfile: Annotated[
        list[Path] | None, Option(metavar="PREFIX", help="Genotypes in .pgen, .pvar and .psam files, likewise.")
    ] = None
    vcf: Annotated[list[Path] | None, Option(metavar="FILE", help="Genotypes in a VCF or BCF file, likewise.")] = None
    bgen: Annotated[list[Path] | None, Option(metavar="FILE", help="Genotypes in a BGEN file, likewise.")] = None
    sample: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The .sample file of all the BGEN files, or of each.")
    ] = None
    keep: Annotated[Path | None, Option(metavar="FILE", help="The people to use.")] = None
    extract: Annotated[
        Path | None, Option(metavar="FILE", help="The variants to scan or fit. Kinship still comes from them all.")
    ] = None

    def open(self) -> "Genotypes":
        """Return the chosen people and variants."""
        from affinfer.genetics.formats.genotypes import open_genotypes

        genotypes = open_genotypes(**{name: value for name, value in asdict(self).items() if name != "extract"})
        return genotypes if self.extract is None else genotypes.extract(self.extract)[0]


@dataclass(frozen=True)
class SampleFlags:
    pheno: Annotated[Path | None, Option(metavar="FILE", help="FID, IID and a column for each trait.")] = None
    pheno_name: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="The outcome's column. Several share the work of one run.")
    ] = None
    covar: Annotated[Path | None, Option(metavar="FILE", help="FID, IID and a column for each covariate.")] = None
    covar_name: Annotated[str | None, Option(metavar="A,B,...", help="The covariates to use, if not all.")] = None
    relatedness: Annotated[
        str,
        choice(
            "--relatedness",
            ("auto", "kinship", "families", "none"),
            "Allow for relatives and ancestry where they show, always, without distant kin, or never",
        ),
    ] = "auto"

    @property
    def traits(self) -> list[str]:
        if self.pheno is None:
            raise InputError("Give the outcome with --pheno FILE and --pheno-name TRAIT.")
        from affinfer.genetics.formats.phenotypes import column_headings

        if not split_names(",".join(self.pheno_name or ())):
            has = listing(column_headings(self.pheno), 12)
            raise InputError(f"Give the outcome with --pheno-name TRAIT. {self.pheno} has {has}.")
        given = self.pheno_name or []
        whole = column_headings(self.pheno) if "," in "".join(given) else []  # A column's own name may hold a comma.
        return list(dict.fromkeys(name for text in given for name in ([text] if text in whole else split_names(text))))

    def outputs(self, out: Path, one_of_several: Path) -> list[Path]:
        """Return where each trait's results go: `out`, if it has a place for the trait's name or there is only one."""
        from affinfer.genetics.sources import PLACEHOLDER, file_name, named_for

        names = [file_name(trait) for trait in self.traits]
        if len({name.lower() for name in names}) < len(names):
            raise InputError(f"The traits {listing(self.traits)} would share a file's name. Run them one at a time.")
        return [
            named_for(name, out if len(names) == 1 or PLACEHOLDER in str(out) else one_of_several) for name in names
        ]

    def load(self, genotypes: GenotypeFlags, weights: str | None = None, clusters: str | None = None) -> "list[Cohort]":
        from affinfer.genetics.cohort import load_cohort

        return load_cohort(
            **asdict(genotypes),
            pheno=self.pheno,
            trait=self.traits,
            covar=self.covar,
            covar_names=split_names(self.covar_name),
            weights=weights,
            clusters=clusters,
        )


@dataclass(frozen=True)
class FilterFlags:
    maf: Annotated[
        float | None,
        Option(metavar="F", help="The least minor allele frequency: 0.01 if affinfer chooses the variants, else 0."),
    ] = None
    geno: Annotated[
        float | None, Option(metavar="F", help="The largest share of missing calls: likewise 0.1, else 1.")
    ] = None
    info: Annotated[float | None, Option(metavar="F", help="The least imputation quality: likewise 0.3, else 0.")] = (
        None
    )

    def filters(self, *, choosing: bool) -> "Filters | None":
        """Where affinfer is `choosing` the variants, the defaults apply too; elsewhere only those that were given."""
        from affinfer.genetics.formats.filters import Filters

        given = {"maf": self.maf, "missing": self.geno, "info": self.info}
        asked = {name: value for name, value in given.items() if value is not None}
        return replace(Filters() if choosing else Filters(maf=0, missing=1, info=0), **asked) if asked else None


def refuse_unused(flags: object, why: str) -> None:
    """Refuse a group of flags that differ from their defaults where they would have no effect."""
    defaults = vars(type(flags)())
    if given := [f"--{name.replace('_', '-')}" for name, value in vars(flags).items() if value != defaults[name]]:
        raise InputError(f"{given[0]} has no meaning {why}. Leave it out.")
