"""`affinfer fit`: a regression on a table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from affinfer.choices import ROW_VARIANCES
from affinfer.cli.groups import Invocation
from affinfer.cli.options import OutputFlags, PanelFlags, Published, Scheduler, read_published
from affinfer.cli.table import TableFlags, read_new_rows
from affinfer.errors import InputError


def fit(
    source: TableFlags,
    *,
    contrast: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help='A combination to estimate, such as "a - b". Repeatable.'),
    ] = None,
    nonlinear: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help='A smooth function to estimate, such as "-b / (2*c)". Repeatable.'),
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="TEXT", help='A joint test, such as "a = b = 0" or "a <= b". Repeatable.')
    ] = None,
    marginal_effects: Annotated[
        bool, Option("--marginal-effects", help="Add each variable's average effect on the outcome's scale.")
    ] = False,
    predict: Annotated[
        Path | None, Option(metavar="TABLE", help="New rows, each to get an interval for its mean outcome.")
    ] = None,
    published: Published = None,
    paper_table: Annotated[
        Path | None, Option(metavar="FILE", help="Write a table for a paper, as FILE.tex or FILE.docx.")
    ] = None,
    beside: Annotated[
        list[str] | None,
        Option(metavar="F", help="A further formula for that table, fitted without the constraints. Repeatable."),
    ] = None,
    model: PanelFlags,
    output: OutputFlags,
    scheduler: Scheduler = None,
    invocation: Invocation,
) -> None:
    """Fit a regression to a table, with an interval for every coefficient."""
    from affinfer.display.text import format_number
    from affinfer.model import api, paper
    from affinfer.parallel import cluster
    from affinfer.reports.content import Report, ReportTable, fit_record, test_record

    if paper_table is not None:
        paper.check_suffix(paper_table)
    elif beside:
        raise InputError("--beside adds a column to the table of --paper-table. Give that too.")
    with cluster(scheduler):
        data, level = _read(source, model), output.level
        new_rows = read_new_rows(predict, data)
        constraints = [*(source.read_constraints() or ()), *read_published(published)]
        result = api.fit(source.formula, data, constraints, **model.keywords())
        # What was asked for by name comes first, so that a mistake in it is refused before the long work.
        tests = [result.test(text) for text in test or ()]
        asked = [ReportTable("contrasts", result.linear(contrast, level=level))] if contrast else []
        if nonlinear:
            asked.append(ReportTable("functions", result.nonlinear(nonlinear, level=level)))
        if marginal_effects:
            asked.append(
                ReportTable("marginal_effects", result.marginal_effects(level=level), title="Marginal effects")
            )
        if new_rows is not None:
            asked.append(ReportTable("predictions", result.predict(new_rows, level=level), tested=False))
        tables, summary = (ReportTable("coefficients", result.coefficients(level=level)), *asked), result.summary()
        facts = [("R squared", format_number(result.r_squared)), *(("Test", f"{t.null}: {t.result}") for t in tests)]
        record = fit_record(result) | {"r_squared": result.r_squared, "tests": list(map(test_record, tests))}
        report = Report(replace(summary, facts=(*summary.facts, *facts)), record, tables)
        if paper_table is not None:
            others = (replace(source, formula=formula) for formula in beside or ())
            fits = [api.fit(other.formula, _read(other, model), **model.keywords()) for other in others]
            paper.table([result, *fits], paper_table)
    output.deliver(report, invocation)


def _read(source: TableFlags, model: PanelFlags) -> Any:
    """Read the table, with its clusters as labels."""
    from affinfer.inputs.formula import split_effects

    absorbed = split_effects(source.formula)[1]
    data = source.read_data(model.clusters or (), [model.weights, model.offset, model.trials, model.time])
    whole = absorbed or model.vcov not in ROW_VARIANCES or len(model.clusters or ()) > 1
    # A folder of Parquet files is read in chunks, except for the models that need all the rows at once.
    return data.compute().reset_index(drop=True) if whole and hasattr(data, "npartitions") else data
