"""Five-fold cross-validated error: pooled with other studies, without them, and without any variants."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Matrix, Seed, Vector
from affinfer.constraints.reference import FOLDS, deal_folds
from affinfer.family import FAMILIES, Family
from affinfer.genetics.joint_model import JointModel
from affinfer.model.api import fit_design
from affinfer.model.options import Options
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
    covariates_alone: float
    """With no variants at all, which the others must beat to be of any use."""


def cross_validate(model: JointModel, fit: Callable[[JointModel], Fit], rng: Seed) -> Validation:
    """Whatever depends on the cohort's trait is estimated again in each fold."""
    folds = model.cohort.dealt(deal_folds(model.cohort.n, rng))
    errors: list[Matrix] = []
    for fold in track(range(FOLDS), "Cross-validating", FOLDS):
        training = model.take(np.flatnonzero(folds != fold))
        result = fit(training)
        bare = fit_design(
            replace(training, variants=model.variants.select(np.flatnonzero(folds != fold), slice(0))).design,
            None,
            Options(family=result.family),
        )
        slopes = np.column_stack([result.coef, (result.alone or result).coef, np.pad(bare.coef, (model.variants.m, 0))])
        intercepts = np.array([each.intercept for each in (result, result.alone or result, bare)])
        held_out = model.take(np.flatnonzero(folds == fold)).rows
        errors += held_out.reduce(partial(_errors, slopes, intercepts, FAMILIES[result.family]), operator.add)
    with_them, without, neither = np.vstack(errors).T
    scatter = np.std(with_them - without, ddof=1) / np.sqrt(len(without))
    return Validation(float(with_them.mean()), float(without.mean()), float(scatter), float(neither.mean()))


def _errors(slopes: Matrix, intercepts: Vector, family: Family, block: Block) -> list[Matrix]:
    return [(block.y[:, None] - family.mean(block.X @ slopes + intercepts)) ** 2]
