"""What is known about the coefficients: Aβ = c, exactly or with an error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.choices import FAMILY_CLASSES
from affinfer.errors import InputError, check_choice, counted
from affinfer.inputs.names import column_names, distinct_names, entry_names, series_names
from affinfer.inputs.numbers import as_covariance, as_matrix, as_named_vector

FROM_REFERENCE, FROM_SCORES, FROM_MARGINAL = "reference cohort", "published scores", "marginal z-scores"
"""The ways in which affinfer learns constraints from another study, as `source["method"]` names them."""
AS_PUBLISHED, FROM_PUBLISHED = "published regression", "published regression, projected"
"""A smaller model's own estimates, which each fit projects on its rows; and the result of that."""
LEARNED = (FROM_REFERENCE, FROM_SCORES, FROM_MARGINAL, AS_PUBLISHED, FROM_PUBLISHED)
"""A fit is protected from constraints with any of these methods, unless it is told otherwise."""


@dataclass(frozen=True)
class Variant:
    """A term that counts the copies of `effect_allele`."""

    id: str
    chromosome: str
    position: int
    effect_allele: str
    other_allele: str
    frequency: float | None = None
    traits: tuple[str, ...] = ()
    """The auxiliary traits that it was chosen for."""


class Numbers(NamedTuple):
    A: Matrix
    c: Vector
    covariance: Matrix


def _changed_since_learning() -> Numbers:
    raise InputError(
        "These constraints were learned from individuals, and A, c or the covariance was then replaced, so they can "
        "no longer be masked for sharing. Call masked() first, and replace() on its result."
    )


class ConstraintSet:
    """The numbers and names of some constraints. `api.Constraints` describes them, and adds the ways to get them."""

    def __init__(
        self,
        A: Any,
        c: Any,
        terms: Sequence[str] | None = None,
        *,
        covariance: Any = None,
        labels: Sequence[str] | None = None,
        family: str | None = None,
        notes: Sequence[str] = (),
        source: Mapping[str, Any] | None = None,
        standardised: bool = False,
        doubt: float | None = None,
        variants: Sequence[Variant] | None = None,
        ld: Any = None,
        mask: Callable[[], Numbers] | None = None,
    ) -> None:
        self.A = as_matrix(A, "A").copy()
        q, p = self.A.shape
        rows = entry_names(A) if np.ndim(A) == 2 else None
        self.c = as_named_vector(c, "c (one entry for each row of A)", q, rows).copy()
        self.terms = column_names(A) or series_names(A) if terms is None else distinct_names(terms, "The terms")
        if self.terms is not None and len(self.terms) != p:
            raise InputError(f"A has {counted(p, 'column')}, but {len(self.terms)} are named. Name each once.")
        self.labels = rows or entry_names(c) if labels is None else tuple(map(str, labels))
        if self.labels is not None and len(self.labels) != q:
            raise InputError(f"A has {counted(q, 'row')}, but {len(self.labels)} are labelled. Label each once.")
        if covariance is not None and np.ndim(covariance) == 0 and covariance == 0:
            covariance = np.zeros((q, q))
        self.covariance = None if covariance is None else as_covariance(covariance, "covariance", q, self.labels)
        if family is not None:
            check_choice("family", family, FAMILY_CLASSES)
        self.family = family
        self.notes = tuple(notes)
        self.source = dict(source or {})
        self.standardised = standardised
        if doubt is not None and (covariance is None or not isinstance(doubt, int | float) or not 0 <= doubt < 1e9):
            raise InputError(f"doubt must be a number from 0 up, on constraints with a covariance, not {doubt!r}.")
        self.doubt = doubt
        self.variants = None if variants is None else tuple(variants)
        if self.variants is not None and (self.terms is None or len(self.variants) != p):
            raise InputError(f"A has {counted(p, 'column')}. Give a variant and a term's name for each.")
        self.ld = None if ld is None else as_covariance(ld, "ld", p, self.terms)
        self.mask = mask

    def __len__(self) -> int:
        return len(self.c)

    def __repr__(self) -> str:
        kind = "exact" if self.covariance is None else "estimated"
        return f"<Constraints: {len(self):,} {kind}, on {counted(self.A.shape[1], 'term')}>"

    @property
    def learned_by(self) -> str | None:
        """How affinfer learned these from another study, if it did. A fit is then protected from them by default."""
        method = self.source.get("method")
        return method if method in LEARNED else None

    @property
    def is_published(self) -> bool:
        """Whether these come from another study's regression on only some of the terms."""
        return self.learned_by in (AS_PUBLISHED, FROM_PUBLISHED)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some of the constructor's arguments."""
        if self.mask is not None and not changes.keys().isdisjoint(Numbers._fields):
            changes = {"mask": _changed_since_learning} | changes
        return type(self)(**(vars(self) | changes))

    def masked(self) -> Self:
        """Return the constraints as `write` shares them.

        Those from `from_reference`, `from_scores` and `from_marginal` get noise that hides each individual, a
        covariance that allows for it, and no more digits than it warrants. Those from `from_published` become the
        published numbers again, and hold nothing of your rows. Any others are returned as they are.
        """
        if self.mask is None:
            return self
        source = {key: value for key, value in self.source.items() if key != "projected_on"}
        source |= {"method": AS_PUBLISHED} if self.learned_by == FROM_PUBLISHED else {}
        return self.replace(**self.mask()._asdict(), mask=None, source=source)

    def in_units(self, outcome_sd: float) -> Self:
        """Turn standardised constraints into those for an outcome with this standard deviation."""
        if not self.standardised:
            raise InputError("These constraints are already in the outcome's own units.")
        covariance = None if self.covariance is None else self.covariance * outcome_sd**2
        return self.replace(c=self.c * outcome_sd, covariance=covariance, standardised=False)
