"""The kinship of every pair, for a scan of so many people that its matrix is never formed.

Only products with K are taken, as in BOLT-LMM (Loh and others, 2015). They give each variant's score gᵀV⁻¹y exactly.
Its variance gᵀV⁻¹g would need a solution for each variant, so it is taken as a multiple of gᵀṼ⁻¹g, for the Ṽ of
`near_kin`. With the identity for Ṽ, a rare variant that does not run in families could have its z² inflated by half.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import eigh_tridiagonal

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import SolverError
from affinfer.genetics.genome.kinship import MOST_HERITABLE, Kinship, RestrictedLikelihood
from affinfer.genetics.genome.markers import Markers
from affinfer.genetics.genome.mixed import MixedModel
from affinfer.genetics.genome.near_kin import NearKin
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.genome.pedigree import PEDIGREE_WEIGHT, VecchiaCovariance, inflation_of
from affinfer.genetics.genome.residuals import residualised
from affinfer.genetics.genome.variant_tests import Correction
from affinfer.kernels.conjugate_gradients import ConjugateGradients
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.progress import track

_PROBES = 15
"""The random vectors that estimate log det V. Their noise in h² is 1/√15 of its standard error."""
_CALIBRATING = 8
"""The variants on which the multiple is measured. In the mice its error is then 0.8%, and a z-score's half that."""
_NULL_VARIANTS = 2
"""The variants that are simulated to follow the pedigree, in order to measure the inflation from a shared home.
Among 3,000 people or more, each measures it to √(2/n), so these add at most 1% to a standard error."""
_TOLERANCE = 0.01
"""The solutions' relative error, which is about what it adds to a z-score."""
_SETTLED = 0.001
"""Lanczos's method stops once a step changes the fitted variance by less than this share."""
_MOST_STEPS = 300
"""After so many products with K, either iteration raises an error."""
_UNSOLVED = "The mixed model did not converge. Use --relatedness families, or --keep to scan 3,000 people or fewer."

_System = tuple[str, NullModel, Vector]
"""The chromosome that V lacks, the model that whitens it, and a whitened column to solve for."""


@dataclass(frozen=True, eq=False)
class ImplicitKinship(Kinship):
    kin: NearKin
    left_out: str | None = None
    """The chromosome that Ṽ lacks."""

    @classmethod
    def of(cls, markers: Markers) -> "ImplicitKinship":
        return cls(NearKin.of(markers))

    @property
    def scale(self) -> float:
        return 1.0

    def take(self, people: Indices) -> "ImplicitKinship":
        kin = self.kin
        return self if len(people) == len(kin.people) else replace(self, kin=replace(kin, people=kin.people[people]))

    def weighted(self, root: Vector) -> Kinship:
        raise NotImplementedError("Only a scan has an implicit kinship, and a scan refuses weights.")

    def without(self, chromosome: str) -> "ImplicitKinship":
        return replace(self, left_out=chromosome)

    def times(self, columns: Matrix, without: Sequence[str] = ()) -> Matrix:
        """Return K·columns, with a chromosome left out of K for each column."""
        markers, people = self.kin.markers, self.kin.people
        padded = np.zeros((markers.n, columns.shape[1]))
        padded[people] = columns
        loadings = markers.loadings(markers.whole, padded)
        for own, key in zip(loadings.T, without, strict=False):
            own[left_out := markers.chromosomes.get(key, slice(0, 0))] = 0
            own *= markers.m / (markers.m - left_out.stop + left_out.start)
        return markers.scores(markers.whole, loadings)[people]

    def covariance(self, heritability: float) -> VecchiaCovariance:
        """Return the approximation Ṽ. Tests that use it need `corrections`."""
        return self.kin.covariance(heritability, self.left_out)

    def inflation(self, heritability: float, basis: Matrix, residuals: Vector) -> float:
        """It is measured in `corrections`, which solves for all that it needs in the same passes."""
        return 1.0

    def likelihoods(self, basis: Matrix, residuals: Matrix) -> list[RestrictedLikelihood]:
        """Lanczos's method gives a quadrature for any function of K, and random probes its trace (Ubaru, 2017)."""
        probes = residualised(np.random.default_rng(0).choice([-1.0, 1.0], (len(basis), _PROBES)), basis)
        start, df = np.hstack([residuals, probes]), len(basis) - basis.shape[1]
        length = nonzero(row_norms(start.T))
        before, now, diagonal, beside = 0 * start, start / length, [], [0 * length]
        own: list[RestrictedLikelihood] = []
        for _ in track(iter(range(_MOST_STEPS)), "Fitting the mixed model"):
            image = residualised(self.times(now), basis) - beside[-1] * before
            diagonal.append(np.vecdot(now.T, image.T))
            image -= diagonal[-1] * now
            rules = [eigh_tridiagonal(*each) for each in zip(np.array(diagonal).T, np.array(beside)[1:].T, strict=True)]
            nodes, weights = np.array([np.maximum(v, 0) for v, _ in rules]), np.array([U[0] ** 2 for _, U in rules])
            earlier, own = (
                own,
                [
                    partial(
                        _likelihood, nodes[k], weights[k] * length[k] ** 2, nodes[-_PROBES:], weights[-_PROBES:], df
                    )
                    for k in range(residuals.shape[1])
                ],
            )
            if earlier and all(map(_settled, earlier, own)):
                return own
            beside.append(row_norms(image.T))
            before, now = now, image / nonzero(beside[-1])
        raise SolverError(_UNSOLVED)

    def corrections(self, models: Sequence[tuple[str, NullModel]], heritability: float) -> list[Correction]:
        """Each model has the Ṽ without some chromosome. Return what turns its tests into those of that V."""
        calibrating = self._calibrating(models, heritability)
        whole, pedigree = models[0][1].among_relatives(self, MixedModel(heritability)), self.covariance(PEDIGREE_WEIGHT)
        probes = pedigree.draws(_NULL_VARIANTS)
        drawn = [("", whole, column) for column in (whole.residuals, *whole.columns(probes).T)]
        systems = [*((key, null, null.residuals) for key, null in models), *drawn, *calibrating]
        ends = len(models), len(models) + len(drawn)
        # The error of a quadratic form is about the square of its solution's.
        tolerance = np.where(np.arange(len(systems)) <= ends[0], _TOLERANCE, np.sqrt(_TOLERANCE / 10))
        solved, given = self._solved(systems, heritability, tolerance), np.array([column for *_, column in systems])
        own, (trait, *of_probes), of_variants = np.split(np.vecdot(given, solved), ends)
        multiple = float(of_variants.sum() / np.sum(given[ends[1] :] ** 2))
        u = cast(VecchiaCovariance, whole.covariance).whiten_transposed(solved[ends[0], :, None])[:, 0]
        expected = trait / (len(u) - whole.basis.shape[1]) * np.mean(of_probes)
        u = u if whole.root is None else u * whole.root
        inflation = 1.0 if whole.trait.vcov == "classical" else inflation_of(pedigree, u, expected)
        return [
            Correction(e / multiple, float(np.sqrt(inflation * multiple * product / (e @ e))))
            for e, product in zip(solved, own, strict=False)
        ]

    def slopes(self, null: NullModel, X: Matrix, heritability: float) -> tuple[Vector, Vector]:
        """Return the trait's slope on each column of X under V, and the ratio of its standard error to that under Ṽ.

        `null` has the Ṽ of the whole genome. A column that its covariates explain has a slope of 0.
        """
        given = np.vstack([null.residuals, null.columns(X).T])
        solved = self._solved([("", null, column) for column in given], heritability, np.full(len(given), _TOLERANCE))

        def fit(images: Matrix) -> tuple[Vector, Vector]:
            """Return the slopes, and their variances times the residual degrees of freedom."""
            squares = nonzero(np.vecdot(given, images))
            slope = given[1:] @ images[0] / squares[1:]
            return slope, squares[0] / squares[1:] - slope**2

        (slope, variance), (_, approximate) = fit(solved), fit(given)
        return slope, np.sqrt(np.maximum(variance, 0) / nonzero(approximate))

    def _calibrating(self, models: Sequence[tuple[str, NullModel]], heritability: float) -> list[_System]:
        """Return evenly spaced markers, each whitened without its own chromosome, for measuring the multiple."""
        markers, known, systems = self.kin.markers, dict(models), []
        chosen = (2 * np.arange(_CALIBRATING) + 1) * markers.m // (2 * _CALIBRATING)
        for key, own in markers.chromosomes.items():
            for j in chosen[(chosen >= own.start) & (chosen < own.stop)]:
                null = known.get(key) or models[0][1].among_relatives(self.without(key), MixedModel(heritability))
                systems.append((key, null, null.columns(markers.values[self.kin.people, j, None].astype(float))[:, 0]))
        return systems

    def _solved(self, systems: Sequence[_System], heritability: float, tolerance: Vector) -> Matrix:
        """Return a row for each solution, by conjugate gradients. Once Ṽ has whitened it, V is nearly the identity."""
        targets = np.array([column for *_, column in systems])
        solver = ConjugateGradients(targets, np.ones(targets.shape[1]), tolerance * row_norms(targets))

        def times(columns: Matrix) -> Matrix:
            keys, nulls, _ = zip(*(systems[k] for k in solver.live.tolist()), strict=True)
            near = [cast(VecchiaCovariance, null.covariance) for null in nulls]
            plain = np.hstack([each.whiten_transposed(own[:, None]) for each, own in zip(near, columns.T, strict=True)])
            plain = heritability * self.times(plain, keys) + (1 - heritability) * plain
            whitened = (each.whiten(own[:, None])[:, 0] for each, own in zip(near, plain.T, strict=True))
            return np.array([residualised(own, null.basis) for own, null in zip(whitened, nulls, strict=True)]).T

        for _ in track(iter(range(_MOST_STEPS)), "Solving the mixed model"):
            solver.advance(1, times)
            if not len(solver.live):
                return solver.solution
        raise SolverError(_UNSOLVED)


def _settled(before: RestrictedLikelihood, now: RestrictedLikelihood) -> bool:
    """Whether the last step left the maximum where it was, and the variance there.

    A coarse quadrature can keep h² at either bound, so the variance is judged some way inside them.
    """
    grid = np.linspace(0, MOST_HERITABLE, 250)
    first, second = (int(np.argmax([each(h2)[0] for h2 in grid])) for each in (before, now))
    h2 = float(np.clip(grid[second], 0.3, 0.9))
    return abs(first - second) <= 1 and abs(before(h2)[1] / now(h2)[1] - 1) < _SETTLED


def _likelihood(
    nodes: Vector, weights: Vector, probed: Matrix, shares: Matrix, df: int, h2: float
) -> tuple[float, float]:
    """Return the restricted log-likelihood and the variance, from the trait's quadrature and the probes'."""
    variance = max(float(weights @ (1 / (h2 * nodes + 1 - h2))) / df, 1e-300)
    return -df * (float(np.vdot(shares, np.log(h2 * probed + 1 - h2))) / len(shares) + np.log(variance)) / 2, variance
