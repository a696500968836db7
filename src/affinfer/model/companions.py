"""The two answers that stand beside a fit's own where it borrows from another study."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from affinfer.inference.intervals import Inference

if TYPE_CHECKING:
    from affinfer.model.result import Fit


def with_companions(answer: Callable[..., Inference], *fits: "Fit") -> Inference:
    """Ask the fits a question. Ask it too of their data alone, and of their pooled forms, where they have those."""
    result = answer(*fits)
    if any(fit.alone for fit in fits):
        result = replace(result, alone=answer(*(fit.alone or fit for fit in fits)))
    if any(fit.pooled for fit in fits):
        result = replace(result, pooled=answer(*(fit.pooled or fit for fit in fits)))
    return result
