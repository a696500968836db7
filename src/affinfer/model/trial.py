"""A two-arm trial in one table: each person's effect, the average effect, and who clearly benefits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from affinfer.arrays import Mask, Matrix
from affinfer.constraints.value import ConstraintSet
from affinfer.display.summary import Summary
from affinfer.display.text import format_number, format_p
from affinfer.errors import InputError, check_choice, counted, listing
from affinfer.evidence.knowledge import Knowledge
from affinfer.inference.intervals import Inference
from affinfer.inference.joint import Test
from affinfer.inference.multiplicity import largest_statistics
from affinfer.inference.simultaneous import joint_root
from affinfer.inputs import frames
from affinfer.inputs.design import Design
from affinfer.inputs.dropped import Dropped
from affinfer.inputs.formula import effects_as_terms
from affinfer.inputs.names import positions, row_names, spelled
from affinfer.inputs.request import Request
from affinfer.inputs.tabular import design_from_frame
from affinfer.kernels.linalg import first_copies, row_norms
from affinfer.kernels.tails import log_t_tail
from affinfer.model.api import fit_design
from affinfer.model.averages import average_effect, ratio_links, ratios
from affinfer.model.choice import method_for_both
from affinfer.model.companions import with_companions
from affinfer.model.layout import Layout
from affinfer.model.options import Options
from affinfer.model.preparation import recoded
from affinfer.model.result import Fit
from affinfer.model.subgroups import Subgroups, exact_constraints
from affinfer.model.summary import agreement_facts, method_name, use_of_studies, variance_kind
from affinfer.model.two_fits import effect_at

TREAT, CONTROL, UNCLEAR = "treatment", "control", "unclear"
_ROWS_IN_A_STRATUM = 3
"""The least mean size of the strata. With two rows, each arm's one would be fitted exactly by the stratum's level."""


@dataclass(frozen=True, repr=False)
class TrialEffects:
    """The result of `trial_effects`."""

    treated: Fit
    control: Fit
    individual: Inference
    """Each person's effect, with a two-sided interval and the one-sided p-value for benefit."""
    average: Inference
    """The mean of the effects that are identified, by the rows' weights unless the people were given with `at`."""
    benefit: str
    dropped: Dropped
    threshold: float
    """The one-sided p-value that anyone's would pass with a chance of 1 − level, if nobody had an effect."""
    ratios: Inference | None = None
    """For a yes or no, the risk ratio and the odds ratio of the same people's mean outcomes; for counts, the rate's."""
    subgroups: Inference | None = None
    """With `by`, the average effect in each of the trial's subgroups."""
    interaction: Test | None = None
    """The test that those effects are all the same."""

    @property
    def n_dropped(self) -> int:
        return len(self.dropped)

    @property
    def recommendation(self) -> list[str]:
        """For each person, the arm that is clearly better, or `"unclear"`. It holds at the level for all at once."""
        p = self.individual.p_value
        return [
            str(word) for word in np.select([p < self.threshold, 1 - p < self.threshold], [TREAT, CONTROL], UNCLEAR)
        ]

    @property
    def share_benefiting(self) -> float:
        return self.recommendation.count(TREAT) / len(self.individual)

    def summary(self) -> Summary:
        average, advice = self.average, self.recommendation
        arms = {"Treated": self.treated, "Control": self.control}
        facts = [
            (arm, f"{counted(fit.n_obs, 'row')}; {method_name(fit)}; variance {variance_kind(fit)}")
            for arm, fit in arms.items()
        ]
        if self.control.verdicts:
            facts.append(("Constraints", f"estimated: {use_of_studies(self.control)}"))
        facts += [(f"{arm} arm", text) for arm, fit in arms.items() for _, text in agreement_facts(fit)]
        facts += [("Dropped", f"{counted(self.n_dropped, 'row')}, for missing values ({self.dropped})")] * bool(
            self.dropped
        )
        facts += [
            (
                "Assumes",
                "treatment is unrelated to all else that matters, given the terms; in each arm, "
                + self.treated.assumes,
            ),
            ("Average effect", _in_words(average)),
            *([("Pooled average", _in_words(average.pooled))] if average.pooled else []),
            *(() if self.ratios is None else _each_in_words(self.ratios)),
            (
                "Clearly benefit",
                f"{advice.count(TREAT):,} of {len(advice):,} ({self.share_benefiting:.1%}); {self.benefit} is better",
            ),
            ("Clearly harmed", f"{advice.count(CONTROL):,} of {len(advice):,}"),
        ]
        if self.interaction is not None:
            facts.append(("Interaction", f"{self.interaction.result}, for {self.interaction.null}"))
        notes = [
            f"A person clearly benefits at a one-sided p under {self.threshold:.2g}. The chance of saying so of anyone "
            f"who does not is at most {1 - average.level:.3g}, and likewise for harm."
        ]
        for arm, fit in arms.items():
            aside = [term for term, constant in zip(fit.terms, fit.layout.aside, strict=True) if constant]
            notes += [f"{arm} arm: set aside as constant: {listing(aside)}."] * bool(aside)
            notes += [*fit.layout.design.notes, *(f"{arm} arm: {note}" for note in fit.estimator.notes)]
        notes += self.individual.notes
        notes += ["The effects are at an offset of zero: for counts, on rates."] * self.control.layout.design.has_offset
        if self.subgroups is not None and (self.control.verdicts or self.control.restricted):
            notes.append("The subgroups' effects use the trial's rows and the exact constraints alone.")
        if unknown := int(np.isnan(self.individual.estimate).sum()):
            notes.append(f"The average leaves out those {unknown:,} of {len(advice):,}, whom an arm cannot speak for.")
        return Summary(f"Effect of treatment on {self.treated.outcome}", tuple(facts), tuple(dict.fromkeys(notes)))

    def __repr__(self) -> str:
        return str(replace(self.summary(), tables=() if self.subgroups is None else self.subgroups.tables()))


def _each_in_words(effects: Inference) -> list[tuple[str, str]]:
    return [(name.capitalize(), _in_words(effects, at)) for at, name in enumerate(effects.terms)]


def _in_words(effect: Inference, at: int = 0) -> str:
    estimate, low, high, error = (
        format_number(values[at]) for values in (effect.estimate, effect.conf_low, effect.conf_high, effect.std_error)
    )
    interval = f"{effect.level:.0%} interval {low} to {high}"
    return f"{estimate} ({interval}; standard error {error}; p = {format_p(effect.log10_p[at])})"


def trial_effects(
    formula: str,
    data: Any,
    treatment: str,
    at: Any = None,
    benefit: str = "higher",
    level: float = 0.95,
    constraints: Any = None,
    *,
    arms: tuple[object, object] | None = None,
    weights: str | None = None,
    clusters: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    by: str | None = None,
    **options: Any,
) -> TrialEffects:
    """Fit the formula in each arm, and estimate the effect for the rows `at`, or else for the trial's own.

    `treatment` names a column, and `arms` its treated and control values, unless it holds just 1 and 0, or
    two words of which one is control, placebo, untreated or no.
    Fixed effects after a bar are strata, such as sites, with a level for each in each arm.
    `by` names a column of subgroups. Constraints hold in both arms, except that those from `from_published` describe
    people like the controls, and inform that arm alone. The other keywords are `af.fit`'s.
    """
    check_choice("benefit", benefit, ("higher", "lower"))
    frame = frames.as_pandas(data)
    positions([treatment], list(frame.columns), "The treatment must be a column")
    frame = frame if frame.index.is_unique else frame.reset_index(drop=True)
    treated, control = _arm_rows(frame[treatment], arms)
    assigned = frame[treated | control]
    request, settings = Request(True, weights, clusters, (treatment,), offset, trials), Options.of(**options)
    design = design_from_frame(formula, assigned, request)
    if design.groupings:  # The arms must be compared at each level, so the levels become terms that are never shrunk.
        strata = design.largest_first[0]
        if _ROWS_IN_A_STRATUM * strata.size > design.rows.n:
            raise InputError(
                f"The strata of {strata.name} are too small to be fitted in each arm, as matched pairs are. "
                f"Fit one model with {treatment!r} as a term before the bar."
            )
        slopes, design = design.columns, design_from_frame(effects_as_terms(formula), assigned, request)
        settings = _never_shrunk(settings, slopes, [name for name in design.columns if name not in slopes])
    refused = {"Two-way clusters": design.two_way, "Rows in time": settings.serial}
    for name in (name for name, present in refused.items() if present):
        raise InputError(
            f"{name} tie the arms together, but each is fitted by itself. Fit one model with the treatment as a term."
        )
    design = recoded(design, settings)  # One arm may show only one of the two codes.
    if treatment in design.variables:
        raise InputError(f"Leave {treatment!r} out of the formula: the formula is fitted in each arm.")
    Layout.of(design, Knowledge())  # One arm may have a constant outcome, but not the whole trial.
    in_treated = treated.loc[design.row_labels].to_numpy(dtype=bool)
    fits = _fit_alike(_arms(design, in_treated), constraints, settings)
    X, names = (design.rows.whole().X, row_names(design.row_labels)) if at is None else fits[0].layout.new_rows(at)
    side = "greater" if benefit == "higher" else "less"
    individual = with_companions(partial(_individual, X, names, level, side), *fits)
    identified, shares = ~np.isnan(individual.estimate), design.rows.whole().weights if at is None else None
    known, shares = X[identified], np.ones(identified.sum()) if shares is None else shares[identified]
    if not len(known):
        raise InputError("Nobody's effect is identified. Give complete rows, like those that both arms hold.")
    shares, links, subgroups, interaction = shares / shares.sum(), ratio_links(*fits), None, None
    if by is not None:
        positions([by], [name for name in frame.columns if name != treatment], "Subgroups must come from a column")
        groups = Subgroups.of(frames.typed(assigned[[by]], [by])[by].loc[design.row_labels])
        wider = groups.added_to(design)
        settings = _never_shrunk(settings, design.columns, wider.columns[len(design.columns) :])
        refits = _fit_alike(_arms(wider, in_treated), exact_constraints(fits[0]), settings)
        subgroups, interaction = groups.effects(wider, in_treated, refits, level)
    return TrialEffects(
        fits[0],
        fits[1],
        individual,
        with_companions(partial(average_effect, known, shares, level), *fits),
        benefit,
        frames.complete_rows(frame[[treatment]])[1] + design.dropped,
        _threshold(known, level, *fits),
        with_companions(partial(ratios, known, shares, links, level), *fits) if links else None,
        subgroups,
        interaction,
    )


def _never_shrunk(options: Options, columns: Sequence[str], levels: Sequence[str]) -> Options:
    """Return the options for a model in which the levels of strata or subgroups follow these columns."""
    if options.design_cov is not None or options.spectrum is not None:
        raise InputError("design_cov and spectrum do not describe strata or subgroups. Leave them out.")
    given = [] if options.unpenalised is None else options.unpenalised
    given = [given] if isinstance(given, str) else given
    named = [columns[at] if not isinstance(at, str) and at in range(len(columns)) else at for at in given]
    return replace(options, unpenalised=[*named, *levels])


def _fit_alike(arms: Sequence[Design], constraints: Any, options: Options) -> list[Fit]:
    """Fit both arms by one method, since two would differ by their biases. It is the one that either arm needs."""
    fits, listed = (
        [],
        list(constraints) if isinstance(constraints, list | tuple) else [constraints] * (constraints is not None),
    )
    in_both = [each for each in listed if not (isinstance(each, ConstraintSet) and each.is_published)]
    for name, arm, known in zip(("treated", "control"), arms, (in_both, listed), strict=True):
        try:
            fits.append(fit_design(arm, known, options, may_be_constant=True))
        except InputError as error:
            raise InputError(f"In the {name} arm: {error}") from error
    if fits[0].method == fits[1].method:
        return fits
    needed = method_for_both(fits[0].method, fits[1].method)
    return _fit_alike(arms, constraints, replace(options, method=needed))


def _threshold(X: Matrix, level: float, treated: Fit, control: Fit) -> float:
    """Return the p-value that holds the level for all the people at once, from their largest t statistic.

    Their estimates are so highly correlated that Bonferroni's bound would be far too strict.
    """
    X = X[np.unique(first_copies(X))]
    if len(X) == 1 or not treated.estimator.noise.joint:
        return (1 - level) / len(X)
    root = np.hstack(
        [joint_root(fit.estimator, fit.variance, fit.restrict(fit.layout.at_rows(X))[0]) for fit in (treated, control)]
    )
    root = root[root.any(axis=1)]
    if not len(root):
        return (1 - level) / len(X)
    df = treated.variance.df + control.variance.df
    largest = largest_statistics(root, row_norms(root), df, False, treated.problem.seed)
    p = np.exp(log_t_tail(np.quantile(largest, [level]), df, "greater")[0])
    return float(np.clip(p, (1 - level) / len(X), 1 - level))


def _arm_rows(column: Any, arms: tuple[object, object] | None) -> tuple[Any, Any]:
    """Return which rows are treated, and which are controls."""
    values = {spelled(value): value for value in column.dropna().unique().tolist()}
    if arms is None and set(values.values()) == {0, 1}:
        return column.isin([1, True]), column.isin([0, False])
    if arms is None and len(values) == 2:
        arms = next(
            ((one, other) for one, other in permutations(values) if _is_control(other) > _is_control(one)), None
        )
    wanted = [str(arm) if str(arm) in values else str(arm).removesuffix(".0") for arm in arms or ()]
    if len(set(wanted) & set(values)) != 2 or len(wanted) != 2:
        raise InputError(
            f"Column {column.name!r} holds {listing(sorted(values))}. Code the treated as 1 and the controls as 0, "
            "or name two of its values as the arms: arms=(treated, control), or --arms in a command."
        )
    return column.isin([values[wanted[0]]]), column.isin([values[wanted[1]]])


def _is_control(name: str) -> bool:
    return name.lower() in ("control", "placebo", "untreated", "no")


def _arms(design: Design, in_treated: Mask) -> list[Design]:
    block = design.rows.whole()
    if block.clusters is not None and np.isin(block.clusters[in_treated], block.clusters[~in_treated]).any():
        raise InputError(
            "Some clusters hold both arms, so the arms are not independent. Fit one model with the treatment "
            "and its interactions, with clusters, and ask it for contrasts."
        )
    return [replace(design.take(np.flatnonzero(arm)), dropped=Dropped()) for arm in (in_treated, ~in_treated)]


def _individual(X: Matrix, names: Sequence[str], level: float, side: str, treated: Fit, control: Fit) -> Inference:
    """Return two-sided intervals with one-sided p-values."""
    effects = effect_at(X, X, names, level, "two-sided", treated, control)
    if treated.pooled or control.pooled:  # A prior has shaped the two-sided p-value, so it cannot be halved.
        log10_p = effect_at(X, X, names, level, side, treated, control).log10_p
    else:
        halved, as_claimed = effects.log10_p - np.log10(2), (effects.statistic > 0) == (side == "greater")
        log10_p = np.where(as_claimed, halved, np.log1p(-(10**halved)) / np.log(10))
    return replace(effects, log10_p=log10_p, alternative=side)
