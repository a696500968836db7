"""`affinfer effect`: each person's treatment effect in a two-arm trial."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from affinfer.cli.groups import Invocation
from affinfer.cli.options import ModelFlags, OutputFlags, choice
from affinfer.cli.table import TableFlags
from affinfer.errors import InputError, listing


def effect(
    source: TableFlags,
    *,
    treatment: Annotated[str, Option(metavar="COLUMN", help="The arm: 1 for treated and 0 for control.")],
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
    model: ModelFlags,
    output: OutputFlags,
    invocation: Invocation,
) -> None:
    """Estimate each person's treatment effect, and the average, in a two-arm trial."""
    from affinfer.inputs.tables import read_table
    from affinfer.model.effects import trial_effects
    from affinfer.reports.trial import trial_report

    data, people = source.read_data(), None if at is None else read_table(at)
    if id_column is not None and people is not None:
        people = _named_by(people, id_column)
    elif id_column is not None:
        data = _named_by(data, id_column)
    effects = trial_effects(
        source.formula,
        data if arms is None else _two_arms(data, treatment, arms),
        treatment,
        people,
        benefit,
        output.level,
        source.read_constraints(),
        **model.keywords(),
    )
    output.deliver(trial_report(effects), invocation)


def _with_column(data: Any, name: str, flag: str) -> Any:
    from affinfer.inputs.frames import as_pandas
    from affinfer.inputs.numbers import positions

    frame = as_pandas(data)
    positions([name], list(frame.columns), f"{flag} must name a column")
    return frame


def _named_by(data: Any, column: str) -> Any:
    from affinfer.inputs.frames import place

    frame = _with_column(data, column, "--id")
    unusable = (frame[column].duplicated() | frame[column].isna()).to_numpy()
    if unusable.any():
        raise InputError(
            f"--id needs a different {column!r} in each row, but {place(frame, unusable.argmax())} "
            "repeats one or has none."
        )
    return frame.set_index(column)


def _two_arms(data: Any, treatment: str, arms: tuple[str, str]) -> Any:
    """Keep the rows of the two arms, coded 1 and 0."""
    frame = _with_column(data, treatment, "--treatment")
    values = {str(value).removesuffix(".0"): value for value in frame[treatment].dropna().unique()}
    if arms[0] == arms[1] or not set(arms) <= set(values):
        raise InputError(f"--arms needs two of the values in column {treatment!r}: {listing(sorted(values))}.")
    treated, control = (frame[treatment] == values[arm] for arm in arms)
    return frame.assign(**{treatment: treated})[treated | control]
