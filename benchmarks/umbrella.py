"""Alanine dipeptide's reference values, with no learning: python benchmarks/umbrella.py [CASE ...] [--seed 0]

Umbrella windows all round φ give the equilibrium weight of frames on two slabs, one across each barrier. Every
transition passes through a slab, so shots both ways in time from those frames give the flux:

    flux = P(slabs) × mean of [the shot joins the two states] / (2 × its time in the slabs)

The 2 counts a path and its reverse once. The mean first passage is the chance of having last visited the start, over
the flux. Errors are over independent groups of replicas.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from alanine import write_job
from measure import header, row
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from openmm_bridge import Transition, load_job
from openmm_bridge.molecule.graph import beyond

CASES = ["friction-1", "friction-20", "500K"]
PHI, PSI = 0, 1
CENTRES = np.radians(np.arange(-180, 180, 10))
SPRING = 300.0  # kJ/mol/rad²
BARRIERS, HALF_SLAB = np.radians([0, 127]), np.radians(10)
GROUPS, REPLICAS = 4, 4  # replicas in each window of a group
SAMPLES, DISCARDED = 800, 100
KICKS, STEPS_A_KICK = 50, 2  # between samples
SHOTS, STEPS_A_FRAME = 4000, 4  # shots of a group


def wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def in_slabs(phi: np.ndarray) -> np.ndarray:
    return (abs(wrapped(phi[..., None] - BARRIERS)) < HALF_SLAB).any(-1)


def turned(transition: Transition, x: np.ndarray, variable: int, angles: np.ndarray) -> np.ndarray:
    """The frames with one torsion raised by `angles`, by a rigid turn."""
    _, near, far, _ = transition.space.variables[variable].atoms
    axes = x[:, far] - x[:, near]
    turns = Rotation.from_rotvec(angles[:, None] * axes / np.linalg.norm(axes, axis=1, keepdims=True)).as_matrix()
    side, result = sorted(beyond(transition.graph, near, far)), x.copy()
    result[:, side] = x[:, [far]] + (x[:, side] - x[:, [far]]) @ turns.transpose(0, 2, 1)
    return result


def sample_windows(transition: Transition, rng: np.random.Generator) -> np.ndarray:
    """Frames shaped (group, sample, atom, 3), with equally many from each window."""
    engine, space = transition.engine, transition.space
    bath = replace(engine.bath, friction=10.0)  # equilibrium does not depend on it
    centres = np.tile(CENTRES, GROUPS * REPLICAS)
    x = np.repeat(transition.structures[:1], len(centres), axis=0).astype(np.float32)
    x = turned(transition, x, PHI, centres - space.values(x)[:, PHI])
    x = engine.advance(x, np.zeros_like(x), rng, 100, bath=replace(bath, friction=2000.0, timestep=1e-4)).x[-1]
    v, frames = engine.thermal_velocities(x, rng), []
    for _ in range(SAMPLES):
        # ψ has barriers of its own, which Metropolis turns jump over.
        trial = turned(transition, x, PSI, rng.uniform(-np.pi, np.pi, len(x)))
        accepted = engine.energies(trial) - engine.energies(x) < bath.kt * rng.exponential(size=len(x))
        x[accepted] = trial[accepted]
        v[accepted] = engine.thermal_velocities(x, rng)[accepted]
        for _ in range(KICKS):
            gradients = np.zeros((len(x), len(space), *x.shape[1:]), np.float32)
            torque = -SPRING * wrapped(space.values(x, gradients)[:, PHI] - centres)
            impulse = (STEPS_A_KICK * bath.timestep * torque).astype(np.float32)
            v += impulse[:, None, None] * gradients[:, PHI] * engine.inverse_masses.astype(np.float32)
            segment = engine.advance(x, v, rng, STEPS_A_KICK, bath=bath)
            x, v = segment.x[-1], segment.v[-1]
        frames.append(x.reshape(GROUPS, -1, *x.shape[1:]).copy())
    return np.concatenate(frames[DISCARDED:], axis=1)


def unbiased_weights(phi: np.ndarray, kt: float) -> np.ndarray:
    """Each frame's share of equilibrium, by WHAM on bins of half a degree."""
    edges = np.linspace(-np.pi, np.pi, 721)
    bins = np.clip(np.digitize(phi, edges) - 1, 0, len(edges) - 2)
    counts = np.bincount(bins, minlength=len(edges) - 1)
    factors = np.exp(-0.5 * SPRING * wrapped((edges[1:] + edges[:-1]) / 2 - CENTRES[:, None]) ** 2 / kt)
    partition = np.ones(len(CENTRES))
    for _ in range(20_000):
        bin_weights = 1 / (factors / partition[:, None]).sum(0)
        partition = factors @ (counts * bin_weights)
        partition /= partition.sum()
    log_weights = np.log(bin_weights[bins])
    return np.exp(log_weights - logsumexp(log_weights))


@dataclass(frozen=True)
class Halves:
    """Runs from the slabs until they enter a state. Each array has an entry for each run."""

    state: np.ndarray
    frames: np.ndarray
    frames_in_slabs: np.ndarray


def run_to_a_state(transition: Transition, x: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> Halves:
    halves = Halves(np.full(len(x), -1), np.zeros(len(x)), np.zeros(len(x)))
    running = np.arange(len(x))
    while len(running):
        segment = transition.engine.advance(x, v, rng, STEPS_A_FRAME)
        values = transition.space.values(segment.x[-1])
        halves.frames[running] += 1
        halves.frames_in_slabs[running] += in_slabs(values[:, PHI])
        for state, region in enumerate(transition.regions):
            halves.state[running[region.contains(values)]] = state
        going = halves.state[running] < 0
        running, x, v = running[going], segment.x[-1][going], segment.v[-1][going]
    return halves


def estimate(transition: Transition, frames: np.ndarray, rng: np.random.Generator) -> list[float]:
    """From one group's frames: the flux per ps, the chance of the start, the share with ψ < 0, and the duration."""
    engine, interval = transition.engine, STEPS_A_FRAME * transition.bath.timestep
    phi, psi = transition.space.values(frames).T
    weights = unbiased_weights(phi, transition.bath.kt)
    on_slabs = weights * in_slabs(phi)
    chosen = rng.choice(len(frames), SHOTS, p=on_slabs / on_slabs.sum())
    x = frames[chosen]
    v = engine.thermal_velocities(x, rng)
    ahead, behind = run_to_a_state(transition, x, v, rng), run_to_a_state(transition, x, engine.reverse(x, v), rng)
    time_in_slabs = interval * (1 + ahead.frames_in_slabs + behind.frames_in_slabs)
    fluxes = on_slabs.sum() * (ahead.state != behind.state) / (2 * time_in_slabs)
    start = weights[(phi < BARRIERS[0]) | (phi > BARRIERS[1])].sum()
    share = np.average((psi[chosen] < 0) & (abs(phi[chosen]) < HALF_SLAB), weights=fluxes)
    duration = np.average(interval * (ahead.frames + behind.frames), weights=fluxes)
    return [fluxes.mean(), start, share, duration]


def measure(case: str, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        transition = load_job(write_job(case, Path(scratch))).transition
    rng = np.random.default_rng(seed)
    groups = np.array([estimate(transition, frames, rng) for frames in sample_windows(transition, rng)])
    flux, start, share, duration = groups.mean(0)
    flux_error, _, share_error, duration_error = groups.std(0, ddof=1) / np.sqrt(GROUPS)
    passage = f"{start / flux / 1000:.4g} ± {flux_error / flux:.1%}"
    row(case, passage, f"{share:.3f} ± {share_error:.3f}", f"{duration:.3f} ± {duration_error:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header("Case", "Mean first passage, ns", "Share ψ < 0", "Duration, ps")
    for name in options.cases:
        measure(name, options.seed)
