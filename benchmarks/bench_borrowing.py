"""`associate --gwas` over a whole genome. It needs the shared simulator, and 4 GB in the temporary folder."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import ONE_BLAS_THREAD, Result, best_time, on_threads, process
from transfer import written_study

import affinfer as af
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.loci.planning import fit_studies, scale_of
from affinfer.genetics.sources import Sources
from affinfer.model.options import Options
from affinfer.parallel import thread_count

READ_AND_SCAN = """
import sys, numpy as np, pandas as pd
from bed_reader import open_bed
folder = sys.argv[1]
pd.read_csv(folder + "/gwas.tsv", sep="\\t")
y, pc = (pd.read_csv(f"{folder}/{name}.tsv", sep="\\t").iloc[:, 2].to_numpy() for name in ("pheno", "covar"))
Q = np.linalg.qr(np.column_stack([np.ones(len(y)), pc]))[0]
columns = np.column_stack([y - Q @ (Q.T @ y), Q]).astype(np.float32)
with open_bed(folder + "/cohort.bed") as bed:
    for start in range(0, bed.sid_count, 4096):
        X = bed.read(np.s_[:, start : start + 4096])
        products = X.T @ columns
        products[:, 0] / np.sqrt(np.maximum(np.einsum("ij,ij->j", X, X) - (products[:, 1:] ** 2).sum(axis=1), 1e-6))
"""


def command(folder: Path, cohort: str = "cohort", gwas: str = "gwas.tsv", panel: str = "panel") -> list[object]:
    files = {"bfile": cohort, "pheno": "pheno.tsv", "covar": "covar.tsv", "gwas": gwas, "ld-panel": panel}
    flags = [word for flag, name in files.items() for word in (f"--{flag}", folder / name)]
    return [sys.executable, "-m", "affinfer", "associate", *flags, "--pheno-name", "trait", "--format", "csv"]


def whole_job(folder: Path) -> Iterator[Result]:
    _, cohort = written_study(folder, seed=9, loci=4400)
    seconds, memory = min(process(*command(folder)) for _ in range(2))  # The first run may have to compile.
    peer_seconds, _ = min(process(sys.executable, "-c", READ_AND_SCAN, folder) for _ in range(2))
    work = f"`associate --gwas --ld-panel`, {cohort.n:,} people, {cohort.genotypes.m:,} variants"
    yield Result(work, "pandas, and one scan in NumPy", seconds, peer_seconds, 1 / 3, memory)


def fit_alone(folder: Path) -> Iterator[Result]:
    """Both times include the LD. Ours also reads and matches the files. Neither looks for an overlap."""
    if not shutil.which("Rscript"):
        return
    study, cohort = written_study(folder, seed=9)
    gwas = af.genetics.OutsideStudy(folder / "gwas.tsv", overlap=0)
    tally, sources = cohort.genotypes.tally(), Sources.of(gwas, folder / "panel", None)
    cohort = replace(cohort, genotypes=with_frequencies(cohort.genotypes, tally))

    def fit() -> np.ndarray:
        return fit_studies(sources, cohort, scale_of(cohort, tally, Options()))[0].predictor.weights

    seconds = best_time(fit, 3)
    script = Path(__file__).with_name("ldpred2.R")
    subprocess.run([*ONE_BLAS_THREAD, "Rscript", script, folder, str(thread_count())], check=True)
    table, theirs = pl.read_csv(folder / "ldpred2.tsv", separator="\t"), np.zeros(cohort.genotypes.m)
    theirs[[int(name[2:]) - 1 for name in table["rsid"]]] = table["weight"]
    X, genetic = study.people(study.rng.beta(8, 2, 4000))
    r2 = [np.corrcoef(X @ weights.astype(np.float32), genetic)[0, 1] ** 2 for weights in (fit(), theirs)]
    work, remark = f"The GWAS's fit, {cohort.genotypes.m:,} variants", f"r² {r2[0]:.3f} against {r2[1]:.3f}"
    yield Result(work, "LDpred2-auto", seconds, float((folder / "seconds").read_text()), 30, remark)


def write_copies(folder: Path, study, copies: int) -> None:
    """Repeat a study's genome with the people rotated, and list four untyped variants beside each in its GWAS."""
    rng, m = np.random.default_rng(0), len(study.locus)
    panel = (study.panel - study.panel.mean(axis=0)) / np.maximum(study.panel.std(axis=0), 0.1)
    packed = {
        name: np.fromfile(folder / f"{name}.bed", np.uint8, offset=3).reshape(m, -1) for name in ("cohort", "panel")
    }
    with (
        gzip.open(folder / "long.tsv.gz", "wb", compresslevel=1) as gwas,
        (folder / "long_cohort.bim").open("wb") as bim,
    ):
        for name in packed:
            (folder / f"long_{name}.bed").write_bytes(b"\x6c\x1b\x01")
        for copy in range(copies):
            for name, rows in packed.items():
                with (folder / f"long_{name}.bed").open("ab") as bed:
                    bed.write(np.roll(rows, copy, axis=1).tobytes())
            position = 10**6 * (copy % 4 * 60) + study.locus * 130_000 + 5 * (study.place + 1)
            sites = pl.DataFrame({"chromosome": np.full(m, 1 + copy // 4), "base_pair_location": position})
            named = {"rsid": pl.format("rs{}_{}", "chromosome", "base_pair_location")}
            alleles = {"effect_allele": pl.lit("A"), "other_allele": pl.lit("G")}
            own = sites.with_columns(**named, **alleles, cm=0)
            own.select("chromosome", "rsid", "cm", "base_pair_location", *alleles).write_csv(
                bim, separator="\t", include_header=False
            )
            z = np.nan_to_num(study.z) if copy % 19 == 0 else rng.standard_normal(500) @ panel / np.sqrt(500)
            rows = sites[np.repeat(np.arange(m), 5)].with_columns(
                pl.col("base_pair_location") + np.tile(np.arange(5), m)
            )
            numbers = {"beta": z * study.se, "standard_error": study.se, "effect_allele_frequency": study.frequency}
            rows = rows.with_columns(
                **named, **alleles, **{k: np.repeat(v, 5).round(6) for k, v in numbers.items()}, n=200_000
            )
            gwas.write(rows.write_csv(separator="\t", include_header=not copy).encode())
    shutil.copy(folder / "long_cohort.bim", folder / "long_panel.bim")
    for name in packed:
        shutil.copy(folder / f"{name}.fam", folder / f"long_{name}.fam")


def imputed_size(folder: Path) -> Iterator[Result]:
    study, _ = written_study(folder, seed=9, n=5000, loci=440, african=0)
    found = []
    for copies in (19, 76):
        write_copies(folder, study, copies)
        found.append(process(*command(folder, "long_cohort", "long.tsv.gz", "long_panel")))
    work = f"The whole job, 5,000 people, {76 * len(study.locus):,} variants, five times as many rows"
    yield Result(work, "a quarter of the variants", found[1][0], found[0][0], 1 / 4.4, f"{found[1][1]}; the goal is 2")
    cohort = af.genetics.load_cohort(bfile=folder / "long_cohort", pheno=folder / "pheno.tsv", trait="trait")
    job = partial(af.genetics.associate, cohort, gwas=folder / "long.tsv.gz", ld_panel=folder / "long_panel")
    yield on_threads("that job, from Python", job, 1)


def run() -> Iterator[Result]:
    for benchmark in (whole_job, fit_alone, imputed_size):
        with tempfile.TemporaryDirectory() as folder:
            yield from benchmark(Path(folder))
