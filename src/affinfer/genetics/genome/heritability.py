"""Heritabilities and genetic correlations of many traits at once, by Haseman and Elston's moments.

For the residuals r and s of two traits, with M the projection off the covariates among a trait's people,

    E[rᵀKs] = g·tr(MᵣKMₛK) + e·tr(MᵣKMₛ)    and    E[rᵀs] = g·tr(MᵣKMₛ) + e·tr(MᵣMₛ)

give their genetic and residual covariances g and e. Any smooth function of these is, to first order, a
quadratic form in the traits, whose variance is ½·E[uᵀVu] for its gradient u and the traits' covariance V.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.background import background, kinship_times, required
from affinfer.genetics.genome.kinship import DENSE_LIMIT, DenseKinship, GenomicKinship
from affinfer.genetics.genome.residuals import covariate_basis, patterns, residualised, trait_residuals
from affinfer.limits import require_memory
from affinfer.progress import track

_PROBES = 32
"""The random vectors from which tr(K²) is estimated where K is not formed (Hutchinson, 1989)."""


@dataclass(frozen=True)
class Heritabilities:
    """One entry for each trait. Moment estimates are not confined to [0, 1] and [−1, 1]."""

    heritability: Vector
    heritability_se: Vector
    genetic_variance: Vector
    residual_variance: Vector
    correlation: Vector
    """The genetic correlation with the outcome; NaN unless both genetic variances are positive."""
    correlation_se: Vector


@dataclass(frozen=True)
class _People:
    """Those who have some trait, with the covariates' orthonormal basis among them and zeros for the rest."""

    present: Mask
    basis: Matrix

    @classmethod
    def of(cls, present: Mask, covariates: Matrix) -> "_People":
        own = covariate_basis(covariates[present])
        basis = np.zeros((len(present), own.shape[1]))
        basis[present] = own
        return cls(present, basis)

    def project(self, columns: Matrix) -> Matrix:
        return residualised(columns * self.present[:, None], self.basis)


class _Dense:
    """The traces, exactly."""

    def __init__(self, K: Matrix, outcome: _People) -> None:
        self.K, self.squares = K, K * K
        self.outcome = self._images(outcome)

    def times(self, columns: Matrix) -> Matrix:
        return self.K @ columns

    roughly_times = times

    def traces(self, people: _People) -> Matrix:
        """Return tr(MM), tr(MKM) and tr(MKMK) for these people with themselves, then with the outcome's."""
        own = self._images(people)
        return np.array([self._pair(*own, *own), self._pair(*own, *self.outcome)])

    def _images(self, people: _People) -> tuple[Mask, Matrix, Matrix, Vector]:
        return people.present, people.basis, self.K @ people.basis, self.squares @ people.present

    def _pair(
        self, a: Mask, P: Matrix, KP: Matrix, squares: Vector, b: Mask, Q: Matrix, KQ: Matrix, _: Vector
    ) -> list[float]:
        PQ, PKQ, dot = P.T @ Q, P.T @ KQ, np.vdot
        return [
            float((a & b).sum()) - dot(P[b], P[b]) - dot(Q[a], Q[a]) + dot(PQ, PQ),
            self.K.diagonal()[a & b].sum() - dot(KP[b], P[b]) - dot(KQ[a], Q[a]) + dot(PQ, PKQ),
            squares[b].sum() - dot(KP[b], KP[b]) - dot(KQ[a], KQ[a]) + dot(PKQ, PKQ),
        ]


class _Streamed:
    """Where K is too large to form: the whole cohort's traces, from random probes, scaled to each trait's size."""

    def __init__(self, genotypes: Genotypes, everyone: _People, outcome: _People) -> None:
        self.variants, self.everyone, self.outcome = required(background(genotypes)), everyone, outcome
        self.order = genotypes.samples.order()

    def times(self, columns: Matrix) -> Matrix:
        return kinship_times(self.variants, columns)

    def roughly_times(self, columns: Matrix) -> Matrix:
        """A few thousand variants are enough for a standard error."""
        return kinship_times(self.variants.select(variants=slice(None, None, self.variants.m // 2000 + 1)), columns)

    @cached_property
    def _whole(self) -> tuple[float, float, float]:
        """Return tr(M), the mean κ of K's eigenvalues after projection, and ‖M(K − κI)M‖²."""
        Q = self.everyone.basis
        probes = np.empty((len(Q), _PROBES))
        probes[self.order] = np.random.default_rng(0).choice([-1.0, 1.0], probes.shape)
        probes = self.everyone.project(probes)
        on_basis, on_probes = np.split(self.times(np.hstack([Q, probes])), [Q.shape[1]], axis=1)
        df = len(Q) - Q.shape[1]
        mean = float(len(Q) - np.vdot(Q, on_basis)) / df
        return df, mean, float(np.sum((self.everyone.project(on_probes) - mean * probes) ** 2)) / _PROBES

    def traces(self, people: _People) -> Matrix:
        (df, mean, dispersion), own = self._whole, people.present
        rows = []
        for other in (own, self.outcome.present):
            shared = df * (own & other).mean()
            rows.append([shared, mean * shared, mean**2 * shared + dispersion * own.mean() * other.mean()])
        return np.array(rows)


def moment_estimates(
    genotypes: Genotypes | DenseKinship, traits: Matrix, outcome: Vector, covariates: Matrix
) -> Heritabilities:
    """Estimate each trait's heritability and its genetic correlation with the outcome.

    Traits and outcome have NaN for a missing value. The variances are those of GEMMA's `-vc 1`. With more than
    `DENSE_LIMIT` people the genotypes are read three times, whatever the number of traits.
    """
    Y = np.column_stack([traits, outcome])
    require_memory(160 * Y.size, f"The heritabilities of {Y.shape[1]:,} traits", "Give fewer traits at once.")
    groups = patterns(Y)
    for_outcome = _People.of(~np.isnan(outcome), covariates)
    K: _Dense | _Streamed
    if isinstance(genotypes, Genotypes) and genotypes.n > DENSE_LIMIT:
        K = _Streamed(genotypes, _People.of(np.ones(len(Y), dtype=bool), covariates), for_outcome)
    else:
        K = _Dense(
            (genotypes if isinstance(genotypes, DenseKinship) else GenomicKinship.of(genotypes)).matrix, for_outcome
        )

    R, traces = np.zeros(Y.shape), np.empty((2, 3, Y.shape[1]))
    for present, group in track(groups, "Heritabilities", len(groups)):
        people = _People.of(present, covariates)
        R[:, group] = trait_residuals(np.nan_to_num(Y[:, group]), people.basis)
        traces[:, :, group] = K.traces(people)[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        return _estimates(K, R, traces, groups, covariates, for_outcome)


def _estimates(
    K: _Dense | _Streamed,
    R: Matrix,
    traces: Matrix,
    groups: list[tuple[Mask, Indices]],
    covariates: Matrix,
    for_outcome: _People,
) -> Heritabilities:
    """The last column of R is the outcome. A name that ends in y is of a trait's pair with it."""
    KR = K.times(R)
    r, Kr = R[:, -1:], KR[:, -1:]
    g, e, mean, dispersion = _components(_dots(R, KR), _dots(R, R), *traces[0])
    gy, ey, mean_y, dispersion_y = _components(_dots(R, Kr), _dots(R, r), *traces[1])
    total = g * mean + e
    h2 = g * mean / total
    scale = np.sqrt(np.where((g > 0) & (g[-1] > 0), g * g[-1], np.nan))
    rg = gy / scale

    # The gradients of h² in the trait, and of the correlation in the trait and in the outcome.
    slope_g = 2 * (KR - mean * R) / dispersion
    of_h2 = (mean * slope_g - 2 * h2 * R / traces[0, 0]) / total
    in_trait = (Kr - mean_y * r) / (dispersion_y * scale) - rg * slope_g / (2 * g)
    in_outcome = (KR - mean_y * R) / (dispersion_y * scale) - rg * slope_g[:, -1:] / (2 * g[-1])
    of_h2, in_trait, in_outcome = (np.nan_to_num(u, posinf=0, neginf=0) for u in (of_h2, in_trait, in_outcome))
    for present, group in groups:
        people = _People.of(present, covariates)
        of_h2[:, group], in_trait[:, group] = people.project(of_h2[:, group]), people.project(in_trait[:, group])
    in_outcome = for_outcome.project(in_outcome)
    K_h2, K_trait, K_outcome = np.split(K.roughly_times(np.hstack([of_h2, in_trait, in_outcome])), 3, axis=1)

    # V must be a covariance matrix, even where the estimates are not.
    G = np.clip(h2, 0, 1) * total / mean
    E = np.maximum(total - G * mean, 0)
    Gy, Ey = (np.clip(v, -np.sqrt(V * V[-1]), np.sqrt(V * V[-1])) for v, V in ((gy, G), (ey, E)))
    h2_variance = G * _dots(of_h2, K_h2) + E * _dots(of_h2, of_h2)
    rg_variance = (
        G * _dots(in_trait, K_trait)
        + E * _dots(in_trait, in_trait)
        + 2 * (Gy * _dots(in_trait, K_outcome) + Ey * _dots(in_trait, in_outcome))
        + G[-1] * _dots(in_outcome, K_outcome)
        + E[-1] * _dots(in_outcome, in_outcome)
    )
    rg_se = np.where(np.isnan(rg), np.nan, np.sqrt(np.maximum(rg_variance, 0) / 2))
    return Heritabilities(*(column[:-1] for column in (h2, np.sqrt(h2_variance / 2), g, e, rg, rg_se)))


def _components(rKs: Vector, rs: Vector, MM: Vector, MKM: Vector, MKMK: Vector) -> tuple[Vector, ...]:
    """Solve the two equations for g = rᵀ(K − κI)s / D and e. Return g, e, κ and D."""
    overlap = MM > 0.5
    mean = np.where(overlap, MKM / MM, 0)
    dispersion = MKMK - mean * MKM
    dispersion = np.where(dispersion > 1e-9 * (1 + MKMK), dispersion, np.nan)
    g = (rKs - mean * rs) / dispersion
    return g, np.where(overlap, rs / MM - g * mean, 0), mean, dispersion


def _dots(A: Matrix, B: Matrix) -> Vector:
    return np.asarray(np.einsum("i...,i...->...", A, B))
