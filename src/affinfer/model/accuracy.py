"""How far any estimate is from the truth, judged on rows that it has not seen."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from affinfer.errors import InputError
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference, open_ended, tail_area
from affinfer.inputs.names import column_names, require_aligned
from affinfer.inputs.numbers import as_covariance, as_matrix, as_named_vector, as_vector, check_finite
from affinfer.kernels.tails import log_f_tail
from affinfer.model.fitted import Fitted


def accuracy(
    estimate: Any,
    X_holdout: Any,
    y_holdout: Any,
    *,
    sigma: float,
    design_cov: Any = None,
    norm: float = 2,
    sparsity: int | None = None,
    level: float = 0.95,
    alternative: str = "two-sided",
) -> Inference:
    """Return an interval for the squared error of an estimate of β.

    On m held-out Gaussian rows, ‖y − Xβ̂‖² / (σ² + ‖β̂ − β‖²_Σ) is χ² on m degrees of freedom. The p-value
    tests that the error is zero.

    Parameters
    ----------
    estimate : array, (p,), or Fit
        A `Fit` brings its intercept.
    X_holdout, y_holdout : array
        Rows that played no part in the estimate.
    sigma : float
        The known standard deviation of the noise.
    design_cov : array, optional
        Σ. Without it the error is in the Σ-norm, the excess error of prediction; with it, in the ℓ_r norm.
    norm : float
        r, from 1 to 2. Below 2, it needs `design_cov` and `sparsity`.
    sparsity : int, optional
        The most non-zero entries that β may have.
    """
    tail = tail_area(level, alternative)
    if not isinstance(sigma, Real) or not 0 <= sigma < np.inf:
        raise InputError(f"sigma must be the noise's standard deviation, zero or more, not {sigma!r}.")
    require_aligned(X_holdout, y_holdout, "y_holdout")
    coef, fitted, names = _predictions(estimate, X_holdout)
    residuals = as_vector(y_holdout, "y_holdout", len(fitted)) - fitted
    rss, m = float(residuals @ residuals), len(residuals)
    if not m:
        raise InputError("X_holdout has no rows.")
    least, usual, most = _norm_ratios(coef, names, design_cov, norm, sparsity)
    low, point, high = np.maximum(
        rss / np.array([[special.chdtri(m, tail)], [m], [special.chdtri(m, 1 - tail)]]) - sigma**2, 0
    )
    ratio = rss / m / sigma**2 if sigma else np.inf
    log_p = (
        np.log([max(special.chdtr(m, m * ratio), 1e-300)]) if alternative == "less" else log_f_tail(ratio, m, np.inf)
    )
    return Inference(
        ("squared error" if design_cov is not None else "squared Σ-error",),
        point * usual,
        np.array([rss / m * np.sqrt(2 / m) * usual]),
        np.array([m * ratio]),
        log_p / np.log(10),
        *open_ended(low * least, high * most, alternative),
        level,
        alternative,
    )


def _predictions(estimate: Any, X_holdout: Any) -> tuple[Any, Any, tuple[str, ...] | None]:
    if isinstance(estimate, Fitted):
        if not FAMILIES[estimate.family].linear:
            raise InputError(f"accuracy is for linear regression, not for family={estimate.family!r}.")
        if estimate.effects or estimate.layout.design.has_offset:
            raise InputError("accuracy is for a fit with no offset or absorbed fixed effects. Write them as terms.")
        X = estimate.layout.new_rows(X_holdout)[0]
        check_finite(X, "X_holdout", estimate.layout.design.columns)
        return estimate.coef, X @ estimate.coef + estimate.intercept, estimate.layout.design.columns
    X, names = as_matrix(X_holdout, "X_holdout"), column_names(X_holdout)
    X = X.T if np.ndim(X_holdout) == 1 and np.size(estimate) == 1 else X
    coef = as_named_vector(estimate, "estimate (one entry for each column of X_holdout)", X.shape[1], names)
    return coef, X @ coef, names


def _norm_ratios(
    coef: Any, names: tuple[str, ...] | None, design_cov: Any, norm: float, sparsity: int | None
) -> tuple[float, float, float]:
    """Return the least, a typical and the greatest ratio of the wanted squared norm to the squared Σ-norm."""
    if not isinstance(norm, Real) or not 1 <= norm <= 2:
        raise InputError(f"norm must lie from 1 to 2, not {norm!r}.")
    if norm < 2 and (design_cov is None or not isinstance(sparsity, int | np.integer) or sparsity < 0):
        raise InputError("A norm below 2 needs design_cov, and sparsity: the most non-zero entries that β may have.")
    if design_cov is None:
        return 1.0, 1.0, 1.0
    spectrum = np.linalg.eigvalsh(as_covariance(design_cov, "design_cov", len(coef), names))
    if spectrum[0] <= 1e-14 * spectrum[-1]:
        raise InputError("design_cov is singular, so some errors can never be seen. Leave it out for the Σ-norm.")
    # For an error with s non-zero entries, ‖·‖₂² ≤ ‖·‖ᵣ² ≤ s^(2/r − 1)·‖·‖₂², by Hölder's inequality.
    holder = max(1, min(len(coef), (sparsity or 0) + np.count_nonzero(coef))) ** (2 / norm - 1)
    return 1 / spectrum[-1], np.sqrt(holder) / spectrum.mean(), holder / spectrum[0]
