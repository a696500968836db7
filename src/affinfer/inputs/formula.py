"""Formulas: formulaic parses them, and nothing but arithmetic on columns and named transforms may run."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from keyword import iskeyword
from typing import Any

import numpy as np

from affinfer.errors import InputError, listing, suggestion
from affinfer.inputs.formula_size import basis_size, constant, require_few_products

STATEFUL = frozenset({"bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"})
"""Transforms that learn from the whole column."""
_CONTRASTS = frozenset({"Treatment", "Sum", "Helmert", "Diff", "Poly"})  # Codings for `C()`.
_FUNCTIONS = STATEFUL | _CONTRASTS | {"C", "I", "log", "log2", "log10", "exp", "exp2", "exp10", "sqrt", "abs"}
"""What a term may call."""
_MEMBERS = {
    "np": {"where", "clip", "round", "isin", "nan_to_num", "pi", "e"}
    | {k for k, v in vars(np).items() if type(v) is np.ufunc},
    "contr": {"treatment", "sum", "helmert", "diff", "poly", "SAS"},
}
"""The attributes that a term may use, as in `np.where` and `contr.sum`."""
_OFFSET = "offset("
_NAN_AWARE = frozenset({"isnan", "isfinite", "nan_to_num", "fmax", "fmin"})  # They expect missing values.
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr),
    *(ast.unaryop, ast.cmpop, ast.Load),
)
"""The Python syntax that a term may hold besides calls, names and attributes."""

COLUMN_ONE = "1\N{ZERO WIDTH SPACE}"
"""Stands in for a column named `1`, which formulaic would take for the intercept."""
_BOTH_SIDES = ", levels=(False,True))"
"""Ends the `C(` that is put around a condition. formulaic respaces a user's own text, so only ours looks so."""


@dataclass(frozen=True)
class Term:
    name: str
    variables: tuple[str, ...]
    """The columns that it reads."""
    parsed: Any = None
    """formulaic's term, or `None` for a column as it stands."""
    categories: frozenset[str] = frozenset()
    """The columns that it declares to be categories, as `C(g)` does."""
    calls: frozenset[str] = frozenset()
    checked: frozenset[str] = frozenset()
    """The columns whose missing values it looks for, as `np.isnan` does."""
    bare: frozenset[str] = frozenset()
    """The columns that enter it untransformed."""
    computed: frozenset[str] = frozenset()
    """The columns that it uses in arithmetic or passes to a function."""
    width: int = 1
    """About how many columns its splines and polynomials give."""

    @classmethod
    def column(cls, name: str) -> "Term":
        return cls(name, (name,), bare=frozenset([name]))


@dataclass(frozen=True)
class Formula:
    outcome: Term
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Term, ...] = ()
    effects: tuple[tuple[str, ...], ...] = ()
    """The columns of each set of fixed effects."""

    @property
    def variables(self) -> list[str]:
        """The columns that it computes with."""
        terms = (self.outcome, *self.terms, *self.offsets)
        return list(dict.fromkeys(name for term in terms for name in term.variables))


def filled_columns(terms: Sequence[Term]) -> set[str]:
    """Return the columns whose missing values the formula handles itself, so that their rows are not dropped."""
    return {name for term in terms for name in term.checked} - {name for term in terms for name in term.bare}


def label_columns(terms: Sequence[Term], others: Collection[str] = ()) -> set[str]:
    """Return the columns in `C()`, and those of the `others`, that no term also takes as numbers."""
    declared = {*others, *(name for term in terms for name in term.categories)}
    return declared - {name for term in terms for name in term.bare | term.computed}


def split_effects(text: str) -> tuple[str, tuple[tuple[str, ...], ...]]:
    """Return a formula up to its bar, and the columns of each set of effects in `| a + b^c`."""
    first, *rest = _split(text, "|")
    sets = [tuple(map(_bare_name, _split(part, "^:"))) for after in rest for part in _split(after, "+")]
    if len(rest) > 1 or "~" in "".join(rest) or not all(name for names in sets for name in names):
        raise InputError(
            f"Cannot read the fixed effects of {text!r}. Write them after one bar, as in 'y ~ x | firm + state^year'. "
            "Instruments are not supported."
        )
    return first, tuple({frozenset(names): names for names in sets if names not in (("0",), ("1",))}.values())


def effects_as_terms(text: str) -> str:
    """Return the same model, with each set of fixed effects written out as categories."""
    first, sets = split_effects(text)
    quoted = [
        [name if name.isidentifier() and not iskeyword(name) else f"`{name}`" for name in names] for names in sets
    ]
    written = (":".join(f"C({name})" for name in names) for names in quoted)
    return " + ".join([" - ".join([first, *(name for names in quoted for name in names)]), *written])


def _split(text: str, marks: str) -> list[str]:
    """Split at these marks, except within quotes or brackets."""
    depth, cuts = 0, [-1]
    for match in re.finditer(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", text):
        depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
        cuts += [match.start()] * (not depth and len(match[0]) == 1 and match[0] in marks)
    return [text[start + 1 : end] for start, end in pairwise([*cuts, len(text)])]


def _bare_name(text: str) -> str:
    name = re.sub(r"^(?:C|factor)\((.*)\)$", r"\1", text.strip()).strip()
    return name[1:-1] if re.fullmatch("`.*`", name) else name


def parse_formula(text: str, columns: Sequence[str], not_in_dot: Collection[str] = ()) -> Formula:
    """Read `outcome ~ terms | effects`. A `.` stands for every column that has no other role, nor is `not_in_dot`."""
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize

    known = set(columns)
    source, effects = split_effects(re.sub(r"""\bQ\((["'])(.*?)\1\)""", r"`\2`", " ".join(text.splitlines())))
    absorbed = {_require_column(name, known) for names in effects for name in names}
    source = source.replace("`1`", f"`{COLUMN_ONE}`")
    source = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|[^\W\d]\w*\.[\w.]*""", partial(_quote_dotted, known), source)
    try:
        # A misspelt name after a minus sign reaches no term, and would leave its column in the model.
        tokens = list(tokenize(source))
        for token, following in zip(tokens, [*tokens[1:], None], strict=True):
            if token.kind.name == "NAME" and token.token != ".":
                _require_column(token.token, known)
            if token.kind.name in ("NAME", "PYTHON") and token.token != "." and str(following) in ("^", "**"):
                raise InputError(
                    f"In a formula, {token}{following}2 crosses the term with itself, which changes nothing. "
                    f"For a power, write I({token}**2)."
                )
        offsets = {str(token): _offset(str(token), known) for token in tokens if str(token).startswith(_OFFSET)}
        taken = {*not_in_dot, *absorbed, *(name for term in offsets.values() for name in term.variables)}
        in_dot = [COLUMN_ONE if name == "1" else name for name in columns if name not in taken]
        require_few_products(source, in_dot)
        parsed = formulaic.Formula(source, _context={"__formulaic_variables_available__": in_dot})
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, IndexError, KeyError, TypeError, RecursionError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot read the formula {text!r}: {reason}. Write it as 'y ~ a + b', with odd names in backticks."
        ) from error
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or len(parsed.lhs) != 1:
        raise InputError(f"The formula {text!r} must have one outcome, a ~ and its terms, as in 'y ~ a + b'.")
    outcome = _term(parsed.lhs[0], known)
    listed = [term for term in parsed.rhs if not (len(term.factors) == 1 and term.factors[0].expr.startswith(_OFFSET))]
    if len(parsed.rhs) - len(listed) != len(offsets) or any(_OFFSET in re.sub("`.*?`", "", str(t)) for t in listed):
        raise InputError(f"In {text!r}, an offset must be added as a term of its own, as in 'y ~ x + offset(log(t))'.")
    terms = [_term(term, known) for term in listed if str(term) != "1"]
    if any(term.name == outcome.name for term in terms):
        raise InputError(f"The outcome {outcome.name!r} is on both sides of the formula. Remove it from the right.")
    intercept = len(terms) < len(listed) or bool(effects)
    return Formula(outcome, _with_both_sides(terms, intercept), intercept, tuple(offsets.values()), effects)


def _offset(call: str, columns: Collection[str]) -> Term:
    import formulaic

    return _term(formulaic.Formula(f"0 + I({call.removeprefix(_OFFSET)}")[0], columns)


def _with_both_sides(terms: Sequence[Term], intercept: bool) -> tuple[Term, ...]:
    """Make a condition two categories where the model lacks the term without it, as R and statsmodels do.

    `I(z > 3):x` alone then has a slope on each side. Beside `x`, its one column of 0 and 1 says the same.
    """
    from formulaic.parser.types import Factor
    from formulaic.parser.types import Term as Parsed

    present = {frozenset(map(str, t.parsed.factors) if t.parsed else [t.name]) for t in terms}
    present |= {frozenset()} if intercept else set()

    def widened(term: Term) -> Term:
        own = frozenset(map(str, term.parsed.factors))
        factors = [
            Factor(f"C({factor.expr}{_BOTH_SIDES}", eval_method="python")
            if factor.eval_method.name == "PYTHON" and _is_condition(factor.expr) and own - {str(factor)} not in present
            else factor
            for factor in term.parsed.factors
        ]
        return replace(term, parsed=Parsed(factors))

    return tuple(term if term.parsed is None else widened(term) for term in terms)


def _is_condition(expression: str) -> bool:
    def is_true_or_false(node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Name(id="I"), args=[inner]) | ast.UnaryOp(op=ast.Invert(), operand=inner):
                return is_true_or_false(inner)
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr(), right=right):
                return is_true_or_false(left) and is_true_or_false(right)
            case ast.Call(func=ast.Attribute(attr=name)):
                return name.startswith(("is", "logical_", "greater", "less", "equal", "not_equal"))
        return isinstance(node, ast.Compare)

    return is_true_or_false(ast.parse(re.sub("`[^`]*`", "_", expression), mode="eval").body)


def printed(name: str) -> str:
    """Return a column's name without the stand-ins that formulaic was given."""
    return re.sub(rf"C\(((?:`[^`]*`|[^:`])*){re.escape(_BOTH_SIDES)}", r"\1", name).replace(COLUMN_ONE, "1")


def _quote_dotted(columns: Collection[str], match: re.Match[str]) -> str:
    """Inside a call, R's names such as cost.total would be read as Python's attributes."""
    return f"`{match[0]}`" if "." in match[0] and match[0] in columns else match[0]


def _require_column(name: str, columns: Collection[str]) -> str:
    name = name.replace(COLUMN_ONE, "1")
    if name not in columns:
        hint = " Put a name with spaces or symbols in backticks." if any(name in other for other in columns) else ""
        raise InputError(f"The formula names {name!r}, which is not a column. {suggestion(name, columns)}{hint}")
    return name


def _term(parsed: Any, columns: Collection[str]) -> Term:
    reader, bare = _Reader(columns), set()
    for factor in parsed.factors:
        if factor.eval_method.name == "LOOKUP":
            reader.variables.append(_require_column(factor.expr, columns))
            bare.add(reader.variables[-1])
        elif factor.eval_method.name == "PYTHON":
            reader.read(factor.expr)
    if not reader.variables:
        raise InputError(f"The formula's term {parsed} uses no column. Remove it.")
    if [factor.eval_method.name for factor in parsed.factors] == ["LOOKUP"]:
        return Term.column(reader.variables[0])
    name = str(parsed).replace(COLUMN_ONE, "1")
    categories, calls, checked, computed = map(
        frozenset, (reader.categories, reader.calls, reader.checked, reader.computed)
    )
    return Term(
        name, tuple(reader.variables), parsed, categories, calls, checked, frozenset(bare), computed, reader.width
    )


def _is_sequence(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str | bytes)


class _Reader:
    """Walks a term's Python, without running it, to list its columns and to refuse all that is not allowed."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns
        self.variables: list[str] = []
        self.categories: set[str] = set()
        self.calls: set[str] = set()
        self.checked: set[str] = set()
        self.computed: set[str] = set()
        self.width = 1
        self.aliases: dict[str, str] = {}
        self.expression = ""

    def read(self, expression: str) -> None:
        from formulaic.utils.code import sanitize_variable_names

        self.expression = expression
        try:  # This is the very text that formulaic will evaluate.
            tree = ast.parse(sanitize_variable_names(expression, {}, self.aliases), mode="eval")
        except SyntaxError as error:
            raise self._refusal() from error
        unquoted = set(re.findall(r"\w+", re.sub("`[^`]*`", " ", expression)))
        if twins := [name for alias, name in self.aliases.items() if alias != name and alias in unquoted]:
            raise InputError(f"In {expression}, {twins[0]!r} is too like another name. Rename that column.")
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise InputError(f"In {expression}, write a power with ** in place of ^.")
        self._visit(tree.body)

    def _visit(self, node: ast.AST, *, declared: bool = False) -> None:
        if isinstance(node, ast.Call):
            self._visit_call(node)
        elif isinstance(node, ast.Name):
            if node.id not in _CONTRASTS or node.id in self.columns:
                self.variables.append(_require_column(self.aliases.get(node.id, node.id), self.columns))
                (self.categories if declared else self.computed).add(self.variables[-1])
        elif isinstance(node, ast.Attribute):
            owner = node.value.id if isinstance(node.value, ast.Name) else ""
            if node.attr not in _MEMBERS.get(owner, ()):
                raise self._refusal()
        elif isinstance(node, _SYNTAX):
            if isinstance(node, ast.BinOp):
                constant(node, self.expression)
                if _is_sequence(node.left) or _is_sequence(node.right):  # [0] * 10**10 would fill the memory.
                    raise self._refusal()
            for child in ast.iter_child_nodes(node):
                self._visit(child)
        else:
            raise self._refusal()

    def _visit_call(self, call: ast.Call) -> None:
        name = call.func.id if isinstance(call.func, ast.Name) else None
        if isinstance(call.func, ast.Attribute):
            self._visit(call.func)
        elif name in _FUNCTIONS:
            self.calls.add(str(name))
        elif name == "factor":
            raise InputError(f"In {self.expression}, write C in place of factor.")
        else:
            raise self._refusal()
        self.width *= basis_size(call, self.expression)
        before = len(self.variables)
        for argument in (*call.args, *call.keywords):
            self._visit(argument, declared=name == "C")
        if isinstance(call.func, ast.Attribute) and call.func.attr in _NAN_AWARE:
            self.checked.update(self.variables[before:])

    def _refusal(self) -> InputError:
        return InputError(
            f"The formula's term {self.expression} is not allowed. A term may use columns (odd names in backticks), "
            f"arithmetic, comparisons, NumPy's elementwise functions and {listing(sorted(_FUNCTIONS), 30)}. "
            "Compute anything else as a column first."
        )
