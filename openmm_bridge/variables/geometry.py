"""Compiled geometry for batches of frames shaped (frame, atom, 3)."""

import math

import numpy as np
from numba import njit

from openmm_bridge.arrays import Array

Vector = tuple[float, float, float]
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")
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


@inline
def _between(x: Array, frame: int, i: int, j: int, box: Array) -> Vector:
    """The vector from atom i to the nearest image of atom j. A box of zeros means no box."""
    d = _plus(_get(x, frame, j), -1.0, _get(x, frame, i))
    if box[0, 0] > 0:
        d = _plus(d, -np.rint(d[2] / box[2, 2]), (box[2, 0], box[2, 1], box[2, 2]))
        d = _plus(d, -np.rint(d[1] / box[1, 1]), (box[1, 0], box[1, 1], box[1, 2]))
        d = _plus(d, -np.rint(d[0] / box[0, 0]), (box[0, 0], box[0, 1], box[0, 2]))
    return d


@kernel
def internal_coordinates(x: Array, table: Array, box: Array, values: Array, gradients: Array) -> None:
    """Measure each row of `table`: a column of `values`, then two, three or four atoms, padded with −1.

    The gradients are added to `gradients`, shaped (frame, column, atom, 3), unless that is empty.
    """
    wanted = gradients.size > 0
    for f in range(len(x)):
        for entry in range(len(table)):
            row, i, j, k, m = table[entry, 0], table[entry, 1], table[entry, 2], table[entry, 3], table[entry, 4]
            a = _between(x, f, i, j, box)
            if k < 0:
                length = math.sqrt(_dot(a, a))
                values[f, row] = length
                if wanted:
                    _add(gradients, f, row, i, -1 / length, a)
                    _add(gradients, f, row, j, 1 / length, a)
                continue
            b = _between(x, f, j, k, box)
            ab, bb = _cross(a, b), _dot(b, b)
            if m < 0:
                area = math.sqrt(_dot(ab, ab)) + 1e-30
                values[f, row] = math.atan2(area, -_dot(a, b))
                if wanted:
                    first = _scaled(1 / (area * _dot(a, a)), _cross(a, ab))
                    last = _scaled(1 / (area * bb), _cross(b, ab))
                    _add(gradients, f, row, i, 1.0, first)
                    _add(gradients, f, row, j, -1.0, _plus(first, 1.0, last))
                    _add(gradients, f, row, k, 1.0, last)
                continue
            c = _between(x, f, k, m, box)
            bc, length = _cross(b, c), math.sqrt(bb)
            values[f, row] = math.atan2(np.float32(length * _dot(a, bc)), np.float32(_dot(ab, bc)))
            if wanted:
                first, last = _scaled(-length / _dot(ab, ab), ab), _scaled(length / _dot(bc, bc), bc)
                lever = _plus(_scaled(_dot(a, b) / bb, first), -_dot(c, b) / bb, last)
                _add(gradients, f, row, i, 1.0, first)
                _add(gradients, f, row, j, -1.0, _plus(first, 1.0, lever))
                _add(gradients, f, row, k, -1.0, _plus(last, -1.0, lever))
                _add(gradients, f, row, m, 1.0, last)


@kernel
def gaps_outside(values: Array, ranges: Array) -> Array:
    """How far each value lies outside its range. A row of `ranges` is column, low, width and period (0 for none)."""
    gaps = np.zeros_like(values)
    for entry in range(len(ranges)):
        column, low, width, period = int(ranges[entry, 0]), ranges[entry, 1], ranges[entry, 2], ranges[entry, 3]
        for f in range(len(values)):
            offset = values[f, column] - (low + width / 2)
            if period > 0:
                offset -= period * np.rint(offset / period)
            gaps[f, column] = max(abs(offset) - width / 2, 0.0)
    return gaps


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
def orthonormalize(rows: Array) -> None:
    """Gram–Schmidt on (frame, row, coordinate), in place. A row that earlier rows already span becomes zero."""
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
            scale = np.float32(1 / math.sqrt(after) if after > 1e-5 * before else 0)
            for c in range(size):
                rows[f, i, c] *= scale
