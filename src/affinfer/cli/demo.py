"""`affinfer demo`: a made-up cohort and a GWAS of another ancestry, against the truth."""

import io
import json
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from affinfer.cli.console import tell
from affinfer.errors import InputError, listing
from affinfer.files import write_files

if TYPE_CHECKING:
    from affinfer.display.summary import Summary
    from affinfer.studies.genetic_example import Population

_REFERENCE, _TARGET, _GWAS = 3000, 2000, 200_000
_SCRIPT, _MARK = "commands.sh", "# The commands of `affinfer demo`, which wrote this folder.\n"
_OWNED = ("reference*", "target*", "gwas*", "with-gwas", _SCRIPT)
_SHOWN = 6


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the PLINK files, the command and the report here.")
    ] = None,
) -> None:
    """Simulate a cohort and a GWAS of another ancestry, run `associate`, and compare with the truth."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory())) if out is None else out
        _claim(folder)
        stack.enter_context(chdir(folder))
        command = _run(with_report=out is not None)
        write_files({Path(_SCRIPT): f"{_MARK}affinfer {command}\n"})
    tell(
        "Add --out DIR to keep the files and get the report."
        if out is None
        else f"Open {out / 'with-gwas' / 'report.html'}"
    )


def _claim(folder: Path) -> None:
    """Write only where nothing of the user's own can be replaced."""
    script = folder / _SCRIPT
    taken = sorted(path.name for pattern in _OWNED for path in folder.glob(pattern))
    if taken and not (script.is_file() and script.read_bytes().startswith(_MARK.encode())):
        raise InputError(f"{folder} already holds {listing(taken)}. Give the demo a new folder with --out.")
    write_files({script: _MARK})


def _run(*, with_report: bool) -> str:
    import numpy as np

    from affinfer.cli.app import app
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
    print("\n$ affinfer " + " \\\n    ".join(parts) + "\n", flush=True)
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        app([*" ".join(parts).split(), "--format", "json"], prog_name="affinfer", standalone_mode=False)
    print(_against_truth(json.loads(printed.getvalue()), own))
    return " ".join(parts)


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
