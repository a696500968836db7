"""One class for each kind of variance, and the choice among them."""

from affinfer.errors import InputError
from affinfer.estimators.base import Noise
from affinfer.rows import Rows
from affinfer.variance.base import Classical, Variance
from affinfer.variance.robust import LEVERAGE_POWER, Cautious, Sandwich
from affinfer.variance.tails import Saddlepoint

KINDS = ("auto", "classical", "saddlepoint", *LEVERAGE_POWER)

_WITH_CLUSTERS = {"auto": "HC2", "saddlepoint": "HC2", "classical": "HC1"}
"""Clusters always make the variance robust. `"classical"` then means Stata's default."""


def estimate_variance(noise: Noise, rows: Rows, kind: str) -> Variance:
    has_residuals = noise.influence is not None and (rows.n > noise.n_fitted or noise.working)
    if not rows.clustered and kind not in LEVERAGE_POWER:
        if noise.working:
            return Sandwich(noise, rows, "HC0")
        if kind == "classical" or not has_residuals:
            return Classical(noise.scale, noise.df)
        if kind == "saddlepoint":
            return Classical(noise.scale, noise.df, Saddlepoint(noise, rows))
        variance = Cautious(noise, rows)
        variance.tails = Saddlepoint(noise, rows) if variance.stretch.size else None
        return variance
    if not has_residuals:
        raise InputError("This fit has no residuals for a robust or clustered variance. Use the classical one.")
    if not rows.clustered:
        return Sandwich(noise, rows, kind)
    from affinfer.variance.clustered import Clustered

    return Clustered(noise, rows, _WITH_CLUSTERS.get(kind, kind), cautious=kind in ("auto", "saddlepoint"))
