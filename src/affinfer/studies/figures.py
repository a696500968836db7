"""The pictures that several studies share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from affinfer.arrays import Vector
from affinfer.studies.runner import Row


def where(table: Sequence[Row], **wanted: object) -> list[Row]:
    return [row for row in table if all(row[name] == value for name, value in wanted.items())]


def column(table: Sequence[Row], name: str) -> Vector:
    return np.array([row[name] for row in table], dtype=float)


def colours() -> list[str]:
    from affinfer.display.plots import BLUE, GREEN, GREY, ORANGE

    return [GREY, BLUE, ORANGE, GREEN]


def curves(ax: Any, table: Sequence[Row], x: str, y: str, formula: str | None = None) -> None:
    """Draw each method's results as points, on the line of its formula if there is one."""
    for method, colour in zip(dict.fromkeys(row["method"] for row in table), colours(), strict=False):
        rows = where(table, method=method)
        ax.plot(column(rows, x), column(rows, y), "o" if formula else "o-", color=colour, label=method)
        if formula:
            ax.plot(column(rows, x), column(rows, formula), color=colour, linewidth=1)


def normal_quantiles(ax: Any, values: Vector, colour: str, label: str | None = None) -> None:
    quantiles = ndtri((np.arange(len(values)) + 0.5) / len(values))
    ax.axline((0, 0), slope=1, color="black", linewidth=0.6)
    ax.plot(quantiles, np.sort(values), ".", color=colour, label=label)
    ax.set_xlabel("Normal quantile")


def coverage_bars(ax: Any, table: Sequence[Row], label: str) -> None:
    """Draw each row's coverage, two Monte Carlo errors either way, beside the nominal 95%."""
    places = np.arange(len(table))
    ax.axvline(0.95, color="black", linewidth=0.6)
    errors = 2 * column(table, "coverage_mc_error")
    ax.errorbar(column(table, "coverage"), places, xerr=errors, fmt="o", color=colours()[1])
    ax.set_yticks(places, [str(row[label]) for row in table])
    ax.set(xlabel="Coverage", ylim=(len(table) - 0.5, -0.5))
