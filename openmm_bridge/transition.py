"""The question that the control and the exact ensemble work on: a system, its bath, some variables and two states."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.units import positive
from openmm_bridge.variables.kinds import Variable
from openmm_bridge.variables.space import State

START, END = 0, 1  # labels of frames. The states to avoid follow END


class Transition(MolecularSystem):
    """A change from the state `start` to the state `end`, under LangevinMiddle dynamics.

    `horizon` is the time that the control has, and is chosen during training if left out. `avoid` holds the ranges of
    third states: exact paths and rates are then those of the transitions that enter none. MolecularSystem explains the
    other arguments.
    """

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
        bath = {"temperature": temperature, "friction": friction, "timestep": timestep}
        super().__init__(
            system, topology, (start, end), variables, **bath, avoid=avoid, engine=engine, platform=platform
        )
        self.horizon = None if horizon is None else positive(horizon, unit.picosecond, "horizon")
        if self.horizon is not None and not 50 <= self.horizon / self.bath.timestep <= 100_000:
            raise InputError(f"horizon = {self.horizon:g} ps must be between 50 and 100,000 time steps.")

    @property
    def start(self) -> State:
        return self.states[START]

    @property
    def end(self) -> State:
        return self.states[END]

    @cached_property
    def lengths(self) -> Array:
        """The natural unit of each of the user's variables."""
        return self.space.lengths(self.structures)

    @cached_property
    def strides(self) -> Array:
        """How far each of the user's variables typically moves in one time step."""
        return self.speeds(self.space, self.structures).max(0) * self.bath.timestep
