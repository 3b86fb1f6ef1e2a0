"""Moving blocks of sixteen replicas between arrays shaped (replica, ...) and rows of lanes."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import register_jitable

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import generated, routine
from openmm_bridge.dynamics.batched.lanes import WIDTH, Rows, Vector, Vectors, numbers, rows_of, transpose, vector


@register_jitable
def aligned_rows(count: int) -> Array:
    """An uninitialised (count, lane) array whose rows do not straddle cache lines."""
    memory = np.empty(WIDTH * (count + 1), np.float32)
    skip = -np.intp(memory.ctypes.data) // 4 % WIDTH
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


@generated
def keep(typing: Any, array: Any) -> Any:
    """Keep an array alive up to here. Numba frees one after its last mention, and knows nothing of Rows."""
    return types.none(array), lambda context, builder, signature, values: context.get_dummy_value()


@generated
def copy_row(typing: Any, source: Any, row: Any, target: Any, place: Any) -> Any:
    """target[place] = source[row], for two contiguous arrays of one kind. Numba's own takes several times as long."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [context.make_array(signature.args[n])(context, builder, values[n]) for n in (0, 2)]
        length = arrays[0].itemsize
        for side in cgutils.unpack_tuple(builder, arrays[0].shape)[1:]:
            length = builder.mul(length, side)
        indices = [context.cast(builder, values[n], signature.args[n], types.intp) for n in (1, 3)]
        reading, writing = (
            cgutils.pointer_add(builder, array.data, builder.mul(index, length))
            for array, index in zip(arrays, indices, strict=True)
        )
        cgutils.raw_memcpy(builder, writing, reading, length, 1)
        return context.get_dummy_value()

    return types.none(source, row, target, place), lower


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
