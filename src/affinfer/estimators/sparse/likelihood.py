"""A binary outcome or a count, with few coefficients far from zero on the scale of its link.

Near a pilot fit, maximum likelihood is a weighted linear regression whose noise is the dispersion. So columns are
selected, and loadings debiased, by the linear method at the pilot's weights.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError
from affinfer.estimators.base import Estimator
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.newton import trials
from affinfer.estimators.noise import Influence, Noise
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.debiased import centred_regression, refitted_noise
from affinfer.estimators.sparse.estimated_constraints import bias_variances
from affinfer.estimators.sparse.fit import fit_with
from affinfer.estimators.sparse.linear import Sparse
from affinfer.estimators.sparse.repeated_rows import Distinct
from affinfer.estimators.sparse.selection import (
    borderline,
    design_effect,
    detection_threshold,
    search_df,
    sparsity_warnings,
    support,
)
from affinfer.family import BINOMIAL, FAMILIES, Family
from affinfer.kernels.columns import Columns
from affinfer.kernels.fixed_effects import FixedEffects
from affinfer.kernels.linalg import pivoted_cholesky, row_norms, triangular_inverse
from affinfer.rows import Block

_LENIENCY = 0.9
"""A factor on τ where an omitted effect shrinks all the others, as it does log odds.

With 1, the non-zero coefficients in "binary, 60 rows" cover 0.90 and not 0.97."""
_OMITTED = 2
"""The bias variance allows for the shrinkage that so many omitted effects at the threshold would cause.

Without it, the non-zero coefficients in "binary, mixed" cover 0.92 and not 0.95."""
_MOST_SHRINKAGE = 0.12
"""The largest such shrinkage. Without this limit, intervals in "binary, 60 rows" are 31% longer and cover 0.97 too."""
_EVENTS_PER_TERM = 3
"""The search stops at one column for so many of the rarer outcome.

With 1, intervals in "binary, rare" are twice as long, though they cover 0.94 and not 0.91."""
_UNSETTLED = "The likelihood of the selected terms did not converge. Use fewer unpenalised terms."


@dataclass(frozen=True)
class _Pilot:
    """Firth's regression on the unpenalised columns and the `chosen` ones."""

    chosen: Indices
    eta: Vector
    """The linear predictor, with the offset."""
    deviance: float
    wald: Vector
    """The |z| of each chosen column."""


def _offset(data: Block) -> Vector:
    return np.zeros(len(data.y)) if data.offset is None else data.offset


def _firth(family: Family, given: Columns, chosen: Indices, data: Block, start: Vector, prior: float) -> _Pilot:
    """Maximise the likelihood times Jeffreys' prior, which removes its leading bias and survives separation.

    `prior` is the weight of that prior: one event, in the outcome's units.
    """
    root_weights, extra, y, offset = given.root_weights, given.take(chosen), data.y, _offset(data)
    factor, order = pivoted_cholesky(extra @ extra.T, 1e-9)
    independent = np.sort(order[: len(factor)])
    intercept = np.tile(root_weights / np.linalg.norm(root_weights), (given.centred, 1))
    design: Matrix = np.vstack([intercept, given.basis, extra[independent]]) / root_weights
    if not len(design):
        return _Pilot(chosen[:0], offset, float(root_weights**2 @ family.deviance(offset, y)), np.empty(0))

    def examine(coef: Vector) -> tuple[float, float, Vector, Matrix]:
        """Return the penalised and the plain deviance, the scoring step and a root of the covariance."""
        eta = coef @ design + offset
        deviance, variance = float(root_weights**2 @ family.deviance(eta, y)), family.information(eta)
        weighted = design * (root_weights * np.sqrt(np.maximum(variance, 1e-10 * variance.max())))
        inverse = triangular_inverse(np.asarray(np.linalg.qr(weighted.T, mode="r")))
        leverage = row_norms(weighted.T @ inverse) ** 2
        score = design @ (root_weights**2 * family.residual(eta, y) + prior * leverage * family.skew(eta) / 2)
        loss = deviance + 2 * prior * float(np.log(np.abs(inverse.diagonal())).sum())
        return loss, deviance, inverse @ (score @ inverse), inverse

    coef: Vector = np.asarray(
        np.linalg.lstsq((design * root_weights).T, (start - offset) * root_weights)[0], dtype=float
    )
    loss, deviance, step, inverse = examine(coef)
    for _ in range(5000):
        if np.abs(step @ design).max() < 1e-6:
            wald = np.abs(coef / row_norms(inverse))[len(coef) - len(independent) :]
            return _Pilot(chosen[independent], coef @ design + offset, deviance, wald)
        trial = examine(coef + step)
        if trial[0] < loss:
            coef, (loss, deviance, step, inverse) = coef + step, trial
        else:
            step = step / 2
    raise SolverError(_UNSETTLED)


def _firth_within(
    effects: FixedEffects, family: Family, given: Columns, chosen: Indices, data: Block, start: Vector, prior: float
) -> _Pilot:
    """Do the same beside fixed effects, by weighted regressions within them. The prior is on the slopes alone."""
    wanted, weights, offset, eta = np.append(given.unpenalised, chosen), given.root_weights**2, _offset(data), start
    for _ in range(1000):
        step, variance = family.working(eta, data.y)
        weighted = effects.weighted(weights * variance)
        X, outcome, _ = weighted.within(data.X[:, wanted], eta - offset + step)
        columns = Columns.of(X, weighted.weights, False, absorbed=effects.n_parameters).with_unpenalised(
            np.arange(len(wanted))
        )
        prior_step = prior * row_norms(columns.basis.T) ** 2 * family.skew(eta) / 2 / (weights * variance)
        outcome = columns.root_weights * (outcome + weighted.within(X[:, :0], prior_step)[1])
        change = step + prior_step - columns.residual(outcome) / columns.root_weights
        # A group with no events has an effect that falls without limit, so a row's change counts by its information.
        if np.abs(change * np.sqrt(np.minimum(variance / variance.mean(), 1))).max() < 1e-5:
            wald, new = (
                np.abs(columns.regress(outcome)[columns.unpenalised]) / row_norms(columns.inverse),
                columns.unpenalised,
            )
            at = new >= len(given.unpenalised)
            return _Pilot(wanted[new[at]], eta, float(weights @ family.deviance(eta, data.y)), wald[at])
        # Under the log link only upward steps overshoot, so they are capped at 1. The last factor damps the step for
        # the curvature of the prior, which the working regression leaves out.
        eta = eta + change / max(change.max(), 1) / (1 + np.max(prior_step * row_norms(columns.basis.T) ** 2) / 2)
    raise SolverError(_UNSETTLED)


@dataclass(frozen=True)
class _Linearised:
    """The weighted linear regression that stands in for a pilot."""

    columns: Columns
    residuals: Vector
    coef: Vector
    effects: FixedEffects | None

    @classmethod
    def of(cls, problem: Problem, given: Columns, pilot: _Pilot, data: Block) -> "_Linearised":
        working, variance = FAMILIES[problem.family].working(pilot.eta, data.y)
        X, fitted, weights, effects = (
            data.X,
            pilot.eta - _offset(data),
            given.root_weights**2 * variance,
            problem.effects,
        )
        if effects is not None:
            X, fitted, effects = effects.weighted(weights).within(X, fitted)
            working = effects.within(X[:, :0], working)[1]
        columns = Columns.of(X, weights, given.centred, given.replicates, problem.n_absorbed)
        columns = columns.with_unpenalised(np.append(given.unpenalised, pilot.chosen))
        # What the unpenalised columns could still explain is the bias that Firth's prior has removed.
        return cls(
            columns,
            columns.residual(columns.root_weights * working),
            columns.regress(columns.root_weights * fitted),
            effects,
        )


def _pearson_for_scores(columns: Columns, residuals: Vector) -> float:
    """Return Pearson's χ², or its mean weighted by information if larger, since those rows dominate a score."""
    squares = residuals**2
    return float(len(squares) * max(squares.mean(), np.average(squares, weights=columns.root_weights**2)))


def _search(problem: Problem, given: Columns, data: Block) -> _Pilot:
    """Let the linear method propose columns at the pilot's weights, and the likelihood ratio judge them."""
    family, edge = FAMILIES[problem.family], FAMILIES[problem.family].edge(data.y)
    threshold = detection_threshold(data.X.shape[1]) * (_LENIENCY if family.attenuation else 1)
    most = (int(min(np.sum(edge > -1), np.sum(edge < 1))) - problem.n_absorbed) // _EVENTS_PER_TERM
    # An amount that is not a count has no events, so the smallest one stands in for an event.
    prior = min(float(data.y[data.y > 0].min()), 1.0) if problem.least_dispersion == 0 else 1.0
    firth = _firth if problem.effects is None else partial(_firth_within, problem.effects)
    refit = partial(firth, family, given, data=data, prior=prior)
    best = refit(given.unpenalised[:0], start=family.start(data.y))
    tried: set[frozenset[int]] = (
        set()
    )  # The price of a column follows the dispersion, so two sets can each prefer the other.
    while len(best.chosen) < most and frozenset(best.chosen.tolist()) not in tried:
        linear = _Linearised.of(problem, given, best, data)
        columns, residuals = linear.columns, linear.residuals
        threshold *= 1 if tried else design_effect(columns, residuals, data.clusters)
        tried.add(frozenset(best.chosen.tolist()))
        if columns.df_resid < 3 or not columns.scaling.any():
            break
        unit = float(np.mean(given.root_weights**2))  # So that the choice does not depend on the units of the weights.
        if problem.least_dispersion is not None:
            unit = problem.noise_scale(columns.df_resid, partial(_pearson_for_scores, columns, residuals)) ** 2
        price, scores = unit * threshold**2, np.abs(columns.products(residuals))
        proposed = np.union1d(support(columns, residuals, threshold, np.sqrt(unit)), scores.argmax())
        proposed = proposed[np.argsort(-scores[proposed])[: most - len(best.chosen)]]
        pilot = refit(np.append(best.chosen, proposed), start=best.eta)
        while len(pilot.chosen):
            smaller = refit(np.delete(pilot.chosen, pilot.wald.argmin()), start=pilot.eta)
            if smaller.deviance - pilot.deviance > price:
                break
            pilot = smaller
        if pilot.deviance + price * len(pilot.chosen) > best.deviance + price * (len(best.chosen) - 1e-3):
            break
        best = pilot
    return best


@dataclass(eq=False, repr=False)
class SparseLikelihood(Sparse):
    """The linear method, with a bias variance for the shrinkage that undetected effects cause."""

    attenuation: float = field(kw_only=True)
    least_dispersion: float | None = field(kw_only=True)

    def debias(self, loadings: Loadings, lenient: Mask) -> Estimates:
        # An effect at the threshold gives the linear predictor a variance of τ² over the total information.
        variance = _OMITTED * detection_threshold(len(self.columns.length)) ** 2 / np.sum(self.columns.root_weights**2)
        estimates = super().debias(loadings, lenient)
        shrinkage = (min(self.attenuation * variance, _MOST_SHRINKAGE) * estimates.value) ** 2
        return replace(estimates, bias_variance=shrinkage + bias_variances(estimates))

    def renewed_noise(self, columns: Columns, residuals: Vector, near_threshold: Vector) -> Noise:
        noise = _noise(columns, residuals, self.clusters, near_threshold, self.least_dispersion)
        return replace(noise, effects=self.noise.effects)


def _noise(
    columns: Columns, residuals: Vector, clusters: Indices | None, near_threshold: Vector, least: float | None
) -> Noise:
    if least is None:
        return replace(refitted_noise(columns, residuals, clusters), scale=1.0, df=np.inf)
    noise = refitted_noise(columns, residuals, clusters, search_df(columns, near_threshold))
    assert isinstance(noise.influence, Influence)
    scale, influence = max(noise.scale, float(np.sqrt(least))), replace(noise.influence, sizes=columns.root_weights**2)
    return replace(noise, scale=scale, df=np.inf, influence=influence, dispersed=True)


def _unconstrained(rows: Distinct, problem: Problem) -> SparseLikelihood:
    data, family, least = rows.data, FAMILIES[problem.family], problem.least_dispersion
    if abs(family.edge(data.y).mean()) == 1:
        needs = "A logistic fit needs both 0 and 1." if family is BINOMIAL else "There must be some events."
        raise InputError(f"The outcome is {data.y[0]:g} in every row. {needs}")
    given = centred_regression(rows, problem)[0]
    pilot = _search(problem, given, data)
    linear = _Linearised.of(problem, given, pilot, data)
    columns, residuals, coef = linear.columns, linear.residuals, linear.coef
    scale = problem.noise_scale(columns.df_resid, partial(np.dot, residuals, residuals))
    near_threshold = borderline(columns, coef[problem.intercept :], scale, len(given.unpenalised))
    noise = _noise(columns, residuals, data.clusters, near_threshold, least)
    assert isinstance(noise.influence, Influence)
    influence = replace(noise.influence, trials=trials(family, pilot.eta, data))
    noise = replace(noise, influence=influence, effects=linear.effects)
    return SparseLikelihood(
        columns,
        coef,
        residuals,
        noise,
        rows.notes + sparsity_warnings(columns, residuals, len(given.unpenalised), problem.rows.clustered),
        near_threshold=near_threshold,
        clusters=data.clusters,
        attenuation=family.attenuation,
        least_dispersion=least,
    )


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
