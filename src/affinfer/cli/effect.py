"""`affinfer effect`: each person's treatment effect in a two-arm trial."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from affinfer.cli.groups import Invocation
from affinfer.cli.options import OutputFlags, Published, RegressionFlags, choice, read_published
from affinfer.cli.table import TableFlags, read_new_rows
from affinfer.errors import InputError


def effect(
    source: TableFlags,
    *,
    treatment: Annotated[str, Option(metavar="COLUMN", help="The arm: 1 and 0, or words such as drug and placebo.")],
    arms: Annotated[
        tuple[str, str] | None,
        Option(metavar="TREATED CONTROL", help="The two arms to compare, if not 1 and 0. Others are left out."),
    ] = None,
    at: Annotated[
        Path | None, Option(metavar="TABLE", help="The people to estimate effects for, if not the trial's own.")
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="Name people by this column, not by their line.")
    ] = None,
    benefit: Annotated[str, choice("--benefit", ("higher", "lower"), "Which outcomes are better")] = "higher",
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Add each subgroup's effect, and test that they are the same.")
    ] = None,
    published: Published = None,
    model: RegressionFlags,
    output: OutputFlags,
    invocation: Invocation,
) -> None:
    """Estimate each person's treatment effect, and the average, in a two-arm trial."""
    from affinfer.model.trial import trial_effects
    from affinfer.reports.trial import trial_report

    labels = [model.clusters, id_column, by, treatment if arms else None]
    data = source.read_data(labels, [treatment, model.weights, model.offset, model.trials])
    people = read_new_rows(at, data, id_column)
    if id_column is not None and people is not None:
        people = _named_by(people, id_column)
    elif id_column is not None:
        data = _named_by(data, id_column)
    effects = trial_effects(
        source.formula,
        data,
        treatment,
        people,
        benefit,
        output.level,
        [*(source.read_constraints() or ()), *read_published(published)],
        arms=arms,
        by=by,
        **model.keywords(),
    )
    if id_column is not None:  # Bare IDs can be joined to other tables.
        ids = tuple(term.removeprefix(f"{id_column} ") for term in effects.individual.terms)
        effects = replace(effects, individual=replace(effects.individual, terms=ids))
    output.deliver(trial_report(effects), invocation)


def _named_by(data: Any, column: str) -> Any:
    from affinfer.inputs.frames import as_pandas, place
    from affinfer.inputs.names import positions

    frame = as_pandas(data)
    positions([column], list(frame.columns), "--id must name a column")
    unusable = (frame[column].duplicated() | frame[column].isna()).to_numpy()
    if unusable.any():
        raise InputError(
            f"--id needs a different {column!r} in each row, but {place(frame, unusable.argmax())} "
            "repeats one or has none."
        )
    return frame.set_index(column)
