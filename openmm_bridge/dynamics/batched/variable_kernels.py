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
from openmm_bridge.dynamics.batched.blocks import aligned_rows, keep, load, padded, store
from openmm_bridge.dynamics.batched.compiling import driver, kernel, unknown_false
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, measure_space
from openmm_bridge.dynamics.batched.lanes import WIDTH, numbers, rows_of, vectors
from openmm_bridge.dynamics.bias import BiasTables, SpaceTables

NO_GRADIENTS = np.empty((0, 0, 0, 0), np.float32)


class BiasValues(NamedTuple):
    logit: Array  # (frame,)
    positions: Array  # (frame, axis), in bins
    biases: Array  # (frame, level), in kT


@driver
def measure_frames(space: SpaceTables, x: Array, gradients: Array) -> Array:
    """Values shaped (frame, column) of float32 frames x. Columns that `space` cannot measure are left to the caller.

    `gradients`, zeros shaped (frame, column, atom, 3), is filled unless it is empty.
    """
    values = np.empty((len(x), len(space.wrapped)), np.float32)
    work = aligned_rows(3 * x.shape[1] + len(space.wrapped) + GRADIENT_ROWS * len(space.internals))
    positions = rows_of(work)
    columns = positions + 3 * x.shape[1]
    sparse = columns + values.shape[1]
    for block in range((len(x) + WIDTH - 1) // WIDTH):
        load(x, block, positions)
        measure_space(space, vectors(positions), columns, sparse)
        store(columns, block, values)
        for frame in range(WIDTH * block, min(WIDTH * (block + 1), len(gradients))):
            for index, row in enumerate(space.internals):
                atoms = row.first, row.second, row.third, row.fourth
                for corner in range(np.intp(row.size)):
                    for axis in range(3):
                        source = numbers(sparse + (GRADIENT_ROWS * index + 3 * corner + axis))
                        gradients[frame, row.column, atoms[corner], axis] += row.weight * source[frame % WIDTH]
    keep(work)
    return values


@driver
def bias_on_levels(bias: BiasTables, values: Array, levels: Array) -> BiasValues:
    """The logit, the positions on the axes, and the bias on `levels`, which has as many for each frame in turn."""
    (frames, count), axes, each = values.shape, len(bias.axes), len(levels) // max(len(values), 1)
    logit, places = np.empty((frames, 1), np.float32), np.empty((frames, axes), np.float32)
    found, space = np.zeros((frames, each), np.float32), aligned_rows(bias_rows(bias) + count + each)
    columns = rows_of(space)
    unused, positions = columns + count, columns + 2 * count + axes
    level, biases = positions + axes, positions + axes + 1
    work = biases + (each + 1)
    for block in range((frames + WIDTH - 1) // WIDTH if axes else 0):
        load(values, block, columns)
        z = biases[0] = evaluate_logit(bias.logit, columns, unused, work, unknown_false(each))
        store(biases, block, logit)
        locate(bias.axes, columns, z, positions, unused)
        store(positions, block, places)
        for index in range(each):
            for lane in range(WIDTH):
                numbers(level)[lane] = levels[min(WIDTH * block + lane, frames - 1) * each + index]
            biases[index] = evaluate_mixture(bias, level, positions, unused, work)
        store(biases, block, found)
    keep(space)
    return BiasValues(logit.reshape(frames), places, found.reshape(len(levels)))


def bias_values(bias: BiasTables, values: Array, levels: int) -> BiasValues:
    """The same on the first `levels`, for values shaped (frame, variable)."""
    values, first = np.require(values, np.float32, ("C", "W")), np.tile(np.arange(levels), len(values))
    logit, positions, biases = bias_on_levels(bias, values, first)
    return BiasValues(logit, positions, biases.reshape(len(values), levels))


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
