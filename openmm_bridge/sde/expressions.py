"""Arithmetic from a job file as torch functions. The text is walked as a syntax tree, and never run as Python."""

import ast
import keyword
import math
import operator
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from openmm_bridge.errors import InputError

OPERATORS: dict[type, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _sum(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)


UNARY = ("abs", "atan", "cos", "cosh", "exp", "log", "sin", "sinh", "sqrt", "tan", "tanh")
FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int]] = {name: (getattr(torch, name), 1) for name in UNARY}
FUNCTIONS |= {"sum": (_sum, 1), "min": (torch.minimum, 2), "max": (torch.maximum, 2)}
COORDINATE = re.compile(r"x([0-9]+)")


@dataclass(frozen=True)
class Call:
    function: Callable[..., Tensor]
    arguments: tuple["Node", ...]


Node = Call | Tensor | str | int  # a call, a constant, a name or the index of a coordinate


def _evaluate(node: Node, values: dict[str | int, Tensor], definitions: Mapping[str, Node]) -> Tensor:
    if isinstance(node, Call):
        return node.function(*[_evaluate(argument, values, definitions) for argument in node.arguments])
    if isinstance(node, Tensor):
        return node
    if node not in values:
        found = values["x"][:, node : node + 1] if isinstance(node, int) else definitions[node]
        values[node] = _evaluate(found, values, definitions)
    return values[node]


@dataclass(frozen=True)
class Formula:
    """A coefficient of an SDE: one expression, a vector of them or a matrix of them."""

    name: str
    entries: tuple[Node, ...]
    shape: tuple[int, ...]
    definitions: Mapping[str, Node]

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        values: dict[str | int, Tensor] = {"t": t, "x": x}
        entries = [_evaluate(entry, values, self.definitions) for entry in self.entries]
        for entry in entries:
            if entry.shape[-1:] not in ((), (1,), (1,) if self.shape else x.shape[1:]):
                wanted = "one number" if self.shape else f"1 or {x.shape[1]} numbers"
                raise InputError(f"An expression of the {self.name} gives {entry.shape[-1]} numbers, not {wanted}.")
        if not self.shape:
            return entries[0].expand_as(x)
        return torch.cat([entry.expand_as(t) for entry in entries], dim=1).reshape(len(x), *self.shape)


class Vocabulary:
    """The names that expressions may use. A parameter is a number, a list of numbers or an expression itself."""

    def __init__(self, dimension: int, parameters: Mapping[str, Any]) -> None:
        self.dimension = dimension
        self.names: dict[str, Node] = {"t": "t", "x": "x", "pi": torch.tensor(math.pi, dtype=torch.float64)}
        self.definitions: dict[str, Node] = {}
        for name, value in parameters.items():
            taken = name in self.names or name in FUNCTIONS or COORDINATE.fullmatch(name) or keyword.iskeyword(name)
            if taken or not name.isidentifier():
                raise InputError(f"{name!r} cannot name a parameter: it is reserved, or not a plain name.")
            node = self._parse(value, f"parameter {name}")
            self.definitions[name], self.names[name] = node, node if isinstance(node, Tensor) else name

    def formula(self, name: str, value: Any) -> Formula:
        d, shape, entries = self.dimension, (), [value]
        if isinstance(value, list):
            matrix = any(isinstance(row, list) for row in value)
            if len(value) != d or (matrix and any(not isinstance(row, list) or len(row) != d for row in value)):
                raise InputError(f"The {name} needs {d} entries{' in each of as many rows' * matrix}, like start.")
            shape, entries = ((d, d), [entry for row in value for entry in row]) if matrix else ((d,), value)  # type: ignore[assignment]
        return Formula(name, tuple(self._parse(entry, f"the {name}") for entry in entries), shape, self.definitions)

    def _parse(self, value: Any, place: str) -> Node:
        if not isinstance(value, str):
            numbers = value if isinstance(value, list) and value else [value]
            if not all(type(number) in (int, float) and abs(number) <= sys.float_info.max for number in numbers):
                raise InputError(f"In {place}, {value!r} is neither finite numbers nor an expression.")
            return torch.tensor(value, dtype=torch.float64)
        try:
            return self._node(ast.parse(" ".join(value.replace("^", "**").split()), mode="eval").body)
        except InputError as error:
            raise InputError(f"In {place}, {error}") from None
        except (SyntaxError, ValueError, RuntimeError, MemoryError, OverflowError) as error:
            raise InputError(f"In {place}, {value[:80]!r} cannot be read: {getattr(error, 'msg', error)}.") from None

    def _node(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return torch.tensor(float(number), dtype=torch.float64)
            case ast.Name(id=name):
                if (found := COORDINATE.fullmatch(name)) and 1 <= int(found[1]) <= self.dimension:
                    return int(found[1]) - 1
                if name not in self.names:
                    known = ", ".join([f"x1 to x{self.dimension}" if self.dimension > 1 else "x1", *self.names])
                    raise InputError(f"the name {name} is unknown. Known names: {known}.")
                return self.names[name]
            case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int() as power)) if 0 < power < 100:
                return self._call(partial(torch.pow, exponent=power), [base])  # far quicker than a tensor exponent
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return self._call(OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
                return self._call(OPERATORS[type(sign)], [operand])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
                function, count = FUNCTIONS[name]
                if len(arguments) != count:
                    raise InputError(f"{name} takes {count} argument{'s' * (count > 1)}.")
                return self._call(function, arguments)
        raise InputError(f"{ast.unparse(tree)!r} is not allowed. Use + - * / ^ and {', '.join(FUNCTIONS)}.")

    def _call(self, function: Callable[..., Tensor], trees: list[ast.expr]) -> Node:
        arguments = tuple(self._node(tree) for tree in trees)
        constant = all(isinstance(argument, Tensor) for argument in arguments)
        return function(*arguments) if constant else Call(function, arguments)
