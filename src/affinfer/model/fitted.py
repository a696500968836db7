"""What every question is asked of: an estimator with its variance, its terms and its companions.

A question is a function of a `Fitted`, and is built on `marginals`. `result.Fit` gives the questions their names.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from affinfer.arrays import Loadings, Mask, Vector
from affinfer.constraints.region import Region
from affinfer.constraints.system import System
from affinfer.estimators import METHODS, Method
from affinfer.estimators.base import Estimator
from affinfer.estimators.problem import Problem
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
from affinfer.model.inequalities import Restricted, cone_of
from affinfer.model.layout import Layout
from affinfer.model.options import Options
from affinfer.variance import estimate_variance
from affinfer.variance.base import Dependence, Variance

F = TypeVar("F", covariant=True)


@dataclass(frozen=True)
class Agreement:
    """What these data make of the other studies."""

    verdicts: tuple[Verdict, ...]
    test: Test | None
    """Of all the studies together."""
    discrepancies: Callable[[], Inference | None]


@dataclass(frozen=True)
class Borrowing(Generic[F]):
    """What a fit has from other studies. `companions.borrowed` makes it."""

    alone: F
    pooled: F | None
    """The fit that trusts the studies, where this one is protected from them."""
    agreement: Agreement
    errors: StudyErrors | None
    """Of the studies that the fit's own estimates draw on."""
    priors: Priors | None


class Fitted:
    """A fitted regression. `result.Fit` describes its attributes."""

    def __init__(
        self,
        layout: Layout,
        problem: Problem,
        options: Options,
        method: str,
        estimator: Estimator,
        knowledge: Knowledge,
        borrowing: "Borrowing[Self] | None" = None,
        variance: Variance | None = None,
    ) -> None:
        design = layout.design
        self.layout, self.problem, self.options, self.estimator = layout, problem, options, estimator
        self.knowledge, self.borrowing = knowledge, borrowing
        self.alone: Self | None = borrowing.alone if borrowing else None
        self.pooled: Self | None = borrowing.pooled if borrowing else None
        self.verdicts = borrowing.agreement.verdicts if borrowing else ()
        self.method, self.family, self.vcov = method, options.family, options.vcov
        self.terms, self.outcome = layout.terms, design.outcome
        self.sigma, self.df_resid, self.n_obs = estimator.sigma, estimator.df_resid, design.rows.n
        self.constraints_used = not self.verdicts or any(verdict.used for verdict in self.verdicts)
        self.restricted: Restricted | None = None
        if knowledge.inequalities is not None:
            region = Region(knowledge.inequalities, knowledge.exact)
            self.restricted = Restricted.of(region, layout, problem, METHODS[method, self.family], estimator)
        point = self.pooled or self.restricted
        self.theta: Vector = layout.expand(estimator.coef) if point is None else point.theta
        self.coef: Vector = self.theta[design.intercept :]
        self.intercept = float(self.theta[0]) if design.intercept else 0.0
        self.effects = estimator.noise.effects or problem.effects
        noise, dependence = replace(estimator.noise, effects=self.effects), Dependence(design.two_way, options.lags)
        self.variance = variance or estimate_variance(noise, problem.rows, options.vcov, dependence)

    @property
    def method_entry(self) -> Method:
        """The line of `METHODS` that describes this fit's method."""
        return METHODS[self.method, self.family]

    @property
    def assumes(self) -> str:
        """What must be true for the method's intervals to hold."""
        return self.method_entry.assumes.format(scale=FAMILIES[self.family].scale)

    @property
    def assumes_sparsity(self) -> bool:
        return self.method_entry.sparse

    @property
    def stands_alone(self) -> bool:
        """`False` where the rows leave no residual, and estimated constraints had to supply the noise level."""
        return not self.estimator.noise.from_constraints

    @cached_property
    def compatibility(self) -> Test | None:
        """The test of the constraints against these data: of the estimated ones, if there are any."""
        if self.borrowing:
            return self.borrowing.agreement.test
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
        return (free or self).cone(known.inequalities, None if free is None else known.exact)

    def cone(self, inequalities: System, equalities: System | None) -> Cone | None:
        """Compare this fit with constraints that it does not impose, for the χ̄² tests."""
        loadings = self.layout.restrict(np.vstack([system.A for system in (equalities, inequalities) if system]))[0]
        fit = self.focused(loadings)
        return cone_of(fit.estimator.estimate(loadings), fit.estimator.noise, fit.variance, inequalities, equalities)

    @cached_property
    def discrepancies(self) -> Inference | None:
        """For each constraint, c less the data's own estimate of it, with the error of that difference."""
        if self.borrowing:
            return self.borrowing.agreement.discrepancies()
        exact, free = self.knowledge.exact, self.unconstrained
        return None if exact is None or free is None else free.gaps_from(exact)

    def gaps_from(self, system: System) -> Inference:
        """Return c less this fit's estimate of Aθ, with the error of that difference."""
        seen = self.marginals(system.A)
        outside = 0.0 if system.error_root is None else np.sum(system.error_root**2, axis=1)
        return Inference.of(system.labels, system.c - seen.value, np.sqrt(seen.std_error**2 + outside), seen.df)

    @cached_property
    def unconstrained(self) -> Self | None:
        """The fit without any constraints, or `None` where it does not exist."""
        if self.alone is not None:
            return self.alone.unconstrained if self.alone.stands_alone else None
        if self.problem.exact is None and self.restricted is None:
            return self
        estimator = self.estimator if self.problem.exact is None else self.estimator.unconstrained()
        if estimator is None:
            return None
        return type(self)(
            self.layout, replace(self.problem, exact=None), self.options, self.method, estimator, Knowledge()
        )

    def focused(self, loadings: Loadings) -> Self:
        """Return the fit that answers a joint question about these loadings of θ."""
        estimator = self.estimator.focused(loadings)
        if estimator is self.estimator:
            return self
        knowledge = replace(self.knowledge, inequalities=None)
        return type(self)(self.layout, self.problem, self.options, self.method, estimator, knowledge)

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
