"""`affinfer.fit` as a scikit-learn regressor."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from affinfer.arrays import Vector
from affinfer.errors import import_extra
from affinfer.inputs.names import require_all_aligned
from affinfer.model.api import fit

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn", "ConstrainedRegressor")

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

if TYPE_CHECKING:
    from affinfer.inference.intervals import Inference

__all__ = ["ConstrainedRegressor"]


class ConstrainedRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression with constraints on the coefficients, for any number of rows and columns.

    Parameters
    ----------
    constraints : Constraints, str, or a list of either
        Text uses a frame's column names, or `x0`, `x1`, ... for an array. In a pipeline they apply to the
        columns that reach this step, in those columns' units.
    fit_intercept : bool
    method, vcov, design_cov, degree, spectrum, unpenalised, on_conflict
        As in `affinfer.fit`.
    random_state : int, numpy.random.RandomState or None
        The seed of any random step.

    Attributes
    ----------
    coef_ : array, (p,)
    intercept_ : float
    result_ : Fit
        The intervals, tests and summary.
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        constraints: Any = None,
        *,
        fit_intercept: bool = True,
        method: str = "auto",
        vcov: str = "auto",
        design_cov: Any = None,
        degree: int | None = None,
        spectrum: tuple[float, float] | None = None,
        unpenalised: Any = None,
        on_conflict: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.method = method
        self.vcov = vcov
        self.design_cov = design_cov
        self.degree = degree
        self.spectrum = spectrum
        self.unpenalised = unpenalised
        self.on_conflict = on_conflict
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weights: Any = None, clusters: Any = None) -> Self:
        """Fit the model. `clusters` labels rows that depend on each other.

        `weights` are precision weights. They are not called `sample_weight`, by which scikit-learn means
        repeated rows: repeats would shorten the intervals and change the choice of method.
        """
        # Validation drops X's index, so the other indexes are checked against it first, and then dropped too.
        require_all_aligned({"X": X, "weights": weights, "clusters": clusters})
        weights, clusters = (v.reset_index(drop=True) if hasattr(v, "iloc") else v for v in (weights, clusters))
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True, ensure_min_samples=2)
        keywords = self.get_params(deep=False)
        intercept, seed = keywords.pop("fit_intercept"), keywords.pop("random_state")
        rng = seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed
        self.result_ = fit(
            self._named(X),
            y,
            intercept=intercept,
            weights=weights,
            clusters=clusters,
            rng=rng,
            **keywords,
        )
        self.coef_, self.intercept_ = self.result_.coef, self.result_.intercept
        return self

    def predict(self, X: Any) -> Vector:
        """Return X·coef_ + intercept_."""
        return np.asarray(self._checked(X) @ self.coef_ + self.intercept_)

    def predict_interval(self, X: Any, level: float = 0.95) -> "Inference":
        """Return a confidence interval for the mean outcome of each row."""
        X = self._checked(X)
        return self.result_.predict(self._named(X), level=level)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)

    def _named(self, X: Any) -> Any:
        """Give back the column names that validation took off, so that constraints can use them."""
        if not hasattr(self, "feature_names_in_"):
            return X
        import pandas as pd

        return pd.DataFrame(X if isinstance(X, np.ndarray) else X.toarray(), columns=self.feature_names_in_, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
