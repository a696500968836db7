"""The people of one analysis: their genotypes, outcome and covariates, matched by ID."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector
from affinfer.errors import InputError, counted
from affinfer.files import PathLike
from affinfer.genetics.formats.genotypes import Genotypes, open_genotypes
from affinfer.genetics.formats.patterns import Names
from affinfer.genetics.formats.phenotypes import (
    Measurements,
    column_headings,
    read_covariates,
    read_labels,
    read_traits,
)
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.keywords import naming_keywords
from affinfer.inputs.checks import weightless_note
from affinfer.inputs.dropped import Dropped

_FEWEST_PEOPLE = 5
"""A smaller cohort is refused, with the causes of its losses."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """The people who have the outcome and every covariate. `load_cohort` makes one."""

    genotypes: Genotypes
    """The whole fileset, from which kinship comes."""
    extracted: Genotypes | None
    """The variants to scan or fit, where they were listed."""
    pheno: PathLike
    trait: str
    y: Vector
    binary: bool
    """Whether y is 1 for a case and 0 for a control."""
    covariates: Matrix
    covariate_names: tuple[str, ...]
    weights: Vector | None = None
    clusters: Indices | None = None
    dropped: Dropped = field(default_factory=Dropped)
    notes: tuple[str, ...] = ()
    three_valued: bool = False
    """Whether the file has the trait as 0, 1 and 2. If it is `binary`, the zeros were few, and taken as missing."""
    everyone: "Cohort | None" = None
    """Where several traits were loaded together, the people who have the covariates. It has no outcome."""

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def chosen(self) -> Genotypes:
        return self.genotypes if self.extracted is None else self.extracted

    def take(self, people: Indices | Mask) -> "Cohort":
        """Return the cohort of these people, in this order."""
        return replace(
            self,
            genotypes=self.genotypes.select(people),
            extracted=None if self.extracted is None else self.extracted.select(people),
            y=self.y[people],
            covariates=self.covariates[people],
            weights=None if self.weights is None else self.weights[people],
            clusters=None if self.clusters is None else self.clusters[people],
        )

    def dealt(self, values: Indices | Vector) -> np.ndarray:
        """Hand out one value to each person in the order of their IDs, so that the files' order has no effect."""
        return values[np.argsort(self.genotypes.samples.order())]

    def family(self, asked: str) -> str:
        """Return the family of the regression: for `"auto"`, binomial if the trait is case/control."""
        if self.three_valued and self.binary == (asked == "gaussian"):
            as_number = "add 1 to every value, which changes no effect" if self.binary else "use --family gaussian"
            raise InputError(
                f"{self.trait!r} in {self.pheno} holds 0, 1 and 2, so 0 may be a value or a missing one. If the trait "
                f"is a quantity, {as_number}. If it is case/control, write NA for a missing value, and code the rest "
                "as 0 and 1, or as 1 and 2."
            )
        if asked == "binomial" and not self.binary:
            raise InputError(
                f"The binomial family needs a case/control trait, such as 0 and 1, or 1 and 2, but "
                f"{self.trait!r} in {self.pheno} has other values. Leave --family at its default."
            )
        return asked if asked != "auto" else "binomial" if self.binary else "gaussian"


@overload
def load_cohort(*, trait: str, **files: Any) -> Cohort: ...
@overload
def load_cohort(*, trait: list[str], **files: Any) -> list[Cohort]: ...
@naming_keywords  # type: ignore[misc]
def load_cohort(
    *,
    bfile: Names = None,
    pfile: Names = None,
    vcf: Names = None,
    bgen: Names = None,
    sample: Names = None,
    pheno: PathLike,
    trait: str | list[str],
    covar: PathLike | None = None,
    covar_names: Sequence[str] | None = None,
    keep: PathLike | None = None,
    extract: PathLike | None = None,
    weights: str | None = None,
    clusters: str | None = None,
) -> Cohort | list[Cohort]:
    """Open a cohort's files, and match their rows by ID.

    Parameters
    ----------
    bfile, pfile, vcf, bgen, sample
        The genotypes, as for `open_genotypes`: one fileset, or several by a list or a pattern such as `"chr*"`.
    pheno, trait
        The phenotype file, and the outcome's column in it. A list of columns gives a list of cohorts, each with the
        people who have that trait. `associate` and `scan` take the list, and share their work between the traits.
    covar, covar_names
        The covariate file, and the columns to use (by default, all).
    keep, extract
        Files that list the people to use, and the variants to scan or fit.
    weights, clusters
        Columns of either file: precision weights, and labels for a cluster-robust variance (or `"FID"`).
    """
    if covar is None and covar_names:
        raise InputError("--covar-name chooses columns of a covariate file. Give that file with --covar.")
    genotypes = open_genotypes(bfile=bfile, pfile=pfile, vcf=vcf, bgen=bgen, sample=sample, keep=keep)
    samples, files = genotypes.samples, [path for path in (covar, pheno) if path is not None]
    traits = [trait] if isinstance(trait, str) else trait
    outcomes = {name: read_traits(pheno, samples, [name]) for name in traits}
    covariates = Measurements((), np.empty((genotypes.n, 0)), (), ())
    if covar is not None:
        names = [covar_names] if isinstance(covar_names, str) else covar_names or None
        covariates = read_covariates(covar, samples, names, but=[name for name in (weights, clusters) if name])
    for name in outcomes.keys() & covariates.names:
        raise InputError(f"{name!r} is the outcome and also a covariate in {covar}. Choose others with --covar-name.")
    precision = None if weights is None else _weights(files, samples, weights)
    labels = None if clusters is None else _clusters(files, samples, clusters)

    gaps = [*covariates.gaps]
    gaps += [] if precision is None else [(f"in {weights}", np.isnan(precision))]
    gaps += [] if labels is None else [(f"in {clusters}", labels < 0)]
    extracted, absent = (None, ()) if extract is None else genotypes.extract(extract)
    no_outcome, notes = np.zeros(genotypes.n), genotypes.notes + covariates.notes + absent
    whole = Cohort(
        genotypes, extracted, pheno, "", no_outcome, False, covariates.values, covariates.names, precision, labels
    )
    everyone = whole.take(Dropped.among(whole.n, gaps)[0]) if len(outcomes) > 1 else None
    cohorts = [_with_outcome(replace(whole, notes=notes, everyone=everyone), own, gaps) for own in outcomes.values()]
    return cohorts[0] if isinstance(trait, str) else cohorts


def _with_outcome(whole: Cohort, outcome: Measurements, gaps: list[tuple[str, Mask]]) -> Cohort:
    complete, dropped = Dropped.among(whole.n, [*outcome.gaps, *gaps])
    n_weightless = 0 if whole.weights is None else int(np.sum(whole.weights[complete] == 0))
    if whole.weights is not None:
        complete &= whole.weights > 0
    if complete.sum() < _FEWEST_PEOPLE:
        causes = f", as values are missing ({dropped})" if dropped else ""
        raise InputError(
            f"Only {counted(int(complete.sum()), 'sample')} of {whole.n:,} can be used{causes}. "
            "Choose covariates with --covar-name, or keep more people."
        )
    cohort = replace(
        whole,
        trait=outcome.names[0],
        y=outcome.values[:, 0],
        binary=outcome.binary[0],
        dropped=dropped,
        notes=tuple(dict.fromkeys(whole.notes + outcome.notes + weightless_note(n_weightless))),
        three_valued=bool(outcome.three_valued),
    )
    return cohort if complete.all() else cohort.take(complete)


def _weights(files: Sequence[PathLike], samples: Samples, name: str) -> Vector:
    column = read_covariates(_holder(files, name), samples, [name])
    if column.names != (name,) or (column.values < 0).any():
        raise InputError(f"The weights in {name!r} must be numbers, and none may be negative. Correct them.")
    return column.values[:, 0]


def _clusters(files: Sequence[PathLike], samples: Samples, name: str) -> Indices:
    if name.lstrip("#") == "FID":
        return np.unique(samples.family.astype(str), return_inverse=True)[1]
    return read_labels(_holder(files, name), samples, name)


def _holder(files: Sequence[PathLike], name: str) -> PathLike:
    """Return the first file that has this column; or the first file, whose reader will say that it has not."""
    return next((path for path in files if name in column_headings(path)), files[0])
