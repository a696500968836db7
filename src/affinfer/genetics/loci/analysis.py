"""The steps from outside studies' weights to a cohort's alone, protected and pooled results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from affinfer.arrays import Indices, Mask, Vector
from affinfer.evidence.knowledge import Knowledge
from affinfer.evidence.transfer import Transfer
from affinfer.evidence.verdict import REVERSED, Verdict
from affinfer.genetics.joint_model import JointModel, trait_of
from affinfer.genetics.loci.assembly import Assembly, pooled_estimates
from affinfer.genetics.loci.forecasts import predictions_of
from affinfer.genetics.loci.null_models import NullModels, Oversampling
from affinfer.genetics.loci.regression import LocusEstimates, regress_loci
from affinfer.genetics.loci.replication import Replication, replicate
from affinfer.genetics.loci.scores import Scores, assess_scores, forecasts
from affinfer.genetics.other_studies.gwas_fit import FittedGwas
from affinfer.genetics.other_studies.predictors import Predictor
from affinfer.inference.intervals import Inference
from affinfer.inference.protected import Prior
from affinfer.model.companions import borrowed
from affinfer.model.fitted import Agreement
from affinfer.model.options import Options
from affinfer.model.result import Fit
from affinfer.row_covariance import INDEPENDENT

_FOLDS = 20
"""Each row's prior is learned on the other chromosomes. With under half this many, loci form these folds.
Leaving one out then loses a twentieth of the rows, as leaving out a human chromosome does."""


@dataclass(frozen=True, eq=False)
class Findings:
    fit: Fit
    replications: tuple[Replication, ...]
    """One for each GWAS."""
    scores: Scores
    model: JointModel
    """With its fitted mixed model."""
    oversampling: Oversampling | None


@dataclass(frozen=True, eq=False)
class LocusPlan:
    """The rows, loci and weights of an analysis. They are chosen without the cohort's trait, so they cannot bias it."""

    studies: Sequence[FittedGwas]
    predictors: Sequence[Predictor]
    """One for each GWAS in `studies`, in order, and then those of scores and constraints files."""
    rows: Indices
    """The reported variants' places in the cohort's genotypes."""
    loci: Indices
    estimable: Mask
    selected: bool
    """Whether the rows were chosen for their significance in the GWAS, whose estimates then have a winner's curse."""
    options: Options
    verdicts: tuple[Verdict, ...] = ()
    """Of any constraints files."""

    def run(self, model: JointModel) -> Findings:
        cohort = model.cohort
        predictions = predictions_of(cohort, self.predictors, self.rows, self.loci, self.estimable)
        models = NullModels.of(cohort, trait_of(cohort, self.options), model.kinship, predictions.scores)
        model = replace(model, mixed=models.reported)
        alone, own = regress_loci(model.variants, self.loci, self.estimable, models)
        given_scores = models.given_scores()
        scores = assess_scores(self.predictors, predictions.total, models.plain, given_scores)
        expected = forecasts(self.predictors, predictions, given_scores)
        transfer = Transfer(own.value, own.std_error, self._folds(model), expected)
        compared = own.value, own.std_error, own.df
        replications = tuple(
            replicate(study, self.rows, self.loci, compared, (mean, variance), self.selected)
            for study, mean, variance in zip(self.studies, expected.mean.T, expected.variance.T, strict=False)
        )

        assembly = Assembly(model, replace(models.plain, covariance=model.covariance or INDEPENDENT), self.options)
        plain = assembly.fit(alone)
        agreement = _agreement(plain.terms[1:], replications, scores, own, self.verdicts)
        trusting = self.options.on_conflict == "ignore" and replications
        posterior = _meta_analysis(own, replications) if trusting else transfer.pooled()
        pooled, protected = assembly.answers(pooled_estimates(own, *posterior)), None
        if self.options.on_conflict in ("auto", "protect"):
            protected = replace(assembly.answers(own), priors=assembly.priors(transfer))
        fit = borrowed(plain, Knowledge(), agreement, pooled, protected)
        return Findings(fit, replications, scores, model, models.oversampling)

    def refit(self, model: JointModel) -> Fit:
        return self.run(model).fit

    def _folds(self, model: JointModel) -> Indices:
        folds, chromosomes = self.loci % _FOLDS, model.variants.variants.by_chromosome()
        for number, own in enumerate(chromosomes.values() if 2 * len(chromosomes) >= _FOLDS else ()):
            folds[own] = number
        return folds


def _meta_analysis(own: LocusEstimates, replications: Sequence[Replication]) -> tuple[Vector, Vector]:
    """Take each GWAS at its word: weigh the estimates by their inverse variances."""
    priors = (Prior(*np.nan_to_num([1 / r.std_error**2, r.estimate / r.std_error**2])) for r in replications)
    return sum(priors, Prior.flat(len(own.value))).posterior(own.value, own.std_error**2)


def _agreement(
    names: Sequence[str],
    replications: Sequence[Replication],
    scores: Scores,
    own: LocusEstimates,
    others: tuple[Verdict, ...],
) -> Agreement:
    """Return a verdict for each GWAS, and one test of them all. A score claims nothing of the effects, so has none."""
    verdicts = tuple(
        Verdict(each.name, each.test, reversed=bool(score.slope < REVERSED * score.std_error and not each.slope > 0))
        for each, score in zip(replications, scores.each, strict=False)
    )
    verdicts += others
    tests = [verdict.test for verdict in verdicts if verdict.test]
    test = min(tests, key=lambda each: each.log10_p, default=None)
    if test is not None:  # The studies' tests share the cohort's noise, so they are joined by Bonferroni's bound.
        test = replace(test, log10_p=min(test.log10_p + np.log10(len(tests)), 0.0))
    return Agreement(verdicts, test, partial(_discrepancies, names, replications, own))


def _discrepancies(names: Sequence[str], replications: Sequence[Replication], own: LocusEstimates) -> Inference | None:
    if not replications:
        return None
    labels = [
        name + f" in {each.name}" * (len(replications) > 1) for each in replications for name in names[: len(own.value)]
    ]
    errors = np.concatenate([np.hypot(each.std_error, own.std_error) for each in replications])
    differences = np.concatenate([each.estimate - own.value for each in replications])
    return Inference.of(
        labels, np.where(np.isnan(errors), np.nan, differences), errors, np.tile(own.df, len(replications))
    )
