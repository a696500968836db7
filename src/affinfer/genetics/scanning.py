"""`scan`: test every variant of a cohort, with its mixed model and any GWAS's score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np

from affinfer.arrays import Indices, Matrix, batches
from affinfer.choices import BASIC_VARIANCES
from affinfer.errors import InputError, check_choice, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.adjustment import Adjustment, choose_adjustments
from affinfer.genetics.association import chosen_variance
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.filters import Filters, filter_variants, with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.centred import PackedBlock
from affinfer.genetics.genome.implicit import ImplicitKinship
from affinfer.genetics.genome.kinship import DenseKinship
from affinfer.genetics.genome.variant_tests import COLUMNS, VariantTests
from affinfer.genetics.joint_model import trait_of
from affinfer.genetics.keywords import naming_keywords
from affinfer.genetics.loci.forecasts import predictions_of
from affinfer.genetics.loci.null_models import NullModels
from affinfer.genetics.loci.planning import each_once, fit_studies, scale_of
from affinfer.genetics.loci.scores import Scores, assess_scores
from affinfer.genetics.loci.summary_text import score_facts, study_facts
from affinfer.genetics.other_studies.alignment import OutsideStudy
from affinfer.genetics.other_studies.predictors import Predictor, from_score
from affinfer.genetics.scan_result import Scan
from affinfer.genetics.sources import Sources
from affinfer.limits import require_memory
from affinfer.model.options import Options
from affinfer.parallel import distribute, local_map

_CALLS_FOR_EACH_TASK, _FEWEST_FOR_A_TASK = 2**26, 4096
"""A task gets about this many calls, but at least this many variants, which share the cost of its null model."""
_CALLS_AT_ONCE = 2**20
"""The calls that are held as floats at once: 8 MB."""
_PACKED_AT_ONCE = 2**25
"""The calls that are held at two bits each at once: 8 MB too."""

_Region = tuple[str, bool]
"""A chromosome's key, and whether males have one copy there."""
_Tester = Callable[[_Region], VariantTests]


@overload
def scan(cohort: Cohort, **keywords: Any) -> Scan: ...
@overload
def scan(cohort: Sequence[Cohort], **keywords: Any) -> list[Scan]: ...
@naming_keywords  # type: ignore[misc]
def scan(
    cohort: Cohort | Sequence[Cohort],
    *,
    gwas: OutsideStudy | PathLike | Sequence[OutsideStudy | PathLike] | None = None,
    ld_panel: Genotypes | PathLike | Sequence[Genotypes | PathLike] | None = None,
    score: PathLike | Sequence[PathLike] | None = None,
    relatedness: str = "auto",
    filters: Filters | None = None,
    family: str = "auto",
    vcov: str = "auto",
) -> Scan | list[Scan]:
    """Test each variant by itself, given the covariates: those of the cohort's `extract` list, or else all.

    A GWAS or a score only takes noise out of the trait, through its weights on the other chromosomes. So each result
    is still this cohort's own, and the file that `Scan.write` makes can serve as another cohort's `gwas`.

    Parameters
    ----------
    cohort
        From `load_cohort`. Several traits' cohorts share the kinship and one reading, and get a result each.
    gwas, ld_panel, score, relatedness, family
        As for `associate`.
    filters
        Variants that fail these get no row. By default all have one.
    vcov : {"auto", "classical", "saddlepoint", "HC0", "HC1", "HC2", "HC3", "jackknife"}
        `"auto"` gives saddlepoint p-values to a disease or a skewed trait, and `"classical"` those of `plink2 --glm`.
    """
    cohorts, sources = [cohort] if isinstance(cohort, Cohort) else list(cohort), Sources.of(gwas, ld_panel, score)
    if any(each.weights is not None or each.clusters is not None for each in cohorts):
        raise InputError("A scan uses no weights or clusters. Load the cohort without them.")
    check_choice("vcov", vcov, BASIC_VARIANCES)
    options = [Options(family=each.family(family), vcov=vcov) for each in cohorts]
    adjustments = choose_adjustments(cohorts, relatedness, scanning=True)
    traits = [_prepared(each, sources, filters, own) for each, own in zip(adjustments, options, strict=True)]
    genome = cohorts[0].chosen
    genome = genome.select(variants=np.isin(genome.variant_rows, np.concatenate([each.rows for each in traits])))
    dense = any(isinstance(each.kinship, DenseKinship) for each in adjustments)
    pieces, found = _pieces(genome, whole=dense), np.empty((len(traits), len(COLUMNS), genome.m))
    regions = list(dict.fromkeys(region for region, _ in pieces))
    testers = [(each.models.cohort.genotypes.sample_rows, _tester(each.models, regions)) for each in traits]
    task = partial(_test_piece, genome.calls, testers, dense)
    jobs = [(region, genome.variant_rows[own]) for region, own in pieces]
    for (_, own), results in zip(pieces, distribute(task, jobs, "Scanning"), strict=True):
        found[:, :, own] = results
    scans = [_result(each, genome, results) for each, results in zip(traits, found, strict=True)]
    return scans[0] if isinstance(cohort, Cohort) else scans


@dataclass(frozen=True, eq=False)
class _Prepared:
    """One trait, ready to be scanned."""

    models: NullModels
    rows: Indices
    """Its variants' places in the file."""
    facts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]


def _prepared(adjustment: Adjustment, sources: Sources, filters: Filters | None, options: Options) -> _Prepared:
    cohort, sources = adjustment.cohort, sources.for_trait(adjustment.cohort.trait)
    options = replace(options, vcov=chosen_variance(adjustment, options.vcov))
    trait = trait_of(cohort, options)
    chosen, notes = (cohort.chosen, ()) if filters is None else filter_variants(cohort.chosen, filters)
    if sources:
        tally = cohort.genotypes.tally()
        cohort = replace(cohort, genotypes=with_frequencies(cohort.genotypes, tally))
        fitted = fit_studies(sources, cohort, scale_of(cohort, tally, options))
        fitted, others, remarks = each_once(fitted, [from_score(path, cohort.genotypes) for path in sources.scores])
        predictors, no_rows = [*(each.predictor for each in fitted), *others], np.empty(0, dtype=np.intp)
        predictions = predictions_of(cohort, predictors, no_rows, no_rows)
        models = NullModels.of(cohort, trait, adjustment.kinship, predictions.scores)
        scores = _assessed(predictors, predictions.total, models)
        borrowed = [*(fact for each in fitted for fact in study_facts(each)), *score_facts(scores, models.oversampling)]
        notes += remarks + scores.notes
    else:
        models, borrowed = NullModels.of(cohort, trait, adjustment.kinship, {}), []
    plain = models.plain
    if not plain.residuals.any() or (plain.root is not None and np.array_equal(plain.eta > 0, cohort.y > 0)):
        raise InputError(f"The covariates predict {cohort.trait!r} perfectly. Choose others with --covar-name.")
    cases = f", of whom {cohort.y.sum():,.0f} are cases" * cohort.binary
    dropped = f"; {len(cohort.dropped):,} dropped for missing values ({cohort.dropped})" if cohort.dropped else ""
    facts = (
        ("People", f"{cohort.n:,}{cases}{dropped}"),
        ("Covariates", listing(cohort.covariate_names, 12) or "none"),
        ("Relatedness", adjustment.describe(models.reported)),
        *borrowed,
        ("Variance", "classical, with saddlepoint tails" if options.vcov == "saddlepoint" else options.vcov),
    )
    return _Prepared(models, chosen.variant_rows, facts, tuple(dict.fromkeys(cohort.notes + notes)))


def _assessed(predictors: Sequence[Predictor], total: Matrix, models: NullModels) -> Scores:
    """An implicit kinship's null model has only an approximate covariance, so the scores' slopes are solved again."""
    null, heritability = models.given_scores(), models.mixed_given_scores.heritability
    scores = assess_scores(predictors, total, models.plain, null)
    if not (isinstance(models.kinship, ImplicitKinship) and heritability):
        return scores
    fits = zip(scores.each, *models.kinship.slopes(null, total, heritability), strict=True)
    each = (replace(fit, slope=float(slope), std_error=float(ratio * fit.std_error)) for fit, slope, ratio in fits)
    return replace(scores, each=tuple(each))


def _pieces(genome: Genotypes, *, whole: bool) -> list[tuple[_Region, Indices]]:
    """Cut the genome into tasks. A dense kinship is factored for each one, so then they are whole chromosomes."""
    on_x, most = (
        genome.variants.on_x(),
        genome.m if whole else max(_CALLS_FOR_EACH_TASK // genome.n, _FEWEST_FOR_A_TASK),
    )
    return [
        ((key, x), part[run])
        for key, own in genome.variants.by_chromosome().items()
        for x, part in ((False, own[~on_x[own]]), (True, own[on_x[own]]))
        for run in batches(len(part), most)
    ]


def _tester(models: NullModels, regions: list[_Region]) -> _Tester:
    """An implicit kinship is solved here, for all the regions at once, and so need not travel with the tasks."""
    if not isinstance(models.kinship, ImplicitKinship):
        return partial(_tests, models)
    # Each region holds, for each person, a dozen weights on kin, some working vectors and two copies of each column.
    size = (
        8
        * len(regions)
        * models.cohort.n
        * (30 + 2 * models.plain.fixed.shape[1] + 2 * models.kinship.kin.large.shape[1])
    )
    require_memory(size, f"The mixed model of {models.cohort.trait!r}", "Scan fewer traits at once.")
    # The first region runs alone, because it finds and caches everyone's nearest kin, which uses all the threads.
    tests = [*map(partial(_tests, models), regions[:1]), *local_map(partial(_tests, models), regions[1:])]
    heritability = models.mixed_given_scores.heritability
    if heritability and regions:
        nulls = [(key, replace(each.null)) for (key, _), each in zip(regions, tests, strict=True)]
        corrections = models.kinship.corrections(nulls, heritability)
        tests = [replace(each, correction=own) for each, own in zip(tests, corrections, strict=True)]
    return partial(_afresh, dict(zip(regions, tests, strict=True)))


def _tests(models: NullModels, region: _Region) -> VariantTests:
    own = models.on(region[0], np.array(region[1]))
    return VariantTests(own.given_scores(), own.to_marginal, own.error_factor)


def _afresh(tests: dict[_Region, VariantTests], region: _Region) -> VariantTests:
    """Return a copy, so that what it caches is freed with the task."""
    return replace(tests[region], null=replace(tests[region].null))


def _test_piece(
    calls: Calls, traits: list[tuple[Indices, _Tester]], dense: bool, piece: tuple[_Region, Indices]
) -> Matrix:
    """Return traits × `COLUMNS` × variants, from one reading. People and variants are given as places in the file."""
    (region, variants), rows = piece, [people for people, _ in traits]
    tests = [(people, tester(region)) for people, tester in traits]
    if calls.packed_people and all(test.needs_only_sums for _, test in tests):
        found = [
            [test.of_packed(PackedBlock(calls, part, people)) for people, test in tests]
            for part in _parts(variants, max(_PACKED_AT_ONCE // calls.packed_people, 256))
        ]
        return np.concatenate(found, axis=2)
    everyone, found = rows[0] if len(rows) == 1 else np.unique(np.concatenate(rows)), []
    # A dense kinship's factor is read for each block, so its blocks are large. The others stay in cache.
    for part in _parts(variants, _CALLS_AT_ONCE * (4 if dense else 1) // len(everyone) + 16):
        G = calls.read(part, everyone)
        found.append(
            [test(G if own is everyone else G.take(np.searchsorted(everyone, own), axis=1)) for own, test in tests]
        )
    return np.concatenate(found, axis=2)


def _parts(variants: Indices, most: int) -> list[Indices]:
    return np.array_split(variants, -(-len(variants) // most))


def _result(trait: _Prepared, genome: Genotypes, found: Matrix) -> Scan:
    kept, null, notes = np.isin(genome.variant_rows, trait.rows), trait.models.plain, trait.notes
    beta, error, log10_p, frequency, n = found[:, kept]
    variants = genome.variants.take(kept)
    if (on_x := variants.on_x()).any():  # A male counts 0 or 2, but has one chromosome.
        own = trait.models.cohort.genotypes
        frequency[on_x] = own.select(variants=np.isin(own.variant_rows, trait.rows[on_x])).tally().frequency
    failed = np.isnan(beta) & ~np.isnan(log10_p)
    findings = {
        "No test, as there is no variation beyond the covariates": np.isnan(log10_p),
        "A p-value but no log odds, as their fit did not converge": failed,
    }
    for finding, which in findings.items():
        if len(names := variants.name[which]):
            notes += (f"{finding}: {counted(len(names), 'variant')} ({listing(names, 6)}).",)
    name, linear, gain = trait.models.cohort.trait, null.trait.family.linear, trait.models.gain
    return Scan(
        name, variants, beta, error, log10_p, frequency, n.astype(np.intp), not linear, trait.facts, notes, gain
    )
