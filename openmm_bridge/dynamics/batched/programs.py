"""An expression and its derivative as a program for custom.py. What depends on no position is worked out beforehand."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy
from scipy.special import erfc
from sympy.core.function import AppliedUndef

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.expressions import Floor, Select, Step
from openmm_bridge.dynamics.batched.model import Operation, UnsupportedError

Value = int | Array  # a register, or a number for each term
COORDINATE = 0  # the register that holds the distance or the angle

_BEFOREHAND: dict[Operation, Callable[..., Array]] = {
    Operation.ADD: np.add,
    Operation.MULTIPLY: np.multiply,
    Operation.INVERT: np.reciprocal,
    Operation.ROOT: np.sqrt,
    Operation.EXP: np.exp,
    Operation.LOG: np.log,
    Operation.COS: np.cos,
    Operation.SIN: np.sin,
    Operation.ATAN2: np.arctan2,
    Operation.ERFC: erfc,
    Operation.FLOOR: np.floor,
    Operation.STEP: lambda x: 1.0 * (x >= 0),
    Operation.SELECT: np.where,
}
_OF_FUNCTION = {
    sympy.exp: Operation.EXP,
    sympy.log: Operation.LOG,
    sympy.cos: Operation.COS,
    sympy.sin: Operation.SIN,
    sympy.atan2: Operation.ATAN2,
    sympy.erfc: Operation.ERFC,
    Floor: Operation.FLOOR,
    Step: Operation.STEP,
    Select: Operation.SELECT,
}


class Program:
    """Instructions (operation, target, operands) on registers. A LOAD's operand is an index into `constants`."""

    def __init__(self, known: Mapping[Any, Value], tables: Mapping[str, Callable[..., Array]]) -> None:
        self.instructions: list[tuple[int, ...]] = []
        self.constants: list[Array] = []
        self._known, self._tables = dict(known), tables
        self._targets: dict[tuple[int, ...], int] = {}

    def _emit(self, operation: Operation, *operands: int) -> int:
        key = (int(operation), *(*operands, 0, 0)[:3])
        if key not in self._targets:
            self._targets[key] = len(self.instructions) + 1
            self.instructions.append((key[0], self._targets[key], *key[1:]))
        return self._targets[key]

    def register(self, value: Value) -> int:
        if isinstance(value, int):
            return value
        index = next((n for n, other in enumerate(self.constants) if np.array_equal(other, value)), len(self.constants))
        self.constants[index : index + 1] = [value]
        return self._emit(Operation.LOAD, index)

    def _apply(self, operation: Operation, *values: Value) -> Value:
        if any(isinstance(value, int) for value in values):
            return self._emit(operation, *map(self.register, values))
        with np.errstate(all="ignore"):
            return np.asarray(_BEFOREHAND[operation](*values))

    def _whole_power(self, base: Value, power: int) -> Value:
        if power < 0:
            return self._whole_power(self._apply(Operation.INVERT, base), -power)
        if power < 2:
            return base if power else np.array(1.0)
        root = self._whole_power(base, power // 2)
        square = self._apply(Operation.MULTIPLY, root, root)
        return self._apply(Operation.MULTIPLY, square, base) if power % 2 else square

    def _power(self, base: Value, exponent: Value) -> Value:
        if not isinstance(exponent, int):
            if not isinstance(base, int):
                with np.errstate(all="ignore"):
                    return np.asarray(base**exponent)
            first = float(exponent.flat[0])
            if (exponent == first).all() and (2 * first).is_integer() and abs(first) < 1000:
                if first.is_integer():
                    return self._whole_power(base, round(first))
                return self._whole_power(self._apply(Operation.ROOT, base), round(2 * first))
            if base != COORDINATE and (exponent == exponent.round()).all():  # its base may be negative
                raise UnsupportedError("an expression has a whole exponent that differs from term to term")
        return self._apply(Operation.EXP, self._apply(Operation.MULTIPLY, exponent, self._apply(Operation.LOG, base)))

    def _work_out(self, expression: Any) -> Value:
        if expression.is_Atom and expression.is_real and expression.is_number:
            return np.array(float(expression))
        values = [self.value(argument) for argument in expression.args]
        if expression.is_Add or expression.is_Mul:
            operation = Operation.ADD if expression.is_Add else Operation.MULTIPLY
            constants_first = sorted(values, key=lambda value: isinstance(value, int))
            return reduce(lambda total, value: self._apply(operation, total, value), constants_first)
        if expression.is_Pow:
            return self._power(*values)
        if expression.func in _OF_FUNCTION:
            return self._apply(_OF_FUNCTION[expression.func], *values)
        if isinstance(expression, AppliedUndef) and not any(isinstance(value, int) for value in values):
            return np.asarray(self._tables[expression.name](*values))
        raise UnsupportedError(f"the batched engine cannot work out {str(expression)[:60]}")

    def value(self, expression: Any) -> Value:
        """Add the instructions that a SymPy expression needs."""
        if expression not in self._known:
            self._known[expression] = self._work_out(expression)
        return self._known[expression]
