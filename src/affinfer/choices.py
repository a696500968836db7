"""The families and variances that users can name, with the class behind each.

Nothing numerical is imported here, so that the command line can list them at once.
"""

from importlib import import_module
from typing import Any

FAMILY_CLASSES = {
    "gaussian": "family.gaussian.Gaussian",
    "binomial": "family.binomial.Binomial",
    "poisson": "family.poisson.Poisson",
}

SERIAL_VARIANCES = {
    "HAC": "variance.serial.NeweyWest",
}
"""For rows in time. Each is a `Variance` that is built from `(noise, rows, dependence)`."""

ROW_VARIANCES = ("auto", "classical", "saddlepoint", "HC0", "HC1", "HC2", "HC3", "jackknife")
"""For independent rows or clusters."""

VARIANCES = (*ROW_VARIANCES, *SERIAL_VARIANCES)


def load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"affinfer.{module}"), name)
