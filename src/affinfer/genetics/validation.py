"""Five-fold cross-validated error, with and without estimated constraints."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from affinfer.arrays import Matrix, Seed, Vector
from affinfer.constraints.reference import FOLDS, deal_folds
from affinfer.genetics.joint import JointModel
from affinfer.model.result import Fit
from affinfer.progress import track
from affinfer.rows import Block


@dataclass(frozen=True)
class Validation:
    """Mean squared errors of predicting held-out people from their variants and covariates."""

    with_constraints: float
    without_constraints: float
    std_error: float
    """Of their difference, from its scatter over people."""


def cross_validate(model: JointModel, fit: Callable[[JointModel], Fit], rng: Seed) -> Validation:
    """Whatever depends on the cohort, such as the LD behind a GWAS's constraints, is made again in each fold."""
    folds = model.cohort.dealt(deal_folds(model.cohort.n, rng))
    errors: list[Matrix] = []
    for fold in track(range(FOLDS), "Cross-validating", FOLDS):
        training = model.take(np.flatnonzero(folds != fold))
        result = fit(training)
        fits = (result, result.alone or result)
        slopes, intercepts = np.column_stack([f.coef for f in fits]), np.array([f.intercept for f in fits])
        held_out = model.take(np.flatnonzero(folds == fold)).plain_rows
        errors += held_out.reduce(partial(_errors, slopes, intercepts, result.family == "binomial"), operator.add)
    with_them, without = np.vstack(errors).T
    scatter = np.std(with_them - without, ddof=1) / np.sqrt(len(without))
    return Validation(float(with_them.mean()), float(without.mean()), float(scatter))


def _errors(slopes: Matrix, intercepts: Vector, logistic: bool, block: Block) -> list[Matrix]:
    linear = block.X @ slopes + intercepts
    return [(block.y[:, None] - (expit(linear) if logistic else linear)) ** 2]
