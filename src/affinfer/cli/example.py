"""`affinfer example`: the simulated files of a tutorial."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from affinfer.cli.console import tell


def example(
    name: Annotated[str, Argument(metavar="NAME", help="The tutorial: genetics, econometrics or trial.")],
    out: Annotated[Path, Option(metavar="DIR", help="Write the files here.")] = Path(),
) -> None:
    """Write simulated data files to practise on."""
    from affinfer.studies.examples import write_example

    written = write_example(name, out)
    tell(f"Wrote simulated data in {out.absolute()}: {', '.join(path.name for path in written)}")
