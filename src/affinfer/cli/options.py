"""The flags that `fit`, `effect` and `associate` share."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from affinfer.choices import FAMILY_CLASSES, POLICIES, ROW_VARIANCES, VARIANCES
from affinfer.cli.console import tell
from affinfer.cli.groups import Invocation
from affinfer.errors import InputError, check_choice
from affinfer.estimators import METHOD_NAMES
from affinfer.reports.folder import earlier_results

if TYPE_CHECKING:
    from affinfer.constraints.value import ConstraintSet
    from affinfer.reports.content import Report


def choice(flag: str, choices: tuple[str, ...], about: str) -> Any:
    """Return an option that takes one of a few words, in any letter case, and completes them in a shell."""

    def checked(value: str) -> str:
        value = {word.lower(): word for word in choices}.get(value.lower(), value)
        check_choice(flag, value, choices)
        return value

    return Option(
        flag,
        metavar="NAME",
        help=f"{about}: {', '.join(choices)}.",
        callback=checked,
        autocompletion=lambda: choices,
    )


def split_names(text: str | None) -> list[str]:
    """Return the names in `A,B,...`."""
    return [name for name in map(str.strip, (text or "").split(",")) if name]


Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the work on the Dask cluster at this address.")]


Published = Annotated[
    Path | None,
    Option(metavar="TABLE", help="Another study's regression on some of the terms: its term, estimate and std_error."),
]


_HEADINGS = {
    **dict.fromkeys(("term", "variable"), "term"),
    **dict.fromkeys(("estimate", "coef", "coefficient", "beta", "b"), "estimate"),
    **dict.fromkeys(("stderror", "stderr", "standarderror", "se"), "std_error"),
}
"""As R, Stata and statsmodels print them, without capitals or punctuation."""


def _heading(name: str) -> str:
    return _HEADINGS.get(re.sub(r"[\W_]", "", name.lower()), name)


def read_published(path: Path | None) -> "list[ConstraintSet]":
    if path is None:
        return []
    from affinfer.constraints.published import as_published
    from affinfer.inputs.names import distinct_names, positions
    from affinfer.inputs.tables import Table

    file = Table(path)
    if file.names and not file.names[0] and "term" not in map(_heading, file.names):
        file.names[0] = "term"  # R and pandas save their row names with no heading.
    table = file.labelled(file.frame()).rename(columns=_heading)
    distinct_names(table.columns, f"The columns of {path}")
    positions(["term", "estimate", "std_error"], list(table.columns), f"--published needs three columns in {path}")
    table = table.set_index(table["term"].astype(str).str.strip())
    try:
        return [as_published(table["estimate"], table["std_error"], name=path.name)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@dataclass(frozen=True)
class ModelFlags:
    """The keywords of `affinfer.fit`."""

    method: Annotated[str, choice("--method", METHOD_NAMES, "The estimator")] = "auto"
    family: Annotated[str, choice("--family", tuple(FAMILY_CLASSES), "The kind of outcome")] = "gaussian"
    vcov: Annotated[str, choice("--vcov", ROW_VARIANCES, "The variance")] = "auto"
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Precision or sampling weights, or counts.")] = None
    clusters: Annotated[
        str | None, Option(metavar="COLUMN", help="Make the variance robust to dependence in these groups.")
    ] = None
    unpenalised: Annotated[
        str | None, Option(metavar="A,B,...", help="Terms that the sparse methods never shrink.")
    ] = None
    design_cov: Annotated[
        Path | None, Option(metavar="TABLE", help="The terms' known covariance, with a column for each.")
    ] = None
    degree: Annotated[int | None, Option(metavar="J", help="The polynomial method's degree.")] = None
    spectrum: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The polynomial method's bounds on the covariance's eigenvalues."),
    ] = None
    on_conflict: Annotated[
        str,
        choice("--on-conflict", POLICIES, "How far estimated constraints and other studies are trusted"),
    ] = "auto"
    rng: Annotated[int, Option("--rng", "--seed", metavar="SEED", help="The seed of any random step.")] = 0

    def keywords(self) -> dict[str, Any]:
        """Return the keywords that differ from `affinfer.fit`'s defaults, with files read."""
        defaults = asdict(PanelFlags())
        keywords = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        if self.unpenalised is not None:
            keywords["unpenalised"] = split_names(self.unpenalised)
        if self.design_cov is not None:
            from affinfer.inputs.tables import read_table

            matrix = read_table(self.design_cov)
            labels = [name for name in matrix.select_dtypes(exclude="number") if matrix[name].isin(list(matrix)).all()]
            keywords["design_cov"] = matrix.set_index(labels[0]) if labels else matrix
        return keywords


@dataclass(frozen=True)
class RegressionFlags(ModelFlags):
    """Adds the flags that apply to a table, but not to a genetic cohort."""

    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="A known part of the linear predictor, such as a log exposure.")
    ] = None
    trials: Annotated[str | None, Option(metavar="COLUMN", help="The trials in which the outcome counts events.")] = (
        None
    )


@dataclass(frozen=True)
class PanelFlags(RegressionFlags):
    """Adds the flags for rows in time, or in two sets of clusters."""

    vcov: Annotated[str, choice("--vcov", VARIANCES, "The variance")] = "auto"
    clusters: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Make the variance robust to dependence in these groups. Twice for two ways."),
    ] = None  # type: ignore[assignment]
    time: Annotated[str | None, Option(metavar="COLUMN", help="For --vcov HAC: the rows' times, if not in order.")] = (
        None
    )
    lags: Annotated[int | None, Option(metavar="L", min=0, help="For --vcov HAC: the lags, if not its own choice.")] = (
        None
    )

    def __post_init__(self) -> None:
        serial = self.vcov not in ROW_VARIANCES
        if not serial and (self.time is not None or self.lags is not None):
            raise InputError("--time and --lags have no meaning without --vcov HAC. Give that, or leave them out.")
        if serial and self.clusters:
            raise InputError(f"--clusters has no meaning with --vcov {self.vcov}. For a panel, give --time instead.")
        if len(self.clusters or ()) > 2:
            raise InputError("--clusters may be given once or twice. Leave out one that is nested in another.")


@dataclass(frozen=True)
class OutputFlags:
    """What is reported, and where."""

    level: Annotated[float, Option(metavar="L", help="The confidence level.")] = 0.95
    format: Annotated[str, choice("--format", ("table", "csv", "json"), "Standard output")] = "table"
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write the tables, fit.json, a plot and report.html here.")
    ] = None

    def __post_init__(self) -> None:
        # These are refused here, before any long work.
        if not 0 < self.level < 1:
            raise InputError(f"--level must lie between 0 and 1, such as 0.95, not {self.level:g}.")
        if self.out is not None and self.out.exists() and not self.out.is_dir():
            raise InputError(f"--out names a folder, but {self.out} is a file. Choose another name.")
        if self.out is not None:
            earlier_results(self.out)

    def deliver(self, report: "Report", invocation: Invocation) -> None:
        """Write the report's files if asked, then print it, with its notes on standard error."""
        from affinfer.reports.output import show, write_report

        report = report.with_origin(invocation.command, invocation.options)
        written = [] if self.out is None else write_report(report, self.out, invocation.inputs)
        show(report, self.format)
        if self.format == "csv":  # It has no place for dropped rows or a conflict, which must not go unsaid.
            tell(str(replace(report.summary, notes=())))
        for note in report.notes:
            tell(f"Note: {note}")
        if written:
            tell(f"Wrote {', '.join(path.name for path in written)} in {self.out}")
