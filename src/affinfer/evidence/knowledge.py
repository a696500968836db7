"""All that a fit was told: its exact constraints and inequalities, and one `Evidence` for each outside study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from affinfer.arrays import Indices
from affinfer.constraints.region import Region
from affinfer.constraints.system import System, as_system, reduced, stack
from affinfer.constraints.value import ConstraintSet
from affinfer.errors import InputError


@dataclass(frozen=True)
class Evidence:
    """One outside study, which says that Aθ = c + error + difference.

    The error has the study's own covariance, Ω. The difference is how its population departs from this one, and has
    covariance λK, where K is that of these data's estimate of Aθ. λ is learned from the gaps between the two.
    """

    name: str
    system: System
    identity: tuple[bytes, ...]
    """A digest of each row, by which the study is known again in any order, and in another fit."""
    policy: str
    """What is done about a conflict: one of `choices.POLICIES`, other than "auto"."""
    learned_by: str | None = None
    """How affinfer found it, unless the user stated it."""
    doubt: float = 0.0
    """The least that λ may be."""

    def on(self, columns: Indices) -> "Evidence":
        return replace(self, system=replace(self.system, A=self.system.A[:, columns]))


@dataclass(frozen=True)
class Knowledge:
    exact: System | None = None
    evidence: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()
    inequalities: System | None = None
    """Aθ ≥ c."""

    @cached_property
    def estimated(self) -> System | None:
        """All the studies' constraints together."""
        return stack([study.system for study in self.evidence]) if self.evidence else None


def gather(given: Any, terms: Sequence[str], intercept: bool, family: str, on_conflict: str = "auto") -> Knowledge:
    """Read `None`, text, a `Constraints`, or a list of them. The exact rows come back independent."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    items = _without_own_files(items)
    exact: list[System] = []
    at_least: list[System] = []
    evidence: list[Evidence] = []
    notes: tuple[str, ...] = ()
    reader, n_rows = None, 0
    for item in items:
        if isinstance(item, str):
            from affinfer.constraints.text import Reader

            reader = reader or Reader(terms)
            A, c, labels = reader.equations(item)
            system = System(A, c, tuple(labels))
            A, c, labels = reader.inequalities(item)
            at_least += [System(A, c, tuple(labels))] * bool(labels)
        elif isinstance(item, ConstraintSet):
            system, notes = as_system(item, terms, intercept, family, n_rows), notes + item.notes
        else:
            raise InputError(
                f"A constraint must be text such as 'a + b = 1', or af.Constraints(A, c), not {type(item).__name__}."
            )
        n_rows += len(system)
        if not len(system):
            continue
        # Constraints that have no error, and may not be doubted, are exact ones.
        if system.error_root is None or (on_conflict == "ignore" and not system.error_root.any()):
            exact.append(replace(system, error_root=None))
        else:
            policy = on_conflict if on_conflict != "auto" else "protect" if item.learned_by else "drop"
            name = str(item.source.get("name") or f"study {len(evidence) + 1}")
            evidence.append(Evidence(name, system, _digests(item), policy, item.learned_by, item.doubt or 0.0))
    evidence = _each_once(evidence)
    # Trusted rows with no error must not contradict each other, or the exact ones.
    certain = [study.system.take(study.system.certain) for study in evidence if study.policy != "protect"]
    if any(certain):
        reduced(stack([replace(system, error_root=None) for system in (*exact, *certain)]))
    equalities, inequalities = reduced(stack(exact)) if exact else None, stack(at_least) if at_least else None
    if inequalities is not None:
        Region(inequalities, equalities).check()
    return Knowledge(equalities, tuple(evidence), notes, inequalities)


def _without_own_files(items: list[Any]) -> list[Any]:
    """Learned constraints are masked when they are written, so their file is the same study with other numbers."""
    studies = [item for item in items if isinstance(item, ConstraintSet) and item.covariance is not None]
    if all(study.mask is not None for study in studies):
        return items
    written = {_digests(study.masked()) for study in studies if study.mask is not None}
    copies = {id(study) for study in studies if written and study.mask is None and _digests(study) in written}
    return [item for item in items if id(item) not in copies]


def _digests(constraints: ConstraintSet) -> tuple[bytes, ...]:
    assert constraints.covariance is not None
    names = constraints.terms or [f"x{j}" for j in range(constraints.A.shape[1])]
    codes = np.frombuffer(b"".join(_digest(name.encode()) for name in names), np.uint64)
    # A row's hash is the sum of its entries' bits times their terms' codes, so zeros and column order do not change it.
    bits = np.ascontiguousarray(constraints.A + 0.0).view(np.uint64)
    sums = np.einsum("ij,j->i", bits ^ (bits >> np.uint64(32)), codes | np.uint64(1))
    numbers = np.column_stack([constraints.c, constraints.covariance.diagonal()])
    return tuple(_digest(total.tobytes() + values.tobytes()) for total, values in zip(sums, numbers, strict=True))


def _digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=8).digest()


def _each_once(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Keep one copy of a study that is given twice, whole or in part: the fuller, and then the trusted one."""
    kept: list[int] = []
    ranks = [(-len(study.identity), study.policy == "protect") for study in evidence]
    for position in sorted(range(len(evidence)), key=ranks.__getitem__):
        if not any(set(evidence[position].identity) <= set(evidence[other].identity) for other in kept):
            kept.append(position)
    return [evidence[position] for position in sorted(kept)]
