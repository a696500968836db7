"""Refuse a formula that would take too long to expand or to evaluate, before that work starts."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from affinfer.errors import InputError
from affinfer.inputs.numbers import LARGEST

MOST_PRODUCTS = 100_000
"""The most products that interactions may expand to. formulaic takes several seconds for this many."""
MOST_BASIS = {"df": 1000, "degree": 100}
"""The largest `df` and `degree` of a spline or a polynomial."""

_SIZE_ARGUMENT = {"bs": "df", "cc": "df", "cr": "df", "cs": "df", "poly": "degree"}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}


def require_few_products(source: str, in_dot: list[str]) -> None:
    """Count the products that multiplying out would form, repeats included: (a + b)**40 has three terms, but 2⁴⁰."""
    from formulaic.parser import DefaultFormulaParser

    if not any(symbol in source for symbol in "*^:/"):
        return
    # A long sum nests too deeply for recursion. Here each node comes before its arguments.
    nodes: list[Any] = [DefaultFormulaParser().get_ast(source, context={"__formulaic_variables_available__": in_dot})]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    counts: dict[int, float] = {}
    for node in reversed(nodes):
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        sizes = [counts[id(argument)] for argument in getattr(node, "args", ())]
        count = len(in_dot) if symbol == "." else sizes[0] if symbol == "-" else sum(sizes) or 1
        if symbol in ("*", ":", "**", "^"):
            count = math.prod(sizes) + (count if symbol == "*" else 0)
            if symbol in ("**", "^") and str(node.args[1]).isdigit():
                power = int(str(node.args[1]))
                count = max(sizes[0] ** min(power, 20), power)
            if count > MOST_PRODUCTS:
                raise InputError(
                    f"The formula's interactions multiply out to more than {MOST_PRODUCTS:,} products. "
                    "Use a lower power or fewer terms, or compute the columns first."
                )
        counts[id(node)] = count


def basis_size(call: ast.Call, expression: str) -> int:
    """Return about how many columns a call gives."""
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    if name not in _SIZE_ARGUMENT:
        return 1
    by_position = ("df", "knots", "degree") if name == "bs" else (_SIZE_ARGUMENT[name],)
    given = dict(zip(by_position, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
    sizes = {key: constant(given[key], expression) or 1 for key in MOST_BASIS if key in given}
    for key, size in sizes.items():
        if size > MOST_BASIS[key]:
            raise InputError(f"In {expression}, {key} may be {MOST_BASIS[key]:,} at most. Lower it.")
    return int(max([1, *sizes.values()]))


def constant(node: ast.AST, expression: str) -> float | None:
    """Return the value of arithmetic on numbers alone, in floats. Python's own integers would grow without limit."""
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return float(min(number, 1e300))
        case ast.UnaryOp(op=sign, operand=operand):
            value = constant(operand, expression)
            return value and (-value if isinstance(sign, ast.USub) else value)
        case ast.Call(func=ast.Name(id="I"), args=[inner]):
            return constant(inner, expression)
        case ast.BinOp(left=first, op=operation, right=second):
            left, right = constant(first, expression), constant(second, expression)
            if left is None or right is None:
                return None
            try:
                if abs(result := _ARITHMETIC.get(type(operation), max)(left, right)) < LARGEST:
                    return result
            except (ArithmeticError, ValueError):
                pass
            raise InputError(f"In {expression}, {ast.unparse(node)} is not a number below {LARGEST:g}. Correct it.")
    return None
