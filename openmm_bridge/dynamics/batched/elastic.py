"""Solving (ω² + M^−½ K M^−½) d = g for blocks of replicas, where K = Σ k ∇q ∇qᵀ over internal coordinates q.

The matrix is held as its lower triangle, row by row, and is replaced by its Cholesky factor L. The diagonal of L is
held as its inverse.
"""

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.blocks import aligned_rows, load, store
from openmm_bridge.dynamics.batched.compiling import inlined, kernel, routine
from openmm_bridge.dynamics.batched.internals import GRADIENT_ROWS, NO_BOX, measure
from openmm_bridge.dynamics.batched.lanes import WIDTH, Lanes, Rows, dot, lanes, rows_of, rsqrt, vectors


@inlined
def _row(matrix: Rows, index: int) -> Rows:
    return matrix + index * (index + 1) // 2


@inlined
def _inner(a: Rows, b: Rows, count: int) -> Lanes:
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
            own[j] = (own[j] - _inner(own, _row(matrix, j), j)) * _row(matrix, j)[j]
        own[i] = rsqrt(own[i] - _inner(own, own, i))


@routine
def _solve(factor: Rows, size: int, d: Rows) -> None:
    """Replace d by (L Lᵀ)⁻¹ d."""
    for i in range(size):
        d[i] = (d[i] - _inner(_row(factor, i), d, i)) * _row(factor, i)[i]
    for i in range(size - 1, -1, -1):
        own = _row(factor, i)
        solved = d[i] = d[i] * own[i]
        for j in range(i):
            d[j] -= own[j] * solved


@kernel
def _solve_blocks(
    space: Array, internals: Array, stiffness: Array, weights: Array, floor: float, x: Array, d: Array
) -> None:
    size, positions = d.shape[2], rows_of(space)
    values = positions + size
    gradients = values + len(internals)
    solutions = gradients + GRADIENT_ROWS * len(internals)
    matrix = solutions + d.shape[1] * size
    for block in range((len(x) + WIDTH - 1) // WIDTH):
        load(x, block, positions)
        measure(internals, NO_BOX, vectors(positions), values, gradients)
        for i in range(size):
            for j in range(i + 1):
                _row(matrix, i)[j] = lanes(floor * (i == j))
        _assemble(internals, stiffness, weights, gradients, matrix)
        _factorise(matrix, size)
        load(d, block, solutions)
        for column in range(d.shape[1]):
            _solve(matrix, size, solutions + column * size)
        store(solutions, block, d)


def elastic_response(internals: Array, stiffness: Array, weights: Array, frequency: float, x: Array, g: Array) -> Array:
    """The d of each g, which is shaped (frame, any, 3 × atom). `weights` are the atoms' 1/√m, and `frequency` is ω."""
    size, d = g.shape[2], np.array(g, np.float32, order="C")
    rows = size * (1 + g.shape[1]) + (GRADIENT_ROWS + 1) * len(internals) + size * (size + 1) // 2
    _solve_blocks(
        aligned_rows(rows), internals, stiffness, weights, frequency**2, np.require(x, np.float32, ("C", "W")), d
    )
    return d
