"""Compiled geometry for batches of frames shaped (frame, atom, 3)."""

import math
from functools import partial

import numpy as np
from numba import njit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import cached

Vector = tuple[float, float, float]
kernel = partial(cached, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")
inline = njit(inline="always")


@inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _scaled(s: float, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


@inline
def _plus(a: Vector, s: float, b: Vector) -> Vector:
    return a[0] + s * b[0], a[1] + s * b[1], a[2] + s * b[2]


@inline
def _get(x: Array, frame: int, atom: int) -> Vector:
    return np.float64(x[frame, atom, 0]), np.float64(x[frame, atom, 1]), np.float64(x[frame, atom, 2])


@inline
def _add(out: Array, frame: int, row: int, atom: int, s: float, a: Vector) -> None:
    for axis in range(3):
        out[frame, row, atom, axis] += s * a[axis]


@kernel
def distance_outside(values: Array, ranges: Array) -> Array:
    """How far each frame lies outside all ranges together. A range is column, low, width and period (0 for none)."""
    distances = np.zeros(len(values), np.float32)
    for entry in range(len(ranges)):
        column, low, width, period = int(ranges[entry, 0]), ranges[entry, 1], ranges[entry, 2], ranges[entry, 3]
        for f in range(len(values)):
            offset = values[f, column] - (low + width / 2)
            if period > 0:
                offset -= period * np.rint(offset / period)
            gap = abs(offset) - width / 2
            distances[f] += 0.0 if gap <= 0 else gap  # a NaN is inside no range
    return distances


@inline
def _axis(x: Array, frame: int, i: int, j: int) -> Vector:
    d = _plus(_get(x, frame, j), -1.0, _get(x, frame, i))
    return _scaled(1 / math.sqrt(_dot(d, d)), d)


@inline
def _turned(r: Vector, axis: Vector, cosine: float, sine: float) -> Vector:
    return _plus(_plus(_scaled(cosine, r), sine, _cross(axis, r)), (1 - cosine) * _dot(axis, r), axis)


@kernel
def turn(x: Array, v: Array, bonds: Array, sides: Array, chosen: Array, angles: Array) -> None:
    """Turn one side of each of a frame's `chosen` bonds in order, in place. `v` turns too, unless it is empty."""
    for f in range(len(x)):
        for bond, angle in zip(chosen[f], angles[f]):  # noqa: B905
            if angle == 0:
                continue
            axis, pivot = _axis(x, f, bonds[bond, 0], bonds[bond, 1]), _get(x, f, bonds[bond, 1])
            cosine, sine = math.cos(angle), math.sin(angle)
            for atom in range(x.shape[1]):
                if sides[bond, atom]:
                    arm = _turned(_plus(_get(x, f, atom), -1.0, pivot), axis, cosine, sine)
                    x[f, atom, 0], x[f, atom, 1], x[f, atom, 2] = _plus(pivot, 1.0, arm)
                    if v.size:
                        v[f, atom, 0], v[f, atom, 1], v[f, atom, 2] = _turned(_get(v, f, atom), axis, cosine, sine)


@kernel
def twists(x: Array, masses: Array, bonds: Array, sides: Array) -> Array:
    """√m · ∂x/∂φ for each row of `bonds`, less overall translation and rotation, shaped (frame, row, atom, 3).

    A row (i, j, −1) turns its side about the bond i–j. A row (i, j, k) swings it about j, to bend the angle i–j–k.
    """
    n_atoms, total, root = x.shape[1], masses.sum(), np.sqrt(masses)
    out = np.zeros((len(x), len(bonds), n_atoms, 3), np.float32)
    for f in range(len(x)):
        centre = row0 = row1 = row2 = (0.0, 0.0, 0.0)
        for atom in range(n_atoms):
            centre = _plus(centre, masses[atom] / total, _get(x, f, atom))
        for atom in range(n_atoms):
            r, m = _plus(_get(x, f, atom), -1.0, centre), masses[atom]
            square = m * _dot(r, r) + 1e-9  # keeps the inertia of a linear molecule invertible
            row0 = _plus(_plus(row0, square, (1.0, 0.0, 0.0)), -m * r[0], r)
            row1 = _plus(_plus(row1, square, (0.0, 1.0, 0.0)), -m * r[1], r)
            row2 = _plus(_plus(row2, square, (0.0, 0.0, 1.0)), -m * r[2], r)
        minor0, minor1, minor2 = _cross(row1, row2), _cross(row2, row0), _cross(row0, row1)
        for bond in range(len(bonds)):
            axis, pivot = _axis(x, f, bonds[bond, 0], bonds[bond, 1]), _get(x, f, bonds[bond, 1])
            if bonds[bond, 2] >= 0:
                axis = _cross(axis, _axis(x, f, bonds[bond, 1], bonds[bond, 2]))
            drift = spin = (0.0, 0.0, 0.0)
            for atom in range(n_atoms):
                if sides[bond, atom]:
                    move = _cross(axis, _plus(_get(x, f, atom), -1.0, pivot))
                    _add(out, f, bond, atom, root[atom], move)
                    drift = _plus(drift, masses[atom] / total, move)
                    spin = _plus(spin, masses[atom], _cross(_plus(_get(x, f, atom), -1.0, centre), move))
            spin = _scaled(1 / _dot(row0, minor0), (_dot(minor0, spin), _dot(minor1, spin), _dot(minor2, spin)))
            for atom in range(n_atoms):
                rigid = _plus(drift, 1.0, _cross(spin, _plus(_get(x, f, atom), -1.0, centre)))
                _add(out, f, bond, atom, -root[atom], rigid)
    return out


@kernel
def orthonormalize(rows: Array, tolerance: float) -> None:
    """Gram–Schmidt on (frame, row, coordinate), in place. A row becomes zero if only `tolerance` is left."""
    size = rows.shape[2]
    for f in range(len(rows)):
        for i in range(rows.shape[1]):
            before = after = np.float32(0)
            for c in range(size):
                before += rows[f, i, c] * rows[f, i, c]
            for j in range(i):
                overlap = np.float32(0)
                for c in range(size):
                    overlap += rows[f, i, c] * rows[f, j, c]
                for c in range(size):
                    rows[f, i, c] -= overlap * rows[f, j, c]
            for c in range(size):
                after += rows[f, i, c] * rows[f, i, c]
            scale = np.float32(1 / math.sqrt(after) if after > tolerance * before else 0)
            for c in range(size):
                rows[f, i, c] *= scale
