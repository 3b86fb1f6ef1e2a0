"""Short runs of plain dynamics from two structures, and what they show of each torsion. Angles are in degrees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array, generator
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.dynamics.systems import box_of, default_timestep
from openmm_bridge.inputs.model import Model
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.molecule.graph import bond_graph, make_whole
from openmm_bridge.proposal.basins import Arc, Basins, Halves
from openmm_bridge.proposal.torsions import Candidate, Kind, candidate_torsions
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Space

DIFFERENT = 30.0  # degrees between the structures, below which a torsion counts as unchanged
STRAY = 20.0  # degrees that a structure may lie outside the core of its basin
GAP = 15.0  # degrees that must stay free between the two states
LEAKY = 0.35  # the share of replicas that may cross at the job's temperature
LEAKY_IN_RING = 0.6  # the same where other torsions hold the ring, or where paths linger in its many conformers
_CORE = 0.96  # the share of a run's frames that makes a basin's range
_MACROCYCLE_CORE = 0.85  # the rest are mostly of other conformers, whose torsions lie on the way between the states
HEATING = 1.5  # the hot run's temperature, over the job's: a barrier of 7 kT is then crossed ten times as often
_FIERCE = 900.0  # K, above which the usual time step can blow up
_LONGER = 3  # how many times longer a macrocycle runs on, to visit more of its conformers
_FRICTION = 2.0  # 1/ps, near which torsions hop fastest
_PATIENCE = 32  # lengths of a run, over which two sets of replicas may still merge
_ALIKE = 0.15  # between their means of a cosine or a sine
_FRAME = 0.1  # ps


@dataclass(frozen=True, eq=False)
class Trace:
    """What the runs show of one torsion. Each array has an entry for each structure."""

    torsion: Candidate
    values: Array  # in the structures
    runs: Array  # (structure, frame, replica), at the job's temperature

    @property
    def core_share(self) -> float:
        return _MACROCYCLE_CORE if self.torsion.kind is Kind.MACROCYCLE else _CORE

    @cached_property
    def basins(self) -> Basins:
        return Basins.of(self.runs, self.core_share)

    @property
    def change(self) -> float:
        return float(Arc(self.values[0], 0).distance(self.values[1]))

    @property
    def differs(self) -> bool:
        return self.change > DIFFERENT

    @property
    def gap(self) -> float:
        first, second = self.basins.cores
        return first.gap(second)

    @property
    def crossings(self) -> Array:
        return self.basins.crossings(self.runs)

    @property
    def keeps_apart(self) -> bool:
        leaky = LEAKY_IN_RING if self.torsion.kind is Kind.MACROCYCLE else LEAKY
        return self.gap >= GAP and self.crossings.max() <= leaky

    @property
    def separates(self) -> bool:
        return self.differs and self.keeps_apart

    def strays(self, n: int) -> bool:
        return bool(self.basins.cores[n].distance(self.values[n]) > STRAY)

    def deserts(self, n: int) -> bool:
        """Whether the replicas leave a structure's value and all but never return."""
        late = self.runs[n, self.runs.shape[1] // 2 :]
        return bool((Arc(self.values[n], 0).distance(late) < STRAY).mean() < 0.02)

    def settles_at(self, n: int) -> float:
        return Arc.densest(self.runs[n])


class Pair:
    """Two structures of a model, and the torsions that can tell them apart."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.box = model, bond_graph(model.topology), box_of(model.system)
        self.structures = np.stack([make_whole(x, self.graph, self.box) for x in model.positions])
        self.molecule = Molecule(model.topology, model.system, self.structures[0])
        self.torsions = candidate_torsions(self.molecule, model.topology, self.structures)
        self.space = Space([Torsion(torsion.name, torsion.atoms) for torsion in self.torsions], self.box)

    def angles(self, x: Array) -> Array:
        """Map (..., atom, 3) to (..., torsion)."""
        return np.degrees(self.space.values(x).astype(float))

    @property
    def differs(self) -> bool:
        first, second = self.angles(self.structures)
        return bool((abs((first - second + 180) % 360 - 180) > DIFFERENT).any())


class Runs:
    """Replicas of both structures, advanced together."""

    def __init__(self, pair: Pair, temperature: float, seed: int) -> None:
        system, structures = pair.model.system, pair.structures
        timestep = default_timestep(system, pair.model.topology).value_in_unit(unit.picosecond)
        self.pair, self.bath = pair, Bath(temperature, _FRICTION, timestep)
        self.engine, self.rng = make_engine(system, structures[0], self.bath), generator(seed, "propose")
        # The size of the work depends on the system alone, so that a seed repeats.
        small = structures.shape[1] <= 60
        self.replicas, self.time = (32 if small else 16, 20.0) if self.engine.is_quick else (8, 10.0)
        self._x = np.repeat(structures, self.replicas, axis=0).astype(np.float32)
        self._v = np.zeros_like(self._x)
        # Short, damped steps take the strain out of a structure that another program built; then it warms up.
        self._advance(replace(self.bath, friction=2000.0, timestep=0.0001), 300)
        self._advance(replace(self.bath, friction=100.0, timestep=0.0005), 200)
        self._advance(replace(self.bath, friction=20.0), 250)
        columns = zip(pair.torsions, pair.angles(structures).T, self._record(self.bath, self.time), strict=True)
        self.traces = [Trace(*column) for column in columns]
        self.last_frames = self._x.reshape(2, self.replicas, -1, 3)
        self.long_runs = {trace: trace.runs for trace in self.traces}  # each torsion's, at the job's temperature
        if any(trace.separates and trace.torsion.kind is Kind.MACROCYCLE for trace in self.traces):
            later = zip(self.traces, self._record(self.bath, _LONGER * self.time), strict=True)
            self.long_runs = {trace: np.concatenate([trace.runs, more], axis=1) for trace, more in later}

    def halves(self, trace: Trace) -> Halves:
        return Halves.between(trace.settles_at(0), trace.settles_at(1), self.long_runs[trace])

    def _advance(self, bath: Bath, steps: int) -> None:
        segment = self.engine.advance(self._x, self._v, self.rng, steps, bath=bath)
        self._x, self._v = segment.x[-1], segment.v[-1]

    def _record(self, bath: Bath, time: float) -> Array:
        """Go on for `time` in ps, and return the torsions shaped (torsion, structure, frame, replica)."""
        frames = []
        for _ in range(round(time / _FRAME)):
            self._advance(bath, round(_FRAME / bath.timestep))
            frames.append(self.pair.angles(self._x).reshape(2, self.replicas, -1))
        return np.transpose(frames, (3, 1, 0, 2))

    def merging_time(self) -> float | None:
        """The ps after which no torsion tells the runs of the two structures apart, if that comes soon."""
        heavy = [column for column, trace in enumerate(self.traces) if not trace.torsion.light]
        self._x, elapsed = self.last_frames.reshape(self._x.shape), self.time
        self._v = self.engine.thermal_velocities(self._x, self.rng)
        while elapsed < _PATIENCE * self.time:
            angles, elapsed = np.radians(self._record(self.bath, elapsed)[heavy]), 2 * elapsed
            means = np.array([np.cos(angles), np.sin(angles)]).mean(3)  # (feature, torsion, structure, replica)
            gaps, errors = np.ptp(means.mean(3), axis=2), np.sqrt(means.var(3).sum(2) / self.replicas)
            if (gaps < np.maximum(_ALIKE, 3 * errors)).all() and gaps.max() < 4 * _ALIKE:
                return elapsed
        return None

    @cached_property
    def hot(self) -> dict[Trace, Array]:
        """Each torsion's runs when the replicas go on at a higher temperature."""
        temperature = HEATING * self.bath.temperature
        timestep = self.bath.timestep / (2 if temperature > _FIERCE else 1)
        runs = self._record(replace(self.bath, temperature=temperature, timestep=timestep), self.time)
        return dict(zip(self.traces, runs, strict=True))
