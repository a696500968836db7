"""A block of another study's z-scores, against correlations R that were measured in other people."""

import numpy as np

from affinfer.arrays import Mask, Matrix, Singles, Vector
from affinfer.kernels.jit import compiled


@compiled
def contradicted(R: Matrix, z: Vector, noise: float) -> Mask:
    """Return which z-scores are at odds with most of their proxies (r² over a half), as a wrong allele makes them.

    Two proxies differ by a variable of variance 2 − 2|r|, so its share of any effect nearby, and its own noise, can
    part their z-scores. A gap must pass what the strongest effect and four such deviations could make, even if r is
    three of its errors too high. `noise` is the variance of a correlation.
    """
    found, strongest = np.zeros(len(z), np.bool_), 0.0
    for j in range(len(z)):
        strongest = abs(z[j]) if abs(z[j]) > strongest else strongest
    for j in range(len(z) if strongest >= 2 else 0):
        proxies = at_odds = 0
        for k in range(len(z)):
            r = R[j, k]
            gap = z[j] - (z[k] if r > 0 else -z[k])
            compared = (r * r > 0.5) & (j != k) & ~np.isnan(gap)
            proxies += compared
            at_odds += compared & (gap * gap > (2 - 2 * abs(r) + 6 * np.sqrt(noise)) * (strongest + 4) ** 2)
        found[j] = 2 * at_odds > proxies
    return found


@compiled
def with_ld_noise(z: Vector, R: Matrix, noise: float, most_shrinkage: float) -> tuple[Vector, Singles, Vector]:
    """Take the error of R into z and R, so that z ~ N(Rb, R) again. `noise` is the variance of a correlation.

    The z-scores' covariance is C = sR − (s − 1)rrᵀ, for the strongest one's column r and s = 1 + noise·z². Their
    likelihood is that of RC⁻¹z and RC⁻¹R, which need no inverse. Returns those two, scaled to a unit diagonal, and
    the scale, which multiplies each effect in b.
    """
    m, top = len(z), 0
    for j in range(m):
        top = j if abs(z[j]) > abs(z[top]) else top
    s = 1 + noise * z[top] ** 2
    # Proxies that the panel cannot tell apart could take huge opposite effects, to fit what is only its error.
    # Shrinking R by that error, on the scale of the block's noise, prevents it.
    kept = 1 - min(np.sqrt(noise * s), most_shrinkage)
    r, scale, score, information = np.empty(m), np.empty(m), np.empty(m), np.empty((m, m), np.float32)
    for j in range(m):
        r[j] = 1.0 if j == top else kept * R[top, j]
        scale[j] = np.sqrt(1 / s + (1 - 1 / s) * r[j] ** 2)
        score[j] = (z[j] / s + (1 - 1 / s) * r[j] * z[top]) / scale[j]
    for j in range(m):
        for k in range(m):
            information[j, k] = (kept / s * R[j, k] + (1 - 1 / s) * r[j] * r[k]) / (scale[j] * scale[k])
        information[j, j] = 1.0
    return score, information, scale
