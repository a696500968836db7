"""Estimates with their standard errors, tests and confidence intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from affinfer.arrays import Indices, Mask, Vector
from affinfer.display.summary import Summary, TextTable
from affinfer.display.text import format_number, format_p
from affinfer.errors import InputError, check_choice, import_extra
from affinfer.inference.multiplicity import ADJUSTMENTS, adjusted
from affinfer.kernels.tails import log_t_tail, t_quantile

ALTERNATIVES = ("two-sided", "greater", "less")

PROTECTED = "Protected: these hold whatever an independent study says."
POOLED = "Pooled with the other study, which assumes shared effects."

_ARRAYS = ("estimate", "std_error", "statistic", "log10_p", "conf_low", "conf_high")
_MOST_SHOWN = 60
"""A longer table is printed only in part."""


def tail_area(level: float, alternative: str) -> float:
    """Check both options, and return the chance that an interval may miss on each side that it bounds."""
    check_choice("alternative", alternative, ALTERNATIVES)
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / (2 if alternative == "two-sided" else 1)


def open_ended(low: Vector, high: Vector, alternative: str) -> tuple[Vector, Vector]:
    """Open the side that a one-sided interval does not bound."""
    unbounded = np.where(np.isnan(low), np.nan, np.inf)
    return -unbounded if alternative == "less" else low, unbounded if alternative == "greater" else high


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """An estimate, a test of `null_value` and a confidence interval for each of `terms`.

    A term that is not identified is NaN throughout. One that the constraints fix has a standard error
    of zero and no test.
    """

    terms: tuple[str, ...]
    estimate: Vector
    std_error: Vector
    statistic: Vector
    log10_p: Vector
    """The p-value's logarithm, which is accurate where `p_value` has underflowed to zero."""
    conf_low: Vector
    conf_high: Vector
    level: float = 0.95
    alternative: str = "two-sided"
    notes: tuple[str, ...] = ()
    alone: "Inference | None" = None
    """What the data say without the estimated constraints, where there are any."""
    adjustment: str | None = None
    unadjusted: "Inference | None" = None
    pooled: "Inference | None" = None
    """Where these intervals are protected from another study, the result that trusts it."""
    null_value: float = 0.0
    """What the p-values test: zero, unless the estimates were taken to another scale, as ratios are."""

    @classmethod
    def of(
        cls,
        terms: Sequence[str],
        estimate: Vector,
        std_error: Vector,
        df: ArrayLike,
        level: float = 0.95,
        alternative: str = "two-sided",
        notes: tuple[str, ...] = (),
    ) -> "Inference":
        """Return t intervals and tests; with infinite `df`, normal ones."""
        margin = t_quantile(1 - tail_area(level, alternative), df) * std_error
        statistic = estimate / np.where(std_error > 0, std_error, np.nan)
        log10_p = log_t_tail(statistic, df, alternative) / np.log(10)
        low, high = open_ended(estimate - margin, estimate + margin, alternative)
        return cls(tuple(terms), estimate, std_error, statistic, log10_p, low, high, level, alternative, notes)

    @property
    def p_value(self) -> Vector:
        return np.power(10.0, self.log10_p)

    @property
    def pooling_matters(self) -> bool:
        """Whether there is a pooled result that differs from this one, as it does not if the studies were dropped."""
        return self.pooled is not None and not np.array_equal(self.pooled.estimate, self.estimate, equal_nan=True)

    def __len__(self) -> int:
        return len(self.terms)

    def adjust(self, method: str = "holm") -> "Inference":
        """Return a copy whose p-values are adjusted by `"holm"`, `"bonferroni"` or `"bh"`. Intervals stay."""
        check_choice("The adjustment", method, ADJUSTMENTS)
        raw = self if self.unadjusted is None else self.unadjusted
        result = self.with_each_companion(lambda companion: companion.adjust(method))
        return replace(result, log10_p=adjusted(raw.log10_p, method), adjustment=method, unadjusted=raw)

    def with_each_companion(self, change: Callable[["Inference"], "Inference"]) -> "Inference":
        """Return a copy in which `alone` and `pooled` have been changed."""
        alone, pooled = (None if companion is None else change(companion) for companion in (self.alone, self.pooled))
        return replace(self, alone=alone, pooled=pooled)

    def take(self, positions: Indices) -> "Inference":
        """Return the terms at these positions."""
        parts: dict[str, Any] = {name: getattr(self, name)[positions] for name in _ARRAYS}
        for name in ("alone", "pooled", "unadjusted"):
            parts[name] = None if getattr(self, name) is None else getattr(self, name).take(positions)
        return replace(self, terms=tuple(self.terms[at] for at in np.arange(len(self))[positions]), **parts)

    def without(self, lost: Mask) -> "Inference":
        """Return a copy that is NaN wherever `lost` is true."""
        parts: dict[str, Any] = {name: np.where(lost, np.nan, getattr(self, name)) for name in _ARRAYS}
        return replace(self, **parts)

    def columns(self) -> dict[str, Any]:
        """Return the tidy columns by name."""
        names = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "log10_p")
        columns = {"term": list(self.terms)} | {name: getattr(self, name) for name in names}
        if self.alone is not None:
            columns |= {f"{name}_alone": getattr(self.alone, name) for name in ("estimate", "std_error", "p_value")}
        if self.pooled is not None:
            columns |= {f"{name}_pooled": getattr(self.pooled, name) for name in ("estimate", "std_error")}
        return columns

    def to_pandas(self) -> Any:
        """Return the tidy columns as a pandas frame."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def to_polars(self) -> Any:
        """Return the tidy columns as a Polars frame."""
        return import_extra("polars", "polars", "A Polars frame").DataFrame(self.columns())

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the intervals in order, marking those that are significant before and after Holm's correction."""
        from affinfer.display.plots import interval_plot

        return interval_plot(self, ax=ax, **options)

    def tables(self, most: int | None = _MOST_SHOWN) -> tuple[TextTable, ...]:
        """Return the printed form. Of more than `most` terms, it shows the twenty most significant."""
        shown, captions = self, []
        if most is not None and len(self) > most:
            shown = self.take(np.argsort(self.log10_p, kind="stable")[:20])
            captions.append(f"The {len(shown)} most significant of {len(self):,} terms.")
        if self.adjustment:
            captions.append(f"The p-values are adjusted ({self.adjustment}).")
        if shown.alone is None:
            return (shown._table(" ".join(captions)),)
        captions.insert(0, POOLED if shown.pooled is None else PROTECTED)
        pooled = (shown.pooled._table(POOLED),) if shown.pooled and self.pooling_matters else ()
        return shown._table(" ".join(captions)), shown.alone._table("From these data alone."), *pooled

    def _table(self, caption: str) -> TextTable:
        level = f"{100 * self.level:g}%"
        p_name = {"two-sided": "p", "greater": "p (> 0)", "less": "p (< 0)"}[self.alternative]
        rows = [
            [
                term,
                format_number(value),
                format_number(error),
                *map(format_number, ends),
                format_p(p) if error else "fixed",
            ]
            for term, value, error, p, *ends in zip(
                self.terms, self.estimate, self.std_error, self.log10_p, self.conf_low, self.conf_high, strict=True
            )
        ]
        return TextTable(("term", "estimate", "std error", f"{level} low", f"{level} high", p_name), rows, caption)

    def __repr__(self) -> str:
        return str(Summary("", notes=self.notes, tables=self.tables()))

    def _repr_html_(self) -> str:
        return Summary("", notes=self.notes, tables=self.tables())._repr_html_()
