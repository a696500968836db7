"""Hide each person's part in sums over people, by adding noise and then rounding.

Exact sums give people away. Two columns that differ in one person have sums that differ by that person's values, and so
do two cohorts one person apart. Rounding is not enough, since the direction in which each figure tips still tells.

So a sum of products of standardised values gets Gaussian noise of standard deviation `noise_size`. If one value of a
person enters k of the sums, it moves them by a vector of length about √k, and the noise in each sum is over twice that.

In the 1,940 mice of Valdar and others (2006), a reconstruction of one individual correlates with the truth as follows:

    The reader has                           And seeks          Unmasked    Masked
    Two variants that differ in one mouse    Its scores         1.00        0.03 to 0.05
    Two files that differ by one mouse       Its genotypes      1.00        under 0.1; from the LD, as chance: 0.2
    Two simulated files, and its genotypes   Its other traits   0.96 to 1   0.1 to 0.35
"""

from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike

from affinfer.arrays import Matrix, Vector
from affinfer.kernels.linalg import nonzero

NEGLIGIBLE = 0.1
"""An error of this share of a standard error adds 1% to a variance."""
ORDINARY = 5
"""A value further from its mean, in standard deviations, is an outlier. Under one Gaussian value in a million is."""


def noise_size(n: int, k: float) -> float:
    """Return the noise for a sum over n people, whose own sampling error is √n. It is `ORDINARY` at k = 1."""
    return float(max(2 * np.sqrt(k) + ORDINARY - 2, NEGLIGIBLE * np.sqrt(n)))


def scales(sd: Vector, furthest: Vector) -> Vector:
    """Return the unit of each column's noise, given the furthest that anyone lies from its mean.

    It is the standard deviation, unless someone stands out, as the few carriers of a rare column do.
    """
    return np.where(furthest > ORDINARY * sd, power_of_two(2 * furthest / ORDINARY), sd)


def power_of_two(values: ArrayLike) -> Vector:
    """Round to the nearest, so that the size of the noise does not give away the extreme value that set it."""
    return np.asarray(2 ** np.round(np.log2(np.maximum(values, 1e-300))))


def keyed(*secrets: ArrayLike) -> np.random.Generator:
    """Return a generator that is seeded by the unmasked numbers.

    A reader cannot draw the noise again, a rerun gives the same file, and any other cohort gets unrelated noise.
    Single precision keeps the seed the same for any order of summation.
    """
    digest = blake2b()
    for values in map(np.ravel, secrets):
        weights = np.random.default_rng(0)
        digest.update(np.array([values @ weights.random(len(values)) for _ in range(4)], np.float32).tobytes())
    return np.random.default_rng(int.from_bytes(digest.digest(), "big"))


def rounded(values: ArrayLike, error: ArrayLike) -> Matrix:
    """Round each value to the place of its error's first digit, which adds at most error²/12 to its variance."""
    exact, errors = np.broadcast_arrays(np.asarray(values, dtype=float), error)
    places = -np.floor(np.log10(nonzero(errors)))
    # Powers of ten are exact only above one, and dividing by an exact one gives the shortest decimal.
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    return np.where(errors > 0, np.rint(exact * up / down) * down / up, exact) + 0.0


def rounded_covariance(covariance: Matrix) -> Matrix:
    """Round a covariance matrix so that no combination's variance moves by more than about 1%.

    Rounding errors of up to e/2 in k × k entries have a norm of about 0.6·e·√k, which is held to the least eigenvalue.
    """
    sd = np.sqrt(covariance.diagonal())
    unit = covariance / nonzero(sd) / nonzero(sd)[:, None] + np.diag(sd == 0)
    least = float(np.linalg.eigvalsh(unit)[0])
    lift = max(1e-6 - least, 0)  # A singular matrix could not be rounded at all.
    error = 2 * NEGLIGIBLE**2 * (least + lift) / np.sqrt(len(sd)) * np.outer(sd, sd)
    return rounded((covariance + covariance.T) / 2 + lift * np.diag(sd**2), error)


def masked_gram(covariance: Matrix, scale: Vector, noise: float, rng: np.random.Generator) -> Matrix:
    """Return the columns' covariance with an error of `noise`·scaleⱼ·scaleₖ in each entry, and positive definite.

    Eigenvalues are raised to `noise`·√p, which is half the norm of the noise and more than that of rounding it.
    """
    varies = np.ix_(scale > 0, scale > 0)
    unit, masked = np.outer(scale, scale)[varies], np.zeros(covariance.shape)
    values, vectors = np.linalg.eigh(covariance[varies] / unit + noise * _symmetric_noise(len(unit), rng))
    raised = (vectors * np.maximum(values, noise * np.sqrt(len(unit)))) @ vectors.T
    masked[varies] = (raised + raised.T) / 2 * unit
    return masked


def masked_error(covariance: Matrix, noise: float, rng: np.random.Generator) -> Matrix:
    """Return the covariance of an error, with this relative noise in every direction.

    The noise is in its logarithm, and is shifted so that the precision is on average no more than it was.
    """
    root = stable_root(covariance)
    values, vectors = np.linalg.eigh(noise * _symmetric_noise(root.shape[1], rng))
    root = root @ vectors * np.exp((values + (len(values) + 1) * noise**2 / 2) / 2)
    return np.asarray(root @ root.T)


def stable_root(covariance: Matrix) -> Matrix:
    """Return F with FFᵀ = covariance. Unlike a pivoted factor, it does not jump with rounding error."""
    sd = np.sqrt(covariance.diagonal().clip(0))
    values, vectors = np.linalg.eigh(covariance / nonzero(sd) / nonzero(sd)[:, None])
    return np.asarray(sd[:, None] * (vectors * np.sqrt(values * (values > 1e-12))) @ vectors.T)


def _symmetric_noise(size: int, rng: np.random.Generator) -> Matrix:
    draws = rng.standard_normal((size, size))
    return np.asarray((draws + draws.T) / np.sqrt(2))
