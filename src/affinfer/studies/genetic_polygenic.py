"""The whole of `associate` on polygenic traits, simulated on the user's own genotypes."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from affinfer.arrays import Indices, Vector
from affinfer.errors import InputError
from affinfer.genetics.association import associate
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.genotypes import Genotypes, open_genotypes
from affinfer.genetics.genome.background import background, standardised
from affinfer.genetics.genome.pruning import prune
from affinfer.genetics.loci.calibration import members
from affinfer.genetics.loci.summary_text import length_ratio
from affinfer.genetics.other_studies.alignment import OutsideStudy
from affinfer.studies.runner import Measures, Outcome, Row, Run, covers, summarised

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PEOPLE, _VARIANTS, _TESTED = 2000, 10_000, 60  # The most people and variants used; the null variants tested.
_TARGET, _OUTSIDE = 800, 5000  # The people in the target cohort and in the GWAS.
_HERITABILITY = 0.5


def _population(run: Run) -> Genotypes:
    assert run.cohort is not None
    genotypes = run.cohort.genotypes
    genotypes = background(genotypes.select(genotypes.samples.order()[:_PEOPLE]), _VARIANTS, maf=0.05)
    if genotypes.m < 1000 or genotypes.n < 200 or len(genotypes.variants.by_chromosome()) < 4:
        raise InputError("This study needs 200 people and 1,000 common variants on four or more autosomes.")
    return genotypes


def _cohort(genotypes: Genotypes, genetic: Vector, rng: np.random.Generator) -> Cohort:
    y = genetic + np.sqrt(1 - _HERITABILITY) * rng.normal(size=genotypes.n)
    return Cohort(genotypes, None, "", "y", y, False, np.empty((genotypes.n, 0)), ())


def _bars(table: list[Row], label: str, value: str, aim: float) -> Outcome:
    def draw(figure: "Figure") -> None:
        ax = figure.subplots()
        ax.barh(*([row[key] for row in table] for key in (label, value)))
        ax.axvline(aim, color="black", linewidth=0.8)
        ax.set(xlabel=value.replace("_", " "), ylabel=label)

    return Outcome(table, draw)


def relatives(run: Run) -> Outcome:
    """The trait is built from every other chromosome, and the fitted variants are on the rest."""
    genotypes = _population(run)
    chromosomes = list(genotypes.variants.by_chromosome().values())
    null = np.intersect1d(np.concatenate(chromosomes[1::2]), prune(genotypes))
    (draws,) = run.replicate(_null_trial, [(genotypes, np.concatenate(chromosomes[::2]), null)])
    table: list[Row] = [{"relatedness": name, **summarised("mean_z_squared", draws[name])} for name in draws]
    return _bars(table, "relatedness", "mean_z_squared", 1)


def _null_trial(setting: tuple[Genotypes, Indices, Indices], rng: np.random.Generator) -> Measures:
    genotypes, causal, null = setting
    genetic = standardised(genotypes.select(variants=causal), slice(None)) @ rng.normal(size=len(causal))
    tested = genotypes.select(variants=np.sort(rng.permutation(null)[:_TESTED]))
    cohort = replace(_cohort(genotypes, genetic * np.sqrt(_HERITABILITY) / genetic.std(), rng), extracted=tested)
    return {
        choice: np.nanmean(associate(cohort, relatedness=choice).variant_effects().statistic ** 2)
        for choice in ("auto", "none")
    }


@dataclass(frozen=True)
class _Clumping:
    name: str
    genotypes: Genotypes
    related_target: bool
    uncorrected_gwas: bool = False
    """Whether the outside study has the cohort's own structure, and leaves it in."""


def clumping(run: Run) -> Outcome:
    """The truth is each chromosome's genetic value, regressed on the variants of one locus in the population."""
    genotypes = _population(run)
    genotypes = genotypes.select(variants=slice(None, None, max(1, genotypes.m // 2000)))
    settings = [
        _Clumping("unrelated", genotypes, False),
        _Clumping("relatives", genotypes, True),
        _Clumping("relatives, uncorrected GWAS", genotypes, True, True),
    ]
    table: list[Row] = [
        {
            "target": setting.name,
            "variants": float(draws["variants"].mean()),
            **summarised("coverage", draws["coverage"]),
            "error_ratio": float(draws["error"].mean() / draws["error_alone"].mean()),
            "length_ratio": float(draws["length"].mean()),
        }
        for setting, draws in zip(settings, run.replicate(_clumping_trial, settings), strict=True)
    ]
    return _bars(table, "target", "coverage", 0.95)


def _clumping_trial(setting: _Clumping, rng: np.random.Generator) -> Measures:
    genotypes, variants = setting.genotypes, setting.genotypes.variants
    counts, Z, n = genotypes.filled(), standardised(genotypes, slice(None)), genotypes.n
    chromosomes = list(variants.by_chromosome().values())
    effects = rng.normal(size=genotypes.m) * np.sqrt(_HERITABILITY / genotypes.m)
    values = [Z[:, own] @ effects[own] for own in chromosomes]

    # Among unrelated people, chromosomes are independent.
    r, noise, total = np.empty(genotypes.m), rng.normal(size=n), np.sum(values, axis=0)
    for own, value in zip(chromosomes, values, strict=True):
        signal, error = (total, noise) if setting.uncorrected_gwas else (value, rng.normal(size=n))
        r[own] = Z[:, own].T @ (signal / n + error / np.sqrt(n * _OUTSIDE))
    columns = variants.name, variants.effect_allele, variants.other_allele, counts.mean(axis=0) / 2
    lines = zip(*columns, r * np.sqrt(_OUTSIDE), strict=True)
    people = rng.permutation(n)[:_TARGET]
    drawn = [people if setting.related_target else rng.integers(n, size=len(people)) for _ in chromosomes]
    X = np.empty((len(people), genotypes.m))
    for own, rows in zip(chromosomes, drawn, strict=True):
        X[:, own] = np.rint(counts[np.ix_(rows, own)])
    genetic = np.sum([value[rows] for value, rows in zip(values, drawn, strict=True)], axis=0)

    with TemporaryDirectory() as folder:
        gwas, prefix = Path(folder, "gwas.txt"), Path(folder, "target")
        gwas.write_text("SNP A1 A2 EAF Z\n" + "".join(" ".join(map(str, line)) + "\n" for line in lines), "utf-8")
        write_bed(prefix, X, variants, genotypes.samples.take(people))
        cohort = _cohort(open_genotypes(bfile=prefix), genetic, rng)
        result = associate(cohort, gwas=OutsideStudy(gwas, n=_OUTSIDE))
    chosen, truth = result.model.variants.variant_rows, np.empty(len(result.variants))
    for locus in members(result.loci):
        value = next(value for own, value in zip(chromosomes, values, strict=True) if chosen[locus[0]] in own)
        leads = counts[:, chosen[locus]]
        truth[locus] = np.linalg.lstsq(leads - leads.mean(axis=0), value)[0]
    found = result.variant_effects()
    assert found.alone is not None and found.pooled is not None
    known = ~np.isnan(found.alone.estimate)
    return {
        "variants": len(truth),
        "coverage": np.mean(covers(found, truth)[known]),
        "error": np.sum(((found.pooled.estimate - truth) / found.alone.std_error)[known] ** 2),
        "error_alone": np.sum(((found.alone.estimate - truth) / found.alone.std_error)[known] ** 2),
        "length": length_ratio(found),
    }
