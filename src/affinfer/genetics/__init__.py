"""What `affinfer associate`, `scan` and `constrain` do, as functions.

>>> cohort = af.genetics.load_cohort(bfile="target", pheno="traits.tsv", trait="hdl")  # doctest: +SKIP
>>> af.genetics.associate(cohort, gwas="hdl.tsv.gz").variant_effects().plot()  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from affinfer.genetics.association import associate
    from affinfer.genetics.auxiliary import TraitChoice
    from affinfer.genetics.cohort import Cohort, load_cohort
    from affinfer.genetics.constrain_reference import Pruning, constrain
    from affinfer.genetics.constrain_scores import constrain_from_scores
    from affinfer.genetics.formats.filters import Filters
    from affinfer.genetics.formats.genotypes import open_genotypes
    from affinfer.genetics.other_studies.alignment import OutsideStudy
    from affinfer.genetics.result import Association
    from affinfer.genetics.scan_result import Scan
    from affinfer.genetics.scanning import scan

__all__ = [
    "Association",
    "Cohort",
    "Filters",
    "OutsideStudy",
    "Pruning",
    "Scan",
    "TraitChoice",
    "associate",
    "constrain",
    "constrain_from_scores",
    "load_cohort",
    "open_genotypes",
    "scan",
]

# Names load on first use, so that each command imports only its own steps.
_HOMES = {
    "Association": "result",
    "Cohort": "cohort",
    "Filters": "formats.filters",
    "OutsideStudy": "other_studies.alignment",
    "Pruning": "constrain_reference",
    "Scan": "scan_result",
    "TraitChoice": "auxiliary",
    "associate": "association",
    "constrain": "constrain_reference",
    "constrain_from_scores": "constrain_scores",
    "load_cohort": "cohort",
    "open_genotypes": "formats.genotypes",
    "scan": "scanning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
