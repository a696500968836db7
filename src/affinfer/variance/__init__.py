"""One class for each kind of variance, and the choice among them."""

import numpy as np

from affinfer.choices import VARIANCE_CLASSES, load
from affinfer.errors import InputError
from affinfer.estimators.noise import Noise
from affinfer.rows import Rows
from affinfer.variance.absorbed import for_clusters, for_rows
from affinfer.variance.base import Classical, Dependence, Variance
from affinfer.variance.overdispersed import Overdispersed
from affinfer.variance.robust import LEVERAGE_POWER, Conservative, Sandwich
from affinfer.variance.tails import Saddlepoint

_WITH_CLUSTERS = {"auto": "HC2", "saddlepoint": "HC2", "classical": "HC1"}
"""Clusters always make the variance robust. `"classical"` then means Stata's default."""


def estimate_variance(noise: Noise, rows: Rows, kind: str, dependence: Dependence | None = None) -> Variance:
    """Return the variance that `kind` names, in its form for these rows: independent, clustered or in time."""
    dependence = dependence or Dependence()
    has_residuals = noise.influence is not None and (rows.n > noise.n_fitted or noise.sandwich_only)
    if not rows.clustered and kind not in LEVERAGE_POWER and kind not in VARIANCE_CLASSES:
        if noise.sandwich_only:
            return Sandwich(noise, rows, "HC0")
        if kind == "classical" or not has_residuals:
            return Classical(noise.scale, noise.df)
        if kind == "saddlepoint":
            return Classical(noise.scale, noise.df, Saddlepoint(noise, rows))
        variance = (Overdispersed if noise.dispersed else Conservative)(for_rows(noise, rows), rows)
        at_hand = variance.along if variance.light_meat is None and np.isfinite(noise.df) else None
        variance.tails = Saddlepoint(noise, rows, along=at_hand) if variance.adjustment.size else None
        return variance
    if not has_residuals:
        raise InputError("This fit has no residuals for a robust or clustered variance. Use the classical one.")
    if kind in VARIANCE_CLASSES:
        variance_class = load(VARIANCE_CLASSES[kind].path)
        if rows.clustered and not variance_class.clustered:
            raise InputError(f"clusters has no meaning for vcov={kind!r}. Leave it out, or choose another vcov.")
        listed: Variance = variance_class(
            noise if variance_class.clustered else for_rows(noise, rows), rows, dependence
        )
        return listed
    if not rows.clustered:
        return Sandwich(for_rows(noise, rows), rows, kind)
    from affinfer.variance.clustered import Clustered
    from affinfer.variance.two_way import TwoWay

    kind, cautious = _WITH_CLUSTERS.get(kind, kind), kind in ("auto", "saddlepoint")
    if dependence.two_way:
        return TwoWay(noise, rows, kind, cautious=cautious)
    return Clustered(for_clusters(noise, rows, kind), rows, kind, cautious=cautious)
