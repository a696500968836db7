"""A frame's columns become the columns of X, and new rows become them in the same way."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, listing
from affinfer.inputs import frames
from affinfer.inputs.formula import COLUMN_ONE, Term, filled_columns, label_columns, printed
from affinfer.inputs.labels import EXACT
from affinfer.inputs.names import positions, spelled
from affinfer.limits import require_memory


class Encoder:
    """Learns its categories and transforms from `frame`: complete rows, of numbers and categories."""

    def __init__(self, terms: Sequence[Term], intercept: bool, frame: Any) -> None:
        uses = Counter(name for term in terms for name in term.variables)
        self.variables = list(uses)
        self.declared = {name for term in terms for name in term.categories}
        self._labels = label_columns(terms)
        self.filled = filled_columns(terms)
        self.levels: dict[str, Any] = {}
        self.set_aside: list[str] = []
        """Categories that no row has, and terms that give no column."""
        for name in frames.non_numbers(frame[self.variables]):
            self.levels[name] = frame[name].cat.remove_unused_categories().cat.categories
            unused = frame[name].cat.categories.difference(self.levels[name])
            self.set_aside += [f"{name}[{level}]" for level in unused]
        # Numbers that stand alone skip formulaic, which is slow on thousands of them.
        self.plain = [t.name for t in terms if t.parsed is None and uses[t.name] == 1 and t.name not in self.levels]
        plain = {name: position for position, name in enumerate(self.plain)}
        self._spec: Any = None
        self._intercept = intercept
        built = self._learn([t for t in terms if t.parsed is not None or t.name not in plain], frame)
        order: list[int] = []
        names = [*self.plain, *self._built_names()]
        for term in terms:
            indices = built[term.name] if term.name in built else [plain[term.name]]
            order += indices
            if not indices:
                self.set_aside.append(term.name)
        self._order = np.array(order, dtype=np.intp)
        self.columns = tuple(names[position] for position in order)

    def _learn(self, terms: Sequence[Term], frame: Any) -> dict[str, list[int]]:
        """Return the positions of each term's columns, which come after those of the plain numeric terms."""
        self._built_variables = list(dict.fromkeys(name for term in terms for name in term.variables))
        self._first: Matrix | None = None
        if not terms:
            return {}
        import formulaic
        from formulaic.parser.types import Factor
        from formulaic.parser.types import Term as Parsed

        sizes = {name: frame[name].nunique() for name in {*self.levels, *self.declared}}
        width = sum(t.width * np.prod([float(sizes.get(name, 1)) for name in set(t.variables)]) for t in terms)
        require_memory(32 * width * len(frame), f"A design of {width:,.0f} columns", "Use fewer categories or terms.")
        parsed = [
            t.parsed or Parsed([Factor(COLUMN_ONE if t.name == "1" else t.name, eval_method="lookup")]) for t in terms
        ]
        constant = [Parsed([Factor("1", eval_method="literal")])] if self._intercept else []
        matrix = self._evaluate(formulaic.SimpleFormula([*constant, *parsed]), frame)
        self._spec, self._first = matrix.model_spec, np.asarray(matrix, dtype=float)
        self._parsed = [(term.variables, own) for term, own in zip(terms, parsed, strict=True)]
        start = len(self.plain) - self._intercept
        indices = self._spec.term_indices
        return {term.name: [start + j for j in indices[own]] for term, own in zip(terms, parsed, strict=True)}

    def _built_names(self) -> list[str]:
        names = () if self._spec is None else self._spec.column_names[self._intercept :]
        return list(map(printed, names))

    def _evaluate(self, recipe: Any, frame: Any, variables: Collection[str] = ()) -> Any:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        columns = {
            COLUMN_ONE if name == "1" else name: self._categories(frame, name)
            if name in self.levels
            else _numbers(frame[name], name in self.declared, name in self._labels)
            for name in variables or self._built_variables
        }
        context = {"sqrt": np.sqrt, "abs": np.abs}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                return recipe.get_model_matrix(pd.DataFrame(columns), context, output="numpy", na_action="ignore")
        except DataMismatchWarning as error:
            raise InputError(f"{str(error).partition('. They')[0]}. Use only categories that were fitted.") from error
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"Cannot compute the formula's terms: {error}") from error

    def _categories(self, frame: Any, name: str) -> Any:
        levels, values = self.levels[name], frame[name]
        met, distinct = pd.factorize(values)
        codes = pd.Index(list(map(spelled, levels))).get_indexer(list(map(spelled, distinct)))[met]
        if (codes < 0).any():
            row = int(np.argmin(codes))
            raise InputError(
                f"Column {name!r} holds {str(values.iloc[row])!r} at {frames.place(frame, row)}, a category that the "
                f"fit has not seen. Use one of: {listing(levels)}."
            )
        return pd.Categorical.from_codes(codes, levels)

    def encode(self, frame: Any, *, learned_from: bool = False) -> Matrix:
        """Return X for complete rows. `learned_from` says that they are the constructor's, whose work is reused."""
        X: Matrix = frame[self.plain].to_numpy(dtype=float)
        first, self._first = self._first, None
        if self._spec is not None:
            built = (
                first
                if learned_from and first is not None
                else np.asarray(self._evaluate(self._spec, frame), dtype=float)
            )
            X = np.hstack([X, built[:, self._intercept :]])[:, self._order]
        frames.require_finite(X, self.columns, frame)
        return X

    def through(self, name: str) -> tuple[Indices, Callable[[Any], Matrix]]:
        """Return the columns of X that a variable enters, and a function that gives those alone for complete rows."""
        if name in self.plain:
            return np.array([self.columns.index(name)]), lambda frame: frame[[name]].to_numpy(dtype=float)
        terms = [own for variables, own in self._parsed if name in variables]
        needed = {other for variables, _ in self._parsed if name in variables for other in variables}
        spec, places = self._spec.subset(terms), {column: at for at, column in enumerate(self.columns)}
        names = list(map(printed, spec.column_names))

        def encode(frame: Any) -> Matrix:
            X = np.asarray(self._evaluate(spec, frame, needed), dtype=float)
            frames.require_finite(X, names, frame)
            return X

        return np.array([places[column] for column in names], dtype=np.intp), encode

    def __call__(self, data: Any) -> Matrix:
        """Return X for a user's new rows, with NaN for each row that lacks a value."""
        frame = frames.as_pandas(data, "X_new")
        frame = frame.iloc[
            :, positions(self.variables, list(frame.columns), "The new rows lack a column", "Add it to them.")
        ]
        frame = frames.typed(frame, {*self.levels, *self.declared})
        for name in frames.non_numbers(frame):
            if name not in self.levels:
                raise InputError(f"Column {name!r} held numbers when fitted, but is text in the new rows.")
        complete = frames.complete_rows(frame, self.filled)[0]
        X = np.full((len(frame), len(self.columns)), np.nan)
        if complete.any():
            X[complete] = self.encode(frame[complete])
        return X


def _numbers(column: Any, categories: bool, labels: bool) -> Any:
    """Arithmetic is done in floats, since integers overflow silently. Whole-numbered categories print as such."""
    if labels and column.dtype.kind in "iu":
        return column.to_numpy()
    values = column.to_numpy(dtype=float)
    whole = (
        categories
        and np.all(np.abs(values) < (EXACT if labels else 2**31))
        and np.array_equal(values, np.round(values))
    )
    return values.astype(np.int64) if whole else values
