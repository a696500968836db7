"""A fitted regression, and the questions that can be asked of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from affinfer.arrays import Loadings, Mask, Vector
from affinfer.constraints.system import System
from affinfer.display.summary import Summary
from affinfer.errors import InputError
from affinfer.estimators import METHODS
from affinfer.estimators.base import Estimator, Problem
from affinfer.estimators.update import compare, has_covariance
from affinfer.evidence.knowledge import Knowledge
from affinfer.evidence.pooling import StudyErrors
from affinfer.evidence.verdict import Verdict
from affinfer.family import FAMILIES
from affinfer.inference.chi_bar import Cone
from affinfer.inference.intervals import Inference, tail_area
from affinfer.inference.joint import Test, compatibility_test
from affinfer.inference.marginal import Marginals, Priors, marginals
from affinfer.inference.simultaneous import joint_root, simultaneous_inference
from affinfer.kernels.linalg import nonzero, row_norms
from affinfer.limits import require_memory
from affinfer.model import prediction
from affinfer.model.companions import with_companions
from affinfer.model.hypotheses import group_test, hypothesis_test
from affinfer.model.inequalities import Restricted, cone
from affinfer.model.layout import Layout
from affinfer.model.options import Options
from affinfer.model.paper import Tabulated
from affinfer.model.summary import summarise
from affinfer.variance import estimate_variance
from affinfer.variance.base import Dependence, Variance


@dataclass(frozen=True)
class Borrowing:
    """What a fit has from other studies."""

    alone: "Fit"
    verdicts: tuple[Verdict, ...]
    compatibility: Test | None
    """Of all the studies together."""
    discrepancies: Callable[[], Inference | None]
    errors: StudyErrors | None = None
    """Of the studies that the fit's own estimates draw on."""
    pooled: "Fit | None" = None
    """The fit that trusts the studies, where this one is protected from them."""
    priors: Priors | None = None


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

    def __init__(
        self,
        layout: Layout,
        problem: Problem,
        options: Options,
        method: str,
        estimator: Estimator,
        knowledge: Knowledge,
        borrowing: Borrowing | None = None,
        variance: Variance | None = None,
    ) -> None:
        design = layout.design
        self.layout, self.problem, self.options, self.estimator = layout, problem, options, estimator
        self.knowledge, self.borrowing = knowledge, borrowing
        self.alone: Fit | None = borrowing.alone if borrowing else None
        self.pooled: Fit | None = borrowing.pooled if borrowing else None
        self.verdicts = borrowing.verdicts if borrowing else ()
        self.method, self.family, self.vcov = method, options.family, options.vcov
        self.terms, self.outcome = layout.terms, design.outcome
        self.sigma, self.df_resid, self.n_obs = estimator.sigma, estimator.df_resid, design.rows.n
        self.constraints_used = not self.verdicts or any(verdict.used for verdict in self.verdicts)
        self.restricted = None if knowledge.inequalities is None else Restricted.of(self, knowledge.inequalities)
        point = self.pooled or self.restricted
        self.theta: Vector = layout.expand(estimator.coef) if point is None else point.theta
        self.coef: Vector = self.theta[design.intercept :]
        self.intercept = float(self.theta[0]) if design.intercept else 0.0
        self.effects = estimator.noise.effects or problem.effects
        noise, dependence = replace(estimator.noise, effects=self.effects), Dependence(design.two_way, options.lags)
        self.variance = variance or estimate_variance(noise, problem.rows, options.vcov, dependence)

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

    @cached_property
    def r_squared(self) -> float:
        """The share of the outcome's variance that is explained, fixed effects included; or of a family's deviance."""
        return prediction.r_squared(self)

    def covariance(self) -> Any:
        """Return the covariance of `coefficients()`'s estimates as a pandas frame. Its diagonal is their errors²."""
        import pandas as pd

        at = np.arange(len(self.terms))
        if not self.estimator.noise.joint:
            raise InputError(f"This {self.method} fit has a variance for each estimate, but no covariances.")
        require_memory(24 * len(at) ** 2, f"The covariance of {len(at):,} terms", "Use linear for the sums you need.")
        errors, estimates = self.marginals(at).std_error, self.estimator.estimate(self.restrict(at)[0])
        # A cautious variance may have raised an error, and its correlations stay. An allowance is independent.
        root, noise = self.variance.root(estimates), self.variance.std_errors(replace(estimates, allowance=None))
        root = root * np.where(np.isnan(errors), np.nan, noise / nonzero(row_norms(root)))[:, None]
        matrix = root @ root.T
        matrix[at, at] = errors**2
        return pd.DataFrame(matrix, list(self.terms), list(self.terms))

    @property
    def assumes(self) -> str:
        """What the method needs to be true."""
        return METHODS[self.method, self.family].assumes

    @property
    def assumes_sparsity(self) -> bool:
        return METHODS[self.method, self.family].sparse

    @property
    def stands_alone(self) -> bool:
        """`False` where the rows leave no residual, and estimated constraints had to supply the noise level."""
        return self.method not in ("least-squares", "projected") or self.estimator.noise.n_fitted < self.n_obs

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

        def answer(fit: Fit) -> Inference:
            if constants.any():
                return fit.affine(matrix, constants).inference(names, level, alternative)
            if sparsity is None or not fit.assumes_sparsity:
                return fit.intervals(matrix, names, level, alternative, simultaneous)
            from affinfer.model.sparsity import bounded

            tail_area(level, alternative)
            restricted, lost = fit.layout.restrict(matrix)
            return bounded(fit, restricted, names, int(sparsity), level, alternative).without(lost)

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
        from affinfer.model.smooth import nonlinear

        return nonlinear(self, text, level, alternative)

    def marginal_effects(
        self, variables: Any = None, *, level: float = 0.95, alternative: str = "two-sided"
    ) -> Inference:
        """Return each variable's effect on the mean outcome, averaged over the fitted rows, through all of its terms.

        It is a slope for a number, the change from 0 to 1 for an indicator, and from the first level for a category.
        """
        from affinfer.model.marginal_effects import marginal_effects

        return marginal_effects(self, variables, level, alternative)

    def quadratic(
        self, group: Any = None, matrix: Any = "design", *, level: float = 0.95, alternative: str = "two-sided"
    ) -> Inference:
        """Return an interval for β_Gᵀ·M·β_G.

        `matrix` is `"design"` (the covariance of the group's columns, which gives the variance that they
        explain), `"identity"` (the squared length of β_G) or a square array.
        """
        from affinfer.model.quadratic import quadratic_form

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

    @cached_property
    def compatibility(self) -> Test | None:
        """The test of the constraints against these data: of the estimated ones, if there are any."""
        if self.borrowing:
            return self.borrowing.compatibility
        if self._cone is not None:
            return self._cone.type_b("the constraints")
        free, exact = self.unconstrained, self.problem.exact
        if free is None or exact is None:
            return None
        self.layout.design.rows.require_unchanged()
        free = free.focused(exact.A)
        seen = free.estimator.estimate(exact.A)
        if not (free.estimator.noise.joint and has_covariance(free.estimator.noise, seen)):
            return None
        return compatibility_test(compare(seen, exact.c, free.estimator.noise.scale), free.variance, estimated=False)

    @cached_property
    def order_test(self) -> Test | None:
        """The test that all the inequalities are equalities, against the alternative that they hold."""
        if self.alone is not None:
            return self.alone.order_test
        return None if self._cone is None else self._cone.type_a("equality in every inequality")

    @cached_property
    def _cone(self) -> Cone | None:
        known, free = self.knowledge, self.unconstrained
        if known.inequalities is None:
            return None
        return cone(free or self, known.inequalities, None if free is None else known.exact)

    @cached_property
    def discrepancies(self) -> Inference | None:
        """For each constraint, c less the data's own estimate of it, with the error of that difference."""
        if self.borrowing:
            return self.borrowing.discrepancies()
        exact, free = self.knowledge.exact, self.unconstrained
        return None if exact is None or free is None else free.gaps_from(exact)

    def gaps_from(self, system: System) -> Inference:
        seen = self.marginals(system.A)
        outside = 0.0 if system.error_root is None else np.sum(system.error_root**2, axis=1)
        return Inference.of(system.labels, system.c - seen.value, np.sqrt(seen.std_error**2 + outside), seen.df)

    @cached_property
    def unconstrained(self) -> "Fit | None":
        """The fit without any constraints, or `None` where it does not exist."""
        if self.alone is not None:
            return self.alone.unconstrained if self.alone.stands_alone else None
        if self.problem.exact is None and self.restricted is None:
            return self
        estimator = self.estimator if self.problem.exact is None else self.estimator.unconstrained()
        if estimator is None:
            return None
        return Fit(self.layout, replace(self.problem, exact=None), self.options, self.method, estimator, Knowledge())

    def focused(self, loadings: Loadings) -> "Fit":
        """Return the fit that answers a joint question about these loadings of θ."""
        estimator = self.estimator.focused(loadings)
        if estimator is self.estimator:
            return self
        knowledge = replace(self.knowledge, inequalities=None)
        return Fit(self.layout, self.problem, self.options, self.method, estimator, knowledge)

    def marginals(self, loadings: Loadings, *, tails: bool = False) -> Marginals:
        """Return an estimate and a standard error for each loading over all the terms.

        With `tails`, the tests of zero allow for noise that is not normal, which may read the rows again.
        """
        every_term = loadings.ndim == 1 and np.array_equal(loadings, np.arange(len(self.terms)))
        return self._every_term if every_term else self._marginals(loadings, np.zeros(len(loadings)) if tails else None)

    def affine(self, loadings: Loadings, constants: Vector) -> Marginals:
        """Return the same for each loading plus a constant, with tails for the tests that those sums are zero."""
        return self._marginals(loadings, -constants).shifted(constants)

    def _marginals(self, loadings: Loadings, tested: Vector | None) -> Marginals:
        priors = self.borrowing.priors if self.borrowing else None
        found = marginals(self.estimator, self.variance, *self.restrict(loadings), priors, tested)
        return replace(found, bounds=self.restricted.bounds(loadings, found.value)) if self.restricted else found

    def restrict(self, loadings: Loadings) -> tuple[Loadings, Mask]:
        """Return the loadings over the estimator's θ, and which of them it cannot answer."""
        return self.layout.restrict(loadings, sparse=self.assumes_sparsity)

    @cached_property
    def _every_term(self) -> Marginals:
        return self._marginals(np.arange(len(self.terms)), np.zeros(len(self.terms)))

    def intervals(
        self, loadings: Loadings, names: Sequence[str], level: float, alternative: str, simultaneous: bool = False
    ) -> Inference:
        """Return intervals for loadings over all the terms."""
        tail_area(level, alternative)
        each = self.marginals(loadings, tails=True)
        if not simultaneous:
            return each.inference(names, level, alternative)
        root = joint_root(self.estimator, self.variance, self.restrict(loadings)[0])
        joint = self.estimator.noise.joint
        return simultaneous_inference(each, root, joint, names, level, alternative, self.problem.seed)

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
