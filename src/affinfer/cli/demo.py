"""`affinfer demo`: both genetic routes on made-up cohorts, against the truth."""

import csv
import io
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Option

from affinfer.cli.console import tell
from affinfer.errors import InputError, listing
from affinfer.files import write_files

if TYPE_CHECKING:
    from affinfer.display.summary import Summary
    from affinfer.studies.genetic_example import Population

_REFERENCE, _TARGET, _GWAS = 6000, 1500, 100_000
_SCRIPT, _MARK = "commands.sh", "# The commands of `affinfer demo`, which wrote this folder.\n"
_OWNED = ("reference*", "target*", "gwas*", "constraints.json", "with-*", _SCRIPT)
_SHOWN = 6


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the PLINK files, the commands and the reports here.")
    ] = None,
) -> None:
    """Simulate cohorts with known effects, run `constrain` and `associate`, and compare with the truth."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory())) if out is None else out
        _claim(folder)
        stack.enter_context(chdir(folder))
        commands = _run_both_routes(with_reports=out is not None)
        write_files({Path(_SCRIPT): _MARK + "".join(f"affinfer {command}\n" for command in commands)})
    if out is None:
        tell("Add --out DIR to keep the files and get the reports.")
    else:
        tell(f"Open {out / 'with-gwas' / 'report.html'} or {out / 'with-reference' / 'report.html'}")


def _claim(folder: Path) -> None:
    """Write only where nothing of the user's own can be replaced."""
    script = folder / _SCRIPT
    taken = sorted(path.name for pattern in _OWNED for path in folder.glob(pattern))
    if taken and not (script.is_file() and script.read_bytes().startswith(_MARK.encode())):
        raise InputError(f"{folder} already holds {listing(taken)}. Give the demo a new folder with --out.")
    write_files({script: _MARK})


def _run_both_routes(*, with_reports: bool) -> list[str]:
    import numpy as np

    from affinfer.cli.app import app
    from affinfer.studies.genetic_example import CAUSAL, PROTEINS, Population

    print(
        f"A made-up population, in which {CAUSAL} variants affect glucose.\nYour cohort has {_TARGET:,} people. "
        f"A reference cohort of {_REFERENCE:,} also measured ten\nproteins, and a published GWAS of glucose "
        f"had {_GWAS:,} people.",
        flush=True,
    )
    rng = np.random.default_rng(0)
    population = Population.make(rng)
    population.write_cohort(Path("reference"), _REFERENCE, rng, proteins=True)
    population.write_cohort(Path("target"), _TARGET, rng, proteins=False)
    population.write_gwas(Path("gwas.tsv"), _GWAS, rng)
    commands = []

    def run(command: str, cohort: str, flags: str, *unshown: str) -> str:
        first = f"{command} --bfile {cohort} --covar {cohort}.covar.tsv"
        parts = [first, f"--pheno {cohort}.pheno.tsv --pheno-name glucose", *flags.splitlines()]
        commands.append(" ".join(parts))
        print("\n$ affinfer " + " \\\n    ".join(parts), flush=True)
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            app([*commands[-1].split(), *unshown], prog_name="affinfer", standalone_mode=False)
        return printed.getvalue()

    print(run("constrain", "reference", f"--auxiliary {','.join(PROTEINS)}\n--out constraints.json").splitlines()[0])
    for route, flags in (("reference", "--constraints constraints.json"), ("gwas", "--gwas gwas.tsv")):
        table = run("associate", "target", flags + f" --out with-{route}" * with_reports, "--format", "csv")
        print(_against_truth(table, population))
    return commands


def _against_truth(table: str, population: "Population") -> "Summary":
    import numpy as np

    from affinfer.display.summary import Summary, Table

    rows = list(csv.DictReader(io.StringIO(table)))
    names = ("estimate", "conf_low", "conf_high", "std_error", "estimate_alone", "std_error_alone")
    estimate, low, high, error, alone, error_alone = (np.array([float(row[name]) for row in rows]) for name in names)
    truth = population.joint_effects([row["term"] for row in rows])
    ratio = np.sum((estimate - truth) ** 2) / np.sum((alone - truth) ** 2)
    facts = (
        (
            "Covered",
            f"{np.sum((low <= truth) & (truth <= high))} of {len(rows)} true effects lie in their 95% intervals",
        ),
        ("Intervals", f"{1 - np.mean(error / error_alone):.0%} shorter than from your cohort alone"),
        ("Squared error", f"{ratio:.2f} of that from your cohort alone"),
    )
    cells = [
        [rows[j]["term"], *(f"{column[j]:.3f}" for column in (truth, estimate, low, high, alone))]
        for j in np.argsort(-np.abs(truth))[:_SHOWN]
    ]
    header = ("largest effects", "truth", "estimate", "95% from", "to", "cohort alone")
    return Summary("", facts, tables=(Table(header, cells),))
