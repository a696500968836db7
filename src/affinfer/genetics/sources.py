"""The other studies that an analysis was given."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from affinfer.errors import InputError
from affinfer.files import PathLike
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.other_studies.alignment import OutsideStudy

T = TypeVar("T")

PLACEHOLDER = "{trait}"
"""In a file's name, it stands for each trait's."""


@dataclass(frozen=True)
class Sources:
    studies: list[OutsideStudy]
    panels: list[Genotypes | PathLike]
    scores: list[PathLike]

    @classmethod
    def of(cls, gwas: Any, ld_panel: Any, score: Any) -> "Sources":
        """Each may be none, one or several."""
        studies = [each if isinstance(each, OutsideStudy) else OutsideStudy(each) for each in listed(gwas)]
        panels = listed(ld_panel)
        if len(panels) > len(studies) or 1 < len(panels) < len(studies):
            raise InputError("--ld-panel is the LD of a --gwas. Give one for all the GWAS files, or one for each.")
        return cls(studies, panels, listed(score))

    def __bool__(self) -> bool:
        return bool(self.studies or self.scores)

    def for_trait(self, trait: str) -> "Sources":
        studies = [replace(study, path=named_for(trait, study.path)) for study in self.studies]
        return Sources(studies, self.panels, [named_for(trait, path) for path in self.scores])


def listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def file_name(trait: str) -> str:
    """Return a trait's name as it stands in those of files."""
    return re.sub(r"[^\w.+-]|^\.", "_", trait)


def named_for(trait: str, path: T) -> T | Path:
    named = isinstance(path, str | Path) and PLACEHOLDER in str(path)
    return Path(str(path).replace(PLACEHOLDER, file_name(trait))) if named else path
