"""The expressions of OpenMM's custom forces, as SymPy's. The text is walked as a syntax tree, and never run."""

import ast
import operator
import re
from collections.abc import Callable, Collection
from typing import Any

import sympy

from openmm_bridge.dynamics.batched.model import UnsupportedError

MOST_NODES = 3000  # with every definition written out
MOST_POWER = 24  # beyond this, a whole exponent is treated like any other number
_TOKEN = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^-+*/^(),\s]+)")
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


class Step(sympy.Function):
    """1 from zero upward, and 0 below."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.S.Zero


class Floor(Step):
    """The whole number at or below."""


class Select(sympy.Function):
    """The second argument where the first is not zero, and else the third."""

    def _eval_derivative(self, symbol: Any) -> Any:
        test, *branches = self.args
        slopes = [branch.diff(symbol) for branch in branches]
        return slopes[0] if slopes[0] == slopes[1] else Select(test, *slopes)


def _sinh(x: Any) -> Any:
    return (sympy.exp(x) - sympy.exp(-x)) / 2


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": lambda x: sympy.sqrt(x),
    "exp": sympy.exp,
    "log": lambda x: sympy.log(x),
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": lambda x: sympy.sin(x) / sympy.cos(x),
    "cot": lambda x: sympy.cos(x) / sympy.sin(x),
    "sec": lambda x: 1 / sympy.cos(x),
    "csc": lambda x: 1 / sympy.sin(x),
    "asin": lambda x: sympy.atan2(x, sympy.sqrt(1 - x**2), evaluate=False),
    "acos": lambda x: sympy.atan2(sympy.sqrt(1 - x**2), x, evaluate=False),
    "atan": lambda x: sympy.atan2(x, 1, evaluate=False),
    "atan2": lambda y, x: sympy.atan2(y, x, evaluate=False),
    "sinh": _sinh,
    "cosh": lambda x: _sinh(x) + sympy.exp(-x),
    "tanh": lambda x: 1 - 2 / (sympy.exp(2 * x) + 1),
    "erf": lambda x: 1 - sympy.erfc(x),
    "erfc": sympy.erfc,
    "min": lambda a, b: Select(Step(a - b), b, a),
    "max": lambda a, b: Select(Step(a - b), a, b),
    "abs": lambda x: Select(Step(x), x, -x),
    "floor": lambda x: Floor(x),
    "ceil": lambda x: -Floor(-x),
    "step": lambda x: Step(x),
    "delta": lambda x: Select(x, 0, 1),
    "select": lambda test, a, b: Select(test, a, b),
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "recip": lambda x: 1 / x,
}


class Parser:
    """Turns the `variables` and every number into symbols, and the `tables` into undefined functions.

    SymPy thus does no arithmetic of its own, which could take any time.
    """

    def __init__(self, variables: Collection[str], tables: Collection[str]) -> None:
        self.numbers: dict[sympy.Symbol, float] = {}
        self._known: dict[str, tuple[Any, int]] = {name: (sympy.Symbol(name), 1) for name in variables}
        self._tables, self._tokens, self._nodes = tables, list[re.Match[str]](), 0

    def parse(self, text: str) -> Any:
        """An expression, which may be followed by definitions of the names that it uses."""
        first, *definitions = text.split(";")
        try:
            for definition in filter(str.strip, reversed(definitions)):
                name, _, value = definition.partition("=")
                self._known[name.strip()] = self._read(value), self._nodes
            return self._read(first)
        except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
            raise UnsupportedError(f"the batched engine cannot read the expression {text[:60]!r}") from None

    def _read(self, text: str) -> Any:
        """Names may be Python's keywords, and numbers begin with zeros, so each is replaced by its place in a list."""
        self._tokens, self._nodes, places = list(_TOKEN.finditer(text)), 0, iter(range(len(text)))
        plain = " ".join(_TOKEN.sub(lambda _: f"t{next(places)}", text).split())
        return self._expression(ast.parse(plain.replace("^", "**"), mode="eval").body)

    def _token(self, node: ast.Name) -> re.Match[str]:
        return self._tokens[int(node.id[1:])]

    def _count(self, nodes: int) -> None:
        self._nodes += nodes
        if self._nodes > MOST_NODES:
            raise UnsupportedError(f"an expression has more than {MOST_NODES} parts")

    def _exponent(self, node: ast.expr) -> Any:
        match node:
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._exponent(operand)
            case ast.Name() if text := self._token(node)["number"]:
                if float(text) <= MOST_POWER and (2 * float(text)).is_integer():
                    return sympy.Rational(round(2 * float(text)), 2)
        return self._expression(node)

    def _expression(self, node: ast.expr) -> Any:
        self._count(1)
        match node:
            case ast.Name() if text := self._token(node)["number"]:
                symbol = sympy.Symbol(f"({float(text)!r})")
                self.numbers[symbol] = float(text)
                return symbol
            case ast.Name():
                value, nodes = self._known[self._token(node)[0]]
                self._count(nodes)
                return value
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._expression(operand)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                before, base = self._nodes, self._expression(left)
                self._count(self._nodes - before)  # so that a tower of powers soon has too many parts
                return base ** self._exponent(right)
            case ast.BinOp(left=left, op=sign, right=right):
                return _ARITHMETIC[type(sign)](self._expression(left), self._expression(right))
            case ast.Call(func=ast.Name() as called, args=arguments):
                name, before = self._token(called)[0], self._nodes
                values = [self._expression(argument) for argument in arguments]
                self._count(self._nodes - before)  # a function may repeat its arguments
                return (sympy.Function(name) if name in self._tables else FUNCTIONS[name])(*values)
        raise ValueError(node)
