"""What is known about the coefficients: Aβ = c, exactly or with an error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from affinfer.arrays import Matrix, Seed, Vector
from affinfer.choices import FAMILY_CLASSES
from affinfer.errors import InputError, check_choice, counted
from affinfer.files import PathLike
from affinfer.inputs.names import column_names, distinct_names, entry_names, series_names
from affinfer.inputs.numbers import as_covariance, as_matrix, as_named_vector

FROM_REFERENCE, FROM_SCORES, FROM_MARGINAL = "reference cohort", "published scores", "marginal z-scores"
"""The ways in which affinfer learns constraints from another study, as `source["method"]` names them."""
AS_PUBLISHED, FROM_PUBLISHED = "published regression", "published regression, projected"
"""A smaller model's own estimates, which each fit projects on its rows; and the result of that."""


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
    family : {"gaussian", "binomial", "poisson"}, optional
        The scale on which β was learned. A fit of another family refuses the constraints.
    notes : sequence of str
        Sentences for the summary of any fit that uses the constraints.
    source : mapping, optional
        Where the constraints came from. Its `"name"` stands for the study in a summary.
    standardised : bool
        Whether β is in standard deviations of the outcome. See `in_units`.
    doubt : float, optional
        For estimated constraints that may well be somewhat false. Unless conflicts are ignored, at least this
        multiple of the data's own variance is added to their error.
    variants : sequence of Variant, optional
        The variant behind each column, by which another cohort's alleles are matched.
    ld : array, (p, p), optional
        The columns' covariance where the constraints were learned. It lets a cohort lack some variants.
    mask : callable, optional
        Set by the methods that learn constraints from individuals. It gives the numbers of `masked`.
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
        return method if method in (FROM_REFERENCE, FROM_SCORES, FROM_MARGINAL, AS_PUBLISHED, FROM_PUBLISHED) else None

    def replace(self, **changes: Any) -> "Constraints":
        """Return a copy with other values for some of the constructor's arguments."""
        if self.mask is not None and not changes.keys().isdisjoint(Numbers._fields):
            changes = {"mask": _changed_since_learning} | changes
        return Constraints(**(vars(self) | changes))

    def masked(self) -> "Constraints":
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

    def in_units(self, outcome_sd: float) -> "Constraints":
        """Turn standardised constraints into those for an outcome with this standard deviation."""
        if not self.standardised:
            raise InputError("These constraints are already in the outcome's own units.")
        covariance = None if self.covariance is None else self.covariance * outcome_sd**2
        return self.replace(c=self.c * outcome_sd, covariance=covariance, standardised=False)

    @classmethod
    def from_reference(cls, X: Any, auxiliary: Any, y: Any, *, rng: Seed = 0) -> "Constraints":
        """Learn constraints from a reference cohort's covariates, auxiliary traits and outcome.

        Each auxiliary trait is predicted from X by cross-fitted ridge regression, and gives one estimated
        constraint. They hold in any cohort with the same β, whatever the correlations of its X.

        Parameters
        ----------
        X : array or frame, (N, p)
        auxiliary : array or frame, (N, q)
        y : array, (N,)
            The outcome, in the units of the cohort that will use the constraints.
        rng : int or numpy.random.Generator
            Deals the folds.
        """
        from affinfer.constraints.reference import from_reference

        return from_reference(X, auxiliary, y, rng=rng)

    @classmethod
    def from_scores(
        cls, weights: Any, ld: Any, covariances: Any, std_errors: Any = None, *, n_ld: int = 500
    ) -> "Constraints":
        """Build constraints from published scores and their genetic covariances with the outcome.

        They are Wᵀ·ld·β = covariances, and always estimated.

        Parameters
        ----------
        weights : array or frame, (p, q)
            Each score's effect for one unit of each column of X. A frame's index names the terms.
        ld : array or frame, (p, p)
            The covariance matrix of those columns.
        covariances, std_errors : array, (q,)
            In the score's units times the outcome's.
        n_ld : int
            The number of people behind `ld`, which sets the noise that hides them in a file. The default is that of a
            small panel, such as one continent of the 1000 Genomes Project.
        """
        from affinfer.constraints.scores import from_scores

        return from_scores(weights, ld, covariances, std_errors, n_ld)

    @classmethod
    def from_marginal(
        cls, z: Any, n_reference: Any, X: Any, y: Any, *, sd_reference: Any = None, overlap: float = 0
    ) -> "Constraints":
        """Build constraints from an outside study's one-covariate-at-a-time z-scores.

        A z-score that contradicts those of correlated columns is left out, and named in the notes.

        Parameters
        ----------
        z : array or named series, (p,)
            NaN where the outside study lacks a column.
        n_reference : float or array, (p,)
            The outside study's size.
        X, y : the target data
            They give the correlations and units. Residualise both on any covariates that the outside study
            adjusted for.
        sd_reference : array, (p,), optional
            Each column's standard deviation in the outside study, such as √(2f(1 − f)) for a variant of
            frequency f. Give it whenever the populations differ.
        overlap : int
            The number of the target's rows that are also in the outside study.
        """
        from affinfer.constraints.marginal import from_marginal

        return from_marginal(z, n_reference, X, y, sd_reference=sd_reference, overlap=overlap)

    @classmethod
    def from_published(
        cls, estimates: Any, std_errors: Any, X: Any, y: Any, *, covariance: Any = None, family: str | None = None
    ) -> "Constraints":
        """Build constraints from another study's regression of the same outcome on only some of X's columns.

        Its slopes are not this model's, as they carry part of the omitted terms' effects. The constraints say how,
        from the correlations in your own rows. A fit with other rows, terms, weights or clusters works that out again.

        Parameters
        ----------
        estimates, std_errors : dict or series
            Every slope of the published model, by its column's name. Its `Intercept` may be given too.
        X, y : your data, as in `fit`; or a formula and its frame
        covariance : array or frame, optional
            That of the estimates, if it was published. By default they are correlated as they would be in your rows.
        family : str, optional
            That of the published model. By default it is logistic for a y of 0 and 1, and otherwise the fit's own.
        """
        from affinfer.constraints.published import from_published

        return from_published(estimates, std_errors, X, y, covariance, family)

    @classmethod
    def read(cls, path: PathLike) -> "Constraints":
        """Read a constraints file."""
        from affinfer.constraints.file import read_constraints

        return read_constraints(path)

    def write(self, path: PathLike) -> None:
        """Write a constraints file: versioned JSON, with names and numbers only. Learned ones are `masked` first."""
        from affinfer.constraints.file import write_constraints

        write_constraints(self.masked(), path)
