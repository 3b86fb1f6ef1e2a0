"""Making the network that users get: its states' structures, their symmetry, and what was held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.identity import held_isomers
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.edge_paths import edge_paths
from openmm_bridge.network.lumping import Lumping
from openmm_bridge.network.markov import jackknife
from openmm_bridge.network.partition import Factor
from openmm_bridge.network.result import MEASURED, Held, Network, NetworkState, SurveyedMotion
from openmm_bridge.network.sampler import Sampled
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.tally import Microstates
from openmm_bridge.network.wells import UNCLIMBED
from openmm_bridge.workers import Workplace

COLD, COOLING_FRICTION, COOLING_STEPS = 1.0, 10.0, 1000  # K, 1/ps
EXAMPLES = 16  # that are cooled for each state
SAME_ENERGY = 0.3  # kT, on average: the order of an improper's atoms can make a force field slightly less symmetric
SAME_STATE = 0.8  # the share of a state's examples whose images must lie in one other state


def _measured(motion: SurveyedMotion, populated: Array, states: Microstates, factor: int) -> SurveyedMotion:
    """The motion with its populations and its time as the network has them, whatever the other motions do."""
    wells = [states.where(factor, well) for well in range(len(motion.wells))]
    populations = dict(zip(motion.wells, (np.array(wells) @ states.kinetics.shares[0]).tolist(), strict=True))
    sets = [well for well, matters in zip(wells, populated, strict=True) if matters and well.any()]
    if len(sets) < 2:
        return motion
    time = jackknife(1e-3 * states.kinetics.among(sets).relaxations()[0][:, 0])
    if time.relative_error > MEASURED:
        return motion
    return replace(motion, wells=populations, time_ns=time.value, time_error_ns=time.standard_error)


def surveyed_motions(
    survey: Survey, factors: Sequence[Factor] = (), states: Microstates | None = None
) -> list[SurveyedMotion]:
    """The motions that have more than one populated well, slowest first."""
    factor_of = {factor.profiles[0]: index for index, factor in enumerate(factors) if not factor.given}
    motions = []
    for profile in (p for p in survey.profiles if survey.time(p) > 0 and survey.barrier(p) < UNCLIMBED / 2):
        motion = SurveyedMotion(
            name=profile.motion.name,
            kind=str(profile.motion.kind),
            atoms=tuple(profile.motion.variable.atoms),
            wells=dict(zip(survey.well_names[profile], profile.populations.tolist(), strict=True)),
            barrier_kj_per_mol=survey.barrier(profile) * survey.system.bath.kt,
            time_ns=1e-3 * survey.time(profile),
        )
        if states and profile in factor_of:
            motion = _measured(motion, survey.populated(profile), states, factor_of[profile])
        motions.append(motion)
    return sorted(motions, key=lambda motion: -motion.time_ns)


def held_motions(survey: Survey, system: MolecularSystem) -> list[Held]:
    """What stays as the structures have it: motions that are too slow, and double bonds outside rings."""
    molecule, names = system.molecule, [atom.name for atom in system.topology.atoms()]
    profiles, held = {profile.motion.variable.name: profile for profile in survey.profiles}, []
    for span in (*(system.holds or ()), *held_isomers(system)):
        atoms = tuple(span.variable.atoms)
        if profile := profiles.get(span.variable.name):
            well = int(survey.homes(profile)[0])
            climbed = any(gap.height < UNCLIMBED / 2 for gap in profile.gaps if well in gap.wells)
            lifetime = 1e-3 * profile.lifetime(well) if climbed else None
            held.append(Held(profile.motion.name, survey.well_names[profile][well], atoms, lifetime))
        elif atoms not in molecule.fixed_torsions or frozenset(atoms[1:3]) not in molecule.ring_torsions:
            held.append(Held(f"{names[atoms[1]]}_{names[atoms[2]]}", "cis" if span.holds(0) else "trans", atoms, None))
    return held


def _cooled(system: MolecularSystem, x: Array, seed: int) -> Array:
    """Frames at the bottoms of their basins."""
    bath = replace(system.bath, temperature=COLD, friction=COOLING_FRICTION)
    return system.engine.advance(x, np.zeros_like(x), generator(seed, "cooling"), COOLING_STEPS, bath=bath).x[-1]


def _structure(sampled: Sampled, wells: Array, seed: int) -> Array:
    """The lowest of a state's cooled examples that still lies in it."""
    partition, examples = sampled.partition, sampled.tally.examples(wells)[:EXAMPLES]
    if not len(examples):
        return np.full(partition.system.structures.shape[1:], np.nan)
    frames = np.concatenate([examples, _cooled(partition.system, examples, seed)])
    frames = frames[(partition.cores(partition.space.values(frames)) == wells).all(1)]
    lowest = frames[partition.system.engine.energies(frames).argmin()]
    return (lowest - lowest.mean(0) * partition.system.engine.isolated).astype(float)


def _images(sampled: Sampled, lumping: Lumping, names: list[str]) -> list[dict[str, str]]:
    """For each state, the first earlier one that it is a copy of, or else a mirror image of."""
    partition, wells = sampled.partition, lumping.microstates.wells
    state_of = dict(zip(partition.labels(wells).tolist(), lumping.state_of.tolist(), strict=True))
    images, engine = [], partition.system.engine
    for state, heart in enumerate(wells[lumping.kept]):
        examples, twins = sampled.tally.examples(heart), []
        for symmetry in sampled.tally.plan.moves.symmetries if len(examples) else []:
            moved = symmetry.apply(examples)
            if np.abs(engine.energies(moved) - engine.energies(examples)).mean() > SAME_ENERGY * engine.bath.kt:
                continue
            labels = partition.labels(partition.basins(partition.space.values(moved)))
            others, counts = np.unique([state_of.get(label, state) for label in labels.tolist()], return_counts=True)
            if counts.max() >= SAME_STATE * len(examples) and (twin := int(others[counts.argmax()])) < state:
                twins.append((symmetry.sign < 0, twin))
        images.append({"mirror_of" if mirrored else "copy_of": names[twin] for mirrored, twin in sorted(twins)[:1]})
    return images


def assemble(
    survey: Survey, sampled: Sampled, lumping: Lumping, slower_than: float, seed: int, workplace: Workplace
) -> Network:
    system, names = sampled.partition.system, lumping.names(sampled.partition)
    hearts, shares = lumping.microstates.wells[lumping.kept], lumping.kinetics.shares.T
    states = [
        NetworkState(name, jackknife(share), _structure(sampled, heart, seed), **images)
        for name, share, heart, images in zip(names, shares, hearts, _images(sampled, lumping, names), strict=True)
    ]
    motions = surveyed_motions(survey, sampled.partition.factors, lumping.microstates)
    held = held_motions(survey, system)
    network = Network(system, states, slower_than, motions, held, lumping.kinetics, sampled.checks)
    if len(states) == 1:
        return network
    paths, ends = edge_paths(sampled, lumping, seed, workplace)
    return replace(network, all_paths=paths, path_ends=ends, space=sampled.partition.space)
