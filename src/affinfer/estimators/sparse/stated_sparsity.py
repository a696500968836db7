"""Intervals that stay valid for any β with at most k non-zero entries, however weak and however placed.

For any w, the error of ηᵀθ̂ + wᵀ(y − Xθ̂) is noise plus a bias of at most ‖Xᵀw − η‖∞·‖β̂ − β‖₁.
The debiasing w suits sparse loadings, and w = 0, the plug-in estimate, suits dense ones. Theory's bound on the
last factor is too loose to use, so it is found by simulating hard cases on the user's own X. A known covariance
of the rows gives a third interval with no bias at all. Each loading gets the shortest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from affinfer.arrays import Indices, Matrix, Vector, batches
from affinfer.estimators.base import BoundedBias
from affinfer.estimators.estimates import Estimates
from affinfer.estimators.problem import Problem
from affinfer.estimators.sparse.debiased import Debiased
from affinfer.estimators.sparse.estimated_constraints import Informed
from affinfer.estimators.sparse.loadings import split
from affinfer.estimators.sparse.repeated_rows import distinct
from affinfer.estimators.sparse.selection import detection_threshold
from affinfer.family import FAMILIES
from affinfer.kernels.columns import Columns
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.progress import track

_SIZES = (0.7, 1.0, 1.5, 2.5, 4.0)
"""The simulated effects, as multiples of τ. Correlation hides effects well over the threshold.

With 1 alone, a loading along effects that cancel in pairs covers 0.89 and not 1.00."""
_DRAWS = 8
"""The refits for each size and placement, from which the mean and standard deviation of the error are taken.

It trades time for steadiness. With 2, that loading still covers 1.00."""
_FOLDS = 3
"""Later folds of the held-out half get a better pilot. With one fold, intervals for eight effects are 20% longer."""
_FEWEST_TO_SPLIT = 30
"""The held-out form is offered only with this many rows, since it fits a pilot to half of them."""
_FORMS = ("debiased and widened", "centred at the plug-in estimate", "debiased by design_cov on held-out rows")

_calibrated: "WeakKeyDictionary[Debiased, dict[int, Matrix]]" = WeakKeyDictionary()


def bounded(
    estimator: Debiased | Informed,
    problem: Problem,
    loadings: Matrix,
    sparsity: int,
    std_errors: Callable[[Estimates], Vector],
    t: float,
) -> BoundedBias:
    """See `SparseEstimator.bounded`."""
    base = estimator.base if isinstance(estimator, Informed) else estimator
    given = base.columns.all_penalised().with_unpenalised(problem.unpenalised)
    errors = _calibrated.setdefault(base, {})
    if sparsity not in errors:
        errors[sparsity] = _l1_errors(base, given, sparsity, problem.seed)
    held_out = _HeldOut.of(problem, base)

    def forms(eta: Matrix) -> list[BoundedBias]:
        found = _widened(std_errors, base, given, eta, base.noise.scale * errors[sparsity])
        return found if held_out is None else [*found, held_out.form(eta, t)]

    value, std_error, bias = np.empty((3, len(loadings)))
    used: set[int] = set()
    for part in batches(len(loadings), max(2**22 // loadings.shape[1], 16)):
        eta = np.nan_to_num(loadings[part])
        candidates = kinds = forms(eta)
        if isinstance(estimator, Informed):
            gain, reduced = estimator.reduce(eta)
            known, error = gain @ estimator.c, row_norms(gain @ estimator.error_root)
            candidates = kinds + [
                BoundedBias(f.value + known, np.hypot(f.std_error, error), f.bias) for f in forms(reduced)
            ]
        table = np.array([(form.value, form.std_error, form.bias) for form in candidates])
        best = np.where(np.isnan(table[:, 0]), np.inf, table[:, 2] + t * table[:, 1]).argmin(axis=0)
        value[part], std_error[part], bias[part] = table[best, :, np.arange(len(eta))].T
        used |= set((best % len(kinds)).tolist())
    value[np.isnan(loadings).any(axis=1)] = np.nan
    std_error[np.isnan(value)] = np.nan

    notes = [f"Valid for up to {sparsity:,} non-zero coefficients: {'; or '.join(_FORMS[i] for i in sorted(used))}."]
    if (found := len(base.columns.unpenalised) - len(given.unpenalised)) > sparsity:
        notes.append(f"But {found:,} coefficients stand out in these data, which is more than sparsity allows.")
    return BoundedBias(value, std_error, bias, tuple(notes))


def _widened(
    std_errors: Callable[[Estimates], Vector], base: Debiased, given: Columns, eta: Matrix, errors: Matrix
) -> list[BoundedBias]:
    """Return the debiased and the plug-in form, each widened by its largest slack times its ℓ₁ error."""
    parts, debiased = split(given, base.unknown(eta)), base.debias(eta, np.zeros(len(eta), dtype=bool))
    plug_in = Estimates(eta @ base.coef, parts.weights)
    forms = []
    for estimates, (mean, sd) in zip((debiased, plug_in), errors, strict=True):
        slack = np.abs(parts.linear - given.products(estimates.weights - parts.weights)).max(axis=1, initial=0.0)
        std_error = np.hypot(std_errors(estimates), slack * sd)
        forms.append(BoundedBias(np.where(debiased.identified, estimates.value, np.nan), std_error, slack * mean))
    return forms


def _l1_errors(base: Debiased, given: Columns, sparsity: int, seed: int) -> Matrix:
    """Return the mean and the standard deviation of ‖β̂ − β‖₁/σ̂ in the hardest of the simulated cases.

    The first row leaves out the selected columns, on which debiasing allows no slack. The second counts all.
    """
    rng, live = np.random.default_rng(seed), np.flatnonzero(given.length)
    threshold, k = detection_threshold(len(given.length)), min(sparsity, len(live))
    cases = [(size, paired) for size in _SIZES for paired in (False, True)]
    errors = np.zeros((len(cases), _DRAWS, 2))
    for case, (size, paired) in enumerate(track(cases, "Calibrating", len(cases))):
        for draw in range(_DRAWS):
            beta = size * threshold * _signs(given, rng.choice(live, k, replace=False), paired, rng)
            y = given.combine(beta[None])[0] + rng.standard_normal(len(given.root_weights))
            columns, coef, residuals = base.pilot(given, y)
            error = np.abs(coef[given.centred :] * given.length - beta) / np.sqrt(
                residuals @ residuals / columns.df_resid
            )
            errors[case, draw] = error.sum() - error[columns.unpenalised].sum(), error.sum()
    mean, sd = errors.mean(axis=1), errors.std(axis=1, ddof=1)
    hardest = mean.argmax(axis=0), [0, 1]
    return np.column_stack([np.maximum(mean[hardest], 0.0), sd[hardest]])


def _signs(given: Columns, chosen: Indices, paired: bool, rng: np.random.Generator) -> Vector:
    """Put random signs on the chosen columns; or on half of them, and cancel each by its closest other column."""
    signs, half = np.zeros(len(given.length)), paired * len(chosen) // 2
    kept = chosen[half:]
    signs[kept] = rng.choice([-1.0, 1.0], len(kept))
    for j, cosines in zip(kept, given.products(given.take(kept[:half])), strict=False):
        partner = np.where(signs == 0, np.abs(cosines), -1.0).argmax()
        signs[partner] = -signs[j] * np.sign(cosines[partner])
    return signs


@dataclass(frozen=True)
class _HeldOut:
    """With Σ known, ηᵀβ̂ + ηᵀΣ⁻¹x(y − xᵀβ̂) is unbiased in every row that β̂ has not seen, whatever β is.

    Half of the rows are held out, in folds. Each fold's β̂ sees only earlier rows, which keeps the terms uncorrelated.
    """

    X: Matrix
    """The held-out rows, centred if there is an intercept."""
    mean: Vector | None
    level: float
    factor: tuple[Matrix, bool]
    fold: Indices
    slopes: Matrix
    """(folds, p)"""
    residuals: Vector

    @classmethod
    def of(cls, problem: Problem, base: Debiased) -> "_HeldOut | None":
        """Return `None` unless the rows are independent draws of a linear model with a known, regular covariance."""
        enough = len(base.residuals) >= _FEWEST_TO_SPLIT + 2 * len(problem.unpenalised)
        if problem.design_cov is None or not FAMILIES[problem.family].linear or problem.rows.clustered or not enough:
            return None
        try:
            factor = cho_factor(problem.design_cov)
        except LinAlgError:
            return None
        data, centred = distinct(problem).data, problem.intercept
        mean, level = centred * data.X.mean(axis=0), centred * float(data.y.mean())
        X, y = data.X - mean, data.y - level
        parts = np.array_split(np.random.default_rng(problem.seed).permutation(len(y)), 2 * _FOLDS)
        slopes, residuals = np.empty((_FOLDS, X.shape[1])), []
        for k, rows in enumerate(parts[_FOLDS:]):
            earlier = np.concatenate(parts[: _FOLDS + k])
            weights = None if data.weights is None else data.weights[earlier]
            given = Columns.of(X[earlier], weights, centred).with_unpenalised(problem.unpenalised)
            slopes[k] = base.pilot(given, given.root_weights * y[earlier])[1][centred:]
            residuals.append(y[rows] - X[rows] @ slopes[k])
        fold = np.repeat(np.arange(_FOLDS), [len(part) for part in residuals])
        later = X[np.concatenate(parts[_FOLDS:])]
        return cls(later, mean if centred else None, level, factor, fold, slopes, np.concatenate(residuals))

    def form(self, eta: Matrix, t: float) -> BoundedBias:
        level = np.zeros((len(eta), 1))
        if self.mean is not None:
            level, eta = eta[:, :1], eta[:, 1:] - eta[:, :1] * self.mean
        directions = cho_solve(self.factor, eta.T).T @ self.X.T
        terms = (eta @ self.slopes.T)[:, self.fold] + (directions + level) * self.residuals + level * self.level
        n, value, sd = terms.shape[1], terms.mean(axis=1), terms.std(axis=1, ddof=1)
        # Along a dense β the terms are skewed like χ². By Edgeworth's expansion, skewness γ shifts the quantile t of
        # a studentised mean by γ(2t² + 1)/(6√n).
        skewness = np.mean(((terms - value[:, None]) / nonzero(sd)[:, None]) ** 3, axis=1)
        return BoundedBias(value, sd / np.sqrt(n), (2 * t**2 + 1) / 6 * np.abs(skewness) * sd / n)
