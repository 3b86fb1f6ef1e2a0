"""The solute of a box in implicit solvent, where a run learns what it then only corrects in the box."""

from dataclasses import replace
from typing import TypeVar

import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.continuum import WATER_DIELECTRIC, charged_force, continuum, leading_part
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.packing import making_room, radii_of, superposed

S = TypeVar("S", bound=MolecularSystem)
LIQUID_FRICTION = 10.0  # 1/ps, added to the bath's: a small molecule then diffuses about as it does in water
OTHER_DIELECTRIC = 10.0  # of any solvent but water. No result depends on it


def in_continuum(system: S) -> S | None:
    """None unless the solute is one molecule in solvent, is listed first, and runs on the batched engine alone."""
    if not system.in_solvent:
        return None
    count = len(system.solute)
    if system.n_leading > count or count < 4 or not nx.is_connected(system.molecule.graph):
        return None
    if (alone := leading_part(system.system, count)) is None or (charges := charged_force(alone)) is None:
        return None
    topology = system.leading_topology(count)
    topology.setPeriodicBoxVectors(None)
    if any(atom.element is None for atom in topology.atoms()):  # a virtual site has no Born radius
        return None
    in_water = any(residue.name == "HOH" for residue in system.topology.residues())
    alone.addForce(continuum(charges, topology, WATER_DIELECTRIC if in_water else OTHER_DIELECTRIC))
    bath = replace(system.bath, friction=system.bath.friction + LIQUID_FRICTION)
    implicit = system.with_physics(alone, topology, system.structures[:, :count], bath)
    implicit.engine_choice, implicit.platform = "auto", None
    return implicit if implicit.choose_engine(confirm=False).is_quick else None


def in_box(system: MolecularSystem, solutes: Array) -> Array:
    """Frames of the whole system that hold these conformers of its solute. Their solvent has yet to settle."""
    assert system.box is not None
    count, radii = solutes.shape[1], radii_of(system.molecule.numbers)
    frames = np.repeat(system.structures[:1], len(solutes), axis=0)
    for frame, solute in zip(frames, solutes.astype(float), strict=True):
        frame[:count] = superposed(solute, frame[:count])
        frame[:] = making_room(frame, radii, system.solvent, system.box)
    return frames
