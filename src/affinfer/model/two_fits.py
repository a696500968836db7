"""Questions about two independent fits of the same terms, such as the two arms of a trial."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from affinfer.arrays import Matrix
from affinfer.errors import InputError, listing
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference
from affinfer.inference.links import mean_difference
from affinfer.inputs.numbers import is_frame
from affinfer.model.companions import with_companions
from affinfer.model.fitted import Fitted
from affinfer.model.quadratic import quadratic_form
from affinfer.model.shared_studies import shared_covariance


def treatment_effect(
    treated: Fitted, control: Fitted, X_new: Any, *, level: float = 0.95, alternative: str = "two-sided"
) -> Inference:
    """Return an interval for each new row's mean outcome when treated, less that when not.

    The fits must come from different people. For binomial fits the effect is a difference of probabilities.
    Any offset is taken as zero, so that for counts it is a difference of rates.
    `alternative="greater"` tests whether the treatment raises that person's outcome.
    """
    _require_independent(treated, control)
    if treated.effects or control.effects:
        raise InputError(
            "Two fits with absorbed fixed effects have no common level to compare. Write the groups as C(name), or "
            "fit one model with the treatment as a term."
        )
    if treated.terms != control.terms and not is_frame(X_new):
        raise InputError("The two fits have their terms in different orders. Give X_new as a frame, with names.")
    (X_treated, names), (X_control, _) = (fit.layout.new_rows(X_new) for fit in (treated, control))
    return with_companions(partial(effect_at, X_treated, X_control, names, level, alternative), treated, control)


def effect_at(
    X_treated: Matrix,
    X_control: Matrix,
    names: Sequence[str],
    level: float,
    alternative: str,
    treated: Fitted,
    control: Fitted,
) -> Inference:
    """The same, for rows that are already each fit's columns of X."""
    at_treated, at_control = treated.layout.at_rows(X_treated), control.layout.at_rows(X_control)
    first, second = treated.marginals(at_treated), control.marginals(at_control)
    covariance = shared_covariance(treated, control, at_treated, at_control)
    if FAMILIES[treated.family].linear:
        return first.minus(second, covariance).inference(names, level, alternative)
    # The arms' own margins are added up, which would not hold for margins that a prior has shaped.
    first, second = (replace(arm, prior=None) for arm in (first, second))
    return mean_difference(
        FAMILIES[treated.family],
        first.minus(second, covariance).inference(names, level, alternative),
        first.inference(names, level, alternative),
        second.inference(names, level, _FLIP[alternative]),
    )


_FLIP = {"two-sided": "two-sided", "greater": "less", "less": "greater"}


def inner_product(
    fit1: Fitted,
    fit2: Fitted,
    group: Any = None,
    matrix: Any = "identity",
    *,
    level: float = 0.95,
    alternative: str = "two-sided",
) -> Inference:
    """Return an interval for β₁ᵀ·M·β₂. `group` and `matrix` are as in `Fit.quadratic`."""
    _require_independent(fit1, fit2)
    return quadratic_form([fit1, fit2], [[0, 0.5], [0.5, 0]], "inner product", group, matrix, level, alternative)


def distance(
    fit1: Fitted,
    fit2: Fitted,
    group: Any = None,
    matrix: Any = "identity",
    *,
    level: float = 0.95,
    alternative: str = "two-sided",
) -> Inference:
    """Return an interval for the squared distance (β₁ − β₂)ᵀ·M·(β₁ − β₂), with options as in `Fit.quadratic`."""
    _require_independent(fit1, fit2)
    return quadratic_form([fit1, fit2], [[1, -1], [-1, 1]], "squared distance", group, matrix, level, alternative)


def _require_independent(first: Fitted, second: Fitted) -> None:
    if not (isinstance(first, Fitted) and isinstance(second, Fitted)):
        raise InputError("Give two results of af.fit.")
    if first.layout is second.layout:
        raise InputError("Both fits are of the same rows. They must come from two separate groups.")
    if first.family != second.family:
        raise InputError(f"One fit is {first.family} and the other {second.family}. Fit both with one family.")
    # Formulas may give each arm its own categories, so then the rows' variables are what must agree.
    own, other = (set(fit.layout.design.variables) for fit in (first, second))
    if own != other:
        raise InputError(f"Only one of the fits uses {listing(sorted(own ^ other))}. Fit both with the same terms.")
