import mdtraj
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from openmm import unit
from toys import DEGREE, dipeptide

from openmm_bridge import RMSD, Angle, Distance, InputError, Pucker, RadiusOfGyration, TorchVariable, Torsion, Twist
from openmm_bridge.control.steering import steering
from openmm_bridge.equilibrium.jumps import turn
from openmm_bridge.equilibrium.moves import Moves, free_rotors
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.variables.soft import GRADIENT, PROJECTED, SoftDirections
from openmm_bridge.variables.space import Region, Space


@pytest.fixture(scope="module")
def alanine():
    transition = dipeptide()
    return transition, draw_starts(transition, 256, np.random.default_rng(0), 40)


def amide(transition):
    """The atoms of the first amide's twist."""
    index = {(atom.residue.index, atom.name): atom.index for atom in transition.topology.atoms()}
    return [index[key] for key in ((0, "CH3"), (0, "C"), (1, "N"), (1, "CA"), (0, "O"), (1, "H"))]


def every_kind(transition):
    phi = transition.space.variables[0].atoms
    heavy = [atom.index for atom in transition.topology.atoms() if atom.element.atomic_number > 1]
    return [
        Torsion("torsion", phi),
        Angle("angle", phi[1:]),
        Distance("distance", [heavy[0], heavy[-1]]),
        RMSD("rmsd", heavy, transition.structures[1]),
        RadiusOfGyration("gyration", heavy),
        TorchVariable("custom", heavy[:5], lambda x: (x[:, 0] - x[:, 4]).square().sum(1)),
        Twist("twist", amide(transition)),
        Pucker("pucker", heavy[:5], [1, -0.5, 0, 0.3, 0]),
    ]


def test_values_match_mdtraj(alanine):
    transition, starts = alanine
    variables, topology = every_kind(transition), mdtraj.Topology.from_openmm(transition.topology)
    frames, heavy = mdtraj.Trajectory(starts[:, 0].copy(), topology), list(variables[3].atoms)
    expected = [
        mdtraj.compute_dihedrals(frames, [variables[0].atoms])[:, 0],
        mdtraj.compute_angles(frames, [variables[1].atoms])[:, 0],
        mdtraj.compute_distances(frames, [variables[2].atoms])[:, 0],
        mdtraj.rmsd(frames[:], mdtraj.Trajectory(transition.structures[1], topology), atom_indices=heavy),
        mdtraj.compute_rg(frames.atom_slice(heavy)),
        mdtraj.compute_distances(frames, [[heavy[0], heavy[4]]])[:, 0] ** 2,
    ]
    i, j, k, m, oxygen, hydrogen = amide(transition)
    about_the_bond = mdtraj.compute_dihedrals(frames, [[a, j, k, b] for a in (i, oxygen) for b in (m, hydrogen)])
    off_trans = np.angle(np.exp(1j * about_the_bond) * [-1, 1, 1, -1])
    expected.append(np.angle(-np.exp(1j * off_trans.mean(1))))
    ring = mdtraj.compute_dihedrals(frames, [np.roll(heavy[:5], -first)[:4] for first in (0, 1, 3)])
    expected.append(ring @ [1, -0.5, 0.3] / 1.34)
    np.testing.assert_allclose(Space(variables).values(starts[:, 0]).T, expected, atol=1e-4)


def test_gradients_match_a_finite_difference(alanine):
    transition, starts = alanine
    space = Space(every_kind(transition))
    # Unlike a real ring's, the torsions of this pucker can pass 180°, where it jumps.
    torsions = Space([Torsion("", term.atoms) for term in space.variables[-1].terms]).values(starts[:, 0])
    x = starts[np.abs(torsions).max(1) < 3.1, 0][:16]
    gradients = np.zeros((len(x), len(space), *x.shape[1:]), np.float32)
    space.values(x, gradients)
    step = 2e-4 * np.random.default_rng(1).standard_normal(x.shape)
    expected = space.difference(space.values(x + step), space.values(x - step)) / 2
    np.testing.assert_allclose(np.einsum("fvac,fac->fv", gradients, step), expected, atol=2e-6)


@given(st.lists(st.integers(-3, 3), min_size=12, max_size=12))
def test_periodic_images_change_nothing(images):
    box = np.array([[3.0, 0, 0], [0.5, 3.0, 0], [-0.4, 0.7, 2.5]])
    x = 0.2 * np.random.default_rng(0).standard_normal((4, 3))
    variables = [Torsion("t", [0, 1, 2, 3]), Angle("a", [0, 1, 2]), Distance("d", [0, 3])]
    moved = x + np.reshape(images, (4, 3)) @ box
    np.testing.assert_allclose(Space(variables, box).values(moved), Space(variables).values(x), atol=1e-4)


@given(st.integers(-360, 360), st.integers(2, 358), st.integers(-720, 720), st.booleans())
def test_a_periodic_range_holds_what_counting_upward_reaches(low, width, value, wrap_high):
    high = low + width - 360 * wrap_high
    region = Region("s", {"t": (low * DEGREE, high * DEGREE)}, Space([Torsion("t", range(4))]))
    reached = {angle % 360 for angle in range(low, low + width)}
    assert region.contains(np.radians([[value + 0.5]]))[0] == (value % 360 in reached)


def test_rotors_of_a_peptide(alanine):
    rotors = alanine[0].rotors
    kinds = sorted((rotor.stiff, rotor.symmetric) for rotor in rotors)
    assert kinds == [(False, False)] * 2 + [(False, True)] * 3 + [(True, False)] * 2  # phi and psi, methyls, amides
    added = [type(variable) for variable in steering(alanine[0]).space.variables[2:]]
    assert added == [Torsion] * 2 + [Angle] * 3 + [
        Torsion
    ]  # the amides, the backbone's angles, and a nitrogen's pucker


def test_a_turn_changes_its_own_torsion_alone(alanine):
    transition, starts = alanine
    space = Space([Torsion(str(n), rotor.atoms) for n, rotor in enumerate(free_rotors(transition))])
    before, turns = starts[: len(space), 0].copy(), Moves(transition).turns
    after, velocities = before.copy(), starts[: len(space), 1].copy()
    for bond in range(len(space)):
        turn(turns, bond, 0.7, after, velocities, bond)
    change = space.difference(space.values(after), space.values(before))
    np.testing.assert_allclose(np.abs(change), 0.7 * np.eye(len(space)), atol=1e-4)
    speeds = np.linalg.norm([velocities, starts[: len(space), 1]], axis=-1)
    np.testing.assert_allclose(*speeds, rtol=1e-5)


def test_soft_directions_are_orthonormal_free_of_rigid_motion_and_thermal(alanine):
    transition, starts = alanine
    variables = [*every_kind(transition)[:3], Torsion("same bond", [*transition.space.variables[0].atoms[:3], 9])]
    variables.append(Angle("hydrogens", [1, 0, 2]))
    masses, x, v = transition.engine.masses, starts[:, 0].copy(), starts[:, 1].copy()
    directions = SoftDirections.choose(Space(variables), transition.rotors, transition.solute, masses, x[:2])
    assert directions.tables.twist_of.tolist() == [0, 1, PROJECTED, 0, GRADIENT]
    modes = directions.modes(x)
    np.testing.assert_allclose(modes.basis @ modes.basis.transpose(0, 2, 1) - np.diag([1, 1, 1, 0, 1]), 0, atol=1e-4)
    momenta = (modes.basis * directions.root_masses).reshape(len(x), 5, -1, 3)
    np.testing.assert_allclose(momenta.sum(2), 0, atol=1e-4)
    np.testing.assert_allclose(np.cross(x[:, None], momenta).sum(2), 0, atol=1e-4)
    energy = np.einsum("fmac,fac->fm", momenta, v)[:, [0, 2]] ** 2 / transition.bath.kt
    assert abs(energy.mean() - 1) < 4 * np.sqrt(2 / energy.size)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Torsion("t", [0, 1, 2]), "needs 4 atoms"),
        (lambda: Distance("d", [1, 1]), "twice"),
        (lambda: Space([TorchVariable("c", [0], torch.sum)]).values(np.zeros((2, 1, 3))), "one value for each frame"),
        (lambda: Region("s", {"d": (0.1, 0.2)}, Space([Distance("d", [0, 1])])), "needs a unit"),
        (lambda: Region("s", {"d": [2, 1] * unit.nanometer}, Space([Distance("d", [0, 1])])), "low, then"),
        (lambda: dipeptide(start=(-175, 50)), "overlap"),
        (lambda: dipeptide(start=(-175, -130)), "structure of state negative lies outside"),
        (lambda: dipeptide(avoid=[{"psi": (0 * DEGREE, 9 * DEGREE)}]), "to avoid overlaps"),
        (lambda: dipeptide(friction=1), "friction = 1 needs a unit"),
    ],
)
def test_faults_name_their_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
