"""Distances, contacts, angles and torsions of a block of replicas, with their gradients."""

import math

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    Rows,
    Vector,
    Vectors,
    absolute,
    copysign,
    cross,
    dot,
    floor,
    join,
    lanes,
    rsqrt,
    vector,
    vectors,
)
from openmm_bridge.dynamics.batched.maths import arc
from openmm_bridge.dynamics.bias import SpaceTables

GRADIENT_ROWS = 12  # of one coordinate: a vector for each of four atoms
NO_BOX = np.zeros((0, 3), np.float32)
_TINY = 1e-18  # added under roots, so that atoms in line give a finite result


@inlined
def _between(x: Vectors, i: int, j: int, box: Array) -> Vector:
    """The vector from atom i to the nearest image of atom j. An empty box is no box."""
    d = x[j] - x[i]
    for index in range(len(box)):
        axis = 2 - index  # OpenMM's boxes are lower triangular, so the last vector goes first
        along = dot(d, join(1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)))
        d -= join(box[axis, 0], box[axis, 1], box[axis, 2]) * floor(along / box[axis, axis] + 0.5)
    return d


@inlined
def _distance(a: Vector, gradient: Vectors) -> Lanes:
    square = dot(a, a)
    inverse = rsqrt(square + _TINY)
    gradient[0], gradient[1] = a * -inverse, a * inverse
    return square * inverse


@inlined
def _contact(a: Vector, reach: float, gradient: Vectors) -> Lanes:
    square = dot(a, a) * (1 / reach**2)
    tenth = square * square * square * square * square
    contact = 1.0 / (1.0 + tenth * square)
    slope = tenth * contact * contact * (12 / reach**2)
    gradient[0], gradient[1] = a * slope, a * -slope
    return contact


@inlined
def _angle(a: Vector, b: Vector, gradient: Vectors) -> Lanes:
    normal, aa, bb = cross(a, b), dot(a, a), dot(b, b)
    area_square = dot(normal, normal)
    inverse_area, inverse_lengths = rsqrt(area_square + _TINY), rsqrt(aa * bb + _TINY)
    first = cross(a, normal) * (inverse_area / aa)
    last = cross(b, normal) * (inverse_area / bb)
    gradient[0], gradient[1], gradient[2] = first, vector(0.0) - first - last, last
    return arc(-dot(a, b) * inverse_lengths, area_square * inverse_area * inverse_lengths)


@inlined
def _torsion(a: Vector, b: Vector, c: Vector, origin: float, gradient: Vectors) -> Lanes:
    before, after, bb = cross(a, b), cross(b, c), dot(b, b)
    inverse_axis = rsqrt(bb + _TINY)
    inverse_before, inverse_after = rsqrt(dot(before, before) + _TINY), rsqrt(dot(after, after) + _TINY)
    length, norm = bb * inverse_axis, origin * inverse_before * inverse_after
    cos, sin = dot(before, after) * norm, dot(a, after) * length * norm
    first = before * -(length * inverse_before * inverse_before)
    last = after * (length * inverse_after * inverse_after)
    lever = (first * dot(a, b) - last * dot(c, b)) * (inverse_axis * inverse_axis)
    gradient[0], gradient[1], gradient[2], gradient[3] = first, vector(0.0) - first - lever, lever - last, last
    return copysign(arc(cos, absolute(sin)), sin)


@routine
def measure(internals: Array, box: Array, x: Vectors, values: Rows, gradients: Rows) -> None:
    """Set the coordinates' columns of `values`, and each one's GRADIENT_ROWS of `gradients`, which are not weighted."""
    for row in internals:
        values[row.column] = lanes(0.0)
    for index, row in enumerate(internals):
        gradient = vectors(gradients + GRADIENT_ROWS * index)
        a = _between(x, row.first, row.second, box)
        if row.reach > 0:
            value = _contact(a, row.reach, gradient)
        elif row.size == 2:
            value = _distance(a, gradient)
        elif row.size == 3:
            value = _angle(a, _between(x, row.second, row.third, box), gradient)
        else:
            b = _between(x, row.second, row.third, box)
            value = _torsion(a, b, _between(x, row.third, row.fourth, box), row.origin, gradient)
        values[row.column] += value * row.weight


@routine
def measure_space(space: SpaceTables, x: Vectors, values: Rows, gradients: Rows) -> None:
    """The same, with every angle in its usual range."""
    measure(space.internals, space.box, x, values, gradients)
    for column in range(len(space.wrapped)):
        if space.wrapped[column]:
            values[column] -= floor(values[column] * (0.5 / math.pi) + 0.5) * (2 * math.pi)


@routine
def spread_gradients(internals: Array, gradients: Rows, atoms: int, dense: Vectors) -> None:
    """Set the coordinates' columns of `dense`, which has a vector for each column and atom."""
    for row in internals:
        for atom in range(atoms):
            dense[row.column * atoms + atom] = vector(0.0)
    for index, row in enumerate(internals):
        gradient, own = vectors(gradients + GRADIENT_ROWS * index), dense + row.column * atoms
        corners = row.first, row.second, row.third, row.fourth
        for corner in range(np.intp(row.size)):
            own[corners[corner]] += gradient[corner] * row.weight


@routine
def subtract_gradients(internals: Array, gradients: Rows, slopes: Rows, scale: float, force: Vectors) -> None:
    """Subtract scale × Σ slope ∇ξ from `force`, where `slopes` has a row for each column."""
    for index, row in enumerate(internals):
        gradient, slope = vectors(gradients + GRADIENT_ROWS * index), slopes[row.column] * (scale * row.weight)
        force[row.first] -= gradient[0] * slope
        force[row.second] -= gradient[1] * slope
        if row.size > 2:
            force[row.third] -= gradient[2] * slope
        if row.size > 3:
            force[row.fourth] -= gradient[3] * slope
