"""Fit variants jointly with the covariates, under any constraints from other cohorts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from affinfer.constraints.api import Constraints
from affinfer.errors import InputError, counted
from affinfer.estimators import METHODS
from affinfer.genetics.adjustment import Adjustment
from affinfer.genetics.constraint_matching import MatchedConstraints, match_constraints
from affinfer.genetics.formats.filters import Filters, filter_variants, well_called
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.joint_model import JointModel
from affinfer.genetics.loci.grouping import group_loci
from affinfer.genetics.result import Association, Origin
from affinfer.model.api import fit_design
from affinfer.model.options import Options
from affinfer.model.result import Fit


def analyse_jointly(
    adjustment: Adjustment, constraints: Sequence[Constraints], filters: Filters | None, options: Options
) -> Association:
    if adjustment.kinship and not (options.design_cov is None and options.spectrum is None):
        raise InputError(
            "--design-cov and --spectrum describe independent rows, which a mixed model does not have. Leave them "
            "out, or --keep unrelated people and use --relatedness none."
        )
    cohort = adjustment.cohort
    # The methods that need design_cov or spectrum debias every column alike, and take no unpenalised ones.
    named = METHODS.get((options.method, options.family))
    if (named and named.sparse) or (options.design_cov is None and options.spectrum is None):
        options = replace(options, unpenalised=[*cohort.covariate_names, *(options.unpenalised or ())])
    variants, origin = _choose(adjustment, constraints, filters, options)
    called, remarks = well_called(variants, variants.tally().called)
    if not called.any():
        raise InputError("No variant is called in half of the people. Use --keep to analyse those who have calls.")
    if not called.all():
        others = cohort.chosen.select(variants=~np.isin(cohort.chosen.variant_rows, variants.variant_rows[~called]))
        narrowed = replace(adjustment, cohort=replace(cohort, extracted=others))
        variants, origin = _choose(narrowed, constraints, filters, options)
    origin = replace(origin, notes=(*remarks, *origin.notes))
    model = JointModel.of(adjustment, variants, options)
    return Association(origin.fit(model), model, adjustment, origin, group_loci(variants))


def _choose(
    adjustment: Adjustment, constraints: Sequence[Constraints], filters: Filters | None, options: Options
) -> tuple[Genotypes, Origin]:
    """Return the variants to fit: the constraints', or else the cohort's chosen ones."""
    cohort = adjustment.cohort
    if constraints:
        matched = [match_constraints(each, cohort, filters) for each in constraints]
        rows = np.concatenate([each.variants.variant_rows for each in matched])
        variants = cohort.chosen.select(variants=np.isin(cohort.chosen.variant_rows, rows))
        origin = Origin(
            partial(_fit, [_on_all(each, variants) for each in matched], options),
            "; ".join(filter(None, (_describe(each.source) for each in constraints))),
            matched[0].match,
            _traits(matched, variants),
            [each.source for each in constraints],
            tuple(note for each in matched for note in (*each.notes, *_differences(each.constraints, adjustment))),
        )
    else:
        variants, notes = (cohort.chosen, ()) if filters is None else filter_variants(cohort.chosen, filters)
        origin = Origin(partial(_fit, [], options), notes=notes)
    return variants, origin


def _fit(constraints: Sequence[Constraints], options: Options, model: JointModel) -> Fit:
    if any(each.standardised for each in constraints):
        sd = float(np.sqrt(model.adjusted_covariance(model.rows)[0][-1, -1]))
        constraints = [each.in_units(sd) if each.standardised else each for each in constraints]
    return fit_design(model.design, list(constraints), options)


def _on_all(matched: MatchedConstraints, variants: Genotypes) -> Constraints:
    """Write one file's constraints for a model that has other files' variants too.

    The effects that it learned held whatever its variants tag of those others: β* = β_own + Tβ_others, where T
    regresses them on its own, one chromosome at a time.
    """
    known, own = matched.constraints, np.isin(variants.variant_rows, matched.variants.variant_rows)
    if own.all() or known.terms is None or len(known.terms) != own.sum():
        return known
    column = {term: j for j, term in enumerate(known.terms)}
    A = np.zeros((len(known), variants.m))
    A[:, own] = known.A[:, [column[name] for name in variants.variants.name[own]]]
    for here in variants.variants.by_chromosome().values():
        G = variants.filled(here)
        G -= G.mean(axis=0)
        mine = own[here]
        A[:, here[~mine]] = A[:, here[mine]] @ np.linalg.lstsq(G[:, mine], G[:, ~mine], rcond=1e-7)[0]
    return known.replace(A=A, terms=variants.variants.name, ld=None)


def _traits(matched: Sequence[MatchedConstraints], variants: Genotypes) -> tuple[tuple[str, ...], ...] | None:
    if all(each.traits is None for each in matched):
        return None
    found: dict[int, dict[str, None]] = {row: {} for row in variants.variant_rows.tolist()}
    for each in matched:
        for row, traits in zip(each.variants.variant_rows.tolist(), each.traits or (), strict=False):
            found[row] |= dict.fromkeys(traits)
    return tuple(map(tuple, found.values()))


def _describe(source: Mapping[str, Any]) -> str:
    people = counted(n, "sample") if isinstance(n := source.get("n_obs"), int) else None
    return ", ".join(str(part) for part in (source.get("method"), source.get("genotypes"), people) if part)


def _differences(constraints: Constraints, adjustment: Adjustment) -> list[str]:
    """Say where this analysis is not the one that the constraints were learned in."""
    cohort, source, notes = adjustment.cohort, constraints.source, []
    if source.get("outcome", cohort.trait) != cohort.trait:
        notes.append(f"The constraints were learned for {source['outcome']!r}, and are applied to {cohort.trait!r}.")
    if source.get("relatedness", adjustment.kind) != adjustment.kind:
        notes.append(
            f"Relatedness was handled by {source['relatedness']!r} in the reference, and {adjustment.kind!r} here."
        )
    if constraints.standardised:
        notes.append(f"The constraints were in standard deviations, and were put into the units of {cohort.trait}.")
    return notes
