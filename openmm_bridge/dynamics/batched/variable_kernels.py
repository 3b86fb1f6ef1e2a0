"""Variables and the bias of any number of frames, for callers in Python. These serve both engines."""

from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.bias_terms import (
    bias_rows,
    differentiate,
    evaluate_logit,
    evaluate_mixture,
    locate,
)
from openmm_bridge.dynamics.batched.blocks import aligned_rows, load, padded, store
from openmm_bridge.dynamics.batched.compiling import kernel, unknown_false
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, measure
from openmm_bridge.dynamics.batched.lanes import WIDTH, lanes, numbers, rows_of, vectors
from openmm_bridge.dynamics.bias import BiasTables

_NO_GRADIENTS = np.empty((0, 0, 0, 0), np.float32)


class BiasValues(NamedTuple):
    logit: Array  # (frame,)
    positions: Array  # (frame, axis), in bins
    biases: Array  # (frame, level), in kT


@kernel
def _measure_blocks(space: Array, internals: Array, box: Array, x: Array, values: Array, gradients: Array) -> None:
    positions = rows_of(space)
    columns = positions + 3 * x.shape[1]
    sparse = columns + values.shape[1]
    for block in range((len(x) + WIDTH - 1) // WIDTH):
        load(x, block, positions)
        measure(internals, box, vectors(positions), columns, sparse)
        store(columns, block, values)
        for frame in range(WIDTH * block, min(WIDTH * (block + 1), len(gradients))):
            for index, row in enumerate(internals):
                atoms = row.first, row.second, row.third, row.fourth
                for corner in range(np.intp(row.size)):
                    for axis in range(3):
                        source = numbers(sparse + (GRADIENT_ROWS * index + 3 * corner + axis))
                        gradients[frame, row.column, atoms[corner], axis] += row.weight * source[frame % WIDTH]


def measure_frames(internals: Array, box: Array, x: Array, columns: int, gradients: Array | None) -> Array:
    """Values shaped (frame, column) of float32 frames x. Columns that `internals` lacks are left to the caller."""
    values = np.empty((len(x), columns), np.float32)
    space = aligned_rows(3 * x.shape[1] + columns + GRADIENT_ROWS * len(internals))
    _measure_blocks(space, internals, box, x, values, _NO_GRADIENTS if gradients is None else gradients)
    return values


@kernel
def _bias_blocks(space: Array, bias: BiasTables, values: Array, logit: Array, places: Array, biases: Array) -> None:
    count, axes, levels = values.shape[1], len(bias.axes), biases.shape[1]
    columns = rows_of(space)
    unused, positions = columns + count, columns + 2 * count + axes
    level, results = positions + axes, positions + axes + 1
    work = results + levels
    for block in range((len(values) + WIDTH - 1) // WIDTH):
        load(values, block, columns)
        z = results[0] = evaluate_logit(bias.logit, columns, unused, work, unknown_false(levels))
        store(results, block, logit)
        locate(bias.axes, columns, z, positions, unused)
        store(positions, block, places)
        for index in range(levels):
            level[0] = lanes(index)
            results[index] = evaluate_mixture(bias, level, positions, unused, work)
        store(results, block, biases)


def bias_values(bias: BiasTables, values: Array, levels: int) -> BiasValues:
    """The logit, the positions on the axes and the bias of the first `levels`, for values shaped (frame, variable)."""
    results = [np.empty((len(values), width), np.float32) for width in (1, len(bias.axes), levels)]
    _bias_blocks(aligned_rows(bias_rows(bias) + levels), bias, np.require(values, np.float32, ("C", "W")), *results)
    return BiasValues(results[0][:, 0], results[1], results[2])


@kernel
def _slope_blocks(space: Array, bias: BiasTables, levels: Array, values: Array, slopes: Array) -> None:
    count, columns = values.shape[1], rows_of(space)
    for block in range((len(values) + WIDTH - 1) // WIDTH):
        load(values, block, columns)
        differentiate(bias, rows_of(levels) + block, columns, columns + count, columns + 2 * count)
        store(columns + count, block, slopes)


def bias_slopes(bias: BiasTables, values: Array, levels: Array) -> Array:
    """∂bias/∂ξ in kT, for frames that stand on the given levels."""
    slopes = np.empty_like(values)
    _slope_blocks(aligned_rows(bias_rows(bias)), bias, padded(levels), values, slopes)
    return slopes
