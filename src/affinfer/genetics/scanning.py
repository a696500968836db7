"""`scan`: test every variant of a cohort, with its mixed model and any GWAS's score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.adjustment import Adjustment, choose_adjustments
from affinfer.genetics.association import chosen_variance
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.filters import Filters, filter_variants, with_frequencies
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.centred import PackedBlock
from affinfer.genetics.genome.kinship import DenseKinship
from affinfer.genetics.genome.variant_tests import COLUMNS, VariantTests
from affinfer.genetics.joint import trait_of
from affinfer.genetics.loci.forecasts import predict
from affinfer.genetics.loci.null_models import NullModels
from affinfer.genetics.loci.planning import each_once, fit_studies, scale_of
from affinfer.genetics.loci.scores import assess_scores
from affinfer.genetics.loci.wording import score_facts, study_facts
from affinfer.genetics.outside.gwas import OutsideStudy
from affinfer.genetics.outside.predictors import from_score
from affinfer.genetics.scan_result import Scan
from affinfer.genetics.sources import Sources
from affinfer.model.options import Options
from affinfer.parallel import distribute

_CALLS_FOR_EACH_TASK, _FEWEST_FOR_A_TASK = 2**26, 4096
_CALLS_AT_ONCE = 2**19
_PACKED_AT_ONCE = 2**25


@overload
def scan(cohort: Cohort, **keywords: Any) -> Scan: ...
@overload
def scan(cohort: Sequence[Cohort], **keywords: Any) -> list[Scan]: ...
def scan(  # type: ignore[misc]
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
    options = [Options(family=each.family(family), vcov=vcov) for each in cohorts]
    adjustments = choose_adjustments(cohorts, relatedness)
    traits = [_prepared(each, sources, filters, own) for each, own in zip(adjustments, options, strict=True)]
    genome = cohorts[0].chosen
    genome = genome.select(variants=np.isin(genome.variant_rows, np.concatenate([each.rows for each in traits])))
    pieces = _pieces(genome, whole=any(isinstance(each.kinship, DenseKinship) for each in adjustments))
    found = np.empty((len(traits), len(COLUMNS), genome.m))
    task = partial(_test_piece, genome, [each.models for each in traits])
    for (_, own), results in zip(pieces, distribute(task, pieces, "Scanning"), strict=True):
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
    options = replace(options, vcov=chosen_variance(cohort, options.vcov))
    trait = trait_of(cohort, options)
    chosen, notes = (cohort.chosen, ()) if filters is None else filter_variants(cohort.chosen, filters)
    if sources:
        tally = cohort.genotypes.tally()
        cohort = replace(cohort, genotypes=with_frequencies(cohort.genotypes, tally))
        fitted = fit_studies(sources, cohort, scale_of(cohort, tally, options))
        fitted, others, remarks = each_once(fitted, [from_score(path, cohort.genotypes) for path in sources.scores])
        predictors, no_rows = [*(each.predictor for each in fitted), *others], np.empty(0, dtype=np.intp)
        predictions = predict(cohort, predictors, no_rows, no_rows)
        models = NullModels.of(cohort, trait, adjustment.kinship, predictions.scores)
        scores = assess_scores(predictors, predictions.total, models.plain, models.given_scores())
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
        ("Relatedness", adjustment.describe(models.heritability)),
        *borrowed,
        ("Variance", "classical, with saddlepoint tails" if options.vcov == "saddlepoint" else options.vcov),
    )
    return _Prepared(models, chosen.variant_rows, facts, tuple(dict.fromkeys(cohort.notes + notes)))


def _pieces(genome: Genotypes, *, whole: bool) -> list[tuple[str, Indices]]:
    """Cut the genome into tasks. A dense kinship is factored for each one, so then they are whole chromosomes."""
    on_x, most = genome.variants.on_x(), genome.m if whole else max(_CALLS_FOR_EACH_TASK // genome.n, _FEWEST_FOR_A_TASK)
    return [
        (key, part[start : start + most])
        for key, own in genome.variants.by_chromosome().items()
        for part in (own[~on_x[own]], own[on_x[own]])
        for start in range(0, len(part), most)
    ]


def _test_piece(genome: Genotypes, traits: list[NullModels], piece: tuple[str, Indices]) -> Matrix:
    """Return traits × `COLUMNS` × variants, from one reading."""
    key, view = piece[0], genome.select(variants=piece[1])
    models = [each.on(key, view.variants.on_x()) for each in traits]
    tests = [VariantTests(each.given_scores(), each.to_marginal, each.noise) for each in models]
    people = [each.cohort.genotypes for each in traits]
    if (packed := view.calls.packed_people) and all(test.needs_only_sums for test in tests):
        parts = np.array_split(view.variant_rows, view.m // max(_PACKED_AT_ONCE // packed, 256) + 1)
        pairs = list(zip(tests, people, strict=True))
        return np.concatenate(
            [[test.of_packed(PackedBlock(own, part)) for test, own in pairs] for part in parts], axis=2
        )
    rows = [own.sample_rows for own in people]
    everyone = rows[0] if len(rows) == 1 else np.unique(np.concatenate(rows))
    found = []
    # A dense kinship's factor is read for each block, so its blocks are large. The others stay in cache.
    width = (
        view.blocks()[0].stop if isinstance(models[0].kinship, DenseKinship) else _CALLS_AT_ONCE // len(everyone) + 8
    )
    for start in range(0, view.m, width):
        G = view.calls.read(view.variant_rows[start : start + width], everyone)
        shares = (G if own is everyone else G.take(np.searchsorted(everyone, own), axis=1) for own in rows)
        found.append([test(part) for test, part in zip(tests, shares, strict=True)])
    return np.concatenate(found, axis=2)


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
