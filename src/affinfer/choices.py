"""The families and variances that users can name, with the class behind each.

Nothing numerical is imported here, so that the command line can list them at once.
"""

from importlib import import_module
from typing import Any, NamedTuple

FAMILY_CLASSES = {
    "gaussian": "family.gaussian.Gaussian",
    "binomial": "family.binomial.Binomial",
    "poisson": "family.poisson.Poisson",
}


class VarianceClass(NamedTuple):
    path: str
    """Of a `Variance` that is built from `(noise, rows, dependence)`."""
    serial: bool = False
    """Whether it is for rows in time, and so takes `time` and `lags` in place of `clusters`."""


VARIANCE_CLASSES = {
    "HAC": VarianceClass("variance.serial.NeweyWest", serial=True),
}

BASIC_VARIANCES = ("auto", "classical", "saddlepoint", "HC0", "HC1", "HC2", "HC3", "jackknife")
"""Each has a form for independent rows, for clusters, for two ways of clustering, and for a scan."""
VARIANCES = (*BASIC_VARIANCES, *VARIANCE_CLASSES)
ROW_VARIANCES = tuple(name for name in VARIANCES if not (name in VARIANCE_CLASSES and VARIANCE_CLASSES[name].serial))

POLICIES = ("auto", "protect", "drop", "widen", "ignore")
"""What `on_conflict` may do about another study."""


def load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"affinfer.{module}"), name)
