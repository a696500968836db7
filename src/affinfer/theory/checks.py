"""The checks that every formula makes of its numbers."""

from numbers import Integral, Real

from affinfer.errors import InputError


def check_count(name: str, value: object, low: int, high: int = 10**15) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1e140:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
