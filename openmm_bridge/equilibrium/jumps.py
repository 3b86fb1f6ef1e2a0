"""What a cycle does to walkers after their dynamics: it undoes forbidden stretches, and tries turns and symmetries.

`jump` runs as compiled code, or as Python where an energy or a variable needs Python. Only `_energies` and `_values`
differ between the two.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.blocks import aligned_rows, copy_row
from openmm_bridge.dynamics.batched.compiling import driver, inlined, kernel
from openmm_bridge.dynamics.batched.kernels import evaluate_blocks
from openmm_bridge.dynamics.batched.lanes import WIDTH
from openmm_bridge.dynamics.batched.regions import OUTSIDE, Walls, label_frames
from openmm_bridge.dynamics.batched.variable_kernels import bias_on_levels, measure_frames
from openmm_bridge.dynamics.bias import BiasTables
from openmm_bridge.dynamics.langevin import RUNAWAY_SPEED

SECOND_TURN = 0.3  # the share of tries that turn two bonds
SMALL_TURN, JITTER = 0.2, 0.15  # of any angle; and radians about a turn to the next well
JUMP = 1.0  # radians: a smaller turn crosses no barrier
STAYS = 2  # the odds of no symmetry operation, against any one


class Turns(NamedTuple):
    """For each bond that may turn."""

    bonds: Array  # (bond, 2): the atoms of its axis
    starts: Array  # (bond + 1,): where the side that turns begins in `sides`
    sides: Array
    folds: Array  # the wells in a whole turn
    cumulative_odds: Array


class Images(NamedTuple):
    """For each symmetry operation, as a Symmetry has them."""

    orders: Array
    signs: Array


class Rules(NamedTuple):
    """The density that walkers sample, apart from the potential and the variables, and the moves that they have."""

    kt: float
    reference_energy: float
    scales: Array
    least_biases: Array
    bias: BiasTables
    walls: Walls
    identity: Walls  # in the space of the isomers
    turns: Turns
    images: Images


class Crowd(NamedTuple):
    """Walkers, whose arrays change in place. Energies and biases are in kT, the biases on each walker's own level."""

    x: Array
    v: Array
    levels: Array
    values: Array
    biases: Array
    energies: Array
    refusals: Array  # stretches of dynamics that were undone


def _energies(potential: Any, x: Array) -> Array:
    return potential.energies(x).astype(np.float64)


@overload(_energies, inline="always")
def _compiled_energies(potential, x):  # type: ignore[no-untyped-def]
    def energies(potential, x):  # type: ignore[no-untyped-def]
        queue = np.full(1, (len(x) + WIDTH - 1) // WIDTH, np.int64)
        found = np.empty(WIDTH * queue[0], np.float32)
        evaluate_blocks(queue, aligned_rows(potential.rows), potential.model, x, x[:0], found)
        return found

    return energies


def _values(space: Any, x: Array) -> Array:
    return space.values(x)


@overload(_values, inline="always")
def _compiled_values(space, x):  # type: ignore[no-untyped-def]
    return lambda space, x: measure_frames(space, x, np.empty((0, 0, 0, 0), np.float32))


@driver
def shut_out(walls: Walls, values: Array, biases: Array) -> None:
    """Make the bias infinite beyond the walls."""
    for row, label in enumerate(label_frames(values, walls.ranges)):
        if (label != OUTSIDE) != walls.inside:
            biases[row] = np.inf


@driver
def _replace_blown(crowd: Crowd, x: Array, v: Array) -> Array:
    """Put each walker that blew up back where it was, and mark those."""
    blown, size = np.zeros(len(x), np.bool_), 3 * x.shape[1]
    for row in range(len(x)):
        for index in range(row * size, (row + 1) * size):
            blown[row] |= not abs(v.flat[np.uintp(index)]) < RUNAWAY_SPEED
        if blown[row]:
            copy_row(crowd.x, row, x, row)
    return blown


@kernel
def _keep_or_undo(crowd: Crowd, x: Array, v: Array, values: Array, biases: Array, blown: Array) -> int:
    """Move walkers to the ends of their stretches, or reverse them. Returns how many blew up."""
    lost = 0
    for row in range(len(x)):
        lost += blown[row]
        if blown[row] or biases[row] == np.inf:
            crowd.refusals[row] += 1
            for atom in range(x.shape[1]):
                for axis in range(3):
                    crowd.v[row, atom, axis] = -crowd.v[row, atom, axis]
        else:
            copy_row(x, row, crowd.x, row)
            copy_row(v, row, crowd.v, row)
            copy_row(values, row, crowd.values, row)
            crowd.biases[row] = biases[row]
    return lost


@inlined
def _rotate(vectors: Array, row: int, atom: int, origin: tuple[float, float, float], matrix: Any) -> None:
    a, b, c = vectors[row, atom, 0] - origin[0], vectors[row, atom, 1] - origin[1], vectors[row, atom, 2] - origin[2]
    for axis in range(3):
        vectors[row, atom, axis] = origin[axis] + matrix[axis][0] * a + matrix[axis][1] * b + matrix[axis][2] * c


@kernel
def turn(turns: Turns, bond: int, angle: float, x: Array, v: Array, row: int) -> None:
    """Turn one side of a frame's bond, in place."""
    tail, head = turns.bonds[bond, 0], turns.bonds[bond, 1]
    pivot = np.float64(x[row, head, 0]), np.float64(x[row, head, 1]), np.float64(x[row, head, 2])
    a, b, c = pivot[0] - x[row, tail, 0], pivot[1] - x[row, tail, 1], pivot[2] - x[row, tail, 2]
    inverse = 1 / math.sqrt(a * a + b * b + c * c)
    a, b, c = a * inverse, b * inverse, c * inverse
    cos, sin = math.cos(angle), math.sin(angle)
    rest = 1 - cos
    rodrigues = (
        (cos + a * a * rest, a * b * rest - c * sin, a * c * rest + b * sin),
        (b * a * rest + c * sin, cos + b * b * rest, b * c * rest - a * sin),
        (c * a * rest - b * sin, c * b * rest + a * sin, cos + c * c * rest),
    )
    for index in range(turns.starts[bond], turns.starts[bond + 1]):
        _rotate(x, row, turns.sides[index], pivot, rodrigues)
        _rotate(v, row, turns.sides[index], (0.0, 0.0, 0.0), rodrigues)


@driver
def _propose_turns(turns: Turns, crowd: Crowd, x: Array, v: Array, rng: np.random.Generator) -> Array:
    """Set x and v to each walker with one bond turned, or two. Returns how many of its turns are jumps."""
    jumps = np.zeros(len(x), np.int64)
    for row in range(len(x)):
        copy_row(crowd.x, row, x, row)
        copy_row(crowd.v, row, v, row)
        for _ in range(2 if rng.random() < SECOND_TURN else 1):
            bond, draw = 0, rng.random()
            while bond + 1 < len(turns.bonds) and turns.cumulative_odds[bond] < draw:
                bond += 1
            kind, angle = int(3 * rng.random()), math.pi * (2 * rng.random() - 1)
            if kind == 1:
                angle *= SMALL_TURN
            elif kind == 2:
                angle = math.copysign(2 * math.pi / turns.folds[bond], angle) + JITTER * rng.standard_normal()
            turn(turns, bond, angle, x, v, row)
            jumps[row] += abs(angle) > JUMP
    return jumps


@driver
def _propose_images(images: Images, crowd: Crowd, x: Array, v: Array, rng: np.random.Generator) -> None:
    """Set x and v to each walker under a symmetry of its own, or as it is."""
    for row in range(len(x)):
        choice = int((len(images.signs) + STAYS) * rng.random())
        for atom in range(x.shape[1]):
            stays = choice >= len(images.signs)
            source, sign = (atom, 1) if stays else (images.orders[choice, atom], images.signs[choice])
            for axis in range(3):
                x[row, atom, axis] = sign * crowd.x[row, source, axis]
                v[row, atom, axis] = sign * crowd.v[row, source, axis]


@inlined
def _reduced(rules: Rules, energy: float) -> float:
    return (energy - rules.reference_energy) / rules.kt


@kernel
def _note_energies(rules: Rules, crowd: Crowd, energies: Array) -> None:
    for row in range(len(crowd.x)):
        crowd.energies[row] = _reduced(rules, energies[row])


@driver
def _hopeful(
    rules: Rules, crowd: Crowd, x: Array, energies: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array]:
    """The trials that some bias could let pass: their rows, positions and levels, and the bias that each must beat."""
    rows, levels, ceilings = np.empty(len(x), np.int64), np.empty(len(x), np.int64), np.empty(len(x))
    chosen, count = np.empty(x.shape, np.float32), 0
    for row in range(len(x)):
        level = crowd.levels[row]
        gain = rules.scales[level] * (crowd.energies[row] - _reduced(rules, energies[row]))
        ceiling = crowd.biases[row] + gain + rng.standard_exponential()
        if ceiling > rules.least_biases[level]:
            rows[count], levels[count], ceilings[count] = row, level, ceiling
            copy_row(x, row, chosen, count)
            count += 1
    return rows[:count], chosen[:count], levels[:count], ceilings[:count]


@kernel
def _accept(
    rules: Rules, crowd: Crowd, trial: tuple[Array, Array, Array, Array], hopeful: tuple[Array, Array, Array, Array]
) -> int:
    """Move the walkers that pass, and return the jumps that they made."""
    (x, v, energies, jumps), (rows, ceilings, values, biases), made = trial, hopeful, 0
    for index, row in enumerate(rows):
        if biases[index] < ceilings[index]:
            copy_row(x, row, crowd.x, row)
            copy_row(v, row, crowd.v, row)
            copy_row(values, index, crowd.values, row)
            crowd.biases[row], crowd.energies[row] = biases[index], _reduced(rules, energies[row])
            made += jumps[row]
    return made


def jump(
    potential: Any,
    space: Any,
    isomers: Any,
    rules: Rules,
    crowd: Crowd,
    x: Array,
    v: Array,
    tries: int,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Finish a cycle whose dynamics ended at x and v, which are used up. With negative `tries`, no move is tried.

    Returns how many walkers blew up, and the jumps that were made.
    """
    blown = _replace_blown(crowd, x, v)
    values = _values(space, x)
    biases = bias_on_levels(rules.bias, values, crowd.levels).biases
    shut_out(rules.walls, values, biases)
    shut_out(rules.identity, _values(isomers, x), biases)
    lost, made = _keep_or_undo(crowd, x, v, values, biases, blown), 0
    if tries < 0:
        return lost, made
    _note_energies(rules, crowd, _energies(potential, crowd.x))
    turns = tries if len(rules.turns.bonds) else 0
    for attempt in range(turns + (len(rules.images.signs) > 0)):
        if attempt < turns:
            jumps = _propose_turns(rules.turns, crowd, x, v, rng)
        else:
            jumps = np.zeros(len(x), np.int64)
            _propose_images(rules.images, crowd, x, v, rng)
        energies = _energies(potential, x)
        rows, chosen, levels, ceilings = _hopeful(rules, crowd, x, energies, rng)
        if len(rows):
            values = _values(space, chosen)
            biases = bias_on_levels(rules.bias, values, levels).biases
            shut_out(rules.walls, values, biases)
            if attempt == turns:
                shut_out(rules.identity, _values(isomers, chosen), biases)
            made += _accept(rules, crowd, (x, v, energies, jumps), (rows, ceilings, values, biases))
    return lost, made


compiled_jump = driver(jump)
