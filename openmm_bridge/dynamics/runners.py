"""Forces, energies and steps of many replicas from OpenMM Contexts, within one process."""

import copy
import re
import threading
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adjoint import sweep_back
from openmm_bridge.dynamics.integrator import (
    BuiltInIntegrator,
    PlainIntegrator,
    ShiftedLangevinIntegrator,
    phase_point,
    read,
)
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.dynamics.systems import constraints_of, independent_particles, masses_of

HOST_PLATFORMS = ("Reference", "CPU")
PACKED_GROUP = 256  # replicas of independent particles that share a noise seed
_CONSTRAINT_TOLERANCE = 1e-6
# Custom integrators on the Reference and CPU platforms all draw on one random generator, which has no lock of its own.
_LOCK = threading.RLock()
_PLAIN, _SHIFTED, _REPLAYABLE = range(3)  # the integrators of a Context. The last takes its noise from NumPy


class Recipe(NamedTuple):
    """All that a process needs to make a runner."""

    system: str  # XML
    platform: str
    precision: str = "mixed"  # on a GPU


def run(recipe: Recipe, method: str, *arguments: Any) -> Any:
    """Call a method of this process's runner for `recipe`."""
    with _LOCK, np.errstate(all="ignore"):
        return getattr(_runner(recipe), method)(*arguments)


def _runner(recipe: Recipe) -> "Runner":
    return _host_runner(recipe) if recipe.platform in HOST_PLATFORMS else _device_runner(recipe)


@lru_cache(maxsize=8)
def _host_runner(recipe: Recipe) -> "Runner":
    system = openmm.XmlSerializer.deserialize(recipe.system)
    return (PackedRunner if independent_particles(system) else Runner)(system, recipe)


@lru_cache(maxsize=1)  # a runner makes its Context on first use, by when the one before it has gone
def _device_runner(recipe: Recipe) -> "Runner":
    return DeviceRunner(openmm.XmlSerializer.deserialize(recipe.system), recipe)


def _blew_up(error: Exception) -> bool:
    return "nan" in re.findall(r"\w+", str(error).lower())


@cache
def _seeding_context() -> openmm.Context:
    system = openmm.System()
    system.addParticle(1)
    integrator = openmm.LangevinMiddleIntegrator(1, 1, 1)
    return openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))


def _reseed(seed: int) -> None:
    """Seed the generator of the host platforms, as setting up any Context there does."""
    _seeding_context().getIntegrator().setRandomNumberSeed(1 + seed % (2**31 - 1))
    _seeding_context().reinitialize()


class Runner:
    """Takes the replicas through one Context in turn. Arrays are float64, and a replica that blows up holds NaN.

    On a host platform each replica has its own seed, so that it depends on no other Context and on no order of work.
    """

    def __init__(self, system: openmm.System, recipe: Recipe) -> None:
        self.system, self.recipe = system, recipe
        masses = masses_of(system)
        self.atoms = len(masses)
        self.inverse_masses = np.divide(1, masses, out=np.zeros(self.atoms), where=masses > 0)[:, None]
        self.sites = [index for index in range(self.atoms) if system.isVirtualSite(index)]

    def _context(self, system: openmm.System, integrator: openmm.Integrator | None = None) -> openmm.Context:
        integrator = integrator or openmm.VerletIntegrator(0.001)
        integrator.setConstraintTolerance(_CONSTRAINT_TOLERANCE)
        platform = openmm.Platform.getPlatformByName(self.recipe.platform)
        wanted = {"Threads": "1", "DeterministicForces": "true", "Precision": self.recipe.precision}
        properties = {name: wanted[name] for name in platform.getPropertyNames() if name in wanted}
        return openmm.Context(system, integrator, platform, properties)

    @cached_property
    def _plain(self) -> openmm.Context:
        return self._context(self.system)

    @property
    def _still(self) -> openmm.Context:
        """A Context for everything but steps. Unlike the other, making it does not reseed a user's own simulation."""
        return self._plain

    @cached_property
    def _moving(self) -> tuple[openmm.Context, list[Any]]:
        bath, compound = Bath(1.0, 1.0, 0.001), openmm.CompoundIntegrator()
        plain = PlainIntegrator if self.recipe.platform == "CPU" else BuiltInIntegrator
        integrators = [plain(bath), ShiftedLangevinIntegrator(bath), ShiftedLangevinIntegrator(bath, draw_noise=False)]
        for integrator in integrators:
            integrator.setConstraintTolerance(_CONSTRAINT_TOLERANCE)
            compound.addIntegrator(integrator)
        return self._context(self.system, compound), integrators

    @cached_property
    def _constrained_pairs(self) -> Array:
        pairs = np.array([constraint[:2] for constraint in constraints_of(self.system)], int).reshape(-1, 2)
        return pairs[self.inverse_masses[pairs, 0].any(axis=1)]

    def _place(self, context: openmm.Context, positions: Array) -> None:
        context.setPositions(np.ascontiguousarray(positions))
        if self.sites:
            context.computeVirtualSites()

    def _states(self, x: Array, **wanted: bool) -> Iterator[tuple[int, openmm.State]]:
        """The State of each replica that has one."""
        for index in np.flatnonzero(np.isfinite(x).all(axis=(1, 2))).tolist():
            try:
                self._place(self._still, x[index])
                yield index, self._still.getState(**wanted)
            except openmm.OpenMMException as error:
                if not _blew_up(error):
                    raise

    def energies(self, x: Array) -> tuple[Array]:
        energies = np.full(len(x), np.nan)
        for index, state in self._states(x, getEnergy=True):
            energies[index] = state.getPotentialEnergy()._value
        return (energies,)

    def forces(self, x: Array) -> tuple[Array]:
        forces = np.full(x.shape, np.nan)
        for index, state in self._states(x, getForces=True):
            forces[index] = read(state, state.Forces, self.atoms)
        forces[:, self.sites] = 0  # OpenMM has already passed these on to real atoms
        return (forces,)

    def constrained(self, x: Array) -> tuple[Array]:
        result = x.copy()
        if self.sites or len(self._constrained_pairs):
            for index, positions in enumerate(x):
                self._place(self._still, positions)
                self._still.applyConstraints(_CONSTRAINT_TOLERANCE)
                result[index] = phase_point(self._still)[0]
        return (result,)

    def advance(
        self, x: Array, v: Array, shift: Array, seeds: Array, bath: Bath, steps: int, frames: int, replayable: bool
    ) -> tuple[Array, Array, Array]:
        """Return x and v shaped (replica, frame, atom, 3), and the log-weights.

        OpenMM takes all steps of a frame at once, unless they must be `replayable` on any platform.
        """
        xs, vs = np.full((2, len(x), frames, self.atoms, 3), np.nan)
        log_weight, (context, integrators) = np.zeros(len(x)), self._moving
        compound = context.getIntegrator()
        try:
            for index, seed in enumerate(seeds.tolist()):
                kind = _REPLAYABLE if replayable else _SHIFTED if shift[index].any() else _PLAIN
                integrator, rng = integrators[kind], np.random.default_rng(seed) if replayable else None
                compound.setCurrentIntegrator(kind)
                integrator.set_bath(bath)
                self._place(context, x[index])
                context.setVelocities(v[index])
                if kind != _PLAIN:
                    integrator.set_shift(shift[index])
                    integrator.log_weight = 0.0
                if not replayable and self.recipe.platform in HOST_PLATFORMS:
                    _reseed(seed)
                for frame in range(frames):
                    if rng is None:
                        compound.step(steps)
                    else:
                        for _ in range(steps):
                            integrator.set_noise(rng.standard_normal((self.atoms, 3)))
                            compound.step(1)
                    xs[index, frame], vs[index, frame] = phase_point(context)
                log_weight[index] = 0.0 if kind == _PLAIN else integrator.log_weight
        except openmm.OpenMMException as error:
            del self._moving
            if not _blew_up(error):
                raise
        return xs, vs, log_weight

    def pull_back(
        self, qx: Array, qv: Array, x: Array, v: Array, shift: Array, seeds: Array, bath: Bath, steps: int
    ) -> tuple[Array, Array]:
        """Replay a segment from its seeds, which costs less than sending every step between processes, and sweep it."""
        xs, vs, _ = self.advance(x, v, shift, seeds, bath, 1, steps, True)
        path = [(x, v), *zip(xs.swapaxes(0, 1), vs.swapaxes(0, 1), strict=True)]
        pairs = self._constrained_pairs
        return sweep_back(path, qx, qv, lambda x: self.forces(x)[0], self.inverse_masses, pairs, bath)


class DeviceRunner(Runner):
    """For a GPU, which in exclusive mode allows one Context at a time."""

    @property
    def _still(self) -> openmm.Context:
        return self._moving[0]


class PackedRunner(Runner):
    """For independent particles in external potentials: one Context holds many replicas side by side."""

    _MOST = 4096  # particles in a Context

    def __init__(self, system: openmm.System, recipe: Recipe) -> None:
        super().__init__(system, recipe)
        self._packs: dict[tuple[int, bool], tuple[openmm.Context, Array]] = {}

    def _pack(self, copies: int, gauged: bool) -> tuple[openmm.Context, Array]:
        """A Context of `copies` replicas, and an array for its positions.

        OpenMM reports only a total energy. So a `gauged` Context gives each replica a further particle, at whose x the
        replica's energy is multiplied by −x: the force on that particle is then the energy.
        """
        if (copies, gauged) not in self._packs:
            system, size = openmm.System(), self.atoms + gauged
            for _ in range(copies * size):
                system.addParticle(1)
            for force in self.system.getForces():
                packed = _gauge(force) if gauged else copy.deepcopy(force)
                terms = [force.getParticleParameters(index) for index in range(force.getNumParticles())]
                for first in range(0 if gauged else size, copies * size, size):
                    for atom, parameters in terms:
                        if gauged:
                            packed.addBond([first + atom, first + self.atoms], parameters)
                        else:
                            packed.addParticle(first + atom, parameters)
                system.addForce(packed)
            self._packs[copies, gauged] = self._context(system), np.zeros((copies, size, 3))
        return self._packs[copies, gauged]

    def _packed_forces(self, x: Array, gauged: bool) -> Array:
        if not np.isfinite(x).all():  # some platforms would refuse the whole Context
            sound = np.isfinite(x).all(axis=(1, 2), keepdims=True)
            return np.where(sound, self._packed_forces(np.where(sound, x, 0), gauged), np.nan)
        forces, most = np.empty((len(x), self.atoms + gauged, 3)), max(1, self._MOST // self.atoms)
        for first in range(0, len(x), most):
            count = min(most, len(x) - first)
            grain = 1 << max(0, count.bit_length() - 3)  # a few sizes serve every count, with little padding
            context, positions = self._pack(-(-count // grain) * grain, gauged)
            positions[:count, : self.atoms] = x[first : first + count]
            context.setPositions(positions.reshape(-1, 3))
            state = context.getState(getForces=True)
            values = read(state, state.Forces, positions.size // 3)
            forces[first : first + count] = values.reshape(positions.shape)[:count]
        return forces

    def energies(self, x: Array) -> tuple[Array]:
        return (self._packed_forces(x, True)[:, -1, 0],)

    def forces(self, x: Array) -> tuple[Array]:
        return (self._packed_forces(x, False),)

    def advance(
        self, x: Array, v: Array, shift: Array, seeds: Array, bath: Bath, steps: int, frames: int, replayable: bool
    ) -> tuple[Array, Array, Array]:
        xs, vs = np.empty((2, len(x), frames, self.atoms, 3))
        moving = self.inverse_masses > 0
        v, shift, total = v * moving, shift * moving, np.zeros(x.shape)
        push, kick = bath.timestep * self.inverse_masses, bath.kick * np.sqrt(self.inverse_masses)
        noises = _group_noise(seeds, x.shape)
        for frame in range(frames):
            for noise in islice(noises, steps):
                before = v + push * self._packed_forces(x, False)
                v = bath.damping * before + kick * (noise + shift)
                x = x + bath.timestep / 2 * (before + v)
                total += noise
            xs[:, frame], vs[:, frame] = x, v
        return xs, vs, -(shift * (total + steps * frames / 2 * shift)).sum(axis=(1, 2))


def _group_noise(seeds: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The noise of each step, in one array that is overwritten. A group of replicas uses the seed of its first."""
    noise = np.empty(shape)
    firsts = range(0, len(seeds), PACKED_GROUP)
    groups = [(np.random.default_rng(seeds[first]), noise[first : first + PACKED_GROUP]) for first in firsts]
    while True:
        for rng, part in groups:
            rng.standard_normal(out=part)
        yield noise


def _gauge(force: openmm.CustomExternalForce) -> openmm.CustomCompoundBondForce:
    """A force, with no bonds yet, whose energy is −x₂ times that of `force` at particle 1."""
    # Every name that is not a function's gets a prefix, so that none of the user's can be taken for x1 or x2.
    expression = re.sub(r"(?<![\w.])[A-Za-z_]\w*\b(?!\s*\()", r"user_\g<0>", force.getEnergyFunction())
    definitions = [part for part in expression.split(";") if part.strip()]
    gauge = openmm.CustomCompoundBondForce(
        2, ";".join([f"-x2*({definitions[0]})", *definitions[1:], "user_x=x1", "user_y=y1", "user_z=z1"])
    )
    for index in range(force.getNumGlobalParameters()):
        name, value = force.getGlobalParameterName(index), force.getGlobalParameterDefaultValue(index)
        gauge.addGlobalParameter("user_" + name, value)
    for index in range(force.getNumPerParticleParameters()):
        gauge.addPerBondParameter("user_" + force.getPerParticleParameterName(index))
    return gauge
