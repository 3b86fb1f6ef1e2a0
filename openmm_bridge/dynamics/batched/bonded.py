"""Bonds, angles, torsions and CMAP.

The terms share their geometry. Edges give unit vectors, corners give normals from those, and dihedrals need only the
normals. Derivatives then flow back the same way, so a dihedral just leaves a torque on each of its two corners.
"""

import math
from typing import Any

from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.lanes import (
    WIDTH,
    Lanes,
    Rows,
    Vectors,
    absolute,
    cross,
    dot,
    floor,
    lanes,
    maximum,
    minimum,
    numbers,
    rows_of,
    rsqrt,
    transpose,
    vectors,
    where,
)
from openmm_bridge.dynamics.batched.maths import arc
from openmm_bridge.dynamics.batched.model import Bonded

_STRAIGHT = 1e-12  # added to sin², so that a straight angle has no normal instead of an infinite one
_MAP_ROWS = 2 * WIDTH


def bonded_rows(bonded: Bonded) -> int:
    """The rows of workspace that `add_bonded` needs."""
    return 7 * len(bonded.edges) + 8 * len(bonded.corners) + 2 * len(bonded.dihedrals) + _MAP_ROWS


@routine
def add_bonded(bonded: Bonded, x: Vectors, force: Vectors, work: Rows, with_energy: bool) -> Lanes:
    """Add the bonded forces to `force`, and return their energy if asked."""
    edges, corners = len(bonded.edges), len(bonded.corners)
    unit, slope, inverse_length = vectors(work), vectors(work + 3 * edges), work + 6 * edges  # slope is ∂E/∂edge
    work += 7 * edges
    normal, torque, cosine, cosecant = vectors(work), work + 3 * corners, work + 5 * corners, work + 6 * corners
    moments, turns, work = work + 7 * corners, work + 8 * corners, work + (8 * corners + 2 * len(bonded.dihedrals))
    energy = lanes(bonded.offset)

    for e in range(edges):
        edge = bonded.edges[e]
        d = x[edge.head] - x[edge.tail]
        square = dot(d, d)
        inverse = rsqrt(square)
        direction, stretch = d * inverse, square * inverse - edge.length
        tension = edge.stiffness * stretch
        unit[e], inverse_length[e], slope[e] = direction, inverse, direction * tension
        energy += 0.5 * tension * stretch

    for c in range(corners):
        corner = bonded.corners[c]
        a, b = unit[corner.a], unit[corner.b]
        n = cross(a, b)
        square = dot(n, n) + _STRAIGHT
        inverse = rsqrt(square)
        normal[c], cosine[c], cosecant[c], moments[c] = n * inverse, dot(a, b), inverse, square * inverse

    for c in range(corners):
        corner = bonded.corners[c]
        bend = arc(cosine[c], moments[c]) - corner.angle
        moment = moments[c] = corner.stiffness * bend
        if with_energy:
            energy += 0.5 * moment * bend
        torque[2 * c] = torque[2 * c + 1] = lanes(0.0)

    for index in range(len(bonded.dihedrals)):
        turns[2 * index], turns[2 * index + 1] = _turn(bonded.dihedrals[index], unit, normal)

    for index in range(len(bonded.dihedrals)):
        dihedral = bonded.dihedrals[index]
        cos, sin = turns[2 * index], turns[2 * index + 1]
        twice, derivative = cos + cos, lanes(0.0)
        cos_before, sin_before = lanes(1.0), lanes(0.0)
        for h in range(dihedral.start, dihedral.stop):
            harmonic = bonded.harmonics[h]
            derivative = derivative + harmonic.cos_slope * cos + harmonic.sin_slope * sin
            if with_energy:
                energy += harmonic.cos * cos + harmonic.sin * sin
            cos, sin, cos_before, sin_before = twice * cos - cos_before, twice * sin - sin_before, cos, sin
        _twist(dihedral, torque, derivative)

    for index in range(len(bonded.maps)):
        energy += _add_map(bonded, bonded.maps[index], unit, normal, torque, work)

    for c in range(corners):
        corner = bonded.corners[c]
        cos, inverse, moment = cosine[c], cosecant[c], moments[c]
        a, b, n, about_a, about_b = unit[corner.a], unit[corner.b], normal[c], torque[2 * c], torque[2 * c + 1]
        lever_a, lever_b = inverse * inverse_length[corner.a], inverse * inverse_length[corner.b]
        slope[corner.a] += ((a * cos - b) * moment - n * (about_b + cos * about_a)) * lever_a
        slope[corner.b] += ((b * cos - a) * moment + n * (about_a + cos * about_b)) * lever_b

    for e in range(edges):
        edge, pull = bonded.edges[e], slope[e]
        force[edge.tail] += pull
        force[edge.head] -= pull
    return energy


@inlined
def _turn(dihedral: Any, unit: Vectors, normal: Vectors) -> tuple[Lanes, Lanes]:
    """The cosine and sine of a dihedral."""
    first, second = normal[dihedral.first], normal[dihedral.second]
    return dot(first, second), dot(cross(first, second), unit[dihedral.axis])


@inlined
def _twist(dihedral: Any, torque: Rows, derivative: Lanes) -> None:
    torque[dihedral.first_hinge] -= derivative
    torque[dihedral.second_hinge] += derivative


@inlined
def _cell(dihedral: Any, sign: float, size: int, unit: Vectors, normal: Vectors) -> tuple[Lanes, Lanes]:
    """The grid cell that a dihedral lies in, and how far across it."""
    cos, sin = _turn(dihedral, unit, normal)
    cells = arc(sign * cos, absolute(sin)) * (size / (2 * math.pi))
    cells = where(sign * sin < 0.0, size - cells, cells)
    cell = maximum(minimum(floor(cells), size - 1), 0.0)  # in this order a NaN gives a cell inside the table
    return cell, cells - cell


@inlined
def _add_map(bonded: Bonded, term: Any, unit: Vectors, normal: Vectors, torque: Rows, work: Rows) -> Lanes:
    phi, psi = bonded.dihedrals[term.phi], bonded.dihedrals[term.psi]
    row, s = _cell(phi, term.phi_sign, term.size, unit, normal)
    column, t = _cell(psi, term.psi_sign, term.size, unit, normal)
    patches, fetched, patch = rows_of(bonded.patches) + term.start, work, work + WIDTH
    patch[0] = row * term.size + column
    for lane in range(WIDTH):
        fetched[lane] = patches[int(numbers(patch)[lane])]
    transpose(fetched, (0, WIDTH, WIDTH), patch, (0, WIDTH, WIDTH))
    energy = along_s = along_t = lanes(0.0)
    for power in range(4):
        c = patch + 4 * power
        along_s = along_s * s + energy
        energy = energy * s + (((c[0] * t + c[1]) * t + c[2]) * t + c[3])
        along_t = along_t * s + ((3.0 * c[0] * t + 2.0 * c[1]) * t + c[2])
    _twist(phi, torque, along_s * (term.size / (2 * math.pi)))
    _twist(psi, torque, along_t * (term.size / (2 * math.pi)))
    return energy
