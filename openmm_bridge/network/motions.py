"""The motions of a molecule that may be slow: turns of bonds, puckers of rings and inversions of pyramidal atoms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import CARBON, LARGEST_SMALL_RING, NITROGEN, Molecule
from openmm_bridge.molecule.peptides import peptide_torsions
from openmm_bridge.molecule.rotors import Quartet
from openmm_bridge.variables.kinds import Pucker, Torsion, Twist, Variable
from openmm_bridge.variables.spans import Span

PUCKER_RANGE = np.radians(120)  # on each side of flat, that a pucker's bins cover
CHAIR = np.radians(55)
AMINE = np.radians(50)  # by which the improper torsion of an amine is off flat
TURN_CEILING, SHAPE_CEILING = 200.0, 100.0  # kJ/mol, up to which barriers of bonds and of other motions are climbed


class Kind(StrEnum):
    BOND = "bond"
    AMIDE = "amide"
    AXIS = "axis"  # between two rings, or other flat groups
    RING = "ring"
    INVERSION = "inversion"


@dataclass(frozen=True, eq=False)
class Motion:
    """A motion's variable, and the values that are worth climbing to: `reach`, up to `ceiling` in kJ/mol."""

    name: str
    kind: Kind
    reach: Span
    ceiling: float

    @property
    def variable(self) -> Variable:
        return self.reach.variable

    @property
    def periodic(self) -> bool:
        return bool(self.variable.period)

    @property
    def bins(self) -> Span:
        half = np.pi if self.periodic else PUCKER_RANGE
        return Span(self.variable, -half, 2 * half)

    @property
    def bin_width(self) -> float:
        return self.bins.width / BINS

    @property
    def centres(self) -> Array:
        return self.bins.low + self.bin_width * (np.arange(BINS) + 0.5)

    def bin_of(self, values: Array) -> Array:
        return np.clip((values - self.bins.low) / self.bin_width, 0, BINS - 1).astype(np.intp)


def _turn(molecule: Molecule, name: str, atoms: Quartet, ceiling: float) -> Motion:
    j, k = atoms[1:3]
    flat_ends = molecule.graph.degree[j] == molecule.graph.degree[k] == 3
    in_a_ring = any(j in ring or k in ring for ring in molecule.rings if len(ring) <= LARGEST_SMALL_RING)
    kind = Kind.AMIDE if molecule.is_amide(j, k) else Kind.AXIS if flat_ends and in_a_ring else Kind.BOND
    variable: Variable = Torsion(name, atoms)
    if flat_ends and molecule.graph.has_edge(j, k):
        beside = [next(other for other in molecule.graph[centre] if other not in atoms) for centre in (j, k)]
        variable = Twist(name, (*atoms, *beside))
    return Motion(name, kind, Span(variable, -np.pi, 2 * np.pi), ceiling)


def _turns(system: MolecularSystem, names: list[str]) -> Iterator[Motion]:
    """Of rotatable bonds and of the bonds of macrocycles. A double bond turns only if that is the question."""
    molecule, parting = system.molecule, system.parting_sites
    usual = {frozenset(atoms[1:3]): (name, atoms) for atoms, name in peptide_torsions(system.topology).items()}
    small = [set(ring) for ring in molecule.rings if len(ring) <= LARGEST_SMALL_RING]
    ceilings = {r.atoms: TURN_CEILING for r in molecule.rotors if not r.symmetric or frozenset(r.bond) in parting}
    ceilings |= {t: SHAPE_CEILING for bond, t in molecule.ring_torsions.items() if not any(bond <= r for r in small)}
    for atoms, ceiling in ceilings.items():
        bond = frozenset(atoms[1:3])
        if atoms not in molecule.fixed_torsions or bond in parting:
            own_name = "_".join(names[atom] for atom in sorted(bond))
            yield _turn(molecule, *usual.get(bond, (own_name, atoms)), ceiling)


def _puckers(system: MolecularSystem, names: list[str]) -> Iterator[Motion]:
    """A six-ring that can be a chair moves along that shape. Another moves along its own, which a flip reverses."""
    molecule, structures = system.molecule, system.structures
    for ring in molecule.rings:
        trigonal = sum(molecule.numbers[atom] == CARBON and molecule.graph.degree[atom] < 4 for atom in ring)
        has_a_chair = len(ring) == 6 and trigonal < 2
        if not 4 <= len(ring) <= LARGEST_SMALL_RING or (molecule.is_flat(ring, structures) and not has_a_chair):
            continue
        name = f"ring_{names[ring[0]]}"
        if has_a_chair:
            pucker, amplitude = Pucker(name, ring), CHAIR
        else:
            shapes = np.array([[dihedral(x, (ring * 2)[k : k + 4]) for k in range(len(ring))] for x in structures])
            shape = max([shapes[0], *(shapes[0] - shapes[1:])], key=np.linalg.norm)
            pattern = (shape / shape[np.abs(shape).argmax()]).round(2)
            pucker, amplitude = Pucker(name, ring, pattern), np.abs(shapes @ pattern).max() / (pattern @ pattern)
        yield Motion(name, Kind.RING, Span(pucker, -amplitude, 2 * amplitude), SHAPE_CEILING)


def _is_amine(molecule: Molecule, atom: int) -> bool:
    """Such an atom is pyramidal, however flat a raw structure has it."""
    saturated = sum(molecule.graph.degree[other] in (1, 4) for other in molecule.graph[atom])
    return (
        molecule.numbers[atom] == NITROGEN
        and saturated > 1
        and not any(molecule.is_amide(atom, other) for other in molecule.graph[atom])
    )


def _inversions(system: MolecularSystem, names: list[str]) -> Iterator[Motion]:
    """Of pyramidal atoms. A stereocentre inverts only if that is the question."""
    molecule = system.molecule
    stable = {row[3] for row in molecule.stereocentres.tolist() if set(row[:3]) == set(molecule.graph[row[3]])}
    for centre, atoms in molecule.trigonal.items():
        may_invert = centre not in stable or frozenset([centre]) in system.parting_sites
        if may_invert and (molecule.is_pyramidal(centre) or _is_amine(molecule, centre)):
            bend = max(np.pi - abs(dihedral(system.structures[0], atoms)), AMINE)
            name = f"inversion_{names[centre]}"
            yield Motion(name, Kind.INVERSION, Span(Torsion(name, atoms), np.pi - bend, 2 * bend), TURN_CEILING)


def _as_the_user_has_it(system: MolecularSystem, motion: Motion, variables: list[Variable]) -> Motion:
    """With the name of a variable that measures the motion, and with that variable itself if it serves as well."""
    own = motion.variable
    for variable in (v for v in variables if system.sites(v) == system.sites(own)):
        serves = type(variable) is type(own) and motion.kind is not Kind.INVERSION
        return replace(motion, name=variable.name, reach=replace(motion.reach, variable=variable if serves else own))
    return motion


def find_motions(system: MolecularSystem) -> list[Motion]:
    """Every motion, those nearest to the user's variables first. No two variables share a name."""
    names = [atom.name for atom in system.topology.atoms()]
    variables = [system.space.variables[column] for column in (*system.limited, *range(len(system.space)))]
    taken, motions = set(system.space.names), list[Motion]()
    for found in (*_turns(system, names), *_puckers(system, names), *_inversions(system, names)):
        motion = _as_the_user_has_it(system, found, variables)
        name, variable = motion.name, motion.variable
        while name in (other.name for other in motions):
            name = f"{name}_{min(variable.atoms)}"
        while variable not in variables and variable.name in taken:
            variable = replace(variable, name=f"{variable.name}_{min(variable.atoms)}")
        taken.add(variable.name)
        motions.append(replace(motion, name=name, reach=replace(motion.reach, variable=variable)))
    if not variables:
        return motions
    bonds_away = nx.multi_source_dijkstra_path_length(system.graph, {atom for v in variables for atom in v.atoms})
    return sorted(motions, key=lambda motion: sum(sorted(bonds_away[atom] for atom in motion.variable.atoms)[:4]))
