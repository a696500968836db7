"""Joint tests on a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from affinfer.constraints.redundancy import independent_rows
from affinfer.constraints.system import System, reduced, stack
from affinfer.errors import InputError, counted, listing
from affinfer.estimators.update import compare, has_covariance
from affinfer.evidence.knowledge import Knowledge, gather
from affinfer.inference.joint import Test, wald_test
from affinfer.model.fitted import Fitted


def hypothesis_test(fit: Fitted, hypothesis: Any) -> Test:
    stated = gather(hypothesis, fit.terms, fit.layout.design.intercept, fit.family)
    exact = _beyond(fit.knowledge.exact, stated.exact)
    if stated.inequalities is not None:
        return _inequality_test(fit, stated, exact)
    if stated.estimated is None and _is_apex(fit.knowledge, exact) and (test := (fit.alone or fit).order_test):
        assert exact is not None
        return replace(test, null=listing(exact.labels, 3))
    if exact is not None and stated.estimated is not None:
        exact = replace(exact, error_root=np.empty((len(exact), 0)))
    systems = [system for system in (exact, stated.estimated) if system]
    if not systems:
        raise InputError("There is nothing to test: the hypothesis is empty, or the fit's constraints impose it.")
    system = stack(systems)
    loadings, lost = fit.layout.restrict(system.A)
    fit = fit.focused(loadings)
    seen = fit.estimator.estimate(loadings)
    unknown = np.flatnonzero(lost | ~seen.identified)
    if len(unknown):
        raise InputError(f"The data cannot identify {listing(system.take(unknown).labels)}. Leave that out.")
    if fit.estimator.noise.scale == 0:
        raise InputError("The fit is perfect, so there is no noise to test a hypothesis against.")
    if not has_covariance(fit.estimator.noise, seen):
        raise InputError(f"This {fit.method} fit has no covariance for a joint test. Use linear, one row at a time.")
    gaps = compare(seen, system.c, fit.estimator.noise.scale, system.error_root)
    if system.error_root is None and len(gaps.data_share) < len(system):
        raise InputError(f"{counted(len(system), 'equation')} are too many for these rows. Use test_group.")
    return wald_test(gaps, fit.variance, listing(system.labels, 3), heavy_tails=fit.estimator.noise.sandwich_only)


def _inequality_test(fit: Fitted, stated: Knowledge, exact: System | None) -> Test:
    assert stated.inequalities is not None
    labels = [*(exact.labels if exact else ()), *stated.inequalities.labels]
    if stated.estimated is not None:
        raise InputError("Inequalities cannot be tested together with estimated constraints. Test each by itself.")
    lost = any(fit.layout.restrict(system.A)[1].any() for system in (exact, stated.inequalities) if system)
    found = None if lost else fit.cone(stated.inequalities, exact)
    if found is None:
        raise InputError(f"This fit cannot test {listing(labels, 3)}: it is fixed, or has no standard error.")
    return found.type_b(listing(labels, 3))


def _is_apex(known: Knowledge, stated: System | None) -> bool:
    """Whether the hypothesis is exactly that all of a fit's inequalities hold with equality."""
    if known.inequalities is None or stated is None:
        return False
    given = [known.exact] if known.exact else []
    try:
        apex = reduced(stack([*given, known.inequalities]))
        return not _beyond(apex, stated) and not _beyond(stack([*given, stated]), known.inequalities)
    except InputError:
        return False


def _beyond(imposed: System | None, stated: System | None) -> System | None:
    """Return the equations that those imposed do not already imply."""
    if imposed is None or stated is None:
        return stated
    both = stack([imposed, stated])
    rows = independent_rows(both.A, both.c, both.labels) - len(imposed)
    return stated.take(rows[rows >= 0])


def group_test(fit: Fitted, group: Any) -> Test:
    at = fit.layout.group(group)
    members = fit.intervals(at, [fit.terms[position] for position in at], 0.95, "two-sided", simultaneous=True)
    tested = ~np.isnan(members.statistic)
    if not tested.any():
        raise InputError("There is nothing to test: every term of the group is fixed or not identified.")
    largest, log10_p = np.abs(members.statistic[tested]).max(), members.log10_p[tested].min()
    null = f"{listing(members.terms, 3)} = 0"
    return Test(null, "max |t|", float(largest), int(tested.sum()), fit.variance.df, float(log10_p))
