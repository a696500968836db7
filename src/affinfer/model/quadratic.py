"""Quadratic forms in the coefficients of one or two fits.

The form is Q = Σ_ab K_ab·β_aᵀMβ_b over fits a and b. Around the point estimates b it is
Q(b) + gradientᵀ(β − b) + Q(β − b). The middle term is a loading, which every estimator can estimate. The last
is small, and matters only where the gradient is small too: its mean is removed and its variance added.

Where M is the sample covariance, its own sampling variance is added too. A form that cannot be negative is clipped at
zero, and under least squares its p-value is from Satterthwaite's χ² approximation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, check_choice, listing
from affinfer.estimators.base import SparseEstimator
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.inference.intervals import Inference, tail_area
from affinfer.inference.marginal import unidentified_note
from affinfer.inputs.numbers import as_square, is_semidefinite
from affinfer.kernels.linalg import compress, nonzero, row_norms
from affinfer.kernels.tails import log_f_tail
from affinfer.model.companions import with_companions
from affinfer.model.fitted import Fitted
from affinfer.model.shared_studies import shared_covariance

_STUDENT_WIDENING = 1.2
"""A variance on ν degrees of freedom is multiplied by 1 + 2·this/ν, which is t²/z² to first order if this is
(z² + 1)/4. That is set for 95%, and is safe at other levels: with 30 rows, βᵀΣβ covers 0.78, 0.92 and 0.98 at 80%, 95%
and 99%, against 0.76, 0.90 and 0.96 without it."""
_LEADING_TERMS = 8
"""A term λχ²₁ of the remainder has variance 2λ², but is so skewed that a normal interval needs more.

A squared coefficient of two standard errors covers 0.88, 0.995 and 1.00 at 80%, 95% and 99%. With 2 in place of
this, it covers 0.79, 0.90 and 0.95."""
_SMALL_GROUP = 0.25
"""A sparse fit leaves a group unpenalised if it has no more terms than this share of the degrees of freedom.

Otherwise a group of five among twenty effects near the threshold covers 0.90 and not 1.00, and is 33% longer."""


@dataclass(frozen=True)
class _Metric:
    """M: the identity, a given matrix, or the sample covariance rowsᵀ·rows, which is never formed."""

    given: Matrix | None = None
    rows: Matrix | None = None
    shares: Vector | None = None
    """Each row's share of the total weight."""
    clusters: Indices | None = None

    def __matmul__(self, right: Matrix) -> Matrix:
        if self.rows is not None:
            return self.rows.T @ (self.rows @ right)
        return right if self.given is None else self.given @ right

    def diagonal(self, size: int) -> Vector:
        if self.rows is not None:
            return row_norms(self.rows.T) ** 2
        return np.ones(size) if self.given is None else self.given.diagonal()

    def sampling_variance(self, points: Matrix, mixing: Matrix) -> float:
        """Return the variance that Q(b) owes to M's being estimated from these rows."""
        if self.rows is None or self.shares is None:
            return 0.0
        fitted = self.rows @ points
        terms = np.einsum("ia,ab,ib->i", fitted, mixing, fitted)
        scores = terms - self.shares * terms.sum()
        squares = (scores if self.clusters is None else np.bincount(self.clusters, scores)) ** 2
        if not squares.any():
            return 0.0
        # A few rows dominate this sum. The last factor is 2/ν, for Satterthwaite's degrees of freedom ν.
        return float(squares.sum() * (1 + _STUDENT_WIDENING * len(squares) * np.var(squares / squares.sum())))


def quadratic_form(
    fits: Sequence[Fitted], mixing: Any, name: str, group: Any, matrix: Any, level: float, alternative: str
) -> Inference:
    """Return an interval for the form whose K is `mixing`."""
    tail_area(level, alternative)
    return with_companions(lambda *own: _form(own, mixing, name, group, matrix, level, alternative), *fits)


def _form(
    fits: Sequence[Fitted], mixing: Any, name: str, group: Any, matrix: Any, level: float, alternative: str
) -> Inference:
    if not all(fit.estimator.noise.joint for fit in fits):
        raise InputError(f"This method gives no covariance between coefficients, which a {name} needs. Use another.")
    K = np.array(mixing, dtype=float)
    names, groups = _groups(fits, group)
    M = _metric(fits, groups, names, matrix)
    sides = [_Side.of(fit, at) for fit, at in zip(fits, groups, strict=True)]
    points = np.column_stack([side.point for side in sides])
    gradients = 2 * (M @ points) @ K
    estimate, variance = -np.sum(points * gradients) / 2, M.sampling_variance(points, K)
    notes: tuple[str, ...] = ()
    loadings, df = [], min(side.fit.variance.df for side in sides)
    for side, gradient in zip(sides, gradients.T, strict=True):
        fit, at = side.fit, side.at
        loading = np.zeros((1, len(fit.terms)))
        loading[0, at] = np.where(fit.layout.aside[at], 0.0, gradient)
        linear = fit.marginals(loading)
        estimate += linear.value[0]
        variance += linear.std_error[0] ** 2
        notes += linear.notes
        loadings.append(loading)
        df = min(df, float(np.min(linear.df)))
    if len(fits) == 2:
        variance += 2 * shared_covariance(sides[0].fit, sides[1].fit, *loadings)[0]
    remainder = _remainder(sides, K, M, df)
    result = Inference.of(
        [name], np.array([estimate - remainder.mean]), np.sqrt([variance + remainder.variance]), df, level, alternative
    )
    result = replace(result, notes=(*dict.fromkeys(notes), *unidentified_note([name], result.estimate)))
    if np.linalg.eigvalsh(K).min() > -1e-12 and (M.given is None or is_semidefinite(M.given)):
        result = _never_negative(result, remainder, estimate, df)
    return result


@dataclass(frozen=True)
class _Side:
    """One fit's part in a form: its terms at the positions `at`."""

    fit: Fitted
    at: Indices
    point: Vector
    """The point b of the expansion. It must be sparse or unbiased, so it is not ridge's shrunken `coef`."""
    sparse: bool

    @classmethod
    def of(cls, fit: Fitted, at: Indices) -> "_Side":
        """A sparse fit is refitted with a small group unpenalised, and then needs no sparsity within it."""
        sparse = fit.assumes_sparsity
        if sparse and len(at) <= (fit.unconstrained or fit).df_resid * _SMALL_GROUP:
            refit = fit.focused(fit.layout.restrict(at[~fit.layout.aside[at]])[0])
            fit, sparse = refit, refit is fit
        coef = fit.layout.expand(fit.estimator.coef)[at]
        unbiased = coef if sparse else fit.marginals(at).value
        return cls(fit, at, np.where(np.isnan(unbiased), coef, unbiased), sparse)


@dataclass(frozen=True)
class _Remainder:
    """Q(b − β), which under classical methods is a weighted sum of χ² variables."""

    mean: float
    variance: float
    degrees: float | None = None
    """Satterthwaite's degrees of freedom for that sum, where it is the whole of the estimate's null law."""


def _remainder(sides: Sequence[_Side], K: Matrix, M: _Metric, df: float) -> _Remainder:
    roots = []
    for side in sides:
        fit, at = side.fit, side.at
        estimated = np.flatnonzero(_selected(fit)[at] if side.sparse else ~fit.layout.aside[at])
        estimates = fit.estimator.estimate(fit.layout.restrict(at[estimated])[0])
        root = compress(fit.variance.reported_root(estimates).T).T
        roots.append(np.zeros((len(at), root.shape[1])))
        roots[-1][estimated] = root
    missed, missed_sd = np.array([_undetected(side, M) for side in sides]).T
    undetected = float(missed_sd @ np.abs(K) @ missed_sd)
    products = [M @ root for root in roots]
    form = np.block([[K[a, b] * (roots[a].T @ products[b]) for b in range(len(K))] for a in range(len(K))])
    mean, squares = float(np.trace(form)), float(np.sum(form**2))
    # The remainder is Σ λᵢχ²₁, for the eigenvalues λ of `form`. The noise in the estimated gradient already adds
    # the variance of many small terms, so only the largest λ² is wanted, for which √Σλ⁴ stands. The next term is the
    # variance of the subtracted mean, which rests on σ̂².
    variance = _LEADING_TERMS * float(np.sqrt(np.sum((form @ form) ** 2))) + 2 * mean**2 / df + undetected
    classical = squares and not any(side.sparse for side in sides)
    return _Remainder(mean - float(K.diagonal() @ missed), variance, mean**2 / squares if classical else None)


def _selected(fit: Fitted) -> Mask:
    assert isinstance(fit.estimator, SparseEstimator)
    return np.asarray(fit.layout.expand(fit.estimator.support.astype(float)) != 0)


def _undetected(side: _Side, M: _Metric) -> tuple[float, float]:
    """Return the mean and standard deviation of βᵀMβ over the effects that were too weak to be selected."""
    fit, at = side.fit, side.at
    if not isinstance(fit.estimator, SparseEstimator):
        return 0.0, 0.0
    variances, diagonal = _sample_metric([fit], [at]).diagonal(len(at)), M.diagonal(len(at))
    units = float(np.median((diagonal / nonzero(variances))[variances > 0])) if variances.any() else 0.0
    group, lost = fit.layout.restrict(at)
    return fit.estimator.undetected(
        group[~lost], diagonal[~lost], units * _noise_variance(fit), unpenalised=not side.sparse
    )


def _noise_variance(fit: Fitted) -> float:
    """Return the noise variance of a row of average weight, on the scale of the linear predictor."""
    block = fit.problem.rows.whole()
    weight = 1.0 if block.weights is None else float(block.weights.mean())
    family = FAMILIES[fit.family]
    information = float(family.variance(family.link(block.y.mean(keepdims=True)))[0])
    return (
        (1.0 if FAMILIES[fit.family] is BINOMIAL and not fit.layout.design.trials else fit.sigma**2)
        / information
        / weight
    )


def _never_negative(result: Inference, remainder: _Remainder, plug_in: float, df: float) -> Inference:
    """Clip at zero. A form of zero is on the boundary, where its estimate is χ² and not normal."""
    if remainder.degrees is not None and result.alternative != "less":
        log_p = log_f_tail(max(plug_in, 0) / remainder.mean, remainder.degrees, df)
        result = replace(result, log10_p=log_p / np.log(10))
    estimate, low, high = (np.maximum(part, 0.0) for part in (result.estimate, result.conf_low, result.conf_high))
    return replace(result, estimate=estimate, conf_low=low, conf_high=high)


def _groups(fits: Sequence[Fitted], group: Any) -> tuple[list[str], list[Indices]]:
    first = fits[0].layout
    names = [first.terms[position] for position in first.group(group)]
    if not names or (first.design.intercept and first.terms[0] in names):
        raise InputError("The group must hold at least one term, and not the intercept.")
    if group is None and len(fits) > 1 and (odd := set(names) ^ set(fits[1].layout.design.columns)):
        raise InputError(f"Only one of the fits has {listing(sorted(odd))}. Name the shared terms as the group.")
    return names, [fit.layout.group(names) for fit in fits]


def _metric(fits: Sequence[Fitted], groups: Sequence[Indices], names: Sequence[str], matrix: Any) -> _Metric:
    if not isinstance(matrix, str):
        given = as_square(matrix, "matrix", len(names), names)
        return _Metric((given + given.T) / 2)
    check_choice("matrix", matrix, ("design", "identity"))
    if matrix == "identity":
        return _Metric()
    fit = fits[0]
    if fit.problem.design_cov is None:
        return _sample_metric(fits, groups)
    columns, lost = fit.layout.restrict(groups[0])
    columns = np.asarray(columns - fit.problem.intercept, dtype=np.intp)
    return _Metric(fit.problem.design_cov[np.ix_(columns, columns)] * np.outer(~lost, ~lost))


def _sample_metric(fits: Sequence[Fitted], groups: Sequence[Indices]) -> _Metric:
    """Pool the fits' rows, each about its own mean; without an intercept, about zero."""
    rows, weights, clusters, n_clusters = [], [], [], 0
    for fit, at in zip(fits, groups, strict=True):
        design = fit.layout.design
        block = design.rows.select(at - design.intercept).whole()
        weights.append(np.ones(len(block.y)) if block.weights is None else block.weights / block.weights.mean())
        rows.append(block.X - weights[-1] @ block.X / len(block.y) if design.intercept else block.X)
        codes = np.arange(len(block.y)) if block.clusters is None else np.unique(block.clusters, return_inverse=True)[1]
        clusters.append(codes + n_clusters)
        n_clusters += int(codes.max()) + 1
    shares = np.concatenate(weights) / sum(map(len, weights))
    return _Metric(None, np.vstack(rows) * np.sqrt(shares)[:, None], shares, np.concatenate(clusters))
