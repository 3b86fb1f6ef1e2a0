"""Time the batched engine against the fastest way OpenMM takes the same steps: `python benchmarks/engine.py`.

Rows are for one core, in CPU time. The last line, for all cores, is in wall time and needs an idle machine.
"""

import copy
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["OPENMM_CPU_THREADS"] = "1"

import numpy as np
import openmm
from openmm import app, unit
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.cores import cores
from openmm_bridge.dynamics.adapter import make_engine, prepared
from openmm_bridge.dynamics.langevin import Bath, Engine

DIPEPTIDE = Path(__file__).parents[1] / "systems" / "alanine-dipeptide" / "c5.pdb"
VACUUM = ("amber14-all.xml",)
BUILT_IN_OBC = ("amber99sbildn.xml", "amber99_obc.xml")
OBC2 = ("amber14-all.xml", "implicit/obc2.xml")
GBN2 = ("amber19-all.xml", "implicit/gbn2.xml")
CHARMM = ("charmm36.xml",)
CASES = [  # label, alanines, force field, HBonds
    ("vacuum, unconstrained", 1, VACUUM, False),
    ("vacuum", 1, VACUUM, True),
    ("vacuum", 10, VACUUM, True),
    ("CHARMM36", 1, CHARMM, True),
    ("GBSAOBCForce", 1, BUILT_IN_OBC, True),
    ("obc2.xml", 1, OBC2, True),
    ("gbn2.xml, amber19", 1, GBN2, True),
    ("GBSAOBCForce", 10, BUILT_IN_OBC, True),
    ("obc2.xml", 10, OBC2, True),
    ("gbn2.xml, amber19", 10, GBN2, True),
    ("obc2.xml", 19, OBC2, True),
    ("obc2.xml", 29, OBC2, True),
]
STEPS = 20  # a call, as in training


def polyalanine(count: int) -> tuple[app.Topology, Array]:
    """ACE-ALAₙ-NME, made by laying each dipeptide's first peptide bond on the last one's second."""
    pdb = app.PDBFile(str(DIPEPTIDE))
    x, (ace, alanine, nme) = pdb.getPositions(asNumpy=True) / unit.nanometer, pdb.topology.residues()
    where = {(atom.residue, atom.name): atom.index for atom in pdb.topology.atoms()}
    first, second = ([where[a, "C"], where[a, "O"], where[b, "N"]] for a, b in ((ace, alanine), (alanine, nme)))
    topology, positions = app.Topology(), []
    chain = topology.addChain()
    for index, template in enumerate([ace, *[alanine] * count, nme]):
        if 1 < index <= count:
            turn = Rotation.align_vectors(x[second] - x[second[0]], x[first] - x[first[0]])[0]
            x = turn.apply(x - x[first[0]]) + x[second[0]]
        residue = topology.addResidue(template.name, chain)
        for atom in template.atoms():
            topology.addAtom(atom.name, atom.element, residue)
            positions.append(x[atom.index])
    topology.createStandardBonds()
    return topology, np.array(positions)


def as_one_residue(capped: app.Topology) -> app.Topology:
    """As CHARMM has the dipeptide."""
    topology = app.Topology()
    residue = topology.addResidue("ALAD", topology.addChain())
    atoms = [topology.addAtom(f"{atom.name}{atom.index}", atom.element, residue) for atom in capped.atoms()]
    for a, b in capped.bonds():
        topology.addBond(atoms[a.index], atoms[b.index])
    return topology


def best_seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """The time of one call: the least mean over five stretches of at least 60 ms."""
    work()
    means = []
    for _ in range(5):
        start, calls = clock(), 0
        while (spent := clock() - start) < 0.06 or not calls:
            work()
            calls += 1
        means.append(spent / calls)
    return min(means)


def with_built_in_obc(system: openmm.System, topology: app.Topology) -> openmm.System:
    """The System with GBSAOBCForce in place of its CustomGBForce, which OpenMM runs far more slowly."""
    system = prepared(system)[0]
    for index, force in enumerate(system.getForces()):
        if isinstance(force, openmm.CustomGBForce):
            donor = app.ForceField(*BUILT_IN_OBC).createSystem(topology)
            system.removeForce(index)
            system.addForce(copy.deepcopy(next(f for f in donor.getForces() if isinstance(f, openmm.GBSAOBCForce))))
            break
    return system


def openmm_step(system: openmm.System, x: Array, bath: Bath) -> tuple[float, str]:
    """The seconds a step takes on the faster of OpenMM's two CPU platforms, and that platform's name."""
    timings = []
    for name in ("Reference", "CPU"):
        integrator = openmm.LangevinMiddleIntegrator(bath.temperature, bath.friction, bath.timestep)
        context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName(name))
        context.setPositions(x.astype(float))
        context.setVelocitiesToTemperature(bath.temperature * unit.kelvin, 1)
        timings.append((best_seconds(lambda integrator=integrator: integrator.step(50)) / 50, name))
    return min(timings)


def warmed(engine: Engine, positions: Array, replicas: int) -> tuple[Array, Array, np.random.Generator]:
    rng = np.random.default_rng(0)
    x = engine.constrained(np.repeat(positions[None], replicas, axis=0))
    segment = engine.advance(x, engine.thermal_velocities(x, rng), rng, 500)
    return segment.x[0], segment.v[0], rng


def row(label: str, alanines: int, files: tuple[str, ...], hbonds: bool) -> str:
    topology, positions = polyalanine(alanines)
    options = {}
    if files == CHARMM:
        topology = as_one_residue(topology)
        options = {"residueTemplates": dict.fromkeys(topology.residues(), "ALAD")}
    system = app.ForceField(*files).createSystem(topology, constraints=app.HBonds if hbonds else None, **options)
    bath, atoms = Bath(300, 1, 0.002 if hbonds else 0.001), len(positions)
    engine = make_engine(system, positions, bath, engine="batched")
    x, v, rng = warmed(engine, positions, 128 if alanines == 1 else 16)
    shift, steps = np.full_like(x, 0.01), STEPS * len(x)
    tape = engine.advance(x, v, rng, STEPS, record=True).tape
    forward = best_seconds(lambda: engine.advance(x, v, rng, STEPS, shift=shift)) / steps
    backward = best_seconds(lambda: engine.pull_back(tape, shift, shift)) / steps
    peer, platform = openmm_step(with_built_in_obc(system, topology), x[0], bath)
    return (
        f"| {label} | {atoms} | {1e6 * forward:.3g} | {1e6 * peer:.1f} ({platform}) | {peer / forward:.0f}× "
        f"| {2e9 * forward / (atoms * (atoms - 1)):.2f} | {1e6 * backward:.3g} |"
    )


def gain_from_all_cores(one_thread: ThreadPoolExecutor) -> float:
    topology, positions = polyalanine(1)
    engine = make_engine(app.ForceField(*VACUUM).createSystem(topology), positions, Bath(300, 1, 0.001))
    x, v, rng = warmed(engine, positions, 256 * cores())

    def seconds() -> float:
        return best_seconds(lambda: engine.advance(x, v, rng, 5 * STEPS), time.perf_counter)

    return one_thread.submit(seconds).result() / seconds()


def main() -> None:
    print("| System | Atoms | Step, µs | OpenMM, µs | Ratio | Step per pair, ns | Backward step, µs |")
    print("|---|---|---|---|---|---|---|")
    with ThreadPoolExecutor(1) as one_thread:  # the engine stays on any thread but the main one
        for case in CASES:
            print(one_thread.submit(row, *case).result(), flush=True)
        print(f"\n{cores()} cores give {gain_from_all_cores(one_thread):.2f}× one.")


if __name__ == "__main__":
    main()
