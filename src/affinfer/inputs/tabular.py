"""The design of a data frame. Incomplete rows are dropped and counted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from affinfer.errors import InputError, listing
from affinfer.inputs import frames
from affinfer.inputs.checks import (
    as_shares,
    checked_design,
    checked_weights,
    cluster_codes,
    cluster_labels,
    each_row,
    joint_labels,
)
from affinfer.inputs.design import Design
from affinfer.inputs.encoding import Encoder
from affinfer.inputs.formula import Formula, Term, filled_columns, parse_formula
from affinfer.inputs.groups import Grouping, label_codes
from affinfer.inputs.labels import case_codes
from affinfer.inputs.names import column_names, positions, require_aligned
from affinfer.inputs.numbers import as_vector
from affinfer.inputs.request import Request
from affinfer.inputs.times import time_ranks
from affinfer.rows import Block


@dataclass(frozen=True)
class Roles:
    """What each column of a frame is for."""

    formula: Formula
    weights: str | None
    clusters: tuple[str, ...]
    trials: str | None

    @classmethod
    def of(cls, text: str | None, outcome: str, columns: Sequence[str], request: Request) -> "Roles":
        """Read a formula's `text`, or without one take every column that has no other role."""
        positions([*request.named, *([] if text is not None else [outcome])], columns, "The data lack a column")
        if text is None:
            terms = tuple(Term.column(name) for name in columns if name not in (outcome, *request.named))
            formula = Formula(Term.column(outcome), terms, request.intercept)
        else:
            formula = parse_formula(text, columns, request.named)
        if formula.intercept and not request.intercept:
            raise InputError("A formula states its own intercept. In place of intercept=False, end it with '- 1'.")
        if request.offset is not None:
            formula = replace(formula, offsets=(*formula.offsets, Term.column(request.offset)))
        return cls(formula, request.weights, tuple(request.ways), request.trials)

    @property
    def labels(self) -> list[str]:
        """The columns of clusters and fixed effects."""
        return [*self.clusters, *(name for names in self.formula.effects for name in names)]

    @property
    def amounts(self) -> list[str]:
        """The columns of weights and trials. A row with zero in either is left out."""
        return [name for name in (self.weights, self.trials) if name is not None]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.formula.variables, *self.amounts, *self.labels]))

    @cached_property
    def filled(self) -> Collection[str]:
        """The columns in which a missing value does not cause its row to be dropped."""
        return filled_columns([self.formula.outcome, *self.formula.terms]) - {*self.amounts, *self.labels}

    @property
    def categories(self) -> Collection[str]:
        declared = {name for term in self.formula.terms for name in term.categories}
        return declared | ({*self.labels} - {*self.formula.variables})


class Recipe:
    """Turns complete rows of a frame into X, y, weights and offset, as the formula and the other roles say."""

    def __init__(self, roles: Roles, frame: Any) -> None:
        self.roles, formula = roles, roles.formula
        outcome = formula.outcome
        in_words = outcome.parsed is None and not frames.is_number(frame[outcome.name].dtype)
        self.cases = case_codes(frame[outcome.name].unique()) if in_words else None
        plain = [term.name for term in (*[outcome] * (not self.cases), *formula.offsets) if term.parsed is None]
        for name in (*plain, *roles.amounts):
            if not frames.is_number(frame[name].dtype):
                value = frame[name].iloc[0]
                remedy = f" For yes or no, write I(`{name}` == {value!r}) before the ~." if name == outcome.name else ""
                raise InputError(f"Column {name!r} must hold numbers, but holds text such as {value!r}.{remedy}")
        self.outcome = None if self.cases else Encoder([outcome], False, frame)
        if self.outcome and len(self.outcome.columns) != 1:
            raise InputError(f"The outcome {outcome.name} gives {len(self.outcome.columns)} columns. Give one.")
        self.terms = Encoder(formula.terms, formula.intercept, frame)
        self.offsets = Encoder(formula.offsets, False, frame) if formula.offsets else None
        if self.offsets and len(self.offsets.columns) != len(formula.offsets):
            raise InputError("An offset must be one column of numbers, as in offset(log(t)).")

    def block(self, frame: Any, *, learned_from: bool = False) -> Block:
        roles, where = self.roles, (frame.index, frame.index.name or "row")
        weights = None if roles.weights is None else checked_weights(frame[roles.weights].to_numpy(dtype=float), *where)
        if self.outcome is None:
            y = frame[roles.formula.outcome.name].map(self.cases).to_numpy(dtype=float)
        else:
            y = self.outcome.encode(frame, learned_from=learned_from)[:, 0]
        offset = None if self.offsets is None else self.offsets.encode(frame, learned_from=learned_from).sum(axis=1)
        block = Block(self.terms.encode(frame, learned_from=learned_from), y, weights, None, offset)
        return block if roles.trials is None else as_shares(block, frame[roles.trials].to_numpy(dtype=float), *where)

    def description(self) -> dict[str, Any]:
        """Return the fields of a `Design` that come from the formula."""
        formula, unused = self.roles.formula, self.terms.set_aside
        notes = [f"Set aside as unused or constant categories: {listing(unused)}."] * bool(unused)
        if self.cases:
            words = " and ".join(f"{code:g} for {level!r}" for level, code in self.cases.items())
            notes.append(f"{formula.outcome.name} is {words}.")
        shared = (term for term in formula.terms if len(set(term.variables)) > 1)
        return {
            "columns": self.terms.columns,
            "intercept": formula.intercept and not formula.effects,
            "outcome": formula.outcome.name,
            "notes": tuple(notes),
            "encode": self.terms,
            "entangled": frozenset(name for term in (*shared, *formula.offsets) for name in term.variables),
            "encode_offset": self.offsets,
        }


def design_from_frame(first: Any, second: Any, request: Request) -> Design:
    """`first, second` are a formula and its frame, or a frame and y (an array, or a column's name)."""
    text = first if isinstance(first, str) else None
    frame = frames.as_pandas(first if text is None else second, "X" if text is None else "data")
    frame, outcome = _with_column(frame, second if text is None else None, "y")
    frame, named = _with_columns(frame, request)
    roles = Roles.of(text, outcome or "", list(frame.columns), named)
    frame, n_weightless = frames.typed(frame[roles.columns], roles.categories), 0
    for name in (name for name in roles.amounts if frames.is_number(frame[name].dtype)):
        weightless = frame[name].isin([0]).to_numpy()  # Such a row must not supply a category or a mean either.
        if name == roles.trials and roles.formula.outcome.parsed is None:  # Events in no trials are refused later.
            weightless = weightless & frame[roles.formula.outcome.name].isin([0]).to_numpy()
        frame, n_weightless = frame[~weightless], n_weightless + int(weightless.sum())
    if n_weightless and not len(frame):
        raise InputError("There are no rows to fit: every weight is zero.")
    complete, dropped = frames.complete_rows(frame, roles.filled)
    frames.require_rows(frame, complete)
    frame = frame if complete.all() else frame[complete]
    recipe = Recipe(roles, frame)
    codes = [label_codes(frame[name]) if request.time is None else frame[name].to_numpy(int) for name in roles.clusters]
    block = replace(recipe.block(frame, learned_from=True), clusters=joint_labels(codes, len(frame), request))
    description: dict[str, Any] = recipe.description()
    description |= {"row_labels": frame.index, "dropped": dropped, "frame": frame}
    if not (request.offset is None or isinstance(request.offset, str)):
        description["encode_offset"] = None  # The offset was an array, so new rows have no column for it.
    groupings = tuple(Grouping.of(names, frame) for names in roles.formula.effects)
    return checked_design(block, n_weightless, request, groupings=groupings, **description)


def _with_columns(frame: Any, request: Request) -> tuple[Any, Request]:
    """Return a frame that holds all that was requested, and a request that names it. Times become the clusters."""
    names: dict[str, Any] = {"clusters": []}
    for role in ("weights", "offset", "trials"):
        frame, names[role] = _with_column(frame, each_row(getattr(request, role), len(frame)), role)
    for way in request.ways:
        frame, name = _with_column(frame, way, "clusters")
        names["clusters"].append(name)
    if (time := request.time) is not None:
        if isinstance(time, str):
            positions([time], list(frame.columns), "The data lack a column")
            names["reserved"], time = (*request.reserved, time), frame[time]
        require_aligned(frame, time, "time")
        ranks = pd.Series(as_vector(time_ranks(time), "time", len(frame), finite=False), frame.index)
        frame, name = _with_column(frame, ranks, "time")
        names["clusters"] = [name]
    names["clusters"] = names["clusters"] or None
    return frame, replace(request, **names)


def _with_column(frame: Any, values: Any, role: str) -> tuple[Any, str | None]:
    """Add values that were given beside a frame to it, so that they lose the same rows."""
    if values is None or isinstance(values, str):
        return frame, values
    name = getattr(values, "name", None) or (column_names(values) or [None])[0]
    if role == "y" and name in frame.columns and isinstance(name, str):
        raise InputError(f"The outcome {name!r} is also a column of X. Remove it there, or give its name as y.")
    name = name if isinstance(name, str) and name and name not in frame.columns else role
    while name in frame.columns:
        name += "_"
    require_aligned(frame, values, role)
    if role == "clusters":
        labels = cluster_labels(values) if hasattr(values, "to_numpy") else cluster_codes(values, len(frame))
        if labels.size != len(frame):
            raise InputError(f"clusters must hold one label for each of the {len(frame):,} rows.")
        return frames.with_columns(frame, {name: labels.reshape(-1)}), name
    bare = not hasattr(values, "to_numpy")
    return frames.with_columns(frame, {name: as_vector(values, role, len(frame), finite=bare)}), name
