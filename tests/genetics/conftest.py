import importlib.util
import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from affinfer.genetics.cohort import Cohort, load_cohort
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.phenotypes import read_covariates, read_traits
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants


@pytest.fixture(scope="session")
def as_genotypes(tmp_path_factory):
    """Write counts (people × variants) as a fileset, with the variants spread over some chromosomes, and open it."""
    folder, numbers = tmp_path_factory.mktemp("filesets"), count()

    def write(counts, chromosomes=4):
        (n, m), prefix = counts.shape, folder / str(next(numbers))
        variants = Variants.of(
            id=[f"rs{j}" for j in range(m)],
            chromosome=1 + chromosomes * np.arange(m) // m,
            position=1000 * np.arange(1, m + 1),
            effect_allele=["A"] * m,
            other_allele=["G"] * m,
        )
        write_bed(prefix, counts, variants, Samples.of([f"f{i}" for i in range(n)], [f"p{i}" for i in range(n)]))
        return open_genotypes(bfile=prefix)

    return write


@pytest.fixture(scope="session")
def draw_counts():
    """Draw unlinked variants for families of `siblings` children each, with a share of calls missing."""

    def draw(n, m, missing=0.0, siblings=1, seed=0):
        rng = np.random.default_rng(seed)
        parents = np.repeat(rng.binomial(2, rng.uniform(0.1, 0.9, m), (2, n // siblings, m)), siblings, axis=1)
        counts = (rng.random(parents.shape) < parents / 2).sum(axis=0)
        return np.where(rng.random((n, m)) < missing, np.nan, counts)

    return draw


@pytest.fixture(scope="session")
def cohort_of():
    """Make a cohort of genotypes and an outcome in memory."""

    def make(genotypes, y, covariates=None, listed=None):
        covariates = np.empty((len(y), 0)) if covariates is None else covariates
        names, binary = tuple(f"c{k}" for k in range(covariates.shape[1])), set(y) == {0, 1}
        return Cohort(genotypes, listed, "", "y", y, binary, covariates, names)

    return make


@pytest.fixture
def two_ancestries(shared, tmp_path, monkeypatch):
    """Write a study of the shared simulator. Return it, its cohort, and the keywords for its GWAS."""
    spec = importlib.util.spec_from_file_location("two_ancestries", shared / "two-ancestries" / "two_ancestries.py")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def write(**settings):
        (study := module.Study(**settings)).write(tmp_path)
        files = {"bfile": tmp_path / "cohort", "pheno": tmp_path / "pheno.tsv", "covar": tmp_path / "covar.tsv"}
        outside = {"gwas": tmp_path / "gwas.tsv", "ld_panel": tmp_path / "panel"}
        return study, load_cohort(**files, trait="trait"), outside

    return write


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def save(content, name="file.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def stock_mice(shared):
    """All the mice's genotypes; and the traits, sex and age of those who have both."""
    genotypes = open_genotypes(bfile=shared / "mice/mice")
    covariates = read_covariates(shared / "mice/mice.covar.tsv", genotypes.samples, ["sex", "age"]).values
    traits = read_traits(shared / "mice/mice.pheno.tsv", genotypes.samples)
    kept = ~np.isnan(covariates).any(axis=1)
    return SimpleNamespace(
        genotypes=genotypes,
        kept=kept,
        covariates=covariates[kept],
        traits=dict(zip(traits.names, traits.values[kept].T, strict=True)),
        reference=shared / "mice/reference",
    )
