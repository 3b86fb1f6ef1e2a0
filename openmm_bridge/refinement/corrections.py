"""Corrections to a force field that are linear in their parameters, and that the batched engine runs at little cost.

Each term is a parameter times `scale` times one of three forms of a distance, an angle or a torsion q:

    a spring, ½ (q − shape)²;    a wave, cos(shape × q);    a power, q^−shape.

Equivalent atoms share their parameters. A parameter of 1 is a large but usual correction.
"""

import copy
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import openmm
from scipy import sparse

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.continuum import charged_force
from openmm_bridge.dynamics.systems import constraints_of, plain
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.variables.kinds import Angle, Distance, Torsion
from openmm_bridge.variables.space import Space

SPRING, WAVE, POWER = range(3)
# Two springs, this far to either side of a coordinate's mean, set both its slope and its curvature there.
BOND, ACROSS_ANGLE, ANGLE = (0.01, 1e5), (0.02, 1.5e4), (0.25, 150.0)  # that distance, and their usual stiffness
WAVES, IMPROPER_WAVES, WAVE_HEIGHT = (1, 2, 3, 4), (1, 2), 4.0  # periodicities, and kJ/mol
WALL = 3.0  # kJ/mol at its mean distance, of the wall that makes a bond or an angle anharmonic
COULOMB, DISPERSION = 2.0, 0.5  # kJ/mol nm; and times the root of a pair's own repulsion, in kJ/mol
# Bounds on the parameters, which keep bonds from breaking and atoms from falling into each other.
WALLS, CHARGES, ATTRACTIONS, REPULSIONS = (0.0, 6.0), (-6.0, 6.0), (-1.5, np.inf), (-0.85, np.inf)
NEAR_BONDS, NEAR = 4, 0.33  # Pairs within so many bonds, or that come within so many nm, have parameters of their own
_KINDS = {2: Distance, 3: Angle, 4: Torsion}


class Term(NamedTuple):
    atoms: tuple[int, ...]
    form: int
    shape: float
    scale: float
    key: Hashable  # of its parameter
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of that


def _classes(molecule: Molecule, depth: int) -> dict[int, str]:
    """Atoms are alike if their surroundings are, to a depth of so many bonds."""
    graph = nx.Graph(molecule.graph)
    nx.set_node_attributes(graph, {atom: f"{molecule.numbers[atom]}," for atom in graph}, "element")
    hashes = nx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="element", iterations=depth)
    return {atom: own[-1] for atom, own in hashes.items()}


def _repulsions(system: openmm.System) -> Array:
    """The coefficient of r⁻¹² for each pair of atoms, or 0 if no NonbondedForce tells it."""
    count, force = system.getNumParticles(), charged_force(system)
    found = np.zeros((count, count))
    if force:
        _, sigma, epsilon = np.array([plain(force.getParticleParameters(n)) for n in range(count)]).T
        found = 4 * np.sqrt(np.outer(epsilon, epsilon)) * (np.add.outer(sigma, sigma) / 2) ** 12
        for i, j, _, size, depth in (plain(force.getExceptionParameters(n)) for n in range(force.getNumExceptions())):
            found[i, j] = found[j, i] = 4 * depth * size**12
    return found


class _Terms:
    """Lists the terms of a molecule, of which `x` are thermal frames."""

    def __init__(self, system: MolecularSystem, x: Array) -> None:
        self.system, self.molecule, self.graph, self.x = system, system.molecule, system.molecule.graph, x
        self.classes, self.types = _classes(self.molecule, len(self.graph)), _classes(self.molecule, 1)

    def _key(self, atoms: tuple[int, ...], classes: dict[int, str] | None = None) -> tuple[str, ...]:
        key = tuple((classes or self.classes)[atom] for atom in atoms)
        return min(key, key[::-1])

    def _with_means(self, rows: list[tuple[int, ...]]) -> Iterator[tuple[tuple[int, ...], Hashable, float]]:
        """Each row with its key, and the mean of its distance or angle over all rows of that key."""
        keys = [self._key(atoms) for atoms in rows]
        measured = Space([_KINDS[len(atoms)]("", atoms) for atoms in rows]).values(self.x).mean(0) if rows else []
        for atoms, key in zip(rows, keys, strict=True):
            yield atoms, key, float(np.mean([q for q, other in zip(measured, keys, strict=True) if other == key]))

    def _stretches(self, pairs: list[tuple[int, ...]], reach: float, stiffness: float) -> Iterator[Term]:
        for atoms, key, mean in self._with_means(pairs):
            yield from (Term(atoms, SPRING, mean + side * reach, stiffness, (key, reach, side)) for side in (-1, 1))
            yield Term(atoms, POWER, 12, WALL * mean**12, (key, reach), WALLS)

    def _bends(self) -> Iterator[Term]:
        graph, (reach, stiffness) = self.graph, ANGLE
        angles = [(a, centre, b) for centre in graph for a, b in combinations(sorted(graph[centre]), 2)]
        for atoms, key, mean in self._with_means(list(angles)):
            rests = [np.pi] if atoms[1] in self.molecule.straight else [mean - reach, min(mean + reach, np.pi)]
            yield from (Term(atoms, SPRING, rest, stiffness, (key, side)) for side, rest in enumerate(rests))
        across = {(a, b) for a, _, b in angles if not graph.has_edge(a, b)}
        yield from self._stretches(sorted(across), *ACROSS_ANGLE)

    def _waves(self) -> Iterator[Term]:
        graph = self.graph
        for j, k in (bond for bond in graph.edges if not self.molecule.straight.intersection(bond)):
            for atoms in ((i, j, k, m) for i in graph[j] for m in graph[k] if len({i, j, k, m}) == 4):
                yield from (Term(atoms, WAVE, n, WAVE_HEIGHT, (self._key(atoms), n)) for n in WAVES)
        for centre in (atom for atom in graph if graph.degree[atom] == 3):
            for axis in graph[centre]:  # the fold between the other two bonds, about this one
                a, b = (atom for atom in graph[centre] if atom != axis)
                key = self.classes[centre], self.classes[axis], "fold"
                yield from (Term((a, centre, axis, b), WAVE, n, WAVE_HEIGHT, (key, n)) for n in IMPROPER_WAVES)

    def _pairs(self) -> Iterator[Term]:
        apart, repulsions = dict(nx.all_pairs_shortest_path_length(self.graph)), _repulsions(self.system.system)
        pairs = [(i, j) for i, j in combinations(sorted(self.graph), 2) if apart[i][j] > 2]
        keys = [(self._key(pair), apart[pair[0]][pair[1]]) for pair in pairs]
        closest = (np.linalg.norm(self.x[:, i] - self.x[:, j], axis=1).min() for i, j in pairs)
        near = {key for key, distance in zip(keys, closest, strict=True) if key[1] <= NEAR_BONDS or distance < NEAR}
        for pair, own in zip(pairs, keys, strict=True):
            for key in [(self._key(pair, self.types), own[1] == 3), *[own] * (own in near)]:
                yield Term(pair, POWER, 1, COULOMB, (key, "coulomb"), CHARGES)
                if repulsion := repulsions[pair]:
                    yield Term(pair, POWER, 6, DISPERSION * np.sqrt(repulsion), (key, "dispersion"), ATTRACTIONS)
                    yield Term(pair, POWER, 12, repulsion / 2, (key, "repulsion"), REPULSIONS)

    def __iter__(self) -> Iterator[Term]:
        held = {frozenset(constraint[:2]) for constraint in constraints_of(self.system.system)}
        yield from self._stretches([bond for bond in self.graph.edges if frozenset(bond) not in held], *BOND)
        yield from self._bends()
        yield from self._waves()
        yield from self._pairs()


def _numbered(items: list[Any]) -> tuple[list[Any], Array]:
    """The distinct items, and the number of each item among them."""
    numbers = {item: number for number, item in enumerate(dict.fromkeys(items))}
    return list(numbers), np.array([numbers[item] for item in items])


@dataclass(frozen=True)
class Corrections:
    """The arrays have a row for each term, apart from `bounds`."""

    space: Space
    columns: Array  # in `space`
    forms: Array
    shapes: Array
    scales: Array
    parameters: Array  # the index of each term's
    bounds: Array  # (parameter, 2)

    @classmethod
    def of(cls, system: MolecularSystem, x: Array) -> "Corrections":
        """For a molecule of which `x` are thermal frames, from its states and its barrier."""
        terms = list(_Terms(system, x))
        coordinates, columns = _numbered([term.atoms for term in terms])
        keys, parameters = _numbered([(len(term.atoms), term.form, term.key) for term in terms])
        bounds = np.empty((len(keys), 2))
        bounds[parameters] = [term.bounds for term in terms]
        forms, shapes, scales = (np.array([getattr(t, name) for t in terms]) for name in ("form", "shape", "scale"))
        space = Space([_KINDS[len(atoms)]("", atoms) for atoms in coordinates])
        return cls(space, columns, forms, shapes, scales, parameters, bounds)

    def __len__(self) -> int:
        return len(self.bounds)

    def _forms_at(self, q: Array) -> tuple[Array, Array]:
        """Each term's value and slope, for a parameter of 1."""
        shape, cases = self.shapes, [self.forms == SPRING, self.forms == WAVE]
        power = np.where(self.forms == POWER, q, 1) ** -shape
        values = np.select(cases, [(q - shape) ** 2 / 2, np.cos(shape * q)], power)
        slopes = np.select(cases, [q - shape, -shape * np.sin(shape * q)], -shape * power / np.where(q, q, 1))
        return self.scales * values, self.scales * slopes

    def derivatives(self, frame: Array) -> tuple[Array, Array]:
        """Of a frame's energy and of its forces by each parameter, shaped (parameter,) and (parameter, 3 × atom)."""
        gradients = np.zeros((1, len(self.space), *frame.shape), np.float32)
        values, slopes = self._forms_at(self.space.values(frame[None], gradients)[0, self.columns].astype(float))
        by_coordinate = sparse.csr_array((slopes, (self.parameters, self.columns)), (len(self), len(self.space)))
        forces = -(by_coordinate @ gradients.reshape(len(self.space), -1))
        return np.bincount(self.parameters, values, len(self)), forces

    def added_to(self, system: openmm.System, parameters: Array) -> openmm.System:
        """A copy of `system` with the corrections, as forces of their own. Its energy is off by a constant."""
        bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
        torsions, pairs = openmm.PeriodicTorsionForce(), openmm.CustomBondForce("c1/r + c6/r^6 + c12/r^12")
        powers: dict[tuple[int, ...], dict[float, float]] = {}
        sizes = self.scales * parameters[self.parameters]
        for column, form, shape, size in zip(self.columns, self.forms, self.shapes, sizes, strict=True):
            atoms = tuple(self.space.variables[column].atoms)
            if form == SPRING:
                (bonds.addBond if len(atoms) == 2 else angles.addAngle)(*atoms, shape, size)
            elif form == WAVE:
                torsions.addTorsion(*atoms, int(shape), 0.0, size)
            else:
                powers.setdefault(atoms, {1: 0.0, 6: 0.0, 12: 0.0})[shape] += size
        for name in ("c1", "c6", "c12"):
            pairs.addPerBondParameter(name)
        for atoms, coefficients in powers.items():
            pairs.addBond(*atoms, list(coefficients.values()))
        corrected = copy.deepcopy(system)
        for force in (bonds, angles, torsions, pairs):
            force.setName(f"Refit{type(force).__name__}")
            corrected.addForce(force)
        return corrected
