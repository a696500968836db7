"""`affinfer fit`: a regression on a table."""

from pathlib import Path
from typing import Annotated

from typer import Option

from affinfer.cli.groups import Invocation
from affinfer.cli.options import OutputFlags, PanelFlags, Scheduler
from affinfer.cli.table import TableFlags, read_new_rows


def fit(
    source: TableFlags,
    *,
    contrast: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help='A combination to estimate, such as "a - b". Repeatable.'),
    ] = None,
    predict: Annotated[
        Path | None, Option(metavar="TABLE", help="New rows, each to get an interval for its mean outcome.")
    ] = None,
    model: PanelFlags,
    output: OutputFlags,
    scheduler: Scheduler = None,
    invocation: Invocation,
) -> None:
    """Fit a regression to a table, with an interval for every coefficient."""
    from affinfer.inputs.formula import split_effects
    from affinfer.model import api
    from affinfer.parallel import cluster
    from affinfer.reports.content import Report, Table, fit_record

    with cluster(scheduler):
        absorbed = [name for names in split_effects(source.formula)[1] for name in names]
        data = source.read_data(*model.clusters or (), *absorbed)
        new_rows = read_new_rows(predict, data)
        result = api.fit(source.formula, data, source.read_constraints(), **model.keywords())
        # What was asked for by name comes first, so that a mistake in it is refused before the long work.
        asked = [Table("contrasts", result.linear(contrast, level=output.level))] if contrast else []
        if new_rows is not None:
            asked.append(Table("predictions", result.predict(new_rows, level=output.level), tested=False))
        tables = (Table("coefficients", result.coefficients(level=output.level)), *asked)
        report = Report(result.summary(), fit_record(result), tables)
    output.deliver(report, invocation)
