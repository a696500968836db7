"""`af.Constraints`: the value, with the ways to learn it from another study and to keep it in a file.

Each way is imported when it is used, since some of them bring in the whole of `af.fit`'s reading of data.
"""

from typing import Any, Self

from affinfer.arrays import Seed
from affinfer.constraints.value import ConstraintSet
from affinfer.files import PathLike


class Constraints(ConstraintSet):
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

    @classmethod
    def of(cls, found: ConstraintSet) -> Self:
        """Return the same constraints, whose numbers have been checked already, in this class."""
        own = cls.__new__(cls)
        vars(own).update(vars(found))
        return own

    @classmethod
    def from_reference(cls, X: Any, auxiliary: Any, y: Any, *, rng: Seed = 0) -> Self:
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

        return cls.of(from_reference(X, auxiliary, y, rng=rng))

    @classmethod
    def from_scores(cls, weights: Any, ld: Any, covariances: Any, std_errors: Any = None, *, n_ld: int = 500) -> Self:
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

        return cls.of(from_scores(weights, ld, covariances, std_errors, n_ld))

    @classmethod
    def from_marginal(
        cls, z: Any, n_reference: Any, X: Any, y: Any, *, sd_reference: Any = None, overlap: float = 0
    ) -> Self:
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

        return cls.of(from_marginal(z, n_reference, X, y, sd_reference=sd_reference, overlap=overlap))

    @classmethod
    def from_published(
        cls, estimates: Any, std_errors: Any, X: Any, y: Any, *, covariance: Any = None, family: str | None = None
    ) -> Self:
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

        return cls.of(from_published(estimates, std_errors, X, y, covariance, family))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a constraints file."""
        from affinfer.constraints.file import read_constraints

        return cls.of(read_constraints(path))

    def write(self, path: PathLike) -> None:
        """Write a constraints file: versioned JSON, with names and numbers only. Learned ones are `masked` first."""
        from affinfer.constraints.file import write_constraints

        write_constraints(self.masked(), path)
