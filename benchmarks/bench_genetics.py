"""Genotype cross-products, `associate`, the scan and the GWAS reader, at biobank sizes.

The inputs are generated in a temporary folder, which needs about 1 GB.
"""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import structured
from timing import Result, best_time, process

from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.parallel import thread_count

NORMAL_EQUATIONS = """
import sys, numpy as np, pandas as pd
from bed_reader import open_bed
bed = open_bed(sys.argv[1] + ".bed")
y = pd.read_csv(sys.argv[1] + ".pheno", sep="\\t", index_col="IID").loc[bed.iid, "trait0"].to_numpy()
X = bed.read(dtype="float64")
X -= X.mean(axis=0)
y = y - y.mean()
inverse = np.linalg.inv(X.T @ X)
beta = inverse @ (X.T @ y)
print(beta, np.sqrt(inverse.diagonal() * np.sum((y - X @ beta) ** 2) / (len(y) - len(beta) - 1)))
"""
SCAN = """
import sys, numpy as np
from affinfer.genetics.formats.filters import filter_variants
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.phenotypes import read_covariates, read_traits
from affinfer.genetics.genome.scan import scan
genotypes, _ = filter_variants(open_genotypes(bfile=sys.argv[1]))
traits = read_traits(sys.argv[1] + ".pheno", genotypes.samples).values
covariates = read_covariates(sys.argv[1] + ".covar", genotypes.samples).values
print(scan(genotypes, traits, covariates, p_threshold=5e-8, folds=np.arange(genotypes.n) % 5).variant)
"""


def write_cohort(prefix: Path, n: int, m: int, n_traits: int = 1, missing: float = 0.0) -> None:
    """Write unlinked variants of frequency 0.3, by drawing whole bytes, with traits and ten covariates."""
    rng = np.random.default_rng(0)
    codes = rng.choice(4, (2**16, 4), p=np.array([0.09, missing, 0.42, 0.49]) / (1 + missing))
    choices = (codes << [0, 2, 4, 6]).sum(axis=1).astype(np.uint8)
    with prefix.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, m, 200):
            bed.write(choices[rng.integers(2**16, size=(min(200, m - start), n // 4), dtype=np.uint16)].tobytes())
    prefix.with_suffix(".bim").write_text("".join(f"{1 + 22 * j // m} rs{j} 0 {1000 * j + 1} A G\n" for j in range(m)))
    prefix.with_suffix(".fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(n)))
    ids = pl.DataFrame({"FID": [f"f{i}" for i in range(n)], "IID": [f"p{i}" for i in range(n)]})
    for suffix, stem, count in ((".pheno", "trait", n_traits), (".covar", "covariate", 10)):
        values = pl.DataFrame({f"{stem}{k}": rng.standard_normal(n).round(5) for k in range(count)})
        ids.hstack(values).write_csv(prefix.with_suffix(suffix), separator="\t")


def write_gwas(path: Path, target: Path, n_rows: int) -> None:
    """Write a GWAS-SSF file, and a cohort of 2,000 with one in a hundred of its variants. A hundred are hits."""
    rng, kept = np.random.default_rng(0), []
    with gzip.open(path, "wb", compresslevel=1) as file:
        for start in range(0, n_rows, 500_000):
            row = np.arange(start, start + 500_000)
            frame = pl.DataFrame({"chromosome": 1 + 22 * row // n_rows, "base_pair_location": 17 * row + 1})
            frame = frame.with_columns(
                effect_allele=pl.lit("A"),
                other_allele=pl.lit("G"),
                beta=(rng.normal(0, 0.005, len(row)) + 0.1 * (row % (n_rows // 100) == 0)).round(6),
                standard_error=rng.uniform(0.005, 0.02, len(row)).round(6),
                effect_allele_frequency=rng.random(len(row)).round(4),
                p_value=rng.random(len(row)).round(6),
                rsid=pl.format("rs{}", "base_pair_location"),
                n=rng.integers(90_000, 100_000, len(row)),
            )
            file.write(frame.write_csv(separator="\t", include_header=not start).encode())
            kept.append(frame.gather_every(100))
    write_cohort(target, 2000, n_rows // 100)
    bim = pl.concat(kept).select("chromosome", "rsid", pl.lit(0), "base_pair_location", "effect_allele", "other_allele")
    bim.write_csv(target.with_suffix(".bim"), separator="\t", include_header=False)


def cross_products(folder: Path, n: int = 65_536, p: int = 2048) -> Iterator[Result]:
    peer_seconds = None
    for missing, goal in ((0.0, 8), (0.01, 3)):
        write_cohort(folder / "gram", n, p, missing=missing)
        genotypes = open_genotypes(bfile=folder / "gram")
        if peer_seconds is None:
            X = genotypes.filled()
            peer_seconds = best_time(lambda X=X: X.T @ X, 2, warm_up=False)
            del X
        rows = GenotypeRows(genotypes, np.zeros((n, 0)), np.zeros(n))
        work = f"XᵀX of hard calls, n={n:,}, p={p:,}" + (", 1% missing" if missing else "")
        yield Result(work, "float64 BLAS", best_time(rows.variant_gram, 3), peer_seconds, goal)


def associate_command(prefix: Path) -> list[object]:
    command = [sys.executable, "-m", "affinfer", "associate", "--bfile", prefix, "--format", "csv"]
    return [*command, "--pheno", f"{prefix}.pheno", "--pheno-name", "trait0"]


def associate(folder: Path, n: int = 200_000, p: int = 2000) -> Iterator[Result]:
    write_cohort(prefix := folder / "wide", n, p)
    seconds, memory = min(process(*associate_command(prefix)) for _ in range(2))  # The first run may have to compile.
    peer_seconds, peer_memory = process(sys.executable, "-c", NORMAL_EQUATIONS, prefix)
    work = f"`associate` from .bed, n={n:,}, p={p:,}, whole process"
    yield Result(work, "bed-reader and NumPy", seconds, peer_seconds, 3, f"{memory} against {peer_memory}")


def scan(folder: Path, n: int = 20_000, m: int = 100_000, n_traits: int = 100) -> Iterator[Result]:
    if not shutil.which("plink2"):
        return
    write_cohort(prefix := folder / "scan", 100, 100, n_traits)
    process(sys.executable, "-c", SCAN, prefix)  # This compiles.
    write_cohort(prefix, n, m, n_traits)
    seconds, memory = process(sys.executable, "-c", SCAN, prefix)
    files = ["--bfile", prefix, "--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar", "--out", prefix]
    peer_seconds, _ = process("plink2", *files, "--glm", "hide-covar", "--pfilter", 5e-8, "--threads", thread_count())
    work = f"Scan of {n:,} people, {m:,} variants, {n_traits} traits, 10 covariates, whole process"
    yield Result(work, "plink2 --glm", seconds, peer_seconds, 2, f"with five folds too; {memory}")


def scan_command(folder: Path, n: int = 10_000, m: int = 200_000) -> Iterator[Result]:
    """Ours also looks for relatives, and draws two plots."""
    if not shutil.which("plink2"):
        return
    prefix = folder / "scan"
    files = ["--bfile", prefix, "--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar"]
    for size in (100, m):  # The first compiles.
        write_cohort(prefix, n, size)
        traits = pl.read_csv(f"{prefix}.pheno", separator="\t")
        traits.with_columns(disease=1 + (pl.col("trait0") > 1)).write_csv(f"{prefix}.pheno", separator="\t")
        for kind, trait, goal in (("linear", "trait0", 2), ("logistic", "disease", 3)):
            own = [*files, "--pheno-name", trait, "--out", f"{prefix}.tsv"]
            seconds, memory = process(sys.executable, "-m", "affinfer", "scan", *own)
            peer_seconds, _ = process("plink2", *own, "--glm", "hide-covar", "--threads", thread_count())
            if size == m:
                work = f"`scan`, {kind}, {n:,} people, {m:,} variants, 10 covariates, whole process"
                yield Result(work, "plink2 --glm", seconds, peer_seconds, goal, memory)


def mixed_scan(folder: Path, n: int = 4000, m: int = 20_000) -> Iterator[Result]:
    if not shutil.which("gemma"):
        return
    structured.write_cohort(prefix := folder / "siblings", "siblings", n, m)
    files = ["--bfile", prefix, "--pheno", f"{prefix}.pheno", "--pheno-name", "y0", "--out", f"{prefix}.tsv"]
    seconds, memory = min(process(sys.executable, "-m", "affinfer", "scan", *files) for _ in range(2))
    pl.read_csv(f"{prefix}.pheno", separator="\t").select("y0").write_csv(folder / "y", include_header=False)
    gemma = ["gemma", "-bfile", prefix, "-p", folder / "y", "-outdir", folder]
    peer_seconds = process(*gemma, "-gk", 2)[0] + process(*gemma, "-k", folder / "result.sXX.txt", "-lmm", 1)[0]
    yield Result(f"`scan` of {n:,} siblings, {m:,} variants, whole process", "GEMMA", seconds, peer_seconds, 3, memory)


def gwas(folder: Path, n_rows: int = 10_000_000) -> Iterator[Result]:
    write_gwas(path := folder / "gwas.tsv.gz", target := folder / "target", n_rows)
    seconds, memory = min(process(*associate_command(target), "--gwas", path) for _ in range(2))
    peer = "import sys, pandas; pandas.read_csv(sys.argv[1], sep='\\t')"
    peer_seconds, peer_memory = process(sys.executable, "-c", peer, path)
    work = f"`associate --gwas` with {n_rows:,} gzipped rows, 2,000 people, {n_rows // 100:,} variants, whole process"
    yield Result(work, "pandas.read_csv", seconds, peer_seconds, 2, f"{memory} against {peer_memory}")


def run() -> Iterator[Result]:
    for benchmark in (cross_products, associate, scan, scan_command, mixed_scan, gwas):
        with tempfile.TemporaryDirectory() as folder:
            yield from benchmark(Path(folder))
