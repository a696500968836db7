"""Which loci transfer: a cohort's estimates against a GWAS's, row by row and over all."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from affinfer.arrays import Indices, Mask, Vector
from affinfer.genetics.loci.calibration import members
from affinfer.genetics.other_studies.gwas_fit import FittedGwas
from affinfer.inference.joint import Test
from affinfer.kernels.tails import log_f_tail, log_t_tail, t_quantile


@dataclass(frozen=True, eq=False)
class Replication:
    """One GWAS against the cohort. The cohort's side is its own unbiased estimate, with no prior."""

    study: FittedGwas
    estimate: Vector
    """The GWAS's, for each row: in the cohort's units, and given the other rows at the locus."""
    std_error: Vector
    z: Vector
    """The GWAS's, for the variant by itself."""
    beta: Vector
    """As published, for the cohort's allele."""
    frequency: Vector
    log10_p_difference: Vector
    test: Test | None
    """The test that no locus differs between the studies, from the strongest row of each."""
    compared: int
    same_sign: int
    replicated: int
    """Rows with p < 0.05 in the cohort and the GWAS's sign."""
    expected: float
    """How many would replicate with the same causal effects, allowing for LD, frequency and the winner's curse."""
    slope: float
    """Of the cohort's estimates on the GWAS's, through zero."""
    slope_error: float
    expected_slope: float

    @property
    def name(self) -> str:
        return self.study.gwas.name


def replicate(
    study: FittedGwas,
    rows: Indices,
    loci: Indices,
    own: tuple[Vector, Vector, Vector],
    forecast: tuple[Vector, Vector],
    selected: bool,
) -> Replication:
    """Compare `own`, the cohort's estimates, errors and df, with the GWAS's. `forecast` is means and variances."""
    (x, error, df), (b, their_error) = own, np.empty((2, len(rows)))
    for locus in members(loci):
        b[locus], their_error[locus] = study.effects(rows[locus])
    z, both = study.gwas.test_z[rows], ~np.isnan(error + b)
    threshold = study.gwas.study.z_threshold if selected else 0.0
    log_p = np.full(len(rows), np.nan)
    log_p[both] = _difference(x[both], error[both], b[both], their_error[both], threshold, df[both])
    strongest = [locus[np.argmax(np.abs(z[both][locus]))] for locus in members(loci[both])]
    Q, q = float(np.sum(ndtri_exp(log_p[both][strongest] - np.log(2)) ** 2)), len(strongest)
    test = Test("no difference", "Q", Q, q, np.inf, float(log_f_tail(Q / q, q, np.inf)[0] / np.log(10))) if q else None

    m, v = (
        np.where(np.isnan(forecast[0]), fallback, given)
        for given, fallback in zip(forecast, (b, their_error**2), strict=True)
    )
    critical, toward = t_quantile(0.975, df[both]) * error[both], np.sign(b[both])
    power = ndtr((toward * m[both] - critical) / np.sqrt(error**2 + v)[both])
    weights = np.where(both, b / (error**2 + their_error**2), 0.0)
    slope, slope_error = _slope(weights, x, b, error, loci, both)
    return Replication(
        study,
        b,
        their_error,
        z,
        study.gwas.beta[rows],
        study.gwas.frequency[rows],
        log_p / np.log(10),
        test,
        int(both.sum()),
        int(np.sum(toward * x[both] > 0)),
        int(np.sum(toward * x[both] > critical)),
        float(power.sum()),
        slope,
        slope_error,
        _slope(weights, m, b, error, loci, both)[0],
    )


def _difference(x: Vector, error: Vector, b: Vector, their_error: Vector, threshold: float, df: Vector) -> Vector:
    """Return the log p-value of x − b, given that b was chosen for passing the threshold.

    With equal effects, the two estimates' weighted mean is independent of their difference. Given that mean, the
    choice only truncates the difference, which removes the winner's curse (Hung and Fithian, 2020).
    """
    joint_error = np.hypot(error, their_error)
    d, margin = np.sign(b) * (b - x) / joint_error, np.abs(b) / their_error - threshold
    least = np.where((margin > 0) & (threshold > 0), d - margin * joint_error / their_error, -1e6)
    # The cohort's error is itself estimated, so both go from Student's t, on Welch's degrees, to normal scores.
    degrees = df * (joint_error / error) ** 4
    d, least = (-np.sign(t) * ndtri_exp(log_t_tail(t, degrees, "two-sided") - np.log(2)) for t in (d, least))
    upper = log_ndtr(-d) - log_ndtr(-least)
    lower = np.where(least > 0, np.log(np.maximum(-np.expm1(upper), 1e-300)), _log_between(np.minimum(least, 0), d))
    return np.asarray(np.minimum(np.log(2) + np.minimum(upper, lower), 0))


def _log_between(least: Vector, d: Vector) -> Vector:
    """Return log P(Z < d | Z > least), which stays accurate far out in the lower tail."""
    rest = np.maximum(-np.expm1(log_ndtr(least) - log_ndtr(d)), 1e-300)
    return np.asarray(log_ndtr(d) + np.log(rest) - log_ndtr(-least))


def _slope(weights: Vector, x: Vector, b: Vector, error: Vector, loci: Indices, both: Mask) -> tuple[float, float]:
    """Return the slope of x on b through zero, and the larger of its errors clustered by locus and from x's noise."""
    weights, x, b, error = weights[both], x[both], b[both], error[both]
    if not (total := float(weights @ b)):
        return np.nan, np.nan
    slope = float(weights @ x) / total
    scatter = np.bincount(loci[both], weights * (x - slope * b))
    return slope, float(max(np.linalg.norm(scatter), np.linalg.norm(weights * error))) / total
