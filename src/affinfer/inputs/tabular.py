"""The design of a data frame. Incomplete rows are dropped and counted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from affinfer.arrays import Matrix, Vector
from affinfer.errors import InputError, listing
from affinfer.inputs import frames
from affinfer.inputs.build import Request, checked_weights, cluster_codes, cluster_labels, finish
from affinfer.inputs.design import Design
from affinfer.inputs.encoding import Encoder
from affinfer.inputs.formula import Formula, Term, filled_columns, parse_formula
from affinfer.inputs.names import column_names, positions, require_aligned
from affinfer.inputs.numbers import as_vector
from affinfer.rows import Block


@dataclass(frozen=True)
class Roles:
    """What each column of a frame is for."""

    formula: Formula
    weights: str | None
    clusters: str | None

    @classmethod
    def of(cls, text: str | None, outcome: str, columns: Sequence[str], request: Request) -> "Roles":
        """Read a formula's `text`, or without one take every column that has no other role."""
        positions([*request.named, *([] if text is not None else [outcome])], columns, "The data lack a column")
        if text is None:
            terms = tuple(Term.column(name) for name in columns if name not in (outcome, *request.named))
            return cls(Formula(Term.column(outcome), terms, request.intercept), request.weights, request.clusters)
        formula = parse_formula(text, columns, request.named)
        if formula.intercept and not request.intercept:
            raise InputError("A formula states its own intercept. In place of intercept=False, end it with '- 1'.")
        return cls(formula, request.weights, request.clusters)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.formula.variables, *filter(None, (self.weights, self.clusters))]))

    @cached_property
    def filled(self) -> Collection[str]:
        """The columns whose missing values do not cost a row."""
        return filled_columns([self.formula.outcome, *self.formula.terms]) - {self.weights, self.clusters}

    @property
    def categories(self) -> Collection[str]:
        declared = {name for term in self.formula.terms for name in term.categories}
        return declared | ({self.clusters} - {*self.formula.variables} if self.clusters else set())


class Recipe:
    """Turns complete, typed rows into X, y and weights."""

    def __init__(self, roles: Roles, frame: Any) -> None:
        self.roles = roles
        outcome = roles.formula.outcome
        for name in (outcome.name if outcome.parsed is None else None, roles.weights):
            if name is not None and not frames.is_number(frame[name].dtype):
                value = frame[name].iloc[0]
                remedy = f" For yes or no, write I(`{name}` == {value!r}) before the ~." if name == outcome.name else ""
                raise InputError(f"Column {name!r} must hold numbers, but holds text such as {value!r}.{remedy}")
        self.outcome = Encoder([outcome], False, frame)
        if len(self.outcome.columns) != 1:
            raise InputError(f"The outcome {outcome.name} gives {len(self.outcome.columns)} columns. Give one.")
        self.terms = Encoder(roles.formula.terms, roles.formula.intercept, frame)

    def arrays(self, frame: Any, *, learned_from: bool = False) -> tuple[Matrix, Vector, Vector | None]:
        weights = None
        if self.roles.weights is not None:
            values = frame[self.roles.weights].to_numpy(dtype=float)
            weights = checked_weights(values, frame.index, frame.index.name or "row")
        y = self.outcome.encode(frame, learned_from=learned_from)[:, 0]
        return self.terms.encode(frame, learned_from=learned_from), y, weights

    def description(self) -> dict[str, Any]:
        """Return the fields of a `Design` that come from the formula."""
        unused = self.terms.set_aside
        return {
            "columns": self.terms.columns,
            "intercept": self.roles.formula.intercept,
            "outcome": self.roles.formula.outcome.name,
            "notes": (f"Set aside as unused or constant categories: {listing(unused)}.",) if unused else (),
            "encode": self.terms,
        }


def design_from_frame(first: Any, second: Any, request: Request) -> Design:
    """`first, second` are a formula and its frame, or a frame and y (an array, or a column's name)."""
    text = first if isinstance(first, str) else None
    frame = frames.as_pandas(first if text is None else second, "X" if text is None else "data")
    frame, outcome = _with_column(frame, second if text is None else None, "y")
    frame, weights = _with_column(frame, request.weights, "weights")
    frame, clusters = _with_column(frame, request.clusters, "clusters")
    roles = Roles.of(text, outcome or "", list(frame.columns), replace(request, weights=weights, clusters=clusters))
    frame = frames.typed(frame[roles.columns], roles.categories)
    n_weightless = 0
    if weights is not None and frames.is_number(frame[weights].dtype):
        weightless = frame[weights].isin([0]).to_numpy()  # Such a row must not supply a category or a mean either.
        frame, n_weightless = frame[~weightless], int(weightless.sum())
        if n_weightless and not len(frame):
            raise InputError("There are no rows to fit: every weight is zero.")
    complete, dropped = frames.complete_rows(frame, roles.filled)
    frames.require_rows(frame, complete)
    frame = frame if complete.all() else frame[complete]
    recipe = Recipe(roles, frame)
    codes = None if clusters is None else cluster_codes(frame[clusters], len(frame))
    block = Block(*recipe.arrays(frame, learned_from=True), codes)
    return finish(block, n_weightless, row_labels=frame.index, dropped=dropped, **recipe.description())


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
