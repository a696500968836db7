"""Guo, Cai and Cai's study of one person's treatment effect, with two arms of 501 coefficients each."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from affinfer.arrays import Matrix, Vector
from affinfer.inference.intervals import Inference
from affinfer.model.api import fit
from affinfer.model.two_fits import treatment_effect
from affinfer.studies.runner import Measures, Outcome, Row, Run
from affinfer.studies.sparse_designs import CONTROL_ARM, DESIGNS, dense_loading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EFFECT = 1.08  # The person's true treatment effect.
_SIZES = (100, 200, 400, 600, 1000)
_ARMS = (DESIGNS["slides"], CONTROL_ARM)

_Arms = list[tuple[Matrix, Vector]]


def _person(rng: Generator) -> Vector:
    """Draw the slides' covariates, and move them to the nearest point at which the effect is theirs."""
    x, gap = dense_loading(rng), _ARMS[0].beta - _ARMS[1].beta
    return x + gap * float((EFFECT - (_ARMS[0].intercept - _ARMS[1].intercept) - x @ gap) / (gap @ gap))


def _debiased(method: str, arms: _Arms, x: Vector) -> Inference:
    treated, control = (fit(X, y, method=method, vcov="classical") for X, y in arms)
    return treatment_effect(treated, control, x[None])


def _plug_in_lasso(arms: _Arms, x: Vector) -> Inference:
    """The difference of the two lasso predictions, which has no standard error."""
    treated, control = (fit(X, y, method="hits", vcov="classical") for X, y in arms)
    estimate = treated.intercept - control.intercept + x @ (treated.coef - control.coef)
    return Inference.of(["effect"], np.array([estimate]), np.array([np.nan]), np.inf)


def _plug_in_debiased(arms: _Arms, x: Vector) -> Inference:
    """The same sum, of coefficients that are debiased one at a time."""
    fits = [fit(X, y, method="hits", vcov="classical") for X, y in arms]
    sums = [arm.estimator.estimate(np.arange(len(x) + 1)).combine(np.append(1.0, x)[None]) for arm in fits]
    errors = [arm.variance.std_errors(estimates) for arm, estimates in zip(fits, sums, strict=True)]
    return Inference.of(["effect"], sums[0].value - sums[1].value, np.hypot(*errors), np.inf)


METHODS: dict[str, Callable[[_Arms, Vector], Inference]] = {
    "sparse": partial(_debiased, "sparse"),
    "hits": partial(_debiased, "hits"),
    "plug-in lasso": _plug_in_lasso,
    "plug-in debiased": _plug_in_debiased,
}


def trial(n: int, rng: Generator) -> Measures:
    """Return, for each method: coverage, length, a one-sided rejection at 5%, the error and the CPU time."""
    arms, x = [replace(arm, n=n).draw(rng) for arm in _ARMS], _person(rng)
    measures = {}
    for name, method in METHODS.items():
        start = time.process_time()
        effect = method(arms, x)
        seconds = time.process_time() - start
        low, high, estimate = effect.conf_low[0], effect.conf_high[0], effect.estimate[0]
        tests = [low <= EFFECT <= high, high - low, estimate > 0 and effect.p_value[0] < 0.1]
        measures[name] = [*([np.nan] * 3 if np.isnan(low) else tests), estimate - EFFECT, seconds]
    return measures


def treatment(run: Run) -> Outcome:
    table: list[Row] = []
    for n, draws in zip(_SIZES, run.replicate(trial, _SIZES), strict=True):
        for name, values in draws.items():
            means = dict(zip(("coverage", "length", "power", "bias"), values.mean(axis=0).tolist(), strict=False))
            rmse, seconds = float(np.sqrt(np.mean(values[:, 3] ** 2))), float(np.median(values[:, 4]))
            table.append({"n": n, "method": name, **means, "root mean squared error": rmse, "seconds": seconds})
    return Outcome(table, partial(_draw, table))


def _draw(table: list[Row], figure: "Figure") -> None:
    figure.set_size_inches(11, 3)
    measures = ("coverage", "length", "power", "root mean squared error", "seconds")
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        for name in METHODS:
            axes.plot(_SIZES, [row[measure] for row in table if row["method"] == name], "o-", label=name)
        axes.set(title=measure.capitalize(), xlabel="People in each arm")
    figure.axes[0].axhline(0.95, color="grey", linewidth=0.8)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS))
