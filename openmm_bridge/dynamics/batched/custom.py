"""Custom bonds, angles, torsions and pairs, whose energy is a program in one coordinate.

An instruction runs over several terms at once, so choosing it costs little. One kernel thus serves every expression.
"""

import math
from typing import Any

import numpy as np

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, measure, subtract_gradients
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    Rows,
    Vectors,
    absolute,
    copysign,
    dot,
    floor,
    join,
    lanes,
    minimum,
    rsqrt,
    sqrt,
    where,
)
from openmm_bridge.dynamics.batched.maths import arc, circle, erfc, exp2, log
from openmm_bridge.dynamics.batched.model import CHUNK, Custom, Operation

_LOG2E = math.log2(math.e)


def custom_rows(custom: Custom) -> int:
    """The rows of workspace that `add_custom` needs."""
    return CHUNK * (GRADIENT_ROWS + 1 + int(custom.instructions["target"].max(initial=0)))


@inlined
def _function(operation: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if operation == Operation.INVERT:
        return 1.0 / a
    if operation == Operation.ROOT:
        return sqrt(a)
    if operation == Operation.EXP:
        return exp2(minimum(126.0, a * _LOG2E))
    if operation == Operation.LOG:
        return log(a)
    if operation in (Operation.COS, Operation.SIN):
        cos, sin = circle(a)
        return cos if operation == Operation.COS else sin
    if operation == Operation.ATAN2:
        scale = rsqrt(dot(join(a, b, 1e-15), join(a, b, 1e-15)))
        return copysign(arc(b * scale, absolute(a) * scale), a)
    if operation == Operation.ERFC:
        return erfc(a)
    if operation == Operation.FLOOR:
        return floor(a)
    if operation == Operation.STEP:
        return where(a < 0.0, 0.0, 1.0)
    return where(absolute(a) > 0.0, b, c)


@inlined
def _execute(instruction: Any, registers: Rows, constants: Any, start: int, stride: int, terms: int) -> None:
    """The terms' constants begin at `start`, and lie `stride` apart."""
    operation, target = np.intp(instruction.operation), registers + CHUNK * instruction.target
    a, b = registers + CHUNK * instruction.first, registers + CHUNK * instruction.second
    if operation == Operation.LOAD:
        for term in range(terms):
            target[term] = lanes(constants[start + term * stride + np.intp(instruction.first)])
    elif operation == Operation.ADD:
        for term in range(terms):
            target[term] = a[term] + b[term]
    elif operation == Operation.MULTIPLY:
        for term in range(terms):
            target[term] = a[term] * b[term]
    else:
        for term in range(terms):
            target[term] = _function(operation, a[term], b[term], registers[CHUNK * instruction.third + term])


@routine
def add_custom(custom: Custom, x: Vectors, force: Vectors, work: Rows) -> Lanes:
    """Add the custom forces to `force`, and return their energy."""
    gradients, registers, energy = work, work + CHUNK * GRADIENT_ROWS, lanes(0.0)
    for group in custom.groups:
        stride, box = np.intp(group.constants), custom.box[: np.intp(group.box_vectors)]
        for first in range(0, np.intp(group.terms), CHUNK):
            terms, place = min(CHUNK, int(np.intp(group.terms) - first)), np.intp(group.first_term) + first
            internals, start = custom.internals[place : place + terms], np.intp(group.first_constant) + first * stride
            measure(internals, box, x, registers, gradients)
            for index in range(group.start, group.stop):
                _execute(custom.instructions[index], registers, custom.constants, start, stride, terms)
            subtract_gradients(internals, gradients, registers + CHUNK * group.slope, np.float32(1), force)
            for term in range(terms):
                energy += registers[CHUNK * group.energy + term]
    return energy
