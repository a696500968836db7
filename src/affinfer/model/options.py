"""The keywords of `af.fit` that do not describe the data, and the choice of a method."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from affinfer.arrays import Seed
from affinfer.errors import InputError, check_choice, listing
from affinfer.estimators import METHODS, Method
from affinfer.evidence.knowledge import POLICIES
from affinfer.family import FAMILIES
from affinfer.inputs.design import Design
from affinfer.variance import KINDS

_METHOD_NAMES = ("auto", *dict.fromkeys(name for name, _ in METHODS))


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    family: str = "gaussian"
    vcov: str = "auto"
    design_cov: Any = None
    degree: int | None = None
    spectrum: tuple[float, float] | None = None
    on_conflict: str = "auto"
    unpenalised: Sequence[str | int] | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, _METHOD_NAMES)
        check_choice("family", self.family, FAMILIES)
        check_choice("vcov", self.vcov, KINDS)
        check_choice("on_conflict", self.on_conflict, POLICIES)
        if self.method != "auto" and (self.method, self.family) not in METHODS:
            others = listing(method for method, family in METHODS if family == self.family)
            raise InputError(f"method={self.method!r} has no form for family={self.family!r}. Choose from: {others}.")

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        """Take the keywords that a user passed on, and refuse an unknown one by name."""
        for name in keywords:
            check_choice("A keyword", name, [option.name for option in fields(cls)])
        return cls(**keywords)

    def lookup(self, name: str, design: Design) -> Method:
        """Return the named method, having refused whatever it would otherwise ignore."""
        method = METHODS[name, self.family]
        given = {
            "weights": design.weighted,
            "clusters": design.rows.clustered,
            "vcov": self.vcov not in ("auto", "classical", "saddlepoint"),
            "degree": self.degree is not None,
            "spectrum": self.spectrum is not None,
            "unpenalised": self.unpenalised is not None and len(self.unpenalised) > 0,
        }
        for option in method.needs:
            if getattr(self, option) is None:
                raise InputError(f"method={name!r} needs {option}. Give it, or choose another method.")
        for option, present in given.items():
            if present and option not in (*method.needs, *method.accepts):
                able = dict.fromkeys(n for (n, _), m in METHODS.items() if option in (*m.needs, *m.accepts))
                raise InputError(
                    f"{option} has no meaning for method={name!r}. Leave it out, or choose from: {listing(able)}."
                )
        return method
