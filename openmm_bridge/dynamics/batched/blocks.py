"""Moving blocks of sixteen replicas between arrays shaped (replica, ...) and rows of lanes."""

from typing import Any

import numpy as np
from numba import types

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import generated, routine
from openmm_bridge.dynamics.batched.lanes import WIDTH, Rows, Vector, Vectors, numbers, rows_of, transpose, vector


def aligned_rows(count: int) -> Array:
    """An uninitialised (count, lane) array whose rows do not straddle cache lines."""
    memory = np.empty(WIDTH * (count + 1), np.float32)
    skip = -memory.ctypes.data // 4 % WIDTH
    return memory[skip : skip + WIDTH * count].reshape(count, WIDTH)


def padded(values: Array) -> Array:
    """A number for each replica as float32, filled up to whole blocks with the last block's first."""
    rows = np.full(-(-len(values) // WIDTH) * WIDTH, values[(len(values) - 1) // WIDTH * WIDTH], np.float32)
    rows[: len(values)] = values
    return rows


@generated
def take(typing: Any, queue: Any) -> Any:
    """Count queue[0] down atomically, and return the result: a block that no other thread has, or a negative number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        counter = context.make_array(queue)(context, builder, values[0]).data
        return builder.sub(builder.atomic_rmw("sub", counter, one, "monotonic"), one)

    return types.int64(queue), lower


@routine
def load(array: Array, block: int, rows: Rows) -> None:
    """Read a block. Lanes beyond the last replica repeat the block's first, so they fail only if it does."""
    size, count = array.size // len(array), min(WIDTH, len(array) - WIDTH * block)
    for row in range(0, size, WIDTH):
        reading, writing = (WIDTH * block * size + row, size, count), (0, WIDTH, min(WIDTH, size - row))
        transpose(rows_of(array), reading, rows + row, writing)
    if count < WIDTH:
        for row in range(size):
            values = numbers(rows + row)
            for lane in range(count, WIDTH):
                values[lane] = values[0]


@routine
def store(rows: Rows, block: int, array: Array) -> None:
    size, count = array.size // len(array), min(WIDTH, len(array) - WIDTH * block)
    for row in range(0, size, WIDTH):
        reading, writing = (0, WIDTH, min(WIDTH, size - row)), (WIDTH * block * size + row, size, count)
        transpose(rows + row, reading, rows_of(array), writing)


@routine
def centre(x: Vectors, atoms: int) -> Vector:
    """Move each replica to the origin, where float32 has the most digits, and return where it was."""
    middle = vector(0.0)
    for i in range(atoms):
        middle += x[i]
    middle *= 1 / atoms
    for i in range(atoms):
        x[i] -= middle
    return middle


@routine
def copy(source: Rows, target: Rows, count: int) -> None:
    for row in range(count):
        target[row] = source[row]
