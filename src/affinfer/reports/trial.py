"""The report on a two-arm trial."""

from typing import TYPE_CHECKING

import numpy as np

from affinfer.display.text import format_number
from affinfer.model.trial import TREAT, TrialEffects
from affinfer.reports.content import Report, ReportTable, fit_record, test_record

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trial_report(effects: TrialEffects) -> Report:
    """Return each person's effect as the table, with the average and both arms' fits in the record."""
    individual, average, advice = effects.individual, effects.average, effects.recommendation
    treated, control = effects.treated, effects.control
    df_resid = treated.df_resid + control.df_resid
    pooled = (treated.df_resid * treated.sigma**2 + control.df_resid * control.sigma**2) / (df_resid or 1)
    record = {
        **fit_record(treated),
        "method": " and ".join(dict.fromkeys([treated.method, control.method])),
        "n_obs": treated.n_obs + control.n_obs,
        "sigma": pooled**0.5,
        "df_resid": df_resid,
        "compatibility": None,
        "arms": {"treated": fit_record(treated), "control": fit_record(control)},
        "average_effect": {name: values[0] for name, values in average.columns().items() if name != "term"},
        "share_benefiting": effects.share_benefiting,
    }
    benefit = np.array(advice) == TREAT, "Highlighted people clearly benefit."
    tables = [ReportTable("effects", individual, {"recommendation": advice}, ("recommendation",), highlighted=benefit)]
    if effects.ratios is not None:
        columns = effects.ratios.columns()
        for at, ratio in enumerate(columns.pop("term")):
            record[ratio.replace(" ", "_")] = {name: values[at] for name, values in columns.items()}
    if effects.subgroups is not None:
        tables.append(ReportTable("subgroups", effects.subgroups, in_order=True))
        record["interaction"] = test_record(effects.interaction)
    estimate, low, high = (format_number(x[0]) for x in (average.estimate, average.conf_low, average.conf_high))

    def draw(ax: "Axes") -> None:
        from affinfer.display.plots import effects_plot

        effects_plot(individual, advice, average.estimate[0], ax)

    return Report(
        effects.summary(),
        record,
        tuple(tables),
        figure=draw,
        headline=f"The average effect is {estimate} ({100 * average.level:g}% interval {low} to {high}), "
        f"and {effects.share_benefiting:.0%} of these people clearly benefit.",
    )
