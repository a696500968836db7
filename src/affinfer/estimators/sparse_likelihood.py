"""A binary outcome or a count, with few coefficients far from zero on the scale of its link.

Near a pilot fit, maximum likelihood is a weighted linear regression whose noise is the dispersion. So columns are
selected, and loadings debiased, by the linear method at the pilot's weights.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError
from affinfer.estimators.base import Estimates, Estimator, Influence, Noise, Problem
from affinfer.estimators.likelihood import trials
from affinfer.estimators.penalised.constrained import fit_with
from affinfer.estimators.penalised.debiased import prepare, refitted_noise
from affinfer.estimators.penalised.informed import allowances
from affinfer.estimators.penalised.repeats import Distinct
from affinfer.estimators.penalised.selection import (
    borderline,
    design_effect,
    detection_threshold,
    search_df,
    sparsity_warnings,
    support,
)
from affinfer.estimators.sparse import Sparse
from affinfer.family import BINOMIAL, FAMILIES, Family
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import pivoted_cholesky, row_norms, triangular_inverse
from affinfer.rows import Block

# An omitted effect shrinks all the others, unlike in linear regression, so selection is a little more lenient.
_LENIENCY = 0.9


@dataclass(frozen=True)
class _Pilot:
    """Firth's regression on the unpenalised columns and the `chosen` ones."""

    chosen: Indices
    eta: Vector
    """With the offset."""
    deviance: float
    wald: Vector
    """The |z| of each chosen column."""


def _offset(data: Block) -> Vector:
    return np.zeros(len(data.y)) if data.offset is None else data.offset


def _firth(family: Family, given: Columns, chosen: Indices, data: Block, start: Vector, prior: float) -> _Pilot:
    """Maximise the likelihood times Jeffreys' prior, which removes its leading bias and survives separation.

    `prior` is the weight of that prior: one event, in the outcome's units.
    """
    root, extra, y, offset = given.root, given.take(chosen), data.y, _offset(data)
    factor, order = pivoted_cholesky(extra @ extra.T, 1e-9)
    independent = np.sort(order[: len(factor)])
    intercept = np.tile(root / np.linalg.norm(root), (given.centred, 1))
    design: Matrix = np.vstack([intercept, given.basis, extra[independent]]) / root
    if not len(design):
        return _Pilot(chosen[:0], offset, float(root**2 @ family.deviance(offset, y)), np.empty(0))

    def examine(coef: Vector) -> tuple[float, float, Vector, Matrix]:
        """Return the penalised and the plain deviance, the scoring step and a root of the covariance."""
        eta = coef @ design + offset
        deviance, variance = float(root**2 @ family.deviance(eta, y)), family.information(eta)
        weighted = design * (root * np.sqrt(np.maximum(variance, 1e-10 * variance.max())))
        inverse = triangular_inverse(np.asarray(np.linalg.qr(weighted.T, mode="r")))
        leverage = row_norms(weighted.T @ inverse) ** 2
        score = design @ (root**2 * family.residual(eta, y) + prior * leverage * family.skew(eta) / 2)
        loss = deviance + 2 * prior * float(np.log(np.abs(inverse.diagonal())).sum())
        return loss, deviance, inverse @ (score @ inverse), inverse

    coef: Vector = np.asarray(np.linalg.lstsq((design * root).T, (start - offset) * root)[0], dtype=float)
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
    raise SolverError("The likelihood of the selected terms did not converge. Use fewer unpenalised terms.")


def _linearised(family: Family, given: Columns, pilot: _Pilot, data: Block) -> tuple[Columns, Vector]:
    """Return the columns and the residuals of the weighted linear regression that stands in for the pilot."""
    working, variance = family.working(pilot.eta, data.y)
    columns = Columns.of(data.X, given.root**2 * variance, given.centred, given.replicates)
    columns = columns.holding(np.append(given.held, pilot.chosen))
    # What the held columns could still explain is the bias that Firth's prior has removed.
    return columns, columns.residual(columns.root * working)


def _search(problem: Problem, given: Columns, data: Block) -> _Pilot:
    """Let the linear method propose columns at the pilot's weights, and the likelihood ratio judge them."""
    family, edge = FAMILIES[problem.family], FAMILIES[problem.family].edge(data.y)
    threshold = detection_threshold(data.X.shape[1]) * (_LENIENCY if family.attenuation else 1)
    most = min(np.sum(edge > -1), np.sum(edge < 1)) // 3
    # An amount that is not a count has no events, so the smallest one stands in for an event.
    prior = min(float(data.y[data.y > 0].min()), 1.0) if problem.least_dispersion == 0 else 1.0
    refit = partial(_firth, family, given, data=data, prior=prior)
    best = refit(given.held[:0], start=family.start(data.y))
    threshold *= design_effect(*_linearised(family, given, best, data), data.clusters)
    while len(best.chosen) < most:
        columns, residuals = _linearised(family, given, best, data)
        if columns.room < 3 or not columns.scaling.any():
            break
        unit = float(np.mean(given.root**2))  # So that the choice does not depend on the units of the weights.
        if problem.least_dispersion is not None:
            unit = problem.noise_scale(columns.room, partial(np.dot, residuals, residuals)) ** 2
        price, scores = unit * threshold**2, np.abs(columns.products(residuals))
        proposed = np.union1d(support(columns, residuals, threshold, np.sqrt(unit)), scores.argmax())
        proposed = proposed[np.argsort(-scores[proposed])[: int(most) - len(best.chosen)]]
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
    """The linear method, with an allowance for the shrinkage that undetected effects cause."""

    attenuation: float = field(kw_only=True)
    least_dispersion: float | None = field(kw_only=True)

    def debias(self, loadings: Loadings, lenient: Mask) -> Estimates:
        # Allow for two omitted effects at the threshold.
        variance = 2 * detection_threshold(len(self.columns.length)) ** 2 / np.sum(self.columns.root**2)
        estimates = super().debias(loadings, lenient)
        shrinkage = (min(self.attenuation * variance, 0.12) * estimates.value) ** 2
        return replace(estimates, allowance=shrinkage + allowances(estimates))

    def renewed_noise(self, columns: Columns, residuals: Vector, near: Vector) -> Noise:
        return _noise(columns, residuals, self.clusters, near, self.least_dispersion)


def _noise(columns: Columns, residuals: Vector, clusters: Indices | None, near: Vector, least: float | None) -> Noise:
    if least is None:
        return replace(refitted_noise(columns, residuals, clusters), scale=1.0, df=np.inf)
    noise = refitted_noise(columns, residuals, clusters, search_df(columns, near))
    assert isinstance(noise.influence, Influence)
    scale, influence = max(noise.scale, float(np.sqrt(least))), replace(noise.influence, sizes=columns.root**2)
    return replace(noise, scale=scale, df=np.inf, influence=influence, dispersed=True)


def _unconstrained(rows: Distinct, problem: Problem) -> SparseLikelihood:
    data, family, least = rows.data, FAMILIES[problem.family], problem.least_dispersion
    if abs(family.edge(data.y).mean()) == 1:
        needs = "A logistic fit needs both 0 and 1." if family is BINOMIAL else "There must be some events."
        raise InputError(f"The outcome is {data.y[0]:g} in every row. {needs}")
    given = prepare(rows, problem)[0]
    pilot = _search(problem, given, data)
    columns, residuals = _linearised(family, given, pilot, data)
    coef = columns.regress(columns.root * (pilot.eta - _offset(data)))
    scale = problem.noise_scale(columns.room, partial(np.dot, residuals, residuals))
    near = borderline(columns, coef[problem.intercept :], scale, len(given.held))
    noise = _noise(columns, residuals, data.clusters, near, least)
    assert isinstance(noise.influence, Influence)
    noise = replace(noise, influence=replace(noise.influence, trials=trials(family, pilot.eta, data)))
    return SparseLikelihood(
        columns,
        coef,
        residuals,
        noise,
        rows.notes + sparsity_warnings(columns, residuals, len(given.held), problem.rows.clustered),
        near=near,
        clusters=data.clusters,
        attenuation=family.attenuation,
        least_dispersion=least,
    )


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
