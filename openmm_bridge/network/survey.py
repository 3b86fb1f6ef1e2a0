"""The survey of motions: the wells of each, their populations and the rough barriers between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from openmm_bridge.arrays import Array, generator
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.flattening import Walk, walk
from openmm_bridge.equilibrium.identity import held_isomers
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import eased
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.mixture import Axis, Mixture
from openmm_bridge.network.motions import Kind, Motion, find_motions
from openmm_bridge.network.names import distinct, well_name
from openmm_bridge.network.wells import UNCLIMBED, Profile
from openmm_bridge.store import Record, digest
from openmm_bridge.variables.space import Space
from openmm_bridge.variables.spans import Span
from openmm_bridge.workers import Workplace

MAX_MOTIONS = 48  # the nearest to the user's variables
STREAMS = 2  # fixed, so that results do not depend on the cores
WALKERS = {"batched": 128, "openmm": 12}  # in a stream, by engine
MIN_ROUNDS, MAX_ROUNDS = 4, 40
CYCLES = 4  # of a round, for each motion
FEWEST_CYCLES, MOST_CYCLES = 12, 48
SETTLING_ROUNDS, LONGER = 6, 4  # after the climb: how many at most, and how much longer each is
SETTLED = 0.5  # kT
TRANSMISSION = 0.2  # the usual share of the passages over a crest that get from well to well
BARRIER_FREQUENCY = 20.0  # 1/ps: friction above this slows a crossing
RARE = 0.003  # the population below which a well matters only if paths pass through it
RARE_AMIDE = 0.02  # every peptide bond has a trace of cis, which would otherwise be every peptide's slowest motion
RARE_GATE = 1e-5  # a well of another motion may carry a transition's whole flux, however rare it is
PACE = Pace(turns=4)
LABEL = "Surveying motions"


@dataclass(frozen=True)
class Survey:
    """`frames` are walkers spread over every profile."""

    system: MolecularSystem
    profiles: list[Profile]
    frames: Replicas

    def values(self, profile: Profile, x: Array) -> Array:
        return Space([profile.motion.variable], self.system.box).values(x)[:, 0]

    def homes(self, profile: Profile) -> Array:
        """The well of each of the system's structures."""
        return profile.well_at(self.values(profile, self.system.structures))

    def is_limited(self, profile: Profile) -> bool:
        """Whether the ranges of the user's states bear on a motion."""
        system = self.system
        limited = {site for column in system.limited for site in system.sites(system.space.variables[column])}
        return bool(limited & system.sites(profile.motion.variable))

    def populated(self, profile: Profile) -> Array:
        """Marks the wells that matter in themselves: by their population, or because the user's states lie there."""
        if not self.system.regions:
            return profile.populations > (RARE_AMIDE if profile.motion.kind is Kind.AMIDE else RARE)
        wells = profile.populations > (RARE if self.is_limited(profile) else RARE_GATE)
        wells[self.homes(profile)] = True
        return wells

    def time(self, profile: Profile) -> float:
        """The motion's slowest relaxation, roughly, in ps."""
        return profile.relaxation_time(self.populated(profile))

    def barrier(self, profile: Profile) -> float:
        """The highest crest that must be crossed between its wells, in kT above its lowest point."""
        crests = [gap.height for gap in profile.joining(self.populated(profile))]
        return max(crests, default=profile.heights.min()) - float(profile.heights.min())

    def frame_in(self, profile: Profile, well: int) -> Array:
        """A frame near the bottom of a well."""
        offsets = self.values(profile, self.frames.x) - profile.wells[well].bottom
        return self.frames.x[np.cos(offsets).argmax()]

    def frames_within(self, holds: Sequence[Span] | None) -> Replicas:
        """The frames low in the wells that are held. One near a crest could be caught between that and the wall."""
        inside = np.ones(len(self.frames), bool)
        for profile in (p for p in self.profiles if p.motion.variable.name in [s.variable.name for s in holds or ()]):
            core = profile.wells[self.homes(profile)[0]].core
            inside &= [core.holds(value) for value in self.values(profile, self.frames.x)]
        return self.frames[inside]

    @cached_property
    def well_names(self) -> dict[Profile, list[str]]:
        names = {}
        for profile in self.profiles:
            own = [
                well_name(
                    self.system.molecule,
                    profile.motion,
                    well.bottom,
                    self.frame_in(profile, index),
                    core_is_chiral=not (well.core.holds(0) or well.core.holds(np.pi)),
                )
                for index, well in enumerate(profile.wells)
            ]
            names[profile] = distinct(own, [well.bottom for well in profile.wells])
        return names

    @property
    def unsurveyed(self) -> list[Span]:
        """The isomers of the stiff bonds that are none of the motions. They stay as they are."""
        return _unsurveyed(self.system, [profile.motion for profile in self.profiles])


def _unsurveyed(system: MolecularSystem, motions: list[Motion]) -> list[Span]:
    surveyed = {site for motion in motions for site in system.sites(motion.variable) if motion.periodic}
    fixed = system.molecule.fixed_torsions
    isomers = (span for span in held_isomers(system) if span.variable.atoms not in fixed)
    return [span for span in isomers if not system.sites(span.variable) <= surveyed]


def _attempts(system: MolecularSystem, mixture: Mixture, x: Array) -> Array:
    """For each motion, the flux over a crest, per ps, over the chance of the crest's bin."""
    speeds = system.speeds(mixture.space, x)
    transmission = TRANSMISSION / (1 + system.bath.friction / BARRIER_FREQUENCY)
    widths = np.array([axis.motion.bin_width for axis in mixture.axes])
    return transmission * np.median(speeds, axis=0) / math.sqrt(2 * math.pi) / widths


def relearn(
    mixture: Mixture, moves: Moves, streams: list[Replicas], cycles: int, rng: np.random.Generator, workplace: Workplace
) -> tuple[Mixture, list[Replicas], list[Array]]:
    """A flatter mixture from a round under this one, the walkers after it, and the visits of each axis's bins."""
    children = rng.spawn(len(streams))
    tasks = [(mixture, moves, PACE, stream, child, cycles) for stream, child in zip(streams, children, strict=True)]
    walks = list(workplace.map(walk, tasks))
    heights, visits = mixture.learn(Walk.joined(walks))
    axes = [replace(axis, heights=found) for axis, found in zip(mixture.axes, heights, strict=True)]
    return Mixture(axes, moves.engine.box), [done.freed for done in walks], visits


def _still_climbing(axis: Axis, visits: Array) -> bool:
    """Whether some bins lie unseen, and may be below the ceiling."""
    unseen = axis.flat & (visits == 0)
    return bool((unseen & (axis.heights < axis.ceiling)).any())


def _shift(before: Axis, after: Axis) -> float:
    """By how many kT the weight of any populated sixth of a profile has changed."""
    first, second = (
        logsumexp(-axis.heights.reshape(6, -1), axis=1) - logsumexp(-axis.heights) for axis in (before, after)
    )
    return float(np.abs(first - second)[np.maximum(first, second) > math.log(RARE)].max())


def _climb(system: MolecularSystem, motions: list[Motion], rng: np.random.Generator, workplace: Workplace) -> Record:
    axes = []
    for motion in motions:
        within_reach = np.array([motion.reach.holds(centre) for centre in motion.centres])
        level = np.full(BINS, math.log(BINS))
        axes.append(Axis(motion, level, within_reach, motion.ceiling / system.bath.kt, np.zeros(BINS)))
    mixture, moves = Mixture(axes, system.box), Moves(system.holding(_unsurveyed(system, motions)))
    structures = system.structures[np.arange(STREAMS * WALKERS[system.engine.name]) % len(system.structures)]
    streams = eased(moves, structures, mixture, rng).replicas().split(STREAMS)
    cycles = int(np.clip(CYCLES * len(motions), FEWEST_CYCLES, MOST_CYCLES))
    for index in range(MAX_ROUNDS):
        workplace.progress(LABEL, index, MAX_ROUNDS, "")
        mixture, streams, visits = relearn(mixture, moves, streams, cycles, rng, workplace)
        if index + 1 >= MIN_ROUNDS and not any(map(_still_climbing, mixture.axes, visits)):
            break
    for _ in range(SETTLING_ROUNDS):
        earlier = mixture
        mixture, streams, visits = relearn(
            mixture, moves, streams, max(LONGER * cycles, 2 * MOST_CYCLES), rng, workplace
        )
        if max(map(_shift, earlier.axes, mixture.axes)) < SETTLED:
            break
    workplace.progress(LABEL, 1, 1, "")
    heights = np.array([axis.heights for axis in mixture.axes])
    lifted = np.array([axis.flat & (axis.heights <= axis.ceiling) for axis in mixture.axes])
    heights[(np.array(visits) == 0) & ~lifted] = UNCLIMBED
    heights += logsumexp(-heights, axis=1, keepdims=True)
    frames = Replicas.joined(streams)
    return {"heights": heights, "attempts": _attempts(system, mixture, frames.x[:16]), **frames.to_record()}


def survey_motions(system: MolecularSystem, seed: int, workplace: Workplace) -> Survey:
    """Find the system's motions and climb their barriers, or take that from the store.

    In a periodic box this would cost as much as all else, so none are surveyed there.
    """
    system = system.as_given()
    motions = find_motions(system)[:MAX_MOTIONS] if system.box is None else []
    if not motions:
        x = system.structures.astype(np.float32)
        return Survey(system, [], Replicas.at(x, 0 * x))
    name = "motions-" + digest(system.work_key(), seed)
    if name not in workplace.store:
        workplace.store[name] = _climb(system, motions, generator(seed, "motions"), workplace)
    record = workplace.store[name]
    profiles = [Profile(*row) for row in zip(motions, record["heights"], record["attempts"].tolist(), strict=True)]
    return Survey(system, profiles, Replicas.at(record["x"], record["v"]))
