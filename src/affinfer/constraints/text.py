"""Expressions, equations and inequalities in the names of terms. Python's `ast` reads them; nothing is evaluated."""

import ast
import re
import warnings
from collections.abc import Sequence
from itertools import groupby, pairwise, permutations

import numpy as np

from affinfer.arrays import Matrix, Vector
from affinfer.constraints.functions import FUNCTIONS, Functions
from affinfer.errors import InputError, listing, suggestion

_TOKEN = re.compile(r"`([^`]*)`|((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|([^\W\d][\w.]*)|(\s+)|(.)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_TYPED = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": "*"})
_TERM = rf"(?:{_NUMBER.pattern}\s*\*\s*)?(?:[^\W\d]|`)"
_MARGIN = re.compile(rf"[±∓]|\+\s*/\s*[-−]|(?:\+[-−]|-\+)(?!{_TERM})|(?<=\d\s)\+\s+-\s")
"""49 +- 5, which Python reads as 44. A program may write `a+-2*b`, so there a term must not follow."""
_RANGE = re.compile(r"(\d+\.?\d*)[-–](\d+\.?\d*)")
_RELATION = re.compile(r"(>=?|=>|[≥⩾≧])|(<=?|=<|[≤⩽≦])")
_RELATIONS = ("=", ">=", "<=")
_FACTOR = re.compile(r"(?:\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\]|[^:])+")
_MOST_REORDERED = 4
"""The factors of an interaction of up to so many may be typed in any order."""
_CONSTANT = -1

Form = dict[int, float]
"""A linear form: the multiplier of each term's position, and of `_CONSTANT`."""


class Reader:
    """Reads text over a model's terms."""

    def __init__(self, terms: Sequence[str]) -> None:
        self.terms = terms
        self.positions = {name: position for position, name in enumerate(terms)}
        self._odd = sorted((name for name in terms if _is_odd(name)), key=len, reverse=True)
        self._read: dict[str, list[list[tuple[str, str, Form]]]] = {}

    def equations(self, text: str) -> tuple[Matrix, Vector, list[str]]:
        """Return A, c and a label for each equation. Commas, semicolons and new lines separate statements."""
        return self._relations(text, {"=": 1})

    def inequalities(self, text: str) -> tuple[Matrix, Vector, list[str]]:
        """Return the same for the inequalities, each as Aθ ≥ c."""
        return self._relations(text, {">=": 1, "<=": -1})

    def _relations(self, text: str, signs: dict[str, int]) -> tuple[Matrix, Vector, list[str]]:
        forms, labels = [], []
        for sides in self._statements(text):
            if len(sides) < 2:
                raise InputError(f"The constraint {text!r} needs an equals sign, >= or <=, as in '{sides[0][0]} = 0'.")
            for (left, relation, left_form), (right, _, right_form) in pairwise(sides):
                if relation in signs:
                    forms.append(_sum({}, _sum(left_form, right_form, -1), signs[relation]))
                    labels.append(f"{left} {relation} {right}")
        rows = self._dense(forms, text)
        return rows[:, :-1], 0.0 - rows[:, -1], labels

    def functions(self, text: str) -> Functions:
        """Return smooth expressions, such as `-b / (2*c)` or `exp(a)`."""
        tokens, labels, trees = self._tokens(text, smooth=True), [], []
        for ends, group in groupby(tokens, lambda token: token[2] in (",", ";", "\n")):
            own = list(group)
            labels += [] if ends else [text[own[0][0] : own[-1][1]]]
            trees += [] if ends else [" ".join(code for *_, code in own).replace("* *", "**")]
        try:
            with warnings.catch_warnings(action="ignore"):
                functions = Functions(labels, [ast.parse(code, mode="eval").body for code in trees])
            if functions(np.ones(len(self.terms)))[0].size:
                return functions
        except (SyntaxError, RecursionError, MemoryError):
            pass
        raise InputError(
            f"Cannot read {text!r}. Use terms, numbers, + - * / ** and brackets, as in '-b / (2*c)', and the "
            f"functions {listing(FUNCTIONS, 20)}."
        )

    def loadings(self, text: str) -> tuple[Matrix, Vector, list[str]]:
        """Return a row, a constant and a label for each expression, such as `a + b - 1`."""
        statements = self._statements(text)
        if any(len(sides) > 1 for sides in statements):
            raise InputError(
                f"{text!r} must be a sum of terms with no equals sign or inequality, such as 'a - b' or 'a + b - 1'."
            )
        rows = self._dense([sides[0][2] for sides in statements], text)
        return rows[:, :-1], rows[:, -1], [sides[0][0] for sides in statements]

    def _dense(self, forms: Sequence[Form], text: str) -> Matrix:
        rows = np.zeros((len(forms), len(self.terms) + 1))
        for row, form in zip(rows, forms, strict=True):
            row[list(form)] = list(form.values())
        if not np.all(np.abs(rows) < 1e140):
            raise InputError(f"A number in {text!r} is too large.")
        return rows

    def _statements(self, text: str) -> list[list[tuple[str, str, Form]]]:
        """Split the text into statements and those into sides: each as typed, the sign after it, and its form."""
        if text in self._read:
            return self._read[text]
        statements: list[list[tuple[str, str, Form]]] = [[]]
        start, code = 0, []
        for begin, end, token in [*self._tokens(text), (len(text), len(text), ";")]:
            if token not in (*_RELATIONS, ",", ";", "\n"):
                code.append(token)
                continue
            if code:
                side = text[start:begin].strip()
                if (ends := _RANGE.fullmatch(side)) and float(ends[1]) < float(ends[2]):
                    raise _inexact(text)
                statements[-1].append((side, token, self._form(code, text)))
            elif token == "=" and text[begin - 1 : begin] == "=" and statements[-1]:
                pass  # Python's ==
            elif token in _RELATIONS or statements[-1]:
                raise InputError(f"In {text!r}, an equals sign or an inequality has nothing on one side.")
            if token not in _RELATIONS and statements[-1]:
                statements.append([])
            start, code = end, []
        if not statements[0]:
            raise InputError(f"{text!r} is empty. Write a sum of terms, such as 'a + b = 1'.")
        return self._read.setdefault(text, statements[:-1])

    def _tokens(self, text: str, *, smooth: bool = False) -> list[tuple[int, int, str]]:
        """Return each token's span and its Python, in which the term at position 7 is `t7`."""
        squeezed = "".join(text.split())
        if ":" in text and len(self.positions) == len(self.terms):
            self._add_reorderings()
        odd = {name: _spelling(name) for name in self._odd if "".join(name.split()) in squeezed}
        tokens, at = [], 0
        while match := _TOKEN.match(text, at):
            quoted, number, name, space, symbol = match.groups()
            end = match.end()
            # Names such as C(g)[T.b] may be typed as they are printed, without backticks.
            for whole, spelling in odd.items():
                if quoted is None and (typed := spelling.match(text, at)):
                    name, end = whole, typed.end()
                    break
                if quoted is not None and quoted not in self.positions and spelling.fullmatch(quoted):
                    quoted = whole
            function = (name or "").removeprefix("np.")
            if smooth and function in FUNCTIONS and text[end:].lstrip().startswith("("):
                tokens.append((at, end, function))
            elif smooth and symbol == "^" and name is None:
                tokens.append((at, end, "**"))
            elif quoted is not None or name is not None:
                tokens.append((at, end, f"t{self._position(name if quoted is None else quoted, text)}"))
            elif number is not None:
                if re.match(r",\d", text[end : end + 2]):
                    raise InputError(f"In {text!r}, write numbers with a decimal point and no commas.")
                tokens.append((at, end, repr(min(float(number), 1e300))))
            elif relation := _RELATION.match(text, at):
                tokens.append((at, end := relation.end(), ">=" if relation[1] else "<="))
            elif _MARGIN.match(text, at):
                raise _inexact(text)
            elif space is None or "\n" in space:
                tokens.append((at, end, "\n" if space else _symbol(symbol, text)))
            at = end
        return tokens

    def _add_reorderings(self) -> None:
        """Let `b:a` stand for the term `a:b`, unless another term has that name."""
        for position, term in enumerate(self.terms):
            factors = _FACTOR.findall(term) if ":" in term else []
            if 1 < len(factors) <= _MOST_REORDERED and ":".join(factors) == term:
                for order in permutations(factors):
                    self.positions.setdefault(":".join(order), position)
        self._odd = sorted((name for name in self.positions if _is_odd(name)), key=len, reverse=True)

    def _position(self, name: str, text: str) -> int:
        if name not in self.positions:
            raise InputError(f"In {text!r}, {name!r} is not a term of the model. {suggestion(name, self.terms)}")
        return self.positions[name]

    def _form(self, code: Sequence[str], text: str) -> Form:
        """Parse one summand at a time, so that a sum of thousands of terms does not nest thousands deep."""
        total: Form = {}
        start = depth = 0
        for at, token in enumerate([*code, "+"]):
            depth += (token == "(") - (token == ")")
            if at == len(code) or (token in "+-" and not depth and at > start and code[at - 1] not in "+-*/"):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        tree = ast.parse(" ".join(code[start:at]), mode="eval")
                    _sum(total, _linear(tree.body, text), 1, in_place=True)
                except (SyntaxError, RecursionError, MemoryError) as error:
                    raise _unreadable(text) from error
                start = at
        return total


def _is_odd(name: str) -> bool:
    """Whether a name, such as `C(g)[T.b]`, is no plain identifier and yet cannot be mistaken for arithmetic."""
    outside_brackets = re.sub(r"\(.*\)|\[.*\]", "", name)
    plain = re.fullmatch(r"[^\W\d][\w.]*", name) or _NUMBER.fullmatch(name)
    return bool(outside_brackets.strip()) and not plain and not re.search(r"[-+*/=,;`]", outside_brackets)


def _spelling(name: str) -> re.Pattern[str]:
    """Match a name with any spacing inside its calls, since a formula turns I(x**2) into I(x ** 2)."""
    parts = re.findall(r"\w+|\S", name) if "(" in name else [name]
    return re.compile(r"\s*".join(map(re.escape, parts)) + r"(?![\w.])")


def _symbol(symbol: str, text: str) -> str:
    symbol = symbol.translate(_TYPED)
    if symbol in "!≠":
        raise InputError(f"{text!r} says what a value is not, which cannot be imposed. Use =, >= or <=.")
    if symbol not in "+-*/()=,;":
        raise _unreadable(text)
    return symbol


def _inexact(text: str) -> InputError:
    return InputError(
        f"{text!r} seems to give a margin of error or a range, but text states only exact values. Give an estimate "
        "with its error as Constraints(A, c, covariance=...), or in a constraints file. To subtract, write 'a - 5'."
    )


def _unreadable(text: str) -> InputError:
    return InputError(
        f"Cannot read {text!r}. Use terms, numbers, + - * / and brackets, as in '2*a - b/2 = 1', "
        "with odd names in backticks."
    )


def _linear(node: ast.expr, text: str) -> Form:
    match node:
        case ast.Constant(value=float(number)):
            return {_CONSTANT: number}
        case ast.Name(id=name):
            return {int(name[1:]): 1.0}
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
            return _sum({}, _linear(operand, text), -1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=first, op=operator, right=second):
            left, right = _linear(first, text), _linear(second, text)
            match operator:
                case ast.Add() | ast.Sub():
                    return _sum(left, right, -1 if isinstance(operator, ast.Sub) else 1)
                case ast.Mult() if [_CONSTANT] in (list(left), list(right)):
                    factor, form = (left, right) if list(left) == [_CONSTANT] else (right, left)
                    return _sum({}, form, factor[_CONSTANT])
                case ast.Div() if list(right) == [_CONSTANT]:
                    if not right[_CONSTANT]:
                        raise InputError(f"{text!r} divides by zero.")
                    return {position: value / right[_CONSTANT] for position, value in left.items()}
            raise InputError(f"{text!r} is not linear. A term may be multiplied or divided only by a number.")
    raise _unreadable(text)


def _sum(left: Form, right: Form, factor: float, *, in_place: bool = False) -> Form:
    total = left if in_place else dict(left)
    for position, value in right.items():
        before = total.get(position, 0.0)
        after = before + factor * value
        # 0.1*a + 0.2*a - 0.3*a says nothing about a.
        total[position] = 0.0 if abs(after) < 1e-15 * abs(before) else after
    return total
