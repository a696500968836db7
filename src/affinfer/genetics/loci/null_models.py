"""What each chromosome's variants are tested against: the covariates, the relatives, and the other chromosomes' scores.

Given ancestry, those scores are independent of the variant. So they leave its estimate unbiased whatever their weights,
and take out as much noise as they explain.

A disease differs in two ways. Let the scores explain the share R² of its variance.

- Given a score, log odds are larger than they are over everyone, by 1/(1 − R²). They are scaled back, so that an odds
  ratio means the same with any score or none, and the same as a GWAS's.
- Where cases were oversampled, all risk alleles are commoner in them, so the score is correlated with the variant and
  takes a share κR² of its signal (Pirinen, Donnelly and Spencer, 2012). κ is 0 in a sample of the population, and 1 for
  the cases of a rare disease. It is measured on the scores of single chromosomes, which stand in for variants. The
  score then shortens an interval by √(1 − R²)/(1 − κR²), so it is used only if κ is clearly under a half.

With a score that explains 35% of the liability in 3,000 people, the mean z of true variants was:

    Prevalence  Cases sampled  κ     Never adjusting  Always  This rule
    20%         20%            0     2.78             3.08    3.08
    5%          50%            0.55  4.32             4.29    4.32
    1%          50%            0.76  5.38             4.77    5.38
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from affinfer.arrays import Mask, Matrix
from affinfer.genetics.adjustment import with_sex
from affinfer.genetics.cohort import Cohort
from affinfer.genetics.formats.samples import MALE
from affinfer.genetics.genome.kinship import Kinship
from affinfer.genetics.genome.mixed import MixedModel
from affinfer.genetics.genome.null_model import NullModel, Trait, mixed_models
from affinfer.variance.robust import LEVERAGE_POWER

_Z_THRESHOLD = 3
"""On X, errors are changed only where the sexes' noise differs by this many standard errors, so that they are otherwise
PLINK 2's. Among 1,000 people, a difference that is missed moves a standard error by about 2%."""


@dataclass(frozen=True)
class Oversampling:
    """κ, with its standard error."""

    estimate: float
    std_error: float

    @property
    def score_helps(self) -> bool:
        """To first order in R², the score shortens an interval by the share (½ − κ)R²."""
        return self.estimate + self.std_error < 0.5

    @property
    def used(self) -> float:
        """Cases are seldom undersampled, so only as much of a negative estimate counts as is beyond its error."""
        return max(self.estimate, min(self.estimate + self.std_error, 0))

    @classmethod
    def of(cls, null: NullModel, scores: Mapping[str, Matrix]) -> "Oversampling":
        """For a chromosome's score s and the others' o, E[sᵀo] = κ·R²·sᵀy, where R² = Var(o). Sum both over them."""
        columns = [null.columns(score) for score in scores.values()]
        slopes = np.linalg.lstsq(np.sum(columns, axis=0), null.residuals, rcond=1e-7)[0]
        own = np.array(columns) @ slopes
        others = own.sum(axis=0) - own
        shared = np.sum(own * others, axis=0)
        at_most = float(np.mean(others**2, axis=1) @ (own @ null.residuals))
        if not at_most > 1e-9:  # The scores lie on one chromosome, or predict nothing.
            return cls(np.nan, np.inf)
        return cls(float(shared.sum()) / at_most, float(np.linalg.norm(shared)) / at_most)


@dataclass(frozen=True, eq=False)
class NullModels:
    cohort: Cohort
    kinship: Kinship | None
    plain: NullModel
    """On the covariates, as if nobody were related."""
    mixed: MixedModel
    mixed_given_scores: MixedModel
    scores: Mapping[str, Matrix] = field(default_factory=dict)
    """For each chromosome, people × studies. Empty where they are not to be used."""
    oversampling: Oversampling | None = None

    @classmethod
    def of(cls, cohort: Cohort, trait: Trait, kinship: Kinship | None, scores: Mapping[str, Matrix]) -> "NullModels":
        models, oversampling = [NullModel.of(trait, cohort.covariates)], None
        if scores and not trait.family.linear:
            oversampling = Oversampling.of(models[0], scores)
            scores = scores if oversampling.score_helps else {}
        if scores and kinship:
            models.append(NullModel.of(trait, np.hstack([cohort.covariates, sum(scores.values())])))
        mixed = mixed_models(kinship, models)
        return cls(cohort, kinship, models[0], mixed[0], mixed[-1], scores, oversampling)

    @property
    def reported(self) -> MixedModel:
        """The trait's own heritability, with the inflation that the tests given the scores allow for."""
        return replace(self.mixed, inflation=self.mixed_given_scores.inflation)

    @property
    def gain(self) -> float:
        """The factor by which the scores raise a quantity's effective sample size, on a typical chromosome."""
        if not (self.scores and self.plain.trait.family.linear):
            return 1.0
        whole = NullModel.of(self.plain.trait, np.hstack([self.cohort.covariates, sum(self.scores.values())]))
        explained = 1 - whole.residuals.var() / self.plain.residuals.var()
        return float(1 / (1 - explained * (1 - 1 / len(self.scores))))

    def given_scores(self) -> NullModel:
        """Return `plain` with the covariance that the scores leave to the relatives."""
        return self.plain.among_relatives(self.kinship, self.mixed_given_scores)

    def on(self, chromosome: str, on_x: Mask) -> "ChromosomeModels":
        """`chromosome` is a key of `by_chromosome`. Sex is a covariate on X, as it is in PLINK 2."""
        trait, covariates, plain = self.plain.trait, self.cohort.covariates, self.plain
        if on_x.any():
            covariates = with_sex(self.cohort).covariates
            plain = NullModel.of(trait, covariates)
        given = plain
        if self.scores:
            others = sum((own for key, own in self.scores.items() if key != chromosome), 0 * self.scores[chromosome])
            given = NullModel.of(trait, np.hstack([covariates, others]))
        error_factor = _error_factor_on_x(plain, self.cohort.genotypes.samples.sex == MALE) if on_x.any() else 1.0
        return ChromosomeModels(self, self.kinship and self.kinship.without(chromosome), plain, given, error_factor)


@dataclass(frozen=True, eq=False)
class ChromosomeModels:
    genome: NullModels
    kinship: Kinship | None
    plain: NullModel
    plain_given_scores: NullModel
    error_factor: float
    """What the standard errors are to be multiplied by."""

    def alone(self) -> NullModel:
        return self.plain.among_relatives(self.kinship, self.genome.mixed)

    def given_scores(self) -> NullModel:
        return self.plain_given_scores.among_relatives(self.kinship, self.genome.mixed_given_scores)

    @property
    def to_marginal(self) -> float:
        """The factor that takes an effect given the scores to the effect over everyone."""
        before, after, oversampling = self.plain.root, self.plain_given_scores.root, self.genome.oversampling
        if before is None or after is None or oversampling is None or not self.genome.scores:
            return 1.0
        explained = 1 - float(after @ after / (before @ before))
        return (1 - explained) / (1 - oversampling.used * explained)


def _error_factor_on_x(null: NullModel, male: Mask) -> float:
    """A male's genotype has twice the variance, so his noise counts double. That matters if the sexes' differs."""
    if not null.trait.family.linear or null.trait.vcov in LEVERAGE_POWER or null.trait.clusters is not None:
        return 1.0
    squares = null.residuals**2 / np.mean(null.residuals**2)
    share = (1 + male) / np.sum(1 + male)
    excess, error = share @ squares - 1, squares.std() * np.linalg.norm(share - share.mean())
    return float(np.sqrt(1 + excess)) if abs(excess) > _Z_THRESHOLD * error else 1.0
