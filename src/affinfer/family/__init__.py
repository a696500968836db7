"""The kinds of outcome, one in each module. `choices.FAMILY_CLASSES` lists them."""

from affinfer.choices import FAMILY_CLASSES, load
from affinfer.family.base import Family

__all__ = ["BINOMIAL", "FAMILIES", "GAUSSIAN", "Family"]

FAMILIES: dict[str, Family] = {name: load(path)() for name, path in FAMILY_CLASSES.items()}
GAUSSIAN, BINOMIAL = FAMILIES["gaussian"], FAMILIES["binomial"]
