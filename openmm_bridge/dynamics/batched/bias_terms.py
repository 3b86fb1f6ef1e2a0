"""The bias of a block of replicas, and its derivatives. dynamics/bias.py gives the equations."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, measure, subtract_gradients
from openmm_bridge.dynamics.batched.lanes import (
    WIDTH,
    Lanes,
    Rows,
    Vectors,
    absolute,
    copysign,
    dot,
    floor,
    join,
    lanes,
    maximum,
    minimum,
    numbers,
    rsqrt,
    vectors,
)
from openmm_bridge.dynamics.batched.maths import circle, exp2, log
from openmm_bridge.dynamics.bias import BINS, HIDDEN, LOGIT_UNIT, BiasTables, LogitTables

_LOG2E = math.log2(math.e)
_LAST_POSITION = BINS - 1e-3


@register_jitable
def bias_rows(bias: BiasTables) -> int:
    """Enough rows of workspace for any kernel that evaluates this bias."""
    columns = len(bias.logit.features) + 1
    return GRADIENT_ROWS * (len(bias.internals) + 1) + 6 * columns + HIDDEN + 4 * len(bias.axes) + 2 * WIDTH


@inlined
def _feature(feature: Any, value: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """cos θ, sin θ and dθ/dξ."""
    u = (value - feature.centre) * feature.rate
    if feature.periodic:
        cos, sin = circle(u)
        return cos, sin, lanes(feature.rate)
    cos = rsqrt(1.0 + u * u)
    return cos, u * cos, cos * cos * feature.rate


@routine
def evaluate_logit(logit: LogitTables, values: Rows, slopes: Rows, work: Rows, with_slopes: bool) -> Lanes:
    """Return z, and if asked set `slopes` to ∂z/∂ξ."""
    count = len(logit.features)
    cosines, sines, hidden = work, work + count, work + 2 * count
    z = lanes(logit.offset)
    if not len(logit.weights):
        for column in range(count):
            slopes[column] = lanes(0.0)
        return z
    for unit in range(HIDDEN):
        hidden[unit] = lanes(logit.thresholds[unit])
    for column in range(count):
        feature = logit.features[column]
        cos, sin, slopes[column] = _feature(feature, values[column])
        cosines[column], sines[column] = cos, sin
        z += cos * feature.cos + sin * feature.sin
        for unit in range(HIDDEN):
            hidden[unit] = hidden[unit] + cos * logit.weights[column, 0, unit] + sin * logit.weights[column, 1, unit]
    for unit in range(HIDDEN):
        signal = hidden[unit]
        square = signal * signal + 1.0
        inverse = rsqrt(square)
        z += (signal + square * inverse) * (0.5 * logit.output[unit])
        hidden[unit] = (1.0 + signal * inverse) * (0.5 * logit.output[unit])  # from here on, ∂z/∂signal
    for column in range(count if with_slopes else 0):
        by_cos, by_sin = lanes(logit.features[column].cos), lanes(logit.features[column].sin)
        for triple in range(HIDDEN // 3):
            by_cos += dot(vectors(hidden)[triple], _three(logit.weights, column, 0, 3 * triple))
            by_sin += dot(vectors(hidden)[triple], _three(logit.weights, column, 1, 3 * triple))
        slopes[column] *= by_sin * cosines[column] - by_cos * sines[column]
    return z


@inlined
def _three(weights: Array, column: int, feature: int, unit: int) -> Any:
    return join(weights[column, feature, unit], weights[column, feature, unit + 1], weights[column, feature, unit + 2])


@routine
def locate(axes: Array, values: Rows, z: Lanes, positions: Rows, stretches: Rows) -> None:
    """Set the position on each axis, in bins, and its derivative. The last axis is the logit's."""
    for index, axis in enumerate(axes):
        if index < len(axes) - 1:
            value, stretch = values[axis.column], lanes(axis.rate)
        else:
            u = z * (1 / LOGIT_UNIT)
            inverse = rsqrt(1.0 + u * u)
            value = copysign(log(absolute(u) + (1.0 + u * u) * inverse), u)
            stretch = inverse * (axis.rate / LOGIT_UNIT)
        position = (value - axis.low) * axis.rate
        if axis.periodic:
            position -= floor(position * (1 / BINS)) * BINS
        # Beyond its ends a spline is flat. In this order a NaN gives a position inside the table.
        positions[index] = maximum(minimum(position, _LAST_POSITION), 0.0)
        stretches[index] = stretch


@inlined
def _spline_at(splines: Array, axis: int, levels: Rows, positions: Rows, coefficients: Rows) -> tuple[Lanes, Lanes]:
    """An axis's spline and its slope. `coefficients` is three rows of workspace."""
    for lane in range(WIDTH):
        level, cell = np.uint32(numbers(levels)[lane]), np.uint32(numbers(positions + axis)[lane])
        for power in range(3):
            numbers(coefficients + power)[lane] = splines[level, axis, cell, power]
    across = positions[axis] - floor(positions[axis])
    value = coefficients[0] + (coefficients[1] + coefficients[2] * across) * across
    return value, coefficients[1] + 2.0 * coefficients[2] * across


@routine
def evaluate_mixture(bias: BiasTables, levels: Rows, positions: Rows, slopes: Rows, work: Rows) -> Lanes:
    """Return the bias in kT, and set `slopes` to its derivative by each position. `levels` is one row."""
    axes, logs = bias.splines.shape[1], work + 3
    largest = lanes(-math.inf)
    for axis in range(axes):
        logs[axis], slopes[axis] = _spline_at(bias.splines, axis, levels, positions, work)
        largest = maximum(largest, logs[axis])
    total = lanes(0.0)
    for axis in range(axes):
        share = exp2((logs[axis] - largest) * _LOG2E)
        total += share
        slopes[axis] *= share
    for axis in range(axes):
        slopes[axis] *= -1.0 / total
    result = -(largest + log(total))
    for axis in range(bias.tilts.shape[1]):
        tilt, slope = _spline_at(bias.tilts, axis, levels, positions, work)
        result -= tilt
        slopes[axis] -= slope
    return result


@routine
def differentiate(bias: BiasTables, levels: Rows, values: Rows, slopes: Rows, work: Rows) -> None:
    """Set `slopes` to ∂bias/∂ξ, in kT."""
    axes = len(bias.axes)
    positions, stretches, by_position = work, work + axes, work + 2 * axes
    z = evaluate_logit(bias.logit, values, slopes, work, axes > 0)
    locate(bias.axes, values, z, positions, stretches)
    evaluate_mixture(bias, levels, positions, by_position, work + 3 * axes)
    by_logit = by_position[axes - 1] * stretches[axes - 1]
    for column in range(len(bias.logit.features)):
        slopes[column] *= by_logit
    for axis in range(axes - 1):
        slopes[bias.axes[axis].column] += by_position[axis] * stretches[axis]


@routine
def add_bias_force(bias: BiasTables, kt: float, levels: Rows, x: Vectors, force: Vectors, work: Rows) -> None:
    """Add the force of a bias whose variables are all internal coordinates."""
    count = len(bias.logit.features)
    values, slopes, gradients = work, work + count, work + 2 * count
    measure(bias.internals, bias.box, x, values, gradients)
    differentiate(bias, levels, values, slopes, gradients + GRADIENT_ROWS * len(bias.internals))
    subtract_gradients(bias.internals, gradients, slopes, kt, force)
