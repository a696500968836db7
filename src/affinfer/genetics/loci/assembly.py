"""Separate estimates of the loci as one `Fit`, which answers contrasts, joint tests and predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from affinfer.arrays import Indices, Loadings, Matrix, Vector
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.linear import Unbiased
from affinfer.estimators.noise import Noise
from affinfer.estimators.problem import Problem
from affinfer.evidence.knowledge import Knowledge
from affinfer.evidence.transfer import Transfer
from affinfer.genetics.genome.null_model import NullModel
from affinfer.genetics.genome.residuals import residual_sd
from affinfer.genetics.joint_model import JointModel
from affinfer.genetics.loci.regression import LocusEstimates
from affinfer.inference.protected import Prior
from affinfer.kernels.linalg import compress, exact_product, nonzero, row_norms
from affinfer.model.companions import Borrower
from affinfer.model.layout import Layout
from affinfer.model.options import Options
from affinfer.model.result import Fit
from affinfer.variance.base import Variance


class _Separate(Unbiased):
    """The loci's estimates as one estimator. Their errors stay sparse, as there may be more variants than people."""

    def __init__(self, estimates: LocusEstimates, noise: Noise, sigma: float) -> None:
        self.estimates, self.coef, self.noise, self._sigma = estimates, estimates.value, noise, sigma
        self.notes = ()

    def unconstrained(self) -> None:
        return None

    @property
    def sigma(self) -> float:
        return self._sigma

    def estimate(self, loadings: Loadings) -> Estimates:
        own = self.estimates
        if loadings.ndim == 1:
            value, root, non_estimable = (
                own.value[loadings],
                own.root[loadings].toarray(),
                own.non_estimable[loadings].toarray(),
            )
        else:
            value, root = loadings @ own.value, loadings @ own.root
            non_estimable = exact_product(loadings, own.non_estimable.toarray(), 1e-8)
        return Estimates(value, root, non_estimable=non_estimable)


class _OfLoci(Variance):
    """The variance of such estimates. A combination has the fewest degrees of freedom of any estimate in it."""

    def __init__(self, estimates: LocusEstimates) -> None:
        example, used = estimates.variance, estimates.root.tocoo()
        self.name, self.n_units, self.clustered = example.name, example.n_units, example.clustered
        self.df_varies = example.clustered and example.df_varies
        self.degrees = np.full(used.shape[1], np.inf)
        np.minimum.at(self.degrees, used.col, estimates.df[used.row])
        self.df = example.df
        # A multiple of one row has that row's t statistic, by which its saddlepoint p-value is looked up.
        t = np.abs(estimates.value) / nonzero(np.nan_to_num(estimates.std_error))
        skewed = np.flatnonzero(np.isfinite(estimates.log_p))
        self.t, self.log_p = (
            np.append(own[skewed[np.argsort(t[skewed])]], end) for own, end in ((t, np.inf), (estimates.log_p, 0))
        )
        self.tails = self._tails

    def sampling_root(self, weights: Matrix) -> Matrix:
        return weights

    def sampling_errors(self, weights: Matrix) -> tuple[Vector, Vector]:
        degrees = np.min(np.broadcast_to(self.degrees, weights.shape), axis=1, where=weights != 0, initial=np.inf)
        return row_norms(weights) ** 2, degrees

    def joint_df(self, weights: Matrix) -> float:
        return float(self.sampling_errors(weights)[1].min())

    def _tails(self, estimates: Estimates) -> Vector:
        t = np.nan_to_num(np.abs(estimates.value) / nonzero(row_norms(estimates.weights)))
        at = np.searchsorted(self.t, t * (1 - 1e-9))
        return np.where(self.t[at] <= t * (1 + 1e-9), self.log_p[at], -np.inf)


@dataclass(frozen=True, eq=False)
class Assembly:
    """Builds the `Fit`, whose terms are the intercept, the variants and the covariates, as in a joint fit.

    The covariates' coefficients are those of y − Gθ̂, for the variants G and their estimates θ̂.
    """

    model: JointModel
    null: NullModel
    options: Options

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model.design, Knowledge())

    @cached_property
    def _covariates(self) -> tuple[Estimates, Variance, Matrix]:
        """Regress y on the covariates alone, which overstates their noise, and each variant on them too."""
        cohort, variants = self.model.cohort, self.model.variants
        used = ~self.layout.aside[np.append(0, 1 + variants.m + np.arange(cohort.covariates.shape[1]))]
        adjusted = replace(self.null, fixed=np.empty((cohort.n, 0)))
        C = adjusted.columns(np.column_stack([np.ones(cohort.n), cohort.covariates]) * used)
        length = nonzero(np.linalg.norm(C, axis=0))
        inverse = np.linalg.pinv(C / length, rtol=1e-7) / length[:, None]
        slopes = [inverse @ self.null.whiten(variants.filled(block)) for block in variants.blocks()]
        return *adjusted.regress(C), np.hstack(slopes)

    def fit(self, rows: LocusEstimates) -> Fit:
        own = self.answers(rows)
        problem = Problem(self.model.design.rows.select(self.layout.kept_columns), family=self.options.family)
        return Fit(self.layout, problem, self.options, "least-squares", own.estimator, Knowledge(), None, own.variance)

    def answers(self, rows: LocusEstimates) -> Borrower:
        own, variance, slopes = self._covariates
        assert own.non_estimable is not None
        m, c = len(rows.value), len(own.value)
        order = np.r_[m, :m, m + 1 : m + c][self.layout.kept]

        def with_covariates(of_rows: scipy.sparse.csr_array, through_rows: Matrix, of_own: Matrix) -> Matrix:
            blocks = [[of_rows, None], [scipy.sparse.csr_array(-through_rows), scipy.sparse.csr_array(of_own)]]
            joined: Matrix = scipy.sparse.block_array(blocks, format="csr")[order]
            return joined

        root = with_covariates(rows.root, slopes @ rows.root, compress(variance.root(own).T).T)
        non_estimable = with_covariates(
            rows.non_estimable, np.zeros((c, rows.non_estimable.shape[1])), own.non_estimable
        )
        value = np.append(rows.value, own.value - slopes @ rows.value)[order]
        df = np.append(rows.df, np.broadcast_to(variance.errors(own).df, c))[order]
        every = LocusEstimates(
            value, root, non_estimable, df, np.append(rows.log_p, [-np.inf] * c)[order], rows.variance
        )
        return Borrower(_Separate(every, Noise(1.0, rows.variance.df, m + c), self.sigma), _OfLoci(every))

    @cached_property
    def sigma(self) -> float:
        cohort = self.model.cohort
        return residual_sd(cohort.y, cohort.covariates) if self.null.trait.family.linear else 1.0

    def priors(self, transfer: Transfer) -> Callable[[Loadings, Estimates, Variance], Prior]:
        row = self.layout.kept - 1
        return _RowPriors(transfer, np.where(row < len(transfer.value), row, -1))


@dataclass(frozen=True)
class _RowPriors:
    """Gives the prior of each combination of variants. One that involves the intercept or a covariate has none."""

    transfer: Transfer
    row: Indices
    """For each entry of θ, its row, or −1."""

    def __call__(self, loadings: Loadings, estimates: Estimates, variance: Variance) -> Prior:
        if loadings.ndim == 1:
            rows, each = self.row[loadings], self.transfer.priors
            return Prior(each.precision[rows] * (rows >= 0), each.weighted_mean[rows] * (rows >= 0))
        found = Prior.flat(len(loadings))
        for at in np.flatnonzero(~loadings[:, self.row < 0].any(axis=1)):
            involved = np.flatnonzero(loadings[at])
            one = self.transfer.prior(self.row[involved], loadings[at, involved])
            found.precision[at], found.weighted_mean[at] = one.precision[0], one.weighted_mean[0]
        return found


def pooled_estimates(rows: LocusEstimates, mean: Vector, variance: Vector) -> LocusEstimates:
    """Return posterior means and variances, with the correlations that the cohort's own estimates have."""
    known = ~np.isnan(variance)
    shrinkage = np.where(known, np.sqrt(variance) / nonzero(rows.std_error), 1.0)
    root = scipy.sparse.diags_array(shrinkage) @ rows.root
    return replace(rows, value=np.where(known, mean, rows.value), root=root, log_p=np.full(len(mean), -np.inf))
