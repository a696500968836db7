"""What is known about the coefficients: Aβ = c, exactly or with an error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from affinfer.arrays import Seed
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.inputs.numbers import as_covariance, as_matrix, as_vector, column_names, distinct_names


class Constraints:
    """Linear constraints Aβ = c on the coefficients of a regression.

    Parameters
    ----------
    A : array or frame, (q, p)
        One constraint in each row, with a column for each term other than the intercept.
    c : array, (q,)
    terms : sequence of str, optional
        The names of the columns, as a frame's own names are. Named columns are matched to a model's
        terms in any order, and terms that they do not name are left free.
    covariance : array, (q, q), optional
        Makes the constraints *estimated*: c = Aβ + noise with this covariance, which may be zero.
    labels : sequence of str, optional
        A name for each constraint, for messages and reports.
    family : {"gaussian", "binomial"}, optional
        The scale on which β was learned. A fit of the other family refuses the constraints.
    notes : sequence of str
        Sentences for the summary of any fit that uses the constraints.
    source : mapping, optional
        Where the constraints came from.
    """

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
    ) -> None:
        self.A = as_matrix(A, "A").copy()
        q, p = self.A.shape
        self.c = as_vector(c, "c (one entry for each row of A)", q).copy()
        self.terms = column_names(A) if terms is None else distinct_names(terms, "The constraints' terms")
        if self.terms is not None and len(self.terms) != p:
            raise InputError(f"A has {counted(p, 'column')}, but {len(self.terms)} are named. Name each once.")
        self.labels = None if labels is None else tuple(map(str, labels))
        if self.labels is not None and len(self.labels) != q:
            raise InputError(f"A has {counted(q, 'row')}, but {len(self.labels)} are labelled. Label each once.")
        if covariance is not None and np.ndim(covariance) == 0 and covariance == 0:
            covariance = np.zeros((q, q))
        self.covariance = None if covariance is None else as_covariance(covariance, "covariance", q, self.labels)
        self.family = family
        self.notes = tuple(notes)
        self.source = dict(source or {})

    def __len__(self) -> int:
        return len(self.c)

    def __repr__(self) -> str:
        kind = "exact" if self.covariance is None else "estimated"
        return f"<Constraints: {len(self):,} {kind}, on {counted(self.A.shape[1], 'term')}>"

    @classmethod
    def from_reference(cls, X: Any, auxiliary: Any, y: Any, *, rng: Seed = 0) -> "Constraints":
        """Learn constraints from a reference cohort's covariates, auxiliary traits and outcome."""
        from affinfer.constraints.reference import from_reference

        return from_reference(X, auxiliary, y, rng=rng)

    @classmethod
    def from_scores(cls, weights: Any, ld: Any, covariances: Any, std_errors: Any = None) -> "Constraints":
        """Build constraints from published scores and their genetic covariances with the outcome."""
        from affinfer.constraints.scores import from_scores

        return from_scores(weights, ld, covariances, std_errors)

    @classmethod
    def from_marginal(
        cls, z: Any, n_reference: Any, X: Any, y: Any, *, sd_reference: Any = None, overlap: float = 0
    ) -> "Constraints":
        """Build constraints from an outside study's one-covariate-at-a-time z-scores."""
        from affinfer.constraints.marginal import from_marginal

        return from_marginal(z, n_reference, X, y, sd_reference=sd_reference, overlap=overlap)

    @classmethod
    def read(cls, path: PathLike) -> "Constraints":
        """Read a constraints file."""
        from affinfer.constraints.file import read_constraints

        return read_constraints(path)

    def write(self, path: PathLike) -> None:
        """Write a constraints file: versioned JSON, with names and numbers only."""
        from affinfer.constraints.file import write_constraints

        write_constraints(self, path)
