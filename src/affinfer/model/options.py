"""The keywords of `af.fit` that do not describe the data, and the choice of a method."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from affinfer.arrays import Seed
from affinfer.choices import POLICIES, ROW_VARIANCES, VARIANCES
from affinfer.errors import InputError, check_choice, listing
from affinfer.estimators import METHOD_NAMES, METHODS, Method
from affinfer.family import FAMILIES
from affinfer.inputs.design import Design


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
    lags: int | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHOD_NAMES)
        check_choice("family", self.family, FAMILIES)
        check_choice("vcov", self.vcov, VARIANCES)
        check_choice("on_conflict", self.on_conflict, POLICIES)
        if self.lags is not None and not self.serial:
            raise InputError(f"lags has no meaning for vcov={self.vcov!r}. Give vcov='HAC', or leave it out.")
        if self.lags is not None and (
            isinstance(self.lags, bool) or not isinstance(self.lags, Integral) or self.lags < 0
        ):
            raise InputError(f"lags must be a whole number from 0 up, not {self.lags!r}.")
        if self.method != "auto" and (self.method, self.family) not in METHODS:
            others = listing(method for method, family in METHODS if family == self.family)
            raise InputError(f"method={self.method!r} has no form for family={self.family!r}. Choose from: {others}.")

    @property
    def serial(self) -> bool:
        return self.vcov not in ROW_VARIANCES

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        """Take the keywords that a user passed on, and refuse an unknown one by name."""
        for name in keywords:
            check_choice("A keyword", name, [option.name for option in fields(cls)])
        return cls(**keywords)

    def lookup(self, name: str, design: Design) -> Method:
        """Return the named method, having refused whatever it would otherwise ignore."""
        method = METHODS[name, self.family]
        if self.serial and not design.timed:
            raise InputError(f"vcov={self.vcov!r} is for rows in time, and has no meaning here. Choose another.")
        given = {
            "weights": design.weighted or design.trials,
            "clusters": design.rows.clustered and not design.timed,
            "offset": design.has_offset and not FAMILIES[self.family].linear,
            "absorbing fixed effects": bool(design.groupings),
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
                able = [n for (n, f), m in METHODS.items() if option in (*m.needs, *m.accepts) and f == self.family]
                able = able or [n for (n, _), m in METHODS.items() if option in (*m.needs, *m.accepts)]
                raise InputError(
                    f"{option} has no meaning for method={name!r}. Leave it out, or choose from: {listing(able)}."
                )
        return method
