"""GPUs, played by OpenMM's Reference platform behind a stand-in for `Platform` and `Context`."""

import pickle
import weakref
from dataclasses import dataclass, field

import numpy as np
import openmm
import pytest
from dynamics.cases import BATH, reference

from openmm_bridge.dynamics import platforms, runners
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.errors import InputError

REFERENCE, CONTEXT = openmm.Platform.getPlatformByName("Reference"), openmm.Context


@dataclass
class Device:
    name: str
    speed: float = 100.0
    has_doubles: bool = True
    exclusive: bool = False
    fault: str | None = None
    contexts: weakref.WeakSet = field(default_factory=weakref.WeakSet)
    made: int = 0

    def getName(self):
        return self.name

    def getSpeed(self):
        return self.speed

    def getPropertyNames(self):
        return ["Precision"]

    def context(self, system, integrator, properties):
        if self.fault:
            raise openmm.OpenMMException(self.fault)
        if properties["Precision"] != "single" and not self.has_doubles:
            raise openmm.OpenMMException("No compatible OpenCL platform is available")
        if self.exclusive and self.contexts:
            raise openmm.OpenMMException("CUDA_ERROR_DEVICE_UNAVAILABLE")
        context = CONTEXT(system, integrator, REFERENCE)
        self.contexts.add(context)
        self.made += 1
        return context


def forget():
    for cache in (platforms._chosen, runners._host_runner, runners._device_runner):
        cache.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """Call it with devices to become a new machine that has them, and a CPU."""

    def become(*devices):
        found = [Device("CPU", speed=10), *devices]
        forget()
        monkeypatch.setattr(openmm.Platform, "getNumPlatforms", lambda: len(found))
        monkeypatch.setattr(openmm.Platform, "getPlatform", found.__getitem__)
        monkeypatch.setattr(openmm.Platform, "getPlatformByName", {each.name: each for each in found}.__getitem__)
        monkeypatch.setattr(
            openmm, "Context", lambda system, steps, device, given: device.context(system, steps, given)
        )

    yield become
    forget()


def polymer(stiffness=1000.0):
    """A System that is large enough for a GPU, and positions."""
    system, bonds = openmm.System(), openmm.HarmonicBondForce()
    for bead in range(200):
        system.addParticle(12)
        if bead:
            bonds.addBond(bead - 1, bead, 0.15, stiffness)
    system.addForce(bonds)
    return system, np.random.default_rng(0).normal(0, 0.1, (200, 3)).cumsum(axis=0)


def use(engine, positions):
    x = engine.constrained(positions[None])
    segment = engine.advance(x, 0 * x, np.random.default_rng(0), 2, record=True)
    assert np.isfinite(engine.pull_back(segment.tape, x, x)).all()
    return engine.forces(x)


def test_a_gpu_without_doubles_runs_in_single_precision(machine):
    machine(Device("OpenCL", has_doubles=False))
    engine = make_engine(*polymer(), BATH, engine="openmm")
    assert (engine.platform, "single precision" in engine.reason) == ("OpenCL", True)


def test_a_gpu_in_exclusive_mode_serves_every_call_of_two_engines(machine):
    cases = [polymer(stiffness) for stiffness in (1000.0, 2000.0)]
    expected = [reference(system, positions[None])[0] for system, positions in cases]
    machine(Device("CUDA", exclusive=True))
    engines = [make_engine(*case, BATH, engine="openmm") for case in cases]
    for engine, (_, positions), forces in zip(engines, cases, expected, strict=True):
        assert engine.platform == "CUDA"
        np.testing.assert_allclose(use(engine, positions), forces)


def test_a_platform_that_fails_gives_its_reason(machine):
    machine(Device("CUDA", fault="CUDA_ERROR_UNSUPPORTED_PTX_VERSION"))
    engine = make_engine(*polymer(), BATH, engine="openmm")
    assert (engine.platform, "UNSUPPORTED_PTX" in engine.reason) == ("CPU", True)
    with pytest.raises(InputError, match="UNSUPPORTED_PTX"):
        make_engine(*polymer(), BATH, platform="cuda")


@pytest.mark.parametrize(("client", "worker"), [([], ["CUDA"]), (["OpenCL"], [])])
def test_a_clusters_worker_chooses_its_own_platform(machine, client, worker):
    system, positions = polymer()
    machine(*map(Device, client))
    sent = pickle.dumps(make_engine(system, positions, BATH, engine="openmm"))
    named = pickle.dumps(make_engine(system, positions, BATH, platform="CPU"))
    devices = [Device(name) for name in worker]
    machine(*devices)
    for _ in range(2):
        engine = pickle.loads(sent)
        use(engine, positions)
        assert engine.platform == [*worker, "CPU"][0]
    assert all(device.made == 1 for device in devices)
    assert pickle.loads(named).platform == "CPU"
