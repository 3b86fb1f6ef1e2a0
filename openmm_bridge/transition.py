"""The question that every stage works on: a system, its bath, some variables and two states."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.systems import box_of, default_timestep, system_digest
from openmm_bridge.errors import InputError
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.molecule.graph import make_whole, particle_graph
from openmm_bridge.molecule.rotors import Rotor
from openmm_bridge.store import digest
from openmm_bridge.units import positive
from openmm_bridge.variables.kinds import TorchVariable, Variable
from openmm_bridge.variables.space import Region, Space, State

MAX_VARIABLES = 64
MAX_ATOMS = 200_000
FRAME_INTERVAL = 0.01  # ps
OUTSIDE, START, END = -1, 0, 1  # labels of frames. The states to avoid follow END


def shown(variable: Variable, value: float) -> str:
    """A variable's value as users write it."""
    if variable.unit == unit.radian:
        return f"{np.degrees(value):.0f} deg"
    return f"{value:.3g} {variable.unit.get_symbol() if variable.unit != unit.dimensionless else ''}".strip()


class Transition:
    """A change from the state `start` to the state `end`, under LangevinMiddle dynamics.

    `timestep` is by default 2 fs if every bond to hydrogen is constrained, else 1 fs. `horizon` is the time that the
    control has, and is chosen during training if left out. `avoid` holds the ranges of third states: exact paths and
    rates are then those of the transitions that enter none. `engine` is "auto", "batched" or "openmm"; naming an
    OpenMM `platform` selects the OpenMM engine.
    """

    former_system: openmm.System | None = None  # what release 0.1.0 built from the same job, if that differs

    def __init__(
        self,
        system: openmm.System,
        topology: app.Topology,
        variables: Sequence[Variable],
        start: State,
        end: State,
        *,
        temperature: Any = 300 * unit.kelvin,
        friction: Any = 1 / unit.picosecond,
        timestep: Any = None,
        horizon: Any = None,
        avoid: Sequence[Mapping[str, tuple[Any, Any]]] = (),
        engine: str = "auto",
        platform: str | None = None,
    ) -> None:
        self.system, self.topology, self.start, self.end = system, topology, start, end
        if timestep is None:
            timestep = default_timestep(system, topology)
        self.bath = Bath(
            positive(temperature, unit.kelvin, "temperature"),
            positive(friction, unit.picosecond**-1, "friction"),
            positive(timestep, unit.picosecond, "timestep"),
        )
        self.horizon = None if horizon is None else positive(horizon, unit.picosecond, "horizon")
        self._engine_choice, self._platform = engine, platform
        self._check_sizes(variables)
        self.box = box_of(system)
        self.structures = np.stack([start.positions, end.positions])  # whole molecules, in nm
        if self.box is not None:
            self.structures = np.stack([make_whole(positions, self.graph, self.box) for positions in self.structures])
        self.space = Space(variables, self.box)
        self.regions = Region(start.name, start.ranges, self.space), Region(end.name, end.ranges, self.space)
        self.avoided = [Region("to avoid", ranges, self.space) for ranges in avoid]
        self._check_states()

    def _check_sizes(self, variables: Sequence[Variable]) -> None:
        n_atoms = self.system.getNumParticles()
        if n_atoms > MAX_ATOMS:
            raise InputError(f"The System has {n_atoms} particles; the limit is {MAX_ATOMS}.")
        if self.topology.getNumAtoms() != n_atoms:
            raise InputError(f"The topology has {self.topology.getNumAtoms()} atoms but the System has {n_atoms}.")
        for state in (self.start, self.end):
            if state.positions.shape != (n_atoms, 3) or not np.isfinite(state.positions).all():
                raise InputError(f"The structure of state {state.name} must hold finite positions of {n_atoms} atoms.")
        if not 0 < len(variables) <= MAX_VARIABLES:
            raise InputError(f"Give between 1 and {MAX_VARIABLES} variables, not {len(variables)}.")
        names = [variable.name for variable in variables]
        for variable in variables:
            if names.count(variable.name) > 1:
                raise InputError(f"Two variables are named {variable.name}.")
            if outside := [atom for atom in variable.atoms if not 0 <= atom < n_atoms]:
                raise InputError(f"Variable {variable.name} uses atom {outside[0]}, but atoms are 0 to {n_atoms - 1}.")
        if self.horizon is not None and not 50 <= self.horizon / self.bath.timestep <= 100_000:
            raise InputError(f"horizon = {self.horizon:g} ps must be between 50 and 100,000 time steps.")

    def _check_states(self) -> None:
        if self.regions[0].overlaps(self.regions[1]):
            raise InputError(
                f"States {self.start.name} and {self.end.name} overlap: "
                "give them separate ranges of at least one variable."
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

    @property
    def states(self) -> tuple[State, State]:
        return self.start, self.end

    @property
    def limited(self) -> list[int]:
        """The columns of the variables that define the two states."""
        return sorted({column for region in self.regions for column in region.bounds})

    def labels(self, values: Array) -> Array:
        """The state of each frame, or OUTSIDE, from values shaped (frame, variable) that begin with the user's."""
        labels = np.full(len(values), OUTSIDE, np.int16)
        for label, region in enumerate((*self.regions, *self.avoided)):
            labels[region.contains(values)] = label
        return labels

    def choose_engine(self, confirm: bool = True) -> Engine:
        options: dict[str, Any] = {"engine": self._engine_choice, "platform": self._platform, "confirm": confirm}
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
        """The chemistry of every molecule that a variable touches."""
        touched = [atom for variable in self.space.variables for atom in variable.atoms]
        return Molecule(self.topology, self.system, self.structures[0], touched)

    @property
    def solute(self) -> Array:
        return self.molecule.atoms

    @property
    def rotors(self) -> list[Rotor]:
        return self.molecule.rotors

    @cached_property
    def lengths(self) -> Array:
        """The natural unit of each of the user's variables."""
        return self.space.lengths(self.structures)

    @property
    def frame_steps(self) -> int:
        """Time steps between frames. States are tested at frames."""
        return max(1, round(FRAME_INTERVAL / self.bath.timestep))

    @property
    def frame_interval(self) -> float:
        return self.frame_steps * self.bath.timestep

    def work_key(self) -> str:
        """A digest of all that a stored batch depends on: the fingerprint, the engine, and the user's own functions."""
        in_torch = [variable for variable in self.space.variables if isinstance(variable, TorchVariable)]
        probes = self.structures + 0.01 * np.sin(np.arange(self.structures.size) ** 2).reshape(self.structures.shape)
        measured = [
            (variable.period, [f"{value:.4g}" for value in variable.values(probes.astype(np.float32))])
            for variable in in_torch
        ]
        return digest(self.fingerprint(), self.engine.name, measured)

    def fingerprint(self) -> str:
        """A digest of the physics and the question, which changes whenever a result would."""
        variables = [
            (type(v).__name__, v.name, v.atoms, np.round(getattr(v, "reference", 0), 5).tolist())
            for v in self.space.variables
        ]
        bounds = [
            sorted((column, np.round(ends, 6).tolist()) for column, ends in r.bounds.items())
            for r in (*self.regions, *self.avoided)
        ]
        question = [variables, bounds, repr(self.bath), self.horizon, (self.structures.round(5) + 0.0).tolist()]
        system = system_digest(self.system, self.structures[0].round(5))
        return hashlib.sha256((system + json.dumps(question)).encode()).hexdigest()
