"""Paths of different lengths, held end to end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.langevin import Engine
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.store import Record, Store, nest, part

if TYPE_CHECKING:
    import mdtraj

S = TypeVar("S", bound=MolecularSystem)
WHOLE_SHARE = 0.25  # of a batch's paths keep their solvent when the others do not


@dataclass(frozen=True)
class PathArrays:
    """`x` and `v` are (frame, atom, 3), in nm and nm/ps. `time` restarts at 0 ps with each path."""

    x: Array
    v: Array
    time: Array
    n_frames: Array  # (path,)

    def __len__(self) -> int:
        return len(self.n_frames)

    @property
    def first_frames(self) -> Array:
        return np.cumsum(self.n_frames) - self.n_frames

    @property
    def last_frames(self) -> Array:
        return np.cumsum(self.n_frames) - 1

    @property
    def durations(self) -> Array:
        return self.time[self.last_frames]

    def select(self, chosen: Array) -> "PathArrays":
        """The paths for which `chosen` is true."""
        frames = np.repeat(chosen, self.n_frames)
        return PathArrays(self.x[frames], self.v[frames], self.time[frames], self.n_frames[chosen])

    def reversed(self, engine: Engine) -> "PathArrays":
        """The paths played backward, which are as likely in equilibrium. Their order is reversed too."""
        time = np.repeat(self.durations, self.n_frames) - self.time
        return PathArrays(self.x[::-1], engine.reverse(self.x, self.v)[::-1], time[::-1], self.n_frames[::-1])

    @classmethod
    def joined(cls, parts: list["PathArrays"]) -> "PathArrays":
        return cls(*(np.concatenate([getattr(each, field.name) for each in parts]) for field in fields(cls)))

    def to_record(self) -> Record:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_record(cls, record: Record) -> "PathArrays":
        return cls(*(record[field.name] for field in fields(cls)))


def stored_paths(paths: PathArrays, system: MolecularSystem, keep_solvent: bool) -> Record:
    """A batch's `paths`. If those end with the solute's last atom, the first few are also kept `whole`."""
    if keep_solvent or not system.in_solvent:
        return nest("paths", paths.to_record())
    solute = replace(paths, x=paths.x[:, : system.n_leading].copy(), v=paths.v[:, : system.n_leading].copy())
    whole = paths.select(np.arange(len(paths)) < math.ceil(WHOLE_SHARE * len(paths)))
    return nest("paths", solute.to_record()) | nest("whole", whole.to_record())


@dataclass(frozen=True)
class StoredPaths(Generic[S]):
    """A result whose paths stay in their store until they are asked for."""

    transition: S
    store: Store = field(repr=False)
    selection: dict[str, Array] = field(repr=False)  # for each stored batch, which of its paths belong to the result

    def batches(self) -> Iterator[PathArrays]:
        """The paths in order, a batch at a time."""
        for name, chosen in self.selection.items():
            yield self._batch(name).select(chosen)

    def _batch(self, name: str) -> PathArrays:
        return PathArrays.from_record(part("paths", self.store[name]))

    def first_batch(self) -> PathArrays:
        """All of the first batch, however few paths were asked for."""
        return self._batch(next(iter(self.selection)))

    def with_solvent(self) -> "WholePaths[S]":
        """The paths that hold every atom."""
        selection, held = dict(self.selection), [np.ones(chosen.sum(), bool) for chosen in self.selection.values()]
        for index, (name, chosen) in enumerate(self.selection.items() if self.transition.in_solvent else ()):
            count = len(self.store[name].get("whole/n_frames", chosen))
            selection[name], held[index] = chosen[:count], np.flatnonzero(chosen) < count
        return WholePaths(self.transition, self.store, selection, np.flatnonzero(np.concatenate(held)))

    def paths(self) -> PathArrays:
        """All paths, with velocities."""
        return PathArrays.joined(list(self.batches()))

    def to_mdtraj(self) -> "list[mdtraj.Trajectory]":
        """One trajectory for each path."""
        import mdtraj

        topology = mdtraj.Topology.from_openmm(self.transition.leading_topology(self.first_batch().x.shape[1]))
        trajectories = []
        for batch in self.batches():
            for first, count in zip(batch.first_frames, batch.n_frames, strict=True):
                frames = slice(first, first + count)
                trajectories.append(mdtraj.Trajectory(batch.x[frames], topology, batch.time[frames]))
                if self.transition.box is not None:
                    trajectories[-1].unitcell_vectors = np.tile(self.transition.box, (count, 1, 1))
        return trajectories


@dataclass(frozen=True)
class WholePaths(StoredPaths[S]):
    """The paths of a result that hold every atom. `rows` are their numbers in the result."""

    rows: Array = field(repr=False)

    def _batch(self, name: str) -> PathArrays:
        record = self.store[name]
        return PathArrays.from_record(part("whole", record) or part("paths", record))
