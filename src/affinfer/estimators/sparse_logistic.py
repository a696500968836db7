"""A binary outcome with few coefficients far from zero, on the scale of log odds.

Near a pilot fit, logistic regression is a weighted linear regression with unit noise. So columns are selected,
and loadings debiased, by the linear method at the pilot's weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Indices, Loadings, Mask, Matrix, Vector
from affinfer.errors import InputError, SolverError
from affinfer.estimators.base import Estimates, Estimator, Influence, Noise, Problem
from affinfer.estimators.logistic import trials
from affinfer.estimators.penalised.constrained import fit_with
from affinfer.estimators.penalised.debiased import prepare, refitted_noise
from affinfer.estimators.penalised.informed import allowances
from affinfer.estimators.penalised.repeats import Distinct
from affinfer.estimators.penalised.selection import (
    borderline,
    design_effect,
    detection_threshold,
    sparsity_warnings,
    support,
)
from affinfer.estimators.sparse import Sparse
from affinfer.family import BINOMIAL
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import pivoted_cholesky, row_norms, triangular_inverse
from affinfer.rows import Block

# An omitted effect shrinks all the others, unlike in linear regression, so selection is a little more lenient.
_LENIENCY = 0.9
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class _Pilot:
    """Firth's logistic regression on the unpenalised columns and the `chosen` ones."""

    chosen: Indices
    log_odds: Vector
    deviance: float
    wald: Vector
    """The |z| of each chosen column."""


def _firth(given: Columns, chosen: Indices, y: Vector, start: Vector) -> _Pilot:
    """Maximise the likelihood times Jeffreys' prior, which removes its leading bias and survives separation."""
    root, extra = given.root, given.take(chosen)
    factor, order = pivoted_cholesky(extra @ extra.T, 1e-9)
    independent = np.sort(order[: len(factor)])
    intercept = np.tile(root / np.linalg.norm(root), (given.centred, 1))
    design: Matrix = np.vstack([intercept, given.basis, extra[independent]]) / root

    if not len(design):
        return _Pilot(chosen[:0], np.zeros(len(y)), 2 * np.log(2) * float(root @ root), np.empty(0))

    def examine(coef: Vector) -> tuple[float, float, Vector, Matrix]:
        """Return the penalised and the plain deviance, the scoring step and a root of the covariance."""
        log_odds = coef @ design
        mean, deviance = BINOMIAL.mean(log_odds), float(root**2 @ BINOMIAL.deviance(log_odds, y))
        weighted = design * (root * np.sqrt(np.maximum(mean * (1 - mean), _LEAST_VARIANCE)))
        inverse = triangular_inverse(np.asarray(np.linalg.qr(weighted.T, mode="r")))
        score = design @ (root**2 * (y - mean) + row_norms(weighted.T @ inverse) ** 2 * (0.5 - mean))
        loss = deviance + 2 * float(np.log(np.abs(inverse.diagonal())).sum())
        return loss, deviance, inverse @ (score @ inverse), inverse

    coef: Vector = np.asarray(np.linalg.lstsq((design * root).T, start * root)[0], dtype=float)
    loss, deviance, step, inverse = examine(coef)
    for _ in range(5000):
        if np.abs(step @ design).max() < 1e-6:
            wald = np.abs(coef / row_norms(inverse))[len(coef) - len(independent) :]
            return _Pilot(chosen[independent], coef @ design, deviance, wald)
        trial = examine(coef + step)
        if trial[0] < loss:
            coef, (loss, deviance, step, inverse) = coef + step, trial
        else:
            step = step / 2
    raise SolverError("The logistic fit on the selected terms did not converge. Use fewer unpenalised terms.")


def _linearised(given: Columns, pilot: _Pilot, data: Block) -> tuple[Columns, Vector]:
    """Return the columns and the residuals of the weighted linear regression that stands in for the pilot."""
    working, variance = BINOMIAL.working(pilot.log_odds, data.y)
    columns = Columns.of(data.X, given.root**2 * variance, given.centred, given.replicates)
    columns = columns.holding(np.append(given.held, pilot.chosen))
    # What the held columns could still explain is the bias that Firth's prior has removed.
    return columns, columns.residual(columns.root * working)


def _search(given: Columns, data: Block) -> _Pilot:
    """Let the linear method propose columns at the pilot's weights, and the likelihood ratio judge them."""
    threshold = _LENIENCY * detection_threshold(data.X.shape[1])
    unit = float(np.mean(given.root**2))  # So that the choice does not depend on the units of the weights.
    most = min(data.y.sum(), np.sum(1 - data.y)) // 3
    best = _firth(given, given.held[:0], data.y, np.zeros(len(data.y)))
    threshold *= design_effect(*_linearised(given, best, data), data.clusters)
    price = unit * threshold**2
    while len(best.chosen) < most:
        columns, residuals = _linearised(given, best, data)
        if columns.room < 3 or not columns.scaling.any():
            break
        scores = np.abs(columns.products(residuals))
        proposed = np.union1d(support(columns, residuals, threshold, np.sqrt(unit)), scores.argmax())
        proposed = proposed[np.argsort(-scores[proposed])[: int(most) - len(best.chosen)]]
        pilot = _firth(given, np.append(best.chosen, proposed), data.y, best.log_odds)
        while len(pilot.chosen):
            smaller = _firth(given, np.delete(pilot.chosen, pilot.wald.argmin()), data.y, pilot.log_odds)
            if smaller.deviance - pilot.deviance > price:
                break
            pilot = smaller
        if pilot.deviance + price * len(pilot.chosen) > best.deviance + price * (len(best.chosen) - 1e-3):
            break
        best = pilot
    return best


class SparseLogistic(Sparse):
    """The linear method, with an allowance for the shrinkage that undetected effects cause."""

    def debias(self, loadings: Loadings, lenient: Mask) -> Estimates:
        # Omitted log odds of variance v shrink the rest by about 0.17·v. Allow for two effects at the threshold.
        variance = 2 * detection_threshold(len(self.columns.length)) ** 2 / np.sum(self.columns.root**2)
        estimates = super().debias(loadings, lenient)
        shrinkage = (min(0.17 * variance, 0.12) * estimates.value) ** 2
        return replace(estimates, allowance=shrinkage + allowances(estimates))

    @staticmethod
    def noise_of(columns: Columns, residuals: Vector, clusters: Indices | None, near: Vector) -> Noise:
        return replace(refitted_noise(columns, residuals, clusters), scale=1.0, df=np.inf)


def _unconstrained(rows: Distinct, problem: Problem) -> SparseLogistic:
    data = rows.data
    if data.y.min() == data.y.max():
        raise InputError(f"The outcome is {data.y[0]:g} in every row. A logistic fit needs both 0 and 1.")
    given = prepare(rows, problem)[0]
    pilot = _search(given, data)
    columns, residuals = _linearised(given, pilot, data)
    coef = columns.regress(columns.root * pilot.log_odds)
    near = borderline(columns, coef[problem.intercept :], 1.0, len(given.held))
    noise = SparseLogistic.noise_of(columns, residuals, data.clusters, near)
    assert isinstance(noise.influence, Influence)
    noise = replace(noise, influence=replace(noise.influence, trials=trials(pilot.log_odds, data)))
    warnings = sparsity_warnings(columns, residuals, len(given.held), problem.rows.clustered)
    return SparseLogistic(columns, coef, residuals, noise, rows.notes + warnings, near=near, clusters=data.clusters)


def fit(problem: Problem) -> Estimator:
    return fit_with(_unconstrained, problem)
