"""`affinfer plan`: what constraints would buy, before there are any data."""

from typing import Annotated

from typer import Option

from affinfer.cli.options import choice
from affinfer.errors import InputError


def plan(
    *,
    n: Annotated[int, Option("--n", metavar="N", help="The number of rows.")],
    p: Annotated[int, Option("--p", metavar="P", help="The number of coefficients.")],
    q: Annotated[int, Option("--q", metavar="Q", help="The number of constraints.")] = 0,
    sigma: Annotated[float, Option(metavar="S", help="The noise's standard deviation.")] = 1.0,
    intercept: Annotated[bool, Option("--intercept", help="Fit an intercept too, which costs one row.")] = False,
    reference_n: Annotated[
        int | None, Option(metavar="N", help="The constraints are not exact, but learned from this many other rows.")
    ] = None,
    sparsity: Annotated[
        int | None, Option(metavar="K", help="Add the best rates for intervals if only K coefficients are not zero.")
    ] = None,
    sparsity_bound: Annotated[int | None, Option(metavar="K", help="The bound on K that you could state.")] = None,
    loading_size: Annotated[int | None, Option(metavar="M", help="The rates are for a sum of M coefficients.")] = None,
    format: Annotated[str, choice("--format", ("table", "json"), "Standard output")] = "table",
) -> None:
    """Show what constraints would buy, before any data are collected."""
    from affinfer.reports.formats import json_text
    from affinfer.reports.plan import plan_record, plan_summary
    from affinfer.theory import Setting, interval_rates

    if sparsity is None and (sparsity_bound, loading_size) != (None, None):
        raise InputError("--sparsity-bound and --loading-size describe a sparse model. Give --sparsity too.")
    setting = Setting(n, p, q, sigma=sigma, intercept=intercept, reference_size=reference_n)
    rates = None
    if sparsity is not None:
        entries = 1 if loading_size is None else loading_size
        rates = interval_rates(n, p, sparsity, entries, sparsity_bound=sparsity_bound, sigma=sigma)
    record = plan_record(setting, rates)
    print(json_text(record).rstrip() if format == "json" else plan_summary(record))
