"""Standard normal numbers, from one xoshiro128++ stream per replica and the Box–Muller transform."""

import numpy as np

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    WIDTH,
    Bits,
    Rows,
    absolute,
    as_bits,
    copysign,
    from_bits,
    from_signed,
    numbers,
    sqrt,
)
from openmm_bridge.dynamics.batched.maths import half_circle, log

STREAM_ROWS = 4


@routine
def seed_streams(streams: Rows, seed: int, first_replica: int) -> None:
    """Give each replica its own four outputs of the SplitMix64 sequence that starts at `seed`."""
    words = numbers(streams)
    for row in range(STREAM_ROWS):
        for lane in range(WIDTH):
            position = np.uint64(STREAM_ROWS * (first_replica + lane) + row + 1)
            z = np.uint64(seed) + position * np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            words[WIDTH * row + lane] = np.uint32(z ^ (z >> np.uint64(31))).view(np.float32)


@inlined
def _next(a: Bits, b: Bits, c: Bits, d: Bits) -> tuple[Bits, Bits, Bits, Bits, Bits]:
    """The output of xoshiro128++, and its next state."""
    total = a + d
    c ^= a
    d ^= b
    return ((total << 7) | (total >> 25)) + a, a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)


@routine
def draw_normals(streams: Rows, normals: Rows, count: int) -> None:
    """Fill `count` rows, and one more if that is odd."""
    a, b, c, d = as_bits(streams[0]), as_bits(streams[1]), as_bits(streams[2]), as_bits(streams[3])
    for row in range(count + count % 2):
        bits, a, b, c, d = _next(a, b, c, d)
        normals[row] = from_bits(bits)
    streams[0], streams[1], streams[2], streams[3] = from_bits(a), from_bits(b), from_bits(c), from_bits(d)
    for row in range(0, count, 2):
        uniform = from_signed(as_bits(normals[row]) | 1)  # its size gives the radius, its sign the half of the circle
        normals[row] = copysign(log(absolute(uniform) * 2.0**-31), uniform)
    for row in range(0, count, 2):
        radius = copysign(sqrt(2.0 * absolute(normals[row])), normals[row])
        cos, sin = half_circle(from_signed(as_bits(normals[row + 1])) * 2.0**-31)
        normals[row], normals[row + 1] = radius * cos, radius * sin
