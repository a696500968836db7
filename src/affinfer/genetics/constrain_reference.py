"""`constrain`: scan a reference cohort's auxiliary traits, and learn constraints on the variants that they find."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Seed, Vector, batches
from affinfer.constraints.api import Constraints
from affinfer.constraints.reference import FOLDS, cross_fit, deal_folds, score_constraints
from affinfer.constraints.value import FROM_REFERENCE
from affinfer.errors import InputError, counted, listing
from affinfer.family import BINOMIAL
from affinfer.genetics.adjustment import choose_adjustments
from affinfer.genetics.auxiliary import Auxiliary, TraitChoice, auxiliary_traits
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.alleles import unsettled
from affinfer.genetics.formats.filters import Filters, filter_variants
from affinfer.genetics.formats.genotypes import Genotypes
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.ld import LD
from affinfer.genetics.genome.many_traits import scan_traits
from affinfer.genetics.genome.pruning import prune
from affinfer.genetics.genome.residuals import covariate_basis, patterns, residualised, span, trait_residuals
from affinfer.genetics.joint_model import JointModel
from affinfer.genetics.keywords import naming_keywords
from affinfer.genetics.privacy import SourceVariants, shareable, without_private
from affinfer.model.api import fit_design
from affinfer.model.options import Options
from affinfer.row_covariance import INDEPENDENT

_PEOPLE_FOR_PROXIES = 2000
"""So many people measure a correlation to 0.02, which is enough to find each variant's best proxy."""
_EVENTS_FOR_EACH_TERM = 10
"""The constraints treat the logistic fit as unbiased. This is the usual rule for that (Peduzzi and others, 1996)."""


@dataclass(frozen=True)
class Pruning:
    """Keep the variants that reach `p_threshold`, then thin them until no two within `window` exceed `r2`."""

    p_threshold: float = 5e-8
    r2: float = 0.5
    window: int = 500

    def __post_init__(self) -> None:
        if not (0 < self.p_threshold <= 1 and 0 < self.r2 <= 1 and self.window >= 2):
            raise InputError(
                "--p-threshold and --prune-r2 must be above 0 and at most 1, and --prune-window at least 2, not "
                f"{self.p_threshold:g}, {self.r2:g} and {self.window}."
            )


@naming_keywords
def constrain(
    cohort: Cohort,
    auxiliary: Sequence[str] | TraitChoice | None = None,
    *,
    relatedness: str = "auto",
    family: str = "auto",
    filters: Filters | None = None,
    pruning: Pruning | None = None,
    rng: Seed = 0,
) -> Constraints:
    """Learn one estimated constraint for each auxiliary trait. They are masked, to hide each individual.

    Parameters
    ----------
    cohort
        The reference cohort, from `load_cohort`.
    auxiliary
        Columns of its phenotype file. By default they are chosen by heritability and genetic correlation.
    relatedness : {"auto", "kinship", "families", "none"}
    family : {"auto", "gaussian", "binomial"}
        `"auto"` learns log odds for a case/control trait.
    filters, pruning
        Which variants are scanned, and which are kept.
    rng
        The seed that assigns people to the folds of the cross-fitting.
    """
    if cohort.weights is not None or cohort.clusters is not None:
        raise InputError("constrain uses no weights or clusters. Load the reference cohort without them.")
    family, pruning = cohort.family(family), pruning or Pruning()
    (adjustment,) = choose_adjustments([cohort], relatedness)
    cohort, kinship = adjustment.cohort, adjustment.kinship
    traits = auxiliary_traits(cohort, TraitChoice() if auxiliary is None else auxiliary, kinship)
    folds = cohort.dealt(deal_folds(cohort.n, rng))
    variants, usable, steps = _select(cohort, traits, folds, kinship, filters, pruning)

    model = JointModel.of(adjustment, variants, Options(family=family))
    X, values, y, n_adjusted = _residuals(model, traits.values, family)
    learned = score_constraints(X, values, y, cross_fit(X, values, folds, usable), traits.names, n_adjusted)
    chosen_for = np.asarray(usable.any(axis=0))
    source = {
        "method": FROM_REFERENCE,
        "genotypes": Path(cohort.genotypes.path).name,
        "outcome": cohort.trait,
        "n_obs": cohort.n,
        # A level of a text covariate may be one person's, and so may what the cohort's notes quote from its files.
        "covariates": list(dict.fromkeys(name.partition("[")[0] for name in cohort.covariate_names)),
        "relatedness": adjustment.kind,
        "pruning": asdict(pruning),
        "traits": [
            record | {"variants": int(own.sum())} for record, own in zip(traits.records, chosen_for, strict=True)
        ],
        "steps": [f"Relatedness: {adjustment.describe()}", *traits.notes, *steps],
    }
    panel = SourceVariants(variants, X.T @ X / len(X), np.abs(X).max(axis=0), secret=y @ X)
    return shareable(learned.replace(family=family, source=source), panel, traits.names, chosen_for)


def _select(
    cohort: Cohort,
    traits: Auxiliary,
    folds: Indices,
    kinship: Kinship | None,
    filters: Filters | None,
    pruning: Pruning,
) -> tuple[Genotypes, Mask, list[str]]:
    """Return the variants, those of them that each fold's score for each trait may use, and what was done.

    A fold may use only what is significant without it. Pruning ignores the p-values, since choosing the best of
    some correlated variants would let the fold's own noise back in.
    """
    scanned, notes = filter_variants(cohort.chosen, filters)
    ambiguous = unsettled(scanned.variants)
    scanned, private = without_private(scanned.select(variants=~ambiguous))
    threshold = pruning.p_threshold
    hits = scan_traits(scanned, traits.values, cohort.covariates, p_threshold=threshold, folds=folds, kinship=kinship)
    in_fold = hits.log10_p_without <= np.log10(threshold)
    if not in_fold.any():
        raise InputError(
            f"No variant is associated with {listing(traits.names)} at p < {threshold:g} in four fifths of these "
            f"{cohort.n:,} people. Raise --p-threshold (the constraints stay valid), or choose other traits."
        )
    significant, place = np.unique(hits.variant, return_inverse=True)
    candidates = scanned.select(variants=significant)
    kept = prune(candidates, window=pruning.window, step=max(1, pruning.window // 10), r2=pruning.r2)
    proxy = _proxies(candidates, kept)[place]
    usable = np.zeros((FOLDS, len(traits.names), len(kept)), dtype=bool)
    hit, fold = np.nonzero(in_fold)
    usable[fold, hits.trait[hit], proxy[hit]] = True
    steps = [*notes, *private]
    if ambiguous.any():
        steps.append(f"Left out {counted(int(ambiguous.sum()), 'A/T or C/G variant')} with a minor frequency over 0.4.")
    steps.append(
        f"Scanned {counted(scanned.m, 'variant')} for {counted(len(traits.names), 'trait')}: {candidates.m:,} "
        f"reached p < {threshold:g}, and {len(kept):,} were left after pruning at r² {pruning.r2:g}."
    )
    return candidates.select(variants=kept), usable, steps


def _proxies(candidates: Genotypes, kept: Indices) -> Indices:
    """Return, for each candidate, the kept variant on its chromosome that is most correlated with it."""
    ld = LD.of(candidates).among(_PEOPLE_FOR_PROXIES)
    proxy = np.zeros(candidates.m, dtype=np.intp)
    for own in candidates.variants.by_chromosome().values():
        near = np.flatnonzero(np.isin(kept, own))
        rows = ld.unit_rows(kept[near])
        for part in batches(len(own), 2048):
            # Rounding lets the first of several equal proxies win, whatever the order of the sums.
            proxy[own[part]] = near[np.abs(ld.unit_rows(own[part]) @ rows.T).round(4).argmax(axis=1)]
    proxy[kept] = np.arange(len(kept))
    return proxy


def _residuals(model: JointModel, traits: Matrix, family: str) -> tuple[Matrix, Matrix, Vector, int]:
    """Return the variants, traits and outcome with independent rows and without the covariates, and their rank."""
    filled = np.zeros(traits.shape)
    for people, group in patterns(traits):
        basis = covariate_basis(model.cohort.covariates[people])
        cells = np.ix_(np.flatnonzero(people), group)
        filled[cells] = trait_residuals(traits[cells], basis)
    block, p = model.design.rows.whole(), model.variants.m
    y, root = _working_response(model, block.X) if family == BINOMIAL.name else (block.y, np.ones(len(block.y)))
    columns = np.column_stack([y, block.X[:, :p], filled, covariate_basis(block.X[:, p:])]) * root[:, None]
    y, X, filled, fixed = np.split(
        (model.covariance or INDEPENDENT).whiten(columns), [1, 1 + p, 1 + p + len(filled.T)], axis=1
    )
    basis = span(fixed)
    return residualised(X, basis), residualised(filled, basis), trait_residuals(y, basis)[:, 0], basis.shape[1]


def _working_response(model: JointModel, X: Matrix) -> tuple[Vector, Vector]:
    """Return the outcome and root weights of the linear regression that the logistic one is, near its maximum."""
    y, fit = model.cohort.y, fit_design(model.design, None, Options(family=BINOMIAL.name, vcov="classical"))
    if min(y.sum(), np.sum(1 - y)) < _EVENTS_FOR_EACH_TERM * X.shape[1]:
        raise InputError(
            f"Constraints on log odds need an unbiased logistic fit, but there are {min(y.sum(), np.sum(1 - y)):,.0f} "
            f"cases or controls for {X.shape[1]:,} terms. Lower --p-threshold or --prune-r2, or use --family gaussian."
        )
    log_odds = fit.intercept + X @ fit.coef
    step, variance = BINOMIAL.working(log_odds, y)
    return log_odds + step, np.sqrt(variance)
