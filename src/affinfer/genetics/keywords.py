"""The genetic analyses' errors name the command line's flags. In Python they also say which keywords those are."""

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from affinfer.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

_PLAIN = "bfile pfile vcf bgen sample pheno covar keep extract weights gwas ld-panel score relatedness family auxiliary"
_KEYWORDS = {f"--{flag}": flag.replace("-", "_") + "=" for flag in _PLAIN.split()} | {
    "--covar-name": "covar_names=",
    "--gwas-columns": "OutsideStudy(columns=)",
    "--gwas-n": "OutsideStudy(n=)",
    "--gwas-overlap": "OutsideStudy(overlap=)",
    "--chain": "OutsideStudy(chain=)",
    "--clump-p": "OutsideStudy(p_threshold=)",
    "--geno": "Filters(missing=)",
    "--p-threshold": "Pruning(p_threshold=)",
    "--prune-r2": "Pruning(r2=)",
    "--min-heritability": "TraitChoice(min_heritability=)",
}


def naming_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Add a note to each refusal that names a flag. A traceback shows it, and the command line does not."""

    @wraps(function)
    def noted(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except InputError as error:
            flags = [flag for flag in dict.fromkeys(re.findall(r"--[\w-]+", str(error))) if flag in _KEYWORDS]
            if flags and not getattr(error, "__notes__", None):
                error.add_note(f"In Python, {', '.join(f'{flag} is {_KEYWORDS[flag]}' for flag in flags)}")
            raise

    return noted
