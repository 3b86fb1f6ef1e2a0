"""The smooth part of Ewald's sum: E = ½ Σ weight × S², with S = Σᵢ qᵢ X(xᵢ) Y(yᵢ) Z(zᵢ) for each standing wave.

Along an axis, the factors are 1, cos θ, sin θ, cos 2θ, sin 2θ and so on. A column holds the waves with one X and one Y.
Three charges are taken at a time, as the components of a Vector.
"""

import math

import numpy as np

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import Lanes, Rows, Vectors, as_rows, dot, join, lanes, vector, vectors
from openmm_bridge.dynamics.batched.maths import circle
from openmm_bridge.dynamics.batched.model import Waves


def wave_rows(waves: Waves) -> int:
    """The rows of workspace that `add_waves` needs."""
    return len(waves.weights) + 18 * waves.factors + 9


@routine
def _set_factors(waves: Waves, x: Rows, first: int, factors: Vectors) -> None:
    """Set each axis's factors for three charges, and then each axis's derivatives of them."""
    a, b, c = 3 * waves.atoms[first], 3 * waves.atoms[first + 1], 3 * waves.atoms[first + 2]
    for axis in range(3):
        rate = np.float32(2 * math.pi) / waves.sides[axis]
        one, two, three = circle(x[a + axis] * rate), circle(x[b + axis] * rate), circle(x[c + axis] * rate)
        base_cos, base_sin = join(one[0], two[0], three[0]), join(one[1], two[1], three[1])
        values, slopes = factors + axis * waves.factors, factors + (axis + 3) * waves.factors
        cos, sin = values[0], slopes[0] = vector(1.0), vector(0.0)
        for n in range(1, waves.factors // 2 + 1):
            cos, sin = cos * base_cos - sin * base_sin, sin * base_cos + cos * base_sin
            values[2 * n - 1], values[2 * n] = cos, sin
            slopes[2 * n - 1], slopes[2 * n] = sin * (-n * rate), cos * (n * rate)


@inlined
def _charges(waves: Waves, first: int) -> Vectors:
    return join(waves.charges[first], waves.charges[first + 1], waves.charges[first + 2])


@routine
def add_waves(waves: Waves, x: Vectors, force: Vectors, work: Rows) -> Lanes:
    """Add the waves' forces to `force`, and return their energy."""
    pulls, along_x, sums, count = work, vectors(work + 9), work + (18 * waves.factors + 9), waves.factors
    along_y, along_z = along_x + count, along_x + 2 * count
    by_x, by_y, by_z = along_x + 3 * count, along_x + 4 * count, along_x + 5 * count
    for wave in range(len(waves.weights)):
        sums[wave] = lanes(0.0)
    for first in range(0, len(waves.atoms), 3):
        _set_factors(waves, as_rows(x), first, along_x)
        charges = _charges(waves, first)
        for column in waves.columns:
            across, own = charges * along_x[column.x] * along_y[column.y], sums + column.start
            for z in range(column.depth):
                own[z] += dot(across, along_z[z])

    energy = lanes(0.0)
    for wave, weight in enumerate(waves.weights):
        energy += 0.5 * weight * sums[wave] * sums[wave]
        sums[wave] *= weight

    for first in range(0, len(waves.atoms), 3):
        _set_factors(waves, as_rows(x), first, along_x)
        slope_x = slope_y = slope_z = vector(0.0)
        for column in waves.columns:
            value = rise = vector(0.0)
            for z in range(column.depth):
                value += along_z[z] * sums[column.start + z]
                rise += by_z[z] * sums[column.start + z]
            slope_x += by_x[column.x] * (along_y[column.y] * value)
            slope_y += along_x[column.x] * (by_y[column.y] * value)
            slope_z += along_x[column.x] * (along_y[column.y] * rise)
        vectors(pulls)[0], vectors(pulls)[1], vectors(pulls)[2] = slope_x, slope_y, slope_z
        for n in range(3):
            force[waves.atoms[first + n]] -= join(pulls[n], pulls[3 + n], pulls[6 + n]) * waves.charges[first + n]
    return energy
