"""`Fit`: the questions that users can ask of a fitted regression, by name."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from affinfer.arrays import Vector
from affinfer.display.summary import Summary
from affinfer.errors import InputError
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference
from affinfer.inference.joint import Test
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.model import prediction
from affinfer.model.bounded_bias import bounded_intervals
from affinfer.model.companions import with_companions
from affinfer.model.delta_method import nonlinear
from affinfer.model.fitted import Fitted
from affinfer.model.hypotheses import group_test, hypothesis_test
from affinfer.model.marginal_effects import marginal_effects
from affinfer.model.paper import Tabulated
from affinfer.model.quadratic import quadratic_form
from affinfer.model.summary import summarise


class Fit(Tabulated):
    """The result of `af.fit`. Print it for a summary.

    Attributes
    ----------
    coef : array, (p,)
        The point estimate used for prediction, without the intercept. It satisfies the exact constraints and the
        inequalities, and is finite even where `coefficients()` says that a term is not identified. With other
        studies, it is the pooled point.
    intercept : float
    terms : tuple of str
        The names of the terms, with `Intercept` first if there is one. `params` pairs them with their values.
    method, family, vcov, outcome : str
    sigma, df_resid, n_obs
        The noise level, its degrees of freedom, and the rows used.
    constraints_used : bool
        `False` where all the estimated constraints were dropped for conflict.
    verdicts : tuple of Verdict
        What these data make of each other study: its `name`, `test`, and whether it was `used` or looks `reversed`.
    alone : Fit or None
        Where there are other studies, the fit without them.
    pooled : Fit or None
        Where this fit is protected from other studies, the one that trusts them.
    """

    @property
    def params(self) -> Any:
        """`intercept` and `coef` as one pandas Series, indexed by `terms`."""
        import pandas as pd

        return pd.Series(self.theta.copy(), list(self.terms))

    @cached_property
    def residuals(self) -> Vector:
        """The outcome less its fitted mean, for each row that was used. With `trials`, both are shares."""
        rows = prediction.fitted_rows(self)
        return FAMILIES[self.family].residual(rows.X[:, 0], rows.y)

    def covariance(self) -> Any:
        """Return the covariance of `coefficients()`'s estimates as a pandas frame. Its diagonal is their errors²."""
        import pandas as pd

        at = np.arange(len(self.terms))
        if not self.estimator.noise.joint:
            raise InputError(f"This {self.method} fit has a variance for each estimate, but no covariances.")
        require_memory(24 * len(at) ** 2, f"The covariance of {len(at):,} terms", "Use linear for the sums you need.")
        errors, estimates = self.marginals(at).std_error, self.estimator.estimate(self.restrict(at)[0])
        # The default variance may raise a standard error, which keeps its correlations. A bias variance adds none.
        root, noise = self.variance.root(estimates), self.variance.std_errors(replace(estimates, bias_variance=None))
        root = root * np.where(np.isnan(errors), np.nan, noise / nonzero(row_norms(root)))[:, None]
        matrix = root @ root.T
        matrix[at, at] = errors**2
        return pd.DataFrame(matrix, list(self.terms), list(self.terms))

    def coefficients(
        self, group: Any = None, *, level: float = 0.95, alternative: str = "two-sided", simultaneous: bool = False
    ) -> Inference:
        """Return an interval for every term, or for the names or positions in `group`.

        `simultaneous` widens the intervals so that all of them cover at once.
        """
        at = np.arange(len(self.terms)) if group is None else self.layout.group(group)
        names = self.terms if group is None else [self.terms[position] for position in at]
        return with_companions(lambda fit: fit.intervals(at, names, level, alternative, simultaneous), self)

    def linear(
        self,
        loadings: Any,
        *,
        sparsity: int | None = None,
        level: float = 0.95,
        alternative: str = "two-sided",
        simultaneous: bool = False,
    ) -> Inference:
        """Return an interval for ηᵀβ, for each loading η.

        Parameters
        ----------
        loadings : vector, matrix, frame, dict or text such as `"a - b"`
            Numbers without names have a column for each term other than the intercept.
        sparsity : int, optional
            Makes a sparse method's intervals valid for any β with at most this many non-zero entries.
            The other methods' intervals assume no sparsity, and are valid as they are.
        simultaneous : bool
            Widens the intervals so that all of them cover at once.
        """
        matrix, constants, names = self.layout.loadings(loadings)
        if sparsity is not None and (not isinstance(sparsity, int | np.integer) or sparsity < 0):
            raise InputError(f"sparsity must be a whole number of coefficients, not {sparsity!r}.")
        if (sparsity is not None) + simultaneous + bool(constants.any()) > 1:
            raise InputError("Use only one of sparsity, simultaneous and a loading with a constant in each call.")

        def answer(fit: Fitted) -> Inference:
            if constants.any():
                return fit.affine(matrix, constants).inference(names, level, alternative)
            if sparsity is None or not fit.assumes_sparsity:
                return fit.intervals(matrix, names, level, alternative, simultaneous)
            return bounded_intervals(fit, matrix, names, int(sparsity), level, alternative)

        return with_companions(answer, self)

    def predict(
        self, X_new: Any, *, offset: Any = None, level: float = 0.95, alternative: str = "two-sided"
    ) -> Inference:
        """Return an interval for the mean outcome of each new row: for a binomial fit, its probability.

        The rows hold their own fixed effects and offset. `offset` takes the place of theirs: 0 gives rates.
        """
        return prediction.predict(self, X_new, offset, level, alternative)

    def nonlinear(self, text: Any, *, level: float = 0.95, alternative: str = "two-sided") -> Inference:
        """Return an interval for a smooth function of the coefficients, such as `"-b / (2*c)"`, by the delta method.

        The text, or each of a list, may use `+ - * / **` and functions such as `exp`, `log` and `sqrt`.
        """
        return nonlinear(self, text, level, alternative)

    def marginal_effects(
        self, variables: Any = None, *, level: float = 0.95, alternative: str = "two-sided"
    ) -> Inference:
        """Return each variable's effect on the mean outcome, averaged over the fitted rows, through all of its terms.

        It is a slope for a number, the change from 0 to 1 for an indicator, and from the first level for a category.
        """
        return marginal_effects(self, variables, level, alternative)

    def quadratic(
        self, group: Any = None, matrix: Any = "design", *, level: float = 0.95, alternative: str = "two-sided"
    ) -> Inference:
        """Return an interval for β_Gᵀ·M·β_G.

        `matrix` is `"design"` (the covariance of the group's columns, which gives the variance that they
        explain), `"identity"` (the squared length of β_G) or a square array.
        """
        return quadratic_form([self], [[1.0]], "quadratic form", group, matrix, level, alternative)

    def test(self, hypothesis: Any) -> Test:
        """Test text such as `"a = b = 0"`, or a `Constraints`, jointly.

        Inequalities are tested by χ̄². So are equations that make all of this fit's own inequalities equalities:
        after `"a <= b <= c"`, `"a = b = c"` is tested against that order.
        """
        return hypothesis_test(self, hypothesis)

    def test_group(self, group: Any = None) -> Test:
        """Test that a group of any size, even larger than n, is all zero, by its largest t statistic."""
        return group_test(self, group)

    def summary(self, group: Any = None) -> Summary:
        """Return what was assumed, used and set aside, and what the constraints did for `group`'s intervals."""
        return summarise(self, self.coefficients(group))

    def _with_tables(self) -> Summary:
        coefficients = self.coefficients()
        return replace(summarise(self, coefficients), tables=coefficients.tables())

    def __repr__(self) -> str:
        return str(self._with_tables())

    def _repr_html_(self) -> str:
        return self._with_tables()._repr_html_()
