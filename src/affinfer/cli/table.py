"""The flags that name a table and a model of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from affinfer.constraints.value import Constraints


@dataclass(frozen=True)
class TableFlags:
    table: Annotated[
        Path, Argument(metavar="TABLE", help="Delimited text, Excel, Parquet, or a folder of Parquet files.")
    ]
    formula: Annotated[str, Option(metavar="F", help='The model, such as "y ~ a + b + C(g)" or "y ~ .".')]
    constraint: Annotated[
        list[str] | None, Option(metavar="TEXT", help='An exact constraint, such as "a + b = 1". Repeatable.')
    ] = None
    constraints: Annotated[Path | None, Option(metavar="FILE", help="A constraints file (JSON).")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, if not the first.")] = None

    def read_data(self) -> Any:
        from affinfer.inputs.tables import read_parquet_folder, read_table

        return read_parquet_folder(self.table) if self.table.is_dir() else read_table(self.table, self.sheet)

    def read_constraints(self) -> "list[Constraints | str] | None":
        from affinfer.constraints.value import Constraints

        from_file = [] if self.constraints is None else [Constraints.read(self.constraints)]
        return [*(self.constraint or ()), *from_file] or None
