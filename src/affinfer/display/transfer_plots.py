"""Pictures of a cohort's effects beside another study's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from affinfer.arrays import Indices, Mask, Vector
from affinfer.display.plots import BLUE, GREEN, GREY, ORANGE, add_legend, set_height, short
from affinfer.display.plotted import Intervals

_MOST_WITH_BARS, _MOST_LABELS = 60, 8  # The most points that get error bars, and names, without crowding.


def scatter_plot(
    effects: Intervals, theirs: Vector, differs: Mask, slope: float, study: str, units: str, ax: Axes
) -> None:
    """Draw the cohort's estimates against a study's, each for the allele that raises the trait in the study."""
    known = ~np.isnan(effects.estimate + theirs)
    sign, n = np.where(theirs < 0, -1, 1), int(known.sum())
    x, y = sign * theirs, sign * effects.estimate
    if n <= _MOST_WITH_BARS:
        ax.vlines(x[known], (sign * effects.conf_low)[known], (sign * effects.conf_high)[known], GREY, linewidth=0.8)
    size, alpha = float(np.clip(1500 / max(n, 1) ** 0.85, 5, 36)), float(np.clip(15 / max(n, 1) ** 0.5, 0.35, 1))
    for chosen, colour, label in ((~differs, BLUE, "No clear difference"), (differs, ORANGE, "Differs after Holm")):
        if count := int(np.sum(known & chosen)):
            marks: dict[str, Any] = {"s": size, "alpha": alpha} if colour == BLUE else {"s": max(size, 20)}
            ax.scatter(
                x[known & chosen],
                y[known & chosen],
                c=colour,
                linewidths=0,
                label=f"{label} ({count:,})",
                zorder=3,
                **marks,
            )
    ax.axhline(0, color="#333333", linewidth=0.8)
    limit = 1.08 * float(np.max(x[known], initial=0)) or 1.0
    ax.plot([0, limit], [0, limit], color=GREY, linewidth=1, linestyle="--", label="Equal effects")
    if np.isfinite(slope):
        ax.plot([0, limit], [0, slope * limit], color="black", linewidth=1.2, label=f"Fitted slope {slope:.2f}")
    named = np.flatnonzero(known & (differs | (n <= _MOST_LABELS)))
    labelled: list[int] = []
    for j in named[np.argsort(-np.abs(y - x)[named])]:
        apart = (np.abs(x[labelled] - x[j]) > 0.1 * limit) | (np.abs(y[labelled] - y[j]) > 0.05 * np.ptp(ax.get_ylim()))
        if apart.all() and len(labelled) < _MOST_LABELS:
            labelled.append(j)
            name = short(effects.terms[j])
            ax.annotate(name, (x[j], y[j]), (5, 3), textcoords="offset points", fontsize=8, parse_math=False)
    ax.set_xlim(0, limit)
    ax.set_xlabel(f"Effect in {short(study)}, for its raising allele", parse_math=False)
    ax.set_ylabel(f"Effect in this cohort\n({short(units)} for each copy)", parse_math=False)
    add_legend(ax)


def forest_plot(effects: Intervals, rows: Indices, labels: Sequence[str], units: str, ax: Axes) -> None:
    """Draw these rows' intervals from the top down: from the cohort alone, protected and pooled."""
    kinds = [("Cohort alone", effects.alone, GREY), ("Protected", effects, BLUE), ("Pooled", effects.pooled, GREEN)]
    if effects.pooled is None:
        kinds = [kinds[0], ("Pooled", effects, GREEN)]
    set_height(ax, 1.4 + 0.36 * len(rows))
    places = -np.arange(len(rows))
    for shift, (label, source, colour) in reversed(list(zip((0.24, 0, -0.24), kinds, strict=False))):
        assert source is not None
        ax.hlines(places + shift, source.conf_low[rows], source.conf_high[rows], colour, linewidth=1.8)
        ax.plot(source.estimate[rows], places + shift, "o", color=colour, markersize=4, label=label)
    for place in places[1::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="#f4f6f8", zorder=0)
    ax.axvline(0, color="#333333", linewidth=0.8)
    ax.set_yticks(places, labels, parse_math=False, fontsize=9)
    ax.set_ylim(min(0.5 - len(rows), -0.5), 0.5)
    interval = f"{100 * effects.level:g}% interval"
    ax.set_xlabel(f"Effect of one copy of the allele shown, in {short(units)}, with {interval}", parse_math=False)
    add_legend(ax)
