"""The flags that name a table and a model of it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from affinfer.constraints.api import Constraints


@dataclass(frozen=True)
class TableFlags:
    table: Annotated[
        Path,
        Argument(metavar="TABLE", help="Text, Excel, Stata, SAS, SPSS, Parquet or a folder of it; or - for input."),
    ]
    formula: Annotated[str, Option(metavar="F", help='The model, such as "y ~ a + b + C(g)" or "y ~ .".')]
    constraint: Annotated[
        list[str] | None, Option(metavar="TEXT", help='An exact constraint, such as "a + b = 1". Repeatable.')
    ] = None
    constraints: Annotated[Path | None, Option(metavar="FILE", help="A constraints file (JSON).")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, if not the first.")] = None

    def read_data(self, labels: Sequence[str | None], others: Sequence[str | None]) -> Any:
        """Read the formula's columns and these. Labels, as in `C()` too, stay text unless it computes with them."""
        from affinfer.inputs.formula import label_columns, parse_formula, split_effects
        from affinfer.inputs.frames import non_numbers, with_columns
        from affinfer.inputs.labels import as_labels
        from affinfer.inputs.parquet_folder import read_parquet_folder
        from affinfer.inputs.tables import Table

        as_text: set[str] = set()
        named = [*filter(None, labels), *(name for names in split_effects(self.formula)[1] for name in names)]

        def choose(columns: Sequence[str]) -> set[str]:
            formula = parse_formula(self.formula, columns, not_in_dot=set(columns))
            as_text.update(label_columns([formula.outcome, *formula.terms], named))
            return as_text

        def needed(columns: Sequence[str]) -> Collection[str]:
            wanted = {*named, *filter(None, others), *(name for name in columns if name in self.formula)}
            # A dot stands for all the columns, and a misspelt name is refused with all the choices.
            return columns if re.search(r"(?<!\w)\.(?!\w)", self.formula) or wanted - set(columns) else wanted

        if self.table.is_dir():
            return read_parquet_folder(self.table, choose)
        table = Table(self.table, self.sheet)
        data = table.frame(choose, needed)
        if table.value_labels:
            data = table.labelled(data, self._needing_codes(table.value_labels, list(data)))
        words = (name for name in non_numbers(data) if name in as_text and name not in table.value_labels)
        return with_columns(data, {name: as_labels(data[name]) for name in words})

    def _needing_codes(self, labels: dict[str, dict[Any, str]], columns: list[str]) -> list[str]:
        """A labelled column keeps its codes as the outcome and in arithmetic, unless the formula quotes a label.

        An outcome's labels may also say who is a case, which its codes do not: many surveys write 1 for yes, 2 for no.
        """
        from affinfer.inputs.formula import parse_formula
        from affinfer.inputs.labels import case_codes

        formula, quoted = parse_formula(self.formula, columns), set(re.split("[\"']", self.formula))
        in_words = case_codes(labels.get(formula.outcome.name, {}).values())
        numbers = set(() if in_words else formula.outcome.variables).union(*(term.computed for term in formula.terms))
        return [name for name, own in labels.items() if name in numbers and quoted.isdisjoint(own.values())]

    def read_constraints(self) -> "list[Constraints | str] | None":
        from affinfer.constraints.api import Constraints

        from_file = [] if self.constraints is None else [Constraints.read(self.constraints)]
        return [*(self.constraint or ()), *from_file] or None


def read_new_rows(path: Path | None, data: Any, *labels: str | None) -> Any:
    """Read rows to predict for. What is text in the `data` is text in them, even where all they show is 001."""
    from affinfer.inputs.frames import non_numbers
    from affinfer.inputs.tables import read_table

    return None if path is None else read_table(path, labels=lambda _: {*non_numbers(data), *filter(None, labels)})
