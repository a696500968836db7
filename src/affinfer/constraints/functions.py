"""Smooth functions of the coefficients, from parsed text. Only arithmetic and a few named functions can run."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "tanh")},
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: np.log(x / (1 - x)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_STEP = 1e-40
"""f(x + ih) = f(x) + ih·f′(x) to within h², with no subtraction to lose digits in."""


@dataclass(frozen=True)
class Functions:
    labels: Sequence[str]
    trees: Sequence[ast.expr]
    """In these, the term at position 7 is named `t7`."""

    @property
    def involved(self) -> Indices:
        names = {node.id for tree in self.trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
        return np.array(sorted(int(name[1:]) for name in names - set(FUNCTIONS)), dtype=np.intp)

    def __call__(self, theta: Vector) -> tuple[Vector, Matrix]:
        """Return each function's value and gradient, which are not finite where it is not defined."""
        at, gradients = self.involved, np.zeros((len(self.trees), len(theta)))
        nudged = theta[at, None] + 1j * _STEP * np.eye(len(at))
        with np.errstate(all="ignore"):
            values = [_value(tree, dict(zip(at.tolist(), theta[at], strict=True))) for tree in self.trees]
            for row, tree in zip(gradients, self.trees, strict=True):
                row[at] = np.imag(_value(tree, dict(zip(at.tolist(), nudged, strict=True)))) / _STEP
        return np.array(values, dtype=float), gradients


def _value(node: ast.expr, terms: dict[int, Any]) -> Any:
    match node:
        case ast.Constant(value=float(number)):
            return np.float64(number)
        case ast.Name(id=name) if name not in FUNCTIONS:
            return terms[int(name[1:])]
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, terms))
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](_value(left, terms), _value(right, terms))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](_value(argument, terms))
    raise SyntaxError("This is not arithmetic.")
