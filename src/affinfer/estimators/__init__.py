"""One module for each method, each with `fit(problem) -> Estimator`, and the table that lists them.

Nothing numerical is imported here, so that the command line can list the methods at once.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from affinfer.choices import FAMILY_CLASSES

if TYPE_CHECKING:
    from affinfer.estimators.base import Estimator
    from affinfer.estimators.problem import Problem

_USUAL = ("weights", "clusters", "vcov", "unpenalised", "offset")


@dataclass(frozen=True)
class Method:
    """What `af.fit` must know to choose a method, to refuse options that it cannot use, and to describe it."""

    module: str
    assumes: str
    """For the summary. `{scale}` stands for what the family's linear predictor is, such as the log odds."""
    needs: tuple[str, ...] = ()
    """The options without which it cannot run."""
    accepts: tuple[str, ...] = (*_USUAL, "absorbing fixed effects")
    """The further options that it honours. Any other is refused."""
    sparse: bool = False
    """Whether it selects terms, and so returns a `SparseEstimator`."""
    title: str = ""
    """For the summary, where the method's name does not say what it does for this family."""
    shrinks_means: bool = False
    """Whether its penalty draws the fitted means away from the observed ones, so that averages need correcting."""

    def fit(self, problem: "Problem") -> "Estimator":
        estimator: Estimator = import_module(f"{__name__}.{self.module}").fit(problem)
        return estimator


_LINEAR = "the mean is linear in the terms"
_LINKED = "{scale} are linear in the terms"
_SPARSE = "and few coefficients are far from zero"
_KNOWN = "and the rows are drawn with covariance design_cov"
_GAUSSIAN = "and the rows are roughly Gaussian, with covariance design_cov"

METHODS = {
    ("least-squares", "gaussian"): Method("least_squares", _LINEAR),
    ("projected", "gaussian"): Method("projected", _LINEAR),
    ("sparse", "gaussian"): Method("sparse.linear", f"{_LINEAR}, {_SPARSE}", sparse=True),
    ("hits", "gaussian"): Method("sparse.hits", f"{_LINEAR}, {_SPARSE}", sparse=True),
    ("ridge", "gaussian"): Method("ridge", f"{_LINEAR}, {_GAUSSIAN}", ("design_cov",), ()),
    ("oracle", "gaussian"): Method("oracle", f"{_LINEAR}, {_KNOWN}", ("design_cov",), ()),
    ("polynomial", "gaussian"): Method(
        "polynomial",
        f"{_LINEAR}, and the eigenvalues of the rows' covariance lie within spectrum",
        ("spectrum",),
        ("degree",),
    ),
}
for _family in (name for name in FAMILY_CLASSES if name != "gaussian"):
    METHODS["least-squares", _family] = Method(
        "likelihood",
        f"{_LINKED}, with several events for each coefficient",
        title="maximum likelihood, by reweighted least-squares",
    )
    METHODS["sparse", _family] = Method("sparse.likelihood", f"{_LINKED}, {_SPARSE}", sparse=True)
METHODS["firth", "binomial"] = Method(
    "firth", _LINKED, accepts=_USUAL, title="maximum likelihood, with Firth's penalty", shrinks_means=True
)
METHODS["moments", "binomial"] = Method("moments", f"{_LINKED}, {_GAUSSIAN}", ("design_cov",), ())

METHOD_NAMES = ("auto", *dict.fromkeys(name for name, _ in METHODS))
