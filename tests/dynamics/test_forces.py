"""The batched engine's forces and energies against OpenMM's Reference platform."""

import copy
import re

import numpy as np
import openmm
import pytest
from dynamics.cases import AMBER14, AMBER19, BATH, molecule, reference, thermal
from hypothesis import given, settings, strategies as st
from openmm import app
from openmm.app.internal import customgbforces

from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.errors import InputError

BUILT_IN_OBC = ("amber99sbildn.xml", "amber99_obc.xml")
SALT = {"implicitSolventKappa": 1.3}
FIELDS = {
    "vacuum": (AMBER14, {}),
    "cmap": (AMBER19, {}),
    "built-in obc": (BUILT_IN_OBC, {}),
    "hct": ((*AMBER14, "implicit/hct.xml"), {}),
    "obc1": ((*AMBER14, "implicit/obc1.xml"), {}),
    "obc2": ((*AMBER14, "implicit/obc2.xml"), {}),
    "obc2 with salt": ((*AMBER14, "implicit/obc2.xml"), SALT | {"soluteDielectric": 2, "solventDielectric": 40}),
    "gbn": ((*AMBER14, "implicit/gbn.xml"), {}),
    "gbn2": ((*AMBER14, "implicit/gbn2.xml"), {}),
    "gbn2 with salt and cmap": ((*AMBER19, "implicit/gbn2.xml"), SALT),
}


def assert_matches(system, x):
    engine, x = make_engine(system, x[0], BATH, engine="batched"), x.astype(np.float32)
    forces, energies = reference(system, x)
    np.testing.assert_allclose(engine.forces(x), forces, rtol=0, atol=1e-5 * max(np.abs(forces).max(), 10))
    np.testing.assert_allclose(engine.energies(x), energies, rtol=1e-5, atol=2e-5 * x.shape[1])


def frames_of(system, positions, count):
    return thermal(make_engine(system, positions, BATH, engine="batched"), positions, count)[0]


@pytest.mark.parametrize("name", ["alanine", "proline", "furfural", "tripeptide"])
def test_molecules_match_on_thermal_frames(name):
    system, positions = molecule(name)
    assert_matches(system, frames_of(system, positions, 19))


@pytest.mark.parametrize("name", ["alanine", "nona-alanine"])
@pytest.mark.parametrize("field", FIELDS)
def test_every_supported_force_matches_on_thermal_frames(name, field):
    system, positions = molecule(name, FIELDS[field][0], **FIELDS[field][1])
    x = frames_of(system, positions, 3)
    assert_matches(system, x)
    for index in reversed(range(system.getNumForces())):  # again without the large forces that could hide an error
        if not isinstance(system.getForce(index), openmm.CMAPTorsionForce | openmm.GBSAOBCForce | openmm.CustomGBForce):
            system.removeForce(index)
    assert_matches(system, x)


@pytest.mark.parametrize("files", [BUILT_IN_OBC, (*AMBER14, "implicit/obc2.xml"), (*AMBER14, "implicit/gbn2.xml")])
def test_solvent_matches_where_one_atom_is_buried_in_another(files):
    system, positions = molecule("alanine", files)
    for index in reversed(range(system.getNumForces())):
        if not isinstance(force := system.getForce(index), openmm.GBSAOBCForce | openmm.CustomGBForce):
            system.removeForce(index)
        else:
            parameters = [*force.getParticleParameters(4)]
            parameters[2] *= 2.5  # the scaled radius of a carbon
            force.setParticleParameters(4, *(parameters if files is BUILT_IN_OBC else [parameters]))
    assert_matches(system, positions + 0.01 * np.random.default_rng(0).standard_normal((4, *positions.shape)))


def test_cmap_matches_all_round_the_map():
    rng, system, force = np.random.default_rng(0), openmm.System(), openmm.CMAPTorsionForce()
    for _ in range(6):
        system.addParticle(12)
    force.addTorsion(force.addMap(7, rng.normal(size=49)), 0, 1, 2, 3, 1, 2, 3, 4)
    force.addTorsion(force.addMap(12, rng.normal(size=144)), 5, 3, 4, 0, 2, 0, 5, 1)
    system.addForce(force)
    assert_matches(system, rng.normal(size=(100, 6, 3)))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(4, 9), st.integers(1, 35), st.integers(0, 2**32))
def test_any_terms_on_any_atoms_match(atoms, replicas, seed):
    """Repeated, reversed and unbonded terms, odd phases, and sizes that fill no whole tile."""
    rng, system = np.random.default_rng(seed), openmm.System()
    bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
    torsions, nonbonded = openmm.PeriodicTorsionForce(), openmm.NonbondedForce()
    for _ in range(atoms):
        system.addParticle(12)
        nonbonded.addParticle(rng.normal(0, 0.3), rng.uniform(0.1, 0.2), rng.uniform(0, 0.5))
    for _ in range(12):
        bonds.addBond(*rng.permutation(atoms)[:2].tolist(), rng.uniform(0.1, 0.4), rng.uniform(0, 100))
        angles.addAngle(*rng.permutation(atoms)[:3].tolist(), rng.uniform(1, np.pi), rng.uniform(0, 10))
        torsions.addTorsion(*rng.permutation(atoms)[:4].tolist(), int(rng.integers(1, 7)), *rng.uniform(-3, 3, 2))
    nonbonded.addException(2, 0, 0.1, 0.2, 0.3)
    nonbonded.addException(1, 3, 0, 1, 0)
    for force in (bonds, angles, torsions, nonbonded):
        system.addForce(force)
    turn = 1.9 * np.arange(atoms)  # on a helix no three atoms are in line
    helix = 0.3 * np.stack([np.cos(turn), np.sin(turn), 0.15 * turn], axis=1)
    assert_matches(system, helix + rng.normal(0, 0.01, (replicas, atoms, 3)))


def test_a_straight_angle_has_finite_and_right_forces():
    system, angle = openmm.System(), openmm.HarmonicAngleForce()
    angle.addAngle(*(system.addParticle(12) for _ in range(3)), np.pi, 500)
    system.addForce(angle)
    x = np.zeros((4, 3, 3))
    x[:, :, 0], x[:, 1, 1] = [-0.12, 0, 0.15], [0.01, 1e-3, 1e-5, 0]
    assert_matches(system, x)


def test_a_molecule_far_from_the_origin_keeps_its_digits():
    system, positions = molecule()
    engine, x = make_engine(system, positions + 500, BATH, engine="batched"), positions[None] + 500
    np.testing.assert_allclose(engine.forces(x), reference(system, x)[0], rtol=0, atol=0.03)


@pytest.mark.parametrize("kind", ["batched", "openmm"])
def test_clashing_frames_have_useless_energies_and_spoil_no_others(kind):
    system, positions = molecule("alanine", (*AMBER19, "implicit/gbn2.xml"))
    engine, x = make_engine(system, positions, BATH, engine=kind), np.repeat(positions[None], 5, axis=0)
    x[1, 0], x[2, 0], x[3, 8] = x[1, -1], x[2, -1] + 1e-4, np.nan
    energies = engine.energies(x)
    assert not (energies[1:4] < 1e6).any()
    np.testing.assert_allclose(energies[[0, 4]], reference(system, x[:1])[1][0], atol=1e-2)


def solvent_of(model, symbols, residue):
    """A System of nothing but a solvent model, with OpenMM's standard parameters for these elements."""
    system, topology, force = openmm.System(), app.Topology(), model(SA="ACE")
    residue = topology.addResidue(residue, topology.addChain())
    atoms = [topology.addAtom(symbol, app.Element.getBySymbol(symbol), residue) for symbol in symbols]
    for atom in atoms[1:]:
        topology.addBond(atoms[0], atom)
    for index, parameters in enumerate(model.getStandardParameters(topology)):
        system.addParticle(12)
        force.addParticle([0.5 * (-1) ** index, *parameters])
    force.finalize()
    system.addForce(force)
    return system


@pytest.mark.parametrize(
    ("model", "residue"),
    [("HCT", "LIG"), ("OBC1", "LIG"), ("OBC2", "LIG"), ("GBn", "LIG"), ("GBn2", "LIG"), ("GBn2", "DA")],
)
def test_solvent_matches_for_every_element_with_parameters(model, residue):
    symbols = [element.symbol for element in customgbforces._SCREEN_PARAMETERS if element] + ["Cl", "Br"]
    system = solvent_of(getattr(customgbforces, f"GBSA{model}Force"), symbols, residue)
    rng, grid = np.random.default_rng(0), 0.17 * np.array(list(np.ndindex(3, 2, 2)))
    x = np.array([rng.permutation(grid)[: len(symbols)] for _ in range(48)])
    assert_matches(system, x + rng.normal(0, 0.015, x.shape))


def test_sulfur_matches_at_every_distance_whatever_shares_its_block():
    system = solvent_of(customgbforces.GBSAGBn2Force, ["S", "H"], "LIG")
    x = np.zeros((64, 2, 3))
    x[:, 1, 0] = np.linspace(0.1, 0.8, len(x))
    assert_matches(system, x)
    engine = make_engine(system, x[0], BATH, engine="batched")
    alone = np.concatenate([engine.energies(frame[None]) for frame in x])
    np.testing.assert_allclose(engine.energies(x), alone, rtol=0, atol=1e-3)


# Every option of every covered force, with arguments that are not its default.
OPTIONS = {
    "setCutoffDistance": [0.3],
    "setEwaldErrorTolerance": [1e-2],
    "setExceptionsUsePeriodicBoundaryConditions": [True],
    "setForceGroup": [7],
    "setIncludeDirectSpace": [False],
    "setLJPMEParameters": [3.0, 8, 8, 8],
    "setName": ["other"],
    "setPMEParameters": [3.0, 8, 8, 8],
    "setReactionFieldDielectric": [2.0],
    "setReciprocalSpaceForceGroup": [3],
    "setSoluteDielectric": [3.0],
    "setSolventDielectric": [20.0],
    "setSurfaceAreaEnergy": [9.0],
    "setSwitchingDistance": [0.2],
    "setUseDispersionCorrection": [False],
    "setUseSwitchingFunction": [True],
    "addExclusion": [0, 5],
}
UNCOVERED_OPTIONS = {"setNonbondedMethod": [1], "setUsesPeriodicBoundaryConditions": [True]}
TERM_SETTERS = r"set(Bond|Angle|Torsion|Map|Particle|Exception|Exclusion|Global|PerParticle|Computed|Energy|Function)"


@pytest.mark.parametrize("files", [BUILT_IN_OBC, (*AMBER19, "implicit/obc2.xml")])
def test_every_option_of_every_covered_force_is_followed_or_refused(files):
    whole, positions = molecule("alanine", files)
    whole.setDefaultPeriodicBoxVectors(*(0.7 * np.eye(3)).tolist())
    x = positions + 0.005 * np.random.default_rng(0).standard_normal((2, *positions.shape))
    for index, force in enumerate(whole.getForces()):
        setters = {name for name in dir(force) if name.startswith("set") and not re.match(TERM_SETTERS, name)}
        assert setters <= {*OPTIONS, *UNCOVERED_OPTIONS}, "OpenMM has a new option"
        system = copy.deepcopy(whole)
        for other in reversed(range(whole.getNumForces())):
            if other != index:
                system.removeForce(other)
        # The options add up, and those that empty a force come last.
        for name in sorted(OPTIONS.keys() & dir(force), key=lambda name: name == "setIncludeDirectSpace"):
            if name == "setIncludeDirectSpace":
                assert_matches(system, x)
            getattr(system.getForce(0), name)(*OPTIONS[name])
        assert_matches(system, x)
        for name in UNCOVERED_OPTIONS.keys() & setters:
            changed = copy.deepcopy(system)
            getattr(changed.getForce(0), name)(*UNCOVERED_OPTIONS[name])
            with pytest.raises(InputError, match=r"cutoff|periodic"):
                make_engine(changed, positions, BATH, engine="batched", confirm=False)
