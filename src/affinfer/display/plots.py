"""Pictures of intervals. Users' names are drawn as they are, never as mathtext."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from affinfer.arrays import Indices, Mask, Vector
from affinfer.display.plotted import Intervals
from affinfer.display.text import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#8a939c"

_PALE = "#d3d8dd"
_WIDTH, _HEIGHT = 8.0, 4.2  # Inches.
_MOST_NAMED = 40
"""Up to this many terms each get a row and a name."""
_MOST_DRAWN = 1500
"""About the pixels across a plot. Any more intervals than this are merged with their neighbours."""
_MOST_LABELS = 7  # The terms that are named at each end of a long plot.
_ADJUSTMENTS = {"holm": "Holm", "bonferroni": "Bonferroni", "bh": "Benjamini-Hochberg"}


@dataclass(frozen=True)
class _Kind:
    """The intervals that share a colour and a line of the legend."""

    label: str
    colour: str
    members: Mask


def interval_plot(inference: Intervals, ax: Axes | None = None) -> Axes:
    """Draw the intervals in order of their estimates, coloured by significance before and after adjustment.

    Parameters
    ----------
    inference
        Its adjustment is used, or Holm's if it has none. With estimated constraints, the result from
        the data alone is drawn beside each interval. An intercept among other terms is left out,
        as are terms that are not identified.
    ax
        Where to draw. The default is a new pyplot figure.
    """
    adjusted = inference if inference.adjustment else inference.adjust("holm")
    name, raw = _ADJUSTMENTS.get(str(adjusted.adjustment), adjusted.adjustment), adjusted.unadjusted or inference
    after = adjusted.p_value < 1 - inference.level
    before = (raw.conf_low > raw.null_value) | (raw.conf_high < raw.null_value)
    known = inference.std_error == 0
    kinds = [
        _Kind("Not significant", GREY, ~before & ~after & ~known),
        _Kind(f"Significant before {name} only", BLUE, before & ~after & ~known),
        _Kind(f"Significant after {name}", ORANGE, after & ~known),
        _Kind("Known exactly", GREEN, known),
    ]
    shown = np.isfinite(inference.estimate)
    if len(shown) > 1 and inference.terms[0] == "Intercept":
        shown[0] = False
    ax, order = _ordered(inference, shown, kinds, "Estimate", "Terms", ax)
    if len(order) > _MOST_NAMED:
        _label_strongest(ax, inference, order, after)
    add_legend(ax)
    return ax


def effects_plot(individual: Intervals, recommendation: Sequence[str], average: float, ax: Axes | None = None) -> Axes:
    """Draw each person's treatment effect in order, coloured by recommendation, with the average effect."""
    advice = np.asarray(recommendation)
    kinds = [
        _Kind("Unclear", GREY, advice == "unclear"),
        _Kind("Clearly better with control", ORANGE, advice == "control"),
        _Kind("Clearly better with treatment", BLUE, advice == "treatment"),
    ]
    ax, order = _ordered(individual, np.isfinite(individual.estimate), kinds, "Treatment effect", "People", ax)
    rule = ax.axhline if len(order) > _MOST_NAMED else ax.axvline
    rule(average, color="black", linewidth=1, linestyle="--", label="Average effect", zorder=5)
    add_legend(ax)
    return ax


def png(draw: Callable[[Axes], object]) -> bytes:
    return pictures(draw, ["png"])[0]


def pictures(draw: Callable[[Axes], object], formats: Sequence[str]) -> list[bytes]:
    """Return what `draw` puts on new axes in each format, without touching pyplot or a screen."""
    from matplotlib import style

    files = [io.BytesIO() for _ in formats]
    # An SVG keeps its text editable, and is the same on every run.
    with style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "affinfer"}]), warnings.catch_warnings():
        # A script that the font lacks is drawn as boxes; the tables beside the picture have the name.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained", label="affinfer")
        ax = figure.add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
        draw(ax)
        for file, kind in zip(files, formats, strict=True):
            figure.savefig(file, format=kind, dpi=160, metadata={"Date": None} if kind == "svg" else None)
    return [file.getvalue() for file in files]


def set_height(ax: Axes, inches: float) -> None:
    """Resize the figure, unless it is the user's own."""
    if isinstance(ax.figure, Figure) and ax.figure.get_label() == "affinfer":
        ax.figure.set_figheight(inches)


def _ordered(
    inference: Intervals, shown: Mask, kinds: list[_Kind], quantity: str, units: str, ax: Axes | None
) -> tuple[Axes, Indices]:
    """Draw a few intervals as named rows or many as a curve, and return the positions in the order drawn."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(_WIDTH, _HEIGHT), layout="constrained")[1]
        ax.figure.set_label("affinfer")
    order = np.flatnonzero(shown)[np.argsort(inference.estimate[shown], kind="stable")]
    n, alone = len(order), inference.alone
    named = n <= _MOST_NAMED
    if named:
        set_height(ax, 1.6 + n * (0.24 if alone is None else 0.3))
    limits = _limits([inference] if alone is None else [inference, alone], order, named)
    ranks = np.arange(1.0, n + 1)
    width = 2.0 if named else float(np.clip(300 / n, 0.4, 2))
    dots: dict[str, Any] = {
        "linestyle": "none",
        "marker": "o",
        "markersize": 5 if named else max(2.2 * width, 1.6),
    }

    def draw(source: Intervals, chosen: Mask, shift: float, colour: str, label: str, **marks: Any) -> None:
        at, where = order[chosen], ranks[chosen] + shift
        low, high = (np.clip(ends[at], *limits) for ends in (source.conf_low, source.conf_high))
        places, ends = _segments(where, low, high, n)
        axes = slice(None, None, -1 if named else 1)
        ax.plot(*(places, ends)[axes], color=colour, linewidth=width, alpha=0.8 if named else 0.55, zorder=2)
        ax.plot(*(where, source.estimate[at])[axes], color=colour, label=label, **dots | marks)

    if alone is not None:
        marks = {
            "markerfacecolor": "white",
            "markeredgecolor": GREY,
            "markeredgewidth": min(width, 1),
            "zorder": 2.5,
        }
        draw(alone, np.isfinite(alone.estimate[order]), -0.3, _PALE, "These data alone", **marks)
    for kind in kinds:
        if count := kind.members[order].sum():
            draw(inference, kind.members[order], 0, kind.colour, f"{kind.label} ({count:,})", zorder=3)

    value_label = f"{quantity} with {100 * inference.level:g}% interval"
    (ax.axvline if named else ax.axhline)(inference.null_value, color="#333333", linewidth=0.8, zorder=2.8)
    ax.grid(axis="x" if named else "y", color="#eceff2")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if named:
        ax.set_yticks(ranks, [short(inference.terms[j]) for j in order], parse_math=False, usetex=False)
        ax.set(xlim=limits, ylim=(0.3, n + 0.6), xlabel=value_label)
    else:
        ax.set(xlim=(-0.015 * n, 1.02 * n), ylim=limits, ylabel=value_label)
        ax.set_xlabel(f"{units}, in order of estimate")
    return ax, order


def _limits(sources: list[Intervals], order: Indices, named: bool) -> tuple[float, float]:
    """Span the null value and the intervals. Among many, a few very long ones are cut, so as not to flatten all."""
    values = [np.array([sources[0].null_value]), sources[0].estimate[order]]
    for source in sources:
        for ends, share in ((source.conf_low[order], 0.01), (source.conf_high[order], 0.99)):
            finite = ends[np.isfinite(ends)]
            values.append(finite if named or not len(finite) else np.quantile(finite, [share]))
    low, high = (extreme(np.concatenate(values)) for extreme in (np.min, np.max))
    margin = (0.05 if named else 0.12) * ((high - low) or 1)
    return low - margin, high + margin


def _segments(where: Vector, low: Vector, high: Vector, n: int) -> tuple[Vector, Vector]:
    """Return all the intervals as one broken line, merging those that fall on the same pixel."""
    if n > _MOST_DRAWN and len(where):
        starts = np.flatnonzero(np.diff(where * _MOST_DRAWN // n, prepend=-1))
        where, low, high = where[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    return np.repeat(where, 3), np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()


def _label_strongest(ax: Axes, inference: Intervals, order: Indices, significant: Mask) -> None:
    """Name the most significant terms, in the two corners that an ordered curve leaves empty."""
    estimate, n = inference.estimate[order], len(order)
    for sign in (1, -1):
        ranks = np.flatnonzero(significant[order] & (sign * estimate > 0))
        ranks = ranks[np.argsort(inference.log10_p[order][ranks], kind="stable")[:_MOST_LABELS]]
        for row, rank in enumerate(np.sort(ranks)[::-sign]):
            ax.annotate(
                short(inference.terms[order[rank]]),
                (rank + 1, estimate[rank]),
                (
                    np.clip((ranks.min() if sign > 0 else ranks.max()) / n - sign * 0.06, 0.15, 0.85),
                    0.5 + sign * (0.47 - 0.042 * row),
                ),
                textcoords="axes fraction",
                horizontalalignment="right" if sign > 0 else "left",
                verticalalignment="center",
                fontsize=8,
                parse_math=False,
                usetex=False,
                zorder=6,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6},
                arrowprops={
                    "arrowstyle": "-",
                    "color": "#666666",
                    "linewidth": 0.4,
                    "relpos": (sign > 0, 0.5),
                },
            ).set_in_layout(False)


def add_legend(ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        columns = 3 if sum(map(len, labels)) < 60 and len(labels) != 4 else 2
        legend = ax.legend(
            handles[::-1],
            labels[::-1],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
        for handle in legend.get_lines():
            handle.set_markersize(5)


def short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= 34 else f"{name[:20]}…{name[-13:]}"
