"""The Manhattan and QQ plots of a genome-wide scan."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from scipy.special import betaincinv

from affinfer.arrays import Indices, Vector
from affinfer.display.plots import BLUE, GREY, ORANGE, set_height, short

_PIXELS = 1200
_HEIGHT_LABEL = "−log₁₀ p"


def manhattan_plot(
    chromosomes: Mapping[str, Indices], position: Indices, log10_p: Vector, threshold: float, ax: Axes | None
) -> Axes:
    """Variants without positions are drawn in the file's order."""
    ax = _or_new(ax)
    place, shade, middles, start = np.zeros(len(position)), np.zeros(len(position), dtype=bool), [], 0.0
    position = position if position.any() else np.arange(len(position))
    gap = 0.008 * sum(np.ptp(position[own]) + 1 for own in chromosomes.values())
    for number, own in enumerate(chromosomes.values()):
        place[own], shade[own] = start + position[own] - position[own].min(), number % 2
        middles.append(start + np.ptp(position[own]) / 2)
        start += np.ptp(position[own]) + gap
    shown = _distinct(place, -log10_p)
    hit = log10_p[shown] < np.log10(threshold)
    for colour, own in ((BLUE, shown[~hit & ~shade[shown]]), (GREY, shown[~hit & shade[shown]]), (ORANGE, shown[hit])):
        ax.plot(place[own], -log10_p[own], "o", markersize=2.5, markeredgewidth=0, color=colour)  # Faster than scatter.
    ax.axhline(-np.log10(threshold), color=ORANGE, linewidth=0.8, linestyle="--")
    named = [0]
    for number, middle in enumerate(middles):  # Crowded labels are left out.
        named += [number] * bool(middle - middles[named[-1]] > 0.028 * start)
    labels = [short(name) for name in chromosomes]
    ax.set_xticks([middles[k] for k in named], [labels[k] for k in named], parse_math=False, fontsize=8)
    ax.set(xlabel="Chromosome", ylabel=_HEIGHT_LABEL, xlim=(-gap, start), ylim=(0, None))
    return ax


def qq_plot(log10_p: Vector, inflation: float, ax: Axes | None) -> Axes:
    ax = _or_new(ax)
    observed = -np.sort(log10_p[~np.isnan(log10_p)])
    count = len(observed)
    expected = -np.log10((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.geomspace(1, max(count, 1), 200).round())
    band = (-np.log10(betaincinv(ranks, count + 1 - ranks, tail)) for tail in (0.025, 0.975))
    label = "95% of independent null variants"
    ax.fill_between(-np.log10((ranks - 0.5) / max(count, 1)), *band, color="#dfe3e7", linewidth=0, label=label)
    ax.axline((0, 0), slope=1, color="#333333", linewidth=0.8)
    shown = _distinct(expected, observed)
    ax.scatter(expected[shown], observed[shown], s=8, c=BLUE, linewidths=0, label=f"Variants (λ = {inflation:.2f})")
    ax.set(xlabel=f"Expected {_HEIGHT_LABEL}", ylabel=f"Observed {_HEIGHT_LABEL}", xlim=(0, None), ylim=(0, None))
    ax.legend(loc="upper left", frameon=False)
    set_height(ax, 6)
    return ax


def _or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(8, 4.2), layout="constrained").add_subplot()


def _distinct(x: Vector, y: Vector) -> Indices:
    """Return one point for each pixel that has any, so that millions draw as fast as thousands."""
    known = np.flatnonzero(np.isfinite(y))
    column, row = (np.rint(v * _PIXELS / (v.max(initial=0) or 1)).astype(np.intp) for v in (x[known], y[known]))
    owner = np.full((_PIXELS + 1, _PIXELS + 1), -1)
    owner[column, row] = known
    return owner[owner >= 0]
