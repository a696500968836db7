"""What a fit assumed, used and set aside, and what its constraints did, in words."""

from collections.abc import Iterator

import numpy as np

from affinfer.display.summary import Summary
from affinfer.display.text import format_number
from affinfer.errors import counted, listing
from affinfer.evidence.verdict import UNTESTED
from affinfer.family import FAMILIES
from affinfer.inference.intervals import Inference
from affinfer.inference.joint import Test
from affinfer.inputs.design import INTERCEPT
from affinfer.kernels.tails import t_quantile
from affinfer.model.fitted import Fitted

_FEW_DEGREES = 10
"""With fewer residual degrees of freedom, the summary suggests another method."""
_FEWEST_USUAL = 4
"""With fewer degrees of freedom, a 95% interval reaches over 2.8 standard errors each way, and the summary says why."""
_FEW_CLUSTERS = 30
"""With fewer clusters, the summary suggests the default variance."""


def summarise(fit: Fitted, shown: Inference) -> Summary:
    notes = (*fit.layout.design.notes, *fit.knowledge.notes, *fit.estimator.notes, *shown.notes, *_cautions(fit, shown))
    facts = (*_model_facts(fit), *_constraint_facts(fit, shown))
    return Summary(f"{FAMILIES[fit.family].title} of {fit.outcome}", facts, tuple(dict.fromkeys(notes)))


def _model_facts(fit: Fitted) -> Iterator[tuple[str, str]]:
    design = fit.layout.design
    yield "Method", method_name(fit)
    errors = fit.variance.assumes
    errors = "given their known covariance, " * (design.covariance is not None) + errors
    if fit.variance.n_units is None and fit.estimator.noise.joint and FAMILIES[fit.family].linear:
        errors += ", with noise variance " + ("inverse to their weights" if design.weighted else "the same in all")
    yield "Assumes", f"{fit.assumes}; {errors}"
    dropped = f"; {len(design.dropped):,} dropped for missing values ({design.dropped})" if design.dropped else ""
    yield "Rows", f"{fit.n_obs:,} used{dropped}"
    if design.groupings:
        yield "Absorbed", ", ".join(f"{each.name} ({counted(each.size, 'level')})" for each in design.groupings)
    if fit.layout.aside.any():
        yield "Set aside", f"as constant: {listing(np.array(fit.terms, dtype=object)[fit.layout.aside], 12)}"
    if FAMILIES[fit.family].linear and np.isfinite(fit.sigma):
        degrees = f" on {format_number(fit.df_resid)} degrees of freedom" if np.isfinite(fit.df_resid) else ""
        yield "Noise", f"sigma = {format_number(fit.sigma)}{degrees}"
    elif fit.problem.least_dispersion is not None:
        yield "Dispersion", f"{format_number(fit.sigma**2)} times the family's own variance, which is allowed for"
    yield "Variance", variance_kind(fit)


def method_name(fit: Fitted) -> str:
    return fit.method_entry.title or fit.method


def variance_kind(fit: Fitted) -> str:
    return fit.variance.name if fit.estimator.noise.joint else "a block jackknife, plus the worst-case bias"


def _constraint_facts(fit: Fitted, shown: Inference) -> Iterator[tuple[str, str]]:
    exact, estimated = fit.knowledge.exact, fit.knowledge.estimated
    if exact is not None:
        numbered = exact.labels[0].startswith("constraint ")
        yield "Constraints", f"{len(exact):,} exact" + ("" if numbered else f": {listing(exact.labels, 4)}")
    if fit.restricted is not None:
        labels, binding = fit.restricted.region.inequalities.labels, fit.restricted.binding
        yield "Constraints", f"{len(labels):,} as inequalities: {listing(labels, 4)}"
        yield "Binding", listing(binding, 4) or "none, so the estimates are the unrestricted ones"
    if exact is not None or fit.restricted is not None:
        yield "Agreement", _exact_agreement((fit.alone or fit).compatibility)
    if fit.order_test is not None:
        yield "Order", f"{fit.order_test.result}, for equality throughout against the inequalities"
    if estimated is not None:
        yield "Constraints", f"{len(estimated):,} estimated: {use_of_studies(fit)}"
        yield from agreement_facts(fit)
    if exact is not None or fit.restricted or (estimated is not None and (fit.constraints_used or fit.pooled)):
        yield "Gain", _gain(fit, shown)


def use_of_studies(fit: Fitted) -> str:
    if fit.pooled is None:
        return "used, which assumes shared effects" if fit.constraints_used else "dropped for conflict"
    if all(study.policy == "protect" for study in fit.knowledge.evidence):
        return "protected, so the intervals hold even if they are false, provided that they came from other rows"
    return "those that you stated are assumed to hold, and the intervals are protected from the others"


def agreement_facts(fit: Fitted) -> Iterator[tuple[str, str]]:
    """Give each outside study's verdict a line."""
    where = " in the pooled estimates" if fit.pooled else ""
    for verdict in fit.verdicts:
        name = f"{verdict.name}: " if len(fit.verdicts) > 1 else ""
        done = "dropped for conflict" if not verdict.used else "their errors were widened" * bool(verdict.widening)
        yield "Agreement", name + verdict.finding + f"; {done}{where}" * bool(done)


def _exact_agreement(test: Test | None) -> str:
    if test is None:
        return UNTESTED
    if test.p_value < 0.05:
        return f"{test.result}: the data disagree with the constraints, which are imposed all the same"
    return f"{test.result}: the data do not contradict the constraints"


def _gain(fit: Fitted, shown: Inference) -> str:
    other = fit.unconstrained
    if other is None:
        return "without the constraints there would be no fit"
    at = np.arange(len(fit.terms)) if len(shown) == len(fit.terms) else fit.layout.group(shown.terms)
    before = other.intervals(at, shown.terms, shown.level, shown.alternative)
    slopes = np.array([term != INTERCEPT or len(shown) == 1 for term in shown.terms])
    newly = int(np.sum(np.isnan(before.estimate) & ~np.isnan(shown.estimate)))
    findings = [f"{counted(newly, 'term')} identified only by the constraints"] if newly else []
    compared = slopes & (before.conf_high > before.conf_low) & np.isfinite(before.std_error + shown.std_error)
    if compared.any():
        saved = 1 - (shown.conf_high - shown.conf_low)[compared] / (before.conf_high - before.conf_low)[compared]
        best = f", and up to {saved.max():.1%} shorter" if saved.max() > max(saved.mean(), 0) + 0.001 else ""
        findings.append(
            f"intervals {abs(saved.mean()):.1%} {'shorter' if saved.mean() > -5e-4 else 'longer'} on average{best}"
        )
    return "; ".join(findings) or "no intervals to compare"


def _unusually_long(shown: Inference) -> bool:
    """Whether some interval is longer than Student's on `_FEWEST_USUAL` degrees of freedom."""
    longest = 2 * t_quantile((1 + shown.level) / 2, _FEWEST_USUAL) * shown.std_error
    return bool(np.any(shown.conf_high - shown.conf_low > longest * (1 + 1e-9)))


def _cautions(fit: Fitted, shown: Inference) -> Iterator[str]:
    if fit.restricted is not None:
        yield "The standard errors are those without the inequalities. The intervals and p-values allow for them."
    ordinary = FAMILIES[fit.family].linear and not (fit.assumes_sparsity or fit.method_entry.needs)
    if ordinary and fit.df_resid < min(_FEW_DEGREES, fit.n_obs / 2):
        yield (
            "Few degrees of freedom are left, so the intervals are long. The sparse method shortens them if few "
            "coefficients are large, and ridge if the rows' covariance is known."
        )
    elif fit.variance.df_varies and _unusually_long(shown):
        yield (
            f"Some estimates rest on so few rows, clusters or times that they have under {_FEWEST_USUAL} degrees of "
            "freedom. Their intervals are much longer than their standard errors suggest."
        )
    if (
        fit.variance.clustered
        and (fit.variance.n_units or 0) < _FEW_CLUSTERS
        and fit.vcov in ("classical", "HC0", "HC1")
    ):
        yield "With so few clusters, the default variance covers better, above all if they differ in size."
