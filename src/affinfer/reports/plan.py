"""What constraints would buy, as numbers for programs and in words for people."""

from dataclasses import asdict
from typing import Any

import numpy as np

from affinfer.display.summary import Summary, TextTable
from affinfer.display.text import format_number
from affinfer.errors import counted
from affinfer.theory import Rates, Setting, gain_distribution, limiting_risk

_MEASURES = {"risk": "Squared error", "variance": "Variance of each", "interval_length": "95% interval"}


def plan_record(setting: Setting, rates: Rates | None) -> dict[str, Any]:
    """Return the plan's figures. The setting must have independent columns, and constraints even across them."""
    n, p, q, sigma = setting.n, setting.p, setting.q, setting.sigma
    record: dict[str, Any] = {"n": n, "p": p, "q": q, "sigma": sigma, "reference_n": setting.reference_size}
    for name, case in (("unconstrained", setting.unconstrained), ("least-squares", setting)):
        risk = case.risk()
        record[name] = {"risk": risk, "variance": risk / p, "interval_length": float(case.interval_lengths()[0])}
    record |= {"gain": setting.gain(), "equivalent_rows": setting.equivalent_rows()}
    if setting.reference_size is None:
        risk = setting.risk("projected")
        record["projected"] = {"risk": risk, "variance": risk / p}
        record["limiting_risk"] = limiting_risk(p / n, q / p, sigma=sigma)
        if q and np.isfinite(setting.unconstrained.risk()):
            law = gain_distribution(n - setting.intercept, p, q, sigma=sigma)
            record["gain_of_projecting"] = {"mean": law.mean(), "low": law.ppf(0.05), "high": law.ppf(0.95)}
    return record if rates is None else record | {"rates": asdict(rates)}


def plan_summary(record: dict[str, Any]) -> Summary:
    source = record["reference_n"]
    constraints = counted(record["q"], "exact constraint" if source is None else "constraint")
    title = f"{counted(record['n'], 'row')}, {counted(record['p'], 'coefficient')} and {constraints}"
    rows = [
        [name, *(_number(record[name][key]) if key in record[name] else "" for key in _MEASURES)]
        for name in ("unconstrained", "projected", "least-squares")
        if name in record
    ]
    notes = [
        f"These are expectations for independent Gaussian columns of variance 1, noise of standard deviation "
        f"{record['sigma']:g}, and constraints that bear evenly on the coefficients. For your own covariance and "
        "constraint matrix, use affinfer.theory.Setting."
    ]
    if source is not None:
        notes.append("For estimated constraints they are approximate, and assume that both cohorts share effects.")
    tables = [TextTable(("Estimator", *_MEASURES.values()), rows)]
    facts = _gains(record)
    if "rates" in record:
        facts += _regime(record["rates"])
        notes.append(
            "Rates hold only up to unknown constants, and leave the constraints out: compare them between "
            "settings, and do not quote them as lengths. Each is also the rate of the smallest detectable effect."
        )
    title += "" if source is None else f" learned from {counted(source, 'other row')}"
    return Summary(title, tuple(facts), tuple(notes), tuple(tables))


def _number(value: float) -> str:
    return format_number(value) if np.isfinite(value) else "too few rows"


def _gains(record: dict[str, Any]) -> list[tuple[str, str]]:
    before, after = record["unconstrained"]["risk"], record["least-squares"]["risk"]
    if not np.isfinite(after):
        way_out = "The sparse method, or ridge with a known covariance, can do with fewer."
        return [("Gain", f"None yet: least squares needs about p − q + 2 rows. {way_out}")]
    if not after:
        return [("Gain", "The constraints fix every coefficient.")]
    if np.isfinite(before):
        gain = f"{1 - after / before:.1%} less squared error"
    else:
        gain = "The constraints make least squares possible."
    rows = record["equivalent_rows"]
    facts = [("Gain", gain), ("Worth", f"{rows - record['n']:,.0f} more rows: {rows:,.0f} would do as well alone")]
    if "limiting_risk" in record:
        facts.append(("In the limit", f"a squared error of {_number(record['limiting_risk'])}, at these ratios"))
    if "gain_of_projecting" in record:
        mean, low, high = map(format_number, record["gain_of_projecting"].values())
        facts.append(("Projecting", f"removes {mean} on average; {low} to {high} in 90% of samples"))
    return facts


def _regime(rates: dict[str, Any]) -> list[tuple[str, str]]:
    if not rates["consistent"]:
        sparse = "β is not sparse enough for these rates (k > n / log p)"
    else:
        sparse = "k ≤ √n / log p" if rates["ultra_sparse"] else "k > √n / log p, so bias matters"
    cost = "of the same order" if rates["adaptive"] else "no interval can adapt to k"
    return [
        ("Regime", f"{rates['regime']}; {sparse}"),
        ("Minimax rate", f"{format_number(rates['minimax_length'])}, knowing the sparsity"),
        ("Adaptive rate", f"{format_number(rates['adaptive_length'])}, knowing only its bound: {cost}"),
    ]
