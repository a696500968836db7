"""One effect and one z-score for each row of a GWAS, from those of its columns that agree with each other."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from scipy import special

from affinfer.arrays import Mask, Vector
from affinfer.errors import counted
from affinfer.inputs.tables_values import Grid

_ENOUGH = 5
"""The fewest rows on whose evidence a column is reinterpreted or ignored."""
_APART = 0.15
"""Two sets of z-scores conflict if the median absolute logarithm of their ratio exceeds this."""
_TWO_DIGITS = 0.01
"""The error in z that rounding a p-value to two digits may cause, roughly."""
_MOST_CONTROL = 3**0.5
"""Genomic control often weakens the p-values alone. It divides z by √λ, and a published λ is seldom near 3."""
_FLOORS = np.log10([1e-300, 1e-308, 2.2e-308, 2.2e-16, 5e-324])
"""The smallest p-values that common programs write, as logarithms. A p-value at one of them is only a bound."""


@dataclass(frozen=True)
class Tests:
    effect: Vector
    std_error: Vector
    rounding: float
    """The most by which the file's decimals may have moved a standard error."""
    z: Vector
    floored: Mask
    """Where the p-value was too small to be written, so that z is only a bound."""
    odds_ratios: bool
    notes: list[str]


def reconcile(grid: Grid, values: dict[str, Vector], named: Collection[str]) -> Tests:
    """Check effect / standard error against the stated z or p-value, and correct the column that is at fault.

    `values` are the grid's columns as numbers. A column that the user `named` is never overruled.
    """
    beta, odds, error, stated, p = (values[name] for name in ("beta", "odds_ratio", "standard_error", "z", "p_value"))
    for name, wrong, remedy in (
        ("odds_ratio", odds < 0, "If the column holds log odds, name it with --gwas-columns beta=NAME."),
        ("standard_error", error < 0, "Name the right column with --gwas-columns standard_error=NAME."),
        ("p_value", (p < 0) | (p > 1), "If the column holds −log10 p, name it with --gwas-columns minus_log10_p=NAME."),
    ):
        for row in np.flatnonzero(wrong)[:1]:
            raise grid.refusal(row, f" has {values[name][row]:g} as its {name.replace('_', ' ')}. {remedy}")
    notes, odds_ratios = [], bool(np.isfinite(odds).any())
    with np.errstate(all="ignore"):
        effect, error = np.where(np.isnan(beta), np.log(odds), beta), np.where(error > 0, error, np.nan)
        from_p, floored = _from_p_values(grid, p, values["minus_log10_p"], effect)
        reported = np.where(floored | np.isnan(from_p), np.abs(stated), from_p)

        def misfit(z: Vector) -> float:
            """Return the median |log ratio| of z to the reported one. Those near 0 would show only rounding."""
            ratios = np.log(np.abs(z) / reported)[np.isfinite(z * reported) & (reported > 0.5)]
            return float(np.median(np.abs(ratios))) if len(ratios) >= _ENOUGH else np.nan

        known = beta[np.isfinite(beta)]
        if "beta" not in named and len(known) >= _ENOUGH and known.min() > 0:
            as_odds, as_beta = misfit(np.log(beta) / error), misfit(beta / error)
            if as_odds < as_beta or (np.isnan(as_beta) and _like_odds(beta, reported, values["frequency"])):
                effect, odds_ratios = np.log(beta), True
                notes.append("Its betas are all positive and behave as odds ratios, so they were read as those.")
        # Where effects and errors have few decimals, as in 0.014 and 0.003, the test shows z more exactly.
        written, rounding = np.where(np.isnan(beta), odds, beta), _rounding(error)
        effect_rounding = _rounding(written) / np.where(effect == written, 1, written)
        low, high = ((np.abs(effect) + side * effect_rounding) / (error - side * rounding) for side in (-1, 1))
        sharper = (low <= reported) & (reported <= high) & (np.abs(np.abs(effect / error) - reported) > _TWO_DIGITS)
        z = np.where(sharper, np.sign(effect) * reported, effect / error)
        if "standard_error" not in named and odds_ratios and 3 * misfit(z * np.exp(effect)) < misfit(z) > _APART / 10:
            error, z = error / np.exp(effect), effect / error * np.exp(effect)
            notes.append("Its tests show that its standard errors are of the odds ratios, not of their logarithms.")
        if "standard_error" not in named and misfit(z) > _APART:
            scale = np.nanmedian((np.abs(z) / reported)[reported > 0.5])
            if misfit(z / scale) < _APART and not misfit(stated) > _APART and not 1 < scale < _MOST_CONTROL:
                error, z, rounding = error * scale, z / scale, rounding * scale
                notes.append(f"Its standard errors were multiplied by {scale:.3g}, to agree with its tests.")
            else:
                z = effect / error
                notes.append(
                    "Its p-values or z-scores do not follow from its effects and standard errors, and were not used."
                )
        if flipped := int(np.sum(stated * effect < 0)):
            notes.append(f"Its z-scores contradict its effects in {counted(flipped, 'row')}. The effects were used.")
        stated = np.where(stated * effect < 0, -stated, stated)
        floored &= ~np.isfinite(z) & np.isnan(stated)
        z = np.where(np.isfinite(z), z, np.where(np.isnan(stated), np.sign(effect) * from_p, stated))
        error = np.where(np.isnan(error) & (np.abs(z) > 0.5) & (effect != 0) & ~floored, effect / z, error)
    return Tests(effect, error, rounding, z, floored, odds_ratios, notes)


def _rounding(column: Vector) -> float:
    """Return half a unit of the last decimal, if there are at most five."""
    known = column[np.isfinite(column)]
    return next((0.5 / 10**k for k in range(1, 6) if np.allclose(known, known.round(k), rtol=1e-12, atol=0)), 0.0)


def _like_odds(beta: Vector, z: Vector, frequency: Vector) -> bool:
    """Whether positive "betas" are odds ratios: near 1, and further from 1, not from 0, as |z| grows."""
    if not 0.8 < np.nanmedian(beta) < 1.25:
        return False
    if (tested := np.isfinite(beta * z)).sum() < _ENOUGH:
        return bool(np.nanmin(beta) < 1 < np.nanmax(beta))
    sd = np.sqrt(np.nan_to_num(frequency * (1 - frequency), nan=0.25))
    ranks = np.array([z, np.abs(np.log(beta)) * sd, beta * sd])[:, tested].argsort().argsort()
    return bool(np.nanmin(beta) >= 1 or ranks[0] @ ranks[1] >= ranks[0] @ ranks[2])


def _from_p_values(grid: Grid, p: Vector, minus_log10_p: Vector, effect: Vector) -> tuple[Vector, Mask]:
    """Return |z|, and where it is only a bound: at p = 0, or at a smallest p that is a floor."""
    log10_p = np.where(np.isnan(minus_log10_p), np.log10(p), -np.abs(minus_log10_p))
    tiny = np.flatnonzero((p < 1e-300) & np.isnan(minus_log10_p))
    for row, text in zip(tiny, pc.take(grid["p_value"], tiny).to_pylist(), strict=True):  # 1e-400 is 0 as a float.
        mantissa, _, exponent = text.lower().replace(",", ".").replace("−", "-").partition("e-")
        log10_p[row] = np.log10(float(mantissa)) - float(exponent) if exponent else log10_p[row]
    least = np.min(log10_p, initial=0, where=np.isfinite(log10_p))
    floored, shared = np.isneginf(log10_p), log10_p == least
    if np.abs(least - _FLOORS).min() < 0.01 or (least < -15 and len(np.unique(np.abs(effect[shared]))) > 2):
        floored |= shared
    # A p-value of 0 is below the smallest that the file shows, and at least below what four decimals can show.
    log10_p = np.where(floored, np.clip(least, _FLOORS[0], np.log10(5e-5)), log10_p)
    return -special.ndtri_exp(np.log(10) * log10_p - np.log(2)), floored
