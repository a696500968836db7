"""A fit that borrows from other studies has two companions: the data alone, and the data pooled with the studies.

Tables and genetics both make them here, and every question is put to them here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from affinfer.estimators.base import Estimator
from affinfer.evidence.knowledge import Knowledge
from affinfer.evidence.pooling import StudyErrors
from affinfer.inference.intervals import Inference
from affinfer.inference.marginal import Priors
from affinfer.model.fitted import Agreement, Borrowing, Fitted
from affinfer.variance.base import Variance

F = TypeVar("F", bound=Fitted)


@dataclass(frozen=True)
class Borrower:
    """One way to use the other studies."""

    estimator: Estimator
    variance: Variance
    errors: StudyErrors | None = None
    """Of the studies that the estimates draw on."""
    priors: Priors | None = None
    """From the studies that only shape the intervals."""


def borrowed(alone: F, knowledge: Knowledge, agreement: Agreement, pooled: Borrower, protected: Borrower | None) -> F:
    """Return the protected fit with both companions; or, if all the studies are trusted, the pooled fit with one."""

    def fit(use: Borrower, companion: F | None) -> F:
        borrowing = Borrowing(alone, companion, agreement, use.errors, use.priors)
        model = alone.layout, alone.problem, alone.options, alone.method
        return type(alone)(*model, use.estimator, knowledge, borrowing, use.variance)

    trusting = fit(pooled, None)
    return trusting if protected is None else fit(protected, trusting)


def with_companions(answer: Callable[..., Inference], *fits: Fitted) -> Inference:
    """Ask the fits a question. Ask it too of their data alone, and of their pooled forms, where they have those."""
    result = answer(*fits)
    if any(fit.alone for fit in fits):
        result = replace(result, alone=answer(*(fit.alone or fit for fit in fits)))
    if any(fit.pooled for fit in fits):
        result = replace(result, pooled=answer(*(fit.pooled or fit for fit in fits)))
    return result
