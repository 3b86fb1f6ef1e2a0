"""Solving (ω² + M^−½ K M^−½) d = g for blocks of replicas, where K = Σ k ∇q ∇qᵀ over internal coordinates q.

The matrix is held as its lower triangle, row by row, and is replaced by its Cholesky factor L. The diagonal of L is
held as its inverse.
"""

from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import inlined, routine
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, NO_BOX, measure
from openmm_bridge.dynamics.batched.lanes import Lanes, Rows, Vectors, dot, lanes, rsqrt, vectors
from openmm_bridge.dynamics.bias import INTERNAL


class Stiffness(NamedTuple):
    """The coordinates q and their k. With none, nothing gives way elastically."""

    internals: Array = np.zeros(0, INTERNAL)
    constants: Array = np.zeros(0, np.float32)
    floor: float = 0.0  # ω²


@inlined
def _row(matrix: Rows, index: int) -> Rows:
    return matrix + index * (index + 1) // 2


@inlined
def inner(a: Rows, b: Rows, count: int) -> Lanes:
    total = lanes(0.0)
    for triple in range(count // 3):
        total += dot(vectors(a)[triple], vectors(b)[triple])
    for index in range(count - count % 3, count):
        total += a[index] * b[index]
    return total


@routine
def _assemble(internals: Array, stiffness: Array, weights: Array, gradients: Rows, matrix: Rows) -> None:
    """Add K, with each atom's coordinates multiplied by its entry of `weights`."""
    for index, row in enumerate(internals):
        atoms, gradient = (row.first, row.second, row.third, row.fourth), gradients + GRADIENT_ROWS * index
        for a in range(3 * row.size):
            i = 3 * atoms[a // 3] + a % 3
            scaled = gradient[a] * (stiffness[index] * weights[atoms[a // 3]])
            for b in range(3 * row.size):
                j = 3 * atoms[b // 3] + b % 3
                if j <= i:
                    _row(matrix, i)[j] += scaled * gradient[b] * weights[atoms[b // 3]]


@routine
def _factorise(matrix: Rows, size: int) -> None:
    for i in range(size):
        own = _row(matrix, i)
        for j in range(i):
            own[j] = (own[j] - inner(own, _row(matrix, j), j)) * _row(matrix, j)[j]
        own[i] = rsqrt(own[i] - inner(own, own, i))


@routine
def factorise_stiffness(stiff: Stiffness, weights: Array, x: Vectors, factor: Rows, work: Rows) -> None:
    """Set `factor` to L. `weights` are the atoms' 1/√m."""
    size, gradients = 3 * len(weights), work + len(stiff.internals)
    measure(stiff.internals, NO_BOX, x, work, gradients)
    for i in range(size):
        for j in range(i + 1):
            _row(factor, i)[j] = lanes(stiff.floor * (i == j))
    _assemble(stiff.internals, stiff.constants, weights, gradients, factor)
    _factorise(factor, size)


@routine
def solve(factor: Rows, size: int, d: Rows) -> None:
    """Replace d by (L Lᵀ)⁻¹ d."""
    for i in range(size):
        d[i] = (d[i] - inner(_row(factor, i), d, i)) * _row(factor, i)[i]
    for i in range(size - 1, -1, -1):
        own = _row(factor, i)
        solved = d[i] = d[i] * own[i]
        for j in range(i):
            d[j] -= own[j] * solved
