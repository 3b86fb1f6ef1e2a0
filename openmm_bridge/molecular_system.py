"""A System in its bath, with some variables and any number of named states."""

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import networkx as nx
import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.batched.regions import OUTSIDE as OUTSIDE
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.systems import box_of, default_timestep, system_digest
from openmm_bridge.errors import InputError
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.molecule.graph import make_whole, particle_graph
from openmm_bridge.molecule.rotors import Rotor
from openmm_bridge.store import digest
from openmm_bridge.units import positive
from openmm_bridge.variables.kinds import TorchVariable, Variable
from openmm_bridge.variables.space import Region, Space, State, labels_in, range_table
from openmm_bridge.variables.spans import Span

MAX_VARIABLES = 64
MAX_ATOMS = 200_000
FRAME_INTERVAL = 0.01  # ps
FEWEST_SOLVENT = 20  # molecules in a box, beside the solute


def shown(variable: Variable, value: float) -> str:
    """A variable's value as users write it."""
    if variable.unit == unit.radian:
        return f"{np.degrees(value):.0f} deg"
    return f"{value:.3g} {variable.unit.get_symbol() if variable.unit != unit.dimensionless else ''}".strip()


@dataclass(frozen=True)
class Stirred:
    """A motion that walkers are helped across, by raising the free energies `heights` of its bins by `lift`, in kT."""

    bins: Span
    heights: Array
    lift: Array


class MolecularSystem:
    """A System under LangevinMiddle dynamics. It has one state without ranges, which is a structure, or several with.

    `timestep` is by default 2 fs if every bond to hydrogen is constrained, else 1 fs. `engine` is "auto", "batched" or
    "openmm"; naming an OpenMM `platform` selects the OpenMM engine.
    """

    former_system: openmm.System | None = None  # what release 0.1.0 built from the same job, if that differs
    horizon: float | None = None  # ps that a control has
    holds: tuple[Span, ...] | None = None  # the wells that slow motions stay in. None: amides and the like keep theirs
    stirred: tuple[Stirred, ...] = ()

    def __init__(
        self,
        system: openmm.System,
        topology: app.Topology,
        states: Sequence[State],
        variables: Sequence[Variable] = (),
        *,
        temperature: Any = 300 * unit.kelvin,
        friction: Any = 1 / unit.picosecond,
        timestep: Any = None,
        avoid: Sequence[Mapping[str, tuple[Any, Any]]] = (),
        engine: str = "auto",
        platform: str | None = None,
    ) -> None:
        self.system, self.topology, self.states = system, topology, tuple(states)
        if timestep is None:
            timestep = default_timestep(system, topology)
        self.bath = Bath(
            positive(temperature, unit.kelvin, "temperature"),
            positive(friction, unit.picosecond**-1, "friction"),
            positive(timestep, unit.picosecond, "timestep"),
        )
        self.engine_choice, self.platform = engine, platform
        self._check_sizes(variables)
        self.box = box_of(system)
        self.structures = np.stack([state.positions for state in states])  # whole molecules, in nm
        if self.box is not None:
            self.structures = np.stack([make_whole(positions, self.graph, self.box) for positions in self.structures])
        self.space = Space(variables, self.box)
        self.regions = tuple(Region(state.name, state.ranges, self.space) for state in states if len(states) > 1)
        self.avoided = [Region("to avoid", ranges, self.space) for ranges in avoid]
        self._ranges = range_table([*self.regions, *self.avoided])
        if self.regions:
            self._check_states()

    def _check_sizes(self, variables: Sequence[Variable]) -> None:
        n_atoms = self.system.getNumParticles()
        if n_atoms > MAX_ATOMS:
            raise InputError(f"The System has {n_atoms} particles; the limit is {MAX_ATOMS}.")
        if self.topology.getNumAtoms() != n_atoms:
            raise InputError(f"The topology has {self.topology.getNumAtoms()} atoms but the System has {n_atoms}.")
        if len(self.states) < 2 and (not self.states or self.states[0].ranges):
            raise InputError("Give one state without ranges, or several states with them.")
        for state in self.states:
            if state.positions.shape != (n_atoms, 3) or not np.isfinite(state.positions).all():
                raise InputError(f"The structure of state {state.name} must hold finite positions of {n_atoms} atoms.")
        if len(variables) > MAX_VARIABLES or (len(self.states) > 1 and not variables):
            raise InputError(f"Give between 1 and {MAX_VARIABLES} variables, not {len(variables)}.")
        names = [variable.name for variable in variables]
        for variable in variables:
            if names.count(variable.name) > 1:
                raise InputError(f"Two variables are named {variable.name}.")
            if outside := [atom for atom in variable.atoms if not 0 <= atom < n_atoms]:
                raise InputError(f"Variable {variable.name} uses atom {outside[0]}, but atoms are 0 to {n_atoms - 1}.")

    def _check_states(self) -> None:
        for (one, first), (other, second) in combinations(zip(self.states, self.regions, strict=True), 2):
            if first.overlaps(second):
                raise InputError(
                    f"States {one.name} and {other.name} overlap: give them separate ranges of at least one variable."
                )
        for state, region, values in zip(self.states, self.regions, self.space.values(self.structures), strict=True):
            if any(other.overlaps(region) for other in self.avoided):
                raise InputError(f"A state to avoid overlaps {state.name}: give them separate ranges of a variable.")
            for column, (low, width) in region.bounds.items():
                if not region.holds(column, values[column]):
                    variable = self.space.variables[column]
                    raise InputError(
                        f"The structure of state {state.name} lies outside that state: {variable.name} is "
                        f"{shown(variable, values[column])}, but the range runs upward from "
                        f"{shown(variable, low)} to {shown(variable, low + width)}."
                    )

    def holding(self, holds: Sequence[Span], stirred: Sequence[Stirred] = ()) -> Self:
        """The same question, for walkers that keep some motions in their wells and are helped across others."""
        _ = self.engine, self.molecule  # the copy shares them
        held = copy.copy(self)
        held.holds, held.stirred = tuple(holds), tuple(stirred)
        return held

    def with_physics(self, system: openmm.System, topology: app.Topology, structures: Array, bath: Bath) -> Self:
        """The same question for another System, in which the solute's atoms have the same numbers."""
        other = copy.copy(self)
        for name in [name for name in vars(other) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(other, name)
        other.system, other.topology, other.structures, other.bath = system, topology, structures, bath
        other.states = tuple(replace(state, positions=x) for state, x in zip(self.states, structures, strict=True))
        other.box, other.former_system = box_of(system), None
        other.space = Space(self.space.variables, other.box)
        return other

    def with_forces(self, system: openmm.System) -> Self:
        """The same question for a System that differs only in its forces. The chemistry stays as it was perceived."""
        other = self.with_physics(system, self.topology, self.structures, self.bath)
        other.molecule = self.molecule
        return other

    def as_given(self) -> Self:
        """The question before any motion was timed."""
        given = self.holding(())
        given.holds = None
        return given

    @property
    def limited(self) -> list[int]:
        """The columns of the variables that define the states."""
        return sorted({column for region in self.regions for column in region.bounds})

    def sites(self, variable: Variable) -> set[frozenset[int]]:
        """What a variable's torsions move: the bond that each turns about, or the centre that an improper bends."""
        sites = set()
        for atoms in (term.atoms for term in variable.terms if len(term.atoms) == 4 and term.origin > 0):
            centres = [atom for atom in atoms if set(atoms) <= {atom, *self.graph[atom]}]
            sites.add(frozenset(centres if len(centres) == 1 else atoms[1:3]))
        return sites

    @property
    def parting_sites(self) -> set[frozenset[int]]:
        """The bonds and centres that must move to get from one of the states to another."""
        pairs = combinations(self.regions, 2)
        columns = {
            c for one, other in pairs for c in one.bounds.keys() & other.bounds.keys() if not one.meets(other, c)
        }
        return {site for column in columns for site in self.sites(self.space.variables[column])}

    def labels(self, values: Array) -> Array:
        """The state of each frame, or OUTSIDE, from values shaped (frame, variable) that begin with the user's."""
        return labels_in(self._ranges, values)

    def speeds(self, space: Space, x: Array) -> Array:
        """The thermal speed of each variable at frames x, per ps."""
        gradients = np.zeros((len(x), len(space), *x.shape[1:]), np.float32)
        space.values(x, gradients)
        return np.sqrt(self.bath.kt * (np.square(gradients) * self.engine.inverse_masses).sum((2, 3)))

    def choose_engine(self, confirm: bool = True) -> Engine:
        options: dict[str, Any] = {"engine": self.engine_choice, "platform": self.platform, "confirm": confirm}
        return make_engine(self.system, self.structures[0], self.bath, **options)

    @cached_property
    def engine(self) -> Engine:
        return self.choose_engine()

    @cached_property
    def graph(self) -> nx.Graph:
        """The bonds, with each virtual site tied to the first atom that places it."""
        return particle_graph(self.topology, self.system)

    @cached_property
    def molecule(self) -> Molecule:
        """The chemistry of every molecule that a variable touches, or with no variables of the largest."""
        touched = [atom for variable in self.space.variables for atom in variable.atoms]
        largest = max(nx.connected_components(self.graph), key=len)
        return Molecule(self.topology, self.system, self.structures[0], touched or largest)

    @property
    def solute(self) -> Array:
        return self.molecule.atoms

    @property
    def n_leading(self) -> int:
        """How many atoms, from the first, hold all of the solute."""
        return int(self.solute.max()) + 1

    def leading_topology(self, n_atoms: int) -> app.Topology:
        """Of frames that hold only the first atoms."""
        if n_atoms == self.topology.getNumAtoms():
            return self.topology
        modeller = app.Modeller(self.topology, self.structures[0] * unit.nanometer)
        modeller.delete(list(self.topology.atoms())[n_atoms:])
        return modeller.topology

    @cached_property
    def solvent(self) -> list[list[int]]:
        """The particles of each other molecule."""
        solute = set(self.solute.tolist())
        return [sorted(atoms) for atoms in nx.connected_components(self.graph) if atoms.isdisjoint(solute)]

    @property
    def in_solvent(self) -> bool:
        """Whether the solute lies in a box of other molecules, which take most of the work."""
        return self.box is not None and len(self.solvent) >= FEWEST_SOLVENT

    @property
    def rotors(self) -> list[Rotor]:
        return self.molecule.rotors

    @property
    def frame_steps(self) -> int:
        """Time steps between frames. States are tested at frames."""
        return max(1, round(FRAME_INTERVAL / self.bath.timestep))

    @property
    def frame_interval(self) -> float:
        return self.frame_steps * self.bath.timestep

    def work_key(self) -> str:
        """A digest of all that a stored batch depends on: the fingerprint, the engine, and what neither shows."""
        in_torch = [variable for variable in self.space.variables if isinstance(variable, TorchVariable)]
        probes = self.structures + 0.01 * np.sin(np.arange(self.structures.size) ** 2).reshape(self.structures.shape)
        measured = [
            (variable.period, [f"{value:.4g}" for value in variable.values(probes.astype(np.float32))])
            for variable in in_torch
        ]
        holds = None if self.holds is None else [span.to_data() for span in self.holds]
        stirred = [(each.bins.to_data(), each.lift.tolist()) for each in self.stirred]
        return digest(self.fingerprint(), self.engine.name, measured, holds, stirred)

    def fingerprint(self) -> str:
        """A digest of the physics and the question, which changes whenever a result would."""
        variables = [
            (type(v).__name__, v.name, v.atoms, np.round(getattr(v, "reference", getattr(v, "pattern", 0)), 5).tolist())
            for v in self.space.variables
        ]
        bounds = [
            sorted((column, np.round(ends, 6).tolist()) for column, ends in r.bounds.items())
            for r in (*self.regions, *self.avoided)
        ]
        question = [variables, bounds, repr(self.bath), self.horizon, (self.structures.round(5) + 0.0).tolist()]
        system = system_digest(self.system, self.structures[0].round(5))
        return hashlib.sha256((system + json.dumps(question)).encode()).hexdigest()
