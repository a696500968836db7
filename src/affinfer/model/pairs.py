"""Questions about two independent fits of the same terms, such as the two arms of a trial."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.arrays import Matrix
from affinfer.errors import InputError, listing
from affinfer.inference.intervals import Inference
from affinfer.inference.links import probability_difference
from affinfer.inputs.numbers import is_frame
from affinfer.model.quadratic import quadratic_form
from affinfer.model.result import Fit


def treatment_effect(
    treated: Fit, control: Fit, X_new: Any, *, level: float = 0.95, alternative: str = "two-sided"
) -> Inference:
    """Return an interval for each new row's mean outcome when treated, less that when not.

    The fits must come from different people. For binomial fits the effect is a difference of probabilities.
    `alternative="greater"` tests whether the treatment raises that person's outcome.
    """
    _require_independent(treated, control)
    if treated.terms != control.terms and not is_frame(X_new):
        raise InputError("The two fits have their terms in different orders. Give X_new as a frame, with names.")
    (X_treated, names), (X_control, _) = (fit.layout.new_rows(X_new) for fit in (treated, control))
    return effect_at(treated, control, X_treated, X_control, names, level, alternative)


def effect_at(
    treated: Fit,
    control: Fit,
    X_treated: Matrix,
    X_control: Matrix,
    names: Sequence[str],
    level: float,
    alternative: str,
) -> Inference:
    """The same, for rows that are already each fit's columns of X."""
    first = treated.marginals(treated.layout.at_rows(X_treated))
    second = control.marginals(control.layout.at_rows(X_control))
    effect = (first - second).inference(names, level, alternative)
    if treated.family == "binomial":
        arms = (
            arm.inference(names, level, alternative=side)
            for arm, side in ((first, alternative), (second, _FLIP[alternative]))
        )
        effect = probability_difference(effect, *arms)
    if treated.alone is None and control.alone is None:
        return effect
    own = (treated.alone or treated, control.alone or control)
    return replace(effect, alone=effect_at(*own, X_treated, X_control, names, level, alternative))


_FLIP = {"two-sided": "two-sided", "greater": "less", "less": "greater"}


def inner_product(
    fit1: Fit,
    fit2: Fit,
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
    fit1: Fit,
    fit2: Fit,
    group: Any = None,
    matrix: Any = "identity",
    *,
    level: float = 0.95,
    alternative: str = "two-sided",
) -> Inference:
    """Return an interval for the squared distance (β₁ − β₂)ᵀ·M·(β₁ − β₂), with options as in `Fit.quadratic`."""
    _require_independent(fit1, fit2)
    return quadratic_form([fit1, fit2], [[1, -1], [-1, 1]], "squared distance", group, matrix, level, alternative)


def _require_independent(first: Fit, second: Fit) -> None:
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise InputError("Give two results of af.fit.")
    if first.layout is second.layout:
        raise InputError("Both fits are of the same rows. They must come from two separate groups.")
    if first.family != second.family:
        raise InputError(f"One fit is {first.family} and the other {second.family}. Fit both with one family.")
    # Formulas may give each arm its own categories, so then the rows' variables are what must agree.
    designs = (first.layout.design, second.layout.design)
    own, other = (set(getattr(design.encode, "variables", design.columns)) for design in designs)
    if own != other:
        raise InputError(f"Only one of the fits uses {listing(sorted(own ^ other))}. Fit both with the same terms.")
    if _share_a_study(first, second):
        raise InputError(
            "Both fits use the same estimated constraints, so their errors are not independent. "
            "Compare their `.alone` fits, or fit both groups in one model."
        )


def _share_a_study(first: Fit, second: Fit) -> bool:
    one, other = first.knowledge.estimated, second.knowledge.estimated
    if one is None or other is None or not (first.constraints_used and second.constraints_used):
        return False
    return np.array_equal(one.c, other.c) and one.error_root is not None and bool(one.error_root.any())
