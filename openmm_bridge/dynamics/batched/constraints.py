"""Distance constraints, solved with the inverse of each small cluster's matrix.

With r the constrained vectors, G is the Jacobian of ½|r|², and Gᵀμ pushes each constraint's two atoms apart along r.
"""

import math

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import Rows, Vectors, absolute, anywhere, dot, lanes, where
from openmm_bridge.dynamics.batched.model import Constraints

TOLERANCE = 1e-6  # relative, in a length
_ROUNDING = 4e-8  # of a coordinate, relative to its size
_ITERATIONS = 60


@routine
def differences(constraints: Constraints, x: Vectors, r: Vectors) -> None:
    """Set r to x[head] − x[tail] for each constraint."""
    for k in range(len(constraints.table)):
        r[k] = x[constraints.table[k].head] - x[constraints.table[k].tail]


@routine
def invert(constraints: Constraints, left: Vectors, right: Vectors, inverse: Rows) -> None:
    """Set `inverse` to that of G(left) M⁻¹ G(right)ᵀ, by Gauss–Jordan elimination in place."""
    table = constraints.table
    for k in range(len(table)):
        for m in range(table[k].start, table[k].stop):
            entry = table[k].row + m - table[k].start
            inverse[entry] = constraints.couplings[entry] * dot(left[k], right[m])
    for k in range(len(table)):
        start, stop, pivot_row = table[k].start, table[k].stop, inverse + table[k].row
        scale = 1.0 / pivot_row[k - start]
        pivot_row[k - start] = lanes(1.0)
        for column in range(stop - start):
            pivot_row[column] *= scale
        for m in range(start, stop):
            if m != k:
                row = inverse + table[m].row
                factor = row[k - start]
                row[k - start] = lanes(0.0)
                for column in range(stop - start):
                    row[column] -= factor * pivot_row[column]


@routine
def cancel(constraints: Constraints, inverse: Rows, errors: Rows, r: Vectors, u: Vectors, multipliers: Rows) -> None:
    """With μ = −inverse · errors, add M⁻¹ G(r)ᵀ μ to u, and μ to `multipliers`."""
    for k in range(len(constraints.table)):
        constraint, multiplier = constraints.table[k], lanes(0.0)
        for m in range(constraint.stop - constraint.start):
            multiplier -= inverse[constraint.row + m] * errors[constraint.start + m]
        multipliers[k] += multiplier
        push = r[k] * multiplier
        u[constraint.head] += push * constraint.head_weight
        u[constraint.tail] -= push * constraint.tail_weight


@inlined
def project(
    constraints: Constraints, left: Vectors, right: Vectors, inverse: Rows, u: Vectors, multipliers: Rows, work: Rows
) -> None:
    """Add M⁻¹ G(right)ᵀ μ to u so that G(left) u = 0. Sets `inverse`, and `multipliers` to μ."""
    invert(constraints, left, right, inverse)
    for k in range(len(constraints.table)):
        work[k] = dot(left[k], u[constraints.table[k].head] - u[constraints.table[k].tail])
        multipliers[k] = lanes(0.0)
    cancel(constraints, inverse, work, right, u, multipliers)


@routine
def restore(constraints: Constraints, r: Vectors, inverse: Rows, x: Vectors, multipliers: Rows, work: Rows) -> None:
    """Add M⁻¹ G(r)ᵀ μ to x so that it meets the constraints. Sets `multipliers` to μ. A replica that fails gets NaN.

    These are Newton steps with the matrix held at r. Each shrinks the error by half the squared angle from r to x.
    """
    table = constraints.table
    for k in range(len(table)):
        multipliers[k] = lanes(0.0)
    for iteration in range(_ITERATIONS):
        excess = lanes(0.0)
        for k in range(len(table)):
            head = x[table[k].head]
            d = head - x[table[k].tail]
            error = 0.5 * (dot(d, d) - table[k].square)
            if iteration > 1:
                # Far from the centre, float32 cannot meet the tolerance. Only unmet constraints move from here on,
                # so no replica depends on the others in its block.
                allowed = table[k].square * (TOLERANCE + 4 * _ROUNDING * dot(head, head))
                error = where(absolute(error) > allowed, error, 0.0)
            work[k] = error
            excess += absolute(error)
        if iteration > 1 and not anywhere(excess > 0.0):
            return
        cancel(constraints, inverse, work, r, x, multipliers)
    x[0] *= where(excess > 0.0, math.nan, 1.0)
