"""The constants of relatives, ancestry, missing calls and the scan. See `ablation.py`.

Traits are built on the odd chromosomes, so "z²" is the mean on the even ones, and should be 1. "Error" is their mean
standard error, over that of least squares with no adjustment.
"""

from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from ablation import Switch
from scipy.stats import norm
from structured import descended, unlinked

import affinfer as af
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants

FOLDER, NUMBERS, TRAITS = TemporaryDirectory(), count(), 6
SIZES = np.full(20, 300)
CHROMOSOME = np.repeat(np.arange(1, 21), SIZES)


def written(counts):
    """Open counts (people × variants) as a fileset."""
    (n, m), prefix = counts.shape, Path(FOLDER.name, str(next(NUMBERS)))
    alleles = {"effect_allele": ["A"] * m, "other_allele": ["G"] * m}
    variants = Variants.of(
        id=[f"rs{j}" for j in range(m)], chromosome=CHROMOSOME, position=1000 + np.arange(m), **alleles
    )
    write_bed(prefix, counts, variants, Samples.of(*[[f"p{i:05}" for i in range(n)]] * 2))
    return open_genotypes(bfile=prefix)


def drawn(rng, kind, group):
    return np.vstack(list(unlinked(rng, kind, group, SIZES))).T.astype(float)


def traits(rng, genotypes, group, heritability=0.4, shared=0.2):
    odd = genotypes.filled(genotypes.variants.chromosome.astype(int) % 2 == 1)
    genetic, home = odd @ rng.normal(size=(odd.shape[1], TRAITS)), rng.normal(size=(group.max() + 1, TRAITS))[group]
    parts = [(part - part.mean(axis=0)) / part.std(axis=0) for part in (genetic, home, rng.normal(size=home.shape))]
    return np.tensordot(np.sqrt([heritability, shared, 1 - heritability - shared]), parts, 1).T


def cohorts(genotypes, Y, tested=None):
    tested = np.flatnonzero(genotypes.variants.chromosome.astype(int) % 2 == 0) if tested is None else tested
    binary, listed = set(Y[0]) == {0, 1}, genotypes.select(variants=tested)
    everyone = Cohort(genotypes, listed, "", "y", Y[0], binary, np.empty((genotypes.n, 0)), ())
    return [replace(everyone, y=y, everyone=everyone) for y in Y] if len(Y) > 1 else [everyone]


def design(make):
    """Turn `make(rng, *settings)`, which returns cohorts, into a function from its settings to a study."""

    @cache
    def study(*settings, measure=calibration):
        data = cache(lambda: make(np.random.default_rng(16), *settings))
        return lambda: measure(data())

    return study


def calibration(given):
    found, plain = (af.genetics.scan(given, relatedness=how) for how in ("auto", "none"))
    return {
        "z²": np.mean([np.nanmean(norm.isf(each.p_value / 2) ** 2) for each in found]),
        "error": np.mean([np.nanmean(a.std_error / b.std_error) for a, b in zip(found, plain, strict=True)]),
    }


@design
def villages(rng, n, block=0):
    """Forty villages. The last `block` variants are copies of one, and are not tested."""
    counts, last = drawn(rng, "villages", group := rng.integers(40, size=n)), SIZES.sum() - block
    counts[:, last:] = counts[:, -1:]
    tested = np.flatnonzero(CHROMOSOME[:last] % 2 == 0)
    return cohorts(genotypes := written(counts), traits(rng, genotypes, group), tested)


@design
def sample_of_an_isolate(rng, n, population):
    people = rng.choice(population, n, replace=False)
    genotypes = written(np.vstack([own[:, people] for own in descended(rng, population, SIZES)]).T.astype(float))
    return cohorts(genotypes, traits(rng, genotypes, np.arange(n), 0.8, 0))


def inversion(rng, n_villages, width, r2):
    """Many variants tag one haplotype, whose frequency differs between the villages. Only it is tested."""
    counts, own = drawn(rng, "villages", group := rng.integers(n_villages, size=1500)), np.arange(300, 300 + width)
    haplotype = rng.binomial(2, rng.normal(0.4, 0.2, n_villages).clip(0.05, 0.95)[group])[:, None]
    counts[:, own] = np.where(rng.random((1500, width)) < r2**0.25, haplotype, rng.binomial(2, 0.4, (1500, width)))
    counts[:, own[0]] = haplotype[:, 0]
    return cohorts(genotypes := written(counts), traits(rng, genotypes, group)[:1], own[:1])


@design
def inversions(rng, *settings):
    return [inversion(rng, *settings) for _ in range(10)]


def largest_error(each):
    return {"largest error": max(calibration(given)["error"] for given in each)}


@design
def related_cases(rng):
    """Of eighty cases among 10,000 people, 25 come from a village of their own."""
    counts = drawn(rng, "strangers", np.arange(10_000))
    frequency = counts.mean(axis=0) / 2
    counts[:25] = rng.binomial(2, rng.beta(9 * frequency, 9 * (1 - frequency)), counts[:25].shape)
    return cohorts(written(counts), [1.0 * (np.arange(10_000) < 80)])


@design
def siblings_who_lack_calls(rng, share):
    """Each of five effects has twenty copies, which lack a share of their calls."""
    counts = drawn(rng, "siblings", group := np.arange(1500) // 2)
    Y = traits(rng, written(counts), group)[:1] + 0.5 * counts[:, 300:305].sum(axis=1)
    counts[:, 305:405] = np.where(rng.random((1500, 100)) < share, np.nan, np.tile(counts[:, 300:305], 20))
    return cohorts(written(counts), Y, np.arange(300, 405))


def slope_of_copies(given):
    beta = af.genetics.scan(given[0]).beta
    return {"share of the effect": beta[5:].mean() / beta[:5].mean()}


@design
def controls_who_lack_calls(rng):
    """Nine tenths of the controls lack every call."""
    counts, y = drawn(rng, "strangers", np.arange(2000)), 1.0 * (np.arange(2000) < 200)
    counts[380:, 300:600] = np.nan
    return cohorts(written(counts), [y], np.arange(300, 600))


def each_alone(given):
    cohort = given[0]
    lists = (cohort.chosen.select(variants=slice(k, k + 5)) for k in range(0, cohort.chosen.m, 5))
    with patch("affinfer.genetics.joint_analysis.well_called", lambda _, called: (called > 0, ())):
        fits = [af.genetics.associate(replace(cohort, extracted=own), relatedness="none") for own in lists]
    return {"z²": np.mean([fit.variant_effects().statistic ** 2 for fit in fits])}


@design
def rare_variants(rng):
    return cohorts(written(1.0 * (rng.random((1000, SIZES.sum())) < 0.003)), rng.normal(size=(TRAITS, 1000)))


def robust_size(given):
    p = np.concatenate([each.p_value for each in af.genetics.scan(given, relatedness="none", vcov="HC3")])
    return {"size at 5%": np.mean(p < 0.05), "size at 0.1%, times 100": 100 * np.mean(p < 0.001)}


@design
def two_isolates(rng):
    """Siblings share a home. A third of the tested variants are rare, and do not run in families."""
    counts = np.vstack([np.vstack(list(descended(rng, 1200, SIZES))).T for _ in range(2)]).astype(float)
    counts[:, 300:400] = rng.random((2400, 100)) < 0.02
    return cohorts(genotypes := written(counts), traits(rng, genotypes, np.arange(2400) // 4)[:3], np.arange(300, 600))


_dense = cache(lambda first, *others: af.genetics.scan([first, *others]))


def against_the_dense_kinship(given):
    """The spread of the iterative scan's errors about the dense one's, and of its estimates in standard errors."""
    exact = _dense(*given)
    with patch("affinfer.genetics.adjustment._MOST_FOR_DENSE_SCAN", 0):
        pairs = list(zip(af.genetics.scan(given), exact, strict=True))
    return {
        "errors": np.sqrt(np.nanmean([np.log(a.std_error / b.std_error) ** 2 for a, b in pairs])),
        "estimates": np.sqrt(np.nanmean([((a.beta - b.beta) / b.std_error) ** 2 for a, b in pairs])),
    }


ITERATIVE = two_isolates(measure=against_the_dense_kinship)

_GENOME = [
    ("ancestry._WIDTHS", (16,), villages(4000)),
    ("ancestry._DEPTH", 1, villages(4000)),
    ("ancestry._MOST_PASSES", 1, villages(4000)),
    ("ancestry._SETTLED", 0, villages(4000)),
    ("ancestry._NARROWLY", 1, villages(1500)),
    ("ancestry._BEYOND_EDGE", 0, villages(1500)),
    ("ancestry._LOPSIDED", 1.1, inversions(15, 200, 0.4, measure=largest_error)),
    ("markers._PRUNED_AT", 1, villages(2000, 200)),
    ("structure._Z_THRESHOLD", np.inf, villages(1500)),
    ("structure._UNEVEN", np.inf, related_cases()),
    ("variant_tests._FEW_MISSING", 1, siblings_who_lack_calls(0.3, measure=slope_of_copies)),
    ("variant_tests._FEW_CARRIERS", 0, rare_variants(measure=robust_size)),
    ("filling._Z_THRESHOLD", np.inf, controls_who_lack_calls(measure=each_alone)),
    ("near_kin.N_NEAREST_KIN", 1, ITERATIVE),
    ("near_kin.LARGE", 1, ITERATIVE),
    ("implicit._PROBES", 1, ITERATIVE),
    ("implicit._CALIBRATING", 1, ITERATIVE),
    ("implicit._NULL_VARIANTS", 1, ITERATIVE),
    ("implicit._TOLERANCE", 0.3, ITERATIVE),
]

SWITCHES = [
    *(Switch(f"genetics.genome.{constant}", off, study) for constant, off, study in _GENOME),
    Switch("genetics.adjustment._NEGLIGIBLE", np.inf, sample_of_an_isolate(1500, 8000)),
]
