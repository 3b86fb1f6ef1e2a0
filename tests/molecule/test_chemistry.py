import numpy as np
import openmm
import pytest
from openmm import app, unit
from toys import ROOT

from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import Molecule, signed_volumes


def real(name):
    """A molecule of the benchmarks, and its atoms' names."""
    folder = ROOT / "benchmarks" / "molecules" / name
    prmtop = app.AmberPrmtopFile(str(folder / "gaff2.prmtop"))
    positions = app.PDBFile(str(folder / "a.pdb")).getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    return Molecule(prmtop.topology, prmtop.createSystem(), positions), [atom.name for atom in prmtop.topology.atoms()]


def drawn(symbols, bonds, positions, *forces):
    """A molecule with the given positions in Å, held there by stiff bonds and by `forces`."""
    system, topology, x = openmm.System(), app.Topology(), np.array(positions) / 10
    residue, springs = topology.addResidue("TOY", topology.addChain()), openmm.HarmonicBondForce()
    atoms = [topology.addAtom(f"{s}{n}", app.Element.getBySymbol(s), residue) for n, s in enumerate(symbols)]
    for atom in atoms:
        system.addParticle(atom.element.mass)
    for i, j in bonds:
        topology.addBond(atoms[i], atoms[j])
        springs.addBond(i, j, np.linalg.norm(x[i] - x[j]), 3e5)
    for force in (springs, *forces):
        system.addForce(force)
    return Molecule(topology, system, x)


def zigzag(count):
    """A flat chain with single bonds of 1.5 Å."""
    return [(1.25 * n, 0.83 * (n % 2), 0) for n in range(count)]


def chain_bonds(count):
    return [(n, n + 1) for n in range(count - 1)]


@pytest.mark.parametrize(
    ("name", "sizes", "ring_bonds"),
    [("cis-decalin", [6, 6], 11), ("dibenzoxepine", [6, 6, 7], 17), ("cyclotetraglycine", [12], 12)],
)
def test_rings_are_the_smallest_and_have_a_torsion_for_each_bond(name, sizes, ring_bonds):
    molecule, _ = real(name)
    assert [len(ring) for ring in molecule.rings] == sizes
    assert all(molecule.graph.has_edge(ring[n - 1], ring[n]) for ring in molecule.rings for n in range(len(ring)))
    assert len(molecule.ring_torsions) == ring_bonds
    for bond, atoms in molecule.ring_torsions.items():
        assert set(atoms[1:3]) == bond
        assert all(molecule.graph.has_edge(*atoms[n : n + 2]) for n in range(3))
    assert molecule.rotors == []


def test_the_amides_of_a_ring_are_stiff():
    molecule, names = real("cyclotetraglycine")
    bonds = {frozenset(names[atom] for atom in atoms[1:3]) for atoms in molecule.stiff_torsions}
    assert bonds == {frozenset((f"C{2 * n}", f"N{n}")) for n in (1, 2, 3, 4)}


def test_a_nitrile_has_no_torsion():
    molecule, names = real("bromocyanobiphenyl")
    assert [names[atom] for atom in molecule.straight] == ["C13"]
    assert [[names[atom] for atom in rotor.bond] for rotor in molecule.rotors] == [["C6", "C7"]]
    assert not molecule.rotors[0].stiff


def test_an_alkyne_has_one_torsion_between_its_bent_ends():
    positions = [(-0.5, 1.4, 0), (0, 0, 0), (1.46, 0, 0), (2.66, 0, 0), (4.12, 0, 0), (4.62, 0, 1.4)]
    molecule = drawn("CCCCCC", chain_bonds(6), positions)
    (rotor,) = molecule.rotors
    assert (molecule.straight, rotor.atoms, rotor.side, rotor.stiff) == ({2, 3}, (0, 1, 4, 5), {4, 5}, False)
    assert abs(dihedral(molecule.positions, rotor.atoms)) == pytest.approx(np.pi / 2)


@pytest.mark.parametrize("improper", [(1, 3, 2, 5), (1, 5, 2, 3), (5, 2, 1, 3)])
def test_an_improper_is_no_barrier_to_either_bond_of_pentan_3_one(improper):
    torsions = openmm.PeriodicTorsionForce()
    torsions.addTorsion(*improper, 2, np.pi, 43.9)
    molecule = drawn("CCCCCO", [*chain_bonds(5), (2, 5)], [*zigzag(5), (2.5, -1.22, 0)], torsions)
    assert [(rotor.bond, rotor.stiff) for rotor in molecule.rotors] == [((1, 2), False), ((2, 3), False)]


def periodic(height):
    force = openmm.PeriodicTorsionForce()
    force.addTorsion(0, 1, 2, 3, 2, np.pi, height / 2)
    return force


def ryckaert_bellemans(height):
    force = openmm.RBTorsionForce()
    force.addTorsion(0, 1, 2, 3, height, 0, -height, 0, 0, 0)
    return force


def custom(height):
    force = openmm.CustomTorsionForce(f"{height} * sin(theta)^2")
    force.addTorsion(0, 1, 2, 3)
    return force


@pytest.mark.parametrize("force", [periodic, ryckaert_bellemans, custom])
@pytest.mark.parametrize(("height", "stiff"), [(120.0, True), (15.0, False)])
def test_a_bond_is_stiff_whatever_force_holds_it(force, height, stiff):
    molecule = drawn("CCCC", chain_bonds(4), zigzag(4), force(height))
    assert molecule.stiff_torsions == [(0, 1, 2, 3)] * stiff


def test_every_tetrahedral_atom_has_a_handedness_that_a_mirror_reverses():
    molecule, _ = real("cis-decalin")
    volumes = signed_volumes(np.array([molecule.positions, -molecule.positions]), molecule.stereocentres)
    assert volumes.shape == (2, 10)
    assert (volumes[0] * volumes[1] < 0).all()


PYRAMID = [(0, 0, 0.5), *((1.4 * np.cos(turn), 1.4 * np.sin(turn), 0) for turn in np.radians([0, 120, 240]))]
SPOKES = [(0, 1), (0, 2), (0, 3)]


def by_angles(strength):
    force = openmm.HarmonicAngleForce()
    for i, j in ((1, 2), (2, 3), (3, 1)):
        force.addAngle(i, 0, j, np.radians(109.3), 20 * strength)
    return force


def by_an_improper(strength):
    force = openmm.CustomTorsionForce(
        f"{2 * strength} * (1 - cos(theta - {dihedral(np.array(PYRAMID), (1, 2, 0, 3))}))"
    )
    force.addTorsion(1, 2, 0, 3)
    return force


def by_a_compound_bond(strength):
    force = openmm.CustomCompoundBondForce(4, f"{4 * strength} * (cos(dihedral(p1, p2, p3, p4)) + 0.5)^2")
    force.addBond([1, 2, 0, 3])
    return force


@pytest.mark.parametrize("force", [by_angles, by_an_improper, by_a_compound_bond])
@pytest.mark.parametrize(("barrier", "held"), [(200.0, True), (25.0, False)])
def test_a_three_bonded_atom_is_a_stereocentre_if_any_force_holds_it(force, barrier, held):
    molecule = drawn("NCCC", SPOKES, PYRAMID, force(barrier))
    assert molecule.stereocentres.tolist() == [[1, 2, 3, 0]] * held


def test_a_sulfoxide_is_a_stereocentre_and_a_flat_atom_is_none():
    assert len(drawn("SOCC", SPOKES, PYRAMID).stereocentres) == 1
    flat = drawn("COCC", SPOKES, [(0, 0, 0), *PYRAMID[1:]], by_angles(200.0))
    assert len(flat.stereocentres) == 0
    assert abs(dihedral(flat.positions, flat.trigonal[0])) == pytest.approx(np.pi)
