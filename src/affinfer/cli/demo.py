"""`affinfer demo`: analyse the genetics example, and compare the results with its true effects."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from affinfer.cli.console import tell

if TYPE_CHECKING:
    from affinfer.display.summary import Summary

_SHOWN = 6  # The GWAS's strongest variants that are listed.


def demo(
    context: Context,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the PLINK files, the command and the report here.")
    ] = None,
) -> None:
    """Simulate a cohort and a GWAS of another ancestry, run `associate`, and compare with the truth."""
    from affinfer.studies.examples import example_files, write_new
    from affinfer.studies.genetic_example import COHORT_SIZE, GWAS_SIZE, PANEL_SIZE

    print(
        f"The simulated cohort has {COHORT_SIZE:,} people. A GWAS of glucose had {GWAS_SIZE:,}, of another\n"
        "ancestry: its frequencies and LD differ, its effects correlate 0.9 with the\n"
        f"cohort's, and a tenth of its loci have no effect in the cohort. {PANEL_SIZE:,} people\n"
        "of the GWAS's ancestry serve as an LD panel.",
        flush=True,
    )
    lines = [
        "associate --bfile target --covar target.covar.tsv",
        "--pheno target.pheno.tsv --pheno-name glucose",
        "--gwas gwas.tsv --ld-panel reference" + " --out with-gwas" * (out is not None),
    ]
    command = " ".join(lines)
    script = f"# The command of `affinfer demo`.\naffinfer {command}\n"
    with TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        write_new(example_files("genetics") | {"commands.sh": script.encode()}, folder)
        print("\n$ affinfer " + " \\\n    ".join(lines) + "\n", flush=True)
        with chdir(folder), redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            affinfer = context.find_root().command
            affinfer.main([*command.split(), "--format", "json"], prog_name="affinfer", standalone_mode=False)
    print(_against_truth(json.loads(printed.getvalue())))
    tell(
        "Add --out DIR to keep the files and get the report."
        if out is None
        else f"Open {out / 'with-gwas' / 'report.html'}"
    )


def _against_truth(record: dict[str, Any]) -> "Summary":
    import numpy as np

    from affinfer.display.summary import Summary, TextTable
    from affinfer.inference.multiplicity import adjusted
    from affinfer.studies.genetic_example import true_effects

    rows, (gwas,) = record["coefficients"], record["gwas"]
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    truth, low, high = true_effects(list(column["term"])), column["conf_low"], column["conf_high"]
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
            "Null loci",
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
    return Summary("", facts, tables=(TextTable(header, cells),))
