"""The constraints file: versioned JSON that a person can read. It holds names and numbers, and is never run."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from affinfer.arrays import Matrix
from affinfer.constraints.value import ConstraintSet, Variant
from affinfer.errors import InputError, suggestion
from affinfer.files import PathLike, refuse_other_kind, write_file
from affinfer.inputs.numbers import as_vector
from affinfer.limits import require_memory
from affinfer.version import __version__

FORMAT = "affinfer constraints"
VERSION = 1

_KEYS = (
    "format",
    "version",
    "written_by",
    "family",
    "outcome_units",
    "doubt",
    "source",
    "notes",
    "terms",
    "constraints",
)
_UNITS = ("as measured", "standard deviations")
_KINDS = {str: "text", list: "a list", dict: "an object", int: "a whole number", float: "a number"}


def write_constraints(constraints: ConstraintSet, path: PathLike) -> None:
    """Write every number as it is, with a line for each term, constraint and row of a matrix."""
    names, variants = constraints.terms, constraints.variants
    terms: Any = constraints.A.shape[1] if names is None else [{"name": name} for name in names]
    for term, variant in zip(terms if variants else (), variants or (), strict=True):
        term |= asdict(variant)
    rows = [{"c": c, "A": A} for c, A in zip(constraints.c.tolist(), constraints.A.tolist(), strict=True)]
    if constraints.labels is not None:
        rows = [{"label": label} | row for label, row in zip(constraints.labels, rows, strict=True)]
    values = (
        FORMAT,
        VERSION,
        f"affinfer {__version__}",
        constraints.family,
        _UNITS[constraints.standardised],
        constraints.doubt,
        constraints.source,
        list(constraints.notes),
        terms,
        rows,
    )
    document = dict(zip(_KEYS, values, strict=True))
    for key, matrix in (("covariance", constraints.covariance), ("ld", constraints.ld)):
        document[key] = None if matrix is None else [row[: i + 1].tolist() for i, row in enumerate(matrix)]
    try:
        content = f"{_layout(document, 0)}\n".encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot write {path}: the source may hold only text and finite numbers ({error}).") from error
    check_replaceable(path)
    write_file(path, content)


def check_replaceable(path: PathLike) -> None:
    """Refuse a path that holds anything but earlier constraints."""
    refuse_other_kind(path, f'"{FORMAT}"', "a constraints file")


def _layout(value: Any, depth: int) -> str:
    """Open out objects, and the lists in them, but keep each entry of a list on one line."""
    if isinstance(value, dict) and value:
        ends, lines = "{}", [f"{_compact(str(key))}: {_layout(part, depth + 1)}" for key, part in value.items()]
    elif isinstance(value, list) and value:
        ends, lines = "[]", [_compact(part) for part in value]
    else:
        return _compact(value)
    inner = ",\n".join("  " * (depth + 1) + line for line in lines)
    return f"{ends[0]}\n{inner}\n{'  ' * depth}{ends[1]}"


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def read_constraints(path: PathLike) -> ConstraintSet:
    """Read a constraints file, and refuse anything in it that is unknown or out of place."""
    try:
        require_memory(8 * Path(path).stat().st_size, f"Reading {path}", "Check that it is a constraints file.")
        document = json.loads(
            Path(path).read_bytes(), object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
        )
        return _constraints(document)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the name.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not whole JSON text ({error}). Give a file from `affinfer constrain` or Constraints.write."
        ) from error


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{repeated!r} is given twice in one object. Keep one.")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise InputError(f"{text[:20]} is not a finite number. Correct it.")
    return number


def _constraints(document: Any) -> ConstraintSet:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("this is not a constraints file. Give one from `affinfer constrain` or Constraints.write.")
    if (version := _get(document, "version", int, "the file")) != VERSION:
        raise InputError(f"its version is {version}, and this affinfer reads version {VERSION}. Upgrade affinfer.")
    _known(document, (*_KEYS, "covariance", "ld"), "the file")
    if "covariance" not in document:  # Losing it must not turn estimated constraints into exact ones.
        raise InputError("the file has no 'covariance'. Give it, or null for exact constraints.")
    p, names, variants = _terms(document.get("terms"))
    rows = _get(document, "constraints", list, "the file")
    A, c, labels = [], [], []
    for number, row in enumerate(rows, 1):
        place = f"constraint {number}"
        _known(row, ("label", "c", "A"), place)
        A.append(_numbers(_get(row, "A", list, place), p, f"'A' of {place}"))
        c.append(_get(row, "c", float, place))
        labels.append(_get(row, "label", str, place, place))
    units = _get(document, "outcome_units", str, "the file", _UNITS[0])
    if units not in _UNITS:
        raise InputError(f"'outcome_units' cannot be {units!r}. {suggestion(units, _UNITS)}")
    return ConstraintSet(
        A or np.empty((0, p)),
        c,
        names,
        covariance=_symmetric(document, "covariance", len(rows)),
        labels=labels if any("label" in row for row in rows) else None,
        family=_get(document, "family", str, "the file", None),
        notes=_texts(document, "notes", "the file"),
        source=_get(document, "source", dict, "the file", {}),
        standardised=units == _UNITS[1],
        doubt=_get(document, "doubt", float, "the file", None),
        variants=variants,
        ld=_symmetric(document, "ld", p),
    )


def _terms(terms: Any) -> tuple[int, list[str] | None, list[Variant] | None]:
    if type(terms) is int and 0 <= terms < 2**31:
        return terms, None, None
    if not isinstance(terms, list):
        raise InputError("'terms' must be a list with an entry for each column of A, or the number of columns.")
    names, variants = [], []
    genetic = any(isinstance(term, dict) and len(term) > 1 for term in terms)
    for number, term in enumerate(terms, 1):
        place = f"term {number}"
        _known(term, ("name", *(field.name for field in fields(Variant))), place)
        names.append(_get(term, "name", str, place))
        if genetic:
            variants.append(_variant(term, place))
    return len(names), names, variants or None


def _variant(term: Mapping[str, Any], place: str) -> Variant:
    frequency, position = _get(term, "frequency", float, place, None), _get(term, "position", int, place)
    if not 0 <= (frequency or 0) <= 1 or not 0 <= position < 2**62:
        raise InputError(f"{place} needs a frequency from 0 to 1 and a position from 0 up. Correct it.")
    words = {key: _get(term, key, str, place) for key in ("id", "chromosome", "effect_allele", "other_allele")}
    return Variant(**words, position=position, frequency=frequency, traits=_texts(term, "traits", place))


def _known(entry: Any, keys: tuple[str, ...], place: str) -> None:
    if not isinstance(entry, dict):
        raise InputError(f"{place} must be an object, with keys among {', '.join(keys)}.")
    for key in entry:
        if key not in keys:
            raise InputError(f"{place} has an unknown key {key!r}. {suggestion(key, keys)}")


def _get(entry: Mapping[str, Any], key: str, kind: type, place: str, default: Any = ...) -> Any:
    value = entry.get(key)
    if value is None and default is not ...:
        return default
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InputError(f"{key!r} of {place} must be {_KINDS[kind]}, not {_compact(value)[:40]}. Correct it.")
    return value


def _texts(entry: Mapping[str, Any], key: str, place: str) -> tuple[str, ...]:
    values = _get(entry, key, list, place, [])
    if not all(isinstance(value, str) for value in values):
        raise InputError(f"{key!r} of {place} must be a list of texts. Correct it.")
    return tuple(values)


def _numbers(values: Any, length: int, what: str) -> list[float]:
    if not isinstance(values, list) or len(values) != length or not set(map(type, values)) <= {int, float}:
        raise InputError(f"{what} must be a list of {length:,} numbers. Correct it.")
    return values


def _symmetric(document: Mapping[str, Any], key: str, size: int) -> Matrix | None:
    """Read a matrix that is stored as its lower triangle."""
    rows = _get(document, key, list, "the file", None)
    if rows is None:
        return None
    if len(rows) != size:
        raise InputError(f"{key!r} must have {size:,} rows, not {len(rows):,}. Correct it.")
    entries = [x for i, row in enumerate(rows, 1) for x in _numbers(row, i, f"row {i} of {key!r} (a lower triangle)")]
    matrix = np.empty((size, size))
    matrix[np.tril_indices(size)] = matrix.T[np.tril_indices(size)] = as_vector(entries, repr(key))
    return matrix
