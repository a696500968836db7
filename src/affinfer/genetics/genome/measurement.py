"""What missing calls and errors of imputation take from genotypes' correlations, and how it is put back.

A dosage D is the expectation of the genotype G, so Cov(D, G) = Var(D) = q·Var(G) for the quality q, and a trait's
slope on one variant is unbiased. Only the covariances between variants can be distorted:

- Imputation predicts all of a locus from the same evidence. Then Cov(D_k, G_j) = Cov(D_k, D_j), so nothing is lost.
- If each variant has errors of its own, as in light sequencing, then
  Cov(D_k, D_j) = q_j·Cov(D_k, G_j) = q_j·q_k·Cov(G_k, G_j).
- A missing call that is filled with the mean is such an error, whose place is known.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector
from affinfer.genetics.formats.calls import Tally
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.formats.samples import MALE
from affinfer.genetics.genome.residuals import covariate_basis
from affinfer.kernels.conjugate_gradients import ConjugateGradients
from affinfer.kernels.linalg import nonzero, row_norms

_LEAST_KEPT = 0.1
"""The floor on the share of a variance that is taken to survive, so that no covariance is raised over tenfold."""
_DOUBT = 0.25
"""What each unit of `unimputed` variance adds to the variance of a correlation. Variants that are imputed from the same
few tags look more alike than they are. Without it, a GWAS fitted on such LD shows twice as many signals as it has and
its score loses a fifth or more of its r²; with a quarter of it, still a tenth."""
_RUNS, _RUN, _PEOPLE = 20, 50, 2000
"""A file's errors are assessed on this many runs of this many neighbouring variants, among this many people."""


@dataclass(frozen=True)
class GenotypeErrors:
    """How a cohort's calls differ from its true genotypes. The default is complete, exact calls."""

    independent: bool = False
    """Whether each variant's dosages have errors of their own."""
    lost: float = 0.0
    """The share that a typical variant's correlations lose to those errors and to missing calls."""
    unimputed: float = 0.0
    """Where errors are shared, the share of the variance that a typical dosage lacks."""

    def ld_noise(self, n: int) -> float:
        """Return the variance of a correlation among n of these people, about that of their true genotypes."""
        return 1 / (n * max(1 - self.lost, _LEAST_KEPT) ** 2) + _DOUBT * self.unimputed

    @classmethod
    def of(cls, genotypes: Genotypes) -> "GenotypeErrors":
        if genotypes not in _JUDGED:
            _JUDGED[genotypes] = _judged(genotypes)
        return _JUDGED[genotypes]

    def quality(self, genotypes: Genotypes, variants: Indices, tally: Tally | None = None) -> Vector:
        """Return the factor by which errors of dosage lower each variant's covariances with others."""
        if not self.independent:
            return np.ones(len(variants))
        return _quality(genotypes, variants, tally or genotypes.centred(variants)[1])


_JUDGED: WeakKeyDictionary[Genotypes, GenotypeErrors] = WeakKeyDictionary()  # Assessed once for each view.


@dataclass(frozen=True)
class Standardised:
    """Some variants' calls, with the covariates regressed out and scaled to length 1."""

    rows: Singles
    """Variants × people. A variant that does not vary has zeros, as do the missing calls of one `often_missing`."""
    length: Vector
    """Each row's length before it was scaled."""
    called: Mask | None
    """Variants × people: who has a call. It is None if no variant is `often_missing`."""
    quality: Vector

    @classmethod
    def of(
        cls, genotypes: Genotypes, variants: Indices, basis: Matrix, errors: GenotypeErrors, sign: Vector | float = 1.0
    ) -> "Standardised":
        """`basis` is a `covariate_basis`."""
        rows, tally = genotypes.centred(variants)
        length, called = standardise(rows, basis, sign), None
        if (incomplete := often_missing(genotypes.n - tally.called, genotypes.n)).any():
            counts, called = genotypes.read(variants[incomplete]).T, np.ones(rows.shape, dtype=bool)
            called[incomplete] = present = ~fill_with_means(counts)
            residuals = (counts - np.dot(slopes_among_called(counts, present, basis), basis.T)) * present
            length[incomplete] = standardise(residuals, basis[:, :0], np.broadcast_to(sign, len(rows))[incomplete])
            rows[incomplete] = residuals
        return cls(rows, length, called, errors.quality(genotypes, variants, tally))

    def take(self, which: Indices | slice) -> "Standardised":
        called = None if self.called is None else self.called[which]
        return Standardised(self.rows[which], self.length[which], called, self.quality[which])

    @property
    def kept(self) -> Vector:
        """Each variant's squared correlation with its true genotype, after missing calls and independent errors."""
        called = 1.0 if self.called is None else self.called.mean(axis=1)
        return np.maximum(self.quality * called, _LEAST_KEPT)

    def correlations(self, others: "Standardised | None" = None) -> Matrix:
        """Estimate the true genotypes' correlations, each from the people who have both calls. It may be indefinite."""
        other = others or self
        R = np.asarray(self.rows @ other.rows.T, dtype=float)
        if self.called is not None or min(self.quality.min(initial=1), other.quality.min(initial=1)) < 1:
            ours = self._kept_beside(other)
            R /= np.sqrt(ours * (ours if others is None else other._kept_beside(self)).T)
            if others is None:
                np.fill_diagonal(R, self.rows.any(axis=1))
        return R

    def _kept_beside(self, other: "Standardised") -> Matrix:
        """Return the share of each variant's variance that survives among the people called at each of `other`."""
        shared = 1.0 if other.called is None else self.rows**2 @ other.called.T.astype(np.float32)
        return np.maximum(shared * self.quality[:, None], _LEAST_KEPT)

    def matrix(self) -> Matrix:
        """Return the true genotypes' correlations as a matrix that is positive semidefinite.

        A negative eigenvalue is noise, and so are positive ones as small. Dropping only the negative ones would add
        to the diagonal, and so attenuate the rest again.
        """
        complete = self.called is None and self.quality.min(initial=1) == 1
        if complete or self.kept.min() >= 1 - noticeable(len(self.rows.T)):
            return np.asarray(self.rows @ self.rows.T, dtype=float)
        values, vectors = np.linalg.eigh(R := self.correlations())
        clear = values > max(-values[0], 0)
        root = vectors[:, clear] * np.sqrt(values[clear])
        root /= np.maximum(row_norms(root), 1)[:, None]
        consistent: Matrix = root @ root.T
        np.fill_diagonal(consistent, R.diagonal())
        return consistent


def standardise(rows: Singles | Matrix, basis: Matrix, sign: Vector | float) -> Vector:
    """Take a `covariate_basis` out of centred rows and scale them to length 1, in place. Return their lengths."""
    length = before = np.sqrt(np.vecdot(rows, rows), dtype=float)
    if basis.shape[1] > 1:
        rows -= np.dot(rows @ (single := basis.astype(np.float32)), single.T)
        length = np.sqrt(np.vecdot(rows, rows), dtype=float)
    varies = length > 1e-6 + 1e-4 * before  # A shorter residual is single precision's rounding error.
    rows *= (sign * varies / nonzero(length)).astype(rows.dtype)[:, None]
    return np.asarray(length)


def fill_with_means(counts: Matrix) -> Mask:
    """Replace each missing call in variants × people by its variant's mean, in place. Return where they were."""
    missing = np.isnan(counts)
    if missing.any():
        places = np.flatnonzero(missing)
        variant = places // counts.shape[1]
        counts.put(places, 0.0)
        called = counts.shape[1] - np.bincount(variant, minlength=len(counts))
        counts.put(places, (counts.sum(axis=1) / np.maximum(called, 1))[variant])
    return missing


def noticeable(n: int) -> float:
    """Return the smallest attenuation that is worth correcting: two standard errors of a correlation among n people."""
    return float(2 / np.sqrt(n))


def often_missing(n_missing: Indices, n: int) -> Mask:
    """Mark the variants that lack a `noticeable` share of their n calls."""
    return n_missing > n * noticeable(n)


def slopes_among_called(filled: Matrix, called: Mask, basis: Matrix) -> Matrix:
    """Regress each variant on orthonormal columns among the people who have its call: variants × columns.

    It uses conjugate gradients. The other people count, at their filled values, for one person in all, which determines
    any slope that the calls alone would not.
    """
    weights = np.where(called, 1.0, 1 / len(basis))
    slopes = filled @ basis
    residual = ((filled - np.dot(slopes, basis.T)) * weights) @ basis
    solver = ConjugateGradients(residual, np.ones(basis.shape[1]), 1e-5 * row_norms(filled))
    solver.advance(basis.shape[1], lambda steps: ((np.dot(steps.T, basis.T) * weights[solver.live]) @ basis).T)
    return np.asarray(slopes + solver.solution)


def _quality(genotypes: Genotypes, variants: Indices, tally: Tally) -> Vector:
    """Return the dosages' variance over that of true genotypes, or 1 for whole numbers."""
    if not tally.imputed.any():
        return np.ones(len(variants))
    males = np.mean(genotypes.samples.sex == MALE) * genotypes.variants.take(variants).on_x()
    ratio = tally.variance / nonzero(tally.expected_variance * (1 + males))
    return np.where(tally.imputed, ratio.clip(_LEAST_KEPT, 1), 1.0)


def _judged(genotypes: Genotypes) -> GenotypeErrors:
    """Decide whether dosages have independent errors, and measure how much of the variance is lost.

    Independent errors cap two variants' correlation at √(q_j·q_k), which perfect proxies reach. Imputed proxies have
    the same dosages, far above that cap. So errors are taken as independent only where many variants' best neighbours
    are at the cap, and few are above it.
    """
    people = genotypes.samples.order()[:: -(-genotypes.n // _PEOPLE)]
    view, at_cap, above, called, quality, sizes = genotypes.select(people), 0, 0, [], [], []
    basis, chance = covariate_basis(np.empty((view.n, 0))), 4 / np.sqrt(view.n)  # Four standard errors.
    order = np.concatenate([*view.variants.by_chromosome().values()])
    for start in range(0, view.m, _RUN * -(-view.m // (_RUN * _RUNS))):
        tally = view.centred(run := order[start : start + _RUN])[1]
        called.append(tally.called / view.n)
        quality.append(_quality(view, run, tally))
        sizes.append(tally.expected_variance)
        if quality[-1].min() < 1:
            r = np.abs(Standardised.of(view, run, basis, GenotypeErrors()).correlations())
            cap = np.sqrt(np.outer(quality[-1], quality[-1]))
            informative = (r > chance) & (cap < 1 - chance) & (cap > chance) & ~np.eye(len(run), dtype=bool)
            excess = np.arctanh(np.minimum(r, 0.999)) - np.arctanh(np.minimum(cap, 0.999))
            best = np.max(excess, axis=1, where=informative, initial=-np.inf)
            at_cap, above = at_cap + np.sum(np.abs(best) <= chance), above + np.sum(best > chance)
    independent = bool(at_cap > 10 * (above + 1))
    weights = np.concatenate(sizes) + 1e-12  # Rare variants are imputed worst, and matter least.
    typical = [float(np.average(np.concatenate(each), weights=weights)) for each in (called, quality)]
    return (
        GenotypeErrors(True, 1 - typical[0] * typical[1])
        if independent
        else GenotypeErrors(False, 1 - typical[0], 1 - typical[1])
    )
