"""`affinfer demo`: a made-up cohort and a GWAS of another ancestry, against the truth."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from affinfer.cli.console import tell
from affinfer.errors import InputError, listing
from affinfer.files import write_file, write_files

if TYPE_CHECKING:
    from affinfer.display.summary import Summary
    from affinfer.studies.genetic_example import Population

_REFERENCE, _TARGET, _GWAS = 3000, 2000, 200_000
_SHOWN = 6


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the PLINK files, the command and the report here.")
    ] = None,
) -> None:
    """Simulate a cohort and a GWAS of another ancestry, run `associate`, and compare with the truth."""
    with TemporaryDirectory() as scratch:
        with chdir(scratch):
            parts, own = _simulate(with_report=out is not None)
        if out is not None:
            _keep(Path(scratch), out)
        with chdir(out or scratch):
            _run(parts, own)
    tell(
        "Add --out DIR to keep the files and get the report."
        if out is None
        else f"Open {out / 'with-gwas' / 'report.html'}"
    )


def _keep(scratch: Path, folder: Path) -> None:
    """Copy the made-up files. They are the same every time, so any other file of such a name is the user's own."""
    contents = {folder / path.name: path.read_bytes() for path in sorted(scratch.iterdir())}
    if taken := [path.name for path, content in contents.items() if path.is_file() and path.read_bytes() != content]:
        raise InputError(f"{folder} already holds {listing(taken)}. Give the demo a new folder with --out.")
    write_files(contents)


def _simulate(*, with_report: bool) -> tuple[list[str], "Population"]:
    """Write the inputs. Return the lines of the command that analyses them, and the cohort's population."""
    import numpy as np

    from affinfer.studies.genetic_example import two_ancestries

    print(
        f"Your made-up cohort has {_TARGET:,} people. A GWAS of glucose had {_GWAS:,}, of another\nancestry: its "
        "frequencies and LD differ, its effects correlate 0.9 with yours,\nand a tenth of its loci do nothing in "
        f"your cohort. {_REFERENCE:,} people like the GWAS's\nserve as an LD panel.",
        flush=True,
    )
    rng = np.random.default_rng(0)
    own, theirs = two_ancestries(rng)
    own.write_cohort(Path("target"), _TARGET, rng)
    theirs.write_cohort(Path("reference"), _REFERENCE, rng, proteins=True)
    theirs.write_gwas(Path("gwas.tsv"), _GWAS, rng)
    parts = [
        "associate --bfile target --covar target.covar.tsv",
        "--pheno target.pheno.tsv --pheno-name glucose",
        "--gwas gwas.tsv --ld-panel reference" + " --out with-gwas" * with_report,
    ]
    write_file("commands.sh", f"# The command of `affinfer demo`.\naffinfer {' '.join(parts)}\n")
    return parts, own


def _run(parts: list[str], own: "Population") -> None:
    from affinfer.cli.app import app

    print("\n$ affinfer " + " \\\n    ".join(parts) + "\n", flush=True)
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        app([*" ".join(parts).split(), "--format", "json"], prog_name="affinfer", standalone_mode=False)
    print(_against_truth(json.loads(printed.getvalue()), own))


def _against_truth(record: dict[str, Any], population: "Population") -> "Summary":
    import numpy as np

    from affinfer.display.summary import Summary, Table
    from affinfer.inference.multiplicity import adjusted

    rows, (gwas,) = record["coefficients"], record["gwas"]
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    truth, low, high = population.joint_effects(list(column["term"])), column["conf_low"], column["conf_high"]
    null, length = truth == 0, np.mean((high - low) / (2 * 1.96 * column["std_error_alone"]))
    errors = [np.sum((column[name] - truth) ** 2) for name in ("estimate_pooled", "estimate_alone")]
    hits_alone = np.sum(adjusted(np.log10(column["p_value_alone"]), "holm") < np.log10(0.05))
    facts = (
        (
            "Covered",
            f"{np.sum((low <= truth) & (truth <= high))} of {len(rows)} true effects lie in their 95% intervals",
        ),
        ("Intervals", f"{1 - length:.0%} shorter than from your cohort alone"),
        ("Found", f"{np.sum(column['p_holm'] < 0.05)} variants after Holm's correction, against {hits_alone} alone"),
        (
            "Not fooled",
            f"{np.sum(column['p_value'][null] < 0.05)} of the {null.sum()} with no effect here have p < 0.05",
        ),
        ("Transfer", f"{gwas['replicated']} replicate; {gwas['expected']:.0f} would if the effects were the same"),
        ("Pooled", f"{errors[0] / errors[1]:.2f} of the squared error of your cohort alone"),
    )
    shown = (truth, column["estimate"], low, high, column["estimate_pooled"], column["estimate_gwas"])
    cells = [
        [rows[j]["term"], *(f"{values[j]:.3f}" for values in shown)]
        for j in np.argsort(-np.abs(column["z_gwas"]))[:_SHOWN]
    ]
    header = ("top of the GWAS", "truth", "estimate", "95% from", "to", "pooled", "GWAS")
    return Summary("", facts, tables=(Table(header, cells),))
