"""The compiled parts of a push: the gradient of learning/network.py's ValueNetwork, and sums along the soft modes."""

import math
from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.blocks import aligned_rows, load, store
from openmm_bridge.dynamics.batched.compiling import driver, inlined, routine, summing
from openmm_bridge.dynamics.batched.lanes import WIDTH, Rows, lanes, minimum, rows_of
from openmm_bridge.dynamics.batched.maths import circle, exp2
from openmm_bridge.dynamics.langevin import BOLTZMANN

OVERHEATED, FADING = 800.0, 400.0  # K: where the push begins to fade, and over what span. 2 fs fails near 2,000 K
LOCAL_ENERGY = 100.0  # kJ/mol of kinetic energy that a barrier may take, however few atoms share it
_LOG2E = math.log2(math.e)


class NetworkTables(NamedTuple):
    """Views of a ValueNetwork's tensors."""

    centres: Array
    rates: Array
    periodic: Array
    clock_rates: Array
    momentum: float  # scales that input
    weights: tuple[Array, ...]  # of the hidden layers
    thresholds: tuple[Array, ...]
    output: Array
    scale: Array


class Solute(NamedTuple):
    """Where the modes' coordinates lie among all of a frame's, and √m and 1/√m of each."""

    places: Array
    root_masses: Array
    inverse_root_masses: Array


@routine
def _multiply(matrix: Array, across: int, along: int, source: Rows, count: int, target: Rows, results: int) -> None:
    """Set target[i] = Σⱼ matrix.flat[i × across + j × along] source[j], four at a time."""
    for start in range(0, results, 4):
        first = min(start, results - 4)
        a = b = c = d = lanes(0.0)
        for j in range(count):
            place, value = np.uintp(first * across + j * along), source[j]
            a += value * matrix.flat[place]
            b += value * matrix.flat[place + np.uintp(across)]
            c += value * matrix.flat[place + np.uintp(2 * across)]
            d += value * matrix.flat[place + np.uintp(3 * across)]
        target[first], target[first + 1], target[first + 2], target[first + 3] = a, b, c, d


@routine
def _input_gradient(network: NetworkTables, signal: Rows, spare: Rows, slopes: Rows) -> Rows:
    """Return the rows of ∂V/∂inputs, given the inputs in `signal`. Both it and `spare` are used up."""
    width, depth = network.output.size, len(network.weights)
    for layer in range(depth):
        inputs = network.weights[layer].shape[1]
        _multiply(network.weights[layer], inputs, 1, signal, inputs, spare, width)
        for unit in range(width):
            total = spare[unit] + network.thresholds[layer][unit]
            gate = 1.0 / (1.0 + exp2(minimum(60.0, total * -_LOG2E)))
            silu = signal[unit] = total * gate
            slopes[layer * width + unit] = gate + silu * (1.0 - gate)
    for unit in range(width):
        signal[unit] = lanes(network.scale[0] * network.output[0, unit])
    for layer in range(depth - 1, -1, -1):
        inputs = network.weights[layer].shape[1]
        for unit in range(width):
            spare[unit] = signal[unit] * slopes[layer * width + unit]
        _multiply(network.weights[layer], 1, inputs, spare, width, signal, inputs)
    return signal


@routine
def _gradient_blocks(
    space: Array, network: NetworkTables, left: float, inputs: tuple[Array, ...], results: tuple[Array, Array]
) -> None:
    """`inputs` are the values, the momenta and the channels' tags."""
    count, clocks = len(network.centres), len(network.clock_rates)
    given = clocks + inputs[2].shape[1]
    widest = max(network.output.size, given + 3 * count)
    phases, cosines, sines = rows_of(space), rows_of(space) + count, rows_of(space) + 2 * count
    signal, spare, slopes = sines + count, sines + (count + widest), sines + (count + 2 * widest)
    first, second, momenta = signal + given, signal + (given + count), signal + (given + 2 * count)
    for block in range((len(inputs[0]) + WIDTH - 1) // WIDTH):
        load(inputs[0], block, phases)
        load(inputs[1], block, momenta)
        load(inputs[2], block, signal + clocks)
        for clock in range(clocks):
            signal[clock] = lanes(2 * math.exp(left * network.clock_rates[clock]) - 1)
        for n in range(count):
            phase = (phases[n] - network.centres[n]) * network.rates[n]
            cosines[n], sines[n] = circle(phase)
            first[n], second[n] = sines[n], cosines[n] if network.periodic[n] else phase
            momenta[n] *= network.momentum
        _input_gradient(network, signal, spare, slopes)
        for n in range(count):
            by_second = -sines[n] if network.periodic[n] else lanes(1.0)
            first[n] = (first[n] * cosines[n] + second[n] * by_second) * network.rates[n]
            momenta[n] *= network.momentum
        store(first, block, results[0])
        store(momenta, block, results[1])


@summing
def components(basis: Array, places: Array, vectors: Array, scales: Array, factor: float) -> Array:
    """The components along the modes of factor × scales × vectors, which are shaped (frame, atom, 3)."""
    found, scaled = np.empty(basis.shape[:2], np.float32), np.empty(len(places), np.float32)
    for frame in range(len(basis)):
        for index, place in enumerate(places):
            scaled[index] = factor * scales[index] * vectors.flat[np.uintp(3 * vectors.shape[1] * frame + place)]
        for mode in range(basis.shape[1]):
            total = np.float32(0)
            for index in range(len(places)):
                total += basis[frame, mode, index] * scaled[index]
            found[frame, mode] = total
    return found


@summing
def _combine(basis: Array, places: Array, amounts: Array, scales: Array, vectors: Array) -> None:
    """Set the solute's part of `vectors` to scales × the sum of the modes in these amounts."""
    total = np.empty(len(places), np.float32)
    for frame in range(len(basis)):
        for index in range(len(places)):
            total[index] = 0
        for mode in range(basis.shape[1]):
            amount = amounts[frame, mode]
            for index in range(len(places)):
                total[index] += amount * basis[frame, mode, index]
        for index, place in enumerate(places):
            vectors.flat[np.uintp(3 * vectors.shape[1] * frame + place)] = scales[index] * total[index]


@inlined
def _along(slopes: Array, by_values: Array, frame: int, mode: int) -> float:
    """The slope of V along a mode, through the variables."""
    total = 0.0
    for column in range(by_values.shape[1]):
        total += by_values[frame, column] * slopes[frame, column, mode]
    return total


@inlined
def _restraint(solute: Solute, v: Array, frame: int, temperature: float) -> float:
    """A factor that fades the push from 1 to 0 as the solute grows so hot that the time step would fail."""
    energy = 0.0
    for index, place in enumerate(solute.places):
        energy += 0.5 * (solute.root_masses[index] * v.flat[np.uintp(3 * v.shape[1] * frame + place)]) ** 2
    kelvin = (energy - LOCAL_ENERGY) / (0.5 * BOLTZMANN * len(solute.places))
    return min(max(1 - (kelvin - max(OVERHEATED, temperature)) / FADING, 0.0), 1.0)


@driver
def push(
    network: NetworkTables,
    solute: Solute,
    modes: tuple[Array, Array, Array],
    v: Array,
    tags: Array,
    left: float,
    bath: tuple[float, float, float],
) -> tuple[Array, Array, Array, Array]:
    """The shift, the momenta, ∂V/∂variables and ∂V/∂momenta. `bath` is (temperature, kick, length of a hold)."""
    (values, basis, slopes), (temperature, kick, hold) = modes, bath
    root_kt, (frames, count) = math.sqrt(BOLTZMANN * temperature), values.shape
    momenta = components(basis, solute.places, v, solute.root_masses, 1 / root_kt)
    by_values, by_momenta = np.empty((frames, count), np.float32), np.empty((frames, count), np.float32)
    rows = (len(network.weights) + 2) * network.output.size + 9 * count + 2 * (len(network.clock_rates) + tags.shape[1])
    _gradient_blocks(aligned_rows(rows), network, left, (values, momenta, tags), (by_values, by_momenta))
    amounts, shift = np.empty((frames, count), np.float32), np.zeros(v.shape, np.float32)
    for frame in range(frames):
        strength = kick / root_kt * _restraint(solute, v, frame, temperature)
        for mode in range(count):
            # The shift is held, so it should be right for the middle of the hold, by when the costate has moved on.
            held = by_momenta[frame, mode] - 0.5 * hold * root_kt * _along(slopes, by_values, frame, mode)
            amounts[frame, mode] = strength * held
    _combine(basis, solute.places, amounts, np.ones(len(solute.places), np.float32), shift)
    return shift, momenta, by_values, by_momenta


@driver
def lift(
    solute: Solute, basis: Array, slopes: Array, by_values: Array, by_momenta: Array, root_kt: float, atoms: int
) -> Array:
    """A gradient of V as a costate in Cartesian space, shaped (2, frame, atom, 3)."""
    costate = np.zeros((2, len(basis), atoms, 3), np.float32)
    amounts = np.empty((2, len(basis), basis.shape[1]), np.float32)
    for frame in range(len(basis)):
        for mode in range(basis.shape[1]):
            amounts[0, frame, mode] = _along(slopes, by_values, frame, mode)
            amounts[1, frame, mode] = by_momenta[frame, mode] / root_kt
    for half in range(2):
        _combine(basis, solute.places, amounts[half], solute.root_masses, costate[half])
    return costate
