"""The result of `associate`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from affinfer.arrays import Indices
from affinfer.display.summary import Summary
from affinfer.errors import InputError, listing
from affinfer.family import BINOMIAL, FAMILIES
from affinfer.files import PathLike, refuse_other_kind, write_file
from affinfer.genetics.adjustment import Adjustment
from affinfer.genetics.formats.alleles import Match
from affinfer.genetics.formats.scores import score_text
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.joint_model import JointModel
from affinfer.genetics.loci.null_models import Oversampling
from affinfer.genetics.loci.replication import Replication
from affinfer.genetics.loci.scores import Scores
from affinfer.genetics.loci.summary_text import borrowing_facts
from affinfer.genetics.validation import Validation, cross_validate
from affinfer.inference.intervals import Inference
from affinfer.model.result import Fit


@dataclass(frozen=True)
class Origin:
    """Where the variants and any constraints came from."""

    fit: Callable[[JointModel], Fit]
    """Fits a model of all the people, or of some."""
    description: str = ""
    match: Match | None = None
    traits: tuple[tuple[str, ...], ...] | None = None
    """The auxiliary traits of each variant."""
    sources: Sequence[Mapping[str, Any]] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Association:
    """The result of `associate`. Print it for a summary."""

    fit: Fit
    """The whole regression. Its columns are the variants, then the covariates."""
    model: JointModel
    adjustment: Adjustment
    origin: Origin
    loci: Indices
    """Each variant's locus, numbered from 0 along the genome."""
    replications: tuple[Replication, ...] = ()
    """For each GWAS, how its effects compare with the cohort's."""
    scores: Scores | None = None
    """With a GWAS or published scores, how well they predict the trait here."""
    oversampling: Oversampling | None = None
    """For a disease with those, what decided whether the scores were adjusted for."""

    @property
    def variants(self) -> Variants:
        return self.model.variants.variants

    @property
    def in_log_odds(self) -> bool:
        return FAMILIES[self.fit.family] is BINOMIAL

    def variant_effects(self, *, level: float = 0.95) -> Inference:
        """Return an interval for the effect of one copy of each variant's effect allele.

        It is given the other variants at its locus, or in a joint fit, given all the others.
        """
        return self.fit.coefficients(range(len(self.variants)), level=level)

    def variant_columns(self, *, level: float = 0.95) -> dict[str, Any]:
        """Return each variant's place, alleles, frequency and any odds ratio, and what each GWAS says of it.

        The columns of a second GWAS end in `_2`, and so on.
        """
        names, tally = ("chromosome", "position", "effect_allele", "other_allele"), self.model.rows.tally
        columns = {name: getattr(self.variants, name).tolist() for name in names}
        if self.origin.traits is not None:
            columns["auxiliary_traits"] = [", ".join(own) for own in self.origin.traits]
        frequency = tally.frequency
        columns |= {"locus": self.loci + 1, "frequency": frequency, "n_called": tally.called}
        if self.in_log_odds:
            effects = self.variant_effects(level=level)
            log_odds = {"": effects.estimate, "_low": effects.conf_low, "_high": effects.conf_high}
            with np.errstate(over="ignore"):
                columns |= {f"odds_ratio{end}": np.exp(values) for end, values in log_odds.items()}
        for number, each in enumerate(self.replications, 1):
            own = {
                "estimate_gwas": each.estimate,
                "std_error_gwas": each.std_error,
                "beta_gwas": each.beta,
                "z_gwas": each.z,
                "frequency_gwas": each.frequency,
                "p_difference": 10**each.log10_p_difference,
            }
            columns |= {name + f"_{number}" * (number > 1): values for name, values in own.items()}
        return columns

    def to_pandas(self, *, level: float = 0.95) -> Any:
        """Return the variants' effects and their other columns as one frame."""
        effects = self.variant_effects(level=level)
        return effects.to_pandas().assign(p_holm=effects.adjust("holm").p_value, **self.variant_columns(level=level))

    def weights_text(self) -> str:
        if self.scores is None:
            raise InputError("There is no polygenic score without a GWAS or a published score. Give gwas or score.")
        used = self.scores.weights != 0
        return score_text(self.model.cohort.genotypes.variants.take(used), self.scores.weights[used])

    def write_weights(self, path: PathLike) -> None:
        """Write the polygenic score as a PGS Catalog scoring file, in the trait's units."""
        text = self.weights_text()
        refuse_other_kind(path, text[: text.index("\n") + 1], "a score with these columns")
        write_file(path, text)

    def cross_validate(self) -> Validation:
        """Return the five-fold cross-validated error: pooled, from the cohort alone, and from the covariates alone."""
        return cross_validate(self.model, self.origin.fit, self.fit.options.rng)

    def summary(self, *, level: float = 0.95) -> Summary:
        """Return what was assumed, used and set aside, and what the other studies did."""
        base, cohort = self.fit.summary(range(len(self.variants))), self.model.cohort
        facts = [(label, text) for label, text in self._facts() if text]
        for label, text in base.facts:
            if self.scores is None or label not in ("Method", "Noise", "Set aside"):
                facts.append((label, text))
        if self.scores is not None:
            facts += borrowing_facts(
                self.fit, self.variant_effects(level=level), self.replications, self.scores, self.oversampling
            )
        notes = tuple(
            dict.fromkeys(cohort.notes + self.origin.notes + (self.scores.notes if self.scores else ()) + base.notes)
        )
        return Summary(f"Variant effects on {cohort.trait}", tuple(facts), notes)

    def _facts(self) -> Iterator[tuple[str, str]]:
        cohort = self.model.cohort
        how = "fitted jointly"
        if self.scores is not None:
            count = int(self.loci.max()) + 1
            how = "at one locus" if count == 1 else f"fitted one locus at a time at {count:,} loci"
        yield "Variants", f"{len(self.variants):,}, {how}, in {self.units} for each copy of the effect allele"
        yield "Covariates", listing(cohort.covariate_names, 12) or "none"
        mixed = replace(self.model.mixed, inflation=1.0) if self.fit.assumes_sparsity else self.model.mixed
        yield "Relatedness", self.adjustment.describe(mixed)
        yield "Source", self.origin.description
        yield "Alleles", self.origin.match.note if self.origin.match and self.scores is None else ""

    @property
    def units(self) -> str:
        cohort = self.model.cohort
        return "log odds" if self.in_log_odds else "risk" if cohort.binary else f"units of {cohort.trait}"

    def _with_tables(self) -> Summary:
        return replace(self.summary(), tables=self.variant_effects().tables())

    def __repr__(self) -> str:
        return str(self._with_tables())

    def _repr_html_(self) -> str:
        return self._with_tables()._repr_html_()
