"""Making the network that users get from what was sampled: its states' structures, their symmetry, and what was held."""

from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.identity import held_isomers
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.edge_paths import edge_paths
from openmm_bridge.network.lumping import Lumping
from openmm_bridge.network.markov import jackknife
from openmm_bridge.network.result import Held, Network, NetworkState, SurveyedMotion
from openmm_bridge.network.sampler import Sampled
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.wells import UNCLIMBED
from openmm_bridge.workers import Workplace

COLD, COOLING_FRICTION, COOLING_STEPS = 1.0, 10.0, 1000  # K, 1/ps
EXAMPLES = 16  # that are cooled for each state
SAME_STATE = 0.8  # the share of a state's examples whose images must lie in one other state


def surveyed_motions(survey: Survey) -> list[SurveyedMotion]:
    """The motions that have more than one well, slowest first."""
    return [
        SurveyedMotion(
            name=profile.motion.name,
            kind=str(profile.motion.kind),
            atoms=tuple(profile.motion.variable.atoms),
            wells=dict(zip(survey.well_names[profile], profile.populations.tolist(), strict=True)),
            barrier_kj_per_mol=survey.barrier(profile) * survey.system.bath.kt,
            time_ns=1e-3 * survey.time(profile),
        )
        for profile in sorted(survey.profiles, key=survey.time, reverse=True)
        if survey.time(profile) > 0 and survey.barrier(profile) < UNCLIMBED / 2
    ]


def held_motions(survey: Survey, system: MolecularSystem) -> list[Held]:
    """What stays as the structures have it: motions that are too slow, and double bonds outside rings."""
    molecule, names = system.molecule, [atom.name for atom in system.topology.atoms()]
    profiles, held = {profile.motion.name: profile for profile in survey.profiles}, []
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


def cooled(system: MolecularSystem, x: Array, seed: int) -> Array:
    """Frames at the bottoms of their basins."""
    bath = replace(system.bath, temperature=COLD, friction=COOLING_FRICTION)
    return system.engine.advance(x, np.zeros_like(x), generator(seed, "cooling"), COOLING_STEPS, bath=bath).x[-1]


def _structure(sampled: Sampled, wells: Array, seed: int) -> Array:
    """The lowest of a state's cooled examples that still lies in it."""
    partition, examples = sampled.partition, sampled.tally.examples(wells)[:EXAMPLES]
    if not len(examples):
        return np.full(partition.system.structures.shape[1:], np.nan)
    frames = np.concatenate([examples, cooled(partition.system, examples, seed)])
    frames = frames[(partition.cores(partition.space.values(frames)) == wells).all(1)]
    lowest = frames[partition.system.engine.energies(frames).argmin()]
    return (lowest - lowest.mean(0) * partition.system.engine.isolated).astype(float)


def _images(sampled: Sampled, lumping: Lumping, names: list[str]) -> list[dict[str, str]]:
    """For each state, the first earlier one that it is a copy of, or else a mirror image of."""
    partition, wells = sampled.partition, lumping.microstates.wells
    state_of = dict(zip(partition.labels(wells).tolist(), lumping.state_of.tolist(), strict=True))
    images = []
    for state, heart in enumerate(wells[lumping.kept]):
        examples, twins = sampled.tally.examples(heart), []
        for symmetry in sampled.tally.plan.moves.symmetries if len(examples) else []:
            labels = partition.labels(partition.basins(partition.space.values(symmetry.apply(examples))))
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
    network = Network(
        system,
        states,
        slower_than,
        surveyed_motions(survey),
        held_motions(survey, system),
        lumping.kinetics,
        sampled.checks,
    )
    if len(states) == 1:
        return network
    paths, ends = edge_paths(sampled, lumping, seed, workplace)
    return replace(network, all_paths=paths, path_ends=ends)
