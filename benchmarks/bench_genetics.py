"""Genotype cross-products, `associate`, the scan and the mixed model, at biobank sizes.

The inputs are generated in a temporary folder, which needs about 1 GB.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import structured
from timing import ONE_BLAS_THREAD, Result, best_time, on_threads, process

import affinfer as af
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.genome.genotype_rows import GenotypeRows
from affinfer.parallel import thread_count

ONE_THREAD = "env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"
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
from affinfer.genetics.genome.many_traits import scan_traits
genotypes, _ = filter_variants(open_genotypes(bfile=sys.argv[1]))
traits = read_traits(sys.argv[1] + ".pheno", genotypes.samples).values
covariates = read_covariates(sys.argv[1] + ".covar", genotypes.samples).values
print(scan_traits(genotypes, traits, covariates, p_threshold=5e-8, folds=np.arange(genotypes.n) % 5).variant)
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


def cross_products(folder: Path, n: int = 65_536, p: int = 2048) -> Iterator[Result]:
    write_cohort(folder / "gram", n, p, missing=0.01)
    genotypes = open_genotypes(bfile=folder / "gram")
    X, rows = genotypes.filled(), GenotypeRows(genotypes, np.zeros((n, 0)), np.zeros(n))
    peer_seconds = best_time(lambda: X.T @ X, 2, warm_up=False)
    work = f"XᵀX of hard calls, n={n:,}, p={p:,}, 1% missing"
    yield Result(work, "float64 BLAS", best_time(rows.variant_gram, 3), peer_seconds, 3)


def affinfer(command: str, prefix: Path, trait: str, *flags: object, under: tuple[str, ...] = ()) -> tuple[float, str]:
    """Time the better of two runs, as the first may have to compile."""
    files = ["--bfile", prefix, "--pheno", f"{prefix}.pheno", "--pheno-name", trait]
    return min(process(*under, sys.executable, "-m", "affinfer", command, *files, *flags) for _ in range(2))


def associate(folder: Path, n: int = 200_000, p: int = 2000) -> Iterator[Result]:
    write_cohort(prefix := folder / "wide", n, p)
    seconds, memory = affinfer("associate", prefix, "trait0", "--format", "csv")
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
    tests = ["--glm", "hide-covar", "--pfilter", 5e-8, "--threads", thread_count()]
    peer_seconds, _ = process("plink2", *files, *tests)  # With many traits, it is quicker on BLAS's threads.
    work = f"Scan of {n:,} people, {m:,} variants, {n_traits} traits, 10 covariates, whole process"
    yield Result(work, "plink2 --glm", seconds, peer_seconds, 2, f"with five folds too; {memory}")


def scan_command(folder: Path, n: int = 10_000, m: int = 200_000) -> Iterator[Result]:
    """Ours also looks for relatives, and draws two plots."""
    if not shutil.which("plink2"):
        return
    write_cohort(prefix := folder / "scan", n, m)
    traits = pl.read_csv(f"{prefix}.pheno", separator="\t")
    traits.with_columns(disease=1 + (pl.col("trait0") > 1)).write_csv(f"{prefix}.pheno", separator="\t")
    flags = ["--covar", f"{prefix}.covar", "--out", f"{prefix}.tsv"]
    plink = ["plink2", "--bfile", prefix, "--pheno", f"{prefix}.pheno", *flags, "--glm", "hide-covar"]
    for kind, trait, goal in (("linear", "trait0", 2), ("logistic", "disease", 3)):
        seconds, memory = affinfer("scan", prefix, trait, *flags)
        peer_seconds, _ = process(*ONE_BLAS_THREAD, *plink, "--pheno-name", trait, "--threads", thread_count())
        work = f"`scan`, {kind}, {n:,} people, {m:,} variants, 10 covariates, whole process"
        yield Result(work, "plink2 --glm", seconds, peer_seconds, goal, memory)
    cohort = af.genetics.load_cohort(bfile=prefix, pheno=f"{prefix}.pheno", covar=f"{prefix}.covar", trait="disease")
    yield on_threads("that logistic scan, from Python", lambda: af.genetics.scan(cohort), 1)


def mixed_scan(folder: Path, n: int = 8000, m: int = 20_000) -> Iterator[Result]:
    """GEMMA is left out: its kinship and `-lmm` take several times as long as BOLT-LMM's quickest model.

    Both have one thread, because Debian's BOLT-LMM can be slower with two.
    """
    if not shutil.which("bolt"):
        return
    for kind, people in (("siblings", "siblings"), ("isolate", "people of an isolate")):
        structured.write_cohort(prefix := folder / kind, kind, n, m)
        seconds, memory = affinfer("scan", prefix, "y0", "--out", f"{prefix}.tsv", under=ONE_THREAD)
        files = [
            "--bfile",
            prefix,
            "--phenoFile",
            f"{prefix}.pheno",
            "--phenoCol",
            "y0",
            "--statsFile",
            folder / "bolt",
        ]
        peer_seconds, _ = process(*ONE_THREAD, "bolt", *files, "--lmmInfOnly", "--numThreads", 1)
        work = f"`scan` of {n:,} {people}, {m:,} variants, whole process, one thread"
        yield Result(work, "BOLT-LMM", seconds, peer_seconds, 3, memory)


def many_relatives(folder: Path, n: int = 50_000, m: int = 20_000) -> Iterator[Result]:
    found = []
    for size in (n // 10, n):
        structured.write_cohort(prefix := folder / "siblings", "siblings", size, m)
        found.append(affinfer("scan", prefix, "y0", "--out", f"{prefix}.tsv"))
    work = f"`scan` of {n:,} siblings, {m:,} variants, whole process"
    yield Result(work, "a tenth of the people", found[1][0], found[0][0], 1 / 15, f"{found[1][1]}; the goal is 4")
    cohort = af.genetics.load_cohort(bfile=prefix, pheno=f"{prefix}.pheno", trait="y0")
    yield on_threads("that mixed model and its scan, from Python", lambda: af.genetics.scan(cohort), 1)


def run() -> Iterator[Result]:
    for benchmark in (cross_products, associate, scan, scan_command, mixed_scan, many_relatives):
        with tempfile.TemporaryDirectory() as folder:
            yield from benchmark(Path(folder))
