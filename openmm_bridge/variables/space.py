"""Several variables measured together, and regions of their space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import INTERNAL
from openmm_bridge.dynamics.batched.regions import RANGE, distance_outside, label_frames
from openmm_bridge.dynamics.batched.variable_kernels import NO_GRADIENTS, measure_frames
from openmm_bridge.dynamics.bias import SpaceTables
from openmm_bridge.errors import InputError
from openmm_bridge.units import nanometers, number
from openmm_bridge.variables.kinds import Differentiated, Twist, Variable


class Space:
    """An ordered set of variables. `box` holds the box vectors of a periodic system."""

    def __init__(self, variables: Sequence[Variable], box: Array | None = None) -> None:
        self.variables = tuple(variables)
        self.names = [variable.name for variable in variables]
        self.periods = np.array([variable.period or 0.0 for variable in variables])  # 0: not periodic
        self.box = box
        self._in_torch = [(column, v) for column, v in enumerate(variables) if isinstance(v, Differentiated)]
        terms = [(column, term) for column, variable in enumerate(variables) for term in variable.terms]
        rows = [(column, len(t.atoms), *(*t.atoms, 0, 0)[:4], t.weight, t.origin, t.reach) for column, t in terms]
        self.internals = np.array(rows, INTERNAL)
        wrapped = np.array([isinstance(variable, Twist) for variable in variables], bool)
        self.tables = SpaceTables(
            self.internals, np.array([] if box is None else box, np.float32).reshape(-1, 3), wrapped
        )
        self.compiled = not self._in_torch
        self.n_atoms = 1 + max((max(variable.atoms) for variable in variables), default=-1)  # that a frame needs

    def __len__(self) -> int:
        return len(self.variables)

    def values(self, x: Array, gradients: Array | None = None) -> Array:
        """Map (..., atom, 3) to (..., variable). `gradients`, zeros shaped (frame, variable, atom, 3), is filled."""
        if x.shape[-2] < self.n_atoms:
            raise InputError(f"The variables read the first {self.n_atoms} atoms, but the frames hold {x.shape[-2]}.")
        frames = np.require(x, np.float32, ("C", "W")).reshape(-1, *x.shape[-2:])
        values = measure_frames(self.tables, frames, NO_GRADIENTS if gradients is None else gradients)
        for column, variable in self._in_torch:
            values[:, column] = variable.values(frames, None if gradients is None else gradients[:, column])
        return values.reshape(*x.shape[:-2], len(self))

    def within(self, atoms: Array) -> SpaceTables:
        """The tables for frames that hold only the sorted `atoms`."""
        internals = self.internals.copy()
        for corner in ("first", "second", "third", "fourth"):
            internals[corner] = np.searchsorted(atoms, internals[corner])
        return self.tables._replace(internals=internals)

    def lengths(self, structures: Array) -> Array:
        """A natural unit for each variable: a radian of its period, or half of the way between two structures."""
        start, end = self.values(structures).astype(float)
        lengths = np.maximum(np.abs(end - start) / 2, 0.1 * np.maximum(np.abs(start), np.abs(end)))
        return np.where(self.periods > 0, self.periods / (2 * np.pi), np.where(lengths > 1e-6, lengths, 0.1))

    def difference(self, a: Array, b: Array) -> Array:
        """a − b, the short way round."""
        periods = np.where(self.periods > 0, self.periods, 1)
        return a - b - self.periods * np.round((a - b) / periods)


@dataclass(frozen=True, eq=False)
class State:
    """A structure, and for some variables the range (low, high) around it, with units.

    A range of a periodic variable runs upward from its first value, and may pass through the end of the period.
    """

    name: str
    positions: Any
    ranges: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", nanometers(self.positions))


class Region:
    """A state's ranges as plain numbers: `bounds` maps a variable's column to (low, width)."""

    def __init__(self, state: str, ranges: Mapping[str, tuple[Any, Any]], space: Space) -> None:
        self.periods = space.periods
        self.bounds: dict[int, tuple[float, float]] = {}
        if not ranges:
            raise InputError(f"State {state} needs a range of at least one variable.")
        for name, ends in ranges.items():
            if name not in space.names:
                raise InputError(f"State {state} uses {name}, which is not among: {', '.join(space.names)}.")
            column = space.names.index(name)
            variable = space.variables[column]
            low, high = (number(end, variable.unit, f"{name} of state {state}") for end in ends)
            width = high - low
            if variable.period:
                width = width % variable.period if width < 0 else min(width, variable.period)
            if not 0 < width < np.inf:
                raise InputError(f"The range of {name} in state {state} is empty or endless: give low, then high.")
            self.bounds[column] = (low, width)
        self.table = np.array([(0, c, low, width, self.periods[c]) for c, (low, width) in self.bounds.items()], RANGE)

    def distance(self, values: Array) -> Array:
        """Map values shaped (..., variable) to how far each lies outside, summed over the ranges."""
        return distance_outside(_as_frames(values), self.table).reshape(values.shape[:-1])

    def contains(self, values: Array) -> Array:
        return labels_in(self.table, values) == 0

    def holds(self, column: int, value: float) -> bool:
        """Whether a value of one variable lies in its range."""
        frame = np.full((1, len(self.periods)), value, np.float32)
        return bool(distance_outside(frame, self.table[self.table["column"] == column])[0] < 1e-6)

    def meets(self, other: "Region", column: int) -> bool:
        """Whether both regions limit a variable, to ranges with a point in common."""
        if column not in self.bounds or column not in other.bounds:
            return False
        return any(a.holds(column, b.bounds[column][0]) for a, b in ((self, other), (other, self)))

    def overlaps(self, other: "Region") -> bool:
        return all(self.meets(other, column) for column in self.bounds.keys() & other.bounds.keys())


def _as_frames(values: Array) -> Array:
    return np.require(values, np.float32, ("C", "W")).reshape(-1, values.shape[-1])


def range_table(regions: Sequence[Region]) -> Array:
    """The ranges of several regions, numbered in their order."""
    table = np.concatenate([np.zeros(0, RANGE), *(region.table for region in regions)])
    table["region"] = np.repeat(np.arange(len(regions)), [len(region.table) for region in regions])
    return table


def labels_in(ranges: Array, values: Array) -> Array:
    """Map values shaped (..., variable) to the first region of a `range_table` that holds each, or to OUTSIDE."""
    return label_frames(_as_frames(values), ranges).reshape(values.shape[:-1])
