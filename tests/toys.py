"""Cheap systems that cross their barriers unaided, and brute force on them."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openmm
from build import peptide
from openmm import app, unit

from openmm_bridge import State, TorchVariable, Torsion, Transition

ROOT = Path(__file__).parents[1]
DEGREE = unit.degree
QUICK = """
[training]
rounds = 30
paths = 64
equilibration = 40

[sampling]
n_paths = 256
batch_size = 64
equilibration = 20
own_rate = false

[ensemble]
n_paths = 300
precision = 0.1
walkers = 64
cycles = 60
"""


def chain_positions(first, second=np.pi):
    """Five beads with the given two torsions."""
    bend = np.radians(68)
    x = [np.zeros(3), np.array([0.15, 0, 0]), 0.15 * np.array([1 + np.cos(bend), np.sin(bend), 0])]
    for torsion in (first, second):
        along = (x[-1] - x[-2]) / 0.15
        normal = np.cross(x[-2] - x[-3], along)
        normal /= np.linalg.norm(normal)
        across = np.cos(torsion) * np.cross(normal, along) + np.sin(torsion) * normal
        x.append(x[-1] + 0.15 * (np.cos(bend) * along + np.sin(bend) * across))
    return np.array(x)


def chain_terms(barrier=14.0, tilt=0.8):
    """(periodicity, phase, height) of the first torsion: wells at 0 and 180°, and a lower barrier at −90° than 90°."""
    return [(2, np.pi, barrier / 2), (1, np.pi / 2, tilt), (1, 0.0, 0.6)]


def chain_model(terms):
    system, topology = openmm.System(), app.Topology()
    residue = topology.addResidue("TOY", topology.addChain("A"), id="1")
    atoms = [topology.addAtom(f"C{n + 1}", app.element.carbon, residue) for n in range(5)]
    bonds, angles, torsions = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce(), openmm.PeriodicTorsionForce()
    for n in range(5):
        system.addParticle(14.0)
        if n > 0:
            topology.addBond(atoms[n - 1], atoms[n])
            bonds.addBond(n - 1, n, 0.15, 5e4)
        if n > 1:
            angles.addAngle(n - 2, n - 1, n, np.radians(112), 400.0)
    for term in terms:
        torsions.addTorsion(0, 1, 2, 3, *term)
    torsions.addTorsion(1, 2, 3, 4, 3, 0.0, 2.0)
    for force in (bonds, angles, torsions):
        system.addForce(force)
    return system, topology


def chain(terms=None, *, back=False, start=(150, -150), variables=None, **options):
    """A five-bead chain whose first torsion, a, turns from trans to cis by either of two channels."""
    states = [
        State("trans", chain_positions(np.pi), {"a": [end * DEGREE for end in start]}),
        State("cis", chain_positions(0.0), {"a": (-30 * DEGREE, 30 * DEGREE)}),
    ]
    variables = variables or [Torsion("a", [0, 1, 2, 3]), Torsion("b", [1, 2, 3, 4])]
    options = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond} | options
    return Transition(*chain_model(terms or chain_terms()), variables, *states[:: -1 if back else 1], **options)


def write_chain_job(folder, tables=QUICK, terms=None, start="trans"):
    """The job of `chain()`, with small settings. Returns its path."""
    folder.mkdir(parents=True, exist_ok=True)
    system, topology = chain_model(terms or chain_terms())
    (folder / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    for name, torsion in (("trans", np.pi), ("cis", 0.0)):
        text = io.StringIO()
        app.PDBFile.writeFile(topology, chain_positions(torsion) * unit.nanometer, text)
        (folder / f"{name}.pdb").write_text(text.getvalue())
    (folder / "chain.toml").write_text(f"""
[system]
xml = "system.xml"

[dynamics]
temperature = "300 K"
friction = "5 /ps"
timestep = "5 fs"

[variables]
a = {{ torsion = [0, 1, 2, 3] }}
b = {{ torsion = [1, 2, 3, 4] }}

[states."{start}"]
structure = "trans.pdb"
a = ["150 deg", "-150 deg"]

[states.cis]
structure = "cis.pdb"
a = ["-30 deg", "30 deg"]

[transition]
from = "{start}"
to = "cis"
{tables}""")
    return folder / "chain.toml"


def gated_chain(bending=700.0, side=1):
    """The chain with a sixth bead, whose centre inverts slowly. On one side of it the first torsion's barrier is lower.

    That side is the rarer one. No turn or symmetry inverts the centre, and no variable names it. `bending` sets how
    rarely it inverts, and `side` where it starts.
    """
    system, topology = chain_model([(2, np.pi, 9.0)])
    bonds, angles, _ = system.getForces()
    system.addParticle(14.0)
    atoms = [*topology.atoms(), topology.addAtom("C6", app.element.carbon, next(topology.residues()))]
    topology.addBond(atoms[3], atoms[5])
    bonds.addBond(3, 5, 0.15, 5e4)
    angles.setAngleParameters(2, 2, 3, 4, np.radians(112), bending)
    for first in (2, 4):
        angles.addAngle(first, 3, 5, np.radians(112), bending)
    grid, coupling = 2 * np.pi * np.arange(24) / 24, openmm.CMAPTorsionForce()
    coupling.addMap(24, np.outer(np.sin(grid), 4.0 * np.sin(grid) ** 2 - 3.5).ravel())
    coupling.addTorsion(0, 0, 1, 2, 3, 4, 2, 3, 5)
    system.addForce(coupling)
    states = []
    for name, torsion, ends in (("trans", np.pi, (150, -150)), ("cis", 0.0, (-30, 30))):
        positions = np.vstack([chain_positions(torsion), chain_positions(torsion, side * np.radians(52))[-1]])
        states.append(State(name, positions, {"a": [end * DEGREE for end in ends]}))
    options = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond}
    return Transition(system, topology, [Torsion("a", [0, 1, 2, 3])], *states, **options)


def _x(positions):
    return positions[:, 0, 0]


def _y(positions):
    return positions[:, 0, 1]


def ring():
    """One particle in a ring-shaped valley, with wells at x = ±0.2 nm and a lower pass at y < 0 than at y > 0."""
    system, topology = openmm.System(), app.Topology()
    topology.addAtom("X", app.element.argon, topology.addResidue("TOY", topology.addChain()))
    system.addParticle(4.0)
    force = openmm.CustomExternalForce("12000*(x^2 + y^2 - 0.04)^2 + 250*y^2 + 6*y + 2*x + 200*z^2")
    force.addParticle(0)
    system.addForce(force)
    variables = [TorchVariable(name, [0], f, unit=unit.nanometer) for name, f in (("x", _x), ("y", _y))]
    left = State("left", [[-0.2, 0, 0]], {"x": [-1, -0.17] * unit.nanometer})
    right = State("right", [[0.2, 0, 0]], {"x": [0.17, 1] * unit.nanometer})
    options = {"friction": 5 / unit.picosecond, "timestep": 10 * unit.femtosecond}
    return Transition(system, topology, variables, left, right, **options)


def dipeptide(residue="ALA", *, temperature=300, start=(-175, -50), extra=None, constraints=app.HBonds, **options):
    """A capped amino acid in vacuum, going from negative to positive phi."""
    built = [peptide([residue], {"phi2": phi, "psi2": psi, **(extra or {})}) for phi, psi in ((-78, 60), (62, -45))]
    topology = built[0][0]
    index = {(atom.residue.index, atom.name): atom.index for atom in topology.atoms()}
    backbone = [index[key] for key in ((0, "C"), (1, "N"), (1, "CA"), (1, "C"), (2, "N"))]
    system = app.ForceField("amber14-all.xml").createSystem(topology, constraints=constraints)
    states = [
        State(name, positions, {"phi": [end * DEGREE for end in ends]})
        for name, (_, positions), ends in zip(("negative", "positive"), built, (start, (40, 90)), strict=True)
    ]
    variables = [Torsion("phi", backbone[:4]), Torsion("psi", backbone[1:])]
    return Transition(system, topology, variables, *states, temperature=temperature * unit.kelvin, **options)


@dataclass
class Measured:
    value: float
    error: float

    def sigmas(self, value, error):
        return abs(value - self.value) / np.hypot(error, self.error)


def mean_of(values):
    return Measured(np.mean(values), np.std(values) / np.sqrt(len(values)))


@dataclass
class BruteForce:
    rate: Measured  # per second
    reverse_rate: Measured
    duration: Measured  # ps
    share: Measured  # of paths for which `channel` holds


def brute_force(transition, channel, replicas, picoseconds, seed=0, burn_in=0.1):
    """Watch plain dynamics. `channel` maps a path's variables, (frame, variable), to true or false."""
    rng, engine, chunk = np.random.default_rng(seed), transition.engine, 100
    x = engine.constrained(np.repeat(transition.structures[:1], replicas, 0).astype(np.float32))
    v, values = engine.thermal_velocities(x, rng), []
    for _ in range(round(picoseconds / transition.frame_interval / chunk)):
        segment = engine.advance(x, v, rng, transition.frame_steps, frames=chunk)
        x, v = segment.x[-1], segment.v[-1]
        x = x - x.mean(1, keepdims=True) * engine.isolated
        values.append(transition.space.values(segment.x))
    values = np.concatenate(values)
    first = round(burn_in * len(values))
    counts, times, durations, channels = np.zeros((2, replicas)), np.zeros((2, replicas)), [], []
    for replica in range(replicas):
        series = np.ascontiguousarray(values[:, replica])
        inside = np.array([region.contains(series) for region in (*transition.regions, *transition.avoided)])
        visits = np.flatnonzero(inside.any(0))
        left, came = inside.argmax(0)[visits[:-1]], inside.argmax(0)[visits[1:]]
        counted = (visits[1:] >= first) & (left < 2)
        times[:, replica] = np.bincount(left[counted], np.diff(visits)[counted], 2) * transition.frame_interval
        counts[:, replica] = np.bincount(left[counted & (left + came == 1)], minlength=2)
        for visit in np.flatnonzero(counted & (left == 0) & (came == 1)):
            durations.append((visits[visit + 1] - visits[visit]) * transition.frame_interval)
            channels.append(channel(series[visits[visit] : visits[visit + 1] + 1]))
    rates = counts.sum(1) / times.sum(1)
    errors = np.sqrt(np.square(counts - rates[:, None] * times).sum(1)) / times.sum(1)
    forward, reverse = (Measured(1e12 * rate, 1e12 * error) for rate, error in zip(rates, errors, strict=True))
    return BruteForce(forward, reverse, mean_of(durations), mean_of(channels))


def path_values(result):
    """The variables along each path of a result."""
    paths = result.paths()
    return np.split(result.transition.space.values(paths.x), paths.first_frames[1:])
