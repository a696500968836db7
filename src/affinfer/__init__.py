"""Honest confidence intervals for regression with linear constraints or more coefficients than rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from affinfer.errors import InputError, SolverError
from affinfer.version import __version__ as __version__

if TYPE_CHECKING:
    from affinfer import genetics, theory
    from affinfer.constraints.api import Constraints
    from affinfer.inference.intervals import Inference
    from affinfer.inference.joint import Test
    from affinfer.model.accuracy import accuracy
    from affinfer.model.api import fit
    from affinfer.model.paper import table
    from affinfer.model.result import Fit
    from affinfer.model.trial import trial_effects
    from affinfer.model.two_fits import distance, inner_product, treatment_effect
    from affinfer.studies.examples import write_example

__all__ = [
    "Constraints",
    "Fit",
    "Inference",
    "InputError",
    "SolverError",
    "Test",
    "accuracy",
    "distance",
    "fit",
    "genetics",
    "inner_product",
    "table",
    "theory",
    "treatment_effect",
    "trial_effects",
    "write_example",
]

# Names load on first use, so that `affinfer --help` imports nothing numerical.
_HOMES = {
    "Constraints": "constraints.api",
    "Fit": "model.result",
    "Inference": "inference.intervals",
    "Test": "inference.joint",
    "accuracy": "model.accuracy",
    "distance": "model.two_fits",
    "fit": "model.api",
    "inner_product": "model.two_fits",
    "table": "model.paper",
    "treatment_effect": "model.two_fits",
    "trial_effects": "model.trial",
    "write_example": "studies.examples",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'affinfer' has no attribute {name!r}")
    module = import_module(f"affinfer.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
