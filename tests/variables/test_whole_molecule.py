"""Descriptors and elastic directions of molecules with rings, straight groups and crowded axes."""

import numpy as np
import pytest
from openmm import app, unit
from toys import ROOT

from openmm_bridge import load_job
from openmm_bridge.control.steering import steering
from openmm_bridge.equilibrium.jumps import turn
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.variables.descriptors import close_contacts, molecular_torsions
from openmm_bridge.variables.elastic import SOFT_FREQUENCY, STIFFNESS, stiff_coordinates
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Space


def dense_gradients(space, x):
    gradients = np.zeros((len(x), len(space), *x.shape[1:]), np.float32)
    space.values(x, gradients)
    return gradients.reshape(len(x), len(space), -1)


@pytest.fixture(scope="module")
def ring():
    transition = load_job("cyclohexane").transition
    return transition, draw_starts(transition, 20, np.random.default_rng(0), 10)[:, 0].copy()


def test_a_biaryl_with_a_nitrile_has_every_torsion_and_bend_and_no_singular_one():
    folder = ROOT / "benchmarks" / "molecules" / "bromocyanobiphenyl"
    prmtop = app.AmberPrmtopFile(str(folder / "gaff2.prmtop"))
    x = app.PDBFile(str(folder / "a.pdb")).getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    molecule = Molecule(prmtop.topology, prmtop.createSystem(), x)
    (axis,) = molecule.rotors
    torsions = molecular_torsions(molecule, [Torsion("axis", axis.atoms)])
    assert len(torsions) == 12 + 12  # the bonds and the atoms of two rings
    assert np.abs(dense_gradients(Space(torsions), x[None])).max() < 30  # radians for a nanometre


def test_the_contacts_of_a_flattened_biaryl_are_those_across_its_axis():
    transition = load_job("dimethylbiphenyl").transition
    (axis,) = [rotor for rotor in transition.rotors if not rotor.symmetric]
    x = transition.structures[:1].astype(np.float32)
    angle = np.pi - dihedral(x[0], transition.space.variables[0].atoms)
    turn(Moves(transition).turns, 0, angle, x, 0 * x, 0)
    contacts = close_contacts(transition.molecule, transition.structures, x)
    assert len(contacts) >= 2
    assert all((first in axis.side) != (second in axis.side) for first, second in (c.atoms for c in contacts))


def test_the_elastic_response_is_that_of_a_dense_solver(ring):
    transition, x = ring
    molecule, roots = transition.molecule, np.sqrt(np.repeat(transition.engine.masses, 3))
    stiff = stiff_coordinates(molecule)
    rows = dense_gradients(Space(stiff), x) / roots * np.sqrt([[STIFFNESS[type(q)]] for q in stiff])
    gradients = dense_gradients(transition.space, x) / roots
    matrices = SOFT_FREQUENCY**2 * np.eye(len(roots)) + rows.transpose(0, 2, 1) @ rows
    expected = np.linalg.solve(matrices, gradients.transpose(0, 2, 1))[..., 0]
    found = steering(transition, elastic=True).modes(x).basis[:, 0]
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-3)


def test_a_rings_direction_is_far_softer_in_its_force_field_than_the_gradient(ring):
    transition = ring[0]
    engine, x = transition.engine, transition.structures[:1].astype(np.float32)

    def curvature(elastic):
        directions = steering(transition, elastic=elastic)
        step = 0.02 * (directions.modes(x).basis[:, 0] * directions.inverse_root_masses).reshape(x.shape)
        return (engine.energies(x + step) + engine.energies(x - step) - 2 * engine.energies(x))[0]

    assert 0 < curvature(True) < 0.15 * curvature(False)
