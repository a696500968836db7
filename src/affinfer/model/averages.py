"""A trial's effect on a group of people: each arm's fit predicts all their outcomes, and the two means are compared."""

from dataclasses import dataclass, replace

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.family import BINOMIAL, FAMILIES, Family
from affinfer.inference.intervals import Inference
from affinfer.inference.marginal import Marginals
from affinfer.model.fitted import Fitted
from affinfer.model.prediction import linear_predictor
from affinfer.model.shared_studies import shared_covariance

_LOG = FAMILIES["poisson"]


@dataclass(frozen=True)
class Means:
    """An arm's mean fitted outcome in each group. For a likelihood it is linearised around the fit's own estimate."""

    loadings: Matrix
    estimates: Marginals
    penalty: Vector
    """Firth's penalty draws probabilities towards a half. This is that bias, which `estimates` has had removed."""

    @classmethod
    def of(cls, fit: Fitted, X: Matrix, shares: Matrix, members: Matrix | None = None) -> "Means":
        """`shares` is groups × rows of X. `members` marks each group's rows of the arm, if not all of them."""
        loadings, family, theta = fit.layout.at_rows(X), FAMILIES[fit.family], fit.layout.expand(fit.estimator.coef)
        eta, penalty = loadings @ theta, np.zeros(len(shares))
        slopes = family.variance(eta) * shares
        constants = penalty if family.linear else shares @ family.mean(eta) - slopes @ eta
        if fit.method_entry.shrinks_means and fit.layout.design.intercept and fit.problem.exact is None:
            arm = fit.layout.design.rows.whole()
            weights = np.ones((len(shares), len(arm.y))) if members is None else members
            weights = weights * (1.0 if arm.weights is None else arm.weights)
            residuals = family.residual(linear_predictor(theta, True, arm), arm.y)
            penalty = -weights @ residuals / np.maximum(weights.sum(axis=1), 1e-300)
        found = fit.marginals(slopes @ loadings).shifted(constants - penalty)
        if members is not None and fit.variance.n_units is None and not family.linear:
            # The variance follows from the subgroup's own mean, and so rests on its people alone.
            counts = fit.layout.design.rows.whole().weights
            people = members.sum(axis=1) if counts is None else members @ counts
            found = replace(found, df=np.maximum(people - 1, 1))
        return cls(slopes @ loadings, found, penalty)


def average_effect(X: Matrix, shares: Vector, level: float, treated: Fitted, control: Fitted) -> Inference:
    first, second = (Means.of(fit, X, shares[None]) for fit in (treated, control))
    covariance = shared_covariance(treated, control, first.loadings, second.loadings)
    return first.estimates.minus(second.estimates, covariance).inference(["average effect"], level, "two-sided")


def ratio_links(treated: Fitted, control: Fitted) -> dict[str, Family]:
    """Return the ratios that this outcome has, each with the family on whose link it is a difference."""
    family = FAMILIES[treated.family]
    if family is _LOG:
        return {"rate ratio": _LOG}
    binary = all(BINOMIAL.possible(fit.layout.design.rows.whole().y).all() for fit in (treated, control))
    return {"risk ratio": _LOG, "odds ratio": BINOMIAL} if binary or family is BINOMIAL else {}


def ratios(
    X: Matrix, shares: Vector, links: dict[str, Family], level: float, treated: Fitted, control: Fitted
) -> Inference:
    """Return marginal ratios, with intervals and tests on the log scale. The standard errors are the ratios' own."""
    means = [Means.of(fit, X, shares[None]) for fit in (treated, control)]
    (first, slope), (second, other_slope) = map(_linked, (treated, control), means, [list(links.values())] * 2)
    covariance = shared_covariance(treated, control, means[0].loadings, means[1].loadings) * slope * other_slope
    logs = first.minus(second, covariance).inference(list(links), level, "two-sided")
    with np.errstate(over="ignore"):
        estimate, low, high = np.exp([logs.estimate, logs.conf_low, logs.conf_high])
    error = estimate * logs.std_error
    return replace(logs, estimate=estimate, std_error=error, conf_low=low, conf_high=high, null_value=1.0)


def _linked(fit: Fitted, means: Means, links: list[Family]) -> tuple[Marginals, Vector]:
    """Return one mean on each link's scale, and the link's slope there."""
    found, y = means.estimates, fit.layout.design.rows.whole().y
    # An arm with no events, or nothing else, keeps Firth's half of an event, as in Haldane's correction.
    mean = found.value + means.penalty * (y.min() == y.max())
    mean = np.where((mean > 1e-12) & ((mean < 1 - 1e-12) | (BINOMIAL not in links)), mean, np.nan)
    values = np.concatenate([link.link(mean) for link in links])
    slopes = np.concatenate([1 / link.variance(link.link(mean)) for link in links])
    expected = None if found.expected_variance is None else found.expected_variance * slopes**2
    return Marginals(values, found.std_error * slopes, found.df, found.notes, expected_variance=expected), slopes
