"""Distance constraints, solved three at a time with the inverse of their 3 × 3 matrix.

With r the constrained vectors, G is the Jacobian of ½|r|², and Gᵀμ pushes each constraint's two atoms apart along r.
Usually no two triples share an atom, so G M⁻¹ Gᵀ is block diagonal. Triples that are coupled are solved in turn, again
and again (Gauss and Seidel). A row of a block, or a number for each constraint of a triple, is held as a Vector.
"""

import math
from typing import Any

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    Lanes,
    Rows,
    Vector,
    Vectors,
    absolute,
    anywhere,
    cross,
    dot,
    join,
    lanes,
    maximum,
    vector,
    vectors,
    where,
)

_TOLERANCE = np.float32(1e-6)  # relative, in a length
_ITERATIONS = 60
_SWEEPS = 200  # over coupled triples


@routine
def differences(constraints: Array, x: Vectors, r: Vectors) -> None:
    """Set r to x[head] − x[tail] for each constraint."""
    for k, constraint in enumerate(constraints):
        r[k] = x[constraint.head] - x[constraint.tail]


@inlined
def _column(constraint: Any, left: Vectors, right: Vector) -> Vector:
    overlaps = join(dot(left[0], right), dot(left[1], right), dot(left[2], right))
    couplings = join(constraint.first, constraint.second, constraint.third)
    return overlaps * couplings


@routine
def invert(constraints: Array, left: Vectors, right: Vectors, inverse: Vectors) -> None:
    """Set `inverse` to the rows of −(G(left) M⁻¹ G(right)ᵀ)⁻¹."""
    for k in range(0, len(constraints), 3):
        a = _column(constraints[k], left + k, right[k])
        b = _column(constraints[k + 1], left + k, right[k + 1]) + join(0.0, constraints[k + 1].idle, 0.0)
        c = _column(constraints[k + 2], left + k, right[k + 2]) + join(0.0, 0.0, constraints[k + 2].idle)
        scale = -1.0 / dot(a, cross(b, c))
        inverse[k], inverse[k + 1], inverse[k + 2] = cross(b, c) * scale, cross(c, a) * scale, cross(a, b) * scale


@inlined
def _times(rows: Vectors, column: Vector) -> Vector:
    return join(dot(rows[0], column), dot(rows[1], column), dot(rows[2], column))


@routine
def push(constraints: Array, multipliers: Rows, r: Vectors, u: Vectors) -> None:
    """Add M⁻¹ G(r)ᵀ multipliers to u."""
    for k, constraint in enumerate(constraints):
        impulse = r[k] * multipliers[k]
        u[constraint.head] += impulse * constraint.head_weight
        u[constraint.tail] -= impulse * constraint.tail_weight


@inlined
def _relax(triple: Array, errors: Vector, inverse: Vectors, r: Vectors, u: Vectors, multipliers: Rows) -> None:
    """Push u so that one triple's errors vanish, and add that push to its `multipliers`."""
    total = vectors(multipliers)[0]
    vectors(multipliers)[0] = _times(inverse, errors)
    push(triple, multipliers, r, u)
    vectors(multipliers)[0] += total


@inlined
def _overlap(constraint: Any, r: Vector, u: Vectors) -> Lanes:
    return dot(r, u[constraint.head] - u[constraint.tail])


@routine
def _project_coupled(
    constraints: Array, left: Vectors, right: Vectors, inverse: Vectors, u: Vectors, multipliers: Rows
) -> None:
    size = lanes(0.0)
    for k, constraint in enumerate(constraints):
        multipliers[k], size = lanes(0.0), size + constraint.square * dot(u[constraint.head], u[constraint.head])
    for _ in range(_SWEEPS):
        left_over = lanes(0.0)
        for k in range(0, len(constraints), 3):
            a, b = _overlap(constraints[k], left[k], u), _overlap(constraints[k + 1], left[k + 1], u)
            errors = join(a, b, _overlap(constraints[k + 2], left[k + 2], u))
            _relax(constraints[k : k + 3], errors, inverse + k, right + k, u, multipliers + k)
            left_over += dot(errors, errors)
        if not anywhere(left_over > size * _TOLERANCE**2):
            return


@inlined
def _stretch(constraint: Any, free: Vector, moved: Vectors) -> Lanes:
    d = free + (moved[constraint.head] - moved[constraint.tail])
    return 0.5 * (dot(d, d) - constraint.square)


@routine
def _restore_coupled(
    constraints: Array, r: Vectors, inverse: Vectors, free: Vectors, multipliers: Rows, moved: Vectors
) -> Lanes:
    """Find λ from the unconstrained vectors `free`, and return by how much the worst error is too large."""
    for constraint in constraints:
        moved[constraint.head] = moved[constraint.tail] = vector(0.0)
    excess = lanes(0.0)
    for _ in range(_SWEEPS):
        excess = lanes(0.0)
        for k in range(0, len(constraints), 3):
            a, b = _stretch(constraints[k], free[k], moved), _stretch(constraints[k + 1], free[k + 1], moved)
            errors = join(a, b, _stretch(constraints[k + 2], free[k + 2], moved))
            _relax(constraints[k : k + 3], errors, inverse + k, r + k, moved, multipliers + k)
            excess = maximum(dot(errors, errors) - 3 * (constraints[k].square * _TOLERANCE) ** 2, excess)
        if not anywhere(excess > 0.0):
            break
    return excess


@routine
def project(constraints: Array, left: Vectors, right: Vectors, inverse: Vectors, u: Vectors, multipliers: Rows) -> None:
    """Add M⁻¹ G(right)ᵀ μ to u so that G(left) u = 0, and set `multipliers` to μ."""
    if constraints[0].coupled:
        _project_coupled(constraints, left, right, inverse, u, multipliers)
        return
    for k, constraint in enumerate(constraints):
        multipliers[k] = _overlap(constraint, left[k], u)
    for triple in range(len(constraints) // 3):
        vectors(multipliers)[triple] = _times(inverse + 3 * triple, vectors(multipliers)[triple])
    push(constraints, multipliers, right, u)


@inlined
def _restore_apart(
    constraints: Array, r: Vectors, inverse: Vectors, free: Vectors, multipliers: Rows, errors: Rows
) -> Lanes:
    """The same for triples that share no atoms, given their `errors` so far."""
    excess = lanes(0.0)
    for _ in range(_ITERATIONS):
        for triple in range(len(constraints) // 3):
            vectors(multipliers)[triple] += _times(inverse + 3 * triple, vectors(errors)[triple])
        excess = lanes(0.0)
        for start in range(0, len(constraints), 3):
            a, b = r[start] * multipliers[start], r[start + 1] * multipliers[start + 1]
            c = r[start + 2] * multipliers[start + 2]
            for offset in range(3):
                constraint = constraints[start + offset]
                d = free[start + offset] + a * constraint.first + b * constraint.second + c * constraint.third
                error = errors[start + offset] = 0.5 * (dot(d, d) - constraint.square)
                excess = maximum(absolute(error) - constraint.square * _TOLERANCE, excess)
        if not anywhere(excess > 0.0):
            break
    return excess


@routine
def restore(
    constraints: Array, r: Vectors, inverse: Vectors, x: Vectors, multipliers: Rows, work: Rows, spare: Vectors
) -> None:
    """Add M⁻¹ G(r)ᵀ λ to x so that it meets the constraints, and set `multipliers` to λ. A failure gives NaN.

    These are Newton steps with the matrix held at r. Each shrinks the error by half the squared angle from r to x.
    They work on differences alone, which keep their digits wherever the atoms are. `work` has four rows a constraint,
    and `spare` a vector for each atom.
    """
    errors, free = work, vectors(work + len(constraints))
    for k, constraint in enumerate(constraints):
        d = free[k] = x[constraint.head] - x[constraint.tail]
        errors[k], multipliers[k] = 0.5 * (dot(d, d) - constraint.square), lanes(0.0)
    if constraints[0].coupled:
        excess = _restore_coupled(constraints, r, inverse, free, multipliers, spare)
    else:
        excess = _restore_apart(constraints, r, inverse, free, multipliers, errors)
    multipliers[0] *= where(excess > 0.0, math.nan, 1.0)
    push(constraints, multipliers, r, x)
