"""The kernels that the engine calls. Each takes blocks from a `queue`, which threads may share, until none is left.

A tape holds, for each block and step: the positions before the step; then, for each constraint, the relative velocity
after the projection and the multipliers μ of the projection and λ of the position correction. It ends with the last
positions.
"""

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.bias_terms import add_bias_force
from openmm_bridge.dynamics.batched.blocks import centre, copy, load, store, take
from openmm_bridge.dynamics.batched.compiling import kernel, unknown_false
from openmm_bridge.dynamics.batched.constraints import differences, invert, project, push, restore
from openmm_bridge.dynamics.batched.lanes import (
    WIDTH,
    anywhere,
    dot,
    lanes,
    maximum,
    numbers,
    rows_of,
    sqrt,
    vectors,
    where,
)
from openmm_bridge.dynamics.batched.model import ForceTables
from openmm_bridge.dynamics.batched.noise import STREAM_ROWS, draw_normals, seed_streams
from openmm_bridge.dynamics.batched.potential import evaluate, place_sites, potential_rows
from openmm_bridge.dynamics.bias import BiasTables
from openmm_bridge.dynamics.langevin import PROBE, RUNAWAY_SPEED

_RECENTRE = 256  # steps; a molecule drifts several nm in a nanosecond


def workspace_rows(model: ForceTables) -> int:
    """Enough rows for any kernel here, apart from those of a bias."""
    constraints = 15 * len(model.constraints)
    return 18 * len(model.inverse_masses) + STREAM_ROWS + 1 + constraints + potential_rows(model)


def tape_rows(model: ForceTables) -> int:
    """The rows that one step takes on the tape."""
    return 3 * len(model.inverse_masses) + 5 * len(model.constraints)


@kernel
def evaluate_blocks(
    queue: Array, space: Array, model: ForceTables, positions: Array, forces: Array, energies: Array
) -> bool:
    """Fill `forces` and `energies`, either of which may be empty. `energies` is padded to whole blocks."""
    atoms, x = len(model.inverse_masses), rows_of(space)
    force, work = x + 3 * atoms, x + 6 * atoms
    while True:
        block = take(queue)
        if block < 0:
            return True
        load(positions, block, x)
        energy = evaluate(model, vectors(x), vectors(force), work, len(energies) > 0)
        if len(energies):
            rows_of(energies)[block] = energy
        if len(forces):
            store(force, block, forces)


@kernel
def constrain_blocks(queue: Array, space: Array, constraints: Array, sites: Array, positions: Array) -> bool:
    """Move `positions` onto the constraints and place their virtual sites."""
    atoms, count, x = positions.shape[1], len(constraints), rows_of(space)
    spare, work = vectors(x + 3 * atoms), x + 6 * atoms
    r, multipliers, errors, inverse = vectors(work), work + 3 * count, work + 4 * count, vectors(work + 8 * count)
    while True:
        block = take(queue)
        if block < 0:
            return True
        load(positions, block, x)
        middle = centre(vectors(x), atoms)
        if count:
            differences(constraints, vectors(x), r)
            invert(constraints, r, r, inverse)
            restore(constraints, r, inverse, vectors(x), multipliers, errors, spare)
        place_sites(sites, vectors(x))
        for i in range(atoms):
            vectors(x)[i] += middle
        store(x, block, positions)


@kernel
def noise_blocks(queue: Array, space: Array, seed: int, noise: Array) -> bool:
    """Fill `noise`, shaped (step, replica, atom, 3), with what `advance_blocks` draws from this seed."""
    streams = rows_of(space)
    while True:
        block = take(queue)
        if block < 0:
            return True
        seed_streams(streams, seed, WIDTH * block)
        for step in range(len(noise)):
            draw_normals(streams, streams + STREAM_ROWS, 3 * noise.shape[2])
            store(streams + STREAM_ROWS, block, noise[step])


@kernel
def advance_blocks(
    queue: Array,
    space: Array,
    model: ForceTables,
    bath: tuple[float, float, float],
    seed: int,
    steps: int,
    start: tuple[Array, Array, Array],
    result: tuple[Array, Array, Array, Array],
    biasing: tuple[BiasTables, float, Array, Array],
) -> bool:
    """Run from start = (x, v, shift) and fill result = (x, v, log-weight, tape). Return whether all stayed finite.

    `bath` is (time step, damping, kick). The shift and the tape may be empty. Log-weights fill whole blocks.

    `biasing` is (tables, kT, levels, scales), the last two for each replica, or empty. Unless they are empty, there is
    one frame, and velocities are in step with positions at both ends.
    """
    bias, kt, levels, scales = biasing
    total = steps * len(result[0])
    in_step = len(levels) > 0
    (positions, velocities, shifts), (x_frames, v_frames, log_weights, tape) = start, result
    constraints, weights = model.constraints, model.inverse_masses
    atoms, count = len(weights), len(constraints)
    size, dt, half, damping = 3 * atoms, np.float32(bath[0]), np.float32(bath[0] / 2), np.float32(bath[1])
    rate, kick = np.float32(1 / bath[0]), np.float32(bath[2])

    x_rows = rows_of(space)
    v_rows, shift_rows, spare_rows = x_rows + size, x_rows + 2 * size, x_rows + 3 * size
    x, v, shift, spare = vectors(x_rows), vectors(v_rows), vectors(shift_rows), vectors(spare_rows)
    streams = spare_rows + (size + 1)
    work = streams + STREAM_ROWS  # the constraints take it over once the forces are known
    notes, r, errors, inverse = work, vectors(work + 5 * count), work + 8 * count, vectors(work + 12 * count)

    finite = True
    while True:
        block = take(queue)
        if block < 0:
            return finite
        load(positions, block, x_rows)
        load(velocities, block, v_rows)
        middle = centre(x, atoms)
        shift_square = lanes(0.0)
        if len(shifts):
            load(shifts, block, shift_rows)
            for i in range(atoms):
                shift_square += dot(shift[i], shift[i])
        seed_streams(streams, seed, WIDTH * block)
        page = rows_of(tape) + block * tape.shape[1]

        for frame in range(len(x_frames)):
            cost = lanes(0.0)
            for step in range(frame * steps, (frame + 1) * steps + in_step):
                if step % _RECENTRE == _RECENTRE - 1:
                    middle += centre(x, atoms)
                evaluate(model, x, spare, work, unknown_false(steps))
                if len(bias.axes):
                    for i in range(atoms):
                        spare[i] *= rows_of(scales)[block]
                    add_bias_force(bias, np.float32(kt), rows_of(levels) + block, x, spare, work)
                kick_time = half if in_step and (step == 0 or step == total) else dt
                for i in range(atoms):
                    v[i] += spare[i] * (kick_time * weights[i])
                if step == total:
                    break
                if count:
                    differences(constraints, x, r)
                    invert(constraints, r, r, inverse)
                    project(constraints, r, r, inverse, v, notes + 3 * count)
                if len(tape):
                    copy(x_rows, page, size)
                    differences(constraints, v, vectors(notes))

                draw_normals(streams, spare_rows, size)
                overlap = 0.5 * shift_square
                for i in range(atoms):
                    noise, before = spare[i], v[i]
                    if len(shifts):
                        overlap += dot(shift[i], noise)
                        noise += shift[i]
                    after = before * damping + noise * (kick * np.sqrt(weights[i]))
                    v[i] = after
                    x[i] += (before + after) * half
                cost += overlap

                if count:
                    restore(constraints, r, inverse, x, notes + 4 * count, errors, spare)
                    for k in range(count):
                        errors[k] = notes[4 * count + k] * rate
                    push(constraints, errors, r, v)
                if len(tape):
                    copy(notes, page + size, 5 * count)
                    page += size + 5 * count

            place_sites(model.sites, x)
            motion = lanes(0.0)
            for i in range(atoms):
                spare[i] = x[i] + middle
                motion += dot(v[i], v[i] + spare[i] * 0.0)  # NaN if the position is not finite
            finite &= not anywhere(where(motion < RUNAWAY_SPEED**2, 0.0, 1.0) > 0.0)
            store(spare_rows, block, x_frames[frame])
            store(v_rows, block, v_frames[frame])
            work[0] = cost
            for lane in range(WIDTH):
                log_weights[WIDTH * block + lane] -= numbers(work)[lane]
        if len(tape):
            copy(x_rows, page, size)


@kernel
def pull_back_blocks(
    queue: Array,
    space: Array,
    model: ForceTables,
    bath: tuple[float, float, float],
    tape: Array,
    qx: Array,
    qv: Array,
) -> bool:
    """Carry the costates qx and qv from the end of the tape to its start, in place.

    The sweep works with ux = M⁻¹qx and uv = M⁻¹qv, which the constraints project just as they do velocities.
    """
    constraints, weights = model.constraints, model.inverse_masses
    atoms, count = len(weights), len(constraints)
    size, dt, half, damping = 3 * atoms, np.float32(bath[0]), np.float32(bath[0] / 2), np.float32(bath[1])
    rate, stride = np.float32(1 / bath[0]), size + 5 * count

    ux_rows = rows_of(space)
    uv_rows, work = ux_rows + size, ux_rows + 5 * size
    ux, uv, moved = vectors(ux_rows), vectors(uv_rows), vectors(ux_rows + 2 * size)
    ahead, behind = vectors(ux_rows + 3 * size), vectors(ux_rows + 4 * size)
    r, other, multipliers = vectors(work), vectors(work + 3 * count), work + 6 * count
    inverse = vectors(work + 7 * count)

    while True:
        block = take(queue)
        if block < 0:
            return True
        load(qx, block, ux_rows)
        load(qv, block, uv_rows)
        for i in range(atoms):
            ux[i] *= weights[i]
            uv[i] *= weights[i]

        for step in range((tape.shape[1] - size) // stride - 1, -1, -1):
            page = rows_of(tape) + (block * tape.shape[1] + step * stride)
            x, notes = vectors(page), page + size
            if count:  # the position correction, which also changed v
                differences(constraints, x, r)
                differences(constraints, vectors(page + stride), other)
                for i in range(atoms):
                    moved[i] = ux[i] + uv[i] * rate
                invert(constraints, r, other, inverse)
                project(constraints, r, other, inverse, moved, multipliers)
                push(constraints, multipliers, other, ux)
            for i in range(atoms):
                drift = ux[i] * half
                uv[i] = (uv[i] + drift) * damping + drift
            if count:  # the projection of v, and how both corrections turn with x
                differences(constraints, moved, other)
                push(constraints, notes + 4 * count, other, ux)
                invert(constraints, r, r, inverse)
                project(constraints, r, r, inverse, uv, multipliers)
                push(constraints, multipliers, vectors(notes), ux)
                differences(constraints, uv, other)
                push(constraints, notes + 3 * count, other, ux)

            # The kick: ux −= dt M⁻¹ H uv, by a central difference of forces over a displacement of norm PROBE.
            square = lanes(0.0)
            for i in range(atoms):
                square += dot(uv[i], uv[i])
            norm = maximum(1e-18, sqrt(square))
            for side in range(2):
                reach = (PROBE * (1 - 2 * side)) / norm
                for i in range(atoms):
                    moved[i] = x[i] + uv[i] * reach
                evaluate(model, moved, behind if side else ahead, work, unknown_false(side))
            scale = norm * (dt / (2 * PROBE))
            for i in range(atoms):
                ux[i] += (ahead[i] - behind[i]) * (scale * weights[i])

        for i in range(atoms):
            mass = 1 / weights[i] if weights[i] else 0.0
            ux[i] *= mass
            uv[i] *= mass
        store(ux_rows, block, qx)
        store(uv_rows, block, qv)
