"""The soft directions of blocks of replicas. variables/soft.py says what they are.

A direction is mass-weighted, with a row for each coordinate of the solute.
"""

from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.blocks import aligned_rows, copy, keep, load, store
from openmm_bridge.dynamics.batched.compiling import driver, inlined, routine
from openmm_bridge.dynamics.batched.elastic import Stiffness, factorise_stiffness, inner, solve
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, measure_space, spread_gradients
from openmm_bridge.dynamics.batched.lanes import (
    WIDTH,
    Rows,
    Vector,
    Vectors,
    cross,
    dot,
    join,
    lanes,
    rows_of,
    rsqrt,
    vector,
    vectors,
    where,
)
from openmm_bridge.dynamics.bias import SpaceTables

PROJECTED, GRADIENT = -1, -2
SPANNED = 1e-5  # of a direction's square: with less left beside the earlier ones, it repeats them
SPANNED_ELASTIC = 0.02  # a ring has fewer soft motions than torsions, and what is left of the last is vibration


class SoftTables(NamedTuple):
    """Atoms are numbered within the solute."""

    space: SpaceTables
    masses: Array
    weights: Array  # 1/√m, or 0 for no mass
    hinges: Array  # a row (i, j, −1) turns its side about the bond i–j; (i, j, k) swings it to bend the angle i–j–k
    sides: Array  # (hinge, atom)
    twist_of: Array  # for each variable a hinge, PROJECTED or GRADIENT
    stiffness: Stiffness


@inlined
def _unit(d: Vector) -> Vector:
    return d * rsqrt(dot(d, d))


@routine
def _about_centre(masses: Array, x: Vectors, arms: Vectors, inverse: Vectors) -> None:
    """Set the `arms` from the centre of mass, and the rows of the `inverse` of the inertia tensor."""
    centre, total = vector(0.0), 0.0
    for atom in range(len(masses)):
        centre += x[atom] * masses[atom]
        total += masses[atom]
    centre *= 1 / total
    first = second = third = vector(0.0)
    for atom in range(len(masses)):
        r = arms[atom] = x[atom] - centre
        moment = r * masses[atom]
        square = dot(moment, r)
        first += join(square, 0.0, 0.0) - moment * dot(r, join(1.0, 0.0, 0.0))
        second += join(0.0, square, 0.0) - moment * dot(r, join(0.0, 1.0, 0.0))
        third += join(0.0, 0.0, square) - moment * dot(r, join(0.0, 0.0, 1.0))
    scale = 1.0 / dot(first, cross(second, third))
    inverse[0] = cross(second, third) * scale
    inverse[1] = cross(third, first) * scale
    inverse[2] = cross(first, second) * scale


@routine
def _twists(soft: SoftTables, x: Vectors, twists: Vectors, work: Vectors) -> None:
    """Set √m · ∂x/∂φ of each hinge, less overall translation and rotation."""
    masses, atoms, inverse, r = soft.masses, len(soft.masses), work, work + 3
    _about_centre(masses, x, r, inverse)
    for hinge in range(len(soft.hinges)):
        i, j, k = soft.hinges[hinge, 0], soft.hinges[hinge, 1], soft.hinges[hinge, 2]
        axis = _unit(r[j] - r[i])
        if k >= 0:
            axis = cross(axis, _unit(r[k] - r[j]))
        moves, momentum, angular, total = twists + hinge * atoms, vector(0.0), vector(0.0), 0.0
        for atom in range(atoms):
            total += masses[atom]
            moves[atom] = vector(0.0)
            if soft.sides[hinge, atom]:
                move = moves[atom] = cross(axis, r[atom] - r[j])
                momentum += move * masses[atom]
                angular += cross(r[atom], move) * masses[atom]
        drift = momentum * (1 / total)
        spin = join(dot(inverse[0], angular), dot(inverse[1], angular), dot(inverse[2], angular))
        for atom in range(atoms):
            moves[atom] = (moves[atom] - drift - cross(spin, r[atom])) * (masses[atom] * soft.weights[atom])


@routine
def _orthonormalize(directions: Rows, count: int, size: int, tolerance: float) -> None:
    """Gram–Schmidt, in place. A direction becomes zero if only `tolerance` of its square is left."""
    for i in range(count):
        own = directions + i * size
        before = inner(own, own, size)
        for j in range(i):
            earlier = directions + j * size
            overlap = inner(own, earlier, size)
            for row in range(size):
                own[row] -= earlier[row] * overlap
        after = inner(own, own, size)
        scale = where(after > before * tolerance, rsqrt(after), 0.0)
        for row in range(size):
            own[row] *= scale


@routine
def _project(gradient: Rows, span: Rows, count: int, size: int, direction: Rows) -> None:
    for row in range(size):
        direction[row] = lanes(0.0)
    for index in range(count):
        along = span + index * size
        overlap = inner(gradient, along, size)
        for row in range(size):
            direction[row] += along[row] * overlap


@routine
def _find_basis(soft: SoftTables, x: Vectors, gradients: Rows, basis: Rows, work: Rows) -> None:
    size, count, hinges = 3 * len(soft.masses), len(soft.twist_of), len(soft.hinges)
    twists, projected, elastic = work, 0, len(soft.stiffness.internals) > 0
    _twists(soft, x, vectors(twists), vectors(twists + hinges * size))
    for column, hinge in enumerate(soft.twist_of):
        copy(twists + hinge * size if hinge >= 0 else gradients + column * size, basis + column * size, size)
        projected += hinge == PROJECTED
    if projected:
        _orthonormalize(twists, hinges, size, SPANNED)
    if elastic:
        factorise_stiffness(soft.stiffness, soft.weights, x, work, work + size * (size + 1) // 2)
    for column, hinge in enumerate(soft.twist_of):
        if elastic and hinge < 0:
            solve(work, size, basis + column * size)
        elif hinge == PROJECTED:
            _project(gradients + column * size, twists, hinges, size, basis + column * size)
    _orthonormalize(basis, count, size, SPANNED_ELASTIC if elastic else SPANNED)


@driver
def find_modes(soft: SoftTables, x: Array, given: Array) -> tuple[Array, Array, Array]:
    """The values, the basis and the slopes at the solute's frames x, as `Modes` holds them.

    `given` holds the gradients of the variables that kernels cannot measure, if there are any.
    """
    atoms, size, count = len(soft.masses), 3 * len(soft.masses), len(soft.twist_of)
    found = np.empty((len(x), count), np.float32)
    bases, slopes = np.empty((len(x), count, size), np.float32), np.empty((len(x), count, count), np.float32)
    stiff = len(soft.stiffness.internals)
    elastic = size * (size + 1) // 2 + (GRADIENT_ROWS + 1) * stiff if stiff else 0
    spare = (len(soft.hinges) + 4) * size + GRADIENT_ROWS * len(soft.space.internals) + count * count + elastic
    space = aligned_rows((2 * count + 1) * size + count + spare)
    positions = rows_of(space)
    values, gradients = positions + size, positions + size + count
    basis, work = gradients + count * size, gradients + 2 * count * size
    for block in range((len(x) + WIDTH - 1) // WIDTH):
        load(x, block, positions)
        if len(given):
            load(given, block, gradients)
        measure_space(soft.space, vectors(positions), values, work)
        spread_gradients(soft.space.internals, work, atoms, vectors(gradients))
        for column in range(count):
            for atom in range(atoms):
                vectors(gradients)[column * atoms + atom] *= soft.weights[atom]
        _find_basis(soft, vectors(positions), gradients, basis, work)
        for column in range(count):
            for mode in range(count):
                work[column * count + mode] = inner(gradients + column * size, basis + mode * size, size)
        store(values, block, found)
        store(basis, block, bases)
        store(work, block, slopes)
    keep(space)
    return found, bases, slopes
