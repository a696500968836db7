"""One module for each method, each with `fit(problem) -> Estimator`, and the table that lists them."""

from dataclasses import dataclass
from importlib import import_module

from affinfer.estimators.base import Estimator
from affinfer.estimators.problem import Problem
from affinfer.family import FAMILIES

_USUAL = ("weights", "clusters", "vcov", "unpenalised", "offset")


@dataclass(frozen=True)
class Method:
    """What `af.fit` must know to choose a method, to refuse options that it cannot use, and to describe it."""

    module: str
    assumes: str
    needs: tuple[str, ...] = ()
    accepts: tuple[str, ...] = (*_USUAL, "absorbing fixed effects")
    sparse: bool = False

    def fit(self, problem: Problem) -> Estimator:
        estimator: Estimator = import_module(f"{__name__}.{self.module}").fit(problem)
        return estimator


_LINEAR = "the mean is linear in the terms"
_LOGISTIC = "the log odds are linear in the terms"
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
for _name, _family in FAMILIES.items():
    if not _family.linear:
        _mean = f"{_family.scale} are linear in the terms"
        METHODS["least-squares", _name] = Method("likelihood", f"{_mean}, with several events for each coefficient")
        METHODS["sparse", _name] = Method("sparse.likelihood", f"{_mean}, {_SPARSE}", sparse=True)
METHODS["firth", "binomial"] = Method("firth", _LOGISTIC, accepts=_USUAL)
METHODS["moments", "binomial"] = Method("moments", f"{_LOGISTIC}, {_GAUSSIAN}", ("design_cov",), ())
